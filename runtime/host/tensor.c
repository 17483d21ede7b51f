#include "host/tensor.h"

enum { TENSOR_MAP_STRIDE_UNIT = 16 };

int evt_tensor_rank(const evt_tensor *tensor) {
    int rank = 0;
    while (tensor->dims[rank]) rank++;
    return rank;
}

int evt_contiguous_dim(const evt_tensor *tensor) {
    const int rank = evt_tensor_rank(tensor);
    return rank > 0 && tensor->layout == EVT_COL_MAJOR ? 0 : rank - 1;
}

bool evt_tensor_is_empty(const evt_tensor *tensor) {
    for (const evt_size *const *dim = tensor->dims; *dim; dim++)
        if ((*dim)->value == 0) return true;
    return false;
}

/* One that is too large for 64 bits comes out as INT64_MAX, which the argument check refuses. */
static int64_t packed_stride(const evt_tensor *tensor, int dim) {
    const int step = tensor->layout == EVT_COL_MAJOR ? 1 : -1;
    int64_t stride = 1;
    for (int inner = evt_contiguous_dim(tensor); inner != dim; inner += step)
        if (__builtin_mul_overflow(stride, tensor->dims[inner]->value, &stride)) return INT64_MAX;
    return stride;
}

/* No address depends on it, but a tensor map still wants whole 16-byte units that hold a row. */
static int64_t unused_stride(const evt_tensor *tensor) {
    const int64_t row = tensor->dims[evt_contiguous_dim(tensor)]->value;
    const int unit = TENSOR_MAP_STRIDE_UNIT / evt_element_bytes(tensor);
    return evt_ceil_div(row > 0 ? row : 1, unit) * unit;
}

int64_t evt_stride(const evt_tensor *tensor, int dim) {
    if (tensor->dims[dim]->value == 1 || evt_tensor_is_empty(tensor))
        return dim == evt_contiguous_dim(tensor) ? 1 : unused_stride(tensor);
    return tensor->strides ? tensor->strides[dim] : packed_stride(tensor, dim);
}

int64_t evt_tensor_span_bytes(const evt_tensor *tensor) {
    if (evt_tensor_is_empty(tensor)) return 0;
    int64_t last = 0;
    for (int dim = 0; tensor->dims[dim]; dim++)
        last += (tensor->dims[dim]->value - 1) * evt_stride(tensor, dim);
    return (last + 1) * evt_element_bytes(tensor);
}
