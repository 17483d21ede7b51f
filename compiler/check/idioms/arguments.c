/* What the arguments of a NumPy or PyTorch call are: their kinds, and the dimensions that they give
 * by position. */
#include "check/idioms/idioms.h"

#include <limits.h>
#include <stdlib.h>

/* ---- Whether the operands are of the sort that a row of idioms.def is exact for ---- */

enum { KINDS = BOOLS | INTEGERS | FLOATS, FACTS = SCALARS | TENSORS | MIXED };

static const Term *as_number(const Term *term) {
    if (is_negation(term)) term = term->args.items[0];
    return term->type == TERM_INTEGER || term->type == TERM_FLOAT ? term : NULL;
}

/* In a fn, most kinds depend on the call. */
static bool has_certain_kind(const Checker *c, const Term *term, const Node *value) {
    return value && (c->scope == c->kernel || as_number(term) ||
                     (term->type == TERM_OPERATOR && value->kind == KIND_BOOL));
}

static bool is_made_of_bytes(Checker *c, const Node *value) {
    bool *feeds = NEW(c->scratch, bool, (size_t)value->id + 1);
    feeds[value->id] = true;
    for (int id = value->id; id >= 0; id--) {
        const Node *node = c->graph->nodes.items[id];
        if (!feeds[id] || !is_integer(node->kind) || node->type == NODE_PRODUCT) continue;
        const bool has_dtype = node->tensor || node->type == NODE_CAST;
        if (has_dtype && dtype_bytes(node->tensor ? node->tensor->dtype : node->dtype) == 1)
            return true;
        for (int i = 0; i < node->arity && !has_dtype; i++) feeds[node->args[i]->id] = true;
    }
    return false;
}

static Fit judge_values(Checker *c, When when, Terms operands) {
    Kind widest = KIND_BOOL;
    unsigned facts = FACTS;
    bool is_certain = true, has_bytes = false;
    EACH (operand, operands) {
        const Node *value = value_of(c, operand);
        if (!has_certain_kind(c, operand, value)) {
            is_certain = false;
            continue;
        }
        if (value->kind > widest) widest = value->kind;
        if (operand == operands.items[0] && value->kind == KIND_FLOAT) facts &= ~MIXED;
        facts &= value->dims ? ~SCALARS : ~TENSORS;
        has_bytes |= when & WIDE && is_made_of_bytes(c, value);
    }
    const bool knows_widest = is_certain || widest == KIND_FLOAT;
    if (is_certain && widest != KIND_FLOAT) facts &= ~MIXED;
    if (when & FACTS & ~facts || (when & KINDS && knows_widest && !(when & 1 << widest)))
        return UNFIT;
    const bool is_open = (when & KINDS && !knows_widest) || (when & FACTS && !is_certain);
    return is_open || has_bytes ? MAY_FIT : FITS;
}

Fit judge_operands(Checker *c, When when, Terms operands, Origin origin) {
    if (when & LITERAL) {
        const Term *last = operands.count ? as_number(LAST(operands)) : NULL;
        if (!last || strtof(last->word.text, NULL) == 0) return UNFIT;
    }
    const unsigned libraries = when & (TORCH | NUMPY);
    const unsigned library = origin == FROM_TORCH ? TORCH : origin == FROM_NUMPY ? NUMPY : 0;
    if (libraries && library && !(libraries & library)) return UNFIT;
    const Fit fit = judge_values(c, when, operands);
    return fit == FITS && (origin == FROM_ELSEWHERE || (libraries && !library)) ? MAY_FIT : fit;
}

/* ---- Dimensions by position: by `dim=-1`, or by the rules of a product ---- */

bool is_position(const Term *term, long *position) {
    const bool negated = is_negation(term);
    if (negated) term = term->args.items[0];
    if (term->type != TERM_INTEGER) return false;
    const char *digits = term->word.text;
    *position = strtol(digits, NULL, strpbrk(digits, "xX") ? 16 : 10) * (negated ? -1 : 1);
    return true;
}

int place_of(const Term *term, int rank) {
    long position;
    if (!is_position(term, &position) || position < -rank || position >= rank) return -1;
    return (int)(position < 0 ? position + rank : position);
}

const Dim *dim_named(const Checker *c, const Term *term) {
    if (term->type != TERM_NAME && term->type != TERM_STRING) return NULL;
    const Binding *binding = look_up(c, term->word.text);
    return binding && binding->value && binding->value->type == NODE_SIZE ? binding->value->dim
                                                                          : NULL;
}

const char *dims_at(Checker *c, const Node *value, const Term *positions, DimSet *dims) {
    const bool is_list = positions->type == TERM_LIST;
    const Shape shape = shape_of(c, value);
    Text names = {.arena = c->arena};
    for (int i = 0; i < (is_list ? positions->args.count : 1); i++) {
        const Term *term = is_list ? positions->args.items[i] : positions;
        const Dim *dim = dim_named(c, term);
        const char *name = term->word.text;
        if (!dim) {
            const int place = place_of(term, shape.rank);
            if (place >= 0) rely_on_positions(c, value);
            /* A fn cannot name a dimension. */
            if (place < 0 || !shape.axes[place] || c->scope != c->kernel) return NULL;
            dim = shape.axes[place];
            name = dim->name;
        }
        *dims |= dim_bit(dim);
        append(&names, "%s%s", i ? ", " : "", name);
    }
    return names.length ? text_string(&names) : NULL;
}

static bool has_axis(Shape shape, const Dim *dim) {
    for (int i = 0; i < shape.rank; i++)
        if (shape.axes[i] == dim) return true;
    return false;
}

/* matmul pairs the left's last axis with the right's rows, and linear with a weight's last. */
const Dim *summed_by_position(Shape left, Shape right, bool is_weight) {
    if (left.rank < 1 || right.rank < 1) return NULL;
    const Dim *summed = left.axes[left.rank - 1];
    const bool repeats_rows = left.rank > 1 && has_axis(right, left.axes[left.rank - 2]);
    const int place = right.rank - 1 - (right.rank > 1 && !is_weight);
    return summed == right.axes[place] && !repeats_rows ? summed : NULL;
}

/* Reads one operand's letters, up to `end`. A letter and a dimension must always go together. */
static bool read_letters(const char **text, const char *end, Shape shape, const Dim **by_letter) {
    for (int i = 0; i < shape.rank; i++) {
        *text += strspn(*text, " ");
        const unsigned char letter = (unsigned char)**text;
        if (!name_length(*text) || !shape.axes[i]) return false;
        for (int other = 0; other <= UCHAR_MAX; other++)
            if (by_letter[other] && (by_letter[other] == shape.axes[i]) != (other == letter))
                return false;
        by_letter[letter] = shape.axes[i];
        ++*text;
    }
    *text += strspn(*text, " ");
    if (shape.rank < 1 || strncmp(*text, end, strlen(end)) != 0) return false;
    *text += strlen(end);
    return true;
}

/* The result must have the order that ours is taken to have: the left's axes, then the right's. */
const Dim *summed_by_equation(Shape left, Shape right, const char *equation) {
    const Dim *by_letter[UCHAR_MAX + 1] = {0};
    if (!read_letters(&equation, ",", left, by_letter) ||
        !read_letters(&equation, "->", right, by_letter))
        return NULL;
    for (int summed = 0; summed < left.rank; summed++) {
        Shape result = {0};
        for (int i = 0; i < left.rank; i++)
            if (i != summed) add_axis(&result, left.axes[i]);
        for (int i = 0; i < right.rank; i++)
            if (!has_axis(left, right.axes[i])) add_axis(&result, right.axes[i]);
        const char *rest = equation;
        if (has_axis(right, left.axes[summed]) && read_letters(&rest, "", result, by_letter) &&
            !*rest)
            return left.axes[summed];
    }
    return NULL;
}
