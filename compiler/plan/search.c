/* Tries every candidate that agrees with the schedule, and keeps the fastest. */
#include "plan/planner.h"

#include <math.h>

enum { DEFAULT_BAND = 16 };

typedef struct {
    Arena *arena;
    const Schedule *wanted;
    Workload work;
    Plan best;         /* before it is worked out; if none can run, the one that came nearest */
    Obstacle obstacle; /* its message is kept only if it is the axes that cannot be */
    double score;      /* lower is better */
} Search;

/* ---- One candidate ---- */

/* Bands run along the cluster unless the schedule says otherwise. */
static void plan_bands(const Schedule *wanted, Plan *plan) {
    plan->band_axis =
        plan->axes[AXIS_COLS].cluster > plan->axes[AXIS_ROWS].cluster ? AXIS_COLS : AXIS_ROWS;
    plan->band = DEFAULT_BAND;
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++) {
        const int written = wanted->raster[plan->axes[id].dim->index].value;
        if (!written) continue;
        plan->band_axis = id;
        plan->band = written;
    }
}

/* Fills in all that follows from a candidate's tile, cluster and teamwork. */
static Obstacle work_out(Arena *arena, Plan *plan, const Schedule *wanted) {
    const int slabs = plan->axes[AXIS_ROWS].tile / SLAB_ROWS;
    plan->consumers = plan->pingpong || slabs % 2 == 0 ? 2 : slabs;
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
    const ObstacleKind kind = work_out(&scratch, &plan, search->wanted).kind;
    double score = 0;
    if (kind == OBSTACLE_NONE) score = estimate_time(&plan, search->work);
    if (kind == OBSTACLE_REGISTERS) score = accumulators_per_thread(&plan);
    if (kind == OBSTACLE_SHARED_MEMORY) score = plan.shared_bytes;
    keep_if_better(search, candidate, (Obstacle){.kind = kind}, score);
    arena_free(&scratch);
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
    const int rows = search->wanted->cluster[plan.axes[AXIS_ROWS].dim->index].value;
    const int cols = search->wanted->cluster[plan.axes[AXIS_COLS].dim->index].value;
    plan.axes[AXIS_ROWS].cluster = rows ? rows : 1;
    plan.axes[AXIS_COLS].cluster = cols ? cols : 1;
    try_candidate(search, plan);
    if (rows || cols) return;
    /* A pair shares the larger operand. Larger clusters leave some SMs without a block. */
    const int width = plan.axes[AXIS_COLS].tile * plan.placement->accumulators.count;
    const Axis *across = &plan.axes[AXIS_COLS];
    const bool has_neighbours = across->outer || across->dim->fixed == SIZE_AT_RUN_TIME ||
                                across->dim->fixed > across->tile;
    const bool rows_are_larger = plan.axes[AXIS_ROWS].tile > width;
    plan.axes[rows_are_larger && has_neighbours ? AXIS_COLS : AXIS_ROWS].cluster = 2;
    try_candidate(search, plan);
}

static void try_tiles(Search *search, Plan plan) {
    Axis *rows = &plan.axes[AXIS_ROWS], *cols = &plan.axes[AXIS_COLS];
    const Setting *written = search->wanted->tile;
    const Range heights =
        choices(written[rows->dim->index], (Range){4 * SLAB_ROWS, SLAB_ROWS, SLAB_ROWS});
    const Range widths = choices(written[cols->dim->index], (Range){MAX_WGMMA_COLS, 16, 16});

    for (rows->tile = heights.most; rows->tile >= heights.least; rows->tile -= heights.step)
        for (cols->tile = widths.most; cols->tile >= widths.least; cols->tile -= widths.step)
            try_clusters(search, plan);
}

static void try_axes(Search *search, Plan plan) {
    Obstacle found = check_axes(&plan);
    if (found.kind == OBSTACLE_NONE) found = check_names(search->arena, &plan, search->wanted);
    if (found.kind != OBSTACLE_NONE) {
        /* Of axes that the schedule disagrees with, those that it tiles most were the ones meant.
         */
        const Setting *tile = search->wanted->tile;
        keep_if_better(search, plan, found,
                       -(double)tile[plan.axes[AXIS_ROWS].dim->index].value -
                           tile[plan.axes[AXIS_COLS].dim->index].value);
        return;
    }
    assign_walked_dims(&plan);
    for (Teamwork teamwork = TEAMWORK_PINGPONG; teamwork <= TEAMWORK_COOPERATIVE; teamwork++) {
        plan.pingpong = teamwork == TEAMWORK_PINGPONG;
        if (search->wanted->teamwork == TEAMWORK_OPEN || search->wanted->teamwork == teamwork)
            try_tiles(search, plan);
    }
}

/* Either operand may be the tile's rows, along any name that is its own. */
Obstacle search_plans(Arena *arena, Plan *best, const Schedule *wanted) {
    Plan plan = *best;
    Search search = {arena, wanted, measure_workload(arena, plan.placement), .score = INFINITY};
    const Node *product = graph_product(plan.graph);
    for (int swapped = 0; swapped <= 1; swapped++) {
        const DimSet first = product->args[swapped]->dims, second = product->args[!swapped]->dims;
        EACH (rows, plan.graph->dims) {
            EACH (cols, plan.graph->dims) {
                plan.axes[AXIS_ROWS].dim = rows;
                plan.axes[AXIS_COLS].dim = cols;
                if ((first & ~second & dim_bit(rows)) && (second & ~first & dim_bit(cols)))
                    try_axes(&search, plan);
            }
        }
    }
    *best = search.best;
    return search.obstacle.message ? search.obstacle : work_out(arena, best, wanted);
}
