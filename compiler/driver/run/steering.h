/* Lets `evtc run` overrule a launcher's choice among its configurations. It changes only the copy
 * that is built, so generated code needs no hook, and every line keeps its number. */
#ifndef DRIVER_RUN_STEERING_H
#define DRIVER_RUN_STEERING_H

#include "driver/run/build.h"

enum { BY_THE_SIZES = -1 };

typedef struct {
    Source cuda;
    Strings names; /* of each configuration's first kernel, in the launcher's order */

    /* In the built library, if there are names. */
    int *forced;      /* a place among the names, or BY_THE_SIZES */
    const int *taken; /* by the latest call */
} Steering;

/* If the launcher has no choice to make, `cuda` stays as it is, and there are no names. */
Steering add_steering(Arena *arena, const Source *cuda, const Interface *kernel);

void connect_steering(Steering *steering, const Build *build);

#endif
