/* Decides whether a build of a kernel passes. */
#ifndef DRIVER_RUN_TRIAL_H
#define DRIVER_RUN_TRIAL_H

#include "driver/run/execute.h"
#include "driver/run/steering.h"

typedef struct {
    Arena *arena;
    const Problem *problem;
    Execution *execution;
    const Binary *binary;
    Oracle *key;

    evt_contender launch;    /* from execute */
    const Verdict *verdicts; /* on that, once there are any */
} Trial;

/* Fails, and says why, unless every output of the launch was written and checked and is right. */
Exit judge_launch(Trial *trial);

/* After a launch, does the same in each configuration that the sizes did not pick. */
Exit try_other_configurations(Trial trial, const Steering *steering);

#endif
