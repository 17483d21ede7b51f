/* Rings of mbarriers. Every arrival count, slot and parity of a kernel is worked out here.
 *
 * Whoever uses a ring knows the position, a count from the kernel's start, and slot and parity
 * follow from that. So pingpong's consumers need not skip each other's stages. From one K block to
 * the next, a cursor saves the division. */
#include "lower/ring.h"

#include "lower/main_loop.h"

Ring full_ring(const Lowering *l) {
    return (Ring){l->plan->shared.full, l->named.stages, VAL(0)};
}

static Ring empty_ring(const Lowering *l) {
    return (Ring){l->plan->shared.empty, l->named.stages, VAL(0)};
}

Ring issued_ring(const Lowering *l) {
    return (Ring){l->plan->shared.issued, l->named.consumers, VAL(0)};
}

Ring resident_ring(const Lowering *l, const Buffer *barriers) {
    return (Ring){barriers, count_parts_of(l, barriers), VAL(0)};
}

Ring announced_ring(const Lowering *l) {
    return (Ring){l->plan->shared.announced, VAL(TICKET_SLOTS), VAL(0)};
}

Ring delivered_ring(const Lowering *l, Val warp) {
    return (Ring){l->plan->shared.delivered, VAL(DELIVERY_SLOTS), mul(DELIVERY_SLOTS, warp)};
}

Ring inputs_ring(const Lowering *l, Val warp) {
    const int *slots = &l->plan->epilogue.staging.input_depth;
    const Val depth = tuned(l, slots, "input_slots", *slots, "for each warp and matrix");
    return (Ring){l->plan->shared.inputs_full, depth, mul(depth, warp)};
}

void init_rings(const Lowering *l) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    FOR (b, stage, count_parts_of(l, plan->shared.full)) {
        DO(b, P_mbar_init, part_of(l, plan->shared.full, stage), count_copiers(plan));
        note(b, count_copiers(plan) > 1 ? "the producers, and then their bytes"
                                        : "the producer, and then its bytes");
        DO(b, P_mbar_init, part_of(l, plan->shared.empty, stage),
           mul(mul(GROUP_WARPS, groups_in_tile(l)), l->named.cluster_blocks));
        note(b, "each warp that reads the stage");
    }
    if (plan->gemm->chain)
        FOR (b, slot, count_parts_of(l, plan->shared.resident_full)) {
            DO(b, P_mbar_init, part_of(l, plan->shared.resident_full, slot), 1);
            DO(b, P_mbar_init, part_of(l, plan->shared.resident_empty, slot),
               mul(GROUP_WARPS, l->named.consumers));
        }
    IF (b, is_pingpong(l))
        FOR (b, group, l->named.consumers)
            DO(b, P_mbar_init, part_of(l, plan->shared.issued, group), GROUP_WARPS);
    if (plan->shared.inputs_full)
        FOR (b, slot, count_parts_of(l, plan->shared.inputs_full))
            DO(b, P_mbar_init, part_of(l, plan->shared.inputs_full, slot), 1);
    if (plan->shared.delivered)
        FOR (b, slot, count_parts_of(l, plan->shared.delivered))
            DO(b, P_mbar_init, part_of(l, plan->shared.delivered, slot),
               l->named.cluster[AXIS_COLS]);
    IF (b, ticket_counter(l))
        FOR (b, slot, TICKET_SLOTS) DO(b, P_mbar_init, part_of(l, plan->shared.announced, slot), 1);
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

static Cursor declare_cursor(const Lowering *l, const char *suffix, Val stage, Val parity) {
    Cursor cursor = {variable(l->b, T_U32, format(l->b->arena, "stage%s", suffix), NULL, 0)};
    initialise(l->b, stage);
    cursor.parity = variable(l->b, T_U32, format(l->b->arena, "parity%s", suffix), NULL, 0);
    initialise(l->b, parity);
    return cursor;
}

Cursor start_cursor(const Lowering *l) {
    const Cursor cursor = declare_cursor(l, "", VAL(0), VAL(1));
    note(l->b, "so that the first trip round the ring finds every stage empty");
    return cursor;
}

Cursor cursor_at(const Lowering *l, const char *suffix, Val position) {
    return declare_cursor(l, suffix, rem(position, l->named.stages),
                          rem(quot(position, l->named.stages), 2));
}

Val stage_before(const Lowering *l, Val stage) {
    return sub(choose(l->b, greater(stage, 0), stage, l->named.stages), 1);
}

void wait_until_full(const Lowering *l, Cursor cursor) {
    DO(l->b, P_mbar_wait, ring_barrier(l, full_ring(l), cursor.stage), cursor.parity);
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

/* Every producer that multicasts here writes into this block's stage, so each must be told. */
void release_stage(const Lowering *l, Val stage, Val lane) {
    Builder *b = l->b;
    const Val barrier = ring_barrier(l, empty_ring(l), stage);
    if (has_clusters(l->plan))
        IF (b, less(lane, l->named.cluster_blocks))
            DO(b, P_mbar_arrive_remote, barrier,
               may_split(l) ? add(in_place(l, "first"), lane) : lane);
    else
        IF (b, equal(lane, 0)) DO(b, P_mbar_arrive, barrier);
}

/* An empty group has no wgmma to bring the lanes together. If one arrived before the rest had seen
 * the turn come, they could miss it. */
void announce_issued(const Lowering *l, Val group, Val lane) {
    const Ring ring = issued_ring(l);
    IF (l->b, has_ragged_sum(l->plan) ? apply0(l->b, P_elect_one) : equal(lane, 0))
        DO(l->b, P_mbar_arrive, ring_barrier(l, ring, group));
    note(l->b, "the other's turn");
}
