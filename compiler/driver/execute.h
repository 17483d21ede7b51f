/* Runs a loaded kernel on a problem, as a C program would. */
#ifndef DRIVER_EXECUTE_H
#define DRIVER_EXECUTE_H

#include "driver/module.h"
#include "eval/problem.h"

/* Fills the problem's outputs, and fails if the kernel wrote anywhere else nearby. Unless `seconds`
 * is NULL, it then times the kernel. */
Exit execute(Arena *arena, const Module *module, const Interface *kernel, const Problem *problem,
             double *seconds);

#endif
