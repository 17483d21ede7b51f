/* The kernel's entry point: sets up the barriers, and gives each warp its role. */
#include "lower/entry.h"

#include "lower/ring.h"
#include "lower/tiles.h"

Function *begin_kernel(Lowering *l, const char *name, Val threads, const char *comment) {
    Builder *b = l->b;
    Function *kernel = begin_function(b, FUNCTION_KERNEL, T_VOID, name, comment);
    kernel->threads = expr_of(b->arena, threads);
    const Val params = parameter(b, l->family->params->name, "params");
    const int sm = least_sm(l->strategy);
    perform(b, sm == HOPPER_SM ? apply0(b, P_EVT_REQUIRE_SM_90A) : apply(b, P_EVT_REQUIRE_SM, sm));
    l->p = let(b, "p", address_of(params));
    l->smem = let(b, "smem", apply0(b, P_evt_shared_base));
    return kernel;
}

/* On Hopper, a kernel is launched while the one before it ends. Admitting it sooner, with
 * launch_dependents, scatters its blocks over the SMs, which costs up to 10%. */
void follow_earlier_kernels(const Lowering *l) {
    if (least_sm(l->strategy) == HOPPER_SM) DO0(l->b, P_wait_for_earlier_kernels);
}

static bool is_operand_of(const Plan *plan, const Tensor *tensor) {
    EACH (product, plan->tiling->products)
        if (product->args[0]->tensor == tensor || product->args[1]->tensor == tensor) return true;
    return false;
}

static void prefetch_operand_maps(Lowering *l) {
    EACH (known, l->family->parameters)
        if (is_map(known) && is_operand_of(l->plan, known->tensor))
            DO(l->b, P_prefetch_map, address_of(param(l, *known)));
}

static void excuse_trimmed_rings(const Lowering *l) {
    bool trimmed[AXIS_COUNT] = {0};
    EACH (phase, l->plan->phases)
        EACH (operand, phase->operands) trimmed[operand->side] |= operand->trimmed;
    if (trimmed[AXIS_ROWS] || trimmed[AXIS_COLS])
        comment(l->b,
                "Tell the simulator that lines past an operand's end are read, but not used.");
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        if (trimmed[side])
            DO(l->b, P_EVT_MAY_STAY_UNWRITTEN, part_of(l, l->plan->rings[side], VAL(0)),
               mul(l->stages, part_bytes(l, l->plan->rings[side])));
}

static void set_up(Lowering *l, Val warp) {
    Builder *b = l->b;
    paragraph(b);
    IF (b, both(equal(warp, 0), apply0(b, P_elect_one))) {
        prefetch_operand_maps(l);
        init_rings(l);
        excuse_trimmed_rings(l);
    }
    DO0(b, cluster_blocks(l->plan) > 1 ? P_sync_cluster : P_sync_block);
    note(b, "no barrier may be used before it is set up");
    follow_earlier_kernels(l);
}

/* With one consumer, every thread can have the most registers there are. */
static void assign_roles(Lowering *l, Function *producer, Function *consumer, Val jobs, Val warp,
                         Val lane) {
    Builder *b = l->b;
    const bool moves_registers = l->plan->consumers > 1;
    set_up(l, warp);
    paragraph(b);
    IF (b, less(warp, GROUP_WARPS)) {
        if (moves_registers) DO(b, P_registers_release, producer_registers(l->plan));
        IF (b, both(equal(warp, 0), apply0(b, P_elect_one))) perform(b, CALL(l, producer, jobs));
    }
    ELSE (b) {
        if (moves_registers) DO(b, P_registers_acquire, consumer_registers(l->plan));
        perform(b, CALL(l, consumer, jobs, sub(warp, GROUP_WARPS), lane));
    }
}

Launch define_tile_kernel(Lowering *l, Function *producer, Function *consumer) {
    Builder *b = l->b;
    const char *name = *b->prefix ? "kernel" : format(b->arena, "%s_kernel", l->graph->name);
    Function *kernel =
        begin_kernel(l, name, l->threads,
                     format(b->arena, "A block stays on its SM until all tiles are done.%s",
                            producer ? " Its first warpgroup copies; the rest compute." : ""));
    const Val thread = outside(b, "threadIdx.x", T_U32), lane = rem(thread, WARP_THREADS);
    LET(b, warp, apply(b, P_shuffle, quot(thread, WARP_THREADS), 0));
    note(b, "tells nvcc that all lanes agree");
    LET(b, jobs, count_jobs(l));
    if (producer) {
        assign_roles(l, producer, consumer, jobs, warp, lane);
    } else {
        follow_earlier_kernels(l);
        perform(b, CALL(l, consumer, jobs, warp, lane));
    }
    return (Launch){kernel, l};
}
