/* The steps of running a kernel, which `evtc run` and `evtc tune` share. */
#ifndef DRIVER_RUN_RUN_H
#define DRIVER_RUN_RUN_H

#include "driver/run/build.h"

/* ---- bindings.c ---- */

typedef struct {
    Problem problem;
    Strings files_read;
    const char *destinations[MAX_TENSORS]; /* by Tensor.index: an output's file, or NULL */
} Bindings;

Exit bind_arguments(Arena *arena, const Graph *graph, Defines assignments, bool on_gpu,
                    Bindings *bindings);

/* The same, but the problem gets no data, and so may be of any size. */
Exit bind_sizes(Arena *arena, const Graph *graph, Defines assignments, Bindings *bindings);

/* A tensor as its kernel takes it. A problem holds it uncompressed. If it is compressed here, only
 * the bytes and strides of `data` mean anything. */
typedef struct {
    Array data;
    uint8_t *companion; /* or NULL */
    size_t companion_bytes;
} Stored;

Exit stored_form(Arena *arena, const Array *dense, const Point *sizes, Stored *stored);

/* ---- execute.c ---- */

/* A problem in device memory. */
typedef struct Execution Execution;

/* `binary` lends its runtime. Until the execution ends, a crash is blamed on its source. */
Execution *begin_execution(Arena *arena, const Binary *binary, const Compilation *compilation,
                           const Problem *problem);

/* Copies every tensor to the device, `sets` times over, so that timing can rotate them. */
Exit place_problem(Execution *execution, int sets);

/* Replaces the random float operands in every set. Those of the check have few bits, so the card
 * draws less power and runs up to 8% faster than it would for a model: time with `realistic` ones.
 */
Exit swap_operands(Execution *execution, bool realistic);

/* One binary's turn on the problem. Start one with the first three fields. */
typedef struct {
    Execution *execution;
    const Binary *binary;
    Oracle *oracle;

    evt_contender launch;    /* from execute, ready to be timed on all sets */
    const Verdict *verdicts; /* on that, once there are any */
} Trial;

/* Launches the binary on the first set, and fills the problem's outputs. Fails if it wrote anywhere
 * else nearby. */
Exit execute(Trial *trial);

/* Fails, and says why, unless every output of the launch was written and checked and is right. */
Exit check_launch(Trial *trial);

size_t workspace_bytes(const Trial *trial);

/* Whether the device still answers: after a kernel has faulted, it does not. */
bool device_works(const Execution *execution);

void end_execution(Execution *execution);

/* ---- variants.c ---- */

/* A copy in which each variant can be forced. Every line keeps its number. */
Source with_selectable_variants(Arena *arena, const Source *cuda);

/* After a launch of such a binary, runs and checks each variant that the sizes did not pick. */
Exit try_other_variants(Arena *arena, const Problem *problem, Trial trial);

/* ---- report.c ---- */

/* "linear M=512 N=512 K=64" */
const char *problem_text(Arena *arena, const Problem *problem);

void report_start(Arena *arena, const Problem *problem, const char *machine);

/* `names` ends with a NULL. */
void report_launches(Arena *arena, const char *const *names);

void report_costs(int launches, size_t workspace_bytes);

/* Says what is wrong with each output that does not pass, and then fails. */
Exit report_failures(Arena *arena, const Problem *problem, const Verdict *verdicts);

/* A line for each output that passes. */
void report_passes(const Problem *problem, const Verdict *verdicts, Coverage coverage);

void report_time(const Problem *problem, double seconds);

#endif
