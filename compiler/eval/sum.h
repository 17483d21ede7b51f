/* Sums of estimates, with the error that any sensible order of additions may make. */
#ifndef EVAL_SUM_H
#define EVAL_SUM_H

#include "eval/estimate.h"

enum { MAX_TREE_DEPTH = 256 };

/* A zeroed one is empty. */
typedef struct {
    double terms, truth, low, high;
    bool may_be_nan;
    double gains, losses;            /* the most that the terms of each sign can come to */
    double magnitude, width;         /* of the terms' finite ends */
    double running, lowest, highest; /* the total of the finite low ends, and its extremes */
} FloatSum;

void float_sum_add(FloatSum *sum, const Estimate *term);

/* `looped` is how many terms a main loop may add one after another. */
Estimate float_sum_result(const FloatSum *sum, double looped);

typedef struct {
    uint64_t truth, low;
    Number width;
} IntSum;

void int_sum_add(IntSum *sum, const Estimate *term);
Estimate int_sum_result(const IntSum *sum, Kind kind);

#endif
