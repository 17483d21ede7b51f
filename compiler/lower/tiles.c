/* Which tiles a block computes, and in what order. */
#include "lower/tiles.h"

#include "lower/points.h"

static Val cluster_index(const Lowering *l) {
    return quot(outside(l->b, "blockIdx.x", T_U32), l->cluster_blocks);
}

static Val cluster_count(const Lowering *l) {
    return quot(outside(l->b, "gridDim.x", T_U32), l->cluster_blocks);
}

Val cluster_rank(const Lowering *l) {
    return rem(outside(l->b, "blockIdx.x", T_U32), l->cluster_blocks);
}

/* Ranks count down the rows first. */
Val rank_along(const Lowering *l, Val rank, AxisId axis) {
    if (l->plan->axes[axis].cluster == 1) return VAL(0);
    if (l->plan->axes[!axis].cluster == 1) return rank;
    return axis == AXIS_ROWS ? rem(rank, l->cluster[AXIS_ROWS]) : quot(rank, l->cluster[AXIS_ROWS]);
}

Val blocks_along(const Lowering *l, Val rank, AxisId axis) {
    const int down = l->plan->axes[AXIS_ROWS].cluster;
    int first_line = 0;
    for (int i = 0; i < l->plan->axes[axis].cluster; i++)
        first_line |= 1 << (axis == AXIS_ROWS ? i : i * down);
    const Val line = rank_along(l, rank, !axis);
    return binary(C_SHL, VAL(first_line),
                  axis == AXIS_ROWS ? mul(line, l->cluster[AXIS_ROWS]) : line);
}

/* ---- The order of tiles ---- */

static Val items_param(Lowering *l, AxisId axis) {
    return param(
        l, (KernelParam){PARAM_ITEMS, .inner = axis, .dim = l->plan->axes[axis].dim, .owner = l});
}

static Val items_per_batch(Lowering *l) {
    const Val down = items_param(l, AXIS_ROWS);
    return mul(down, items_param(l, AXIS_COLS));
}

/* The grid has no more clusters than there are items, so every block has a job. */
Val count_jobs(Lowering *l) {
    const Val per_batch = items_per_batch(l);
    LET(l->b, items, mul(per_batch, count_along(l, l->plan->batch, NULL, T_U32)));
    return add(quot(sub(sub(items, cluster_index(l)), 1), cluster_count(l)), 1);
}

static void declare_tile_type(Lowering *l) {
    Builder *b = l->b;
    l->tile_type = add_decl(b, DECL_STRUCT, "Where a tile starts, along each dimension.");
    l->tile_type->name = claim_name(b, "tile_corner");
    l->tile_members = NEW(b->arena, const Symbol *, (size_t)l->graph->dims.count);
    EACH (dim, l->graph->dims)
        if (l->tiling->dims & dim_bit(dim))
            l->tile_members[dim->index] = add_member(b, l->tile_type, T_U32, dim->name, NULL);
}

/* The item's place among the clusters' tiles of one batch. */
static Offset walk_bands(Lowering *l, Val item) {
    Builder *b = l->b;
    static const char *const names[AXIS_COUNT] = {"down", "across"};
    const AxisId banded = l->plan->band_axis;
    const Val length = items_param(l, banded), breadth = items_param(l, !banded);
    LET(b, band, quot(quot(item, breadth), l->band));
    LET(b, in_band, sub(item, mul(mul(band, l->band), breadth)));
    LET(b, depth, apply(b, P_evt_min, l->band, sub(length, mul(band, l->band))));
    Offset items;
    items.at[banded] = let(b, names[banded], add(mul(band, l->band), rem(in_band, depth)));
    comment(b, "Odd bands run backwards, over what the last one left in L2.");
    items.at[!banded] = let(
        b, names[!banded],
        choose(b, rem(band, 2), sub(sub(breadth, 1), quot(in_band, depth)), quot(in_band, depth)));
    return items;
}

/* An axis with several names runs through its tiled one again and again. A block that its cluster
 * carries past the last tile is put beyond the tiled name's end, where it reads and writes nothing.
 */
static void locate_along(Lowering *l, AxisId id, Val number, Point *corner) {
    Builder *b = l->b;
    const Axis *axis = &l->plan->axes[id];
    if (axis->outer) {
        const Val tiles = param(l, (KernelParam){PARAM_TILES, .dim = axis->dim, .owner = l});
        number = let(b, id == AXIS_ROWS ? "row_number" : "col_number", number);
        Val lap = let(b, "lap", quot(number, tiles));
        number = rem(number, tiles);
        if (axis->cluster > 1) {
            LET(b, exists, less(lap, count_along(l, axis->outer, l->plan->extents, T_U32)));
            number = choose(b, exists, number, tiles);
            lap = choose(b, exists, lap, 0);
        }
        split_index(l, lap, axis->outer, l->plan->extents, corner);
    }
    corner->at[axis->dim->index] = number;
    EACH (dim, l->graph->dims)
        if (axis_dims(l->plan, id) & dim_bit(dim))
            corner->at[dim->index] = mul(corner->at[dim->index], l->extents[dim->index]);
}

void define_locate_tile(Lowering *l) {
    Builder *b = l->b;
    declare_tile_type(l);
    l->locate_tile = begin_device_function(
        l, l->tile_type->name, "locate_tile",
        format(b->arena,
               "The tile of a block's job. %s run through "
               "narrow bands, so that the tiles in flight at one time share their operands in L2.",
               cluster_blocks(l->plan) > 1 ? "The clusters take items in turn, and the items"
                                           : "The blocks take the tiles in turn, as items that"));
    const Val job = parameter(b, T_U32, "job");
    Point corner = {0};
    Val item = let(b, "item", add(cluster_index(l), mul(job, cluster_count(l))));
    if (l->plan->batch) {
        LET(b, per_batch, items_per_batch(l));
        split_index(l, quot(item, per_batch), l->plan->batch, NULL, &corner);
        item = let(b, "in_batch", rem(item, per_batch));
    }
    const Offset items = walk_bands(l, item);
    LET(b, rank, cluster_rank(l));
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        locate_along(l, id, add(mul(items.at[id], l->cluster[id]), rank_along(l, rank, id)),
                     &corner);
    Val members[MAX_DIMS];
    int count = 0;
    EACH (dim, l->graph->dims)
        if (l->tile_members[dim->index]) members[count++] = corner.at[dim->index];
    give_back(b, let_typed(b, l->tile_type->name, "tile", list_of(b, members, count)));
}
