/* Nodes are immutable, so a pass builds the graph again. */
#include "passes/passes.h"

void rebuild_graph(Graph *graph, Rewrite rewrite, const void *context) {
    const Graph old = *graph;
    const bool *live = find_live_nodes(&old);
    const Node **rebuilt = NEW(graph->arena, const Node *, (size_t)old.nodes.count);
    memset(&graph->nodes, 0, sizeof graph->nodes);
    graph->interned = (Map){.arena = graph->arena};
    EACH (node, old.nodes) {
        if (!live[node->id]) continue;
        Node copy = *node;
        for (int i = 0; i < node->arity; i++) copy.args[i] = rebuilt[node->args[i]->id];
        rebuilt[node->id] = rewrite ? rewrite(graph, copy, context) : graph_node(graph, copy);
    }
}

void remove_dead_nodes(Diags *diags, Graph *graph) {
    (void)diags;
    rebuild_graph(graph, NULL, NULL);
}

const Dim *add_implied_dim(Diags *diags, Graph *graph, const char *name, int size) {
    if (graph->dims.count == MAX_DIMS) {
        diag_error(diags, graph->span,
                   "a kernel may have at most %d dimensions, and this one needs a further one of "
                   "the compiler's own",
                   MAX_DIMS);
        return NULL;
    }
    /* The graph that was checked shares the list, and must not see the addition. */
    graph->dims.capacity = graph->dims.count;
    PUSH(diags->arena, graph->dims,
         MAKE(diags->arena, Dim, name, graph->span, graph->dims.count, .implied = true,
              .fixed = size));
    return LAST(graph->dims);
}
