/* Hopper's main loop: wgmma on each stage, as the producer fills it. */
#include "lower/elements.h"
#include "lower/ring.h"
#include "target/sm90/sm90.h"

typedef struct {
    const Consumer *c;
    const MainLoop *loop;
    Val cols; /* of an elastic tile, once nvcc knows them */
    Cursor cursor;
    Val stage, tiles[AXIS_COUNT];
    Val *metadata; /* by the Node.id of a sparse operand: a word for each slab and slice */
    Val partial[KIND_COUNT]; /* by Kind: all promoted products take turns in these */
    Scales scales;
    Val *fragments; /* by the Node.id of a decoded product: two batches of them */
} Issuer;

/* ---- One wgmma ---- */

Val describe_operand(const Lowering *l, const MainLoop *loop, const Transfer *operand, Val tile,
                     Val slab, Val slice) {
    const Val line_bytes = LAYOUT(l, operand, line_bytes);
    const Place corner =
        operand->transposed
            ? (Place){mul(quot(WIDEST_SWIZZLE, line_bytes), slab), mul(loop->slice, slice)}
            : (Place){.line = mul(SLAB_ROWS, slab), mul(slice_bytes(loop, operand), slice)};
    /* Only a transposed operand has wgmma cross from one panel to the next. */
    const Val descriptor =
        apply(l->b, P_descriptor, tile,
              add(operand_offset(l, operand), corner_offset(l, operand, corner)), line_bytes,
              corner_offset(l, operand, (Place){.panel = VAL(operand->transposed)}));
    const char *name = loop->multiplications.count > 1 ? view_name(l->b->arena, operand->access)
                                                       : operand->access->tensor->name;
    return let_once(l->b, format(l->b->arena, "%s_desc", name), within(descriptor, operand->slots));
}

static Val partial_sums(const Issuer *s, const Multiplication *multiplication) {
    return s->partial[partial_kind(multiplication)];
}

static void declare_partial_sums(Issuer *s) {
    const Lowering *l = s->c->l;
    EACH (multiplication, s->loop->multiplications) {
        const Kind kind = partial_kind(multiplication);
        if (!multiplication->promoted || s->partial[kind].expr) continue;
        s->partial[kind] =
            ARRAY(l->b, kind_type(kind), "partial", values_per_thread(l->named.tile[AXIS_COLS]));
        initialise(l->b, list(l->b, 0));
    }
}

static Val batch_length(const Issuer *s) {
    const Lowering *l = s->c->l;
    return tuned(l, s->loop, loop_name(l, s->loop, "batch_slices"),
                 slices_per_batch(l->plan, s->loop),
                 "that are decoded while as many are multiplied");
}

static Val fragment_number(const Issuer *s, Val slice, Val slab) {
    return add(mul(s->c->l->named.slabs, rem(slice, mul(2, batch_length(s)))), slab);
}

static void declare_fragments(const Issuer *s) {
    const Lowering *l = s->c->l;
    EACH (multiplication, s->loop->multiplications) {
        const Node *product = multiplication->products.items[0];
        s->fragments[product->id] =
            ARRAY(l->b, T_U32,
                  format(l->b->arena, "%s_fragments", view_name(l->b->arena, product->args[1])),
                  plain(mul(mul(2, batch_length(s)), l->named.slabs)), FRAGMENT_REGISTERS);
    }
}

/* `keep` is 0 where a partial sum starts afresh. */
static void issue(const Issuer *s, const Multiplication *multiplication, Val slab, Val slice,
                  Val keep) {
    const Lowering *l = s->c->l;
    const Transfer *rows = multiplication->operands[AXIS_ROWS],
                   *cols = multiplication->operands[AXIS_COLS];
    const Accumulator *accumulator = multiplication->accumulator;
    Val args[5] = {multiplication->promoted
                       ? partial_sums(s, multiplication)
                       : add(slab_of_accumulators(s->c->accumulators, accumulator, slab),
                             accumulator_start(l, accumulator))};
    int count = 1;
    args[count++] = s->loop->decodes
                        ? element(s->fragments[multiplication->products.items[0]->id],
                                  fragment_number(s, slice, slab))
                        : describe_operand(l, s->loop, rows, s->tiles[AXIS_ROWS],
                                           add(slabs_above(l, s->c->group), slab), slice);
    args[count++] = describe_operand(l, s->loop, cols, s->tiles[AXIS_COLS], VAL(0), slice);
    const bool sparse = rows->access->tensor->sparse;
    if (sparse) args[count++] = element(element(s->metadata[rows->access->id], slab), slice);
    if (multiplication->promoted) args[count++] = keep;
    WgmmaForm form = {0,
                      operand_dtype(s->loop->decodes ? cols : rows),
                      operand_dtype(cols),
                      rows->transposed,
                      cols->transposed,
                      sparse,
                      multiplication->promoted,
                      s->loop->decodes};
    if (l->plan->is_elastic) {
        args[count++] = s->cols;
        perform(l->b, apply_primitive(l->b, wgmma_primitive(l->b->arena, form), args, count));
        return;
    }
    const Val width = mul(multiplication->products.count, l->named.tile[AXIS_COLS]);
    const PerConfig widths = cases_of(l->b, width, 8);
    for (int i = 0; i < widths.count; i++) {
        form.cols = (int)widths.items[i];
        IF (l->b, equal(width, form.cols))
            perform(l->b, apply_primitive(l->b, wgmma_primitive(l->b->arena, form), args, count));
    }
}

/* ---- One K block ---- */

static void read_metadata(Issuer *s, const Transfer *metadata) {
    enum { SLICE_METADATA_BYTES = 8 };
    const Consumer *c = s->c;
    const Lowering *l = c->l;
    Builder *b = l->b;
    comment(b, "Of each four lanes, the odd ones speak for the row 8 below, and the last two for a "
               "slice's second half.");
    const char *name =
        format(b->arena, "%s%s", view_name(b->arena, metadata->access), transfer_suffix(metadata));
    const Val words = ARRAY(b, T_U32, name, l->named.slabs, count_slices(l, s->loop));
    UNROLLED_FOR (b, slab, l->named.slabs) {
        const Val row =
            let_once(b, "row",
                     add(first_row_of_subtile(l, c->warp, slab), row_of(c->lane, rem(c->lane, 2))));
        const Place own = {.line = row, mul(4, rem(quot(c->lane, 2), 2))};
        const Val start = let(b, format(b->arena, "%s_at", name),
                              add(add(add(s->tiles[AXIS_ROWS], operand_offset(l, metadata)),
                                      corner_offset(l, metadata, (Place){.line = own.line})),
                                  own.byte));
        UNROLLED_FOR (b, slice, count_slices(l, s->loop)) {
            const Place corner = {.byte = mul(SLICE_METADATA_BYTES, slice)};
            LET(b, stored, load_shared(b, T_U32, add(start, corner_offset(l, metadata, corner))));
            assign(b, element(element(words, slab), slice), apply(b, P_distinct_places, stored));
        }
    }
    pin(b, words);
    s->metadata[metadata->access->id] = words;
}

/* Whether wgmma and a promotion both add to one accumulator. */
static bool shares_accumulators(const MainLoop *loop) {
    EACH (direct, loop->multiplications)
        EACH (promoted, loop->multiplications)
            if (!direct->promoted && promoted->promoted &&
                direct->accumulator == promoted->accumulator)
                return true;
    return false;
}

static void issue_unpromoted(const Issuer *s, Val first, Val count) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    if (count_promoted(s->loop) == s->loop->multiplications.count) return;
    if (shares_accumulators(s->loop)) pin_accumulators(s->c);
    DO0(b, P_wgmma_fence);
    UNROLLED_FOR (b, slice, count)
        UNROLLED_FOR (b, slab, l->named.slabs)
            EACH (multiplication, s->loop->multiplications)
                if (!multiplication->promoted)
                    issue(s, multiplication, slab, add(first, slice), VAL(1));
    DO0(b, P_wgmma_commit);
}

/* A K block ends with at most its last batch running, so the first need not wait. */
static void issue_decoded(const Issuer *s, Val k) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    const Val length = batch_length(s);
    FOR_STEP (b, first, 0, plain(count_slices(l, s->loop)), length, UNROLL_ALWAYS) {
        IF (b, greater(first, 0)) {
            DO(b, P_wgmma_wait, 1);
            because(
                b,
                "the batch before the last still reads the registers that are about to be filled");
        }
        LET(b, offset, fragment_number(s, first, VAL(0)));
        decode_slices(&s->scales, (Slices){k, s->stage, first, length, s->fragments, offset});
        UNROLLED_FOR (b, i, mul(length, l->named.slabs))
            EACH (multiplication, s->loop->multiplications)
                DO(b, P_EVT_PIN,
                   element(s->fragments[multiplication->products.items[0]->id], add(offset, i)));
        issue_unpromoted(s, first, length);
    }
}

/* Where each K block must finish before the next, it awaits the next one's operands meanwhile. */
static bool looks_ahead(const Plan *plan, const MainLoop *loop) {
    return plan->stages > 1 && (has_companions(loop) || count_promoted(loop));
}

/* The cursor is at that K block. */
static void await_k_block(const Issuer *s, Val k) {
    Lowering *l = s->c->l;
    IF (l->b, less(k, count_k_blocks(l, s->loop, s->c->work.tile))) wait_until_full(l, s->cursor);
}

static void await_partial_sum(const Issuer *s, const Multiplication *multiplication,
                              const char *remark) {
    Builder *b = s->c->l->b;
    DO(b, P_wgmma_wait, 0);
    because(b, "their partial sum is about to be read");
    if (remark) note(b, "%s", remark);
    pin(b, partial_sums(s, multiplication));
    if (shares_accumulators(s->loop)) pin_accumulators(s->c);
}

/* The stage is released before the last partial sum is added up. */
static void issue_promoted(const Issuer *s, const Multiplication *multiplication, Val k,
                           int number) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    const Val length = slices_per_promotion(l, s->loop), slices = plain(count_slices(l, s->loop));
    FOR_STEP (b, first, 0, slices, length, UNROLL_ALWAYS) {
        UNROLLED_FOR (b, slab, l->named.slabs) {
            DO0(b, P_wgmma_fence);
            UNROLLED_FOR (b, slice, length)
                issue(s, multiplication, slab, add(first, slice), less(0, slice));
            DO0(b, P_wgmma_commit);
            IF (b, number == 0 ? both(equal(first, 0), equal(slab, 0)) : VAL(0))
                advance_scales(&s->scales, k);
            const Promotion promotion = {&s->scales,
                                         multiplication,
                                         partial_sums(s, multiplication),
                                         k,
                                         mul(s->loop->slice, first),
                                         slab};
            prepare_promotion(&promotion);
            const Val is_last =
                number < count_promoted(s->loop) - 1
                    ? VAL(0)
                    : both(equal(first, sub(slices, length)), equal(slab, sub(l->named.slabs, 1)));
            if (looks_ahead(l->plan, s->loop))
                IF (b, is_last) await_k_block(s, add(k, 1));
            /* A branch costs nothing here, but after the wait it would keep the tensor cores idle.
             */
            IF (b, has_odd_factors(&promotion)) {
                await_partial_sum(s, multiplication, "rare");
                promote_oddly(&promotion);
            }
            await_partial_sum(s, multiplication, NULL);
            IF (b, is_last) release_stage(l, s->stage, s->c->lane);
            promote(&promotion);
        }
    }
}

static bool is_or_follows_promoted(const Plan *plan, const MainLoop *loop) {
    EACH (earlier, plan->loops) {
        if (count_promoted(earlier)) return true;
        if (earlier == loop) break;
    }
    return false;
}

/* With a second stage to work on, the tensor cores need never wait for a K block to finish. But a
 * running wgmma keeps reading its metadata's register, and partial sums must be read. After those,
 * ptxas may move the accumulators where a K block could be running, and then serialises every
 * wgmma. */
static bool overlaps_k_blocks(const Plan *plan, const MainLoop *loop) {
    return plan->stages > 1 && !has_companions(loop) && !is_or_follows_promoted(plan, loop);
}

static void finish_k_block(const Issuer *s, Val k) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    int promoted = 0;
    if (overlaps_k_blocks(l->plan, s->loop)) {
        comment(
            b,
            "While this K block runs, the one before it finishes, and its stage can be refilled.");
        DO(b, P_wgmma_wait, 1);
        because(b, "the K block before this one is about to give its stage back");
        IF (b, greater(k, 0)) release_stage(l, stage_before(l, s->cursor.stage), s->c->lane);
    } else if (!count_promoted(s->loop)) {
        if (looks_ahead(l->plan, s->loop)) await_k_block(s, add(k, 1));
        DO(b, P_wgmma_wait, 0);
        because(b, "the stage that they read is about to be given back");
        release_stage(l, s->stage, s->c->lane);
    }
    EACH (multiplication, s->loop->multiplications)
        if (multiplication->promoted) issue_promoted(s, multiplication, k, promoted++);
}

/* ---- All K blocks ---- */

/* The block's count of K blocks when the work tile reaches a main loop. */
static Val position_at(const Consumer *c, const MainLoop *end) {
    Val all = VAL(0), earlier = VAL(0);
    EACH (loop, c->l->plan->loops) {
        if (loop == end) earlier = all;
        all = add(all, count_k_blocks(c->l, loop, c->work.tile));
    }
    const Val before = c->work.k_blocks_before;
    return add(before.expr ? before : mul(c->work.number, all), earlier);
}

static Cursor first_stage(const Consumer *c, const MainLoop *loop) {
    comment(c->l->b, "%s", quote_products(c->l, loop));
    return cursor_at(c->l, loop_name(c->l, loop, ""),
                     let(c->l->b, loop_name(c->l, loop, "first_position"), position_at(c, loop)));
}

static void run_k_block(Issuer *s, Val k) {
    Lowering *l = s->c->l;
    Builder *b = l->b;
    const MainLoop *loop = s->loop;
    const bool early = looks_ahead(l->plan, loop);
    s->stage = early ? let_typed(b, T_U32, "in_hand", s->cursor.stage) : s->cursor.stage;
    if (early)
        advance_cursor(l, s->cursor);
    else
        wait_until_full(l, s->cursor);
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        s->tiles[side] =
            let(b,
                format(b->arena, "%s_tile",
                       loop->multiplications.items[0]->operands[side]->access->tensor->name),
                part_of(l, l->plan->shared.rings[side], s->stage));
    EACH (operand, loop->operands)
        EACH (companion, operand->companions) read_metadata(s, companion);
    if (loop->decodes)
        issue_decoded(s, k);
    else
        issue_unpromoted(s, VAL(0), count_slices(l, loop));
    if (has_companions(loop) || loop->decodes) {
        DO0(b, P_sync_warp);
        note(b, "one lane releases the %s that all have read",
             loop->decodes ? "weights" : "metadata");
    }
    finish_k_block(s, k);
    if (!early) advance_cursor(l, s->cursor);
}

/* While the tensor cores work, a warp gets to issue little more than a promotion's additions. So
 * the K blocks that share a fetch of factors are unrolled, and need no tests of which they are. */
static void run_loop(const Consumer *c, const MainLoop *loop, Cursor cursor, Val cols) {
    Lowering *l = c->l;
    Builder *b = l->b;
    Issuer s = {
        c,          loop, cols, cursor, .metadata = per_node(l), .scales = start_scales(c, loop),
        per_node(l)};
    if (loop->decodes) declare_fragments(&s);
    declare_partial_sums(&s);
    if (looks_ahead(l->plan, loop)) await_k_block(&s, VAL(0));
    const Val count = count_k_blocks(l, loop, c->work.tile);
    const Val together = s.scales.factored.count ? k_blocks_per_fetch(&s.scales) : VAL(1);
    FOR_STEP (b, k, 0, count, together, UNROLL_NEVER)
        UNROLLED_FOR (b, ahead, together) {
            IF (b, both(greater(ahead, 0), binary(C_GE, add(k, ahead), count))) leave_loop(b);
            run_k_block(&s, add(k, ahead));
        }
}

void define_elastic_loop(Lowering *l) {
    Builder *b = l->b;
    const MainLoop *loop = l->plan->loops.items[0];
    l->made->multiply = begin_device_function(
        l, T_U32, "multiply",
        "The main loop, which returns the next stage. A wgmma has its width in its name, so nvcc "
        "makes a copy of this for each `cols`. They all use the first of the same accumulators.");
    Consumer c = {l, .accumulators = accumulator_parameters(l)};
    c.work.tile = parameter(b, l->made->tile_type->name, "tile");
    Cursor cursor = {parameter(b, T_U32, "stage")};
    cursor.parity = parameter(b, T_U32, "parity");
    c.group = parameter(b, T_U32, "group");
    c.lane = parameter(b, T_U32, "lane");
    const Val cols = parameter(b, T_INT, "cols");
    FOR_NODES (b, loop_products(b->arena, loop)) run_loop(&c, loop, cursor, cols);
    IF (b, is_pingpong(l)) announce_issued(l, c.group, c.lane);
    IF (b, both(can_relay(l), greater(WORK(l, least_cols), 0))) {
        DO(b, P_wgmma_wait, 0);
        because(b, "ptxas would otherwise serialise those that go on from a baton");
        note(b, "or ptxas would serialise");
    }
    give_back(b, cursor.stage);
}

static void run_elastic_loop(const Consumer *c, Cursor cursor) {
    const Lowering *l = c->l;
    const Val *sums = c->accumulators.of, width = outside(l->b, "evt_width", T_INT);
    const Val call = CALL(l, l->made->multiply, sums[KIND_FLOAT], sums[KIND_LONG], sums[KIND_INT],
                          c->work.tile, cursor.stage, cursor.parity, c->group, c->lane, width);
    DO(l->b, P_EVT_WITH_WIDTH, cursor.stage, l->named.tile[AXIS_COLS], WORK(l, least_cols),
       l->named.room[AXIS_COLS], call);
}

/* `next` is the main loop that follows, or NULL. */
static void finish_loop(const Consumer *c, const MainLoop *loop, const MainLoop *next) {
    Lowering *l = c->l;
    if (overlaps_k_blocks(l->plan, loop)) {
        DO(l->b, P_wgmma_wait, 0);
        because(l->b, "the last stage is about to be given back, and the accumulators to be read");
        IF (l->b, greater(count_k_blocks(l, loop, c->work.tile), 0))
            release_stage(l, stage_before(l, c->next_stage), c->lane);
    }
    if (!next || count_promoted(loop) || count_promoted(next)) pin_accumulators(c);
}

static void await_turn(const Consumer *c) {
    const Lowering *l = c->l;
    if (is_known(is_pingpong(l), 0)) return;
    const Ring issued = issued_ring(l);
    const Val before = sub(c->work.number, 1);
    comment(l->b, "The tensor cores are the other warpgroup's until it has issued its last wgmma.");
    IF (l->b, both(is_pingpong(l), greater(c->work.number, 0)))
        ring_wait(l, issued, ring_slot(issued, before), before);
}

/* ptxas must see that a wgmma follows a baton. A sum is empty in all of a block's tiles or in none,
 * so no other warpgroup then waits for its turn. */
static void run_in_turn(const Consumer *c, const MainLoop *loop, Cursor cursor) {
    Lowering *l = c->l;
    Builder *b = l->b;
    IF (b, may_relay(l) ? greater(count_k_blocks(l, loop, c->work.tile), 0) : VAL(1)) {
        take_baton(c);
        if (loop == l->plan->loops.items[0]) await_turn(c);
        if (l->plan->is_elastic)
            run_elastic_loop(c, cursor);
        else
            run_loop(c, loop, cursor, VAL(0));
        if (!l->plan->is_elastic && loop == LAST(l->plan->loops))
            IF (b, is_pingpong(l)) announce_issued(l, c->group, c->lane);
    }
}

void multiply_by_wgmma(Consumer *c) {
    const Lowering *l = c->l;
    const MainLoop *previous = NULL;
    EACH (loop, l->plan->loops) {
        if (previous) finish_loop(c, previous, loop);
        FOR_NODES (l->b, loop_products(l->b->arena, loop)) {
            const Cursor cursor = first_stage(c, loop);
            run_in_turn(c, loop, cursor);
            c->next_stage = cursor.stage;
        }
        previous = loop;
    }
}

void finish_wgmma(const Consumer *c) {
    finish_loop(c, LAST(c->l->plan->loops), NULL);
}
