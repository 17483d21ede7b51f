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

/* `field.name` has been claimed. */
static void add_field(Arena *arena, Interface *interface, Field field) {
    field.offset = (int)round_up(interface->bytes, field_bytes(&field));
    interface->bytes = field.offset + field_bytes(&field);
    PUSH(arena, interface->fields, arena_copy(arena, &field, sizeof field));
}

static const char *claim_field(Map *taken, const char *name, const char *suffix) {
    return claim(taken, format(taken->arena, "%s%s", name, suffix), c_owns_name);
}

/* A tensor that the user called w_meta keeps that name, and w's metadata gives way. */
static void add_tensor_fields(Arena *arena, Interface *interface, Map *taken) {
    const char *names[MAX_TENSORS];
    EACH (tensor, interface->graph->tensors)
        names[tensor->index] = claim_field(taken, tensor->name, "");
    EACH (tensor, interface->graph->tensors) {
        const FieldRole role = tensor->by_value ? FIELD_SCALAR : FIELD_DATA;
        add_field(arena, interface, (Field){role, names[tensor->index], .tensor = tensor});
        if (!tensor->sparse) continue;
        const char *name = claim_field(taken, tensor->name, "_meta");
        add_field(arena, interface, (Field){FIELD_METADATA, name, .tensor = tensor});
    }
    EACH (tensor, interface->graph->tensors) {
        if (!tensor->rank) continue;
        const char *name = claim_field(taken, tensor->name, "_strides");
        add_field(arena, interface, (Field){FIELD_STRIDES, name, .tensor = tensor});
    }
}

static void add_fields(Arena *arena, Interface *interface) {
    Map taken = {.arena = arena};
    /* These two are the same in every kernel's struct, so a user's name gives way to them. */
    const char *workspace = claim_field(&taken, "workspace", "");
    const char *workspace_size = claim_field(&taken, "workspace_size", "");
    EACH (dim, interface->graph->dims)
        add_field(arena, interface,
                  (Field){FIELD_SIZE, claim_field(&taken, dim->name, ""), .dim = dim});
    add_tensor_fields(arena, interface, &taken);
    add_field(arena, interface, (Field){FIELD_WORKSPACE, .name = workspace});
    add_field(arena, interface, (Field){FIELD_WORKSPACE_SIZE, .name = workspace_size});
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
