/* Which tiles a block computes, and in what order. */
#include "lower/lowering.h"

static const char *const corner_names[] = {"row", "col"};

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

/* The grid has no more clusters than there are items, so every block has a job. */
Val count_jobs(const Lowering *l) {
    LET(l->b, items, mul(param(l, l->items_along[AXIS_ROWS]), param(l, l->items_along[AXIS_COLS])));
    return add(quot(sub(sub(items, cluster_index(l)), 1), cluster_count(l)), 1);
}

void define_locate_tile(Lowering *l) {
    Builder *b = l->b;
    Decl *origin = add_decl(b, DECL_STRUCT, NULL);
    l->origin_type = origin->name = claim_name(b, "tile_corner");
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        add_member(b, origin, T_U32, corner_names[id],
                   format(b->arena, "along %s", l->plan->axes[id].dim->name));

    l->locate_tile = begin_device_function(
        l, l->origin_type, "locate_tile",
        "The tile of a block's job. The clusters take items in turn, and the items run through "
        "narrow "
        "bands, so that the tiles in flight at one time share their operands in L2.");
    const Val job = parameter(b, T_U32, "job");
    const AxisId down = l->plan->band_axis, across = !down;
    const Val breadth = param(l, l->items_along[across]);
    LET(b, item, add(cluster_index(l), mul(job, cluster_count(l))));
    LET(b, band, quot(quot(item, breadth), l->band));
    LET(b, in_band, sub(item, mul(mul(band, l->band), breadth)));
    LET(b, depth,
        apply(b, "evt_min", l->band, sub(param(l, l->items_along[down]), mul(band, l->band))));

    Val items[2], corner[2];
    items[down] = let(b, "down", add(mul(band, l->band), rem(in_band, depth)));
    comment(b, "Odd bands run backwards, over what the last one left in L2.");
    items[across] = let(
        b, "across",
        choose(b, rem(band, 2), sub(sub(breadth, 1), quot(in_band, depth)), quot(in_band, depth)));
    LET(b, rank, cluster_rank(l));
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        corner[id] = mul(add(mul(items[id], l->cluster[id]), rank_along(l, rank, id)), l->tile[id]);
    give_back(b, let_typed(b, l->origin_type, "tile", list_of(b, corner, COUNT(corner))));
}

Corner locate_job(const Lowering *l, Val job) {
    LET(l->b, tile, CALL(l, l->locate_tile, job));
    return (Corner){{member(tile, corner_names[AXIS_ROWS], T_U32),
                     member(tile, corner_names[AXIS_COLS], T_U32)}};
}
