/* An integer sum wraps only if it stays an i32. Whatever else is made of it is computed in 64 bits,
 * and then in 32 again wherever those provably hold it. */
#include "passes/passes.h"

#include <math.h>

/* ---- Widening, which is part of the language ---- */

typedef struct {
    const Graph *old;
    bool *from_sum, *needs_wide; /* these three by the old Node.id */
    const Node **wide;
} Widening;

static bool is_sum(const Node *node) {
    return node->type == NODE_PRODUCT ||
           (node->type == NODE_REDUCE && node->reduction == REDUCE_SUM);
}

/* Whether the node is an i32 that would be an i64 if its operands were. */
static bool passes_width_on(const Node *node) {
    return node->kind == KIND_INT && (node->type == NODE_COMPUTE ||
                                      (node->type == NODE_REDUCE && !finds_index(node->reduction)));
}

static bool leaves_i32(const Widening *w, const Node *node) {
    const evt_dtype dtype = node->type == NODE_STORE ? node->tensor->dtype : node->dtype;
    if ((node->type == NODE_STORE || node->type == NODE_CAST) && dtype == EVT_I32) return false;
    for (int i = 0; i < node->arity && !passes_width_on(node); i++)
        if (w->from_sum[node->args[i]->id]) return true;
    return false;
}

/* In `x @ w - zero * w_sum` two overflows may cancel, so one side cannot be made exact alone. */
static bool is_computed_wide(const Widening *w, const Node *node) {
    return w->from_sum[node->id] ||
           (node->type == NODE_COMPUTE &&
            (node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL || node->op == OP_NEG));
}

static bool takes_wide_operands(const Widening *w, const Node *node) {
    return leaves_i32(w, node) ||
           (w->needs_wide[node->id] && passes_width_on(node) && is_computed_wide(w, node));
}

static Node with_wide_operands(const Widening *w, Node copy) {
    const Node *old = w->old->nodes.items[copy.id];
    for (int i = 0; i < old->arity && takes_wide_operands(w, old); i++)
        if (old->args[i]->kind == KIND_INT) copy.args[i] = w->wide[old->args[i]->id];
    return copy;
}

static const Node *widen_node(Graph *graph, Node copy, const void *context) {
    const Widening *w = context;
    const Node *old = w->old->nodes.items[copy.id];
    Node wide = with_wide_operands(w, copy);
    if (leaves_i32(w, old)) copy = wide;
    if (copy.type == NODE_WIDEN && copy.args[0]->kind == copy.kind) return copy.args[0];
    const Node *node = graph_node(graph, copy);
    if (!w->needs_wide[old->id]) return node;
    wide.kind = KIND_LONG;
    w->wide[old->id] =
        is_computed_wide(w, old) ? graph_node(graph, wide) : graph_widened(graph, node, KIND_LONG);
    return node;
}

void widen_integer_sums(Graph *graph) {
    rebuild_graph(graph, NULL, NULL);
    const Graph old = *graph;
    const size_t count = (size_t)old.nodes.count;
    const Widening w = {&old, NEW(old.arena, bool, count), NEW(old.arena, bool, count),
                        NEW(old.arena, const Node *, count)};
    bool is_needed = false;
    EACH (node, old.nodes) {
        w.from_sum[node->id] = node->kind == KIND_INT && is_sum(node);
        for (int i = 0; i < node->arity && passes_width_on(node); i++)
            w.from_sum[node->id] |= w.from_sum[node->args[i]->id];
        is_needed |= leaves_i32(&w, node);
    }
    if (!is_needed) return;
    for (int id = old.nodes.count - 1; id >= 0; id--) {
        const Node *node = old.nodes.items[id];
        for (int i = 0; i < node->arity && takes_wide_operands(&w, node); i++)
            w.needs_wide[node->args[i]->id] |= node->args[i]->kind == KIND_INT;
    }
    rebuild_graph(graph, widen_node, &w);
    rebuild_graph(graph, NULL, NULL);
}

/* ---- How large each integer can be ---- */

static double largest_of(evt_dtype dtype) {
    return fmax(-evt_dtype_describe(dtype)->least, evt_dtype_describe(dtype)->most);
}

static double largest_term(const Node *product) {
    return largest_of(product->args[0]->tensor->dtype) *
           largest_of(product->args[1]->tensor->dtype);
}

static double largest_size(const Dim *dim, int unless_fixed) {
    return dim->fixed != SIZE_AT_RUN_TIME ? (double)dim->fixed
           : unless_fixed                 ? unless_fixed
                                          : INT32_MAX;
}

static double bound_operation(Op op, double x, double y, double z) {
    if (op == OP_ADD || op == OP_SUB) return x + y;
    if (op == OP_MUL) return x * y;
    if (op == OP_SHIFT_LEFT) return x * exp2(y);
    if (op == OP_SHIFT_RIGHT || op == OP_FLOOR_DIV) return x;
    return fmax(fmax(x, y), z) * (op_info(op)->typing == TYPING_BITS ? 2 : 1);
}

/* Over nothing, max and min give an end of their kind's range. */
static bool may_be_extreme(const Graph *graph, const Node *node) {
    return node->type == NODE_REDUCE && !is_sum(node) && may_be_empty(graph, node->over);
}

static double bound_node(const Graph *graph, const Node *node, const double *bounds,
                         int longest_sum) {
    double args[MAX_ARITY] = {0};
    for (int i = 0; i < node->arity; i++) args[i] = bounds[node->args[i]->id];
    if (node->type == NODE_CONSTANT) return fabs((double)node->value);
    if (node->type == NODE_SIZE) return largest_size(node->dim, 0);
    if (node->type == NODE_INDEX) return fmax(largest_size(node->dim, 0) - 1, 0);
    if (node->type == NODE_LOAD) return largest_of(node->tensor->dtype);
    if (node->type == NODE_CAST) return fmin(args[0] + 1, largest_of(node->dtype));
    if (node->type == NODE_PRODUCT)
        return largest_term(node) *
               largest_size(node->dim, node->kind == KIND_LONG ? longest_sum : 0);
    if (node->type == NODE_COMPUTE) return bound_operation(node->op, args[0], args[1], args[2]);
    if (node->type == NODE_REDUCE && finds_index(node->reduction)) return INT32_MAX;
    if (may_be_extreme(graph, node)) return INFINITY;
    EACH (dim, graph->dims)
        if (is_sum(node) && (node->over & dim_bit(dim))) args[0] *= largest_size(dim, 0);
    return args[0];
}

/* By Node.id: the most that the node's magnitude can be. */
static const double *find_bounds(const Graph *graph, int longest_sum) {
    double *bounds = NEW(graph->arena, double, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        bounds[node->id] = node->kind == KIND_FLOAT
                               ? INFINITY
                               : fmin(bound_node(graph, node, bounds, longest_sum),
                                      largest_of(kind_dtype(node->kind)));
    return bounds;
}

static bool may_outgrow_i32(const Node *node) {
    return node->type == NODE_PRODUCT && node->kind == KIND_LONG &&
           node->dim->fixed == SIZE_AT_RUN_TIME;
}

/* Products that are added up share an accumulator, and so the room in it. */
int longest_narrow_sum(const Graph *graph, DimSet *summed) {
    double *terms = NEW(graph->arena, double, (size_t)graph->nodes.count), largest = 0;
    EACH (node, graph->nodes) {
        if (may_outgrow_i32(node)) {
            *summed |= dim_bit(node->dim);
            terms[node->id] = largest_term(node);
        } else if (is_operation(node, OP_ADD)) {
            terms[node->id] = terms[node->args[0]->id] + terms[node->args[1]->id];
        }
        largest = fmax(largest, terms[node->id]);
    }
    return largest ? (int)fmax(INT32_MAX / largest, 1) : 0;
}

/* ---- Narrowing, which changes no value ---- */

/* The i32 that an i64 was made from, or NULL. */
static const Node *narrow_form(Graph *graph, const Node *node) {
    if (node->type == NODE_WIDEN) return graph_widened(graph, node->args[0], KIND_INT);
    if (node->type != NODE_CONSTANT || fabsl(node->value) > INT32_MAX) return NULL;
    return graph_constant(graph, node, KIND_INT, node->value);
}

typedef struct {
    Graph old;
    const double *bounds; /* by the old Node.id */
} Narrowing;

/* Against a value that lies strictly inside i32, as an index does, an i64 may as well saturate. */
static Node saturate_compared(Graph *graph, Node copy, const Narrowing *n) {
    const Node *old = n->old.nodes.items[copy.id];
    for (int side = 0; side < 2 && old->args[side]->kind == KIND_LONG; side++) {
        const Node *other = copy.args[!side];
        if (n->bounds[old->args[side]->id] >= INT32_MAX || !narrow_form(graph, copy.args[side]) ||
            narrow_form(graph, other))
            continue;
        const Node cast = {
            NODE_CAST,       .dtype = EVT_I32,    .kind = KIND_INT,           .arity = 1,
            .args = {other}, .span = other->span, .statement = copy.statement};
        copy.args[!side] = graph_widened(graph, graph_node(graph, cast), KIND_LONG);
    }
    return copy;
}

static const Node *narrow_node(Graph *graph, Node copy, const void *context) {
    const Narrowing *n = context;
    if (copy.type == NODE_COMPUTE && op_info(copy.op)->typing == TYPING_COMPARE)
        copy = saturate_compared(graph, copy, n);
    const bool is_long = copy.kind == KIND_LONG && copy.type != NODE_STORE;
    if (copy.type == NODE_CAST && copy.args[0]->kind == KIND_LONG && is_long) return copy.args[0];
    if (is_long && (n->bounds[copy.id] > INT32_MAX || !copy.arity || copy.type == NODE_WIDEN ||
                    copy.type == NODE_CAST))
        return graph_node(graph, copy);
    Node narrow = copy;
    for (int i = 0; i < copy.arity; i++)
        if (copy.args[i]->kind == KIND_LONG && !(narrow.args[i] = narrow_form(graph, copy.args[i])))
            return graph_node(graph, copy);
    if (!is_long) return graph_node(graph, narrow);
    narrow.kind = KIND_INT;
    return graph_widened(graph, graph_node(graph, narrow), KIND_LONG);
}

/* It runs before any name is written out, and so finds the same longest sum as the plan does. */
void narrow_integers(Diags *diags, Graph *graph) {
    (void)diags;
    DimSet summed = 0;
    const int longest_sum = graph->schedule.long_sums ? 0 : longest_narrow_sum(graph, &summed);
    rebuild_graph(graph, narrow_node, &(Narrowing){*graph, find_bounds(graph, longest_sum)});
}
