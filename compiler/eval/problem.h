/* A kernel together with sizes and data. */
#ifndef EVAL_PROBLEM_H
#define EVAL_PROBLEM_H

#include "eval/array.h"

typedef struct {
    const Graph *graph;
    Point sizes;
    Array *arrays;           /* by Tensor.index, scalars included */
    bool drawn[MAX_TENSORS]; /* likewise: the input is random */
} Problem;

/* Every tensor holds poison. */
Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes);

/* Of all the products. */
double problem_multiply_adds(const Problem *problem);

#endif
