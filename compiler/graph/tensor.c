#include "graph/tensor.h"

#include "base/text.h"

#include <inttypes.h>

DimSet tensor_dims(const Tensor *tensor) {
    DimSet dims = 0;
    for (int i = 0; i < tensor->rank; i++) dims |= dim_bit(tensor->dims[i]);
    return dims;
}

const Dim *dim_at_depth(const Tensor *tensor, int depth) {
    return tensor->dims[tensor->layout == EVT_ROW_MAJOR ? tensor->rank - 1 - depth : depth];
}

const Dim *contiguous_dim(const Tensor *tensor) {
    return tensor->rank ? dim_at_depth(tensor, 0) : NULL;
}

const Dim *row_dim(const Tensor *tensor) {
    return tensor->interleaved ? dim_at_depth(tensor, 1) : contiguous_dim(tensor);
}

const char *layout_text(Arena *arena, const Tensor *tensor) {
    return format(arena, "%s_major", tensor->layout == EVT_ROW_MAJOR ? "row" : "col");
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
    for (*dtype = 0; (int)*dtype < EVT_DTYPE_COUNT; ++*dtype)
        if (same(dtype_name(*dtype), name)) return true;
    return false;
}

Kind dtype_kind(evt_dtype dtype) {
    if (dtype == EVT_BOOL) return KIND_BOOL;
    return evt_dtype_describe(dtype)->exponent_bits ? KIND_FLOAT : KIND_INT;
}
