/* What statements do to shared memory, as their primitives' rows declare it. */
#ifndef KERNEL_EFFECTS_H
#define KERNEL_EFFECTS_H

#include "kernel/ir.h"

typedef struct {
    const Buffer *buffer;
    Touch touch;
    Proxy proxy;
} Access;

typedef struct {
    VEC(Access *) accesses;
    bool barrier, release; /* whether it has each kind of Handoff */
} Effects;

/* Those of the statement's own expressions, with every function that they call. */
Effects own_effects(Arena *arena, const Stmt *stmt);

/* Those, and the effects of the statements inside it. */
Effects all_effects(Arena *arena, const Stmt *stmt);

#endif
