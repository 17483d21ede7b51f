#include "eval/compare.h"

#include "eval/cost.h"
#include "eval/sample.h"

#include <math.h>

/* In multiply-adds of a product. */
typedef struct {
    double sample; /* on top of what the smallest one costs ... */
    double most;   /* ... which may be this much */
} Budget;

/* About a second, and half a minute. A key is held in memory, and its user is in a hurry. */
static const Budget FOR_ONE_RUN = {0x1p30, 0x1p35}, FOR_A_KEY = {0x1p28, 0x1p32};

/* Outputs with the same dimensions, and where they are checked. */
typedef struct {
    Nodes stores;
    Grid grid;
    Estimate *answers; /* in a key: for each point of the walk, one for each store */
} Sample;

struct AnswerKey {
    const Problem *problem;
    VEC(Sample *) samples;
    bool too_large[MAX_TENSORS];
};

static void judge(Verdict *verdict, const Array *output, const Point *at, Estimate expected) {
    const Number value = array_get(output, at);
    const double difference = fabs((double)(value - expected.truth));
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
static Grid affordable_sample(Reference *reference, Nodes stores, double allowance) {
    const Point *sizes = &reference->problem->sizes;
    const DimSet dims = stores.items[0]->dims;
    const double budget = allowance + least_cost(reference, stores);
    Grid grid = whole_grid(dims, sizes);
    for (;;) {
        const double cost = reference_cost(reference, stores, &grid.counts);
        if (cost <= budget) return grid;
        const double limit = point_count(dims, &grid.counts) * fmin(budget / cost, 0.75);
        grid = sample_grid(reference->arena, dims, sizes, limit);
    }
}

/* Outputs with the same dimensions are checked together, and so share their products. */
static Nodes stores_like(Arena *arena, Nodes stores, const Node *model) {
    Nodes alike = {0};
    EACH (store, stores)
        if (store->dims == model->dims) PUSH(arena, alike, store);
    return alike;
}

/* The key has no answers yet. */
static AnswerKey choose_samples(Reference *reference, Budget budget) {
    Arena *arena = reference->arena;
    const Problem *problem = reference->problem;
    AnswerKey key = {problem};
    Nodes stores = {0};
    EACH (node, problem->graph->nodes) {
        if (node->type != NODE_STORE || point_count(node->dims, &problem->sizes) == 0) continue;
        const Node *alone = node;
        if (least_cost(reference, (Nodes){&alone, 1, 1}) > budget.most)
            key.too_large[node->tensor->index] = true;
        else
            PUSH(arena, stores, node);
    }
    EACH (store, stores) {
        const Nodes alike = stores_like(arena, stores, store);
        if (alike.count > 0 && store == alike.items[0])
            PUSH(arena, key.samples,
                 MAKE(arena, Sample, alike, affordable_sample(reference, alike, budget.sample)));
    }
    return key;
}

/* Asks the reference for whatever answers the key lacks. */
static const Verdict *compare(Arena *arena, const AnswerKey *key, Reference *reference) {
    const Problem *problem = key->problem;
    Verdict *verdicts = NEW(arena, Verdict, problem->graph->tensors.count);
    EACH (tensor, problem->graph->tensors)
        verdicts[tensor->index].too_large = key->too_large[tensor->index];
    EACH (sample, key->samples) {
        const Estimate *answer = sample->answers;
        for (Walk walk = walk_start(&sample->grid); !walk.done; walk_next(&walk))
            EACH (store, sample->stores)
                judge(&verdicts[store->tensor->index], &problem->arrays[store->tensor->index],
                      &walk.at, answer ? *answer++ : reference_value(reference, store, &walk.at));
    }
    return verdicts;
}

const Verdict *compare_outputs(Arena *arena, const Problem *problem) {
    Reference reference = reference_new(arena, problem);
    const AnswerKey key = choose_samples(&reference, FOR_ONE_RUN);
    return compare(arena, &key, &reference);
}

const AnswerKey *answer_key_new(Arena *arena, const Problem *problem) {
    Reference reference = reference_new(arena, problem);
    const AnswerKey key = choose_samples(&reference, FOR_A_KEY);
    EACH (sample, key.samples) {
        const size_t points = (size_t)point_count(sample->grid.dims, &sample->grid.counts);
        Estimate *answer = sample->answers = NEW(arena, Estimate, points * sample->stores.count);
        for (Walk walk = walk_start(&sample->grid); !walk.done; walk_next(&walk))
            EACH (store, sample->stores) *answer++ = reference_value(&reference, store, &walk.at);
    }
    return arena_copy(arena, &key, sizeof key);
}

const Verdict *compare_with_key(Arena *arena, const AnswerKey *key) {
    return compare(arena, key, NULL);
}
