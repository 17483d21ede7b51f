/* Checks calls: inlines a fn, or finds the built-in operation, cast or special form. */
#include "check/idioms/idioms.h"

/* ---- The number of arguments, and their labels ---- */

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

/* ---- Inlining ---- */

/* -D takes the place of a constant's value, but does not narrow its kind. */
static const Node *override_constant(Checker *c, const Binding *binding, const Node *declared) {
    const Define *define = find_define(c, binding->name.text);
    if (!define || !declared) return declared;
    return define_value(c, define, binding->name.span, declared->kind);
}

static Scope *bind_parameters(Checker *c, const Binding *function, const Node *const *args) {
    const Binders parameters = function->item->parameters;
    Scope *scope = new_scope(c->scratch, function->scope);
    for (int i = 0; i < parameters.count; i++)
        declare(c, scope, parameters.items[i]->name, MEANS_VALUE)->value = args ? args[i] : NULL;
    return scope;
}

static const Node *inline_item(Checker *c, Binding *binding, Span use, const Node *const *args) {
    const Checker caller = *c;
    if (binding->scope == c->prelude && !c->in_prelude) {
        c->in_prelude = true;
        c->prelude_call = use;
    }
    c->scope = bind_parameters(c, binding, args);
    binding->used = binding->expanding = true;
    const Node *value = check_term(c, binding->item->value);
    binding->expanding = false;
    c->scope = caller.scope;
    c->in_prelude = caller.in_prelude;
    return binding->item->type == ITEM_CONST ? override_constant(c, binding, value) : value;
}

static Memo *find_expansion(Checker *c, const Binding *binding, const Node *const *args) {
    const size_t count = (size_t)binding->item->parameters.count;
    const void **key = NEW(c->scratch, const void *, count + 1);
    key[count] = binding;
    for (size_t i = 0; args && i < count; i++) key[i] = args[i];
    return find_memo(c->expansions, key, (count + 1) * sizeof *key);
}

/* The value of a const, or of a fn on `args`. With no args, a fn's body is only checked. Items are
 * pure, so each is inlined once for the same arguments, however often it is used. */
const Node *expand_item(Checker *c, Binding *binding, Span use, const Node *const *args) {
    if (binding->expanding)
        return REFUSE(c, use, "'%s' is defined in terms of itself", binding->name.text);
    Memo *expansion = find_expansion(c, binding, args);
    if (!expansion->is_known) *expansion = (Memo){true, inline_item(c, binding, use, args)};
    return expansion->value;
}

/* A mistake inside a fn may be the fault of the arguments that the kernel gave it. */
static void note_call(Checker *c, const Term *call, int first_diag) {
    for (int i = first_diag; i < c->diags->list.count; i++) {
        Diag *diag = c->diags->list.items[i];
        if (diag->span.begin < c->statement.begin || diag->span.begin >= c->statement.end)
            diag_note(diag, call->span, "in this call of '%s'", call->word.text);
    }
}

static const Node *const *check_arguments(Checker *c, const Term *call) {
    const Node **args = NEW(c->scratch, const Node *, (size_t)call->args.count);
    for (int i = 0; i < call->args.count; i++) args[i] = check_term(c, call->args.items[i]);
    return args;
}

/* The prelude's text cannot be shown, so what it asks of a call is checked here: its parameter N is
 * a dimension of the first argument. */
static bool suits_prelude(Checker *c, const Term *call, Binders parameters,
                          const Node *const *args) {
    for (int i = 0; i < parameters.count; i++) {
        if (!args[i]) return false;
        if (same(parameters.items[i]->name.text, "N") &&
            !check_reduced_dim(c, call, call->args.items[i], args[0], args[i]))
            return false;
    }
    return true;
}

static const Node *call_function(Checker *c, const Term *call, Binding *function) {
    if (!check_arity(c, call, function->item->parameters.count)) return NULL;
    const Node *const *args = check_arguments(c, call);
    if (function->scope == c->prelude && !suits_prelude(c, call, function->item->parameters, args))
        return NULL;
    const int first_new = c->graph->nodes.count, first_diag = c->diags->list.count;
    const Node *result = expand_item(c, function, call->span, args);
    if (c->scope == c->kernel) note_call(c, call, first_diag);
    const bool is_private = function->scope == c->prelude && call->word.text[0] == '_';
    if (result && result->id >= first_new && !is_private)
        name_value(c, result, NULL, call->word.text);
    return result;
}

/* ---- Forms whose arguments are not all values ---- */

static const Node *call_dot(Checker *c, const Term *call) {
    if (is_grouped(c, call))
        return (call->args.count > 3 ? check_product : report_bad_grouping)(c, call);
    const int arity = call->args.count < 2 ? 3 : call->args.count;
    return check_arity(c, call, arity) ? check_product(c, call) : NULL;
}

static const Node *call_index(Checker *c, const Term *call) {
    const Dim *dim = check_arity(c, call, 1) ? check_dim(c, call->args.items[0]) : NULL;
    return dim ? make_node(c, call->span, (Node){NODE_INDEX, .dim = dim, .kind = KIND_INT}) : NULL;
}

static const Node *call_cast(Checker *c, const Term *call, evt_dtype dtype) {
    return check_arity(c, call, 1) ? make_cast(c, call->span, dtype, check_arguments(c, call)[0])
                                   : NULL;
}

typedef struct {
    const char *name;
    const Node *(*check)(Checker *c, const Term *call);
} Form;

static const Form forms[] = {
    {"dot", call_dot},           {"index", call_index},    {"stack", check_stack},
    {"sum", check_reduction},    {"mean", check_mean},     {"logsumexp", check_reduction},
    {"max", check_reduction},    {"min", check_reduction}, {"argmax", check_reduction},
    {"argmin", check_reduction}, {"argtop", check_argtop}, {"segment", check_segment},
    {"uniform", check_uniform},
};

/* ---- Finding the callee ---- */

static const Form *find_form(const char *name) {
    for (int i = 0; i < COUNT(forms); i++)
        if (same(forms[i].name, name)) return &forms[i];
    return NULL;
}

static bool find_function_op(const char *name, Op *op) {
    for (int arity = 1; arity <= MAX_ARITY; arity++)
        if (op_find(name, arity, op)) return true;
    return false;
}

bool is_builtin_function(const char *name) {
    Op op;
    evt_dtype dtype;
    return find_form(name) || find_function_op(name, &op) || dtype_find(name, &dtype);
}

void list_builtin_functions(Arena *arena, Strings *names) {
    for (int i = 0; i < COUNT(forms); i++) PUSH(arena, *names, forms[i].name);
    for (int i = 0; i < EVT_DTYPE_COUNT; i++) PUSH(arena, *names, dtype_name(i));
    for (int i = 0; i < OP_COUNT; i++)
        if (!op_is_operator(i)) PUSH(arena, *names, op_info(i)->name);
}

static const Node *call_builtin(Checker *c, const Term *call) {
    const Form *form = find_form(call->word.text);
    if (form) return form->check(c, call);
    Op op;
    if (find_function_op(call->word.text, &op))
        return check_arity(c, call, op_info(op)->arity)
                   ? make_compute(c, call, op, check_arguments(c, call))
                   : NULL;
    evt_dtype dtype;
    return dtype_find(call->word.text, &dtype) ? call_cast(c, call, dtype)
                                               : report_unknown(c, call);
}

/* An output hides nothing until it has a value, so `gelu = gelu(...)` works. */
static Binding *look_up_callee(Checker *c, const char *name) {
    Binding *binding = look_up(c, name);
    if (!binding || binding->meaning != MEANS_OUTPUT) return binding;
    Checker outside = *c;
    outside.scope = binding->scope->outer;
    return look_up(&outside, name);
}

const Node *check_call(Checker *c, const Term *call) {
    Binding *binding = look_up_callee(c, call->word.text);
    if (!binding) return call_builtin(c, call);
    if (is_function(binding)) return call_function(c, call, binding);
    evt_dtype dtype;
    if (find_dtype_constant(c, binding, &dtype)) return call_cast(c, call, dtype);
    Diag *diag =
        diag_error(c->diags, call->word.span, "'%s' is a value, not a function", call->word.text);
    const bool hides = is_builtin_function(call->word.text) ||
                       map_get(&c->prelude->by_name, call->word.text) != NULL;
    diag_note(diag, binding->name.span, "it is defined here%s",
              hides ? ", and hides the built-in function" : "");
    return NULL;
}
