/* Where the operands' values lie on a coarse enough grid, every partial sum fits the accumulator.
 * Such a product is exact in any order, and much quicker to work out, in whole numbers. */
#include "eval/product.h"

#include "eval/fp8_dot.h"
#include "eval/operand.h"

#include <float.h>
#include <math.h>

/* A sum along a name that is written out becomes a sum of products. */
enum { MAX_WRITTEN_OUT = 16 };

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
    const int64_t length = problem->sizes.along[node->dim->index];
    const double in_f32 = ldexp(1, FLT_MANT_DIG - 1) / fmax((double)length, 1);
    if (!dtype_is_fp8(fp8.dtypes[0])) return in_f32;
    return fmin(in_f32,
                ldexp(1, FP8_FRACTION_BITS) / fmax((double)fp8_longest_run(&fp8, length), 1));
}

static bool is_addition(const Node *node) {
    return is_operation(node, OP_ADD) || is_operation(node, OP_SUB);
}

/* What else a kernel may put in a product's accumulator. */
typedef enum { WITH_AN_ADDEND = 1, WITH_OTHER_INDICES = 2 } Sharing;

/* By Node.id, for products: a set of Sharing. */
static const int *find_sharing(Arena *arena, const Graph *graph) {
    bool *has_product = NEW(arena, bool, graph->nodes.count); /* among its addends */
    int *shared = NEW(arena, int, graph->nodes.count);
    DimSet summed = 0, written_out = 0;
    EACH (dim, graph->dims)
        if (dim->fixed >= 0 && dim->fixed <= MAX_WRITTEN_OUT) written_out |= dim_bit(dim);
    EACH (node, graph->nodes) {
        has_product[node->id] = node->type == NODE_PRODUCT;
        if (is_addition(node)) {
            const bool left = has_product[node->args[0]->id],
                       right = has_product[node->args[1]->id];
            has_product[node->id] = left || right;
            if (left && right) shared[node->id] = WITH_AN_ADDEND;
        } else if (node->type == NODE_REDUCE && node->reduction == REDUCE_SUM) {
            summed |= node->over;
            if (node->over & written_out) shared[node->args[0]->id] |= WITH_OTHER_INDICES;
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

typedef VEC(OperandRows *) KnownOperands;

static OperandRows *find_operand(Arena *arena, const Problem *problem, KnownOperands *known,
                                 const Node *load, const Dim *summed) {
    EACH (operand, *known)
        if (operand->load == load && operand->summed == summed) return operand;
    PUSH(arena, *known, operand_new(arena, problem, load, summed));
    return LAST(*known);
}

const Product **products_new(Arena *arena, const Problem *problem) {
    const Graph *graph = problem->graph;
    const Product **products = NEW(arena, const Product *, graph->nodes.count);
    const int *shared = find_sharing(arena, graph);
    KnownOperands known = {0};
    EACH (node, graph->nodes) {
        if (node->type != NODE_PRODUCT) continue;
        Product *product = MAKE(arena, Product, node, problem->sizes.along[node->dim->index],
                                .fp8 = describe_fp8(graph, node));
        OperandRows **operands = product->operands;
        for (int side = 0; side < 2; side++)
            operands[side] = find_operand(arena, problem, &known, node->args[side], node->dim);
        if (!(shared[node->id] & WITH_OTHER_INDICES))
            product->fp8.grain = operands[0]->grain * operands[1]->grain;
        product->is_exact =
            is_integer(node->kind) || (!shared[node->id] && loses_no_bit(problem, product));
        for (int side = 0; side < 2; side++)
            operand_decode(arena, operands[side], product->is_exact);
        products[node->id] = product;
    }
    return products;
}

/* ---- Values ---- */

static Estimate exact_value(const Product *product, const int16_t *a, const int16_t *b) {
    const double grain = product->operands[0]->grain * product->operands[1]->grain;
    const double total = (double)whole_dot(a, b, product->length) * grain;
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

Estimate product_value(const Product *product, const Point *at, Addends *addends) {
    const OperandRows *left = product->operands[0], *right = product->operands[1];
    const void *a = operand_row(left, product->is_exact, at);
    const void *b = operand_row(right, product->is_exact, at);
    double peak = 0;
    const Estimate estimate =
        product->is_exact ? exact_value(product, a, b) : inexact_value(product, a, b, &peak);
    const bool coarse = product->fp8.fast_accum && dtype_is_fp8(product->fp8.dtypes[0]);
    *addends = (Addends){(double)product->length, fabs((double)estimate.truth),
                         peak + DOT_GROUP * left->largest * right->largest,
                         coarse ? 1.0 / (1 << FP8_FRACTION_BITS) : FLT_EPSILON, product->fp8.grain};
    return estimate;
}

double product_nanoseconds(const Product *product) {
    const double each = product->is_exact ? 0.05 : dtype_is_fp8(product->fp8.dtypes[0]) ? 3 : 0.5;
    return each * (double)product->length;
}
