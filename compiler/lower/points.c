/* Named coordinates: counting along them, and where a place in a tile lies. */
#include "lower/points.h"

Val parts_along(Lowering *l, const Dim *dim, const Val *lengths) {
    const Val length = lengths ? plain(lengths[dim->index]) : VAL(1);
    return quot(add(extent_of(l, dim), sub(length, 1)), length);
}

Val count_along(Lowering *l, DimSet dims, const Val *lengths, const char *type) {
    Val count = VAL(1);
    EACH (dim, l->graph->dims) {
        if (!(dims & dim_bit(dim))) continue;
        const Val extent = parts_along(l, dim, lengths);
        count = count.expr ? mul(cast(l->b, type, count), extent) : extent;
    }
    return count;
}

static Val narrowed(const Lowering *l, Val value) {
    return value.expr ? cast(l->b, T_U32, value) : value;
}

void split_index(Lowering *l, Val index, DimSet dims, const Val *lengths, Point *point) {
    for (int i = l->graph->dims.count - 1; i >= 0; i--) {
        const Dim *dim = l->graph->dims.items[i];
        if (!(dims & dim_bit(dim))) continue;
        dims &= ~dim_bit(dim);
        const Val extent = dims ? parts_along(l, dim, lengths) : VAL(0);
        point->at[i] = let(l->b, format(l->b->arena, "at_%s", dim->name),
                           narrowed(l, dims ? rem(index, extent) : index));
        if (dims) index = quot(index, extent);
    }
}

/* The runs follow each other along the boxed names, the last of them changing fastest. */
static void move_along(const Lowering *l, Point *point, AxisId id, Val offset) {
    DimSet left = l->tile->axes[id].boxed;
    for (int i = l->tile->axes[id].dim->index; left; left &= ~((DimSet)1 << i)) {
        point->at[i] = add(point->at[i], rem(offset, l->named.extents[i]));
        offset = quot(offset, l->named.extents[i]);
        i = MAX_DIMS - 1 - __builtin_clzll(left);
    }
    const DimSet boxed = l->tile->axes[id].boxed;
    const int outermost = boxed ? __builtin_ctzll(boxed) : l->tile->axes[id].dim->index;
    point->at[outermost] = add(point->at[outermost], offset);
}

Point point_in_tile(const Lowering *l, Val tile, Offset offset) {
    Point point = {0};
    EACH (dim, l->graph->dims)
        if (l->made->tile_members[dim->index])
            point.at[dim->index] = member(tile, l->made->tile_members[dim->index]->name, T_U32);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) move_along(l, &point, id, offset.at[id]);
    return point;
}

Point moved(const Lowering *l, Point point, Offset offset) {
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        Val *along = &point.at[l->tile->axes[id].dim->index];
        *along = add(*along, offset.at[id]);
    }
    return point;
}

Val is_inside(Lowering *l, const Point *point, DimSet along) {
    Val inside = VAL(1);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        EACH (dim, l->graph->dims)
            if (along & axis_dims(l->tile, id) & dim_bit(dim))
                inside = both(inside, less(point->at[dim->index], extent_of(l, dim)));
    return inside;
}

/* ---- Shared memory ---- */

Val transfer_number(const Lowering *l, const Transfer *transfer, const int *field,
                    const char *what) {
    const char *name = format(l->b->arena, "%s%s_%s", piece_name(l->b->arena, transfer),
                              is_metadata(transfer) ? "_meta" : "", what);
    return tuned(l, field, name, *field, NULL);
}

Val layout_offset(const Lowering *l, const Transfer *transfer, Place corner, Place inner) {
    const Val line_bytes = LAYOUT(l, transfer, line_bytes);
    if (!is_known(corner.byte, 0) && !is_known(LAYOUT(l, transfer, panels), 1)) {
        corner.panel = add(corner.panel, quot(corner.byte, line_bytes));
        corner.byte = rem(corner.byte, line_bytes);
    }
    Val offset = add(mul(line_bytes, corner.line), corner.byte);
    if (!is_known(corner.panel, 0))
        offset = add(mul(mul(line_bytes, LAYOUT(l, transfer, lines)), corner.panel), offset);
    if (is_known(inner.line, 0) && is_known(inner.byte, 0)) return offset;
    return add(offset, apply(l->b, P_swizzled, inner.line, inner.byte, line_bytes));
}
