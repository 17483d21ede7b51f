/* Where some clusters start late, behind another kernel, all draw their items from a counter. */
#include "lower/elements.h"
#include "lower/main_loop.h"
#include "lower/ring.h"

Val ticket_counter(const Lowering *l) {
    return l->plan->is_open ? param(l, (KernelParam){.kind = PARAM_TICKETS}) : VAL(0);
}

/* ptxas does not see that all lanes have read the same. */
Val await_ticket(const Lowering *l, Val work) {
    Builder *b = l->b;
    const Ring ring = announced_ring(l);
    LET(b, slot, ring_slot(ring, sub(work, 1)));
    ring_wait(l, ring, slot, sub(work, 1));
    LET(b, seen, load_shared(b, T_U32, part_of(l, l->plan->shared.tickets, slot)));
    DO0(b, P_sync_warp);
    because(b, "the lanes that give stages back must speak for all that have read the ticket");
    return let(b, "ticket", apply(b, P_shuffle, seen, 0));
}

Val draw_ticket(const Lowering *l, Val is_leader) {
    if (!l->plan->is_open) return VAL(0);
    return let(l->b, "drawn",
               choose(l->b, both(both(is_leader, ticket_counter(l)), apply0(l->b, P_elect_one)),
                      apply(l->b, P_take_ticket, ticket_counter(l)), 0));
}

/* Blocks that go in turn stay beside those that share their operands, which is up to 10% faster. */
Val settle_ticket(const Lowering *l, Val work, Val rank, Val drawn) {
    Builder *b = l->b;
    const Val settled = apply(b, P_settle_tickets, ticket_counter(l), cluster_count(l));
    return let(
        b, "next",
        binary(C_BIT_OR, drawn, choose(b, both(equal(rank, 0), equal(work, 0)), settled, 0)));
}

/* No slot is overwritten too soon: all of this tile has been asked for, and that is a whole ring,
 * as are any two successive legs of a relay. So every warp of the cluster has got to the last tile
 * but two. */
void announce_ticket(const Lowering *l, Val work, Val rank, Val ticket) {
    Builder *b = l->b;
    LET(b, slot, part_of(l, l->plan->shared.tickets, ring_slot(announced_ring(l), work)));
    LET(b, announced, ring_barrier(l, announced_ring(l), ring_slot(announced_ring(l), work)));
    const Val words = ARRAY(b, T_U32, "words", TICKET_BYTES / 4);
    initialise(b, list(b, ticket));
    IF (b, equal(rank, 0)) {
        store_shared(b, T_U32, slot, ticket);
        DO(b, P_mbar_arrive, announced);
        FOR_STEP (b, other, 1, l->named.cluster_blocks, 1, UNROLL_NEVER)
            DO(b, P_store_remote, slot, words, announced, other);
    }
    ELSE (b) DO(b, P_mbar_expect, announced, TICKET_BYTES);
}
