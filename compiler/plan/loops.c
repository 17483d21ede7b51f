/* The main loop: which operand tiles a stage holds, and which products read them. */
#include "plan/planner.h"

static evt_dtype product_dtype(const Node *product) {
    return multiplied_dtype(product, 0);
}

/* Tensor cores add up FP8 products with only about 14 bits. */
bool is_promoted(const Plan *plan, const Node *product) {
    return is_scaled_product(product) || product->kind != product->args[0]->kind ||
           (dtype_is_fp8(product_dtype(product)) && !plan->graph->fast_accum);
}

/* Narrow weights need many terms to fill a line, as far as that leaves room for four stages, or for
 * three of 128 terms. */
static int decoded_slices(const Plan *plan, const Node *product) {
    const int narrowing = 16 / dtype_bits(product->args[1]->tensor->dtype);
    const int lines = tile_rows(plan->tile) * plan->gemm->products.count;
    const int slice_bytes = SLICE_BYTES * (lines / narrowing + tile_cols(plan->tile));
    int slices = WIDEST_SWIZZLE / SLICE_BYTES * narrowing;
    while (slices > 4 && (slices > 8 ? 4 : 3) * slices * slice_bytes > plan->target->shared_bytes)
        slices /= 2;
    return slices;
}

/* A line of the widest swizzle, or two where the tile is so small that the ring would not fill
 * shared memory. */
static int default_slices(const Plan *plan, const Node *product) {
    /* Threads that copy for themselves have no registers for more. */
    if (is_decoded_product(product))
        return plan->target->producers ? decoded_slices(plan, product) : 4;
    const int lines = tile_rows(plan->tile) + tile_cols(plan->tile) * plan->gemm->products.count;
    const bool is_small = lines <= 2 * SLAB_ROWS && !is_scaled_product(product);
    return is_small ? plan->target->small_tile_slices : 4;
}

/* A whole panel of any companion, or two batches of decoded slices. */
static int least_k_block(const Node *product, int slice) {
    for (int side = 0; side < 2; side++) {
        const Companion *companion = companion_of(product->args[side]->tensor);
        if (companion) return companion->places;
    }
    return is_decoded_product(product) ? 2 * slice : slice;
}

static int default_k_block(const Plan *plan, const Node *product, int slice) {
    const int64_t length = product->dim->fixed;
    const int least = least_k_block(product, slice),
              usual = min_int(slice * default_slices(plan, product), MAX_TILE_LENGTH);
    int k_block = max_int(usual / (plan->tile->short_k_blocks ? 2 : 1), least);
    while (k_block > least && length != SIZE_AT_RUN_TIME && length <= k_block / 2) k_block /= 2;
    return k_block;
}

DimSet empty_picks(const Plan *plan, const Node *load) {
    DimSet picked = 0;
    EACH (dim, plan->graph->dims)
        if (!dim->derived && dim->fixed < 1 && plan->target->has_tma)
            picked |= load->picks.indexed & dim_bit(dim);
    return picked;
}

static MainLoop *loop_for(Arena *arena, Plan *plan, const Schedule *wanted, const Node *product) {
    const int slice =
        SLICE_BYTES / dtype_bytes(product_dtype(product)) * product_compression(product);
    const DimSet picked = empty_picks(plan, product->args[0]) | empty_picks(plan, product->args[1]);
    EACH (loop, plan->loops)
        if (loop->dim == product->dim && loop->over == product->over && loop->slice == slice &&
            loop->picked == picked && loop->decodes == is_decoded_product(product))
            return loop;
    const int written = wanted->tile[product->dim->index].value;
    PUSH(arena, plan->loops,
         MAKE(arena, MainLoop, product->dim, product->over, picked,
              written ? written : default_k_block(plan, product, slice), slice,
              least_k_block(product, slice), product->split, is_decoded_product(product)));
    make_loop_formulas(arena, plan->graph, LAST(plan->loops));
    return LAST(plan->loops);
}

/* ---- Products ---- */

int count_accumulators(const Plan *plan, Kind kind, const Accumulator *end) {
    int count = 0;
    for (int i = 0; i < plan->gemm->accumulators.count; i++) {
        if (plan->gemm->accumulators.items[i] == end) break;
        count += plan->gemm->accumulators.items[i]->node->kind == kind;
    }
    return count;
}

static bool accumulators_follow(const Plan *plan, const Multiplication *last,
                                const Accumulator *next) {
    const Kind kind = next->node->kind;
    /* Products in flight may share accumulators only if they have one shape. */
    return last->accumulator->terms.count == 1 && next->terms.count == 1 &&
           last->accumulator->node->kind == kind &&
           count_accumulators(plan, kind, next) ==
               count_accumulators(plan, kind, last->accumulator) + last->products.count;
}

/* Column tiles that lie end to end look to wgmma like one wider tile. Partial sums are
 * not widened, since narrow ones can take turns in the same registers. */
static bool can_widen(const Plan *plan, const Multiplication *last, Multiplication next) {
    const int cols = tile_cols(plan->tile);
    const Transfer *first = last->operands[AXIS_COLS], *added = next.operands[AXIS_COLS];
    const bool seamless =
        (added->transposed
             ? cols * dtype_bytes(operand_dtype(added)) % added->layout.line_bytes == 0
             : added->layout.panels == 1);
    const int widened = multiplication_cols(plan, last) + cols;
    return seamless && !plan->is_elastic && !last->promoted && !next.promoted &&
           next.operands[AXIS_ROWS] == last->operands[AXIS_ROWS] &&
           added->transposed == first->transposed && operand_dtype(added) == operand_dtype(first) &&
           added->offset == first->offset + last->products.count * layout_bytes(first->layout) &&
           widened <= plan->target->mma_cols &&
           plan->target->has_width(added->access->kind, widened) &&
           accumulators_follow(plan, last, next.accumulator);
}

static void add_product(Arena *arena, Plan *plan, MainLoop *loop, const Node *product,
                        const Accumulator *accumulator) {
    Multiplication next = {.accumulator = accumulator, .promoted = is_promoted(plan, product)};
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
        next.operands[side] =
            plan_operand(arena, plan, loop, operand_on(plan->tile, product, side), side);
    if (!loop->multiplications.count || loop->decodes ||
        !can_widen(plan, LAST(loop->multiplications), next))
        PUSH(arena, loop->multiplications, arena_copy(arena, &next, sizeof next));
    PUSH(arena, LAST(loop->multiplications)->products, product);
}

Obstacle plan_loops(Arena *arena, Plan *plan, const Schedule *wanted) {
    if (plan->gemm->chain) return plan_chain(arena, plan, wanted);
    /* Elastic products cannot be one wide wgmma, which matters most in the largest tile. */
    plan->is_elastic = plan->is_open && can_be_elastic(plan) &&
                       (plan->gemm->products.count == 1 || plan->graph->schedule.bound.rows);
    EACH (accumulator, plan->gemm->accumulators) {
        EACH (product, accumulator->terms) {
            MainLoop *loop = loop_for(arena, plan, wanted, product);
            const Obstacle found = check_k_block(arena, plan, loop);
            if (found.kind != OBSTACLE_NONE) return found;
            add_product(arena, plan, loop, product, accumulator);
        }
    }
    return no_obstacle;
}
