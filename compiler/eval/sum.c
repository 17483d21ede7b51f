/* An f32 addition loses at most half a unit in the last place of its result. The textbook bound
 * charges each of the n additions for the sum of all magnitudes, which soon hides a missing term.
 * But a kernel adds in f32 only in a tree of modest depth, and in a main loop. That follows the
 * indices, so none of its partial sums exceeds the range of the running total. */
#include "eval/sum.h"

#include <float.h>
#include <math.h>

static double finite_part(double value) {
    return isfinite(value) ? value : 0;
}

void float_sum_add(FloatSum *sum, const Estimate *term) {
    sum->terms++;
    sum->truth += term->truth;
    sum->low += term->low;
    sum->high += term->high;
    sum->may_be_nan |= term->may_be_nan;
    sum->gains += fmax(term->high, 0);
    sum->losses -= fmin(term->low, 0);
    sum->magnitude += fmax(fabs(finite_part(term->low)), fabs(finite_part(term->high)));
    sum->width += fabs(finite_part(term->high) - finite_part(term->low));
    sum->running += finite_part(term->low);
    sum->lowest = fmin(sum->lowest, sum->running);
    sum->highest = fmax(sum->highest, sum->running);
}

static double rounding_error(const FloatSum *sum, double looped) {
    const double additions = fmax(sum->terms - 1, 0), gap = sum->highest - sum->lowest + sum->width;
    const double depth = fmin(additions, MAX_TREE_DEPTH + looped);
    return FLT_EPSILON / 2 *
           fmin(depth * sum->magnitude, additions * gap + MAX_TREE_DEPTH * sum->magnitude);
}

Estimate float_sum_result(const FloatSum *sum, double looped) {
    const double error = rounding_error(sum, looped);
    /* An end is NaN where one term is certain to be infinite, and another may be its opposite. */
    Estimate result = {.truth = sum->truth,
                       .low = isnan(sum->low) ? INFINITY : -(error - sum->low), /* 0 becomes -0 */
                       .high = isnan(sum->high) ? -INFINITY : sum->high + error,
                       .may_be_nan = sum->may_be_nan};
    const bool up = sum->gains + error > FLT_MAX, down = sum->losses + error > FLT_MAX;
    if (up && down) estimate_allow(&result, NAN);
    if (up && result.high > -INFINITY) estimate_allow(&result, INFINITY);
    if (down && result.low < INFINITY) estimate_allow(&result, -INFINITY);
    return result;
}

void int_sum_add(IntSum *sum, const Estimate *term) {
    sum->truth += (uint64_t)(int64_t)term->truth;
    sum->low += (uint64_t)(int64_t)term->low;
    sum->width += term->high - term->low;
}

static Number wrapped(Kind kind, uint64_t bits) {
    return kind == KIND_LONG ? (int64_t)bits : (int32_t)bits;
}

Estimate int_sum_result(const IntSum *sum, Kind kind) {
    const Estimate anything = estimate_anything(kind, wrapped(kind, sum->truth));
    const Number low = wrapped(kind, sum->low), high = low + sum->width;
    return high > anything.high ? anything : (Estimate){anything.truth, low, high};
}
