/* Names and what they stand for. Scopes nest: prelude, file, and then a kernel or a fn. */
#include "graph/checker.h"

Scope *new_scope(Checker *c, Scope *outer) {
    return MAKE(c->arena, Scope, .outer = outer, .by_name = {.arena = c->arena});
}

/* A second declaration is reported, and gets a binding that no lookup finds. */
Binding *declare(Checker *c, Scope *scope, Word name, Meaning meaning) {
    Binding *binding = MAKE(c->arena, Binding, .meaning = meaning, .name = name, .scope = scope);
    const Binding *earlier = map_get(&scope->by_name, name.text);
    if (earlier) {
        Diag *diag = diag_error(c->diags, name.span, "'%s' is already defined", name.text);
        diag_note(diag, earlier->name.span, "a name is given its meaning once, here");
        return binding;
    }
    map_put(&scope->by_name, name.text, binding);
    PUSH(c->arena, scope->bindings, binding);
    return binding;
}

/* Names that start with an underscore are the prelude's own. */
static bool is_visible(const Checker *c, const Scope *scope, const char *name) {
    return scope != c->prelude || c->in_prelude || name[0] != '_';
}

Binding *look_up(const Checker *c, const char *name) {
    for (const Scope *scope = c->scope; scope; scope = scope->outer) {
        Binding *binding = map_get(&scope->by_name, name);
        if (binding && is_visible(c, scope, name)) return binding;
    }
    return NULL;
}

static Names visible_names(const Checker *c) {
    Names names = {0};
    for (const Scope *scope = c->scope; scope; scope = scope->outer)
        EACH (binding, scope->bindings)
            if (is_visible(c, scope, binding->name.text)) PUSH(c->arena, names, binding->name.text);
    list_builtin_functions(c->arena, &names);
    return names;
}

void report_unknown(Checker *c, Word name, const char *what) {
    Diag *diag = diag_error(c->diags, name.span, "unknown %s '%s'", what, name.text);
    if (!diags_lists(c->diags, diag)) return;
    if (c->kernel && c->scope != c->kernel && map_get(&c->kernel->by_name, name.text)) {
        diag_note(diag, NOWHERE, "a fn cannot see a kernel's names: pass '%s' as an argument",
                  name.text);
        return;
    }
    const Names names = visible_names(c);
    suggest_spelling(diag, name.span, name.text, names.items, names.count);
}
