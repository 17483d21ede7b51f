/* The kernels among a file's items. */
#ifndef DRIVER_KERNELS_H
#define DRIVER_KERNELS_H

#include "base/diag.h"
#include "driver/strings.h"
#include "syntax/syntax.h"

Strings kernel_names(Arena *arena, const Program *program);

/* NULL if there is none. */
Item *kernel_named(const Program *program, const char *name);

/* From the kernel's first word to the next item. Empty if no kernel has that name. */
Span kernel_span(const Source *source, const Program *program, const char *name);

/* The program without its other kernels, which a -D or an example meant for this one might not
 * suit. It is an error if no kernel has that name. */
const Program *isolate_kernel(Diags *diags, const Program *program, const char *name);

void check_kernel_count(Diags *diags, const Program *program);

#endif
