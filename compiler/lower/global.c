/* Tensors and temporaries in global memory, reached by named coordinates. */
#include "lower/lowering.h"

static Val coordinate(const Node *access, const Point *point, int place) {
    const Dim *dim = access->tensor->dims[place];
    return access->picks.dims & dim_bit(dim) ? VAL(access->picks.at[place]) : point->at[dim->index];
}

/* ---- Elements ---- */

Val address_at(Lowering *l, const Node *access, const Point *point) {
    const Tensor *tensor = access->tensor;
    if (!tensor) return temporary_address(l, l->placement->nodes[access->id].results, point);
    Val address = param(l, (KernelParam){PARAM_DATA, .tensor = tensor});
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        const Val at = coordinate(access, point, i);
        if (is_known(at, 0)) continue;
        address =
            add(address,
                dim == contiguous_dim(tensor)
                    ? at
                    : mul(at, param(l, (KernelParam){PARAM_STRIDE, .tensor = tensor, .dim = dim})));
    }
    return address;
}

evt_dtype held_as(const Node *access) {
    if (access->tensor) return access->tensor->dtype;
    return access->kind == KIND_FLOAT ? EVT_F32 : EVT_I32;
}

/* A scalar of a narrow float type arrives by value as an f32, and is rounded here. */
Val read_at(Lowering *l, const Node *access, const Point *point) {
    Builder *b = l->b;
    const evt_dtype dtype = held_as(access);
    const Val given = address_at(l, access, point);
    if (!access->tensor || !access->tensor->by_value)
        return decode(b, dtype, load_global(b, storage_type(dtype), given));
    return decode(b, dtype,
                  by_value_dtype(dtype) == dtype ? given : encode(b, dtype, KIND_FLOAT, given));
}

/* ---- The workspace ---- */

int part_length(const Lowering *l, const Temporary *temporary, const Dim *dim) {
    if (!temporary || !temporary->partial ||
        !(temporary->reduction->over & tile_axes(l->plan) & dim_bit(dim)))
        return 1;
    return dim == l->plan->axes[AXIS_ROWS].dim ? PIECE_ROWS : l->plan->axes[AXIS_COLS].tile;
}

Val temporary_extent(Lowering *l, const Temporary *temporary, const Dim *dim) {
    const int length = part_length(l, temporary, dim);
    return quot(add(extent_of(l, dim), length - 1), length);
}

const char *temporary_type(const Temporary *temporary) {
    return temporary->partial ? state_type(temporary->reduction)
                              : kind_type(temporary->reduction->kind);
}

/* Packed, with the reduced dimensions outermost, so that neighbouring results lie side by side. */
Val temporary_address(Lowering *l, const Temporary *temporary, const Point *point) {
    const DimSet groups[] = {temporary->partial ? temporary->reduction->over : 0,
                             temporary->reduction->dims};
    Val index = VAL(0);
    for (int group = 0; group < COUNT(groups); group++) {
        EACH (dim, l->graph->dims) {
            if (!(groups[group] & dim_bit(dim))) continue;
            if (!is_known(index, 0))
                index = mul(cast(l->b, T_U64, index), temporary_extent(l, temporary, dim));
            index = add(index, point->at[dim->index]);
        }
    }
    return add(param(l, (KernelParam){PARAM_TEMPORARY, .temporary = temporary}), index);
}

/* ---- Boxes ---- */

static int interleaving(const Tensor *tensor) {
    return element_pitch(tensor) / dtype_bytes(tensor->dtype);
}

Val map_for(Lowering *l, Box box) {
    const Tensor *tensor = box.access->tensor;
    return address_of(param(l, (KernelParam){PARAM_MAP, box.inner * interleaving(tensor), box.outer,
                                             box.line_bytes, tensor, box.across}));
}

void copy_box(Lowering *l, const char *verb, Box box, Val map, const Point *corner,
              const Val *before, int before_count, const Val *after, int after_count) {
    const Tensor *tensor = box.access->tensor;
    Val args[MAX_PARAMS];
    int count = 0;
    for (int i = 0; i < before_count; i++) args[count++] = before[i];
    args[count++] = map;
    args[count++] = mul(interleaving(tensor), corner->at[row_dim(tensor)->index]);
    args[count++] = corner->at[box.across->index];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        if (dim != contiguous_dim(tensor) && dim != row_dim(tensor) && dim != box.across)
            args[count++] = coordinate(box.access, corner, i);
    }
    for (int i = 0; i < after_count; i++) args[count++] = after[i];
    perform(l->b,
            apply_named(l->b,
                        format(l->b->arena, "tma_%s_%dd", verb, tensor->rank - tensor->interleaved),
                        args, count));
}
