/* Reductions in the epilogue. A thread combines its own values, then a warp combines its lanes'
 * states by shuffles, and the result goes to the workspace, for a row kernel. Nothing outside
 * the product takes part, and there are no atomics. */
#include "lower/elements.h"
#include "lower/epilogue/epilogue.h"
#include "lower/states.h"

static bool spans(const Lowering *l, const Node *root, AxisId axis) {
    return root->type == NODE_REDUCE &&
           (reduced_dims(l->tile, root) & dim_bit(l->tile->axes[axis].dim));
}

static bool runs_down_only(const Lowering *l, const Node *root) {
    return spans(l, root, AXIS_ROWS) && !spans(l, root, AXIS_COLS);
}

static bool is_local(const Lowering *l, const Node *root) {
    return contains_node(l->plan->gemm->locals, root);
}

static bool leaves_parts(const Lowering *l, const Node *root) {
    return contains_node(l->plan->gemm->results, root);
}

static bool has_leader(const Lowering *l, const Node *root) {
    return can_have_leader(root) && root->over == dim_bit(l->tile->axes[AXIS_COLS].dim) &&
           !spans(l, root, AXIS_ROWS);
}

/* ---- Which state a value goes into ---- */

static DimSet kept_boxed(const Lowering *l, const Node *reduction, AxisId id) {
    return l->tile->axes[id].boxed & ~reduced_dims(l->tile, reduction);
}

int count_kept_runs(const Lowering *l, const Node *reduction, AxisId id) {
    return places_along(l->tile, kept_boxed(l, reduction, id));
}

/* Takes a number of runs that counts along `from`, to one that counts along `to`. */
static Val renumber_run(const Lowering *l, Val run, DimSet from, DimSet to) {
    if (from == to) return from ? run : VAL(0);
    Val number = VAL(0);
    EACH (dim, l->graph->dims) {
        const DimSet later = ~(2 * dim_bit(dim) - 1);
        if (!(from & to & dim_bit(dim))) continue;
        const Val place =
            rem(quot(run, places_along(l->tile, from & later)), l->named.extents[dim->index]);
        number = add(number, mul(places_along(l->tile, to & later), place));
    }
    return number;
}

Val kept_run(const Lowering *l, const Node *reduction, AxisId id, Val offset) {
    return renumber_run(l, quot(offset, run_val(l, id)), l->tile->axes[id].boxed,
                        kept_boxed(l, reduction, id));
}

/* In each run that it keeps apart, a thread has a state for each of its rows or of its values. */
static Val states_per_run(const Lowering *l, const Node *root) {
    return spans(l, root, AXIS_COLS) ? VAL(ROWS_PER_THREAD) : quot(run_val(l, AXIS_COLS), 2);
}

static Val states_per_slab(const Lowering *l, const Node *root) {
    return mul(count_kept_runs(l, root, AXIS_COLS), states_per_run(l, root));
}

static Val state_number(const Lowering *l, const Node *root, Subtile subtile, Val i) {
    if (runs_down_only(l, root)) return column_number(i);
    const Val across = subtile.offset.at[AXIS_COLS];
    const Val in_run = spans(l, root, AXIS_COLS)
                           ? row_number(i)
                           : add(values_per_thread(rem(across, run_val(l, AXIS_COLS))), i);
    return add(mul(states_per_run(l, root), kept_run(l, root, AXIS_COLS, across)), in_run);
}

static bool lasts_for_slab(const Lowering *l, const Node *root) {
    return spans(l, root, AXIS_COLS) || (is_local(l, root) && !spans(l, root, AXIS_ROWS));
}

/* ---- Taking in values ---- */

void start_pass_reductions(Reducer *r, const TilePass *pass) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    EACH (root, pass->roots) {
        if (!is_local(l, root) || !lasts_for_slab(l, root)) continue;
        r->results[root->id] =
            ARRAY(b, kind_type(root->kind), format(b->arena, "%s_of_row", state_name(l, root)),
                  l->named.slabs, states_per_slab(l, root));
        if (inbox_for(l, root))
            r->parts[root->id] =
                ARRAY(b, state_type(root), format(b->arena, "%s_in_tile", state_name(l, root)),
                      l->named.slabs, ROWS_PER_THREAD);
    }
}

void start_reductions(Reducer *r, const TilePass *pass, bool for_subtile) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    EACH (root, pass->roots) {
        if (for_subtile ? !runs_down_only(l, root) : !lasts_for_slab(l, root)) continue;
        const Val count =
            for_subtile ? quot(l->named.subtile_cols, LANES_PER_ROW) : states_per_slab(l, root);
        const char *name =
            format(b->arena, "%s_by_%s", state_name(l, root), for_subtile ? "column" : "row");
        r->states[root->id] = ARRAY(b, state_type(root), name, count);
        UNROLLED_FOR (b, i, count)
            assign(b, element(r->states[root->id], i),
                   has_leader(l, root) ? first_leader(b) : empty_state(b, root));
    }
}

/* Writes the state for the part of the product that `point` lies in. */
static void write_partial(const Reducer *r, const Node *root, Point point, Val by_this_lane,
                          Val state) {
    Lowering *l = r->c.l;
    if (!leaves_parts(l, root)) return;
    const Temporary *partials = l->placement->nodes[root->id].partials;
    const Val *lengths = span_lengths(l, partials);
    IF (l->b, both(by_this_lane, is_inside(l, &point, tile_dims(l->tile)))) {
        const DimSet gapped = has_gap(l->plan) ? root->over & axis_dims(l->tile, AXIS_COLS) : 0;
        EACH (dim, l->graph->dims)
            point.at[dim->index] =
                quot(point.at[dim->index],
                     gapped & dim_bit(dim) ? cols_before_gap(l) : lengths[dim->index]);
        LET(l->b, part, temporary_address(l, partials, &point, r->c.warp));
        DO(l->b, P_EVT_STORE, part, state);
    }
}

/* A thread's first column in a subtile, and how far from that its value `i` lies. */
static Val own_column(const Reducer *r, const Point *corner) {
    return add(corner->at[r->c.l->tile->axes[AXIS_COLS].dim->index], first_column(r->c.lane));
}

Val count_columns_left(const Reducer *r, Subtile subtile) {
    Lowering *l = r->c.l;
    const Point corner = point_in_tile(l, r->c.work.tile, subtile.offset);
    const Val extent = limit_along(l, &corner, l->tile->axes[AXIS_COLS].dim);
    return let(l->b, "columns_left", cast(l->b, T_INT, sub(extent, own_column(r, &corner))));
}

/* What lies outside along a kept dimension is never written, so it may be anything. A value that
 * the tile repeats along a dimension counts only at the first place. */
static Val takes_part(const Reducer *r, const Node *reduction, Val i, const Point *point) {
    Lowering *l = r->c.l;
    const Point corner = point_in_tile(l, r->c.work.tile, (Offset){0});
    Val counts = VAL(1);
    EACH (dim, l->graph->dims) {
        if (!(reduced_dims(l->tile, reduction) & dim_bit(dim))) continue;
        if (!(reduction->over & dim_bit(dim)))
            counts = both(counts, equal(point->at[dim->index], corner.at[dim->index]));
        else if (dim->fixed <= 0 || !divides(l->named.extents[dim->index], dim->fixed))
            counts = both(counts, dim == l->tile->axes[AXIS_COLS].dim
                                      ? less(columns_on(i), r->columns_left)
                                      : is_inside(l, point, dim_bit(dim)));
    }
    return counts;
}

void reduce_value(const Reducer *r, const Node *reduction, Subtile subtile, Val i,
                  const Point *point, Val value) {
    Lowering *l = r->c.l;
    Builder *b = l->b;
    if (!(reduced_dims(l->tile, reduction) & run_dims(l->tile))) {
        write_partial(r, reduction, *point, VAL(1), state_of(b, reduction, value, point));
        if (!is_local(l, reduction)) return;
    }
    const Val state = element(r->states[reduction->id], state_number(l, reduction, subtile, i));
    const Val inside = takes_part(r, reduction, i, point);
    if (!has_leader(l, reduction)) {
        assign(b, state, extend_state(b, reduction, state, value, point, inside));
        return;
    }
    const Val across = subtile.offset.at[AXIS_COLS];
    const Val in_run = l->tile->axes[AXIS_COLS].boxed ? rem(across, run_val(l, AXIS_COLS))
                                                      : past_gap(l, r->c.work.tile, across);
    assign(b, state,
           challenge_leader(b, reduction, state, value, add(in_run, columns_on(i)), inside));
}

Val read_local(const Reducer *r, const Node *reduction, Subtile subtile, Val i, Offset in_tile) {
    if (exchange_for(r->c.l, reduction)) return read_exchanged(r, reduction, in_tile.at[AXIS_COLS]);
    return element(element(r->results[reduction->id], r->slab),
                   state_number(r->c.l, reduction, subtile, i));
}

/* ---- Combining lanes ---- */

/* Two lanes hold the same columns. Each keeps half of them, and takes in the other's states. Of a
 * single column, both keep the whole. */
static void fold_columns(const Reducer *r, const Node *root, int half, int bit) {
    Builder *b = r->c.l->b;
    const Val states = r->states[root->id], upper = rem(quot(r->c.lane, bit), 2);
    if (!half) {
        LET(b, twin, swap_state(b, root, element(states, 0), VAL(bit)));
        assign(b, element(states, 0), combine_states(b, root, element(states, 0), twin));
    }
    UNROLLED_FOR (b, i, half) {
        /* Choosing between two elements would index the array, and put it on the stack. */
        LET(b, low, element(states, i));
        LET(b, high, element(states, add(i, half)));
        LET(b, other, swap_state(b, root, choose(b, upper, low, high), VAL(bit)));
        assign(b, element(states, i), combine_states(b, root, choose(b, upper, high, low), other));
    }
}

static void finish_columns(const Reducer *r, const Node *root, Subtile subtile) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    int kept = l->plan->epilogue.staging.subtile_cols / LANES_PER_ROW;
    Val first = VAL(0), writes = VAL(1);
    comment(b, "Eight lanes share each column. They swap halves, until each has whole ones.");
    for (int bit = WARP_THREADS / 2; bit >= LANES_PER_ROW; bit /= 2) {
        const Val upper = rem(quot(r->c.lane, bit), 2);
        fold_columns(r, root, kept / 2, bit);
        first = add(first, mul(kept / 2, upper));
        if (kept == 1) writes = both(writes, equal(upper, 0));
        kept = max_int(kept / 2, 1);
    }
    UNROLLED_FOR (b, i, kept) {
        const Val own = let_once(b, "own", add(first, i));
        const Val column = let_once(b, "column", column_of(r->c.lane, own));
        const Val state = element(r->states[root->id], i);
        const Val has_column = both(writes, subtile.width.expr == l->named.subtile_cols.expr
                                                ? VAL(1)
                                                : less(column, cast(b, T_U32, subtile.width)));
        write_partial(
            r, root,
            moved(l, point_in_tile(l, r->c.work.tile, subtile.offset), (Offset){{VAL(0), column}}),
            has_column, state);
        if (exchange_for(l, root))
            IF (b, has_column)
                offer_state(r, exchange_for(l, root), add(subtile.offset.at[AXIS_COLS], column),
                            state);
    }
}

void finish_subtile_reductions(const Reducer *r, const TilePass *pass, Subtile subtile) {
    EACH (root, pass->roots)
        if (runs_down_only(r->c.l, root))
            FOR_NODE (r->c.l->b, root) finish_columns(r, root, subtile);
}

/* The first element of the warp's rows in kept run number `run`. */
static Point start_of_run(const Reducer *r, const Node *root, Val run) {
    const Lowering *l = r->c.l;
    const Val number =
        renumber_run(l, run, kept_boxed(l, root, AXIS_COLS), l->tile->axes[AXIS_COLS].boxed);
    return point_in_tile(l, r->c.work.tile,
                         (Offset){{r->first_row, mul(run_val(l, AXIS_COLS), number)}});
}

static void finish_whole_runs(const Reducer *r, const Node *root) {
    const Lowering *l = r->c.l;
    comment(l->b, "The warp's lanes share one result.");
    UNROLLED_FOR (l->b, run, count_kept_runs(l, root, AXIS_COLS)) {
        const Val first = mul(ROWS_PER_THREAD, run), state = element(r->states[root->id], first);
        assign(l->b, state,
               combine_states(l->b, root, state, element(r->states[root->id], add(first, 1))));
        combine_lanes(l->b, root, state, LANE_BITS);
        write_partial(r, root, start_of_run(r, root, run), equal(r->c.lane, 0), state);
    }
}

static void finish_rows(const Reducer *r, const Node *root) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    comment(b, "Four lanes share each row.");
    UNROLLED_FOR (b, i, states_per_slab(l, root)) {
        const Val state = element(r->states[root->id], i);
        const bool one_run = count_kept_runs(l, root, AXIS_COLS) == 1;
        const Point start = start_of_run(r, root, quot(i, ROWS_PER_THREAD));
        if (has_leader(l, root))
            assign(b, state, apply(b, P_leader_as_candidate, state, own_column(r, &start)));
        combine_lanes(b, root, state, ROW_LANE_BITS);
        LET(b, row, row_of(r->c.lane, one_run ? i : rem(i, ROWS_PER_THREAD)));
        write_partial(r, root, moved(l, start, (Offset){{row}}),
                      equal(rem(r->c.lane, LANES_PER_ROW), 0), state);
    }
}

void finish_slab_reductions(const Reducer *r, const TilePass *pass) {
    const Lowering *l = r->c.l;
    EACH (root, pass->roots) {
        if (spans(l, root, AXIS_COLS))
            FOR_NODE (l->b, root)
                (spans(l, root, AXIS_ROWS) ? finish_whole_runs : finish_rows)(r, root);
        if (!is_local(l, root) || !lasts_for_slab(l, root)) continue;
        UNROLLED_FOR (l->b, i, states_per_slab(l, root)) {
            const Val state = element(r->states[root->id], i);
            if (inbox_for(l, root))
                assign(l->b, element(element(r->parts[root->id], r->slab), i), state);
            else
                assign(l->b, element(element(r->results[root->id], r->slab), i),
                       result_of_state(l->b, root, state));
        }
    }
}
