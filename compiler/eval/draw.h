/* Random values for an input, the same ones every time. */
#ifndef EVAL_DRAW_H
#define EVAL_DRAW_H

#include "eval/problem.h"

/* How the values depart from the usual ones. A zeroed one changes nothing. */
typedef struct {
    int sign;     /* 1 or -1 if all have that sign, and keep away from 0 */
    int exponent; /* they are scaled by this power of two */
    bool harsh; /* extremes and exact zeros are common, as they are somewhere in a large problem */
    int seed;
    bool lifelike; /* float operands are normal, with all their bits, and so not exact */
} Style;

/* Fills the array. Products are of order 1: float operands are scaled for that, while integer ones
 * fill their range and their scale is small. Integers that are compared with an index fall within
 * its range. */
void draw_input(const Problem *problem, const Array *array, Style style);

#endif
