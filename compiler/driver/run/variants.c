/* Lets `evtc run` overrule a launcher's choice among its variants, so as to check them all. It
 * changes only the copy that is built, so generated code needs no hook, and every line keeps its
 * number. */
#include "driver/run/run.h"
#include "passes/passes.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>

/* A launcher's body has an `if` that starts kernels and returns for each variant but the
 * last. The function that sizes the workspace repeats the first few of their conditions. */

#define PRELUDE                                                                                \
    "__attribute__((visibility(\"default\"))) int evt_forced_choice = -1, evt_taken_choice;\n" \
    "static int evt_takes(int choice, int suits) {\n"                                          \
    "    const int takes = evt_forced_choice < 0 ? suits : evt_forced_choice == choice;\n"     \
    "    evt_taken_choice = choice + !takes;\n"                                                \
    "    return takes;\n"                                                                      \
    "}\n"                                                                                      \
    "#line 1\n"

/* ---- Just enough of C ---- */

typedef struct {
    const char *begin, *end;
} Slice;

static const char *end_of_quotation(const char *at) {
    if (at[0] == '/' && at[1] == '/') return at + strcspn(at, "\r\n");
    if (at[0] == '/' && at[1] == '*') {
        const char *close = strstr(at + 2, "*/");
        return close ? close + 2 : at + strlen(at);
    }
    if (*at != '"' && *at != '\'') return at;
    const char *end = at + 1;
    while (*end && *end != *at && *end != '\n') end += end[0] == '\\' && end[1] ? 2 : 1;
    return end + (*end == *at);
}

/* A copy with spaces for its comments and literals. */
static const char *bare_code(Arena *arena, const Source *cuda) {
    char *code = memcpy(NEW(arena, char, cuda->length + 1), cuda->text, cuda->length);
    for (char *at = code; *at; at++) memset(at, ' ', end_of_quotation(at) - at);
    return code;
}

static bool is_in_word(char letter) {
    return isalnum((unsigned char)letter) || letter == '_';
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\r\n");
}

/* Where the word next ends, or NULL. The slice does not begin inside a word. */
static const char *past_word(Slice within, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = within.begin; at + length <= within.end; at++)
        if (memcmp(at, word, length) == 0 && !is_in_word(at[length]) &&
            (at == within.begin || !is_in_word(at[-1])))
            return at + length;
    return NULL;
}

/* What lies inside the bracket that comes next. If that is not `open`, nothing does. */
static Slice inside(const char *at, char open) {
    at = skip_spaces(at);
    const char *end = at;
    for (int depth = 0; *at == open && *end; end++) {
        depth += (*end == '(' || *end == '{') - (*end == ')' || *end == '}');
        if (depth == 0) return (Slice){at + 1, end};
    }
    return (Slice){at, at};
}

static bool is_empty(Slice slice) {
    return slice.begin == slice.end;
}

static Slice function_body(const char *code, const char *name) {
    for (Slice rest = {code, code + strlen(code)}; (rest.begin = past_word(rest, name));) {
        const Slice parameters = inside(rest.begin, '(');
        if (is_empty(parameters)) continue;
        const Slice body = inside(parameters.end + 1, '{');
        if (!is_empty(body)) return body;
    }
    return (Slice){code, code};
}

/* Finds the next `if`, and moves `rest` past its block, if it has one. */
static bool next_if(Slice *rest, Slice *condition, Slice *block) {
    const char *word = past_word(*rest, "if");
    if (!word) return false;
    *condition = inside(word, '(');
    *block = is_empty(*condition) ? *condition : inside(condition->end + 1, '{');
    rest->begin = block->end;
    return true;
}

/* ---- The choice ---- */

typedef struct {
    Slice condition;
    int choice;
} Branch;

typedef VEC(Branch *) Branches;

static const char *first_kernel(Arena *arena, Slice block) {
    const char *entry = past_word(block, "EVT_ENTRY");
    if (!entry) return NULL;
    const Slice name = inside(entry, '(');
    return format(arena, "%.*s", (int)(name.end - name.begin), name.begin);
}

static Strings read_launcher(Arena *arena, Slice body, Branches *branches) {
    Strings names = {0};
    for (Slice rest = body, condition, block; next_if(&rest, &condition, &block);) {
        const char *name = first_kernel(arena, block);
        if (!name || !past_word(block, "return")) continue;
        PUSH(arena, *branches, MAKE(arena, Branch, condition, names.count));
        PUSH(arena, names, name);
        body.begin = block.end;
    }
    const char *last = first_kernel(arena, body);
    if (last && names.count) PUSH(arena, names, last);
    return names;
}

static void read_workspace_size(Arena *arena, Slice body, Branches *branches) {
    int choice = 0;
    for (Slice condition, block; next_if(&body, &condition, &block);) {
        const char *start = skip_spaces(condition.begin);
        const bool tests_pointer = strncmp(start, "!args)", strlen("!args)")) == 0;
        if (!tests_pointer) PUSH(arena, *branches, MAKE(arena, Branch, condition, choice++));
    }
}

Strings make_variants_selectable(Arena *arena, Source *cuda, const Interface *kernel) {
    const char *code = bare_code(arena, cuda);
    const Slice launcher = function_body(code, kernel->launcher);
    const Slice sizer = function_body(code, kernel->workspace_size);
    Branches branches = {0};
    if (sizer.begin < launcher.begin) read_workspace_size(arena, sizer, &branches);
    const Strings names = read_launcher(arena, launcher, &branches);
    if (sizer.begin > launcher.begin) read_workspace_size(arena, sizer, &branches);
    if (names.count == 0) return names;

    Text text = {.arena = arena};
    append(&text, PRELUDE);
    ptrdiff_t copied = 0;
    EACH (branch, branches) {
        const ptrdiff_t begin = branch->condition.begin - code, end = branch->condition.end - code;
        append_bytes(&text, cuda->text + copied, begin - copied);
        append(&text, "evt_takes(%d, !!(%.*s))", branch->choice, (int)(end - begin),
               cuda->text + begin);
        copied = end;
    }
    append_bytes(&text, cuda->text + copied, cuda->length - copied);
    *cuda = (Source){cuda->name, text_string(&text), (int)text.length};
    return names;
}

/* ---- Running each ---- */

/* A schedule that splits the sums of small problems may need far more at large sizes. */
static const size_t MOST_EXTRA_WORKSPACE = (size_t)1 << 31;

static bool has_long_sums(const Problem *problem) {
    const Node *when = long_sums_condition(problem->graph);
    return when && condition_holds(when, problem->sizes.along);
}

/* A `when` only says where a schedule is fast. Each is right at any sizes, unless its integer sums
 * would not fit. Returns NULL, or else why the one that is being forced cannot run. */
static const char *find_obstacle(const Trial *trial, const Problem *problem,
                                 size_t usual_workspace) {
    if (has_long_sums(problem)) return "it is only for shorter sums";
    if (workspace_bytes(trial) > usual_workspace + MOST_EXTRA_WORKSPACE)
        return "at these sizes it needs too much workspace";
    return NULL;
}

static Exit try_variant(Trial *trial, const char *name) {
    if (execute(trial) == EXIT_OK && check_launch(trial) == EXIT_OK) return EXIT_OK;
    fprintf(stderr, "That was in the configuration of %s, which other sizes launch.\n", name);
    return EXIT_FAILED;
}

Exit try_other_variants(Arena *arena, const Problem *problem, Trial trial, Strings names) {
    if (names.count == 0) return EXIT_OK;
    enum { BY_THE_SIZES = -1 };
    int *forced = dlsym(trial.binary->library, "evt_forced_choice");
    const int usual = *(const int *)dlsym(trial.binary->library, "evt_taken_choice");
    const size_t usual_workspace = workspace_bytes(&trial);
    Strings passed = {0};
    for (int choice = 0; choice < names.count; choice++) {
        if (choice == usual) continue;
        *forced = choice;
        const char *name = names.items[choice];
        const char *obstacle = find_obstacle(&trial, problem, usual_workspace);
        if (obstacle) {
            printf("did not run %s: %s\n", name, obstacle);
            continue;
        }
        TRY(try_variant(&trial, name));
        PUSH(arena, passed, name);
    }
    *forced = BY_THE_SIZES;
    if (passed.count) printf("also ran %s at these sizes\n", list_text(arena, passed, "and"));
    return EXIT_OK;
}
