/* Decoding is slow, and no operand has more than 19 bits that count. So each such code that occurs
 * is decoded once. */
#include "eval/operand.h"

#include "eval/dot.h"
#include "eval/fp8_dot.h"
#include "eval/parallel.h"

#include <float.h>
#include <math.h>

enum { TF32_DROPPED_BITS = 13, ROWS_PER_TASK = 32 };

/* ---- Codes ---- */

/* tf32 is stored as f32, and rounded to nearest on its way in. */
static uint32_t code_of(const uint8_t *element, int bytes) {
    if (bytes == 1) return element[0];
    if (bytes == 2) return element[0] | element[1] << 8;
    float value;
    uint32_t bits;
    memcpy(&value, element, sizeof value);
    if (isnan(value)) value = NAN;
    memcpy(&bits, &value, sizeof bits);
    return (bits + (1 << (TF32_DROPPED_BITS - 1))) >> TF32_DROPPED_BITS;
}

static float value_of(evt_dtype dtype, uint32_t code) {
    if (dtype == EVT_TF32) code <<= TF32_DROPPED_BITS;
    return (float)evt_dtype_decode(dtype, &code);
}

static const uint8_t *find_codes(Arena *arena, const Array *array, const Point *sizes, int count) {
    uint8_t *occurs = NEW(arena, uint8_t, count);
    const int bytes = dtype_bytes(array->tensor->dtype);
    const Grid rows = array_rows(array, sizes);
    for (Walk walk = walk_start(&rows); !walk.done; walk_next(&walk)) {
        const uint8_t *row = array_element(array, &walk.at), *end = row + array->row_bytes;
        for (; row < end; row += bytes) occurs[code_of(row, bytes)] = true;
    }
    return occurs;
}

static double lowest_bit(float value) {
    int exponent;
    const uint32_t digits = (uint32_t)ldexpf(frexpf(fabsf(value), &exponent), FLT_MANT_DIG);
    return ldexp(1, exponent - FLT_MANT_DIG + __builtin_ctz(digits));
}

static void measure(OperandRows *operand, evt_dtype dtype, float value) {
    if (!isfinite(value)) operand->largest = INFINITY;
    if (!isfinite(value) || value == 0) return;
    const float least = dtype_kind(dtype) == KIND_FLOAT ? least_normal(dtype) : 0;
    operand->largest = fmax(operand->largest, fmaxf(fabsf(value), least));
    operand->grain = fmin(operand->grain, lowest_bit(value));
}

OperandRows *operand_new(Arena *arena, const Problem *problem, const Node *load,
                         const Dim *summed) {
    const evt_dtype dtype = load->tensor->dtype;
    const int codes = 1 << (dtype == EVT_TF32 ? 32 - TF32_DROPPED_BITS : 8 * dtype_bytes(dtype));
    const int padding = dtype_is_fp8(dtype) ? FP8_SPARSE_STEP : DOT_GROUP;
    float *values = NEW(arena, float, codes);
    OperandRows *operand =
        MAKE(arena, OperandRows, problem, load, summed, .grain = INFINITY, .values = values,
             .pitch = round_up(problem->sizes.along[summed->index], padding));
    Arena scratch = {0};
    const uint8_t *occurs =
        find_codes(&scratch, &problem->arrays[load->tensor->index], &problem->sizes, codes);
    for (const uint8_t *at = occurs; (at = memchr(at, true, occurs + codes - at)); at++)
        measure(operand, dtype, values[at - occurs] = value_of(dtype, at - occurs));
    arena_free(&scratch);
    if (isinf(operand->grain)) operand->grain = 1; /* all are 0 */
    return operand;
}

/* ---- Rows ---- */

typedef struct {
    const OperandRows *operand;
    bool in_grains;
    int64_t rows;
} Decoding;

static DimSet other_dims(const OperandRows *operand) {
    return operand->load->dims & ~dim_bit(operand->summed);
}

static void decode_rows(void *context, int worker, int64_t task) {
    (void)worker;
    const Decoding *d = context;
    const OperandRows *operand = d->operand;
    const Point *sizes = &operand->problem->sizes;
    const Array *array = &operand->problem->arrays[operand->load->tensor->index];
    const int bytes = dtype_bytes(array->tensor->dtype);
    const int64_t length = sizes->along[operand->summed->index];
    const int64_t step = array_step_bytes(array, operand->summed);
    const double per_grain = 1 / operand->grain;
    Point at = {0};
    for (int64_t row = task * ROWS_PER_TASK; row < d->rows && row / ROWS_PER_TASK == task; row++) {
        move_to_number(other_dims(operand), sizes, row, &at);
        const uint8_t *first = array_picked_element(array, &operand->load->picks, &at);
        for (int64_t k = 0, place = row * operand->pitch; k < length; k++, place++) {
            const float value = operand->values[code_of(first + k * step, bytes)];
            if (d->in_grains)
                ((int16_t *)operand->rows[true])[place] = (int16_t)(value * per_grain);
            else
                ((float *)operand->rows[false])[place] = value;
        }
    }
}

static size_t element_bytes(bool in_grains) {
    return in_grains ? sizeof(int16_t) : sizeof(float);
}

void operand_decode(Arena *arena, OperandRows *operand, bool in_grains) {
    if (operand->rows[in_grains]) return;
    const double rows = point_count(other_dims(operand), &operand->problem->sizes);
    Decoding decoding = {operand, in_grains, operand->pitch ? (int64_t)fmin(rows, 0x1p62) : 0};
    operand->rows[in_grains] =
        arena_alloc(arena, decoding.rows, operand->pitch * element_bytes(in_grains));
    run_in_parallel(decode_rows, &decoding, ceil_div(decoding.rows, ROWS_PER_TASK),
                    rows * (double)operand->pitch);
}

const void *operand_row(const OperandRows *operand, bool in_grains, const Point *at) {
    const uint64_t row = point_number(other_dims(operand), &operand->problem->sizes, at);
    return (const char *)operand->rows[in_grains] + row * operand->pitch * element_bytes(in_grains);
}
