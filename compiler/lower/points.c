/* Places by named coordinates: in a tile, in shared memory and in global memory. */
#include "lower/points.h"
#include "lower/elements.h"
#include "lower/states.h"

/* ---- In a tile ---- */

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

/* The runs follow each other along the boxed dimensions, the last of them changing fastest. */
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

/* No subtile may span the gap either. */
static Val unit_of_gap(const Lowering *l) {
    const int panel = panel_places(first_operand(l->plan, AXIS_COLS)->layout);
    return choose(l->b, greater(l->named.subtile_cols, panel), l->named.subtile_cols, panel);
}

Val cols_before_gap(const Lowering *l) {
    return apply(l->b, P_evt_whole_units, l->named.tile[AXIS_COLS], unit_of_gap(l));
}

Val past_gap(const Lowering *l, Val tile, Val column) {
    if (!has_gap(l->plan) || is_known(column, 0)) return column;
    return apply(l->b, P_evt_past_gap, column, l->named.tile[AXIS_COLS], unit_of_gap(l),
                 member(tile, l->made->gap_member->name, T_U32));
}

Point point_in_tile(const Lowering *l, Val tile, Offset offset) {
    Point point = {0};
    EACH (dim, l->graph->dims)
        if (l->made->tile_members[dim->index])
            point.at[dim->index] = member(tile, l->made->tile_members[dim->index]->name, T_U32);
    if (l->made->end_member) point.cols_end = member(tile, l->made->end_member->name, T_U32);
    move_along(l, &point, AXIS_ROWS, offset.at[AXIS_ROWS]);
    move_along(l, &point, AXIS_COLS, past_gap(l, tile, offset.at[AXIS_COLS]));
    return point;
}

Point moved(const Lowering *l, Point point, Offset offset) {
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        Val *along = &point.at[l->tile->axes[id].dim->index];
        *along = add(*along, offset.at[id]);
    }
    return point;
}

Val limit_along(const Lowering *l, const Point *point, const Dim *dim) {
    const bool is_cols = point->cols_end.expr && dim == l->tile->axes[AXIS_COLS].dim;
    return is_cols ? point->cols_end : extent_of(l, dim);
}

Val is_inside(Lowering *l, const Point *point, DimSet along) {
    Val inside = VAL(1);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        EACH (dim, l->graph->dims)
            if (along & axis_dims(l->tile, id) & dim_bit(dim))
                inside = both(inside, less(point->at[dim->index], limit_along(l, point, dim)));
    return inside;
}

/* ---- Shared memory ---- */

/* The picks of one tensor are copied in like boxes. */
static const Transfer *first_alike(const Plan *plan, const Transfer *operand) {
    EACH (loop, plan->loops)
        EACH (other, loop->operands)
            if (other->access->tensor == operand->access->tensor && other->side == operand->side &&
                other->access->dims == operand->access->dims && !is_companion(operand))
                return other;
    return operand;
}

/* An operand's follow from what the launcher has chosen. */
Val transfer_number(const Lowering *l, const Transfer *transfer, const int *field,
                    const char *what) {
    const Layout *layout = &transfer->layout;
    const Val length = l->named.tile[transfer->side];
    const bool stretches = transfer->is_operand && l->plan->is_elastic;
    const bool is_box = transfer->is_operand && l->plan->is_open && field == &transfer->box_lines;
    if (stretches && transfer->transposed && field == &layout->panels)
        return quot(add(length, panel_places(*layout) - 1), panel_places(*layout));
    const char *name = format(l->b->arena, "%s%s_%s", subtile_name(l->b->arena, transfer),
                              transfer_suffix(transfer), what);
    const Val whole = stretches && !transfer->transposed && (is_box || field == &layout->lines)
                          ? length
                          : tuned(l, field, name, *field, NULL);
    if (!is_box) return whole;
    return is_on_host(l) ? quot(whole, l->named.cluster[!transfer->side])
                         : param(l, (KernelParam){PARAM_BOX_LINES,
                                                  .transfer = first_alike(l->plan, transfer)});
}

Val tile_bytes(const Lowering *l, const Transfer *transfer) {
    const Val panels = LAYOUT(l, transfer, panels), line_bytes = LAYOUT(l, transfer, line_bytes);
    return mul(mul(panels, line_bytes), LAYOUT(l, transfer, lines));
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

/* ---- Global memory ---- */

/* An index is computed before any check of its access's own coordinates, so its loads make theirs.
 */
static Val read_for_index(Element *element, const Node *load) {
    Lowering *l = element->l;
    const Point *point = &element->point;
    if (point->loaded && point->loaded[load->id].expr) return point->loaded[load->id];
    Val inside = VAL(1);
    EACH (dim, l->graph->dims)
        if (plain_dims(load) & dim_bit(dim))
            inside = both(inside, less(point->at[dim->index], extent_of(l, dim)));
    return choose(l->b, inside, read_at(l, load, point), 0);
}

const Val *compute_indices(Lowering *l, Nodes indices, const Point *point) {
    return compute_nodes(&(Element){l, NULL, *point, read_for_index}, indices);
}

/* As an unsigned number, a negative index lies past the end. */
Location locate(Lowering *l, const Node *access, const Point *point) {
    Builder *b = l->b;
    const Tensor *tensor = access->tensor;
    Nodes indices = {0};
    for (int i = access->type == NODE_STORE; i < access->arity; i++)
        PUSH(b->arena, indices, access->args[i]);
    const Val *values = indices.count ? compute_indices(l, indices, point) : NULL;
    Location location = {.exists = VAL(1)};
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        const Node *index = index_for(access, dim);
        Val *at = &location.at[i];
        *at = access->picks.dims & dim_bit(dim) ? VAL(access->picks.at[i]) : point->at[dim->index];
        if (!index || !values) continue;
        *at = index->kind == KIND_LONG ? apply(b, P_saturate_i32, values[index->id])
                                       : values[index->id];
        *at = let_typed(b, T_U32, format(b->arena, "%s_%s", tensor->name, dim->name),
                        cast(b, T_U32, *at));
        location.exists = both(location.exists, less(*at, extent_of(l, dim)));
    }
    return location;
}

const Val *load_indices(Lowering *l, Nodes accesses, const Point *point, DimSet varying) {
    Nodes indexed = {0}, loads = {0};
    EACH (access, accesses)
        if (access->picks.indexed) PUSH(l->b->arena, indexed, access);
    const Nodes all = with_hidden_reads(l->graph, indexed);
    for (int i = indexed.count; i < all.count; i++)
        if (!(all.items[i]->dims & varying)) PUSH(l->b->arena, loads, all.items[i]);
    return loads.count ? compute_indices(l, loads, point) : NULL;
}

Val ragged_length(Lowering *l, const Dim *dim, const Point *point) {
    return cast(l->b, T_U32,
                read_for_index(&(Element){l, NULL, *point}, load_of(l->graph, dim->lengths)));
}

Val elements_along(Lowering *l, const Tensor *tensor, const Dim *dim, Val count) {
    if (is_known(count, 0) || dim->implied) return VAL(0);
    if (dim == contiguous_dim(tensor)) return count;
    return mul(count, param(l, (KernelParam){PARAM_STRIDE, .tensor = tensor, .dim = dim}));
}

Val advance_to_location(Lowering *l, Val address, const Tensor *tensor, const Location *location,
                        DimSet along) {
    for (int i = 0; i < tensor->rank; i++)
        if (along & dim_bit(tensor->dims[i]))
            address = add(address, quot(elements_along(l, tensor, tensor->dims[i], location->at[i]),
                                        least_alignment(tensor->dtype)));
    return address;
}

Val address_of_location(Lowering *l, const Tensor *tensor, const Location *location) {
    return advance_to_location(l, param(l, (KernelParam){PARAM_DATA, .tensor = tensor}), tensor,
                               location, ~(DimSet)0);
}

Val shift_of_location(const Tensor *tensor, const Location *location) {
    return dtype_is_nibble(tensor->dtype) ? mul(4, rem(location->at[place_at_depth(tensor, 0)], 2))
                                          : VAL(0);
}

Address address_at(Lowering *l, const Node *access, const Point *point) {
    if (!access->tensor)
        return (Address){
            temporary_address(l, l->placement->nodes[access->id].results, point, VAL(0)), VAL(1)};
    const Location location = locate(l, access, point);
    const Tensor *tensor = access->tensor;
    return (Address){address_of_location(l, tensor, &location), location.exists,
                     shift_of_location(tensor, &location)};
}

/* FP8 that is only copied has the kind of its bytes. */
evt_dtype held_as(const Node *access) {
    if (!access->tensor) return kind_dtype(access->kind);
    return dtype_is_fp8(access->tensor->dtype) && access->kind == KIND_INT ? EVT_U8
                                                                           : access->tensor->dtype;
}

const char *held_type(const Node *access) {
    return lacks_a_zero(access) ? T_U16 : storage_type(held_as(access));
}

Val as_loaded(Builder *b, const Node *access, Val stored, Address address) {
    enum { E8M0_ZERO = 512 }; /* unpack_e8m0 shifts it out */
    if (!is_known(address.shift, 0)) stored = binary(C_SHR, stored, address.shift);
    return cast(b, held_type(access),
                choose(b, address.exists, stored, lacks_a_zero(access) ? E8M0_ZERO : 0));
}

Val load_stored(Lowering *l, const Node *access, const Point *point) {
    const Address address = address_at(l, access, point);
    return as_loaded(l->b, access,
                     load_global(l->b, storage_type(held_as(access)), address.pointer), address);
}

/* A scalar of a narrow float type arrives by value as an f32, and is rounded here. */
Val read_at(Lowering *l, const Node *access, const Point *point) {
    Builder *b = l->b;
    const evt_dtype dtype = held_as(access);
    if (!access->tensor || !access->tensor->by_value)
        return decode(b, dtype, access->kind, load_stored(l, access, point));
    const Val given = address_at(l, access, point).pointer;
    return decode(b, dtype, access->kind,
                  by_value_dtype(dtype) == dtype ? given : encode(b, dtype, KIND_FLOAT, given));
}

void write_at(Lowering *l, const Node *access, const Point *point, Val value) {
    const Kind kind = access->type == NODE_STORE ? access->args[0]->kind : access->kind;
    const Address address = address_at(l, access, point);
    IF (l->b, address.exists)
        DO(l->b, P_EVT_STORE, address.pointer, encode(l->b, held_as(access), kind, value));
}

/* ---- The workspace ---- */

const char *temporary_name(const Lowering *l, const Temporary *temporary) {
    if (temporary->node->tensor) return temporary->node->tensor->name;
    return format(l->b->arena, "%s_%s", state_name(l, temporary->node),
                  temporary->partial ? "parts" : "results");
}

const char *temporary_type(const Temporary *temporary) {
    return temporary->partial ? state_type(temporary->node) : kind_type(temporary->node->kind);
}

static Val count_on(Lowering *l, Val index, DimSet dims, const Val *lengths, const Point *point) {
    EACH (dim, l->graph->dims) {
        if (!(dims & dim_bit(dim))) continue;
        if (!is_known(index, 0))
            index = mul(cast(l->b, T_U64, index), parts_along(l, dim, lengths));
        index = add(index, point->at[dim->index]);
    }
    return index;
}

const Val *span_lengths(const Lowering *l, const Temporary *temporary) {
    Val *lengths = NEW(l->b->arena, Val, MAX_DIMS);
    EACH (dim, l->graph->dims)
        lengths[dim->index] = plain(number_val(l, span_length(l->body->variant, temporary, dim)));
    return lengths;
}

/* Packed, with the parts outermost, so that neighbouring results lie side by side. */
Val part_address(Lowering *l, const Temporary *temporary, Val part, const Point *point) {
    const Val index = count_on(l, part, temporary->node->dims, NULL, point);
    return add(param(l, (KernelParam){PARAM_TEMPORARY, .temporary = temporary}), index);
}

Val temporary_address(Lowering *l, const Temporary *temporary, const Point *point, Val warp) {
    const DimSet over = temporary->partial ? temporary->node->over : 0;
    const Val span = count_on(l, VAL(0), over, span_lengths(l, temporary), point);
    const int parts = parts_per_span(l->body->variant, temporary);
    return part_address(l, temporary, add(mul(parts, span), rem(warp, parts)), point);
}
