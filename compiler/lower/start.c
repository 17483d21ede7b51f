/* The host code that describes a kernel to the runtime, and starts it. */
#include "lower/launcher.h"

Val count_items_along(const Launcher *h, AxisId id) {
    const Lowering *l = h->l;
    const Axis *axis = &l->plan->axes[id];
    if (!axis->outer)
        return parts_of(l->b, size_of(h, axis->dim), mul(l->tile[id], l->cluster[id]));
    const Val tiles = parts_of(l->b, size_of(h, axis->dim), l->tile[id]);
    return parts_of(l->b, times(l->b, count_of(h, axis->outer), tiles), l->cluster[id]);
}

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
    return times(b, times(b, count_of(h, h->l->plan->batch), count_items_along(h, AXIS_ROWS)),
                 count_items_along(h, AXIS_COLS));
}

/* A kernel with nothing to do is not started. */
void start_kernel(const Launcher *h, const Launch *launch) {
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
