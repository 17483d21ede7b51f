/* The named constants and the parameter struct that the rest of a kernel refers to. */
#include "lower/lowering.h"

static Val axis_constant(const Lowering *l, Decl *constants, const char *what, AxisId id, int value,
                         const char *note) {
    const char *name = format(l->b->arena, "%s_%s", what, l->plan->axes[id].dim->name);
    return add_constant(l->b, constants, name, VAL(value), note);
}

static void declare_schedule(Lowering *l) {
    static const char *const roles[] = {"a tile's rows", "its columns",
                                        "how much of the sum one step takes"};
    Builder *b = l->b;
    const Plan *plan = l->plan;
    Decl *constants = add_decl(b, DECL_CONSTANTS,
                               format(b->arena, "schedule { %s }", schedule_text(b->arena, plan)));
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        l->tile[id] = axis_constant(l, constants, "tile", id, plan->axes[id].tile, roles[id]);
    l->stages =
        add_constant(b, constants, "stages", VAL(plan->stages), "steps that the ring holds");
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++) {
        const char *note =
            format(b->arena, "blocks that share a tile of %s", plan->operands[!id].tensor->name);
        l->cluster[id] = axis_constant(l, constants, "cluster", id, plan->axes[id].cluster, note);
    }
    l->cluster_blocks = add_constant(b, constants, "cluster",
                                     mul(l->cluster[AXIS_ROWS], l->cluster[AXIS_COLS]), NULL);
    l->band =
        add_constant(b, constants, "band", VAL(plan->band / plan->axes[plan->band_axis].cluster),
                     format(b->arena, "clusters' tiles along %s in one band",
                            plan->axes[plan->band_axis].dim->name));
    l->consumers = add_constant(b, constants, "consumers", VAL(plan->consumers),
                                "warpgroups that multiply; one more copies");
    l->threads =
        add_constant(b, constants, "threads", mul(GROUP_THREADS, add(1, l->consumers)), NULL);
    l->slabs = add_constant(b, constants, "slabs", VAL(slabs_per_group(plan)),
                            "of 64 rows each, in a warpgroup's part of a tile");
    l->piece_cols = axis_constant(l, constants, "piece", AXIS_COLS, plan->staging.piece_cols,
                                  "a warp finishes a tile in pieces of 16 rows by this");
    l->pieces =
        add_constant(b, constants, "pieces", VAL(pieces_per_warp(plan)), "per warp and tile");
}

static void declare_shared_memory(Lowering *l) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    Decl *constants =
        add_decl(b, DECL_CONSTANTS,
                 "Shared memory: where each buffer starts, and the bytes in each of its parts.");
    l->buffer_offsets = NEW(b->arena, Val, (size_t)plan->buffers.count);
    l->buffer_strides = NEW(b->arena, Val, (size_t)plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        const Buffer *buffer = plan->buffers.items[i];
        l->buffer_offsets[i] =
            add_constant(b, constants, buffer->name, VAL(buffer->offset), buffer->purpose);
        l->buffer_strides[i] = VAL(buffer->bytes_each);
        if (buffer->bytes_each != BARRIER_BYTES)
            l->buffer_strides[i] =
                add_constant(b, constants, format(b->arena, "%s_part", buffer->name),
                             VAL(buffer->bytes_each), NULL);
    }
    l->shared_bytes = add_constant(b, constants, "shared_bytes", VAL(plan->shared_bytes), NULL);
}

void declare_constants(Lowering *l) {
    declare_schedule(l);
    declare_shared_memory(l);
}

static const Symbol *add_map(const Lowering *l, Decl *params, const Tensor *tensor,
                             const char *suffix, const char *note) {
    return add_member(l->b, params, "evt_tensor_map",
                      format(l->b->arena, "%s_%s", tensor->name, suffix), note);
}

static void declare_maps(Lowering *l, Decl *params) {
    const Plan *plan = l->plan;
    for (int i = 0; i < COUNT(plan->operands); i++)
        l->tensors[plan->operands[i].tensor->index].map =
            add_map(l, params, plan->operands[i].tensor, "map", NULL);
    EACH (access, plan->accesses) {
        const Tensor *tensor = access->tensor;
        TensorMembers *members = &l->tensors[tensor->index];
        if (tensor->rank < 2) continue;
        members->map = add_map(l, params, tensor, "map", NULL);
        if (access->type == NODE_STORE && pieces_per_slab(plan) > 1 &&
            plan->axes[AXIS_COLS].tile % plan->staging.piece_cols)
            members->narrow_map =
                add_map(l, params, tensor, "narrow_map", "for the last piece across a tile");
    }
}

/* Whether a row might end between two multiples of 16 bytes, where no bulk store can stop. */
static bool may_end_ragged(const Tensor *tensor) {
    const int64_t length = contiguous_dim(tensor)->fixed;
    return length == SIZE_AT_RUN_TIME || length * dtype_bytes(tensor->dtype) % BULK_ALIGN_BYTES;
}

static void declare_data(Lowering *l, Decl *params, const Tensor *tensor) {
    Builder *b = l->b;
    TensorMembers *members = &l->tensors[tensor->index];
    const char *type = storage_type(tensor->dtype);
    if (tensor->by_value) {
        members->data =
            add_member(b, params, storage_type(by_value_dtype(tensor->dtype)), tensor->name, NULL);
    } else if (tensor->rank < 2) {
        members->data =
            add_member(b, params, format(b->arena, "const %s *", type), tensor->name, NULL);
    } else if (tensor->use == EVT_OUTPUT && may_end_ragged(tensor)) {
        members->data = add_member(b, params, format(b->arena, "%s *", type), tensor->name, NULL);
        members->stride =
            add_member(b, params, T_I64, format(b->arena, "%s_stride", tensor->name), NULL);
    }
}

static void declare_sizes(Lowering *l, Decl *params) {
    Builder *b = l->b;
    const Axis *axes = l->plan->axes;
    DimSet needed = l->plan->product->dims;
    EACH (node, l->graph->nodes)
        if (node->type == NODE_SIZE) needed |= dim_bit(node->dim);
    EACH (dim, l->graph->dims)
        if (needed & dim_bit(dim))
            l->sizes[dim->index] = add_member(b, params, T_U32, dim->name, NULL);
    l->steps = add_member(b, params, T_U32, "steps",
                          format(b->arena, "along %s, for one tile", axes[AXIS_SUM].dim->name));
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        l->items_along[id] =
            add_member(b, params, T_U32, format(b->arena, "items_%s", axes[id].dim->name),
                       id == AXIS_ROWS ? "an item is a tile for each block of a cluster" : NULL);
}

void declare_params(Lowering *l) {
    Builder *b = l->b;
    Decl *params = add_decl(
        b, DECL_STRUCT,
        "What the launcher tells the kernel. A map describes a matrix to the copy engine.");
    l->params_type = params->name = claim_name(b, "kernel_params");
    l->tensors = NEW(b->arena, TensorMembers, (size_t)l->graph->tensors.count);
    l->sizes = NEW(b->arena, const Symbol *, (size_t)l->graph->dims.count);
    declare_maps(l, params);
    EACH (access, l->plan->accesses) declare_data(l, params, access->tensor);
    declare_sizes(l, params);
}

Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment) {
    Function *function = begin_function(l->b, FUNCTION_DEVICE, result, name, comment);
    l->p = parameter(l->b, format(l->b->arena, "const %s *", l->params_type), "p");
    l->smem = parameter(l->b, T_U32, "smem");
    return function;
}

Val param(const Lowering *l, const Symbol *field) {
    return member(l->p, field->name, field->type);
}

Val size_along(const Lowering *l, AxisId axis) {
    return param(l, l->sizes[l->plan->axes[axis].dim->index]);
}

int buffer_index(const Lowering *l, const Buffer *buffer) {
    int index = 0;
    while (l->plan->buffers.items[index] != buffer) index++;
    return index;
}

Val part_of(const Lowering *l, const Buffer *buffer, Val index) {
    const int i = buffer_index(l, buffer);
    return within(add(add(l->smem, l->buffer_offsets[i]), mul(l->buffer_strides[i], index)),
                  buffer);
}
