/* Rings of mbarriers. Every arrival count, slot and parity of a kernel is worked out here.
 *
 * A ring keeps no state. Whoever uses it knows the position, a count from the kernel's start, and
 * slot and parity follow from that. So pingpong's consumers need not skip each other's stages.
 * The producer takes every position in order, and saves a few instructions with a cursor. */
#include "lower/ring.h"

Ring full_ring(const Lowering *l) {
    return (Ring){l->plan->shared.full, l->named.stages, VAL(0)};
}

static Ring empty_ring(const Lowering *l) {
    return (Ring){l->plan->shared.empty, l->named.stages, VAL(0)};
}

Ring issued_ring(const Lowering *l) {
    return (Ring){l->plan->shared.issued, l->named.consumers, VAL(0)};
}

Ring inputs_ring(const Lowering *l, Val warp) {
    const int *slots = &l->plan->epilogue.staging.input_depth;
    const Val depth = tuned(l, slots, "input_slots", *slots, "for each warp and matrix");
    return (Ring){l->plan->shared.inputs_full, depth, mul(depth, warp)};
}

void init_rings(const Lowering *l) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    FOR (b, stage, l->named.stages) {
        DO(b, P_mbar_init, part_of(l, plan->shared.full, stage), 1);
        note(b, "the producer, and then its bytes");
        DO(b, P_mbar_init, part_of(l, plan->shared.empty, stage),
           mul(mul(GROUP_WARPS, groups_in_tile(l)), l->named.cluster_blocks));
        note(b, "each warp that reads the stage");
    }
    IF (b, is_pingpong(l))
        FOR (b, group, l->named.consumers)
            DO(b, P_mbar_init, part_of(l, plan->shared.issued, group), GROUP_WARPS);
    if (plan->shared.inputs_full)
        FOR (b, slot, count_parts_of(l, plan->shared.inputs_full))
            DO(b, P_mbar_init, part_of(l, plan->shared.inputs_full, slot), 1);
    DO0(b, P_fence_mbarrier_init);
}

Val ring_slot(Ring ring, Val position) {
    return add(ring.first, rem(position, ring.slots));
}

Val ring_barrier(const Lowering *l, Ring ring, Val slot) {
    return part_of(l, ring.barriers, slot);
}

void ring_wait(const Lowering *l, Ring ring, Val slot, Val position) {
    DO(l->b, P_mbar_wait, ring_barrier(l, ring, slot), rem(quot(position, ring.slots), 2));
}

Cursor start_cursor(const Lowering *l) {
    Cursor cursor = {variable(l->b, T_U32, "stage", NULL, 0)};
    initialise(l->b, VAL(0));
    cursor.parity = variable(l->b, T_U32, "parity", NULL, 0);
    initialise(l->b, VAL(1));
    note(l->b, "so that the first trip round the ring finds every stage empty");
    return cursor;
}

void wait_until_empty(const Lowering *l, Cursor cursor) {
    DO(l->b, P_mbar_wait, ring_barrier(l, empty_ring(l), cursor.stage), cursor.parity);
}

void advance_cursor(const Lowering *l, Cursor cursor) {
    Builder *b = l->b;
    const Val next = add(cursor.stage, 1);
    assign(b, cursor.stage, choose(b, less(next, l->named.stages), next, 0));
    IF (b, equal(cursor.stage, 0)) assign(b, cursor.parity, binary(C_XOR, cursor.parity, VAL(1)));
}

/* Every producer of the cluster writes into this block's stage, so each must be told. */
void release_stage(const Lowering *l, Val stage, Val lane) {
    Builder *b = l->b;
    const Val barrier = ring_barrier(l, empty_ring(l), stage);
    if (cluster_blocks(l->tile) > 1)
        IF (b, less(lane, l->named.cluster_blocks)) DO(b, P_mbar_arrive_remote, barrier, lane);
    else
        IF (b, equal(lane, 0)) DO(b, P_mbar_arrive, barrier);
}

void announce_issued(const Lowering *l, Val work, Val lane) {
    const Ring ring = issued_ring(l);
    IF (l->b, equal(lane, 0)) DO(l->b, P_mbar_arrive, ring_barrier(l, ring, ring_slot(ring, work)));
    note(l->b, "the other's turn");
}
