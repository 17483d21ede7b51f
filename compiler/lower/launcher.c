/* The host functions: the workspace's size, and the launcher, which checks a call's arguments,
 * fills in the parameters and starts the kernels. */
#include "lower/lowering.h"

enum { WORKSPACE_ALIGN = 16 };

typedef struct {
    Lowering *l;
    Val args, stream, params, tensor_list;
    Val *sizes, *tensors; /* the runtime's descriptions, by Dim.index and Tensor.index */
} Launcher;

static Val constant(Builder *b, const char *name) {
    return outside(b, name, T_INT);
}

static Val argument(const Launcher *h, FieldRole role, const void *subject) {
    const Field *field = find_field(h->l->interface, role, subject);
    return member(h->args, field->name,
                  role == FIELD_DATA || role == FIELD_WORKSPACE ? "void *" : T_I64);
}

static Val given_size(const Launcher *h, const Dim *dim) {
    return dim->fixed == SIZE_AT_RUN_TIME ? argument(h, FIELD_SIZE, dim) : VAL(dim->fixed);
}

/* As the kernels walk it, once names have been merged. */
static Val size_of(const Launcher *h, const Dim *dim) {
    return member(h->sizes[dim->index], "value", T_I64);
}

static Val times(Builder *b, Val left, Val right) {
    return is_known(left, 1)    ? right
           : is_known(right, 1) ? left
                                : apply(b, "evt_times", left, right);
}

static Val parts_of(Builder *b, Val total, Val part) {
    return is_known(part, 1) ? total : apply(b, "evt_ceil_div", total, part);
}

static Val count_of(const Launcher *h, DimSet dims) {
    Val count = VAL(1);
    EACH (dim, h->l->graph->dims)
        if (dims & dim_bit(dim)) count = times(h->l->b, count, size_of(h, dim));
    return count;
}

/* ---- The workspace ---- */

/* From the sizes as given: merging names can only make an array smaller. */
static Val temporary_bytes(const Launcher *h, const Temporary *temporary) {
    Builder *b = h->l->b;
    const Node *reduction = temporary->reduction;
    Val bytes = VAL(same(temporary_type(temporary), T_U64) ? 8 : 4);
    EACH (dim, h->l->graph->dims)
        if ((reduction->dims | (temporary->partial ? reduction->over : 0)) & dim_bit(dim))
            bytes = times(b, bytes,
                          parts_of(b, given_size(h, dim), VAL(part_length(h->l, temporary, dim))));
    return bytes;
}

/* The bytes before an array, or all of them if that is NULL. Wide states come first, for alignment.
 */
static Val workspace_offset(const Launcher *h, const Temporary *end) {
    Val offset = VAL(0);
    for (int wide = 1; wide >= 0; wide--) {
        EACH (temporary, h->l->placement->temporaries) {
            if (same(temporary_type(temporary), T_U64) != wide) continue;
            if (temporary == end) return offset;
            offset = add(offset, temporary_bytes(h, temporary));
        }
    }
    return offset;
}

static void define_workspace_size(Lowering *l) {
    Builder *b = l->b;
    const Launcher h = {l, begin_workspace_size(b, l->interface)};
    bool uses_sizes = false;
    EACH (temporary, l->placement->temporaries)
        EACH (dim, l->graph->dims)
            uses_sizes |=
                dim->fixed == SIZE_AT_RUN_TIME &&
                ((temporary->partial ? temporary->reduction->args[0] : temporary->reduction)->dims &
                 dim_bit(dim));
    if (!uses_sizes) perform(b, cast(b, T_VOID, h.args));
    const Val bytes = workspace_offset(&h, NULL);
    give_back(b, bytes.expr ? cast(b, "size_t", bytes) : bytes);
}

static Val describe_workspace(const Launcher *h, Function *workspace_size) {
    Builder *b = h->l->b;
    const Val needed = let(b, "needed", invoke(b, workspace_size, h->args));
    const Val bytes =
        let_typed(b, "evt_size", "bytes",
                  apply(b, "EVT_SIZE", string(b, "workspace_size"), cast(b, T_I64, needed)));
    return let_typed(b, "evt_tensor", "workspace",
                     list(b, string(b, "workspace"), constant(b, "EVT_WORKSPACE"),
                          constant(b, "EVT_U8"), list(b, address_of(bytes)),
                          constant(b, "EVT_ROW_MAJOR"), WORKSPACE_ALIGN,
                          argument(h, FIELD_WORKSPACE, NULL), constant(b, "NULL")));
}

/* ---- Describing the arguments ---- */

static Val describe_size(const Launcher *h, const Dim *dim) {
    Builder *b = h->l->b;
    const Axis *axes = h->l->plan->axes;
    const Val name = string(b, dim->name), given = argument(h, FIELD_SIZE, dim);
    const Val size = dim->fixed == SIZE_AT_RUN_TIME
                         ? apply(b, "EVT_SIZE", name, given)
                         : apply(b, "EVT_FIXED_SIZE", name, dim->fixed, given);
    if (!axes[AXIS_ROWS].merged && !axes[AXIS_COLS].merged)
        return let_typed(b, "evt_size", dim->name, size);
    const Val changeable = variable(b, "evt_size", dim->name, NULL, 0);
    initialise(b, size);
    return changeable;
}

static const char *use_name(const Launcher *h, const Tensor *tensor) {
    if (tensor->use != EVT_INPUT) return tensor->use == EVT_OPERAND ? "EVT_OPERAND" : "EVT_OUTPUT";
    return may_be_overwritten(h->l->placement, tensor) ? "EVT_INPUT" : "EVT_REREAD";
}

static Val describe_tensor(const Launcher *h, const Tensor *tensor) {
    Builder *b = h->l->b;
    const Val null = constant(b, "NULL");
    const char *layout =
        format(b->arena, "EVT_%s_%s", tensor->layout == EVT_ROW_MAJOR ? "ROW" : "COL",
               tensor->interleaved ? "INTERLEAVED" : "MAJOR");
    Val dims[EVT_MAX_RANK] = {null};
    for (int i = 0; i < tensor->rank; i++) dims[i] = address_of(h->sizes[tensor->dims[i]->index]);
    return let_typed(b, "evt_tensor", tensor->name,
                     list(b, string(b, tensor->name), constant(b, use_name(h, tensor)),
                          constant(b, upper_case(b->arena, format(b->arena, "evt_%s",
                                                                  dtype_name(tensor->dtype)))),
                          list_of(b, dims, max_int(tensor->rank, 1)), constant(b, layout),
                          tensor->align, argument(h, FIELD_DATA, tensor),
                          tensor->rank ? argument(h, FIELD_STRIDES, tensor) : null));
}

static void check_arguments(Launcher *h, Function *workspace_size) {
    Builder *b = h->l->b;
    const Graph *graph = h->l->graph;
    const bool has_workspace = h->l->placement->temporaries.count;
    Val *addresses = NEW(b->arena, Val, (size_t)graph->tensors.count + 2);
    int count = 0;
    EACH (dim, graph->dims) h->sizes[dim->index] = describe_size(h, dim);
    EACH (tensor, graph->tensors) {
        if (tensor->by_value) continue;
        h->tensors[tensor->index] = describe_tensor(h, tensor);
        addresses[count++] = address_of(h->tensors[tensor->index]);
    }
    if (has_workspace) addresses[count++] = address_of(describe_workspace(h, workspace_size));
    addresses[count++] = constant(b, "NULL");
    h->tensor_list = table(b, "const evt_tensor *", "tensors", list_of(b, addresses, count));
    DO(b, "EVT_TRY", apply(b, "evt_check_arguments", string(b, graph->name), h->tensor_list));
    if (has_workspace)
        DO(b, "EVT_TRY",
           apply(b, "evt_check_workspace", string(b, graph->name),
                 argument(h, FIELD_WORKSPACE_SIZE, NULL), invoke(b, workspace_size, h->args)));
}

/* Innermost first, since each can only fold into what lies just inside it. */
static void merge_dims(const Launcher *h, const Operand *operand) {
    const Tensor *tensor = operand->load->tensor;
    const Axis *axis = &h->l->plan->axes[operand->side];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[tensor->layout == EVT_ROW_MAJOR ? tensor->rank - 1 - i : i];
        if (axis->merged & dim_bit(dim))
            DO(h->l->b, "evt_merge_dims", h->tensor_list, address_of(h->sizes[dim->index]),
               address_of(h->sizes[axis->dim->index]));
    }
}

/* ---- Filling in the parameters ---- */

static Val items_along(const Launcher *h, AxisId id) {
    const Lowering *l = h->l;
    const Axis *axis = &l->plan->axes[id];
    if (!axis->outer)
        return parts_of(l->b, size_of(h, axis->dim), mul(l->tile[id], l->cluster[id]));
    const Val tiles = parts_of(l->b, size_of(h, axis->dim), l->tile[id]);
    return parts_of(l->b, times(l->b, count_of(h, axis->outer), tiles), l->cluster[id]);
}

static int place_of(const Tensor *tensor, const Dim *dim) {
    int place = 0;
    while (tensor->dims[place] != dim) place++;
    return place;
}

static Val value_of(const Launcher *h, const KernelParam *param) {
    const Lowering *l = h->l;
    Builder *b = l->b;
    switch (param->kind) {
    case PARAM_DATA:
        if (!param->tensor->by_value) return argument(h, FIELD_DATA, param->tensor);
        return with_type(argument(h, FIELD_SCALAR, param->tensor), param->member->type);
    case PARAM_STRIDE:
        return apply(b, "evt_stride", address_of(h->tensors[param->tensor->index]),
                     place_of(param->tensor, param->dim));
    case PARAM_TEMPORARY: {
        const Val start = argument(h, FIELD_WORKSPACE, NULL),
                  offset = workspace_offset(h, param->temporary);
        return is_known(offset, 0) ? start : add(cast(b, "char *", start), offset);
    }
    case PARAM_EXTENT: return size_of(h, param->dim);
    case PARAM_SIZE: return given_size(h, param->dim);
    case PARAM_STEPS: return parts_of(b, size_of(h, param->dim), l->step_sizes[param->dim->index]);
    case PARAM_TILES: return parts_of(b, size_of(h, param->dim), l->tile[param->inner]);
    case PARAM_ITEMS: return items_along(h, param->inner);
    case PARAM_MAP: break;
    }
    BUG("parameter %d has no plain value", param->kind);
}

static void fill_param(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    const Val field = member(h->params, param->member->name, param->member->type);
    if (param->kind != PARAM_MAP) {
        assign(b, field, cast(b, param->member->type, value_of(h, param)));
        return;
    }
    const Val map = address_of(field), tensor = address_of(h->tensors[param->tensor->index]);
    const int swizzle = swizzle_for(param->line_bytes);
    DO(b, "EVT_TRY",
       param->tensor->rank == 2
           ? apply(b, "evt_make_map", map, tensor, param->inner, param->outer, swizzle)
           : apply(b, "evt_make_map_across", map, tensor, address_of(h->sizes[param->dim->index]),
                   param->inner, param->outer, swizzle));
}

/* ---- Starting the kernels ---- */

static Val static_table(Builder *b, const char *type, const char *name, const Val *rows,
                        int count) {
    const Val array = table(b, type, name, list_of(b, rows, count));
    make_static(b);
    return array;
}

static Val describe_buffers(const Lowering *l, const Launch *launch) {
    Builder *b = l->b;
    Val *rows = NEW(b->arena, Val, (size_t)l->plan->buffers.count + 1);
    int count = 0;
    for (; !launch->sweep && count < l->plan->buffers.count; count++) {
        const Buffer *buffer = l->plan->buffers.items[count];
        rows[count] = list(b, string(b, buffer->name), l->buffer_offsets[count], buffer->count,
                           l->buffer_strides[count]);
    }
    if (launch->shared_bytes)
        rows[count++] = list(b, string(b, "states"), 0, 1, launch->shared_bytes);
    rows[count++] = list(b, constant(b, "NULL"), 0, 0, 0);
    return static_table(b, "evt_buffer", "buffers", rows, count);
}

static Val describe_roles(const Lowering *l, const Launch *launch) {
    Builder *b = l->b;
    Val *rows = NEW(b->arena, Val, (size_t)l->plan->consumers + 2);
    int count = 0;
    for (; !launch->sweep && count <= l->plan->consumers; count++)
        rows[count] =
            list(b, string(b, count ? format(b->arena, "consumer %d", count - 1) : "producer"),
                 GROUP_WARPS * count, GROUP_WARPS);
    if (launch->sweep)
        rows[count++] = list(b, string(b, "sweep"), 0, launch->threads / WARP_THREADS);
    rows[count++] = list(b, constant(b, "NULL"), 0, 0);
    return static_table(b, "evt_role", "roles", rows, count);
}

static Val count_items(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    if (launch->sweep)
        return launch->sweep->dims
                   ? parts_of(b, count_of(h, launch->sweep->dims), VAL(launch->results_per_block))
                   : VAL(1);
    return times(b, times(b, count_of(h, h->l->plan->batch), items_along(h, AXIS_ROWS)),
                 items_along(h, AXIS_COLS));
}

/* A kernel with nothing to do is not started. */
static void start(const Launcher *h, const Launch *launch) {
    const Lowering *l = h->l;
    Builder *b = l->b;
    const bool tiles = !launch->sweep;
    paragraph(b);
    const Val items = let(b, tiles ? "items" : "blocks", count_items(h, launch));
    IF (b, binary(C_GT, items, VAL(0))) {
        if (tiles) comment(b, "The names of buffers and roles are for the simulator's reports.");
        const Val buffers = describe_buffers(l, launch), roles = describe_roles(l, launch);
        const Val kernel = let_typed(
            b, "evt_kernel", "kernel",
            list(b, string(b, l->graph->name), constant(b, "__FILE__"),
                 apply(b, "EVT_ENTRY", symbol_val(b->arena, launch->function->symbol)),
                 tiles ? l->threads : VAL(launch->threads), tiles ? l->cluster_blocks : VAL(1),
                 tiles ? l->shared_bytes : VAL(launch->shared_bytes), buffers, roles));
        make_static(b);
        DO(b, "EVT_TRY",
           apply(b, "evt_launch", address_of(kernel), address_of(h->params), items, h->tensor_list,
                 h->stream));
    }
}

void define_launcher(Lowering *l) {
    Builder *b = l->b;
    define_workspace_size(l);
    Function *workspace_size = b->function;

    Launcher h = {l, .sizes = NEW(b->arena, Val, (size_t)l->graph->dims.count),
                  .tensors = NEW(b->arena, Val, (size_t)l->graph->tensors.count)};
    h.args = begin_launcher(b, l->interface, &h.stream);
    check_arguments(&h, workspace_size);
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        merge_dims(&h, l->plan->phases.items[0]->multiplications.items[0]->operands[side]);
    paragraph(b);
    h.params = variable(b, l->params->name, "p", NULL, 0);
    EACH (param, l->parameters) fill_param(&h, param);
    EACH (launch, l->launches) start(&h, launch);
    give_back(b, constant(b, "EVT_OK"));
}
