/* TMA's boxes, and a K block's tiles of the operands on their way into a stage. */
#include "lower/copies.h"

#include "lower/main_loop.h"

/* ---- One box ---- */

BoxSize box_size(const Lowering *l, const Transfer *transfer, BoxKind kind) {
    const int element_bytes = dtype_bytes(transfer->access->tensor->dtype);
    BoxSize size = {quot(LAYOUT(l, transfer, line_bytes), element_bytes),
                    TRANSFER(l, transfer, box_lines)};
    if (kind == BOX_LAST_PANEL)
        size.elements = add(rem(sub(l->named.tile[transfer->side], 1), size.elements), 1);
    if (kind == BOX_NARROW && transfer->transposed) size.lines = last_subtile_cols(l);
    if (kind == BOX_NARROW && !transfer->transposed)
        size.elements = mul(transfer->layout.pitch / element_bytes, last_subtile_cols(l));
    return size;
}

Val map_for(Lowering *l, const Transfer *transfer, BoxKind kind) {
    return address_of(param(l, (KernelParam){PARAM_MAP, kind, transfer, transfer->access->tensor}));
}

/* evt_make_map_across and evt_make_metadata_map say what they are. Returns their number. */
static int list_coordinates(Lowering *l, const Transfer *transfer, const Point *corner, Val *at) {
    const Tensor *tensor = transfer->access->tensor;
    Layout layout = transfer->layout;
    const Location location = locate(l, transfer->access, corner);
    const Val along = corner->at[layout.along->index];
    Val across = corner->at[layout.across->index];
    layout.across = stored_dim(transfer->access, layout.across);
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] == layout.across) across = location.at[i];
    const bool adjoins = tensor->rank > 1 && dim_at_depth(tensor, 1) == layout.across;
    int count = 0;
    if (is_companion(transfer)) {
        if (!adjoins) at[count++] = VAL(0);
        at[count++] = mul(adjoins ? 2 : 1, across);
        at[count++] = along;
    } else {
        at[count++] = mul(layout.pitch / dtype_bytes(tensor->dtype), along);
        at[count++] = across;
    }
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        if (dim != contiguous_dim(tensor) && dim != layout.along && dim != layout.across)
            at[count++] = location.at[i];
    }
    return count;
}

void copy_by_tma(Lowering *l, const Transfer *transfer, const Point *corner, Val shared,
                 TmaOperands copy) {
    const TmaCopy kind = transfer->access->type == NODE_STORE ? TMA_STORE
                         : !is_known(copy.blocks, 0)          ? TMA_MULTICAST
                                                              : TMA_LOAD;
    Val args[MAX_PARAMS];
    int count = 0;
    if (kind != TMA_STORE) args[count++] = shared;
    args[count++] = copy.map;
    const int rank = list_coordinates(l, transfer, corner, &args[count]);
    count += rank;
    args[count++] = kind == TMA_STORE ? shared : copy.barrier;
    if (kind == TMA_MULTICAST) args[count++] = copy.blocks;
    perform(l->b, apply_id(l->b, tma_primitive(kind, rank), args, count));
}

/* ---- Operands at a tensor's edge ---- */

static void move_corner(Point *corner, const Dim *dim, Val by) {
    corner->at[dim->index] = add(corner->at[dim->index], by);
}

static Val count_sharers(const Lowering *l, const Transfer *operand) {
    return l->named.cluster[!operand->side];
}

/* The places of the tile, or of a block's share of it, that lie inside the tensor. */
static Val places_inside(Lowering *l, const Transfer *operand, Val tile, Val first, Val most) {
    const Dim *own = l->tile->axes[operand->side].dim;
    Offset offset = {0};
    offset.at[operand->side] = first;
    return apply(l->b, P_evt_inside, extent_of(l, own),
                 point_in_tile(l, tile, offset).at[own->index], most);
}

/* An elastic tile's columns may end within a panel. */
static bool has_last_panel(const Transfer *operand) {
    return operand->trimmed && operand->transposed && operand->side == AXIS_COLS;
}

static void trim_panels(Lowering *l, const Transfer *operand, Val tile, Fetch *fetch) {
    const int width = panel_places(operand->layout);
    const Val length = l->named.tile[operand->side];
    const Val whole =
        has_last_panel(operand) ? let_once(l->b, "whole", cols_before_gap(l)) : length;
    Val inside = places_inside(l, operand, tile, VAL(0), whole);
    if (has_last_panel(operand))
        inside = add(inside, places_inside(l, operand, tile, whole, sub(length, whole)));
    fetch->panels = let(l->b, format(l->b->arena, "%s_panels", operand->access->tensor->name),
                        quot(add(inside, width - 1), width));
    Val places = mul(width, fetch->panels);
    if (has_last_panel(operand)) places = apply(l->b, P_evt_min, places, l->named.tile[AXIS_COLS]);
    fetch->bytes = mul(mul(operand->layout.pitch, LAYOUT(l, operand, lines)), places);
}

/* Only in a cluster can a block's share lie wholly outside. */
static void trim_lines(Lowering *l, const Transfer *operand, Val tile, Fetch *fetch) {
    Builder *b = l->b;
    const char *name = operand->access->tensor->name;
    const Val length = l->named.tile[operand->side];
    const bool is_shared = !is_known(count_sharers(l, operand), 1);
    const Val most = is_shared ? TRANSFER(l, operand, box_lines) : length;
    const Val lines = let_once(b, format(b->arena, "%s_lines", name),
                               places_inside(l, operand, tile, fetch->share, most));
    fetch->map = let_once(b, format(b->arena, "%s_map", name),
                          choose(b, less(lines, most), map_for(l, operand, BOX_EDGE), fetch->map));
    fetch->bytes = mul(mul(fetch->panels, LAYOUT(l, operand, line_bytes)),
                       is_shared ? places_inside(l, operand, tile, VAL(0), length) : lines);
    if (has_clusters(l->plan)) fetch->wanted = greater(lines, 0);
}

static Val share_of(const Lowering *l, const Transfer *operand, Val rank) {
    return mul(TRANSFER(l, operand, box_lines), rank_along(l, rank, !operand->side));
}

static Fetch choose_fetch(Lowering *l, const Transfer *operand, Val tile, Val rank) {
    Fetch fetch = {map_for(l, operand, BOX_WHOLE), LAYOUT(l, operand, panels), VAL(1)};
    if (!is_known(count_sharers(l, operand), 1)) {
        fetch.blocks = blocks_along(l, rank, !operand->side);
        fetch.share = let_once(l->b, format(l->b->arena, "%s_share", operand->access->tensor->name),
                               share_of(l, operand, rank));
    }
    if (operand->trimmed && operand->transposed) trim_panels(l, operand, tile, &fetch);
    if (operand->trimmed && !operand->transposed) trim_lines(l, operand, tile, &fetch);
    return fetch;
}

const Fetch *choose_fetches(Lowering *l, const MainLoop *loop, Val tile, Val rank) {
    Fetch *fetches = NEW(l->b->arena, Fetch, (size_t)loop->operands.count);
    const Point corner = point_in_tile(l, tile, (Offset){0});
    Nodes loads = {0};
    EACH (operand, loop->operands) PUSH(l->b->arena, loads, operand->access);
    const Val *indices = load_indices(l, loads, &corner, ~l->tile->batch);
    for (int i = 0; i < loop->operands.count; i++) {
        const Transfer *operand = loop->operands.items[i];
        FOR_NODE (l->b, operand->access) fetches[i] = choose_fetch(l, operand, tile, rank);
        fetches[i].indices = indices;
    }
    return fetches;
}

const Fetch *fetch_of(const Fetch *fetches, const MainLoop *loop, const Transfer *operand) {
    int place = 0;
    while (loop->operands.items[place] != operand) place++;
    return &fetches[place];
}

/* ---- A stage ---- */

/* A box of each panel and run. */
typedef struct {
    const MainLoop *loop;
    const Transfer *operand;
    const Filling *filling;
    const Point *k_block;
    Fetch fetch;
} Boxes;

static Val map_of_panel(Lowering *l, const Boxes *boxes, Val end) {
    if (!has_last_panel(boxes->operand)) return boxes->fetch.map;
    return choose(l->b, greater(end, l->named.tile[AXIS_COLS]),
                  map_for(l, boxes->operand, BOX_LAST_PANEL), boxes->fetch.map);
}

static void load_box(Lowering *l, const Boxes *boxes, Val map, const Point *corner, Val to) {
    const Transfer *operand = boxes->operand;
    const Filling *filling = boxes->filling;
    if (operand->copy.by_tma)
        copy_by_tma(l, operand, corner, to, (TmaOperands){map, filling->full, boxes->fetch.blocks});
    else
        load_by_threads(l, operand, corner, to,
                        (Copiers){filling->thread, GROUP_THREADS * l->tile->consumers,
                                  operand->copy.chunk_bytes, filling->exists});
}

/* The blocks that share an operand each fetch some lines of every run, for all. */
static void load_boxes(Lowering *l, const Boxes *boxes) {
    const Transfer *operand = boxes->operand;
    const Filling *filling = boxes->filling;
    const MainLoop *loop = boxes->loop;
    const Layout layout = operand->layout;
    const bool skips_panels = operand->trimmed && operand->transposed;
    const bool lies_along_axis = layout.along == l->tile->axes[operand->side].dim;
    const Val share = boxes->fetch.share;
    const Val start = add(part_of(l, operand->slots, filling->stage), operand_offset(l, operand));
    const Val panel_length = quot(LAYOUT(l, operand, line_bytes), layout.pitch);
    const int runs = layout.lines / operand->sharers / operand->box_lines;
    UNROLLED_FOR (l->b, panel,
                  skips_panels
                      ? quot(add(l->named.room[operand->side], sub(panel_length, 1)), panel_length)
                      : boxes->fetch.panels) {
        UNROLLED_FOR (l->b, run, runs) {
            const Val along = mul(panel_length, panel);
            const Val line = runs > 1 ? mul(quot(LAYOUT(l, operand, lines), runs), run) : VAL(0);
            Offset in_tile = {0};
            in_tile.at[operand->side] = lies_along_axis ? along : line;
            Point corner = point_in_tile(l, filling->tile, in_tile);
            corner.loaded = boxes->fetch.indices;
            EACH (dim, l->graph->dims)
                if (loop->over & dim_bit(dim))
                    corner.at[dim->index] = boxes->k_block->at[dim->index];
            corner.at[loop->dim->index] =
                quot(boxes->k_block->at[loop->dim->index], operand->packing);
            if (!lies_along_axis) move_corner(&corner, layout.along, along);
            move_corner(&corner, layout.across, share);
            const Val to = add(add(start, corner_offset(l, operand, (Place){panel, line})),
                               corner_offset(l, operand, (Place){.line = share}));
            IF (l->b, skips_panels ? less(panel, boxes->fetch.panels) : VAL(1))
                load_box(l, boxes, map_of_panel(l, boxes, add(along, panel_length)), &corner, to);
        }
    }
}

static void load_tile(Lowering *l, const MainLoop *loop, const Transfer *operand,
                      const Transfer *owner, const Filling *filling, const Point *k_block) {
    Boxes boxes = {loop, operand, filling, k_block, {.panels = LAYOUT(l, operand, panels), VAL(1)}};
    if (operand->copy.by_tma) boxes.fetch = *fetch_of(filling->fetches, loop, owner);
    if (is_companion(operand)) {
        boxes.fetch.map = map_for(l, operand, BOX_WHOLE);
        boxes.fetch.share = share_of(l, operand, filling->rank);
        boxes.fetch.panels = LAYOUT(l, operand, panels);
    }
    IF (l->b, both(filling->takes ? filling->takes[operand->side] : VAL(1), boxes.fetch.wanted)) {
        IF (l->b, l->plan->is_open ? greater(count_sharers(l, operand), 1) : VAL(1))
            load_boxes(l, &boxes);
        boxes.fetch.blocks = boxes.fetch.share = VAL(0);
        if (l->plan->is_open)
            ELSE (l->b) load_boxes(l, &boxes);
    }
}

Val operand_offset(const Lowering *l, const Transfer *operand) {
    if (l->plan->is_elastic)
        return mul(operand->offset / layout_bytes(operand->layout), tile_bytes(l, operand));
    return operand->offset ? TRANSFER(l, operand, offset) : VAL(0);
}

/* Threads also fill K blocks past the last, with zeros. */
void fill_operands(Lowering *l, const MainLoop *loop, Filling filling) {
    const Val number = k_block_in_sum(l, loop, filling.tile, filling.k);
    Point k_block = {0};
    locate_k_block(l, loop, number, &k_block);
    filling.exists = loop->over && !l->plan->target->has_tma
                         ? less(number, count_all_k_blocks(l, loop))
                         : VAL(1);
    EACH (operand, loop->operands) {
        if (operand->turn != filling.turn) continue;
        FOR_NODE (l->b, operand->access) load_tile(l, loop, operand, operand, &filling, &k_block);
        EACH (companion, operand->companions)
            load_tile(l, loop, companion, operand, &filling, &k_block);
    }
}
