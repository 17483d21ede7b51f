/* Finds the dimensions that were given by position: by `dim=-1`, or by the rules of a product. */
#include "check/idioms/idioms.h"

#include <limits.h>
#include <stdlib.h>

bool is_position(const Term *term, long *position) {
    const bool negated =
        term->type == TERM_OPERATOR && term->args.count == 1 && same(term->word.text, "-");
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

/* The result must have the order that ours is taken to have: the left's names, then the right's. */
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
