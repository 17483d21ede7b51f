/* split_k(n): each product is computed in n parts, by as many tiles, which are then summed. That
 * sum is a reduction like any other, so it is deterministic, and a sweep does all that follows. */
#include "passes/passes.h"

static const Node *split_product(Graph *graph, Node copy, const void *context) {
    if (copy.type != NODE_PRODUCT) return graph_node(graph, copy);
    copy.split = context;
    return sum_apart(graph, graph_node(graph, copy), copy.split ? dim_bit(copy.split) : 0);
}

void split_sums(Diags *diags, Graph *graph) {
    const int parts = graph->schedule.split.value;
    const Dim *part = parts > 1 ? add_implied_dim(diags, graph, "part", parts) : NULL;
    if (part || graph->schedule.unfused) rebuild_graph(graph, split_product, part);
}
