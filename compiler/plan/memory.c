/* Shared memory: which buffers a plan needs, where each lies, and how many stages then fit. */
#include "plan/planner.h"

enum {
    LEAST_STAGES = 2,
    ENOUGH_STAGES = 4,
    MOST_STAGES = 8,
    DEEP_RING_BYTES = 160 * 1024,
};

/* sm_80's is that of its smallest cards. */
int shared_limit(const Plan *plan) {
    return on_hopper(plan) ? 232448 : 101376;
}

/* From fastest to smallest. */
static const Staging stagings[] = {
    {64, 4, 2}, {64, 3, 1}, {64, 2, 1}, {64, 1, 1}, {32, 1, 1}, {16, 1, 1},
};

/* Naming the buffers of every candidate would take most of the compiler's time. */
#define WORDS(...) (plan->on_trial ? "" : format(arena, __VA_ARGS__))

static Buffer *add_buffer(Arena *arena, Plan *plan, Buffer buffer) {
    PUSH(arena, plan->buffers, arena_copy(arena, &buffer, sizeof buffer));
    return LAST(plan->buffers);
}

/* A side's ring is named after its first operand, and serves every phase. */
static void add_operand_ring(Arena *arena, Plan *plan, AxisId side) {
    const char *first = first_operand(plan, side)->load->tensor->name;
    int operands = 0;
    Buffer ring = {.count = plan->stages, .align = BULK_ALIGN_BYTES};
    EACH (phase, plan->phases) {
        ring.bytes_each = max_int(ring.bytes_each, phase->bytes[side]);
        EACH (operand, phase->operands) {
            if (operand->side != side) continue;
            operands++;
            ring.align = max_int(ring.align, tile_align(operand->line_bytes));
        }
    }
    ring.bytes_each = (int)round_up(ring.bytes_each, ring.align);
    ring.name = WORDS("%s_ring", first);
    ring.purpose = operands == 1 ? WORDS("a tile of %s per stage", first)
                                 : WORDS("the operands' tiles along %s, per stage",
                                         plan->axes[side].dim->name);
    plan->rings[side] = add_buffer(arena, plan, ring);
}

static bool is_16_bit_float(evt_dtype dtype) {
    return dtype_kind(dtype) == KIND_FLOAT && dtype_bytes(dtype) == 2;
}

static void add_staged(Arena *arena, Plan *plan, const Node *access) {
    const Tensor *tensor = access->tensor;
    const bool is_output = access->type == NODE_STORE;
    StagedList *list = is_output ? &plan->outputs : &plan->inputs;
    EACH (staged, *list) {
        if (!tensor->interleaved) break;
        if (!share_a_piece(staged->accesses.items[0], access)) continue;
        PUSH(arena, staged->accesses, access);
        return;
    }
    const int pitch = element_pitch(tensor), cols = plan->staging.piece_cols;
    const int depth = is_output ? plan->staging.output_depth : plan->staging.input_depth;
    Staged *staged =
        MAKE(arena, Staged, .transposed = row_dim(tensor) == plan->axes[AXIS_ROWS].dim);
    PUSH(arena, staged->accesses, access);
    staged->copy = plan_staged_copy(plan, tensor);
    staged->in_blocks =
        is_16_bit_float(tensor->dtype) && !tensor->interleaved && (on_hopper(plan) || !is_output);
    staged->line_bytes = (staged->transposed ? PIECE_ROWS : cols) * pitch;
    staged->pieces = add_buffer(
        arena, plan,
        (Buffer){WORDS("%s_pieces", tensor->interleaved ? tensor->name : view_name(arena, access)),
                 WORDS("pieces of %s on their way %s, %d per warp", tensor->name,
                       is_output ? "out" : "in", depth),
                 plan->consumers * GROUP_WARPS * depth, PIECE_ROWS * cols * pitch,
                 tile_align(staged->line_bytes)});
    PUSH(arena, *list, staged);
}

static void add_vector(Arena *arena, Plan *plan, const Node *load) {
    const char *name = WORDS("%s", view_name(arena, load));
    const AxisId axis = load->dims & axis_dims(plan, AXIS_ROWS) ? AXIS_ROWS : AXIS_COLS;
    Buffer *values =
        add_buffer(arena, plan,
                   (Buffer){WORDS("%s_values", name),
                            WORDS("the tile's part of %s, per warpgroup", name), plan->consumers,
                            plan->axes[axis].tile * kind_bytes(load->kind), BULK_ALIGN_BYTES});
    PUSH(arena, plan->vectors, MAKE(arena, Vector, load, axis, values));
}

static Buffer *add_barriers(Arena *arena, Plan *plan, const char *name, const char *purpose,
                            int count) {
    return add_buffer(arena, plan, (Buffer){name, purpose, count, BARRIER_BYTES, BARRIER_BYTES});
}

static void add_exchange(Arena *arena, Plan *plan, const Node *reduction) {
    const char *name = WORDS("%s", view_name(arena, reduction));
    const int cols = plan->axes[AXIS_COLS].tile, tiles = plan->consumers / groups_per_tile(plan);
    const int kept = places_along(plan, plan->axes[AXIS_ROWS].boxed & ~swept_dims(plan, reduction));
    Exchange *exchange = MAKE(arena, Exchange, reduction);
    exchange->parts = add_buffer(
        arena, plan,
        (Buffer){WORDS("%s_parts", name), WORDS("each 16 rows' part of %s, per tile in hand", name),
                 tiles, plan->axes[AXIS_ROWS].tile / PIECE_ROWS * cols * state_bytes(reduction),
                 BULK_ALIGN_BYTES});
    exchange->results =
        add_buffer(arena, plan,
                   (Buffer){WORDS("%s_values", name), WORDS("%s itself, per tile in hand", name),
                            tiles, kept * cols * kind_bytes(reduction->kind), BULK_ALIGN_BYTES});
    PUSH(arena, plan->exchanges, exchange);
}

static void add_mbarriers(Arena *arena, Plan *plan) {
    plan->full =
        add_barriers(arena, plan, "full", "barriers: a stage's tiles have landed", plan->stages);
    plan->empty =
        add_barriers(arena, plan, "empty", "barriers: a stage may be refilled", plan->stages);
    if (plan->pingpong)
        plan->issued =
            add_barriers(arena, plan, "issued", "barriers: a warpgroup has issued its last wgmma",
                         plan->consumers);
    if (any_copied(plan->inputs, true))
        plan->inputs_full =
            add_barriers(arena, plan, "inputs_full", "barriers: a piece's inputs have landed",
                         plan->inputs.items[0]->pieces->count);
}

static void add_buffers(Arena *arena, Plan *plan) {
    add_operand_ring(arena, plan, AXIS_ROWS);
    add_operand_ring(arena, plan, AXIS_COLS);
    EACH (access, plan->tiling->accesses) {
        const Route route = route_of(plan, access);
        if (route == ROUTE_STAGED) add_staged(arena, plan, access);
        if (route == ROUTE_VECTOR) add_vector(arena, plan, access);
    }
    EACH (reduction, plan->tiling->locals)
        if (swept_dims(plan, reduction) & dim_bit(plan->axes[AXIS_ROWS].dim))
            add_exchange(arena, plan, reduction);
    if (on_hopper(plan)) add_mbarriers(arena, plan);
}

static const Buffer *larger_ring(const Plan *plan) {
    return plan->rings[plan->rings[AXIS_COLS]->bytes_each > plan->rings[AXIS_ROWS]->bytes_each];
}

/* Without a producer, the ring is idle during the epilogue. */
static void overlay_outputs(const Plan *plan) {
    const Buffer *ring = larger_ring(plan);
    int bytes = 0;
    EACH (output, plan->outputs)
        bytes += buffer_bytes(output->pieces) + max_int(output->pieces->align - ring->align, 0);
    EACH (output, plan->outputs)
        output->pieces->overlays = !on_hopper(plan) && bytes <= buffer_bytes(ring);
}

/* Every size is a multiple of its alignment, so the strictest first leaves no gaps. */
static void place_buffers(Plan *plan) {
    Buffer **buffers = plan->buffers.items;
    for (int i = 1; i < plan->buffers.count; i++) {
        Buffer *moving = buffers[i];
        int at = i;
        for (; at > 0 && buffers[at - 1]->align < moving->align; at--)
            buffers[at] = buffers[at - 1];
        buffers[at] = moving;
    }
    EACH (buffer, plan->buffers) {
        if (buffer->overlays) continue;
        buffer->offset = plan->shared_bytes;
        plan->shared_bytes += buffer_bytes(buffer);
    }
    const Buffer *ring = larger_ring(plan);
    int next = ring->offset;
    EACH (buffer, plan->buffers) {
        if (!buffer->overlays) continue;
        buffer->offset = (int)round_up(next, buffer->align);
        next = buffer->offset + buffer_bytes(buffer);
    }
}

/* A piece lies within one run, its lines are one swizzle wide at most, and every tile must start at
 * a warp's first output piece. */
static Staging adapt_staging(Plan plan, Staging staging) {
    bool stores_in_bulk = false;
    EACH (node, plan.tiling->accesses)
        stores_in_bulk |= node->type == NODE_STORE && route_of(&plan, node) == ROUTE_STAGED &&
                          plan_staged_copy(&plan, node->tensor).bulk;
    if (plan.axes[AXIS_COLS].boxed)
        staging.piece_cols = min_int(staging.piece_cols, lowest_bit(run_length(&plan, AXIS_COLS)));
    EACH (node, plan.tiling->accesses)
        if (route_of(&plan, node) == ROUTE_STAGED &&
            row_dim(node->tensor) == plan.axes[AXIS_COLS].dim)
            staging.piece_cols =
                min_int(staging.piece_cols, WIDEST_SWIZZLE / element_pitch(node->tensor));
    while (staging.piece_cols > 16 && staging.piece_cols / 2 >= plan.axes[AXIS_COLS].tile)
        staging.piece_cols /= 2;
    plan.staging = staging;
    staging.input_depth = min_int(staging.input_depth, pieces_per_warp(&plan));
    if (!stores_in_bulk || pieces_per_warp(&plan) % staging.output_depth) staging.output_depth = 1;
    return staging;
}

static Plan laid_out(Arena *arena, Plan plan, Staging staging, int stages) {
    plan.staging = adapt_staging(plan, staging);
    plan.stages = stages;
    add_buffers(arena, &plan);
    overlay_outputs(&plan);
    place_buffers(&plan);
    return plan;
}

/* The best staging that leaves room for `stages`, or else the smallest. */
static Plan with_stages(Arena *arena, const Plan *bare, int stages) {
    for (int i = 0;; i++) {
        const Plan plan = laid_out(arena, *bare, stagings[i], stages);
        if (plan.shared_bytes <= shared_limit(bare) || i == COUNT(stagings) - 1) return plan;
    }
}

/* Small stages are soon used up, so more of them are worth the staging's last few slots. */
static Plan with_deep_ring(Arena *arena, const Plan *bare, Plan shallow, int stage_bytes) {
    for (int stages = min_int(DEEP_RING_BYTES / stage_bytes, MOST_STAGES); stages > shallow.stages;
         stages--) {
        const Plan deep = with_stages(arena, bare, stages);
        if (deep.shared_bytes <= shared_limit(bare) &&
            deep.staging.piece_cols == shallow.staging.piece_cols &&
            deep.staging.input_depth >= min_int(shallow.staging.input_depth, 2))
            return deep;
    }
    return shallow;
}

/* Stages come first until there are enough. Then staging does, and further stages get the rest. */
static Plan with_most_stages(Arena *arena, const Plan *bare) {
    Plan plan = with_stages(arena, bare, ENOUGH_STAGES);
    while (plan.shared_bytes > shared_limit(bare) && plan.stages > LEAST_STAGES)
        plan = with_stages(arena, bare, plan.stages - 1);
    const int stage_bytes = plan.rings[AXIS_ROWS]->bytes_each + plan.rings[AXIS_COLS]->bytes_each;
    if (on_hopper(bare)) plan = with_deep_ring(arena, bare, plan, stage_bytes);
    const int more = (shared_limit(bare) - plan.shared_bytes) / (stage_bytes + 2 * BARRIER_BYTES);
    return more > 0 ? laid_out(arena, *bare, plan.staging, min_int(plan.stages + more, MOST_STAGES))
                    : plan;
}

Obstacle plan_memory(Arena *arena, Plan *plan) {
    if (plan->stages == 1 && !on_hopper(plan))
        return obstacle(plan, OBSTACLE_SHARED_MEMORY, plan->graph->schedule.stages,
                        "the cp.async main loop fills one stage while it reads another, so it "
                        "needs at least 2");
    const Plan smallest = laid_out(arena, *plan, stagings[COUNT(stagings) - 1],
                                   plan->stages ? plan->stages : LEAST_STAGES);
    *plan = smallest.shared_bytes > shared_limit(plan) ? smallest
            : plan->stages                             ? with_stages(arena, plan, plan->stages)
                                                       : with_most_stages(arena, plan);
    if (plan->shared_bytes <= shared_limit(plan)) return no_obstacle;
    return obstacle(plan, OBSTACLE_SHARED_MEMORY, plan->graph->schedule.stages,
                    format(arena, "this needs %d bytes of shared memory, and the limit is %d",
                           plan->shared_bytes, shared_limit(plan)));
}
