/* Builds expressions, folding what is known. */
#include "kernel/builder.h"

#include <math.h>

static Val new_val(Arena *arena, Expr expr, const Val *args, int count) {
    expr.arena = arena;
    for (int i = 0; i < count; i++) {
        const Expr *arg = expr_of(arena, args[i]);
        PUSH(arena, expr.args, arg);
    }
    return (Val){arena_copy(arena, &expr, sizeof expr), 0};
}

const Expr *expr_of(Arena *arena, Val value) {
    if (value.expr) return value.expr;
    return MAKE(arena, Expr, EXPR_INTEGER, arena, T_INT, .known = true, .value = value.immediate);
}

static bool known(Val value) {
    return !value.expr || value.expr->known;
}

static int64_t known_value(Val value) {
    return value.expr ? value.expr->value : value.immediate;
}

bool is_known(Val value, int64_t as) {
    return known(value) && known_value(value) == as;
}

Val plain(Val value) {
    return known(value) ? VAL(known_value(value)) : value;
}

static bool same_expr(const Expr *a, const Expr *b) {
    if (a->kind != b->kind || !same(a->type, b->type) || a->value != b->value || a->op != b->op ||
        a->symbol != b->symbol || a->primitive != b->primitive || a->function != b->function ||
        a->buffer != b->buffer || a->args.count != b->args.count)
        return false;
    if (a->real != b->real || signbit(a->real) != signbit(b->real)) return false;
    if (a->text && !same(a->text, b->text)) return false;
    for (int i = 0; i < a->args.count; i++)
        if (!same_expr(a->args.items[i], b->args.items[i])) return false;
    return true;
}

bool same_val(Val first, Val second) {
    if (first.expr && second.expr) return same_expr(first.expr, second.expr);
    return !first.expr && !second.expr && first.immediate == second.immediate;
}

static const char *type_of(Val value) {
    return value.expr ? value.expr->type : T_INT;
}

/* C's usual arithmetic conversions, for the types in use. */
static const char *common_type(Val left, Val right) {
    static const char *const widest_first[] = {T_DOUBLE, T_FLOAT, T_U64, T_I64, T_U32};
    if (strchr(type_of(left), '*')) return type_of(left);
    for (int i = 0; i < COUNT(widest_first); i++)
        if (same(type_of(left), widest_first[i]) || same(type_of(right), widest_first[i]))
            return widest_first[i];
    return T_INT;
}

static int64_t evaluate(Operator op, int64_t x, int64_t y) {
    switch (op) {
    case C_MUL: return x * y;
    case C_DIV: return y ? x / y : 0; /* a variant that does not get there may have a 0 */
    case C_REM: return y ? x % y : 0;
    case C_ADD: return x + y;
    case C_SUB: return x - y;
    case C_SHL: return x << y;
    case C_SHR: return x >> y;
    case C_LT: return x < y;
    case C_LE: return x <= y;
    case C_GT: return x > y;
    case C_GE: return x >= y;
    case C_EQ: return x == y;
    case C_NE: return x != y;
    case C_BIT_AND: return x & y;
    case C_XOR: return x ^ y;
    case C_BIT_OR: return x | y;
    case C_AND: return x && y;
    case C_OR: return x || y;
    case C_NEG:
    case C_NOT:
    case C_ADDRESS: break;
    }
    BUG("operator %d takes one operand", op);
}

/* A named 0 is kept, since it says which buffer is meant. A named 1 says nothing. */
static bool simplifies(Operator op, Val left, Val right, Val *result) {
    const bool left_zero = !left.expr && left.immediate == 0,
               right_zero = !right.expr && right.immediate == 0;
    const bool scales = op == C_MUL || op == C_DIV, shifts = op == C_SHL || op == C_SHR;
    if ((left_zero && (scales || op == C_REM || op == C_AND)) || (right_zero && op == C_MUL) ||
        (op == C_REM && is_known(right, 1)))
        *result = VAL(0);
    else if ((right_zero && (op == C_ADD || op == C_SUB || shifts)) ||
             ((scales || op == C_AND) && is_known(right, 1)))
        *result = left;
    else if ((left_zero && (op == C_ADD || op == C_OR)) ||
             ((op == C_MUL || op == C_AND) && is_known(left, 1)))
        *result = right;
    else
        return false;
    return true;
}

static bool regroups(Operator op, Val right) {
    return (op == C_ADD || op == C_AND) && right.expr && right.expr->kind == EXPR_OPERATOR &&
           right.expr->op == op && !same(right.expr->type, T_FLOAT);
}

/* The number that a value is written as a multiple of, as in 32 * slice, or 0. */
static int64_t leading_factor(Val value) {
    const Expr *expr = value.expr;
    if (!expr || expr->kind != EXPR_OPERATOR || expr->op != C_MUL) return 0;
    return expr->args.items[0]->kind == EXPR_INTEGER ? expr->args.items[0]->value : 0;
}

/* Layouts make such chains of factors, and the code reads better without them. */
static bool cancels(Operator op, Val left, Val right, Val *result) {
    const Val scaled = op == C_MUL ? right : left, number = op == C_MUL ? left : right;
    const int64_t factor = leading_factor(scaled);
    if (!factor || number.expr) return false;
    const Val rest = {scaled.expr->args.items[1], 0};
    if (op == C_MUL)
        *result = mul(number.immediate * factor, rest);
    else if (op == C_DIV && number.immediate % factor == 0)
        *result = quot(rest, number.immediate / factor);
    else if (op == C_REM && number.immediate % factor == 0)
        *result = mul(factor, rem(rest, number.immediate / factor));
    else
        return false;
    return true;
}

/* For how many variants its value is known: all as one, each, or none. */
static int count_values(Val value) {
    return !value.expr || value.expr->known ? 1 : value.expr->per_config.count;
}

static int64_t value_in(Val value, int config) {
    return known(value) ? known_value(value) : value.expr->per_config.items[config];
}

/* The result in each variant, or just one if they agree, or none if it takes more to tell. */
static PerConfig fold(Arena *arena, Operator op, Val left, Val right) {
    const int counts[] = {count_values(left), count_values(right)};
    PerConfig column = {0};
    bool agree = true;
    for (int i = 0; counts[0] && counts[1] && i < max_int(counts[0], counts[1]); i++) {
        PUSH(arena, column, evaluate(op, value_in(left, i), value_in(right, i)));
        agree &= column.items[i] == column.items[0];
    }
    if (agree && column.count) column.count = 1;
    return column;
}

Val binary(Operator op, Val left, Val right) {
    if (!left.expr && !right.expr) return VAL(evaluate(op, left.immediate, right.immediate));
    if (op == C_LT && !left.expr && !left.immediate) return binary(C_GT, right, left);
    Arena *arena = (left.expr ? left.expr : right.expr)->arena;
    const PerConfig column = fold(arena, op, left, right);
    const bool is_test = op >= C_LT, is_constant = column.count == 1;
    const int64_t value = is_constant ? column.items[0] : 0;
    if (is_constant && (is_test || !known(left) || !known(right))) return VAL(value);
    Val simpler;
    if (simplifies(op, left, right, &simpler) || cancels(op, left, right, &simpler)) return simpler;
    /* Conjunctions, and sums of integers, may be regrouped, which spares their parentheses. */
    if (regroups(op, right))
        return binary(op, binary(op, left, (Val){right.expr->args.items[0], 0}),
                      (Val){right.expr->args.items[1], 0});
    const Buffer *buffer = left.expr && left.expr->buffer ? left.expr->buffer
                           : right.expr                   ? right.expr->buffer
                                                          : NULL;
    return new_val(arena,
                   (Expr){EXPR_OPERATOR, .type = is_test ? T_BOOL : common_type(left, right),
                          .known = is_constant, .value = value,
                          .per_config = is_constant ? (PerConfig){0} : column, .op = op,
                          .buffer = op == C_ADD ? buffer : NULL},
                   VALS(left, right));
}

Val unary(Operator op, Val operand) {
    if (!operand.expr) return VAL(op == C_NOT ? !operand.immediate : -operand.immediate);
    Arena *arena = operand.expr->arena;
    const char *type =
        op == C_ADDRESS ? format(arena, "const %s *", type_of(operand)) : type_of(operand);
    return new_val(arena, (Expr){EXPR_OPERATOR, .type = type, .op = op}, VALS(operand));
}

Val real(Builder *b, float value) {
    return new_val(b->arena, (Expr){EXPR_FLOAT, .type = T_FLOAT, .real = value}, NULL, 0);
}

Val string(Builder *b, const char *text) {
    return new_val(b->arena, (Expr){EXPR_STRING, .type = "const char *", .text = text}, NULL, 0);
}

Val cast(Builder *b, const char *type, Val value) {
    if (same(type_of(value), type)) return value;
    return new_val(b->arena, (Expr){EXPR_CAST, .type = type}, VALS(value));
}

Val member(Val object, const char *name, const char *type) {
    return new_val(object.expr->arena, (Expr){EXPR_MEMBER, .type = type, .text = name},
                   VALS(object));
}

Val select_val(Builder *b, Val condition, Val chosen, Val otherwise) {
    if (known(condition)) return known_value(condition) ? chosen : otherwise;
    const char *type = same(type_of(chosen), type_of(otherwise)) ? type_of(chosen)
                                                                 : common_type(chosen, otherwise);
    return new_val(b->arena, (Expr){EXPR_SELECT, .type = type}, VALS(condition, chosen, otherwise));
}

/* An array has the type of its elements. */
Val element_val(Val array, Val index) {
    return new_val(array.expr->arena, (Expr){EXPR_INDEX, .type = array.expr->type},
                   VALS(array, index));
}

Val list_of(Builder *b, const Val *items, int count) {
    return new_val(b->arena, (Expr){EXPR_LIST, .type = T_VOID}, items, count);
}

Val symbol_val(Arena *arena, Symbol *symbol) {
    const Expr *value = symbol->value;
    return new_val(arena,
                   (Expr){EXPR_SYMBOL, .type = symbol->type, .known = value != NULL,
                          .value = value ? value->value : 0, .symbol = symbol,
                          .buffer = symbol->buffer},
                   NULL, 0);
}

Val outside(Builder *b, const char *name, const char *type) {
    return symbol_val(b->arena, MAKE(b->arena, Symbol, .name = name, .type = type));
}

Val truth(Builder *b, bool value) {
    return outside(b, value ? "true" : "false", T_BOOL);
}

static Expr *copy_of(Val value) {
    return arena_copy(value.expr->arena, value.expr, sizeof *value.expr);
}

Val within(Val address, const Buffer *buffer) {
    Expr *marked = copy_of(address);
    marked->buffer = buffer;
    return (Val){marked, 0};
}

Val cited(Val value, Span origin) {
    if (!value.expr) return value;
    Expr *marked = copy_of(value);
    marked->origin = origin;
    return (Val){marked, 0};
}

Val configured(Val value, PerConfig column) {
    Expr *marked = copy_of(value);
    marked->per_config = column;
    return (Val){marked, 0};
}

PerConfig cases_of(Builder *b, Val value, int64_t stand_in) {
    const PerConfig all = known(value) ? (PerConfig){0} : value.expr->per_config;
    PerConfig cases = {0};
    if (!all.count) PUSH(b->arena, cases, known(value) ? known_value(value) : stand_in);
    for (int64_t last = INT64_MIN; all.count; last = LAST(cases)) {
        int64_t next = INT64_MAX;
        for (int i = 0; i < all.count; i++)
            if (all.items[i] > last && all.items[i] < next) next = all.items[i];
        if (next == INT64_MAX) break;
        PUSH(b->arena, cases, next);
    }
    return cases;
}

Val with_type(Val value, const char *type) {
    Expr *typed = copy_of(value);
    typed->type = type;
    return (Val){typed, 0};
}

Val apply_primitive(Builder *b, const Primitive *primitive, const Val *args, int count) {
    const char *type = primitive->result ? primitive->result : T_VOID;
    return new_val(b->arena, (Expr){EXPR_CALL, .type = type, .primitive = primitive}, args, count);
}

Val apply_id(Builder *b, PrimitiveId id, const Val *args, int count) {
    return apply_primitive(b, primitive_of(id), args, count);
}

Val apply_function(Builder *b, Function *function, const Val *args, int count) {
    if (count != function->parameters.count)
        BUG("%s is given %d arguments", function->symbol->name, count);
    return new_val(b->arena,
                   (Expr){EXPR_CALL, .type = function->symbol->type, .function = function}, args,
                   count);
}
