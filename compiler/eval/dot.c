/* One element of a product, with the error that a tensor core may make in it. */
#include "eval/estimate.h"

#include <float.h>
#include <math.h>

/* A tensor core adds a group of exact products to its f32 accumulator at once, and truncates each
 * to the last place of the largest. So a term can lose one unit in the last place of either the
 * running sum or its own group. The textbook bound takes the sum of all magnitudes for the running
 * sum. That is sqrt(K) times too wide on random data, and would hide a missing term. */

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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

Estimate estimate_dot(const float *a, const float *b, int64_t length, double *peak) {
    Sum sum = {0};
    for (int64_t k = 0; k < length; k += DOT_GROUP) add_group(&sum, a + k, b + k);
    *peak = sum.highest - sum.lowest;
    Estimate estimate = estimate_exactly(sum.total);
    if (!isfinite(sum.total)) return estimate;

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

/* The reference spends most of its time here, and gcc does not find these instructions at -O2. */
#ifdef __SSE2__
static __m128i add_eight(__m128i sums, const int16_t *a, const int16_t *b) {
    return _mm_add_epi32(sums, _mm_madd_epi16(_mm_loadu_si128((const __m128i *)a),
                                              _mm_loadu_si128((const __m128i *)b)));
}

static int32_t sum_stretch(const int16_t *a, const int16_t *b, int64_t length) {
    __m128i sums[2] = {_mm_setzero_si128(), _mm_setzero_si128()};
    for (int64_t k = 0; k < length; k += DOT_GROUP) {
        sums[0] = add_eight(sums[0], a + k, b + k);
        sums[1] = add_eight(sums[1], a + k + DOT_GROUP / 2, b + k + DOT_GROUP / 2);
    }
    int32_t lanes[2 * LANES], total = 0;
    memcpy(lanes, sums, sizeof lanes);
    for (int i = 0; i < COUNT(lanes); i++) total += lanes[i];
    return total;
}
#else
static int32_t sum_stretch(const int16_t *a, const int16_t *b, int64_t length) {
    int32_t total = 0;
    for (int64_t k = 0; k < length; k++) total += a[k] * b[k];
    return total;
}
#endif

int64_t whole_dot(const int16_t *a, const int16_t *b, int64_t length) {
    enum { STRETCH = 1 << 14 };
    int64_t total = 0;
    for (int64_t k = 0; k < length; k += STRETCH)
        total += sum_stretch(a + k, b + k, length - k < STRETCH ? length - k : STRETCH);
    return total;
}

float least_normal(evt_dtype dtype) {
    return ldexpf(1, 2 - (1 << (evt_dtype_describe(dtype)->exponent_bits - 1)));
}

Addends join_addends(Addends a, Addends b) {
    return (Addends){a.terms + b.terms, a.magnitude + b.magnitude, a.peak + b.peak,
                     fmax(a.place, b.place), fmin(a.grain, b.grain)};
}

/* The total loses its low bits once for each power of two that it passes. Each term may lose some
 * too, unless it has none so low. */
static double loss_when_added(Addends terms, Addends total) {
    const double unit = terms.place * (terms.peak + total.peak);
    return 2 * unit + (2 * unit < terms.grain ? 0 : terms.terms * terms.place * total.magnitude);
}

void allow_one_accumulator(Estimate *sum, Addends a, Addends b) {
    if (a.terms == 0 || b.terms == 0) return;
    const double error = loss_when_added(a, b) + loss_when_added(b, a);
    if (!isfinite(error)) return;
    sum->low -= error;
    sum->high += error;
}

/* ---- FP8 ---- */

/* A tensor core lines up one step's products and its accumulator at the largest exponent among
 * them, and cuts each off, towards zero, 13 bits below that. Charging every term a whole unit would
 * pass a kernel that never moves its sums to f32. But a product has only 8 bits, so it often loses
 * nothing: each is charged just the bits that it has below the coarsest unit that may apply. */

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
