/* The consumers' main loop: wgmma on each stage as it fills. */
#include "lower/lowering.h"

typedef struct {
    Val warp, lane, group, job, acc;
} Consumer;

/* Where wgmma number `slice` of a step finds the operand's rows from 64 * `slab` on. */
static Val describe_operand(const Lowering *l, const Operand *operand, Val tile, Val slab,
                            Val slice) {
    const int panel_bytes = operand->lines * operand->line_bytes;
    const int slices_per_line = operand->line_bytes / WGMMA_K_BYTES;
    const int slice_lines = WGMMA_K_BYTES / dtype_bytes(operand->tensor->dtype);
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
    const Val descriptor = apply(l->b, "descriptor", tile, offset, operand->line_bytes,
                                 operand->transposed ? panel_bytes : 0);
    return let(l->b, format(l->b->arena, "%s_desc", operand->tensor->name),
               within(descriptor, operand->ring));
}

static void issue_products(const Lowering *l, const Consumer *c, Val stage) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    const Operand *rows = &plan->operands[AXIS_ROWS], *cols = &plan->operands[AXIS_COLS];
    const Primitive *wgmma =
        wgmma_primitive(b->arena, plan->axes[AXIS_COLS].tile, rows->tensor->dtype, rows->transposed,
                        cols->transposed);
    const Val rows_tile =
        let(b, format(b->arena, "%s_tile", rows->tensor->name), part_of(l, rows->ring, stage));
    const Val cols_tile =
        let(b, format(b->arena, "%s_tile", cols->tensor->name), part_of(l, cols->ring, stage));
    const Val first_slab = groups_per_tile(plan) > 1 ? mul(c->group, l->slabs) : VAL(0);
    DO0(b, "wgmma_fence");
    UNROLLED_FOR (b, slice,
                  quot(l->tile[AXIS_SUM], WGMMA_K_BYTES / dtype_bytes(rows->tensor->dtype))) {
        const Val cols_desc = describe_operand(l, cols, cols_tile, VAL(0), slice);
        UNROLLED_FOR (b, slab, l->slabs) {
            const Val rows_desc =
                describe_operand(l, rows, rows_tile, add(first_slab, slab), slice);
            perform(b,
                    apply_primitive(b, wgmma, VALS(element(c->acc, slab), rows_desc, cols_desc)));
        }
    }
    DO0(b, "wgmma_commit");
}

/* With a second stage to work on, the tensor cores need never wait for a step to finish. */
static bool overlaps_steps(const Plan *plan) {
    return plan->stages > 1;
}

static void main_loop(const Lowering *l, const Consumer *c, Val first_step) {
    Builder *b = l->b;
    const Ring ring = full_ring(l);
    FOR_STEP (b, k, 0, param(l, l->steps), 1, UNROLL_NEVER) {
        LET(b, step, add(first_step, k));
        LET(b, stage, ring_slot(ring, step));
        ring_wait(l, ring, stage, step);
        issue_products(l, c, stage);
        if (overlaps_steps(l->plan)) {
            comment(
                b,
                "While this step runs, the one before it finishes, and its stage can be refilled.");
            DO(b, "wgmma_wait", 1);
            IF (b, binary(C_GT, k, VAL(0)))
                release_stage(l, ring_slot(ring, sub(step, 1)), c->lane);
        } else {
            DO(b, "wgmma_wait", 0);
            release_stage(l, stage, c->lane);
        }
    }
}

static void multiply(const Lowering *l, const Consumer *c) {
    Builder *b = l->b;
    const Val steps = param(l, l->steps);
    if (l->plan->pingpong) {
        const Ring issued = issued_ring(l);
        comment(b,
                "The tensor cores are the other warpgroup's until it has issued the job before.");
        IF (b, binary(C_GT, c->job, VAL(0)))
            ring_wait(l, issued, ring_slot(issued, sub(c->job, 1)), sub(c->job, 1));
    }
    comment(b, "%s", source_quote(b->arena, l->source, l->plan->product->span));
    LET(b, first_step, mul(c->job, steps));
    main_loop(l, c, first_step);
    if (l->plan->pingpong) announce_issued(l, c->job, c->lane);
}

static void finish_multiplying(const Lowering *l, const Consumer *c) {
    Builder *b = l->b;
    const Val steps = param(l, l->steps);
    paragraph(b);
    if (overlaps_steps(l->plan)) {
        DO(b, "wgmma_wait", 0);
        IF (b, binary(C_GT, steps, VAL(0)))
            release_stage(l, ring_slot(full_ring(l), sub(mul(add(c->job, 1), steps), 1)), c->lane);
    }
    DO(b, "EVT_PIN", c->acc);
}

static void do_job(const Lowering *l, Consumer *c, Function *epilogue) {
    Builder *b = l->b;
    Corner part = locate_job(l, c->job);
    if (groups_per_tile(l->plan) > 1)
        part.at[AXIS_ROWS] =
            let(b, "first_row", add(part.at[AXIS_ROWS], mul(mul(SLAB_ROWS, l->slabs), c->group)));
    c->acc = ARRAY(b, T_FLOAT, "acc", l->slabs, quot(l->tile[AXIS_COLS], 2));
    initialise(b, list(b, list(b, 0)));
    DO(b, "EVT_PIN", c->acc);

    LET(b, thread, add(mul(WARP_THREADS, rem(c->warp, GROUP_WARPS)), c->lane));
    if (l->plan->inputs.count || l->plan->vectors.count)
        comment(b, "Ask now for what the epilogue will read.");
    request_inputs(l, part, c->warp, c->job);
    const Val *vectors = load_vectors(l, part, thread);
    multiply(l, c);
    share_vectors(l, vectors, c->group, thread);
    finish_multiplying(l, c);
    perform(b, CALL(l, epilogue, c->acc, part.at[AXIS_ROWS], part.at[AXIS_COLS], c->job, c->warp,
                    c->lane));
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
    Consumer c = {.warp = parameter(b, T_U32, "warp")};
    c.lane = parameter(b, T_U32, "lane");
    c.group = let(b, "group", quot(c.warp, GROUP_WARPS));
    FOR_STEP (b, job, pingpong ? c.group : VAL(0), jobs, pingpong ? l->consumers : VAL(1),
              UNROLL_OPEN) {
        c.job = job;
        do_job(l, &c, epilogue);
    }
    comment(b, "Shared memory must outlive the stores that read it.");
    IF (b, apply0(b, "elect_one")) DO(b, "tma_store_wait", 0);
    return function;
}
