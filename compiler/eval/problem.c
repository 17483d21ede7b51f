/* Arrays in host memory, and the problems that hold them. */
#include "eval/problem.h"

#include <math.h>

static DimSet row_dims(const Tensor *tensor) {
    DimSet dims = 0;
    for (int depth = 0; depth < min_int(tensor->rank, 1 + tensor->interleaved); depth++)
        dims |= dim_bit(dim_at_depth(tensor, depth));
    return dims;
}

static DimSet outer_dims(const Tensor *tensor) {
    return tensor_dims(tensor) & ~row_dims(tensor);
}

static int64_t size_at(const Tensor *tensor, int place, const Point *sizes) {
    return sizes->along[tensor->dims[place]->index];
}

static int64_t row_length(const Tensor *tensor, const Point *sizes) {
    return (int64_t)point_count(row_dims(tensor), sizes);
}

static int64_t pitch(const Tensor *tensor, const Point *sizes) {
    const int64_t length = row_length(tensor, sizes);
    return outer_dims(tensor) ? round_up(length, tensor->align) : length;
}

/* An example's strides serve for the example, and for any corner of it. Otherwise NULL. */
static const int64_t *example_strides(const Tensor *tensor, const Point *sizes) {
    if (!tensor->example || point_count(tensor_dims(tensor), sizes) == 0) return NULL;
    for (int i = 0; i < tensor->rank; i++)
        if (size_at(tensor, i, sizes) > tensor->example->shape[i]) return NULL;
    return tensor->example->strides;
}

double array_bytes(const Tensor *tensor, const Point *sizes) {
    const int bytes = tensor->stays_on_chip ? 0 : dtype_bytes(tensor->dtype);
    const int64_t *strides = example_strides(tensor, sizes);
    if (!strides)
        return point_count(outer_dims(tensor), sizes) * (double)pitch(tensor, sizes) * bytes;
    double last = 0;
    for (int i = 0; i < tensor->rank; i++)
        last += (double)(size_at(tensor, i, sizes) - 1) * (double)strides[i];
    return (last + 1) * bytes;
}

static void pack_strides(Array *array, const Point *sizes) {
    const Tensor *tensor = array->tensor;
    int64_t stride = 1;
    for (int depth = 0; depth < tensor->rank; depth++) {
        const int place = place_at_depth(tensor, depth);
        if (depth == dim_count(row_dims(tensor))) stride = pitch(tensor, sizes);
        array->strides[place] = stride;
        stride *= size_at(tensor, place, sizes);
    }
}

Array array_new(Arena *arena, const Tensor *tensor, const Point *sizes) {
    Array array = {.tensor = tensor,
                   .row_bytes = row_length(tensor, sizes) * dtype_bytes(tensor->dtype),
                   .bytes = (size_t)array_bytes(tensor, sizes)};
    const int64_t *strides = example_strides(tensor, sizes);
    if (strides)
        memcpy(array.strides, strides, sizeof array.strides);
    else if (array.bytes)
        pack_strides(&array, sizes);
    array.data = memset(NEW(arena, uint8_t, array.bytes), POISON, array.bytes);
    return array;
}

Array array_corner(const Array *array, const Point *sizes) {
    Array corner = *array;
    corner.row_bytes = row_length(array->tensor, sizes) * dtype_bytes(array->tensor->dtype);
    return corner;
}

DimSet array_rows(const Array *array) {
    return array->bytes ? outer_dims(array->tensor) : tensor_dims(array->tensor);
}

Point array_along_row(const Array *array, const Point *sizes, const Point *row, size_t place) {
    Point at = *row;
    for (int depth = 0; depth < dim_count(row_dims(array->tensor)); depth++)
        place = move_to_number(dim_bit(dim_at_depth(array->tensor, depth)), sizes, place, &at);
    return at;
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

Number array_get(const Array *array, const Point *at) {
    return dtype_decode(array->tensor->dtype, array_element(array, at));
}

void array_set(const Array *array, const Point *at, Number value) {
    dtype_encode(array->tensor->dtype, value, array_element(array, at));
}

void encode_given(evt_dtype dtype, Number value, uint8_t *element) {
    dtype_encode(dtype, value, element);
    if (dtype == EVT_E5M2 && isinf(value)) ++*element; /* it follows the largest value */
}

void array_clear(const Array *array, const Point *sizes) {
    for (Walk walk = walk_start(array_rows(array), sizes); !walk.done; walk_next(&walk))
        memset(array_element(array, &walk.at), 0, array->row_bytes);
}

uint8_t *array_packed(Arena *arena, const Array *array) {
    uint8_t *packed = NEW(arena, uint8_t, (array->bytes + 1) / 2);
    for (size_t i = 0; i < array->bytes; i++)
        packed[i / 2] |= (array->data[i] & NIBBLE) << 4 * (i % 2);
    return packed;
}

void array_unpack(const Array *array) {
    for (size_t i = array->bytes; i-- > 0;) {
        const uint8_t nibble = array->data[i / 2] >> 4 * (i % 2) & NIBBLE;
        array->data[i] = nibble == (POISON & NIBBLE) ? POISON : nibble;
    }
}

bool is_poison(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bytes[i] != POISON) return false;
    return true;
}

bool array_padding_is_poison(const Array *array, const Point *sizes) {
    const DimSet rows = array_rows(array);
    if (point_count(rows, sizes) * (double)array->row_bytes == (double)array->bytes) return true;
    Arena scratch = {0};
    Array padding = *array;
    padding.data = arena_copy(&scratch, array->data, array->bytes);
    for (Walk walk = walk_start(rows, sizes); !walk.done; walk_next(&walk))
        memset(array_element(&padding, &walk.at), POISON, array->row_bytes);
    const bool untouched = is_poison(padding.data, padding.bytes);
    arena_free(&scratch);
    return untouched;
}

/* ---- Problems ---- */

Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes) {
    const Problem problem = {graph, *sizes, NEW(arena, Array, count_tensors(graph)),
                             .decoded = NEW(arena, bool, count_tensors(graph))};
    const Tensors tensors = all_tensors(graph);
    EACH (tensor, tensors) problem.arrays[tensor->index] = array_new(arena, tensor, sizes);
    return problem;
}

bool has_empty_size(const Problem *problem) {
    EACH (tensor, problem->graph->tensors)
        if (point_count(tensor_dims(tensor), &problem->sizes) == 0) return true;
    return false;
}

static bool is_counted_elsewhere(const Graph *graph, const Node *product) {
    EACH (other, graph->nodes)
        if (other->type == NODE_PRODUCT && is_pick_of(product, other)) return true;
    return false;
}

double problem_multiply_adds(const Problem *problem) {
    double count = 0;
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_PRODUCT && !is_counted_elsewhere(problem->graph, node))
            count += point_count(multiplied_dims(node), &problem->sizes);
    return count;
}
