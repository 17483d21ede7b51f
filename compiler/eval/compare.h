/* Holds a kernel's outputs against the reference. */
#ifndef EVAL_COMPARE_H
#define EVAL_COMPARE_H

#include "eval/problem.h"
#include "eval/verdict.h"

/* What the outputs should be. As much as is practical is worked out once, for many kernels. */
typedef struct AnswerKey AnswerKey;

typedef enum {
    CHECK_SAMPLE, /* of a large output; one whose sample would take too long is left in doubt */
    CHECK_FULL,
    CHECK_NONE,
} Coverage;

AnswerKey *answer_key_new(Arena *arena, const Problem *problem, Coverage coverage);

/* For whatever the problem's outputs now hold. By Tensor.index; only the outputs' are filled in. */
Verdict *compare_with_key(Arena *arena, AnswerKey *key);

#endif
