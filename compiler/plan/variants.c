/* Which variants a kernel has: one for each schedule, or else the compiler's own. */
#include "passes/passes.h"
#include "plan/planner.h"
#include <limits.h>
#include <math.h>

/* A large tile leaves most SMs idle on a small product. So with no schedule, and sizes that are not
 * known, smaller tiles are compiled too. One between two powers of two gains a fifth on about one
 * shape in twelve. That is worth its build time only if the epilogue is short. */
static const struct {
    const char *name;
    int most_accumulators, most_instructions;
} smaller_tiles[] = {{"tiny", 64 * 64, INT_MAX},
                     {"small", 64 * 128, INT_MAX},
                     {"modest", 96 * 128, 12},
                     {"medium", 128 * 128, INT_MAX}};

/* Whether the obstacle is the kernel's own, and not of the schedule's making. */
static bool fits_no_tile(Arena *arena, const Graph *graph, Schedule schedule,
                         const Target *target) {
    return !try_schedule(arena, graph, &(Schedule){.long_sums = schedule.long_sums}, target);
}

static bool has_only_16_bit_operands(const Graph *graph) {
    EACH (tensor, graph->tensors)
        if (tensor->use == EVT_OPERAND && dtype_bytes(tensor->dtype) != 2) return false;
    return true;
}

typedef struct {
    Span span;
    const char *text;
} Remark;

static Remark on_unfolding(const Graph *graph, const Schedule *schedule) {
    return (Remark){schedule->written ? schedule->span : graph->span,
                    "this tile cannot sum over the batch in its main loop, so each product goes "
                    "through the workspace"};
}

static Remark on_not_fusing(Arena *arena, const Graph *graph) {
    return (Remark){
        graph->span,
        format(arena,
               "no tile can hold all that '%s' needs at once, so its products go through the "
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
                           "no tile can hold a product for each index of %s, so they are walked "
                           "like a batch",
                           dims_text(graph, graph->picked))};
}

/* A tile that has no room for partial sums can leave a batch of 16-bit products to the workspace;
 * block scales are never meant that way. And what the language promises, but no tile can hold, is
 * computed from there. */
static Variant *fit_variant(Diags *diags, const Graph *graph, Schedule schedule,
                            const Target *target) {
    const Diags before = *diags;
    ObstacleKind met;
    Variant *variant = make_variant(diags, graph, &schedule, target, &met);
    if (variant || met <= OBSTACLE_UNSEEN) return variant;
    Schedule unfolded = schedule, rolled = schedule, unfused = schedule;
    unfolded.unfolded = rolled.rolled = unfused.unfused = unfused.rolled = true;
    if (has_only_16_bit_operands(graph))
        variant =
            fall_back(diags, before, graph, &unfolded, target, on_unfolding(graph, &schedule));
    if (variant || !fits_no_tile(diags->arena, graph, schedule, target)) return variant;
    if (graph->picked)
        variant = fall_back(diags, before, graph, &rolled, target, on_rolling(diags->arena, graph));
    return variant ? variant
                   : fall_back(diags, before, graph, &unfused, target,
                               on_not_fusing(diags->arena, graph));
}

/* Without a producer, blocks share an SM, and smaller tiles would gain little. */
static bool has_open_size(const Variant *variant) {
    EACH (plan, variant->plans)
        EACH (dim, variant->graph->dims)
            if (plan->target->producers && dim->fixed == SIZE_AT_RUN_TIME &&
                (plan->gemm->dims & dim_bit(dim)))
                return true;
    return false;
}

static int largest_tile(const Variant *variant) {
    int accumulators = 0;
    EACH (plan, variant->plans) accumulators = max_int(accumulators, accumulators_per_tile(plan));
    return accumulators;
}

static int epilogue_instructions(Arena *arena, const Variant *variant) {
    int instructions = 0;
    EACH (plan, variant->plans) instructions += measure_workload(arena, plan).instructions;
    return instructions;
}

/* Each must have a clearly smaller tile than the next, or it is not worth its lines. */
static void add_smaller(Arena *arena, const Graph *graph, const Target *target,
                        const Variant *largest, int operations, Variants *variants) {
    const Variant *found[COUNT(smaller_tiles)] = {0}, *next = largest;
    const int instructions = epilogue_instructions(arena, largest);
    for (int i = COUNT(smaller_tiles) - 1; i >= 0; i--) {
        if (instructions > smaller_tiles[i].most_instructions) continue;
        Schedule schedule = largest->graph->schedule;
        schedule.most_accumulators = smaller_tiles[i].most_accumulators;
        Variant *smaller = try_schedule(arena, graph, &schedule, target);
        if (!smaller || 4 * largest_tile(smaller) > 3 * largest_tile(next) ||
            !has_room_for(smaller, &operations))
            continue;
        smaller->name = smaller_tiles[i].name;
        next = found[i] = smaller;
    }
    for (int i = 0; i < COUNT(smaller_tiles); i++)
        if (found[i]) PUSH(arena, *variants, found[i]);
}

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
    const Variant *last = fit_variant(diags, graph, otherwise, target);
    if (!last || !check_scheduled_operations(diags, last, &operations)) return (Variants){0};
    if (!single && !graph->schedule.written && has_open_size(last))
        add_smaller(diags->arena, graph, target, last, operations, &variants);
    PUSH(diags->arena, variants, last);
    return variants;
}

/* Of equal times the last wins, as in evt_quickest. */
const Variant *variant_taken(Variants variants, const int64_t *sizes) {
    const Variant *quickest = NULL;
    double least = INFINITY;
    EACH (variant, variants) {
        const Graph *graph = variant->graph;
        if (graph->schedule.when && condition_holds(graph->schedule.when, sizes)) return variant;
        double time = 0;
        EACH (plan, variant->plans)
            time += formula_at(expected_time(graph->arena, plan), graph, sizes);
        if (graph->schedule.when || time > least) continue;
        quickest = variant;
        least = time;
    }
    return quickest;
}
