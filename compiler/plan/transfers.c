/* Layout and alignment pick each tensor's way to and from global memory. */
#include "plan/planner.h"

static int aligned_bytes(const Tensor *tensor) {
    const int64_t bytes = (int64_t)tensor->align * dtype_bits(tensor->dtype) / 8;
    return bytes < TMA_ALIGN_BYTES ? (int)bytes : TMA_ALIGN_BYTES;
}

/* The bytes from one element of a matrix to the next along its rows. */
static int element_pitch(const Tensor *tensor) {
    return dtype_bytes(tensor->dtype) *
           (tensor->interleaved ? (int)contiguous_dim(tensor)->fixed : 1);
}

/* ---- Operands ---- */

/* Why TMA or wgmma cannot take the operand, or NULL. */
static const char *why_not_tma(Arena *arena, const Node *load, const Dim *summed, const Dim *own) {
    const Tensor *tensor = load->tensor;
    const Dim *contiguous = contiguous_dim(tensor);
    const bool unaligned = aligned_bytes(tensor) < TMA_ALIGN_BYTES;
    /* A companion takes a further coordinate unless its rows follow each other along the tile. */
    const int further = (load->dim != NULL) +
                        (companion_of(tensor) && (load->dim || dim_at_depth(tensor, 1) != own));
    if (tensor->interleaved || (unaligned && has_short_rows(tensor)))
        return format(arena, "has fewer than 16 bytes along %s", contiguous->name);
    if (unaligned) return "is aligned to less than 16 bytes";
    if (tensor->rank + further > MAX_MAP_RANK) return "has more dimensions than TMA takes";
    if (index_for(load, contiguous))
        return format(arena, "is picked along its contiguous dimension, %s", contiguous->name);
    if (contiguous == summed || (contiguous == own && dtype_bytes(tensor->dtype) == 2)) return NULL;
    return format(arena, "is %scontiguous along %s rather than the summed %s",
                  contiguous == own ? format(arena, "%s, and ", dtype_name(tensor->dtype)) : "",
                  contiguous->name, summed->name);
}

Obstacle check_tma_operand(const Plan *plan, const Node *load, const Dim *summed, const Dim *own) {
    Arena *arena = plan->graph->arena;
    const char *why = why_not_tma(arena, load, summed, own);
    if (!why) return no_obstacle;
    return (Obstacle){OBSTACLE_OPERAND, load->tensor->span,
                      format(arena, "'%s' %s", load->tensor->name, why)};
}

/* Threads can gather any layout, an element at a time. */
static Copy copy_for_operand(const Plan *plan, const MainLoop *loop, const Transfer *operand) {
    const Tensor *tensor = operand->access->tensor;
    if (plan->target->has_tma) return (Copy){true, TMA_ALIGN_BYTES};
    if (!operand->transposed && contiguous_along(operand->access) != loop->dim)
        return (Copy){false, dtype_bytes(tensor->dtype)};
    return (Copy){false, min_int(aligned_bytes(tensor), tensor->interleaved
                                                            ? lowest_bit(element_pitch(tensor))
                                                            : TMA_ALIGN_BYTES)};
}

static Layout operand_layout(const Plan *plan, const MainLoop *loop, const Transfer *operand) {
    const Tensor *tensor = operand->access->tensor;
    const Axis *axis = &plan->tile->axes[operand->side];
    const int bytes = dtype_bytes(tensor->dtype), stored = loop->tile / operand->packing;
    const int extent = (int)round_up(axis->length, plan->target->operand_cols);
    if (!operand->transposed)
        return tile_layout(loop->dim, axis->dim, bytes, stored, extent, stored * bytes);
    /* A panel must not span two runs. */
    return tile_layout(axis->dim, loop->dim, bytes, extent, loop->tile,
                       axis->boxed ? lowest_bit(run_length(plan->tile, operand->side)) * bytes
                                   : WIDEST_SWIZZLE);
}

bool has_gap(const Plan *plan) {
    const Axis *axis = &plan->tile->axes[AXIS_COLS];
    if (axis->boxed || plan->gemm->chain || plan->gemm->locals.count) return false;
    EACH (loop, plan->loops)
        EACH (operand, loop->operands)
            if (operand->side == AXIS_COLS && !(operand->transposed && operand->copy.by_tma))
                return false;
    const int panel = panel_places(first_operand(plan, AXIS_COLS)->layout);
    return plan->is_elastic || (axis->length > panel && axis->length % panel);
}

/* TMA takes several times as long over a line of zeros as over a real one. */
static bool is_trimmed(const Plan *plan, const Transfer *operand) {
    const Axis *axis = &plan->tile->axes[operand->side];
    const int64_t size = axis->dim->fixed;
    if (plan->is_elastic) return true;
    return operand->copy.by_tma && !operand->transposed && !axis->boxed && !plan->gemm->chain &&
           !operand->companions.count &&
           (size == SIZE_AT_RUN_TIME || size % ((int64_t)axis->length * axis->cluster));
}

/* It has a line for each of the operand's rows. A line is two of TMA's elements. */
static void add_companion(Arena *arena, const MainLoop *loop, Transfer *operand,
                          const Companion *array) {
    Transfer *companion = arena_copy(arena, operand, sizeof *operand);
    companion->array = array;
    companion->offset += operand_bytes(operand);
    companion->packing = array->places;
    companion->layout.pitch = companion->layout.line_bytes = array->bytes;
    companion->layout.panels = loop->tile / array->places;
    if (companion->box_lines > MAX_TILE_LENGTH / 2) companion->box_lines /= 2;
    PUSH(arena, operand->companions, companion);
}

Transfer *plan_operand(Arena *arena, const Plan *plan, MainLoop *loop, const Node *load,
                       AxisId side) {
    const Axis *axes = plan->tile->axes;
    EACH (operand, loop->operands)
        if (operand->access == load) return operand;
    Transfer *operand =
        MAKE(arena, Transfer, load, just_node(arena, load), .sharers = axes[!side].cluster,
             .packing = tensor_packing(load->tensor), .is_operand = true, .side = side);
    operand->transposed =
        contiguous_along(load) == axes[side].dim && dtype_bytes(load->tensor->dtype) == 2;
    operand->layout = operand_layout(plan, loop, operand);
    operand->box_lines = operand->layout.lines / operand->sharers /
                         (operand->transposed ? 1 : count_runs(plan->tile, side));
    operand->copy = copy_for_operand(plan, loop, operand);
    operand->offset = (int)round_up(loop->bytes[side], layout_align(operand->layout));
    if (companion_of(load->tensor)) add_companion(arena, loop, operand, companion_of(load->tensor));
    operand->trimmed = is_trimmed(plan, operand);
    loop->bytes[side] = operand->offset + operand_bytes(operand);
    PUSH(arena, loop->operands, operand);
    return operand;
}

/* ---- The epilogue's tensors ---- */

bool share_a_subtile(const Node *a, const Node *b) {
    if (a->tensor != b->tensor || !a->tensor->interleaved || a->picks.dims != b->picks.dims)
        return false;
    for (int i = 0; i < a->tensor->rank; i++) {
        const Dim *dim = a->tensor->dims[i];
        if ((a->picks.at[i] != b->picks.at[i] && dim != contiguous_dim(a->tensor)) ||
            index_for(a, dim) != index_for(b, dim))
            return false;
    }
    return true;
}

/* An interleaved tensor's picks move together, in lines of a power of two. So a tile must write
 * all of them, or it would spoil those that another kernel writes. */
static bool picks_move_together(const Plan *plan, const Node *access) {
    const Dim *dim = contiguous_dim(access->tensor);
    int picks = 0;
    EACH (other, plan->gemm->accesses) picks += share_a_subtile(access, other);
    return (access->picks.dims & dim_bit(dim)) && is_power_of_two(dim->fixed) &&
           (access->type == NODE_LOAD || picks == dim->fixed);
}

static bool can_be_staged(const Plan *plan, const Node *access) {
    const Tensor *tensor = access->tensor;
    if (!tensor || dtype_is_nibble(tensor->dtype) || lacks_a_zero(access) ||
        (run_dims(plan->tile) & ~plain_dims(access) & ~index_dims(access)) ||
        !(plain_dims(access) & ~index_dims(access) & dim_bit(row_dim(tensor))))
        return false;
    if (tensor->cut && plan->epilogue.staging.skips_cuts) return false;
    return (run_dims(plan->tile) & dim_bit(row_dim(tensor))) &&
           (!tensor->interleaved || picks_move_together(plan, access));
}

Route route_of(const Plan *plan, const Node *access) {
    const bool down = access->dims & axis_dims(plan->tile, AXIS_ROWS);
    const bool across = access->dims & axis_dims(plan->tile, AXIS_COLS);
    if (access->type == NODE_STORE &&
        (plan->gemm->dims & ~access->dims & ~implied_dims(plan->graph)))
        return ROUTE_DIRECT; /* of what a reduction has left */
    if (down && across) return can_be_staged(plan, access) ? ROUTE_STAGED : ROUTE_DIRECT;
    return down || across ? ROUTE_VECTOR : ROUTE_SCALAR;
}

/* Every tile must start at a whole chunk. Threads find each line that an index names. */
static Copy copy_for_subtile(const Plan *plan, const Node *access) {
    const Tensor *tensor = access->tensor;
    const int run_bytes = plan->tile->extents[row_dim(tensor)->index] * element_pitch(tensor);
    const int chunk_bytes = min_int(aligned_bytes(tensor), lowest_bit(run_bytes));
    return (Copy){plan->target->has_tma && !access->picks.indexed &&
                      chunk_bytes == TMA_ALIGN_BYTES &&
                      tensor->rank - tensor->interleaved <= MAX_MAP_RANK,
                  chunk_bytes};
}

Transfer plan_subtile(const Plan *plan, const Node *access, int cols) {
    const Tensor *tensor = access->tensor;
    const Axis *axes = plan->tile->axes;
    const bool transposed = row_dim(tensor) == axes[AXIS_ROWS].dim;
    const int pitch = element_pitch(tensor), length = transposed ? SUBTILE_ROWS : cols;
    const bool has_blocks = dtype_kind(tensor->dtype) == KIND_FLOAT && pitch == 2 &&
                            !tensor->interleaved &&
                            (access->type == NODE_LOAD || plan->target->has_stmatrix);
    return (Transfer){access,
                      .layout = {row_dim(tensor), axes[transposed ? AXIS_COLS : AXIS_ROWS].dim,
                                 pitch, length * pitch, transposed ? cols : SUBTILE_ROWS, 1},
                      transposed,
                      copy_for_subtile(plan, access),
                      .sharers = 1,
                      .box_lines = transposed ? cols : SUBTILE_ROWS,
                      .packing = 1,
                      .in_blocks = has_blocks};
}

Transfers all_transfers(Arena *arena, const Plan *plan) {
    Transfers all = {0};
    EACH (loop, plan->loops)
        EACH (operand, loop->operands) PUSH(arena, all, operand);
    EACH (input, plan->epilogue.inputs) PUSH(arena, all, input);
    EACH (output, plan->epilogue.outputs) PUSH(arena, all, output);
    return all;
}

bool any_copied(Transfers list, bool by_tma) {
    EACH (staged, list)
        if (staged->copy.by_tma == by_tma) return true;
    return false;
}
