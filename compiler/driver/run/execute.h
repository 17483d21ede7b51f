/* Runs loaded kernels on a problem, as a C program would. */
#ifndef DRIVER_RUN_EXECUTE_H
#define DRIVER_RUN_EXECUTE_H

#include "driver/run/binary.h"

/* A problem in device memory. */
typedef struct Execution Execution;

/* `binary` lends its runtime. Until the execution ends, a crash is blamed on its source. */
Execution *begin_execution(Arena *arena, const Binary *binary, const Interface *kernel,
                           const Problem *problem);

/* Copies every tensor to the device, `sets` times over, so that timing can rotate them. */
Exit place_problem(Execution *execution, int sets);

/* Replaces the random float operands in every set. Those of the check have few bits, so the card
 * draws less power and runs up to 8% faster than it would for a model: time with `realistic` ones.
 */
Exit swap_operands(Execution *execution, bool realistic);

/* Launches a build of the kernel on the first set, and fills the problem's outputs. Fails if it
 * wrote anywhere else nearby. `contender` is then ready to be timed on all sets. */
Exit execute(Execution *execution, const Binary *binary, evt_contender *contender);

/* After that, adds to the verdicts what the kernel did not write. If an element still holds poison,
 * which may be its right value, this launches it again over other bytes. */
Exit find_unwritten(const Execution *execution, const Binary *binary,
                    const evt_contender *contender, Verdict *verdicts);

size_t workspace_bytes(const Execution *execution, const Binary *binary);

/* Whether the device still answers: after a kernel has faulted, it does not. */
bool device_works(const Execution *execution);

void end_execution(Execution *execution);

#endif
