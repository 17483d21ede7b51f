/* The host code that describes a kernel to the runtime, and starts it. */
#include "lower/launcher.h"

Val count_tiles(const Launcher *h, const Lowering *tiles, const Dim *dim) {
    return parts_of(h->l->b, size_of(h, dim), tiles->extents[dim->index]);
}

static Val count_items_along(const Launcher *h, const Lowering *tiles, AxisId id) {
    Builder *b = h->l->b;
    const Axis *axis = &tiles->plan->axes[id];
    if (!axis->outer)
        return parts_of(b, size_of(h, axis->dim), mul(tiles->tile[id], tiles->cluster[id]));
    const Val laps = count_of(h, axis->outer, tiles->plan->extents);
    return parts_of(b, times(b, laps, count_tiles(h, tiles, axis->dim)), tiles->cluster[id]);
}

static int plan_number(const Lowering *tiles) {
    int number = 0;
    while (tiles->strategy->plans.items[number] != tiles->plan) number++;
    return number;
}

void count_items_of_tiles(Launcher *h) {
    EACH (launch, h->l->family->launches) {
        for (AxisId id = AXIS_ROWS; id < AXIS_COUNT && launch->tiles; id++) {
            const char *name =
                format(h->l->b->arena, "items_%s", launch->tiles->plan->axes[id].dim->name);
            h->items[plan_number(launch->tiles)][id] =
                let(h->l->b, name, count_items_along(h, launch->tiles, id));
        }
    }
}

Val items_along(const Launcher *h, const Lowering *tiles, AxisId id) {
    return h->items[plan_number(tiles)][id];
}

/* A launcher may start several sweeps, so each one's variables are named after its first result. */
static const char *name_for(Builder *b, const Launch *launch, const char *what) {
    if (!launch->sweep) return what;
    return format(b->arena, "%s_%s", view_name(b->arena, launch->sweep->roots.items[0]), what);
}

static Val static_table(Builder *b, const char *type, const char *name, const Val *rows,
                        int count) {
    const Val array = table(b, type, name, list_of(b, rows, count));
    make_static(b);
    return array;
}

static Val describe_buffers(Builder *b, const Launch *launch) {
    const Lowering *l = launch->tiles;
    const int buffers = l ? l->plan->buffers.count : 0;
    Val *rows = NEW(b->arena, Val, (size_t)buffers + 2);
    int count = 0;
    for (; count < buffers; count++) {
        const Buffer *buffer = l->plan->buffers.items[count];
        rows[count] = list(b, string(b, buffer->name), l->buffer_offsets[count], buffer->count,
                           l->buffer_strides[count]);
    }
    if (launch->shared_bytes)
        rows[count++] = list(b, string(b, "states"), 0, 1, launch->shared_bytes);
    rows[count++] = list(b, constant(b, "NULL"), 0, 0, 0);
    return static_table(b, "evt_buffer", name_for(b, launch, "buffers"), rows, count);
}

static Val describe_roles(Builder *b, const Launch *launch) {
    const Plan *plan = launch->tiles ? launch->tiles->plan : NULL;
    const int consumers = plan ? plan->consumers : 0;
    Val *rows = NEW(b->arena, Val, (size_t)consumers + 2);
    int count = 0;
    if (!plan) rows[count++] = list(b, string(b, "sweep"), 0, launch->threads / WARP_THREADS);
    if (plan && on_hopper(plan)) rows[count++] = list(b, string(b, "producer"), 0, GROUP_WARPS);
    for (int i = 0; i < consumers; i++, count++)
        rows[count] = list(b, string(b, format(b->arena, "consumer %d", i)), GROUP_WARPS * count,
                           GROUP_WARPS);
    rows[count++] = list(b, constant(b, "NULL"), 0, 0);
    return static_table(b, "evt_role", name_for(b, launch, "roles"), rows, count);
}

static Val count_items(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    if (!launch->tiles)
        return launch->sweep->dims ? parts_of(b, count_of(h, launch->sweep->dims, NULL),
                                              VAL(launch->results_per_block))
                                   : VAL(1);
    const Lowering *l = launch->tiles;
    return times(b, times(b, count_of(h, l->plan->batch, NULL), items_along(h, l, AXIS_ROWS)),
                 items_along(h, l, AXIS_COLS));
}

static Val describe_kernel(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    const Lowering *l = launch->tiles;
    const int sm = least_sm(h->l->strategy);
    const Val buffers = describe_buffers(b, launch), roles = describe_roles(b, launch);
    const Val kernel =
        let_typed(b, "evt_kernel", name_for(b, launch, "kernel"),
                  list(b, string(b, h->l->graph->name), constant(b, "__FILE__"),
                       apply(b, P_EVT_ENTRY, symbol_val(b->arena, launch->function->symbol)),
                       l ? l->threads : VAL(launch->threads), l ? l->cluster_blocks : VAL(1),
                       l ? l->shared_bytes : VAL(launch->shared_bytes), buffers, roles,
                       sm == HOPPER_SM ? 0 : sm, constant(b, sm == HOPPER_SM ? "true" : "false")));
    make_static(b);
    return kernel;
}

/* A kernel with nothing to do is not started. */
void start_kernel(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    if (h->l->family->launches.count > 1) paragraph(b);
    const Val items =
        let(b, name_for(b, launch, launch->tiles ? "items" : "blocks"), count_items(h, launch));
    IF (b, greater(items, 0)) {
        if (launch->tiles)
            comment(b, "The names of buffers and roles are for the simulator's reports.");
        const Val kernel = describe_kernel(h, launch);
        DO(b, P_EVT_TRY,
           apply(b, P_evt_launch, address_of(kernel), address_of(h->params), items, h->tensor_list,
                 h->stream));
    }
}
