/* A tensor core lines up one step's products and its accumulator at the largest exponent among
 * them, and cuts each off, towards zero, 13 bits below that. Charging every term a whole unit would
 * pass a kernel that never moves its sums to f32. But a product has only 8 bits, so it often loses
 * nothing: each is charged just the bits that it has below the coarsest unit that may apply. */
#include "eval/fp8_dot.h"

#include "eval/dot.h"

#include <float.h>
#include <math.h>

/* The most steps between two moves to f32: 128 terms, or 512 when sparse. */
enum { DENSE_STEPS = 4, SPARSE_STEPS = 8 };

typedef struct {
    double low, high;
} Range;

/* Where a step began. The kernel may have cleared its accumulator at any recent one. */
typedef struct {
    double total, error;
} Start;

typedef struct {
    int step, window;
    bool fast_accum;
    float least_normal[2];
    double grain;
    int64_t steps;
    double total, lost, gained; /* the truth, and how far below and above it the sum may be */
    Start recent[SPARSE_STEPS];
    Range ever; /* of the total at every start */
} Progress;

static void include(Range *range, double value) {
    if (value < range->low) range->low = value;
    if (value > range->high) range->high = value;
}

/* The largest magnitude that the accumulator may have, while the total stays within `totals`. */
static double accumulator_bound(const Progress *p, Range totals) {
    Range starts = p->ever;
    double earlier_error = 0;
    if (!p->fast_accum && p->steps >= p->window) {
        starts = (Range){INFINITY, -INFINITY};
        for (int i = 0; i < p->window; i++) include(&starts, p->recent[i].total);
        earlier_error = p->recent[(p->steps + 1) % p->window].error;
    }
    const double drift = p->lost + p->gained - earlier_error, this_step = 1.01;
    return this_step * (fmax(totals.high - starts.low, starts.high - totals.low) + drift);
}

/* A subnormal factor counts with the exponent of the least normal number. */
static float nominal(float value, float least_normal) {
    return value == 0 ? 0 : fabsf(value) > least_normal ? fabsf(value) : least_normal;
}

/* Adds a step to the total, and returns the largest magnitude that the tensor core may meet. */
static double add_step(Progress *p, const float *a, const float *b) {
    p->recent[p->steps % p->window] = (Start){p->total, p->lost + p->gained};
    include(&p->ever, p->total);
    Range totals = {p->total, p->total};
    float largest = 0;
    for (int k = 0; k < p->step; k++) {
        const float term = nominal(a[k], p->least_normal[0]) * nominal(b[k], p->least_normal[1]);
        largest = term > largest ? term : largest;
        p->total += a[k] * b[k];
        if ((k + 1) % DOT_GROUP == 0) include(&totals, p->total); /* Ada takes 16 at a time */
    }
    return fmax(largest, accumulator_bound(p, totals));
}

static void charge_step(Progress *p, const float *a, const float *b, double largest) {
    if (largest == 0) return;
    const float unit = ldexpf(1, ilogb(largest) - FP8_FRACTION_BITS), per_unit = 1 / unit;
    if (unit < p->grain) return; /* no bit lies that low */
    float net = 0, gross = 0;
    for (int k = 0; k < p->step; k++) {
        const float units = a[k] * b[k] * per_unit, cut = units - (float)(int32_t)units;
        net += cut;
        gross += fabsf(cut);
    }
    /* The accumulator is cut too, on its way in and on its way out. */
    p->lost += unit * ((gross + net) / 2 + 2);
    p->gained += unit * ((gross - net) / 2 + 2);
}

int64_t fp8_longest_run(const Fp8Product *product, int64_t length) {
    const int window = product->sparse ? FP8_SPARSE_STEP * SPARSE_STEPS : FP8_STEP * DENSE_STEPS;
    return (product->fast_accum || length < window ? length : window) / (product->sparse ? 2 : 1);
}

Estimate estimate_fp8_dot(const float *a, const float *b, int64_t length, const Fp8Product *product,
                          double *peak) {
    Estimate estimate = estimate_dot(a, b, length, peak);
    if (!isfinite(estimate.truth)) return estimate;
    Progress p = {product->sparse ? FP8_SPARSE_STEP : FP8_STEP,
                  product->sparse ? SPARSE_STEPS : DENSE_STEPS,
                  product->fast_accum,
                  {least_normal(product->dtypes[0]), least_normal(product->dtypes[1])},
                  product->grain};
    for (int64_t k = 0; k < length; k += p.step, p.steps++)
        charge_step(&p, a + k, b + k, add_step(&p, a + k, b + k));
    if (p.lost == 0 && 4 * FLT_EPSILON * *peak < p.grain) return estimate_exact_sum(p.total);
    estimate.low -= p.lost;
    estimate.high += p.gained;
    return estimate;
}
