/* Checks expressions, turning each into a well-typed node. */
#include "check/idioms/idioms.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* ---- Making nodes: the rules for literals, and for which kind an operation works in ---- */

bool within_node_limit(Checker *c) {
    if (c->graph->nodes.count <= MAX_NODES) return true;
    diag_error(c->diags, c->statement,
               "this comes to more than %d nodes once functions and picks are expanded", MAX_NODES);
    return false;
}

const Node *make_node(Checker *c, Span span, Node pattern) {
    for (int i = 0; i < pattern.arity; i++)
        if (!pattern.args[i]) return NULL;
    if (c->graph->nodes.count > MAX_NODES) return NULL;
    pattern.span = c->in_prelude ? c->prelude_call : span;
    pattern.statement = c->statement;
    const Node *node = graph_node(c->graph, pattern);
    return within_node_limit(c) ? node : NULL;
}

const Node *make_constant(Checker *c, Span span, Kind kind, Number value) {
    return make_node(c, span, (Node){.type = NODE_CONSTANT, .kind = kind, .value = value});
}

const Node *make_size(Checker *c, Span span, const Dim *dim) {
    return make_node(c, span, (Node){NODE_SIZE, .dim = dim, .kind = KIND_INT});
}

/* `text` is a numeric literal, perhaps with a sign. */
const Node *make_number(Checker *c, Span span, const char *text) {
    const bool is_hex = strpbrk(text, "xX");
    if (!is_hex && strpbrk(text, ".eE")) {
        const float value = strtof(text, NULL);
        if (isfinite(value)) return make_constant(c, span, KIND_FLOAT, value);
        diag_error(c->diags, span, "%s is beyond the largest f32, 3.4028235e38", text);
        return NULL;
    }
    errno = 0;
    const long long value = strtoll(text, NULL, is_hex ? 16 : 10);
    if (errno != ERANGE)
        return make_constant(c, span, value == (int32_t)value ? KIND_INT : KIND_LONG, value);
    Diag *diag = diag_error(c->diags, span, "%s does not fit an i64", text);
    if (!is_hex) diag_note(diag, NOWHERE, "a number with a point is a float: %s.0", text);
    return NULL;
}

const Node *make_widened(Checker *c, const Node *value, Kind kind) {
    if (!value || value->kind >= kind) return value;
    return make_node(c, value->span, (Node){NODE_WIDEN, .kind = kind, .arity = 1, .args = {value}});
}

const Node *make_cast(Checker *c, Span span, evt_dtype dtype, const Node *value) {
    if (dtype == EVT_F32) return make_widened(c, value, KIND_FLOAT);
    const Kind kind = dtype_kind(dtype);
    return make_node(c, span,
                     (Node){NODE_CAST, .dtype = dtype, .kind = kind, .arity = 1,
                            .args = {make_widened(c, value, kind)}});
}

static bool is_condition(Checker *c, Op op, const Term *term, const Node *value) {
    if (value->kind == KIND_BOOL) return true;
    Diag *diag = diag_error(c->diags, term->span, "expected a bool, but this is an %s",
                            kind_name(value->kind));
    const char *text = source_quote(c->arena, c->diags->source, term->span);
    /* Python's `a or b` is one of the two numbers. */
    diag_offer(diag, op != OP_AND && op != OP_OR, term->span, format(c->arena, "%s != 0", text));
    return false;
}

/* How many of the operands, from the first, must be bools. */
static int condition_count(const OpInfo *info) {
    return info->typing == TYPING_LOGIC ? info->arity : info->typing == TYPING_SELECT;
}

static Kind narrowest_kind(Typing typing) {
    if (typing == TYPING_REAL) return KIND_FLOAT;
    return typing == TYPING_LOGIC || typing == TYPING_SELECT ? KIND_BOOL : KIND_INT;
}

/* NumPy and PyTorch combine conditions with `&`, `|` and `^`, and others raise to a power with `^`.
 */
static bool takes_bits(Checker *c, const Term *term, Op op, const Node *const *args) {
    const Kind widest = args[0]->kind > args[1]->kind ? args[0]->kind : args[1]->kind;
    if (is_integer(widest)) return true;
    Diag *diag = diag_error(c->diags, term->word.span, "'%s' takes integers, not %s",
                            op_info(op)->name, widest == KIND_BOOL ? "bools" : "floats");
    if (!diags_lists(c->diags, diag)) return false;
    if (widest == KIND_BOOL)
        suggest_translation(c, diag, term, FROM_ANYWHERE);
    else if (op == OP_BIT_XOR)
        diag_note(diag, NOWHERE, "did you mean a power? That is pow(a, b)");
    else if (op == OP_BIT_AND || op == OP_BIT_OR)
        diag_note(diag, NOWHERE,
                  "did you mean '%s'? Unlike '%s', it binds more loosely than a comparison",
                  op == OP_BIT_AND ? "and" : "or", op_info(op)->name);
    return false;
}

const Node *make_compute(Checker *c, const Term *term, Op op, const Node *const *args) {
    const OpInfo *info = op_info(op);
    const int conditions = condition_count(info);
    Kind kind = narrowest_kind(info->typing);
    for (int i = 0; i < info->arity; i++) {
        if (!args[i] || (i < conditions && !is_condition(c, op, term->args.items[i], args[i])))
            return NULL;
        if (args[i]->kind > kind) kind = args[i]->kind;
    }
    if (info->typing == TYPING_BITS && !takes_bits(c, term, op, args)) return NULL;
    Node node = {NODE_COMPUTE, op, .arity = info->arity};
    node.kind = info->typing == TYPING_COMPARE ? KIND_BOOL : kind;
    for (int i = 0; i < info->arity; i++)
        node.args[i] = i < conditions ? args[i] : make_widened(c, args[i], kind);
    return make_node(c, term->span, node);
}

/* Only computed values take names. The outermost call is the last to name its result, and wins. */
void name_value(Checker *c, const Node *value, const char *name, const char *call) {
    if (value) value = untransposed(value);
    if (!value || value->arity == 0 || value->tensor) return;
    Node *node = c->graph->nodes.items[value->id];
    if (!node->name) node->name = name;
    if (call) node->call = call;
}

/* ---- Names ---- */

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

static const Node *check_name(Checker *c, const Term *term) {
    const Word name = term->word;
    Binding *binding = look_up(c, name.text);
    if (binding) binding->used = true;
    const Node *constant = binding ? NULL : builtin_constant(c, name.span, name.text);
    if (constant) return constant;
    if (names_function(c, name.text))
        return REFUSE(c, name.span, "'%s' is a function, not a value", name.text);
    if (!binding) return report_unknown(c, term);
    if (binding->meaning == MEANS_VALUE && binding->tensor && binding->tensor->scattered)
        return REFUSE(c, name.span, "output '%s' is written only in part, so it cannot be read",
                      name.text);
    if (binding->value && binding->value->type == NODE_SIZE)
        c->named_dims |= dim_bit(binding->value->dim);
    if (binding->meaning == MEANS_VALUE) return binding->value;
    if (binding->meaning == MEANS_OUTPUT) {
        Diag *diag =
            diag_error(c->diags, name.span, "output '%s' is read before it is assigned", name.text);
        diag_note(
            diag, NOWHERE,
            "to update a tensor in place, take it as an input too, and pass one address for both");
        return NULL;
    }
    evt_dtype dtype;
    if (find_dtype_constant(c, binding, &dtype))
        return REFUSE(c, name.span, "'%s' is a dtype, not a value", name.text);
    return expand_item(c, binding, name.span, NULL);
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
    if (base->type != TERM_INTEGER || !(is_spelled(base, "2") || is_spelled(base, "10"))) return;
    Diag *diag = diag_warning(c->diags, term->word.span, "'^' is an exclusive or, not a power");
    diag_note(diag, NOWHERE, "write pow(%s, n) for a power, or 0x%X ^ n if the bits are meant",
              base->word.text, is_spelled(base, "2") ? 2 : 10);
}

static bool mentions(const Term *term, const char *name) {
    if (term->type == TERM_NAME && is_spelled(term, name)) return true;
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
    if (is_spelled(term, "@")) return check_product(c, term);
    /* -2147483648 fits an i32 only together with its sign. */
    if (is_negation(term) && first->type == TERM_INTEGER)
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
    if (!is_spelled(term, "T")) return report_dotted(c, term);
    const Node *value = check_transpose(c, term);
    rely_on_positions(c, value);
    return value;
}

static const Node *check_by_type(Checker *c, const Term *term) {
    switch (term->type) {
    case TERM_INTEGER:
    case TERM_FLOAT: return make_number(c, term->span, term->word.text);
    case TERM_STRING: return REFUSE(c, term->span, "a string is not a value");
    case TERM_NAME: return check_name(c, term);
    case TERM_OPERATOR: return check_operator(c, term);
    case TERM_CALL: return check_call(c, term);
    case TERM_PICK: return check_pick(c, term);
    case TERM_MEMBER: return check_member(c, term);
    case TERM_METHOD: return report_dotted(c, term);
    case TERM_LIST:
    case TERM_SLICE: return REFUSE(c, term->span, "evt has no lists or tuples");
    }
    BUG("unknown term %d", term->type);
}

/* Inlining can make a short file deep or enormous, even if its nodes are few. A step is one term,
 * or one node that a pick passes. A term takes a byte at least, so text alone never runs out. */
enum { MAX_INLINED_DEPTH = 2 * MAX_TERM_DEPTH, MAX_STEPS = MAX_SOURCE_BYTES };

bool spend_steps(Checker *c, int steps) {
    if (c->steps > MAX_STEPS) return false;
    c->steps += steps;
    if (c->steps <= MAX_STEPS) return true;
    diag_error(c->diags, c->statement,
               "expanding the functions and picks here takes more than %d steps", MAX_STEPS);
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
        if (term->type == TERM_OPERATOR && is_spelled(term, "/"))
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
