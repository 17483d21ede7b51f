/* Interval arithmetic that follows the language's rules for numbers. A fixed tolerance would be
 * too tight where a near-tie flips a comparison, and too loose to notice a wrong rounding. */
#ifndef EVAL_ESTIMATE_H
#define EVAL_ESTIMATE_H

#include "graph/tensor.h"

typedef struct {
    const Number *values;
    int count;
} Choices;

/* One value: the truth, and everything that a correct kernel may compute in its place. */
typedef struct {
    Number truth;     /* in float64, rounded only where the program says so */
    Number low, high; /* low > high if it can only be NaN */
    bool may_be_nan;
    float faults;        /* how many steps on the way overflowed or made a NaN, on average */
    const Choices *only; /* unless NULL, the rest of the range is ruled out, as for an argmax */
} Estimate;

Estimate estimate_exactly(Number value);

/* Widens the estimate to take in `value`. */
void estimate_allow(Estimate *estimate, Number value);

bool estimate_allows(const Estimate *estimate, Number value);

/* How far an inexact function may stray from `value`. */
double estimate_function_error(double value, bool fast_math);

/* For integers of which nothing is known but their truth. */
Estimate estimate_anything(Kind kind, Number truth);

typedef enum { STRICT = 0, FAST_MATH = 1, MAY_STAY_UNROUNDED = 2 } Latitude; /* a set of bits */

Estimate estimate_op(Op op, Kind operand_kind, const Estimate args[MAX_ARITY], Latitude latitude);

Estimate estimate_round(evt_dtype dtype, const Estimate *estimate);

#endif
