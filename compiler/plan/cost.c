/* A rough model of a plan's time on an H100, for choosing among candidates. */
#include "plan/planner.h"

#include <math.h>

enum {
    CACHE_LINE_BYTES = 128,
    PRODUCTS_PER_CYCLE = 2048,  /* 16-bit multiply-adds, in one SM's tensor cores */
    FILL_BYTES_PER_CYCLE = 68,  /* into one SM's shared memory, while wgmma reads it */
    FETCH_BYTES_PER_CYCLE = 46, /* from L2, by each SM while all do */
    READ_BYTES_PER_CYCLE = 112, /* by wgmma, meanwhile */
    STEP_CYCLES = 100,          /* the least that one trip through the ring takes */
    SLOW_FETCH_CYCLES = 2300,   /* from DRAM, while it is busy */
    PIECE_CYCLES = 150,         /* waits and fences, for each piece of the epilogue */
    CACHED_INSTRUCTIONS = 4096,
    PROMOTION_CYCLES = 60, /* from the end of a partial sum to the start of the next */
};

/* ---- The epilogue ---- */

/* An input that lacks a name is read by many tiles, and mostly from L2. */
static bool is_read_once(const Plan *plan, const Staged *input) {
    return input->accesses.items[0]->dims == plan->tiling->dims;
}

/* Input pieces that find no slot before the main loop are waited for, behind the tile's stores. */
static double waiting_cycles(const Plan *plan) {
    double read = 0, written = 0;
    EACH (input, plan->inputs)
        read += is_read_once(plan, input) ? element_pitch(staged_tensor(input)) : 0;
    EACH (output, plan->outputs) written += element_pitch(staged_tensor(output));
    if (read == 0 || !on_hopper(plan)) return 0;
    const double late = 1 - (double)plan->staging.input_depth / pieces_per_warp(plan);
    return late * plan->axes[AXIS_ROWS].tile * plan->axes[AXIS_COLS].tile * (read + written) *
           SM_COUNT / DRAM_BYTES_PER_CYCLE;
}

static double issuing_cycles(const Plan *plan, Workload work) {
    /* A scheduler has one warp of each warpgroup, and issues an instruction a cycle. */
    const double elements =
        (double)accumulators_per_thread(plan) / plan->tiling->accumulators.count;
    return elements * work.instructions * groups_per_tile(plan) +
           pieces_per_warp(plan) * PIECE_CYCLES;
}

static double epilogue_cycles(const Plan *plan, Workload work) {
    return issuing_cycles(plan, work) + waiting_cycles(plan);
}

/* ---- The main loop ---- */

/* A partial sum must be finished before it is added up, and meanwhile only another warpgroup can
 * keep the tensor cores busy. */
static double multiplying_cycles(const Plan *plan, const Phase *phase) {
    const int slabs = plan->axes[AXIS_ROWS].tile / SLAB_ROWS, slices = phase->tile / phase->slice;
    double busy = 0, adding = 0;
    EACH (multiplication, phase->multiplications) {
        const int cols = multiplication_cols(plan, multiplication);
        busy += (double)slabs * slices * SLAB_ROWS * cols * 16 / PRODUCTS_PER_CYCLE;
        if (multiplication->promoted) adding += slabs * (cols + PROMOTION_CYCLES);
    }
    if (phase->sparse) adding += 2 * PROMOTION_CYCLES;
    return fmax(busy + adding / 8, (busy + adding) / groups_per_tile(plan));
}

/* Under mma.sync, each warp loads all of the columns' operand for itself. */
static double bytes_read(const Plan *plan, const Phase *phase) {
    const int readers =
        on_hopper(plan) ? plan->axes[AXIS_ROWS].tile / SLAB_ROWS : GROUP_WARPS * plan->consumers;
    double read = 0;
    EACH (multiplication, phase->multiplications)
        read += operand_bytes(multiplication->operands[AXIS_ROWS]) +
                (double)operand_bytes(multiplication->operands[AXIS_COLS]) *
                    multiplication->products.count * readers;
    return read;
}

/* Neighbours in a band ask for the same tile at nearly the same time, and on an H100 that is as
 * good as a pair's multicast. A sparse product's long steps let them drift apart. */
static double count_sharers(const Plan *plan, const Phase *phase, const Operand *operand) {
    const bool in_step = on_hopper(plan) && operand->side != plan->band_axis &&
                         guess_tiles(plan, plan->band_axis) > 1;
    return fmax(operand->sharers, !in_step ? 1 : phase->sparse ? 1.8 : 2);
}

/* Warpgroups that issue short wgmmas side by side get in each other's way. */
static double crowding(const Plan *plan, const Phase *phase) {
    const bool is_crowded = on_hopper(plan) && groups_per_tile(plan) > 1 &&
                            slabs_per_group(plan) == 1 && !phase->sparse &&
                            !count_promoted(phase) && sums_per_tile(plan) <= MOST_PINGPONG_SUMS;
    return is_crowded ? 1.05 : 1;
}

/* The ring runs dry unless the stages ahead outlast a slow fetch. Under mma.sync, a stage is free
 * as soon as it is in registers. */
static double starvation(const Plan *plan, double step) {
    if (!on_hopper(plan)) return 1;
    if (plan->stages <= 2) return 1.3;
    const double shortfall = sqrt(SLOW_FETCH_CYCLES / (step * (plan->stages - 1)));
    return fmin(fmax(shortfall, plan->stages == 3 ? 1.03 : 1), 1.3);
}

/* A transposed operand's lines start where its tile does. */
static bool straddles_cache_lines(const Plan *plan, const Operand *operand) {
    const int run_bytes = run_length(plan, operand->side) * dtype_bytes(operand_dtype(operand));
    return on_hopper(plan) && operand->transposed && run_bytes > CACHE_LINE_BYTES &&
           run_bytes % CACHE_LINE_BYTES;
}

static double step_cycles(const Plan *plan, const Phase *phase) {
    const double read = bytes_read(plan, phase);
    double filled = 0, fetched = 0;
    EACH (operand, phase->operands) {
        const int bytes = operand_bytes(operand) + metadata_bytes(phase, operand);
        filled += (double)bytes * BULK_ALIGN_BYTES / operand->copy.chunk_bytes *
                  (straddles_cache_lines(plan, operand) ? 2 : 1);
        fetched += (double)bytes / count_sharers(plan, phase, operand);
    }
    const double moving = on_hopper(plan)
                              ? fmax(filled / FILL_BYTES_PER_CYCLE, read / READ_BYTES_PER_CYCLE)
                              : filled / FILL_BYTES_PER_CYCLE + read / READ_BYTES_PER_CYCLE;
    const double busy = fmax(fmax(multiplying_cycles(plan, phase), moving),
                             fmax(fetched / FETCH_BYTES_PER_CYCLE, STEP_CYCLES));
    /* The card is limited by its power, so every byte that moves slows the clock a little. */
    return busy * starvation(plan, busy) * crowding(plan, phase) + fetched / 400 + read / 4000;
}

/* ---- The whole ---- */

/* Of a side's names, the one nearest to contiguous is the one that the others can fold into. */
static double order_penalty(const Plan *plan) {
    double penalty = 1;
    EACH (operand, plan->phases.items[0]->operands) {
        const Tensor *tensor = operand->load->tensor;
        const Axis *axis = &plan->axes[operand->side];
        const Dim *innermost = NULL;
        for (int depth = tensor->rank - 1; depth >= 0; depth--) {
            const Dim *dim = dim_at_depth(tensor, depth);
            if (dim == axis->dim || (axis->outer & dim_bit(dim))) innermost = dim;
        }
        penalty += !innermost || innermost == axis->dim ? 0 : 0.2;
    }
    return penalty;
}

/* A piece whose lines are not whole cache lines moves slowly, and more so if it must be fetched. */
static double piece_penalty(const Plan *plan, const Staged *staged) {
    const int tile_bytes = plan->axes[AXIS_COLS].tile * element_pitch(staged_tensor(staged));
    const bool is_input = staged->accesses.items[0]->type == NODE_LOAD;
    if (is_input && !is_read_once(plan, staged)) return 0;
    if (staged->line_bytes < CACHE_LINE_BYTES)
        return (is_input ? 0.1 : 0.01) + (staged->transposed ? 0.04 : 0);
    return is_input && tile_bytes % CACHE_LINE_BYTES ? 0.05 : 0;
}

static double staging_penalty(const Plan *plan) {
    double penalty = plan->inputs.count && plan->staging.input_depth == 1 ? 1.02 : 1;
    EACH (input, plan->inputs) penalty += piece_penalty(plan, input);
    EACH (output, plan->outputs) penalty += piece_penalty(plan, output);
    EACH (access, plan->tiling->accesses)
        penalty += route_of(plan, access) == ROUTE_DIRECT ? 0.5 : 0;
    return penalty;
}

static double main_loop_cycles(const Plan *plan) {
    double cycles = 0;
    EACH (phase, plan->phases) cycles += guess_steps(plan, phase) * step_cycles(plan, phase);
    return cycles;
}

/* Under pingpong, an epilogue hides behind the other warpgroup's main loop. */
double estimate_tile_time(const Plan *plan, Workload work) {
    const double main_loop = main_loop_cycles(plan), epilogue = epilogue_cycles(plan, work);
    return plan->pingpong ? fmax(main_loop, (main_loop + epilogue) / 2) : main_loop + epilogue;
}

/* Rolling costs a move for each sum, and some registers. It pays where the epilogue sets the pace
 * and, written out, would not fit the instruction cache. */
bool gains_from_rolling(const Plan *plan, Workload work) {
    return slabs_per_group(plan) > 1 && plan->tiling->passes.count == 1 &&
           accumulators_per_thread(plan) * work.instructions > CACHED_INSTRUCTIONS &&
           3 * issuing_cycles(plan, work) > main_loop_cycles(plan);
}

/* A column's states then cross the lanes, and go to the workspace, once for all of a warp's slabs.
 * Any other reduction would need states for every slab at once. */
bool gains_from_stacking(const Plan *plan) {
    int reductions = 0, down_columns = 0;
    EACH (result, plan->tiling->results) {
        if (result->type != NODE_REDUCE) continue;
        reductions++;
        down_columns += (result->over & dim_bit(plan->axes[AXIS_ROWS].dim)) &&
                        !(swept_dims(plan, result) & axis_dims(plan, AXIS_COLS));
    }
    return reductions && down_columns == reductions && !plan->tiling->locals.count &&
           slabs_per_group(plan) > 1 && !plan->axes[AXIS_ROWS].boxed;
}

/* A smaller tile serves products of a wave or two, whose sizes are mostly powers of two. Any other
 * side would leave a last tile that is nearly empty. */
static double smaller_tile_penalty(const Plan *plan, int most_sums) {
    double penalty = pow(fmax((double)sums_per_tile(plan) / most_sums, 1), 2);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (!is_power_of_two(plan->axes[id].tile)) penalty *= 1.1;
    return penalty;
}

/* A block with no tile of its own only holds its partner back. */
static double size_penalty(const Plan *plan) {
    const int most_sums = plan->graph->schedule.most_sums;
    double penalty = most_sums ? smaller_tile_penalty(plan, most_sums) : 1;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (guess_tiles(plan, id) < plan->axes[id].cluster) penalty *= 2;
    return plan->short_steps ? 1.15 * penalty : penalty;
}

double estimate_time(const Plan *plan, Workload work) {
    const double time = (guess_waves(plan) - 1) * estimate_tile_time(plan, work) +
                        main_loop_cycles(plan) + epilogue_cycles(plan, work);
    const int spilled = max_int(estimate_registers(plan, work) - consumer_registers(plan), 0);
    return time * staging_penalty(plan) * order_penalty(plan) * size_penalty(plan) *
           (spilled ? 2 + spilled / 8.0 : 1);
}
