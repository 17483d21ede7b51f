/* -D NAME=VALUE. */
#include "check/checker.h"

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

static bool is_hexadecimal(const char *text) {
    char *end;
    (void)strtoll(text, &end, 16);
    return strpbrk(text, "xX") && !*end;
}

static const Node *parse_value(Checker *c, const Define *define, Span span, Kind least) {
    const char *text = define->value;
    if (is_decimal(text)) {
        const bool needs_point = least == KIND_FLOAT && !strpbrk(text, ".eE");
        return make_number(c, span, needs_point ? format(c->arena, "%s.0", text) : text);
    }
    if (is_hexadecimal(text)) return make_number(c, span, text);
    const bool negated = same(text, "-inf");
    const Node *named = builtin_constant(c, span, text + negated);
    if (named) return negated ? make_constant(c, span, KIND_FLOAT, -named->value) : named;
    diag_error(c->diags, span, "'%s' is not a number, inf, nan, true or false", text);
    return NULL;
}

/* The value, of the kind `least` or a wider one. Errors are placed at `span`. */
const Node *define_value(Checker *c, const Define *define, Span span, Kind least) {
    Diags *const diags = c->diags;
    Diags own = {.arena = c->arena, .source = diags->source};
    c->diags = &own; /* so that each message can be made to name the option */
    const Node *value = parse_value(c, define, span, least);
    c->diags = diags;
    EACH (diag, own.list) diag_error(diags, span, "-D %s: %s", define->name, diag->message);
    return make_widened(c, value, least);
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
