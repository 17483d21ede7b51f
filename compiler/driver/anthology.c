#include "driver/anthology.h"

Anthology anthology_new(Arena *arena, const Module *whole) {
    return (Anthology){lower_module(arena, whole),
                       {.arena = arena},
                       .text = memset(arena_resize(arena, NULL, 1), 0, 1)};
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
        if (primitive->id == P_NONE)
            PUSH(arena, anthology->made_on_demand, copy_primitive(arena, *primitive));
    }
}

/* In place: a Text would leave each of its smaller selves in the arena. */
static void insert(Anthology *anthology, size_t at, const char *addition) {
    const size_t added = strlen(addition), moved = anthology->length - at + 1;
    anthology->length += added;
    anthology->text = arena_resize(anthology->file->arena, anthology->text, anthology->length + 1);
    memmove(anthology->text + at + added, anthology->text + at, moved);
    memcpy(anthology->text + at, addition, added);
}

void anthology_add(Anthology *anthology, Arena *scratch, Module part, bool show_effects) {
    part.file = anthology->file;
    const Unit *unit = lower_module(scratch, &part);
    anthology->file->taken = unit->taken;
    keep_primitives(anthology, unit);

    Text text = {.arena = scratch};
    print_unit(&text, unit, show_effects);
    insert(anthology, anthology->length, text_string(&text));
}

const char *anthology_finish(Anthology *anthology, const Module *whole) {
    Unit opening = {anthology->file->arena};
    EACH_PRIMITIVE (row)
        if (map_get(&anthology->primitives, row->name))
            PUSH(opening.arena, opening.primitives, row);
    EACH (primitive, anthology->made_on_demand) PUSH(opening.arena, opening.primitives, primitive);
    insert(anthology, 0, generate_cuda(opening.arena, whole, &opening));
    return anthology->text;
}
