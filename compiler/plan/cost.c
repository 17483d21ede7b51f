/* A rough model of a plan's time on an H100, for choosing among candidates. */
#include "plan/planner.h"

#include <math.h>

enum {
    SM_COUNT = 132,
    CACHE_LINE_BYTES = 128,
    PRODUCTS_PER_CYCLE = 2048, /* 16-bit multiply-adds, in one SM's tensor cores */
    FILL_BYTES_PER_CYCLE = 56, /* into one SM's shared memory, while wgmma reads it */
    STEP_CYCLES = 100,         /* the least that one trip through the ring takes */
    PIECE_CYCLES = 150,        /* waits and fences, for each piece of the epilogue */
    ASSUMED_SUM = 2048,        /* when the summed size is not known */
    ASSUMED_SIDE = 1 << 20,    /* when another is not: so large that rounding to tiles is nothing */
    BASE_REGISTERS = 28,       /* besides the accumulators, with no epilogue to speak of */
};

/* ---- The epilogue ---- */

/* Instructions for one element. Only large differences matter. */
static int instructions(const Node *node) {
    if (node->type != NODE_COMPUTE) return node->type == NODE_STORE ? 3 : 1;
    if (node->op == OP_POW || node->op == OP_SIN || node->op == OP_COS) return 50;
    return op_info(node->op)->exact && node->op != OP_DIV && node->op != OP_SQRT ? 1 : 8;
}

/* The most values that are alive at once while one element is computed. */
static int most_live_values(Arena *arena, const Graph *graph) {
    bool *live = NEW(arena, bool, (size_t)graph->nodes.count);
    int alive = 0, most = 0;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        alive -= live[id];
        for (int i = 0; i < node->arity && node->type != NODE_PRODUCT; i++) {
            const Node *arg = node->args[i];
            alive += !live[arg->id] && arg->type != NODE_CONSTANT;
            live[arg->id] |= arg->type != NODE_CONSTANT;
        }
        most = max_int(most, alive);
    }
    return most;
}

Workload measure_workload(Arena *arena, const Graph *graph) {
    Workload work = {.live_values = most_live_values(arena, graph)};
    EACH (node, graph->nodes) {
        if (node->dims) work.instructions += instructions(node);
        work.longest_operation = max_int(work.longest_operation, instructions(node));
        work.calls |= node->type == NODE_COMPUTE && (node->op == OP_DIV || node->op == OP_SQRT);
    }
    return work;
}

/* Fitted to what ptxas needs for a range of epilogues, and on the safe side. A piece's results can
 * take the places of the accumulators that they come from, so the first output is free. */
static int estimate_registers(const Plan *plan, Workload work) {
    const int values = plan->staging.piece_cols * PIECE_ROWS / WARP_THREADS;
    const int pieces = plan->inputs.count * values / 4 + (plan->outputs.count - 1) * values / 2;
    return accumulators_per_thread(plan) + BASE_REGISTERS + pieces +
           2 * max_int(work.live_values - 2, 0) + 4 * max_int(plan->vectors.count - 1, 0) +
           work.longest_operation / 4 + (work.calls ? 12 : 0);
}

static double epilogue_cycles(const Plan *plan, Workload work) {
    /* A scheduler has one warp of each warpgroup, and issues an instruction a cycle. */
    return (double)accumulators_per_thread(plan) * work.instructions * groups_per_tile(plan) +
           pieces_per_warp(plan) * PIECE_CYCLES;
}

/* ---- The main loop ---- */

static double size_along(const Plan *plan, AxisId id) {
    const int64_t fixed = plan->axes[id].dim->fixed;
    if (fixed != SIZE_AT_RUN_TIME) return fmax((double)fixed, 1);
    return id == AXIS_SUM ? ASSUMED_SUM : ASSUMED_SIDE;
}

static double step_cycles(const Plan *plan) {
    double filled = 0, fetched = 0;
    for (int i = 0; i < COUNT(plan->operands); i++) {
        filled += plan->operands[i].ring->bytes_each;
        fetched += (double)plan->operands[i].ring->bytes_each / plan->operands[i].sharers;
    }
    const double products =
        (double)plan->axes[AXIS_ROWS].tile * plan->axes[AXIS_COLS].tile * plan->axes[AXIS_SUM].tile;
    const double busy =
        fmax(fmax(products / PRODUCTS_PER_CYCLE, filled / FILL_BYTES_PER_CYCLE), STEP_CYCLES);
    const double starved = plan->stages >= 4 ? 1 : plan->stages == 3 ? 1.03 : 1.3;
    /* The card is limited by its power, so every byte that moves slows the clock a little: those
     * from L2, and those of the columns' operand, which each slab reads again. */
    const double reread =
        (double)plan->operands[AXIS_COLS].ring->bytes_each * plan->axes[AXIS_ROWS].tile / SLAB_ROWS;
    return busy * starved + fetched / 1000 +
           (plan->operands[AXIS_ROWS].ring->bytes_each + reread) / 4000;
}

/* ---- The whole ---- */

/* The last wave takes as long as the others, however few of its clusters have work. */
static double waves(const Plan *plan) {
    double items = 1;
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        items *=
            ceil(size_along(plan, id) / ((double)plan->axes[id].tile * plan->axes[id].cluster));
    return ceil(items / floor((double)SM_COUNT / cluster_blocks(plan)));
}

/* A piece whose lines are not whole cache lines moves slowly, and more so if it must be fetched. */
static double piece_penalty(const Plan *plan, const Staged *staged) {
    const int tile_bytes = plan->axes[AXIS_COLS].tile * dtype_bytes(staged->access->tensor->dtype);
    const bool is_input = staged->access->type == NODE_LOAD;
    if (staged->line_bytes < CACHE_LINE_BYTES)
        return (is_input ? 0.1 : 0.01) + (staged->transposed ? 0.04 : 0);
    return is_input && tile_bytes % CACHE_LINE_BYTES ? 0.05 : 0;
}

static double staging_penalty(const Plan *plan) {
    double penalty = plan->inputs.count && plan->staging.input_depth == 1 ? 1.05 : 1;
    EACH (input, plan->inputs) penalty += piece_penalty(plan, input);
    EACH (output, plan->outputs) penalty += piece_penalty(plan, output);
    return penalty;
}

double estimate_time(const Plan *plan, Workload work) {
    const double main_loop =
        ceil(size_along(plan, AXIS_SUM) / plan->axes[AXIS_SUM].tile) * step_cycles(plan);
    const double epilogue = epilogue_cycles(plan, work);
    /* Under pingpong, an epilogue hides behind the other warpgroup's main loop, but for the last.
     */
    const double tile =
        plan->pingpong ? fmax(main_loop, (main_loop + epilogue) / 2) : main_loop + epilogue;
    const double time = (waves(plan) - 1) * tile + main_loop + epilogue;
    const int spilled = max_int(estimate_registers(plan, work) - consumer_registers(plan), 0);
    return time * staging_penalty(plan) * (spilled ? 2 + spilled / 8.0 : 1);
}
