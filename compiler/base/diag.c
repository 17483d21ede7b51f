#include "base/diag.h"

enum { MAX_OF_A_SEVERITY = 20, EXCERPT_MARGIN = 100, LONGEST_GUESS = 400 };

/* ---- Collecting ---- */

static void list_if_worthwhile(Diags *diags, Diag *diag) {
    const bool is_aside = diags->focus.end && !span_contains(diags->focus, diag->span);
    if (diags->muted || (is_aside && diag->severity != DIAG_ERROR)) return;
    int alike = 0;
    EACH (earlier, diags->list) {
        if (earlier->span.begin == diag->span.begin && same(earlier->message, diag->message))
            return;
        alike += earlier->severity == diag->severity;
    }
    if (alike < MAX_OF_A_SEVERITY)
        PUSH(diags->arena, diags->list, diag);
    else
        diags->overflowed = true;
}

static Diag *new_diag(Arena *arena, Severity severity, Span span, const char *message) {
    return MAKE(arena, Diag, .arena = arena, .severity = severity, .span = span,
                .message = message);
}

static Diag *report(Diags *diags, Severity severity, Span span, const char *message) {
    Diag *diag = new_diag(diags->arena, severity, span, message);
    list_if_worthwhile(diags, diag);
    diags->errors += severity == DIAG_ERROR;
    return diag;
}

/* Declares `message`: the calling function's format, filled in. */
#define FORMAT_MESSAGE(arena)                                \
    va_list arguments;                                       \
    va_start(arguments, format);                             \
    const char *message = vformat(arena, format, arguments); \
    va_end(arguments)

Diag *diag_error(Diags *diags, Span span, const char *format, ...) {
    FORMAT_MESSAGE(diags->arena);
    return report(diags, DIAG_ERROR, span, message);
}

Diag *diag_warning(Diags *diags, Span span, const char *format, ...) {
    FORMAT_MESSAGE(diags->arena);
    return report(diags, DIAG_WARNING, span, message);
}

Diag *diag_remark(Diags *diags, Span span, const char *format, ...) {
    FORMAT_MESSAGE(diags->arena);
    return report(diags, DIAG_NOTE, span, message);
}

bool diags_lists(const Diags *diags, const Diag *diag) {
    return diags->list.count && LAST(diags->list) == diag;
}

void diag_note(Diag *diag, Span span, const char *format, ...) {
    FORMAT_MESSAGE(diag->arena);
    PUSH(diag->arena, diag->notes, new_diag(diag->arena, DIAG_NOTE, span, message));
}

void diag_fix(Diag *diag, Span span, const char *replacement) {
    diag->fix = replacement;
    diag->fix_span = span;
}

void diag_guess(Diag *diag, const char *replacement) {
    char *shown = format(diag->arena, "%s", replacement);
    for (char *at = shown; *at; at++)
        if (*at < ' ' || *at > '~') *at = ' ';
    if (!*shown)
        diag_note(diag, NOWHERE, "did you mean to leave this out?");
    else if (strlen(shown) <= LONGEST_GUESS)
        diag_note(diag, NOWHERE, "did you mean '%s'?", shown);
}

void diag_offer(Diag *diag, bool is_exact, Span span, const char *replacement) {
    if (is_exact)
        diag_fix(diag, span, replacement);
    else
        diag_guess(diag, replacement);
}

/* ---- Printing ---- */

/* The line of `span`, cut down to its neighbourhood if the line is very long. */
static Span excerpt_around(const Source *source, Span span) {
    Span line = source_line(source, span.begin);
    line.begin = max_int(line.begin, span.begin - EXCERPT_MARGIN);
    line.end = min_int(line.end, span.begin + EXCERPT_MARGIN);
    while (line.begin < span.begin && continues_character(source->text[line.begin])) line.begin++;
    while (line.end < source->length && continues_character(source->text[line.end])) line.end++;
    return line;
}

/* Control characters would act on the terminal, so they are shown as spaces. */
static void render_code(Text *out, const Source *source, Span span) {
    for (int i = span.begin; i < span.end; i++) {
        const unsigned char byte = source->text[i];
        append(out, "%c", byte == '\t' || (byte >= ' ' && byte != 0x7f) ? byte : ' ');
    }
}

static void render_excerpt(Text *out, const Source *source, Span span) {
    const Span line = excerpt_around(source, span);
    append(out, "%5d | ", source_position(source, span.begin).line);
    render_code(out, source, line);
    append(out, "\n      | ");
    for (int i = line.begin; i < span.begin; i++)
        if (!continues_character(source->text[i]))
            append(out, source->text[i] == '\t' ? "\t" : " ");
    append(out, "^");
    for (int i = span.begin + 1; i < min_int(span.end, line.end); i++)
        if (!continues_character(source->text[i])) append(out, "~");
    append(out, "\n");
}

/* Shows the line as it would be once mended. */
static void render_fix(Text *out, const Source *source, Span span, const char *replacement) {
    const int line_end = excerpt_around(source, (Span){span.end, span.end}).end;
    append(out, "  fix | ");
    render_code(out, source, (Span){excerpt_around(source, span).begin, span.begin});
    for (const Source fix = {.text = replacement}; *replacement; replacement++) {
        const int at = (int)(replacement - fix.text);
        if (*replacement == '\n')
            append(out, "\n      | ");
        else if (*replacement != '\r')
            render_code(out, &fix, (Span){at, at + 1});
    }
    render_code(out, source, (Span){span.end, line_end});
    append(out, "\n");
}

static void render_label(Text *out, Severity severity, bool color) {
    static const char *const labels[] = {"error", "warning", "note"};
    static const char *const colors[] = {"\033[1;31m", "\033[1;35m", "\033[1;36m"};
    append(out, "%s%s:%s ", color ? colors[severity] : "", labels[severity],
           color ? "\033[0m" : "");
}

static void render(Text *out, const Source *source, const Diag *diag, bool color) {
    if (diag->span.begin >= 0) {
        const Position at = source_position(source, diag->span.begin);
        append(out, "%s:%d:%d: ", source->name, at.line, at.column);
    } else if (diag->severity == DIAG_NOTE) {
        append(out, "  ");
    } else {
        append(out, "%s: ", source->name);
    }
    render_label(out, diag->severity, color);
    append(out, "%s\n", diag->message);
    if (diag->span.begin >= 0) render_excerpt(out, source, diag->span);
    if (diag->fix) render_fix(out, source, diag->fix_span, diag->fix);
    EACH (note, diag->notes) render(out, source, note, color);
}

const char *diags_render(const Diags *diags, bool color) {
    Text out = {.arena = diags->arena};
    EACH (diag, diags->list) render(&out, diags->source, diag, color);
    if (diags->overflowed) append(&out, "%s: further messages are left out\n", diags->source->name);
    return text_string(&out);
}
