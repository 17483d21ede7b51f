/* What the hardware allows of a tile, a cluster and a band. */
#include "plan/planner.h"

enum {
    MAX_TILE_ROWS = 256, /* the copy engine's boxes are at most this long */
    MAX_TILE_SUM = 256,
    MAX_CLUSTER_BLOCKS = 8,
    SHARED_COPY_ALIGN = 128,
    LEAST_SPARE_REGISTERS = 24, /* for addresses, counters and the epilogue's arithmetic */
};

static const Obstacle no_obstacle = {.kind = OBSTACLE_NONE};

Obstacle obstacle(const Plan *plan, ObstacleKind kind, Setting blamed, const char *message) {
    const Schedule *schedule = &plan->graph->schedule;
    const Span fallback = schedule->written ? schedule->span : plan->graph->span;
    return (Obstacle){kind, blamed.value ? blamed.span : fallback, message};
}

static Obstacle bad_extent(Arena *arena, const Plan *plan, AxisId id, const char *rule) {
    const Axis *axis = &plan->axes[id];
    return obstacle(
        plan, id == AXIS_ROWS ? OBSTACLE_TILE_ROWS : OBSTACLE_TILE,
        plan->graph->schedule.tile[axis->dim->index],
        format(arena, "a tile cannot be %d along %s: %s", axis->tile, axis->dim->name, rule));
}

Obstacle check_tile(Arena *arena, const Plan *plan) {
    const int rows = plan->axes[AXIS_ROWS].tile, cols = plan->axes[AXIS_COLS].tile;
    const int sum = plan->axes[AXIS_SUM].tile;
    if (rows % SLAB_ROWS || rows > MAX_TILE_ROWS)
        return bad_extent(arena, plan, AXIS_ROWS, "wgmma needs one side to be 64, 128, 192 or 256");
    if (cols % 8 || cols > MAX_WGMMA_COLS)
        return bad_extent(arena, plan, AXIS_COLS, "wgmma takes multiples of 8, up to 256");
    if ((sum != 16 && sum != 32 && sum % 64) || sum > MAX_TILE_SUM)
        return bad_extent(arena, plan, AXIS_SUM, "the choices are 16, 32, 64, 128, 192 and 256");
    EACH (node, plan->accesses) {
        if (node->tensor->rank != 2 || contiguous_dim(node->tensor) != plan->axes[AXIS_COLS].dim)
            continue;
        if (cols * dtype_bytes(node->tensor->dtype) % BULK_ALIGN_BYTES)
            return bad_extent(arena, plan, AXIS_COLS,
                              format(arena, "the tiles of '%s' must start at multiples of 16 bytes",
                                     node->tensor->name));
    }
    return no_obstacle;
}

/* The blocks along one axis share the other axis's operand. */
static Obstacle check_sharing(Arena *arena, const Plan *plan, AxisId id) {
    const Axis *axis = &plan->axes[id];
    const Setting written = plan->graph->schedule.cluster[axis->dim->index];
    const Operand *shared = &plan->operands[id == AXIS_ROWS ? AXIS_COLS : AXIS_ROWS];
    if (!is_power_of_two(axis->cluster) || axis->cluster > MAX_CLUSTER_BLOCKS)
        return obstacle(plan, OBSTACLE_CLUSTER, written,
                        format(arena,
                               "a cluster cannot be %d along %s: the choices are 1, 2, 4 and 8",
                               axis->cluster, axis->dim->name));
    const int panel_bytes = shared->lines * shared->line_bytes;
    if (panel_bytes % (axis->cluster * SHARED_COPY_ALIGN))
        return obstacle(
            plan, OBSTACLE_CLUSTER, written,
            format(arena,
                   "%d blocks cannot share the %d bytes of a tile of '%s' in parts of %d bytes",
                   axis->cluster, panel_bytes, shared->tensor->name, SHARED_COPY_ALIGN));
    return no_obstacle;
}

Obstacle check_cluster(Arena *arena, const Plan *plan) {
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++) {
        const Obstacle found = check_sharing(arena, plan, id);
        if (found.kind != OBSTACLE_NONE) return found;
    }
    if (cluster_blocks(plan) > MAX_CLUSTER_BLOCKS)
        return obstacle(plan, OBSTACLE_CLUSTER, (Setting){0},
                        format(arena, "this cluster has %d blocks, and the limit is %d",
                               cluster_blocks(plan), MAX_CLUSTER_BLOCKS));
    const Axis *banded = &plan->axes[plan->band_axis];
    if (plan->band % banded->cluster)
        return obstacle(plan, OBSTACLE_CLUSTER, plan->graph->schedule.raster[banded->dim->index],
                        format(arena, "a band of %d tiles along %s would split a cluster of %d",
                               plan->band, banded->dim->name, banded->cluster));
    return no_obstacle;
}

Obstacle check_registers(Arena *arena, const Plan *plan) {
    const int accumulators = accumulators_per_thread(plan);
    if (accumulators + LEAST_SPARE_REGISTERS <= consumer_registers(plan)) return no_obstacle;
    return obstacle(plan, OBSTACLE_REGISTERS, (Setting){0},
                    format(arena,
                           "this tile needs %d registers per thread, and the limit is %d: %d x %d "
                           "sums over %d threads are %d, and the rest of the kernel takes %d",
                           accumulators + LEAST_SPARE_REGISTERS, consumer_registers(plan),
                           plan->axes[AXIS_ROWS].tile, plan->axes[AXIS_COLS].tile,
                           groups_per_tile(plan) * GROUP_THREADS, accumulators,
                           LEAST_SPARE_REGISTERS));
}
