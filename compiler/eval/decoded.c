/* A decoded operand never leaves the registers. All that makes one is correctly rounded, so the
 * host can work out its very bits, and the reference can go on from those. */
#include "eval/reference.h"

typedef struct {
    const Problem *problem;
    const Node *store;
    Nodes steps;
    Number *values[MAX_WORKERS]; /* by Node.id */
} Decoding;

static Number load_value(const Problem *problem, const Node *load, const Number *values, Point at) {
    const Tensor *tensor = load->tensor;
    for (int i = 0; i < tensor->rank; i++) {
        const Node *index = index_for(load, tensor->dims[i]);
        const int along = tensor->dims[i]->index;
        if (!index) continue;
        if (values[index->id] < 0 || values[index->id] >= problem->sizes.along[along]) return 0;
        at.along[along] = (int64_t)values[index->id];
    }
    return dtype_decode(tensor->dtype,
                        array_picked_element(&problem->arrays[tensor->index], &load->picks, &at));
}

static Number value_of(const Problem *problem, const Node *node, const Number *values,
                       const Point *at) {
    Number operands[MAX_ARGS] = {0};
    for (int i = 0; i < node->arity; i++) operands[i] = values[node->args[i]->id];
    switch (node->type) {
    case NODE_CONSTANT: return node->value;
    case NODE_SIZE: return problem->sizes.along[node->dim->index];
    case NODE_INDEX: return at->along[node->dim->index];
    case NODE_LOAD: return load_value(problem, node, values, *at);
    default: return value_on_gpu(node, operands);
    }
}

static void decode_row(void *context, int worker, int64_t number) {
    const Decoding *d = context;
    const Array *array = &d->problem->arrays[d->store->tensor->index];
    const Point *sizes = &d->problem->sizes;
    const int along = contiguous_dim(array->tensor)->index;
    Number *values = d->values[worker];
    Point at = {0};
    move_to_number(array_rows(array), sizes, number, &at);
    for (at.along[along] = 0; at.along[along] < sizes->along[along]; at.along[along]++) {
        EACH (step, d->steps) values[step->id] = value_of(d->problem, step, values, &at);
        array_set(array, &at, values[d->store->args[0]->id]);
    }
}

bool decode_on_host(const Problem *problem, const Graph *graph, const Tensor *operand) {
    enum { STEP_NANOSECONDS = 40 };
    Decoding d = {problem};
    EACH (node, graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT; side++)
            if (node->args[side]->tensor == operand && narrow_source(graph, node, side))
                d.store = store_for(graph, node->args[side]);
    if (!d.store) return false;
    d.steps = nodes_under(graph->arena, graph, just_node(graph->arena, d.store), NULL);
    d.steps.count--; /* the store itself */
    for (int i = 0; i < count_workers(); i++)
        d.values[i] = NEW(graph->arena, Number, graph->nodes.count);
    const Array *array = &problem->arrays[operand->index];
    run_in_parallel(decode_row, &d, (int64_t)point_count(array_rows(array), &problem->sizes),
                    point_count(d.store->dims, &problem->sizes) * d.steps.count * STEP_NANOSECONDS);
    return true;
}
