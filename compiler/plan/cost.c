/* A rough model of a plan's time, for choosing among candidates. */
#include "plan/planner.h"

#include <math.h>

enum {
    ASSUMED_SUM = 2048,     /* when the summed size is not known */
    ASSUMED_SHARES = 4,     /* of a chain's sum, when the launch works them out */
    ASSUMED_WALK = 64,      /* when a walked size is not */
    ASSUMED_SIDE = 1 << 20, /* when an axis's is not: so large that rounding to tiles is nothing */
    ASSUMED_LAYER = 4096,   /* when it is not, but another is known to be small */
    ASSUMED_QUERIES = 32,   /* of each head, when they are so few that blocks share the keys */
};

/* ---- Sizes that are not known have to be guessed ---- */

/* The fixed sizes that a program could as well leave open: not those of heads, say. */
static bool could_be_open(const Plan *plan, const Dim *dim) {
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (dim == plan->tile->axes[id].dim && !plan->tile->axes[id].outer) return !dim->implied;
    return dim->fixed > MAX_TILE_LENGTH;
}

static bool is_open(const Plan *plan, const Dim *dim) {
    if (plan->graph->schedule.as_if_open && could_be_open(plan, dim)) return true;
    return dim->fixed == SIZE_AT_RUN_TIME && !plan->graph->schedule.sizes[dim->index];
}

static double known_size(const Plan *plan, const Dim *dim) {
    const int64_t size =
        dim->fixed == SIZE_AT_RUN_TIME ? plan->graph->schedule.sizes[dim->index] : dim->fixed;
    return fmax((double)size, 1);
}

/* A dynamic dimension is walked, unless it is `own`. A guess says nothing of how tiles round. */
static double guess(const Plan *plan, const Formula *formula, const Dim *own, int own_size) {
    const Dim *shares = plan->gemm->chain ? plan->gemm->chain->product->split : NULL;
    double sizes[MAX_DIMS];
    EACH (dim, plan->graph->dims)
        sizes[dim->index] = !is_open(plan, dim) ? known_size(plan, dim)
                            : dim == own        ? own_size
                            : dim == shares     ? ASSUMED_SHARES
                                                : ASSUMED_WALK * plan->tile->extents[dim->index];
    return evaluate_formula(formula, sizes);
}

static int assumed_side(const Plan *plan, const Axis *axis) {
    if (plan->gemm->chain && plan->graph->schedule.long_rows && (axis->outer & ~axis->merged))
        return ASSUMED_QUERIES;
    EACH (dim, plan->graph->dims)
        if (plan->graph->schedule.sizes[dim->index]) return ASSUMED_LAYER;
    return ASSUMED_SIDE;
}

/* A side with any unknown size is long. If `dim` is fixed, the length is in its other ones. */
double guess_tiles(const Plan *plan, AxisId id) {
    const Axis *axis = &plan->tile->axes[id];
    const int side = assumed_side(plan, axis);
    double tiles = guess(plan, plan->grid.tiles[id], axis->dim, side), known_boxes = 1;
    bool has_open_outer = false;
    EACH (dim, plan->graph->dims) {
        const int extent = plan->tile->extents[dim->index];
        if (!(axis->outer & dim_bit(dim))) continue;
        has_open_outer |= is_open(plan, dim);
        if (is_open(plan, dim))
            tiles /= extent;
        else if (!(axis->merged & dim_bit(dim)))
            known_boxes *= ceil(known_size(plan, dim) / extent);
    }
    if (!is_open(plan, axis->dim))
        return has_open_outer && side == ASSUMED_SIDE ? tiles * ASSUMED_SIDE / ASSUMED_WALK : tiles;
    /* Against the same total, a dynamic dimension beside a long known one is probably short. */
    return known_boxes >= SLAB_ROWS ? 2 * tiles : tiles;
}

static double guess_waves(const Plan *plan) {
    double items = guess(plan, plan->grid.batch, NULL, 0);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        items *= ceil(guess_tiles(plan, id) / plan->tile->axes[id].cluster);
    return ceil(items / clusters_at_once(plan));
}

/* ---- The epilogue ---- */

/* An input that lacks a dimension is read by many tiles, and mostly from L2. */
static bool is_read_once(const Plan *plan, const Transfer *input) {
    return input->access->dims == plan->gemm->dims;
}

/* Input subtiles that find no slot before the main loop are awaited, behind the tile's stores. */
static double waiting_cycles(const Plan *plan) {
    double read = 0, written = 0;
    EACH (input, plan->epilogue.inputs) read += is_read_once(plan, input) ? input->layout.pitch : 0;
    EACH (output, plan->epilogue.outputs) written += output->layout.pitch;
    if (read == 0 || !plan->target->has_tma) return 0;
    const double late = 1 - (double)plan->epilogue.staging.input_depth / subtiles_per_warp(plan);
    return late * tile_rows(plan->tile) * tile_cols(plan->tile) * (read + written) *
           plan->target->costs->sm_count / plan->target->costs->dram_bytes_per_cycle;
}

static double issuing_cycles(const Plan *plan, Workload work) {
    /* A scheduler has one warp of each warpgroup, and issues an instruction a cycle. */
    const double elements = (double)accumulators_per_thread(plan) / plan->gemm->accumulators.count;
    return elements * work.instructions * groups_per_tile(plan->tile) +
           subtiles_per_warp(plan) * plan->target->costs->subtile_cycles;
}

static double epilogue_cycles(const Plan *plan, Workload work) {
    return issuing_cycles(plan, work) + waiting_cycles(plan);
}

/* ---- The main loop ---- */

/* A scheduler has one warp of each warpgroup, and few cannot keep it busy. */
static double decoding_cycles(const Plan *plan, const MainLoop *loop) {
    const Costs *costs = plan->target->costs;
    const int terms = slabs_per_group(plan->tile) * loop->tile * loop->multiplications.count;
    return terms * (costs->decoding.alone + costs->decoding.each * groups_per_tile(plan->tile));
}

/* A partial sum must be finished before it is added up, and meanwhile only another warpgroup can
 * keep the tensor cores busy. */
static double multiplying_cycles(const Plan *plan, const MainLoop *loop) {
    const int slabs = tile_rows(plan->tile) / SLAB_ROWS, slices = loop->tile / loop->slice;
    const Costs *costs = plan->target->costs;
    double busy = 0, adding = 0;
    EACH (multiplication, loop->multiplications) {
        const int cols = multiplication_cols(plan, multiplication);
        busy += (double)slabs * slices * SLAB_ROWS * cols * 16 / costs->products_per_cycle;
        if (multiplication->promoted) adding += slabs * (cols + costs->promotion_cycles);
    }
    if (has_companions(loop)) adding += 2 * costs->promotion_cycles;
    const double multiplying =
        fmax(busy + adding / 8, (busy + adding) / groups_per_tile(plan->tile));
    const double decoding = loop->decodes ? decoding_cycles(plan, loop) : 0;
    return fmax(multiplying, decoding) + costs->decoding.exposed * fmin(multiplying, decoding);
}

double bytes_read(const MainLoop *loop, int readers) {
    double read = 0;
    EACH (multiplication, loop->multiplications)
        read += layout_bytes(multiplication->operands[AXIS_ROWS]->layout) +
                (double)layout_bytes(multiplication->operands[AXIS_COLS]->layout) *
                    multiplication->products.count * readers;
    return read;
}

double busy_cycles(const Plan *plan, const MainLoop *loop, KBlockBytes bytes, double moving) {
    const Costs *costs = plan->target->costs;
    return fmax(fmax(multiplying_cycles(plan, loop), moving),
                fmax(bytes.fetched / costs->fetch_bytes_per_cycle, costs->least_k_block_cycles));
}

double lost_cycles(const Plan *plan, KBlockBytes bytes) {
    const Costs *costs = plan->target->costs;
    return bytes.fetched / costs->fetched_bytes_per_lost_cycle +
           bytes.read / costs->read_bytes_per_lost_cycle;
}

/* ---- The whole ---- */

/* Of a side's dimensions, the others can fold into the one nearest to contiguous. */
static double order_penalty(const Plan *plan) {
    double penalty = 1;
    EACH (operand, plan->loops.items[0]->operands) {
        const Tensor *tensor = operand->access->tensor;
        const Axis *axis = &plan->tile->axes[operand->side];
        const Dim *innermost = NULL;
        for (int depth = tensor->rank - 1; depth >= 0; depth--) {
            const Dim *dim = dim_at_depth(tensor, depth);
            if (dim == axis->dim || (axis->outer & dim_bit(dim))) innermost = dim;
        }
        penalty +=
            !innermost || innermost == axis->dim ? 0 : plan->target->costs->penalty.outer_axis;
    }
    return penalty;
}

/* A subtile whose lines are not whole cache lines moves slowly, the more so if it is fetched. */
static double subtile_penalty(const Plan *plan, const Transfer *staged) {
    const int tile_bytes = tile_cols(plan->tile) * staged->layout.pitch;
    const Costs *costs = plan->target->costs;
    const bool is_input = staged->access->type == NODE_LOAD;
    if (is_input && !is_read_once(plan, staged)) return 0;
    if (staged->layout.line_bytes < CACHE_LINE_BYTES)
        return (is_input ? costs->penalty.narrow_input : costs->penalty.narrow_output) +
               (staged->transposed ? costs->penalty.transposed : 0);
    return is_input && tile_bytes % CACHE_LINE_BYTES ? costs->penalty.straddling_input : 0;
}

static double staging_penalty(const Plan *plan) {
    const Costs *costs = plan->target->costs;
    const bool has_one_slot =
        plan->epilogue.inputs.count && plan->epilogue.staging.input_depth == 1;
    double penalty = 1 + (has_one_slot ? costs->penalty.one_input_slot : 0);
    EACH (input, plan->epilogue.inputs) penalty += subtile_penalty(plan, input);
    EACH (output, plan->epilogue.outputs) penalty += subtile_penalty(plan, output);
    EACH (access, plan->gemm->accesses)
        penalty += route_of(plan, access) == ROUTE_DIRECT ? costs->penalty.direct_access : 0;
    return penalty;
}

static double main_loop_cycles(const Plan *plan) {
    double cycles = 0;
    EACH (loop, plan->loops)
        cycles += guess(plan, loop->k_blocks, loop->dim, ASSUMED_SUM) *
                  plan->target->k_block_cycles(plan, loop);
    return cycles;
}

/* Under pingpong, an epilogue hides behind the other warpgroup's main loop. */
static double estimate_tile_time(const Plan *plan, Workload work) {
    const double main_loop = main_loop_cycles(plan), epilogue = epilogue_cycles(plan, work);
    return plan->tile->pingpong ? fmax(main_loop, (main_loop + epilogue) / 2)
                                : main_loop + epilogue;
}

static double spill_penalty(const Plan *plan, Workload work) {
    const int spilled = estimate_registers(plan, work) - plan->registers.consumer;
    return spilled > 0 ? 2 + spilled / 8.0 : 1;
}

static int whole_cycles(double cycles) {
    return (int)fmin(ceil(cycles), INT32_MAX);
}

/* Several main loops count as one, whose K blocks take the mean time. */
void estimate_cycles(const Plan *plan, Workload workload, evt_work *work) {
    double k_blocks = 0, multiplying = 0;
    EACH (loop, plan->loops) {
        const double count = guess(plan, loop->k_blocks, loop->dim, ASSUMED_SUM);
        k_blocks += count;
        multiplying += count * multiplying_cycles(plan, loop);
    }
    const double penalty =
        staging_penalty(plan) * order_penalty(plan) * spill_penalty(plan, workload);
    double epilogue = epilogue_cycles(plan, workload);
    if (work->least_cols) epilogue *= 1 + plan->target->costs->penalty.elastic_epilogue;
    if (plan->is_elastic && plan->gemm->products.count > 1)
        multiplying *= 1 + plan->target->costs->penalty.elastic_products;
    work->k_block_cycles = whole_cycles(penalty * multiplying / k_blocks);
    work->epilogue_cycles = whole_cycles(penalty * epilogue);
}

/* Rolling costs a move for each accumulator, and some registers. It pays where the epilogue sets
 * the pace and, unrolled, would not fit the instruction cache, as the slow paths of divisions never
 * do. */
bool gains_from_rolling(const Plan *plan, Workload work) {
    return slabs_per_group(plan->tile) > 1 && plan->gemm->passes.count == 1 &&
           accumulators_per_thread(plan) * work.instructions >
               plan->target->costs->cached_instructions &&
           (work.calls || 3 * issuing_cycles(plan, work) > main_loop_cycles(plan));
}

/* A column's states then cross the lanes, and go to the workspace, once for all of a warp's slabs.
 * Any other reduction would need states for every slab at once. */
bool gains_from_stacking(const Plan *plan) {
    int reductions = 0, down_columns = 0;
    EACH (result, plan->gemm->results) {
        if (result->type != NODE_REDUCE) continue;
        reductions++;
        down_columns += (result->over & dim_bit(plan->tile->axes[AXIS_ROWS].dim)) &&
                        !(reduced_dims(plan->tile, result) & axis_dims(plan->tile, AXIS_COLS));
    }
    return reductions && down_columns == reductions && !plan->gemm->locals.count &&
           slabs_per_group(plan->tile) > 1 && !plan->tile->axes[AXIS_ROWS].boxed;
}

/* A smaller tile serves products of a wave or two, whose sizes are mostly round. An odd side would
 * leave a last tile that is nearly empty. */
static double smaller_tile_penalty(const Plan *plan, TileBound bound) {
    const int width = accumulators_per_tile(plan) / tile_rows(plan->tile);
    const double down = (double)tile_rows(plan->tile) / bound.rows,
                 across = (double)width / bound.width;
    double penalty = pow(fmax(down, 1) * fmax(across, 1), 2);
    if (!is_power_of_two(tile_cols(plan->tile)) && width % SLAB_ROWS)
        penalty *= 1 + plan->target->costs->penalty.odd_small_tile;
    return penalty;
}

/* A block with no tile of its own only holds its partner back. */
static double size_penalty(const Plan *plan) {
    const TileBound bound = plan->graph->schedule.bound;
    double penalty = bound.rows ? smaller_tile_penalty(plan, bound) : 1;
    /* Narrow weights meet a round number of rows, in few tiles that keep their width. */
    if (plan->loops.items[0]->decodes && is_open(plan, plan->tile->axes[AXIS_COLS].dim) &&
        !is_power_of_two(tile_cols(plan->tile)))
        penalty *= 1 + plan->target->costs->penalty.odd_decoded_tile;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (guess_tiles(plan, id) < plan->tile->axes[id].cluster) penalty *= 2;
    return plan->tile->short_k_blocks ? (1 + plan->target->costs->penalty.short_k_blocks) * penalty
                                      : penalty;
}

double estimate_time(const Plan *plan, Workload work) {
    const double time = (guess_waves(plan) - 1) * estimate_tile_time(plan, work) +
                        main_loop_cycles(plan) + epilogue_cycles(plan, work);
    return time * staging_penalty(plan) * order_penalty(plan) * size_penalty(plan) *
           spill_penalty(plan, work);
}
