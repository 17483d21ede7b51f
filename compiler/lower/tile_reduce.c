/* Reductions in the epilogue. A thread combines its own values, then a warp combines its lanes'
 * states by shuffles, and the result goes to the workspace for a sweep to finish. Nothing outside
 * the product takes part, and there are no atomics. */
#include "lower/lowering.h"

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
    const Val own = state_of(b, reduction, value, point);
    if (!(reduction->over & tile_axes(l->plan))) {
        write_partial(r, reduction, *point, VAL(1), own);
        return;
    }
    /* What lies outside along a kept axis is never written, so it may be anything. */
    const Val counted =
        choose(b, is_inside(l, point, reduction->over), own, empty_state(b, reduction));
    const Val state = element(r->states[reduction->id],
                              runs_down_only(l, reduction) ? column_number(i) : row_number(i));
    assign(b, state, combine_states(b, reduction, state, counted));
}

/* Afterwards, all the lanes that differ in those bits of their number hold the same state. */
static void combine_lanes(const Lowering *l, const Node *root, Val state, int first_bit, int bits) {
    Builder *b = l->b;
    const char *type = state_type(root);
    const char *shuffle = same(type, T_U64)     ? "shuffle_xor_u64"
                          : same(type, T_FLOAT) ? "shuffle_xor_f32"
                                                : "shuffle_xor_i32";
    UNROLLED_FOR (b, bit, bits) {
        LET(b, other, apply(b, shuffle, state, binary(C_SHL, VAL(1 << first_bit), bit)));
        assign(b, state, combine_states(b, root, state, other));
    }
}

static void combine_along_row(const Lowering *l, const Node *root, Val state) {
    combine_lanes(l, root, state, 0, 2);
}

static void combine_down_column(const Lowering *l, const Node *root, Val state) {
    combine_lanes(l, root, state, 2, 3);
}

void finish_piece_reductions(const Reducer *r, const TilePass *pass, Piece piece) {
    const Lowering *l = r->l;
    Builder *b = l->b;
    EACH (root, pass->roots) {
        if (!runs_down_only(l, root)) continue;
        comment(b, "Eight lanes share each column.");
        UNROLLED_FOR (b, i, columns_per_thread(piece.width)) {
            const Val state = element(r->states[root->id], i);
            combine_down_column(l, root, state);
            LET(b, c, add(piece.offset.at[AXIS_COLS], column_of(r->lane, i)));
            write_partial(r, root, point_in_tile(l, r->tile, (Offset){{r->first_row, c}}),
                          less(r->lane, LANES_PER_ROW), state);
        }
    }
}

static void finish_whole_piece(const Reducer *r, const Node *root) {
    const Lowering *l = r->l;
    const Val state = element(r->states[root->id], 0);
    comment(l->b, "The warp's lanes share one result.");
    assign(l->b, state, combine_states(l->b, root, state, element(r->states[root->id], 1)));
    combine_along_row(l, root, state);
    combine_down_column(l, root, state);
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
        combine_along_row(l, root, state);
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
