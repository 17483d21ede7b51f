/* Checks expressions, turning each into a node. */
#include "check/idioms/idioms.h"

#include <math.h>

/* Inlining can make a short file deep or enormous, even if its nodes are few. A step is one term,
 * or one node that a pick passes. A term takes a byte at least, so text alone never runs out. */
enum { MAX_INLINED_DEPTH = 2 * MAX_TERM_DEPTH, MAX_STEPS = MAX_SOURCE_BYTES };

static const struct {
    const char *name;
    Kind kind;
    double value;
} builtin_constants[] = {{"inf", KIND_FLOAT, INFINITY},
                         {"nan", KIND_FLOAT, NAN},
                         {"true", KIND_BOOL, 1},
                         {"false", KIND_BOOL, 0}};

const Node *builtin_constant(Checker *c, Span span, const char *name) {
    for (int i = 0; i < COUNT(builtin_constants); i++)
        if (same(builtin_constants[i].name, name))
            return make_constant(c, span, builtin_constants[i].kind, builtin_constants[i].value);
    return NULL;
}

void list_builtin_constants(Arena *arena, Strings *names) {
    for (int i = 0; i < COUNT(builtin_constants); i++)
        PUSH(arena, *names, builtin_constants[i].name);
}

static const Node *report_function_as_value(Checker *c, Word name) {
    diag_error(c->diags, name.span, "'%s' is a function, not a value", name.text);
    return NULL;
}

static const Node *check_unbound_name(Checker *c, const Term *term) {
    const Word name = term->word;
    const Node *constant = builtin_constant(c, name.span, name.text);
    if (constant) return constant;
    if (is_builtin_function(name.text)) return report_function_as_value(c, name);
    report_unknown(c, term);
    return NULL;
}

static const Node *check_name(Checker *c, const Term *term) {
    const Word name = term->word;
    Binding *binding = look_up(c, name.text);
    if (!binding) return check_unbound_name(c, term);
    binding->used = true;
    if (binding->meaning == MEANS_VALUE) return binding->value;
    if (binding->meaning == MEANS_OUTPUT) {
        Diag *diag =
            diag_error(c->diags, name.span, "output '%s' is read before it is assigned", name.text);
        diag_note(
            diag, NOWHERE,
            "to update a tensor in place, take it as an input too, and pass one address for both");
        return NULL;
    }
    if (binding->item->type == ITEM_CONST) return expand_item(c, binding, name.span, NULL);
    return report_function_as_value(c, name);
}

/* ---- Operators, of which a few uses are valid but seldom meant ---- */

static void warn_of_wrapping(Checker *c, const Term *term, Op op, const Node *const *args,
                             const Node *result) {
    Number operands[MAX_ARITY] = {0};
    for (int i = 0; i < term->args.count; i++) operands[i] = args[i]->value;
    if (result->kind != KIND_INT || !op_wraps(op, KIND_INT, operands)) return;
    Diag *diag = diag_warning(c->diags, term->span, "this does not fit an i32, and wraps to %.0Lf",
                              result->value);
    diag_note(diag, NOWHERE, "for 64 bits, put i64(...) around an operand");
}

static void warn_of_power(Checker *c, const Term *term) {
    const Term *base = term->args.items[0];
    if (base->type != TERM_INTEGER || !(same(base->word.text, "2") || same(base->word.text, "10")))
        return;
    Diag *diag = diag_warning(c->diags, term->word.span, "'^' is an exclusive or, not a power");
    diag_note(diag, NOWHERE, "write pow(%s, n) for a power, or 0x%X ^ n if the bits are meant",
              base->word.text, same(base->word.text, "2") ? 2 : 10);
}

static bool mentions(const Term *term, const char *name) {
    if (term->type == TERM_NAME && same(term->word.text, name)) return true;
    EACH (arg, term->args)
        if (mentions(arg, name)) return true;
    return false;
}

/* As in `y = h + bias // bias`. */
static void warn_of_comment(Checker *c, const Term *term) {
    const Term *divisor = term->args.items[1];
    if (divisor->type != TERM_NAME || divisor->span.end != c->statement.end ||
        !mentions(term->args.items[0], divisor->word.text))
        return;
    Diag *diag = diag_warning(c->diags, term->word.span, "'//' divides by '%s', and rounds down",
                              divisor->word.text);
    diag_note(diag, NOWHERE,
              "a comment starts with '#'; if a division is meant, put it in brackets");
}

static const Node *check_operator(Checker *c, const Term *term) {
    const Term *first = term->args.items[0];
    if (same(term->word.text, "@")) return check_product(c, term, NULL);
    /* -2147483648 fits an i32 only together with its sign. */
    if (same(term->word.text, "-") && term->args.count == 1 && first->type == TERM_INTEGER)
        return make_number(c, term->span, format(c->arena, "-%s", first->word.text));

    Op op;
    if (!op_find(term->word.text, term->args.count, &op)) return report_foreign_operator(c, term);
    const Node *args[MAX_ARITY] = {0};
    for (int i = 0; i < term->args.count; i++) args[i] = check_term(c, term->args.items[i]);
    const Node *result = make_compute(c, term, op, args);
    if (!result) return NULL;
    if (result->type == NODE_CONSTANT) warn_of_wrapping(c, term, op, args, result);
    if (op == OP_BIT_XOR) warn_of_power(c, term);
    if (op == OP_FLOOR_DIV) warn_of_comment(c, term);
    return result;
}

/* ---- Any term ---- */

static const Node *check_member(Checker *c, const Term *term) {
    if (!same(term->word.text, "T")) return report_dotted(c, term);
    const Node *value = check_transpose(c, term);
    rely_on_positions(c, value);
    return value;
}

static const Node *check_by_type(Checker *c, const Term *term) {
    switch (term->type) {
    case TERM_INTEGER:
    case TERM_FLOAT: return make_number(c, term->span, term->word.text);
    case TERM_STRING: diag_error(c->diags, term->span, "a string is not a value"); return NULL;
    case TERM_NAME: return check_name(c, term);
    case TERM_OPERATOR: return check_operator(c, term);
    case TERM_CALL: return check_call(c, term);
    case TERM_PICK: return check_pick(c, term);
    case TERM_MEMBER: return check_member(c, term);
    case TERM_METHOD: return report_dotted(c, term);
    case TERM_LIST:
    case TERM_SLICE: diag_error(c->diags, term->span, "evt has no lists or tuples"); return NULL;
    }
    BUG("unknown term %d", term->type);
}

bool spend_steps(Checker *c, int steps) {
    if (c->steps > MAX_STEPS) return false;
    c->steps += steps;
    if (c->steps <= MAX_STEPS) return true;
    diag_error(c->diags, c->statement,
               "writing out the functions and picks here takes more than %d steps", MAX_STEPS);
    return false;
}

static bool within_limits(Checker *c) {
    if (c->steps > MAX_STEPS) return false;
    if (c->depth > MAX_INLINED_DEPTH) {
        diag_error(c->diags, c->statement,
                   "this is nested more than %d deep once functions are inlined",
                   MAX_INLINED_DEPTH);
        c->steps = MAX_STEPS + 1;
    }
    return spend_steps(c, 1);
}

const Node *check_term(Checker *c, const Term *term) {
    if (!within_limits(c)) return NULL;
    const int earlier_errors = c->diags->errors;
    c->depth++;
    const Node *node = check_by_type(c, term);
    c->depth--;
    return c->diags->errors > earlier_errors && !node ? remembered_value(c, term->span) : node;
}

bool check_integer(Checker *c, const Term *term, int least, int *value) {
    const Node *node = check_term(c, term);
    if (!node) return false;
    const bool is_fixed_size = node->type == NODE_SIZE && node->dim->fixed != SIZE_AT_RUN_TIME;
    if (node->type == NODE_CONSTANT && !is_integer(node->kind)) {
        Diag *diag = diag_error(c->diags, term->span, "expected an integer, but this is a %s",
                                node->kind == KIND_FLOAT ? "float" : "bool");
        if (term->type == TERM_OPERATOR && same(term->word.text, "/"))
            diag_note(diag, NOWHERE, "'/' always gives a float: a // b rounds down to an integer");
        return false;
    }
    if (!is_fixed_size && node->type != NODE_CONSTANT) {
        diag_error(c->diags, term->span, "expected an integer that is known at compile time");
        return false;
    }
    const Number known = is_fixed_size ? node->dim->fixed : node->value;
    if (known < least || known > INT32_MAX) {
        diag_error(c->diags, term->span, "expected at %s %d, but this is %.0Lf",
                   known < least ? "least" : "most", known < least ? least : INT32_MAX, known);
        return false;
    }
    *value = (int)known;
    return true;
}

/* A dimension's name has its size as its value, so it can be passed through a fn like any other. */
const Dim *check_dim(Checker *c, const Term *term) {
    const Node *node = check_term(c, term);
    if (node && node->type == NODE_SIZE) return node->dim;
    if (node) diag_error(c->diags, term->span, "expected the name of a dimension");
    return NULL;
}

static Binders parameters_of(const Checker *c, const char *name) {
    const Binding *binding = look_up(c, name);
    return binding && is_function(binding) ? binding->item->parameters : (Binders){0};
}

/* A call of a fn, or else of a reduction, as in "layer_norm(v, N, eps)". */
const char *usage_text(Checker *c, const char *name) {
    Text list = {.arena = c->arena};
    const Binders parameters = parameters_of(c, name);
    EACH (parameter, parameters)
        append(&list, "%s%s", list.length ? ", " : "", parameter->name.text);
    return format(c->arena, "%s(%s)", name, list.length ? text_string(&list) : "v, N");
}

/* A label can go only if it names the parameter in whose place it stands. */
static void report_label(Checker *c, const Term *call, int place) {
    const Term *arg = call->args.items[place];
    const Binders parameters = parameters_of(c, call->word.text);
    Diag *diag = diag_error(c->diags, arg->label.span, "'%s' takes its arguments by position",
                            call->word.text);
    if (place >= parameters.count) return;
    if (same(parameters.items[place]->name.text, arg->label.text))
        diag_fix(diag, (Span){arg->label.span.begin, arg->span.begin}, "");
    else
        diag_note(diag, NOWHERE, "their order is that of %s", usage_text(c, call->word.text));
}

bool check_arity(Checker *c, const Term *call, int arity) {
    bool is_usual = call->args.count == arity;
    EACH (arg, call->args)
        is_usual &= !arg->label.text && arg->type != TERM_LIST &&
                    (!is_needless(arg) || look_up(c, arg->word.text));
    if (is_usual) return true;
    if (report_foreign_arguments(c, call)) return false;
    if (call->args.count != arity) {
        Diag *diag = diag_error(c->diags, call->span, "'%s' takes %d argument%s, not %d",
                                call->word.text, arity, arity == 1 ? "" : "s", call->args.count);
        if (parameters_of(c, call->word.text).count > 1)
            diag_note(diag, NOWHERE, "as in %s", usage_text(c, call->word.text));
        return false;
    }
    for (int i = 0; i < arity; i++) {
        if (!call->args.items[i]->label.text) continue;
        report_label(c, call, i);
        return false;
    }
    return true;
}
