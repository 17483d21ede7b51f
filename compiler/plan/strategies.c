/* Which strategies a kernel has: one for each schedule, or else the compiler's own. */
#include "plan/planner.h"

/* A large tile leaves most SMs idle on a small product. So with no schedule, and sizes that are not
 * known, smaller tiles are compiled too. */
static const struct {
    const char *name;
    int most_sums;
} smaller_tiles[] = {{"small", 64 * 64}, {"medium", 128 * 128}};

static Diags unheard(const Diags *diags) {
    return (Diags){.arena = diags->arena, .source = diags->source};
}

/* What the language promises but no tile can hold is computed from the workspace instead. */
static Strategy *main_strategy(Diags *diags, const Graph *graph, Target target) {
    Schedule schedule = graph->schedule;
    const Diags before = *diags;
    ObstacleKind met;
    schedule.when = NULL;
    Strategy *fused = make_strategy(diags, graph, &schedule, target, &met);
    if (fused || schedule.written || met <= OBSTACLE_UNSEEN) return fused;
    Diags trial = unheard(diags);
    schedule.unfused = true;
    if (!make_strategy(&trial, graph, &schedule, target, &met)) return NULL;
    *diags = before;
    diag_remark(diags, graph->span,
                "no tile can hold all that '%s' needs at once, so its products go through the "
                "workspace, and what follows them is not fused",
                graph->name);
    return make_strategy(diags, graph, &schedule, target, &met);
}

static bool has_open_size(const Strategy *strategy) {
    EACH (plan, strategy->plans)
        EACH (dim, strategy->graph->dims)
            if (on_hopper(plan) && dim->fixed == SIZE_AT_RUN_TIME &&
                (plan->tiling->dims & dim_bit(dim)))
                return true;
    return false;
}

static int largest_tile(const Strategy *strategy) {
    int sums = 0;
    EACH (plan, strategy->plans) sums = max_int(sums, sums_per_tile(plan));
    return sums;
}

/* Each must have a clearly smaller tile than the next, or it is not worth its lines. */
static void add_smaller(Diags *diags, const Graph *graph, const Strategy *largest,
                        Strategies *strategies) {
    const Strategy *found[COUNT(smaller_tiles)] = {0}, *next = largest;
    for (int i = COUNT(smaller_tiles) - 1; i >= 0; i--) {
        Diags trial = unheard(diags);
        ObstacleKind met;
        Schedule schedule = largest->graph->schedule;
        schedule.most_sums = smaller_tiles[i].most_sums;
        Strategy *smaller = make_strategy(&trial, graph, &schedule, TARGET_SM_90A, &met);
        if (!smaller || 4 * largest_tile(smaller) > 3 * largest_tile(next)) continue;
        smaller->name = smaller_tiles[i].name;
        next = found[i] = smaller;
    }
    for (int i = 0; i < COUNT(smaller_tiles); i++)
        if (found[i]) PUSH(diags->arena, *strategies, found[i]);
}

Strategies make_strategies(Diags *diags, const Graph *graph, Target target) {
    Strategies strategies = {0};
    EACH (schedule, graph->conditional) {
        ObstacleKind met;
        Strategy *strategy = make_strategy(diags, graph, schedule, target, &met);
        if (!strategy) return (Strategies){0};
        strategy->name = format(diags->arena, "case%d", strategies.count + 1);
        PUSH(diags->arena, strategies, strategy);
    }
    const Strategy *last = main_strategy(diags, graph, target);
    if (!last) return (Strategies){0};
    if (!graph->schedule.written && has_open_size(last))
        add_smaller(diags, graph, last, &strategies);
    PUSH(diags->arena, strategies, last);
    return strategies;
}
