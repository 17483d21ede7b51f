/* Reduces estimates, one at a time, to all that a correct kernel may make of them. */
#ifndef EVAL_REDUCTION_H
#define EVAL_REDUCTION_H

#include "eval/estimate.h"
#include "eval/problem.h"

typedef struct Reducer Reducer;

/* For a NODE_REDUCE. It starts with no terms. */
Reducer *reducer_new(Arena *arena, const Problem *problem, const Node *node);

/* Terms come in the order of their indices. */
void reducer_add(Reducer *reducer, const Estimate *term);

/* The result, after which the reducer starts afresh. */
Estimate reducer_finish(Reducer *reducer);

#endif
