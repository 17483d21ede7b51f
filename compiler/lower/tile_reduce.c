/* Reductions in the epilogue. A thread combines its own values, then a warp combines its lanes'
 * states by shuffles, and the result goes to the workspace for a sweep to finish. Nothing outside
 * the product takes part, and there are no atomics. */
#include "lower/lowering.h"

/* The bits of a lane's number, and the low ones, which tell apart the lanes of one row. */
enum { LANE_BITS = 5, ROW_LANE_BITS = 2 };

static bool spans(const Lowering *l, const Node *root, AxisId axis) {
    return root->over & dim_bit(l->plan->axes[axis].dim);
}

static bool runs_down_only(const Lowering *l, const Node *root) {
    return spans(l, root, AXIS_ROWS) && !spans(l, root, AXIS_COLS);
}

static Val columns_per_thread(Val width) {
    return quot(width, LANES_PER_ROW);
}

void start_reductions(Reducer *r, const TilePass *pass, bool across_columns) {
    const Lowering *l = r->l;
    Builder *b = l->b;
    EACH (root, pass->roots) {
        if (across_columns ? !spans(l, root, AXIS_COLS) : !runs_down_only(l, root)) continue;
        const Val count = across_columns ? VAL(ROWS_PER_THREAD) : columns_per_thread(l->piece_cols);
        const char *name = format(b->arena, "%s_by_%s", state_name(b->arena, root),
                                  across_columns ? "row" : "column");
        r->states[root->id] = ARRAY(b, state_type(root), name, count);
        UNROLLED_FOR (b, i, count) assign(b, element(r->states[root->id], i), empty_state(b, root));
    }
}

/* Writes the state for the part of the product that `point` lies in. */
static void write_partial(const Reducer *r, const Node *root, Point point, Val by_this_lane,
                          Val state) {
    Lowering *l = r->l;
    const Temporary *partials = l->placement->nodes[root->id].partials;
    IF (l->b, both(by_this_lane, is_inside(l, &point, tile_axes(l->plan)))) {
        for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
            const Dim *dim = l->plan->axes[id].dim;
            point.at[dim->index] = quot(point.at[dim->index], part_length(l, partials, dim));
        }
        LET(l->b, part, temporary_address(l, partials, &point));
        DO(l->b, "EVT_STORE", part, state);
    }
}

void reduce_value(const Reducer *r, const Node *reduction, Val value, Val i, const Point *point) {
    Lowering *l = r->l;
    Builder *b = l->b;
    if (!(reduction->over & tile_axes(l->plan))) {
        write_partial(r, reduction, *point, VAL(1), state_of(b, reduction, value, point));
        return;
    }
    /* What lies outside along a kept axis is never written, so it may be anything. */
    const Val inside = is_inside(l, point, reduction->over);
    const Val state = element(r->states[reduction->id],
                              runs_down_only(l, reduction) ? column_number(i) : row_number(i));
    assign(b, state, extend_state(b, reduction, state, value, point, inside));
}

static Val exchange(Builder *b, const Node *root, Val state, Val bit) {
    const char *type = state_type(root);
    const char *suffix = same(type, T_U64) ? "u64" : same(type, T_FLOAT) ? "f32" : "i32";
    return let(b, "other", apply(b, format(b->arena, "shuffle_xor_%s", suffix), state, bit));
}

/* Afterwards, all the lanes that differ only in their low bits hold the same state. */
static void combine_lanes(const Lowering *l, const Node *root, Val state, int bits) {
    Builder *b = l->b;
    UNROLLED_FOR (b, bit, bits)
        assign(
            b, state,
            combine_states(b, root, state, exchange(b, root, state, binary(C_SHL, VAL(1), bit))));
}

/* Two lanes hold the same columns. Each keeps half of them, and takes in the other's states. */
static void fold_columns(const Reducer *r, const Node *root, int half, int bit) {
    Builder *b = r->l->b;
    const Val states = r->states[root->id], upper = rem(quot(r->lane, bit), 2);
    UNROLLED_FOR (b, i, max_int(half, 1)) {
        /* Choosing between two elements would index the array, and put it on the stack. */
        LET(b, low, element(states, i));
        LET(b, high, half ? element(states, add(i, half)) : low);
        const Val other = exchange(b, root, half ? choose(b, upper, low, high) : low, VAL(bit));
        assign(b, element(states, i),
               combine_states(b, root, half ? choose(b, upper, high, low) : low, other));
    }
}

static void finish_columns(const Reducer *r, const Node *root, Piece piece) {
    const Lowering *l = r->l;
    Builder *b = l->b;
    int kept = l->plan->staging.piece_cols / LANES_PER_ROW;
    Val first = VAL(0), writes = VAL(1);
    comment(b, "Eight lanes share each column. They swap halves, until each has whole ones.");
    for (int bit = WARP_THREADS / 2; bit >= LANES_PER_ROW; bit /= 2) {
        const Val upper = rem(quot(r->lane, bit), 2);
        fold_columns(r, root, kept / 2, bit);
        first = add(first, mul(kept / 2, upper));
        if (kept == 1) writes = both(writes, equal(upper, 0));
        kept = max_int(kept / 2, 1);
    }
    UNROLLED_FOR (b, i, kept) {
        LET(b, own, add(first, i));
        LET(b, c, column_of(r->lane, own));
        const Val in_piece =
            piece.width.expr == l->piece_cols.expr ? VAL(1) : less(c, cast(b, T_U32, piece.width));
        const Offset offset = {{r->first_row, add(piece.offset.at[AXIS_COLS], c)}};
        write_partial(r, root, point_in_tile(l, r->tile, offset), both(writes, in_piece),
                      element(r->states[root->id], i));
    }
}

void finish_piece_reductions(const Reducer *r, const TilePass *pass, Piece piece) {
    EACH (root, pass->roots)
        if (runs_down_only(r->l, root)) finish_columns(r, root, piece);
}

static void finish_whole_piece(const Reducer *r, const Node *root) {
    const Lowering *l = r->l;
    const Val state = element(r->states[root->id], 0);
    comment(l->b, "The warp's lanes share one result.");
    assign(l->b, state, combine_states(l->b, root, state, element(r->states[root->id], 1)));
    combine_lanes(l, root, state, LANE_BITS);
    write_partial(r, root, point_in_tile(l, r->tile, (Offset){{r->first_row}}), equal(r->lane, 0),
                  state);
}

static void finish_rows(Reducer *r, const Node *root) {
    const Lowering *l = r->l;
    Builder *b = l->b;
    const NodePlace *place = &l->placement->nodes[root->id];
    const Val states = r->states[root->id];
    comment(b, "Four lanes share each row.");
    if (place->local)
        r->states[root->id] =
            ARRAY(b, kind_type(root->kind),
                  format(b->arena, "%s_of_row", state_name(b->arena, root)), ROWS_PER_THREAD);
    UNROLLED_FOR (b, i, ROWS_PER_THREAD) {
        const Val state = element(states, i);
        combine_lanes(l, root, state, ROW_LANE_BITS);
        if (place->local)
            assign(b, element(r->states[root->id], i), result_of_state(b, root, state));
        LET(b, row, add(r->first_row, row_of(r->lane, i)));
        if (place->partials)
            write_partial(r, root, point_in_tile(l, r->tile, (Offset){{row}}),
                          equal(rem(r->lane, LANES_PER_ROW), 0), state);
    }
}

void finish_slab_reductions(Reducer *r, const TilePass *pass) {
    EACH (root, pass->roots) {
        if (!spans(r->l, root, AXIS_COLS)) continue;
        if (spans(r->l, root, AXIS_ROWS))
            finish_whole_piece(r, root);
        else
            finish_rows(r, root);
    }
}
