/* Layout and alignment pick each tensor's way to and from global memory. */
#include "plan/planner.h"

static int aligned_bytes(const Tensor *tensor) {
    const int64_t bytes = (int64_t)tensor->align * dtype_bytes(tensor->dtype);
    return bytes < BULK_ALIGN_BYTES ? (int)bytes : BULK_ALIGN_BYTES;
}

/* ---- Operands ---- */

/* Why the copy engine or wgmma cannot take the operand, or NULL. */
static const char *why_not_bulk(Arena *arena, const Node *load, const Dim *summed, const Dim *own) {
    const Tensor *tensor = load->tensor;
    const Dim *contiguous = contiguous_dim(tensor);
    const bool unaligned = aligned_bytes(tensor) < BULK_ALIGN_BYTES;
    /* Metadata takes a further coordinate unless its rows follow each other along the tile. */
    const int further =
        (load->dim != NULL) + (tensor->sparse && (load->dim || dim_at_depth(tensor, 1) != own));
    if (tensor->interleaved || (unaligned && has_short_rows(tensor)))
        return format(arena, "has fewer than 16 bytes along %s", contiguous->name);
    if (unaligned) return "is aligned to less than 16 bytes";
    if (tensor->rank + further > MAX_MAP_RANK)
        return "has more dimensions than the copy engine takes";
    if (contiguous == summed || (contiguous == own && dtype_bytes(tensor->dtype) == 2)) return NULL;
    return format(arena, "is %scontiguous along %s rather than the summed %s",
                  contiguous == own ? format(arena, "%s, and ", dtype_name(tensor->dtype)) : "",
                  contiguous->name, summed->name);
}

Obstacle check_bulk_operand(const Plan *plan, const Node *product, AxisId side) {
    Arena *arena = plan->graph->arena;
    const Node *load = operand_on(plan, product, side);
    const char *why = why_not_bulk(arena, load, product->dim, plan->axes[side].dim);
    if (!why) return no_obstacle;
    return (Obstacle){OBSTACLE_OPERAND, load->tensor->span,
                      format(arena, "'%s' %s", load->tensor->name, why)};
}

/* Threads can gather any layout, an element at a time. */
Copy plan_operand_copy(const Plan *plan, const Phase *phase, const Operand *operand) {
    const Tensor *tensor = operand->load->tensor;
    if (on_hopper(plan)) return (Copy){true, BULK_ALIGN_BYTES};
    if (!operand->transposed && contiguous_dim(tensor) != phase->dim)
        return (Copy){false, dtype_bytes(tensor->dtype)};
    return (Copy){false, min_int(aligned_bytes(tensor), tensor->interleaved
                                                            ? lowest_bit(element_pitch(tensor))
                                                            : BULK_ALIGN_BYTES)};
}

/* ---- The epilogue's tensors ---- */

bool share_a_piece(const Node *a, const Node *b) {
    if (a->tensor != b->tensor || !a->tensor->interleaved || a->picks.dims != b->picks.dims)
        return false;
    for (int i = 0; i < a->tensor->rank; i++)
        if (a->picks.at[i] != b->picks.at[i] && a->tensor->dims[i] != contiguous_dim(a->tensor))
            return false;
    return true;
}

/* An interleaved tensor's picks move together, in lines of a power of two. So a tile must write
 * all of them, or it would spoil those that another kernel writes. */
static bool picks_move_together(const Plan *plan, const Node *access) {
    const Dim *dim = contiguous_dim(access->tensor);
    int picks = 0;
    EACH (other, plan->tiling->accesses) picks += share_a_piece(access, other);
    return (access->picks.dims & dim_bit(dim)) && is_power_of_two(dim->fixed) &&
           (access->type == NODE_LOAD || picks == dim->fixed);
}

static bool can_be_staged(const Plan *plan, const Node *access) {
    const Tensor *tensor = access->tensor;
    if (!tensor || (tensor_dims(tensor) & access->dims & run_dims(plan)) != run_dims(plan))
        return false;
    return (run_dims(plan) & dim_bit(row_dim(tensor))) &&
           (!tensor->interleaved || picks_move_together(plan, access));
}

Route route_of(const Plan *plan, const Node *access) {
    const bool down = access->dims & axis_dims(plan, AXIS_ROWS);
    const bool across = access->dims & axis_dims(plan, AXIS_COLS);
    if (down && across) return can_be_staged(plan, access) ? ROUTE_STAGED : ROUTE_DIRECT;
    return down || across ? ROUTE_VECTOR : ROUTE_SCALAR;
}

/* Every tile must start at a whole chunk. */
Copy plan_staged_copy(const Plan *plan, const Tensor *tensor) {
    const int run_bytes = plan->extents[row_dim(tensor)->index] * element_pitch(tensor);
    const int chunk_bytes = min_int(aligned_bytes(tensor), lowest_bit(run_bytes));
    return (Copy){on_hopper(plan) && chunk_bytes == BULK_ALIGN_BYTES &&
                      tensor->rank - tensor->interleaved <= MAX_MAP_RANK,
                  chunk_bytes};
}

bool any_copied(StagedList list, bool bulk) {
    EACH (staged, list)
        if (staged->copy.bulk == bulk) return true;
    return false;
}
