/* The compiler's stages, run in order on one source file. */
#ifndef DRIVER_COMPILE_H
#define DRIVER_COMPILE_H

#include "check/check.h"
#include "graph/interface.h"
#include "lower/lower.h"
#include "syntax/syntax.h"
#include "target/targets.h"

typedef enum {
    DUMP_TENSORS = 1 << 0,
    DUMP_GRAPH = 1 << 1,
    DUMP_DOT = 1 << 2,
    DUMP_PLAN = 1 << 3,
    DUMP_KERNEL = 1 << 4,
    DUMP_INTERFACE = 1 << 5,
} Dump;

enum { MAX_CUDA_BYTES = 128 << 20 };

/* How far a file's other kernels get, when the options name one. Their warnings are left out. */
typedef enum { OTHERS_COMPILED, OTHERS_CHECKED, OTHERS_IGNORED } Others;

typedef struct {
    Defines defines;
    Examples examples;
    TargetId target;
    bool for_every_gpu; /* the file also has that target's fallback, and picks at launch */
    bool standalone;
    bool single;        /* no smaller tiles are added for small sizes */
    unsigned dumps;     /* a set of Dump */
    const char *kernel; /* or NULL */
    const char *prefix; /* of the exported names, or NULL */
    Others others;
} CompileOptions;

typedef struct {
    Diags diags;
    /* The rest holds only if there were no errors. */
    Interfaces kernels;
    const char *cuda, *header, *dump;
    const Interface *chosen; /* the kernel that the options name, or else the only one, or NULL */
    Variants variants;       /* of that */
    Lowered lowered;         /* empty if there are several kernels */
} Compilation;

/* Whether the options leave the kernel out of the generated code. */
bool is_left_out(const CompileOptions *options, const Graph *graph);

Compilation compile(Arena *arena, const Source *source, const CompileOptions *options);

/* The same for a tree that has been parsed, with these diagnostics, and perhaps changed since. */
Compilation compile_program(Diags parsed, const Program *program, const CompileOptions *options);

/* The first two stages alone: the diagnostics' source without the kernels that the options ignore,
 * and the graphs of those that go on to be compiled. */
const Program *parse_kernels(Diags *diags, const CompileOptions *options);
Graphs check_kernels(Diags *diags, const Program *program, const CompileOptions *options);

/* Its CUDA, named after the chosen kernel. */
const Source *generated_source(Arena *arena, const Compilation *compilation);

#endif
