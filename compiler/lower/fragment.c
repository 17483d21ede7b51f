/* The fragment layout: where in the tile each of a thread's accumulators lies. The epilogue is
 * written against these functions alone. */
#include "lower/lowering.h"

Piece locate_piece(const Lowering *l, Corner part, Val warp, Val number) {
    Builder *b = l->b;
    const int across = pieces_per_slab(l->plan), cols = l->plan->axes[AXIS_COLS].tile;
    const bool one_slab = slabs_per_group(l->plan) == 1;
    Piece piece = {.slab = let(b, "slab", one_slab ? VAL(0) : quot(number, across))};
    piece.chunk = let(b, "chunk", one_slab ? number : rem(number, across));
    piece.offset.at[AXIS_ROWS] =
        let(b, "down", add(mul(SLAB_ROWS, piece.slab), mul(PIECE_ROWS, rem(warp, GROUP_WARPS))));
    piece.offset.at[AXIS_COLS] = let(b, "across", mul(l->piece_cols, piece.chunk));
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        piece.corner.at[id] = add(part.at[id], piece.offset.at[id]);
    if (cols % l->plan->staging.piece_cols == 0)
        piece.width = l->piece_cols;
    else
        piece.width = let(b, "width",
                          choose(b, less(piece.chunk, across - 1), l->piece_cols,
                                 rem(l->tile[AXIS_COLS], l->piece_cols)));
    return piece;
}

Val values_per_thread(Val width) {
    return quot(width, WARP_THREADS / PIECE_ROWS);
}

/* Four lanes share each of eight rows. Every eight columns, a lane has a pair in its row and a pair
 * eight rows below. */
Corner place_of_value(const Lowering *l, Val lane, Val i) {
    LET(l->b, r, add(quot(lane, 4), mul(8, rem(quot(i, 2), 2))));
    LET(l->b, c, add(add(mul(8, quot(i, 4)), mul(2, rem(lane, 4))), rem(i, 2)));
    return (Corner){{r, c}};
}

Val accumulator_of_value(const Lowering *l, Val acc, Piece piece, Val i) {
    const Val index = add(values_per_thread(piece.offset.at[AXIS_COLS]), i);
    return apply(l->b, "EVT_ACC", element(element(acc, piece.slab), index));
}

/* Each eight lanes name the lines of one 8 x 8 quarter: first down, then across. */
Corner place_of_line(const Lowering *l, Val lane, Val block, bool transposed) {
    const Val quarter_col = add(mul(16, block), mul(8, quot(lane, 16)));
    LET(l->b, r, transposed ? mul(8, rem(quot(lane, 8), 2)) : rem(lane, 16));
    LET(l->b, c, transposed ? add(quarter_col, rem(lane, 8)) : quarter_col);
    return (Corner){{r, c}};
}
