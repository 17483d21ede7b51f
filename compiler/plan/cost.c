/* A rough model of a plan's time on an H100, for choosing among candidates. */
#include "plan/planner.h"

#include <math.h>

enum {
    SM_COUNT = 132,
    CACHE_LINE_BYTES = 128,
    PRODUCTS_PER_CYCLE = 2048,  /* 16-bit multiply-adds, in one SM's tensor cores */
    FILL_BYTES_PER_CYCLE = 60,  /* into one SM's shared memory, while wgmma reads it */
    READ_BYTES_PER_CYCLE = 112, /* by wgmma, meanwhile */
    STEP_CYCLES = 100,          /* the least that one trip through the ring takes */
    PIECE_CYCLES = 150,         /* waits and fences, for each piece of the epilogue */
    ASSUMED_SUM = 2048,         /* when the summed size is not known */
    ASSUMED_WALK = 64,          /* when a walked size is not */
    ASSUMED_SIDE = 1 << 20, /* when an axis's is not: so large that rounding to tiles is nothing */
    BASE_REGISTERS = 28,    /* besides the accumulators, with no epilogue to speak of */
};

/* ---- The epilogue ---- */

/* Instructions for one element. Only large differences matter. */
static int instructions(const Node *node) {
    if (node->type == NODE_REDUCE) return node->reduction >= REDUCE_LOGSUMEXP ? 11 : 4;
    if (node->type != NODE_COMPUTE) return node->type == NODE_STORE ? 3 : 1;
    if (node->op == OP_POW || node->op == OP_SIN || node->op == OP_COS) return 50;
    return op_info(node->op)->exact && node->op != OP_DIV && node->op != OP_SQRT ? 1 : 8;
}

/* The most values that are alive at once while a pass computes one element. */
static int most_live_values(Arena *arena, const Placement *placement, const TilePass *pass) {
    const Graph *graph = placement->graph;
    bool *live = NEW(arena, bool, (size_t)graph->nodes.count);
    int alive = 0, most = 0;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        const bool computed =
            contains_node(pass->roots, node) || (live[id] && !is_leaf(placement, node));
        alive -= live[id];
        for (int i = 0; i < node->arity && computed; i++) {
            const Node *arg = node->args[i];
            alive += !live[arg->id] && arg->type != NODE_CONSTANT;
            live[arg->id] |= arg->type != NODE_CONSTANT;
        }
        most = max_int(most, alive);
    }
    return most;
}

Workload measure_workload(Arena *arena, const Placement *placement) {
    Workload work = {0};
    EACH (pass, placement->passes) {
        const int *uses = count_uses(placement, pass->roots);
        work.live_values = max_int(work.live_values, most_live_values(arena, placement, pass));
        EACH (root, pass->roots) work.instructions += instructions(root);
        EACH (node, placement->graph->nodes) {
            if (!uses[node->id] || node->type == NODE_REDUCE) continue;
            if (node->dims) work.instructions += instructions(node);
            work.longest_operation = max_int(work.longest_operation, instructions(node));
            work.calls |= node->type == NODE_COMPUTE && (node->op == OP_DIV || node->op == OP_SQRT);
        }
    }
    return work;
}

/* A reduction down the rows keeps a state for each of a piece's columns, and any other one for each
 * of a thread's two rows. */
static int reduction_registers(const Plan *plan) {
    int registers = 0;
    EACH (pass, plan->placement->passes) {
        EACH (root, pass->roots) {
            if (root->type != NODE_REDUCE) continue;
            const bool by_column =
                (root->over & tile_axes(plan)) == dim_bit(plan->axes[AXIS_ROWS].dim);
            const int states = by_column ? plan->staging.piece_cols / 4 : 2;
            registers += root->reduction >= REDUCE_LOGSUMEXP ? 8 + 2 * states : 4 + states;
        }
    }
    /* No accumulator is free until the last pass. */
    return registers + (plan->placement->passes.count > 1 ? 16 : 0);
}

/* A piece's results can take the places of the accumulators that they come from, so the first
 * output is free. One that is written element by element needs many addresses. */
static int staging_registers(const Plan *plan) {
    const int values = plan->staging.piece_cols * PIECE_ROWS / WARP_THREADS;
    int registers = max_int(plan->outputs.count - 1, 0) * values / 2;
    EACH (input, plan->inputs) registers += moves_in_pairs(input) ? values / 4 : 0;
    EACH (output, plan->outputs)
        registers += moves_in_pairs(output) ? 0 : output->transposed ? values : 8;
    return registers;
}

/* Fitted to what ptxas needs for a range of epilogues, and on the safe side. */
static int estimate_registers(const Plan *plan, Workload work) {
    return accumulators_per_thread(plan) + BASE_REGISTERS + staging_registers(plan) +
           reduction_registers(plan) +
           2 * dim_count(plan->placement->tile_dims & ~tile_axes(plan)) +
           min_int(2 * max_int(work.live_values - 2, 0), work.live_values + 2) +
           4 * max_int(plan->vectors.count - 1, 0) + work.longest_operation / 4 +
           (work.calls ? 12 : 0);
}

static double epilogue_cycles(const Plan *plan, Workload work) {
    /* A scheduler has one warp of each warpgroup, and issues an instruction a cycle. */
    const double elements =
        (double)accumulators_per_thread(plan) / plan->placement->accumulators.count;
    return elements * work.instructions * groups_per_tile(plan) +
           pieces_per_warp(plan) * PIECE_CYCLES;
}

/* ---- The main loop ---- */

static double assumed_size(const Dim *dim, int if_unknown) {
    return dim->fixed == SIZE_AT_RUN_TIME ? if_unknown : fmax((double)dim->fixed, 1);
}

static double step_cycles(const Plan *plan, const Phase *phase) {
    const int slabs = plan->axes[AXIS_ROWS].tile / SLAB_ROWS;
    double filled = 0, fetched = 0, read = 0;
    EACH (operand, phase->operands) {
        filled += operand_bytes(operand);
        fetched += (double)operand_bytes(operand) / operand->sharers;
    }
    EACH (wgmma, phase->multiplications)
        read += operand_bytes(wgmma->operands[AXIS_ROWS]) +
                (double)operand_bytes(wgmma->operands[AXIS_COLS]) * wgmma->count * slabs;
    const double products = (double)plan->axes[AXIS_ROWS].tile * plan->axes[AXIS_COLS].tile *
                            phase->tile * phase->products.count;
    const double moving = fmax(filled / FILL_BYTES_PER_CYCLE, read / READ_BYTES_PER_CYCLE);
    const double busy = fmax(fmax(products / PRODUCTS_PER_CYCLE, moving), STEP_CYCLES);
    const double starved = plan->stages >= 4 ? 1 : plan->stages == 3 ? 1.03 : 1.3;
    /* The card is limited by its power, so every byte that moves slows the clock a little. */
    return busy * starved + fetched / 1000 + read / 4000;
}

/* ---- The whole ---- */

static double assumed_count(const Plan *plan, DimSet dims) {
    double count = 1;
    EACH (dim, plan->graph->dims)
        if (dims & dim_bit(dim)) count *= assumed_size(dim, ASSUMED_WALK);
    return count;
}

/* A side with any unknown size is long. If `dim` is fixed, the length is in its other names. */
static double tiles_along(const Plan *plan, const Axis *axis) {
    const double length = assumed_size(axis->dim, ASSUMED_SIDE) * assumed_count(plan, axis->merged);
    const double tiles =
        ceil(length / axis->tile) * assumed_count(plan, axis->outer & ~axis->merged);
    EACH (dim, plan->graph->dims)
        if ((axis->outer & dim_bit(dim)) && dim->fixed == SIZE_AT_RUN_TIME &&
            axis->dim->fixed != SIZE_AT_RUN_TIME)
            return tiles * ASSUMED_SIDE / ASSUMED_WALK;
    return tiles;
}

/* The last wave takes as long as the others, however few of its clusters have work. */
static double waves(const Plan *plan) {
    double items = assumed_count(plan, plan->batch);
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        items *= ceil(tiles_along(plan, &plan->axes[id]) / plan->axes[id].cluster);
    return ceil(items / floor((double)SM_COUNT / cluster_blocks(plan)));
}

/* Of a side's names, the one nearest to contiguous is the one that the others can fold into. */
static double order_penalty(const Plan *plan) {
    double penalty = 1;
    EACH (operand, plan->phases.items[0]->operands) {
        const Tensor *tensor = operand->load->tensor;
        const Axis *axis = &plan->axes[operand->side];
        const Dim *innermost = NULL;
        for (int i = 0; i < tensor->rank; i++) {
            const Dim *dim =
                tensor->dims[tensor->layout == EVT_ROW_MAJOR ? i : tensor->rank - 1 - i];
            if (dim == axis->dim || (axis->outer & dim_bit(dim))) innermost = dim;
        }
        penalty += innermost == axis->dim ? 0 : 0.2;
    }
    return penalty;
}

/* A piece whose lines are not whole cache lines moves slowly, and more so if it must be fetched. */
static double piece_penalty(const Plan *plan, const Staged *staged) {
    const int tile_bytes = plan->axes[AXIS_COLS].tile * element_pitch(staged_tensor(staged));
    const Node *access = staged->accesses.items[0];
    const bool is_input = access->type == NODE_LOAD;
    /* An input that lacks a name is read by many tiles, and mostly from L2. */
    if (is_input && access->dims != plan->placement->tile_dims) return 0;
    if (staged->line_bytes < CACHE_LINE_BYTES)
        return (is_input ? 0.1 : 0.01) + (staged->transposed ? 0.04 : 0);
    return is_input && tile_bytes % CACHE_LINE_BYTES ? 0.05 : 0;
}

static double staging_penalty(const Plan *plan) {
    double penalty = plan->inputs.count && plan->staging.input_depth == 1 ? 1.02 : 1;
    EACH (input, plan->inputs) penalty += piece_penalty(plan, input);
    EACH (output, plan->outputs) penalty += piece_penalty(plan, output);
    return penalty;
}

double estimate_time(const Plan *plan, Workload work) {
    double main_loop = 0;
    EACH (phase, plan->phases)
        main_loop +=
            ceil(assumed_size(phase->dim, ASSUMED_SUM) / phase->tile) * step_cycles(plan, phase);
    const double epilogue = epilogue_cycles(plan, work);
    /* Under pingpong, an epilogue hides behind the other warpgroup's main loop, but for the last.
     */
    const double tile =
        plan->pingpong ? fmax(main_loop, (main_loop + epilogue) / 2) : main_loop + epilogue;
    const double time = (waves(plan) - 1) * tile + main_loop + epilogue;
    const int spilled = max_int(estimate_registers(plan, work) - consumer_registers(plan), 0);
    return time * staging_penalty(plan) * order_penalty(plan) * (spilled ? 2 + spilled / 8.0 : 1);
}
