#include "driver/options.h"

#include "driver/combinations.h"
#include "driver/example_option.h"
#include "evt_sparse.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    OPERAND = 1, /* getopt's code for one */
    OPTION_HEADER = 256,
    OPTION_TARGET,
    OPTION_SINGLE,
    OPTION_DUMP,
    OPTION_EXAMPLE,
    OPTION_COLOR,
    OPTION_VERSION,
    OPTION_ON,
    OPTION_KERNEL,
    OPTION_CU,
    OPTION_CHECK,
    OPTION_TRACE,
    OPTION_HTML,
    OPTION_DTYPE,
    OPTION_DATA,
    OPTION_META,
    OPTION_PRUNE,
    OPTION_LIMIT,
};

static const struct option long_options[] = {
    {"header", required_argument, NULL, OPTION_HEADER},
    {"target", required_argument, NULL, OPTION_TARGET},
    {"single", no_argument, NULL, OPTION_SINGLE},
    {"dump", required_argument, NULL, OPTION_DUMP},
    {"example", required_argument, NULL, OPTION_EXAMPLE},
    {"color", optional_argument, NULL, OPTION_COLOR},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"on", required_argument, NULL, OPTION_ON},
    {"kernel", required_argument, NULL, OPTION_KERNEL},
    {"trace", required_argument, NULL, OPTION_TRACE},
    {"html", no_argument, NULL, OPTION_HTML},
    {"cu", required_argument, NULL, OPTION_CU},
    {"check", required_argument, NULL, OPTION_CHECK},
    {NULL, 0, NULL, 0},
};

static const struct option pack_options[] = {
    {"dtype", required_argument, NULL, OPTION_DTYPE},
    {"data", required_argument, NULL, OPTION_DATA},
    {"meta", required_argument, NULL, OPTION_META},
    {"prune", no_argument, NULL, OPTION_PRUNE},
    {"help", no_argument, NULL, 'h'},
    {NULL, 0, NULL, 0},
};

typedef struct {
    const char *word;
    int value;
} Choice;

enum { DUMP_ALL = DUMP_TENSORS | DUMP_GRAPH | DUMP_DOT | DUMP_PLAN | DUMP_KERNEL };

static Exit choose(Arena *arena, const char *option, const char *word, const Choice *choices,
                   int count, int *value) {
    Text words = {.arena = arena};
    for (int i = 0; i < count; i++) {
        *value = choices[i].value;
        if (same(word, choices[i].word)) return EXIT_OK;
        append_listed(&words, choices[i].word, i, count, "or");
    }
    return MISUSE("%s takes %s, not '%s'", option, text_string(&words), word);
}

static Exit add_dump(Arena *arena, const char *word, Options *options) {
    static const Choice stages[] = {{"interface", DUMP_INTERFACE},
                                    {"tensors", DUMP_TENSORS},
                                    {"graph", DUMP_GRAPH},
                                    {"dot", DUMP_DOT},
                                    {"plan", DUMP_PLAN},
                                    {"kernel", DUMP_KERNEL},
                                    {"all", DUMP_ALL}};
    int dumps = 0;
    TRY(choose(arena, "--dump", word, stages, COUNT(stages), &dumps));
    options->compile.dumps |= dumps;
    return EXIT_OK;
}

static Exit set_machine(Arena *arena, const char *word, Options *options) {
    static const Choice machines[] = {
        {"gpu", ON_GPU}, {"sim", ON_SIMULATOR}, {"reference", ON_REFERENCE}};
    int machine = 0;
    TRY(choose(arena, "--on", word, machines, COUNT(machines), &machine));
    options->machine = machine;
    return EXIT_OK;
}

static Exit set_coverage(Arena *arena, const char *word, Options *options) {
    static const Choice coverages[] = {
        {"full", CHECK_FULL}, {"sample", CHECK_SAMPLE}, {"none", CHECK_NONE}};
    int coverage = 0;
    TRY(choose(arena, "--check", word, coverages, COUNT(coverages), &coverage));
    options->coverage = coverage;
    options->has_coverage = true;
    return EXIT_OK;
}

static bool terminal_wants_color(void) {
    const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(no_color && *no_color) && terminal && !same(terminal, "dumb");
}

static Exit set_color(Arena *arena, const char *word, Options *options) {
    const Choice whens[] = {{"auto", terminal_wants_color()}, {"always", true}, {"never", false}};
    int color = 0;
    TRY(choose(arena, "--color", word ? word : "always", whens, COUNT(whens), &color));
    options->color = color;
    return EXIT_OK;
}

static Exit set_target(Arena *arena, const char *word, Options *options) {
    static const Choice targets[] = {{"sm_90a", TARGET_SM_90A}, {"sm_80", TARGET_SM_80}};
    int target = 0;
    TRY(choose(arena, "--target", word, targets, COUNT(targets), &target));
    options->compile.target = target;
    options->has_target = true;
    return EXIT_OK;
}

static Exit set_dtype(Arena *arena, const char *word, Options *options) {
    static const Choice dtypes[] = {{"e4m3", EVT_E4M3}, {"e5m2", EVT_E5M2}};
    int dtype = 0;
    TRY(choose(arena, "--dtype", word, dtypes, COUNT(dtypes), &dtype));
    options->pack.dtype = dtype;
    return EXIT_OK;
}

static Exit set_columns(const char *text, Options *options) {
    char *end;
    const int64_t earlier = options->pack.columns;
    const int64_t columns = options->pack.columns = strtoll(text, &end, 10);
    if (earlier >= 0 && earlier != columns) return MISUSE("K is given twice");
    if (*text && !*end && columns >= 0 && columns <= INT32_MAX && columns % EVT_SPARSE_GROUP == 0)
        return EXIT_OK;
    return MISUSE("K=%s: K is a multiple of %d, from 0 to under 2^31", text, EVT_SPARSE_GROUP);
}

static Exit add_pair(Arena *arena, const char *pair, Defines *pairs) {
    const char *sign = strchr(pair, '=');
    if (!sign || sign == pair || !sign[1]) return MISUSE("expected NAME=VALUE, not '%s'", pair);
    const char *name = format(arena, "%.*s", (int)(sign - pair), pair);
    PUSH(arena, *pairs, MAKE(arena, Define, name, sign + 1));
    return EXIT_OK;
}

/* As with cc, the last one counts. */
static Exit add_define(Arena *arena, const char *pair, Defines *defines) {
    TRY(add_pair(arena, pair, defines));
    const Define *added = LAST(*defines), *replaced = NULL;
    EACH (define, *defines)
        if (define != added && same(define->name, added->name)) replaced = define;
    if (replaced && !same(replaced->value, added->value))
        fprintf(stderr, "evtc: warning: -D %s replaces -D %s=%s\n", pair, replaced->name,
                replaced->value);
    return EXIT_OK;
}

static Action action_named(const char *command) {
    if (same(command, "run")) return ACTION_RUN;
    if (same(command, "explain")) return ACTION_EXPLAIN;
    if (same(command, "tune")) return ACTION_TUNE;
    if (same(command, "pack")) return ACTION_PACK;
    return same(command, "unpack") ? ACTION_UNPACK : ACTION_COMPILE;
}

/* The dense file is what `evtc unpack` writes, so -o may name it too. */
static Exit add_unpack_operand(const char *operand, Options *options) {
    if (strncmp(operand, "K=", 2) == 0) return set_columns(operand + 2, options);
    if (options->output)
        return MISUSE("`evtc unpack` writes one file, but there are '%s' and '%s'", options->output,
                      operand);
    options->output = operand;
    return EXIT_OK;
}

static Exit add_assignment(Arena *arena, const char *operand, Options *options) {
    if (strchr(options->input, '=') && !strchr(operand, '='))
        return MISUSE("expected NAME=VALUE, not '%s'; if that is the file, put it before '%s'",
                      operand, options->input);
    return add_pair(arena, operand, &options->assignments);
}

static Exit add_operand(Arena *arena, const char *operand, Options *options) {
    if (options->action == ACTION_UNPACK) return add_unpack_operand(operand, options);
    if (!options->input) {
        options->input = operand;
        return EXIT_OK;
    }
    if (options->action == ACTION_RUN || options->action == ACTION_EXPLAIN ||
        options->action == ACTION_TUNE)
        return add_assignment(arena, operand, options);
    if (action_named(options->input) != ACTION_COMPILE)
        return MISUSE("'%s' must come first, before any option", options->input);
    return MISUSE("one input file at a time, but there are '%s' and '%s'%s", options->input,
                  operand, strchr(operand, '=') ? "; did you mean -D, or `evtc run`?" : "");
}

static Exit apply_option(Arena *arena, int code, const char *value, Options *options) {
    switch (code) {
    case OPERAND: return add_operand(arena, value, options);
    case 'D': return add_define(arena, value, &options->compile.defines);
    case OPTION_TARGET: return set_target(arena, value, options);
    case OPTION_DUMP: return add_dump(arena, value, options);
    case OPTION_COLOR: return set_color(arena, value, options);
    case OPTION_ON: return set_machine(arena, value, options);
    case OPTION_CHECK: return set_coverage(arena, value, options);
    case OPTION_EXAMPLE: return add_example(arena, value, &options->compile.examples);
    case OPTION_DTYPE: return set_dtype(arena, value, options);
    case OPTION_DATA: options->pack.data = value; break;
    case OPTION_META: options->pack.meta = value; break;
    case OPTION_PRUNE: options->pack.prune = true; break;
    case 'o':
        if (options->action == ACTION_UNPACK) return add_unpack_operand(value, options);
        options->output = value;
        break;
    case OPTION_HEADER: options->header = value; break;
    case OPTION_KERNEL: options->compile.kernel = value; break;
    case OPTION_TRACE: options->trace = value; break;
    case OPTION_SINGLE: options->compile.single = true; break;
    case OPTION_HTML: options->html = true; break;
    case OPTION_CU: options->edited_cuda = value; break;
    case 'h': options->action = ACTION_HELP; break;
    case OPTION_VERSION: options->action = ACTION_VERSION; break;
    default: BUG("unknown option code %d", code);
    }
    return EXIT_OK;
}

static bool is_repeatable(int code) {
    return code == OPERAND || code == 'D' || code == OPTION_DUMP || code == OPTION_EXAMPLE;
}

/* Refuses a second value for an option that can have only one. `values` is indexed by code. */
static Exit note_value(const char **values, const struct option *table, int code,
                       const char *value) {
    if (code == OPTION_COLOR && !value) value = "always";
    if (!value || is_repeatable(code)) return EXIT_OK;
    const char *earlier = values[code];
    values[code] = value;
    if (!earlier || same(earlier, value)) return EXIT_OK;
    while (table->name && table->val != code) table++;
    return MISUSE("-%s%s takes one value, but is given both '%s' and '%s'", table->name ? "-" : "o",
                  table->name ? table->name : "", earlier, value);
}

static Exit scan_arguments(Arena *arena, int argc, char **argv, Options *options) {
    const bool packs = is_packing(options->action);
    const struct option *table = packs ? pack_options : long_options;
    const char *values[OPTION_LIMIT] = {0};
    while (takes_input(options->action)) {
        const char *word = argv[optind];
        /* The leading "-:" asks for operands in their places, and for no messages. */
        const int code = getopt_long(argc, argv, packs ? "-:o:h" : "-:o:D:h", table, NULL);
        if (code == -1) break;
        if (code == ':') return MISUSE("%s needs a value", word);
        if (code == '?') return MISUSE("unknown option '%s'; see evtc --help", word);
        TRY(apply_option(arena, code, optarg, options));
        TRY(note_value(values, table, code, optarg));
    }
    for (int i = optind; i < argc && takes_input(options->action); i++)
        TRY(add_operand(arena, argv[i], options));
    return EXIT_OK;
}

/* A run may be given the edited CUDA of a whole file, with the options that made it. */
static Others others_for(Action action) {
    if (action == ACTION_RUN) return OTHERS_COMPILED;
    return action == ACTION_TUNE ? OTHERS_CHECKED : OTHERS_IGNORED;
}

Exit parse_options(Arena *arena, int argc, char **argv, Options *options) {
    *options = (Options){.machine = ON_BEST, .color = terminal_wants_color(), .pack.columns = -1};
    const char *command = argc > 1 ? argv[1] : "";
    options->action = action_named(command);
    const int skipped = options->action != ACTION_COMPILE;
    TRY(scan_arguments(arena, argc - skipped, argv + skipped, options));
    options->compile.others = others_for(options->action);
    return check_combination(options);
}
