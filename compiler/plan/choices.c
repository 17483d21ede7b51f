/* The tiles that the launcher chooses among, for each GEMM kernel that has no schedule. */
#include "plan/planner.h"

#include <math.h>

/* A large tile leaves most SMs idle on a small product, and much of a last wave on a middling one.
 * So with no schedule, smaller tiles are compiled too. */
typedef enum {
    LIES_BEST,
    LIES_ALIKE,  /* the same way round as the largest, so as to share its code */
    LIES_TURNED, /* the other way round, which takes code of its own */
} Lie;

typedef struct {
    const char *name;
    TileBound bound;
    Lie lie;
    ConsumerMode consumer_mode;
} Smaller;

/* An elastic tile stands for all narrower ones. It needs a long K block if it is small. */
static const Smaller elastic_tiles[] = {{"tiny", {64, 64}, LIES_ALIKE},
                                        {"wide", {128, 256}, LIES_ALIKE, CONSUMERS_COOPERATIVE},
                                        {"turned", {128, 256}, LIES_TURNED, CONSUMERS_COOPERATIVE},
                                        {0}};

static const Smaller rigid_tiles[] = {{"tiny", {64, 64}},
                                      {"small", {64, 128}},
                                      {"medium", {128, 128}},
                                      {"big", {128, 192}, LIES_ALIKE},
                                      {0}};

/* Narrow weights are the rows, and the few rows of the other operand are the columns. */
static const Smaller decoding_tiles[] = {{"tiny", {128, 16}, LIES_ALIKE},
                                         {"small", {256, 16}, LIES_ALIKE},
                                         {"medium", {256, 64}, LIES_ALIKE},
                                         {"big", {128, 128}, LIES_ALIKE},
                                         {0}};

static const Smaller *tiles_below(const Plan *largest) {
    if (largest->loops.items[0]->decodes) return decoding_tiles;
    return largest->is_open && can_be_elastic(largest) ? elastic_tiles : rigid_tiles;
}

/* Whether `a` can have every tile that `b` can. */
static bool covers(const Plan *a, const Plan *b) {
    const bool narrows = a->work.least_cols && a->group_rows == b->group_rows &&
                         a->loops.items[0]->tile == b->loops.items[0]->tile &&
                         a->tile->axes[AXIS_ROWS].dim == b->tile->axes[AXIS_ROWS].dim &&
                         tile_cols(a->tile) >= tile_cols(b->tile) &&
                         a->work.least_cols <= b->work.least_cols;
    return narrows || (!b->work.least_cols &&
                       memcmp(a->tile->extents, b->tile->extents, sizeof a->tile->extents) == 0);
}

static bool is_covered(Plans plans, const Plan *plan) {
    EACH (other, plans)
        if (covers(other, plan)) return true;
    return false;
}

typedef struct {
    Arena *arena;
    const Variant *variant;
    Plan *largest;
    const Smaller *tiles;
    int *operations;
} Family;

/* A column-major operand comes in whole panels, so it suits the rows, and not an elastic width. */
static bool gains_by_turning(const Plan *plan) {
    return first_operand(plan, AXIS_COLS)->transposed &&
           !first_operand(plan, AXIS_ROWS)->transposed;
}

/* NULL if there is none, or if it would undo `invariant`. */
static Plan *try_smaller(const Family *f, const Smaller *tile) {
    Schedule schedule = f->largest->graph->schedule;
    schedule.bound = tile->bound;
    schedule.consumer_mode = tile->consumer_mode;
    if (tile->lie != LIES_BEST)
        schedule.bound.rows_along =
            f->largest->tile->axes[tile->lie == LIES_ALIKE ? AXIS_ROWS : AXIS_COLS].dim;
    Plan *smaller = try_plan(f->arena, f->variant, f->largest->gemm, &schedule);
    if (!smaller || (f->variant->graph->invariant && !plans_add_alike(smaller, f->largest)))
        return NULL;
    smaller->name = tile->name;
    return smaller;
}

static Plans for_open_sizes(const Family *f) {
    Plans choices = {0};
    for (const Smaller *tile = f->tiles; tile->name; tile++) {
        if (tile->lie == LIES_TURNED && !gains_by_turning(f->largest)) continue;
        Plan *smaller = try_smaller(f, tile);
        if (smaller && !covers(f->largest, smaller) && !is_covered(choices, smaller) &&
            has_room_for(smaller, f->operations))
            PUSH(f->arena, choices, smaller);
    }
    PUSH(f->arena, choices, f->largest);
    return choices;
}

static void add_whole_family(const Family *f, Plans *all) {
    for (const Smaller *tile = f->tiles; tile->name; tile++) {
        Plan *smaller = try_smaller(f, tile);
        if (smaller) PUSH(f->arena, *all, smaller);
    }
    PUSH(f->arena, *all, f->largest);
}

static const char *free_name(Arena *arena, Plans choices, const char *name) {
    EACH (other, choices)
        if (same(other->name, name)) return format(arena, "%s%d", name, choices.count + 1);
    return name;
}

/* The number of tiles is known, so the launcher's choice can be made now: with and without room for
 * a relay, and if need be for a short, a middling and a long sum. The tiles of dynamic sizes take
 * part, so that these are no slower. */
static Plans for_fixed_sizes(const Family *f) {
    static const int sums[] = {256, 2048, 16384};
    const Graph *graph = f->variant->graph;
    Plans all = {0}, choices = {0};
    Schedule schedule = graph->schedule;
    schedule.as_if_open = true;
    Family open = *f;
    open.largest = try_plan(f->arena, f->variant, f->largest->gemm, &schedule);
    if (open.largest && !graph->invariant) add_whole_family(&open, &all);
    add_whole_family(f, &all);
    for (int i = 0; i < 2 * COUNT(sums); i++) {
        int64_t sizes[MAX_DIMS] = {0};
        EACH (dim, graph->dims)
            sizes[dim->index] = dim->fixed == SIZE_AT_RUN_TIME ? sums[i / 2] : dim->fixed;
        Plan *taken = (Plan *)plan_taken(all, sizes, i % 2 ? WORKSPACE_NEEDED : WORKSPACE_WANTED);
        if (is_covered(choices, taken) || (choices.count && !has_room_for(taken, f->operations)))
            continue;
        taken->name = free_name(f->arena, choices, taken->name ? taken->name : "fitted");
        PUSH(f->arena, choices, taken);
    }
    if (choices.count) LAST(choices)->name = NULL;
    return choices;
}

/* Without a producer, blocks share an SM, and smaller tiles would gain little. Where rows are
 * spread or in thick blocks, few of them have another variant. */
void add_choices(Arena *arena, Variant *variant, int operations) {
    EACH (launched, variant->placement->kernels) {
        Plan *largest = launched->gemm ? LAST(launched->choices) : NULL;
        if (!largest || !largest->target->producers || largest->epilogue.inboxes.count ||
            largest->gemm->chain ||
            (variant->graph->schedule.blocks == BLOCKS_THICK && !largest->is_open))
            continue;
        const Family family = {arena, variant, largest, tiles_below(largest), &operations};
        const bool is_fixed = isfinite(count_elements(variant->graph, launched->gemm->dims, NAN));
        launched->choices = is_fixed ? for_fixed_sizes(&family) : for_open_sizes(&family);
        variant->plans = with_plan(arena, variant, LAST(launched->choices))->plans;
    }
    settle_merges(arena, variant);
}

/* Of equal times the last wins, as in evt_quickest. */
const Plan *plan_taken(Plans choices, const int64_t *sizes, WorkspaceGiven given) {
    const Plan *quickest = NULL;
    double least = INFINITY;
    EACH (plan, choices) {
        const double time = tiling_at(plan, sizes, given).microseconds;
        if (time > least) continue;
        quickest = plan;
        least = time;
    }
    return quickest;
}
