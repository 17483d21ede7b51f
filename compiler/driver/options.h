/* The command line. */
#ifndef DRIVER_OPTIONS_H
#define DRIVER_OPTIONS_H

#include "driver/compile.h"
#include "driver/exit.h"
#include "eval/eval.h"

typedef enum {
    ACTION_COMPILE,
    ACTION_RUN,
    ACTION_EXPLAIN,
    ACTION_TUNE,
    ACTION_PACK,
    ACTION_UNPACK,
    ACTION_HELP,
    ACTION_VERSION
} Action;

static inline bool takes_input(Action action) {
    return action != ACTION_HELP && action != ACTION_VERSION;
}

static inline bool is_packing(Action action) {
    return action == ACTION_PACK || action == ACTION_UNPACK;
}

typedef enum { ON_GPU, ON_SIMULATOR, ON_REFERENCE, ON_BEST } Machine;

/* For `evtc pack` and `evtc unpack`. */
typedef struct {
    const char *data, *meta;
    evt_dtype dtype; /* e4m3 or e5m2 once given */
    bool prune;
    int64_t columns; /* K, for unpacking */
} PackOptions;

typedef struct {
    Action action;
    const char *input;           /* "-" is standard input */
    const char *output, *header; /* NULL if not asked for; "-" is standard output */
    CompileOptions compile;
    bool has_target; /* otherwise `evtc run` picks it for the GPU that it finds */
    bool color;

    /* For `evtc run`, `evtc explain` and `evtc tune`. */
    Machine machine;
    const char *edited_cuda, *trace; /* or NULL */
    Defines assignments;             /* NAME=VALUE */
    Coverage coverage;
    bool has_coverage;

    bool html; /* for `evtc explain` */
    PackOptions pack;
} Options;

Exit parse_options(Arena *arena, int argc, char **argv, Options *options);

const char *help_text(void);

#endif
