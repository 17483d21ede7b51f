/* Builds of one kernel, checked and timed against each other on one problem. */
#ifndef DRIVER_TUNE_CONTEST_H
#define DRIVER_TUNE_CONTEST_H

#include "driver/run/execute.h"

typedef struct {
    const char *schedule; /* its directives, or NULL for the compiler's own choice */
    const Strategy *strategy;
    Build build;
    Binary binary;
    evt_contender contender;
} Entrant;

typedef VEC(Entrant *) Entrants;

/* Start one with the first five fields. */
typedef struct {
    Arena *arena;
    const Toolchain *toolchain;
    const Interface *kernel;
    const Problem *problem;
    Coverage coverage;

    const Binary *runtime; /* of the first entrant to be built */
    Execution *execution;
    Oracle *key;
    int wrong; /* entrants */
} Contest;

/* Works out what the outputs should be. Fails if no entrant could be checked against that. */
Exit begin_contest(Contest *contest);

/* Builds and checks the entrants, and adds those that pass to `field`. The rest are reported. */
Exit qualify(Contest *contest, Entrants entrants, Entrants *field);

/* Times them, and puts the fastest first. */
Exit race(const Contest *contest, Entrants field, int rounds);

void end_contest(const Contest *contest);

#endif
