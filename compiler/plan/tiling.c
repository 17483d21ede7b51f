/* What a plan leaves to the launcher, which runtime/host/tiling.c then decides. */
#include "plan/planner.h"

#include <math.h>

/* The accumulators of a narrower tile are the first of a wider one's, so one epilogue serves all
 * widths. That takes one main loop, whose products go straight into them. */
bool can_be_elastic(const Plan *plan) {
    enum { MOST_PRODUCTS = 4 };
    const Nodes products = plan->gemm->products;
    const Node *first = products.items[0];
    EACH (product, products)
        for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++) {
            const Tensor *own = operand_on(plan->tile, product, side)->tensor,
                         *like = operand_on(plan->tile, first, side)->tensor;
            if (is_promoted(plan, product) || is_decoded_product(product) || companion_of(own) ||
                product->dim != first->dim || product->over != first->over ||
                contiguous_dim(own) != contiguous_dim(like) ||
                operand_on(plan->tile, product, side)->picks.indexed !=
                    operand_on(plan->tile, first, side)->picks.indexed ||
                dtype_bytes(own->dtype) != dtype_bytes(like->dtype))
                return false;
        }
    return products.count <= MOST_PRODUCTS && !plan->gemm->locals.count &&
           tile_dims(plan->tile) == run_dims(plan->tile) &&
           tile_cols(plan->tile) % EVT_COLS_STEP == 0 && !has_invariant_sums(plan->graph);
}

/* ---- What the launcher is told ---- */

/* 0 if the tile keeps its size. One of several slabs does: its epilogue often sets the pace, and is
 * up to a fifth slower for not knowing that size, while other widths would gain under 1%.
 *
 * Each width takes nvcc time, so a wide tile leaves the narrowest to a tiny one. A reduction across
 * the columns leaves a part for each tile, so narrow ones would need much workspace. */
static int narrowest(const Plan *plan) {
    enum { WIDE = 128, OF_A_WIDE_TILE = 80, FOR_PARTS = 64 };
    if (!plan->is_elastic || slabs_per_group(plan->tile) > 1) return 0;
    const int sums = plan->gemm->accumulators.count;
    const int width = tile_cols(plan->tile) * sums > WIDE ? OF_A_WIDE_TILE : 1;
    int least = (int)round_up(ceil_div(width, sums), EVT_COLS_STEP);
    EACH (result, plan->gemm->results)
        if (result->type == NODE_REDUCE && (result->over & axis_dims(plan->tile, AXIS_COLS)))
            least = max_int(least, FOR_PARTS);
    return min_int(least, tile_cols(plan->tile));
}

static evt_side describe_side(const Plan *plan, AxisId id) {
    enum { MOST_CLUSTER = 4 };
    const Transfer *first = first_operand(plan, id);
    evt_side side = {.tile = run_length(plan->tile, id),
                     plan->shared.rings[id]->bytes_each,
                     first->transposed ? panel_places(first->layout) : 8,
                     plan->is_open ? MOST_CLUSTER : 1};
    EACH (loop, plan->loops)
        EACH (operand, loop->operands)
            while (operand->side != id && !can_share(plan, operand, side.most_cluster))
                side.most_cluster /= 2;
    return side;
}

/* The launcher must know how many K blocks there are. A main loop that does more than issue wgmmas
 * would be up to 4% slower for not knowing where it starts. */
bool has_legs(const Plan *plan) {
    const MainLoop *loop = plan->loops.items[0];
    return plan->is_open && plan->loops.count == 1 && !loop->split &&
           !ragged_dim(plan->graph, plan->gemm->dims) && !count_promoted(loop) &&
           !has_companions(loop) && !loop->decodes;
}

/* A small tile is for short calls, which would only be slowed by the code. A producer that keeps
 * further coordinates in few registers has none left for a leg. */
static bool can_relay(const Plan *plan) {
    enum { FEWEST_ACCUMULATORS = 128 * 96, ENOUGH_REGISTERS = 32 };
    const bool is_cramped =
        plan->gemm->dims != run_dims(plan->tile) && plan->registers.producer < ENOUGH_REGISTERS;
    return has_legs(plan) && !is_cramped && !count_accumulators(plan, KIND_LONG, NULL) &&
           accumulators_per_tile(plan) >= FEWEST_ACCUMULATORS;
}

evt_work describe_work(const Plan *plan, Workload workload) {
    const SharedMemory *shared = &plan->shared;
    const bool splits = shared->partials && shared->partials->count;
    const int sum_bytes = accumulators_per_tile(plan) * (int)sizeof(float);
    evt_work work = {describe_side(plan, AXIS_ROWS),
                     describe_side(plan, AXIS_COLS),
                     .least_cols = narrowest(plan),
                     plan->tile->consumers,
                     plan->tile->pingpong,
                     plan->stages,
                     ring_bytes(plan),
                     splits ? sum_bytes : 0,
                     can_relay(plan) ? sum_bytes : 0};
    estimate_cycles(plan, workload, &work);
    return work;
}

/* ---- What it makes of that ---- */

/* As evt_times has it, a count is at most 2^48. */
static int64_t count_at(const Plan *plan, const Formula *formula, const int64_t *sizes) {
    return (int64_t)fmin(formula_at(formula, plan->graph, sizes), 0x1p48);
}

/* Of the whole call, as far as that has been planned. */
static int64_t count_multiply_adds(const Plan *plan, const int64_t *sizes) {
    int64_t count = count_at(plan, plan->grid.multiply_adds, sizes);
    EACH (kernel, plan->placement->kernels)
        if (kernel->gemm != plan->gemm && kernel->choices.count && LAST(kernel->choices)->is_open)
            count += count_at(plan, LAST(kernel->choices)->grid.multiply_adds, sizes);
    return count;
}

evt_tiling tiling_at(const Plan *plan, const int64_t *sizes, WorkspaceGiven given) {
    const Grid *grid = &plan->grid;
    evt_work work = plan->work;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        evt_side *side = id == AXIS_ROWS ? &work.rows : &work.cols;
        side->length = count_at(plan, grid->lengths[id], sizes);
        side->repeats = count_at(plan, grid->repeats[id], sizes);
    }
    work.batch = count_at(plan, grid->batch, sizes);
    work.k_blocks = count_at(plan, grid->k_blocks, sizes);
    work.bytes = count_at(plan, grid->bytes, sizes);
    evt_gpu gpu = *evt_h100();
    gpu.has_batons =
        given == WORKSPACE_WANTED && count_multiply_adds(plan, sizes) >= EVT_USUAL_WORK_FOR_RELAY;
    return evt_best_tiling(&work, &gpu);
}

/* The rings start where they did, and their stages are as large as the tile needs. */
static void resize_rings(Arena *arena, Plan *plan) {
    SharedMemory *shared = &plan->shared;
    const SharedMemory planned = *shared;
    int offset = planned.rings[AXIS_ROWS]->offset;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        Buffer *ring = shared->rings[id] = arena_copy(arena, planned.rings[id], sizeof *ring);
        ring->count = plan->stages;
        ring->bytes_each = plan->loops.items[0]->bytes[id];
        ring->offset = offset;
        offset += buffer_bytes(ring);
    }
    memset(&shared->buffers, 0, sizeof shared->buffers);
    EACH (buffer, planned.buffers)
        PUSH(arena, shared->buffers,
             buffer == planned.rings[AXIS_ROWS]   ? shared->rings[AXIS_ROWS]
             : buffer == planned.rings[AXIS_COLS] ? shared->rings[AXIS_COLS]
                                                  : buffer);
}

const Plan *with_tiling(const Plan *open, evt_tiling tiling) {
    Arena *arena = open->graph->arena;
    Plan *plan = arena_copy(arena, open, sizeof *open);
    Tile *tile = plan->tile = arena_copy(arena, open->tile, sizeof *tile);
    tile->axes[AXIS_ROWS].cluster = (int)tiling.cluster_rows;
    tile->axes[AXIS_COLS].cluster = (int)tiling.cluster_cols;
    plan->raster_axis = tiling.rasters_rows ? AXIS_ROWS : AXIS_COLS;
    plan->raster_group = (int)tiling.raster_group * tile->axes[plan->raster_axis].cluster;
    tile->pingpong = tiling.pingpong;
    plan->stages = (int)tiling.stages;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT && plan->is_elastic; id++)
        tile->axes[id].length = tile->extents[tile->axes[id].dim->index] =
            (int)(id == AXIS_ROWS ? tiling.rows : tiling.cols);
    Schedule same_k_blocks = {0};
    EACH (loop, open->loops)
        if (plan->is_elastic) same_k_blocks.tile[loop->dim->index].value = loop->tile;
    memset(&plan->loops, 0, sizeof plan->loops);
    plan_loops(arena, plan, &same_k_blocks);
    if (plan->is_elastic) resize_rings(arena, plan);
    EACH (loop, plan->loops)
        EACH (operand, loop->operands) operand->slots = plan->shared.rings[operand->side];
    plan->grid = make_grid(arena, plan, true);
    return plan;
}
