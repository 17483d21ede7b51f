#include "eval/array.h"

static int64_t row_length(const Tensor *tensor, const Point *sizes) {
    return tensor->rank ? sizes->along[contiguous_dim(tensor)->index] : 1;
}

static int64_t pitch(const Tensor *tensor, const Point *sizes) {
    const int64_t length = row_length(tensor, sizes);
    return tensor->rank > 1 ? round_up(length, tensor->align) : length;
}

double array_bytes(const Tensor *tensor, const Point *sizes) {
    const DimSet outer = tensor->rank ? tensor_dims(tensor) & ~dim_bit(contiguous_dim(tensor)) : 0;
    return point_count(outer, sizes) * (double)pitch(tensor, sizes) * dtype_bytes(tensor->dtype);
}

Array array_new(Arena *arena, const Tensor *tensor, const Point *sizes) {
    const int bytes = dtype_bytes(tensor->dtype);
    Array array = {.tensor = tensor,
                   .row_bytes = row_length(tensor, sizes) * bytes,
                   .pitch_bytes = pitch(tensor, sizes) * bytes,
                   .bytes = (size_t)array_bytes(tensor, sizes)};
    int64_t stride = 1;
    for (int i = 0; i < tensor->rank && array.bytes; i++) {
        const int dim = tensor->layout == EVT_COL_MAJOR ? i : tensor->rank - 1 - i;
        array.strides[dim] = stride;
        stride *= i == 0 ? pitch(tensor, sizes) : sizes->along[tensor->dims[dim]->index];
    }
    array.data = memset(NEW(arena, uint8_t, array.bytes), POISON, array.bytes);
    return array;
}

uint8_t *array_element(const Array *array, const Point *at) {
    const Tensor *tensor = array->tensor;
    int64_t offset = 0;
    for (int i = 0; i < tensor->rank; i++)
        offset += at->along[tensor->dims[i]->index] * array->strides[i];
    return array->data + offset * dtype_bytes(tensor->dtype);
}

double array_get(const Array *array, const Point *at) {
    return evt_dtype_decode(array->tensor->dtype, array_element(array, at));
}

void array_set(const Array *array, const Point *at, double value) {
    evt_dtype_encode(array->tensor->dtype, value, array_element(array, at));
}

bool is_poison(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bytes[i] != POISON) return false;
    return true;
}

bool array_padding_is_poison(const Array *array) {
    const size_t padding = array->pitch_bytes - array->row_bytes;
    for (size_t row = 0; row < array->bytes; row += array->pitch_bytes)
        if (!is_poison(array->data + row + array->row_bytes, padding)) return false;
    return true;
}
