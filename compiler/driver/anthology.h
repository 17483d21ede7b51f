/* The CUDA of a file with several kernels. A kernel's IR is many times the size of its text, so
 * each is printed as soon as it is lowered, and only the text is kept. */
#ifndef DRIVER_ANTHOLOGY_H
#define DRIVER_ANTHOLOGY_H

#include "kernel/ir.h"
#include "lower/lower.h"

typedef struct {
    Unit *file;     /* has no code, but holds the names that are taken */
    Map primitives; /* those in use, by name */
    VEC(const Primitive *) made_on_demand;
    char *text; /* of the kernels so far */
    size_t length;
} Anthology;

/* `whole` has every kernel's interface, and no strategies. */
Anthology anthology_new(Arena *arena, const Module *whole);

/* Lowers and prints the one kernel of `part`, and keeps nothing that is in `scratch`. */
void anthology_add(Anthology *anthology, Arena *scratch, Module part, bool show_effects);

/* Puts the file's opening before the kernels, and returns the whole. */
const char *anthology_finish(Anthology *anthology, const Module *whole);

#endif
