/* Names and what they stand for. Scopes nest: prelude, file, and then a kernel or a fn. */
#include "check/idioms/idioms.h"

Scope *new_scope(Arena *arena, Scope *outer) {
    return MAKE(arena, Scope, .outer = outer, .by_name = {.arena = arena});
}

Diag *report_redefinition(Checker *c, Word name, const Binding *earlier) {
    Diag *diag = diag_error(c->diags, name.span, "'%s' is already defined", name.text);
    diag_note(diag, earlier->name.span, "a name is given its meaning once, here");
    return diag;
}

/* A second declaration is reported, and gets a binding that no lookup finds. */
Binding *declare(Checker *c, Scope *scope, Word name, Meaning meaning) {
    Arena *arena = scope->by_name.arena;
    Binding *binding = MAKE(arena, Binding, .meaning = meaning, .name = name, .scope = scope);
    const Binding *earlier = map_get(&scope->by_name, name.text);
    if (earlier) {
        report_redefinition(c, name, earlier);
        return binding;
    }
    map_put(&scope->by_name, name.text, binding);
    PUSH(arena, scope->bindings, binding);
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

bool is_function(const Binding *binding) {
    return binding->item && binding->item->type == ITEM_FN;
}

bool names_function(const Checker *c, const char *name) {
    const Binding *binding = look_up(c, name);
    return binding ? is_function(binding) : is_builtin_function(name);
}

/* The visible functions, or else the visible values. */
static Strings usable_names(const Checker *c, bool called) {
    Strings names = {0};
    for (const Scope *scope = c->scope; scope; scope = scope->outer)
        EACH (binding, scope->bindings)
            if (is_visible(c, scope, binding->name.text) && is_function(binding) == called &&
                binding->meaning != MEANS_OUTPUT)
                PUSH(c->arena, names, binding->name.text);
    (called ? list_builtin_functions : list_builtin_constants)(c->arena, &names);
    return names;
}

/* Explains a name that the kernel has, but that cannot be seen from here. */
static bool note_kernel_name(Checker *c, Diag *diag, const char *name) {
    if (!c->kernel) return false;
    if (c->scope != c->kernel) {
        if (!map_get(&c->kernel->by_name, name)) return false;
        diag_note(diag, NOWHERE, "a kernel's names cannot be seen from a fn, a const or a size");
        return true;
    }
    EACH (statement, c->item->body) {
        if (!statement->name.text || !same(statement->name.text, name)) continue;
        diag_note(diag, statement->name.span, "it has no value until after this assignment");
        return true;
    }
    return false;
}

static bool follows_slashes(const Source *source, Span span) {
    while (span.begin > 0 && source->text[span.begin - 1] == ' ') span.begin--;
    return span.begin >= 2 && memcmp(source->text + span.begin - 2, "//", 2) == 0;
}

void report_unknown(Checker *c, const Term *name_or_call) {
    const Word name = name_or_call->word;
    const bool called = name_or_call->type == TERM_CALL;
    Diag *diag =
        diag_error(c->diags, name.span, "unknown %s '%s'", called ? "function" : "name", name.text);
    if (!diags_lists(c->diags, diag) || (!called && note_kernel_name(c, diag, name.text))) return;
    if (follows_slashes(c->diags->source, name.span))
        diag_note(diag, NOWHERE, "'//' divides: a comment starts with '#'");
    if (mend_idiom(c, diag, name_or_call, FROM_ANYWHERE)) return;
    const Strings names = usable_names(c, called);
    const char *nearest = nearest_spelling(name.text, names.items, names.count);
    if (nearest) diag_guess(diag, nearest);
}
