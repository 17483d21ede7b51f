/* The main loop: which operand tiles a stage holds, and which wgmmas read them. */
#include "plan/planner.h"

enum { DEFAULT_TILE_SUM = 64 };

static int tile_along_sum(const Schedule *wanted, const Dim *dim) {
    if (wanted->tile[dim->index].value) return wanted->tile[dim->index].value;
    if (dim->fixed == SIZE_AT_RUN_TIME || dim->fixed > 32) return DEFAULT_TILE_SUM;
    return dim->fixed > 16 ? 32 : 16;
}

static Phase *phase_for(Arena *arena, Plan *plan, const Schedule *wanted, const Dim *dim) {
    EACH (phase, plan->phases)
        if (phase->dim == dim) return phase;
    PUSH(arena, plan->phases, MAKE(arena, Phase, .dim = dim, .tile = tile_along_sum(wanted, dim)));
    return LAST(plan->phases);
}

static const Operand *operand_for(Arena *arena, const Plan *plan, Phase *phase, const Node *load,
                                  AxisId side) {
    EACH (operand, phase->operands)
        if (operand->load == load) return operand;
    const bool transposed = contiguous_dim(load->tensor) != phase->dim;
    const int extent = plan->axes[side].tile;
    const int along = (transposed ? extent : phase->tile) * dtype_bytes(load->tensor->dtype);
    const int line_bytes = transposed ? WIDEST_SWIZZLE : min_int(along, WIDEST_SWIZZLE);
    Operand *operand =
        MAKE(arena, Operand, load, side, transposed, (int)ceil_div(along, line_bytes),
             transposed ? phase->tile : extent, line_bytes, plan->axes[!side].cluster);
    operand->offset = (int)round_up(phase->bytes[side], tile_align(line_bytes));
    phase->bytes[side] = operand->offset + operand_bytes(operand);
    PUSH(arena, phase->operands, operand);
    return operand;
}

/* Column tiles that lie end to end look to wgmma like one wider tile. */
static bool can_widen(const Plan *plan, const Multiplication *last, Multiplication next) {
    const int cols = plan->axes[AXIS_COLS].tile;
    const Operand *first = last->operands[AXIS_COLS], *added = next.operands[AXIS_COLS];
    const bool seamless = added->transposed
                              ? cols * dtype_bytes(added->load->tensor->dtype) % WIDEST_SWIZZLE == 0
                              : added->panels == 1;
    /* Products in flight may share accumulators only if they have one shape. */
    const bool unshared =
        plan->placement->accumulators.items[last->accumulator]->terms.count == 1 &&
        plan->placement->accumulators.items[next.accumulator]->terms.count == 1;
    return seamless && unshared && next.operands[AXIS_ROWS] == last->operands[AXIS_ROWS] &&
           added->transposed == first->transposed &&
           added->offset == first->offset + last->count * operand_bytes(first) &&
           next.accumulator == last->accumulator + last->count &&
           (last->count + 1) * cols <= MAX_WGMMA_COLS;
}

static void add_product(Arena *arena, Plan *plan, Phase *phase, const Node *product,
                        int accumulator) {
    Multiplication next = {.accumulator = accumulator, .count = 1};
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
        next.operands[side] =
            operand_for(arena, plan, phase, operand_on(plan, product, side), side);
    PUSH(arena, phase->products, product);
    if (phase->multiplications.count && can_widen(plan, LAST(phase->multiplications), next))
        LAST(phase->multiplications)->count++;
    else
        PUSH(arena, phase->multiplications, arena_copy(arena, &next, sizeof next));
}

Obstacle plan_phases(Arena *arena, Plan *plan, const Schedule *wanted) {
    for (int i = 0; i < plan->placement->accumulators.count; i++) {
        EACH (product, plan->placement->accumulators.items[i]->terms) {
            Phase *phase = phase_for(arena, plan, wanted, product->dim);
            const Obstacle found = check_step(arena, plan, phase);
            if (found.kind != OBSTACLE_NONE) return found;
            add_product(arena, plan, phase, product, i);
        }
    }
    return (Obstacle){.kind = OBSTACLE_NONE};
}
