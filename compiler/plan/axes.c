/* Maps the graph's names onto a tile's rows and columns. The other names are walked. */
#include "plan/planner.h"

enum { MAX_MAP_RANK = 5 };

static const Obstacle no_obstacle = {.kind = OBSTACLE_NONE};

static Obstacle unsupported(const Plan *plan, ObstacleKind kind, Span span, const char *what) {
    return (Obstacle){kind, span, format(plan->graph->arena, "not supported yet: %s", what)};
}

const Node *operand_on(const Plan *plan, const Node *product, AxisId side) {
    return product->args[!(product->args[0]->dims & dim_bit(plan->axes[side].dim))];
}

bool is_matrix_access(const Plan *plan, const Node *access) {
    return (access->dims & tile_axes(plan)) == tile_axes(plan);
}

/* ---- Whether two names can be the tile's ---- */

static Obstacle check_product(const Plan *plan, const Node *product) {
    const DimSet rows = operand_on(plan, product, AXIS_ROWS)->dims,
                 cols = operand_on(plan, product, AXIS_COLS)->dims;
    if ((rows & tile_axes(plan)) == dim_bit(plan->axes[AXIS_ROWS].dim) &&
        (cols & tile_axes(plan)) == dim_bit(plan->axes[AXIS_COLS].dim) &&
        !(plan->placement->tile_dims & dim_bit(product->dim)))
        return no_obstacle;
    return (Obstacle){OBSTACLE_PRODUCTS, product->span,
                      "this product cannot share a tile with the first: each needs the same two "
                      "names, one from either operand"};
}

static Obstacle check_bulk_copy(const Plan *plan, const Node *access, DimSet may_be_contiguous) {
    Arena *arena = plan->graph->arena;
    const Tensor *tensor = access->tensor;
    if (!tensor)
        return unsupported(plan, OBSTACLE_LAYOUT, access->span,
                           "a reduction of inputs that is as large as the product");
    const int element = dtype_bytes(tensor->dtype);
    if (tensor->interleaved &&
        (tensor->use == EVT_OPERAND || !(access->picks.dims & dim_bit(contiguous_dim(tensor))) ||
         !is_power_of_two(contiguous_dim(tensor)->fixed)))
        return unsupported(plan, OBSTACLE_LAYOUT, tensor->span,
                           format(arena, "'%s' with fewer than 16 bytes along %s", tensor->name,
                                  contiguous_dim(tensor)->name));
    if (!(may_be_contiguous & access->dims & dim_bit(row_dim(tensor))))
        return unsupported(plan, OBSTACLE_LAYOUT, tensor->span,
                           format(arena, "'%s' with %s contiguous, when its tiles lie along %s",
                                  tensor->name, row_dim(tensor)->name,
                                  dims_text(plan->graph, may_be_contiguous)));
    if (tensor->rank - tensor->interleaved > MAX_MAP_RANK)
        return unsupported(plan, OBSTACLE_LAYOUT, tensor->span,
                           "a matrix with more than five dimensions");
    if (tensor->align * (int64_t)element < BULK_ALIGN_BYTES)
        return unsupported(plan, OBSTACLE_LAYOUT,
                           tensor->align_span.begin < 0 ? tensor->span : tensor->align_span,
                           "a matrix aligned to less than 16 bytes");
    return no_obstacle;
}

static Obstacle check_local_reductions(const Plan *plan) {
    EACH (node, plan->graph->nodes) {
        if (!plan->placement->nodes[node->id].local) continue;
        if (node->over != dim_bit(plan->axes[AXIS_COLS].dim) ||
            !(node->dims & dim_bit(plan->axes[AXIS_ROWS].dim)))
            return unsupported(
                plan, OBSTACLE_REUSE, node->span,
                "using this reduction again in its tile, which needs every such reduction to be "
                "over the "
                "same one name, of one operand, and that name to be the tile's columns");
    }
    return no_obstacle;
}

static void keep_first(Obstacle *first, Obstacle next) {
    if (first->kind == OBSTACLE_NONE) *first = next;
}

Obstacle check_axes(const Plan *plan) {
    Obstacle found = no_obstacle;
    EACH (node, plan->graph->nodes)
        if (node->type == NODE_PRODUCT) keep_first(&found, check_product(plan, node));
    keep_first(&found, check_local_reductions(plan));
    EACH (node, plan->graph->nodes)
        for (AxisId side = AXIS_ROWS; side <= AXIS_COLS && node->type == NODE_PRODUCT; side++)
            keep_first(&found, check_bulk_copy(plan, operand_on(plan, node, side),
                                               dim_bit(node->dim) | dim_bit(plan->axes[side].dim)));
    EACH (access, plan->placement->accesses)
        if (is_matrix_access(plan, access))
            keep_first(&found, check_bulk_copy(plan, access, tile_axes(plan)));
    return found;
}

/* ---- The names that are walked ---- */

/* Two names can be folded into one if nothing in the kernel tells them apart. */
static bool can_merge(const Plan *plan, const Dim *outer, const Dim *inner) {
    const DimSet pair = dim_bit(outer) | dim_bit(inner);
    EACH (tensor, plan->graph->tensors)
        if (dim_count(tensor_dims(tensor) & pair) == 1) return false;
    EACH (node, plan->graph->nodes) {
        const bool singles_out =
            node->dim && node->type != NODE_SIZE && (pair & dim_bit(node->dim));
        if (singles_out || (node->picks.dims & pair) || dim_count(node->over & pair) == 1)
            return false;
    }
    return true;
}

static DimSet operand_dims(const Plan *plan, AxisId side) {
    DimSet dims = 0;
    EACH (node, plan->graph->nodes)
        if (node->type == NODE_PRODUCT) dims |= operand_on(plan, node, side)->dims;
    return dims;
}

/* Blocks that share an operand must agree on all of its names, so only a name that the other side's
 * operands lack can run along an axis. The rest are batch names, which no cluster spans. */
void assign_walked_dims(Plan *plan) {
    const DimSet walked = plan->placement->tile_dims & ~tile_axes(plan);
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++) {
        Axis *axis = &plan->axes[side];
        axis->outer = walked & operand_dims(plan, side) & ~operand_dims(plan, !side);
        axis->merged = 0;
        EACH (dim, plan->graph->dims)
            if ((axis->outer & dim_bit(dim)) && can_merge(plan, dim, axis->dim))
                axis->merged |= dim_bit(dim);
    }
    plan->batch = walked & ~plan->axes[AXIS_ROWS].outer & ~plan->axes[AXIS_COLS].outer;
}
