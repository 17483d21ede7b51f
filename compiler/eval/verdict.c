/* An element is telling if its estimate is narrow beside its value. An output is checked if those
 * outnumber the elements that would pass for almost any kernel. Zeros and masks count as neither.
 */
#include "eval/verdict.h"

#include <float.h>
#include <math.h>

/* An estimate is wide beyond this share of its value. That does not count against the output if it
 * is still this small beside the telling elements, as in the tail of a softmax. */
static const double WIDE = 0.25, NEGLIGIBLE = 1.0 / 64;

enum { LEAST_EXPONENT = FLT_MIN_EXP - FLT_MANT_DIG, EXPONENTS = FLT_MAX_EXP - LEAST_EXPONENT + 1 };

struct Jury {
    const Array *output;
    Verdict verdict;
    int64_t telling, not_finite;
    double magnitude;        /* of the telling elements together */
    int64_t wide[EXPONENTS]; /* by the exponent of their width */
    double widest;
    Witness of_width, of_not_finite;
};

Jury *jury_new(Arena *arena, const Array *output) {
    return MAKE(arena, Jury, output);
}

/* The truth counts too: where f32 cancels all of it, a kernel that computes nothing would pass. */
static double width_of(const Estimate *estimate) {
    if (estimate->only) return estimate->only->count - 1;
    const Number low = fminl(estimate->low, estimate->truth),
                 high = fmaxl(estimate->high, estimate->truth);
    return low < high ? (double)(high - low) : 0;
}

static void weigh(Jury *jury, const Point *at, const Estimate *expected) {
    const double magnitude = fabs((double)expected->truth), width = width_of(expected);
    if (isnan(magnitude) || (isinf(magnitude) && expected->faults > 0)) {
        if (jury->not_finite++ == 0) jury->of_not_finite = (Witness){*at, *expected};
    } else if (isinf(magnitude)) {
        return;
    } else if (width > WIDE * magnitude + 4 * FLT_MIN) { /* functions may flush what lies below */
        jury->wide[ilogb(fmin(width, FLT_MAX)) - LEAST_EXPONENT]++;
        if (width > jury->widest) jury->of_width = (Witness){*at, *expected};
        jury->widest = fmax(jury->widest, width);
    } else if (magnitude > 0 || jury->output->tensor->dtype == EVT_BOOL) {
        jury->telling++;
        jury->magnitude += magnitude;
    }
}

void jury_hear(Jury *jury, const Point *at, const Estimate *expected) {
    Verdict *verdict = &jury->verdict;
    const evt_dtype dtype = jury->output->tensor->dtype;
    const uint8_t *element = array_element(jury->output, at);
    const Number value = dtype_decode(dtype, element);
    const double difference = fabs((double)(value - expected->truth));
    if (isfinite(difference) && difference > verdict->largest_difference)
        verdict->largest_difference = difference;
    if (verdict->checked++ == 0) verdict->first = expected->truth;
    verdict->varies |= expected->truth != verdict->first;
    weigh(jury, at, expected);
    const bool malformed = dtype == EVT_BOOL && *element > 1; /* it would pass for true */
    if ((estimate_allows(expected, value) && !malformed) || verdict->wrong++ > 0) return;
    verdict->first_wrong = (Witness){*at, *expected};
}

static int64_t count_wide(const Jury *jury) {
    const double typical = jury->telling ? jury->magnitude / (double)jury->telling : 0;
    int64_t count = 0;
    for (int i = 0; i < EXPONENTS; i++)
        if (ldexp(2, i + LEAST_EXPONENT) > NEGLIGIBLE * typical) count += jury->wide[i];
    return count;
}

Verdict jury_verdict(const Jury *jury) {
    Verdict verdict = jury->verdict;
    const int64_t wide = count_wide(jury);
    if (wide + jury->not_finite <= jury->telling) return verdict;
    const bool too_wide = wide > jury->not_finite;
    verdict.doubt = too_wide ? DOUBT_TOO_WIDE : DOUBT_NOT_FINITE;
    verdict.doubtful = too_wide ? wide : jury->not_finite;
    verdict.in_doubt = too_wide ? jury->of_width : jury->of_not_finite;
    return verdict;
}
