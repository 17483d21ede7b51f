/* Maps the graph's dimensions onto a tile's rows and columns. The other dimensions are walked. */
#include "plan/planner.h"

const Node *operand_on(const Tile *tile, const Node *product, AxisId side) {
    return product->args[!(product->args[0]->dims & dim_bit(tile->axes[side].dim))];
}

static DimSet side_dims(const Tile *tile, AxisId side) {
    return dim_bit(tile->axes[side].dim) | tile->axes[side].outer;
}

int places_along(const Tile *tile, DimSet dims) {
    int places = 1;
    for (; dims; dims &= dims - 1) places *= tile->extents[__builtin_ctzll(dims)];
    return places;
}

DimSet whole_dims(const Gemm *gemm) {
    DimSet dims = gemm->chain ? own_dims(gemm->chain->product, 1) : 0;
    EACH (reduction, gemm->locals) dims |= reduction->over;
    return dims;
}

const Dim *spread_dim(const Graph *graph, const Gemm *gemm) {
    const DimSet whole = whole_dims(gemm);
    EACH (dim, graph->dims)
        if ((whole & dim_bit(dim)) && dim->fixed > MAX_TILE_LENGTH) return dim;
    return NULL;
}

static AxisId reduced_side(const Tile *tile, const Node *reduction) {
    return reduction->over & side_dims(tile, AXIS_COLS) ? AXIS_COLS : AXIS_ROWS;
}

DimSet reduced_dims(const Tile *tile, const Node *reduction) {
    return reduction->over |
           (axis_dims(tile, reduced_side(tile, reduction)) & ~reduction->args[0]->dims);
}

Setting setting_along(const Tile *tile, const Setting settings[MAX_DIMS], AxisId id) {
    for (DimSet dims = side_dims(tile, id); dims; dims &= dims - 1)
        if (settings[__builtin_ctzll(dims)].value) return settings[__builtin_ctzll(dims)];
    return (Setting){0};
}

/* ---- The dimensions that are walked ---- */

/* The rows of a cut are padded, so merging them away could make it larger. And `evtc run` must find
 * a computed operand's elements where they would have been. */
static bool cut_can_merge(const Tensor *cut, const Dim *outer, const Dim *inner) {
    if (cut->holds || !(tensor_dims(cut) & dim_bit(outer))) return true;
    for (int depth = 2; depth < cut->rank; depth++)
        if (dim_at_depth(cut, depth) == outer && dim_at_depth(cut, depth - 1) == inner) return true;
    return cut->cut != CUT_OPERAND && contiguous_dim(cut) != outer;
}

/* Two dimensions can be folded into one if nothing in the kernel tells them apart. */
static bool can_merge(const Plan *plan, const Dim *outer, const Dim *inner) {
    const DimSet pair = dim_bit(outer) | dim_bit(inner);
    if ((whole_dims(plan->gemm) | derived_dims(plan->graph)) & pair) return false;
    EACH (tensor, plan->graph->tensors)
        if (dim_count(tensor_dims(tensor) & pair) == 1) return false;
    EACH (node, plan->graph->nodes) {
        const bool singles_out =
            node->dim && node->type != NODE_SIZE && (pair & dim_bit(node->dim));
        if (reads_cut(node) && !cut_can_merge(node->tensor, outer, inner)) return false;
        if (singles_out || ((node->picks.dims | node->picks.indexed) & pair) ||
            dim_count(node->over & pair) == 1)
            return false;
    }
    return true;
}

static DimSet operand_dims(const Plan *plan, AxisId side) {
    DimSet dims = 0;
    EACH (product, plan->gemm->products) dims |= operand_on(plan->tile, product, side)->dims;
    return dims;
}

/* Blocks that share an operand must agree on all of its dimensions, so only a dimension that the
 * other side's operands lack can run along an axis, and then only if no index has it. The rest are
 * batch dimensions, which no cluster spans. */
static void assign_walked_dims(const Plan *plan) {
    const DimSet walked = plan->gemm->dims & ~run_dims(plan->tile);
    DimSet indexed = 0;
    EACH (product, plan->gemm->products)
        indexed |= index_dims(product->args[0]) | index_dims(product->args[1]);
    for (AxisId side = AXIS_ROWS; side <= AXIS_COLS; side++) {
        Axis *axis = &plan->tile->axes[side];
        axis->outer = walked & operand_dims(plan, side) & ~operand_dims(plan, !side) & ~indexed;
        axis->merged = 0;
        EACH (dim, plan->graph->dims)
            if ((axis->outer & dim_bit(dim)) && can_merge(plan, dim, axis->dim))
                axis->merged |= dim_bit(dim);
    }
    plan->tile->batch =
        walked & ~plan->tile->axes[AXIS_ROWS].outer & ~plan->tile->axes[AXIS_COLS].outer;
}

/* ---- Whether two dimensions can be the tile's ---- */

static Obstacle check_product(const Plan *plan, const Node *product) {
    const DimSet kept = plan->gemm->dims & (dim_bit(product->dim) | product->over);
    bool shares = !kept;
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++) {
        const Node *operand = operand_on(plan->tile, product, side);
        const DimSet own = dim_bit(plan->tile->axes[side].dim);
        shares &= (operand->dims & run_dims(plan->tile)) == own &&
                  (own_dims(product, operand != product->args[0]) & own);
    }
    if (!shares)
        return (Obstacle){OBSTACLE_PRODUCTS, product->span,
                          "this matmul cannot share a tile with the first: each needs the same "
                          "two dimensions, one from either operand, and must sum over neither",
                          "give it a kernel of its own"};
    if (plan->gemm->chain && product != plan->gemm->chain->product)
        return (Obstacle){OBSTACLE_PRODUCTS, product->span,
                          "this matmul cannot share a tile with two chained ones"};
    if (rows_operand(product) >= 0 &&
        operand_on(plan->tile, product, AXIS_COLS) == product->args[rows_operand(product)])
        return (Obstacle){OBSTACLE_PRODUCTS, product->span,
                          "the sparse operands of one tile must all be on the same side",
                          "give this matmul a kernel of its own"};
    return no_obstacle;
}

static Obstacle check_local_reduction(const Plan *plan, const Node *reduction) {
    const AxisId side = reduced_side(plan->tile, reduction);
    if (reduction->over & ~side_dims(plan->tile, side))
        return (Obstacle){OBSTACLE_REUSE, reduction->span,
                          format(plan->graph->arena,
                                 "this reduction is combined with the matmul's result again, but "
                                 "no tile sees all of %s",
                                 dims_text(plan->graph, reduction->over))};
    const DimSet rows = dim_bit(plan->tile->axes[AXIS_ROWS].dim);
    if (side == AXIS_ROWS && (reduction->dims & rows))
        return (Obstacle){
            OBSTACLE_REUSE, reduction->span,
            "the reductions that a tile uses again must share a dimension, if they run "
            "along a sparse operand's rows or along both operands"};
    return no_obstacle;
}

static Obstacle check_pairs(const Plan *plan, const Node *result) {
    const Dim *dim = paired_dim(result);
    if (!dim || (run_dims(plan->tile) & dim_bit(dim))) return no_obstacle;
    return (Obstacle){OBSTACLE_REUSE, result->tensor->span,
                      format(plan->graph->arena,
                             "'%s' has two elements to a byte along %s, which no tile runs along",
                             result->tensor->name, dim->name)};
}

Obstacle assign_axes(const Plan *plan) {
    Obstacle found = no_obstacle;
    EACH (product, plan->gemm->products) keep_first(&found, check_product(plan, product));
    if (found.kind != OBSTACLE_NONE) return found;
    assign_walked_dims(plan);
    EACH (reduction, plan->gemm->locals) keep_first(&found, check_local_reduction(plan, reduction));
    EACH (result, plan->gemm->results) keep_first(&found, check_pairs(plan, result));
    EACH (product, plan->gemm->products)
        for (AxisId side = is_chained_product(product); side <= AXIS_COLS && plan->target->has_tma;
             side++)
            keep_first(&found, check_tma_operand(plan, operand_on(plan->tile, product, side),
                                                 product->dim, plan->tile->axes[side].dim));
    if (plan->gemm->chain) keep_first(&found, check_inner_operands(plan));
    return found;
}
