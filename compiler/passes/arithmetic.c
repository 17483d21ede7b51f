/* Rewrites of float arithmetic that must not let one value of the source become two. */
#include "passes/passes.h"

/* ---- Fused multiply-adds: generated code has no others, whatever the C compiler's flags ---- */

/* A value and its own pick are two nodes that share elements, which their users cannot show. */
static bool may_overlap_a_pick(const Graph *graph) {
    EACH (node, graph->nodes)
        if (is_operation(node, OP_MUL) && node->kind == KIND_FLOAT && (node->dims & graph->picked))
            return true;
    return false;
}

/* The operand to fuse, or -1. It has no other user, who would see it rounded. Nor is its partner a
 * multiplication, since `v * s - top * s` must be 0 where v is top. */
static int fused_operand(const Node *node, const int *users) {
    if (node->kind != KIND_FLOAT || !(is_operation(node, OP_ADD) || is_operation(node, OP_SUB)))
        return -1;
    const bool left = is_operation(node->args[0], OP_MUL),
               right = is_operation(node->args[1], OP_MUL);
    return left != right && users[node->args[right]->id] == 1 ? right : -1;
}

static const Node *fuse_node(Graph *graph, Node copy, const void *context) {
    const int side = ((const int *)context)[copy.id];
    if (side < 0) return graph_node(graph, copy);
    const Node *product = copy.args[side];
    Node fused = copy;
    fused.op = OP_FMA;
    fused.arity = 3;
    fused.args[0] = product->args[0];
    fused.args[1] = product->args[1];
    fused.args[2] = copy.args[!side];
    const Node **subtracted = &fused.args[side ? 0 : 2];
    if (copy.op == OP_SUB)
        *subtracted = graph_compute(graph, &copy, OP_NEG, *subtracted, NULL, NULL);
    return graph_node(graph, fused);
}

/* It runs before any name is written out, so that all copies of a value are alike. */
void fuse_multiply_adds(Diags *diags, Graph *graph) {
    (void)diags;
    if (may_overlap_a_pick(graph)) return;
    const int *users = count_users(graph->arena, graph);
    int *sides = NEW(graph->arena, int, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) sides[node->id] = fused_operand(node, users);
    rebuild_graph(graph, fuse_node, sides);
}

/* ---- sum(exp(v - max(v, N)), N) in one pass, so that no tile needs to see a whole row ---- */

static bool is_reduction(const Node *node, Reduction reduction) {
    return node->type == NODE_REDUCE && node->reduction == reduction;
}

static const Node *sum_online(Graph *graph, Node copy, const void *context) {
    (void)context;
    if (!is_reduction(&copy, REDUCE_SUM) || !is_operation(copy.args[0], OP_EXP) ||
        !is_operation(copy.args[0]->args[0], OP_SUB))
        return graph_node(graph, copy);
    const Node *value = copy.args[0]->args[0]->args[0], *top = copy.args[0]->args[0]->args[1];
    if (value->needs_tile && is_reduction(top, REDUCE_MAX) && top->args[0] == value &&
        top->over == copy.over) {
        copy.reduction = REDUCE_SUM_EXP;
        copy.args[0] = value;
    }
    return graph_node(graph, copy);
}

void sum_exponentials_online(Diags *diags, Graph *graph) {
    (void)diags;
    rebuild_graph(graph, sum_online, NULL);
}
