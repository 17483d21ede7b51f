/* Compiles one kernel of a file, with another schedule in place of its own. */
#ifndef DRIVER_TUNE_RESCHEDULE_H
#define DRIVER_TUNE_RESCHEDULE_H

#include "driver/compile.h"

/* The kernel is `options->kernel`, and the source must parse. `directives` are the inside of
 * a `schedule` block, or NULL for no schedule. They take the same way through the compiler as they
 * would if they were pasted into the file. */
Compilation compile_with_schedule(Arena *arena, const Source *source, const CompileOptions *options,
                                  const char *directives);

#endif
