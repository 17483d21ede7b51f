/* What the hardware allows of a tile, a cluster and a raster group. */
#include "plan/planner.h"

enum {
    MAX_CLUSTER_BLOCKS = 8,
    SHARED_COPY_ALIGN = 128,
    LOOP_REGISTERS = 20, /* for addresses and counters */
};

Obstacle obstacle(const Plan *plan, ObstacleKind kind, Setting blamed, const char *message) {
    const Schedule *schedule = &plan->graph->schedule;
    const Span fallback = schedule->written ? schedule->span : plan->graph->span;
    return (Obstacle){kind, blamed.value ? blamed.span : fallback, message};
}

static Obstacle bad_extent(Arena *arena, const Plan *plan, ObstacleKind kind, const Dim *dim,
                           int extent, const char *rule) {
    return obstacle(
        plan, kind, plan->graph->schedule.tile[dim->index],
        format(arena, "a tile cannot be %d along %s: %s", extent, written_name(dim), rule));
}

/* ---- Dimensions ---- */

/* Those that some GEMM kernel has, summed or not. */
static DimSet tiled_dims(const Placement *placement) {
    DimSet dims = 0;
    EACH (gemm, placement->gemms) {
        dims |= gemm->dims;
        EACH (product, gemm->products) dims |= dim_bit(product->dim) | product->over;
    }
    return dims;
}

/* Tiles can follow each other along an outer dimension only if one of them holds a whole run. */
static DimSet steerable_dims(const Plan *plan) {
    DimSet dims = run_dims(plan->tile);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (plan->tile->axes[id].dim->fixed != SIZE_AT_RUN_TIME) dims |= plan->tile->axes[id].outer;
    return dims;
}

static DimSet boxable_dims(const Plan *plan, const Schedule *wanted) {
    DimSet dims = steerable_dims(plan);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (wanted->tile[plan->tile->axes[id].dim->index].value) dims |= plan->tile->axes[id].outer;
    return dims;
}

static Obstacle check_name(Arena *arena, const Plan *plan, const Schedule *wanted, const Dim *dim) {
    const Setting tile = wanted->tile[dim->index], raster = wanted->raster[dim->index];
    const Setting across = raster.value ? raster : wanted->cluster[dim->index];
    const char *axes = dims_text(plan->graph, run_dims(plan->tile));
    DimSet here = plan->gemm->dims, kept = 0, in_k_blocks = 0;
    EACH (product, plan->gemm->products) here |= product->over;
    EACH (gemm, plan->placement->gemms) {
        kept |= gemm->dims;
        EACH (product, gemm->products) in_k_blocks |= dim_bit(product->dim);
    }
    if (across.value && (dim_bit(dim) & (here | ~kept) & ~steerable_dims(plan)))
        return obstacle(plan, OBSTACLE_NAMES, across,
                        format(arena, "tiles lie side by side along %s, not along %s", axes,
                               written_name(dim)));
    if (tile.value && !(tiled_dims(plan->placement) & dim_bit(dim)))
        return obstacle(
            plan, OBSTACLE_NAMES, tile,
            format(arena, "tiles do not reach along %s, so it cannot be tiled", written_name(dim)));
    /* A main loop that walks it leaves the setting to another, whose K blocks lie along it. */
    if (dim_bit(dim) & in_k_blocks & ~plan->gemm->dims) return no_obstacle;
    if (tile.value > 1 && (dim_bit(dim) & here & ~plan->gemm->dims))
        return obstacle(
            plan, OBSTACLE_NAMES, tile,
            format(arena, "the main loop takes one %s at a time, so a tile can only be 1 along it",
                   written_name(dim)));
    if (tile.value > 1 && (dim_bit(dim) & here & ~boxable_dims(plan, wanted)))
        return obstacle(plan, OBSTACLE_NAMES, tile,
                        format(arena, "a tile lies along %s, so it can only be 1 along %s", axes,
                               written_name(dim)));
    return no_obstacle;
}

static Obstacle check_one_per_axis(const Plan *plan, const Setting settings[MAX_DIMS], AxisId id) {
    int given = settings[plan->tile->axes[id].dim->index].value != 0;
    EACH (dim, plan->graph->dims)
        given += (plan->tile->axes[id].outer & dim_bit(dim)) && settings[dim->index].value;
    return given < 2 ? no_obstacle
                     : obstacle(plan, OBSTACLE_NAMES, setting_along(plan->tile, settings, id),
                                "a cluster reaches along only one dimension of each operand");
}

/* Whether the directives name only what this choice of axes can honour. */
Obstacle check_names(Arena *arena, const Plan *plan, const Schedule *wanted) {
    Obstacle found = no_obstacle;
    EACH (dim, plan->graph->dims) keep_first(&found, check_name(arena, plan, wanted, dim));
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        keep_first(&found, check_one_per_axis(plan, wanted->cluster, id));
    return found;
}

/* ---- The tile ---- */

Obstacle bad_axis(Arena *arena, const Plan *plan, AxisId id, const char *rule) {
    const Axis *axis = &plan->tile->axes[id];
    const ObstacleKind kind = id == AXIS_ROWS ? OBSTACLE_TILE_ROWS : OBSTACLE_TILE;
    if (!axis->boxed) return bad_extent(arena, plan, kind, axis->dim, axis->length, rule);
    return obstacle(plan, kind, setting_along(plan->tile, plan->graph->schedule.tile, id),
                    format(arena, "a tile cannot be %d along %s together: %s", axis->length,
                           dims_text(plan->graph, axis_dims(plan->tile, id)), rule));
}

static bool first_is_sparse(const Plan *plan) {
    const Tensor *rows = operand_on(plan->tile, plan->gemm->products.items[0], AXIS_ROWS)->tensor;
    return rows && rows->sparse;
}

/* Exactly, so that the blocks of a cluster always have the same rows. */
static bool cluster_covers(const Plan *plan, const Dim *dim) {
    const Axis *cols = &plan->tile->axes[AXIS_COLS];
    return plan->target->has_clusters && dim == spread_dim(plan->graph, plan->gemm) &&
           dim == cols->dim && !cols->boxed && cols->cluster == ceil_div(dim->fixed, cols->length);
}

Obstacle check_tile(Arena *arena, const Plan *plan) {
    const int rows = tile_rows(plan->tile), cols = tile_cols(plan->tile);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (plan->tile->axes[id].boxed && run_length(plan->tile, id) % BLOCK_COLS)
            return bad_extent(
                arena, plan, OBSTACLE_BOX, plan->tile->axes[id].dim, run_length(plan->tile, id),
                "where a tile's side has several dimensions, the inner one takes multiples of 16");
    if (rows % SLAB_ROWS || rows > MAX_TILE_LENGTH)
        return bad_axis(arena, plan, AXIS_ROWS,
                        first_is_sparse(plan)
                            ? "the sparse operand's side must be 64, 128, 192 or 256"
                            : "the tensor cores need one side to be 64, 128, 192 or 256");
    if (cols % 8 || cols > MAX_TILE_LENGTH)
        return bad_axis(arena, plan, AXIS_COLS, "the tensor cores take multiples of 8, up to 256");
    const DimSet whole = whole_dims(plan->gemm);
    EACH (dim, plan->graph->dims)
        if ((whole & dim_bit(dim)) && plan->tile->extents[dim->index] < dim->fixed &&
            !cluster_covers(plan, dim))
            return bad_extent(arena, plan, OBSTACLE_TILE, dim, plan->tile->extents[dim->index],
                              "a reduction that is used again needs all of it in one tile");
    return plan->gemm->chain ? check_chained_tile(arena, plan) : no_obstacle;
}

/* A K block is one slice, or two, or whole lines of the widest swizzle. */
static bool is_k_block_size(const MainLoop *loop, int length) {
    const int slices = length / loop->slice;
    if (length < loop->least_tile || length > MAX_TILE_LENGTH || length % loop->slice) return false;
    return loop->decodes ? is_power_of_two(slices) : slices <= 2 || slices % 4 == 0;
}

Obstacle check_k_block(Arena *arena, const Plan *plan, const MainLoop *loop) {
    if (is_k_block_size(loop, loop->tile)) return no_obstacle;
    Text choices = {.arena = arena};
    int count = 0, listed = 0;
    for (int length = 1; length <= MAX_TILE_LENGTH; length++)
        count += is_k_block_size(loop, length);
    for (int length = 1; length <= MAX_TILE_LENGTH; length++)
        if (is_k_block_size(loop, length))
            append_listed(&choices, format(arena, "%d", length), listed++, count, "and");
    return bad_extent(arena, plan, OBSTACLE_TILE, loop->dim, loop->tile,
                      format(arena, "the choices are %s", text_string(&choices)));
}

/* ---- The cluster ---- */

/* Of the operand or of a companion, whichever has the shortest lines. */
static int shared_bytes(const Plan *plan, const Transfer *operand) {
    const int lines =
        operand->transposed ? operand->layout.lines : run_length(plan->tile, operand->side);
    int line_bytes = operand->layout.line_bytes;
    EACH (companion, operand->companions)
        line_bytes = min_int(line_bytes, companion->layout.line_bytes);
    return lines * line_bytes;
}

bool can_share(const Plan *plan, const Transfer *operand, int blocks) {
    return blocks == 1 || shared_bytes(plan, operand) % (blocks * SHARED_COPY_ALIGN) == 0;
}

/* The blocks along one axis share the other axis's operand. */
static Obstacle check_sharing(Arena *arena, const Plan *plan, const Transfer *shared) {
    const Axis *axis = &plan->tile->axes[!shared->side];
    const Setting written = setting_along(plan->tile, plan->graph->schedule.cluster, !shared->side);
    if (!is_power_of_two(axis->cluster) || axis->cluster > MAX_CLUSTER_BLOCKS)
        return obstacle(plan, OBSTACLE_CLUSTER, written,
                        format(arena,
                               "a cluster cannot be %d along %s: the choices are 1, 2, 4 and 8",
                               axis->cluster, written_name(axis->dim)));
    if (!can_share(plan, shared, axis->cluster))
        return obstacle(
            plan, OBSTACLE_CLUSTER, written,
            format(arena,
                   "%d blocks cannot share the %d bytes of a tile of '%s' in parts of %d bytes",
                   axis->cluster, shared_bytes(plan, shared), shared->access->tensor->name,
                   SHARED_COPY_ALIGN));
    return no_obstacle;
}

Obstacle check_cluster(Arena *arena, const Plan *plan) {
    EACH (loop, plan->loops) {
        EACH (operand, loop->operands) {
            const Obstacle found = check_sharing(arena, plan, operand);
            if (found.kind != OBSTACLE_NONE) return found;
        }
    }
    if (cluster_blocks(plan->tile) > MAX_CLUSTER_BLOCKS)
        return obstacle(plan, OBSTACLE_CLUSTER,
                        setting_along(plan->tile, plan->graph->schedule.cluster, AXIS_COLS),
                        format(arena, "this cluster has %d blocks, and the limit is %d",
                               cluster_blocks(plan->tile), MAX_CLUSTER_BLOCKS));
    const Axis *raster_side = &plan->tile->axes[plan->raster_axis];
    if (plan->raster_group % raster_side->cluster)
        return obstacle(
            plan, OBSTACLE_CLUSTER,
            setting_along(plan->tile, plan->graph->schedule.raster, plan->raster_axis),
            format(arena, "a raster group of %d tiles along %s would split a cluster of %d",
                   plan->raster_group, written_name(raster_side->dim), raster_side->cluster));
    return no_obstacle;
}

/* ---- Registers ---- */

Obstacle check_registers(Arena *arena, const Plan *plan) {
    const int accumulators = accumulators_per_thread(plan);
    const int rest = max_int(LEAST_SPARE_REGISTERS, main_loop_registers(plan) + LOOP_REGISTERS);
    if (accumulators + rest <= plan->registers.consumer) return no_obstacle;
    Obstacle found =
        obstacle(plan, OBSTACLE_REGISTERS, (Setting){0},
                 format(arena,
                        "this tile needs %d registers per thread, and the limit is %d: %d x %d "
                        "accumulators over %d threads are %d, and the rest of the kernel takes %d",
                        accumulators + rest, plan->registers.consumer, tile_rows(plan->tile),
                        tile_cols(plan->tile) * plan->gemm->accumulators.count,
                        groups_per_tile(plan->tile) * GROUP_THREADS, accumulators, rest));
    if (plan->gemm->accumulators.count > 1)
        found.advice = format(arena,
                              "each of the %d matmuls has accumulators of its own: use a narrower "
                              "tile, or split the kernel",
                              plan->gemm->accumulators.count);
    else if (rest > LEAST_SPARE_REGISTERS)
        found.advice = "partial sums need registers of their own, to be scaled or promoted: use a "
                       "narrower tile";
    return found;
}
