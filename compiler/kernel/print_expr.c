/* Prints expressions, with parentheses where C needs them or a compiler would ask for them. */
#include "kernel/print.h"

#include <inttypes.h>
#include <math.h>

enum { LOOSEST = 0, SELECTION = 1, COMPARISON = 8, SUM = 10, PREFIX = 12, POSTFIX = 13 };

#define AS_SPELLING(id, spelling, precedence) {spelling, precedence},
static const struct {
    const char *spelling;
    int precedence;
} operators[] = {OPERATORS(AS_SPELLING)};

static int precedence(const Expr *expr) {
    if (expr->kind == EXPR_OPERATOR) return operators[expr->op].precedence;
    if (expr->kind == EXPR_SELECT) return SELECTION;
    const bool negative = expr->kind == EXPR_INTEGER
                              ? expr->value < 0
                              : expr->kind == EXPR_FLOAT && signbit(expr->real);
    return expr->kind == EXPR_CAST || negative ? PREFIX : POSTFIX;
}

static void print_expr(Text *out, const Expr *expr, int least);

static void print_float(Text *out, float value) {
    if (isnan(value))
        append(out, "NAN");
    else if (isinf(value))
        append(out, "%sINFINITY", value < 0 ? "-" : "");
    else
        append(out, "%sf", float_digits(out->arena, value));
}

/* Compilers warn of `a && b || c`, `a & b | c`, `a << b + c` and `a < b == c`, though C is clear
 * about them. */
static int least_for_operand(Operator op) {
    if (op == C_OR) return operators[C_AND].precedence + 1;
    if (op == C_XOR || op == C_BIT_OR) return operators[C_BIT_AND].precedence + 1;
    if (op == C_SHL || op == C_SHR) return SUM + 1;
    return op == C_EQ || op == C_NE ? COMPARISON + 1 : 0;
}

static void print_operator(Text *out, const Expr *expr) {
    const char *spelling = operators[expr->op].spelling;
    const int own = precedence(expr), least = least_for_operand(expr->op);
    if (expr->args.count == 1) {
        append(out, "%s", spelling);
        print_expr(out, expr->args.items[0], POSTFIX);
        return;
    }
    const Expr *left = expr->args.items[0];
    print_expr(out, left,
               left->kind == EXPR_OPERATOR && left->op == C_OR ? own : max_int(own, least));
    append(out, " %s ", spelling);
    print_expr(out, expr->args.items[1], max_int(own + 1, least));
}

static void print_list(Text *out, const char *open, Exprs items, const char *close) {
    append(out, "%s", open);
    for (int i = 0; i < items.count; i++) {
        append(out, "%s", i ? ", " : "");
        print_expr(out, items.items[i], LOOSEST);
    }
    append(out, "%s", close);
}

/* A parameter that the function does not use is left out, and its argument with it. */
static void print_call(Text *out, const Expr *call) {
    Exprs args = {0};
    for (int i = 0; i < call->args.count; i++)
        if (call->primitive || call->function->parameters.items[i]->used)
            PUSH(out->arena, args, call->args.items[i]);
    append(out, "%s", call->primitive ? call->primitive->name : call->function->symbol->name);
    print_list(out, "(", args, ")");
}

static void print_select(Text *out, const Expr *expr) {
    print_expr(out, expr->args.items[0], SELECTION + 1);
    append(out, " ? ");
    print_expr(out, expr->args.items[1], SELECTION + 1);
    append(out, " : ");
    print_expr(out, expr->args.items[2], SELECTION);
}

static void print_bare(Text *out, const Expr *expr) {
    const Expr *first = expr->args.count ? expr->args.items[0] : expr;
    switch (expr->kind) {
    case EXPR_INTEGER:
        append(out,
               expr->value == INT32_MIN   ? "INT32_MIN"
               : expr->value == INT64_MIN ? "INT64_MIN"
                                          : "%" PRId64,
               expr->value);
        break;
    case EXPR_FLOAT: print_float(out, expr->real); break;
    case EXPR_STRING: append(out, "\"%s\"", expr->text); break;
    case EXPR_SYMBOL: append(out, "%s", expr->symbol->name); break;
    case EXPR_OPERATOR: print_operator(out, expr); break;
    case EXPR_SELECT: print_select(out, expr); break;
    case EXPR_CAST:
        append(out, "(%s)", expr->type);
        print_expr(out, first, PREFIX);
        break;
    case EXPR_INDEX:
        print_expr(out, first, POSTFIX);
        append(out, "[%s]", expr_text(out->arena, expr->args.items[1]));
        break;
    case EXPR_MEMBER:
        print_expr(out, first, POSTFIX);
        append(out, "%s%s", strchr(first->type, '*') ? "->" : ".", expr->text);
        break;
    case EXPR_CALL: print_call(out, expr); break;
    case EXPR_LIST: print_list(out, "{", expr->args, "}"); break;
    }
}

static void print_expr(Text *out, const Expr *expr, int least) {
    const bool wrapped = precedence(expr) < least;
    append(out, "%s", wrapped ? "(" : "");
    print_bare(out, expr);
    append(out, "%s", wrapped ? ")" : "");
}

const char *expr_text(Arena *arena, const Expr *expr) {
    Text text = {.arena = arena};
    print_expr(&text, expr, LOOSEST);
    return text_string(&text);
}
