/* Judges whether a call's operands are of the sort that a row of idioms.def is exact for. */
#include "check/idioms/idioms.h"

#include <stdlib.h>

enum { KINDS = BOOLS | INTEGERS | FLOATS, FACTS = SCALARS | TENSORS | MIXED };

static const Term *as_number(const Term *term) {
    if (term->type == TERM_OPERATOR && term->args.count == 1 && same(term->word.text, "-"))
        term = term->args.items[0];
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
