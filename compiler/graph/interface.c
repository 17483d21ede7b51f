#include "graph/interface.h"

#include "base/c_names.h"
#include "base/text.h"

/* The wanted name, with underscores added until neither C nor an earlier claim owns it. */
static const char *claim(Map *taken, const char *name, bool (*is_owned)(const char *)) {
    while (is_owned(name) || map_get(taken, name)) name = format(taken->arena, "%s_", name);
    map_put(taken, name, taken);
    return name;
}

static int field_bytes(const Field *field) {
    return field->role == FIELD_SCALAR ? dtype_bytes(by_value_dtype(field->tensor->dtype)) : 8;
}

static void add_field(Interface *interface, Map *taken, Field field) {
    field.name = claim(taken, field.name, c_owns_name);
    field.offset = (int)round_up(interface->bytes, field_bytes(&field));
    interface->bytes = field.offset + field_bytes(&field);
    PUSH(taken->arena, interface->fields, arena_copy(taken->arena, &field, sizeof field));
}

static void add_fields(Arena *arena, Interface *interface) {
    const Graph *graph = interface->graph;
    Map taken = {.arena = arena};
    /* These two are the same in every kernel's struct, so a user's name gives way to them. */
    const char *workspace = claim(&taken, "workspace", c_owns_name);
    const char *workspace_size = claim(&taken, "workspace_size", c_owns_name);
    EACH (dim, graph->dims)
        add_field(interface, &taken, (Field){FIELD_SIZE, dim->name, .dim = dim});
    EACH (tensor, graph->tensors) {
        const FieldRole role = tensor->by_value ? FIELD_SCALAR : FIELD_DATA;
        add_field(interface, &taken, (Field){role, tensor->name, .tensor = tensor});
    }
    EACH (tensor, graph->tensors) {
        const char *name = format(arena, "%s_strides", tensor->name);
        if (tensor->rank)
            add_field(interface, &taken, (Field){FIELD_STRIDES, name, .tensor = tensor});
    }
    Map fresh = {.arena = arena};
    add_field(interface, &fresh, (Field){FIELD_WORKSPACE, .name = workspace});
    add_field(interface, &fresh, (Field){FIELD_WORKSPACE_SIZE, .name = workspace_size});
}

Interfaces interfaces_of(Arena *arena, Graphs graphs, bool (*is_owned_globally)(const char *name)) {
    Interfaces interfaces = {0};
    Map taken = {.arena = arena};
    EACH (graph, graphs) {
        const char *launcher = claim(&taken, graph->name, is_owned_globally);
        PUSH(arena, interfaces, MAKE(arena, Interface, .graph = graph, .launcher = launcher));
    }
    EACH (interface, interfaces) {
        const char *name = interface->graph->name;
        interface->args_type = claim(&taken, format(arena, "%s_args", name), is_owned_globally);
        interface->workspace_size =
            claim(&taken, format(arena, "%s_workspace_size", name), is_owned_globally);
        add_fields(arena, interface);
    }
    return interfaces;
}

const Field *find_field(const Interface *interface, FieldRole role, const void *subject) {
    EACH (field, interface->fields)
        if (field->role == role && (subject == field->dim || subject == field->tensor))
            return field;
    BUG("no field of role %d", role);
}
