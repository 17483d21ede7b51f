/* Where a tile's values leave it. What a later kernel needs can be stored as it is, or computed
 * again from values nearer to the products. The cheapest choice is a minimum cut. */
#include "base/flow.h"
#include "passes/passes.h"

/* ---- Which values to store ---- */

static bool fits_a_tensor(const Graph *graph, const Node *node) {
    return dim_count(node->dims & ~implied_dims(graph)) <= EVT_MAX_RANK;
}

/* Each element is written, unless it is an operand or an output already, and read. */
static int64_t cost_of_cutting(const Graph *graph, const Node *node) {
    if (!fits_a_tensor(graph, node) && !is_accumulated(node)) return FLOW_UNLIMITED;
    const bool is_written =
        (node->type == NODE_CAST && find_cut(graph, node)) || output_with_value(graph, node);
    return dtype_bytes(cut_dtype(node)) * dim_count(node->dims) * (is_written ? 1 : 2);
}

/* By Node.id, or NULL if there are none. */
static const bool *choose_cuts(const Graph *graph, const Fusion *fusions) {
    Arena scratch = {0};
    const Network n = flow_network(&scratch, graph->nodes.count);
    EACH (node, graph->nodes) {
        const Fusion *fusion = &fusions[node->id];
        if (fusion->in_tile)
            flow_connect(&n, use_of(node->id), making_of(node->id), cost_of_cutting(graph, node));
        if (is_accumulated(node)) flow_connect(&n, making_of(node->id), n.sink, FLOW_UNLIMITED);
        for (int i = 0; i < node->arity; i++) {
            if (fusion->cut_args >> i & 1)
                flow_connect(&n, n.source, use_of(node->args[i]->id), FLOW_UNLIMITED);
            else if (fusion->in_tile && fusions[node->args[i]->id].in_tile)
                flow_connect(&n, making_of(node->id), use_of(node->args[i]->id), FLOW_UNLIMITED);
        }
    }
    flow_saturate(&n);
    bool *is_cut = n.edges[n.source] ? NEW(graph->arena, bool, (size_t)graph->nodes.count) : NULL;
    EACH (node, graph->nodes)
        if (is_cut) is_cut[node->id] = flow_cuts(&n, node->id);
    arena_free(&scratch);
    return is_cut;
}

/* ---- Storing them ---- */

typedef struct {
    Arena *arena; /* that outlasts the passes */
    Graph old;
    const Fusion *fusions;
    Cut why;
    const bool *is_cut;
    const Node **outside; /* by the old Node.id: a tile's value as later kernels have it, or NULL */
} Cutter;

const Node *sum_apart(Graph *graph, const Node *value, DimSet over) {
    return graph_node(graph, (Node){NODE_REDUCE, .reduction = REDUCE_SUM, .over = over, .arity = 1,
                                    .args = {value}, .kind = value->kind, .span = value->span,
                                    .statement = value->statement,
                                    .name = value->name ? value->name : "product"});
}

const Node *product_under(const Node *node) {
    while (node->type != NODE_PRODUCT) {
        const Node *const *arg = node->args;
        while (!(*arg)->needs_tile) arg++;
        node = *arg;
    }
    return node;
}

/* Rows must run along one of the tile's sides. They run as those of an output that has them, or of
 * a tensor that is likely to be made of them, or else as an operand's own dimensions do. */
static const Dim *contiguous_for(const Cutter *c, const Node *value, DimSet dims) {
    const Node *product = product_under(value);
    const DimSet sides = (own_dims(product, 0) | own_dims(product, 1)) & dims;
    const Tensor *output = output_with_value(&c->old, value);
    if (output && output->rank && (sides & dim_bit(row_dim(output)))) return row_dim(output);
    EACH (store, c->old.nodes)
        if (store->type == NODE_STORE && store->tensor->rank && store->id > value->id &&
            !(dims & ~store->dims) && (sides & dim_bit(row_dim(store->tensor))) &&
            count_elements(&c->old, dim_bit(row_dim(store->tensor)), TYPICAL_SIZE) >=
                TMA_ALIGN_BYTES)
            return row_dim(store->tensor);
    for (int side = 1; side >= 0; side--) {
        const Tensor *operand = product->args[side]->tensor;
        for (int depth = 0; operand && depth < operand->rank; depth++)
            if (sides & dim_bit(dim_at_depth(operand, depth))) return dim_at_depth(operand, depth);
    }
    return NULL;
}

/* A product with more dimensions than a tensor may have leaves as the parts of a sum instead. */
static const Node *cut_value(const Cutter *c, Graph *graph, const Node *old, const Node *value) {
    const DimSet implied = value->dims & implied_dims(graph), dims = value->dims & ~implied;
    if (!fits_a_tensor(graph, value)) return sum_apart(graph, value, implied);
    const Node *store = find_cut(&c->old, old);
    return store ? graph_cut_like(graph, value, store)
                 : graph_cut(c->arena, graph, value, c->why,
                             dims_in_order(graph, dims, contiguous_for(c, old, dims)));
}

/* NULL unless all that it takes from a tile is in the workspace. */
static const Node *from_outside(const Cutter *c, Graph *graph, const Node *old, Node copy) {
    for (int i = 0; i < old->arity; i++)
        if (c->fusions[old->args[i]->id].in_tile && !(copy.args[i] = c->outside[old->args[i]->id]))
            return NULL;
    return is_accumulated(old) ? NULL : graph_node(graph, copy);
}

static const Node *cut_node(Graph *graph, Node copy, const void *context) {
    const Cutter *c = context;
    const Node *old = c->old.nodes.items[copy.id];
    const Fusion *fusion = &c->fusions[old->id];
    const Node *moved = fusion->may_move ? from_outside(c, graph, old, copy) : NULL;
    if (moved) return moved;
    for (int i = 0; i < old->arity; i++)
        if (fusion->cut_args >> i & 1) copy.args[i] = c->outside[old->args[i]->id];
    const Node *node = graph_node(graph, copy);
    if (fusion->in_tile)
        c->outside[old->id] =
            c->is_cut[old->id] ? cut_value(c, graph, old, node) : from_outside(c, graph, old, copy);
    return node;
}

bool cut_graph(Diags *diags, Graph *graph, const Fusion *fusions, Cut why) {
    const Cutter cutter = {diags->arena,
                           *graph,
                           fusions,
                           why,
                           choose_cuts(graph, fusions),
                           NEW(graph->arena, const Node *, (size_t)graph->nodes.count)};
    if (!cutter.is_cut) return false;
    rebuild_graph(graph, cut_node, &cutter);
    rebuild_graph(graph, NULL, NULL);
    return true;
}
