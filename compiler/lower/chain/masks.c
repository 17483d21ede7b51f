/* Where along a chain's sum its masks may show a term to a tile's rows, and where they are sure to
 * show all. A comparison is solved for the summed index, with ranges in place of the rows'. */
#include "lower/chain/chain.h"
#include "lower/elements.h"

/* Both ends count. An end that is open has no value. */
typedef struct {
    Val at[2];
    bool is_open[2];
} Range;

enum { LOW, HIGH };

typedef struct {
    Lowering *l;
    const Point *corner;
    const Dim *dim;
    DimSet varying; /* within the tile */
    Range **ranges; /* by Node.id, once known */
    Val fits;       /* no integer wraps round, as the ranges assume */
} Solver;

static Val wide(const Solver *s, Val value) {
    return value.expr ? cast(s->l->b, T_I64, value) : value;
}

static bool is_wide(Val value) {
    return value.expr ? same(value.expr->type, T_I64) : value.immediate != (int32_t)value.immediate;
}

static Val wide_sum(const Solver *s, Operator op, Val left, Val right) {
    return binary(op, wide(s, left), left.expr ? right : wide(s, right));
}

/* ---- The range of an integer ---- */

static Val steady_value(const Solver *s, const Node *node) {
    return compute_indices(s->l, just_node(s->l->b->arena, node), s->corner)[node->id];
}

static Range range_of_index(const Solver *s, const Dim *dim) {
    Builder *b = s->l->b;
    const Val size = extent_of(s->l, dim), first = s->corner->at[dim->index];
    if (dim == s->dim) return (Range){{VAL(0), sub(cast(b, T_INT, size), 1)}};
    const Val end = apply(b, P_evt_min, add(first, s->l->named.extents[dim->index]), size);
    return (Range){{let(b, format(b->arena, "first_%s", dim->name), cast(b, T_INT, first)),
                    let(b, format(b->arena, "last_%s", dim->name), sub(cast(b, T_INT, end), 1))}};
}

static Val end_of_operation(const Solver *s, const Node *node, Range x, Range y, int end) {
    Builder *b = s->l->b;
    switch (node->op) {
    case OP_ADD: return wide_sum(s, C_ADD, x.at[end], y.at[end]);
    case OP_SUB: return wide_sum(s, C_SUB, x.at[end], y.at[!end]);
    case OP_MUL: return wide_sum(s, C_MUL, x.at[end], y.at[end]);
    case OP_ABS:
        return end == LOW ? VAL(0)
                          : apply(b, P_max_i64, unary(C_NEG, wide(s, x.at[LOW])), x.at[HIGH]);
    default: return COMPUTE(s->l, node->op, KIND_INT, x.at[end], y.at[end]);
    }
}

/* An end that i32 cannot hold is put at its limit, which shows that it does not fit. */
static Val narrowed(Solver *s, const char *name, Val value, int end) {
    Builder *b = s->l->b;
    if (!is_wide(value)) return let(b, name, value);
    value = let(b, name, apply(b, P_saturate_i32, value));
    s->fits = both(s->fits, end == LOW ? greater(value, -INT32_MAX) : less(value, INT32_MAX));
    return value;
}

static Range range_of(Solver *s, const Node *node) {
    Arena *arena = s->l->b->arena;
    if (s->ranges[node->id]) return *s->ranges[node->id];
    Range range = {0};
    if (!(node->dims & (s->varying | dim_bit(s->dim)))) {
        const Val value = steady_value(s, node);
        const char *name = node->type == NODE_SIZE ? node->dim->name : value_name(s->l, node);
        for (int end = LOW; end <= HIGH; end++)
            range.at[end] = end && !is_wide(value) ? range.at[LOW] : narrowed(s, name, value, end);
    } else if (node->type == NODE_INDEX) {
        range = range_of_index(s, node->dim);
    } else if (node->type == NODE_WIDEN) {
        range = range_of(s, node->args[0]);
    } else {
        const Range x = range_of(s, node->args[0]), y = range_of(s, node->args[node->arity - 1]);
        for (int end = LOW; end <= HIGH; end++)
            range.at[end] =
                narrowed(s, end ? "most" : "least", end_of_operation(s, node, x, y, end), end);
    }
    s->ranges[node->id] = arena_copy(arena, &range, sizeof range);
    return range;
}

/* ---- The range of the summed index ---- */

/* What `x` may be, or if `for_all` must be, for x + other or x - other to lie in `wanted`. */
static Range undo_sum(const Solver *s, Range wanted, Operator op, Range other, bool for_all) {
    for (int end = LOW; end <= HIGH; end++) {
        const Val by = other.at[end ^ (op == C_ADD) ^ for_all];
        wanted.at[end] = op == C_SUB && is_known(wanted.at[end], 0)
                             ? by
                             : wide_sum(s, op == C_ADD ? C_SUB : C_ADD, wanted.at[end], by);
    }
    return wanted;
}

static Range negated(const Solver *s, Range range) {
    return (Range){{unary(C_NEG, wide(s, range.at[HIGH])), unary(C_NEG, wide(s, range.at[LOW]))},
                   {range.is_open[HIGH], range.is_open[LOW]}};
}

static const Range EVERYWHERE = {.is_open = {true, true}},
                   NOWHERE_AT_ALL = {{{NULL, 0}, {NULL, -1}}};

static Range undo_step(Solver *s, const Node *node, int side, Range wanted, bool for_all) {
    if (node->type == NODE_WIDEN) return wanted;
    if (node->op == OP_ABS) {
        wanted.at[LOW] = unary(C_NEG, wide(s, wanted.at[HIGH]));
        wanted.is_open[LOW] = wanted.is_open[HIGH];
        return wanted;
    }
    const Range other = range_of(s, node->args[!side]);
    if (node->op == OP_FLOOR_DIV) {
        for (int end = LOW; end <= HIGH; end++)
            wanted.at[end] = add(
                wide_sum(s, C_MUL, apply(s->l->b, P_saturate_i32, wanted.at[end]), other.at[LOW]),
                end == HIGH ? sub(other.at[LOW], 1) : VAL(0));
        return wanted;
    }
    if (node->op == OP_ADD) return undo_sum(s, wanted, C_ADD, other, for_all);
    return undo_sum(s, side ? negated(s, wanted) : wanted, C_SUB, other, for_all);
}

/* Of the difference of a comparison's operands. */
static Range wanted_by(Op op, bool shows) {
    if (op == OP_EQ || op == OP_NE) return (Range){0};
    const bool is_below = (op == OP_LT || op == OP_LE) == shows;
    const int margin = (op == OP_LT || op == OP_GT) == shows;
    return (Range){{VAL(margin), VAL(-margin)}, {is_below, !is_below}};
}

static Range solve(Solver *s, Mask mask, bool for_all) {
    const Node *node = mask.condition;
    Range wanted = wanted_by(node->op, mask.shows);
    for (int i = 0; i < 2; i++) range_of(s, node->args[i]);
    while (node->type != NODE_INDEX) {
        const int side = !(node->args[0]->dims & dim_bit(s->dim));
        /* A least magnitude leaves two stretches. */
        if (for_all && is_operation(node, OP_ABS) && !wanted.is_open[LOW]) return NOWHERE_AT_ALL;
        wanted = undo_step(s, node, side, wanted, for_all);
        node = node->args[side];
    }
    for (int end = LOW; end <= HIGH; end++)
        if (!wanted.is_open[end] && is_wide(wanted.at[end]))
            wanted.at[end] = apply(s->l->b, P_saturate_i32, wanted.at[end]);
    return wanted;
}

/* ---- Conditions ---- */

static Range named(const Solver *s, Range range, bool for_all) {
    static const char *const names[2][2] = {{"first_shown", "last_shown"},
                                            {"first_sure", "last_sure"}};
    for (int end = LOW; end <= HIGH; end++)
        if (!range.is_open[end]) range.at[end] = let(s->l->b, names[for_all][end], range.at[end]);
    return range;
}

static Range overlap(const Solver *s, Range a, Range b) {
    for (int end = LOW; end <= HIGH; end++) {
        if (b.is_open[end]) continue;
        a.at[end] = a.is_open[end]
                        ? b.at[end]
                        : apply(s->l->b, end ? P_min_i32 : P_max_i32, a.at[end], b.at[end]);
        a.is_open[end] = false;
    }
    return a;
}

static Range hull(const Solver *s, Range a, Range b) {
    for (int end = LOW; end <= HIGH; end++) {
        a.is_open[end] |= b.is_open[end];
        a.at[end] = apply(s->l->b, end ? P_max_i32 : P_min_i32, a.at[end], b.at[end]);
    }
    return a;
}

static Range closed(const Solver *s, Range range) {
    return overlap(s, range, range_of_index(s, s->dim));
}

static Range either(const Solver *s, Val takes_first, Range a, Range b) {
    for (int end = LOW; end <= HIGH; end++)
        if (!same_val(a.at[end], b.at[end]))
            a.at[end] = choose(s->l->b, takes_first, a.at[end], b.at[end]);
    return a;
}

static Range longer(const Solver *s, Range a, Range b) {
    a = named(s, closed(s, a), true);
    b = named(s, closed(s, b), true);
    const Val is_longer = greater(wide_sum(s, C_SUB, a.at[HIGH], a.at[LOW]),
                                  wide_sum(s, C_SUB, b.at[HIGH], b.at[LOW]));
    return either(s, let(s->l->b, "is_longer", is_longer), a, b);
}

/* Where the mask shows a term to some of the tile's rows at most, or `for_all` at least. */
static Range shown(Solver *s, Mask mask, bool for_all) {
    const Node *node = mask.condition;
    if (!narrows(mask, s->dim, s->varying)) return for_all ? NOWHERE_AT_ALL : EVERYWHERE;
    if (!(node->dims & (s->varying | dim_bit(s->dim)))) {
        const Val value = steady_value(s, node);
        return either(s, mask.shows ? value : unary(C_NOT, value), closed(s, EVERYWHERE),
                      NOWHERE_AT_ALL);
    }
    if (node->op == OP_NOT) return shown(s, (Mask){node->args[0], !mask.shows}, for_all);
    if (node->op != OP_AND && node->op != OP_OR) return named(s, solve(s, mask, for_all), for_all);
    const Range a = shown(s, (Mask){node->args[0], mask.shows}, for_all);
    const Range b = shown(s, (Mask){node->args[1], mask.shows}, for_all);
    return is_conjunction(mask) ? overlap(s, a, b) : for_all ? longer(s, a, b) : hull(s, a, b);
}

/* ---- K blocks ---- */

/* The first that starts at this term or later, or if not `up`, the one that has it. */
static Val k_block_of(const Solver *s, const char *name, Val term, bool up) {
    Builder *b = s->l->b;
    const Val length = plain(k_block_size(s->l, s->l->plan->loops.items[0]));
    if (term.expr) term = cast(b, T_U32, term);
    return let(b, name, quot(add(term, up ? sub(length, 1) : VAL(0)), length));
}

static Val past(const Solver *s, Range range) {
    return apply(s->l->b, P_max_i32, add(range.at[HIGH], 1), 0);
}

static void take_share(const Solver *s, const MainLoop *loop, KBlocks *blocks) {
    Builder *b = s->l->b;
    const Val shares = extent_of(s->l, loop->split);
    LET(b, each, quot(add(blocks->count, sub(shares, 1)), shares));
    LET(b, skipped, mul(s->corner->at[loop->split->index], each));
    blocks->first = add(blocks->first, skipped);
    blocks->count = apply(b, P_evt_inside, blocks->count, skipped, each);
}

KBlocks find_k_blocks(Lowering *l, const MainLoop *loop, const Point *corner) {
    Builder *b = l->b;
    Solver s = {l,
                corner,
                loop->dim,
                axis_dims(l->tile, AXIS_ROWS),
                NEW(b->arena, Range *, (size_t)l->graph->nodes.count),
                VAL(1)};
    const Val all = count_all_k_blocks(l, loop);
    KBlocks blocks = {VAL(0), all, VAL(0),
                      quot(extent_of(l, loop->dim), plain(k_block_size(l, loop)))};
    Range some = EVERYWHERE, every = EVERYWHERE;
    EACH (mask, l->plan->gemm->chain->masks) {
        if (!skips_by(l->plan, mask)) continue;
        comment(b, "The terms where `%s` may be %s, and where it is for all rows.",
                source_quote(b->arena, l->source, mask->condition->span),
                mask->shows ? "true" : "false");
        some = overlap(&s, some, shown(&s, *mask, false));
        every = overlap(&s, every, shown(&s, *mask, true));
    }
    if (!some.is_open[LOW] || !some.is_open[HIGH] || !every.is_open[LOW] || !every.is_open[HIGH]) {
        paragraph(b);
        LET(b, fits, s.fits);
        if (fits.expr) note(b, "if an integer wraps round, nothing is known");
        some = either(&s, fits, closed(&s, some), closed(&s, EVERYWHERE));
        every = either(&s, fits, closed(&s, every), NOWHERE_AT_ALL);
        blocks.first = k_block_of(&s, "first_k", some.at[LOW], false);
        const Val end = apply(b, P_evt_min, k_block_of(&s, "end_k", past(&s, some), true), all);
        blocks.count = let(b, "k_blocks", apply(b, P_evt_inside, end, blocks.first, all));
        blocks.first_whole = k_block_of(&s, "first_whole", every.at[LOW], true);
        blocks.end_whole = k_block_of(&s, "end_whole", past(&s, every), false);
    }
    if (loop->split) take_share(&s, loop, &blocks);
    return blocks;
}
