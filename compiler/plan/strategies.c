/* Which strategies a kernel has: one for each schedule, or else the compiler's own. */
#include "passes/passes.h"
#include "plan/planner.h"
#include <limits.h>
#include <math.h>

/* A large tile leaves most SMs idle on a small product. So with no schedule, and sizes that are not
 * known, smaller tiles are compiled too. One between two powers of two gains a fifth on about one
 * shape in twelve. That is worth its build time only if the epilogue is short. */
static const struct {
    const char *name;
    int most_sums, most_instructions;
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
static Strategy *fall_back(Diags *diags, Diags before, const Graph *graph, const Schedule *schedule,
                           const Target *target, Remark remark) {
    Diags instead = before;
    memset(&instead.list, 0, sizeof instead.list);
    EACH (diag, before.list) PUSH(diags->arena, instead.list, diag);
    diag_remark(&instead, remark.span, "%s", remark.text);
    ObstacleKind met;
    Strategy *strategy = make_strategy(&instead, graph, schedule, target, &met);
    if (strategy) *diags = instead;
    return strategy;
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
static Strategy *fit_strategy(Diags *diags, const Graph *graph, Schedule schedule,
                              const Target *target) {
    const Diags before = *diags;
    ObstacleKind met;
    Strategy *strategy = make_strategy(diags, graph, &schedule, target, &met);
    if (strategy || met <= OBSTACLE_UNSEEN) return strategy;
    Schedule unfolded = schedule, rolled = schedule, unfused = schedule;
    unfolded.unfolded = rolled.rolled = unfused.unfused = unfused.rolled = true;
    if (has_only_16_bit_operands(graph))
        strategy =
            fall_back(diags, before, graph, &unfolded, target, on_unfolding(graph, &schedule));
    if (strategy || !fits_no_tile(diags->arena, graph, schedule, target)) return strategy;
    if (graph->picked)
        strategy =
            fall_back(diags, before, graph, &rolled, target, on_rolling(diags->arena, graph));
    return strategy ? strategy
                    : fall_back(diags, before, graph, &unfused, target,
                                on_not_fusing(diags->arena, graph));
}

/* Without a producer, blocks share an SM, and smaller tiles would gain little. */
static bool has_open_size(const Strategy *strategy) {
    EACH (plan, strategy->plans)
        EACH (dim, strategy->graph->dims)
            if (plan->target->producers && dim->fixed == SIZE_AT_RUN_TIME &&
                (plan->tiling->dims & dim_bit(dim)))
                return true;
    return false;
}

static int largest_tile(const Strategy *strategy) {
    int sums = 0;
    EACH (plan, strategy->plans) sums = max_int(sums, sums_per_tile(plan));
    return sums;
}

static int epilogue_instructions(Arena *arena, const Strategy *strategy) {
    int instructions = 0;
    EACH (plan, strategy->plans) instructions += measure_workload(arena, plan).instructions;
    return instructions;
}

/* Each must have a clearly smaller tile than the next, or it is not worth its lines. */
static void add_smaller(Arena *arena, const Graph *graph, const Target *target,
                        const Strategy *largest, int operations, Strategies *strategies) {
    const Strategy *found[COUNT(smaller_tiles)] = {0}, *next = largest;
    const int instructions = epilogue_instructions(arena, largest);
    for (int i = COUNT(smaller_tiles) - 1; i >= 0; i--) {
        if (instructions > smaller_tiles[i].most_instructions) continue;
        Schedule schedule = largest->graph->schedule;
        schedule.most_sums = smaller_tiles[i].most_sums;
        Strategy *smaller = try_schedule(arena, graph, &schedule, target);
        if (!smaller || 4 * largest_tile(smaller) > 3 * largest_tile(next) ||
            !has_room_for(smaller, &operations))
            continue;
        smaller->name = smaller_tiles[i].name;
        next = found[i] = smaller;
    }
    for (int i = 0; i < COUNT(smaller_tiles); i++)
        if (found[i]) PUSH(arena, *strategies, found[i]);
}

/* The tensor cores' integers have 32 bits. A sum that may outgrow them has a strategy of its own,
 * with 64-bit accumulators, so that all others can rule it out. */
static bool add_long_sums(Diags *diags, const Graph *graph, const Target *target,
                          Strategies *strategies) {
    const Schedule schedule = {.when = long_sums_condition(graph), .long_sums = true};
    if (!schedule.when) return true;
    Diags own = {.arena = diags->arena, .source = diags->source};
    Strategy *strategy = fit_strategy(&own, graph, schedule, target);
    if (!strategy) return fit_strategy(diags, graph, schedule, target); /* to say why */
    strategy->name = "long";
    PUSH(diags->arena, *strategies, strategy);
    return true;
}

Strategies make_strategies(Diags *diags, const Graph *graph, const Target *target, bool single) {
    Strategies strategies = {0};
    if (!add_long_sums(diags, graph, target, &strategies)) return (Strategies){0};
    int cases = 0, operations = 0;
    if (strategies.count && !check_scheduled_operations(diags, strategies.items[0], &operations))
        return (Strategies){0};
    EACH (schedule, graph->conditional) {
        Strategy *strategy = fit_strategy(diags, graph, *schedule, target);
        if (!strategy || !check_scheduled_operations(diags, strategy, &operations))
            return (Strategies){0};
        strategy->name = format(diags->arena, "case%d", ++cases);
        PUSH(diags->arena, strategies, strategy);
    }
    Schedule otherwise = graph->schedule;
    otherwise.when = NULL;
    const Strategy *last = fit_strategy(diags, graph, otherwise, target);
    if (!last || !check_scheduled_operations(diags, last, &operations)) return (Strategies){0};
    if (!single && !graph->schedule.written && has_open_size(last))
        add_smaller(diags->arena, graph, target, last, operations, &strategies);
    PUSH(diags->arena, strategies, last);
    return strategies;
}

/* Of equal times the last wins, as in evt_quickest. */
const Strategy *strategy_taken(Strategies strategies, const int64_t *sizes) {
    const Strategy *quickest = NULL;
    double least = INFINITY;
    EACH (strategy, strategies) {
        const Graph *graph = strategy->graph;
        if (graph->schedule.when && condition_holds(graph->schedule.when, sizes)) return strategy;
        double time = 0;
        EACH (plan, strategy->plans)
            time += formula_at(expected_time(graph->arena, plan), graph, sizes);
        if (graph->schedule.when || time > least) continue;
        quickest = strategy;
        least = time;
    }
    return quickest;
}
