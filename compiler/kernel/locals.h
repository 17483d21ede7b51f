/* Gives a function's locals names that clash with nothing. Private to this folder. */
#ifndef KERNEL_LOCALS_H
#define KERNEL_LOCALS_H

#include "kernel/ir.h"

typedef struct {
    const Unit *unit;
    Map visible;             /* the names in scope */
    VEC(const char *) names; /* the same, innermost last */
    Map last_suffix;         /* by wished-for name, so that the thousandth clash is quick too */
} Locals;

Locals no_locals(const Unit *unit);

/* Brings the symbol into scope, and changes its name if that is taken. Nothing is shadowed. */
void name_local(Locals *locals, Symbol *symbol);

/* Ends the scope of all but the first `keep` names. */
void forget_locals(Locals *locals, int keep);

#endif
