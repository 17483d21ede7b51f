#include "eval/operand.h"

#include "eval/dot.h"
#include "eval/fp8_dot.h"

struct OperandRows {
    Arena *arena;
    const Problem *problem;
    const Node *load;
    const Dim *summed;
    DimSet others;
    const float **rows; /* by their number along `others` */
    float *decoded;     /* by an element's bits, if it has at most 16: decoding is slow */
};

static float decode(evt_dtype dtype, const void *element) {
    const double value = evt_dtype_decode(dtype, element);
    return (float)(dtype == EVT_TF32 ? evt_dtype_round(EVT_TF32, value) : value); /* kept as f32 */
}

OperandRows *operand_rows_new(Arena *arena, const Problem *problem, const Node *product, int side) {
    const Node *load = product->args[side];
    const DimSet others = load->dims & ~dim_bit(product->dim);
    const bool tabled = dtype_bytes(load->tensor->dtype) <= (int)sizeof(uint16_t);
    return MAKE(arena, OperandRows, arena, problem, load, product->dim, others,
                NEW(arena, const float *, (size_t)point_count(others, &problem->sizes)),
                tabled ? NEW(arena, float, UINT16_MAX + 1) : NULL);
}

static float element_value(const OperandRows *rows, const uint8_t *element) {
    const evt_dtype dtype = rows->load->tensor->dtype;
    if (!rows->decoded) return decode(dtype, element);
    const int bits = element[0] | (dtype_bytes(dtype) > 1 ? element[1] << 8 : 0);
    if (rows->decoded[bits] == 0) rows->decoded[bits] = decode(dtype, element);
    return rows->decoded[bits];
}

static const float *decode_row(const OperandRows *rows, const Point *at) {
    const int64_t length = rows->problem->sizes.along[rows->summed->index];
    const int padding = dtype_is_fp8(rows->load->tensor->dtype) ? FP8_SPARSE_STEP : DOT_GROUP;
    float *row = NEW(rows->arena, float, round_up(length, padding));
    if (length == 0) return row;
    const Array *array = &rows->problem->arrays[rows->load->tensor->index];
    Point start = *at;
    start.along[rows->summed->index] = 0;
    const uint8_t *first = array_picked_element(array, &rows->load->picks, &start);
    const int64_t step = array_step_bytes(array, rows->summed);
    for (int64_t k = 0; k < length; k++) row[k] = element_value(rows, first + k * step);
    return row;
}

const float *operand_row(OperandRows *rows, const Point *at) {
    const float **row = &rows->rows[point_number(rows->others, &rows->problem->sizes, at)];
    if (!*row) *row = decode_row(rows, at);
    return *row;
}
