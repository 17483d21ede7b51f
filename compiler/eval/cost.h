/* How much work the reference has with some outputs. */
#ifndef EVAL_COST_H
#define EVAL_COST_H

#include "eval/reference.h"

/* Of one core, roughly, for one value of each of the roots, less what their reductions take. */
double step_nanoseconds(Reference *reference, Nodes roots);

typedef struct {
    double nanoseconds;
    Nodes tabled; /* reductions that are asked for so often that all their values should be kept */
} Effort;

/* For the stores, which have the same dimensions, at `count` points. */
Effort measure_reference(Reference *reference, Nodes stores, double count);

#endif
