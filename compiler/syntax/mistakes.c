/* The wording of syntax errors. */
#include "syntax/grammar.tab.h"

enum { MAX_CHOICES_LISTED = 4 };

void report_too_deep(Parser *parser, Span span) {
    diag_error(parser->diags, span, "this expression is nested more than %d deep", MAX_TERM_DEPTH);
}

/* The character that `length` bytes encode in UTF-8. */
static unsigned code_point(const unsigned char *bytes, int length) {
    unsigned code = bytes[0] & (0xff >> (length + 1));
    for (int i = 1; i < length; i++) code = code << 6 | (bytes[i] & 0x3f);
    return code;
}

/* What was meant by a character that word processors and web pages put in its place. */
static const char *plain_lookalike(unsigned code) {
    switch (code) {
    case 0x00a0: return " ";
    case 0x200b: return "";
    case 0x00d7: return "*";
    case 0x2013:
    case 0x2212: return "-";
    case 0x201c:
    case 0x201d: return "\"";
    case 0x2192: return "->";
    default: return NULL;
    }
}

void report_stray_character(Parser *parser, Span span) {
    const unsigned char *bytes = (const unsigned char *)parser->source->text + span.begin;
    const int length = span.end - span.begin;
    if (length > 1) {
        const unsigned code = code_point(bytes, length);
        Diag *diag =
            diag_error(parser->diags, span,
                       "unexpected character U+%04X: only comments may go beyond ASCII", code);
        if (plain_lookalike(code)) diag_fix(diag, span, plain_lookalike(code));
    } else if (bytes[0] > ' ' && bytes[0] < 0x7f) {
        diag_error(parser->diags, span, "unexpected character '%c'", bytes[0]);
    } else {
        diag_error(parser->diags, span, "unexpected byte 0x%02x: a program is UTF-8 text",
                   bytes[0]);
    }
}

static const char *describe_token(const Parser *parser, Token token) {
    if (token.kind == TOK_YYEOF) return "the end of the file";
    if (token.kind == TOK_NEWLINE) return "the end of the line";
    return format(parser->arena, "'%s'", source_quote(parser->arena, parser->source, token.span));
}

/* A bracket left open swallows line breaks, so its error turns up on a later line. */
static void note_open_bracket(const Parser *parser, Diag *diag) {
    if (!parser->open_brackets.count) return;
    const Span opener = LAST(parser->open_brackets);
    if (source_line(parser->source, opener.begin).end < diag->span.begin)
        diag_note(diag, opener, "this '%c' is still open", parser->source->text[opener.begin]);
}

void report_unexpected(Parser *parser, const char *const *expected, int count, bool after_term) {
    const Token found = parser->latest;
    Text choices = {.arena = parser->arena};
    for (int i = 0; i < count; i++) append_listed(&choices, expected[i], i, count, "or");
    const char *what = describe_token(parser, found);
    Diag *diag = count && count <= MAX_CHOICES_LISTED
                     ? diag_error(parser->diags, found.span, "expected %s, but found %s",
                                  text_string(&choices), what)
                     : diag_error(parser->diags, found.span, "did not expect %s here", what);
    if (found.kind == TOK_COMPARISON && after_term)
        diag_note(diag, NOWHERE, "comparisons do not chain: write 'a < b and b < c'");
    note_open_bracket(parser, diag);
}
