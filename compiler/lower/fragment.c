/* The fragment layout: where in the tile each of a thread's accumulators lies. The epilogue is
 * written against these functions alone. */
#include "lower/fragment.h"

#include "lower/elements.h"
#include "lower/lower.h"

Val slabs_above(const Lowering *l, Val group) {
    return choose(l->b, greater(groups_in_tile(l), 1), mul(l->named.slabs, group), 0);
}

Val first_row_of_subtile(const Lowering *l, Val warp, Val slab) {
    const Val earlier = slabs_above(l, quot(warp, GROUP_WARPS));
    return let_once(
        l->b, "rows_down",
        add(mul(SLAB_ROWS, add(earlier, slab)), mul(SUBTILE_ROWS, rem(warp, GROUP_WARPS))));
}

Val first_row_of_group(const Lowering *l, Val warp) {
    return mul(SLAB_ROWS, slabs_above(l, quot(warp, GROUP_WARPS)));
}

Val subtile_number(const Lowering *l, Val pass, Subtile subtile) {
    return l->plan->epilogue.stacks_slabs
               ? add(mul(subtile.chunk, l->named.slabs), subtile.slab)
               : add(mul(add(mul(pass, l->named.slabs), subtile.slab), count_chunks(l)),
                     subtile.chunk);
}

Subtile locate_subtile(const Lowering *l, Val slab, Val first_row, Val chunk) {
    Builder *b = l->b;
    Subtile subtile = {slab,
                       chunk,
                       {{first_row, let(b, "across", mul(l->named.subtile_cols, chunk))}},
                       l->named.subtile_cols};
    /* Written as a minimum, this keeps nvcc from unrolling the loops that it bounds. */
    if (!divides(l->named.subtile_cols, l->named.room[AXIS_COLS]))
        subtile.width = let(b, "width",
                            choose(b, less(chunk, sub(l->named.chunks, 1)), l->named.subtile_cols,
                                   last_subtile_room(l)));
    return subtile;
}

Val columns_in(const Lowering *l, Subtile subtile) {
    if (!l->plan->is_elastic) return subtile.width;
    return apply(l->b, P_evt_min, sub(l->named.tile[AXIS_COLS], subtile.offset.at[AXIS_COLS]),
                 subtile.width);
}

Val subtile_position(const Consumer *c, Val per_tile, Val number) {
    return add(mul(c->work.finished, per_tile), number);
}

Val values_per_thread(Val width) {
    return quot(width, WARP_THREADS / SUBTILE_ROWS);
}

Val accumulators_per_slab(const Lowering *l, Kind kind) {
    return values_per_thread(
        mul(count_accumulators(l->plan, kind, NULL), l->named.room[AXIS_COLS]));
}

const char *accumulators_name(Kind kind) {
    return kind == KIND_FLOAT ? "acc" : kind == KIND_INT ? "int_acc" : "long_acc";
}

Val slab_of_accumulators(Accumulators accumulators, const Accumulator *accumulator, Val slab) {
    return element(accumulators.of[accumulator->node->kind], slab);
}

Val accumulator_start(const Lowering *l, const Accumulator *accumulator) {
    return mul(count_accumulators(l->plan, accumulator->node->kind, accumulator),
               values_per_thread(l->named.room[AXIS_COLS]));
}

Val declare_by_row(const Lowering *l, const Node *node) {
    return ARRAY(l->b, kind_type(node->kind), format(l->b->arena, "%s_by_row", value_name(l, node)),
                 ROWS_PER_THREAD);
}

Val read_accumulated(const Lowering *l, Val sum, Kind kind) {
    return l->plan->target->async_mma && kind != KIND_LONG
               ? with_type(apply(l->b, P_EVT_ACC, sum), kind_type(kind))
               : sum;
}

/* Four lanes share each of eight rows. Every eight columns, a lane has a pair in its row and a pair
 * eight rows below. */
Val row_number(Val i) {
    return rem(quot(i, 2), ROWS_PER_THREAD);
}

Val column_number(Val i) {
    return add(mul(2, quot(i, 4)), rem(i, 2));
}

Val row_of(Val lane, Val number) {
    return add(quot(lane, LANES_PER_ROW), mul(8, number));
}

Val column_of(Val lane, Val number) {
    return add(add(mul(8, quot(number, 2)), first_column(lane)), rem(number, 2));
}

void place_in_subtile(int lane, int value, int *row, int *column) {
    *row = (int)row_of(VAL(lane), row_number(VAL(value))).immediate;
    *column = (int)column_of(VAL(lane), column_number(VAL(value))).immediate;
}

Val first_column(Val lane) {
    return mul(2, rem(lane, LANES_PER_ROW));
}

/* From a lane's first column to the start of the pair that has its value `i`. */
static Val columns_to_pair(Val i) {
    return mul(8, quot(i, 4));
}

Val columns_on(Val i) {
    return add(columns_to_pair(i), rem(i, 2));
}

Offset place_of_pair(const Lowering *l, Val lane, Val i) {
    LET(l->b, r, row_of(lane, row_number(i)));
    note(l->b, "the pair's row");
    LET(l->b, c, add(columns_to_pair(i), first_column(lane)));
    note(l->b, "the pair's first column");
    return (Offset){{r, c}};
}

/* Each eight lanes name the lines of one 8 x 8 quarter: first down, then across. */
Offset place_of_line(const Lowering *l, Val lane, Val block, bool transposed) {
    const Val quarter_col = add(mul(16, block), mul(8, quot(lane, 16)));
    LET(l->b, r, transposed ? mul(8, rem(quot(lane, 8), 2)) : rem(lane, 16));
    LET(l->b, c, transposed ? add(quarter_col, rem(lane, 8)) : quarter_col);
    return (Offset){{r, c}};
}
