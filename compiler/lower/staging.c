/* The epilogue's matrices, on their way between global and shared memory. Each warp moves its own
 * pieces, so no barrier wider than a warp is needed. */
#include "lower/epilogue.h"

static Val staged_address(const Lowering *l, const Transfer *staged, const Node *access, Val piece,
                          Offset place) {
    const Tensor *tensor = access->tensor;
    const AxisId inner = staged->transposed ? AXIS_ROWS : AXIS_COLS;
    const int pick = tensor->interleaved ? access->picks.at[place_at_depth(tensor, 0)] : 0;
    const Val byte =
        add(mul(staged->layout.pitch, place.at[inner]), pick * dtype_bytes(tensor->dtype));
    return add(piece, swizzled_offset(l, staged, (Place){.line = place.at[!inner], byte}));
}

/* The two values of a pair share a 16-byte part, and saying so lets nvcc move them together. */
Val staged_value_address(const Lowering *l, const Transfer *staged, const Node *access, Val piece,
                         Offset pair, Val i) {
    if (staged->transposed)
        return staged_address(l, staged, access, piece,
                              (Offset){{pair.at[AXIS_ROWS], add(pair.at[AXIS_COLS], rem(i, 2))}});
    return add(staged_address(l, staged, access, piece, pair),
               mul(staged->layout.pitch, rem(i, 2)));
}

void move_pairs(const Lowering *l, const Transfer *staged, Val piece, Val width, Val lane,
                Val pairs) {
    Builder *b = l->b;
    const Node *access = staged->access;
    const bool whole_blocks = divides(16, l->named.tile[AXIS_COLS]);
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
