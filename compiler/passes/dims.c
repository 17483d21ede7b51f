/* The passes that take dimensions away from a graph, or add some. */
#include "passes/passes.h"

static bool is_dim_name(const Graph *graph, const char *name) {
    EACH (dim, graph->dims)
        if (same(dim->name, name)) return true;
    return false;
}

static Dim *add_dim(Diags *diags, Graph *graph, Dim dim) {
    if (graph->dims.count == MAX_DIMS) {
        diag_error(diags, graph->span,
                   "a kernel may have at most %d dimensions, and this one needs a further one of "
                   "the compiler's own",
                   MAX_DIMS);
        return NULL;
    }
    dim.span = graph->span;
    dim.index = graph->dims.count;
    /* The graph that was checked shares the list, and must not see the addition. */
    graph->dims.capacity = graph->dims.count;
    PUSH(diags->arena, graph->dims, arena_copy(diags->arena, &dim, sizeof dim));
    return LAST(graph->dims);
}

const Dim *add_implied_dim(Diags *diags, Graph *graph, const char *name, int size) {
    return add_dim(diags, graph, (Dim){name, .implied = true, .fixed = size});
}

Dim *add_derived_dim(Diags *diags, Graph *graph, const char *name, const Formula *size) {
    Dim dim = {name, .fixed = size->kind == FORMULA_NUMBER ? size->number : SIZE_AT_RUN_TIME,
               .derived = size};
    for (int number = 2; is_dim_name(graph, dim.name); number++)
        dim.name = format(diags->arena, "%s%d", name, number);
    return add_dim(diags, graph, dim);
}

/* ---- Unrolling ---- */

/* Unrolls short, fixed dimensions, so that each index becomes a value of its own. A gate's two
 * halves are then two products in one tile, and a stacked output is two stores. */

static bool can_unroll(Reduction reduction) {
    return reduction == REDUCE_SUM || reduction == REDUCE_MAX || reduction == REDUCE_MIN;
}

/* As y[M, N, P=2] does, and a statistic such as lse[M, H=2] does not. */
static bool interleaves_matrices(const Graph *graph, const Tensor *tensor) {
    return tensor->interleaved &&
           spans_a_product(graph, tensor_dims(tensor) & ~dim_bit(contiguous_dim(tensor)));
}

/* The dimensions that an operand is picked along, that are interleaved in memory, or that a stack
 * adds to a product. Any that is left is walked instead, like a batch. A stack's dimension that
 * another product has is unrolled only `in_part`, so that product stays one. */
static DimSet dims_to_unroll(const Graph *graph, DimSet *in_part) {
    DimSet wanted = 0, stacked = 0, multiplied = 0, barred = 0;
    EACH (node, graph->nodes) {
        if (node->tensor && interleaves_matrices(graph, node->tensor))
            wanted |= dim_bit(contiguous_dim(node->tensor));
        if (node->type == NODE_INDEX) stacked |= node->dims;
        if (node->type == NODE_REDUCE && !can_unroll(node->reduction)) barred |= node->over;
        barred |= grouped_dims(node) | (paired_dim(node) ? dim_bit(paired_dim(node)) : 0);
        if (node->type != NODE_PRODUCT) continue;
        if (!graph->schedule.rolled)
            wanted |= node->args[0]->picks.dims | node->args[1]->picks.dims;
        multiplied |= node->dims;
        barred |= dim_bit(node->dim);
    }
    EACH (dim, graph->dims)
        if (dim->fixed < 1 || dim->fixed > MAX_UNROLLED) barred |= dim_bit(dim);
    *in_part = stacked & multiplied & ~wanted;
    return (wanted | stacked) & ~barred;
}

/* By Node.id: whether it is made of products that all lack the dimension, with no cut between. */
static const bool *find_stacked_products(const Graph *graph, const Dim *dim) {
    bool *lacks = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    bool *has = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) {
        if (node->type == NODE_PRODUCT) (node->dims & dim_bit(dim) ? has : lacks)[node->id] = true;
        for (int i = 0; i < node->arity; i++) {
            lacks[node->id] |= lacks[node->args[i]->id];
            has[node->id] |= has[node->args[i]->id];
        }
        lacks[node->id] &= !has[node->id];
    }
    return lacks;
}

/* Combines the indices element by element, and then reduces over whatever dimensions are left. */
static const Node *unroll_reduction(Graph *graph, Node reduction, const Dim *dim) {
    const Op op = reduction.reduction == REDUCE_SUM   ? OP_ADD
                  : reduction.reduction == REDUCE_MAX ? OP_MAXIMUM
                                                      : OP_MINIMUM;
    const Node *combined = graph_pick(graph, reduction.args[0], dim, 0);
    for (int i = 1; i < dim->fixed; i++)
        combined = graph_compute(graph, &reduction, op, combined,
                                 graph_pick(graph, reduction.args[0], dim, i), NULL);
    reduction.over &= ~dim_bit(dim);
    reduction.args[0] = combined;
    return reduction.over ? graph_node(graph, reduction) : combined;
}

typedef struct {
    const Dim *dim;
    const bool *only; /* by Node.id, or NULL for all */
} Unrolling;

static const Node *unroll_node(Graph *graph, Node copy, const void *context) {
    const Unrolling *unrolling = context;
    const Dim *dim = unrolling->dim;
    if (graph->nodes.count > MAX_NODES || (unrolling->only && !unrolling->only[copy.id]))
        return graph_node(graph, copy);
    if (copy.over & dim_bit(dim)) return unroll_reduction(graph, copy, dim);
    if (copy.type != NODE_STORE || !(copy.dims & dim_bit(dim))) return graph_node(graph, copy);
    /* The whole store is never added to the graph, so it needs an id that no node there has. */
    copy.id = -1 - copy.id;
    for (int i = 0; i < dim->fixed; i++) graph_pick(graph, &copy, dim, i);
    return NULL;
}

void unroll_short_dims(Diags *diags, Graph *graph) {
    rebuild_graph(graph, NULL, NULL);
    DimSet in_part;
    const DimSet dims = dims_to_unroll(graph, &in_part);
    EACH (dim, graph->dims) {
        if (!(dims & dim_bit(dim))) continue;
        const bool *only = in_part & dim_bit(dim) ? find_stacked_products(graph, dim) : NULL;
        rebuild_graph(graph, unroll_node, &(Unrolling){dim, only});
        if (graph->nodes.count <= MAX_NODES) continue;
        Diag *diag = diag_error(diags, dim->span,
                                "this kernel comes to more than %d nodes once %s is unrolled",
                                MAX_NODES, dim->name);
        diag_note(diag, NOWHERE,
                  "what follows the matmul is copied for each index of %s: use fewer such short "
                  "dimensions, or split the kernel",
                  dims_text(graph, dims));
        return;
    }
}

/* ---- Vectors as operands ---- */

/* A tile lies along a dimension from each operand that the other lacks. An operand that has none,
 * such as a vector, is given one of size 1. */

static const Node *widen_operands(Graph *graph, Node copy, const void *context) {
    const Dim *const *ones = context;
    const Node product = copy;
    const int first = product.type == NODE_PRODUCT && rows_operand(&product) == 1;
    for (int turn = 0; turn < 2 && product.type == NODE_PRODUCT; turn++) {
        const int i = first ^ turn; /* so that those bound to the rows get the same one */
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
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT)
            needed = max_int(needed, !own_dims(node, 0) + !own_dims(node, 1));
    for (int i = 0; i < needed; i++)
        if (!(ones[i] = add_implied_dim(diags, graph, i ? "unit2" : "unit", 1))) return;
    if (needed) rebuild_graph(graph, widen_operands, ones);
}
