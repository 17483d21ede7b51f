/* The producer: one thread that keeps the ring full. */
#include "lower/lowering.h"

/* The blocks that share an operand each fetch some of its lines, and multicast them. */
static void load_operand(const Lowering *l, AxisId side, Corner tile, Val k, Val stage, Val full,
                         Val rank) {
    Builder *b = l->b;
    const Operand *operand = &l->plan->operands[side];
    const Val map = address_of(param(l, l->tensors[operand->tensor->index].map));
    const Val along_sum = mul(k, l->tile[AXIS_SUM]), share = rank_along(l, rank, !side);
    const int lines_each = operand->lines / operand->sharers;
    const int line_elements = operand->line_bytes / dtype_bytes(operand->tensor->dtype);
    UNROLLED_FOR (b, panel, operand->panels) {
        const Val to = add(
            add(part_of(l, operand->ring, stage), mul(operand->lines * operand->line_bytes, panel)),
            mul(lines_each * operand->line_bytes, share));
        const Val inner =
            add(operand->transposed ? tile.at[side] : along_sum, mul(line_elements, panel));
        const Val outer =
            add(operand->transposed ? along_sum : tile.at[side], mul(lines_each, share));
        if (operand->sharers > 1)
            DO(b, "tma_multicast_2d", to, map, inner, outer, full, blocks_along(l, rank, !side));
        else
            DO(b, "tma_load_2d", to, map, inner, outer, full);
    }
}

static Val stage_bytes(const Lowering *l) {
    Val bytes = VAL(0);
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
        bytes = add(bytes, l->buffer_strides[buffer_index(l, l->plan->operands[side].ring)]);
    return bytes;
}

static void fill_stage(const Lowering *l, Cursor cursor, Corner tile, Val k, Val rank) {
    Builder *b = l->b;
    wait_until_empty(l, cursor);
    LET(b, full, ring_barrier(l, full_ring(l), cursor.stage));
    DO(b, "mbar_expect", full, stage_bytes(l));
    note(b, "all of it, whoever fetches it");
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
        load_operand(l, side, tile, k, cursor.stage, full, rank);
    advance_cursor(l, cursor);
}

static void outlive_the_cluster(const Lowering *l, Cursor cursor) {
    comment(
        l->b,
        "Other blocks arrive on this one's barriers, so it must stay until they have finished.");
    FOR (l->b, i, l->stages) {
        wait_until_empty(l, cursor);
        advance_cursor(l, cursor);
    }
}

Function *define_producer(Lowering *l) {
    Builder *b = l->b;
    Function *function = begin_device_function(
        l, T_VOID, "produce",
        "One thread runs ahead of the consumers, refilling each stage as soon as they release it.");
    const Val jobs = parameter(b, T_U32, "jobs");
    LET(b, rank, cluster_rank(l));
    const Cursor cursor = start_cursor(l);
    FOR (b, job, jobs) {
        const Corner tile = locate_job(l, job);
        FOR_STEP (b, k, 0, param(l, l->steps), 1, UNROLL_NEVER)
            fill_stage(l, cursor, tile, k, rank);
    }
    if (cluster_blocks(l->plan) > 1) outlive_the_cluster(l, cursor);
    return function;
}
