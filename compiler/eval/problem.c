#include "eval/problem.h"

Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes) {
    const Problem problem = {graph, *sizes, NEW(arena, Array, graph->tensors.count)};
    EACH (tensor, graph->tensors) problem.arrays[tensor->index] = array_new(arena, tensor, sizes);
    return problem;
}

static bool is_counted_elsewhere(const Graph *graph, const Node *product) {
    EACH (other, graph->nodes)
        if (other->type == NODE_PRODUCT && is_pick_of(product, other)) return true;
    return false;
}

double problem_multiply_adds(const Problem *problem) {
    double count = 0;
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_PRODUCT && !is_counted_elsewhere(problem->graph, node))
            count += point_count(node->dims | dim_bit(node->dim), &problem->sizes);
    return count;
}
