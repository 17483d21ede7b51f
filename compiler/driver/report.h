/* What `evtc run` tells the user. */
#ifndef DRIVER_REPORT_H
#define DRIVER_REPORT_H

#include "driver/exit.h"
#include "eval/compare.h"

/* "linear M=512 N=512 K=64" */
const char *problem_text(Arena *arena, const Problem *problem);

void report_start(Arena *arena, const Problem *problem, const char *machine);

/* Whoever edits a kernel that these sizes do not launch must not think it tested. `names` ends
 * with a NULL. */
void report_launches(Arena *arena, const char *const *names);

/* Always fails. */
Exit report_wrong(Arena *arena, const Array *array, const Verdict *verdict);

/* A line for each output. Fails if any is wrong. */
Exit report_verdicts(Arena *arena, const Problem *problem, const Verdict *verdicts);

void report_time(const Problem *problem, double seconds);

#endif
