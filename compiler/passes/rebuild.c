/* Nodes are immutable, so a pass builds the graph again. */
#include "passes/passes.h"

static bool *find_live_nodes(const Graph *graph) {
    bool *live = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        live[id] |= node->type == NODE_STORE;
        for (int i = 0; i < node->arity; i++) live[node->args[i]->id] |= live[id];
    }
    return live;
}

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
