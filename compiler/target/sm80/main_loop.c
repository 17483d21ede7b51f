/* sm_80's main loop. Every thread copies operands into a stage some K blocks ahead, and every warp
 * multiplies its own rows with mma. Its accumulators lie in the registers just as wgmma would leave
 * them. */
#include "lower/elements.h"
#include "target/sm80/sm80.h"

typedef struct {
    const Consumer *c;
    const MainLoop *loop;
    Val *now, *next; /* by the Node.id of an operand, or of a decoded product: its fragments for
                        this slice and the next */
    Val *partial;    /* by that of a promoted product */
    Scales scales;
} Multiplier;

/* ---- Fragments ---- */

/* ldmatrix reads four quarters of 16 rows by one slice. mma wants the rows' operand down and then
 * along the sum, and the columns' the other way round. */
typedef struct {
    Val lower, later, line;
} Quarter;

static Quarter quarter_of(Val lane, const Transfer *operand) {
    const Val odd = rem(quot(lane, 8), 2), high = quot(lane, 16);
    return operand->side == AXIS_ROWS ? (Quarter){odd, high, rem(lane, 8)}
                                      : (Quarter){high, odd, rem(lane, 8)};
}

/* Where a warp's first fragment starts, and the rows from each to the next. */
static Val first_row(const Consumer *c, const Transfer *operand) {
    return operand->side == AXIS_ROWS ? first_row_of_subtile(c->l, c->warp, VAL(0)) : VAL(0);
}

static int fragment_pitch(const Transfer *operand) {
    return operand->side == AXIS_ROWS ? SLAB_ROWS : BLOCK_COLS;
}

/* The swizzle is an exclusive or, so one more takes an address from slice to slice. All else is
 * then a constant, which ldmatrix adds for nothing. */
static Val line_along_sum(const Consumer *c, const Transfer *operand, Val tile, Val slice) {
    Builder *b = c->l->b;
    const Quarter q = quarter_of(c->lane, operand);
    const int slices = operand->layout.line_bytes / SLICE_BYTES;
    const Val row = add(first_row(c, operand), add(mul(8, q.lower), q.line));
    LET(b, own, add(tile, swizzled_offset(c->l, operand, (Place){.line = row, mul(16, q.later)})));
    const Val in_panel =
        within(binary(C_XOR, own, mul(SLICE_BYTES, rem(slice, slices))), own.expr->buffer);
    const Place corner = {operand->layout.panels > 1 ? quot(slice, slices) : VAL(0)};
    return let(b, "line", add(in_panel, corner_offset(c->l, operand, corner)));
}

static Val transposed_line(const Multiplier *m, const Transfer *operand, Val tile, Val row,
                           Val slice) {
    const Lowering *l = m->c->l;
    const Quarter q = quarter_of(m->c->lane, operand);
    const int line_bytes = operand->layout.line_bytes;
    LET(l->b, byte, mul(2, add(row, mul(8, q.lower))));
    const Place corner = {quot(byte, line_bytes), mul(m->loop->slice, slice)};
    const Place inner = {.line = add(mul(8, q.later), q.line), rem(byte, line_bytes)};
    return add(tile, layout_offset(l, operand, corner, inner));
}

/* A fragment is 16 rows: one for each of the warp's slabs, or all across the tile. */
static Val count_fragments(const Lowering *l, const Transfer *operand) {
    if (operand->side == AXIS_ROWS) return l->named.slabs;
    return VAL(ceil_div(tile_cols(l->tile), BLOCK_COLS));
}

static Val declare_fragments(const Lowering *l, const Transfer *operand, const char *suffix) {
    const char *name =
        format(l->b->arena, "%s_%s", view_name(l->b->arena, operand->access), suffix);
    return ARRAY(l->b, T_U32, name, count_fragments(l, operand), FRAGMENT_REGISTERS);
}

static void load_fragments(const Multiplier *m, const Transfer *operand, Val k, Val slice) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const Val stage = part_of(l, operand->slots, rem(k, l->named.stages));
    const Val tile = let(b, format(b->arena, "%s_tile", operand->access->tensor->name),
                         add(stage, operand_offset(l, operand)));
    const Val start =
        operand->transposed ? first_row(m->c, operand) : line_along_sum(m->c, operand, tile, slice);
    UNROLLED_FOR (b, i, count_fragments(l, operand)) {
        const Val fragment = element(m->next[operand->access->id], i);
        if (operand->transposed)
            DO(b, P_ldmatrix_x4_trans, fragment,
               transposed_line(m, operand, tile, add(start, mul(fragment_pitch(operand), i)),
                               slice));
        else
            DO(b, P_ldmatrix_x4, fragment,
               add(start,
                   corner_offset(l, operand, (Place){.line = mul(fragment_pitch(operand), i)})));
    }
}

static bool is_decoded(const Multiplier *m, const Transfer *operand) {
    return m->loop->decodes && operand->side == AXIS_ROWS;
}

/* What an operand's fragments go by. Each product decodes for itself. */
static int key_of(const Multiplier *m, const Multiplication *multiplication, AxisId side) {
    const Transfer *operand = multiplication->operands[side];
    return (is_decoded(m, operand) ? multiplication->products.items[0] : operand->access)->id;
}

typedef void (*FragmentStep)(const Multiplier *m, const Transfer *operand, int key);

static void for_each_key(const Multiplier *m, FragmentStep step) {
    EACH (operand, m->loop->operands)
        if (!is_decoded(m, operand)) step(m, operand, operand->access->id);
    EACH (multiplication, m->loop->multiplications)
        if (m->loop->decodes)
            step(m, multiplication->operands[AXIS_ROWS], key_of(m, multiplication, AXIS_ROWS));
}

static void load_next_fragments(const Multiplier *m, Val k, Val slice) {
    EACH (operand, m->loop->operands)
        if (!is_decoded(m, operand)) load_fragments(m, operand, k, slice);
    if (m->loop->decodes)
        decode_slices(&m->scales,
                      (Slices){k, rem(k, m->c->l->named.stages), slice, VAL(1), m->next});
}

static void declare_next(const Multiplier *m, const Transfer *operand, int key) {
    m->next[key] = declare_fragments(m->c->l, operand, "next");
}

static void take_fragments(const Multiplier *m, const Transfer *operand, int key) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    m->now[key] = declare_fragments(l, operand, "now");
    UNROLLED_FOR (b, i, count_fragments(l, operand)) {
        UNROLLED_FOR (b, j, FRAGMENT_REGISTERS) {
            const Val bits = element(element(m->next[key], i), j);
            assign(b, element(element(m->now[key], i), j),
                   operand_dtype(operand) == EVT_TF32 ? apply(b, P_tf32_bits, bits) : bits);
        }
    }
}

/* ---- Products ---- */

static Val partial_of(const Multiplier *m, const Multiplication *multiplication) {
    return m->partial[multiplication->products.items[0]->id];
}

static void multiply_fragments(const Multiplier *m, const Multiplication *multiplication) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const Transfer *rows = multiplication->operands[AXIS_ROWS],
                   *cols = multiplication->operands[AXIS_COLS];
    const Primitive *mma =
        mma_primitive(b->arena, operand_dtype(m->loop->decodes ? cols : rows), operand_dtype(cols));
    const Accumulator *accumulator = multiplication->accumulator;
    UNROLLED_FOR (b, i, quot(l->named.tile[AXIS_COLS], MMA_COLS)) {
        UNROLLED_FOR (b, slab, l->named.slabs) {
            const Val accumulators =
                multiplication->promoted
                    ? element(partial_of(m, multiplication), slab)
                    : add(slab_of_accumulators(m->c->accumulators, accumulator, slab),
                          accumulator_start(l, accumulator));
            const Val across =
                add(element(m->now[cols->access->id], quot(i, 2)), mul(2, rem(i, 2)));
            perform(b,
                    apply_primitive(
                        b, mma,
                        VALS(add(accumulators, mul(4, i)),
                             element(m->now[key_of(m, multiplication, AXIS_ROWS)], slab), across)));
        }
    }
}

static void declare_partial_sums(const Multiplier *m) {
    const Lowering *l = m->c->l;
    EACH (multiplication, m->loop->multiplications) {
        if (!multiplication->promoted) continue;
        m->partial[multiplication->products.items[0]->id] =
            ARRAY(l->b, kind_type(partial_kind(multiplication)), "partial", l->named.slabs,
                  values_per_thread(l->named.tile[AXIS_COLS]));
        initialise(l->b, list(l->b, list(l->b, 0)));
    }
}

/* ---- K blocks ---- */

static Function *define_fill(Lowering *l, const MainLoop *loop) {
    Builder *b = l->b;
    Function *function =
        begin_device_function(l, T_VOID, format(b->arena, "fill_stage_%s", loop->dim->name),
                              "Starts this thread's share of the copies for K block k. Past the "
                              "last K block, they bring zeros.");
    Filling filling = {parameter(b, l->made->tile_type->name, "tile")};
    filling.k = parameter(b, T_U32, "k");
    filling.thread = parameter(b, T_U32, "thread");
    filling.stage = let(b, "stage", rem(filling.k, l->named.stages));
    fill_operands(l, loop, filling);
    DO0(b, P_cp_async_commit);
    return function;
}

/* Until `landed` of the ring's stages are no longer on their way. */
static void await_k_block(const Lowering *l, int landed) {
    DO(l->b, P_cp_async_wait, sub(l->named.stages, landed));
    because(l->b, "the oldest stage is about to be read");
    DO0(l->b, P_sync_block);
    because(l->b, "each warp reads what other threads have copied, and a stage must not be "
                  "refilled while any warp still reads it");
}

/* Each slice's fragments are loaded while the one before is multiplied. So the barrier for the next
 * K block comes before this one's last slice, and a warp has work in hand when it leaves it. */
static void multiply_slice(const Multiplier *m, Val k, Val slice, Val refill) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const Val slices = count_slices(l, m->loop);
    for_each_key(m, take_fragments);

    IF (b, equal(slice, sub(slices, 1))) {
        await_k_block(l, 2);
        note(b, "the next K block has landed, and this one's stage is free");
    }
    load_next_fragments(m, add(k, quot(add(slice, 1), slices)), rem(add(slice, 1), slices));
    EACH (multiplication, m->loop->multiplications) multiply_fragments(m, multiplication);
    IF (b, equal(slice, sub(slices, 1))) perform(b, refill);
}

static void multiply_k_block(const Multiplier *m, Val k, Val refill) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const Val slices = plain(count_slices(l, m->loop));
    const Val length = count_promoted(m->loop) ? slices_per_promotion(l, m->loop) : slices;
    if (!m->loop->decodes) advance_scales(&m->scales, k);
    FOR_STEP (b, first, 0, slices, length, UNROLL_ALWAYS) {
        declare_partial_sums(m);
        FOR_STEP (b, slice, first, add(first, length), 1, UNROLL_ALWAYS)
            multiply_slice(m, k, slice, refill);
        EACH (multiplication, m->loop->multiplications)
            if (multiplication->promoted)
                UNROLLED_FOR (b, slab, l->named.slabs) {
                    const Promotion promotion = {&m->scales,
                                                 multiplication,
                                                 element(partial_of(m, multiplication), slab),
                                                 k,
                                                 mul(m->loop->slice, first),
                                                 slab};
                    prepare_promotion(&promotion);
                    IF (b, has_odd_factors(&promotion)) promote_oddly(&promotion);
                    promote(&promotion);
                }
    }
}

static void run_loop(const Consumer *c, const MainLoop *loop, Function *fill, Val thread) {
    Lowering *l = c->l;
    Builder *b = l->b;

    comment(b, "%s", quote_products(l, loop));
    DO0(b, P_sync_block);
    note(b, "every warp has finished with the ring");
    because(b, "a slower warp may still be using the shared memory that is about to be filled");
    IF (b, greater(count_k_blocks(l, loop, c->work.tile), 0)) {
        FOR_STEP (b, k, 0, l->named.stages, 1, UNROLL_NEVER)
            perform(b, CALL(l, fill, c->work.tile, k, thread));
        const Multiplier m = {c,           loop,        per_node(l),
                              per_node(l), per_node(l), start_scales(c, loop)};
        for_each_key(&m, declare_next);
        await_k_block(l, 1);
        load_next_fragments(&m, VAL(0), VAL(0));
        FOR_STEP (b, k, 0, count_k_blocks(l, loop, c->work.tile), 1, UNROLL_NEVER)
            multiply_k_block(&m, k, CALL(l, fill, c->work.tile, add(k, l->named.stages), thread));
        DO(b, P_cp_async_wait, 0);
        note(b, "the zeros must not land on what comes next");
    }
}

void multiply_by_mma(Consumer *c) {
    const Lowering *l = c->l;
    const Val thread = outside(l->b, "threadIdx.x", T_U32);
    for (int i = 0; i < l->plan->loops.count; i++)
        FOR_NODES (l->b, loop_products(l->b->arena, l->plan->loops.items[i]))
            run_loop(c, l->plan->loops.items[i], l->made->loads[i], thread);
}

void finish_mma(const Consumer *c) {
    if (!c->l->plan->epilogue.outputs.count ||
        !c->l->plan->epilogue.outputs.items[0]->slots->overlays)
        return;
    DO0(c->l->b, P_sync_block);
    note(c->l->b, "the outputs' subtiles now take the ring's place");
}

void define_stage_fills(Lowering *l) {
    l->made->loads = NEW(l->b->arena, Function *, (size_t)l->plan->loops.count);
    for (int i = 0; i < l->plan->loops.count; i++)
        l->made->loads[i] = define_fill(l, l->plan->loops.items[i]);
}

void run_all_warps(const Consumer *c, Function *consumer) {
    perform(c->l->b, CALL(c->l, consumer, c->warp, c->lane));
}
