/* -D NAME=VALUE. */
#include "graph/checker.h"

#include <stdlib.h>

/* As with cc, the last one counts. */
const Define *find_define(const Checker *c, const char *name) {
    const Define *found = NULL;
    EACH (define, c->defines)
        if (same(define->name, name)) found = define;
    return found;
}

static bool is_decimal(const char *text) {
    char *end;
    (void)strtod(text, &end);
    return end != text && !*end && strspn(text, "0123456789+-.eE") == strlen(text);
}

const Node *define_value(Checker *c, const Define *define, Span span) {
    if (is_decimal(define->value)) return make_number(c, span, define->value);
    const bool negated = same(define->value, "-inf");
    const Node *named = builtin_constant(c, span, define->value + negated);
    if (named) return negated ? make_constant(c, span, KIND_FLOAT, -named->value) : named;
    diag_error(c->diags, span, "-D %s=%s: the value must be a number, inf, nan, true or false",
               define->name, define->value);
    return NULL;
}

static bool is_definable(const Checker *c, Graphs graphs, const char *name) {
    const Binding *binding = map_get(&c->file->by_name, name);
    if (binding && binding->item->type == ITEM_CONST) return true;
    EACH (graph, graphs)
        EACH (dim, graph->dims)
            if (same(dim->name, name)) return true;
    return false;
}

void check_defines_are_known(Checker *c, Graphs graphs) {
    EACH (define, c->defines)
        if (!is_definable(c, graphs, define->name))
            diag_error(c->diags, NOWHERE, "-D %s: there is no const or dimension of that name",
                       define->name);
}
