/* Holds a kernel's outputs against the reference. */
#ifndef EVAL_COMPARE_H
#define EVAL_COMPARE_H

#include "eval/reference.h"

typedef struct {
    int64_t checked, wrong; /* elements; fewer are checked than there are if that would take long */
    double largest_difference; /* from the rounded truth, among finite values */
    bool too_large;            /* even a few elements would take too long, so none was checked */

    /* The first wrong element. */
    Point at;
    Estimate expected;
} Verdict;

/* By Tensor.index; only the outputs' are filled in. */
const Verdict *compare_outputs(Arena *arena, const Problem *problem);

/* What a smaller sample of the outputs should be: worked out once, for checking many kernels. */
typedef struct AnswerKey AnswerKey;

const AnswerKey *answer_key_new(Arena *arena, const Problem *problem);

/* For whatever the problem's outputs now hold. */
const Verdict *compare_with_key(Arena *arena, const AnswerKey *key);

#endif
