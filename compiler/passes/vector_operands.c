/* A tile lies along a name from each operand that the other lacks. An operand that has none, such
 * as a vector, is given one of size 1. */
#include "passes/passes.h"

static int count_vectors(const Node *node) {
    return node->type == NODE_PRODUCT ? !own_dims(node, 0) + !own_dims(node, 1) : 0;
}

static const Node *widen_operands(Graph *graph, Node copy, const void *context) {
    const Dim *const *ones = context;
    const Node product = copy;
    for (int i = 0; i < 2 && product.type == NODE_PRODUCT; i++) {
        if (own_dims(&product, i)) continue;
        Node load = *product.args[i];
        load.dim = *ones++;
        copy.args[i] = graph_node(graph, load);
    }
    return graph_node(graph, copy);
}

void widen_vector_operands(Diags *diags, Graph *graph) {
    const Dim *ones[2] = {0};
    int needed = 0;
    EACH (node, graph->nodes) needed = max_int(needed, count_vectors(node));
    for (int i = 0; i < needed; i++)
        if (!(ones[i] = add_implied_dim(diags, graph, i ? "unit2" : "unit", 1))) return;
    if (needed) rebuild_graph(graph, widen_operands, ones);
}
