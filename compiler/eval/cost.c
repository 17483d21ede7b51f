#include "eval/cost.h"

/* Of any node, of decoding an element of an operand, and of a term of an FP8 product. */
static const double NODE_COST = 128, DECODE_COST = 4, FP8_COST = 5;

typedef struct {
    bool needed;
    DimSet whole; /* what is reduced further on, and so cannot be sampled */
} Need;

typedef struct {
    Reference *reference;
    const Point *sizes, *counts;
    Need *needs; /* by Node.id */
} Survey;

static double points(const Survey *survey, DimSet dims, DimSet whole) {
    return point_count(dims & whole, survey->sizes) * point_count(dims & ~whole, survey->counts);
}

static double step_cost(const Survey *survey, const Node *step) {
    if (step->type != NODE_PRODUCT) return NODE_COST;
    const double terms = (double)survey->sizes->along[step->dim->index];
    return NODE_COST + terms * (dtype_is_fp8(step->args[0]->tensor->dtype) ? FP8_COST : 1);
}

static void note_need(const Survey *survey, const Node *node, DimSet whole) {
    survey->needs[node->id].needed = true;
    survey->needs[node->id].whole |= whole;
}

/* Of a walk over `dims` that evaluates `root`. Steps marked in `paid` were just evaluated there. */
static double walk_cost(const Survey *survey, const Node *root, DimSet dims, DimSet whole,
                        bool *paid) {
    const Nodes steps = reference_steps(survey->reference, root);
    double each = 0;
    EACH (step, steps) {
        note_need(survey, step, whole);
        if (!paid || !paid[step->id]) each += step_cost(survey, step);
        if (paid) paid[step->id] = true;
    }
    return each * points(survey, dims, whole);
}

/* What a node costs once for each of its points, however often it is used. */
static double own_cost(const Survey *survey, const Node *node) {
    const DimSet whole = survey->needs[node->id].whole;
    if (node->type == NODE_REDUCE)
        return walk_cost(survey, node->args[0], node->dims | node->over, whole | node->over, NULL);
    if (node->type != NODE_PRODUCT) return 0;
    const DimSet rows = whole | dim_bit(node->dim);
    return DECODE_COST *
           (points(survey, node->args[0]->dims, rows) + points(survey, node->args[1]->dims, rows));
}

double reference_cost(Reference *reference, Nodes stores, const Point *counts) {
    const Graph *graph = reference->problem->graph;
    Arena scratch = {0};
    const Survey survey = {reference, &reference->problem->sizes, counts,
                           NEW(&scratch, Need, graph->nodes.count)};
    bool *paid = NEW(&scratch, bool, graph->nodes.count);
    double cost = 0;
    EACH (store, stores) cost += walk_cost(&survey, store, store->dims, 0, paid);
    for (int id = graph->nodes.count - 1; id >= 0; id--)
        if (survey.needs[id].needed) cost += own_cost(&survey, graph->nodes.items[id]);
    arena_free(&scratch);
    return cost;
}
