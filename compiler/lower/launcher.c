/* The host function that checks a call's arguments, fills in the parameters and launches. */
#include "lower/lowering.h"

typedef struct {
    const Lowering *l;
    Val args, params;
    Val *sizes, *tensors; /* the runtime's descriptions, by Dim.index and Tensor.index */
} Launcher;

static Val constant(Builder *b, const char *name) {
    return outside(b, name, T_INT);
}

static Val argument(const Launcher *h, FieldRole role, const void *subject) {
    const Field *field = find_field(h->l->interface, role, subject);
    return member(h->args, field->name, role == FIELD_DATA ? "void *" : T_I64);
}

static Val size_of(const Launcher *h, const Dim *dim) {
    return member(h->sizes[dim->index], "value", T_I64);
}

/* ---- Describing the arguments ---- */

static Val describe_size(const Launcher *h, const Dim *dim) {
    Builder *b = h->l->b;
    const Val name = string(b, dim->name), given = argument(h, FIELD_SIZE, dim);
    return let_typed(b, "evt_size", dim->name,
                     dim->fixed == SIZE_AT_RUN_TIME
                         ? apply(b, "EVT_SIZE", name, given)
                         : apply(b, "EVT_FIXED_SIZE", name, dim->fixed, given));
}

static Val describe_tensor(const Launcher *h, const Tensor *tensor) {
    static const char *const uses[] = {
        [EVT_OPERAND] = "EVT_OPERAND", [EVT_INPUT] = "EVT_INPUT", [EVT_OUTPUT] = "EVT_OUTPUT"};
    Builder *b = h->l->b;
    const Val null = constant(b, "NULL");
    Val dims[EVT_MAX_RANK] = {null};
    for (int i = 0; i < tensor->rank; i++) dims[i] = address_of(h->sizes[tensor->dims[i]->index]);
    return let_typed(
        b, "evt_tensor", tensor->name,
        list(b, string(b, tensor->name), constant(b, uses[tensor->use]),
             constant(b,
                      upper_case(b->arena, format(b->arena, "evt_%s", dtype_name(tensor->dtype)))),
             list_of(b, dims, max_int(tensor->rank, 1)),
             constant(b, tensor->layout == EVT_ROW_MAJOR ? "EVT_ROW_MAJOR" : "EVT_COL_MAJOR"),
             tensor->align, argument(h, FIELD_DATA, tensor),
             tensor->rank ? argument(h, FIELD_STRIDES, tensor) : null));
}

/* Returns the list of all tensors. */
static Val check_arguments(const Launcher *h) {
    Builder *b = h->l->b;
    const Graph *graph = h->l->graph;
    Val *addresses = NEW(b->arena, Val, (size_t)graph->tensors.count + 1);
    int count = 0;
    EACH (dim, graph->dims) h->sizes[dim->index] = describe_size(h, dim);
    EACH (tensor, graph->tensors) {
        if (tensor->by_value) continue;
        h->tensors[tensor->index] = describe_tensor(h, tensor);
        addresses[count++] = address_of(h->tensors[tensor->index]);
    }
    addresses[count++] = constant(b, "NULL");
    const Val tensors = table(b, "const evt_tensor *", "tensors", list_of(b, addresses, count));
    DO(b, "EVT_TRY", apply(b, "evt_check_arguments", string(b, graph->name), tensors));
    return tensors;
}

/* ---- Filling in the parameters ---- */

static Val field(const Launcher *h, const Symbol *symbol) {
    return member(h->params, symbol->name, symbol->type);
}

static void set(const Launcher *h, const Symbol *symbol, Val value) {
    assign(h->l->b, field(h, symbol), cast(h->l->b, symbol->type, value));
}

static void make_map(const Launcher *h, const Symbol *map, const Tensor *tensor, int inner,
                     int outer, int line_bytes) {
    Builder *b = h->l->b;
    DO(b, "EVT_TRY",
       apply(b, "evt_make_map", address_of(field(h, map)), address_of(h->tensors[tensor->index]),
             inner, outer, swizzle_for(line_bytes)));
}

static void make_piece_map(const Launcher *h, const Symbol *map, const Staged *staged, int cols) {
    make_map(h, map, staged->access->tensor, staged->transposed ? PIECE_ROWS : cols,
             staged->transposed ? cols : PIECE_ROWS, staged->line_bytes);
}

/* An input may be fetched beyond the tile's edge, but an output must stop there. */
static void make_maps(const Launcher *h) {
    const Plan *plan = h->l->plan;
    const TensorMembers *members = h->l->tensors;
    const int piece_cols = plan->staging.piece_cols, tile_cols = plan->axes[AXIS_COLS].tile;
    for (int i = 0; i < COUNT(plan->operands); i++) {
        const Operand *operand = &plan->operands[i];
        make_map(h, members[operand->tensor->index].map, operand->tensor,
                 operand->line_bytes / dtype_bytes(operand->tensor->dtype),
                 operand->lines / operand->sharers, operand->line_bytes);
    }
    EACH (input, plan->inputs)
        make_piece_map(h, members[input->access->tensor->index].map, input, piece_cols);
    EACH (output, plan->outputs) {
        const TensorMembers *own = &members[output->access->tensor->index];
        make_piece_map(h, own->map, output, min_int(piece_cols, tile_cols));
        if (own->narrow_map) make_piece_map(h, own->narrow_map, output, tile_cols % piece_cols);
    }
}

static void pass_data(const Launcher *h, const Tensor *tensor) {
    Builder *b = h->l->b;
    const TensorMembers *members = &h->l->tensors[tensor->index];
    if (tensor->by_value)
        assign(b, field(h, members->data), argument(h, FIELD_SCALAR, tensor));
    else if (members->data)
        set(h, members->data, argument(h, FIELD_DATA, tensor));
    if (members->stride)
        set(h, members->stride,
            apply(b, "evt_stride", address_of(h->tensors[tensor->index]),
                  tensor->layout == EVT_COL_MAJOR));
}

static void fill_params(const Launcher *h) {
    const Lowering *l = h->l;
    Builder *b = l->b;
    const Axis *axes = l->plan->axes;
    make_maps(h);
    EACH (access, l->plan->accesses) pass_data(h, access->tensor);
    EACH (dim, l->graph->dims)
        if (l->sizes[dim->index]) set(h, l->sizes[dim->index], size_of(h, dim));
    set(h, l->steps, apply(b, "evt_ceil_div", size_of(h, axes[AXIS_SUM].dim), l->tile[AXIS_SUM]));
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        set(h, l->items_along[id],
            apply(b, "evt_ceil_div", size_of(h, axes[id].dim), mul(l->tile[id], l->cluster[id])));
}

/* ---- Describing the kernel ---- */

static Val describe_buffers(const Lowering *l) {
    Builder *b = l->b;
    const int count = l->plan->buffers.count;
    Val *rows = NEW(b->arena, Val, (size_t)count + 1);
    for (int i = 0; i < count; i++) {
        const Buffer *buffer = l->plan->buffers.items[i];
        rows[i] = list(b, string(b, buffer->name), l->buffer_offsets[i], buffer->count,
                       l->buffer_strides[i]);
    }
    rows[count] = list(b, constant(b, "NULL"), 0, 0, 0);
    return table(b, "evt_buffer", "buffers", list_of(b, rows, count + 1));
}

static Val describe_roles(const Lowering *l) {
    Builder *b = l->b;
    const int count = 1 + l->plan->consumers;
    Val *rows = NEW(b->arena, Val, (size_t)count + 1);
    for (int i = 0; i < count; i++)
        rows[i] = list(b, string(b, i ? format(b->arena, "consumer %d", i - 1) : "producer"),
                       GROUP_WARPS * i, GROUP_WARPS);
    rows[count] = list(b, constant(b, "NULL"), 0, 0);
    return table(b, "evt_role", "roles", list_of(b, rows, count + 1));
}

static Val describe_kernel(const Lowering *l, Function *kernel) {
    Builder *b = l->b;
    comment(b, "The names of buffers and roles are for the simulator's reports.");
    const Val buffers = describe_buffers(l);
    make_static(b);
    const Val roles = describe_roles(l);
    make_static(b);
    const Val entry = apply(b, "EVT_ENTRY", symbol_val(b->arena, kernel->symbol));
    const Val description =
        let_typed(b, "evt_kernel", "kernel",
                  list(b, string(b, l->graph->name), constant(b, "__FILE__"), entry, l->threads,
                       l->cluster_blocks, l->shared_bytes, buffers, roles));
    make_static(b);
    return description;
}

void define_launcher(Lowering *l, Function *kernel) {
    Builder *b = l->b;
    const Axis *axes = l->plan->axes;
    perform(b, cast(b, T_VOID, begin_workspace_size(b, l->interface)));
    give_back(b, VAL(0));

    Val stream;
    Launcher h = {l, begin_launcher(b, l->interface, &stream),
                  .sizes = NEW(b->arena, Val, (size_t)l->graph->dims.count),
                  .tensors = NEW(b->arena, Val, (size_t)l->graph->tensors.count)};
    const Val tensors = check_arguments(&h);
    IF (b, binary(C_OR, equal(size_of(&h, axes[AXIS_ROWS].dim), 0),
                  equal(size_of(&h, axes[AXIS_COLS].dim), 0)))
        give_back(b, constant(b, "EVT_OK"));
    paragraph(b);
    h.params = variable(b, l->params_type, "p", NULL, 0);
    fill_params(&h);
    LET(b, items,
        mul(cast(b, T_I64, field(&h, l->items_along[AXIS_ROWS])),
            field(&h, l->items_along[AXIS_COLS])));
    const Val description = describe_kernel(l, kernel);
    give_back(b, apply(b, "evt_launch", address_of(description), address_of(h.params), items,
                       tensors, stream));
}
