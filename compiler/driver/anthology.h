/* The CUDA of a file with several kernels. A kernel's IR is many times the size of its text, so
 * each is printed as soon as it is lowered, and only the text is kept. */
#ifndef DRIVER_ANTHOLOGY_H
#define DRIVER_ANTHOLOGY_H

#include "driver/strings.h"
#include "kernel/ir.h"
#include "lower/lower.h"

typedef struct {
    Unit *file;     /* has no code, but holds the names that are taken */
    Map primitives; /* those in use, by name */
    VEC(const Primitive *) made_on_demand;
    Strings kernels;
    size_t length; /* of those together */
} Anthology;

/* `whole` has every kernel's interface, and no strategies. */
Anthology anthology_new(Arena *arena, const Module *whole);

/* Lowers and prints the one kernel of `part`, and keeps nothing that is in `scratch`. */
void anthology_add(Anthology *anthology, Arena *scratch, Module part, bool show_effects);

/* The kernels alone, and the whole file. */
const char *anthology_kernels(const Anthology *anthology);
const char *anthology_cuda(const Anthology *anthology, const Module *whole);

#endif
