/* Chooses a plan: tries every candidate that agrees with the schedule, and keeps the fastest. */
#include "plan/planner.h"

#include <math.h>

enum { DEFAULT_BAND = 16, MAX_STAGES = 64, MAX_BAND = 1 << 15 };

typedef struct {
    Arena *arena;
    const Schedule *wanted;
    Workload work;
    Plan best; /* or, if none can run, the one that came nearest */
    Obstacle obstacle;
    double score; /* lower is better */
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

static void keep_if_better(Search *search, const Plan *plan, Obstacle found) {
    double score = 0;
    if (found.kind == OBSTACLE_NONE) score = estimate_time(plan, search->work);
    if (found.kind == OBSTACLE_REGISTERS) score = accumulators_per_thread(plan);
    if (found.kind == OBSTACLE_SHARED_MEMORY) score = (double)plan->shared_bytes;
    if (found.kind < search->obstacle.kind) return;
    if (found.kind == search->obstacle.kind && score >= search->score) return;
    search->best = *plan;
    search->obstacle = found;
    search->score = score;
}

static void try_candidate(Search *search, Plan plan) {
    const int slabs = plan.axes[AXIS_ROWS].tile / SLAB_ROWS;
    plan.consumers = plan.pingpong || slabs % 2 == 0 ? 2 : slabs;
    plan.stages = search->wanted->stages.value;
    plan_bands(search->wanted, &plan);
    Obstacle found = check_tile(search->arena, &plan);
    if (found.kind == OBSTACLE_NONE) found = plan_phases(search->arena, &plan, search->wanted);
    if (found.kind == OBSTACLE_NONE) found = check_cluster(search->arena, &plan);
    if (found.kind == OBSTACLE_NONE) found = check_registers(search->arena, &plan);
    if (found.kind == OBSTACLE_NONE) found = plan_memory(search->arena, &plan);
    keep_if_better(search, &plan, found);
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
    plan.axes[plan.axes[AXIS_ROWS].tile > width && has_neighbours ? AXIS_COLS : AXIS_ROWS].cluster =
        2;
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
        keep_if_better(search, &plan, found);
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
static Search search_plans(Arena *arena, Plan plan, const Schedule *wanted) {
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
    return search;
}

/* ---- Impossible schedules ---- */

static void check_counts(Diags *diags, const Graph *graph) {
    const Schedule *schedule = &graph->schedule;
    EACH (dim, graph->dims) {
        const Setting raster = schedule->raster[dim->index];
        if (raster.value > MAX_BAND)
            diag_error(diags, raster.span, "a band is at most %d tiles long", MAX_BAND);
    }
    if (schedule->stages.value > MAX_STAGES)
        diag_error(diags, schedule->stages.span, "a ring has at most %d stages", MAX_STAGES);
}

static void note_buffers(Diag *diag, const Plan *plan) {
    EACH (buffer, plan->buffers)
        diag_note(diag, NOWHERE, "%-14s %3d x %5d = %6d bytes", buffer->name, buffer->count,
                  buffer->bytes_each, buffer->count * buffer->bytes_each);
}

/* Gives up the schedule's wishes one after another, until what is left can be met. */
static void note_nearest_fit(Arena *arena, Diag *diag, Plan bare) {
    Schedule relaxed = bare.graph->schedule;
    for (int step = 0; step < 4; step++) {
        if (step == 0) relaxed.stages.value = 0;
        if (step == 1) relaxed.teamwork = TEAMWORK_OPEN;
        if (step == 2) memset(relaxed.tile, 0, sizeof relaxed.tile);
        if (step == 3) relaxed = (Schedule){0};
        const Search search = search_plans(arena, bare, &relaxed);
        if (search.obstacle.kind != OBSTACLE_NONE) continue;
        diag_note(diag, NOWHERE, "this would fit: schedule { %s }",
                  schedule_text(arena, &search.best));
        return;
    }
}

const Plan *make_plan(Diags *diags, const Graph *graph) {
    Arena *arena = diags->arena;
    const int earlier_errors = diags->errors;
    const Plan bare = {.graph = graph, .placement = place_nodes(diags, graph)};
    check_counts(diags, graph);
    if (diags->errors > earlier_errors) return NULL;

    const Search search = search_plans(arena, bare, &graph->schedule);
    if (search.obstacle.kind == OBSTACLE_NONE) return arena_copy(arena, &search.best, sizeof(Plan));
    Diag *diag = diag_error(diags, search.obstacle.span, "%s", search.obstacle.message);
    note_buffers(diag, &search.best);
    note_nearest_fit(arena, diag, bare);
    return NULL;
}
