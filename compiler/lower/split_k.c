/* Split-K within a cluster. Where there are too few tiles to fill the GPU, the launcher gives each
 * a cluster of blocks, which share out its K blocks. Each warp then sends its accumulators to the
 * one block that owns its rows. There they are added in a fixed order, so the bits are
 * the same in every run, and the ordinary epilogue follows. A block has just the one tile, so its
 * ring is free to receive them, and no workspace is needed. */
#include "lower/elements.h"
#include "lower/main_loop.h"

enum { LANE_BYTES = 4 * FOUR };

/* A probe always has the code, so that a tile that cannot split shares it with those that can. */
bool may_split(const Lowering *l) {
    if (l->body->is_probe || !l->plan->is_open) return l->plan->is_open;
    EACH (plan, l->body->plans)
        if (plan->work.sum_bytes) return true;
    return false;
}

Val can_split(const Lowering *l) {
    return tuned(l, l->plan, "can_split", l->plan->work.sum_bytes > 0,
                 "the blocks of a cluster may share a tile's sum");
}

Val is_split(const Lowering *l) {
    return may_split(l) ? both(can_split(l), greater(chosen(l, "splits"), 1)) : VAL(0);
}

void init_split_barriers(const Lowering *l) {
    Builder *b = l->b;
    const SharedMemory *shared = &l->plan->shared;
    IF (b, is_split(l)) {
        DO(b, P_mbar_init, part_of(l, shared->drained, VAL(0)),
           mul(mul(GROUP_WARPS, groups_in_tile(l)), chosen(l, "splits")));
        FOR (b, slot, count_parts_of(l, shared->gathered))
            DO(b, P_mbar_init, part_of(l, shared->gathered, slot), 1);
    }
}

Val owns_rows(const Consumer *c) {
    Lowering *l = c->l;
    if (!may_split(l)) return VAL(1);
    return let(l->b, "owns_rows",
               choose(l->b, is_split(l),
                      equal(rem(c->warp, chosen(l, "splits")), in_place(l, "part")), 1));
}

/* The block that has this tile too, and that part of its sum. */
static Val rank_with_part(const Lowering *l, Val part) {
    return add(mul(part, l->named.cluster_blocks), sub(cluster_rank(l), in_place(l, "first")));
}

static Val place_in_part(Val part, Four four) {
    return add(part, mul(4 * WARP_THREADS, four.words_before));
}

/* The context is the address, the barrier and the owner. */
static void send_four(const Consumer *c, Four four, const Val *context) {
    const Val words = words_of_four(c->l, four);
    DO(c->l->b, P_store_remote, place_in_part(context[0], four), words, context[1], context[2]);
}

static void add_four(const Consumer *c, Four four, const Val *part) {
    Builder *b = c->l->b;
    const Val loaded = let_typed(b, "evt_bytes16", "four",
                                 load_shared(b, "evt_bytes16", place_in_part(*part, four)));
    UNROLLED_FOR (b, j, FOUR) {
        const Val total = element(four.row, add(four.first, j));
        assign(b, total,
               COMPUTE(c->l, OP_ADD, four.kind, total, sum_in_word(b, four.kind, loaded, j)));
    }
}

void gather_accumulators(const Consumer *c, Val owns) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const SharedMemory *shared = &l->plan->shared;
    if (may_split(l))
        comment(b, "The blocks that share this tile send each warp's accumulators to the one that "
                   "owns its rows.");
    IF (b, is_split(l)) {
        const Val splits = let(b, "splits", chosen(l, "splits")),
                  drained = part_of(l, shared->drained, VAL(0));
        const Val sums = mul(l->plan->gemm->accumulators.count, count_sums(l));
        IF (b, less(c->lane, splits))
            DO(b, P_mbar_arrive_remote, drained, rank_with_part(l, c->lane));
        LET(b, bytes, mul(mul(4 * WARP_THREADS, l->named.slabs), sums));
        note(b, "that a warp sends");
        LET(b, landed, part_of(l, shared->gathered, quot(c->warp, splits)));
        LET(b, parts,
            add(add(part_of(l, shared->partials, VAL(0)),
                    mul(mul(quot(c->warp, splits), sub(splits, 1)), bytes)),
                mul(LANE_BYTES, c->lane)));
        IF (b, both(owns, equal(c->lane, 0)))
            DO(b, P_mbar_expect, landed, mul(sub(splits, 1), bytes));
        DO(b, P_mbar_wait, drained, 0);
        /* Were the epilogue under an `if` instead, ptxas would loop over the lanes for each TMA
         * store. */
        IF (b, unary(C_NOT, owns)) {
            const Val part = in_place(l, "part");
            LET(b, owner, rem(c->warp, splits));
            LET(b, to, add(parts, mul(sub(part, greater(part, owner)), bytes)));
            visit_fours(c, send_four,
                        (Val[]){to, landed, let(b, "rank", rank_with_part(l, owner))});
            leave(b);
        }
        DO(b, P_mbar_wait, landed, 0);
        FOR_STEP (b, from, 0, sub(splits, 1), 1, UNROLL_NEVER)
            visit_fours(c, add_four, (Val[]){add(parts, mul(bytes, from))});
    }
}
