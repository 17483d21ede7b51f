/* Picks move down to the loads as they are made. So gate weights that are packed, interleaved or
 * separate all come out the same: as products of views. */
#include "graph/graph.h"

static Node picked_load(Node load, const Dim *dim, int index) {
    for (int i = 0; i < load.tensor->rank; i++)
        if (load.tensor->dims[i] == dim) load.picks.at[i] = index;
    load.picks.dims |= dim_bit(dim);
    return load;
}

const Node *graph_pick(Graph *graph, const Node *node, const Dim *dim, int index) {
    if (!(node->dims & dim_bit(dim))) return node;
    /* A node's own key is longer, so the one table can remember picks too. */
    const int key[] = {node->id, dim->index, index};
    const Node *known = *map_slot(&graph->interned, key, sizeof key);
    if (known) return known;

    Node copy = *node;
    if (node->type == NODE_INDEX)
        copy = (Node){NODE_CONSTANT, .value = index, .kind = KIND_INT, .span = node->span};
    if (node->tensor) copy = picked_load(copy, dim, index);
    for (int i = 0; i < copy.arity; i++)
        copy.args[i] = graph_pick(graph, node->args[i], dim, index);
    const Node *picked = graph_node(graph, copy);
    *map_slot(&graph->interned, key, sizeof key) = graph->nodes.items[picked->id];
    return picked;
}
