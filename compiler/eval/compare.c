#include "eval/compare.h"

#include "eval/cost.h"
#include "eval/sample.h"

#include <math.h>

/* In multiply-adds of a product. A sample takes about a second more than the smallest one would,
 * and that may take about half a minute. */
static const double BUDGET = 0x1p30, MOST_COST = 0x1p35;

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

static double least_cost(Reference *reference, Nodes stores) {
    const Grid grid =
        sample_grid(reference->arena, stores.items[0]->dims, &reference->problem->sizes, 0);
    return reference_cost(reference, stores, &grid.counts);
}

/* The cost is not in proportion to the points, since some of them share a reduction. */
static Grid affordable_sample(Reference *reference, Nodes stores) {
    const Point *sizes = &reference->problem->sizes;
    const DimSet dims = stores.items[0]->dims;
    const double budget = BUDGET + least_cost(reference, stores);
    Grid grid = whole_grid(dims, sizes);
    for (;;) {
        const double cost = reference_cost(reference, stores, &grid.counts);
        if (cost <= budget) return grid;
        const double limit = point_count(dims, &grid.counts) * fmin(budget / cost, 0.75);
        grid = sample_grid(reference->arena, dims, sizes, limit);
    }
}

static void compare_together(Reference *reference, Nodes stores, Verdict *verdicts) {
    const Grid grid = affordable_sample(reference, stores);
    for (Walk walk = walk_start(&grid); !walk.done; walk_next(&walk)) {
        EACH (store, stores) {
            const int index = store->tensor->index;
            judge(&verdicts[index], &reference->problem->arrays[index], &walk.at,
                  reference_value(reference, store, &walk.at));
        }
    }
}

/* Outputs with the same dimensions are checked together, and so share their products. */
static Nodes stores_like(Arena *arena, Nodes stores, const Node *model) {
    Nodes alike = {0};
    EACH (store, stores)
        if (store->dims == model->dims) PUSH(arena, alike, store);
    return alike;
}

const Verdict *compare_outputs(Arena *arena, const Problem *problem) {
    Verdict *verdicts = NEW(arena, Verdict, problem->graph->tensors.count);
    Reference reference = reference_new(arena, problem);
    Nodes stores = {0};
    EACH (node, problem->graph->nodes) {
        if (node->type != NODE_STORE || point_count(node->dims, &problem->sizes) == 0) continue;
        const Node *alone = node;
        if (least_cost(&reference, (Nodes){&alone, 1, 1}) > MOST_COST)
            verdicts[node->tensor->index].too_large = true;
        else
            PUSH(arena, stores, node);
    }
    EACH (store, stores) {
        const Nodes alike = stores_like(arena, stores, store);
        if (alike.count > 0 && store == alike.items[0])
            compare_together(&reference, alike, verdicts);
    }
    return verdicts;
}
