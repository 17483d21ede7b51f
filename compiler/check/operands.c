/* TMA takes operands from memory, so a cast that is one becomes a cut. That is done before any
 * pass, so that the reference can check the operand, and then the product of what the kernel
 * stored. */
#include "check/checker.h"

typedef struct {
    const Node *cast, *load;
} Stored;

typedef VEC(Stored *) StoredOperands;

typedef struct {
    Checker *c;
    StoredOperands *stored;
    int earlier_errors;
    Graph old;
    const Tensor *output; /* that has the operand in hand too, or NULL */
} Operands;

const Node *ungathered(const Node *value) {
    while (value->type == NODE_GATHER) value = value->args[0];
    return value;
}

/* An operand is a load or a cast, through any gathers. */
evt_dtype stored_dtype(const Node *operand) {
    operand = ungathered(operand);
    return operand->tensor ? operand->tensor->dtype : operand->dtype;
}

/* A load's index may pick a tile's operand, but not each of its terms. */
static bool is_loadable(const Node *product, const Node *operand) {
    return operand->type == NODE_LOAD && !(index_dims(operand) & dim_bit(product->dim));
}

/* Only 16-bit operands can be transposed on their way to the tensor cores. */
static bool suits(const Node *product, int side, const Node *cast, const Dim *contiguous) {
    const Node *operand = product->args[side];
    for (; operand->type == NODE_GATHER; operand = operand->args[0])
        if (operand->dim == contiguous && contiguous != product->dim) return false;
    return contiguous == product->dim ||
           (dtype_bytes(cast->dtype) == 2 && (own_dims(product, side) & dim_bit(contiguous)));
}

/* A value lies as an output that has it does, or an input of its own shape that it is made of, if
 * it may. */
static const Dim *best_contiguous(const Operands *o, const Node *product, int side,
                                  const Node *cast) {
    if (o->output && tensor_dims(o->output) == cast->dims && !has_short_rows(o->output) &&
        suits(product, side, cast, contiguous_dim(o->output)))
        return contiguous_dim(o->output);
    const Node *source = cast;
    while (source->arity && source->type != NODE_PRODUCT && !source->tensor) {
        const Node *const *arg = source->args;
        while (arg < source->args + source->arity - 1 && (*arg)->dims != cast->dims) arg++;
        source = *arg;
    }
    const bool follows = source->tensor && source->dims == cast->dims && !cast->has_reduction &&
                         !has_short_rows(source->tensor) && contiguous_along(source) &&
                         suits(product, side, cast, contiguous_dim(source->tensor));
    return follows ? contiguous_dim(source->tensor) : product->dim;
}

/* The pointwise nodes that make a cast, and their leaves, in order. */
static Nodes steps_of(const Graph *graph, const Node *cast) {
    return nodes_under(graph->arena, graph, just_node(graph->arena, cast), is_arithmetic);
}

/* Both the value and the index are made of plain loads. */
static bool is_plain_gather(const Node *node) {
    return node->type == NODE_GATHER && node->nesting == 1 && !node->needs_tile &&
           !node->has_reduction;
}

/* A main loop can decode (zero + 1)[G=group] only once the pick has moved down to the load. */
static const Node *with_picks_at_loads(Graph *graph, const Node *cast) {
    if (!cast->nesting) return cast;
    const Nodes steps = steps_of(graph, cast);
    const Node **moved = NEW(graph->arena, const Node *, (size_t)cast->id + 1);
    EACH (step, steps) {
        Node copy = *step;
        for (int i = 0; i < step->arity && is_arithmetic(step); i++)
            copy.args[i] = moved[step->args[i]->id];
        moved[step->id] = is_plain_gather(step) ? graph_gather_in_place(graph, step, step->args[0],
                                                                        step->dim, step->args[1])
                                                : graph_node(graph, copy);
    }
    return moved[cast->id];
}

/* Weights that are picked before their cast have a copy for each row that meets them. */
static void remark_on_copies(Checker *c, const Node *product, int side, const Node *cast) {
    const DimSet other = product->args[!side]->dims;
    const DimSet rows = brought_in(c, cast) & other & ~dim_bit(product->dim) & ~product->over;
    if (!rows || (other & ~cast->dims) || !(cast->dims & ~other)) return;
    diag_note(diag_remark(c->diags, cast->span,
                          "this operand is stored once for each index of %s, which is slow and "
                          "takes a large workspace",
                          dims_text(c->graph, rows)),
              NOWHERE, "pick once, after the cast, as in bf16(w - 8)[E=choice]");
}

static const Node *load_cast(const Operands *o, Graph *graph, const Node *product, int side,
                             const Node *cast) {
    const Node *value = cast->args[0];
    if (is_loadable(product, value) && value->tensor->dtype == cast->dtype) return value;
    EACH (known, *o->stored)
        if (known->cast == cast && suits(product, side, cast, contiguous_dim(known->load->tensor)))
            return known->load;
    if (dim_count(cast->dims) > EVT_MAX_RANK)
        return REFUSE(o->c, cast->span, "an operand may have at most %d dimensions", EVT_MAX_RANK);
    remark_on_copies(o->c, product, side, cast);
    const Node *load =
        graph_cut(graph->arena, graph, with_picks_at_loads(graph, cast), CUT_OPERAND,
                  dims_in_order(graph, cast->dims, best_contiguous(o, product, side, cast)));
    PUSH(o->c->scratch, *o->stored, MAKE(o->c->scratch, Stored, cast, load));
    return load;
}

/* Whether the gathers of a cast can all be indices of one load from its cut. */
static bool gathers_from_cut(const Node *product, const Node *operand) {
    DimSet picked = 0;
    for (; operand->type == NODE_GATHER; operand = operand->args[0]) {
        if (operand->args[1]->dims & (picked | dim_bit(product->dim))) return false;
        picked |= dim_bit(operand->dim);
    }
    return operand->type == NODE_CAST;
}

/* ---- One pick for all that an operand is made of ---- */

typedef struct {
    const Dim *dim;
    const Node *index;
} Pick;

/* The node before it was picked from, or NULL if it was not. */
static const Node *before_pick(Graph *graph, const Node *node, Pick pick) {
    if (node->type == NODE_GATHER)
        return node->dim == pick.dim && node->args[1] == pick.index ? node->args[0] : NULL;
    if (node->type != NODE_LOAD || index_for(node, pick.dim) != pick.index) return NULL;
    Node load = *node;
    load.picks.indexed = 0;
    load.arity = 0;
    for (int i = 0; i < node->tensor->rank; i++) {
        const Dim *dim = node->tensor->dims[i];
        if (dim != pick.dim && index_for(node, dim))
            load = with_index(load, dim, index_for(node, dim));
    }
    return graph_node(graph, load);
}

/* bf16(w[E=e] * s[E=e]) is bf16(w * s)[E=e], which has each expert once, rather than once for each
 * row. But the first must be 0 too where e is out of range. NULL if they differ. */
static const Node *picked_last(Graph *graph, Nodes steps, Pick pick) {
    const Node *cast = LAST(steps);
    const Node **whole = NEW(graph->arena, const Node *, (size_t)cast->id + 1),
               **outside = NEW(graph->arena, const Node *, (size_t)cast->id + 1);
    EACH (step, steps) {
        const Node *before = before_pick(graph, step, pick);
        Node made[] = {*step, *step};
        for (int i = 0; i < step->arity && is_arithmetic(step); i++) {
            made[0].args[i] = whole[step->args[i]->id];
            made[1].args[i] = outside[step->args[i]->id];
        }
        whole[step->id] = before ? before : graph_node(graph, made[0]);
        outside[step->id] =
            before ? graph_constant(graph, step, step->kind, 0) : graph_node(graph, made[1]);
    }
    const Node *stray = outside[cast->id];
    return stray->type == NODE_CONSTANT && stray->value == 0 && !(cast->dims & dim_bit(pick.dim)) &&
                   !(whole[cast->id]->dims & pick.index->dims)
               ? graph_gather(graph, whole[cast->id], pick.dim, pick.index)
               : NULL;
}

static const Node *with_pick_last(Graph *graph, const Node *cast, DimSet rows) {
    const Nodes steps = steps_of(graph, cast);
    Pick pick = {0};
    EACH (node, steps) {
        EACH (dim, graph->dims) {
            const Node *index = node->type == NODE_GATHER && node->dim == dim ? node->args[1]
                                : node->tensor                                ? index_for(node, dim)
                                                                              : NULL;
            if (index && (index->dims & rows)) pick = (Pick){dim, index};
        }
    }
    const Node *moved = pick.index ? picked_last(graph, steps, pick) : NULL;
    return moved ? moved : cast;
}

/* ---- The whole ---- */

static const Node *load_operand(const Operands *o, Graph *graph, const Node *product, int side,
                                const Node *operand) {
    if (!gathers_from_cut(product, operand))
        operand = graph_cast(graph, operand, stored_dtype(operand));
    if (operand->type == NODE_CAST) return load_cast(o, graph, product, side, operand);
    const Node *load = load_operand(o, graph, product, side, operand->args[0]);
    if (load) load = graph_gather(graph, load, operand->dim, operand->args[1]);
    return !load || load->tensor ? load : load_operand(o, graph, product, side, load);
}

static const Node *cut_operands(Graph *graph, Node copy, const void *context) {
    Operands o = *(const Operands *)context;
    for (int side = 0; side < 2 && copy.type == NODE_PRODUCT; side++) {
        if (is_loadable(&copy, copy.args[side]) || count_tensors(graph) > MAX_TENSORS ||
            o.c->diags->errors > o.earlier_errors)
            continue;
        const Node *operand = copy.args[side];
        if (operand->type == NODE_CAST && operand->nesting)
            operand = with_pick_last(graph, operand,
                                     copy.args[!side]->dims & ~dim_bit(copy.dim) & ~copy.over);
        o.output = output_with_value(&o.old, ungathered(o.old.nodes.items[copy.id]->args[side]));
        const Node *load = load_operand(&o, graph, &copy, side, operand);
        if (load) copy.args[side] = load;
    }
    return graph_node(graph, copy);
}

void settle_operands(Checker *c) {
    const bool *live = find_live_nodes(c->graph);
    bool is_needed = false;
    EACH (node, c->graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT && live[node->id]; side++)
            is_needed |= !is_loadable(node, node->args[side]);
    if (!is_needed) return;
    rebuild_graph(c->graph, cut_operands,
                  &(Operands){c, &(StoredOperands){0}, c->diags->errors, *c->graph});
    rebuild_graph(c->graph, NULL, NULL);
    if (count_tensors(c->graph) > MAX_TENSORS)
        diag_error(c->diags, c->graph->span,
                   "a kernel may have at most %d inputs, outputs and computed operands",
                   MAX_TENSORS);
}
