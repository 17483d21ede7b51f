/* One element of a product, with the error that a tensor core may make in it. */
#ifndef EVAL_DOT_H
#define EVAL_DOT_H

#include "eval/estimate.h"

enum { DOT_GROUP = 16 };

/* Both rows are padded with zeros to whole groups. A float holds any operand exactly. Between
 * groups, no stretch of the terms sums to more than `peak`. */
Estimate estimate_dot(const float *a, const float *b, int64_t length, double *peak);

/* The same for whole numbers, which have no error. The sum of any 2^14 terms must fit an i32. */
int64_t whole_dot(const int16_t *a, const int16_t *b, int64_t length);

/* For terms that lose no bit. Which sign a zero has still depends on their order. */
static inline Estimate estimate_exact_sum(double total) {
    return (Estimate){total, total == 0 ? -0.0 : total, total == 0 ? 0 : total};
}

/* A tensor core takes a smaller factor to have this one's exponent. */
float least_normal(evt_dtype dtype);

/* A value seen as a sum, some of whose addends are products. */
typedef struct {
    double terms;     /* of those products together */
    double magnitude; /* the sum of the addends' absolute values */
    double peak;      /* that its accumulator may reach on the way */
    double place;     /* the least bit that is kept of a term, as a share of the accumulator */
    double grain;     /* a power of two that divides every term, or 0 */
} Addends;

Addends join_addends(Addends a, Addends b);

/* Widens the estimate of a + b for one accumulator, where the terms of either side are added to
 * the total of the other. */
void allow_one_accumulator(Estimate *sum, Addends a, Addends b);

#endif
