/* In a kernel, only a load or a store has an index, and that is computed from loads alone. These
 * passes see to it, and to it that TMA can take the operands. */
#include "passes/maker.h"

/* ---- Through the workspace ---- */

static bool fits_a_tensor(Diags *diags, const Node *value) {
    if (dim_count(value->dims) <= EVT_MAX_RANK) return true;
    diag_error(diags, value->span,
               "this goes through a tensor in the workspace, which may have at most %d dimensions",
               EVT_MAX_RANK);
    return false;
}

/* As the tensors lie that have most to do with the value. */
static const Dim *contiguous_for(const Graph *graph, DimSet choices) {
    const Dim *best = NULL;
    double most = 0;
    EACH (dim, graph->dims) {
        double weight =
            count_elements(graph, dim_bit(dim), TYPICAL_SIZE) >= TMA_ALIGN_BYTES ? 4 : 1;
        EACH (tensor, graph->tensors)
            if (tensor->use == EVT_OUTPUT && contiguous_dim(tensor) == dim) weight++;
        if (!(choices & dim_bit(dim)) || weight < most) continue;
        best = dim;
        most = weight;
    }
    return best;
}

const Node *through_workspace(Diags *diags, Graph *graph, const Node *value, Cut why,
                              DimSet avoided) {
    const Node *store = find_cut(graph, value);
    if (store) return graph_cut_like(graph, value, store);
    if (!fits_a_tensor(diags, value)) return value;
    DimSet choices = value->dims & ~avoided;
    if (value->needs_tile) choices &= ~shared_dims(product_under(value));
    return graph_cut(diags->arena, graph, value, why,
                     dims_in_order(graph, value->dims, contiguous_for(graph, choices)));
}

/* FP8 is copied as bytes, since a store would saturate an infinity, and take longer. */
const Node *copy_operand(const Maker *m, const Node *value, evt_dtype dtype,
                         const Dim *contiguous) {
    Diags *diags = m->diags;
    Graph *graph = m->graph;
    Node moved = *value;
    if (value->type == NODE_LOAD && dtype_is_fp8(dtype)) moved.kind = KIND_INT;
    const Node *source = graph_node(graph, moved);
    EACH (store, graph->nodes)
        if (store->type == NODE_STORE && store->tensor->cut == CUT_GATHER &&
            store->args[0] == source && contiguous_dim(store->tensor) == contiguous)
            return graph_load(graph, value, store->tensor);
    if (!fits_a_tensor(diags, value)) return value;
    Tensor *copy =
        add_cut(diags->arena, graph,
                format(diags->arena, "%s_rows", value->tensor ? value->tensor->name : "operand"),
                value->span, dtype, CUT_GATHER, dims_in_order(graph, value->dims, contiguous));
    graph_node(graph,
               (Node){NODE_STORE, .tensor = copy, .kind = source->kind, .arity = 1,
                      .args = {source}, .span = value->span, .statement = m->origin->statement});
    return graph_load(graph, value, copy);
}

/* ---- Gathers ---- */

static bool is_loadable(const Node *value) {
    return !value->needs_tile && !value->has_reduction;
}

/* Sorting has a use for a segment as it is, and expands those that it leaves. */
static const Node *loadable_index(const Maker *m, const Node *index) {
    return is_loadable(index) || is_segment(index)
               ? index
               : through_workspace(m->diags, m->graph, index, CUT_INDEX, 0);
}

static bool reduces_over(const Graph *graph, const Node *value, const Dim *dim) {
    EACH (node, graph->nodes)
        if (node->id <= value->id && node->type == NODE_REDUCE && node->over == dim_bit(dim) &&
            node->dims == value->dims)
            return value->has_reduction;
    return false;
}

/* One element of a row that a tile holds, or that is being walked anyway, is had for a comparison.
 */
static bool is_in_hand(const Graph *graph, const Node *value, const Dim *dim, const Node *index) {
    return value->kind != KIND_BOOL && !(index->dims & ~(value->dims & ~dim_bit(dim))) &&
           !is_segment(index) && (value->needs_tile || reduces_over(graph, index, dim));
}

static const Node *selected(const Maker *m, const Node *value, const Dim *dim, const Node *index) {
    const Node *is_it = combine(m, index_of(m, dim), OP_EQ, index);
    return reduce(m, REDUCE_SUM, only_if(m, is_it, value, 0), dim);
}

/* What is made of plain loads is computed at the index, rather than stored and loaded again. */
static const Node *resolve_gather(const Maker *m, const Node *value, const Dim *dim,
                                  const Node *index) {
    Graph *graph = m->graph;
    if (is_in_hand(graph, value, dim, index)) return selected(m, value, dim, index);
    index = loadable_index(m, index);
    if (!takes_index(value, dim) && (!is_loadable(value) || value->nesting))
        value = through_workspace(m->diags, graph, value, CUT_PICKED,
                                  dim_bit(dim) | derived_dims(graph));
    if (value->tensor) return graph_gather(graph, value, dim, index);
    return graph_gather_in_place(graph, m->origin, value, dim, index);
}

typedef struct {
    Diags *diags;
    const bool *is_operand; /* by the old Node.id */
} Resolver;

/* A load with one index is a gather too. */
static const Node *resolve_load(const Maker *m, Node load) {
    if (load.type != NODE_LOAD || load.arity != 1) return NULL;
    const Dim *dim = first_dim(m->graph, load.picks.indexed);
    const Node *index = load.args[0];
    load.arity = 0;
    load.picks.indexed = 0;
    load.dims = plain_dims(&load);
    return is_in_hand(m->graph, &load, dim, index)
               ? selected(m, graph_node(m->graph, load), dim, index)
               : NULL;
}

static const Node *resolve_node(Graph *graph, Node copy, const void *context) {
    const Resolver *r = context;
    const Maker m = {r->diags, graph, &copy};
    if (graph->nodes.count > MAX_NODES) return graph_node(graph, copy);
    if (copy.type == NODE_GATHER) return resolve_gather(&m, copy.args[0], copy.dim, copy.args[1]);
    const Node *in_hand = r->is_operand[copy.id] ? NULL : resolve_load(&m, copy);
    if (in_hand) return in_hand;
    for (int i = copy.arity - dim_count(copy.picks.indexed); i < copy.arity; i++)
        copy.args[i] = loadable_index(&m, copy.args[i]);
    return graph_node(graph, copy);
}

static bool has_index(const Node *node) {
    return node->nesting;
}

void resolve_gathers(Diags *diags, Graph *graph) {
    bool *is_operand = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT; side++)
            is_operand[node->args[side]->id] = true;
    rebuild_if(diags, graph, has_index, resolve_node, &(Resolver){diags, is_operand});
}

/* ---- Operands ---- */

/* An index may say where a tile of an operand lies. One that would pick each of its rows or terms
 * has them copied together first, unless that would part them from a companion. */
static bool needs_gathering(const Graph *graph, const Node *product, int side) {
    enum { SHORTEST_SIDE = 64 };
    const Node *load = product->args[side];
    const DimSet own = own_dims(product, side), picked = load->dims & ~shared_dims(product) & ~own;
    return (index_dims(load) & dim_bit(product->dim)) ||
           (picked && !companion_of(load->tensor) &&
            count_elements(graph, own, TYPICAL_SIZE) < SHORTEST_SIDE);
}

static const Node *gather_operand(Graph *graph, Node copy, const void *context) {
    for (int side = 0; side < 2 && copy.type == NODE_PRODUCT; side++)
        if (needs_gathering(graph, &copy, side))
            copy.args[side] =
                copy_operand(&(Maker){(Diags *)context, graph, &copy}, copy.args[side],
                             copy.args[side]->tensor->dtype, copy.dim);
    return graph_node(graph, copy);
}

void gather_operands(Diags *diags, Graph *graph) {
    rebuild_if(diags, graph, has_index, gather_operand, diags);
}
