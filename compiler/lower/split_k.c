/* Split-K within a cluster. Where there are too few tiles to fill the GPU, the launcher gives each
 * a cluster of blocks, which share out its K blocks. Each warp then sends its accumulators to the
 * one block that owns its rows. There they are added in the order of the blocks, so the bits are
 * the same in every run, and the ordinary epilogue follows. A block has just the one tile, so its
 * ring is free to receive them, and no workspace is needed. */
#include "lower/elements.h"
#include "lower/main_loop.h"

enum { WORDS_AT_ONCE = 4, LANE_BYTES = 4 * WORDS_AT_ONCE };

/* A probe always has the code, so that a tile that cannot split shares it with those that can. */
bool may_split(const Lowering *l) {
    if (l->body->is_probe) return l->plan->shared.partials;
    int gemm = 0;
    while (l->body->variant->plans.items[gemm] != l->plan) gemm++;
    EACH (variant, l->body->variants)
        if (variant->plans.items[gemm]->work.most_splits > 1) return true;
    return false;
}

Val count_splits(Lowering *l) {
    return param(l, (KernelParam){.kind = PARAM_SPLITS});
}

Val is_split(Lowering *l) {
    if (!may_split(l)) return VAL(0);
    return both(greater(most_splits(l), 1), greater(count_splits(l), 1));
}

static Val warps_in_tile(const Lowering *l) {
    return mul(GROUP_WARPS, groups_in_tile(l));
}

void init_split_barriers(Lowering *l) {
    Builder *b = l->b;
    const SharedMemory *shared = &l->plan->shared;
    IF (b, is_split(l)) {
        DO(b, P_mbar_init, part_of(l, shared->drained, VAL(0)),
           mul(warps_in_tile(l), count_splits(l)));
        FOR (b, slot, count_parts_of(l, shared->gathered))
            DO(b, P_mbar_init, part_of(l, shared->gathered, slot), 1);
    }
}

static Val owner_of_rows(const Consumer *c) {
    return rem(c->warp, count_splits(c->l));
}

Val owns_rows(const Consumer *c) {
    Lowering *l = c->l;
    if (!may_split(l)) return VAL(1);
    return let(
        l->b, "owns_rows",
        choose(l->b, is_split(l), equal(owner_of_rows(c), apply0(l->b, P_read_cluster_rank)), 1));
}

typedef void (*Visitor)(const Consumer *c, Kind kind, Val row, Val i, Val offset,
                        const Val *context);

/* Each four accumulators of a lane lie together, and beside those of the next lane. */
static void visit_fours(const Consumer *c, Visitor visit, const Val *context) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    Val before = VAL(0);
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--) {
        if (!count_accumulators(l->plan, kind, NULL)) continue;
        const Val count = accumulators_per_slab(l, kind);
        UNROLLED_FOR (b, slab, l->named.slabs)
            FOR_STEP (b, i, 0, count, WORDS_AT_ONCE, UNROLL_ALWAYS)
                visit(c, kind, element(c->accumulators.of[kind], slab), i,
                      mul(4 * WARP_THREADS, add(add(before, mul(count, slab)), i)), context);
        before = add(before, mul(count, l->named.slabs));
    }
}

/* The context is the address, the barrier and the owner. */
static void send_four(const Consumer *c, Kind kind, Val row, Val i, Val offset,
                      const Val *context) {
    Builder *b = c->l->b;
    const Val words = ARRAY(b, T_U32, "words", WORDS_AT_ONCE);
    UNROLLED_FOR (b, j, WORDS_AT_ONCE) {
        const Val value = read_accumulated(c->l, element(row, add(i, j)), kind);
        assign(b, element(words, j),
               kind == KIND_FLOAT ? apply(b, P_evt_bits_of_float, value) : cast(b, T_U32, value));
    }
    DO(b, P_store_remote, add(context[0], offset), words, context[1], context[2]);
}

/* The context is the address, and the number of the part. */
static void add_four(const Consumer *c, Kind kind, Val row, Val i, Val offset, const Val *context) {
    Builder *b = c->l->b;
    const Val four =
        let_typed(b, "evt_bytes16", "four", load_shared(b, "evt_bytes16", add(context[0], offset)));
    UNROLLED_FOR (b, j, WORDS_AT_ONCE) {
        const Val total = element(row, add(i, j)), word = element(member(four, "words", T_U32), j);
        const Val value =
            kind == KIND_FLOAT ? apply(b, P_evt_float_from_bits, word) : cast(b, T_INT, word);
        assign(b, total, COMPUTE(c->l, OP_ADD, kind, total, value));
    }
}

static void clear_four(const Consumer *c, Kind kind, Val row, Val i, Val offset,
                       const Val *context) {
    (void)kind, (void)offset, (void)context;
    UNROLLED_FOR (c->l->b, j, WORDS_AT_ONCE) assign(c->l->b, element(row, add(i, j)), VAL(0));
}

void gather_accumulators(const Consumer *c, Val owns) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const SharedMemory *shared = &l->plan->shared;
    if (may_split(l))
        comment(b, "The blocks that share this tile send each warp's accumulators to the one that "
                   "owns its rows.");
    IF (b, is_split(l)) {
        const Val splits = count_splits(l), drained = part_of(l, shared->drained, VAL(0));
        const Val part = part_bytes(l, shared->partials);
        IF (b, less(c->lane, splits)) DO(b, P_mbar_arrive_remote, drained, c->lane);
        LET(b, owner, owner_of_rows(c));
        LET(b, landed, part_of(l, shared->gathered, quot(c->warp, splits)));
        LET(b, parts,
            add(part_of(l, shared->partials, sub(c->warp, owner)), mul(LANE_BYTES, c->lane)));
        IF (b, both(owns, equal(c->lane, 0))) DO(b, P_mbar_expect, landed, mul(part, splits));
        DO(b, P_mbar_wait, drained, 0);
        LET(b, own_part, add(parts, mul(part, apply0(b, P_read_cluster_rank))));
        visit_fours(c, send_four, (Val[]){own_part, landed, owner});
        /* Were the epilogue under an `if` instead, ptxas would loop over the lanes for each TMA
         * store. */
        IF (b, unary(C_NOT, owns)) leave(b);
        visit_fours(c, clear_four, NULL);
        DO(b, P_mbar_wait, landed, 0);
        FOR_STEP (b, from, 0, splits, 1, UNROLL_NEVER)
            visit_fours(c, add_four, (Val[]){add(parts, mul(part, from))});
    }
}
