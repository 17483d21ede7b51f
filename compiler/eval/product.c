/* The elements of a problem's products, whatever their operands' types. */
#include "eval/reference.h"

#include <float.h>
#include <math.h>

/* The rows of a product's operand along the summed dimension, decoded. There is one for each load
 * and summed dimension. */
typedef struct OperandRows {
    const Problem *problem;
    const Node *load;
    const Dim *summed;
    double grain;   /* the largest power of two that divides every element */
    double largest; /* of the magnitudes that a tensor core takes them to have; or else infinity */

    const float *values; /* by an element's code */
    int64_t pitch;
    void *rows[2];     /* by whether they count grains */
    const void *zeros; /* the row of an index that is out of range */
} OperandRows;

/* ---- An operand's codes ---- */

/* Decoding is slow, and no operand has more than 19 bits that count. So each such code that occurs
 * is decoded once. */

enum { TF32_DROPPED_BITS = 13, ROWS_PER_TASK = 32 };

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
    for (Walk walk = walk_start(array_rows(array), sizes); !walk.done; walk_next(&walk)) {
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

static OperandRows *operand_new(Arena *arena, const Problem *problem, const Node *load,
                                const Dim *summed) {
    const evt_dtype dtype = load->tensor->dtype;
    const int codes = 1 << (dtype == EVT_TF32 ? 32 - TF32_DROPPED_BITS : 8 * dtype_bytes(dtype));
    const int padding = dtype_is_fp8(dtype) ? FP8_SPARSE_STEP : DOT_GROUP;
    float *values = NEW(arena, float, codes);
    OperandRows *operand =
        MAKE(arena, OperandRows, problem, load, summed, .grain = INFINITY, .values = values,
             .pitch = round_up(problem->sizes.along[summed->index], padding));
    if (load->picks.indexed) operand->zeros = NEW(arena, float, operand->pitch + 1);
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
    return (plain_dims(operand->load) | operand->load->picks.indexed) & ~dim_bit(operand->summed);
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

/* As floats, or as int16_t numbers of grains. Rows are padded with zeros, as dot.c takes them. */
static void operand_decode(Arena *arena, OperandRows *operand, bool in_grains) {
    if (operand->rows[in_grains]) return;
    const double rows = point_count(other_dims(operand), &operand->problem->sizes);
    Decoding decoding = {operand, in_grains, operand->pitch ? (int64_t)fmin(rows, 0x1p62) : 0};
    operand->rows[in_grains] =
        arena_alloc(arena, decoding.rows, operand->pitch * element_bytes(in_grains));
    run_in_parallel(decode_rows, &decoding, ceil_div(decoding.rows, ROWS_PER_TASK),
                    rows * (double)operand->pitch);
}

/* Once decoded that way. */
static const void *operand_row(const OperandRows *operand, bool in_grains, const Point *at) {
    if (!at) return operand->zeros;
    const uint64_t row = point_number(other_dims(operand), &operand->problem->sizes, at);
    return (const char *)operand->rows[in_grains] + row * operand->pitch * element_bytes(in_grains);
}

/* ---- Products ---- */

/* Where the operands' values lie on a coarse enough grid, every partial sum fits the accumulator.
 * Such a product is exact in any order, and much quicker to work out, in whole numbers. */

/* A sum along an unrolled dimension becomes a sum of products. */
enum { MAX_UNROLLED = 16 };

struct Product {
    const Node *node;
    int64_t length;
    OperandRows *operands[2];
    Fp8Product fp8;
    bool is_exact;
};

/* ---- Which are exact ---- */

static Fp8Product describe_fp8(const Graph *graph, const Node *node) {
    const Tensor *a = node->args[0]->tensor, *b = node->args[1]->tensor;
    return (Fp8Product){{a->dtype, b->dtype}, a->sparse || b->sparse, graph->fast_accum};
}

/* Each accumulator is left one bit to spare. */
double largest_exact_term(const Problem *problem, const Node *node) {
    const Fp8Product fp8 = describe_fp8(problem->graph, node);
    const int64_t length = (int64_t)point_count(dim_bit(node->dim) | node->over, &problem->sizes);
    const double in_f32 = ldexp(1, FLT_MANT_DIG - 1) / fmax((double)length, 1);
    if (!dtype_is_fp8(fp8.dtypes[0])) return in_f32;
    return fmin(in_f32,
                ldexp(1, FP8_FRACTION_BITS) / fmax((double)fp8_longest_run(&fp8, length), 1));
}

/* What else a kernel may put in a product's accumulator. */
typedef enum { WITH_AN_ADDEND = 1, WITH_OTHER_INDICES = 2 } Sharing;

/* By Node.id, for products: a set of Sharing. */
static const int *find_sharing(Arena *arena, const Graph *graph) {
    bool *has_product = NEW(arena, bool, graph->nodes.count); /* among its addends */
    int *shared = NEW(arena, int, graph->nodes.count);
    DimSet summed = 0, unrolled = 0;
    EACH (dim, graph->dims)
        if (dim->fixed >= 0 && dim->fixed <= MAX_UNROLLED) unrolled |= dim_bit(dim);
    EACH (node, graph->nodes) {
        has_product[node->id] = node->type == NODE_PRODUCT;
        if (is_addition(node)) {
            const bool left = has_product[node->args[0]->id],
                       right = has_product[node->args[1]->id];
            has_product[node->id] = left || right;
            if (left && right) shared[node->id] = WITH_AN_ADDEND;
        } else if (is_reduction(node, REDUCE_SUM)) {
            summed |= node->over;
            if (node->over & unrolled) shared[node->args[0]->id] |= WITH_OTHER_INDICES;
            has_product[node->id] = has_product[node->args[0]->id];
        }
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->type == NODE_PRODUCT && (batch_dims(node) & summed))
            shared[id] |= WITH_OTHER_INDICES;
        for (int i = 0; i < node->arity && is_addition(node); i++)
            shared[node->args[i]->id] |= shared[id];
    }
    return shared;
}

static bool loses_no_bit(const Problem *problem, const Product *product) {
    const OperandRows *a = product->operands[0], *b = product->operands[1];
    const double grain = a->grain * b->grain;
    return a->largest <= INT16_MAX * a->grain && b->largest <= INT16_MAX * b->grain &&
           grain >= FLT_MIN && grain <= ldexp(FLT_MAX, -FLT_MANT_DIG) &&
           a->largest * b->largest <= grain * largest_exact_term(problem, product->node);
}

/* ---- Setting up ---- */

static OperandRows *find_operand(Arena *arena, const Problem *problem, Products *products,
                                 const Node *load, const Dim *summed) {
    EACH (operand, products->operands)
        if (operand->load == load && operand->summed == summed) return operand;
    PUSH(arena, products->operands, operand_new(arena, problem, load, summed));
    return LAST(products->operands);
}

void add_products(Arena *arena, const Problem *problem, Products *products, int end) {
    const Graph *graph = problem->graph;
    if (!products->by_id)
        *products = (Products){NEW(arena, const Product *, graph->nodes.count), 0,
                               find_sharing(arena, graph)};
    const int *shared = products->sharing;
    for (; products->end < end; products->end++) {
        const Node *node = graph->nodes.items[products->end];
        if (node->type != NODE_PRODUCT) continue;
        Product *product = MAKE(arena, Product, node, problem->sizes.along[node->dim->index],
                                .fp8 = describe_fp8(graph, node));
        OperandRows **operands = product->operands;
        products->by_id[node->id] = product;
        for (int side = 0; side < 2; side++)
            if (side != chained_side(node))
                operands[side] =
                    find_operand(arena, problem, products, node->args[side], node->dim);
        if (chained_side(node) >= 0) {
            operand_decode(arena, operands[!chained_side(node)], false);
            continue;
        }
        if (!(shared[node->id] & WITH_OTHER_INDICES))
            product->fp8.grain = operands[0]->grain * operands[1]->grain;
        product->is_exact =
            is_integer(node->kind) || (!shared[node->id] && loses_no_bit(problem, product));
        for (int side = 0; side < 2 && !is_grouped_product(node); side++)
            operand_decode(arena, operands[side], product->is_exact);
    }
}

/* ---- Values ---- */

static Estimate exact_value(const Product *product, double total) {
    const Kind kind = product->node->kind;
    if (kind == KIND_INT) return estimate_exactly((int32_t)(uint32_t)(int64_t)total);
    return kind == KIND_LONG ? estimate_exactly(total) : estimate_exact_sum(total);
}

/* A NaN or an infinity that faces a sparse operand's zero is skipped, unless that zero is kept. */
static Estimate skipping_zeros(const Product *product, const float *rows[2], double *peak) {
    const int sparse = product->node->args[1]->tensor->sparse;
    Arena scratch = {0};
    float *masked = NEW(&scratch, float, product->operands[0]->pitch);
    for (int64_t k = 0; k < product->length; k++)
        masked[k] = rows[sparse][k] == 0 ? 0 : rows[!sparse][k];
    rows[!sparse] = masked;
    Estimate estimate = estimate_fp8_dot(rows[0], rows[1], product->length, &product->fp8, peak);
    estimate_allow(&estimate, NAN);
    arena_free(&scratch);
    return estimate;
}

static Estimate inexact_value(const Product *product, const float *a, const float *b,
                              double *peak) {
    if (!dtype_is_fp8(product->fp8.dtypes[0])) return estimate_dot(a, b, product->length, peak);
    const Estimate estimate = estimate_fp8_dot(a, b, product->length, &product->fp8, peak);
    if (!product->fp8.sparse || !isnan(estimate.truth)) return estimate;
    return skipping_zeros(product, (const float *[]){a, b}, peak);
}

static Addends as_addends(const Product *product, const Estimate *estimate, double peak) {
    const bool coarse = product->fp8.fast_accum && dtype_is_fp8(product->fp8.dtypes[0]);
    return (Addends){(double)product->length, fabs((double)estimate->truth),
                     peak +
                         DOT_GROUP * product->operands[0]->largest * product->operands[1]->largest,
                     coarse ? 1.0 / (1 << FP8_FRACTION_BITS) : FLT_EPSILON, product->fp8.grain};
}

Estimate product_value(const Product *product, const Point *const at[2], Addends *addends) {
    const OperandRows *left = product->operands[0], *right = product->operands[1];
    const void *a = operand_row(left, product->is_exact, at[0]);
    const void *b = operand_row(right, product->is_exact, at[1]);
    double peak = 0;
    const Estimate estimate = product->is_exact
                                  ? exact_value(product, (double)whole_dot(a, b, product->length) *
                                                             left->grain * right->grain)
                                  : inexact_value(product, a, b, &peak);
    *addends = as_addends(product, &estimate, peak);
    return estimate;
}

Estimate product_of_terms(const Product *whole, const float *a, const float *b, int64_t count,
                          Addends *addends) {
    Product product = *whole;
    product.length = count;
    double peak = 0, total = 0;
    for (int64_t i = 0; i < count; i++) total += (double)a[i] * b[i];
    const Estimate estimate =
        product.is_exact ? exact_value(&product, total) : inexact_value(&product, a, b, &peak);
    *addends = as_addends(&product, &estimate, peak);
    return estimate;
}

const float *product_row(const Product *product, int side, const Point *at) {
    return operand_row(product->operands[side], false, at);
}

double product_nanoseconds(const Product *product) {
    if (chained_side(product->node) >= 0) return 3 * (double)product->length;
    const double each = product->is_exact ? 0.05 : dtype_is_fp8(product->fp8.dtypes[0]) ? 3 : 0.5;
    return each * (double)product->length;
}
