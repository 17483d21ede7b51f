/* Interval arithmetic that follows the language's rules for numbers. A fixed tolerance would be
 * too tight where a near-tie flips a comparison, and too loose to notice a wrong rounding. */
#ifndef EVAL_ESTIMATE_H
#define EVAL_ESTIMATE_H

#include "graph/tensor.h"

/* One value: the truth, and everything that a correct kernel may compute in its place. */
typedef struct {
    double truth;     /* in float64, rounded only where the program says so */
    double low, high; /* low > high if it can only be NaN */
    bool may_be_nan;
} Estimate;

Estimate estimate_exactly(double value);

/* Widens the estimate to take in `value`. */
void estimate_allow(Estimate *estimate, double value);

bool estimate_allows(const Estimate *estimate, double value);

Estimate estimate_op(Op op, Kind operand_kind, const Estimate args[MAX_ARITY], bool fast_math);

Estimate estimate_round(evt_dtype dtype, const Estimate *estimate);

#endif
