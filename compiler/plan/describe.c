/* A plan in words. */
#include "plan/plan.h"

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

const char *schedule_text(Arena *arena, const Plan *plan) {
    const Axis *rows = &plan->axes[AXIS_ROWS], *cols = &plan->axes[AXIS_COLS];
    Text text = {.arena = arena};
    append(&text, "tile(%s=%d, %s=%d", rows->dim->name, rows->tile, cols->dim->name, cols->tile);
    EACH (phase, plan->phases) append(&text, ", %s=%d", phase->dim->name, phase->tile);
    append(&text, "); stages(%d); ", plan->stages);
    append(&text, "cluster(%s=%d, %s=%d); ", rows->dim->name, rows->cluster, cols->dim->name,
           cols->cluster);
    append(&text, "%s; raster(%s=%d)", plan->pingpong ? "pingpong" : "cooperative",
           plan->axes[plan->band_axis].dim->name, plan->band);
    return text_string(&text);
}

static const char *copy_instruction(const Plan *plan, const Tensor *tensor) {
    EACH (phase, plan->phases)
        EACH (operand, phase->operands)
            if (operand->load->tensor == tensor)
                return operand->sharers > 1 ? "cp.async.bulk.tensor, multicast"
                                            : "cp.async.bulk.tensor";
    EACH (access, plan->placement->accesses)
        if (access->tensor == tensor && is_matrix_access(plan, access))
            return "cp.async.bulk.tensor";
    EACH (node, plan->graph->nodes)
        if (node->tensor == tensor)
            return tensor->by_value          ? "by value"
                   : node->type == NODE_LOAD ? "ld.global"
                                             : "st.global";
    return "unused";
}

void dump_tensors(Text *out, const Plan *plan) {
    append(out, "tensors %s\n", plan->graph->name);
    EACH (tensor, plan->graph->tensors) {
        const char *declared =
            format(out->arena, "%s: %s", tensor->name, tensor_type_text(out->arena, tensor));
        const char *layout =
            format(out->arena, "%s align=%d",
                   tensor->layout == EVT_ROW_MAJOR ? "row_major" : "col_major", tensor->align);
        append(out, "  %-24s %-18s %s\n", declared, tensor->by_value ? "" : layout,
               copy_instruction(plan, tensor));
    }
}
