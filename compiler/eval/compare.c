#include "eval/compare.h"

#include "eval/sample.h"

#include <math.h>

/* In multiply-adds of a product. The budget is about a second. */
static const double BUDGET = 0x1p30, NODE_COST = 128;

static double cost_per_element(const Problem *problem) {
    double cost = 0;
    EACH (node, problem->graph->nodes)
        cost +=
            NODE_COST + (node->type == NODE_PRODUCT ? problem->sizes.along[node->dim->index] : 0);
    return cost;
}

static void judge(Verdict *verdict, const Array *output, const Point *at, Estimate expected) {
    const double value = array_get(output, at), difference = fabs(value - expected.truth);
    if (isfinite(difference))
        verdict->largest_difference = fmax(verdict->largest_difference, difference);
    verdict->checked++;
    /* Poison would pass for true. */
    const bool malformed = output->tensor->dtype == EVT_BOOL && *array_element(output, at) > 1;
    if (estimate_allows(&expected, value) && !malformed) return;
    if (verdict->wrong++ > 0) return;
    verdict->at = *at;
    verdict->expected = expected;
}

/* Outputs with the same dimensions are checked together, and so share their products. */
static void compare_over(Reference *reference, DimSet dims, Verdict *verdicts) {
    const Problem *problem = reference->problem;
    const Grid grid =
        sample_grid(reference->arena, dims, &problem->sizes, BUDGET / cost_per_element(problem));
    for (Walk walk = walk_start(&grid); !walk.done; walk_next(&walk)) {
        EACH (node, problem->graph->nodes) {
            if (node->type != NODE_STORE || node->dims != dims) continue;
            const int index = node->tensor->index;
            judge(&verdicts[index], &problem->arrays[index], &walk.at,
                  reference_value(reference, node, &walk.at));
        }
    }
}

const Verdict *compare_outputs(Arena *arena, const Problem *problem) {
    Verdict *verdicts = NEW(arena, Verdict, problem->graph->tensors.count);
    Reference reference = reference_new(arena, problem);
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_STORE && verdicts[node->tensor->index].checked == 0)
            compare_over(&reference, node->dims, verdicts);
    return verdicts;
}
