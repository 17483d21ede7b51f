/* A launcher's body has an `if` that starts kernels and returns for each configuration but the
 * last. The function that sizes the workspace repeats the first few of their conditions. */
#include "driver/run/steering.h"

#include <ctype.h>
#include <dlfcn.h>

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
} Stretch;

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

/* Where the word next ends, or NULL. The stretch does not begin inside a word. */
static const char *past_word(Stretch within, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = within.begin; at + length <= within.end; at++)
        if (memcmp(at, word, length) == 0 && !is_in_word(at[length]) &&
            (at == within.begin || !is_in_word(at[-1])))
            return at + length;
    return NULL;
}

/* What lies inside the bracket that comes next. If that is not `open`, nothing does. */
static Stretch inside(const char *at, char open) {
    at = skip_spaces(at);
    const char *end = at;
    for (int depth = 0; *at == open && *end; end++) {
        depth += (*end == '(' || *end == '{') - (*end == ')' || *end == '}');
        if (depth == 0) return (Stretch){at + 1, end};
    }
    return (Stretch){at, at};
}

static bool is_empty(Stretch stretch) {
    return stretch.begin == stretch.end;
}

static Stretch function_body(const char *code, const char *name) {
    for (Stretch rest = {code, code + strlen(code)}; (rest.begin = past_word(rest, name));) {
        const Stretch parameters = inside(rest.begin, '(');
        if (is_empty(parameters)) continue;
        const Stretch body = inside(parameters.end + 1, '{');
        if (!is_empty(body)) return body;
    }
    return (Stretch){code, code};
}

/* Finds the next `if`, and moves `rest` past its block, if it has one. */
static bool next_if(Stretch *rest, Stretch *condition, Stretch *block) {
    const char *word = past_word(*rest, "if");
    if (!word) return false;
    *condition = inside(word, '(');
    *block = is_empty(*condition) ? *condition : inside(condition->end + 1, '{');
    rest->begin = block->end;
    return true;
}

/* ---- The choice ---- */

typedef struct {
    Stretch condition;
    int choice;
} Branch;

typedef VEC(Branch *) Branches;

static const char *first_kernel(Arena *arena, Stretch block) {
    const char *entry = past_word(block, "EVT_ENTRY");
    if (!entry) return NULL;
    const Stretch name = inside(entry, '(');
    return format(arena, "%.*s", (int)(name.end - name.begin), name.begin);
}

static Strings read_launcher(Arena *arena, Stretch body, Branches *branches) {
    Strings names = {0};
    for (Stretch rest = body, condition, block; next_if(&rest, &condition, &block);) {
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

static void read_workspace_size(Arena *arena, Stretch body, Branches *branches) {
    int choice = 0;
    for (Stretch condition, block; next_if(&body, &condition, &block);) {
        const char *start = skip_spaces(condition.begin);
        const bool tests_pointer = strncmp(start, "!args)", strlen("!args)")) == 0;
        if (!tests_pointer) PUSH(arena, *branches, MAKE(arena, Branch, condition, choice++));
    }
}

Steering add_steering(Arena *arena, const Source *cuda, const Interface *kernel) {
    const char *code = bare_code(arena, cuda);
    const Stretch launcher = function_body(code, kernel->launcher);
    const Stretch sizer = function_body(code, kernel->workspace_size);
    Branches branches = {0};
    if (sizer.begin < launcher.begin) read_workspace_size(arena, sizer, &branches);
    const Strings names = read_launcher(arena, launcher, &branches);
    if (sizer.begin > launcher.begin) read_workspace_size(arena, sizer, &branches);
    if (names.count == 0) return (Steering){*cuda};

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
    return (Steering){{cuda->name, text_string(&text), (int)text.length}, names};
}

void connect_steering(Steering *steering, const Build *build) {
    steering->forced = dlsym(build->library, "evt_forced_choice");
    steering->taken = dlsym(build->library, "evt_taken_choice");
}
