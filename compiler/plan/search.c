/* Tries every tile that agrees with the schedule, and keeps the fastest. */
#include "plan/planner.h"

#include <limits.h>
#include <math.h>

enum { LONG_RASTER = 16, SHORT_RASTER = 8, MOST_CONSUMERS = MAX_TILE_LENGTH / SLAB_ROWS };

typedef struct {
    Arena *arena;
    Plan bare; /* with nothing chosen */
    const Schedule *wanted;
    Workload work;
    const Dim *spread;
    Tile best;            /* if none can run, the one that came nearest */
    Obstacle obstacle;    /* its message is kept only if it is the axes that cannot be */
    double score;         /* lower is better */
    Shortlist *shortlist; /* that hears of every candidate that can run, or NULL */
} Search;

/* ---- One candidate ---- */

/* Blocks that are neighbours along this axis share the larger operand. */
static AxisId sharing_axis(const Gemm *gemm, const Tile *tile) {
    const Axis *across = &tile->axes[AXIS_COLS];
    const bool has_neighbours = across->outer || across->dim->fixed == SIZE_AT_RUN_TIME ||
                                across->dim->fixed > across->length;
    const int64_t width = (int64_t)across->length * gemm->accumulators.count;
    return tile_rows(tile) > width && has_neighbours ? AXIS_COLS : AXIS_ROWS;
}

/* Raster groups run along the cluster, or where one would be, unless the schedule differs. */
static void plan_raster(const Schedule *wanted, Plan *plan) {
    const Tile *tile = plan->tile;
    const int down = tile->axes[AXIS_ROWS].cluster, across = tile->axes[AXIS_COLS].cluster;
    const bool shares_in_raster_group = plan->target->has_clusters && down == 1 && across == 1;
    plan->raster_axis = shares_in_raster_group ? sharing_axis(plan->gemm, tile)
                        : across > down        ? AXIS_COLS
                                               : AXIS_ROWS;
    plan->raster_group = shares_in_raster_group ? SHORT_RASTER : LONG_RASTER;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const int written = setting_along(tile, wanted->raster, id).value;
        if (!written) continue;
        plan->raster_axis = id;
        plan->raster_group = written;
    }
}

/* Fills in all that follows from the plan's tile. */
static Obstacle work_out(Arena *arena, Plan *plan, const Schedule *wanted, bool is_final) {
    Tile *tile = plan->tile;
    const int slabs = tile_rows(tile) / SLAB_ROWS;
    if (!tile->consumers) tile->consumers = tile->pingpong || slabs % 2 == 0 ? 2 : slabs;
    plan->group_rows = tile_rows(tile) / groups_per_tile(tile);
    plan->stages = wanted->stages.value;
    plan->target->deal_registers(plan, INT_MAX);
    plan_raster(wanted, plan);
    Obstacle found = check_tile(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = plan_loops(arena, plan, wanted);
    if (found.kind == OBSTACLE_NONE) found = check_cluster(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = plan->target->check_mma(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = check_registers(arena, plan);
    if (found.kind == OBSTACLE_NONE) found = plan_memory(arena, plan, is_final);
    if (found.kind == OBSTACLE_NONE) plan->grid = make_grid(arena, plan, true);
    return found;
}

static void keep_if_better(Search *search, const Tile *tile, Obstacle found, double score) {
    if (found.kind < search->obstacle.kind) return;
    if (found.kind == search->obstacle.kind && score >= search->score) return;
    search->best = *tile;
    search->obstacle = found;
    search->score = score;
}

/* There are hundreds of candidates, so each is worked out in an arena of its own. */
static void try_candidate(Search *search, Tile tile) {
    Arena scratch = {0};
    Plan plan = search->bare;
    plan.tile = &tile;
    const ObstacleKind kind = work_out(&scratch, &plan, search->wanted, false).kind;
    double score = 0;
    if (kind == OBSTACLE_NONE) score = estimate_time(&plan, search->work);
    if (kind == OBSTACLE_NONE && search->shortlist) note_candidate(search->shortlist, &plan, score);
    if (kind == OBSTACLE_BOX)
        score = -(double)run_length(&tile, AXIS_ROWS) - run_length(&tile, AXIS_COLS);
    if (kind == OBSTACLE_REGISTERS) score = accumulators_per_thread(&plan);
    if (kind == OBSTACLE_SHARED_MEMORY) score = plan.shared.bytes;
    keep_if_better(search, &tile, (Obstacle){.kind = kind}, score);
    arena_free(&scratch);
    if (kind != OBSTACLE_SHARED_MEMORY || !search->wanted->stages.value || tile.short_k_blocks)
        return;
    tile.short_k_blocks = true;
    try_candidate(search, tile);
}

/* ---- All of them ---- */

static void try_clusters(Search *search, Tile tile) {
    const int rows = setting_along(&tile, search->wanted->cluster, AXIS_ROWS).value;
    int cols = setting_along(&tile, search->wanted->cluster, AXIS_COLS).value;
    if (!cols && search->spread) cols = (int)ceil_div(search->spread->fixed, tile_cols(&tile));
    tile.axes[AXIS_ROWS].cluster = rows ? rows : 1;
    tile.axes[AXIS_COLS].cluster = cols ? cols : 1;
    try_candidate(search, tile);
    /* The smaller tiles are for a few rows, where a partner would often have none. */
    if (rows || cols || !search->bare.target->has_clusters || search->wanted->bound.rows) return;
    /* Clusters of more than two leave some SMs without a block. */
    tile.axes[sharing_axis(search->bare.gemm, &tile)].cluster = 2;
    try_candidate(search, tile);
}

/* The dimension that a tile may go on along, once it holds a whole run: H of [H, D]. A chain's may
 * always do so, since heads that share their keys may have just one query each. */
static const Dim *spare_dim(const Search *search, const Tile *tile, AxisId id) {
    const Axis *axis = &tile->axes[id];
    const Dim *spare = NULL;
    const bool holds_run = run_length(tile, id) == round_up(axis->dim->fixed, BLOCK_COLS);
    if (!holds_run && !search->bare.gemm->chain) return NULL;
    EACH (dim, search->bare.graph->dims)
        if ((axis->outer & ~axis->merged & ~whole_dims(search->bare.gemm) & dim_bit(dim)) &&
            !search->wanted->tile[dim->index].value && (holds_run || dim->fixed > 0))
            spare = dim;
    return spare;
}

/* Works out an axis from its extents. A box leaves the launcher nothing to merge. */
static void close_box(const Graph *graph, Tile *tile, AxisId id) {
    Axis *axis = &tile->axes[id];
    axis->length = run_length(tile, id);
    EACH (dim, graph->dims) {
        const int64_t extent = tile->extents[dim->index];
        if (!(axis->outer & dim_bit(dim)) || extent == 1) continue;
        axis->boxed |= dim_bit(dim);
        axis->merged = 0;
        axis->length = axis->length * extent > INT_MAX ? INT_MAX : (int)(axis->length * extent);
    }
}

static void try_runs(Search *search, Tile tile, AxisId id);

static void try_box(Search *search, Tile tile, AxisId id) {
    close_box(search->bare.graph, &tile, id);
    if (tile.consumers == MOST_CONSUMERS && tile_rows(&tile) != MAX_TILE_LENGTH) return;
    if (id == AXIS_COLS)
        try_clusters(search, tile);
    else if (tile_rows(&tile) % SLAB_ROWS == 0 ||
             setting_along(&tile, search->wanted->tile, id).value)
        try_runs(search, tile, AXIS_COLS);
}

/* Counts down, so that of equal candidates the largest is kept. */
static void try_runs(Search *search, Tile tile, AxisId id) {
    const Setting *written = search->wanted->tile;
    const Dim *dim = tile.axes[id].dim;
    const DimSet whole = whole_dims(search->bare.gemm);
    EACH (outer, search->bare.graph->dims) {
        if (!(tile.axes[id].outer & dim_bit(outer))) continue;
        const int least = whole & dim_bit(outer) ? max_int((int)outer->fixed, 1) : 1;
        tile.extents[outer->index] =
            written[outer->index].value ? written[outer->index].value : least;
    }
    const int asked = written[dim->index].value;
    const int unit = asked ? asked : search->shortlist ? BLOCK_COLS / 2 : BLOCK_COLS;
    for (int run = asked ? asked : MAX_TILE_LENGTH; run > 0; run -= unit) {
        tile.extents[dim->index] = run;
        const Dim *spare = spare_dim(search, &tile, id);
        for (int count = spare ? MAX_TILE_LENGTH / run : 1; count > 1; count--) {
            Tile boxed = tile;
            boxed.extents[spare->index] = count;
            try_box(search, boxed, id);
        }
        try_box(search, tile, id);
    }
}

/* Without a producer, pingpong's place is taken by one warpgroup and a second block on the SM.
 * Decoding waits on its own instructions, so it may gain from a warpgroup for each of four slabs.
 */
static void try_consumer_modes(Search *search, Tile tile) {
    const bool has_producer = search->bare.target->producers;
    for (ConsumerMode consumer_mode = CONSUMERS_PINGPONG; consumer_mode <= CONSUMERS_COOPERATIVE;
         consumer_mode++) {
        const bool first = consumer_mode == CONSUMERS_PINGPONG;
        tile.pingpong = first && has_producer;
        tile.consumers = first && !has_producer;
        if (search->wanted->consumer_mode != CONSUMERS_OPEN &&
            search->wanted->consumer_mode != consumer_mode)
            continue;
        try_runs(search, tile, AXIS_ROWS);
        tile.consumers = MOST_CONSUMERS;
        if (!first && has_producer && is_decoded_product(search->bare.gemm->products.items[0]))
            try_runs(search, tile, AXIS_ROWS);
    }
}

static void try_axes(Search *search, const Dim *rows, const Dim *cols) {
    Tile tile = {.axes = {{rows}, {cols}}};
    for (int i = 0; i < MAX_DIMS; i++) tile.extents[i] = 1;
    Plan plan = search->bare;
    plan.tile = &tile;
    Obstacle found = assign_axes(&plan);
    if (found.kind == OBSTACLE_NONE) found = check_names(search->arena, &plan, search->wanted);
    /* Of axes that the schedule disagrees with, those that it tiles most were meant. */
    const Setting *written = search->wanted->tile;
    if (found.kind == OBSTACLE_NONE)
        try_consumer_modes(search, tile);
    else
        keep_if_better(search, &tile, found,
                       -(double)written[rows->index].value - written[cols->index].value);
}

/* Either operand may be the tile's rows, along any dimension that is its own. */
Obstacle search_plans(Arena *arena, Plan *best, const Schedule *wanted, Shortlist *shortlist) {
    const Dim *spread = spread_dim(best->graph, best->gemm);
    /* Thick blocks are for a tile that needs the registers of an open plan's producer. */
    const bool is_thick =
        wanted->blocks == BLOCKS_THICK && ragged_dim(best->graph, best->gemm->dims);
    best->is_open = wanted->is_open && best->target->has_clusters && !spread && !is_thick &&
                    !has_own_sums(best);
    Search search = {arena,
                     *best,
                     wanted,
                     measure_workload(arena, best),
                     spread,
                     .score = INFINITY,
                     .shortlist = shortlist};
    const Node *product = best->gemm->products.items[0];
    for (int swapped = 0; swapped <= 1; swapped++)
        EACH (rows, best->graph->dims)
            EACH (cols, best->graph->dims)
                if ((own_dims(product, swapped) & dim_bit(rows)) &&
                    (own_dims(product, !swapped) & dim_bit(cols)) &&
                    (!wanted->bound.rows_along || wanted->bound.rows_along->index == rows->index))
                    try_axes(&search, rows, cols);
    if (search.obstacle.message) return search.obstacle;
    best->tile = arena_copy(arena, &search.best, sizeof search.best);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT && best->is_open; id++)
        best->tile->axes[id].cluster = 1;
    const Obstacle found = work_out(arena, best, wanted, true);
    if (found.kind != OBSTACLE_NONE) return found;
    best->registers.needed = estimate_registers(best, search.work);
    best->target->deal_registers(best, best->registers.needed);
    best->work = describe_work(best, search.work);
    best->epilogue.rolls_slabs = gains_from_rolling(best, search.work);
    best->epilogue.stacks_slabs = !best->epilogue.rolls_slabs && gains_from_stacking(best);
    return found;
}
