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

const char *task_name(Arena *arena, const RowTask *task) {
    const Node *root = task->roots.items[0];
    EACH (other, task->roots)
        if (!root->tensor) root = other;
    return format(arena, "%s%s", view_name(arena, root),
                  task->is_split && !root->tensor ? "_parts" : "");
}

const char *subtile_name(Arena *arena, const Transfer *subtile) {
    const Tensor *tensor = subtile->access->tensor;
    return tensor->interleaved ? tensor->name : view_name(arena, subtile->access);
}

static void append_extents(Text *text, const Plan *plan, AxisId id) {
    const Axis *axis = &plan->tile->axes[id];
    EACH (dim, plan->graph->dims)
        if (axis->boxed & dim_bit(dim))
            append(text, ", %s=%d", dim->name, plan->tile->extents[dim->index]);
    if (!axis->dim->implied)
        append(text, ", %s=%d", written_name(axis->dim), run_length(plan->tile, id));
}

const char *schedule_text(Arena *arena, const Plan *plan) {
    Text tile = {.arena = arena}, cluster = {.arena = arena}, text = {.arena = arena};
    DimSet summed = 0;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &plan->tile->axes[id];
        append_extents(&tile, plan, id);
        if (!axis->dim->implied)
            append(&cluster, ", %s=%d", written_name(axis->dim), axis->cluster);
    }
    EACH (loop, plan->loops) {
        if (!(summed & dim_bit(loop->dim)))
            append(&tile, ", %s=%d", written_name(loop->dim), loop->tile);
        summed |= dim_bit(loop->dim);
    }
    append(&text, "tile(%s); stages(%d)", tile.bytes + strlen(", "), plan->stages);
    if (plan->target->has_clusters && cluster.length && !plan->gemm->chain)
        append(&text, "; cluster(%s)", cluster.bytes + strlen(", "));
    if (plan->target->producers)
        append(&text, plan->tile->pingpong ? "; pingpong" : "; cooperative");
    if (count_parts(plan->loops.items[0]) > 1)
        append(&text, "; split_k(%d)", count_parts(plan->loops.items[0]));
    const Dim *raster_side = plan->tile->axes[plan->raster_axis].dim;
    if (!raster_side->implied && !plan->gemm->chain)
        append(&text, "; raster(%s=%d)", written_name(raster_side), plan->raster_group);
    return text_string(&text);
}

const char *freedoms_text(Arena *arena, const Plan *plan) {
    const evt_work *work = &plan->work;
    Text text = {.arena = arena};
    if (work->least_cols && work->least_cols < work->cols.tile)
        append(&text, "%d to %d columns, ", work->least_cols, work->cols.tile);
    if (work->least_cols && room_along(plan, AXIS_ROWS) == 2 * plan->group_rows)
        append(&text, "%d or %d rows, ", plan->group_rows, 2 * plan->group_rows);
    append(&text, "a cluster%s%s", work->sum_bytes ? ", a split" : "",
           work->baton_bytes ? ", a relay" : "");
    return text_string(&text);
}

static void append_wish(Text *text, const Graph *graph, const char *name,
                        const Setting settings[MAX_DIMS]) {
    Text list = {.arena = text->arena};
    DimSet listed = 0;
    EACH (dim, graph->dims) {
        const Setting setting = settings[dim->index];
        const Dim *written = setting.moved_from ? setting.moved_from : dim;
        if (!setting.value || (listed & dim_bit(written))) continue;
        append(&list, "%s%s=%d", listed ? ", " : "", written->name, setting.value);
        listed |= dim_bit(written);
    }
    if (list.length) append(text, "; %s(%s)", name, text_string(&list));
}

const char *wishes_text(Arena *arena, const Graph *graph, const Schedule *schedule) {
    Text text = {.arena = arena};
    append_wish(&text, graph, "tile", schedule->tile);
    if (schedule->stages.value) append(&text, "; stages(%d)", schedule->stages.value);
    append_wish(&text, graph, "cluster", schedule->cluster);
    if (schedule->consumer_mode != CONSUMERS_OPEN)
        append(&text,
               schedule->consumer_mode == CONSUMERS_PINGPONG ? "; pingpong" : "; cooperative");
    if (graph->schedule.split.value) append(&text, "; split_k(%d)", graph->schedule.split.value);
    append_wish(&text, graph, "raster", schedule->raster);
    return text.length ? text.bytes + strlen("; ") : "";
}

/* ---- Tensors ---- */

const char *copying_instruction(const Transfer *transfer) {
    if (transfer->copy.by_tma) return "cp.async.bulk.tensor";
    if (transfer->access->type == NODE_STORE) return "st.global";
    return transfer->copy.chunk_bytes >= LEAST_CP_ASYNC ? "cp.async" : "ld.global";
}

/* With how much a thread moves at a time. */
static const char *copy_text(Arena *arena, const Transfer *transfer) {
    const int bytes = transfer->copy.chunk_bytes;
    if (transfer->copy.by_tma)
        return format(arena, "%s%s", copying_instruction(transfer),
                      transfer->sharers > 1 ? ", multicast" : "");
    return format(arena, "%s, %d byte%s", copying_instruction(transfer), bytes,
                  bytes > 1 ? "s" : "");
}

static const char *copy_instruction(Arena *arena, const Variant *variant, const Tensor *tensor) {
    EACH (plan, variant->plans) {
        const Transfers transfers = all_transfers(arena, plan);
        EACH (transfer, transfers)
            if (transfer->access->tensor == tensor) return copy_text(arena, transfer);
    }
    EACH (node, variant->graph->nodes)
        if (node->tensor == tensor)
            return tensor->by_value          ? "by value"
                   : node->type == NODE_LOAD ? "ld.global"
                                             : "st.global";
    return "unused";
}

static const char *indexing_text(const Graph *graph, const Tensor *tensor) {
    EACH (node, graph->nodes)
        if (node->tensor == tensor && node->picks.indexed)
            return node->type == NODE_STORE ? ", scattered" : ", by index";
    return "";
}

void dump_tensors(Text *out, const Variant *variant) {
    Arena *arena = out->arena;
    append(out, "tensors %s\n", variant->graph->name);
    EACH (tensor, variant->graph->tensors) {
        const char *declared =
            format(arena, "%s: %s", tensor->name, tensor_type_text(arena, tensor));
        const char *layout = format(
            arena, "%s%s align=%d%s", layout_text(arena, tensor), tensor->sparse ? " sparse" : "",
            tensor->align,
            tensor->max_alignment ? format(arena, " max_alignment=%d", tensor->max_alignment) : "");
        append(out, "  %-24s %-18s %s%s\n", declared, tensor->by_value ? "" : layout,
               copy_instruction(arena, variant, tensor), indexing_text(variant->graph, tensor));
    }
}

/* ---- --dump=plan: each variant's kernels, in the order that they run ---- */

static const char *names_of(Arena *arena, Nodes nodes) {
    Text names = {.arena = arena};
    EACH (node, nodes) append(&names, "%s%s", names.length ? ", " : "", view_name(arena, node));
    return text_string(&names);
}

static void dump_transfer(Text *out, const char *role, const Transfer *transfer) {
    const Layout layout = transfer->layout;
    append(out, "        %s %s: %s; %d x %d lines of %d bytes%s\n", role,
           names_of(out->arena, transfer->accesses), copy_text(out->arena, transfer), layout.panels,
           layout.lines, layout.line_bytes, transfer->transposed ? ", transposed" : "");
}

static void dump_decoding(Text *out, const Plan *plan, const MainLoop *loop, const Node *product) {
    append(out, "        decode %s: %s to %s\n", view_name(out->arena, product->args[1]),
           dtype_name(product->args[1]->tensor->dtype), dtype_name(multiplied_dtype(product, 1)));
    EACH (load, plan->placement->nodes[product->id].scale_loads)
        if (!load->tensor->by_value)
            append(out, "          with %s: steps of %d\n", view_name(out->arena, load),
                   step_length(loop, load));
}

static void dump_chain(Text *out, const Plan *plan, const MainLoop *loop) {
    static const char *const roles[] = {"B", "inner B", "inner A"};
    const Chain *chain = plan->gemm->chain;
    append(out, "      chained loop over [%s]%s\n", loop->dim->name, loop->split ? ", shared" : "");
    EACH (operand, loop->operands) dump_transfer(out, roles[operand->turn], operand);
    EACH (running, chain->running)
        append(out, "        running %s%s\n", reduction_name(running->reduction),
               running->args[0]->is_running ? ", rescaled" : "");
    EACH (mask, chain->masks)
        append(out, "        mask over %s: %s\n", dims_text(plan->graph, mask->condition->dims),
               skips_by(plan, mask) ? "skips K blocks" : "at each term");
}

static void dump_main_loop(Text *out, const Plan *plan, const MainLoop *loop) {
    const Tensor *rows = loop->multiplications.items[0]->operands[AXIS_ROWS]->access->tensor;
    append(out, "      main loop over %s%s%s\n",
           dims_text(plan->graph, dim_bit(loop->dim) | loop->over), rows->sparse ? ", sparse" : "",
           count_promoted(loop) ? ", promoted" : "");
    EACH (operand, loop->operands)
        dump_transfer(out, operand->side == AXIS_ROWS ? "A" : "B", operand);
    EACH (multiplication, loop->multiplications)
        if (loop->decodes) dump_decoding(out, plan, loop, multiplication->products.items[0]);
}

static void dump_epilogue(Text *out, const Plan *plan) {
    append(out, "      epilogue in subtiles of %d x %d%s%s\n", SUBTILE_ROWS,
           plan->epilogue.staging.subtile_cols, plan->epilogue.rolls_slabs ? ", rolled" : "",
           plan->epilogue.stacks_slabs ? ", down the rows first" : "");
    EACH (input, plan->epilogue.inputs) dump_transfer(out, "in", input);
    EACH (vector, plan->epilogue.vectors)
        append(out, "        in %s: a vector\n", view_name(out->arena, vector->load));
    EACH (pass, plan->gemm->passes) {
        append(out, "        pass: %s\n", names_of(out->arena, pass->roots));
        EACH (kept, pass->kept)
            append(out, "          kept: %s\n",
                   kept->value->name ? kept->value->name : node_action(plan->graph, kept->value));
    }
    EACH (output, plan->epilogue.outputs) dump_transfer(out, "out", output);
}

static void dump_gemm(Text *out, const Plan *plan) {
    Arena *arena = out->arena;
    append(out, "    gemm %s%s%s: %s\n", dims_text(plan->graph, plan->gemm->dims),
           plan->name ? " " : "", plan->name ? plan->name : "", schedule_text(arena, plan));
    append(out, "      %s: %d warpgroup%s, %d of %d registers, %d shared bytes\n",
           plan->target->mma, plan->tile->consumers, plan->tile->consumers > 1 ? "s" : "",
           plan->registers.needed, plan->registers.consumer, plan->shared.bytes);
    EACH (loop, plan->loops) (loop->inner.count ? dump_chain : dump_main_loop)(out, plan, loop);
    if (plan->is_open) append(out, "      at launch: %s\n", freedoms_text(arena, plan));
    dump_epilogue(out, plan);
    append(out, "      cycles: K block %d, epilogue %d\n", plan->work.k_block_cycles,
           plan->work.epilogue_cycles);
    append(out, "      shared memory\n");
    EACH (buffer, plan->shared.buffers)
        if (buffer->count)
            append(out, "        %6d %s: %d x %d\n", buffer->offset, buffer->name, buffer->count,
                   buffer->bytes_each);
}

static void dump_task(Text *out, const Graph *graph, const RowTask *task) {
    append(out, "      rows %s%s: %d chunks of %d%s%s\n", dims_text(graph, task->rows),
           task->is_split ? ", split" : "", task->wide.count, task->wide.width,
           task->inner ? " along " : "", task->inner ? task->inner->name : "");
    if (task->crossing)
        append(out, "        transposed: %s\n", names_of(out->arena, task->crossed));
    EACH (pass, task->passes)
        append(out, "        pass %s%s: %s\n", dims_text(graph, pass->dims),
               pass->combines ? ", of parts" : "", names_of(out->arena, pass->roots));
}

static void dump_variant(Text *out, const Variant *variant) {
    const Graph *graph = variant->graph;
    append(out, "  variant %s\n", variant->name ? variant->name : "main");
    EACH (sorted, graph->sorted)
        append(out, "    %s %s by %s: %s\n", sorted->lie_in_order ? "segments of" : "sort",
               dims_text(graph, sorted->rows), sorted->group->name,
               sorted->row ? format(out->arena, "[%s, %s=%d]", sorted->block->name,
                                    sorted->row->name, (int)sorted->row->fixed)
                           : dims_text(graph, dim_bit(sorted->block)));
    EACH (temporary, variant->placement->temporaries) {
        Node whole = *temporary->node; /* a stack's cut has a store for each layer */
        whole.picks.dims = 0;
        append(out, "    workspace %s: %s%s, slot %d\n", view_name(out->arena, &whole),
               node_type_text(graph, &whole), temporary->partial ? " in parts" : "",
               temporary->slot);
    }
    EACH (launched, variant->placement->kernels) {
        EACH (plan, launched->choices) dump_gemm(out, plan);
        if (launched->tasks.count) append(out, "    row kernel\n");
        EACH (task, launched->tasks) dump_task(out, graph, task);
    }
}

void dump_plan(Text *out, Variants variants) {
    append(out, "plan %s\n", LAST(variants)->graph->name);
    EACH (variant, variants) dump_variant(out, variant);
}
