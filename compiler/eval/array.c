#include "eval/array.h"

/* Which dimension is `steps` away from the contiguous one. */
static int place_outwards(const Tensor *tensor, int steps) {
    return tensor->layout == EVT_COL_MAJOR ? steps : tensor->rank - 1 - steps;
}

static DimSet row_dims(const Tensor *tensor) {
    DimSet dims = 0;
    for (int i = 0; i < min_int(tensor->rank, 1 + tensor->interleaved); i++)
        dims |= dim_bit(tensor->dims[place_outwards(tensor, i)]);
    return dims;
}

static int64_t row_length(const Tensor *tensor, const Point *sizes) {
    return (int64_t)point_count(row_dims(tensor), sizes);
}

static int64_t pitch(const Tensor *tensor, const Point *sizes) {
    const int64_t length = row_length(tensor, sizes);
    return tensor_dims(tensor) == row_dims(tensor) ? length : round_up(length, tensor->align);
}

double array_bytes(const Tensor *tensor, const Point *sizes) {
    const DimSet outer = tensor_dims(tensor) & ~row_dims(tensor);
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
        const int dim = place_outwards(tensor, i);
        if (i == dim_count(row_dims(tensor))) stride = pitch(tensor, sizes);
        array.strides[dim] = stride;
        stride *= sizes->along[tensor->dims[dim]->index];
    }
    array.data = memset(NEW(arena, uint8_t, array.bytes), POISON, array.bytes);
    return array;
}

int64_t array_step_bytes(const Array *array, const Dim *dim) {
    const Tensor *tensor = array->tensor;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] == dim) return array->strides[i] * dtype_bytes(tensor->dtype);
    return 0;
}

uint8_t *array_picked_element(const Array *array, const Picks *picks, const Point *at) {
    const Tensor *tensor = array->tensor;
    int64_t offset = 0;
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        offset +=
            (picks->dims & dim_bit(dim) ? picks->at[i] : at->along[dim->index]) * array->strides[i];
    }
    return array->data + offset * dtype_bytes(tensor->dtype);
}

uint8_t *array_element(const Array *array, const Point *at) {
    static const Picks none;
    return array_picked_element(array, &none, at);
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
