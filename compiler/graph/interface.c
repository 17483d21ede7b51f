/* Names and lays out a kernel's argument struct, and prints it as JSON. */
#include "graph/interface.h"
#include "base/c_names.h"

#include <inttypes.h>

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
        if (!companion_of(tensor)) continue;
        const char *name = claim_field(taken, tensor->name, companion_of(tensor)->suffix);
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

Interfaces interfaces_of(Arena *arena, Graphs graphs, const char *prefix,
                         bool (*is_owned_globally)(const char *name)) {
    Interfaces interfaces = {0};
    Map taken = {.arena = arena};
    EACH (graph, graphs) {
        const char *launcher =
            claim(&taken, format(arena, "%s%s", prefix, graph->name), is_owned_globally);
        PUSH(arena, interfaces, MAKE(arena, Interface, .graph = graph, .launcher = launcher));
    }
    EACH (interface, interfaces) {
        const char *name = format(arena, "%s%s", prefix, interface->graph->name);
        interface->args_type = claim(&taken, format(arena, "%s_args", name), is_owned_globally);
        interface->workspace_size =
            claim(&taken, format(arena, "%s_workspace_size", name), is_owned_globally);
        add_fields(arena, interface);
    }
    return interfaces;
}

const Field *find_field(const Interface *interface, FieldRole role, const void *subject) {
    EACH (field, interface->fields) {
        if (field->role != role) continue;
        const Tensor *tensor = subject; /* by its index, since a pass may have made a copy */
        if (field->tensor ? field->tensor->index == tensor->index : field->dim == subject)
            return field;
    }
    BUG("no field of role %d", role);
}

/* ---- JSON. Every string here is an identifier, so none needs escaping ---- */

static const char *role_name(const Field *field) {
    switch (field->role) {
    case FIELD_SIZE: return "size";
    case FIELD_SCALAR: return "scalar";
    case FIELD_DATA: return field->tensor->use == EVT_OUTPUT ? "output" : "input";
    case FIELD_METADATA: return "metadata";
    case FIELD_STRIDES: return "strides";
    case FIELD_WORKSPACE: return "workspace";
    case FIELD_WORKSPACE_SIZE: return "workspace_size";
    }
    BUG("unknown role %d", field->role);
}

static void append_shape(Text *out, const Tensor *tensor) {
    append(out, ", \"dims\": [");
    for (int i = 0; i < tensor->rank; i++)
        append(out, "%s\"%s\"", i ? ", " : "", tensor->dims[i]->name);
    append(out, "], \"order\": [");
    for (int i = 0; i < tensor->rank; i++)
        append(out, "%s%d", i ? ", " : "", place_at_depth(tensor, tensor->rank - 1 - i));
    append(out, "], \"sparse\": %s", tensor->sparse ? "true" : "false");
    if (tensor->scattered) append(out, ", \"scattered\": true");
}

/* Whether an index gives places along it, in a pick or a scattered store. */
static bool is_indexed(const Graph *graph, const Dim *dim) {
    EACH (node, graph->nodes)
        if (node->picks.indexed & dim_bit(dim) || (node->type == NODE_GATHER && node->dim == dim))
            return true;
    return false;
}

static void append_field(Text *out, const Graph *graph, const Field *field) {
    append(out, "{\"name\": \"%s\", \"role\": \"%s\", \"offset\": %d", field->name,
           role_name(field), field->offset);
    if (field->dim) append(out, ", \"of\": \"%s\"", field->dim->name);
    if (field->dim && field->dim->fixed != SIZE_AT_RUN_TIME)
        append(out, ", \"fixed\": %" PRId64, field->dim->fixed);
    if (field->dim && (graph->invariant & dim_bit(field->dim)))
        append(out, ", \"invariant\": true");
    if (field->dim && is_indexed(graph, field->dim)) append(out, ", \"indexed\": true");
    if (field->tensor) {
        append(out, ", \"of\": \"%s\"", field->tensor->name);
        if (field->role == FIELD_SCALAR || field->role == FIELD_DATA)
            append(out, ", \"dtype\": \"%s\"", dtype_name(field->tensor->dtype));
        if ((field->role == FIELD_SCALAR || field->role == FIELD_DATA) &&
            field->tensor->dtype_constant)
            append(out, ", \"dtype_constant\": \"%s\"", field->tensor->dtype_constant);
        if (field->role == FIELD_DATA) append_shape(out, field->tensor);
    }
    append(out, "}");
}

void dump_interface(Text *out, const Interface *interface) {
    append(out,
           "{\"kernel\": \"%s\", \"launch\": \"%s\", \"workspace_size\": \"%s\", \"fields\": [",
           interface->graph->name, interface->launcher, interface->workspace_size);
    for (int i = 0; i < interface->fields.count; i++) {
        if (i) append(out, ", ");
        append_field(out, interface->graph, interface->fields.items[i]);
    }
    append(out, "]}\n");
}
