/* A chained product's operand never leaves the registers, so no check can take it as it was. Each
 * of its elements is known only within a range, and the product within the sum of those. */
#include "eval/reference.h"

#include <float.h>
#include <math.h>

/* The latest row of the operand. */
typedef struct Terms {
    bool is_known;
    uint64_t row;
    float *rounded, *partners; /* the truth, and room for the other operand's row */
    double *low, *high;
    bool may_be_nan, has_infinity;
} Terms;

int chained_side(const Node *product) {
    for (int side = 0; side < 2 && product->type == NODE_PRODUCT; side++)
        if (product->args[side]->tensor->stays_on_chip) return side;
    return -1;
}

/* A factor that comes from a reduction may be applied after the product. The rounding is then that
 * of some multiple, and may be anything up to half a unit in the last place. */
static void allow_any_rounding(Terms *terms, int64_t length, evt_dtype dtype) {
    const evt_dtype_info *info = evt_dtype_describe(dtype);
    const double share = ldexp(1, info->exponent_bits - info->bits);
    double largest = 1;
    for (int64_t i = 0; i < length; i++) largest = fmax(largest, fabs((double)terms->rounded[i]));
    for (int64_t i = 0; i < length; i++) {
        const double low = terms->low[i], high = terms->high[i];
        const double least = terms->rounded[i] == 0 && high - low < 4 * FLT_MIN
                                 ? 0
                                 : share * least_normal(dtype) * largest;
        terms->low[i] -= fmax(share * fabs(low), least);
        terms->high[i] += fmax(share * fabs(high), least);
    }
}

static Terms *terms_at(Reference *reference, const Node *product, const Point *at) {
    const Problem *problem = reference->problem;
    const Node *load = product->args[chained_side(product)];
    const uint64_t row = point_number(load->dims & ~dim_bit(product->dim), &problem->sizes, at);
    const int64_t length = problem->sizes.along[product->dim->index];
    if (!reference->terms)
        reference->terms = NEW(reference->arena, Terms, problem->graph->nodes.count);
    Terms *terms = &reference->terms[product->id];
    if (terms->is_known && terms->row == row) return terms;
    if (!terms->is_known) {
        terms->rounded = NEW(reference->arena, float, length + DOT_GROUP);
        terms->partners = NEW(reference->arena, float, length + DOT_GROUP);
        terms->low = NEW(reference->arena, double, length + 1);
        terms->high = NEW(reference->arena, double, length + 1);
    }
    *terms = (Terms){true, row, terms->rounded, terms->partners, terms->low, terms->high};
    const Node *value = store_for(problem->graph, load)->args[0];
    Point term = *at;
    for (int64_t i = 0; i < length; i++) {
        term.along[product->dim->index] = i;
        const Estimate exact = reference_value(reference, value, &term);
        const Estimate rounded = estimate_round(load->tensor->dtype, &exact);
        const Estimate *range =
            value->has_reduction && isfinite(rounded.high - rounded.low) ? &exact : &rounded;
        terms->rounded[i] = (float)rounded.truth;
        const bool is_hidden = exact.truth == 0 && range->high - range->low < 4 * FLT_MIN;
        terms->low[i] = is_hidden ? 0 : (double)range->low;
        terms->high[i] = is_hidden ? 0 : (double)range->high;
        terms->may_be_nan |= range->may_be_nan;
        terms->has_infinity |= value->has_reduction && isinf(exact.truth);
    }
    if (value->has_reduction) allow_any_rounding(terms, length, load->tensor->dtype);
    return terms;
}

/* Against partners that were drawn at random, the roundings are all but sure to cancel in part. The
 * worst case would hide a missing term of a long sum. */
static double likely_error(double squares, double peak, double largest_share) {
    enum { DEVIATIONS = 6 };
    return DEVIATIONS * sqrt(squares) + largest_share * peak;
}

Estimate chained_value(Reference *reference, const Node *product, const Point *const at[2],
                       Addends *addends) {
    const Problem *problem = reference->problem;
    const int side = chained_side(product);
    const Tensor *partner = product->args[!side]->tensor;
    const int64_t length = problem->sizes.along[product->dim->index];
    const Terms *terms = terms_at(reference, product, at[side]);
    const float *partners = product_row(reference->products->by_id[product->id], !side, at[!side]);
    double peak, centre = 0, radius = 0, squares = 0;
    Estimate result = estimate_dot(terms->rounded, partners, length, &peak);
    const Number truth = result.truth;
    if (!isfinite(truth)) { /* a K block that is skipped has no 0 times NaN or an infinity */
        for (int64_t i = 0; i < length; i++)
            terms->partners[i] = terms->rounded[i] == 0 ? 0 : partners[i];
        result = estimate_dot(terms->rounded, partners = terms->partners, length, &peak);
    }
    for (int64_t i = 0; i < length; i++) {
        const double error = (terms->high[i] - terms->low[i]) / 2 * fabs((double)partners[i]);
        centre += (terms->high[i] + terms->low[i]) / 2 * partners[i];
        radius += error;
        squares += error * error;
    }
    if (partner->use != EVT_WORKSPACE && problem->drawn[partner->index])
        radius = fmin(radius, likely_error(squares, peak, 0x1p-7));
    radius += (double)(result.high - result.low);
    if (isfinite(result.truth)) {
        estimate_allow(&result, isfinite(radius) ? centre - radius : -INFINITY);
        estimate_allow(&result, isfinite(radius) ? centre + radius : INFINITY);
    }
    /* An infinite factor is applied once, so its terms' signs cannot make a NaN. */
    for (int sign = -1; sign <= 1 && terms->has_infinity; sign += 2)
        estimate_allow(&result, sign * INFINITY);
    if (terms->may_be_nan || !isfinite(truth) || !isfinite(radius)) estimate_allow(&result, NAN);
    estimate_allow(&result, result.truth = truth);
    *addends =
        (Addends){(double)length, fabs((double)truth), peak + fabs((double)truth), FLT_EPSILON};
    return result;
}
