/* Cuts: values that one launch stores in the workspace, for later ones to load. */
#include "graph/graph.h"

Tensors all_tensors(const Graph *graph) {
    Tensors all = {0};
    EACH (tensor, graph->tensors) PUSH(graph->arena, all, tensor);
    EACH (tensor, graph->cuts) PUSH(graph->arena, all, tensor);
    return all;
}

Dims dims_in_order(const Graph *graph, DimSet dims, const Dim *last) {
    Dims order = {0};
    EACH (dim, graph->dims)
        if ((dims & dim_bit(dim)) && dim != last) PUSH(graph->arena, order, dim);
    if (last) PUSH(graph->arena, order, last);
    return order;
}

/* No two elements share a byte of the workspace, so any thread may store any of them. */
evt_dtype cut_dtype(const Node *value) {
    if (value->type != NODE_CAST) return kind_dtype(value->kind);
    return !dtype_is_nibble(value->dtype) ? value->dtype
           : value->kind == KIND_FLOAT    ? EVT_BF16
                                          : EVT_I8;
}

/* A store rounds as a cast does. */
static const Node *stored_for(const Node *value) {
    return value->type == NODE_CAST && value->dtype == cut_dtype(value) ? value->args[0] : value;
}

const Node *stored_value(const Node *store) {
    const Node *value = store->args[0];
    while (value->type == NODE_CAST && value->dtype == store->tensor->dtype) value = value->args[0];
    return value;
}

const Tensor *output_with_value(const Graph *graph, const Node *value) {
    EACH (store, graph->nodes)
        if (store->type == NODE_STORE && stored_value(store) == stored_for(value) &&
            could_hold(store->tensor, cut_dtype(value), value->dims))
            return store->tensor;
    return NULL;
}

static const char *wished_name(Arena *arena, const Node *value, Cut why) {
    const Node *stored = stored_for(value);
    const char *name = stored->tensor ? stored->tensor->name : stored->name;
    if (value->name) return value->name;
    if (name) return format(arena, "%s_%s", name, dtype_name(cut_dtype(value)));
    if (stored->call) return stored->call;
    if (why == CUT_OPERAND) return "operand";
    if (why == CUT_INDEX) return "index";
    if (why == CUT_PICKED && !value->needs_tile) return "picked";
    return value->needs_tile ? "product" : "scale";
}

static const char *free_name(Arena *arena, const Graph *graph, const char *wish) {
    const Tensors others = all_tensors(graph);
    Map taken = {.arena = graph->arena};
    EACH (other, others) map_put(&taken, other->name, other);
    const char *name = wish;
    for (int number = 2; map_get(&taken, name); number++)
        name = format(arena, "%s%d", wish, number);
    return name;
}

const Node *graph_cut_like(Graph *graph, const Node *value, const Node *store) {
    Node access = {NODE_STORE,          .tensor = store->tensor,      .picks = store->picks,
                   .arity = 1,          .args = {stored_for(value)},  .kind = value->kind,
                   .span = value->span, .statement = value->statement};
    graph_node(graph, access);
    access.type = NODE_LOAD;
    access.arity = 0;
    access.args[0] = NULL;
    return graph_node(graph, access);
}

/* Each row starts where TMA can take it. */
Tensor *add_cut(Arena *arena, Graph *graph, const char *name, Span span, evt_dtype dtype, Cut why,
                Dims order) {
    Tensor *tensor = MAKE(arena, Tensor, free_name(arena, graph, name), span, count_tensors(graph),
                          EVT_WORKSPACE, why, dtype, .align = TMA_ALIGN_BYTES / dtype_bytes(dtype));
    EACH (dim, order) tensor->dims[tensor->rank++] = dim;
    graph->cuts.capacity =
        graph->cuts.count; /* the graph that this one came from shares the list */
    PUSH(arena, graph->cuts, tensor);
    return tensor;
}

const Node *graph_cut(Arena *arena, Graph *graph, const Node *value, Cut why, Dims order) {
    const Tensor *tensor = add_cut(arena, graph, wished_name(arena, value, why), value->span,
                                   cut_dtype(value), why, order);
    return graph_cut_like(graph, value, &(Node){.tensor = tensor});
}

const Node *graph_load(Graph *graph, const Node *origin, const Tensor *tensor) {
    return graph_node(graph, (Node){NODE_LOAD, .tensor = tensor, .kind = dtype_kind(tensor->dtype),
                                    .span = origin->span, .statement = origin->statement});
}

const Node *load_of(const Graph *graph, const Tensor *cut) {
    EACH (node, graph->nodes)
        if (node->type == NODE_LOAD && node->tensor == cut && !node->arity) return node;
    BUG("%s is never loaded", cut->name);
}

Nodes with_hidden_reads(const Graph *graph, Nodes nodes) {
    bool *is_hidden = NULL;
    Nodes all = {0};
    EACH (node, nodes) PUSH(graph->arena, all, node);
    EACH (node, nodes) {
        const Dim *ragged = ragged_dim(graph, node->dims);
        if (ragged) PUSH(graph->arena, all, load_of(graph, ragged->lengths));
        if (node->type == NODE_STORE && node->tensor->places)
            PUSH(graph->arena, all, load_of(graph, node->tensor->places));
        if (!node->picks.indexed) continue;
        if (!is_hidden) is_hidden = NEW(graph->arena, bool, (size_t)graph->nodes.count);
        for (int i = node->type == NODE_STORE; i < node->arity; i++)
            is_hidden[node->args[i]->id] = true;
    }
    for (int id = graph->nodes.count - 1; is_hidden && id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (is_hidden[id] && node->tensor) PUSH(graph->arena, all, node);
        for (int i = 0; i < node->arity; i++) is_hidden[node->args[i]->id] |= is_hidden[id];
    }
    return all;
}

Nodes reads_for(const Graph *graph, Nodes nodes) {
    const Nodes all = with_hidden_reads(graph, nodes);
    Nodes reads = {0};
    EACH (node, all)
        if (node->type != NODE_STORE) PUSH(graph->arena, reads, node);
    return reads;
}

const Node *find_cut(const Graph *graph, const Node *value) {
    EACH (store, graph->nodes)
        if (store->type == NODE_STORE && store->tensor->cut && !store->picks.indexed &&
            store->args[0] == stored_for(value) && store->tensor->dtype == cut_dtype(value))
            return store;
    return NULL;
}
