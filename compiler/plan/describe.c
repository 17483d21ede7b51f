/* A plan in words. */
#include "plan/plan.h"

const char *schedule_text(Arena *arena, const Plan *plan) {
    const Axis *rows = &plan->axes[AXIS_ROWS], *cols = &plan->axes[AXIS_COLS],
               *sum = &plan->axes[AXIS_SUM];
    Text text = {.arena = arena};
    append(&text, "tile(%s=%d, %s=%d, %s=%d); stages(%d); ", rows->dim->name, rows->tile,
           cols->dim->name, cols->tile, sum->dim->name, sum->tile, plan->stages);
    append(&text, "cluster(%s=%d, %s=%d); ", rows->dim->name, rows->cluster, cols->dim->name,
           cols->cluster);
    append(&text, "%s; raster(%s=%d)", plan->pingpong ? "pingpong" : "cooperative",
           plan->axes[plan->band_axis].dim->name, plan->band);
    return text_string(&text);
}

static const char *copy_instruction(const Plan *plan, const Tensor *tensor) {
    for (int i = 0; i < COUNT(plan->operands); i++)
        if (plan->operands[i].tensor == tensor)
            return plan->operands[i].sharers > 1 ? "cp.async.bulk.tensor, multicast"
                                                 : "cp.async.bulk.tensor";
    EACH (access, plan->accesses) {
        if (access->tensor != tensor) continue;
        if (tensor->by_value) return "by value";
        return tensor->rank == 2 ? "cp.async.bulk.tensor" : "ld.global";
    }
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
