/* `evtc explain`: what the compiler made of a kernel, and why. */
#ifndef EXPLAIN_EXPLAIN_H
#define EXPLAIN_EXPLAIN_H

#include "eval/point.h"
#include "graph/interface.h"
#include "lower/lower.h"

/* A kernel that has been compiled on its own. */
typedef struct {
    const Diags *diags; /* with the source, and the compiler's remarks on it */
    const Interface *interface;
    Variants variants;
    Lowered lowered;    /* once it has been printed ... */
    const char *cuda;   /* ... as this */
    const Point *sizes; /* or NULL */
} Subject;

const char *explain_as_text(Arena *arena, const Subject *subject);
const char *explain_as_html(Arena *arena, const Subject *subject);

#endif
