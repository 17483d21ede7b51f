/* Translates a call or an operator of NumPy or PyTorch into evt, by the rows of idioms.def. */
#include "graph/mending.h"

#define BY_NAME "dimensions go by name, never by position"
#define NO_ORDER "dimensions are matched by name, so their order does not matter"
#define LOSES_DIGITS "this form loses the digits of a very small value"
#define KEEPS_NAN "unlike C's, this lets a NaN through"
#define WHOLE_ROWS \
    "after a product, this needs a dimension fixed at 256 or less, which one tile can hold"

typedef struct {
    const char *theirs, *ours, *note;
} Idiom;

static const Idiom idioms[] = {
#define IDIOM(theirs, ours, note) {theirs, ours, note},
#define ADVICE(names, note) {names, NULL, note},
#include "graph/idioms.def"
};

enum { MAX_PARAMETERS = 3 };

/* A row, parsed, and the user's arguments by the place of their parameter. */
typedef struct {
    Source source;
    const Term *theirs, *ours;
    const Term *given[MAX_PARAMETERS];
    const char *dims, *dtype;
} Translation;

/* A quick test, so that few rows need parsing. */
static bool mentions(const Idiom *idiom, const char *name) {
    const char *text = idiom->theirs, *end = text + strcspn(text, "(");
    for (const char *at = text; (at = strstr(at, name)) && at < end; at++)
        if (!name_length(name) ||
            ((at == text || at[-1] == ' ') && !name_length(at + strlen(name))))
            return true;
    return false;
}

static Translation parse_idiom(Arena *arena, const Idiom *idiom) {
    const char *text = format(arena, "const a = %s\nconst b = %s", idiom->theirs, idiom->ours);
    const Source source = {"idiom", text, (int)strlen(text)};
    Diags diags = {.arena = arena, .source = &source};
    const Program *program = parse_program(&diags, &source);
    if (diags.errors) BUG("cannot parse the idiom %s", idiom->theirs);
    return (Translation){source, program->items.items[0]->value, program->items.items[1]->value};
}

/* ---- Matching ---- */

static bool is_named(const Term *term, const char *name) {
    return term->type == TERM_NAME && same(term->word.text, name);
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

static const Term *given_for(const Translation *t, const char *name) {
    const int place = find_parameter(t->theirs, name);
    return place < t->theirs->args.count ? t->given[place] : NULL;
}

bool is_needless(const Term *arg) {
    const char *label = arg->label.text ? arg->label.text : "";
    return is_named(arg, "None") || same(label, "keepdim") || same(label, "keepdims") ||
           same(label, "inplace");
}

static bool bind_arguments(Translation *t, const Term *call) {
    for (int i = 0; i < call->args.count; i++) {
        const Term *arg = call->args.items[i];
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
        if (given && parameter->type == TERM_STRING &&
            (given->type != TERM_STRING || !same(given->word.text, parameter->word.text)))
            return false;
    }
    return true;
}

static bool uses(const Term *term, const char *name) {
    EACH (arg, term->args)
        if (uses(arg, name)) return true;
    return same(term->word.text, name);
}

static const char *dtype_meant(const Checker *c, const Term *term) {
    if (term->type == TERM_MEMBER && same(term->word.text, "dtype")) term = term->args.items[0];
    const Binding *binding = term->type == TERM_NAME ? look_up(c, term->word.text) : NULL;
    if (binding && binding->tensor) return dtype_name(binding->tensor->dtype);
    return term->word.text ? dtype_known_as(term->word.text, &(bool){0}) : NULL;
}

static bool fits(Checker *c, Translation *t, const Term *call) {
    if ((t->theirs->type == TERM_OPERATOR) != (call->type == TERM_OPERATOR) ||
        !same(t->theirs->word.text, call->word.text) || !bind_arguments(t, call))
        return false;
    const Term *dtype = given_for(t, "dtype"), *dim = given_for(t, "dim");
    if (dtype) return (t->dtype = dtype_meant(c, dtype)) != NULL;
    if (!uses(t->ours, "dim")) return true;
    const Node *input = value_of(c, t->given[0]);
    t->dims = dim ? dims_at(c, input, dim) : all_dims(c, input);
    return t->dims != NULL;
}

/* ---- Writing ---- */

const char *argument_text(Checker *c, const Term *term) {
    const int skip = term->parenthesised;
    const Span span = {term->span.begin + skip, term->span.end - skip};
    const char *text = source_text(c->arena, c->diags->source, span);
    return strpbrk(text, "\r\n") ? source_quote(c->arena, c->diags->source, span) : text;
}

/* What stands for a word of the row's translation, or NULL if the word stays. */
static const char *substitute(Checker *c, const Translation *t, const Term *word, bool is_operand) {
    if (same(word->word.text, "dim")) return t->dims;
    if (same(word->word.text, "dtype")) return t->dtype;
    const Term *given = word->type == TERM_NAME ? given_for(t, word->word.text) : NULL;
    if (!given) return NULL;
    value_of(c, given); /* it may have habits of its own */
    const char *text = argument_text(c, given);
    return is_operand && given->type == TERM_OPERATOR ? format(c->arena, "(%s)", text) : text;
}

static void substitute_all(Checker *c, const Translation *t, const Term *term, bool is_operand,
                           Edits *edits) {
    const char *text = term->type == TERM_OPERATOR ? NULL : substitute(c, t, term, is_operand);
    if (text) PUSH(c->arena, *edits, ((Edit){term->word.span, text}));
    EACH (arg, term->args) substitute_all(c, t, arg, term->type == TERM_OPERATOR, edits);
}

static const char *translate(Checker *c, const Translation *t, const Term *call) {
    const bool is_operand = !stands_alone(c->diags->source, call->span);
    Edits edits = {0};
    substitute_all(c, t, t->ours, is_operand, &edits);
    const char *text = apply_edits(c->arena, &t->source, t->ours->span, edits);
    const bool binds_tightly =
        t->ours->type != TERM_OPERATOR ||
        (same(t->ours->word.text, "@") && suits_product(c->diags->source, call->span));
    return is_operand && !binds_tightly ? format(c->arena, "(%s)", text) : text;
}

static bool try_idiom(Checker *c, Diag *diag, const Term *call, const Idiom *idiom) {
    if (idiom->ours) {
        Translation translation = parse_idiom(c->arena, idiom);
        if (!fits(c, &translation, call)) return false;
        diag_fix(diag, call->span, translate(c, &translation, call));
    }
    if (idiom->note) diag_note(diag, NOWHERE, "%s", idiom->note);
    return true;
}

/* `v.half()` and `np.float32(v)`: any name of a dtype is a cast. */
static bool try_cast(Checker *c, Diag *diag, const Term *call) {
    const char *dtype = dtype_known_as(call->word.text, &(bool){0});
    if (!dtype) return false;
    const Idiom cast = {
        format(c->arena, "%s(input)", call->word.text), format(c->arena, "%s(input)", dtype),
        strchr("iu", dtype[0]) ? "this rounds to nearest, and does not truncate" : NULL};
    return try_idiom(c, diag, call, &cast);
}

bool mend_idiom(Checker *c, Diag *diag, const Term *call) {
    for (int i = 0; i < COUNT(idioms); i++)
        if (mentions(&idioms[i], call->word.text) && try_idiom(c, diag, call, &idioms[i]))
            return true;
    return try_cast(c, diag, call);
}
