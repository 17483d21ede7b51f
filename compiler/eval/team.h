/* The reference at work on all cores. Its results do not depend on how many there are. */
#ifndef EVAL_TEAM_H
#define EVAL_TEAM_H

#include "eval/parallel.h"
#include "eval/reference.h"
#include "eval/sample.h"

typedef struct {
    Reference leader;
    Reference workers[MAX_WORKERS];
    Arena arenas[MAX_WORKERS]; /* theirs, emptied into the leader's after each batch */
} Team;

Team *team_new(Arena *arena, const Problem *problem);

/* Works out, and keeps, the reductions that these stores will need most at `count` points. */
void team_prepare(Team *team, Nodes stores, double count);

/* Some of a sample's points. */
typedef struct {
    const Sample *sample;
    int64_t first, count;
} Batch;

/* At most `length` of them. */
static inline Batch batch_from(const Sample *sample, int64_t first, int64_t length) {
    return (Batch){sample, first, sample->count - first < length ? sample->count - first : length};
}

/* Gives `values`, for each point in turn, one for each root. */
void team_evaluate(Team *team, Nodes roots, Batch batch, Estimate *values);

/* How many points to take at once. */
int64_t batch_length(const Sample *sample, Nodes roots);

/* Fills the problem's outputs with the truth, rounded to their dtypes. */
void reference_run(Arena *arena, const Problem *problem);

#endif
