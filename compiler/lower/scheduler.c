/* The tile scheduler: which tiles a block computes, in what order, and which K blocks of their
 * sums. */
#include "lower/chain/chain.h"
#include "lower/elements.h"
#include "lower/ring.h"

/* ---- A block's place in its cluster. Ranks count down the rows first ---- */

Val cluster_index(const Lowering *l) {
    if (l->plan->is_open) return apply0(l->b, P_read_cluster_index);
    return quot(outside(l->b, "blockIdx.x", T_U32), l->named.cluster_blocks);
}

Val cluster_count(const Lowering *l) {
    if (l->plan->is_open) return apply0(l->b, P_read_cluster_count);
    return quot(outside(l->b, "gridDim.x", T_U32), l->named.cluster_blocks);
}

Val cluster_rank(const Lowering *l) {
    if (l->plan->is_open) return apply0(l->b, P_read_cluster_rank);
    return rem(outside(l->b, "blockIdx.x", T_U32), l->named.cluster_blocks);
}

Val in_place(const Lowering *l, const char *name) {
    return member(l->place, name, T_U32);
}

Val rank_along(const Lowering *l, Val rank, AxisId axis) {
    if (l->plan->is_open) return in_place(l, axis == AXIS_ROWS ? "row" : "col");
    if (l->tile->axes[axis].cluster == 1) return VAL(0);
    if (l->tile->axes[!axis].cluster == 1) return rank;
    return axis == AXIS_ROWS ? rem(rank, l->named.cluster[AXIS_ROWS])
                             : quot(rank, l->named.cluster[AXIS_ROWS]);
}

Val blocks_along(const Lowering *l, Val rank, AxisId axis) {
    if (l->plan->is_open) return in_place(l, axis == AXIS_ROWS ? "same_col" : "same_row");
    const int down = l->tile->axes[AXIS_ROWS].cluster;
    int first_line = 0;
    for (int i = 0; i < l->tile->axes[axis].cluster; i++)
        first_line |= 1 << (axis == AXIS_ROWS ? i : i * down);
    const Val line = rank_along(l, rank, !axis);
    return binary(C_SHL, VAL(first_line),
                  axis == AXIS_ROWS ? mul(line, l->named.cluster[AXIS_ROWS]) : line);
}

/* ---- Which item comes next ---- */

static Val items_param(Lowering *l, AxisId axis) {
    return param(l, (KernelParam){PARAM_ITEMS, .dim = l->tile->axes[axis].dim,
                                  .formula = l->made->grid.clusters[axis]});
}

static Val items_per_batch(Lowering *l) {
    const Val down = items_param(l, AXIS_ROWS);
    return mul(down, items_param(l, AXIS_COLS));
}

/* The blocks of sorted rows. Only the GPU knows how many are in use. */
static const Dim *sorted_blocks(const Lowering *l) {
    return ragged_dim(l->graph, l->tile->batch);
}

static DimSet plain_batch(const Lowering *l) {
    return l->tile->batch & ~(sorted_blocks(l) ? dim_bit(sorted_blocks(l)) : 0);
}

static Val items_per_block(Lowering *l) {
    const Val per_batch = items_per_batch(l);
    return mul(per_batch, count_along(l, plain_batch(l), NULL, T_U32));
}

static Val count_items(Lowering *l) {
    const Val each = items_per_block(l);
    return sorted_blocks(l) ? mul(each, ragged_length(l, sorted_blocks(l), &(Point){0})) : each;
}

static Val item_in_turn(const Lowering *l, Val cluster, Val work) {
    return add(cluster, mul(work, cluster_count(l)));
}

/* Where the sums grow down the rows, neighbouring items are a long tile and a short one. A block
 * takes both, unless there are blocks enough for one each. */
static Val item_in_pairs(Lowering *l, Val work) {
    Builder *b = l->b;
    const Val blocks = cluster_count(l), items = count_items(l);
    LET(b, earlier, mul(mul(2, quot(work, 2)), blocks));
    return add(earlier, choose(b, less(add(earlier, blocks), items),
                               add(mul(2, cluster_index(l)), rem(work, 2)),
                               add(cluster_index(l), mul(rem(work, 2), blocks))));
}

static const char *leg_type(const Lowering *l) {
    return may_relay(l) ? "evt_leg" : T_U32;
}

static const char *leg_name(const Lowering *l) {
    return may_relay(l) ? "leg" : "item";
}

static Val item_of_leg(const Lowering *l, Val leg) {
    return may_relay(l) ? member(leg, "item", T_U32) : leg;
}

/* A consumer comes here between two tiles, so the usual way through is short and straight. */
static void define_find_leg(Lowering *l) {
    Builder *b = l->b;
    l->made->find_leg = begin_device_function(
        l, leg_type(l), format(b->arena, "find_%s", leg_name(l)),
        format(b->arena,
               "The clusters take the items in turn%s. If a counter shows that some have started "
               "late, behind another kernel, all draw their further items from that, so that those "
               "hold up no others.",
               may_relay(l) ? ", and may run the last waves as a relay" : ""));
    const Val cluster = parameter(b, T_U32, "cluster"), work = parameter(b, T_U32, "work");
    const Val item = item_in_turn(l, cluster, work);
    const Val leg = variable(b, leg_type(l), leg_name(l), NULL, 0);
    initialise(b, may_relay(l) ? list(b, item, 0, count_all_k_blocks(l, l->plan->loops.items[0]))
                               : item);
    LET(b, is_relayed, is_past_whole_waves(l, work));
    const Val is_usual = both(unary(C_NOT, ticket_counter(l)), unary(C_NOT, is_relayed));
    if (may_relay(l))
        IF (b, apply(b, P_EVT_USUALLY, is_usual)) give_back(b, leg);
    IF (b, both(ticket_counter(l), greater(work, 0))) {
        const Val ticket = await_ticket(l, work);
        IF (b, less(ticket, outside(b, "EVT_IN_TURN", T_U32))) {
            assign(b, item_of_leg(l, leg), add(cluster_count(l), ticket));
            if (may_relay(l)) give_back(b, leg);
        }
    }
    IF (b, is_relayed)
        give_back(b, apply(b, P_evt_leg_of, address_of(relay_param(l)), cluster, work));
    give_back(b, leg);
}

/* ---- Where its tile lies ---- */

/* Whether each tile has K blocks of its own. */
static bool has_ranges(const Lowering *l) {
    return may_split(l) || may_relay(l) || has_own_sums(l->plan);
}

static void declare_tile_type(Lowering *l) {
    Builder *b = l->b;
    l->made->tile_type = add_decl(b, DECL_STRUCT, "Where a tile starts, along each dimension.");
    l->made->tile_type->name = claim_name(b, "tile_corner");
    l->made->tile_members = NEW(b->arena, const Symbol *, (size_t)l->graph->dims.count);
    EACH (dim, l->graph->dims)
        if (l->plan->gemm->dims & dim_bit(dim))
            l->made->tile_members[dim->index] =
                add_member(b, l->made->tile_type, T_U32, dim->name, NULL);
    if (l->plan->is_elastic)
        l->made->end_member =
            add_member(b, l->made->tile_type, T_U32,
                       format(b->arena, "%s_end", l->tile->axes[AXIS_COLS].dim->name), NULL);
    if (has_gap(l->plan))
        l->made->gap_member = add_member(b, l->made->tile_type, T_U32, "gap",
                                         "columns between its whole panels and the rest");
    if (!has_ranges(l)) return;
    const Symbol **range = l->made->range_members =
        NEW(b->arena, const Symbol *, 2 * (size_t)l->plan->loops.count);
    EACH (loop, l->plan->loops) {
        *range++ = add_member(b, l->made->tile_type, T_U32, loop_name(l, loop, "first_k"),
                              "the K blocks that this block takes");
        *range++ = add_member(b, l->made->tile_type, T_U32, loop_name(l, loop, "k_blocks"), NULL);
    }
    for (int end = 0; end < 2 && l->plan->gemm->chain; end++)
        l->made->whole_members[end] =
            add_member(b, l->made->tile_type, T_U32, end ? "end_whole" : "first_whole",
                       end ? NULL : "those of the whole sum that need no mask");
}

/* The item's place among the clusters' tiles of one batch. */
static Offset rasterise(Lowering *l, Val item) {
    const Val raster = param(l, (KernelParam){.kind = PARAM_RASTER});
    LET(l->b, at, apply(l->b, P_evt_cell_of, raster, item));
    return (Offset){{member(at, "row", T_U32), member(at, "col", T_U32)}};
}

/* A chain has one tile across. */
static Val from_both_ends(Lowering *l, Val item) {
    if (!has_sloping_sums(l->plan)) return item;
    const Val last = sub(items_param(l, AXIS_ROWS), 1);
    return choose(l->b, rem(item, 2), quot(item, 2), sub(last, quot(item, 2)));
}

static Val tiles_param(Lowering *l, AxisId axis) {
    return param(l, (KernelParam){PARAM_TILES, .dim = l->tile->axes[axis].dim,
                                  .formula = l->made->grid.runs[axis]});
}

/* Turns the tile's number across into its first column, and returns its gap. */
static Val open_gap(Lowering *l, Val *at) {
    Builder *b = l->b;
    const Val tiles = tiles_param(l, AXIS_COLS);
    comment(b, "Panels load best from the start of a cache line. So the tiles' whole ones lie side "
               "by side, and the rest of each follows after them all.");
    LET(b, number, *at);
    LET(b, whole, cols_before_gap(l));
    LET(b, rest, sub(l->named.tile[AXIS_COLS], whole));
    const Val exists = less(number, tiles);
    *at = mul(number, choose(b, exists, whole, l->named.tile[AXIS_COLS]));
    return let(b, "gap",
               choose(b, both(exists, greater(rest, 0)),
                      add(mul(sub(sub(tiles, 1), number), whole), mul(number, rest)), 0));
}

/* An axis with several dimensions runs through its tiled one again and again. A block that its
 * cluster carries past the last tile is put beyond the tiled dimension's end, where it reads and
 * writes nothing. Returns the tile's gap along that axis. */
static Val locate_along(Lowering *l, AxisId id, Val number, Point *corner) {
    Builder *b = l->b;
    const Axis *axis = &l->tile->axes[id];
    if (axis->outer) {
        const Val tiles = tiles_param(l, id);
        number = let(b, id == AXIS_ROWS ? "row_number" : "col_number", number);
        Val outer = let(b, "outer", quot(number, tiles));
        number = rem(number, tiles);
        if (!is_known(l->named.cluster[id], 1)) {
            LET(b, exists, less(outer, count_along(l, axis->outer, l->named.extents, T_U32)));
            number = choose(b, exists, number, tiles);
            outer = choose(b, exists, outer, 0);
        }
        split_index(l, outer, axis->outer, l->named.extents, corner);
    }
    Val *at = &corner->at[axis->dim->index], gap = VAL(0);
    *at = number;
    if (id == AXIS_COLS && has_gap(l->plan))
        gap = open_gap(l, at);
    else
        EACH (dim, l->graph->dims)
            if (axis_dims(l->tile, id) & dim_bit(dim))
                corner->at[dim->index] = mul(corner->at[dim->index], l->named.extents[dim->index]);
    *at = let(b, id == AXIS_ROWS ? "top" : "left", *at);
    return gap;
}

/* Returns the item's number within its block. */
static Val locate_block(Lowering *l, Val item, Point *corner) {
    Builder *b = l->b;
    comment(b,
            "Neighbouring blocks mostly have the same weights, so they go through those together.");
    LET(b, per_block, items_per_block(l));
    LET(b, first_block,
        mul(quot(quot(item, per_block), SORTED_BLOCKS_TOGETHER), SORTED_BLOCKS_TOGETHER));
    LET(b, blocks,
        apply(b, P_evt_inside, ragged_length(l, sorted_blocks(l), corner), first_block,
              SORTED_BLOCKS_TOGETHER));
    LET(b, among_them, sub(item, mul(first_block, per_block)));
    corner->at[sorted_blocks(l)->index] = add(first_block, rem(among_them, blocks));
    return let(b, "in_block", quot(among_them, blocks));
}

static Val k_blocks_along_dim(Lowering *l, const MainLoop *loop) {
    const Val length = plain(k_block_size(l, loop));
    if (loop->over && loop->dim->fixed > 0) return quot(add(loop->dim->fixed - 1, length), length);
    return param(l,
                 (KernelParam){PARAM_K_BLOCKS, .dim = loop->dim, .formula = loop->k_blocks_along});
}

/* The first K block that a tile takes of a main loop, their number, and a chain's whole ones.
 * Returns how many values that is. */
static int find_range(Lowering *l, const MainLoop *loop, const Point *corner, Val leg, Val *range) {
    Builder *b = l->b;
    if (loop->inner.count) {
        const KBlocks blocks = find_k_blocks(l, loop, corner);
        const Val members[] = {blocks.first, blocks.count, blocks.first_whole, blocks.end_whole};
        memcpy(range, members, sizeof members);
        return COUNT(members);
    }
    const Dim *ragged = ragged_dim(l->graph, loop->over);
    Val all = count_all_k_blocks(l, loop);
    if (ragged) all = mul(ragged_length(l, ragged, corner), k_blocks_along_dim(l, loop));
    const Val first = may_relay(l) ? member(leg, "first_k", T_U32) : VAL(0);
    if (may_relay(l)) all = member(leg, "k_blocks", T_U32);
    if (!may_split(l)) {
        range[1] = let(b, loop_name(l, loop, "k_blocks"),
                       quot(add(all, count_parts(loop) - 1), count_parts(loop)));
        range[0] = loop->split ? mul(corner->at[loop->split->index], range[1]) : first;
        return 2;
    }
    const Val share =
        param(l, (KernelParam){PARAM_SHARE, .dim = loop->dim, .formula = loop->k_blocks});
    const Val skipped = let(b, loop_name(l, loop, "skipped"),
                            choose(b, can_split(l), mul(in_place(l, "part"), share), 0));
    range[0] = add(first, skipped);
    range[1] = choose(b, can_split(l), apply(b, P_evt_inside, all, skipped, share), all);
    return 2;
}

void define_locate_tile(Lowering *l) {
    Builder *b = l->b;
    declare_tile_type(l);
    if (l->plan->is_open) define_find_leg(l);
    l->made->locate_tile = begin_device_function(
        l, l->made->tile_type->name, "locate_tile",
        l->plan->gemm->chain
            ? "Where an item's tile lies, and which K blocks it takes."
            : format(b->arena, "Where %s lies.",
                     has_clusters(l->plan) ? "this block's tile of its cluster's item"
                                           : "an item's tile"));
    const Val leg = parameter(b, leg_type(l), leg_name(l));
    Val item = item_of_leg(l, leg);
    Point corner = {0};
    if (sorted_blocks(l)) item = locate_block(l, item, &corner);
    if (plain_batch(l)) {
        LET(b, per_batch, items_per_batch(l));
        split_index(l, quot(item, per_batch), plain_batch(l), NULL, &corner);
        item = let(b, "in_batch", rem(item, per_batch));
    }
    const Offset items =
        l->plan->gemm->chain ? (Offset){{from_both_ends(l, item)}} : rasterise(l, item);
    LET(b, rank, cluster_rank(l));
    Val gap = VAL(0);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        gap = locate_along(
            l, id, add(mul(items.at[id], l->named.cluster[id]), rank_along(l, rank, id)), &corner);
    Val *members = NEW(b->arena, Val, MAX_DIMS + 4 + 2 * (size_t)l->plan->loops.count);
    int count = 0;
    const Dim *across = l->tile->axes[AXIS_COLS].dim;
    EACH (dim, l->graph->dims)
        if (l->made->tile_members[dim->index]) members[count++] = corner.at[dim->index];
    if (l->plan->is_elastic)
        members[count++] =
            apply(b, P_evt_min, add(add(corner.at[across->index], gap), l->named.tile[AXIS_COLS]),
                  extent_of(l, across));
    if (has_gap(l->plan)) members[count++] = gap;
    for (int i = 0; i < l->plan->loops.count && has_ranges(l); i++)
        count += find_range(l, l->plan->loops.items[i], &corner, leg, &members[count]);
    give_back(b, let_typed(b, l->made->tile_type->name, "tile", list_of(b, members, count)));
}

Val take_leg(Lowering *l, Val cluster, Val work) {
    return let(l->b, leg_name(l),
               l->plan->is_open            ? CALL(l, l->made->find_leg, cluster, work)
               : has_sloping_sums(l->plan) ? item_in_pairs(l, work)
                                           : item_in_turn(l, cluster, work));
}

Val is_past_last_leg(Lowering *l, Val leg) {
    return binary(C_GE, item_of_leg(l, leg), count_items(l));
}

Val locate_leg(Lowering *l, Val leg) {
    return CALL(l, l->made->locate_tile, leg);
}

/* ---- The K blocks of a tile ---- */

/* TMA cannot take an empty tensor, even for zeros. */
Val count_all_k_blocks(Lowering *l, const MainLoop *loop) {
    Val outer_count = count_along(l, loop->over, NULL, T_U32);
    EACH (dim, l->graph->dims)
        if (loop->picked & dim_bit(dim))
            outer_count = mul(outer_count, apply(l->b, P_evt_min, extent_of(l, dim), 1));
    return mul(outer_count, k_blocks_along_dim(l, loop));
}

static Val range_member(const Lowering *l, const MainLoop *loop, Val tile, int which) {
    int number = 0;
    while (l->plan->loops.items[number] != loop) number++;
    return member(tile, l->made->range_members[2 * number + which]->name, T_U32);
}

/* Under split_k, every part takes as many. Those that lie past the sum's end bring zeros. */
Val count_k_blocks(Lowering *l, const MainLoop *loop, Val tile) {
    if (has_ranges(l)) return range_member(l, loop, tile, 1);
    return quot(add(count_all_k_blocks(l, loop), count_parts(loop) - 1), count_parts(loop));
}

Val k_block_in_sum(Lowering *l, const MainLoop *loop, Val tile, Val k) {
    if (has_ranges(l)) return add(range_member(l, loop, tile, 0), k);
    if (!loop->split) return k;
    const Val part = point_in_tile(l, tile, (Offset){0}).at[loop->split->index];
    return let(l->b, "k_block", add(mul(part, count_k_blocks(l, loop, tile)), k));
}

Val is_whole_k_block(const Lowering *l, Val tile, Val k_block) {
    const Symbol *const *ends = l->made->whole_members;
    return both(binary(C_GE, k_block, member(tile, ends[0]->name, T_U32)),
                less(k_block, member(tile, ends[1]->name, T_U32)));
}

const char *loop_name(const Lowering *l, const MainLoop *loop, const char *what) {
    return l->plan->loops.count > 1 ? format(l->b->arena, "%s_%s", what, loop->dim->name) : what;
}

void locate_k_block(Lowering *l, const MainLoop *loop, Val k, Point *point) {
    if (loop->over) {
        const Val k_blocks = k_blocks_along_dim(l, loop);
        split_index(l, quot(k, k_blocks), loop->over, NULL, point);
        k = rem(k, k_blocks);
    }
    point->at[loop->dim->index] = mul(k, k_block_size(l, loop));
}
