/* A GEMM kernel: for each work tile, the target's main loop and then the epilogue. */
#include "lower/chain/chain.h"
#include "lower/elements.h"
#include "lower/epilogue/epilogue.h"

/* ---- A consumer's work tiles ---- */

const char *quote_products(const Lowering *l, const MainLoop *loop) {
    Text text = {.arena = l->b->arena};
    int quoted = -1;
    EACH (multiplication, loop->multiplications) {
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
    EACH (loop, plan->loops)
        EACH (multiplication, loop->multiplications)
            if (!multiplication->promoted && multiplication->accumulator->node->kind == kind)
                return plan->target->async_mma;
    return false;
}

void pin_accumulators(const Consumer *c) {
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--)
        if (is_added_to_by_wgmma(c->l->plan, kind)) pin(c->l->b, c->accumulators.of[kind]);
}

Accumulators accumulator_parameters(const Lowering *l) {
    Accumulators accumulators = {0};
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--)
        accumulators.of[kind] =
            array_parameter(l->b, kind_type(kind), accumulators_name(kind),
                            VALS(l->named.slabs, accumulators_per_slab(l, kind)));
    return accumulators;
}

static Val declare_accumulators(const Lowering *l, Kind kind) {
    if (!count_accumulators(l->plan, kind, NULL)) return VAL(0);
    const Val accumulators = ARRAY(l->b, kind_type(kind), accumulators_name(kind), l->named.slabs,
                                   accumulators_per_slab(l, kind));
    initialise(l->b, list(l->b, list(l->b, 0)));
    return accumulators;
}

static void compute_tile(Consumer *c, Function *epilogue) {
    Lowering *l = c->l;
    Builder *b = l->b;
    Val *accumulators = c->accumulators.of;
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--)
        accumulators[kind] = declare_accumulators(l, kind);
    pin_accumulators(c);

    LET(b, thread, add(mul(WARP_THREADS, rem(c->warp, GROUP_WARPS)), c->lane));
    const Val owns = owns_rows(c), hands = hands_over(c);
    if (!has_indexed_operands(l->plan)) follow_earlier_kernels(l);
    if (l->plan->is_open)
        IF (b, chosen(l, "admits_next")) DO0(b, P_admit_next_kernel);
    if (l->plan->epilogue.inputs.count || l->plan->epilogue.vectors.count)
        comment(b, "Ask now for what the epilogue will read.");
    if (l->plan->epilogue.inputs.count)
        IF (b, both(owns, unary(C_NOT, hands))) request_inputs(c);
    const Val *vectors = load_vectors(l, c->work.tile, thread);
    const Target *target = l->plan->target;
    c->carried = start_carried(l);
    (l->plan->gemm->chain ? target->multiply_chain : target->multiply)(c);
    share_vectors(l, vectors, c->group, thread);
    paragraph(b);
    if (!l->plan->gemm->chain) target->finish(c);
    pass_baton(c, hands);
    gather_accumulators(c, owns);
    perform(b, CALL(l, epilogue, accumulators[KIND_FLOAT], accumulators[KIND_LONG],
                    accumulators[KIND_INT], c->carried, c->work.tile, c->work.finished, c->warp,
                    c->lane));
}

static const char *describe_consumers(const Lowering *l) {
    if (is_known(is_pingpong(l), 1))
        return "The two warpgroups take the block's work tiles in turn, so that one's epilogue "
               "runs while the other multiplies.";
    if (!is_known(is_pingpong(l), 0))
        return "Under pingpong, the warpgroups take the block's work tiles in turn. Otherwise they "
               "work on the same tile, each on its own rows.";
    return is_known(l->named.consumers, 1)
               ? "One warpgroup does all of the block's work tiles."
               : "The warpgroups work on the same tile, each on its own rows.";
}

static Val start_count(Builder *b, const char *name) {
    const Val count = variable(b, T_U32, name, NULL, 0);
    initialise(b, VAL(0));
    return count;
}

/* A consumer must know where the ring stands, so it counts the other's K blocks too. */
static void count_work(Lowering *l, Work *work, Val so_far) {
    Builder *b = l->b;
    if (has_own_sums(l->plan)) work->tile = let(b, "tile", locate_leg(l, work->leg));
    work->k_blocks_before = let_typed(b, T_U32, "k_blocks_before", so_far);
    EACH (loop, l->plan->loops)
        assign(b, so_far,
               add(so_far, may_relay(l) ? member(work->leg, "k_blocks", T_U32)
                                        : count_k_blocks(l, loop, work->tile)));
}

static Function *define_consumer(Lowering *l, Function *epilogue) {
    Builder *b = l->b;
    Function *function = begin_device_function(l, T_VOID, "consume", describe_consumers(l));
    Consumer c = {l, .warp = parameter(b, T_U32, "warp")};
    c.lane = parameter(b, T_U32, "lane");
    c.group = let(b, "group", quot(c.warp, GROUP_WARPS));
    LET(b, cluster, cluster_index(l));
    const bool sums_differ = has_own_sums(l->plan) || may_relay(l);
    const Val so_far = sums_differ ? start_count(b, "k_blocks_so_far") : VAL(0);
    const Val finished = may_relay(l) ? start_count(b, "finished") : VAL(0);
    if (has_indexed_operands(l->plan)) follow_earlier_kernels(l);
    ENDLESS_FOR(b, work) {
        c.work = (Work){work, take_leg(l, cluster, work)};
        IF (b, is_past_last_leg(l, c.work.leg)) leave_loop(b);
        if (sums_differ) count_work(l, &c.work, so_far);
        IF (b, is_known(is_pingpong(l), 0)
                   ? VAL(0)
                   : both(is_pingpong(l), binary(C_NE, rem(work, l->named.consumers), c.group)))
            skip_trip(b);
        if (!c.work.tile.expr) c.work.tile = let(b, "tile", locate_leg(l, c.work.leg));
        c.work.finished = may_relay(l)
                              ? finished
                              : choose(b, is_pingpong(l), quot(work, l->named.consumers), work);
        compute_tile(&c, epilogue);
        if (may_relay(l)) assign(b, finished, add(finished, 1));
    }
    if (any_copied(l->plan->epilogue.outputs, true)) {
        comment(b, "Shared memory must outlive the stores that read it.");
        IF (b, apply0(b, P_elect_one)) DO(b, P_tma_store_wait, 0);
        because(b, "the block's shared memory is gone once it ends");
    }
    return function;
}

/* ---- Entry points ---- */

Function *begin_kernel(Lowering *l, const char *name, Val threads, const char *comment) {
    Builder *b = l->b;
    Function *kernel = begin_function(b, FUNCTION_KERNEL, T_VOID, name, comment);
    kernel->threads = expr_of(b->arena, threads);
    const Val params = parameter(b, l->body->params->name, "params");
    const int sm = least_sm(l->body->variant);
    if (l->build)
        kernel->guard = l->build->target->sm == HOPPER_SM
                            ? "EVT_BUILDS_SM_90A"
                            : format(b->arena, "EVT_BUILDS_SM(%d)", sm);
    else
        perform(b,
                sm == HOPPER_SM ? apply0(b, P_EVT_REQUIRE_SM_90A) : apply(b, P_EVT_REQUIRE_SM, sm));
    l->p = address_of(params);
    l->smem = apply0(b, P_evt_shared_base);
    if (l->body->config) return kernel;
    l->p = let(b, "p", l->p);
    l->smem = let(b, "smem", l->smem);
    return kernel;
}

/* On Hopper, a kernel is launched while the one before it ends, or once that admits it. */
void follow_earlier_kernels(const Lowering *l) {
    if (least_sm(l->body->variant) == HOPPER_SM) DO0(l->b, P_wait_for_earlier_kernels);
}

static void run_block(Lowering *l, Function *consumer) {
    Builder *b = l->b;
    const Val thread = outside(b, "threadIdx.x", T_U32);
    take_tiling(l);
    Consumer c = {l, let(b, "warp", apply(b, P_shuffle, quot(thread, WARP_THREADS), 0)),
                  rem(thread, WARP_THREADS)};
    note(b, "tells nvcc that all lanes agree");
    l->plan->target->run_roles(&c, consumer);
}

static const char *kernel_name(const Lowering *l, const Plan *plan, const char *stem,
                               const char *own_name) {
    Arena *arena = l->b->arena;
    const char *prefix = format(arena, "%s%s%s%s", stem, plan->name ? plan->name : "",
                                plan->name ? "_" : "", own_name);
    return format(arena, "%s%skernel", *prefix ? prefix : l->graph->name, *prefix ? "" : "_");
}

/* Where plans share the body, each has a kernel that only hands it a tile_config. */
static void define_entries(Lowering *l, Function *consumer, const char *stem,
                           const char *own_name) {
    Builder *b = l->b;
    Body *body = l->body;
    const char *prefix = b->prefix,
               *about = format(b->arena, "A block stays on its SM until all tiles are done.%s",
                               l->plan->target->producers
                                   ? " Its first warpgroup copies; the rest compute."
                                   : "");
    const char *name = "kernel";
    Function *block = NULL;
    if (body->config) {
        block = begin_block_function(l, T_VOID, "run_block", about);
        name_constants(l);
        run_block(l, consumer);
    }
    b->prefix = "";
    for (int i = 0; i < body->plans.count; i++) {
        const Plan *plan = body->plans.items[i];
        const Expr *threads = l->named.threads.expr;
        if (!body->is_probe) name = kernel_name(l, plan, stem, own_name);
        body->entries[i] = begin_kernel(
            l, name,
            threads->per_config.count ? VAL(threads->per_config.items[i]) : l->named.threads,
            block ? NULL : about);
        if (block)
            perform(b, invoke(b, block, invoke(b, body->config_of, choice_number(body, plan)), l->p,
                              l->smem));
        else
            run_block(l, consumer);
    }
    b->prefix = prefix;
}

void lower_tile_kernel(Lowering *l, const char *stem, const char *own_name) {
    const Target *target = l->plan->target;
    add_heading(l->b, "The plan");
    declare_config(l);
    declare_constants(l);
    declare_params(l);
    define_locate_tile(l);

    add_heading(l->b, target->producers ? "The producer" : "The operands");
    target->define_loads(l);

    add_heading(l->b, target->producers ? "The consumers" : "The products and their epilogue");
    if (l->plan->is_elastic) target->define_elastic_loop(l);
    if (l->plan->gemm->chain) define_link(l);
    define_subtile_fetches(l);
    define_subtile_stores(l);
    Function *consumer = define_consumer(l, define_epilogue(l));

    add_heading(l->b, l->body->config ? "The kernels" : "The kernel");
    define_entries(l, consumer, stem, own_name);
}
