/* The named constants that the rest of a kernel refers to. */
#include "lower/lowering.h"

static Val dim_constant(const Lowering *l, Decl *constants, const char *what, const Dim *dim,
                        int value, const char *note) {
    return add_constant(l->b, constants, format(l->b->arena, "%s_%s", what, dim->name), VAL(value),
                        note);
}

static void declare_tile(Lowering *l, Decl *constants) {
    static const char *const roles[] = {"a tile's rows", "its columns"};
    const Plan *plan = l->plan;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        l->tile[id] =
            dim_constant(l, constants, "tile", plan->axes[id].dim, plan->axes[id].tile, roles[id]);
    l->step_sizes = NEW(l->b->arena, Val, (size_t)l->graph->dims.count);
    EACH (phase, plan->phases)
        l->step_sizes[phase->dim->index] = dim_constant(
            l, constants, "tile", phase->dim, phase->tile, "how much of the sum one step takes");
}

static void declare_schedule(Lowering *l) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    Decl *constants = add_decl(b, DECL_CONSTANTS,
                               format(b->arena, "schedule { %s }", schedule_text(b->arena, plan)));
    declare_tile(l, constants);
    l->stages =
        add_constant(b, constants, "stages", VAL(plan->stages), "steps that the ring holds");
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++) {
        const char *note = format(
            b->arena, "blocks that share a tile of %s",
            plan->phases.items[0]->multiplications.items[0]->operands[!id]->load->tensor->name);
        l->cluster[id] =
            dim_constant(l, constants, "cluster", plan->axes[id].dim, plan->axes[id].cluster, note);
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
    l->piece_cols =
        dim_constant(l, constants, "piece", plan->axes[AXIS_COLS].dim, plan->staging.piece_cols,
                     "a warp finishes a tile in pieces of 16 rows by this");
    l->chunks =
        add_constant(b, constants, "chunks", VAL(pieces_per_slab(plan)), "pieces across a tile");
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

static int buffer_index(const Lowering *l, const Buffer *buffer) {
    int index = 0;
    while (l->plan->buffers.items[index] != buffer) index++;
    return index;
}

Val part_bytes(const Lowering *l, const Buffer *buffer) {
    return l->buffer_strides[buffer_index(l, buffer)];
}

Val part_of(const Lowering *l, const Buffer *buffer, Val index) {
    const Val start = add(l->smem, l->buffer_offsets[buffer_index(l, buffer)]);
    return within(add(start, mul(part_bytes(l, buffer), index)), buffer);
}
