/* The plan of a chained product: one main loop, whose K blocks are the inner products' columns. */
#include "plan/planner.h"

#include <math.h>

/* ---- What can be had ---- */

Obstacle check_inner_operands(const Plan *plan) {
    const Chain *chain = plan->gemm->chain;
    const Dim *own[AXIS_COUNT] = {plan->tile->axes[AXIS_ROWS].dim, chain->product->dim};
    Obstacle found = no_obstacle;
    EACH (inner, chain->inner)
        for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
            keep_first(&found, check_tma_operand(plan, inner->args[side], inner->dim, own[side]));
    return found;
}

/* Scores and fragments leave a warpgroup the registers for one slab. */
Obstacle check_chained_tile(Arena *arena, const Plan *plan) {
    const Tile *tile = plan->tile;
    if (tile->pingpong || slabs_per_group(tile) > 1 || cluster_blocks(tile) > 1)
        return bad_axis(arena, plan, AXIS_ROWS,
                        "chained matmuls have 64 rows for each warpgroup, and no cluster");
    if (plan->graph->schedule.long_rows && tile->consumers > 2)
        return bad_axis(arena, plan, AXIS_ROWS, "that is too many for a few rows");
    return no_obstacle;
}

/* ---- The loop ---- */

enum { SLICE = SLICE_BYTES / 2, LONGEST_BY_DEFAULT = 128, LINK_REGISTERS = 32 };

/* A line is as wide as a swizzle, or else there are several of the widest. */
static bool fills_lines(int length) {
    return length % SLICE == 0 && (2 * length >= WIDEST_SWIZZLE || is_power_of_two(length));
}

/* The inner products' results, and the operand that the K block before has made of its own. ptxas
 * starts all of a link's loads and draws at once, and a second pass then keeps a copy of the
 * scores. */
int chain_registers(const Plan *plan, int k_block) {
    const Chain *chain = plan->gemm->chain;
    const int terms = k_block / 2;
    int loaded = 0;
    EACH (load, chain->loads) loaded += load->dims & dim_bit(chain->product->dim) ? terms : 0;
    EACH (node, chain->link) loaded += node->type == NODE_UNIFORM ? terms : 0;
    return chain->inner.count * terms + terms / 2 + 2 * chain->running.count + loaded +
           (loaded && chain->weight ? terms : 0);
}

static int inner_length(const Node *inner) {
    int length = (int)round_up(inner->dim->fixed, SLICE);
    while (!fills_lines(length)) length += SLICE;
    return length;
}

/* Four stages leave a K block in flight beside the two halves that are in use. */
static int default_k_block(const Plan *plan) {
    enum { STAGES = 4, OTHER_BYTES = 16 * 1024 };
    const Chain *chain = plan->gemm->chain;
    const int64_t size = chain->product->dim->fixed;
    int depth = 0, k_block = LONGEST_BY_DEFAULT;
    EACH (inner, chain->inner) depth += (int)round_up(inner_length(inner), WIDEST_SWIZZLE / 2);
    const int room = plan->target->shared_bytes - OTHER_BYTES -
                     2 * tile_rows(plan->tile) * min_int(depth, MAX_CHAIN_WIDTH);
    while (k_block > SLICE &&
           ((size != SIZE_AT_RUN_TIME && size <= k_block / 2) ||
            STAGES * 2 * k_block * max_int(depth, tile_cols(plan->tile)) > room ||
            accumulators_per_thread(plan) + chain_registers(plan, k_block) + LINK_REGISTERS >
                plan->registers.consumer + 2 * chain->running.count))
        k_block /= 2;
    return k_block;
}

static Transfer *plan_inner_operand(Arena *arena, const Plan *plan, MainLoop *inner,
                                    const Node *load, AxisId side) {
    MainLoop *loop = plan->loops.items[0];
    EACH (known, loop->operands)
        if (known->access == load) return known;
    Tile tile = *plan->tile;
    tile.axes[AXIS_COLS] = (Axis){loop->dim, .length = loop->tile, .cluster = 1};
    tile.extents[loop->dim->index] = loop->tile;
    Plan own = *plan;
    own.tile = &tile;
    inner->bytes[side] = loop->bytes[side];
    Transfer *operand = plan_operand(arena, &own, inner, load, side);
    operand->turn = side == AXIS_ROWS ? TURN_RESIDENT : TURN_INNER;
    loop->bytes[side] = inner->bytes[side];
    loop->picked |= empty_picks(plan, load);
    PUSH(arena, loop->operands, operand);
    return operand;
}

static void plan_inner(Arena *arena, const Plan *plan, const Node *product) {
    MainLoop *inner =
        MAKE(arena, MainLoop, product->dim, .tile = inner_length(product), .slice = SLICE);
    Multiplication *multiplication =
        MAKE(arena, Multiplication, .products = just_node(arena, product));
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        multiplication->operands[side] =
            plan_inner_operand(arena, plan, inner, product->args[side], side);
    PUSH(arena, inner->multiplications, multiplication);
    PUSH(arena, plan->loops.items[0]->inner, inner);
}

Obstacle plan_chain(Arena *arena, Plan *plan, const Schedule *wanted) {
    const Chain *chain = plan->gemm->chain;
    const Node *product = chain->product;
    const Setting written = wanted->tile[product->dim->index];
    MainLoop *loop =
        MAKE(arena, MainLoop, product->dim, 0, empty_picks(plan, product->args[1]),
             written.value ? written.value : default_k_block(plan), SLICE, SLICE, product->split);
    if (!fills_lines(loop->tile) || loop->tile > MAX_TILE_LENGTH)
        return obstacle(plan, OBSTACLE_TILE, written,
                        "a chained K block is 16, 32, or a multiple of 16 from 64 to 256");
    PUSH(arena, plan->loops, loop);
    EACH (inner, chain->inner) plan_inner(arena, plan, inner);
    MainLoop outer = {loop->dim, .tile = loop->tile, .slice = SLICE}; /* it starts a stage afresh */
    Transfer *operand = plan_operand(arena, plan, &outer, product->args[1], AXIS_COLS);
    loop->bytes[AXIS_COLS] = max_int(loop->bytes[AXIS_COLS], outer.bytes[AXIS_COLS]);
    PUSH(arena, loop->operands, operand);
    PUSH(arena, loop->multiplications,
         MAKE(arena, Multiplication, {NULL, operand}, just_node(arena, product),
              plan->gemm->accumulators.items[0]));
    make_loop_formulas(arena, plan->graph, loop);
    return no_obstacle;
}

/* ---- Its time ---- */

/* While one warpgroup computes its link, the others have the tensor cores. */
double chain_cycles(const Plan *plan, const MainLoop *loop) {
    enum { WAITS = 150, FEW_STAGES = 3 };
    const Costs *costs = plan->target->costs;
    int depth = 0, instructions = 0;
    EACH (inner, loop->inner) depth += inner->tile;
    EACH (node, plan->gemm->chain->link)
        if (is_arithmetic(node) && node->has_inner && (node->dims & dim_bit(loop->dim)))
            instructions += count_instructions(node);
    const double each = (double)SLAB_ROWS * loop->tile / costs->products_per_cycle;
    const double linking = loop->tile / 2.0 * min_int(instructions, 8 + instructions / 4) + WAITS;
    const double multiplying = each * (depth + tile_cols(plan->tile)) + WAITS / 2.0;
    const double cycles =
        fmax(plan->tile->consumers * fmax(multiplying, linking), multiplying + linking) + WAITS;
    /* Heads side by side have fewer rows each, and so leave less of a tile empty or masked. */
    return cycles * (plan->stages <= FEW_STAGES ? 1.2 : 1) *
           (1 + 0.02 / count_runs(plan->tile, AXIS_ROWS));
}
