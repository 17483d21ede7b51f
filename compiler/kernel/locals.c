#include "kernel/locals.h"

#include "base/c_names.h"

Locals no_locals(const Unit *unit) {
    return (Locals){unit, {.arena = unit->arena}, .last_suffix = {.arena = unit->arena}};
}

static bool is_free(const Locals *locals, const char *name) {
    return !map_get(&locals->visible, name) && !map_get(&locals->unit->taken, name) &&
           !is_primitive_name(name);
}

/* `stem` itself, or else with the next number that makes it free. */
static const char *numbered(Locals *locals, const char *stem) {
    Arena *arena = locals->unit->arena;
    const char *name = stem;
    while (!is_free(locals, name)) {
        int *last = map_get(&locals->last_suffix, stem);
        if (!last) map_put(&locals->last_suffix, stem, last = MAKE(arena, int, 1));
        name = format(arena, "%s_%d", stem, ++*last);
        if (is_free(locals, name) && c_owns_name(name)) name = format(arena, "%s_", name);
    }
    return name;
}

void name_local(Locals *locals, Symbol *symbol) {
    Arena *arena = locals->unit->arena;
    const char *name = symbol->name;
    const Symbol *holder = map_get(&locals->visible, name);
    if (symbol->role && holder && !holder->role) name = format(arena, "%s_%s", name, symbol->role);
    if (c_owns_name(name)) name = format(arena, "the_%s", name);
    symbol->name = numbered(locals, name);
    map_put(&locals->visible, symbol->name, symbol);
    PUSH(arena, locals->names, symbol->name);
}

void forget_locals(Locals *locals, int keep) {
    while (locals->names.count > keep)
        map_put(&locals->visible, locals->names.items[--locals->names.count], NULL);
    locals->last_suffix = (Map){.arena = locals->unit->arena};
}
