/* Refuses the expressions of NumPy and PyTorch that the grammar lets through. */
#include "graph/mending.h"

/* Several idioms may be tried on one call, and calls nest, so the answer is remembered. */
const Node *value_of(Checker *c, const Term *term) {
    const void **key = NEW(c->scratch, const void *, 2);
    key[0] = term;
    key[1] = c->scope;
    void **slot = map_slot(&c->asked, key, 2 * sizeof *key);
    if (*slot) return *(const Node **)*slot;
    const Node **value = *slot = NEW(c->scratch, const Node *, 1);
    return *value = check_term(c, term);
}

static bool is_spelled(const Term *term, const char *text) {
    return term->word.text && same(term->word.text, text);
}

const Node *report_foreign_operator(Checker *c, const Term *term) {
    Diag *diag = term->args.count == 3
                     ? diag_error(c->diags, term->word.span,
                                  "a choice between values is written with 'where'")
                     : diag_error(c->diags, term->word.span, "evt has no %s'%s'",
                                  same(term->word.text, "+") ? "unary " : "", term->word.text);
    if (diags_lists(c->diags, diag)) mend_idiom(c, diag, term);
    return NULL;
}

/* A built-in function that was given their arguments, such as `dim=1`. The message is kept only if
 * an idiom fits, since otherwise the caller has a more exact one. */
bool report_foreign_arguments(Checker *c, const Term *call) {
    const Binding *binding = look_up(c, call->word.text);
    if (c->diags->overflowed || (binding && binding->scope != c->prelude)) return false;
    Diag trial = {.arena = c->arena};
    if (!mend_idiom(c, &trial, call) || !trial.fix) return false;
    Diag *diag =
        diag_error(c->diags, call->span, "'%s' takes other arguments in evt", call->word.text);
    diag_fix(diag, trial.fix_span, trial.fix);
    diag->notes = trial.notes;
    return true;
}

/* ---- torch.relu(v), v.relu() and v.shape ---- */

static bool is_module(const Checker *c, const Term *term) {
    static const char *const modules[] = {"torch", "F",   "nn", "np", "numpy", "math", "scipy",
                                          "jnp",   "jax", "tl", "tf", "cp",    "cupy"};
    while (term->type == TERM_MEMBER) term = term->args.items[0];
    if (term->type != TERM_NAME) return false;
    const Binding *binding = look_up(c, term->word.text);
    if (binding && (!binding->value || binding->value->type != NODE_SIZE))
        return false; /* F may be a size too */
    for (int i = 0; i < COUNT(modules); i++)
        if (same(modules[i], term->word.text)) return true;
    return false;
}

/* The same as a plain call: without the module, and without the `_` of PyTorch's in-place forms. */
static Term as_call(Checker *c, const Term *term, bool from_module) {
    Term call = *term;
    call.args.items += from_module;
    call.args.count -= from_module;
    const int length = (int)strlen(term->word.text);
    if (length > 1 && term->word.text[length - 1] == '_')
        call.word.text = format(c->arena, "%.*s", length - 1, term->word.text);
    if (!from_module && same(call.word.text, "where"))
        call.word.text = "where_method"; /* its order differs */
    return call;
}

static const char *call_text(Checker *c, const Term *call) {
    Text text = {.arena = c->arena};
    append(&text, "%s(", call->word.text);
    for (int i = 0; i < call->args.count; i++) {
        const Term *arg = call->args.items[i];
        if (is_needless(arg)) continue;
        value_of(c, arg);
        append(&text, "%s%s", i ? ", " : "", argument_text(c, arg));
    }
    return format(c->arena, "%s)", text_string(&text));
}

/* Without its label, an argument could come to mean something else. */
static bool has_labels(const Term *call) {
    EACH (arg, call->args)
        if (arg->label.text && !is_needless(arg)) return true;
    return false;
}

static void offer_plain_call(Checker *c, Diag *diag, const Term *call) {
    if (!names_function(c, call->word.text))
        diag_note(diag, NOWHERE, "there is no function '%s' either", call->word.text);
    else if (has_labels(call))
        diag_note(diag, NOWHERE, "there is a function '%s', but it takes no named arguments",
                  call->word.text);
    else
        diag_fix(diag, call->span, call_text(c, call));
}

const Node *report_dotted(Checker *c, const Term *term) {
    const bool from_module = is_module(c, term->args.items[0]);
    const Term call = as_call(c, term, from_module);
    Diag *diag = from_module
                     ? diag_error(c->diags, span_join(term->args.items[0]->span, term->word.span),
                                  "evt has no modules: what is built in goes by its bare name")
                     : diag_error(c->diags, term->word.span,
                                  "only '.T' may follow a value, not '.%s'", term->word.text);
    if (!diags_lists(c->diags, diag) || mend_idiom(c, diag, &call)) return NULL;
    if (is_spelled(term->args.items[0], "self"))
        diag_note(diag, NOWHERE, "a kernel has no state: take each weight as an input");
    else if (term->type == TERM_METHOD)
        offer_plain_call(c, diag, &call);
    return NULL;
}

/* ---- bias[None, :], z[:, 0] and x.shape[1] ---- */

static bool is_new_axis(const Term *term) {
    return is_spelled(term, "None") || is_spelled(term, "newaxis");
}

/* `:`, or a dimension's own name, as in x[M, K]. */
static bool takes_all(Checker *c, const Term *term) {
    return is_spelled(term, ":") || (term->type == TERM_NAME && dims_at(c, NULL, term));
}

/* The subscripts that choose anything, by name; or NULL, with the one that has no translation. */
static const char *named_picks(Checker *c, const Node *value, Terms args, const Term **obstacle) {
    Text picks = {.arena = c->arena};
    long axis = 0, index;
    for (int i = 1; i < args.count; i++) {
        const Term *arg = *obstacle = args.items[i];
        if (is_spelled(arg, "...")) {
            axis = 0; /* what follows counts from the end */
            for (int j = i + 1; j < args.count; j++) axis -= !is_new_axis(args.items[j]);
        } else if (takes_all(c, arg)) {
            axis++;
        } else if (!is_new_axis(arg)) {
            const char *dim = arg->label.text ? arg->label.text : dim_at(c, value, axis++);
            if (!dim || !is_position(arg, &index) || index < 0) return NULL;
            append(&picks, "%s%s=%ld", picks.length ? ", " : "[", dim, index);
        }
    }
    return picks.length ? format(c->arena, "%s]", text_string(&picks)) : "";
}

static void report_shape(Checker *c, const Term *pick) {
    const Term *shape = pick->args.items[0];
    Diag *diag = diag_error(c->diags, shape->word.span,
                            "a dimension's name is also its size, so evt has no '.shape'");
    if (!diags_lists(c->diags, diag)) return;
    diag_fix(diag, pick->span, dims_at(c, value_of(c, shape->args.items[0]), pick->args.items[1]));
}

/* PyTorch's max and min give a pair, of which [0] is the values. */
static bool takes_values(const Term *pick) {
    const Term *subject = pick->args.items[0];
    return subject->type != TERM_NAME &&
           (is_spelled(subject, "max") || is_spelled(subject, "min")) && pick->args.count == 2 &&
           is_spelled(pick->args.items[1], "0");
}

const Node *report_subscripts(Checker *c, const Term *pick) {
    const Term *subject = pick->args.items[0], *obstacle = NULL;
    if (subject->type == TERM_MEMBER && is_spelled(subject, "shape")) {
        report_shape(c, pick);
        return NULL;
    }
    const Span brackets = {subject->span.end, pick->span.end - pick->parenthesised};
    if (takes_values(pick)) {
        diag_fix(diag_error(c->diags, brackets, "'%s' gives just the values", subject->word.text),
                 brackets, "");
        return NULL;
    }
    const char *picks = named_picks(c, value_of(c, subject), pick->args, &obstacle);
    Diag *diag = diag_error(
        c->diags, picks ? brackets : obstacle->span, "%s",
        picks && !*picks ? BROADCAST : "an index needs the name of its dimension, as in z[P=0]");
    long index;
    if (picks)
        diag_fix(diag, brackets, picks);
    else if (obstacle->type == TERM_SLICE)
        diag_note(diag, NOWHERE,
                  "evt has no slices: declare the parts as a dimension, such as [P=2, N], or pass "
                  "a smaller view");
    else if (!is_position(obstacle, &index))
        diag_note(diag, NOWHERE, GATHER);
    return NULL;
}
