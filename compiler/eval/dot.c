/* A tensor core adds a group of exact products to its f32 accumulator at once, and truncates each
 * to the last place of the largest. So a term can lose one unit in the last place of either the
 * running sum or its own group. The textbook bound takes the sum of all magnitudes for the running
 * sum. That is sqrt(K) times too wide on random data, and would hide a missing term. */
#include "eval/dot.h"

#include <float.h>
#include <math.h>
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

static Sum sum_products(const float *a, const float *b, int64_t length) {
    Sum sum = {0};
    for (int64_t k = 0; k < length; k += DOT_GROUP) add_group(&sum, a + k, b + k);
    return sum;
}

Estimate estimate_dot(const float *a, const float *b, int64_t length, double *peak) {
    const Sum sum = sum_products(a, b, length);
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
