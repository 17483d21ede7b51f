#include "graph/tensor.h"
#include "evt_sparse.h"

#include <inttypes.h>
#include <math.h>

DimSet tensor_dims(const Tensor *tensor) {
    DimSet dims = 0;
    for (int i = 0; i < tensor->rank; i++) dims |= dim_bit(tensor->dims[i]);
    return dims;
}

const Dim *dim_at_depth(const Tensor *tensor, int depth) {
    return tensor->dims[place_at_depth(tensor, depth)];
}

const Dim *contiguous_dim(const Tensor *tensor) {
    return tensor->rank ? dim_at_depth(tensor, 0) : NULL;
}

const Dim *row_dim(const Tensor *tensor) {
    return tensor->interleaved ? dim_at_depth(tensor, 1) : contiguous_dim(tensor);
}

bool has_short_rows(const Tensor *tensor) {
    const int64_t length = tensor->rank > 1 && !tensor->sparse ? contiguous_dim(tensor)->fixed : 0;
    return length > 0 && length * dtype_bits(tensor->dtype) < 8 * TMA_ALIGN_BYTES;
}

bool interleaves_well(const Tensor *tensor) {
    return tensor->rank > 2 && has_short_rows(tensor) && tensor->use != EVT_OPERAND &&
           is_power_of_two(contiguous_dim(tensor)->fixed) && !dtype_is_nibble(tensor->dtype);
}

bool could_replace(const Tensor *output, const Tensor *input) {
    return output->use == EVT_OUTPUT && input->use == EVT_INPUT && !input->by_value &&
           tensor_dims(output) == tensor_dims(input) &&
           dtype_bits(output->dtype) == dtype_bits(input->dtype);
}

/* The checker asks before it has given matrices their default alignment, which would do. */
bool could_hold(const Tensor *output, evt_dtype dtype, DimSet dims) {
    return output->use == EVT_OUTPUT && output->dtype == dtype && tensor_dims(output) == dims &&
           !output->scattered && !output->interleaved &&
           (!output->align || output->align >= TMA_ALIGN_BYTES / dtype_bytes(dtype));
}

const Companion *companion_of(const Tensor *tensor) {
    static const Companion metadata = {"_meta", EVT_SPARSE_SLAB, EVT_SPARSE_SLAB_BYTES};
    return tensor->sparse ? &metadata : NULL;
}

int tensor_compression(const Tensor *tensor) {
    return tensor->sparse ? 2 : 1;
}

int tensor_packing(const Tensor *tensor) {
    return tensor_compression(tensor) * least_alignment(tensor->dtype);
}

double bytes_per_place(const Tensor *tensor) {
    if (tensor->by_value) return 0;
    const Companion *companion = companion_of(tensor);
    return (double)dtype_bytes(tensor->dtype) / tensor_packing(tensor) +
           (companion ? (double)companion->bytes / companion->places : 0);
}

static bool example_has_only_ones(const Tensor *tensor, int from, int to) {
    for (int i = from; i < to; i++)
        if (!tensor->example || tensor->example->shape[i] != 1) return false;
    return true;
}

/* Dimensions of size 1 do not count in naming an example's layout. But the kernel takes any size
 * for them, so the contiguous one is named too. */
const char *layout_text(Arena *arena, const Tensor *tensor) {
    if (tensor->layout == EVT_ROW_MAJOR) return "row_major";
    if (tensor->layout == EVT_COL_MAJOR) return "col_major";
    const int place = place_at_depth(tensor, 0);
    const char *exact = format(arena, "%s contiguous", tensor->dims[place]->name);
    if (example_has_only_ones(tensor, place + 1, tensor->rank))
        return format(arena, "row_major (%s)", exact);
    return example_has_only_ones(tensor, 0, place) ? format(arena, "col_major (%s)", exact) : exact;
}

const char *tensor_type_text(Arena *arena, const Tensor *tensor) {
    Text text = {.arena = arena};
    append(&text, "%s%s", dtype_name(tensor->dtype), tensor->by_value ? "" : "[");
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        append(&text, "%s%s", i ? ", " : "", dim->name);
        if (dim->fixed != SIZE_AT_RUN_TIME) append(&text, "=%" PRId64, dim->fixed);
    }
    if (!tensor->by_value) append(&text, "]");
    return text_string(&text);
}

bool dtype_find(const char *name, evt_dtype *dtype) {
    for (int i = 0; i < EVT_DTYPE_COUNT; i++) {
        if (!same(dtype_name(i), name)) continue;
        *dtype = i;
        return true;
    }
    return false;
}

Kind dtype_kind(evt_dtype dtype) {
    if (dtype == EVT_BOOL) return KIND_BOOL;
    if (dtype == EVT_I64) return KIND_LONG;
    return evt_dtype_describe(dtype)->exponent_bits ? KIND_FLOAT : KIND_INT;
}

evt_dtype kind_dtype(Kind kind) {
    static const evt_dtype dtypes[KIND_COUNT] = {EVT_BOOL, EVT_I32, EVT_I64, EVT_F32};
    return dtypes[kind];
}

Number dtype_round(evt_dtype dtype, Number value) {
    if (dtype == EVT_F32) return (float)value;
    if (dtype != EVT_I64 || isnan(value)) return evt_dtype_round(dtype, (double)value);
    return (int64_t)fminl(fmaxl(rintl(value), INT64_MIN), INT64_MAX);
}

void dtype_encode(evt_dtype dtype, Number value, void *element) {
    value = dtype_round(dtype, value);
    if (dtype == EVT_I64)
        memcpy(element, &(int64_t){(int64_t)value}, sizeof(int64_t));
    else
        evt_dtype_encode(dtype, (double)value, element);
}

Number dtype_decode(evt_dtype dtype, const void *element) {
    if (dtype != EVT_I64) return evt_dtype_decode(dtype, element);
    int64_t whole;
    memcpy(&whole, element, sizeof whole);
    return whole;
}
