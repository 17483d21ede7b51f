/* The comments and directives of C, and Python's docstrings. */
#include "syntax/grammar.tab.h"

#include <ctype.h>

static const char *after_blanks(const char *text) {
    return text + strspn(text, " \t");
}

static bool is_operator_word(const char *word) {
    const int length = name_length(word);
    return (length == 3 && !strncmp(word, "and", 3)) ||
           (length == 4 && !strncmp(word, "else", 4)) ||
           (length == 2 && (!strncmp(word, "or", 2) || !strncmp(word, "if", 2)));
}

/* A division follows a term in an expression, and no word follows its divisor, as one does in
 * prose. */
bool slashes_start_comment(const Parser *parser, Span slashes, bool after_term) {
    const char *next = after_blanks(parser->source->text + slashes.end);
    const bool in_heading = parser->item == TOK_KERNEL && !parser->open_braces.count;
    if (!after_term || (in_heading && parser->open_brackets.count < 2)) return true;
    if (parser->source->text[slashes.end] == '=') return false;
    if (*next == '\r' || *next == '\n') return !parser->open_brackets.count;
    if (!name_length(next)) return !*next || !strchr("(-.", *next);
    const char *follower = after_blanks(next + name_length(next));
    return isalpha((unsigned char)*follower) && !is_operator_word(follower);
}

/* A comment starts with '#', so these would be passed over in silence. */
void check_comment(Parser *parser, Span comment) {
    static const char *const directives[] = {"include", "define", "undef", "if",    "ifdef",
                                             "ifndef",  "elif",   "else",  "endif", "pragma"};
    const char *text = parser->source->text, *word = text + comment.begin + 1;
    const char *name = format(parser->arena, "%.*s", name_length(word), word);
    for (int i = 0; i < COUNT(directives); i++) {
        if (!same(directives[i], name) ||
            after_blanks(text + source_line(parser->source, comment.begin).begin) != word - 1)
            continue;
        Diag *diag = diag_warning(parser->diags, comment,
                                  "evt has no preprocessor, so '#%s' only starts a comment", name);
        diag_note(diag, NOWHERE, "if it is meant as one, put a space after the '#'");
    }
}

static const char *as_line_comments(Arena *arena, const char *inside) {
    Text out = {.arena = arena};
    for (const char *line = inside; *line; line += strspn(line, "\r\n")) {
        line += strspn(line, " \t*");
        const int length = (int)strcspn(line, "\r\n");
        int kept = length;
        while (kept && line[kept - 1] == ' ') kept--;
        if (kept) append(&out, "%s# %.*s", out.length ? "\n" : "", kept, line);
        line += length;
    }
    return text_string(&out);
}

/* `span` is a whole block, or just the `//`. */
void report_foreign_comment(Parser *parser, Span span) {
    const char *text = parser->source->text + span.begin;
    const int mark = text[0] == '/' ? 2 : 3;
    Diag *diag = diag_error(parser->diags, (Span){span.begin, span.begin + mark},
                            "a comment starts with '#', and ends with its line");
    if (!diags_lists(parser->diags, diag)) return;
    if (text[1] == '/') {
        const char next = *after_blanks(text + 2); /* which could start a divisor too */
        diag_offer(diag, !next || !strchr("+~\\", next), span, "#");
        return;
    }
    const Span inside = {span.begin + mark, span.end - mark};
    const char *closer = parser->source->text + inside.end;
    const bool is_closed =
        inside.begin <= inside.end && memcmp(closer, mark == 2 ? "*/" : text, (size_t)mark) == 0;
    if (is_closed && strchr("\r\n", *after_blanks(closer + mark)))
        diag_fix(
            diag, span,
            as_line_comments(parser->arena, source_text(parser->arena, parser->source, inside)));
}
