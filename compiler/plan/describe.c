/* A plan in words. */
#include "plan/facts.h"

const char *view_name(Arena *arena, const Node *node) {
    if (!node->tensor)
        return node->name ? node->name
                          : format(arena, "%s_result", reduction_name(node->reduction));
    Text name = {.arena = arena};
    append(&name, "%s", node->tensor->name);
    for (int i = 0; i < node->tensor->rank; i++)
        if (node->picks.dims & dim_bit(node->tensor->dims[i]))
            append(&name, "_%d", node->picks.at[i]);
    return text_string(&name);
}

static void append_extents(Text *text, const Plan *plan, AxisId id) {
    const Axis *axis = &plan->axes[id];
    EACH (dim, plan->graph->dims)
        if (axis->boxed & dim_bit(dim))
            append(text, ", %s=%d", dim->name, plan->extents[dim->index]);
    if (!axis->dim->implied) append(text, ", %s=%d", axis->dim->name, run_length(plan, id));
}

const char *schedule_text(Arena *arena, const Plan *plan) {
    Text tile = {.arena = arena}, cluster = {.arena = arena}, text = {.arena = arena};
    DimSet summed = 0;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &plan->axes[id];
        append_extents(&tile, plan, id);
        if (!axis->dim->implied) append(&cluster, ", %s=%d", axis->dim->name, axis->cluster);
    }
    EACH (phase, plan->phases) {
        if (!(summed & dim_bit(phase->dim)))
            append(&tile, ", %s=%d", phase->dim->name, phase->tile);
        summed |= dim_bit(phase->dim);
    }
    append(&text, "tile(%s); stages(%d)", tile.bytes + strlen(", "), plan->stages);
    if (on_hopper(plan) && cluster.length)
        append(&text, "; cluster(%s)", cluster.bytes + strlen(", "));
    if (on_hopper(plan)) append(&text, plan->pingpong ? "; pingpong" : "; cooperative");
    if (plan->phases.items[0]->split)
        append(&text, "; split_k(%d)", count_parts(plan->phases.items[0]));
    const Dim *banded = plan->axes[plan->band_axis].dim;
    if (!banded->implied) append(&text, "; raster(%s=%d)", banded->name, plan->band);
    return text_string(&text);
}

static void append_wish(Text *text, const Graph *graph, const char *name,
                        const Setting settings[MAX_DIMS]) {
    Text list = {.arena = text->arena};
    EACH (dim, graph->dims)
        if (settings[dim->index].value)
            append(&list, "%s%s=%d", list.length ? ", " : "", dim->name,
                   settings[dim->index].value);
    if (list.length) append(text, "; %s(%s)", name, text_string(&list));
}

const char *wishes_text(Arena *arena, const Graph *graph, const Schedule *schedule) {
    Text text = {.arena = arena};
    append_wish(&text, graph, "tile", schedule->tile);
    if (schedule->stages.value) append(&text, "; stages(%d)", schedule->stages.value);
    append_wish(&text, graph, "cluster", schedule->cluster);
    if (schedule->teamwork != TEAMWORK_OPEN)
        append(&text, schedule->teamwork == TEAMWORK_PINGPONG ? "; pingpong" : "; cooperative");
    if (graph->schedule.split.value) append(&text, "; split_k(%d)", graph->schedule.split.value);
    append_wish(&text, graph, "raster", schedule->raster);
    return text.length ? text.bytes + strlen("; ") : "";
}

/* ---- Tensors ---- */

const char *copying_instruction(Copy copy, const Tensor *tensor) {
    if (copy.bulk) return "cp.async.bulk.tensor";
    if (tensor->use == EVT_OUTPUT) return "st.global";
    return copy.chunk_bytes >= LEAST_CP_ASYNC ? "cp.async" : "ld.global";
}

const char *copy_text(Arena *arena, Copy copy, const Tensor *tensor) {
    const char *instruction = copying_instruction(copy, tensor);
    if (copy.bulk) return instruction;
    return format(arena, "%s, %d byte%s", instruction, copy.chunk_bytes,
                  copy.chunk_bytes > 1 ? "s" : "");
}

/* NULL if the plan does not move the tensor through shared memory as a matrix. */
static const char *matrix_copy(Arena *arena, const Plan *plan, const Tensor *tensor) {
    EACH (phase, plan->phases)
        EACH (operand, phase->operands)
            if (operand->load->tensor == tensor)
                return format(arena, "%s%s", copy_text(arena, operand->copy, tensor),
                              operand->sharers > 1 ? ", multicast" : "");
    const StagedList list = tensor->use == EVT_OUTPUT ? plan->outputs : plan->inputs;
    EACH (staged, list)
        if (staged_tensor(staged) == tensor) return copy_text(arena, staged->copy, tensor);
    return NULL;
}

static const char *copy_instruction(Arena *arena, const Strategy *strategy, const Tensor *tensor) {
    EACH (plan, strategy->plans) {
        const char *copy = matrix_copy(arena, plan, tensor);
        if (copy) return copy;
    }
    EACH (node, strategy->graph->nodes)
        if (node->tensor == tensor)
            return tensor->by_value          ? "by value"
                   : node->type == NODE_LOAD ? "ld.global"
                                             : "st.global";
    return "unused";
}

void dump_tensors(Text *out, const Strategy *strategy) {
    Arena *arena = out->arena;
    append(out, "tensors %s\n", strategy->graph->name);
    EACH (tensor, strategy->graph->tensors) {
        const char *declared =
            format(arena, "%s: %s", tensor->name, tensor_type_text(arena, tensor));
        const char *layout = format(
            arena, "%s%s align=%d%s", layout_text(arena, tensor), tensor->sparse ? " sparse" : "",
            tensor->align,
            tensor->max_alignment ? format(arena, " max_alignment=%d", tensor->max_alignment) : "");
        append(out, "  %-24s %-18s %s\n", declared, tensor->by_value ? "" : layout,
               copy_instruction(arena, strategy, tensor));
    }
}
