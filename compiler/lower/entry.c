/* The kernel's entry point: sets up the barriers, and gives each warp its role. */
#include "lower/lowering.h"

Function *begin_kernel(Lowering *l, const char *name, Val threads, const char *comment) {
    Builder *b = l->b;
    Function *kernel = begin_function(b, FUNCTION_KERNEL, T_VOID, name, comment);
    kernel->threads = expr_of(b->arena, threads);
    const Val params = parameter(b, l->params->name, "params");
    DO0(b, "EVT_REQUIRE_SM_90A");
    l->p = let(b, "p", address_of(params));
    l->smem = let(b, "smem", apply0(b, "evt_shared_base"));
    return kernel;
}

static void prefetch_operand_maps(Lowering *l) {
    EACH (known, l->parameters)
        if (known->kind == PARAM_MAP && known->tensor->use == EVT_OPERAND)
            DO(l->b, "prefetch_map", address_of(param(l, *known)));
}

static void set_up(Lowering *l, Val warp) {
    Builder *b = l->b;
    paragraph(b);
    IF (b, both(equal(warp, 0), apply0(b, "elect_one"))) {
        prefetch_operand_maps(l);
        init_rings(l);
    }
    DO0(b, cluster_blocks(l->plan) > 1 ? "sync_cluster" : "sync_block");
    note(b, "no barrier may be used before it is set up");
}

Launch define_tile_kernel(Lowering *l, Function *producer, Function *consumer) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    const char *name = *b->prefix ? "kernel" : format(b->arena, "%s_kernel", l->graph->name);
    Function *kernel = begin_kernel(l, name, l->threads,
                                    "A block stays on its SM until all tiles are done. Its first "
                                    "warpgroup copies; the rest compute.");
    const Val thread = outside(b, "threadIdx.x", T_U32);
    LET(b, warp, apply(b, "shuffle", quot(thread, WARP_THREADS), 0));
    note(b, "tells nvcc that all lanes agree");
    LET(b, jobs, count_jobs(l));
    set_up(l, warp);

    /* With one consumer, every thread can have the most registers there are. */
    const bool moves_registers = plan->consumers > 1;
    paragraph(b);
    IF (b, less(warp, GROUP_WARPS)) {
        if (moves_registers) DO(b, "registers_release", producer_registers(plan));
        IF (b, both(equal(warp, 0), apply0(b, "elect_one"))) perform(b, CALL(l, producer, jobs));
    }
    ELSE (b) {
        if (moves_registers) DO(b, "registers_acquire", consumer_registers(plan));
        perform(b, CALL(l, consumer, jobs, sub(warp, GROUP_WARPS), rem(thread, WARP_THREADS)));
    }
    return (Launch){.function = kernel};
}
