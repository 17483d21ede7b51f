/* Any source file is compiled and explained, or refused with a message. Its `# evtc` lines hold the
 * options. */
#include "driver/command.h"
#include "explain/explain.h"
#include "fuzzer.h"
#include "grad/grad.h"

#include <getopt.h>

#define OPTIONS_MARK "# evtc "

static Exit read_options(Arena *arena, const Source *source, Options *options) {
    VEC(char *) words = {0};
    char *lines = format(arena, OPTIONS_MARK "evtc k.evt\n%.*s", source->length, source->text);
    for (char *line; (line = strsep(&lines, "\n"));) {
        if (strncmp(line, OPTIONS_MARK, strlen(OPTIONS_MARK)) != 0) continue;
        line += strlen(OPTIONS_MARK);
        for (char *word; (word = strsep(&line, " "));) PUSH(arena, words, word);
    }
    PUSH(arena, words, NULL);
    optind = 0; /* makes getopt start afresh */
    return parse_options(arena, words.count - 1, words.items, options);
}

/* The file's length chooses the form, and the sizes or that there are none. */
static void explain_kernel(Arena *arena, const Compilation *result, int choice) {
    static const int64_t sizes[] = {0, 4, 200, 4096, INT32_MAX - 3};
    const Interface *kernel = result->chosen;
    Point point = {0};
    EACH (dim, kernel->graph->dims) {
        const int64_t open = sizes[(choice + dim->index * (choice / 8)) % COUNT(sizes)];
        point.along[dim->index] = dim->fixed == SIZE_AT_RUN_TIME ? open : dim->fixed;
    }
    (choice % 3 ? explain_as_text : explain_as_html)(
        arena, &(Subject){&result->diags, kernel, result->variants, result->lowered, result->cuda,
                          choice % 4 ? &point : NULL});
}

/* A derivation may be beyond a limit, but must be evt. */
static void differentiate_kernels(Arena *arena, const Source *source, const Options *options) {
    Diags diags = {.arena = arena, .source = source};
    const Program *program = parse_kernels(&diags, &options->compile);
    const Graphs graphs = check_kernels(&diags, program, &options->compile);
    const Gradients derived =
        differentiate(&diags, &(GradRequest){program, graphs, options->compile.defines});
    EACH (gradient, derived.kernels) {
        const char *text =
            format(arena, "%s%s%s", derived.opening, gradient->forward, gradient->backward);
        Diags own = {arena, MAKE(arena, Source, "grad.evt", text, (int)strlen(text))};
        parse_program(&own, own.source);
        if (own.errors) BUG("the gradient does not parse:\n%s", diags_render(&own, false));
    }
}

static void check_compilation(Arena *arena, const Source *source, const Options *options) {
    const Compilation result = compile(arena, source, &options->compile);
    const char *messages = diags_render(&result.diags, options->color);
    if (!result.cuda && !strstr(messages, "error: ")) BUG("neither compiled nor refused");
    if (result.cuda && result.diags.errors) BUG("both compiled and refused:\n%s", messages);
    if (!result.cuda) return;
    if (result.lowered.unit) {
        differentiate_kernels(arena, source, options);
        explain_kernel(arena, &result, source->length);
        return;
    }
    Options first = *options;
    first.compile.kernel = result.kernels.items[0]->graph->name;
    check_compilation(arena, source, &first);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    Arena arena = {0};
    Text text = {.arena = &arena};
    append_bytes(&text, (const char *)bytes, length);
    const Source source = source_from_bytes("k.evt", text.bytes, (int)length);
    Options options;
    if (read_options(&arena, &source, &options) == EXIT_OK)
        check_compilation(&arena, &source, &options);
    arena_free(&arena);
    return 0;
}
