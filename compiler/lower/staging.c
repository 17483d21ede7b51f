/* The epilogue's matrices, on their way between global and shared memory. Each warp moves its own
 * pieces, so no barrier wider than a warp is needed. */
#include "lower/lowering.h"

static AxisId inner_axis(const Staged *staged) {
    return staged->transposed ? AXIS_ROWS : AXIS_COLS;
}

static const TensorMembers *members_of(const Lowering *l, const Staged *staged) {
    return &l->tensors[staged->access->tensor->index];
}

Val staged_address(const Lowering *l, const Staged *staged, Val piece, Corner place) {
    const AxisId inner = inner_axis(staged);
    const Val byte = mul(dtype_bytes(staged->access->tensor->dtype), place.at[inner]);
    return add(piece, apply(l->b, "swizzled", place.at[!inner], byte, staged->line_bytes));
}

bool moves_in_pairs(const Staged *staged) {
    return dtype_bytes(staged->access->tensor->dtype) == 2;
}

void move_pairs(const Lowering *l, const Staged *staged, Val piece, Val width, Val lane,
                Val pairs) {
    Builder *b = l->b;
    const char *suffix = staged->transposed ? "_trans" : "";
    const bool whole_blocks = l->plan->axes[AXIS_COLS].tile % 16 == 0;
    UNROLLED_FOR (b, block, quot(whole_blocks ? width : add(width, 8), 16)) {
        const Val line =
            staged_address(l, staged, piece, place_of_line(l, lane, block, staged->transposed));
        const Val four = address_of(element(pairs, mul(4, block)));
        if (staged->access->type == NODE_STORE)
            DO(b, format(b->arena, "stmatrix_x4%s", suffix), line, four);
        else
            DO(b, format(b->arena, "ldmatrix_x4%s", suffix), four, line);
    }
}

/* ---- In ---- */

static Corner corner_parameters(Builder *b) {
    const Val row = parameter(b, T_U32, "row");
    return (Corner){{row, parameter(b, T_U32, "col")}};
}

static void define_fetch_piece(Lowering *l) {
    Builder *b = l->b;
    l->fetch_piece = begin_device_function(
        l, T_VOID, "fetch_piece",
        "Starts copying a piece of each input matrix into one of a warp's slots.");
    const Corner part = corner_parameters(b);
    const Val warp = parameter(b, T_U32, "warp"), number = parameter(b, T_INT, "piece");
    const Val slot = parameter(b, T_U32, "slot");
    const Corner corner = locate_piece(l, part, warp, number).corner;
    LET(b, landed, ring_barrier(l, inputs_ring(l, warp), slot));
    Val bytes = VAL(0);
    EACH (input, l->plan->inputs)
        bytes = add(bytes, l->buffer_strides[buffer_index(l, input->pieces)]);
    DO(b, "mbar_expect", landed, bytes);
    EACH (input, l->plan->inputs)
        DO(b, "tma_load_2d", part_of(l, input->pieces, slot),
           address_of(param(l, members_of(l, input)->map)), corner.at[inner_axis(input)],
           corner.at[!inner_axis(input)], landed);
}

void request_inputs(const Lowering *l, Corner part, Val warp, Val job) {
    Builder *b = l->b;
    if (!l->plan->inputs.count) return;
    const Ring ring = inputs_ring(l, warp);
    IF (b, apply0(b, "elect_one")) {
        UNROLLED_FOR (b, piece, ring.slots) {
            LET(b, slot, ring_slot(ring, piece_position(l, job, piece)));
            perform(b, CALL(l, l->fetch_piece, part.at[AXIS_ROWS], part.at[AXIS_COLS], warp, piece,
                            slot));
        }
    }
}

Val piece_position(const Lowering *l, Val job, Val piece) {
    return add(mul(l->plan->pingpong ? quot(job, l->consumers) : job, l->pieces), piece);
}

/* ---- Out ---- */

static Val is_inside(const Lowering *l, Val row, Val col) {
    return both(less(row, size_along(l, AXIS_ROWS)), less(col, size_along(l, AXIS_COLS)));
}

static void store_in_bulk(const Lowering *l, const Staged *output, Val piece, Corner corner,
                          Val width) {
    Builder *b = l->b;
    const TensorMembers *members = members_of(l, output);
    Val map = address_of(param(l, members->map));
    if (members->narrow_map)
        map = let(
            b, "map",
            choose(b, equal(width, l->piece_cols), map, address_of(param(l, members->narrow_map))));
    IF (b, apply0(b, "elect_one"))
        DO(b, "tma_store_2d", map, corner.at[inner_axis(output)], corner.at[!inner_axis(output)],
           piece);
}

static void store_by_element(const Lowering *l, const Staged *output, Val piece, Corner corner,
                             Val width, Val lane) {
    Builder *b = l->b;
    const TensorMembers *members = members_of(l, output);
    const AxisId inner = inner_axis(output);
    const Val line_length = output->transposed ? VAL(PIECE_ROWS) : width;
    FOR_STEP (b, i, lane, mul(PIECE_ROWS, width), WARP_THREADS, UNROLL_NEVER) {
        LET(b, r, output->transposed ? rem(i, line_length) : quot(i, line_length));
        LET(b, c, output->transposed ? quot(i, line_length) : rem(i, line_length));
        const Corner at = {{add(corner.at[AXIS_ROWS], r), add(corner.at[AXIS_COLS], c)}};
        IF (b, is_inside(l, at.at[AXIS_ROWS], at.at[AXIS_COLS])) {
            LET(b, value,
                load_shared(b, output->access->tensor->dtype,
                            staged_address(l, output, piece, (Corner){{r, c}})));
            DO(b, "EVT_STORE",
               add(add(param(l, members->data), mul(at.at[!inner], param(l, members->stride))),
                   at.at[inner]),
               value);
        }
    }
}

static Function *define_store_piece(Lowering *l, const Staged *output) {
    Builder *b = l->b;
    const Tensor *tensor = output->access->tensor;
    const bool may_be_ragged = members_of(l, output)->data;
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "store_%s", tensor->name),
        format(b->arena, "Sends a piece of %s from shared to global memory.%s", tensor->name,
               !may_be_ragged ? ""
                              : " A bulk store stops only at a multiple of 16 bytes, so where a "
                                "row ends between two, the warp does the work itself."));
    const Val piece = within(parameter(b, T_U32, "piece"), output->pieces);
    const Corner corner = corner_parameters(b);
    const Val width = parameter(b, T_U32, "width"), lane = parameter(b, T_U32, "lane");
    const AxisId inner = inner_axis(output);
    const Val length = size_along(l, inner),
              end = add(corner.at[inner], output->transposed ? VAL(PIECE_ROWS) : width);
    const Val ends_evenly =
        binary(C_OR, equal(rem(length, BULK_ALIGN_BYTES / dtype_bytes(tensor->dtype)), 0),
               binary(C_LE, end, length));
    IF (b, is_inside(l, corner.at[AXIS_ROWS], corner.at[AXIS_COLS])) {
        IF (b, may_be_ragged ? ends_evenly : VAL(1)) store_in_bulk(l, output, piece, corner, width);
        if (may_be_ragged)
            ELSE (b) store_by_element(l, output, piece, corner, width, lane);
    }
    return function;
}

void define_piece_copies(Lowering *l) {
    if (l->plan->inputs.count) define_fetch_piece(l);
    l->store_piece = NEW(l->b->arena, Function *, (size_t)l->graph->tensors.count);
    EACH (output, l->plan->outputs)
        l->store_piece[output->access->tensor->index] = define_store_piece(l, output);
}
