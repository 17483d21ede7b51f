/* Tensors and temporaries in global memory, reached by named coordinates. */
#include "lower/dtypes.h"
#include "lower/states.h"

Val coordinate(const Node *access, const Point *point, int place) {
    const Dim *dim = access->tensor->dims[place];
    return access->picks.dims & dim_bit(dim) ? VAL(access->picks.at[place]) : point->at[dim->index];
}

/* ---- Elements ---- */

Val step_along(Lowering *l, const Tensor *tensor, const Dim *dim, Val count) {
    if (is_known(count, 0) || dim->implied) return VAL(0);
    if (dim == contiguous_dim(tensor)) return count;
    return mul(count, param(l, (KernelParam){PARAM_STRIDE, .tensor = tensor, .dim = dim}));
}

Val address_at(Lowering *l, const Node *access, const Point *point) {
    const Tensor *tensor = access->tensor;
    if (!tensor)
        return temporary_address(l, l->placement->nodes[access->id].results, point, VAL(0));
    Val address = param(l, (KernelParam){PARAM_DATA, .tensor = tensor});
    for (int i = 0; i < tensor->rank; i++)
        address =
            add(address, step_along(l, tensor, tensor->dims[i], coordinate(access, point, i)));
    return address;
}

evt_dtype held_as(const Node *access) {
    if (access->tensor) return access->tensor->dtype;
    return kind_dtype(access->kind);
}

/* A scalar of a narrow float type arrives by value as an f32, and is rounded here. */
Val read_at(Lowering *l, const Node *access, const Point *point) {
    Builder *b = l->b;
    const evt_dtype dtype = held_as(access);
    const Val given = address_at(l, access, point);
    if (!access->tensor || !access->tensor->by_value)
        return decode(b, dtype, access->kind, load_global(b, storage_type(dtype), given));
    return decode(b, dtype, access->kind,
                  by_value_dtype(dtype) == dtype ? given : encode(b, dtype, KIND_FLOAT, given));
}

void write_at(Lowering *l, const Node *access, const Point *point, Val value) {
    const Kind kind = access->type == NODE_STORE ? access->args[0]->kind : access->kind;
    DO(l->b, P_EVT_STORE, address_at(l, access, point), encode(l->b, held_as(access), kind, value));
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

const Val *cell_lengths(const Lowering *l, const Temporary *temporary) {
    Val *lengths = NEW(l->b->arena, Val, MAX_DIMS);
    EACH (dim, l->graph->dims)
        lengths[dim->index] = plain(number_val(l, cell_length(l->body->strategy, temporary, dim)));
    return lengths;
}

/* Packed, with the parts outermost, so that neighbouring results lie side by side. */
Val part_address(Lowering *l, const Temporary *temporary, Val part, const Point *point) {
    const Val index = count_on(l, part, temporary->node->dims, NULL, point);
    return add(param(l, (KernelParam){PARAM_TEMPORARY, .temporary = temporary}), index);
}

Val temporary_address(Lowering *l, const Temporary *temporary, const Point *point, Val warp) {
    const DimSet over = temporary->partial ? temporary->node->over : 0;
    const Val cell = count_on(l, VAL(0), over, cell_lengths(l, temporary), point);
    const int parts = parts_per_cell(l->body->strategy, temporary);
    return part_address(l, temporary, add(mul(parts, cell), rem(warp, parts)), point);
}
