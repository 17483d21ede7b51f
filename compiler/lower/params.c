/* The struct that the launcher hands to the kernels. It holds just what they ask for. */
#include "lower/dtypes.h"
#include "lower/points.h"

void declare_params(Lowering *l) {
    l->family->params = add_decl(
        l->b, DECL_STRUCT,
        "What the launcher tells the kernel. A map describes a tensor to the copy engine.");
    l->family->params->name = claim_name(l->b, "kernel_params");
}

void check_params(Diags *diags, const Lowering *l) {
    enum { MOST_BYTES = 32764 / 64 * 64 }; /* CUDA's limit, for a struct aligned as a map is */
    size_t bytes = 0;
    EACH (param, l->family->parameters)
        bytes += is_map(param)                ? sizeof(evt_tensor_map)
                 : param->kind < PARAM_EXTENT ? sizeof(int64_t)
                                              : sizeof(uint32_t);
    if (bytes > MOST_BYTES)
        diag_error(diags, l->graph->span,
                   "describing the tensors of '%s' to the GPU takes %zu bytes, and a launch holds "
                   "%d; split the kernel",
                   l->graph->name, bytes, MOST_BYTES);
}

static const char *data_type(Arena *arena, const Tensor *tensor) {
    if (tensor->by_value) return storage_type(by_value_dtype(tensor->dtype));
    return format(arena, "%s%s *", tensor->use == EVT_OUTPUT ? "" : "const ",
                  storage_type(tensor->dtype));
}

/* A tensor's second map is for the last piece across a tile. */
static const char *map_name(const Lowering *l, const KernelParam *map) {
    if (map->at_edge) return format(l->b->arena, "%s_edge_map", map->tensor->name);
    bool is_second = false;
    EACH (known, l->family->parameters)
        is_second |= known->kind == PARAM_MAP && known->tensor == map->tensor;
    return format(l->b->arena, "%s_%s", map->tensor->name,
                  is_second && map->tensor->use == EVT_OUTPUT ? "narrow_map" : "map");
}

static Symbol describe(const Lowering *l, const KernelParam *param) {
    Arena *arena = l->b->arena;
    const char *tensor = param->tensor ? param->tensor->name : "",
               *dim = param->dim ? param->dim->name : "";
    switch (param->kind) {
    case PARAM_METADATA_MAP:
        return (Symbol){format(arena, "%s_meta_map", tensor), "evt_tensor_map",
                        .note = format(arena, "boxes of %d rows", param->outer)};
    case PARAM_MAP:
    case PARAM_ROUNDING_MAP:
        return (Symbol){
            map_name(l, param), "evt_tensor_map",
            .note =
                param->at_edge
                    ? format(arena, "the last box along %s, cut short: zeros are slow to copy", dim)
                    : format(arena, "boxes of %d x %d", param->outer, param->inner)};
    case PARAM_DATA: return (Symbol){tensor, data_type(arena, param->tensor)};
    case PARAM_STRIDE: return (Symbol){format(arena, "%s_stride_%s", tensor, dim), T_I64};
    case PARAM_TEMPORARY:
        return (Symbol){temporary_name(l, param->temporary),
                        format(arena, "%s *", temporary_type(param->temporary)),
                        .note = "in the workspace"};
    case PARAM_EXTENT: return (Symbol){dim, T_U32};
    case PARAM_SIZE: return (Symbol){format(arena, "size_of_%s", dim), T_INT};
    case PARAM_STEPS: return (Symbol){format(arena, "steps_%s", dim), T_U32};
    case PARAM_TILES: return (Symbol){format(arena, "tiles_%s", dim), T_U32};
    case PARAM_ITEMS:
        return (Symbol){format(arena, "items_%s", dim), T_U32,
                        .note = cluster_blocks(param->owner->plan) > 1
                                    ? "an item is a tile for each block of a cluster"
                                    : NULL};
    }
    BUG("unknown parameter %d", param->kind);
}

static bool is_same(const KernelParam *a, const KernelParam *b) {
    return a->kind == b->kind && a->tensor == b->tensor && a->dim == b->dim &&
           a->temporary == b->temporary && a->owner == b->owner && a->phase == b->phase &&
           a->inner == b->inner && a->outer == b->outer && a->line_bytes == b->line_bytes &&
           a->at_edge == b->at_edge;
}

/* Members stand in the order of their kinds, which also leaves no padding between them. */
static const KernelParam *add_param(Lowering *l, KernelParam wanted) {
    Builder *b = l->b;
    const Symbol described = describe(l, &wanted);
    Symbol *member =
        add_member(b, l->family->params, described.type, described.name, described.note);
    if (wanted.tensor) member->origin = wanted.tensor->span;
    if (wanted.temporary) member->origin = wanted.temporary->reduction->span;
    wanted.member = member;
    KernelParam *added = arena_copy(b->arena, &wanted, sizeof wanted);
    PUSH(b->arena, l->family->parameters, added);
    int at = l->family->parameters.count - 1;
    for (; at > 0 && l->family->parameters.items[at - 1]->kind > wanted.kind; at--) {
        l->family->parameters.items[at] = l->family->parameters.items[at - 1];
        l->family->params->members.items[at] = l->family->params->members.items[at - 1];
    }
    l->family->params->members.items[at] = member;
    return l->family->parameters.items[at] = added;
}

Val param(Lowering *l, KernelParam wanted) {
    const KernelParam *found = NULL;
    EACH (known, l->family->parameters)
        if (is_same(known, &wanted)) found = known;
    if (!found) found = add_param(l, wanted);
    return cited(member(l->p, found->member->name, found->member->type), found->member->origin);
}

Val extent_of(Lowering *l, const Dim *dim) {
    return param(l, (KernelParam){PARAM_EXTENT, .dim = dim});
}

Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment) {
    Function *function = begin_function(l->b, FUNCTION_DEVICE, result, name, comment);
    l->p = parameter(l->b, format(l->b->arena, "const %s *", l->family->params->name), "p");
    l->smem = parameter(l->b, T_U32, "smem");
    return function;
}
