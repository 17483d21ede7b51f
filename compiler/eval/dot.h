/* One element of a product, with the error that a tensor core may make in it. */
#ifndef EVAL_DOT_H
#define EVAL_DOT_H

#include "eval/estimate.h"

enum { DOT_GROUP = 16 };

/* Both rows are padded with zeros to whole groups. A float holds any operand exactly. */
Estimate estimate_dot(const float *a, const float *b, int64_t length, Kind kind);

/* A value seen as a sum, some of whose addends are products. */
typedef struct {
    double terms;     /* of those products together */
    double magnitude; /* the sum of the addends' absolute values */
} Addends;

/* Widens the estimate of a + b for one accumulator, where the terms of either side are added to
 * the total of the other. */
void allow_one_accumulator(Estimate *sum, Addends a, Addends b);

#endif
