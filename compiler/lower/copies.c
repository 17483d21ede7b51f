/* TMA's boxes, and a K block's tiles of the operands on their way into a stage. */
#include "lower/copies.h"

#include "lower/main_loop.h"

/* ---- One box ---- */

BoxSize box_size(const Lowering *l, const Transfer *transfer, BoxKind kind) {
    const int element_bytes = dtype_bytes(transfer->access->tensor->dtype);
    BoxSize size = {quot(LAYOUT(l, transfer, line_bytes), element_bytes),
                    TRANSFER(l, transfer, box_lines)};
    if (kind == BOX_NARROW && transfer->transposed) size.lines = last_subtile_cols(l);
    if (kind == BOX_NARROW && !transfer->transposed)
        size.elements = mul(transfer->layout.pitch / element_bytes, last_subtile_cols(l));
    return size;
}

Val map_for(Lowering *l, const Transfer *transfer, BoxKind kind) {
    return address_of(param(l, (KernelParam){PARAM_MAP, kind, transfer, transfer->access->tensor}));
}

/* evt_make_map_across and evt_make_metadata_map say what they are. Returns their number. */
static int list_coordinates(const Transfer *transfer, const Point *corner, Val *at) {
    const Tensor *tensor = transfer->access->tensor;
    const Layout layout = transfer->layout;
    const Val along = corner->at[layout.along->index], across = corner->at[layout.across->index];
    const bool adjoins = tensor->rank > 1 && dim_at_depth(tensor, 1) == layout.across;
    int count = 0;
    if (is_metadata(transfer)) {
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
            at[count++] = coordinate(transfer->access, corner, i);
    }
    return count;
}

void copy_by_tma(Lowering *l, const Transfer *transfer, const Point *corner, Val shared,
                 TmaOperands copy) {
    const TmaCopy kind = transfer->access->type == NODE_STORE ? TMA_STORE
                         : transfer->sharers > 1              ? TMA_MULTICAST
                                                              : TMA_LOAD;
    Val args[MAX_PARAMS];
    int count = 0;
    if (kind != TMA_STORE) args[count++] = shared;
    args[count++] = copy.map;
    const int rank = list_coordinates(transfer, corner, &args[count]);
    count += rank;
    args[count++] = kind == TMA_STORE ? shared : copy.barrier;
    if (kind == TMA_MULTICAST) args[count++] = copy.blocks;
    perform(l->b, apply_id(l->b, tma_primitive(kind, rank), args, count));
}

/* ---- Operands at a tensor's edge ---- */

static void move_corner(Point *corner, const Dim *dim, Val by) {
    corner->at[dim->index] = add(corner->at[dim->index], by);
}

static Val lines_from(Lowering *l, const Transfer *operand, const Point *corner, Val most) {
    const Dim *own = operand->layout.across;
    return apply(l->b, P_evt_inside, extent_of(l, own), corner->at[own->index], most);
}

Val lines_in_tile(Lowering *l, const Transfer *operand, Val tile, const Trim *trims) {
    if (operand->sharers == 1) return trims[operand->access->id].lines;
    const Point corner = point_in_tile(l, tile, (Offset){0});
    return lines_from(l, operand, &corner, l->named.tile[operand->side]);
}

static Trim choose_trim(Lowering *l, const Transfer *operand, Val tile, Val rank) {
    Builder *b = l->b;
    const char *name = operand->access->tensor->name;
    const Val most =
        operand->sharers > 1 ? TRANSFER(l, operand, box_lines) : l->named.tile[operand->side];
    Point corner = point_in_tile(l, tile, (Offset){0});
    move_corner(&corner, operand->layout.across, mul(most, rank_along(l, rank, !operand->side)));
    const Val lines =
        let_once(b, format(b->arena, "%s_lines", name), lines_from(l, operand, &corner, most));
    const Val whole = map_for(l, operand, BOX_WHOLE);
    return (Trim){lines,
                  let_once(b, format(b->arena, "%s_map", name),
                           choose(b, less(lines, most), map_for(l, operand, BOX_EDGE), whole))};
}

const Trim *choose_trims(Lowering *l, const MainLoop *loop, Val tile, Val rank) {
    Trim *trims = NEW(l->b->arena, Trim, (size_t)l->graph->nodes.count);
    EACH (operand, loop->operands)
        if (operand->trimmed)
            FOR_NODE (l->b, operand->access)
                trims[operand->access->id] = choose_trim(l, operand, tile, rank);
    return trims;
}

/* ---- A stage ---- */

/* Only in a cluster can a trimmed box lie wholly outside. */
static void load_box(Lowering *l, const Transfer *operand, const Filling *filling,
                     const Point *corner, Val to) {
    if (!operand->copy.by_tma) {
        load_by_threads(l, operand, corner, to,
                        (Copiers){filling->thread, GROUP_THREADS * l->tile->consumers,
                                  operand->copy.chunk_bytes, filling->exists});
        return;
    }
    const Trim trim = operand->trimmed ? filling->trims[operand->access->id]
                                       : (Trim){VAL(1), map_for(l, operand, BOX_WHOLE)};
    IF (l->b, cluster_blocks(l->tile) > 1 ? greater(trim.lines, 0) : VAL(1))
        copy_by_tma(
            l, operand, corner, to,
            (TmaOperands){trim.map, filling->full, blocks_along(l, filling->rank, !operand->side)});
}

/* The blocks that share an operand each fetch some lines of every run, for all. */
static void load_tile(Lowering *l, const MainLoop *loop, const Transfer *operand,
                      const Filling *filling, const Point *k_block) {
    const Layout layout = operand->layout;
    const Val box_lines = TRANSFER(l, operand, box_lines);
    const Val share = mul(box_lines, rank_along(l, filling->rank, !operand->side));
    const Val start = add(part_of(l, operand->slots, filling->stage), operand_offset(l, operand));
    UNROLLED_FOR (l->b, panel, LAYOUT(l, operand, panels)) {
        UNROLLED_FOR (l->b, run, layout.lines / operand->sharers / operand->box_lines) {
            const Val along = mul(quot(LAYOUT(l, operand, line_bytes), layout.pitch), panel);
            const Val line = mul(mul(operand->sharers, box_lines), run);
            Offset in_tile = {0};
            in_tile.at[operand->side] = operand->transposed ? along : line;
            Point corner = point_in_tile(l, filling->tile, in_tile);
            EACH (dim, l->graph->dims)
                if (loop->over & dim_bit(dim)) corner.at[dim->index] = k_block->at[dim->index];
            corner.at[loop->dim->index] = quot(k_block->at[loop->dim->index], operand->packing);
            if (!operand->transposed) move_corner(&corner, layout.along, along);
            move_corner(&corner, layout.across, share);
            const Val to = add(add(start, corner_offset(l, operand, (Place){panel, line})),
                               corner_offset(l, operand, (Place){.line = share}));
            load_box(l, operand, filling, &corner, to);
        }
    }
}

Val operand_offset(const Lowering *l, const Transfer *operand) {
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
        FOR_NODE (l->b, operand->access) load_tile(l, loop, operand, &filling, &k_block);
        if (operand->metadata) load_tile(l, loop, operand->metadata, &filling, &k_block);
    }
}
