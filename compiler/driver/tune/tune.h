/* What the search of `evtc tune` shares with its timing. Private to this folder. */
#ifndef DRIVER_TUNE_TUNE_H
#define DRIVER_TUNE_TUNE_H

#include "driver/run/run.h"

typedef struct {
    const char *schedule; /* its directives, or NULL for the compiler's own choice */
    const Variant *variant;
    Binary binary;
    evt_contender contender;
} Candidate;

typedef VEC(Candidate *) Candidates;

typedef struct {
    Arena *arena;
    const Source *source;
    CompileOptions options;
    Coverage coverage;
    Toolchain toolchain;
    Compilation unscheduled;
    Bindings bindings;
    Oracle *oracle;
    Map tried;          /* by the text of a schedule */
    Candidates leaders; /* those that are still in, the fastest first */

    const Binary *runtime; /* of the first candidate to be built */
    Execution *execution;  /* NULL until then */
    int wrong;             /* candidates */
} Tuning;

/* Works out what the outputs should be. Fails if no candidate could be checked against that. */
Exit prepare_oracle(Tuning *t);

/* Builds and checks them, and adds those that pass to the leaders. The rest are reported. */
Exit add_candidates(Tuning *t, Candidates candidates);

/* Times the leaders, and puts the fastest first. */
Exit time_leaders(Tuning *t, int rounds);

#endif
