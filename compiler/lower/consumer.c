/* The consumers' main loop: wgmma on each stage as it fills. */
#include "lower/lowering.h"

typedef struct {
    Lowering *l;
    Val warp, lane, group, job, acc;
    Val steps, first_step; /* of the job, through all phases */
} Consumer;

/* Where wgmma number `slice` of a step finds the operand's rows from 64 * `slab` on. */
static Val describe_operand(const Lowering *l, const Operand *operand, Val tiles, Val slab,
                            Val slice) {
    const int panel_bytes = operand->lines * operand->line_bytes;
    const int slices_per_line = operand->line_bytes / WGMMA_K_BYTES;
    const int slice_lines = WGMMA_K_BYTES / dtype_bytes(operand->load->tensor->dtype);
    Val offset;
    if (operand->transposed)
        offset = add(mul(panel_bytes, slab), mul(slice_lines * operand->line_bytes, slice));
    else if (operand->panels == 1)
        offset = add(mul(SLAB_ROWS * operand->line_bytes, slab), mul(WGMMA_K_BYTES, slice));
    else
        offset = add(add(mul(SLAB_ROWS * operand->line_bytes, slab),
                         mul(panel_bytes, quot(slice, slices_per_line))),
                     mul(WGMMA_K_BYTES, rem(slice, slices_per_line)));
    /* Only a transposed operand has wgmma cross from one panel to the next. */
    const Val descriptor = apply(l->b, "descriptor", tiles, add(operand->offset, offset),
                                 operand->line_bytes, operand->transposed ? panel_bytes : 0);
    return let(l->b, format(l->b->arena, "%s_desc", operand->load->tensor->name),
               within(descriptor, l->plan->rings[operand->side]));
}

static void issue_slice(const Consumer *c, const Multiplication *multiplication,
                        const Val tiles[AXIS_COUNT], Val slice) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    const Operand *rows = multiplication->operands[AXIS_ROWS],
                  *cols = multiplication->operands[AXIS_COLS];
    const Primitive *wgmma =
        wgmma_primitive(b->arena, (WgmmaForm){l->plan->axes[AXIS_COLS].tile * multiplication->count,
                                              rows->load->tensor->dtype, cols->load->tensor->dtype,
                                              rows->transposed, cols->transposed});
    const Val first_slab = groups_per_tile(l->plan) > 1 ? mul(c->group, l->slabs) : VAL(0);
    const Val cols_desc = describe_operand(l, cols, tiles[AXIS_COLS], VAL(0), slice);
    UNROLLED_FOR (b, slab, l->slabs) {
        const Val rows_desc =
            describe_operand(l, rows, tiles[AXIS_ROWS], add(first_slab, slab), slice);
        const Val sums = add(element(c->acc, slab), mul(multiplication->accumulator,
                                                        values_per_thread(l->tile[AXIS_COLS])));
        perform(b, apply_primitive(b, wgmma, VALS(sums, rows_desc, cols_desc)));
    }
}

static void issue_products(const Consumer *c, const Phase *phase, Val stage) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    const Multiplication *first = phase->multiplications.items[0];
    Val tiles[AXIS_COUNT];
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        tiles[side] = let(b, format(b->arena, "%s_tile", first->operands[side]->load->tensor->name),
                          part_of(l, l->plan->rings[side], stage));
    const int slice_length =
        WGMMA_K_BYTES / dtype_bytes(first->operands[AXIS_ROWS]->load->tensor->dtype);
    DO0(b, "wgmma_fence");
    UNROLLED_FOR (b, slice, quot(l->step_sizes[phase->dim->index], slice_length))
        EACH (multiplication, phase->multiplications) issue_slice(c, multiplication, tiles, slice);
    DO0(b, "wgmma_commit");
}

/* With a second stage to work on, the tensor cores need never wait for a step to finish. */
static bool overlaps_steps(const Plan *plan) {
    return plan->stages > 1;
}

/* `earlier` is the number of steps that the job's earlier phases took. */
static void main_loop(const Consumer *c, const Phase *phase, Val earlier) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const Ring ring = full_ring(l);
    FOR_STEP (b, k, 0, steps_of(l, phase), 1, UNROLL_NEVER) {
        LET(b, step, add(add(c->first_step, earlier), k));
        LET(b, stage, ring_slot(ring, step));
        ring_wait(l, ring, stage, step);
        issue_products(c, phase, stage);
        if (overlaps_steps(l->plan)) {
            comment(
                b,
                "While this step runs, the one before it finishes, and its stage can be refilled.");
            DO(b, "wgmma_wait", 1);
            IF (b, binary(C_GT, add(earlier, k), VAL(0)))
                release_stage(l, ring_slot(ring, sub(step, 1)), c->lane);
        } else {
            DO(b, "wgmma_wait", 0);
            release_stage(l, stage, c->lane);
        }
    }
}

static const char *quote_products(const Lowering *l, const Phase *phase) {
    Text text = {.arena = l->b->arena};
    int quoted = -1;
    EACH (product, phase->products) {
        if (product->span.begin != quoted)
            append(&text, "%s%s", text.length ? ", " : "",
                   source_quote(l->b->arena, l->source, product->span));
        quoted = product->span.begin;
    }
    return text_string(&text);
}

static void multiply(Consumer *c) {
    Lowering *l = c->l;
    Builder *b = l->b;
    c->first_step = let(b, "first_step", mul(c->job, c->steps));
    if (l->plan->pingpong) {
        const Ring issued = issued_ring(l);
        comment(b,
                "The tensor cores are the other warpgroup's until it has issued the job before.");
        IF (b, binary(C_GT, c->job, VAL(0)))
            ring_wait(l, issued, ring_slot(issued, sub(c->job, 1)), sub(c->job, 1));
    }
    Val earlier = VAL(0);
    EACH (phase, l->plan->phases) {
        comment(b, "%s", quote_products(l, phase));
        main_loop(c, phase, earlier);
        earlier = add(earlier, steps_of(l, phase));
    }
    if (l->plan->pingpong) announce_issued(l, c->job, c->lane);
}

static void finish_multiplying(const Consumer *c) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    paragraph(b);
    if (overlaps_steps(l->plan)) {
        DO(b, "wgmma_wait", 0);
        IF (b, binary(C_GT, c->steps, VAL(0)))
            release_stage(l, ring_slot(full_ring(l), sub(add(c->first_step, c->steps), 1)),
                          c->lane);
    }
    DO(b, "EVT_PIN", c->acc);
}

static void do_job(Consumer *c, Function *epilogue) {
    Lowering *l = c->l;
    Builder *b = l->b;
    LET(b, tile, CALL(l, l->locate_tile, c->job));
    c->acc = ARRAY(b, T_FLOAT, "acc", l->slabs, accumulators_per_slab(l));
    initialise(b, list(b, list(b, 0)));
    DO(b, "EVT_PIN", c->acc);

    LET(b, thread, add(mul(WARP_THREADS, rem(c->warp, GROUP_WARPS)), c->lane));
    if (l->plan->inputs.count || l->plan->vectors.count)
        comment(b, "Ask now for what the epilogue will read.");
    request_inputs(l, tile, c->warp, c->job);
    const Val *vectors = load_vectors(l, tile, thread);
    multiply(c);
    share_vectors(l, vectors, c->group, thread);
    finish_multiplying(c);
    perform(b, CALL(l, epilogue, c->acc, tile, c->job, c->warp, c->lane));
}

static const char *describe_teamwork(const Plan *plan) {
    if (plan->pingpong)
        return "The two warpgroups take the block's jobs in turn, so that one's epilogue runs "
               "while the other multiplies.";
    return plan->consumers > 1 ? "The warpgroups work on the same tile, each on its own rows."
                               : "One warpgroup does all of the block's jobs.";
}

Function *define_consumer(Lowering *l, Function *epilogue) {
    Builder *b = l->b;
    const bool pingpong = l->plan->pingpong;
    Function *function = begin_device_function(l, T_VOID, "consume", describe_teamwork(l->plan));
    const Val jobs = parameter(b, T_U32, "jobs");
    Consumer c = {l, .warp = parameter(b, T_U32, "warp")};
    c.lane = parameter(b, T_U32, "lane");
    c.group = let(b, "group", quot(c.warp, GROUP_WARPS));
    EACH (phase, l->plan->phases) c.steps = add(c.steps, steps_of(l, phase));
    FOR_STEP (b, job, pingpong ? c.group : VAL(0), jobs, pingpong ? l->consumers : VAL(1),
              UNROLL_OPEN) {
        c.job = job;
        do_job(&c, epilogue);
    }
    if (l->plan->outputs.count) {
        comment(b, "Shared memory must outlive the stores that read it.");
        IF (b, apply0(b, "elect_one")) DO(b, "tma_store_wait", 0);
    }
    return function;
}
