/* Prints declarations, statements and expressions. It decides only how they look. */
#include "base/c_names.h"
#include "kernel/ir.h"
#include "kernel/wrap.h"
#include <inttypes.h>
#include <math.h>

/* ---- Expressions, with parentheses where C needs them or a compiler would ask for them ---- */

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

/* Compilers warn of `a && b || c`, `a & b | c`, `a ^ b + c`, `a << b + c` and `a < b == c`,
 * though C is clear about them. */
static int least_for_operand(Operator op, const Expr *operand) {
    const bool is_bitwise = op == C_BIT_AND || op == C_XOR || op == C_BIT_OR;
    if (is_bitwise && precedence(operand) == SUM) return SUM + 1;
    if (op == C_OR) return operators[C_AND].precedence + 1;
    if (op == C_XOR || op == C_BIT_OR) return operators[C_BIT_AND].precedence + 1;
    if (op == C_SHL || op == C_SHR) return SUM + 1;
    return op == C_EQ || op == C_NE ? COMPARISON + 1 : 0;
}

static void print_operator(Text *out, const Expr *expr) {
    const char *spelling = operators[expr->op].spelling;
    const int own = precedence(expr);
    if (expr->args.count == 1) {
        append(out, "%s", spelling);
        print_expr(out, expr->args.items[0], POSTFIX);
        return;
    }
    const Expr *left = expr->args.items[0], *right = expr->args.items[1];
    print_expr(out, left,
               left->kind == EXPR_OPERATOR && left->op == C_OR
                   ? own
                   : max_int(own, least_for_operand(expr->op, left)));
    append(out, " %s ", spelling);
    print_expr(out, right, max_int(own + 1, least_for_operand(expr->op, right)));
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
        print_list(out, "[", (Exprs){expr->args.items + 1, 1}, "]");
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

static const char *expr_text(Arena *arena, const Expr *expr) {
    Text text = {.arena = arena};
    print_expr(&text, expr, LOOSEST);
    return text_string(&text);
}

/* ---- Names for locals that clash with nothing ---- */

typedef struct {
    const Unit *unit;
    Map visible;             /* the names in scope */
    VEC(const char *) names; /* the same, innermost last */
    Map last_suffix;         /* by wished-for name, so that the thousandth clash is quick too */
} Locals;

static bool is_free(const Locals *locals, const char *name) {
    return !map_get(&locals->visible, name) && !map_get(&locals->unit->taken, name) &&
           !is_primitive_name(name);
}

/* `stem` itself, or else with the next number that makes it free. */
static const char *numbered(Locals *locals, const char *stem) {
    Arena *arena = locals->unit->arena;
    const char *name = stem;
    while (!is_free(locals, name)) {
        int *last = map_get(&locals->last_suffix, stem);
        if (!last) map_put(&locals->last_suffix, stem, last = MAKE(arena, int, 1));
        name = format(arena, "%s_%d", stem, ++*last);
        if (is_free(locals, name) && c_owns_name(name)) name = format(arena, "%s_", name);
    }
    return name;
}

/* Brings the symbol into scope, and changes its name if that is taken. Nothing is shadowed. */
static void name_local(Locals *locals, Symbol *symbol) {
    Arena *arena = locals->unit->arena;
    const char *name = symbol->name;
    const Symbol *holder = map_get(&locals->visible, name);
    if (symbol->role && holder && !holder->role) name = format(arena, "%s_%s", name, symbol->role);
    if (c_owns_name(name)) name = format(arena, "the_%s", name);
    symbol->name = numbered(locals, name);
    map_put(&locals->visible, symbol->name, symbol);
    PUSH(arena, locals->names, symbol->name);
}

/* Ends the scope of all but the first `keep` names. */
static void forget_locals(Locals *locals, int keep) {
    while (locals->names.count > keep)
        map_put(&locals->visible, locals->names.items[--locals->names.count], NULL);
    locals->last_suffix = (Map){.arena = locals->unit->arena};
}

typedef struct {
    Arena *arena;
    Text *out;
    bool show_effects;
    int indent;
    Locals locals;
} Printer;

static int position(const Printer *p) {
    return (int)p->out->length;
}

static const char *declaration(const Printer *p, const Symbol *symbol) {
    Text text = {.arena = p->arena};
    append(&text, "%s", declarator(p->arena, symbol->type, symbol->name));
    EACH (extent, symbol->extents) append(&text, "[%s]", extent ? expr_text(p->arena, extent) : "");
    return text_string(&text);
}

/* ---- Statements ---- */

static const char *note_of(const Printer *p, const Stmt *stmt) {
    const Effects effects = p->show_effects ? own_effects(p->arena, stmt) : (Effects){0};
    if (!effects.accesses.count || stmt->value->function) return stmt->text;
    Text text = {.arena = p->arena};
    EACH (access, effects.accesses)
        append(&text, "%s%s %s of %s", text.length ? ", " : "",
               access->proxy == PROXY_ASYNC ? "async" : "generic",
               access->touch == TOUCH_READ ? "read" : "write", access->buffer->name);
    return text_string(&text);
}

static const char *declaration_head(Printer *p, const Stmt *stmt) {
    const bool is_constant = stmt->kind == STMT_LET && !strchr(stmt->symbol->type, '*');
    name_local(&p->locals, stmt->symbol);
    return format(p->arena, "%s%s", is_constant ? "const " : "", declaration(p, stmt->symbol));
}

static const char *declaration_text(Printer *p, const Stmt *stmt) {
    const char *head = declaration_head(p, stmt);
    if (!stmt->value) return format(p->arena, "%s;", head);
    return format(p->arena, "%s = %s;", head, expr_text(p->arena, stmt->value));
}

static bool is_table(const Stmt *stmt) {
    if (stmt->kind != STMT_LET || !stmt->symbol->extents.count) return false;
    const Expr *first = stmt->value->args.items[0];
    return first->kind == EXPR_LIST || same(stmt->symbol->type, T_DOUBLE);
}

/* As many whole rows to a line as fit. */
static void print_table(Printer *p, const Stmt *stmt) {
    const int indent = p->indent + INDENT_WIDTH;
    const char *line = NULL;
    put_code(p->out, p->indent, format(p->arena, "%s = {", declaration_head(p, stmt)), NULL);
    EACH (row, stmt->value->args) {
        const char *text = format(p->arena, "%s,", expr_text(p->arena, row));
        const bool fits = line && indent + strlen(line) + 1 + strlen(text) <= PAGE_WIDTH;
        if (line && !fits) put_code(p->out, indent, line, NULL);
        line = fits ? format(p->arena, "%s %s", line, text) : text;
    }
    put_code(p->out, indent, line, NULL);
    put_code(p->out, p->indent, "};", NULL);
}

/* `x = x + y` is printed as `x += y`. */
static const char *assignment_text(const Printer *p, const Expr *target, const Expr *value) {
    const char *name = expr_text(p->arena, target);
    const bool updates = value->kind == EXPR_OPERATOR &&
                         (value->op == C_ADD || value->op == C_XOR) &&
                         value->args.items[0] == target;
    if (!updates) return format(p->arena, "%s = %s;", name, expr_text(p->arena, value));
    return format(p->arena, "%s %s %s;", name,
                  value->op == C_ADD ? "+=" : "^=", expr_text(p->arena, value->args.items[1]));
}

/* The text of a statement that has no block. */
static const char *simple_text(Printer *p, const Stmt *stmt) {
    if (stmt->symbol) return declaration_text(p, stmt);
    if (stmt->kind == STMT_ASSIGN) return assignment_text(p, stmt->target, stmt->value);
    if (!stmt->value)
        return stmt->kind == STMT_BREAK      ? "break;"
               : stmt->kind == STMT_CONTINUE ? "continue;"
                                             : "return;";
    return format(p->arena, "%s%s;", stmt->kind == STMT_RETURN ? "return " : "",
                  expr_text(p->arena, stmt->value));
}

static void print_block(Printer *p, Block block);

static bool is_one_liner(Block body) {
    return is_just(body, STMT_CALL) || is_just(body, STMT_ASSIGN) || is_just(body, STMT_RETURN) ||
           is_just(body, STMT_BREAK) || is_just(body, STMT_CONTINUE);
}

/* A body of one plain statement needs no braces, and follows its head if it fits there. */
static void print_one_liner(Printer *p, const char *head, const Stmt *stmt) {
    Stmt *only = stmt->body.items[0];
    const char *line = format(p->arena, "%s %s", head, simple_text(p, only));
    if (p->indent + strlen(line) > PAGE_WIDTH) {
        put_code(p->out, p->indent, head, stmt->text);
        print_block(p, stmt->body);
        return;
    }
    only->printed.begin = position(p);
    put_code(p->out, p->indent, line, stmt->text ? stmt->text : note_of(p, only));
    only->printed.end = position(p);
}

static const char *if_head(const Printer *p, const Stmt *stmt) {
    return format(p->arena, "if (%s)", expr_text(p->arena, stmt->value));
}

static void print_braced(Printer *p, const char *head, const Stmt *stmt) {
    put_code(p->out, p->indent, head ? format(p->arena, "%s {", head) : "{", stmt->text);
    print_block(p, stmt->body);
    if (is_just(stmt->otherwise, STMT_IF)) {
        const Stmt *next = stmt->otherwise.items[0];
        print_braced(p, format(p->arena, "} else %s", if_head(p, next)), next);
        return;
    }
    if (stmt->otherwise.count) {
        put_code(p->out, p->indent, "} else {", NULL);
        print_block(p, stmt->otherwise);
    }
    put_code(p->out, p->indent, "}", NULL);
}

static bool has_only_one_liners(const Stmt *stmt) {
    if (!is_one_liner(stmt->body)) return false;
    if (is_just(stmt->otherwise, STMT_IF)) return has_only_one_liners(stmt->otherwise.items[0]);
    return !stmt->otherwise.count || is_one_liner(stmt->otherwise);
}

static void print_compound(Printer *p, const char *head, const Stmt *stmt) {
    if (!has_only_one_liners(stmt)) {
        print_braced(p, head, stmt);
        return;
    }
    print_one_liner(p, head, stmt);
    const Stmt *next = stmt->otherwise.count ? stmt->otherwise.items[0] : NULL;
    if (next && next->kind == STMT_IF)
        print_compound(p, format(p->arena, "else %s", if_head(p, next)), next);
    else if (next)
        print_one_liner(p, "else", &(Stmt){.body = stmt->otherwise});
}

static void print_for(Printer *p, const Stmt *stmt) {
    static const char *const pragmas[] = {"", "EVT_UNROLL ", "EVT_NO_UNROLL ", "EVT_UNROLL_8 "};
    const int outer_names = p->locals.names.count;
    name_local(&p->locals, stmt->symbol);
    const char *name = stmt->symbol->name, *step = expr_text(p->arena, stmt->step);
    const char *test =
        stmt->limit ? format(p->arena, " %s < %s", name, expr_text(p->arena, stmt->limit)) : "";
    print_compound(p,
                   format(p->arena, "%sfor (%s = %s;%s; %s%s%s)", pragmas[stmt->unroll],
                          declaration(p, stmt->symbol), expr_text(p->arena, stmt->value), test,
                          name, same(step, "1") ? "++" : " += ", same(step, "1") ? "" : step),
                   stmt);
    forget_locals(&p->locals, outer_names);
}

static void print_block(Printer *p, Block block) {
    const int outer_names = p->locals.names.count;
    p->indent += INDENT_WIDTH;
    for (int i = 0; i < block.count; i++) {
        Stmt *stmt = block.items[i];
        if (stmt->kind == STMT_COMMENT && i > 0 && block.items[i - 1]->kind != STMT_COMMENT)
            append(p->out, "\n");
        stmt->printed.begin = position(p);
        if (stmt->kind == STMT_COMMENT) {
            if (stmt->text) put_comment(p->out, p->indent, stmt->text);
        } else if (stmt->kind == STMT_IF) {
            print_compound(p, if_head(p, stmt), stmt);
        } else if (stmt->kind == STMT_FOR) {
            print_for(p, stmt);
        } else if (stmt->kind == STMT_SCOPE) {
            print_braced(p, NULL, stmt);
        } else if (is_table(stmt)) {
            print_table(p, stmt);
        } else {
            put_code(p->out, p->indent, simple_text(p, stmt), note_of(p, stmt));
        }
        stmt->printed.end = position(p);
    }
    p->indent -= INDENT_WIDTH;
    forget_locals(&p->locals, outer_names);
}

/* ---- Declarations ---- */

static const char *function_head(Printer *p, const Function *function) {
    Text list = {.arena = p->arena};
    EACH (parameter, function->parameters) {
        if (!parameter->used && function->kind < FUNCTION_KERNEL) continue;
        name_local(&p->locals, parameter);
        append(&list, "%s%s", list.length ? ", " : "", declaration(p, parameter));
    }
    if (!list.length) append(&list, T_VOID);
    const Symbol *symbol = function->symbol, *first = function->parameters.items[0];
    if (function->resident_blocks)
        return format(p->arena, "EVT_KERNEL_RESIDENT(%s, %s, %d, %s, %s)", symbol->name,
                      expr_text(p->arena, function->threads), function->resident_blocks,
                      first->type, first->name);
    if (function->kind == FUNCTION_KERNEL)
        return format(p->arena, "EVT_KERNEL(%s, %s, %s, %s)", symbol->name,
                      expr_text(p->arena, function->threads), first->type, first->name);
    static const char *const qualifiers[] = {[FUNCTION_DEVICE] = "EVT_DEVICE",
                                             [FUNCTION_HOST_DEVICE] = "EVT_HOST_DEVICE",
                                             [FUNCTION_HOST] = "static",
                                             [FUNCTION_EXPORTED] = "EVT_API"};
    return format(p->arena, "%s %s(%s)", qualifiers[function->kind], declaration(p, symbol),
                  text_string(&list));
}

static void print_function(Printer *p, const Function *function, bool with_body) {
    put_code(p->out, 0,
             format(p->arena, "%s%s", function_head(p, function), with_body ? " {" : ";"), NULL);
    if (with_body) {
        if (function->guard) append(p->out, "#if %s\n", function->guard);
        print_block(p, function->body);
        if (function->guard) append(p->out, "#endif\n");
        append(p->out, "}\n");
    }
    forget_locals(&p->locals, 0);
}

static const char *member_text(const Printer *p, const Symbol *member) {
    if (member->alias) {
        const Symbol alias = {member->alias, member->type};
        return format(p->arena, "union { %s; %s; };", declaration(p, member),
                      declaration(p, &alias));
    }
    if (!member->value) return format(p->arena, "%s;", declaration(p, member));
    return format(p->arena, "%s = %s,", member->name, expr_text(p->arena, member->value));
}

/* The members' notes line up. */
static void print_members(Printer *p, const char *open, Symbols members, const char *close) {
    int width = 0;
    EACH (member, members)
        if (member->note) width = max_int(width, (int)strlen(member_text(p, member)));
    append(p->out, "%s\n", open);
    EACH (member, members) {
        const bool fits =
            member->note &&
            INDENT_WIDTH + width + strlen(" // ") + strlen(member->note) <= PAGE_WIDTH;
        member->printed.begin = position(p);
        put_code(p->out, INDENT_WIDTH,
                 format(p->arena, "%-*s", fits ? width : 0, member_text(p, member)), member->note);
        member->printed.end = position(p);
    }
    append(p->out, "%s\n", close);
}

static void print_decl(Printer *p, Decl *decl) {
    decl->printed = (Span){position(p), position(p)};
    if (decl->kind == DECL_CONSTANTS && !decl->members.count) return;
    if (decl->kind != DECL_HEADING) {
        append(p->out, "\n");
        if (decl->comment) put_comment(p->out, 0, decl->comment);
    }
    if (decl->before) append(p->out, "%s", decl->before);
    switch (decl->kind) {
    case DECL_HEADING: put_heading(p->out, decl->comment); break;
    case DECL_CONSTANTS: print_members(p, "enum {", decl->members, "};"); break;
    case DECL_STRUCT:
        print_members(p, "typedef struct {", decl->members, format(p->arena, "} %s;", decl->name));
        break;
    case DECL_FUNCTION: print_function(p, decl->function, true); break;
    case DECL_PROTOTYPE: print_function(p, decl->function, false); break;
    }
    if (decl->after) append(p->out, "%s", decl->after);
    decl->printed.end = position(p);
}

void print_unit(Text *out, const Unit *unit, bool show_effects) {
    Printer printer = {out->arena, out, show_effects,
                       .locals = {unit, {unit->arena}, .last_suffix = {unit->arena}}};
    EACH (decl, unit->decls) print_decl(&printer, decl);
}
