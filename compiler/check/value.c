/* Makes well-typed nodes: the rules for literals, and for which kind an operation works in. */
#include "check/idioms/idioms.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

bool within_node_limit(Checker *c) {
    if (c->graph->nodes.count <= MAX_NODES) return true;
    diag_error(c->diags, c->statement,
               "this comes to more than %d nodes once functions and picks are written out",
               MAX_NODES);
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
        mend_idiom(c, diag, term, FROM_ANYWHERE);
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
    if (!value || value->arity == 0) return;
    Node *node = c->graph->nodes.items[value->id];
    if (!node->name) node->name = name;
    if (call) node->call = call;
}
