/* A cut whose value an output has too takes no workspace: later kernels load the output. */
#include "passes/passes.h"

static Nodes stores_of(const Graph *graph, const Tensor *tensor) {
    Nodes stores = {0};
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && node->tensor == tensor) PUSH(graph->arena, stores, node);
    return stores;
}

/* The same elements of a tensor that has the same dimensions, in any order. */
static Node moved_to(Node access, const Tensor *tensor) {
    Node moved = access;
    moved.tensor = tensor;
    moved.picks = (Picks){access.picks.dims};
    moved.arity = access.type == NODE_STORE;
    for (int from = 0; from < tensor->rank; from++) {
        const Dim *dim = access.tensor->dims[from];
        for (int to = 0; to < tensor->rank; to++)
            if (tensor->dims[to] == dim) moved.picks.at[to] = access.picks.at[from];
        if (index_for(&access, dim)) moved = with_index(moved, dim, index_for(&access, dim));
    }
    return moved;
}

static bool is_among(const Node *store, Nodes others) {
    EACH (other, others) {
        const Picks picks = moved_to(*store, other->tensor).picks;
        if (stored_value(store) == stored_value(other) && !store->picks.indexed &&
            picks.dims == other->picks.dims && !memcmp(picks.at, other->picks.at, sizeof picks.at))
            return true;
    }
    return false;
}

/* A row kernel would write the output sooner than it did. So if that could lie on an input, nothing
 * else may need the input, but for the reductions that the output waits for. */
static bool spoils_an_input(const Graph *graph, const Tensor *cut, Nodes stores) {
    const Tensor *output = stores.items[0]->tensor;
    const Nodes own = nodes_under(graph->arena, graph, stores, NULL);
    bool *is_needed = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->type == NODE_STORE) is_needed[id] = node->tensor != cut && node->tensor != output;
        if (!is_needed[id] || (node->type == NODE_REDUCE && contains_node(own, node))) continue;
        if (node->tensor && could_replace(output, node->tensor)) return true;
        for (int i = 0; i < node->arity; i++) is_needed[node->args[i]->id] = true;
    }
    return false;
}

static bool holds(const Graph *graph, const Tensor *output, const Tensor *cut) {
    if (output->cut || cut->cut == CUT_SORT || !could_hold(output, cut->dtype, tensor_dims(cut)) ||
        contiguous_dim(output) != contiguous_dim(cut))
        return false;
    const Nodes stores = stores_of(graph, output), copies = stores_of(graph, cut);
    bool by_tiles = true;
    EACH (copy, copies) {
        if (!is_among(copy, stores)) return false;
        by_tiles &= copy->needs_tile;
    }
    return copies.count == stores.count && (by_tiles || !spoils_an_input(graph, cut, stores));
}

/* The cut's stores come before its loads, so those are the ones to keep. */
static const Node *move_access(Graph *graph, Node copy, const void *context) {
    const Tensor *holder = context;
    if (copy.tensor == holder->holds) return graph_node(graph, moved_to(copy, holder));
    return copy.tensor && copy.tensor->index == holder->index ? copy.args[0]
                                                              : graph_node(graph, copy);
}

static void hold_in(Arena *arena, Graph *graph, const Tensor *output, const Tensor *cut) {
    Tensor *holder = arena_copy(arena, output, sizeof *output);
    holder->cut = cut->cut;
    holder->holds = cut;
    Tensors tensors = {0}; /* the graph that this one came from shares the list */
    EACH (tensor, graph->tensors) PUSH(arena, tensors, tensor == output ? holder : tensor);
    rebuild_graph(graph, move_access, holder);
    graph->tensors = tensors;
}

void hold_cuts_in_outputs(Diags *diags, Graph *graph) {
    rebuild_graph(graph, NULL, NULL);
    EACH (cut, graph->cuts)
        for (int i = 0; i < graph->tensors.count; i++)
            if (holds(graph, graph->tensors.items[i], cut))
                hold_in(diags->arena, graph, graph->tensors.items[i], cut);
}
