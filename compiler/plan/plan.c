/* Makes the plans for one schedule, or explains why there is none. */
#include "passes/passes.h"
#include "plan/planner.h"

/* ---- A schedule that cannot be met, and the nearest one that can ---- */

static void note_buffers(Diag *diag, const Plan *plan) {
    EACH (buffer, plan->shared.buffers)
        if (buffer->count && !buffer->overlays)
            diag_note(diag, NOWHERE, "%-14s %3d x %5d = %6d bytes", buffer->name, buffer->count,
                      buffer->bytes_each, buffer_bytes(buffer));
}

static void drop_blamed(Setting settings[MAX_DIMS], Span blamed) {
    DimSet dropped = 0;
    for (int i = 0; i < MAX_DIMS; i++)
        if (settings[i].span.begin == blamed.begin) dropped |= (DimSet)1 << i | settings[i].rivals;
    for (int i = 0; i < MAX_DIMS; i++)
        if (dropped >> i & 1) settings[i].value = 0;
}

static void drop_roles(Schedule *schedule) {
    memset(schedule->cluster, 0, sizeof schedule->cluster);
    schedule->consumer_mode = CONSUMERS_OPEN;
}

/* NULL unless every GEMM kernel can meet the schedule. Where there are several, the plan of one
 * would not suit the others, so only the wishes are spelled out. */
static const char *fitting_text(Arena *arena, Plan bare, const Schedule *wanted) {
    Plan plan = bare;
    EACH (gemm, bare.placement->gemms) {
        plan = bare;
        plan.gemm = gemm;
        ObstacleKind met = search_plans(arena, &plan, wanted, NULL).kind;
        if (met == OBSTACLE_OPERAND && gemm != bare.gemm && !gemm->chain) {
            Schedule portable = *wanted;
            drop_roles(&portable);
            plan = bare;
            plan.gemm = gemm;
            plan.target = bare.target->fallback;
            met = search_plans(arena, &plan, &portable, NULL).kind;
        }
        if (met != OBSTACLE_NONE) return NULL;
    }
    return bare.placement->gemms.count > 1 ? wishes_text(arena, bare.graph, wanted)
                                           : schedule_text(arena, &plan);
}

/* Gives up the schedule's wishes one after another, until what is left can be met. */
static void note_nearest_fit(Arena *arena, Diag *diag, Plan bare) {
    Schedule relaxed = bare.graph->schedule;
    drop_blamed(relaxed.tile, diag->span);
    drop_blamed(relaxed.cluster, diag->span);
    drop_blamed(relaxed.raster, diag->span);
    for (int attempt = 0; attempt < 5; attempt++) {
        if (attempt == 1) relaxed.stages.value = 0;
        if (attempt == 2) relaxed.consumer_mode = CONSUMERS_OPEN;
        if (attempt == 3) memset(relaxed.tile, 0, sizeof relaxed.tile);
        if (attempt == 4) relaxed = (Schedule){0};
        const char *fitting = fitting_text(arena, bare, &relaxed);
        if (!fitting) continue;
        diag_note(diag, NOWHERE, "this would fit: schedule { %s }", fitting);
        return;
    }
}

static void report_obstacle(Diags *diags, Obstacle found, const Plan *nearest, Plan bare) {
    Diag *diag = diag_error(diags, found.span, "%s", found.message);
    if (found.advice) diag_note(diag, NOWHERE, "%s", found.advice);
    note_buffers(diag, nearest);
    note_nearest_fit(diags->arena, diag, bare);
}

/* ---- A target that lacks something ---- */

static const Tensor *sparse_operand(const Gemm *gemm) {
    EACH (product, gemm->products)
        for (int i = 0; i < 2; i++)
            if (product->args[i]->tensor && product->args[i]->tensor->sparse)
                return product->args[i]->tensor;
    return NULL;
}

static bool asks_for_roles(const Schedule *schedule) {
    bool clusters = false;
    for (int i = 0; i < MAX_DIMS; i++) clusters |= schedule->cluster[i].value != 0;
    return clusters || schedule->consumer_mode != CONSUMERS_OPEN || schedule->fence_written;
}

/* A tile that was chosen for Hopper often cannot be had without it, and then gives way too. */
static const Graph *without_roles(Diags *diags, Plan bare) {
    if (!asks_for_roles(&bare.graph->schedule)) return bare.graph;
    Graph *graph = arena_copy(diags->arena, bare.graph, sizeof *graph);
    Schedule *schedule = &graph->schedule;
    drop_roles(schedule);
    Diag *diag = diag_warning(diags, schedule->span,
                              "cluster, pingpong, cooperative and fence_proxy are Hopper's, and "
                              "are ignored in the sm_80 main loop");
    bare.graph = graph;
    const Obstacle found = search_plans(diags->arena, &bare, schedule, NULL);
    if (found.kind < OBSTACLE_REGISTERS || found.kind == OBSTACLE_NONE) return graph;
    diag_note(diag, NOWHERE, "tile and stages are ignored too, since %s", found.message);
    memset(schedule->tile, 0, sizeof schedule->tile);
    schedule->stages.value = 0;
    return graph;
}

/* `why` is what kept the plan from another target's main loop, if anything. */
static bool accepts_operands(Diags *diags, const Plan *bare, Obstacle why) {
    const Tensor *sparse = bare->target->has_sparse_mma ? NULL : sparse_operand(bare->gemm);
    if (sparse && why.message)
        diag_note(diag_error(diags, why.span,
                             "%s, so wgmma cannot be used, which the sparse operand '%s' needs",
                             why.message, sparse->name),
                  NOWHERE,
                  "store both operands with the summed dimension contiguous, in rows that are "
                  "padded to a multiple of 16 bytes");
    else if (sparse)
        diag_error(diags, sparse->span,
                   "the sparse operand '%s' needs Hopper's wgmma, which only the sm_90a target has",
                   sparse->name);
    else if (why.message)
        diag_remark(diags, why.span,
                    "%s, so this kernel uses the slower sm_80 main loop, with mma.sync in place of "
                    "TMA and wgmma",
                    why.message);
    return !sparse;
}

/* The first node that multiplies or converts FP8, or NULL. */
static const Node *first_fp8(const Graph *graph) {
    EACH (node, graph->nodes)
        if (dtype_is_fp8(node->tensor ? node->tensor->dtype : node->dtype)) return node;
    return NULL;
}

int least_sm(const Variant *variant) {
    int sm = first_fp8(variant->graph) ? FP8_SM : 0;
    EACH (launched, variant->placement->kernels)
        EACH (plan, launched->choices) sm = max_int(sm, plan->target->sm);
    return variant->plans.count ? sm : max_int(sm, variant->target->sm);
}

/* ---- The whole ---- */

static Plan *make_plan(Diags *diags, Plan bare, Obstacle why, ObstacleKind *met) {
    if (!accepts_operands(diags, &bare, why)) return NULL;
    if (!bare.target->producers) bare.graph = without_roles(diags, bare);
    Plan *plan = arena_copy(diags->arena, &bare, sizeof bare);
    const Obstacle found = search_plans(diags->arena, plan, &bare.graph->schedule, NULL);
    if (found.kind == OBSTACLE_NONE) return plan;
    if (found.kind == OBSTACLE_OPERAND && !bare.gemm->chain) {
        bare.target = bare.target->fallback;
        return make_plan(diags, bare, found, met);
    }
    *met = found.kind;
    report_obstacle(diags, found, plan, bare);
    return NULL;
}

/* The launcher merges dimensions for all GEMM kernels at once, so each must want that. */
static void agree_on_merges(Plan *plan, const Plan *other) {
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        Axis *axis = &plan->tile->axes[id];
        DimSet agreed = other->gemm->dims & dim_bit(axis->dim) ? 0 : axis->merged;
        for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
            if (other->tile->axes[side].dim == axis->dim) agreed = other->tile->axes[side].merged;
        axis->merged &= agreed;
    }
}

void settle_merges(Arena *arena, const Variant *variant) {
    Plans all = {0};
    EACH (launched, variant->placement->kernels)
        EACH (plan, launched->choices) PUSH(arena, all, plan);
    for (int round = 0; round < 2;
         round++) /* one plan's refusal reaches its fellows through the others */
        EACH (plan, all)
            EACH (other, all)
                if (other->gemm != plan->gemm) agree_on_merges(plan, other);
    EACH (plan, all) plan->grid = make_grid(arena, plan, true);
}

Plan *try_plan(Arena *arena, const Variant *variant, const Gemm *gemm, const Schedule *schedule) {
    Diags unheard = {.arena = arena};
    ObstacleKind met;
    Graph *graph = arena_copy(arena, variant->graph, sizeof *graph);
    graph->schedule = *schedule;
    Plan *plan = make_plan(&unheard, (Plan){graph, variant->placement, gemm, variant->target},
                           no_obstacle, &met);
    if (!plan) return NULL;
    EACH (other, variant->plans)
        if (other->gemm != gemm) agree_on_merges(plan, other);
    plan->grid = make_grid(arena, plan, true);
    return plan;
}

const Variant *with_plan(Arena *arena, const Variant *variant, const Plan *plan) {
    Variant *copy = arena_copy(arena, variant, sizeof *variant);
    copy->plans = (Plans){0};
    EACH (own, variant->plans)
        PUSH(arena, copy->plans, own->gemm == plan->gemm ? (Plan *)plan : own);
    return copy;
}

Variant *make_variant(Diags *diags, const Graph *checked, const Schedule *schedule,
                      const Target *target, ObstacleKind *met) {
    Arena *arena = diags->arena;
    const int earlier_errors = diags->errors;
    Schedule possible = *schedule;
    possible.unchained |= !target->multiply_chain;
    const Graph *graph = run_passes(diags, checked, &possible);
    *met = OBSTACLE_PRODUCTS;
    if (diags->errors == earlier_errors) check_program_size(diags, graph);
    if (diags->errors > earlier_errors) return NULL;
    Variant *variant = MAKE(arena, Variant, graph, place_nodes(diags, graph), target);
    check_schedule_counts(diags, graph);
    if (!variant->placement) return NULL;
    check_operations(diags, variant->placement);
    if (diags->errors > earlier_errors) return NULL;
    EACH (gemm, variant->placement->gemms) {
        Plan *plan =
            make_plan(diags, (Plan){graph, variant->placement, gemm, target}, no_obstacle, met);
        if (!plan) return NULL;
        PUSH(arena, variant->plans, plan);
        EACH (launched, variant->placement->kernels)
            if (launched->gemm == gemm) PUSH(arena, launched->choices, plan);
    }
    settle_merges(arena, variant);
    if (target->sm < FP8_SM && first_fp8(graph))
        diag_remark(diags, first_fp8(graph)->span,
                    "FP8 needs sm_89 or later, so this kernel will not build for sm_80 or sm_86");
    return variant;
}

Variant *try_schedule(Arena *arena, const Graph *graph, const Schedule *schedule,
                      const Target *target) {
    Diags unheard = {.arena = arena};
    ObstacleKind met;
    return make_variant(&unheard, graph, schedule, target, &met);
}
