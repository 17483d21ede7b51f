/* The constructors of expressions. */
#include "syntax/parser.h"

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
    Terms args = {0};
    PUSH(parser->arena, args, operand);
    return new_branch(parser, TERM_OPERATOR, span_join(symbol.span, operand->span), symbol, args);
}

Term *new_infix(Parser *parser, Term *left, Word symbol, Term *right) {
    Terms args = {0};
    PUSH(parser->arena, args, left);
    PUSH(parser->arena, args, right);
    return new_branch(parser, TERM_OPERATOR, span_join(left->span, right->span), symbol, args);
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
    Terms rest = {0};
    PUSH(parser->arena, rest, second);
    PUSH(parser->arena, rest, third);
    return new_postfix(parser, TERM_OPERATOR, span_join(first->span, third->span), first, symbol,
                       rest);
}

Term *new_postfix(Parser *parser, TermType type, Span span, Term *subject, Word word, Terms rest) {
    Terms args = {0};
    PUSH(parser->arena, args, subject);
    EACH (arg, rest) PUSH(parser->arena, args, arg);
    return new_branch(parser, type, span, word, args);
}
