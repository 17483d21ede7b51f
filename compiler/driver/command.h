/* The command line, and the subcommands that it chooses among. */
#ifndef DRIVER_COMMAND_H
#define DRIVER_COMMAND_H

#include "driver/compile.h"
#include "driver/system.h"
#include "eval/eval.h"

typedef enum {
    ACTION_COMPILE,
    ACTION_RUN,
    ACTION_EXPLAIN,
    ACTION_TUNE,
    ACTION_GRAD,
    ACTION_PACK,
    ACTION_UNPACK,
    ACTION_HELP,
    ACTION_VERSION,
    ACTION_PRINT_PREFIX,
} Action;

typedef enum { ON_GPU, ON_SIMULATOR, ON_REFERENCE, ON_BEST } Machine;

/* What `evtc pack` reads: a dense matrix to compress, or a layer of a checkpoint. */
typedef enum { FROM_DENSE, FROM_GPTQ, FROM_GPTQ_V2, FROM_AWQ } PackSource;

/* For `evtc pack` and `evtc unpack`. */
typedef struct {
    PackSource from;
    bool act_order;
    const char *data, *meta;
    evt_dtype dtype; /* e4m3 or e5m2 once given */
    bool prune;
    int64_t columns; /* K, for unpacking */
} PackOptions;

/* -MD and its like, as gcc has them. */
typedef struct {
    bool is_wanted, has_phony_targets;
    const char *path; /* or NULL for one beside the output */
    Strings targets;
} DependencyOptions;

typedef struct {
    Action action;
    const char *input;           /* "-" is standard input */
    const char *output, *header; /* NULL if not asked for; "-" is standard output */
    CompileOptions compile;
    bool has_target; /* otherwise `evtc run` picks it for the GPU that it finds */
    bool color;
    bool warnings_fail; /* -Werror */
    DependencyOptions dependencies;

    /* For `evtc run`, `evtc explain` and `evtc tune`. */
    Machine machine;
    const char *edited_cuda, *trace; /* or NULL */
    Defines assignments;             /* NAME=VALUE */
    Coverage coverage;
    bool has_coverage;
    bool banks;

    bool html;       /* for `evtc explain` */
    Strings wrt, of; /* for `evtc grad` */
    PackOptions pack;
} Options;

Exit parse_options(Arena *arena, int argc, char **argv, Options *options);

static inline bool takes_input(Action action) {
    return action != ACTION_HELP && action != ACTION_VERSION && action != ACTION_PRINT_PREFIX;
}

static inline bool is_packing(Action action) {
    return action == ACTION_PACK || action == ACTION_UNPACK;
}

/* Also fills in what one option implies for another. */
Exit check_combination(Options *options);

/* Reads the value of --example. */
Exit add_example(Arena *arena, const char *text, Examples *examples);

/* ---- The subcommands ---- */

Exit compile_command(Arena *arena, const Options *options);
Exit explain_command(Arena *arena, const Options *options);
Exit run_command(Arena *arena, const Options *options);
Exit tune_command(Arena *arena, const Options *options);
Exit grad_command(Arena *arena, const Options *options);
Exit pack_command(Arena *arena, const Options *options);
Exit convert_checkpoint(Arena *arena, const Options *options); /* `evtc pack --from` */
Exit unpack_command(Arena *arena, const Options *options);

/* ---- What they share ---- */

/* Prints them, and fails if any is an error. */
Exit report_diags(Diags *diags, const Options *options);

/* Compiles the source, and prints the diagnostics. */
Exit compile_and_report(Arena *arena, const Source *source, const Options *options,
                        Compilation *compilation);

/* What -o, --header and --dump ask for. */
Outputs requested_outputs(Arena *arena, const Options *options, const Compilation *compilation);

/* These files and the program's own, none of which an output may replace. */
Strings with_sources(Arena *arena, Strings inputs, const Options *options,
                     const Compilation *compilation);

/* dependencies.c: the rule for Make that -MD asks for. */
void add_dependency_file(Arena *arena, const Options *options, const Source *source,
                         Outputs *outputs);

/* Fails, as --kernel names none of these, or is needed to choose among them. */
Exit ask_for_kernel(Arena *arena, Strings names, const Options *options);

/* The same, unless the compilation has a chosen kernel. */
Exit require_chosen(Arena *arena, const Compilation *compilation, const Options *options);

#endif
