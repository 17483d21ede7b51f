/* What `evtc run` tells the user. */
#ifndef DRIVER_REPORT_H
#define DRIVER_REPORT_H

#include "driver/exit.h"
#include "eval/compare.h"

void report_start(const Problem *problem, const char *machine);

/* A line for each output. Fails if any is wrong. */
Exit report_verdicts(Arena *arena, const Problem *problem, const Verdict *verdicts);

void report_time(const Problem *problem, double seconds);

#endif
