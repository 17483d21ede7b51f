/* Feeds the scanner's tokens to the grammar, deciding which line breaks end a statement. */
#include "syntax/parser.h"

#include "syntax/grammar.tab.h"
#include "syntax/scanner.lex.h"

static Token next_token(Parser *parser) {
    if (parser->has_waiting) {
        parser->has_waiting = false;
        return parser->waiting;
    }
    const int kind = scan(parser->scanner);
    const int length = kind == TOK_YYEOF ? 0 : evt_yyget_leng(parser->scanner);
    return (Token){kind, {parser->offset - length, parser->offset}};
}

/* A run of line breaks counts as one, or as none inside brackets and before `->` or `{`. */
static Token next_significant_token(Parser *parser) {
    const Token first = next_token(parser);
    if (first.kind != TOK_NEWLINE) return first;
    Token after = next_token(parser);
    while (after.kind == TOK_NEWLINE) after = next_token(parser);
    if (parser->open_brackets.count || after.kind == TOK_ARROW || after.kind == '{') return after;
    parser->waiting = after;
    parser->has_waiting = true;
    return first;
}

/* A bracket is counted only once the grammar has taken it, so that an error at a brace or at the
 * wrong closing bracket can still point to the one left open. */
static void track_brackets(Parser *parser, Token taken) {
    if (taken.kind == '(' || taken.kind == '[')
        PUSH(parser->arena, parser->open_brackets, taken.span);
    else if ((taken.kind == ')' || taken.kind == ']') && parser->open_brackets.count)
        parser->open_brackets.count--;
    else if (taken.kind == '{' || taken.kind == '}')
        parser->open_brackets.count = 0;
}

int yylex(YYSTYPE *value, Span *span, Parser *p) {
    (void)value;
    track_brackets(p, p->latest);
    p->latest = next_significant_token(p);
    *span = p->latest.span;
    return p->latest.kind;
}

Program *parse_program(Diags *diags, const Source *source) {
    Parser parser = {.arena = diags->arena, .diags = diags, .source = source};
    parser.program = NEW(parser.arena, Program, 1);
    evt_yylex_init_extra(&parser, &parser.scanner);
    evt_yy_scan_bytes(source->text, source->length, parser.scanner);
    yyparse(&parser);
    evt_yylex_destroy(parser.scanner);
    return parser.program;
}
