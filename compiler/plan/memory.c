/* Shared memory: which buffers a plan needs, where each lies, and how many stages then fit. */
#include "plan/planner.h"

enum { LEAST_STAGES = 2, ENOUGH_STAGES = 4, MOST_STAGES = 8 };

/* From fastest to smallest. */
static const Staging stagings[] = {
    {64, 4, 2}, {64, 3, 1}, {64, 2, 1}, {64, 1, 1}, {32, 1, 1}, {16, 1, 1},
};

static Buffer *add_buffer(Arena *arena, Plan *plan, Buffer buffer) {
    PUSH(arena, plan->buffers, arena_copy(arena, &buffer, sizeof buffer));
    return LAST(plan->buffers);
}

/* A swizzle repeats every eight lines, and a tile must start where it does. */
static int tile_align(int line_bytes) {
    return 8 * line_bytes;
}

static void add_operand_ring(Arena *arena, Plan *plan, Operand *operand) {
    const char *name = operand->tensor->name;
    operand->ring = add_buffer(arena, plan,
                               (Buffer){format(arena, "%s_ring", name),
                                        format(arena, "a tile of %s per stage", name), plan->stages,
                                        operand->panels * operand->lines * operand->line_bytes,
                                        tile_align(operand->line_bytes)});
}

static void add_staged(Arena *arena, Plan *plan, const Node *access) {
    const Tensor *tensor = access->tensor;
    const bool is_output = access->type == NODE_STORE;
    const int element = dtype_bytes(tensor->dtype), cols = plan->staging.piece_cols;
    const int depth = is_output ? plan->staging.output_depth : plan->staging.input_depth;
    Staged *staged = MAKE(arena, Staged, .access = access);
    staged->transposed = contiguous_dim(tensor) == plan->axes[AXIS_ROWS].dim;
    staged->line_bytes = (staged->transposed ? PIECE_ROWS : cols) * element;
    staged->pieces =
        add_buffer(arena, plan,
                   (Buffer){format(arena, "%s_pieces", tensor->name),
                            format(arena, "pieces of %s on their way %s, %d per warp", tensor->name,
                                   is_output ? "out" : "in", depth),
                            plan->consumers * GROUP_WARPS * depth, PIECE_ROWS * cols * element,
                            tile_align(staged->line_bytes)});
    PUSH(arena, *(is_output ? &plan->outputs : &plan->inputs), staged);
}

static void add_vector(Arena *arena, Plan *plan, const Node *load) {
    const char *name = load->tensor->name;
    const AxisId axis = load->tensor->dims[0] == plan->axes[AXIS_ROWS].dim ? AXIS_ROWS : AXIS_COLS;
    const int length =
        axis == AXIS_ROWS ? slabs_per_group(plan) * SLAB_ROWS : plan->axes[axis].tile;
    Buffer *values =
        add_buffer(arena, plan,
                   (Buffer){format(arena, "%s_values", name),
                            format(arena, "the tile's part of %s, per warpgroup", name),
                            plan->consumers, length * (int)sizeof(float), BULK_ALIGN_BYTES});
    PUSH(arena, plan->vectors, MAKE(arena, Vector, load, axis, length, values));
}

static Buffer *add_barriers(Arena *arena, Plan *plan, const char *name, const char *purpose,
                            int count) {
    return add_buffer(arena, plan, (Buffer){name, purpose, count, BARRIER_BYTES, BARRIER_BYTES});
}

static void add_buffers(Arena *arena, Plan *plan) {
    add_operand_ring(arena, plan, &plan->operands[AXIS_ROWS]);
    add_operand_ring(arena, plan, &plan->operands[AXIS_COLS]);
    EACH (node, plan->accesses) {
        if (node->tensor->rank == 2) add_staged(arena, plan, node);
        if (node->tensor->rank == 1) add_vector(arena, plan, node);
    }
    plan->full =
        add_barriers(arena, plan, "full", "barriers: a stage's tiles have landed", plan->stages);
    plan->empty =
        add_barriers(arena, plan, "empty", "barriers: a stage may be refilled", plan->stages);
    if (plan->pingpong)
        plan->issued =
            add_barriers(arena, plan, "issued", "barriers: a warpgroup has issued its last wgmma",
                         plan->consumers);
    if (plan->inputs.count)
        plan->inputs_full =
            add_barriers(arena, plan, "inputs_full", "barriers: a piece's inputs have landed",
                         plan->inputs.items[0]->pieces->count);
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
        buffer->offset = plan->shared_bytes;
        plan->shared_bytes += buffer->count * buffer->bytes_each;
    }
}

/* A line is one swizzle wide at most, and every tile must start at a warp's first output piece. */
static Staging adapt_staging(Plan plan, Staging staging) {
    EACH (node, plan.accesses)
        if (node->tensor->rank == 2 && contiguous_dim(node->tensor) == plan.axes[AXIS_COLS].dim)
            staging.piece_cols =
                min_int(staging.piece_cols, WIDEST_SWIZZLE / dtype_bytes(node->tensor->dtype));
    while (staging.piece_cols > 16 && staging.piece_cols / 2 >= plan.axes[AXIS_COLS].tile)
        staging.piece_cols /= 2;
    plan.staging = staging;
    staging.input_depth = min_int(staging.input_depth, pieces_per_warp(&plan));
    if (pieces_per_warp(&plan) % staging.output_depth) staging.output_depth = 1;
    return staging;
}

static Plan laid_out(Arena *arena, Plan plan, Staging staging, int stages) {
    plan.staging = adapt_staging(plan, staging);
    plan.stages = stages;
    add_buffers(arena, &plan);
    place_buffers(&plan);
    return plan;
}

/* The best staging that leaves room for `stages`, or else the smallest. */
static Plan with_stages(Arena *arena, const Plan *bare, int stages) {
    for (int i = 0;; i++) {
        const Plan plan = laid_out(arena, *bare, stagings[i], stages);
        if (plan.shared_bytes <= MAX_SHARED_BYTES || i == COUNT(stagings) - 1) return plan;
    }
}

/* Stages come first until there are enough. Then staging does, and further stages get the rest. */
static Plan with_most_stages(Arena *arena, const Plan *bare) {
    Plan plan = with_stages(arena, bare, ENOUGH_STAGES);
    while (plan.shared_bytes > MAX_SHARED_BYTES && plan.stages > LEAST_STAGES)
        plan = with_stages(arena, bare, plan.stages - 1);
    const int stage_bytes =
        plan.operands[AXIS_ROWS].ring->bytes_each + plan.operands[AXIS_COLS].ring->bytes_each;
    const int more = (MAX_SHARED_BYTES - plan.shared_bytes) / (stage_bytes + 2 * BARRIER_BYTES);
    return more > 0 ? laid_out(arena, *bare, plan.staging, min_int(plan.stages + more, MOST_STAGES))
                    : plan;
}

Obstacle plan_memory(Arena *arena, Plan *plan) {
    *plan = plan->stages ? with_stages(arena, plan, plan->stages) : with_most_stages(arena, plan);
    if (plan->shared_bytes <= MAX_SHARED_BYTES) return (Obstacle){.kind = OBSTACLE_NONE};
    return obstacle(plan, OBSTACLE_SHARED_MEMORY, plan->graph->schedule.stages,
                    format(arena, "this needs %d bytes of shared memory, and the limit is %d",
                           plan->shared_bytes, MAX_SHARED_BYTES));
}
