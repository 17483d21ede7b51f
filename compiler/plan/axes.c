/* Maps the graph's names onto a tile's rows and columns. The other names are walked. */
#include "plan/planner.h"

enum { MAX_MAP_RANK = 5 };

static const Obstacle no_obstacle = {.kind = OBSTACLE_NONE};

static Obstacle unsupported(const Plan *plan, ObstacleKind kind, Span span, const char *what,
                            const char *advice) {
    return (Obstacle){kind, span, format(plan->graph->arena, "not supported yet: %s", what),
                      advice};
}

const Node *operand_on(const Plan *plan, const Node *product, AxisId side) {
    return product->args[!(product->args[0]->dims & dim_bit(plan->axes[side].dim))];
}

bool is_matrix_access(const Plan *plan, const Node *access) {
    return (access->dims & tile_axes(plan)) == tile_axes(plan);
}

/* ---- Whether two names can be the tile's ---- */

static Obstacle check_product(const Plan *plan, const Node *product) {
    if (plan->placement->tile_dims & dim_bit(product->dim))
        return (Obstacle){
            OBSTACLE_PRODUCTS, product->span,
            format(plan->graph->arena,
                   "this product sums over %s, which is also a dimension of what follows it",
                   product->dim->name),
            "give the dimension that is kept another name, and pass the same size for both"};
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        if ((operand_on(plan, product, side)->dims & tile_axes(plan)) !=
            dim_bit(plan->axes[side].dim))
            return (Obstacle){OBSTACLE_PRODUCTS, product->span,
                              "this product cannot share a tile with the first: each needs the "
                              "same two names, one from either operand",
                              "give it a kernel of its own"};
    return no_obstacle;
}

static Obstacle bad_layout(const Plan *plan, const Tensor *tensor, const char *what,
                           const char *advice) {
    return unsupported(plan, OBSTACLE_LAYOUT, tensor->span,
                       format(plan->graph->arena, "'%s' with %s", tensor->name, what), advice);
}

/* The copy engine moves an interleaved tensor's picks together, in lines of a power of two. */
static Obstacle check_interleaving(const Plan *plan, const Node *access) {
    Arena *arena = plan->graph->arena;
    const Tensor *tensor = access->tensor;
    const Dim *dim = contiguous_dim(tensor);
    if (tensor->use != EVT_OPERAND && (access->picks.dims & dim_bit(dim)) &&
        is_power_of_two(dim->fixed))
        return no_obstacle;
    const char *what = is_power_of_two(dim->fixed)
                           ? format(arena, "fewer than 16 bytes along %s", dim->name)
                           : format(arena, "a short %s whose size is no power of two", dim->name);
    return bad_layout(
        plan, tensor, what,
        format(arena, "declare it so that %s is not the contiguous dimension", dim->name));
}

static Obstacle check_bulk_copy(const Plan *plan, const Node *access, DimSet may_be_contiguous) {
    Arena *arena = plan->graph->arena;
    const Tensor *tensor = access->tensor;
    if (!tensor)
        return unsupported(plan, OBSTACLE_LAYOUT, access->span,
                           "a reduction of inputs that is as large as the product",
                           "compute it in an earlier kernel");
    const Obstacle interleaving =
        tensor->interleaved ? check_interleaving(plan, access) : no_obstacle;
    if (interleaving.kind != OBSTACLE_NONE) return interleaving;
    if (!(may_be_contiguous & access->dims & dim_bit(row_dim(tensor))))
        return bad_layout(plan, tensor, format(arena, "%s contiguous", row_dim(tensor)->name),
                          format(arena, "its tiles lie along %s: make one of those contiguous",
                                 dims_text(plan->graph, may_be_contiguous)));
    if (tensor->rank - tensor->interleaved > MAX_MAP_RANK)
        return bad_layout(plan, tensor, "more than five dimensions",
                          "declare two neighbours as one");
    if (tensor->align * (int64_t)dtype_bytes(tensor->dtype) < BULK_ALIGN_BYTES)
        return unsupported(
            plan, OBSTACLE_LAYOUT, tensor->align_span.begin < 0 ? tensor->span : tensor->align_span,
            "a matrix aligned to less than 16 bytes", "pad its rows to a multiple of 16 bytes");
    return no_obstacle;
}

/* The lanes of one warp hold a whole row of a tile, so only a row can be reduced and used again. */
static Obstacle check_local_reduction(const Plan *plan, const Node *reduction) {
    if (dim_count(reduction->over) > 1)
        return unsupported(plan, OBSTACLE_REUSE, reduction->span,
                           "using a reduction over several names again in its tile",
                           "declare them as one if one operand has them all, or else store the "
                           "result as an output and apply it in the next kernel");
    if (reduction->over == dim_bit(plan->axes[AXIS_COLS].dim) &&
        (reduction->dims & dim_bit(plan->axes[AXIS_ROWS].dim)))
        return no_obstacle;
    return unsupported(
        plan, OBSTACLE_REUSE, reduction->span,
        "using this reduction again, since it does not run along a tile's rows",
        "all that are used again must be over the same name, which one operand has alone: "
        "store this one as an output, and apply it in the next kernel");
}

static void keep_first(Obstacle *first, Obstacle next) {
    if (first->kind == OBSTACLE_NONE) *first = next;
}

Obstacle check_axes(const Plan *plan) {
    Obstacle found = no_obstacle;
    EACH (node, plan->graph->nodes)
        if (node->type == NODE_PRODUCT) keep_first(&found, check_product(plan, node));
    EACH (node, plan->graph->nodes)
        if (plan->placement->nodes[node->id].local)
            keep_first(&found, check_local_reduction(plan, node));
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
