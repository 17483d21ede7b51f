/* Questions about the text itself, for those who quote it or offer to change it. */
#include "syntax/syntax.h"

#include <ctype.h>

int name_length(const char *text) {
    int length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') length++;
    return length;
}

Span span_with_label(const Term *arg) {
    return arg->label.text ? span_join(arg->label.span, arg->span) : arg->span;
}

/* Across blanks and line breaks. A comment could hide anything, so it stops this. */
static int code_before(const Source *source, int offset) {
    int at = offset - 1;
    while (at > 1 && strchr(" \t\r\n", source->text[at])) at--;
    const char *comment = memchr(source->text + source_line(source, at).begin, '#',
                                 (size_t)(at - source_line(source, at).begin));
    return comment ? (int)(comment - source->text) : at;
}

/* Across blanks, comments and line breaks. */
static const char *code_after(const Source *source, int offset) {
    const char *at = source->text + offset;
    for (at += strspn(at, " \t\r\n"); *at == '#'; at += strspn(at, " \t\r\n"))
        at += strcspn(at, "\r\n");
    return at;
}

bool stands_alone(const Source *source, Span span) {
    const char *before = source->text + code_before(source, span.begin);
    const char *after = code_after(source, span.end);
    const bool is_assigned = *before == '=' && !strchr("=!<>", before[-1]);
    const bool starts_statement = is_assigned && name_length(after) &&
                                  after > source->text + source_line(source, span.end).end;
    return (is_assigned || strchr("(,", *before)) && (strchr("),;}", *after) || starts_statement);
}

bool suits_product(const Source *source, Span span) {
    const char *before = source->text + code_before(source, span.begin);
    const char *after = code_after(source, span.end);
    return !strchr("@#", *before) && strncmp(before - 1, "**", 2) != 0 &&
           strncmp(after, "**", 2) != 0 && (!*after || !strchr("@.[", *after));
}
