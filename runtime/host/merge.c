/* Folds dimensions together, where every tensor's strides make the two one evenly spaced run. */
#include "host/tensor.h"

static bool can_merge(const evt_tensor *tensor, const evt_size *outer, const evt_size *inner) {
    const int outer_dim = evt_find_dim(tensor, outer), inner_dim = evt_find_dim(tensor, inner);
    if (outer_dim < 0 || inner_dim < 0) return outer_dim == inner_dim;
    if (evt_tensor_is_empty(tensor)) return true;
    if (evt_is_in_row(tensor, outer_dim)) return false;
    if (evt_sparse_size(tensor) &&
        evt_metadata_step(tensor, outer_dim) != inner->value * evt_metadata_step(tensor, inner_dim))
        return false;
    /* Within the row the stride is fixed. Elsewhere a size of 1 can take whatever `outer` has. */
    if (!evt_is_in_row(tensor, inner_dim)) {
        if (inner->value == 1) return true;
    } else if (evt_row_length(tensor) * outer->value > INT32_MAX) {
        return false;
    }
    return evt_stride(tensor, outer_dim) == inner->value * evt_stride(tensor, inner_dim);
}

/* Packed strides follow from the sizes as they were, so `given` keeps those. */
static void remember_size(evt_size *size) {
    if (size->strides_of) return;
    size->given = size->value;
    size->strides_of = size;
}

void evt_merge_dims(const evt_tensor *const *tensors, evt_size *outer, evt_size *inner) {
    const int64_t merged = outer->value * inner->value;
    if (outer->value == 1 || merged > INT32_MAX) return;
    for (; *tensors; tensors++)
        if (!can_merge(*tensors, outer, inner)) return;
    remember_size(outer);
    remember_size(inner);
    if (inner->value == 1) inner->strides_of = outer->strides_of;
    inner->value = merged;
    outer->value = 1;
}
