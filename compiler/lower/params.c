/* The struct that the launcher hands to a kernel. It holds just what that asks for. */
#include "lower/copies.h"
#include "lower/elements.h"

void declare_params(Lowering *l) {
    Arena *arena = l->b->arena;
    l->body->params = add_decl(l->b, DECL_STRUCT,
                               format(arena, "What the launcher tells the kernel.%s",
                                      l->plan ? " A map describes a tensor to TMA." : ""));
    l->body->params->name = claim_name(
        l->b, format(arena, "%s_params",
                     l->plan ? "kernel" : task_name(arena, l->body->kernel->tasks.items[0])));
}

void check_params(Diags *diags, const Lowering *l) {
    enum { MOST_BYTES = 32764 / 64 * 64 }; /* CUDA's limit, for a struct aligned as a map is */
    size_t bytes = 0;
    EACH (param, l->body->parameters)
        bytes += param->kind == PARAM_MAP      ? sizeof(evt_tensor_map)
                 : param->kind == PARAM_TILING ? sizeof(evt_tiling)
                 : param->kind == PARAM_RELAY  ? sizeof(evt_relay)
                 : param->kind == PARAM_RASTER ? sizeof(evt_raster)
                 : param->kind == PARAM_TASK   ? sizeof(evt_task)
                 : param->kind < PARAM_EXTENT  ? sizeof(int64_t)
                                               : sizeof(uint32_t);
    if (bytes > MOST_BYTES)
        diag_error(diags, l->graph->span,
                   "describing the tensors of '%s' to the GPU takes %zu bytes, and a launch holds "
                   "%d; split the kernel",
                   l->graph->name, bytes, MOST_BYTES);
}

static const char *data_type(Arena *arena, const Tensor *tensor) {
    if (tensor->by_value) return storage_type(by_value_dtype(tensor->dtype));
    return format(arena, "%s%s *",
                  tensor->use == EVT_OUTPUT || tensor->use == EVT_WORKSPACE ? "" : "const ",
                  storage_type(tensor->dtype));
}

static Symbol describe_map(const Lowering *l, const KernelParam *map) {
    static const char *const suffixes[] = {[BOX_WHOLE] = "map",
                                           [BOX_EDGE] = "edge_map",
                                           [BOX_NARROW] = "narrow_map",
                                           [BOX_LAST_PANEL] = "last_map"};
    Arena *arena = l->b->arena;
    const Transfer *transfer = map->transfer;
    const BoxSize size = box_size(l, transfer, map->box);
    Symbol member = {
        format(arena, "%s%s_%s", map->tensor->name, transfer_suffix(transfer), suffixes[map->box]),
        "evt_tensor_map"};
    if (map->box == BOX_EDGE)
        member.note = format(arena, "the last box along %s, cut short: zeros are slow to copy",
                             transfer->layout.across->name);
    else if (!size.lines.expr && is_companion(transfer))
        member.note = format(arena, "boxes of %d rows", (int)size.lines.immediate);
    else if (!size.lines.expr && !size.elements.expr)
        member.note = format(arena, "boxes of %d x %d", (int)size.lines.immediate,
                             (int)size.elements.immediate);
    return member;
}

static Symbol describe(const Lowering *l, const KernelParam *param) {
    Arena *arena = l->b->arena;
    const char *tensor = param->tensor ? param->tensor->name : "",
               *dim = param->dim ? param->dim->name : "";
    switch (param->kind) {
    case PARAM_MAP: return describe_map(l, param);
    case PARAM_DATA: return (Symbol){tensor, data_type(arena, param->tensor)};
    case PARAM_STRIDE: return (Symbol){format(arena, "%s_stride_%s", tensor, dim), T_I64};
    case PARAM_TEMPORARY:
        return (Symbol){temporary_name(l, param->temporary),
                        format(arena, "%s *", temporary_type(param->temporary)),
                        .note = "in the workspace"};
    case PARAM_PARTS:
        return (Symbol){format(arena, "%s_each", temporary_name(l, param->temporary)),
                        dim_count(param->temporary->node->over) > 1 ? T_U64 : T_U32};
    case PARAM_EXTENT: return (Symbol){dim, T_U32};
    case PARAM_SIZE: return (Symbol){format(arena, "size_of_%s", dim), T_INT};
    case PARAM_TICKETS:
        return (Symbol){"tickets", T_U32 " *", .note = "a counter in the workspace, or NULL"};
    case PARAM_RELAY: return (Symbol){"relay", "evt_relay"};
    case PARAM_RASTER: return (Symbol){"raster", "evt_raster"};
    case PARAM_TILING:
        return (Symbol){"tiling", "evt_tiling", .note = "what the launcher has chosen"};
    case PARAM_TASK:
        return (Symbol){format(arena, "%s_task", task_name(arena, param->task)), "evt_task"};
    case PARAM_BOX_LINES:
        return (Symbol){format(arena, "%s%s_box", param->transfer->access->tensor->name,
                               transfer_suffix(param->transfer)),
                        T_U32, .note = "the lines that each block fetches"};
    case PARAM_OFFSET: return (Symbol){param->buffer->name, T_U32, .note = param->buffer->purpose};
    case PARAM_PART: return (Symbol){format(arena, "%s_part", param->buffer->name), T_U32};
    case PARAM_SHARE:
        return (Symbol){format(arena, "share_%s", dim), T_U32,
                        .note = "the K blocks of each block that shares a tile"};
    case PARAM_K_BLOCKS: return (Symbol){format(arena, "blocks_%s", dim), T_U32};
    case PARAM_TILES: return (Symbol){format(arena, "tiles_%s", dim), T_U32};
    case PARAM_ITEMS:
        return (Symbol){
            format(arena, "items_%s", dim), T_U32,
            .note = has_clusters(l->plan) ? "an item is a tile for each block of a cluster" : NULL};
    }
    BUG("unknown parameter %d", param->kind);
}

static bool is_same_map(const KernelParam *a, const KernelParam *b) {
    const Transfer *first = a->transfer, *second = b->transfer;
    return a->box == b->box && first->layout.across == second->layout.across &&
           stored_dim(first->access, first->layout.across) ==
               stored_dim(second->access, second->layout.across) &&
           first->layout.line_bytes == second->layout.line_bytes &&
           first->box_lines == second->box_lines && first->packing == second->packing &&
           first->is_operand == second->is_operand;
}

static bool is_same(const KernelParam *a, const KernelParam *b) {
    return a->kind == b->kind && a->tensor == b->tensor && a->dim == b->dim &&
           a->temporary == b->temporary && a->formula == b->formula && a->buffer == b->buffer &&
           a->task == b->task && (a->kind != PARAM_BOX_LINES || a->transfer == b->transfer) &&
           (a->kind != PARAM_MAP || is_same_map(a, b));
}

/* Members stand in the order of their kinds, which also leaves no padding between them. */
static const KernelParam *add_param(const Lowering *l, KernelParam wanted) {
    Builder *b = l->b;
    const Symbol described = describe(l, &wanted);
    Symbol *member = add_member(b, l->body->params, described.type, described.name, described.note);
    if (wanted.tensor) member->origin = wanted.tensor->span;
    if (wanted.temporary) member->origin = wanted.temporary->node->span;
    wanted.member = member;
    KernelParam *added = arena_copy(b->arena, &wanted, sizeof wanted);
    PUSH(b->arena, l->body->parameters, added);
    int at = l->body->parameters.count - 1;
    for (; at > 0 && l->body->parameters.items[at - 1]->kind > wanted.kind; at--) {
        l->body->parameters.items[at] = l->body->parameters.items[at - 1];
        l->body->params->members.items[at] = l->body->params->members.items[at - 1];
    }
    l->body->params->members.items[at] = member;
    return l->body->parameters.items[at] = added;
}

Val param(const Lowering *l, KernelParam wanted) {
    const KernelParam *found = NULL;
    EACH (known, l->body->parameters)
        if (is_same(known, &wanted)) found = known;
    if (!found) found = add_param(l, wanted);
    return cited(member(l->p, found->member->name, found->member->type), found->member->origin);
}

Val extent_of(const Lowering *l, const Dim *dim) {
    return param(l, (KernelParam){PARAM_EXTENT, .dim = dim});
}

Function *begin_block_function(Lowering *l, const char *result, const char *name,
                               const char *comment) {
    Function *function = begin_function(l->b, FUNCTION_DEVICE, result, name, comment);
    l->body->cfg = parameter(l->b, l->body->config ? l->body->config->name : T_INT, "cfg");
    l->p = parameter(l->b, format(l->b->arena, "const %s *", l->body->params->name), "p");
    l->smem = parameter(l->b, T_U32, "smem");
    return function;
}

Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment) {
    Function *function = begin_block_function(l, result, name, comment);
    l->tiling = parameter(l->b, "evt_tiling", "tiling");
    if (l->plan) name_constants(l);
    if (l->plan && l->plan->is_open)
        l->place = let(l->b, "place",
                       apply(l->b, P_evt_place_of, l->tiling, apply0(l->b, P_read_cluster_rank)));
    return function;
}
