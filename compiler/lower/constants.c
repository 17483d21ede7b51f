/* The plan's numbers, as the generated code has them. One that all of a body's plans agree on is
 * a named constant or a bare number. Any other is a member of the tile_config, which is a constant
 * too once nvcc has inlined the body into a kernel. */
#include "lower/main_loop.h"
#include "lower/points.h"

/* ---- One constant ---- */

static Constant *find_constant(const Body *body, const void *subject, const char *name) {
    EACH (constant, body->constants)
        if (constant->subject == subject && (!name || same(constant->name, name))) return constant;
    return NULL;
}

static bool is_uniform(const Body *body, const Constant *constant) {
    bool agree = !body->is_probe;
    for (int i = 1; i < constant->values.count; i++)
        agree &= constant->values.items[i] == constant->values.items[0];
    return agree;
}

/* If it is uniform, it is named in `group`, or without one, not at all. */
static Val constant_val(const Lowering *l, Decl *group, Constant *constant) {
    Builder *b = l->b;
    const Body *body = l->body;
    if (is_uniform(body, constant)) {
        const Val value = VAL(constant->values.items[0]);
        if (!constant->symbol && group)
            constant->symbol = add_constant(b, group, constant->name, value, constant->note);
        return constant->symbol ? symbol_val(b->arena, constant->symbol) : value;
    }
    if (!constant->symbol)
        constant->symbol = add_member(b, body->config, T_INT, upper_case(b->arena, constant->name),
                                      constant->note);
    const Val value = member(body->cfg, constant->symbol->name, T_INT);
    return body->is_probe ? value : configured(value, constant->values);
}

static Val named(const Lowering *l, Decl *group, const void *subject, const char *name, int value,
                 const char *note) {
    Body *body = l->body;
    Constant *constant = find_constant(body, subject, name);
    if (!constant) {
        if (body->plans.count > 1) BUG("the probes did not ask for %s", name);
        constant = MAKE(l->b->arena, Constant, subject, name, note);
        PUSH(l->b->arena, constant->values, value);
        PUSH(l->b->arena, body->constants, constant);
    }
    return constant_val(l, group, constant);
}

Val tuned(const Lowering *l, const void *subject, const char *name, int value, const char *note) {
    return named(l, NULL, subject, name, value, note);
}

Val chosen(const Lowering *l, const char *name) {
    return member(l->tiling, name, T_U32);
}

void take_tiling(Lowering *l) {
    Builder *b = l->b;
    l->tiling = l->plan->is_open ? param(l, (KernelParam){.kind = PARAM_TILING}) : VAL(0);
    if (l->plan->is_elastic) {
        const Val stretches = greater(WORK(l, least_cols), 0);
        if (!is_known(stretches, 1))
            comment(b, "Where the tile keeps its planned size, let nvcc know that size.");
        l->tiling =
            choose(b, stretches, l->tiling,
                   apply(b, P_evt_with_size, l->tiling, planned_rows(l), l->named.room[AXIS_COLS],
                         planned_stages(l), WORK(l, pingpong), l->named.consumers));
    }
    if (l->plan->is_open) l->tiling = let_typed(b, "evt_tiling", "tiling", l->tiling);
    name_constants(l);
}

static const char *const tile_members[] = {"rows", "cols"}, *const cluster_members[] = {
                                                                "cluster_rows", "cluster_cols"};

Val number_val(const Lowering *l, const Formula *number) {
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT && l->plan && l->plan->is_open; id++) {
        const Axis *axis = &l->tile->axes[id];
        if (number->setting == &axis->cluster) return chosen(l, cluster_members[id]);
        if (number->setting == &l->tile->extents[axis->dim->index] && l->plan->is_elastic)
            return chosen(l, tile_members[id]);
    }
    Constant *constant = number->setting ? find_constant(l->body, number->setting, NULL) : NULL;
    return constant ? constant_val(l, NULL, constant) : VAL(number->number);
}

/* ---- The tile_config ---- */

static const char *plan_text(Arena *arena, const Plan *plan) {
    if (!plan->is_open) return format(arena, "schedule { %s }", schedule_text(arena, plan));
    return format(arena, "%d x %d, or at launch %s", tile_rows(plan->tile), tile_cols(plan->tile),
                  freedoms_text(arena, plan));
}

void declare_config(const Lowering *l) {
    Builder *b = l->b;
    Body *body = l->body;
    if (body->plans.count == 1 && !body->is_probe) return;
    body->config = add_decl(b, DECL_STRUCT,
                            "What differs from tile to tile. Each kernel passes a constant for it, "
                            "so nvcc makes code for just that tile, and keeps only as much of an "
                            "array as that uses.");
    body->config->name = claim_name(b, "tile_config");
    Text schedules = {.arena = b->arena};
    EACH (plan, body->plans)
        append(&schedules, "%s%d: %s", schedules.length ? "\n" : "", choice_number(body, plan),
               plan_text(b->arena, plan));
    body->config_of = begin_function(b, FUNCTION_HOST_DEVICE, body->config->name, "config_of",
                                     body->is_probe ? NULL : text_string(&schedules));
    parameter(b, T_INT, "choice");
}

void define_config(const Lowering *l) {
    Builder *b = l->b;
    const Body *body = l->body;
    if (!body->config) return;
    b->function = body->config_of;
    Val args[1 + MAX_CONFIGS] = {symbol_val(b->arena, b->function->parameters.items[0])};
    const Val cfg = variable(b, body->config->name, "cfg", NULL, 0);
    EACH (constant, body->constants) {
        if (body->is_probe || !constant->symbol || is_uniform(body, constant)) continue;
        for (int i = 0; i < body->plans.count; i++)
            args[1 + choice_number(body, body->plans.items[i])] = VAL(constant->values.items[i]);
        assign(b, member(cfg, constant->symbol->name, T_INT),
               apply_id(b, P_EVT_PICK, args, 1 + body->kernel->choices.count));
    }
    give_back(b, cfg);
}

/* ---- The schedule ---- */

/* One that a schedule can set, such as TILE_M. */
static Val setting(const Lowering *l, const int *field, const char *what, const Dim *dim,
                   Setting written, const char *note) {
    const char *name = dim ? format(l->b->arena, "%s_%s", what, dim->name) : what;
    const Val value = named(l, l->made->schedule, field, name, *field, note);
    if (written.value && value.expr && value.expr->symbol)
        value.expr->symbol->origin = written.span;
    return value;
}

static Val derived(const Lowering *l, const char *name, int value, const char *note) {
    return named(l, l->made->schedule, l->plan, name, value, note);
}

static void name_axis(Lowering *l, AxisId id) {
    static const char *const roles[] = {"a tile's rows", "its columns"};
    const Axis *axis = &l->tile->axes[id];
    if (l->plan->is_elastic) {
        l->named.tile[id] = l->named.extents[axis->dim->index] = chosen(l, tile_members[id]);
        l->named.room[id] =
            derived(l, id == AXIS_ROWS ? "most_rows" : "most_cols", room_along(l->plan, id),
                    format(l->b->arena, "of a tile, along %s", axis->dim->name));
        return;
    }
    EACH (dim, l->graph->dims)
        if (axis_dims(l->tile, id) & dim_bit(dim))
            l->named.extents[dim->index] =
                setting(l, &l->tile->extents[dim->index], "tile", dim,
                        l->plan->graph->schedule.tile[dim->index], axis->boxed ? NULL : roles[id]);
    l->named.room[id] = l->named.tile[id] =
        axis->boxed ? derived(l, id == AXIS_ROWS ? "rows" : "columns", axis->length, roles[id])
                    : l->named.extents[axis->dim->index];
}

Val k_block_size(const Lowering *l, const MainLoop *loop) {
    return setting(l, &loop->tile, "tile", loop->dim,
                   l->plan->graph->schedule.tile[loop->dim->index],
                   "how much of the sum one K block takes");
}

static void name_neighbours(Lowering *l) {
    Arena *arena = l->b->arena;
    const Plan *plan = l->plan;
    const Schedule *schedule = &plan->graph->schedule;
    const Axis *raster_side = &l->tile->axes[plan->raster_axis];
    const int blocks = cluster_blocks(l->tile);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &l->tile->axes[id];
        l->named.cluster[id] =
            plan->is_open        ? chosen(l, cluster_members[id])
            : axis->cluster == 1 ? VAL(1)
                                 : setting(l, &axis->cluster, "cluster", axis->dim,
                                           schedule->cluster[axis->dim->index],
                                           format(arena, "blocks that share a tile of %s",
                                                  first_operand(plan, !id)->access->tensor->name));
    }
    l->named.cluster_blocks = plan->is_open ? chosen(l, "neighbours")
                              : blocks > 1  ? derived(l, "cluster", blocks, NULL)
                                            : VAL(1);
    if (plan->is_open) {
        l->named.raster_group = chosen(l, "raster_group");
        return;
    }
    l->named.raster_group =
        derived(l, "raster_group", plan->raster_group / raster_side->cluster,
                has_clusters(plan) ? "how many clusters' tiles a raster group is wide"
                                   : "how many tiles a raster group is wide");
    const Setting raster = schedule->raster[raster_side->dim->index];
    if (raster.value && l->named.raster_group.expr->symbol)
        l->named.raster_group.expr->symbol->origin = raster.span;
}

Val last_subtile_room(const Lowering *l) {
    return tuned(l, l->plan, "last_subtile",
                 (tile_cols(l->tile) - 1) % l->plan->epilogue.staging.subtile_cols + 1,
                 "the columns of a tile's last subtile");
}

Val work_number(const Lowering *l, const int *field, const char *name) {
    return tuned(l, field, name, *field, NULL);
}

Val planned_rows(const Lowering *l) {
    return work_number(l, &l->plan->work.rows.tile, "planned_rows");
}

Val planned_stages(const Lowering *l) {
    if (!l->plan->is_elastic) return l->named.stages;
    return work_number(l, &l->plan->work.stages, "planned_stages");
}

Val count_chunks(const Lowering *l) {
    if (!l->plan->is_elastic) return l->named.chunks;
    return add(quot(sub(l->named.tile[AXIS_COLS], 1), l->named.subtile_cols), 1);
}

Val last_subtile_cols(const Lowering *l) {
    if (!l->plan->is_elastic) return last_subtile_room(l);
    return add(rem(sub(l->named.tile[AXIS_COLS], 1), l->named.subtile_cols), 1);
}

Val is_pingpong(const Lowering *l) {
    if (l->plan->is_elastic) return chosen(l, "pingpong");
    return tuned(l, l->plan, "pingpong", l->tile->pingpong, "the warpgroups take tiles in turn");
}

Val groups_in_tile(const Lowering *l) {
    if (l->plan->is_elastic) return chosen(l, "groups");
    return tuned(l, l->plan, "tile_groups", groups_per_tile(l->tile),
                 "warpgroups that share a tile");
}

/* ---- Shared memory ---- */

static bool is_elastic_ring(const Lowering *l, const Buffer *buffer, AxisId side) {
    return l->plan->is_elastic && buffer == l->plan->shared.rings[side];
}

Val buffer_offset(const Lowering *l, const Buffer *buffer) {
    const Buffer *first = l->plan->shared.rings[AXIS_ROWS];
    if (is_elastic_ring(l, buffer, AXIS_COLS))
        return is_on_host(l)
                   ? add(buffer_offset(l, first), mul(l->named.stages, part_bytes(l, first)))
                   : param(l, (KernelParam){PARAM_OFFSET, .buffer = buffer});
    if (buffer == l->plan->shared.partials) return buffer_offset(l, first);
    return named(l, l->made->memory, buffer, buffer->name, buffer->offset, buffer->purpose);
}

Val count_parts_of(const Lowering *l, const Buffer *buffer) {
    const SharedMemory *shared = &l->plan->shared;
    if ((buffer == shared->rings[AXIS_ROWS] && !l->plan->gemm->chain) ||
        buffer == shared->rings[AXIS_COLS] ||
        (!l->plan->is_elastic && (buffer == shared->full || buffer == shared->empty)))
        return l->named.stages;
    if (buffer == shared->partials) return can_split(l);
    return tuned(l, buffer, format(l->b->arena, "%s_count", buffer->name), buffer->count, NULL);
}

Val part_bytes(const Lowering *l, const Buffer *buffer) {
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        if (is_elastic_ring(l, buffer, side))
            return is_on_host(l)
                       ? mul(buffer->contents.count, tile_bytes(l, first_operand(l->plan, side)))
                       : param(l, (KernelParam){PARAM_PART, .buffer = buffer});
    if (buffer == l->plan->shared.partials) return WORK(l, ring_bytes);
    if (buffer->bytes_each == BARRIER_BYTES || buffer == l->plan->shared.tickets)
        return VAL(buffer->bytes_each);
    return named(l, l->made->memory, buffer, format(l->b->arena, "%s_part", buffer->name),
                 buffer->bytes_each, NULL);
}

Val part_of(const Lowering *l, const Buffer *buffer, Val index) {
    const Val start = add(l->smem, buffer_offset(l, buffer));
    return within(add(start, mul(part_bytes(l, buffer), index)), buffer);
}

/* ---- All of them ---- */

void name_constants(Lowering *l) {
    const Plan *plan = l->plan;
    const int producers = plan->target->producers, consumers = l->tile->consumers;
    EACH (dim, l->graph->dims) l->named.extents[dim->index] = VAL(1);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) name_axis(l, id);
    EACH (loop, plan->loops) k_block_size(l, loop);
    l->named.stages = plan->is_elastic
                          ? chosen(l, "stages")
                          : setting(l, &plan->stages, "stages", NULL, plan->graph->schedule.stages,
                                    "K blocks that the ring holds");
    name_neighbours(l);
    l->named.consumers =
        derived(l, "consumers", consumers,
                producers ? "warpgroups that multiply; one more copies" : "groups of four warps");
    l->named.threads = derived(l, "threads", GROUP_THREADS * (producers + consumers), NULL);
    l->named.slabs = derived(l, "slabs", slabs_per_group(l->tile),
                             "of 64 rows each, in a warpgroup's part of a tile");
    l->named.subtile_cols =
        setting(l, &plan->epilogue.staging.subtile_cols, "subtile", l->tile->axes[AXIS_COLS].dim,
                (Setting){0}, "a warp finishes a tile in subtiles of 16 rows by this");
    l->named.chunks = derived(l, "chunks", subtiles_per_slab(plan), "subtiles across a tile");
    EACH (buffer, plan->shared.buffers) {
        buffer_offset(l, buffer);
        part_bytes(l, buffer);
    }
    l->named.shared_bytes =
        named(l, l->made->memory, plan, "shared_bytes", plan->shared.bytes, NULL);
}

void declare_constants(Lowering *l) {
    Builder *b = l->b;
    const Schedule *schedule = &l->graph->schedule;
    l->made->schedule = add_decl(b, DECL_CONSTANTS,
                                 l->body->config ? "What is the same for every tile."
                                                 : plan_text(b->arena, l->plan));
    if (schedule->written) l->made->schedule->origin = schedule->span;
    l->made->memory =
        add_decl(b, DECL_CONSTANTS,
                 "Shared memory: where each buffer starts, and the bytes in each of its parts.");
}
