/* The compiler's stages, run in order on one source file. */
#ifndef DRIVER_COMPILE_H
#define DRIVER_COMPILE_H

#include "base/diag.h"
#include "graph/check.h"
#include "graph/example.h"
#include "graph/interface.h"
#include "plan/target.h"

typedef enum {
    DUMP_TENSORS = 1 << 0,
    DUMP_GRAPH = 1 << 1,
    DUMP_DOT = 1 << 2,
    DUMP_KERNEL = 1 << 3,
} Dump;

typedef struct {
    Defines defines;
    Examples examples;
    Target target;
    unsigned dumps; /* a set of Dump */
} CompileOptions;

typedef struct {
    Diags diags;
    /* The rest is filled in only if there were no errors. */
    Interfaces kernels;
    const char *cuda, *header, *dump;
} Compilation;

Compilation compile(Arena *arena, const Source *source, const CompileOptions *options);

#endif
