/* A consumer's jobs: for each tile, the target's main loop and then the epilogue. */
#include "lower/dtypes.h"
#include "lower/epilogue.h"
#include "lower/main_loop.h"

const char *quote_products(const Lowering *l, const Phase *phase) {
    Text text = {.arena = l->b->arena};
    int quoted = -1;
    EACH (multiplication, phase->multiplications) {
        EACH (product, multiplication->products) {
            if (product->span.begin != quoted)
                append(&text, "%s%s", text.length ? ", " : "",
                       source_quote(l->b->arena, l->source, product->span));
            quoted = product->span.begin;
        }
    }
    return text_string(&text);
}

static bool is_added_to_by_wgmma(const Plan *plan, Kind kind) {
    EACH (phase, plan->phases)
        EACH (multiplication, phase->multiplications)
            if (!multiplication->promoted && multiplication->accumulator->node->kind == kind)
                return on_hopper(plan);
    return false;
}

void pin_sums(const Consumer *c) {
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--)
        if (is_added_to_by_wgmma(c->l->plan, kind)) DO(c->l->b, P_EVT_PIN, c->sums.of[kind]);
}

static Val declare_sums(const Lowering *l, Kind kind) {
    if (!count_accumulators(l->plan, kind, NULL)) return VAL(0);
    const Val sums =
        ARRAY(l->b, kind_type(kind), sums_name(kind), l->slabs, accumulators_per_slab(l, kind));
    initialise(l->b, list(l->b, list(l->b, 0)));
    return sums;
}

static void do_job(Consumer *c, MainLoop loop, Function *epilogue) {
    Lowering *l = c->l;
    Builder *b = l->b;
    c->tile = let(b, "tile", CALL(l, l->locate_tile, c->job));
    Val *sums = c->sums.of;
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--) sums[kind] = declare_sums(l, kind);
    pin_sums(c);

    LET(b, thread, add(mul(WARP_THREADS, rem(c->warp, GROUP_WARPS)), c->lane));
    if (l->plan->inputs.count || l->plan->vectors.count)
        comment(b, "Ask now for what the epilogue will read.");
    request_inputs(c);
    const Val *vectors = load_vectors(l, c->tile, thread);
    loop.multiply(c);
    share_vectors(l, vectors, c->group, thread);
    paragraph(b);
    if (loop.finish) loop.finish(c);
    perform(b, CALL(l, epilogue, sums[KIND_FLOAT], sums[KIND_LONG], sums[KIND_INT], c->tile, c->job,
                    c->warp, c->lane));
}

static const char *describe_teamwork(const Plan *plan) {
    if (plan->pingpong)
        return "The two warpgroups take the block's jobs in turn, so that one's epilogue runs "
               "while the other multiplies.";
    return plan->consumers > 1 ? "The warpgroups work on the same tile, each on its own rows."
                               : "One warpgroup does all of the block's jobs.";
}

Function *define_consumer(Lowering *l, MainLoop loop, Function *epilogue) {
    Builder *b = l->b;
    const bool pingpong = l->plan->pingpong;
    Function *function = begin_device_function(l, T_VOID, "consume", describe_teamwork(l->plan));
    const Val jobs = parameter(b, T_U32, "jobs");
    Consumer c = {l, .warp = parameter(b, T_U32, "warp")};
    c.lane = parameter(b, T_U32, "lane");
    c.group = let(b, "group", quot(c.warp, GROUP_WARPS));
    FOR_STEP (b, job, pingpong ? c.group : VAL(0), jobs, pingpong ? l->consumers : VAL(1),
              UNROLL_OPEN) {
        c.job = job;
        do_job(&c, loop, epilogue);
    }
    if (any_copied(l->plan->outputs, true)) {
        comment(b, "Shared memory must outlive the stores that read it.");
        IF (b, apply0(b, P_elect_one)) DO(b, P_tma_store_wait, 0);
        because(b, "the block's shared memory is gone once it ends");
    }
    return function;
}
