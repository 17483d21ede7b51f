/* Chooses a plan: tries every candidate that agrees with the schedule, and keeps the fastest. */
#include "plan/planner.h"

#include <math.h>

enum { DEFAULT_TILE_SUM = 64, DEFAULT_BAND = 16, MAX_STAGES = 64, MAX_BAND = 1 << 15 };

typedef struct {
    Arena *arena;
    const Schedule *wanted;
    Workload work;
    Plan best; /* or, if none can run, the one that came nearest */
    Obstacle obstacle;
    double score; /* lower is better */
} Search;

/* ---- One candidate ---- */

static Operand plan_operand(const Plan *plan, const Tensor *tensor, AxisId side) {
    const bool transposed = contiguous_dim(tensor) != plan->axes[AXIS_SUM].dim;
    const int along = plan->axes[transposed ? side : AXIS_SUM].tile * dtype_bytes(tensor->dtype);
    const int line_bytes = transposed ? WIDEST_SWIZZLE : min_int(along, WIDEST_SWIZZLE);
    return (Operand){.tensor = tensor,
                     .transposed = transposed,
                     .panels = (int)ceil_div(along, line_bytes),
                     .lines = plan->axes[transposed ? AXIS_SUM : side].tile,
                     .line_bytes = line_bytes,
                     .sharers = plan->axes[side == AXIS_ROWS ? AXIS_COLS : AXIS_ROWS].cluster};
}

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
    if (found.kind == OBSTACLE_NONE) {
        for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
            plan.operands[side] = plan_operand(&plan, plan.operands[side].tensor, side);
        found = check_cluster(search->arena, &plan);
    }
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
    plan.axes[plan.axes[AXIS_ROWS].tile > plan.axes[AXIS_COLS].tile ? AXIS_COLS : AXIS_ROWS]
        .cluster = 2;
    try_candidate(search, plan);
}

static void try_tiles(Search *search, Plan plan) {
    Axis *rows = &plan.axes[AXIS_ROWS], *cols = &plan.axes[AXIS_COLS], *sum = &plan.axes[AXIS_SUM];
    const Setting *written = search->wanted->tile;
    const Range heights =
        choices(written[rows->dim->index], (Range){4 * SLAB_ROWS, SLAB_ROWS, SLAB_ROWS});
    const Range widths = choices(written[cols->dim->index], (Range){MAX_WGMMA_COLS, 16, 16});
    sum->tile = written[sum->dim->index].value ? written[sum->dim->index].value : DEFAULT_TILE_SUM;
    for (rows->tile = heights.most; rows->tile >= heights.least; rows->tile -= heights.step)
        for (cols->tile = widths.most; cols->tile >= widths.least; cols->tile -= widths.step)
            try_clusters(search, plan);
}

static const Dim *own_dim(const Node *product, const Tensor *operand) {
    return operand->dims[operand->dims[0] == product->dim];
}

/* Either operand may be the tile's rows. */
static Search search_plans(Arena *arena, Plan plan, const Schedule *wanted) {
    Search search = {arena, wanted, measure_workload(arena, plan.graph), .score = INFINITY};
    plan.axes[AXIS_SUM] = (Axis){plan.product->dim, .cluster = 1};
    for (int swapped = 0; swapped <= 1; swapped++) {
        for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++) {
            plan.operands[side].tensor = plan.product->args[side ^ swapped]->tensor;
            plan.axes[side].dim = own_dim(plan.product, plan.operands[side].tensor);
        }
        for (Teamwork teamwork = TEAMWORK_PINGPONG; teamwork <= TEAMWORK_COOPERATIVE; teamwork++) {
            plan.pingpong = teamwork == TEAMWORK_PINGPONG;
            if (wanted->teamwork == TEAMWORK_OPEN || wanted->teamwork == teamwork)
                try_tiles(&search, plan);
        }
    }
    return search;
}

/* ---- Impossible schedules ---- */

static void check_named_dims(Diags *diags, const Graph *graph, const Node *product) {
    const Schedule *schedule = &graph->schedule;
    EACH (dim, graph->dims) {
        const Setting tile = schedule->tile[dim->index], raster = schedule->raster[dim->index];
        const Setting across = raster.value ? raster : schedule->cluster[dim->index];
        if (tile.value && dim != product->dim && !(product->dims & dim_bit(dim)))
            diag_error(diags, tile.span, "the product has no dimension %s to tile", dim->name);
        if (across.value && !(product->dims & dim_bit(dim)))
            diag_error(diags, across.span, "tiles lie side by side along %s, not along %s",
                       dims_text(graph, product->dims), dim->name);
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

/* The loads and stores of the epilogue. An operand that only the product reads is not among them.
 */
static Nodes epilogue_accesses(Arena *arena, const Graph *graph) {
    bool *read = NEW(arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        for (int i = 0; i < node->arity && node->type != NODE_PRODUCT; i++)
            read[node->args[i]->id] = true;
    Nodes accesses = {0};
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE || (node->type == NODE_LOAD && read[node->id]))
            PUSH(arena, accesses, node);
    return accesses;
}

const Plan *make_plan(Diags *diags, const Graph *graph) {
    Arena *arena = diags->arena;
    const Plan bare = {graph, graph_product(graph), .accesses = epilogue_accesses(arena, graph)};
    const int earlier_errors = diags->errors;
    check_named_dims(diags, graph, bare.product);
    if (diags->errors > earlier_errors) return NULL;

    const Search search = search_plans(arena, bare, &graph->schedule);
    if (search.obstacle.kind == OBSTACLE_NONE) return arena_copy(arena, &search.best, sizeof(Plan));
    Diag *diag = diag_error(diags, search.obstacle.span, "%s", search.obstacle.message);
    note_buffers(diag, &search.best);
    note_nearest_fit(arena, diag, bare);
    return NULL;
}
