/* The kernels among a file's items. */
#ifndef DRIVER_KERNELS_H
#define DRIVER_KERNELS_H

#include "syntax/syntax.h"

/* The program without its other kernels, which a -D or an example meant for this one might not
 * suit. It is an error if no kernel has that name. */
const Program *isolate_kernel(Diags *diags, const Program *program, const char *name);

void check_kernel_count(Diags *diags, const Program *program);

#endif
