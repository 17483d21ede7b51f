/* Translates a call or an operator of NumPy or PyTorch into evt, by the rows of idioms.def. */
#include "check/idioms/idioms.h"

#include <strings.h>

typedef struct {
    const char *theirs, *ours;
    When when;
    const char *note;
} Idiom;

static const Idiom idioms[] = {
#define IDIOM(theirs, ours, when, note) {theirs, ours, when, note},
#define ADVICE(names, note) {names, NULL, ALWAYS, note},
#include "check/idioms/idioms.def"
};

enum { MAX_PARAMETERS = 5 };

/* A row, parsed, and the user's arguments by the place of their parameter. */
struct Translation {
    const Idiom *idiom;
    Source source;
    Term *theirs, *ours;
    Term call;
    Term *given[MAX_PARAMETERS];
    const char *dims_text;
    DimSet dims;
    bool is_exact;
};

/* A quick test, so that few rows need parsing. */
static bool mentions(const Idiom *idiom, const char *name) {
    const char *text = idiom->theirs, *end = text + strcspn(text, "(");
    for (const char *at = text; (at = strstr(at, name)) && at < end; at++)
        if (!name_length(name) ||
            ((at == text || at[-1] == ' ') && !name_length(at + strlen(name))))
            return true;
    return false;
}

static Translation *parse_idiom(Arena *arena, const Idiom *idiom, const Term *call) {
    const char *text = format(arena, "const a = %s\nconst b = %s", idiom->theirs, idiom->ours);
    const Source source = {"idiom", text, (int)strlen(text)};
    Diags diags = {.arena = arena, .source = &source};
    const Program *program = parse_program(&diags, &source);
    if (diags.errors) BUG("cannot parse the idiom %s", idiom->theirs);
    return MAKE(arena, Translation, idiom, source, program->items.items[0]->value,
                program->items.items[1]->value, *call);
}

/* ---- Binding the arguments ---- */

static bool is_named(const Term *term, const char *name) {
    return term->type == TERM_NAME && is_spelled(term, name);
}

/* The place of the parameter, or their count if there is none. */
static int find_parameter(const Term *theirs, const char *name) {
    int place = 0;
    EACH (parameter, theirs->args) {
        if (parameter->label.text ? same(parameter->label.text, name) : is_named(parameter, name))
            break;
        place++;
    }
    return place;
}

static Term *given_for(const Translation *t, const char *name) {
    const int place = find_parameter(t->theirs, name);
    return place < t->theirs->args.count ? t->given[place] : NULL;
}

bool has_option(const Term *call, const char *label) {
    EACH (arg, call->args)
        if (arg->label.text && same(arg->label.text, label)) return !is_named(arg, "False");
    return false;
}

bool is_needless(const Term *arg) {
    const char *label = arg->label.text ? arg->label.text : "";
    return is_named(arg, "None") || same(label, "keepdim") || same(label, "keepdims") ||
           same(label, "inplace");
}

static bool bind_arguments(Translation *t) {
    for (int i = 0; i < t->call.args.count; i++) {
        Term *arg = t->call.args.items[i];
        if (is_needless(arg)) continue;
        const char *label = arg->label.text;
        const int place =
            label ? find_parameter(t->theirs, same(label, "axis") ? "dim" : label) : i;
        if (place >= t->theirs->args.count || t->given[place]) return false;
        t->given[place] = arg;
    }
    for (int i = 0; i < t->theirs->args.count; i++) {
        const Term *parameter = t->theirs->args.items[i], *given = t->given[i];
        if (is_named(parameter, "None") != !given) return false;
        const bool is_literal = parameter->type != TERM_NAME || parameter->label.text;
        if (given && is_literal &&
            (given->type != parameter->type || !is_spelled(given, parameter->word.text)))
            return false;
    }
    return true;
}

/* ---- Judging the fit ---- */

static const Term *find_word(const Term *term, const char *word) {
    if (is_spelled(term, word)) return term;
    EACH (arg, term->args) {
        const Term *found = find_word(arg, word);
        if (found) return found;
    }
    return NULL;
}

static bool is_dim(const Term *term) {
    return is_named(term, "dim") || is_named(term, "dims");
}

static bool is_operand(const Translation *t, const Term *parameter) {
    return parameter->type == TERM_NAME && !is_dim(parameter) &&
           find_word(t->ours, parameter->word.text);
}

/* Whether a word of the translation means something else here, as with the user's own `fn gelu`. */
static bool is_hidden(const Checker *c, const Translation *t, const Term *term) {
    EACH (arg, term->args)
        if (is_hidden(c, t, arg)) return true;
    const Binding *binding = look_up(c, term->word.text);
    return binding && binding->scope != c->prelude && binding->meaning != MEANS_OUTPUT &&
           term->type != TERM_MEMBER && !is_dim(term) && !given_for(t, term->word.text);
}

static Fit judge_product(Checker *c, Translation *t, const Term *product) {
    const char *right_name = product->args.items[1]->word.text;
    const Node *left = value_of(c, given_for(t, product->args.items[0]->word.text));
    const Node *right = value_of(c, given_for(t, right_name));
    const Term *equation = given_for(t, "equation");
    const Shape a = shape_of(c, left), b = shape_of(c, right);
    const Dim *summed = !equation ? summed_by_position(a, b, same(right_name, "weight"))
                        : equation->type == TERM_STRING
                            ? summed_by_equation(a, b, equation->word.text)
                            : NULL;
    const bool names_dim = product->type == TERM_CALL;
    if (names_dim ? !summed || c->scope != c->kernel : !summed && equation) return UNFIT;
    if (!left || !right) return FITS;
    if (!summed) return MAY_FIT;
    if (!names_dim) return dim_count(left->dims & right->dims) == 1 ? FITS : MAY_FIT;
    t->dims = dim_bit(summed);
    t->dims_text = summed->name;
    return FITS;
}

/* A shape of one size stands for the last axis. */
static Fit judge_normalized_shape(Checker *c, Translation *t, const Term *sizes) {
    const bool is_list = sizes->type == TERM_LIST;
    if (is_list ? sizes->args.count != 1 : t->call.args.count != 2 || !dim_named(c, sizes))
        return UNFIT;
    const Term *size = is_list ? sizes->args.items[0] : sizes;
    const Node *input = value_of(c, t->given[0]);
    const Shape shape = shape_of(c, input);
    const Dim *last = shape.rank > 0 ? shape.axes[shape.rank - 1] : NULL, *dim = dim_named(c, size);
    if (!dim && (!last || c->scope != c->kernel)) return UNFIT;
    t->dims = dim_bit(dim ? dim : last);
    t->dims_text = dim ? size->word.text : last->name;
    return is_list && (!dim || dim == last) ? FITS : MAY_FIT;
}

static Fit judge_dims(Checker *c, Translation *t) {
    const Term *sizes = given_for(t, "normalized_shape"), *dim = given_for(t, "dim");
    const Term *product = find_word(t->ours, find_word(t->ours, "@") ? "@" : "dot");
    if (product) return judge_product(c, t, product);
    if (sizes) return judge_normalized_shape(c, t, sizes);
    const bool takes_several = find_word(t->ours, "dims");
    if (!takes_several && !dim) return FITS;
    const Node *input = value_of(c, t->given[0]);
    if (dim) {
        t->dims_text = dims_at(c, input, dim, &t->dims);
    } else if (input && input->dims && c->scope == c->kernel) {
        const char *list = dims_text(c->graph, t->dims = input->dims);
        t->dims_text = format(c->arena, "%.*s", (int)strlen(list) - 2, list + 1);
    }
    return t->dims_text && (takes_several || dim_count(t->dims) == 1) ? FITS : UNFIT;
}

/* A new axis or a transpose can be dropped only where what becomes of it can be followed. */
static bool knows_axes(Checker *c, const Translation *t) {
    const Term *place = given_for(t, "place"), *first = given_for(t, "dim0");
    if (!place && !first) return true;
    const int rank = shape_of(c, value_of(c, t->given[0])).rank;
    if (place) return c->scope == c->kernel && place_of(place, rank + 1) >= 0;
    const int a = place_of(first, rank), b = place_of(given_for(t, "dim1"), rank);
    return a >= 0 && b >= 0 && a != b;
}

static Fit judge(Checker *c, Translation *t, Origin origin) {
    if ((t->theirs->type == TERM_OPERATOR) != (t->call.type == TERM_OPERATOR) ||
        !same(t->theirs->word.text, t->call.word.text) || !bind_arguments(t))
        return UNFIT;
    Terms operands = {0};
    for (int i = 0; i < t->theirs->args.count; i++) {
        if (!is_operand(t, t->theirs->args.items[i])) continue;
        if (t->given[i]->type == TERM_STRING || t->given[i]->type == TERM_LIST) return UNFIT;
        PUSH(c->scratch, operands, t->given[i]);
    }
    const Fit dims = judge_dims(c, t);
    const Fit fit = dims == UNFIT ? UNFIT : judge_operands(c, t->idiom->when, operands, origin);
    if (fit != FITS) return fit;
    return dims == FITS && knows_axes(c, t) && !is_hidden(c, t, t->ours) ? FITS : MAY_FIT;
}

static const Translation *find_row(Checker *c, const Term *call, Origin origin) {
    const Translation *guess = NULL;
    for (const Idiom *idiom = idioms; idiom < idioms + COUNT(idioms); idiom++) {
        if (!idiom->ours || !mentions(idiom, call->word.text)) continue;
        Translation *t = parse_idiom(c->scratch, idiom, call);
        const Fit fit = judge(c, t, origin);
        t->is_exact = fit == FITS && !(idiom->when & INEXACT);
        if (fit == FITS) return t;
        if (fit == MAY_FIT && !guess) guess = t;
    }
    return guess;
}

/* ---- Casts ---- */

static const char *dtype_meant(Checker *c, const Term *term, bool *is_exact) {
    if (term->type == TERM_MEMBER && is_spelled(term, "dtype")) term = term->args.items[0];
    const Binding *binding = term->type == TERM_NAME ? look_up(c, term->word.text) : NULL;
    if (!binding)
        return dtype_known_as(term->type == TERM_STRING ? term->word.text : argument_text(c, term),
                              is_exact);
    const Tensor *tensor = binding->tensor;
    if (!tensor) return NULL;
    *is_exact = binding->value && binding->value->tensor == tensor;
    return dtype_name(tensor->dtype == EVT_TF32 ? EVT_F32 : tensor->dtype);
}

/* `v.half()`, `np.float16(v)` and `v.astype(x.dtype)` are all the row to(input, 'f16'). */
static const Translation *find_cast(Checker *c, const Term *call, Origin origin) {
    const char *name = call->word.text;
    const bool takes_dtype = mentions(&(Idiom){"to astype type type_as"}, name);
    if (call->args.count != 1 + takes_dtype || call->type == TERM_OPERATOR) return NULL;
    bool is_exact = false;
    const char *dtype =
        takes_dtype
            ? dtype_meant(c, call->args.items[1], &is_exact)
            : dtype_known_as(origin == FROM_TORCH ? format(c->arena, "torch.%s", name) : name,
                             &is_exact);
    if (!dtype || (strchr("iu", dtype[0]) && strcasecmp(dtype, name) == 0))
        return NULL; /* that is evt's own cast, which rounds */
    Term cast = {TERM_CALL, call->span, .word = {"to"}};
    PUSH(c->scratch, cast.args, call->args.items[0]);
    PUSH(c->scratch, cast.args, MAKE(c->scratch, Term, TERM_STRING, .word = {dtype}));
    return find_row(c, &cast, is_exact ? origin : FROM_ELSEWHERE);
}

const Translation *find_translation(Checker *c, const Term *call, Origin origin) {
    const Translation *row = find_row(c, call, origin);
    return row ? row : find_cast(c, call, origin);
}

/* ---- Writing ---- */

const char *argument_text(Checker *c, const Term *term) {
    const int skip = term->parenthesised;
    const Span span = {term->span.begin + skip, term->span.end - skip};
    const char *text = source_text(c->arena, c->diags->source, span);
    return strpbrk(text, "\r\n") ? source_quote(c->arena, c->diags->source, span) : text;
}

/* What stands for a word of the row's translation, or NULL if the word stays. */
static const char *substitute(Checker *c, const Translation *t, const Term *word, bool is_inner) {
    if (is_dim(word)) return t->dims_text;
    const Term *given = word->type == TERM_NAME ? given_for(t, word->word.text) : NULL;
    if (!given) return NULL;
    const char *text = argument_text(c, given);
    const bool is_number = given->type == TERM_INTEGER || given->type == TERM_FLOAT;
    const bool is_loose =
        given->type == TERM_OPERATOR || (is_number && t->ours->type == TERM_MEMBER);
    return is_inner && is_loose ? format(c->arena, "(%s)", text) : text;
}

static void substitute_all(Checker *c, const Translation *t, const Term *term, bool is_inner,
                           Edits *edits) {
    const char *text = substitute(c, t, term, is_inner);
    if (text) PUSH(c->arena, *edits, ((Edit){term->word.span, text}));
    EACH (arg, term->args) substitute_all(c, t, arg, term->type != TERM_CALL, edits);
}

static const char *translate(Checker *c, const Translation *t) {
    const bool is_inner = !stands_alone(c->diags->source, t->call.span);
    Edits edits = {0};
    substitute_all(c, t, t->ours, is_inner, &edits);
    const char *text = apply_edits(c->arena, &t->source, t->ours->span, edits);
    const bool binds_tightly =
        t->ours->type != TERM_OPERATOR ||
        (same(t->ours->word.text, "@") && suits_product(c->diags->source, t->call.span));
    return is_inner && !binds_tightly ? format(c->arena, "(%s)", text) : text;
}

/* ---- The value of a translation ---- */

/* Gives a reduction an argument for each of its dimensions, in the place of `dims`. */
static void bind_dims(Checker *c, Scope *scope, Term *term, DimSet dims) {
    EACH (arg, term->args) bind_dims(c, scope, arg, dims);
    if (!term->args.count || !is_named(LAST(term->args), "dims")) return;
    term->args.count--;
    EACH (dim, c->graph->dims) {
        if (!(dims & dim_bit(dim))) continue;
        const Word name = {format(c->scratch, "dim%d", dim->index)};
        declare(c, scope, name, MEANS_VALUE)->value = make_size(c, dim->span, dim);
        PUSH(c->scratch, term->args, MAKE(c->scratch, Term, TERM_NAME, .word = name));
    }
}

/* It is checked like a fn of the prelude. Its mistakes are left until the fix has been taken. */
static const Node *evaluate(Checker *c, const Translation *t) {
    Scope *scope = new_scope(c->scratch, c->prelude);
    for (int i = 0; i < t->theirs->args.count; i++) {
        const Term *parameter = t->theirs->args.items[i];
        if (!is_operand(t, parameter)) continue;
        const Node *value = value_of(c, t->given[i]);
        declare(c, scope, parameter->word, MEANS_VALUE)->value = value;
    }
    const Dim *dim = t->dims ? first_dim(c->graph, t->dims) : NULL;
    if (dim) declare(c, scope, (Word){"dim"}, MEANS_VALUE)->value = make_size(c, dim->span, dim);
    bind_dims(c, scope, t->ours, t->dims);
    const Checker caller = *c;
    Diags muted = {.arena = c->scratch, .source = &t->source, .muted = true};
    c->diags = &muted;
    c->scope = scope;
    c->in_prelude = true;
    c->prelude_call = t->call.span;
    const Node *value = check_term(c, t->ours);
    c->diags = caller.diags;
    c->scope = caller.scope;
    c->in_prelude = false;
    return value;
}

/* The shape that the call has, where that is more than its translation keeps. */
static bool find_view(Checker *c, const Translation *t, const Node *value, Shape *view) {
    const Term *place = given_for(t, "place"), *first = given_for(t, "dim0");
    const Term *dim = given_for(t, "dim");
    const bool keeps = has_option(&t->call, "keepdim") || has_option(&t->call, "keepdims");
    const bool reduces = dim && (keeps || !dim_named(c, dim)) && !(value->dims & t->dims);
    if (!place && !first && !reduces) {
        *view = shape_of(c, value);
        return t->ours->type == TERM_MEMBER;
    }
    const Shape input = shape_of(c, value_of(c, t->given[0]));
    const int gap = place ? place_of(place, input.rank + 1) : -1;
    const int a = first ? place_of(first, input.rank) : -1;
    const int b = first ? place_of(given_for(t, "dim1"), input.rank) : -1;
    *view = (Shape){min_int(input.rank, 0), .views = input.views};
    for (int i = 0; i < input.rank; i++) {
        const Dim *axis = input.axes[i == a ? b : i == b ? a : i];
        const bool is_reduced = axis && t->dims & dim_bit(axis);
        if (i == gap) add_axis(view, NULL);
        if (!is_reduced || keeps) add_axis(view, is_reduced ? NULL : axis);
    }
    if (gap == input.rank) add_axis(view, NULL);
    return true;
}

void offer_translation(Checker *c, Diag *diag, const Translation *t) {
    diag_offer(diag, t->is_exact, t->call.span, translate(c, t));
    if (t->idiom->note) diag_note(diag, NOWHERE, "%s", t->idiom->note);
    const Node *value = t->is_exact ? evaluate(c, t) : NULL;
    Shape view;
    if (value && find_view(c, t, value, &view)) value = make_view(c, diag, value, view);
    remember_value(c, t->call.span, value);
}

bool suggest_translation(Checker *c, Diag *diag, const Term *call, Origin origin) {
    const Translation *translation = find_translation(c, call, origin);
    if (translation) {
        offer_translation(c, diag, translation);
        return true;
    }
    for (const Idiom *idiom = idioms; idiom < idioms + COUNT(idioms); idiom++) {
        if (idiom->ours || !mentions(idiom, call->word.text)) continue;
        diag_note(diag, NOWHERE, "%s", idiom->note);
        return true;
    }
    return false;
}
