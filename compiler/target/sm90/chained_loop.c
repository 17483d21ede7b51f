/* Hopper's loop for chained products. A warpgroup starts one K block's inner products together with
 * the outer one of the K block before, and computes the link while the others multiply. They fall
 * out of step by themselves: a barrier to make them take turns costs 2% to 6%. */
#include "lower/chain/chain.h"
#include "lower/ring.h"
#include "target/sm90/sm90.h"

typedef struct {
    const Consumer *c;
    const MainLoop *loop;
    Cursor cursor;
    Val k_blocks, rows_slot, fragments;
} Chainer;

static Val take_stage(const Chainer *h, const char *name) {
    const Lowering *l = h->c->l;
    const Val stage = let_typed(l->b, T_U32, name, h->cursor.stage);
    wait_until_full(l, h->cursor);
    advance_cursor(l, h->cursor);
    return stage;
}

static void issue_inner(const Chainer *h, Link link, Val stage) {
    const Lowering *l = h->c->l;
    Builder *b = l->b;
    const Val slots[AXIS_COUNT] = {h->rows_slot, stage};
    DO0(b, P_wgmma_fence);
    for (int i = 0; i < h->loop->inner.count; i++) {
        const MainLoop *inner = h->loop->inner.items[i];
        const Multiplication *multiplication = inner->multiplications.items[0];
        Transfer const *const *operands = multiplication->operands;
        const WgmmaForm form = {h->loop->tile,
                                operand_dtype(operands[AXIS_ROWS]),
                                operand_dtype(operands[AXIS_COLS]),
                                operands[AXIS_ROWS]->transposed,
                                operands[AXIS_COLS]->transposed,
                                .may_overwrite = true};
        UNROLLED_FOR (b, slice, ceil_div(inner->dim->fixed, inner->slice)) {
            Val args[] = {element(link.scores, i), VAL(0), VAL(0), less(0, slice)};
            for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
                args[1 + side] = describe_operand(
                    l, inner, operands[side], part_of(l, operands[side]->slots, slots[side]),
                    side == AXIS_ROWS ? slabs_above(l, h->c->group) : VAL(0), slice);
            FOR_NODES (b, multiplication->products)
                perform(b, apply_primitive(b, wgmma_primitive(b->arena, form), args, COUNT(args)));
        }
    }
    DO0(b, P_wgmma_commit);
}

static void issue_outer(const Chainer *h, Val stage) {
    const Lowering *l = h->c->l;
    Builder *b = l->b;
    const Multiplication *multiplication = h->loop->multiplications.items[0];
    const Transfer *operand = multiplication->operands[AXIS_COLS];
    const WgmmaForm form = {tile_cols(l->tile), operand_dtype(operand), operand_dtype(operand),
                            .transposed_b = operand->transposed, .a_in_registers = true};
    UNROLLED_FOR (b, slice, count_slices(l, h->loop)) {
        const Val args[] = {element(h->c->accumulators.of[KIND_FLOAT], 0),
                            element(h->fragments, slice),
                            describe_operand(l, h->loop, operand, part_of(l, operand->slots, stage),
                                             VAL(0), slice)};
        FOR_NODES (b, multiplication->products)
            perform(b, apply_primitive(b, wgmma_primitive(b->arena, form), args, COUNT(args)));
    }
    DO0(b, P_wgmma_commit);
}

static void release_rows(const Chainer *h) {
    const Lowering *l = h->c->l;
    IF (l->b, apply0(l->b, P_elect_one))
        DO(l->b, P_mbar_arrive, part_of(l, l->plan->shared.resident_empty, h->rows_slot));
}

static void finish_inner(const Chainer *h, Link link, Val stage, Val k, int pending) {
    const Lowering *l = h->c->l;
    Builder *b = l->b;
    DO(b, P_wgmma_wait, pending);
    because(b, "the scores are about to be read");
    pin(b, link.scores);
    release_stage(l, stage, h->c->lane);
    IF (b, equal(add(k, 1), h->k_blocks)) release_rows(h);
    compute_link(h->c, link, k);
}

static void finish_outer(const Chainer *h, Val stage) {
    const Lowering *l = h->c->l;
    DO(l->b, P_wgmma_wait, 0);
    because(l->b, "the accumulators are about to be read, and the fragments to be replaced");
    pin_accumulators(h->c);
    release_stage(l, stage, h->c->lane);
}

static void hand_over(const Chainer *h, Link link) {
    pack_terms(h->c->l, link, h->fragments);
    pin(h->c->l->b, h->fragments);
}

static void run_first_k_block(const Chainer *h) {
    const Link link = declare_link(h->c->l);
    const Val stage = take_stage(h, "inner_stage");
    issue_inner(h, link, stage);
    finish_inner(h, link, stage, VAL(0), 0);
    hand_over(h, link);
}

static void run_later_k_block(const Chainer *h, Val k) {
    Builder *b = h->c->l->b;
    const Link link = declare_link(h->c->l);
    const Val inner_stage = take_stage(h, "inner_stage");
    const Val outer_stage = take_stage(h, "outer_stage");
    issue_inner(h, link, inner_stage);
    issue_outer(h, outer_stage);
    comment(b, "The second matmul of the K block before runs on during this one's link.");
    finish_inner(h, link, inner_stage, k, 1);
    pin(b, link.terms);
    note(b, "or nvcc might leave the link until after the wait");
    finish_outer(h, outer_stage);
    if (rescale_accumulators(h->c, link)) pin_accumulators(h->c);
    hand_over(h, link);
}

void multiply_chain_by_wgmma(Consumer *c) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const Ring rows = resident_ring(l, l->plan->shared.resident_full);
    Chainer h = {c, l->plan->loops.items[0]};
    comment(b, "%s", quote_products(l, h.loop));
    h.cursor = cursor_at(l, "", mul(2, c->work.k_blocks_before));
    h.k_blocks = count_k_blocks(l, h.loop, c->work.tile);
    h.rows_slot = let(b, "rows_slot", ring_slot(rows, c->work.number));
    ring_wait(l, rows, h.rows_slot, c->work.number);
    IF (b, greater(h.k_blocks, 0)) {
        h.fragments =
            ARRAY(b, T_U32, "fragments", plain(count_slices(l, h.loop)), FRAGMENT_REGISTERS);
        SCOPE (b) run_first_k_block(&h);
        FOR_STEP (b, k, 1, h.k_blocks, 1, UNROLL_NEVER) run_later_k_block(&h, k);
        const Val stage = take_stage(&h, "last_stage");
        DO0(b, P_wgmma_fence);
        issue_outer(&h, stage);
        finish_outer(&h, stage);
    }
    ELSE (b) release_rows(&h);
    finish_carried(c);
}
