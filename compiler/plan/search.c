/* Tries every candidate that agrees with the schedule, and keeps the fastest. */
#include "plan/planner.h"

#include <math.h>

enum { LONG_BAND = 16, SHORT_BAND = 8 };

typedef struct {
    Arena *arena;
    const Schedule *wanted;
    Workload work;
    Plan best;         /* before it is worked out; if none can run, the one that came nearest */
    Obstacle obstacle; /* its message is kept only if it is the axes that cannot be */
    double score;      /* lower is better */
    Survey *survey;    /* that hears of every candidate that can run, or NULL */
} Search;

/* ---- One candidate ---- */

/* Blocks that are neighbours along this axis share the larger operand. */
static AxisId sharing_axis(const Plan *plan) {
    const Axis *across = &plan->axes[AXIS_COLS];
    const bool has_neighbours = across->outer || across->dim->fixed == SIZE_AT_RUN_TIME ||
                                across->dim->fixed > across->tile;
    const int64_t width = (int64_t)across->tile * plan->tiling->accumulators.count;
    return plan->axes[AXIS_ROWS].tile > width && has_neighbours ? AXIS_COLS : AXIS_ROWS;
}

/* Bands run along the cluster, or where one would be, unless the schedule says otherwise. */
static void plan_bands(const Schedule *wanted, Plan *plan) {
    const bool shares_by_band =
        on_hopper(plan) && plan->axes[AXIS_ROWS].cluster == 1 && plan->axes[AXIS_COLS].cluster == 1;
    const bool cluster_is_wide = plan->axes[AXIS_COLS].cluster > plan->axes[AXIS_ROWS].cluster;
    plan->band_axis = shares_by_band ? sharing_axis(plan) : cluster_is_wide ? AXIS_COLS : AXIS_ROWS;
    plan->band = shares_by_band ? SHORT_BAND : LONG_BAND;
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++) {
        const int written = setting_along(plan, wanted->raster, id).value;
        if (!written) continue;
        plan->band_axis = id;
        plan->band = written;
    }
}

/* Fills in all that follows from a candidate's tile, cluster and teamwork. */
static Obstacle work_out(Arena *arena, Plan *plan, const Schedule *wanted) {
    const int slabs = plan->axes[AXIS_ROWS].tile / SLAB_ROWS;
    if (!plan->consumers) plan->consumers = plan->pingpong || slabs % 2 == 0 ? 2 : slabs;
    plan->stages = wanted->stages.value;
    plan_bands(wanted, plan);
    Obstacle found = check_tile(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = plan_phases(arena, plan, wanted);
    if (found.kind == OBSTACLE_NONE) found = check_cluster(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = check_registers(arena, plan);
    return found.kind == OBSTACLE_NONE ? plan_memory(arena, plan) : found;
}

static void keep_if_better(Search *search, Plan candidate, Obstacle found, double score) {
    if (found.kind < search->obstacle.kind) return;
    if (found.kind == search->obstacle.kind && score >= search->score) return;
    search->best = candidate;
    search->obstacle = found;
    search->score = score;
}

/* There are hundreds of candidates, so each is worked out in an arena of its own. */
static void try_candidate(Search *search, Plan candidate) {
    Arena scratch = {0};
    Plan plan = candidate;
    plan.on_trial = true;
    const ObstacleKind kind = work_out(&scratch, &plan, search->wanted).kind;
    double score = 0;
    if (kind == OBSTACLE_NONE) score = estimate_time(&plan, search->work);
    if (kind == OBSTACLE_NONE && search->survey) note_candidate(search->survey, &plan, score);
    if (kind == OBSTACLE_BOX)
        score = -(double)run_length(&plan, AXIS_ROWS) - run_length(&plan, AXIS_COLS);
    if (kind == OBSTACLE_REGISTERS) score = accumulators_per_thread(&plan);
    if (kind == OBSTACLE_SHARED_MEMORY) score = plan.shared_bytes;
    keep_if_better(search, candidate, (Obstacle){.kind = kind}, score);
    arena_free(&scratch);
    if (kind != OBSTACLE_SHARED_MEMORY || !search->wanted->stages.value || candidate.short_steps)
        return;
    candidate.short_steps = true;
    try_candidate(search, candidate);
}

/* ---- All of them ---- */

/* Counts down from `most`, so that of equal candidates the largest is kept. */
typedef struct {
    int most, least, step;
} Range;

static Range choices(Setting written, Range open) {
    return written.value ? (Range){written.value, written.value, 1} : open;
}

static void try_clusters(Search *search, Plan plan) {
    const int rows = setting_along(&plan, search->wanted->cluster, AXIS_ROWS).value;
    const int cols = setting_along(&plan, search->wanted->cluster, AXIS_COLS).value;
    plan.axes[AXIS_ROWS].cluster = rows ? rows : 1;
    plan.axes[AXIS_COLS].cluster = cols ? cols : 1;
    try_candidate(search, plan);
    /* The smaller tiles are for a few rows, where a partner would often have none. */
    if (rows || cols || !on_hopper(&plan) || search->wanted->most_sums) return;
    /* Clusters of more than two leave some SMs without a block. */
    plan.axes[sharing_axis(&plan)].cluster = 2;
    try_candidate(search, plan);
}

/* The name that a tile may reach along further, once it holds a whole run: the heads of [H, D]. */
static const Dim *spare_dim(const Search *search, const Plan *plan, AxisId id) {
    const Axis *axis = &plan->axes[id];
    const Dim *spare = NULL;
    if (run_length(plan, id) != round_up(axis->dim->fixed, BLOCK_COLS)) return NULL;
    EACH (dim, plan->graph->dims)
        if ((axis->outer & ~axis->merged & ~whole_dims(plan) & dim_bit(dim)) &&
            !search->wanted->tile[dim->index].value)
            spare = dim;
    return spare;
}

/* Works out an axis from its extents. A box leaves the launcher nothing to merge. */
static void close_box(Plan *plan, AxisId id) {
    Axis *axis = &plan->axes[id];
    int64_t tile = run_length(plan, id);
    EACH (dim, plan->graph->dims) {
        if (!(axis->outer & dim_bit(dim)) || plan->extents[dim->index] == 1) continue;
        axis->boxed |= dim_bit(dim);
        axis->merged = 0;
        tile = tile * plan->extents[dim->index] > INT32_MAX ? INT32_MAX
                                                            : tile * plan->extents[dim->index];
    }
    axis->tile = (int)tile;
}

static void try_runs(Search *search, Plan plan, AxisId id);

static void try_box(Search *search, Plan plan, AxisId id) {
    close_box(&plan, id);
    if (id == AXIS_COLS)
        try_clusters(search, plan);
    else if (plan.axes[id].tile % SLAB_ROWS == 0 ||
             setting_along(&plan, search->wanted->tile, id).value)
        try_runs(search, plan, AXIS_COLS);
}

static void try_runs(Search *search, Plan plan, AxisId id) {
    const Setting *written = search->wanted->tile;
    const Dim *dim = plan.axes[id].dim;
    EACH (outer, plan.graph->dims) {
        if (!(plan.axes[id].outer & dim_bit(outer))) continue;
        const int least = whole_dims(&plan) & dim_bit(outer) ? max_int((int)outer->fixed, 1) : 1;
        plan.extents[outer->index] =
            written[outer->index].value ? written[outer->index].value : least;
    }
    const int unit = search->survey ? BLOCK_COLS / 2 : BLOCK_COLS;
    const Range lengths = choices(written[dim->index], (Range){MAX_WGMMA_COLS, unit, unit});
    for (int run = lengths.most; run >= lengths.least; run -= lengths.step) {
        plan.extents[dim->index] = run;
        const Dim *spare = spare_dim(search, &plan, id);
        for (int count = spare ? MAX_WGMMA_COLS / run : 1; count > 1; count--) {
            Plan boxed = plan;
            boxed.extents[spare->index] = count;
            try_box(search, boxed, id);
        }
        try_box(search, plan, id);
    }
}

/* Without Hopper's roles, all warps copy and multiply, and a second block shares the SM. */
static void try_teams(Search *search, Plan plan) {
    for (Teamwork teamwork = TEAMWORK_PINGPONG; teamwork <= TEAMWORK_COOPERATIVE; teamwork++) {
        const bool first = teamwork == TEAMWORK_PINGPONG;
        plan.pingpong = first && on_hopper(&plan);
        plan.consumers = first && !on_hopper(&plan);
        if (search->wanted->teamwork == TEAMWORK_OPEN || search->wanted->teamwork == teamwork)
            try_runs(search, plan, AXIS_ROWS);
    }
}

static void try_axes(Search *search, Plan plan) {
    Obstacle found = assign_axes(&plan);
    if (found.kind == OBSTACLE_NONE) found = check_names(search->arena, &plan, search->wanted);
    if (found.kind != OBSTACLE_NONE) {
        /* Of axes that the schedule disagrees with, those that it tiles most were meant. */
        const Setting *tile = search->wanted->tile;
        keep_if_better(search, plan, found,
                       -(double)tile[plan.axes[AXIS_ROWS].dim->index].value -
                           tile[plan.axes[AXIS_COLS].dim->index].value);
        return;
    }
    try_teams(search, plan);
}

/* Either operand may be the tile's rows, along any name that is its own. */
Obstacle survey_plans(Arena *arena, Plan *best, const Schedule *wanted, Survey *survey) {
    Plan plan = *best;
    Search search = {arena, wanted, measure_workload(arena, &plan), .score = INFINITY,
                     .survey = survey};
    const Node *product = plan.tiling->products.items[0];
    for (int i = 0; i < MAX_DIMS; i++) plan.extents[i] = 1;
    for (int swapped = 0; swapped <= 1; swapped++) {
        EACH (rows, plan.graph->dims) {
            EACH (cols, plan.graph->dims) {
                plan.axes[AXIS_ROWS].dim = rows;
                plan.axes[AXIS_COLS].dim = cols;
                if ((own_dims(product, swapped) & dim_bit(rows)) &&
                    (own_dims(product, !swapped) & dim_bit(cols)))
                    try_axes(&search, plan);
            }
        }
    }
    *best = search.best;
    const Obstacle found =
        search.obstacle.message ? search.obstacle : work_out(arena, best, wanted);
    if (found.kind != OBSTACLE_NONE) return found;
    best->tile_cycles = (int64_t)fmin(estimate_tile_time(best, search.work), 0x1p48);
    best->roomy_producer = needs_roomy_producer(best, search.work);
    best->rolls_slabs = gains_from_rolling(best, search.work);
    best->stacks_slabs = !best->rolls_slabs && gains_from_stacking(best);
    return found;
}

Obstacle search_plans(Arena *arena, Plan *best, const Schedule *wanted) {
    return survey_plans(arena, best, wanted, NULL);
}
