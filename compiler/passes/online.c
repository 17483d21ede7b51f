/* A main loop sees a row's terms a K block at a time, so no term can wait for a reduction of the
 * whole row. Two identities get round that, whatever the source calls its softmax:
 *
 *   sum(v * c) = sum(v) * c                         for any c that is the same for every term
 *   exp(v - c) = exp(v - top) * exp(top - c)        where top is the largest v so far
 *
 * So the loop adds up weights, exp(v - top), and the epilogue applies the rest. */
#include "passes/online.h"
#include "graph/chain.h"

#include <float.h>
#include <math.h>

/* ---- What each value is to the loop ---- */

typedef enum {
    ROLE_STEADY,  /* it is the same for every term */
    ROLE_FREE,    /* it needs no reduction of the row */
    ROLE_SHIFTED, /* it is a positive multiple of a free value, plus a steady one */
    ROLE_SCALED,  /* it is `term`, times steady factors */
    ROLE_NONE,
} Role;

typedef struct {
    Role role;
    bool has_inner;
    bool is_late;        /* it needs a reduction of the whole row */
    const Node *term;    /* in the loop, once that is known */
    const Node *carrier; /* the operand that it is shifted, scaled or a multiple of; or NULL */
    const Node *score;   /* in the loop: a free value is `slope` times this, unless that is NULL */
    double slope;
    const Node *largest, *total; /* of a reduction: the running ones that it is made from */
    const Node *shift;           /* the `largest` of a reduction that a late value is made from */
    const Node *row;             /* in the epilogue: a steady value that is late */
} Fact;

typedef struct {
    Diags *diags;
    Graph *graph;
    const Candidate *candidate;
    const Dim *dim;
    Fact *facts; /* by the id of a node that was there before */
    const Node *weight, *largest;
    Nodes running;
    const Node *product;
    bool fails;
} Linker;

static Fact *fact_of(const Linker *k, const Node *node) {
    return &k->facts[node->id];
}

static Maker maker(const Linker *k, const Node *origin) {
    return (Maker){k->diags, k->graph, origin};
}

static const Node *stored(Linker *k, const Node *value, Cut why, const Dim *last) {
    const DimSet dims = value->dims & ~implied_dims(k->graph);
    const Node *store = find_cut(k->graph, value);
    k->fails |= dim_count(dims) > EVT_MAX_RANK;
    if (k->fails) return value;
    return store ? graph_cut_like(k->graph, value, store)
                 : graph_cut(k->diags->arena, k->graph, value, why,
                             dims_in_order(k->graph, dims, dims & dim_bit(last) ? last : NULL));
}

/* Of what is not its own, a main loop can work out only what it can load. */
static const Node *in_loop(Linker *k, const Node *node) {
    Fact *fact = fact_of(k, node);
    if (!fact->term)
        fact->term =
            node->needs_tile || node->has_reduction ? stored(k, node, CUT_LINK, k->dim) : node;
    return fact->term;
}

static const Node *with_operand(Linker *k, const Node *node, const Node *old, const Node *value,
                                const Node *(*other)(Linker *, const Node *)) {
    Node copy = *node;
    for (int i = 0; i < node->arity; i++)
        copy.args[i] = node->args[i] == old ? value : other(k, node->args[i]);
    return graph_node(k->graph, copy);
}

/* ---- Multiples ---- */

static bool is_fixed(const Node *node, int depth) {
    if (node->type == NODE_CONSTANT || node->type == NODE_SIZE) return true;
    for (int i = 0; i < node->arity; i++)
        if (!depth || !is_fixed(node->args[i], depth - 1)) return false;
    return node->type == NODE_COMPUTE || node->type == NODE_WIDEN;
}

/* What the node multiplies operand `i` by, if that is known and positive. Otherwise 0. */
static double multiplier(const Node *node, int i) {
    enum { DEEPEST = 4 };
    if (node->type == NODE_CAST) return node->dtype == EVT_F32 && node->args[0]->kind == KIND_FLOAT;
    const bool divides = is_operation(node, OP_DIV) && i == 0;
    if (!divides && !is_operation(node, OP_MUL) && !(is_operation(node, OP_FMA) && i < 2)) return 0;
    Number by;
    if (node->kind != KIND_FLOAT || !is_fixed(node->args[!i], DEEPEST) ||
        !evaluate_on_sizes(node->args[!i], NULL, &by) || !(by > 0))
        return 0;
    return divides ? 1 / (double)by : (double)by;
}

static bool is_constant(const Node *node, Number value) {
    return node->type == NODE_CONSTANT && node->value == value;
}

static const Node *score_of(Linker *k, const Node *value) {
    return fact_of(k, value)->score ? fact_of(k, value)->score : in_loop(k, value);
}

static double slope_of(const Linker *k, const Node *value) {
    return fact_of(k, value)->carrier ? fact_of(k, value)->slope : 1;
}

/* The largest of v * c is the largest v, times c, even through a mask. So the loop need multiply
 * each term only once, when it takes the exponential. */
static void find_score(Linker *k, const Node *node) {
    Fact *fact = fact_of(k, node);
    for (int i = 0; i < node->arity && !is_operation(node, OP_FMA); i++) {
        const Node *arg = node->args[i];
        const bool masks =
            is_operation(node, OP_WHERE) && i > 0 && is_constant(node->args[3 - i], -INFINITY);
        const double slope = slope_of(k, arg) * (masks ? 1 : multiplier(node, i));
        if (!fact_of(k, arg)->has_inner || !(slope > 0x1p-40 && slope < 0x1p40)) continue;
        fact->carrier = arg;
        fact->slope = slope;
        fact->score = score_of(k, arg);
        if (masks) fact->score = with_operand(k, node, arg, fact->score, in_loop);
    }
}

/* ---- Running reductions ---- */

static const Node *running(Linker *k, const Node *origin, Reduction reduction, const Node *term) {
    const Node *node =
        graph_node(k->graph, (Node){NODE_RUNNING, .reduction = reduction, .over = dim_bit(k->dim),
                                    .kind = KIND_FLOAT, .arity = 1, .args = {term},
                                    .span = origin->span, .statement = origin->statement});
    if (!contains_node(k->running, node)) PUSH(k->graph->arena, k->running, node);
    return node;
}

/* It is finite, so that a row of nothing but -inf has weights of 0. */
static const Node *top_of(const Maker *m, const Node *largest) {
    return combine(m, largest, OP_MAXIMUM, constant_like(m, largest, -FLT_MAX));
}

/* For exp2(slope * value + c). All sums are rescaled together, so a loop can have only one. */
static const Node *weight_for(Linker *k, const Node *origin, const Node *value, double slope) {
    const Maker m = maker(k, origin);
    const Node *score = score_of(k, value);
    const float whole_slope = (float)(slope * slope_of(k, value));
    k->largest = running(k, origin, REDUCE_MAX, score);
    const Node *gap = combine(&m, score, OP_SUB, top_of(&m, k->largest));
    const Node *exponent = combine(&m, gap, OP_MUL, constant_like(&m, gap, whole_slope));
    const Node *weight = graph_node(
        k->graph, (Node){NODE_COMPUTE, OP_EXP2, .kind = KIND_FLOAT, .arity = 1, .args = {exponent},
                         .span = origin->span, .statement = origin->statement, .name = "weight"});
    k->fails |= (k->weight && k->weight != weight) || !isnormal(whole_slope);
    return k->weight = weight;
}

static Role link_reduction(Linker *k, const Node *node) {
    const Node *value = node->args[0];
    const Role role = fact_of(k, value)->role;
    Fact *fact = fact_of(k, node);
    if (finds_index(node->reduction) || node->kind != KIND_FLOAT ||
        value->dims != k->candidate->store->args[0]->dims)
        return ROLE_NONE;
    if (node->reduction == REDUCE_SUM && (role == ROLE_FREE || role == ROLE_SCALED))
        fact->total = running(k, node, REDUCE_SUM, in_loop(k, value));
    else if (role != ROLE_FREE)
        return ROLE_NONE;
    else if (sums_exponentials(node->reduction))
        fact->total = running(k, node, REDUCE_SUM, weight_for(k, node, value, M_LOG2E));
    if (node->reduction != REDUCE_SUM)
        fact->shift = fact->largest = running(
            k, node, node->reduction == REDUCE_MIN ? REDUCE_MIN : REDUCE_MAX, score_of(k, value));
    return ROLE_STEADY;
}

/* ---- Values that have to wait for one ---- */

static bool others_are_steady(const Linker *k, const Node *node, int carrier) {
    for (int i = 0; i < node->arity; i++)
        if (i != carrier && fact_of(k, node->args[i])->role != ROLE_STEADY) return false;
    return true;
}

/* By how much the node stretches operand `i` as it shifts it, or 0 if it does something else. */
static double stretch(const Linker *k, const Node *node, int i) {
    const Role role = fact_of(k, node->args[i])->role;
    if ((role != ROLE_FREE && role != ROLE_SHIFTED) || !others_are_steady(k, node, i)) return 0;
    const bool adds = is_operation(node, OP_ADD) || (is_operation(node, OP_SUB) && i == 0) ||
                      (is_operation(node, OP_FMA) && i == 2);
    return adds ? 1 : multiplier(node, i);
}

/* The operand that goes with operand `i` if the node only scales that, or zeroes some of it. */
static const Node *partner_of(const Node *node, int i) {
    if (is_operation(node, OP_WHERE))
        return i > 0 && is_constant(node->args[3 - i], 0) ? node->args[0] : NULL;
    return is_operation(node, OP_MUL) || (is_operation(node, OP_DIV) && i == 0) ? node->args[!i]
                                                                                : NULL;
}

static const Node *unshifted(const Linker *k, const Node *node, double *slope) {
    for (; fact_of(k, node)->role == ROLE_SHIFTED; node = fact_of(k, node)->carrier)
        *slope *= fact_of(k, node)->slope;
    return node;
}

static Role link_late_operand(Linker *k, const Node *node, int i) {
    Fact *fact = fact_of(k, node);
    const Node *arg = fact->carrier = node->args[i], *partner = partner_of(node, i);
    const Role role = fact_of(k, arg)->role,
               other = partner ? fact_of(k, partner)->role : ROLE_NONE;
    if (role == ROLE_SHIFTED && (is_operation(node, OP_EXP) || is_operation(node, OP_EXP2))) {
        double slope = node->op == OP_EXP ? M_LOG2E : 1;
        const Node *value = unshifted(k, arg, &slope);
        fact->term = weight_for(k, node, value, slope);
        /* Under any other top, such as that of hidden keys, the weights that count might vanish. */
        k->fails |= fact_of(k, arg)->shift != k->largest;
    } else if ((other == ROLE_STEADY && (role == ROLE_SCALED || role == ROLE_FREE)) ||
               (role == ROLE_SCALED && node->type == NODE_CAST && node->dtype == EVT_F32)) {
        fact->term = in_loop(k, arg);
    } else if (role == ROLE_SCALED && other == ROLE_FREE) {
        fact->term = with_operand(k, node, arg, in_loop(k, arg), in_loop);
    }
    if (fact->term) return ROLE_SCALED;
    fact->slope = stretch(k, node, i);
    return fact->slope > 0 ? ROLE_SHIFTED : ROLE_NONE;
}

static Role link_node(Linker *k, const Node *node) {
    Fact *fact = fact_of(k, node);
    if (contains_node(k->candidate->inner, node)) {
        Node inner = *node;
        const int keys = (node->args[1]->dims & dim_bit(k->dim)) != 0;
        inner.type = NODE_INNER;
        inner.args[0] = node->args[!keys];
        inner.args[1] = node->args[keys];
        *fact = (Fact){.has_inner = true, .term = graph_node(k->graph, inner)};
        return ROLE_FREE;
    }
    const bool reduces = node->type == NODE_REDUCE && node->over == dim_bit(k->dim);
    bool is_usable = true;
    for (int i = 0; i < node->arity && (reduces || is_arithmetic(node)); i++) {
        const Fact *arg = fact_of(k, node->args[i]);
        fact->has_inner |= arg->has_inner;
        fact->is_late |= arg->is_late || (reduces && arg->has_inner);
        if (arg->shift) fact->shift = arg->shift;
        is_usable &= arg->role != ROLE_NONE;
    }
    if (!is_usable) return ROLE_NONE;
    if (reduces && fact->has_inner) return link_reduction(k, node);
    if (!(node->dims & dim_bit(k->dim))) return ROLE_STEADY;
    if (!fact->has_inner) return ROLE_FREE;
    if (!fact->is_late) {
        fact->term = with_operand(k, node, NULL, NULL, in_loop);
        find_score(k, node);
        return ROLE_FREE;
    }
    Role role = ROLE_NONE;
    for (int i = 0; i < node->arity && role == ROLE_NONE && node->kind == KIND_FLOAT; i++)
        role = link_late_operand(k, node, i);
    return role;
}

/* ---- The epilogue's part ---- */

static const Node *in_epilogue(Linker *k, const Node *node) {
    return fact_of(k, node)->row ? fact_of(k, node)->row : node;
}

/* With a share, a row kernel does all that follows. */
static const Node *after_loop(Linker *k, const Node *value) {
    return k->candidate->share ? stored(k, value, CUT_SHARE, k->candidate->columns) : value;
}

static const Node *carried(Linker *k, const Node *running) {
    int place = FIRST_RUNNING;
    while (k->product->args[place] != running) place++;
    return after_loop(
        k, graph_node(k->graph,
                      (Node){NODE_CARRIED, .value = place, .kind = KIND_FLOAT, .arity = 1,
                             .args = {k->product}, .span = running->span,
                             .statement = running->statement,
                             .name = running->reduction == REDUCE_SUM ? "total" : "extreme"}));
}

static const Node *of_all_shares(const Linker *k, Reduction reduction, const Node *value) {
    const Dim *share = k->candidate->share;
    return share ? graph_reduce(k->graph, reduction, value, dim_bit(share)) : value;
}

/* From the value down through its carriers, as long as they are late, or are not. */
static Nodes steps_to(const Linker *k, const Node *value) {
    Nodes steps = {0};
    const bool is_late = fact_of(k, value)->is_late;
    for (; fact_of(k, value)->carrier && fact_of(k, value)->is_late == is_late;
         value = fact_of(k, value)->carrier)
        PUSH(k->graph->arena, steps, value);
    return steps;
}

static const Node *take_step(Linker *k, const Node *step, const Node *value) {
    Node unnamed = *step;
    unnamed.name = unnamed.call = NULL;
    return with_operand(k, &unnamed, fact_of(k, step)->carrier, value, in_epilogue);
}

/* A free value's largest or least, from that of its score. */
static const Node *extreme_of(Linker *k, const Node *value, const Node *running) {
    const Nodes steps = steps_to(k, value);
    const Node *extreme = carried(k, running);
    for (int i = steps.count - 1; i >= 0; i--)
        if (!is_operation(steps.items[i], OP_WHERE))
            extreme = take_step(k, steps.items[i], extreme);
    return extreme;
}

static const Node *times_power(const Maker *m, const Node *sum, Op power, const Node *exponent) {
    if (is_operation(exponent, OP_SUB) && exponent->args[0] == exponent->args[1]) return sum;
    return combine(m, sum, OP_MUL, graph_compute(m->graph, m->origin, power, exponent, NULL, NULL));
}

/* A sum of no terms is 0, whatever they would have been multiplied by. */
static const Node *unless_empty(const Linker *k, const Maker *m, const Node *sum) {
    if (k->dim->fixed > 0) return sum;
    return only_if(m, combine(m, size_of(m, k->dim), OP_GT, whole(m, 0)), sum, 0);
}

/* The sum of a value, from that of its terms in the loop. */
static const Node *with_factors(Linker *k, const Node *value, const Node *of_terms) {
    if (!fact_of(k, value)->is_late) return of_all_shares(k, REDUCE_SUM, of_terms);
    const Maker m = maker(k, value);
    const Nodes steps = steps_to(k, value);
    if (!steps.count) BUG("a late sum has no terms in the loop");
    const Node *sum = of_terms;
    int at = steps.count - 1;
    if (fact_of(k, LAST(steps))->role == ROLE_SHIFTED) {
        if (!k->largest) BUG("an exponent is shifted, but by no running maximum");
        const Node *exponent =
            top_of(&m, extreme_of(k, fact_of(k, LAST(steps))->carrier, k->largest));
        for (; fact_of(k, steps.items[at])->role == ROLE_SHIFTED; at--)
            exponent = take_step(k, steps.items[at], exponent);
        sum = times_power(&m, sum, steps.items[at--]->op, exponent);
    }
    sum = of_all_shares(k, REDUCE_SUM, sum);
    bool has_holes = false;
    for (; at >= 0; at--) {
        const Node *step = steps.items[at];
        if (step->type == NODE_CAST) continue;
        int carrier = step->op == OP_WHERE;
        while (step->args[carrier] != fact_of(k, step)->carrier) carrier++;
        const Node *partner = partner_of(step, carrier);
        if (fact_of(k, partner)->role == ROLE_FREE)
            has_holes |= step->op == OP_WHERE;
        else if (step->op == OP_DIV)
            sum = combine(&m, sum, OP_MUL,
                          combine(&m, constant_like(&m, sum, 1), OP_DIV, in_epilogue(k, partner)));
        else
            sum = take_step(k, step, sum);
    }
    if (!has_holes) return unless_empty(k, &m, sum);
    /* `where` may be there to keep a factor that is NaN from a row that has no terms. */
    const Node *bare =
        of_all_shares(k, REDUCE_MAX, graph_compute(k->graph, value, OP_ABS, of_terms, NULL, NULL));
    return only_if(&m, combine(&m, bare, OP_NE, constant_like(&m, bare, 0)), sum, 0);
}

static const Node *reduction_in_epilogue(Linker *k, const Node *node) {
    const Maker m = maker(k, node);
    const Fact *fact = fact_of(k, node);
    const Node *value = node->args[0];
    if (!fact->largest) return with_factors(k, value, carried(k, fact->total));
    const Node *own = extreme_of(k, value, fact->largest);
    const Node *extreme = of_all_shares(k, fact->largest->reduction, own);
    if (!fact->total) return extreme;
    const Node *shift = node->reduction == REDUCE_LOGSUMEXP ? top_of(&m, extreme) : extreme;
    const Node *total = of_all_shares(k, REDUCE_SUM,
                                      times_power(&m, carried(k, fact->total), OP_EXP,
                                                  combine(&m, top_of(&m, own), OP_SUB, shift)));
    if (node->reduction == REDUCE_SUM_EXP) return unless_empty(k, &m, total);
    const Node *sum =
        combine(&m, shift, OP_ADD, graph_compute(k->graph, node, OP_LOG, total, NULL, NULL));
    return only_if(&m, combine(&m, shift, OP_NE, constant_like(&m, shift, INFINITY)), sum,
                   INFINITY);
}

/* The tile has a row's value in each of its columns. A reduction along those takes it out, for
 * whoever else needs it. */
static const Node *once_for_each_row(const Linker *k, const Node *origin, const Node *value) {
    const Dim *columns = k->candidate->columns;
    if (k->candidate->share) return graph_pick(k->graph, value, columns, 0);
    Node once = *origin;
    once.reduction = REDUCE_MAX;
    once.over = dim_bit(columns);
    once.args[0] = value;
    return graph_node(k->graph, once);
}

/* ---- The whole ---- */

/* f16 has too little range for terms that a factor would have brought into it. Only of the weights
 * themselves is the largest known to be 1. */
static bool can_be_operand(const Linker *k, const Node *value, evt_dtype dtype) {
    const Fact *fact = fact_of(k, value);
    return fact->role == ROLE_FREE ||
           (fact->role == ROLE_SCALED && (fact->term == k->weight || dtype == EVT_BF16));
}

const Node **chain_online(Diags *diags, Graph *graph, const Candidate *candidate) {
    const Graph old = *graph;
    const Node *product = candidate->product, *value = candidate->store->args[0];
    const evt_dtype dtype = candidate->store->tensor->dtype;
    Linker k = {diags, graph, candidate, product->dim,
                NEW(graph->arena, Fact, (size_t)old.nodes.count)};
    EACH (node, old.nodes) fact_of(&k, node)->role = link_node(&k, node);
    if (k.fails || !can_be_operand(&k, value, dtype) || FIRST_RUNNING + k.running.count > MAX_ARGS)
        return NULL;

    Node chained = *product;
    chained.split = candidate->share;
    chained.args[0] = graph_cast(graph, in_loop(&k, value), dtype);
    chained.args[1] = product->args[!candidate->side];
    EACH (reduction, k.running) chained.args[chained.arity++] = reduction;
    if (fact_of(&k, value)->is_late) chained.name = NULL;
    k.product = graph_node(graph, chained);

    const Node **replacements = NEW(graph->arena, const Node *, (size_t)old.nodes.count);
    EACH (node, old.nodes) {
        Fact *fact = fact_of(&k, node);
        if (fact->role != ROLE_STEADY || !fact->is_late) continue;
        fact->row = node->type == NODE_REDUCE ? reduction_in_epilogue(&k, node)
                                              : with_operand(&k, node, NULL, NULL, in_epilogue);
        if (node->type == NODE_REDUCE)
            replacements[node->id] = once_for_each_row(&k, node, fact->row);
    }
    replacements[product->id] = with_factors(&k, value, after_loop(&k, k.product));
    return k.fails ? NULL : replacements;
}
