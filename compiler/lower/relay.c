/* A tile of a relay passes from one cluster to the next, as evt/relay.h tells. Each thread leaves
 * its accumulators for the same thread of the next block, so no barrier is needed. */
#include "lower/main_loop.h"

/* A probe always has the code, so that a tile that cannot be relayed shares it with those that can.
 */
bool may_relay(const Lowering *l) {
    if (l->body->is_probe) return has_legs(l->plan);
    EACH (plan, l->body->plans)
        if (plan->work.baton_bytes) return true;
    return false;
}

Val can_relay(const Lowering *l) {
    return may_relay(l) ? greater(WORK(l, baton_bytes), 0) : VAL(0);
}

Val relay_param(const Lowering *l) {
    return param(l, (KernelParam){PARAM_RELAY, .formula = l->plan->loops.items[0]->k_blocks});
}

Val is_past_whole_waves(const Lowering *l, Val work) {
    if (!may_relay(l)) return VAL(0);
    return both(can_relay(l), binary(C_GE, work, member(relay_param(l), "waves", T_U32)));
}

Val hands_over(const Consumer *c) {
    Lowering *l = c->l;
    if (!may_relay(l)) return VAL(0);
    const Val end =
        add(member(c->work.leg, "first_k", T_U32), member(c->work.leg, "k_blocks", T_U32));
    return let(l->b, "hands_over", less(end, count_all_k_blocks(l, l->plan->loops.items[0])));
}

static Val locate_baton(const Consumer *c, bool is_taken) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    return let(b, "baton",
               apply(b, P_evt_baton_of, address_of(relay_param(l)), l->tiling,
                     outside(b, "blockIdx.x", T_U32), c->warp, c->lane, truth(b, is_taken)));
}

/* After the marks. */
static Val place_in_baton(Val baton, Val words) {
    return add(baton, mul(WARP_THREADS / FOUR, add(words, FOUR)));
}

static void load_four(const Consumer *c, Four four, const Val *baton) {
    Builder *b = c->l->b;
    const Val loaded = let_typed(b, "evt_bytes16", "four",
                                 apply(b, P_EVT_LOAD, place_in_baton(*baton, four.words_before)));
    UNROLLED_FOR (b, j, FOUR)
        assign(b, element(four.row, add(four.first, j)), sum_in_word(b, four.kind, loaded, j));
}

static void store_four(const Consumer *c, Four four, const Val *baton) {
    const Val words = words_of_four(c->l, four);
    DO(c->l->b, P_EVT_STORE_CHUNK, place_in_baton(*baton, four.words_before), words, 1);
}

void take_baton(const Consumer *c) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    if (!may_relay(l)) return;
    IF (b, both(can_relay(l), greater(member(c->work.leg, "first_k", T_U32), 0))) {
        const Val baton = locate_baton(c, true);
        DO(b, P_await_mark, baton, member(relay_param(l), "mark", T_U64));
        because(b, "this leg goes on from the accumulators that another cluster has left");
        visit_fours(c, load_four, &baton);
    }
    pin_accumulators(c); /* ptxas needs this and the one after the zeros, or it serialises */
}

void pass_baton(const Consumer *c, Val hands) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    IF (b, both(can_relay(l), hands)) {
        const Val baton = locate_baton(c, false);
        visit_fours(c, store_four, &baton);
        DO(b, P_post_mark, baton, member(relay_param(l), "mark", T_U64));
        because(b, "another cluster will go on from these accumulators");
        skip_trip(b);
    }
}
