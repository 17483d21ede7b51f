/* What the elements of one output come to, when each is held against its estimate. */
#ifndef EVAL_VERDICT_H
#define EVAL_VERDICT_H

#include "eval/array.h"
#include "eval/estimate.h"

/* Why an output counts as not checked, whatever it holds. */
typedef enum {
    DOUBT_NONE,
    DOUBT_TOO_LARGE,  /* the reference would take too long */
    DOUBT_NOT_FINITE, /* it is mostly NaN, or has overflowed */
    DOUBT_TOO_WIDE,   /* it mostly allows values far from the truth */
} Doubt;

typedef struct {
    Point at;
    Estimate expected;
} Witness;

typedef struct {
    int64_t checked, wrong; /* elements; fewer are checked than there are if that would take long */
    Witness first_wrong;
    double largest_difference; /* from the rounded truth, among finite values */
    bool varies;               /* if not, all should be `first` */
    Number first;

    Doubt doubt;
    int64_t doubtful; /* elements */
    Witness in_doubt;
    double seconds; /* that an output which is too large would take */

    /* Of all the elements, whatever their estimates. Only whoever runs the kernel can tell. */
    int64_t unwritten;
    Point first_unwritten;
} Verdict;

static inline bool verdict_passes(const Verdict *verdict) {
    return !verdict->wrong && !verdict->unwritten && verdict->doubt == DOUBT_NONE;
}

typedef struct Jury Jury;

Jury *jury_new(Arena *arena, const Array *output);
void jury_hear(Jury *jury, const Point *at, const Estimate *expected);
Verdict jury_verdict(const Jury *jury);

#endif
