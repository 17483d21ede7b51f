/* Which variants a kernel has: one for each schedule, and the compiler's own for long sums, small
 * or large groups, or few rows.
 */
#include "passes/passes.h"
#include "plan/planner.h"
#include <math.h>

/* Whether the obstacle is the kernel's own, and not of the schedule's making. */
static bool fits_no_tile(Arena *arena, const Graph *graph, Schedule schedule,
                         const Target *target) {
    return !try_schedule(arena, graph, &(Schedule){.long_sums = schedule.long_sums}, target);
}

static bool has_only_16_bit_operands(const Graph *graph) {
    const Tensors tensors = all_tensors(graph);
    EACH (tensor, tensors)
        if ((tensor->use == EVT_OPERAND || tensor->cut) && dtype_bytes(tensor->dtype) != 2)
            return false;
    return true;
}

typedef struct {
    Span span;
    const char *text;
} Remark;

static Remark on_unfolding(const Graph *graph, const Schedule *schedule) {
    return (Remark){schedule->written ? schedule->span : graph->span,
                    "this tile cannot sum over the batch in its main loop, so each matmul goes "
                    "through the workspace"};
}

static Remark on_not_fusing(Arena *arena, const Graph *graph) {
    return (Remark){
        graph->span,
        format(arena,
               "no tile can hold all that '%s' needs at once, so its matmuls go through the "
               "workspace, and what follows them is not fused",
               graph->name)};
}

/* If the schedule can be met, the remark replaces all that has been said since `before`. */
static Variant *fall_back(Diags *diags, Diags before, const Graph *graph, const Schedule *schedule,
                          const Target *target, Remark remark) {
    Diags instead = before;
    memset(&instead.list, 0, sizeof instead.list);
    EACH (diag, before.list) PUSH(diags->arena, instead.list, diag);
    diag_remark(&instead, remark.span, "%s", remark.text);
    ObstacleKind met;
    Variant *variant = make_variant(&instead, graph, schedule, target, &met);
    if (variant) *diags = instead;
    return variant;
}

static Remark on_rolling(Arena *arena, const Graph *graph) {
    return (Remark){graph->span,
                    format(arena,
                           "no tile can hold a matmul for each index of %s, so they run as a batch "
                           "and are not unrolled",
                           dims_text(graph, graph->picked))};
}

/* Of more elements than `least`, and at most `most`. */
static bool has_reduction_of(const Graph *graph, int least, int most) {
    EACH (node, graph->nodes) {
        const double length = count_elements(graph, node->over, INFINITY);
        if (node->type == NODE_REDUCE && length > least && length <= most) return true;
    }
    return false;
}

/* A cluster is quicker than a trip through the workspace, unless its tiles spill. */
static bool can_spread(Arena *arena, const Graph *graph, Schedule schedule, const Target *target) {
    if (schedule.long_rows || !graph_product(graph) ||
        !has_reduction_of(graph, MAX_LOCAL_REDUCTION, MAX_SPREAD_REDUCTION))
        return false;
    schedule.spreads = true;
    const Variant *variant = try_schedule(arena, graph, &schedule, target);
    bool spreads = false;
    for (int i = 0; variant && i < variant->plans.count; i++) {
        const Plan *plan = variant->plans.items[i];
        if (!plan->epilogue.inboxes.count) continue;
        if (!schedule.written && plan->registers.needed > plan->registers.consumer) return false;
        spreads = true;
    }
    return spreads;
}

/* Holding a reduction whole narrows the choice of tiles, so it must be worth something. */
static bool saves_a_launch(Arena *arena, const Graph *graph, Schedule schedule,
                           const Target *target) {
    const Variant *apart = try_schedule(arena, graph, &schedule, target);
    schedule.finishes = true;
    const Variant *whole = apart ? try_schedule(arena, graph, &schedule, target) : NULL;
    return whole && whole->placement->kernels.count < apart->placement->kernels.count;
}

static Schedule with_reductions_held(Arena *arena, const Graph *graph, Schedule schedule,
                                     const Target *target) {
    schedule.spreads = can_spread(arena, graph, schedule, target);
    schedule.finishes = (schedule.spreads || (may_chain(graph) && !schedule.unchained) ||
                         has_reduction_of(graph, -1, MAX_LOCAL_REDUCTION)) &&
                        saves_a_launch(arena, graph, schedule, target);
    return schedule;
}

/* Whether the passes make a chain, which no tile can then be found for. */
static bool breaks_chain(Diags *diags, const Graph *graph, Schedule schedule,
                         const Target *target) {
    Diags unheard = {.arena = diags->arena};
    if (schedule.unchained || !target->multiply_chain || !may_chain(graph)) return false;
    const Tensors chained = run_passes(&unheard, graph, &schedule)->chained;
    if (!chained.count || try_schedule(diags->arena, graph, &schedule, target)) return false;
    diag_remark(diags, schedule.written ? schedule.span : chained.items[0]->span,
                "no tile can hold both matmuls with %s, so '%s' goes through the workspace",
                schedule.written ? "this schedule" : "these operands", chained.items[0]->name);
    return true;
}

/* A tile that has no room for partial sums can leave a batch of 16-bit products to the workspace;
 * block scales are never meant that way. And what the language promises, but no tile can hold, is
 * computed from there. */
static Variant *fit_variant(Diags *diags, const Graph *graph, Schedule schedule,
                            const Target *target) {
    schedule.unchained |= breaks_chain(diags, graph, schedule, target);
    const Diags before = *diags;
    ObstacleKind met;
    Schedule decoding = with_reductions_held(diags->arena, graph, schedule, target);
    schedule.converts = schedule.cannot_decode =
        !schedule.converts && has_narrow_operand(graph) &&
        !try_schedule(diags->arena, graph, &decoding, target);
    schedule =
        schedule.converts ? with_reductions_held(diags->arena, graph, schedule, target) : decoding;
    Variant *variant = make_variant(diags, graph, &schedule, target, &met);
    if (variant || met == OBSTACLE_PRODUCTS) return variant;
    Schedule unfolded = schedule, rolled = schedule, unfused = schedule;
    unfolded.unfolded = rolled.rolled = unfused.rolled = true;
    if (has_only_16_bit_operands(graph))
        variant =
            fall_back(diags, before, graph, &unfolded, target, on_unfolding(graph, &schedule));
    if (variant || !fits_no_tile(diags->arena, graph, schedule, target)) return variant;
    if (graph->picked)
        variant = fall_back(diags, before, graph, &rolled, target, on_rolling(diags->arena, graph));
    /* Operands and scales take room too, so at worst each matmul has its own launch. */
    for (unfused.unfused_bytes = 32; !variant && unfused.unfused_bytes >= 4;
         unfused.unfused_bytes /= 2)
        variant =
            fall_back(diags, before, graph, &unfused, target, on_not_fusing(diags->arena, graph));
    return variant;
}

/* ---- The compiler's own variants ---- */

/* The tensor cores' integers have 32 bits. A sum that may outgrow them has a variant of its own,
 * with 64-bit accumulators, so that all others can rule it out. */
static bool add_long_sums(Diags *diags, const Graph *graph, const Target *target,
                          Variants *variants) {
    const Schedule schedule = {.when = long_sums_condition(graph), .long_sums = true};
    if (!schedule.when) return true;
    Diags own = {.arena = diags->arena, .source = diags->source};
    Variant *variant = fit_variant(&own, graph, schedule, target);
    if (!variant) return fit_variant(diags, graph, schedule, target); /* to say why */
    variant->name = "long";
    PUSH(diags->arena, *variants, variant);
    return true;
}

/* A cluster takes a tile's rows and the whole sum, so with rows for under half the GPU, a cut with
 * its small tiles and split sums is quicker. So, for a chain, are tiles that share the sum. NULL if
 * neither can come about. */
static const Node *few_whole_rows(const Variant *variant) {
    const Graph *graph = variant->graph;
    Graph own = condition_graph(graph);
    const Node *any = NULL;
    EACH (plan, variant->plans) {
        const Node *shares = plan->gemm->chain && !graph->invariant
                                 ? few_chained_rows(&own, graph, plan->gemm->chain->product)
                                 : NULL;
        if (shares) any = condition_join(&own, OP_OR, any, shares);
        if (!plan->epilogue.inboxes.count || graph->invariant) continue;
        const Axis *axes = plan->tile->axes;
        const DimSet rows = plan->gemm->dims & ~dim_bit(axes[AXIS_COLS].dim);
        const int few =
            clusters_at_once(plan) / 2 * axes[AXIS_ROWS].cluster * axes[AXIS_ROWS].length;
        const int known = own.nodes.count;
        if (count_elements(graph, rows, 1) >= few) continue;
        const Node *holds = condition_join(&own, OP_LT, condition_times(&own, NULL, rows),
                                           condition_constant(&own, few));
        if (holds->id >= known) any = condition_join(&own, OP_OR, any, holds);
    }
    return any;
}

static bool has_open_sizes(const Node *condition) {
    bool is_open = condition->type == NODE_SIZE && condition->dim->fixed == SIZE_AT_RUN_TIME;
    for (int i = 0; i < condition->arity; i++) is_open |= has_open_sizes(condition->args[i]);
    return is_open;
}

/* The variant for rows that are too few to fill the GPU, or NULL. */
static Variant *for_long_rows(Arena *arena, const Graph *graph, const Variant *usual) {
    Diags unheard = {.arena = arena};
    const Schedule schedule = {.when = usual->plans.count ? few_whole_rows(usual)
                                                          : long_rows_condition(usual->placement),
                               .is_open = true,
                               .long_rows = true,
                               .is_optional = true};
    return schedule.when ? fit_variant(&unheard, graph, schedule, usual->target) : NULL;
}

/* Unless it cannot be had. */
static void add_own_variant(Arena *arena, const Graph *graph, const char *name, Schedule schedule,
                            const Target *target, int operations, Variants *variants) {
    Diags unheard = {.arena = arena};
    schedule.is_open = true;
    Variant *variant = fit_variant(&unheard, graph, schedule, target);
    if (!variant) return;
    variant->name = name;
    add_choices(arena, variant, operations);
    PUSH(arena, *variants, variant);
}

static bool always_holds(const Node *condition) {
    return condition && !has_open_sizes(condition) && condition_holds(condition, NULL);
}

Variants make_variants(Diags *diags, const Graph *graph, const Target *target, bool single) {
    Variants variants = {0};
    if (!add_long_sums(diags, graph, target, &variants)) return (Variants){0};
    int cases = 0, operations = 0;
    if (variants.count && !check_scheduled_operations(diags, variants.items[0], &operations))
        return (Variants){0};
    EACH (schedule, graph->conditional) {
        Variant *variant = fit_variant(diags, graph, *schedule, target);
        if (!variant || !check_scheduled_operations(diags, variant, &operations))
            return (Variants){0};
        variant->name = format(diags->arena, "case%d", ++cases);
        PUSH(diags->arena, variants, variant);
    }
    Schedule otherwise = graph->schedule;
    otherwise.when = NULL;
    otherwise.is_open = !single && !graph->schedule.written;
    const Node *suits[] = {[BLOCKS_THIN] = blocks_condition(graph, BLOCKS_THIN),
                           [BLOCKS_THICK] =
                               target->async_mma ? blocks_condition(graph, BLOCKS_THICK) : NULL};
    const Node *many = many_uses_condition(graph);
    for (BlockHeight height = BLOCKS_THIN; height <= BLOCKS_THICK; height++)
        if (always_holds(suits[height])) otherwise.blocks = height;
    otherwise.converts = always_holds(many);
    Variant *last = fit_variant(diags, graph, otherwise, target);
    if (!last || !check_scheduled_operations(diags, last, &operations)) return (Variants){0};
    for (BlockHeight height = BLOCKS_THIN; height <= BLOCKS_THICK; height++)
        if (suits[height] && has_open_sizes(suits[height]) && otherwise.is_open)
            add_own_variant(diags->arena, graph, height == BLOCKS_THIN ? "thin" : "thick",
                            (Schedule){.when = suits[height], .blocks = height}, target, operations,
                            &variants);
    if (many && has_open_sizes(many) && otherwise.is_open && has_decoding(last->graph))
        add_own_variant(diags->arena, graph, "converted",
                        (Schedule){.when = many, .converts = true, .is_optional = true}, target,
                        operations, &variants);
    Variant *few = otherwise.is_open ? for_long_rows(diags->arena, graph, last) : NULL;
    if (few && !has_open_sizes(few->graph->schedule.when)) {
        otherwise.long_rows = true;
        last = fit_variant(diags, graph, otherwise, target);
    } else if (few) {
        few->name = "few";
        add_choices(diags->arena, few, operations);
        PUSH(diags->arena, variants, few);
    }
    if (otherwise.is_open) add_choices(diags->arena, last, operations);
    PUSH(diags->arena, variants, last);
    EACH (variant, variants)
        EACH (cut, variant->graph->chained) cut->stays_on_chip = true;
    return check_invariance(diags, variants) ? variants : (Variants){0};
}

const Variant *variant_taken(Variants variants, const int64_t *sizes) {
    EACH (variant, variants)
        if (variant->graph->schedule.when && condition_holds(variant->graph->schedule.when, sizes))
            return variant;
    return LAST(variants);
}

bool has_choices(Variants variants) {
    EACH (launched, LAST(variants)->placement->kernels)
        if (launched->choices.count > 1) return true;
    return variants.count > 1;
}
