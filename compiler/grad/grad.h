/* Reverse-mode differentiation, from evt source to evt source. */
#ifndef GRAD_GRAD_H
#define GRAD_GRAD_H

#include "check/check.h"

typedef struct {
    const struct Program *program; /* which has been checked, to give ... */
    Graphs graphs;                 /* ... these */
    Defines defines;
    Strings wrt, of; /* inputs and outputs; if there are none, all that can have a gradient */
} GradRequest;

typedef struct {
    const char *forward, *backward;
    const char *unscheduled; /* `forward` without its schedules, or NULL if they must still fit */
    const char *interface;   /* a line of JSON that says what each parameter is */
} Gradient;

typedef struct {
    const char *opening; /* a banner, and the file's const and fn items */
    VEC(Gradient *) kernels;
} Gradients;

/* Leaves out the kernels that have no gradient, and reports an error if that is all of them. */
Gradients differentiate(Diags *diags, const GradRequest *request);

#endif
