/* split_k(n): each product is computed in n parts, by as many tiles, which are then summed. That
 * sum is a reduction like any other, so it is deterministic, and a sweep does all that follows. */
#include "passes/passes.h"

static const Node *split_product(Graph *graph, Node copy, const void *context) {
    if (copy.type != NODE_PRODUCT) return graph_node(graph, copy);
    copy.split = context;
    return graph_node(
        graph, (Node){NODE_REDUCE, .reduction = REDUCE_SUM, .over = dim_bit(copy.split), .arity = 1,
                      .args = {graph_node(graph, copy)}, .kind = copy.kind, .span = copy.span,
                      .statement = copy.statement, .name = copy.name ? copy.name : "product"});
}

void split_sums(Diags *diags, Graph *graph) {
    if (graph->schedule.split.value < 2) return;
    const Dim *part = add_implied_dim(diags, graph, "part", graph->schedule.split.value);
    if (part) rebuild_graph(graph, split_product, part);
}
