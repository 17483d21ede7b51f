/* A tensor core adds a group of exact products to its f32 accumulator at once, and truncates each
 * to the last place of the largest. So a term can lose one unit in the last place of either the
 * running sum or its own group. The textbook bound takes the sum of all magnitudes for the running
 * sum. That is sqrt(K) times too wide on random data, and would hide a missing term. */
#include "eval/dot.h"

#include <float.h>
#include <math.h>

enum { LANES = 4 };

typedef struct {
    double total;
    double magnitude;       /* the sum of the terms' absolute values */
    double lowest, highest; /* of the running total: no stretch sums to more than their gap */
} Sum;

/* Separate lanes let the compiler use vector instructions. */
static void add_group(Sum *sum, const float *a, const float *b) {
    double total[LANES] = {0}, magnitude[LANES] = {0};
    for (int i = 0; i < DOT_GROUP; i += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            const double term = (double)a[i + lane] * b[i + lane];
            total[lane] += term;
            magnitude[lane] += fabs(term);
        }
    }
    sum->total += (total[0] + total[2]) + (total[1] + total[3]);
    sum->magnitude += (magnitude[0] + magnitude[2]) + (magnitude[1] + magnitude[3]);
    sum->lowest = sum->total < sum->lowest ? sum->total : sum->lowest;
    sum->highest = sum->total > sum->highest ? sum->total : sum->highest;
}

static Sum sum_products(const float *a, const float *b, int64_t length) {
    Sum sum = {0};
    for (int64_t k = 0; k < length; k += DOT_GROUP) add_group(&sum, a + k, b + k);
    return sum;
}

Estimate estimate_dot(const float *a, const float *b, int64_t length, Kind kind) {
    const Sum sum = sum_products(a, b, length);
    if (kind == KIND_INT) return estimate_exactly((int32_t)(uint32_t)(int64_t)sum.total);
    Estimate estimate = estimate_exactly(sum.total);
    if (kind == KIND_LONG || !isfinite(sum.total)) return estimate;

    const double terms = (double)length, gap = sum.highest - sum.lowest;
    const double underflow = sum.magnitude > 0 ? terms * FLT_MIN : 0;
    const double error = FLT_EPSILON * (terms * gap + DOT_GROUP * sum.magnitude) + underflow;
    estimate_allow(&estimate, -(error - sum.total)); /* written so, zero gets both signs */
    estimate_allow(&estimate, sum.total + error);

    /* The positive terms alone may overflow, or the negative ones, or both. */
    const double safe = FLT_MAX / (1 + terms * FLT_EPSILON);
    const bool up = (sum.magnitude + sum.total) / 2 > safe;
    const bool down = (sum.magnitude - sum.total) / 2 > safe;
    if (up) estimate_allow(&estimate, INFINITY);
    if (down) estimate_allow(&estimate, -INFINITY);
    if (up && down) estimate_allow(&estimate, NAN);
    return estimate;
}

void allow_one_accumulator(Estimate *sum, Addends a, Addends b) {
    const double error = FLT_EPSILON * (a.terms * b.magnitude + b.terms * a.magnitude);
    if (a.terms == 0 || b.terms == 0 || !isfinite(error)) return;
    sum->low -= error;
    sum->high += error;
}
