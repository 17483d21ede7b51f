/* Which strategy is taken. The launcher's own IR is run on the sizes to find that out, so an
 * explanation cannot disagree with it. NaN stands for whatever the sizes do not settle. */
#include "explain/explainer.h"

#include <math.h>

typedef struct {
    const Subject *subject;
    Map values; /* by the address of a Symbol */
} Host;

static double *value_of(Host *host, const Symbol *symbol) {
    void **slot = map_slot(&host->values, &symbol, sizeof symbol);
    if (!*slot) *slot = MAKE(host->values.arena, double, NAN);
    return *slot;
}

static double argument(const Host *host, const char *name) {
    EACH (field, host->subject->interface->fields)
        if (field->role == FIELD_SIZE && same(field->name, name))
            return (double)host->subject->sizes->along[field->dim->index];
    return NAN;
}

static double operate(const Expr *expr, double x, double y) {
    const bool is_real = same(expr->type, T_DOUBLE) || same(expr->type, T_FLOAT);
    switch (expr->op) {
    case C_NEG: return -x;
    case C_NOT: return x == 0;
    case C_MUL: return x * y;
    case C_DIV: return is_real ? x / y : trunc(x / y);
    case C_REM: return fmod(x, y);
    case C_ADD: return x + y;
    case C_SUB: return x - y;
    case C_LT: return x < y;
    case C_LE: return x <= y;
    case C_GT: return x > y;
    case C_GE: return x >= y;
    case C_EQ: return x == y;
    case C_NE: return x != y;
    case C_AND: return x != 0 && y != 0;
    case C_OR: return x != 0 || y != 0;
    default: return NAN;
    }
}

static double call(PrimitiveId id, double x, double y) {
    if (id == P_evt_times) return fmin(x * y, (double)INT64_MAX);
    if (id == P_evt_ceil_div) return ceil(x / y);
    if (id == P_evt_larger) return x > y ? x : y;
    if (id == P_evt_min) return x < y ? x : y;
    return NAN;
}

static double evaluate(Host *host, const Expr *expr) {
    double args[3] = {0};
    if (expr->known) return (double)expr->value;
    for (int i = 0; i < min_int(expr->args.count, COUNT(args)); i++)
        args[i] = evaluate(host, expr->args.items[i]);
    switch (expr->kind) {
    case EXPR_FLOAT: return expr->real;
    case EXPR_SYMBOL: return *value_of(host, expr->symbol);
    case EXPR_OPERATOR: return operate(expr, args[0], args[1]);
    case EXPR_SELECT: return args[0] != 0 ? args[1] : args[2];
    case EXPR_CAST: return same(expr->type, T_DOUBLE) ? args[0] : trunc(args[0]);
    case EXPR_MEMBER: return argument(host, expr->text);
    case EXPR_CALL: return expr->primitive ? call(expr->primitive->id, args[0], args[1]) : NAN;
    default: return NAN;
    }
}

/* The strategy of the first kernel that is mentioned, or NULL. */
static const Strategy *strategy_in_expr(const Unit *unit, const Expr *expr) {
    const Strategy *found = NULL;
    if (!expr) return NULL;
    EACH (decl, unit->decls)
        if (decl->function && decl->function->symbol == expr->symbol) return decl->strategy;
    EACH (arg, expr->args) found = found ? found : strategy_in_expr(unit, arg);
    return found;
}

static const Strategy *strategy_in_block(const Unit *unit, Block block) {
    const Strategy *found = NULL;
    EACH (stmt, block) {
        if (!found) found = strategy_in_expr(unit, stmt->value);
        if (!found) found = strategy_in_block(unit, stmt->body);
    }
    return found;
}

/* Up to the first branch that is taken and starts kernels. Returns their strategy, or NULL. */
static const Strategy *run_block(Host *host, Block block) {
    EACH (stmt, block) {
        const double value = stmt->value ? evaluate(host, stmt->value) : NAN;
        const Symbol *set = stmt->target ? stmt->target->symbol : stmt->symbol;
        if (set) *value_of(host, set) = value;
        if (stmt->kind != STMT_IF) continue;
        const Block taken = value != 0 ? stmt->body : stmt->otherwise;
        const Strategy *found = strategy_in_block(host->subject->unit, taken);
        if (found) return found;
        run_block(host, taken);
    }
    return NULL;
}

const Strategy *strategy_taken(Arena *arena, const Subject *subject) {
    Host host = {subject, {.arena = arena}};
    const Strategy *taken = NULL;
    EACH (decl, subject->unit->decls)
        if (decl->function && same(decl->function->symbol->name, subject->interface->launcher))
            taken = run_block(&host, decl->function->body);
    return taken ? taken : LAST(subject->strategies);
}
