/* What the hardware allows of a tile, a cluster and a band. */
#include "plan/planner.h"

enum {
    MAX_TILE_ROWS = 256, /* the copy engine's boxes are at most this long */
    MAX_TILE_SUM = 256,
    MAX_CLUSTER_BLOCKS = 8,
    SHARED_COPY_ALIGN = 128,
    LEAST_SPARE_REGISTERS = 32, /* for addresses, counters and the epilogue's arithmetic */
    /* ptxas holds each single instruction to the registers that a thread starts with, which beside
     * three consumers and the producer is 128. */
    WIDEST_OF_THREE_CONSUMERS = 200,
};

static const Obstacle no_obstacle = {.kind = OBSTACLE_NONE};

Obstacle obstacle(const Plan *plan, ObstacleKind kind, Setting blamed, const char *message) {
    const Schedule *schedule = &plan->graph->schedule;
    const Span fallback = schedule->written ? schedule->span : plan->graph->span;
    return (Obstacle){kind, blamed.value ? blamed.span : fallback, message};
}

static Obstacle bad_extent(Arena *arena, const Plan *plan, const Dim *dim, int extent,
                           const char *rule) {
    return obstacle(plan, dim == plan->axes[AXIS_ROWS].dim ? OBSTACLE_TILE_ROWS : OBSTACLE_TILE,
                    plan->graph->schedule.tile[dim->index],
                    format(arena, "a tile cannot be %d along %s: %s", extent, dim->name, rule));
}

static bool is_summed(const Graph *graph, const Dim *dim) {
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT && node->dim == dim) return true;
    return false;
}

/* Whether the directives name only what this choice of axes can honour. */
Obstacle check_names(Arena *arena, const Plan *plan, const Schedule *wanted) {
    const char *axes = dims_text(plan->graph, tile_axes(plan));
    EACH (dim, plan->graph->dims) {
        const Setting tile = wanted->tile[dim->index], raster = wanted->raster[dim->index];
        const Setting across = raster.value ? raster : wanted->cluster[dim->index];
        if (tile_axes(plan) & dim_bit(dim)) continue;
        if (across.value)
            return obstacle(
                plan, OBSTACLE_NAMES, across,
                format(arena, "tiles lie side by side along %s, not along %s", axes, dim->name));
        if (!tile.value || is_summed(plan->graph, dim)) continue;
        if (!(plan->placement->tile_dims & dim_bit(dim)))
            return obstacle(
                plan, OBSTACLE_NAMES, tile,
                format(arena, "tiles do not reach along %s, so it cannot be tiled", dim->name));
        if (tile.value > 1)
            return obstacle(plan, OBSTACLE_NAMES, tile,
                            format(arena, "a tile lies along %s, so it can only be 1 along %s",
                                   axes, dim->name));
    }
    return no_obstacle;
}

Obstacle check_tile(Arena *arena, const Plan *plan) {
    const Axis *rows = &plan->axes[AXIS_ROWS], *cols = &plan->axes[AXIS_COLS];
    if (rows->tile % SLAB_ROWS || rows->tile > MAX_TILE_ROWS)
        return bad_extent(arena, plan, rows->dim, rows->tile,
                          "wgmma needs one side to be 64, 128, 192 or 256");
    if (cols->tile % 8 || cols->tile > MAX_WGMMA_COLS)
        return bad_extent(arena, plan, cols->dim, cols->tile,
                          "wgmma takes multiples of 8, up to 256");
    if (plan->placement->passes.count > 1 && cols->tile < cols->dim->fixed)
        return bad_extent(arena, plan, cols->dim, cols->tile,
                          "a reduction that is used again needs all of it in one tile");
    EACH (node, plan->placement->accesses) {
        if (!is_matrix_access(plan, node) || row_dim(node->tensor) != cols->dim) continue;
        if (cols->tile * element_pitch(node->tensor) % BULK_ALIGN_BYTES)
            return bad_extent(arena, plan, cols->dim, cols->tile,
                              format(arena, "the tiles of '%s' must start at multiples of 16 bytes",
                                     node->tensor->name));
    }
    return no_obstacle;
}

Obstacle check_step(Arena *arena, const Plan *plan, const Phase *phase) {
    if ((phase->tile == 16 || phase->tile == 32 || phase->tile % 64 == 0) &&
        phase->tile <= MAX_TILE_SUM)
        return no_obstacle;
    return bad_extent(arena, plan, phase->dim, phase->tile,
                      "the choices are 16, 32, 64, 128, 192 and 256");
}

/* The blocks along one axis share the other axis's operand. */
static Obstacle check_sharing(Arena *arena, const Plan *plan, const Operand *shared) {
    const Axis *axis = &plan->axes[!shared->side];
    const Setting written = plan->graph->schedule.cluster[axis->dim->index];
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
                   axis->cluster, panel_bytes, shared->load->tensor->name, SHARED_COPY_ALIGN));
    return no_obstacle;
}

Obstacle check_cluster(Arena *arena, const Plan *plan) {
    EACH (phase, plan->phases) {
        EACH (operand, phase->operands) {
            const Obstacle found = check_sharing(arena, plan, operand);
            if (found.kind != OBSTACLE_NONE) return found;
        }
    }
    if (cluster_blocks(plan) > MAX_CLUSTER_BLOCKS)
        return obstacle(plan, OBSTACLE_CLUSTER,
                        plan->graph->schedule.cluster[plan->axes[AXIS_COLS].dim->index],
                        format(arena, "this cluster has %d blocks, and the limit is %d",
                               cluster_blocks(plan), MAX_CLUSTER_BLOCKS));
    const Axis *banded = &plan->axes[plan->band_axis];
    if (plan->band % banded->cluster)
        return obstacle(plan, OBSTACLE_CLUSTER, plan->graph->schedule.raster[banded->dim->index],
                        format(arena, "a band of %d tiles along %s would split a cluster of %d",
                               plan->band, banded->dim->name, banded->cluster));
    return no_obstacle;
}

static int widest_wgmma(const Plan *plan) {
    int products = 0;
    EACH (phase, plan->phases)
        EACH (multiplication, phase->multiplications)
            products = max_int(products, multiplication->count);
    return products * plan->axes[AXIS_COLS].tile;
}

Obstacle check_registers(Arena *arena, const Plan *plan) {
    if (plan->consumers == 3 && widest_wgmma(plan) > WIDEST_OF_THREE_CONSUMERS)
        return obstacle(plan, OBSTACLE_REGISTERS, (Setting){0},
                        format(arena,
                               "with three warpgroups, each thread starts with 128 registers, so "
                               "one wgmma may be %d wide, not %d",
                               WIDEST_OF_THREE_CONSUMERS, widest_wgmma(plan)));
    const int accumulators = accumulators_per_thread(plan);
    if (accumulators + LEAST_SPARE_REGISTERS <= consumer_registers(plan)) return no_obstacle;
    Obstacle found = obstacle(
        plan, OBSTACLE_REGISTERS, (Setting){0},
        format(arena,
               "this tile needs %d registers per thread, and the limit is %d: %d x %d "
               "sums over %d threads are %d, and the rest of the kernel takes %d",
               accumulators + LEAST_SPARE_REGISTERS, consumer_registers(plan),
               plan->axes[AXIS_ROWS].tile,
               plan->axes[AXIS_COLS].tile * plan->placement->accumulators.count,
               groups_per_tile(plan) * GROUP_THREADS, accumulators, LEAST_SPARE_REGISTERS));
    if (plan->placement->accumulators.count > 1)
        found.advice = format(
            arena,
            "each of the %d products has sums of its own: use a narrower tile, or split the kernel",
            plan->placement->accumulators.count);
    return found;
}
