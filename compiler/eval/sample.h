/* Which elements to check when there are too many. */
#ifndef EVAL_SAMPLE_H
#define EVAL_SAMPLE_H

#include "eval/problem.h"

/* Points over `outer` and `inner` together, in order, with the inner dimensions the faster. */
typedef struct {
    DimSet outer, inner;
    const Point *sizes;
    int64_t count;
    const uint64_t *numbers; /* or NULL for all */
} Sample;

Sample whole_sample(DimSet outer, DimSet inner, const Point *sizes);

/* Moves `at` to the sample's point with this index. */
void move_to_sampled(const Sample *sample, int64_t index, Point *at);

/* How many points the smallest sample of the store's output has, at most. */
double least_sample(const Problem *problem, const Node *store);

/* About `count` of the output's points, and never fewer than that. They take in both ends of every
 * row and every column, and are otherwise a seeded random choice with as many in each. */
Sample choose_sample(Arena *arena, const Problem *problem, const Node *store, double count);

#endif
