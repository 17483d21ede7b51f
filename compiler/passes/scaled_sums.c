/* Moves sum(dot(x, w, C) * scale, G) into the main loop, where both operands have G. That is how
 * block-scaled FP8 is written, and also a gradient that is summed over a batch. */
#include "passes/passes.h"

static bool is_operation(const Node *node, Op op) {
    return node->type == NODE_COMPUTE && node->op == op;
}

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

static DimSet shared_dims(const Node *product) {
    return product->args[0]->dims & product->args[1]->dims;
}

/* An integer product that meets a float must be whole by then, and so be one partial sum. */
static bool stays_exact(const Node *product, const Node *sum) {
    enum { LONGEST_PARTIAL_SUM = 128 };
    const int64_t length = product->dim->fixed;
    return product->kind == sum->kind ||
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

static const Node *factor_of(const Node *step) {
    return step->type == NODE_WIDEN ? NULL : step->args[step->args[0] == scaled_operand(step)];
}

/* Does to `value` what the step did to the product. NULL stands for 1. */
static const Node *apply_step(Graph *graph, const Node *value, const Node *step) {
    if (!value && step->op == OP_MUL) return factor_of(step);
    if (!value) value = graph_node(graph, (Node){NODE_CONSTANT, .value = 1, .kind = KIND_FLOAT});
    return graph_node(graph,
                      (Node){NODE_COMPUTE, step->op, .arity = 2, .args = {value, factor_of(step)},
                             .kind = step->kind, .span = step->span, .statement = step->statement});
}

/* Applies the factors that vary along `over` or, if not `varying`, the others. */
static const Node *apply_factors(Graph *graph, const Node *value, const Node *term, DimSet over,
                                 bool varying) {
    for (; term->type != NODE_PRODUCT; term = scaled_operand(term))
        if (factor_of(term) && (bool)(factor_of(term)->dims & over) == varying)
            value = apply_step(graph, value, term);
    return value;
}

/* A factor that is the same all along the sum waits for the epilogue. */
static const Node *fold_sum(Graph *graph, Node sum, const void *context) {
    const bool *folds = context;
    if (!folds[sum.id]) return graph_node(graph, sum);
    const Node *term = sum.args[0];
    while (term->type != NODE_PRODUCT) term = scaled_operand(term);
    Node product = *term;
    product.over = sum.over & shared_dims(term);
    product.args[2] = apply_factors(graph, NULL, sum.args[0], product.over, true);
    product.arity = product.args[2] ? 3 : 2;
    product.kind = sum.kind;
    product.span = sum.span;
    product.name = NULL;
    sum.args[0] =
        apply_factors(graph, graph_node(graph, product), sum.args[0], product.over, false);
    sum.over &= ~product.over;
    return sum.over ? graph_node(graph, sum) : sum.args[0];
}

void fold_scaled_sums(Diags *diags, Graph *graph) {
    remove_dead_nodes(diags, graph);
    const int *users = count_users(graph);
    bool *folds = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        folds[node->id] = !graph->schedule.unfolded && is_scaled_sum(node, users);
    rebuild_graph(graph, fold_sum, folds);
}
