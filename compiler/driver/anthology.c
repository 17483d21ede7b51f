#include "driver/anthology.h"

Anthology anthology_new(Arena *arena, const Module *whole) {
    return (Anthology){lower_module(arena, whole), {.arena = arena}};
}

static const char *copy_string(Arena *arena, const char *string) {
    return string ? arena_copy(arena, string, strlen(string) + 1) : NULL;
}

static const Primitive *copy_primitive(Arena *arena, Primitive row) {
    row.name = copy_string(arena, row.name);
    row.doc = copy_string(arena, row.doc);
    row.body = copy_string(arena, row.body);
    row.simulated = copy_string(arena, row.simulated);
    return arena_copy(arena, &row, sizeof row);
}

static void keep_primitives(Anthology *anthology, const Unit *unit) {
    Arena *arena = anthology->file->arena;
    EACH (primitive, unit->primitives) {
        if (map_get(&anthology->primitives, primitive->name)) continue;
        map_put(&anthology->primitives, primitive->name, anthology->file);
        if (!find_primitive(primitive->name))
            PUSH(arena, anthology->made_on_demand, copy_primitive(arena, *primitive));
    }
}

void anthology_add(Anthology *anthology, Arena *scratch, Module part, bool show_effects) {
    Arena *arena = anthology->file->arena;
    part.file = anthology->file;
    const Unit *unit = lower_module(scratch, &part);
    anthology->file->taken = unit->taken;
    keep_primitives(anthology, unit);

    Text text = {.arena = scratch};
    print_unit(&text, unit, show_effects);
    PUSH(arena, anthology->kernels, copy_string(arena, text_string(&text)));
    anthology->length += text.length;
}

/* A Text would leave each of its smaller selves in the arena. */
static const char *join(const Anthology *anthology, const char *opening) {
    char *joined = NEW(anthology->file->arena, char, strlen(opening) + anthology->length + 1);
    char *end = stpcpy(joined, opening);
    EACH (kernel, anthology->kernels) end = stpcpy(end, kernel);
    return joined;
}

const char *anthology_kernels(const Anthology *anthology) {
    return join(anthology, "");
}

const char *anthology_cuda(const Anthology *anthology, const Module *whole) {
    Unit opening = {anthology->file->arena};
    for (int i = 0; i < primitive_count(); i++)
        if (map_get(&anthology->primitives, primitive_at(i)->name))
            PUSH(opening.arena, opening.primitives, primitive_at(i));
    EACH (primitive, anthology->made_on_demand) PUSH(opening.arena, opening.primitives, primitive);
    return join(anthology, generate_cuda(opening.arena, whole, &opening));
}
