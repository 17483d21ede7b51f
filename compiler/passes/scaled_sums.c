/* Moves sum(dot(x, w, C) * scale, G) into the main loop, where both operands have G. That is how
 * block-scaled FP8 is written, and also a gradient that is summed over a batch. */
#include "passes/passes.h"

/* The main loop can work out only what it can load. */
static bool can_scale(const Node *node) {
    return !node->has_product && !node->nesting;
}

/* The operand that leads on to the product, if the node only scales that. Otherwise NULL. */
static const Node *scaled_operand(const Node *node) {
    const Node *const *args = node->args;
    /* Integers wrap, so a scale may not move across their change to floats. */
    if (node->type == NODE_WIDEN) return args[0]->type == NODE_PRODUCT ? args[0] : NULL;
    if (is_operation(node, OP_MUL) && can_scale(args[0])) return args[1];
    return (is_operation(node, OP_MUL) || is_operation(node, OP_DIV)) && can_scale(args[1])
               ? args[0]
               : NULL;
}

/* An integer product that meets a float must be whole by then, and so be one partial sum. */
static bool stays_exact(const Node *product, const Node *sum) {
    enum { LONGEST_PARTIAL_SUM = 128 };
    const int64_t length = product->dim->fixed;
    return product->kind == sum->kind || sum->kind == KIND_LONG ||
           (length != SIZE_AT_RUN_TIME && length <= LONGEST_PARTIAL_SUM);
}

/* What something else uses too is computed whole anyway, and its sum then costs little. */
static bool is_scaled_sum(const Node *node, const int *users) {
    if (node->type != NODE_REDUCE || node->reduction != REDUCE_SUM) return false;
    const Node *term = node->args[0];
    while (term && users[term->id] == 1 && term->type != NODE_PRODUCT) term = scaled_operand(term);
    return term && users[term->id] == 1 && (node->over & shared_dims(term)) &&
           stays_exact(term, node);
}

/* The steps from the product up to `term`, the outermost first. */
static Nodes list_steps(Arena *arena, const Node *term) {
    Nodes steps = {0};
    for (; term->type != NODE_PRODUCT; term = scaled_operand(term))
        if (term->type != NODE_WIDEN) PUSH(arena, steps, term);
    return steps;
}

static const Node *factor_of(const Node *step) {
    return step->args[step->args[0] == scaled_operand(step)];
}

/* A sum over nothing is 0, even if its terms would have been divided by 0. */
static const Node *unless_empty(Graph *graph, const Node *factor, DimSet over) {
    EACH (dim, graph->dims) {
        if (factor->kind != KIND_FLOAT || !may_be_empty(graph, over & dim_bit(dim))) continue;
        const Node *size =
            graph_node(graph, (Node){NODE_SIZE, .dim = dim, .kind = KIND_INT, .span = factor->span,
                                     .statement = factor->statement});
        const Node *empty = graph_compute(graph, factor, OP_EQ, size,
                                          graph_constant(graph, factor, KIND_INT, 0), NULL);
        factor = graph_compute(graph, factor, OP_WHERE, empty,
                               graph_constant(graph, factor, KIND_FLOAT, 1), factor);
    }
    return factor;
}

/* The factors keep their order, since another could overflow. Those after the last that varies
 * along the sum wait for the epilogue. */
static const Node *fold_sum(Graph *graph, Node sum, const void *context) {
    const bool *folds = context;
    if (!folds[sum.id]) return graph_node(graph, sum);
    const Nodes steps = list_steps(graph->arena, sum.args[0]);
    const Node *term = sum.args[0];
    while (term->type != NODE_PRODUCT) term = scaled_operand(term);
    Node product = *term;
    product.over = sum.over & shared_dims(term);
    product.kind = sum.kind;
    product.span = sum.span;
    product.name = NULL;
    int waiting = 0;
    while (waiting < steps.count && !(factor_of(steps.items[waiting])->dims & product.over))
        waiting++;

    const Node *scaled =
        graph_node(graph, (Node){NODE_PARTIAL, .kind = sum.kind, .span = term->span,
                                 .statement = term->statement});
    for (int i = steps.count - 1; i >= waiting; i--) {
        const Node *step = steps.items[i];
        scaled = graph_compute(graph, step, step->op, scaled, factor_of(step), NULL);
        product.args[2] = scaled;
        product.arity = 3;
    }
    const Node *result = graph_node(graph, product);
    for (int i = waiting - 1; i >= 0; i--) {
        const Node *step = steps.items[i];
        result = graph_compute(graph, step, step->op, result,
                               unless_empty(graph, factor_of(step), product.over), NULL);
    }
    sum.args[0] = result;
    sum.over &= ~product.over;
    return sum.over ? graph_node(graph, sum) : result;
}

void fold_scaled_sums(Diags *diags, Graph *graph) {
    remove_dead_nodes(diags, graph);
    const int *users = count_users(graph->arena, graph);
    bool *folds = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        folds[node->id] = !graph->schedule.unfolded && is_scaled_sum(node, users);
    rebuild_graph(graph, fold_sum, folds);
}
