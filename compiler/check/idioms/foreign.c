/* Refuses the expressions of NumPy and PyTorch that the grammar lets through. */
#include "check/idioms/idioms.h"

/* Several idioms may be tried on one call, and calls nest, so answers are remembered. */
static Memo *answer_for(Checker *c, Span term) {
    const struct {
        Span term;
        const Scope *scope;
    } key = {term, c->scope};
    return find_memo(&c->asked, &key, sizeof key);
}

void remember_value(Checker *c, Span term, const Node *value) {
    *answer_for(c, term) = (Memo){true, value};
}

const Node *remembered_value(Checker *c, Span term) {
    return answer_for(c, term)->value;
}

const Node *value_of(Checker *c, const Term *term) {
    Memo *answer = answer_for(c, term->span);
    if (!answer->is_known) *answer = (Memo){true, check_term(c, term)};
    return answer->value;
}

const Node *report_foreign_operator(Checker *c, const Term *term) {
    Diag *diag = term->args.count == 3
                     ? diag_error(c->diags, term->word.span,
                                  "a choice between values is written with 'where'")
                     : diag_error(c->diags, term->word.span, "evt has no %s'%s'",
                                  is_spelled(term, "+") ? "unary " : "", term->word.text);
    if (diags_lists(c->diags, diag)) suggest_translation(c, diag, term, FROM_ANYWHERE);
    return NULL;
}

/* Whether something may read the value that an in-place call changes, and its fix would not. */
static bool changes_what_is_read(Checker *c, const Term *call) {
    const Term *subject = call->args.count ? call->args.items[0] : NULL;
    while (subject && subject->args.count && subject->type != TERM_OPERATOR &&
           subject->type != TERM_CALL)
        subject = subject->args.items[0];
    if (!subject || subject->type != TERM_NAME || !look_up(c, subject->word.text)) return false;
    if (c->scope != c->kernel) return true;
    const char *name = subject->word.text;
    const int assigned = name_length(c->diags->source->text + c->statement.begin);
    if (count_mentions(c, (Span){c->statement.begin, c->statement.begin + assigned}, name))
        return count_mentions(c, c->statement, name) > 2;
    return look_up(c, name)->tensor ||
           count_mentions(c, span_join(c->statement, LAST(c->item->body)->span), name) > 1;
}

/* A built-in function that was given their arguments, such as `dim=1`. There is a message only if
 * an idiom fits, since otherwise the caller has a more exact one. */
bool report_foreign_arguments(Checker *c, const Term *call) {
    const Binding *binding = look_up(c, call->word.text);
    if (c->diags->overflowed || (binding && binding->scope != c->prelude)) return false;
    /* Python's own sum(v) goes along the first axis alone. */
    const bool is_unsure = (is_spelled(call, "sum") && call->args.count == 1) ||
                           (has_option(call, "inplace") && changes_what_is_read(c, call));
    const Translation *translation =
        find_translation(c, call, is_unsure ? FROM_ELSEWHERE : FROM_ANYWHERE);
    if (!translation) return false;
    Diag *diag =
        diag_error(c->diags, call->span, "'%s' takes other arguments in evt", call->word.text);
    if (diags_lists(c->diags, diag)) offer_translation(c, diag, translation);
    return true;
}

/* ---- torch.relu(v), v.relu() and v.shape ---- */

/* The defaults of those from elsewhere differ here and there, as with jax.nn.gelu. */
static bool is_module(const Checker *c, const Term *term, Origin *origin) {
    static const struct {
        const char *name;
        Origin origin;
    } modules[] = {{"torch", FROM_TORCH},   {"F", FROM_TORCH},       {"nn", FROM_TORCH},
                   {"np", FROM_NUMPY},      {"numpy", FROM_NUMPY},   {"scipy", FROM_NUMPY},
                   {"jnp", FROM_NUMPY},     {"cp", FROM_NUMPY},      {"cupy", FROM_NUMPY},
                   {"math", FROM_ANYWHERE}, {"jax", FROM_ELSEWHERE}, {"tl", FROM_ELSEWHERE},
                   {"tf", FROM_ELSEWHERE}};
    while (term->type == TERM_MEMBER) term = term->args.items[0];
    if (term->type != TERM_NAME) return false;
    const Binding *binding = look_up(c, term->word.text);
    if (binding && !dim_named(c, term)) return false; /* F may be a size too */
    for (int i = 0; i < COUNT(modules); i++) {
        if (!same(modules[i].name, term->word.text)) continue;
        *origin = modules[i].origin;
        return true;
    }
    return false;
}

/* NumPy's arrays have these methods too, with other meanings. */
static Origin origin_of_method(const Term *method) {
    const bool is_shared = is_spelled(method, "var") || is_spelled(method, "std") ||
                           is_spelled(method, "max") || is_spelled(method, "min");
    return !is_shared || has_option(method, "dim") || has_option(method, "keepdim") ? FROM_TORCH
                                                                                    : FROM_ANYWHERE;
}

/* The same as a plain call: without the module, and without the `_` of PyTorch's in-place forms. */
static Term as_call(Checker *c, const Term *term, bool from_module, Origin *origin) {
    Term call = *term;
    call.args.items += from_module;
    call.args.count -= from_module;
    const int length = (int)strlen(term->word.text);
    const bool has_suffix = length > 1 && term->word.text[length - 1] == '_';
    if (has_suffix) call.word.text = format(c->arena, "%.*s", length - 1, term->word.text);
    if ((has_suffix || has_option(term, "inplace")) && changes_what_is_read(c, &call))
        *origin = FROM_ELSEWHERE;
    if (!from_module && same(call.word.text, "where"))
        call.word.text = "where_method"; /* its order differs */
    return call;
}

const Node *report_dotted(Checker *c, const Term *term) {
    const Term *owner = term->args.items[0];
    Origin origin = origin_of_method(term);
    const bool from_module = is_module(c, owner, &origin);
    Diag *diag = from_module
                     ? diag_error(c->diags, span_join(owner->span, term->word.span),
                                  "evt has no modules: what is built in goes by its bare name")
                     : diag_error(c->diags, term->word.span,
                                  "only '.T' may follow a value, not '.%s'", term->word.text);
    if (!diags_lists(c->diags, diag)) return NULL;
    const Term call = as_call(c, term, from_module, &origin);
    const bool has_owner = from_module || owner->type != TERM_NAME || look_up(c, owner->word.text);
    if (!has_owner && is_spelled(owner, "self"))
        diag_note(diag, NOWHERE, "a kernel has no state: take each weight as an input");
    else if (!has_owner)
        diag_note(diag, NOWHERE, "'%s' is neither a value nor a library that evt knows",
                  owner->word.text);
    else if (!suggest_translation(c, diag, &call, origin) && term->type == TERM_METHOD)
        diag_note(
            diag, NOWHERE,
            names_function(c, call.word.text)
                ? "did you mean the function '%s'? Its arguments go by position, and may differ"
                : "there is no function '%s' either",
            call.word.text);
    return NULL;
}

/* ---- bias[None, :], z[:, 0] and x.shape[1] ---- */

static bool is_new_axis(const Term *term) {
    return is_spelled(term, "None") || is_spelled(term, "newaxis");
}

/* Subscripts, as they are read from left to right. */
typedef struct {
    const Node *value;
    Shape from, to;
    int axis;   /* the next of `from` */
    Text picks; /* as in ", P=0, Q=1" */
    bool adds_axes;
} Subscripts;

static void keep_axes(Subscripts *s, int count) {
    for (; count > 0; count--, s->axis++)
        add_axis(&s->to, s->axis < s->from.rank ? s->from.axes[s->axis] : NULL);
}

static bool read_index(Checker *c, Subscripts *s, const Term *arg) {
    const Dim *dim = s->axis < s->from.rank ? s->from.axes[s->axis] : NULL;
    long index;
    if (!dim || c->scope != c->kernel || !is_position(arg, &index) || index < 0) return false;
    rely_on_positions(c, s->value);
    append(&s->picks, ", %s=%ld", dim->name, index);
    s->value = s->value && index < dim->fixed && c->graph->nodes.count <= MAX_NODES
                   ? graph_pick(c->graph, s->value, dim, (int)index)
                   : NULL;
    s->axis++;
    return true;
}

/* NULL, or the first that has no translation. A dimension's own name takes all, as in x[M, K]. */
static const Term *read_subscripts(Checker *c, Subscripts *s, Terms args) {
    int unread = s->from.rank;
    for (int i = 1; i < args.count; i++)
        unread -= !is_new_axis(args.items[i]) && !is_spelled(args.items[i], "...");
    for (int i = 1; i < args.count; i++) {
        const Term *arg = args.items[i];
        const Dim *named = dim_named(c, arg);
        if (arg->label.text) return arg;
        s->adds_axes |= is_new_axis(arg);
        if (is_new_axis(arg))
            add_axis(&s->to, NULL);
        else if (is_spelled(arg, "..."))
            keep_axes(s, unread);
        else if (is_spelled(arg, ":") ||
                 (named && s->axis < s->from.rank && named == s->from.axes[s->axis]))
            keep_axes(s, 1);
        else if (!read_index(c, s, arg))
            return arg;
    }
    keep_axes(s, s->from.rank - s->axis);
    return NULL;
}

static void report_shape(Checker *c, const Term *pick) {
    const Term *shape = pick->args.items[0];
    Diag *diag = diag_error(c->diags, shape->word.span,
                            "a dimension's name is also its size, so evt has no '.shape'");
    if (!diags_lists(c->diags, diag) || pick->args.count != 2) return;
    Term size = {TERM_CALL, pick->span, .word = {"size"}};
    PUSH(c->scratch, size.args, shape->args.items[0]);
    PUSH(c->scratch, size.args, pick->args.items[1]);
    suggest_translation(c, diag, &size, FROM_ANYWHERE);
}

/* PyTorch's max and min along a dimension give a pair, of which [0] is the values. NumPy's give the
 * values, of which it is the first. */
static bool report_pair(Checker *c, const Term *pick, Span brackets) {
    const Term *subject = pick->args.items[0];
    if ((!is_spelled(subject, "max") && !is_spelled(subject, "min")) || !subject->args.count ||
        pick->args.count != 2 || pick->args.items[1]->type != TERM_INTEGER)
        return false;
    Origin origin = origin_of_method(subject);
    const bool from_module = is_module(c, subject->args.items[0], &origin);
    long position;
    const bool has_dim = has_option(subject, "dim") ||
                         (subject->args.count > 1 + from_module &&
                          is_position(subject->args.items[1 + from_module], &position));
    if (origin == FROM_NUMPY) return false;
    Diag *diag = diag_error(c->diags, brackets, "'%s' gives just the values", subject->word.text);
    if (!diags_lists(c->diags, diag)) return true;
    if (is_spelled(pick->args.items[1], "0"))
        diag_offer(diag, origin == FROM_TORCH && has_dim, brackets, "");
    else
        diag_note(diag, NOWHERE, "arg%s(v, N) gives the indices", subject->word.text);
    if (diag->fix) remember_value(c, pick->span, value_of(c, subject));
    return true;
}

/* Whether the name may be such a pair. */
static bool names_extremum(Checker *c, const Term *subject, const Node *value) {
    value = subject->type == TERM_NAME && value ? without_view(c, value) : NULL;
    return value && value->type == NODE_REDUCE &&
           (value->reduction == REDUCE_MAX || value->reduction == REDUCE_MIN);
}

const Node *report_subscripts(Checker *c, const Term *pick) {
    const Term *subject = pick->args.items[0];
    const Span brackets = {subject->span.end, pick->span.end - pick->parenthesised};
    if (subject->type == TERM_MEMBER && is_spelled(subject, "shape")) {
        report_shape(c, pick);
        return NULL;
    }
    if (report_pair(c, pick, brackets)) return NULL;
    const Node *value = value_of(c, subject);
    Subscripts s = {value, shape_of(c, value), .picks = {.arena = c->arena}};
    s.to = (Shape){min_int(s.from.rank, 0), .views = s.from.views};
    const Term *obstacle = read_subscripts(c, &s, pick->args);
    Diag *diag = diag_error(c->diags, obstacle ? obstacle->span : brackets, "%s",
                            obstacle || s.picks.length
                                ? "an index needs the name of its dimension, as in z[P=0]"
                                : BROADCAST);
    if (!diags_lists(c->diags, diag)) return NULL;
    const bool is_followed = s.axis == s.from.rank && c->scope == c->kernel && s.value;
    const bool is_exact =
        (is_followed || !s.adds_axes) && !(s.picks.length && names_extremum(c, subject, value));
    long index;
    if (!obstacle)
        diag_offer(diag, is_exact, brackets,
                   s.picks.length ? format(c->arena, "[%s]", text_string(&s.picks) + 2) : "");
    else if (obstacle->type == TERM_SLICE)
        diag_note(diag, NOWHERE,
                  "evt has no slices: declare the parts as a dimension, such as [P=2, N], or pass "
                  "a smaller view");
    else if (!is_position(obstacle, &index))
        diag_note(diag, NOWHERE, GATHER);
    if (diag->fix)
        remember_value(c, pick->span, s.adds_axes ? make_view(c, diag, s.value, s.to) : s.value);
    return NULL;
}
