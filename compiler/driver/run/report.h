/* What `evtc run` tells the user. */
#ifndef DRIVER_RUN_REPORT_H
#define DRIVER_RUN_REPORT_H

#include "driver/exit.h"
#include "eval/eval.h"

/* "linear M=512 N=512 K=64" */
const char *problem_text(Arena *arena, const Problem *problem);

void report_start(Arena *arena, const Problem *problem, const char *machine);

/* `names` ends with a NULL. */
void report_launches(Arena *arena, const char *const *names);

/* With all the digits of an i64. */
const char *number_text(Arena *arena, Number value);

/* Says what is wrong with each output that does not pass, and then fails. */
Exit report_failures(Arena *arena, const Problem *problem, const Verdict *verdicts);

/* A line for each output that passes. */
void report_passes(const Problem *problem, const Verdict *verdicts, Coverage coverage);

void report_time(const Problem *problem, double seconds);

#endif
