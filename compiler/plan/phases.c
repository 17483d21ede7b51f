/* The main loop: which operand tiles a stage holds, and which products read them. */
#include "plan/planner.h"

static evt_dtype product_dtype(const Node *product) {
    return product->args[0]->tensor->dtype;
}

static bool is_sparse(const Node *product) {
    return product->args[0]->tensor->sparse || product->args[1]->tensor->sparse;
}

/* Tensor cores add up FP8 products with only about 14 bits. */
static bool is_promoted(const Plan *plan, const Node *product) {
    return is_scaled_product(product) || product->kind != product->args[0]->kind ||
           (dtype_is_fp8(product_dtype(product)) && !plan->graph->fast_accum);
}

/* A line of the widest swizzle, or two where the tile is so small that the ring would not fill
 * shared memory. A sparse step must finish before the next can start, so it is long. */
static int default_slices(const Plan *plan, const Node *product) {
    const int lines =
        plan->axes[AXIS_ROWS].tile + plan->axes[AXIS_COLS].tile * plan->tiling->products.count;
    return on_hopper(plan) && lines <= 2 * SLAB_ROWS && !is_sparse(product) &&
                   !is_scaled_product(product)
               ? 8
               : 4;
}

static int default_step(const Plan *plan, const Node *product, int slice) {
    const int64_t length = product->dim->fixed;
    const int least = is_sparse(product) ? METADATA_SUM : slice;
    int step = max_int(slice * default_slices(plan, product) / (plan->short_steps ? 2 : 1), least);
    while (step > least && length != SIZE_AT_RUN_TIME && length <= step / 2) step /= 2;
    return step;
}

static Phase *phase_for(Arena *arena, Plan *plan, const Schedule *wanted, const Node *product) {
    const bool sparse = is_sparse(product);
    const int slice = SLICE_BYTES / dtype_bytes(product_dtype(product)) * (sparse ? 2 : 1);
    EACH (phase, plan->phases)
        if (phase->dim == product->dim && phase->over == product->over && phase->slice == slice)
            return phase;
    const int written = wanted->tile[product->dim->index].value;
    PUSH(arena, plan->phases,
         MAKE(arena, Phase, product->dim, product->over,
              written ? written : default_step(plan, product, slice), slice, product->split,
              sparse));
    return LAST(plan->phases);
}

/* ---- Operands ---- */

static void shape_panels(const Plan *plan, const Phase *phase, Operand *operand) {
    const Tensor *tensor = operand->load->tensor;
    const Axis *axis = &plan->axes[operand->side];
    const int bytes = dtype_bytes(tensor->dtype);
    const int extent = on_hopper(plan) ? axis->tile : (int)round_up(axis->tile, BLOCK_COLS);
    operand->transposed = contiguous_dim(tensor) == axis->dim && bytes == 2;
    operand->slice_bytes = phase->slice * bytes / (tensor->sparse ? 2 : 1);
    operand->lines = operand->transposed ? phase->tile : extent;
    const int along =
        operand->transposed ? extent * bytes : phase->tile / phase->slice * operand->slice_bytes;
    /* A transposed panel must not span two runs. */
    const int longest = !operand->transposed ? along
                        : axis->boxed        ? lowest_bit(run_length(plan, operand->side)) * bytes
                                             : WIDEST_SWIZZLE;
    operand->line_bytes = min_int(longest, WIDEST_SWIZZLE);
    operand->panels = (int)ceil_div(along, operand->line_bytes);
}

/* The copy engine takes several times as long over a line of zeros as over a real one. */
static bool is_trimmed(const Plan *plan, const Operand *operand) {
    const Axis *axis = &plan->axes[operand->side];
    const int64_t size = axis->dim->fixed;
    return operand->copy.bulk && !operand->transposed && !axis->boxed &&
           !operand->load->tensor->sparse &&
           (size == SIZE_AT_RUN_TIME || size % ((int64_t)axis->tile * axis->cluster));
}

static const Operand *operand_for(Arena *arena, const Plan *plan, Phase *phase, const Node *load,
                                  AxisId side) {
    EACH (operand, phase->operands)
        if (operand->load == load) return operand;
    Operand *operand = MAKE(arena, Operand, load, side, .sharers = plan->axes[!side].cluster);
    shape_panels(plan, phase, operand);
    operand->copy = plan_operand_copy(plan, phase, operand);
    operand->trimmed = is_trimmed(plan, operand);
    operand->offset = (int)round_up(phase->bytes[side], tile_align(operand->line_bytes));
    operand->metadata_offset = operand->offset + operand_bytes(operand);
    phase->bytes[side] = operand->metadata_offset + metadata_bytes(phase, operand);
    PUSH(arena, phase->operands, operand);
    return operand;
}

/* ---- Products ---- */

int count_accumulators(const Plan *plan, Kind kind, const Accumulator *end) {
    int count = 0;
    for (int i = 0; i < plan->tiling->accumulators.count; i++) {
        if (plan->tiling->accumulators.items[i] == end) break;
        count += plan->tiling->accumulators.items[i]->node->kind == kind;
    }
    return count;
}

static bool sums_follow(const Plan *plan, const Multiplication *last, const Accumulator *next) {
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
    const int cols = plan->axes[AXIS_COLS].tile;
    const Operand *first = last->operands[AXIS_COLS], *added = next.operands[AXIS_COLS];
    const bool seamless =
        (added->transposed ? cols * dtype_bytes(operand_dtype(added)) % added->line_bytes == 0
                           : added->panels == 1);
    const int widened = multiplication_cols(plan, last) + cols;
    if (added->load->kind == KIND_INT && !is_integer_wgmma_width(widened)) return false;
    return on_hopper(plan) && seamless && !last->promoted && !next.promoted &&
           next.operands[AXIS_ROWS] == last->operands[AXIS_ROWS] &&
           added->transposed == first->transposed && operand_dtype(added) == operand_dtype(first) &&
           added->offset == first->offset + last->products.count * operand_bytes(first) &&
           widened <= MAX_WGMMA_COLS && sums_follow(plan, last, next.accumulator);
}

static void add_product(Arena *arena, Plan *plan, Phase *phase, const Node *product,
                        const Accumulator *accumulator) {
    Multiplication next = {.accumulator = accumulator, .promoted = is_promoted(plan, product)};
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++)
        next.operands[side] =
            operand_for(arena, plan, phase, operand_on(plan, product, side), side);
    if (!phase->multiplications.count || !can_widen(plan, LAST(phase->multiplications), next))
        PUSH(arena, phase->multiplications, arena_copy(arena, &next, sizeof next));
    PUSH(arena, LAST(phase->multiplications)->products, product);
}

Obstacle plan_phases(Arena *arena, Plan *plan, const Schedule *wanted) {
    EACH (accumulator, plan->tiling->accumulators) {
        EACH (product, accumulator->terms) {
            Phase *phase = phase_for(arena, plan, wanted, product);
            const Obstacle found = check_step(arena, plan, phase);
            if (found.kind != OBSTACLE_NONE) return found;
            add_product(arena, plan, phase, product, accumulator);
        }
    }
    return no_obstacle;
}

/* ---- Registers ---- */

int scale_values_along(const Plan *plan, const Node *load, AxisId id) {
    if (!(load->dims & axis_dims(plan, id))) return 1;
    const bool along_run = load->dims & dim_bit(plan->axes[id].dim);
    if (id == AXIS_ROWS) return slabs_per_group(plan) * (along_run ? 2 : 1);
    return along_run ? plan->axes[id].tile / 4 : count_runs(plan, id);
}

/* The next scales are on their way while the last are in use. A matrix of them needs addresses too.
 */
static int scale_registers(const Plan *plan, const Node *load) {
    const int values =
        scale_values_along(plan, load, AXIS_ROWS) * scale_values_along(plan, load, AXIS_COLS);
    return (run_dims(plan) & ~load->dims ? 2 : 5) * values * kind_bytes(load->kind) / 4;
}

/* mma's next fragments are on their way while the last are in use. */
static int phase_registers(const Plan *plan, const Phase *phase) {
    const int cols = plan->axes[AXIS_COLS].tile;
    int partial_sums = 0, others = 0;
    EACH (operand, phase->operands)
        if (!on_hopper(plan))
            others += 8 * (operand->side == AXIS_ROWS ? slabs_per_group(plan)
                                                      : (int)ceil_div(cols, BLOCK_COLS));
    EACH (multiplication, phase->multiplications) {
        /* Under wgmma, they take turns in one slab's worth. */
        if (multiplication->promoted)
            partial_sums =
                on_hopper(plan) ? cols / 2 : partial_sums + slabs_per_group(plan) * cols / 2;
        if (phase->sparse) others += slabs_per_group(plan) * phase->tile / phase->slice;
        EACH (load, plan->placement->nodes[multiplication->products.items[0]->id].scale_loads)
            others += scale_registers(plan, load);
    }
    return partial_sums + others;
}

int main_loop_registers(const Plan *plan) {
    int most = 0;
    EACH (phase, plan->phases) most = max_int(most, phase_registers(plan, phase));
    return most;
}
