/* The epilogue's matrices, on their way between global and shared memory. Each warp moves its own
 * pieces, so no barrier wider than a warp is needed. */
#include "lower/epilogue.h"

static AxisId inner_axis(const Staged *staged) {
    return staged->transposed ? AXIS_ROWS : AXIS_COLS;
}

Box piece_box(const Lowering *l, const Staged *staged, int cols) {
    const Tensor *tensor = staged_tensor(staged);
    return (Box){staged->accesses.items[0],
                 row_dim(tensor),
                 l->plan->axes[!inner_axis(staged)].dim,
                 staged->transposed ? PIECE_ROWS : cols,
                 staged->transposed ? cols : PIECE_ROWS,
                 staged->line_bytes,
                 element_pitch(tensor) / dtype_bytes(tensor->dtype)};
}

static Val staged_address(const Lowering *l, const Staged *staged, const Node *access, Val piece,
                          Offset place) {
    const Tensor *tensor = access->tensor;
    const AxisId inner = inner_axis(staged);
    const int pick = tensor->interleaved ? access->picks.at[place_at_depth(tensor, 0)] : 0;
    const Val byte =
        add(mul(element_pitch(tensor), place.at[inner]), pick * dtype_bytes(tensor->dtype));
    return add(piece, apply(l->b, P_swizzled, place.at[!inner], byte, staged->line_bytes));
}

/* The two values of a pair share a 16-byte part, and saying so lets nvcc move them together. */
Val staged_value_address(const Lowering *l, const Staged *staged, const Node *access, Val piece,
                         Offset pair, Val i) {
    if (staged->transposed)
        return staged_address(l, staged, access, piece,
                              (Offset){{pair.at[AXIS_ROWS], add(pair.at[AXIS_COLS], rem(i, 2))}});
    return add(staged_address(l, staged, access, piece, pair),
               mul(element_pitch(access->tensor), rem(i, 2)));
}

void move_pairs(const Lowering *l, const Staged *staged, Val piece, Val width, Val lane,
                Val pairs) {
    Builder *b = l->b;
    const Node *access = staged->accesses.items[0];
    const bool whole_blocks = l->plan->axes[AXIS_COLS].tile % 16 == 0;
    UNROLLED_FOR (b, block, quot(whole_blocks ? width : add(width, 8), 16)) {
        const Val line = staged_address(l, staged, access, piece,
                                        place_of_line(l, lane, block, staged->transposed));
        const Val four = address_of(element(pairs, mul(4, block)));
        if (access->type == NODE_STORE)
            DO(b, staged->transposed ? P_stmatrix_x4_trans : P_stmatrix_x4, line, four);
        else
            DO(b, staged->transposed ? P_ldmatrix_x4_trans : P_ldmatrix_x4, four, line);
    }
}
