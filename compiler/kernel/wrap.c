#include "kernel/wrap.h"

/* The length of the longest run of whole words that fits `room`, or else of the first word. */
static int words_that_fit(const char *text, int room) {
    const int line = (int)strcspn(text, "\n");
    if (line <= room) return line;
    for (int length = room; length > 0; length--)
        if (text[length] == ' ') return length;
    return (int)strcspn(text, " \n");
}

void put_filled(Text *out, const char *first, const char *rest, const char *end, const char *text) {
    for (const char *start = first;; start = rest) {
        const int length =
            words_that_fit(text, PAGE_WIDTH - (int)(strlen(start) + strlen(end)) - 1);
        const int start_length = (int)strlen(start) - (length == 0); /* no space ends a line */
        append(out, "%.*s%.*s", start_length, start, length, text);
        if (!text[length]) return;
        append(out, "%s%s\n", *end && text[length] == ' ' ? " " : "", end);
        text += length + 1;
    }
}

void put_comment(Text *out, int indent, const char *text) {
    const char *start = format(out->arena, "%*s// ", indent, "");
    put_filled(out, start, start, "", text);
    append(out, "\n");
}

/* How reluctant a line is to break at this space: least after a comma, then after the loosest
 * operator. Zero means that it cannot. */
static int reluctance(const char *space) {
    static const char *const joints[] = {",", "?:", "&|", "<>", "+-", "*/%", "="};
    for (int i = 0; i < COUNT(joints); i++)
        if (strchr(joints[i], space[-1])) return i + 1;
    return 0;
}

enum { MAX_TRACKED_DEPTH = 64 };

/* Where each bracket that is open at some point of a statement began on its line. */
typedef struct {
    int depth;
    int columns[MAX_TRACKED_DEPTH];
} Brackets;

static void pass_over(Brackets *brackets, char character, int column) {
    if (strchr(")]}", character) && brackets->depth > 0) brackets->depth--;
    if (strchr("([{", character) && brackets->depth + 1 < MAX_TRACKED_DEPTH)
        brackets->columns[++brackets->depth] = column + 1;
}

/* The best space in `code` to break at, or 0. Too early a break would not help the rest. */
static int best_break(const char *code, int column, Brackets brackets) {
    const int room = PAGE_WIDTH - column;
    int best = 0, best_cost = INT32_MAX;
    for (int i = 0; code[i] && (i <= room || !best); i++) {
        pass_over(&brackets, code[i], column + i);
        if (code[i] != ' ' || i == 0 || !reluctance(&code[i])) continue;
        const int cost = 8 * brackets.depth + reluctance(&code[i]) + (i < room / 3 ? 20 : 0);
        if (cost > best_cost) continue;
        best = i;
        best_cost = cost;
    }
    return best;
}

static void put_broken(Text *out, int indent, const char *code) {
    Brackets brackets = {.columns = {indent + INDENT_WIDTH}};
    for (int column = indent;;) {
        const int length =
            column + (int)strlen(code) > PAGE_WIDTH ? best_break(code, column, brackets) : 0;
        if (!length) {
            append(out, "%*s%s", column, "", code);
            return;
        }
        append(out, "%*s%.*s\n", column, "", length, code);
        for (int i = 0; i < length; i++) pass_over(&brackets, code[i], column + i);
        code += length + 1;
        /* Line up with the open bracket, unless that leaves too little room. */
        column = brackets.columns[brackets.depth];
        if (column > PAGE_WIDTH * 2 / 3) column = indent + 2 * INDENT_WIDTH;
    }
}

void put_code(Text *out, int indent, const char *code, const char *note) {
    const bool note_fits =
        note && indent + strlen(code) + strlen(" // ") + strlen(note) <= PAGE_WIDTH;
    if (note && !note_fits) put_comment(out, indent, note);
    put_broken(out, indent, code);
    if (note_fits) append(out, " // %s", note);
    append(out, "\n");
}

void put_quoted_code(Text *out, int indent, const char *code) {
    Text lines = {.arena = out->arena};
    put_broken(&lines, (int)strlen("// ") + indent, code);
    for (const char *line = lines.bytes; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        append(out, "//%.*s\n", (int)strcspn(line + 2, "\n"), line + 2);
    }
}

void put_heading(Text *out, const char *title) {
    append(out, "\n// ---- %s ", title);
    for (size_t column = strlen("// ----  ") + strlen(title); column < PAGE_WIDTH; column++)
        append(out, "-");
    append(out, "\n");
}

const char *declarator(Arena *arena, const char *type, const char *name) {
    return format(arena, "%s%s%s", type, type[strlen(type) - 1] == '*' ? "" : " ", name);
}
