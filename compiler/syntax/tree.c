/* Builds the syntax tree, and answers questions about it and the text that it came from. */
#include "syntax/parser.h"

#include <ctype.h>

/* ---- Expressions ---- */

Term *new_leaf(Parser *parser, TermType type, Word word) {
    const Span span = word.span;
    if (type == TERM_STRING)
        word.text =
            source_text(parser->arena, parser->source, (Span){span.begin + 1, span.end - 1});
    return MAKE(parser->arena, Term, .type = type, .span = span, .word = word);
}

/* `a + a + ...` grows a deep tree on a shallow parser stack, so depth is checked here. */
Term *new_branch(Parser *parser, TermType type, Span span, Word word, Terms args) {
    int depth = 0;
    EACH (arg, args) depth = max_int(depth, arg->depth + 1);
    if (depth == MAX_TERM_DEPTH + 1) report_too_deep(parser, word.text ? word.span : span);
    return MAKE(parser->arena, Term, type, span, word, args, .depth = depth);
}

Term *new_prefix(Parser *parser, Word symbol, Term *operand) {
    return new_postfix(parser, TERM_OPERATOR, span_join(symbol.span, operand->span), operand,
                       symbol, (Terms){0});
}

Term *new_infix(Parser *parser, Term *left, Word symbol, Term *right) {
    return new_postfix(parser, TERM_OPERATOR, span_join(left->span, right->span), left, symbol,
                       (Terms){&right, 1});
}

static bool is_comparison(const Term *term) {
    const char *symbol = term->word.text;
    return term->type == TERM_OPERATOR && term->args.count == 2 && strchr("=!<>", symbol[0]) &&
           !same(symbol, "<<") && !same(symbol, ">>");
}

Term *new_comparison(Parser *parser, Term *left, Word symbol, Term *right) {
    if (is_comparison(left) && !left->parenthesised) report_chain(parser, left, symbol, right);
    return new_infix(parser, left, symbol, right);
}

Term *new_ternary(Parser *parser, Term *first, Word symbol, Term *second, Term *third) {
    return new_postfix(parser, TERM_OPERATOR, span_join(first->span, third->span), first, symbol,
                       (Terms){(Term *[]){second, third}, 2});
}

Term *new_postfix(Parser *parser, TermType type, Span span, Term *subject, Word word, Terms rest) {
    Terms args = {0};
    PUSH(parser->arena, args, subject);
    EACH (arg, rest) PUSH(parser->arena, args, arg);
    return new_branch(parser, type, span, word, args);
}

/* ---- Kernels ---- */

Strings kernel_names(Arena *arena, const Program *program) {
    Strings names = {0};
    EACH (item, program->items)
        if (item->type == ITEM_KERNEL) PUSH(arena, names, item->name.text);
    return names;
}

Item *kernel_named(const Program *program, const char *name) {
    EACH (item, program->items)
        if (item->type == ITEM_KERNEL && same(item->name.text, name)) return item;
    return NULL;
}

Span kernel_span(const Source *source, const Program *program, const char *name) {
    const Item *kernel = kernel_named(program, name);
    if (!kernel) return (Span){0, 0};
    EACH (item, program->items)
        if (item->name.span.begin > kernel->name.span.begin)
            return (Span){kernel->signature.begin, item->name.span.begin};
    return (Span){kernel->signature.begin, source->length};
}

/* ---- The text, for those who quote it or offer to change it ---- */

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
