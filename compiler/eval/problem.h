/* A kernel together with sizes and data. */
#ifndef EVAL_PROBLEM_H
#define EVAL_PROBLEM_H

#include "eval/array.h"
#include "graph/graph.h"

typedef struct {
    const Graph *graph;
    Point sizes;
    Array *arrays; /* by Tensor.index, scalars included */
} Problem;

/* The inputs hold random values, the same ones every time, and the outputs hold poison.
 * Products are of order 1: float operands are scaled for that, while integer ones fill their range
 * and their scale is small. Integers that are compared with an index fall within its range. */
Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes);

/* Of all the products. */
double problem_multiply_adds(const Problem *problem);

#endif
