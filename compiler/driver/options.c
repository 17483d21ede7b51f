/* Reads the command line. */
#include "driver/command.h"
#include "evt_sparse.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- The options ---- */

enum {
    OPERAND = 1, /* getopt's code for one */
    OPTION_HEADER = 256,
    OPTION_TARGET,
    OPTION_SINGLE,
    OPTION_STANDALONE,
    OPTION_PREFIX,
    OPTION_PRINT_PREFIX,
    OPTION_DUMP,
    OPTION_EXAMPLE,
    OPTION_COLOR,
    OPTION_VERSION,
    OPTION_ON,
    OPTION_KERNEL,
    OPTION_CU,
    OPTION_CHECK,
    OPTION_TRACE,
    OPTION_BANKS,
    OPTION_HTML,
    OPTION_WRT,
    OPTION_OF,
    OPTION_DTYPE,
    OPTION_DATA,
    OPTION_META,
    OPTION_PRUNE,
    OPTION_FROM,
    OPTION_ACT_ORDER,
    OPTION_LIMIT,
};

static const struct option long_options[] = {
    {"header", required_argument, NULL, OPTION_HEADER},
    {"target", required_argument, NULL, OPTION_TARGET},
    {"single", no_argument, NULL, OPTION_SINGLE},
    {"standalone", no_argument, NULL, OPTION_STANDALONE},
    {"prefix", required_argument, NULL, OPTION_PREFIX},
    {"print-prefix", no_argument, NULL, OPTION_PRINT_PREFIX},
    {"dump", required_argument, NULL, OPTION_DUMP},
    {"example", required_argument, NULL, OPTION_EXAMPLE},
    {"color", optional_argument, NULL, OPTION_COLOR},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"on", required_argument, NULL, OPTION_ON},
    {"kernel", required_argument, NULL, OPTION_KERNEL},
    {"trace", required_argument, NULL, OPTION_TRACE},
    {"banks", no_argument, NULL, OPTION_BANKS},
    {"html", no_argument, NULL, OPTION_HTML},
    {"wrt", required_argument, NULL, OPTION_WRT},
    {"of", required_argument, NULL, OPTION_OF},
    {"cu", required_argument, NULL, OPTION_CU},
    {"check", required_argument, NULL, OPTION_CHECK},
    {NULL, 0, NULL, 0},
};

static const struct option pack_options[] = {
    {"dtype", required_argument, NULL, OPTION_DTYPE},
    {"data", required_argument, NULL, OPTION_DATA},
    {"meta", required_argument, NULL, OPTION_META},
    {"prune", no_argument, NULL, OPTION_PRUNE},
    {"from", required_argument, NULL, OPTION_FROM},
    {"act-order", no_argument, NULL, OPTION_ACT_ORDER},
    {"help", no_argument, NULL, 'h'},
    {NULL, 0, NULL, 0},
};

enum { DUMP_ALL = DUMP_TENSORS | DUMP_GRAPH | DUMP_DOT | DUMP_PLAN | DUMP_KERNEL };
enum { COLOR_NEVER, COLOR_ALWAYS, COLOR_AUTO };

/* The words that some options choose among, in the order that messages list them. */
static const struct {
    int code, value;
    const char *word;
} choices[] = {
    {OPTION_DUMP, DUMP_INTERFACE, "interface"},
    {OPTION_DUMP, DUMP_TENSORS, "tensors"},
    {OPTION_DUMP, DUMP_GRAPH, "graph"},
    {OPTION_DUMP, DUMP_DOT, "dot"},
    {OPTION_DUMP, DUMP_PLAN, "plan"},
    {OPTION_DUMP, DUMP_KERNEL, "kernel"},
    {OPTION_DUMP, DUMP_ALL, "all"},
    {OPTION_ON, ON_GPU, "gpu"},
    {OPTION_ON, ON_SIMULATOR, "sim"},
    {OPTION_ON, ON_REFERENCE, "reference"},
    {OPTION_CHECK, CHECK_FULL, "full"},
    {OPTION_CHECK, CHECK_SAMPLE, "sample"},
    {OPTION_CHECK, CHECK_NONE, "none"},
    {OPTION_COLOR, COLOR_AUTO, "auto"},
    {OPTION_COLOR, COLOR_ALWAYS, "always"},
    {OPTION_COLOR, COLOR_NEVER, "never"},
    {OPTION_TARGET, TARGET_SM_90A, "sm_90a"},
    {OPTION_TARGET, TARGET_SM_80, "sm_80"},
    {'W', true, "error"},
    {OPTION_DTYPE, EVT_E4M3, "e4m3"},
    {OPTION_DTYPE, EVT_E5M2, "e5m2"},
    {OPTION_FROM, FROM_GPTQ, "gptq"},
    {OPTION_FROM, FROM_GPTQ_V2, "gptq_v2"},
    {OPTION_FROM, FROM_AWQ, "awq"},
};

/* ---- Values ---- */

static const char *option_text(Arena *arena, const struct option *table, int code) {
    while (table->name && table->val != code) table++;
    return table->name ? format(arena, "--%s", table->name) : format(arena, "-%c", code);
}

/* Gives `chosen` the value of the word, if the option is one of those. */
static Exit choose(Arena *arena, const char *option, int code, const char *word, int *chosen) {
    Strings words = {0};
    for (int i = 0; i < COUNT(choices); i++) {
        if (choices[i].code != code) continue;
        *chosen = choices[i].value;
        if (same(word, choices[i].word)) return EXIT_OK;
        PUSH(arena, words, choices[i].word);
    }
    if (!words.count) return EXIT_OK;
    return MISUSE("%s takes %s, not '%s'", option, list_text(arena, words, "or"), word);
}

static bool terminal_wants_color(void) {
    const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(no_color && *no_color) && terminal && !same(terminal, "dumb");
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
static Exit warn_of_replaced_defines(const Options *options) {
    const Defines defines = options->compile.defines;
    for (int i = 0; i < defines.count; i++) {
        const Define *added = defines.items[i], *replaced = added;
        for (int j = 0; j < i; j++)
            if (same(defines.items[j]->name, added->name)) replaced = defines.items[j];
        if (same(replaced->value, added->value)) continue;
        fprintf(stderr, "evtc: %s: -D %s=%s replaces -D %s=%s%s\n",
                options->warnings_fail ? "error" : "warning", added->name, added->value,
                replaced->name, replaced->value, options->warnings_fail ? " [-Werror]" : "");
        if (options->warnings_fail) return EXIT_FAILED;
    }
    return EXIT_OK;
}

/* C keeps the names that start with an underscore for itself. */
static Exit set_prefix(const char *prefix, Options *options) {
    options->compile.prefix = prefix;
    if (prefix[name_length(prefix)] || (*prefix && !isalpha((unsigned char)*prefix)))
        return MISUSE("--prefix takes a letter and then letters, digits and '_', not '%s'", prefix);
    return EXIT_OK;
}

/* One, or several with commas between. */
static Exit set_targets(Arena *arena, const char *list, Options *options) {
    unsigned targets = 0;
    char *rest = format(arena, "%s", list);
    for (const char *word; (word = strsep(&rest, ","));) {
        int chosen = 0;
        TRY(choose(arena, "--target", OPTION_TARGET, word + strspn(word, " "), &chosen));
        options->compile.target = chosen;
        targets |= 1U << chosen;
    }
    options->compile.for_every_gpu = !is_power_of_two(targets);
    if (options->compile.for_every_gpu) options->compile.target = TARGET_SM_90A;
    return EXIT_OK;
}

static Exit set_names(Arena *arena, const char *option, const char *list, Strings *names) {
    char *rest = format(arena, "%s", list);
    for (const char *word; (word = strsep(&rest, ","));) {
        word += strspn(word, " ");
        if (!*word || word[name_length(word)])
            return MISUSE("%s takes names with commas between, not '%s'", option, list);
        PUSH(arena, *names, word);
    }
    return EXIT_OK;
}

/* What follows -M. A value may be joined to its letter, or be the next argument. */
static Exit add_dependency_option(Arena *arena, const char *rest, char **argv,
                                  DependencyOptions *wanted) {
    if (*rest != 'F' && *rest != 'T') {
        if (!same(rest, "D") && !same(rest, "MD") && !same(rest, "P"))
            return MISUSE("unknown option '-M%s'; there are -MD, -MF, -MT and -MP", rest);
        *(same(rest, "P") ? &wanted->has_phony_targets : &wanted->is_wanted) = true;
        return EXIT_OK;
    }
    const char *value = rest[1] ? rest + 1 : argv[optind];
    if (!value) return MISUSE("-M%s needs a value", rest);
    optind += !rest[1];
    if (*rest == 'T')
        PUSH(arena, wanted->targets, value);
    else if (wanted->path && !same(wanted->path, value))
        return MISUSE("-MF takes one value, but is given both '%s' and '%s'", wanted->path, value);
    else
        wanted->path = value;
    return EXIT_OK;
}

/* ---- The arguments in turn ---- */

static Action action_named(const char *command) {
    if (same(command, "run")) return ACTION_RUN;
    if (same(command, "explain")) return ACTION_EXPLAIN;
    if (same(command, "tune")) return ACTION_TUNE;
    if (same(command, "grad")) return ACTION_GRAD;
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

static Exit apply_option(Arena *arena, int code, const char *value, int chosen, Options *options) {
    switch (code) {
    case OPERAND: return add_operand(arena, value, options);
    case 'D': return add_pair(arena, value, &options->compile.defines);
    case OPTION_EXAMPLE: return add_example(arena, value, &options->compile.examples);
    case OPTION_TARGET: return set_targets(arena, value, options);
    case OPTION_PREFIX: return set_prefix(value, options);
    case OPTION_WRT: return set_names(arena, "--wrt", value, &options->wrt);
    case OPTION_OF: return set_names(arena, "--of", value, &options->of);
    case OPTION_STANDALONE: options->compile.standalone = true; break;
    case OPTION_PRINT_PREFIX: options->action = ACTION_PRINT_PREFIX; break;
    case 'W': options->warnings_fail = true; break;
    case OPTION_DUMP: options->compile.dumps |= chosen; break;
    case OPTION_COLOR:
        options->color = chosen == COLOR_AUTO ? terminal_wants_color() : chosen;
        break;
    case OPTION_ON: options->machine = chosen; break;
    case OPTION_CHECK: options->coverage = chosen; break;
    case OPTION_DTYPE: options->pack.dtype = chosen; break;
    case OPTION_DATA: options->pack.data = value; break;
    case OPTION_META: options->pack.meta = value; break;
    case OPTION_PRUNE: options->pack.prune = true; break;
    case OPTION_FROM: options->pack.from = chosen; break;
    case OPTION_ACT_ORDER: options->pack.act_order = true; break;
    case 'o':
        if (options->action == ACTION_UNPACK) return add_unpack_operand(value, options);
        options->output = value;
        break;
    case OPTION_HEADER: options->header = value; break;
    case OPTION_KERNEL: options->compile.kernel = value; break;
    case OPTION_TRACE: options->trace = value; break;
    case OPTION_BANKS: options->banks = true; break;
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

static Exit scan_arguments(Arena *arena, int argc, char **argv, Options *options) {
    const bool packs = is_packing(options->action);
    const struct option *table = packs ? pack_options : long_options;
    const char *values[OPTION_LIMIT] = {0}; /* the latest of each option, by its code */
    while (takes_input(options->action)) {
        const char *word = argv[optind];
        /* The leading "-:" asks for operands in their places, and for no messages. */
        const int code = getopt_long(argc, argv, packs ? "-:o:h" : "-:o:D:W:M::h", table, NULL);
        if (code == -1) break;
        if (code == ':') return MISUSE("%s needs a value", word);
        if (code == '?') return MISUSE("unknown option '%s'; see evtc --help", word);
        if (code == 'M') {
            TRY(add_dependency_option(arena, optarg ? optarg : "", argv, &options->dependencies));
            continue;
        }
        const char *option = option_text(arena, table, code), *earlier = values[code];
        const char *value = values[code] = code == OPTION_COLOR && !optarg ? "always" : optarg;
        int chosen = 0;
        if (code != OPTION_TARGET) TRY(choose(arena, option, code, value, &chosen));
        TRY(apply_option(arena, code, value, chosen, options));
        if (earlier && !is_repeatable(code) && !same(earlier, value))
            return MISUSE("%s takes one value, but is given both '%s' and '%s'", option, earlier,
                          value);
    }
    options->has_target = values[OPTION_TARGET] != NULL;
    options->has_coverage = values[OPTION_CHECK] != NULL;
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
    TRY(check_combination(options));
    return warn_of_replaced_defines(options);
}
