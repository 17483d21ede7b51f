/* From the NAME=VALUE arguments of `evtc run` to a problem with sizes and data. */
#ifndef DRIVER_RUN_BINDINGS_H
#define DRIVER_RUN_BINDINGS_H

#include "check/check.h"
#include "driver/files.h"
#include "eval/problem.h"

typedef struct {
    Problem problem;
    Strings files_read;
    const char *destinations[MAX_TENSORS]; /* by Tensor.index: an output's file, or NULL */
} Bindings;

Exit bind_arguments(Arena *arena, const Graph *graph, Defines assignments, bool on_gpu,
                    Bindings *bindings);

/* The same, but the problem gets no data, and so may be of any size. */
Exit bind_sizes(Arena *arena, const Graph *graph, Defines assignments, Bindings *bindings);

#endif
