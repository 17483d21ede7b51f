/* Compiles every NAME.evt in the folders beside this file. Its messages must equal NAME.err, and
 * its output NAME.out; a missing file stands for none. A first line such as
 *
 *     # evtc -D EPS=1 --dump=graph
 *
 * gives options, and only the output that they ask for counts: `-o -` for the CUDA, `--header -`,
 * or a dump. Lines such as
 *
 *     # excerpt fence_proxy
 *
 * narrow the output to the paragraphs that hold one of those texts. In the folder `habits`, taking
 * one fix after another must give NAME.mended, a program that compiles. In `guesses`, no message
 * may have a fix. `make update-golden` rewrites the expected files. Run from the repository's
 * root. */
#include "../unit/suite.h"
#include "driver/command.h"
#include "driver/system.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_FIXES = 100 };

static glob_t cases;
static Arena arena;

static void release(void) {
    arena_free(&arena);
}

static Source load(const char *path) {
    Source source;
    ck_assert(read_source(&arena, path, MAX_SOURCE_BYTES, &source) == EXIT_OK);
    source.name = strrchr(path, '/') + 1;
    return source;
}

static Options options_of(const Source *source) {
    char *line = source_text(&arena, source, source_line(source, 0));
    VEC(char *) words = {0};
    PUSH(&arena, words, "evtc");
    PUSH(&arena, words, "input");
    if (strncmp(line, "# evtc ", strlen("# evtc ")) == 0)
        for (char *word = strtok(line + strlen("# evtc "), " "); word; word = strtok(NULL, " "))
            PUSH(&arena, words, word);
    PUSH(&arena, words, NULL);
    Options options;
    optind = 1;
    ck_assert(parse_options(&arena, words.count - 1, words.items, &options) == EXIT_OK);
    return options;
}

/* Blank lines part the paragraphs. */
static const char *excerpts_of(const Source *source, const char *output) {
    static const char mark[] = "\n# excerpt ";
    VEC(char *) wanted = {0};
    for (const char *at = source->text; (at = strstr(at, mark));) {
        at += strlen(mark);
        char *text = format(&arena, "%.*s", (int)strcspn(at, "\n"), at);
        ck_assert_msg(strstr(output, text), "%s: the output has no \"%s\"", source->name, text);
        PUSH(&arena, wanted, text);
    }
    if (!wanted.count) return output;

    Text kept = {.arena = &arena};
    while (*output) {
        const char *blank = strstr(output, "\n\n");
        const int length = blank ? (int)(blank + 1 - output) : (int)strlen(output);
        const char *paragraph = format(&arena, "%.*s", length, output);
        bool keep = false;
        EACH (text, wanted) keep |= strstr(paragraph, text) != NULL;
        if (keep) append(&kept, "%s%s", kept.length ? "...\n" : "", paragraph);
        output += length + (blank != NULL);
    }
    return text_string(&kept);
}

static void rewrite(const char *path, const char *text) {
    remove(path);
    if (!*text) return;
    FILE *file = fopen(path, "wb");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void expect_file(const char *program, const char *extension, const char *actual) {
    const char *path = format(&arena, "%.*s%s", (int)strlen(program) - 3, program, extension);
    if (getenv("EVT_UPDATE_GOLDEN")) rewrite(path, actual);
    const char *expected = access(path, F_OK) == 0 ? load(path).text : "";
    int same_bytes = 0;
    while (actual[same_bytes] && actual[same_bytes] == expected[same_bytes]) same_bytes++;
    const Source got = {path, actual, (int)strlen(actual)};
    const int line_start = source_line(&got, same_bytes).begin;
    ck_assert_msg(actual[same_bytes] == expected[same_bytes],
                  "\n%s:%d differs. Expected:\n%.300s\nbut got:\n%.300s", path,
                  source_position(&got, same_bytes).line, expected + line_start,
                  actual + line_start);
}

static int count_message(const Diags *diags, const char *message) {
    int count = 0;
    EACH (diag, diags->list) count += same(diag->message, message);
    return count;
}

static Source with_fix(const Source *source, const Diag *diag) {
    Text text = {.arena = &arena};
    append_bytes(&text, source->text, (size_t)diag->fix_span.begin);
    append(&text, "%s%s", diag->fix, source->text + diag->fix_span.end);
    return (Source){source->name, text.bytes, (int)text.length};
}

static Source mend_fully(Source source, const Options *options) {
    for (int round = 0; round < MAX_FIXES; round++) {
        const Diags diags = compile(&arena, &source, &options->compile).diags;
        if (!diags.errors) return source;
        ck_assert_msg(diags.list.items[0]->fix, "no fix for %.900s", diags_render(&diags, false));
        source = with_fix(&source, diags.list.items[0]);
    }
    ck_abort_msg("the fixes of %s go round in circles", source.name);
}

static void expect_fix_to_work(const Diags *diags, const Diag *diag, const Options *options) {
    const Source *source = diags->source, mended = with_fix(source, diag);
    const Diags after = compile(&arena, &mended, &options->compile).diags;
    ck_assert_msg(count_message(&after, diag->message) < count_message(diags, diag->message),
                  "%s: the fix does not remove \"%s\"", source->name, diag->message);
    EACH (left, after.list)
        ck_assert_msg(left->severity != DIAG_ERROR || left->span.begin != diag->fix_span.begin,
                      "%s: the fix leads to \"%s\"", source->name, left->message);
}

START_TEST(matches_its_files_and_its_fixes_work) {
    const char *path = cases.gl_pathv[_i];
    const Source source = load(path);
    const Options options = options_of(&source);
    const Compilation result = compile(&arena, &source, &options.compile);
    const char *messages = diags_render(&result.diags, false), *output = "";
    if (!result.diags.errors)
        output = format(&arena, "%s%s%s", result.dump, options.output ? result.cuda : "",
                        options.header ? result.header : "");
    ck_assert_msg(*messages || *output, "%s gives nothing to compare", path);
    expect_file(path, "err", messages);
    expect_file(path, "out", excerpts_of(&source, output));
    EACH (diag, result.diags.list)
        ck_assert_msg(!diag->fix || !strstr(path, "/guesses/"), "%s offers %s", path, diag->fix);
    if (strstr(path, "/habits/"))
        expect_file(path, "mended", mend_fully(source, &options).text);
    else
        EACH (diag, result.diags.list)
            if (diag->fix) expect_fix_to_work(&result.diags, diag, &options);
}
END_TEST

const char *add_tests(TCase *tests) {
    if (glob("tests/golden/*/*.evt", 0, NULL, &cases) != 0) {
        fputs("no golden tests here: run from the repository's root\n", stderr);
        exit(EXIT_FAILURE);
    }
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, matches_its_files_and_its_fixes_work, 0, (int)cases.gl_pathc);
    return "golden";
}
