#include "eval/product.h"

#include "eval/dot.h"
#include "eval/fp8_dot.h"
#include "eval/operand.h"

#include <float.h>
#include <math.h>

struct Product {
    const Node *node;
    int64_t length;
    OperandRows *rows[2];
    Fp8Product fp8;
    float *masked; /* room for one row, if an operand is sparse */
};

Product *product_new(Arena *arena, const Problem *problem, const Node *node) {
    Product *product = MAKE(arena, Product, node, problem->sizes.along[node->dim->index],
                            .fp8.fast_accum = problem->graph->fast_accum);
    for (int side = 0; side < 2; side++) {
        product->rows[side] = operand_rows_new(arena, problem, node, side);
        product->fp8.dtypes[side] = node->args[side]->tensor->dtype;
        product->fp8.sparse |= node->args[side]->tensor->sparse;
    }
    if (product->fp8.sparse)
        product->masked = NEW(arena, float, round_up(product->length, FP8_SPARSE_STEP));
    return product;
}

/* A NaN or an infinity that faces a sparse operand's zero is skipped, unless that zero is kept. */
static Estimate skipping_zeros(Product *product, const float *rows[2]) {
    const int sparse = product->node->args[1]->tensor->sparse;
    for (int64_t k = 0; k < product->length; k++)
        product->masked[k] = rows[sparse][k] == 0 ? 0 : rows[!sparse][k];
    rows[!sparse] = product->masked;
    Estimate estimate = estimate_fp8_dot(rows[0], rows[1], product->length, &product->fp8);
    estimate_allow(&estimate, NAN);
    return estimate;
}

Estimate product_value(Product *product, const Point *at) {
    const float *rows[] = {operand_row(product->rows[0], at), operand_row(product->rows[1], at)};
    if (!dtype_is_fp8(product->fp8.dtypes[0]))
        return estimate_dot(rows[0], rows[1], product->length, product->node->kind);
    const Estimate estimate = estimate_fp8_dot(rows[0], rows[1], product->length, &product->fp8);
    return product->fp8.sparse && isnan(estimate.truth) ? skipping_zeros(product, rows) : estimate;
}

double product_terms(const Problem *problem, const Node *node) {
    const bool coarse = problem->graph->fast_accum && dtype_is_fp8(node->args[0]->tensor->dtype);
    return ldexp((double)problem->sizes.along[node->dim->index],
                 coarse ? FLT_MANT_DIG - 1 - FP8_FRACTION_BITS : 0);
}
