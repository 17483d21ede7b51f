/* Shared memory: which buffers a plan needs, where each lies, and how many stages then fit. */
#include "plan/planner.h"

enum { LEAST_STAGES = 2, ENOUGH_STAGES = 4 };

/* From fastest to smallest. */
static const Staging stagings[] = {
    {64, 4, 2}, {64, 3, 1}, {64, 2, 1}, {64, 1, 1}, {32, 1, 1}, {16, 1, 1}, {16, 1, 1, true},
};

typedef struct {
    Arena *arena;
    Plan *plan;
    bool named;
} Allocator;

#define WORDS(a, ...) ((a)->named ? format((a)->arena, __VA_ARGS__) : "")

/* ---- The buffers ---- */

static bool is_name_taken(const Plan *plan, const char *name) {
    EACH (buffer, plan->shared.buffers)
        if (same(buffer->name, name)) return true;
    return false;
}

/* Reductions that the source leaves unnamed may be called alike. */
static Buffer *add_buffer(const Allocator *a, Buffer buffer) {
    const char *wished = buffer.name;
    for (int number = 2; a->named && is_name_taken(a->plan, buffer.name); number++)
        buffer.name = format(a->arena, "%s%d", wished, number);
    PUSH(a->arena, a->plan->shared.buffers, arena_copy(a->arena, &buffer, sizeof buffer));
    return LAST(a->plan->shared.buffers);
}

/* A second lets the next work tile's rows arrive early. Side inputs and shares' wide results have
 * more need of the room. */
static int count_resident_slots(const Plan *plan, const Buffer *ring) {
    enum { MOST_DOUBLED = 32 * 1024 };
    EACH (access, plan->gemm->accesses)
        if (access->type == NODE_LOAD && route_of(plan, access) == ROUTE_STAGED) return 1;
    return ring->bytes_each <= MOST_DOUBLED && !plan->gemm->chain->product->split ? 2 : 1;
}

/* A side's ring is named after its first operand, and serves every main loop. */
static void add_operand_ring(const Allocator *a, AxisId side) {
    Plan *plan = a->plan;
    const char *first = first_operand(plan, side)->access->tensor->name;
    Buffer *ring = plan->shared.rings[side] = add_buffer(
        a, (Buffer){WORDS(a, "%s_ring", first), .count = plan->stages, .align = TMA_ALIGN_BYTES});
    EACH (loop, plan->loops) {
        ring->bytes_each = max_int(ring->bytes_each, loop->bytes[side]);
        EACH (operand, loop->operands) {
            if (operand->side != side) continue;
            ring->align = max_int(ring->align, layout_align(operand->layout));
            operand->slots = ring;
            EACH (companion, operand->companions) companion->slots = ring;
            PUSH(a->arena, ring->contents, operand->access);
        }
    }
    ring->bytes_each = (int)round_up(ring->bytes_each, ring->align);
    if (plan->gemm->chain && side == AXIS_ROWS) ring->count = count_resident_slots(plan, ring);
    if (plan->gemm->chain)
        ring->purpose = side == AXIS_ROWS
                            ? WORDS(a, "a work tile's rows of %s, for all of its K blocks", first)
                            : WORDS(a, "a tile of %s or of %s, per stage", first,
                                    LAST(ring->contents)->tensor->name);
    else if (ring->contents.count == 1)
        ring->purpose = WORDS(a, "a tile of %s per stage", first);
    else
        ring->purpose =
            WORDS(a, "the operands' tiles along %s, per stage", plan->tile->axes[side].dim->name);
}

static Transfer *add_subtile(const Allocator *a, const Node *access) {
    const Plan *plan = a->plan;
    const Tensor *tensor = access->tensor;
    const Staging staging = plan->epilogue.staging;
    const bool is_output = access->type == NODE_STORE;
    const int depth = is_output ? staging.output_depth : staging.input_depth;
    Transfer subtile = plan_subtile(plan, access, staging.subtile_cols);
    subtile.slots =
        add_buffer(a, (Buffer){WORDS(a, "%s_subtiles", subtile_name(a->arena, &subtile)),
                               WORDS(a, "subtiles of %s on their way %s, in slots for each warp",
                                     tensor->name, is_output ? "out" : "in"),
                               plan->tile->consumers * GROUP_WARPS * depth,
                               layout_bytes(subtile.layout), layout_align(subtile.layout)});
    return arena_copy(a->arena, &subtile, sizeof subtile);
}

static void add_staged(const Allocator *a, const Node *access) {
    EpiloguePlan *epilogue = &a->plan->epilogue;
    Transfers *list = access->type == NODE_STORE ? &epilogue->outputs : &epilogue->inputs;
    Transfer *subtile = NULL;
    EACH (known, *list)
        if (share_a_subtile(known->access, access)) subtile = known;
    if (!subtile) PUSH(a->arena, *list, subtile = add_subtile(a, access));
    PUSH(a->arena, subtile->accesses, access);
    subtile->slots->contents = subtile->accesses;
}

static void add_vector(const Allocator *a, const Node *load) {
    const Tile *tile = a->plan->tile;
    const char *name = WORDS(a, "%s", view_name(a->arena, load));
    const AxisId axis = load->dims & axis_dims(tile, AXIS_ROWS) ? AXIS_ROWS : AXIS_COLS;
    Buffer *values =
        add_buffer(a, (Buffer){WORDS(a, "%s_values", name),
                               WORDS(a, "the tile's part of %s, per warpgroup", name),
                               tile->consumers, room_along(a->plan, axis) * kind_bytes(load->kind),
                               TMA_ALIGN_BYTES, .contents = just_node(a->arena, load)});
    PUSH(a->arena, a->plan->epilogue.vectors, MAKE(a->arena, Vector, load, axis, values));
}

static void add_exchange(const Allocator *a, const Node *reduction) {
    const Tile *tile = a->plan->tile;
    const char *name = WORDS(a, "%s", view_name(a->arena, reduction));
    const int cols = tile_cols(tile), tiles = tile->consumers / groups_per_tile(tile);
    const int kept =
        places_along(tile, tile->axes[AXIS_ROWS].boxed & ~reduced_dims(tile, reduction));
    const Nodes contents = just_node(a->arena, reduction);
    Exchange *exchange = MAKE(a->arena, Exchange, reduction);
    exchange->parts =
        add_buffer(a, (Buffer){WORDS(a, "%s_parts", name),
                               WORDS(a, "each 16 rows' part of %s, per tile in hand", name), tiles,
                               tile_rows(tile) / SUBTILE_ROWS * cols * state_bytes(reduction),
                               TMA_ALIGN_BYTES, .contents = contents});
    exchange->results = add_buffer(a, (Buffer){WORDS(a, "%s_values", name),
                                               WORDS(a, "%s itself, per tile in hand", name), tiles,
                                               kept * cols * kind_bytes(reduction->kind),
                                               TMA_ALIGN_BYTES, .contents = contents});
    PUSH(a->arena, a->plan->epilogue.exchanges, exchange);
}

static int count_sending_passes(const Plan *plan, const Dim *spread) {
    int count = 0;
    EACH (pass, plan->gemm->passes) {
        bool sends = false;
        EACH (root, pass->roots)
            sends |= contains_node(plan->gemm->locals, root) && root->over == dim_bit(spread);
        count += sends;
    }
    return count;
}

/* A warp that has heard from the others knows that they have read all earlier messages. So an inbox
 * can be used again once one other delivery lies between. */
static void add_inbox(const Allocator *a, const Node *reduction, const Dim *spread) {
    enum { QUADS = 8, ROWS_OF_A_QUAD = SUBTILE_ROWS / QUADS };
    const Tile *tile = a->plan->tile;
    const char *name = WORDS(a, "%s", view_name(a->arena, reduction));
    Inbox *inbox =
        MAKE(a->arena, Inbox, reduction,
             (int)ceil_div((int64_t)slabs_per_group(tile) * ROWS_OF_A_QUAD * state_bytes(reduction),
                           MESSAGE_BYTES),
             count_sending_passes(a->plan, spread) > 1 ? 1 : DELIVERY_SLOTS);
    inbox->parts = add_buffer(
        a, (Buffer){WORDS(a, "%s_inbox", name),
                    WORDS(a, "the other blocks' parts of %s, in slots for each warp", name),
                    tile->consumers * GROUP_WARPS * inbox->slots,
                    inbox->messages * (tile->axes[AXIS_COLS].cluster - 1) * QUADS * MESSAGE_BYTES,
                    MESSAGE_BYTES, .contents = just_node(a->arena, reduction)});
    PUSH(a->arena, a->plan->epilogue.inboxes, inbox);
}

static Buffer *add_barriers(const Allocator *a, const char *name, const char *purpose, int count) {
    return add_buffer(a, (Buffer){name, purpose, count, BARRIER_BYTES, BARRIER_BYTES});
}

static void add_mbarriers(const Allocator *a) {
    Plan *plan = a->plan;
    SharedMemory *shared = &plan->shared;
    const int stages = plan->is_elastic ? EVT_MOST_STAGES : plan->stages;
    shared->full = add_barriers(a, "full", "barriers: a stage's tiles have landed", stages);
    shared->empty = add_barriers(a, "empty", "barriers: a stage may be refilled", stages);
    shared->issued =
        add_barriers(a, "issued", "barriers: a warpgroup has issued its last wgmma",
                     plan->tile->pingpong || plan->is_elastic ? plan->tile->consumers : 0);
    if (plan->gemm->chain) {
        const int slots = shared->rings[AXIS_ROWS]->count;
        shared->resident_full =
            add_barriers(a, "rows_full", "barriers: a work tile's rows have landed", slots);
        shared->resident_empty =
            add_barriers(a, "rows_empty", "barriers: their slot may be refilled", slots);
    }
    if (plan->epilogue.inboxes.count)
        shared->delivered = add_barriers(
            a, "delivered", "barriers: the other blocks' parts of a warp's rows have landed",
            plan->tile->consumers * GROUP_WARPS * DELIVERY_SLOTS);
    if (any_copied(plan->epilogue.inputs, true))
        shared->inputs_full =
            add_barriers(a, "inputs_full", "barriers: a subtile's inputs have landed",
                         plan->epilogue.inputs.items[0]->slots->count);
}

/* Each warp's rows are added up in one block, by that warp, so the warps must not depend on each
 * other. The parts land in the two rings, as one. */
static bool can_split(const Plan *plan) {
    enum { MOST_ACCUMULATORS = 128 }; /* with partial sums; any more leave too few registers */
    int partial_sums = 0;
    EACH (loop, plan->loops)
        if (count_promoted(loop)) partial_sums = plan->target->loop_registers(plan, loop);
    return !plan->graph->invariant && !plan->epilogue.exchanges.count &&
           !count_accumulators(plan, KIND_LONG, NULL) &&
           plan->shared.rings[AXIS_ROWS]->align == plan->shared.rings[AXIS_COLS]->align &&
           accumulators_per_thread(plan) + partial_sums <= MOST_ACCUMULATORS;
}

/* For blocks that share a tile's sum, and for clusters that draw their tiles from a counter. */
static void add_open_buffers(const Allocator *a) {
    SharedMemory *shared = &a->plan->shared;
    shared->partials =
        add_buffer(a, (Buffer){"partials", "accumulators from the other blocks that share the tile",
                               can_split(a->plan), .align = TMA_ALIGN_BYTES, .overlays = true,
                               a->plan->gemm->products, .filled_once = true});
    shared->tickets = add_buffer(a, (Buffer){"tickets", "the items that the cluster has drawn",
                                             TICKET_SLOTS, TICKET_BYTES, TICKET_BYTES});
    shared->announced = add_barriers(a, "announced", "barriers: a ticket has landed", TICKET_SLOTS);
    shared->drained = add_barriers(
        a, "drained", "a barrier: the rings of all blocks that share a tile are idle", 1);
    shared->gathered =
        add_barriers(a, "gathered", "barriers: all parts of a warp's accumulators have landed",
                     a->plan->tile->consumers * GROUP_WARPS / 2);
}

static void add_buffers(const Allocator *a) {
    const Plan *plan = a->plan;
    add_operand_ring(a, AXIS_ROWS);
    add_operand_ring(a, AXIS_COLS);
    /* An open plan's second ring starts wherever its first ends. */
    Buffer *const *rings = plan->shared.rings;
    if (plan->is_open)
        rings[AXIS_ROWS]->align = max_int(rings[AXIS_ROWS]->align, rings[AXIS_COLS]->align);
    EACH (access, plan->gemm->accesses) {
        const Route route = route_of(plan, access);
        if (route == ROUTE_STAGED) add_staged(a, access);
        if (route == ROUTE_VECTOR) add_vector(a, access);
    }
    const Dim *spread = spread_dim(plan->graph, plan->gemm);
    EACH (reduction, plan->gemm->locals) {
        if (reduced_dims(plan->tile, reduction) & dim_bit(plan->tile->axes[AXIS_ROWS].dim))
            add_exchange(a, reduction);
        else if (spread && reduction->over == dim_bit(spread))
            add_inbox(a, reduction, spread);
    }
    if (plan->target->producers) add_mbarriers(a);
    if (plan->is_open) add_open_buffers(a);
}

/* ---- Where they lie ---- */

static const Buffer *larger_ring(const Plan *plan) {
    return plan->shared.rings[plan->shared.rings[AXIS_COLS]->bytes_each >
                              plan->shared.rings[AXIS_ROWS]->bytes_each];
}

/* Without a producer, the ring is idle during the epilogue. */
static void overlay_outputs(const Plan *plan) {
    const Buffer *ring = larger_ring(plan);
    int bytes = 0;
    EACH (output, plan->epilogue.outputs)
        bytes += buffer_bytes(output->slots) + max_int(output->slots->align - ring->align, 0);
    EACH (output, plan->epilogue.outputs)
        output->slots->overlays = !plan->target->producers && bytes <= buffer_bytes(ring);
}

/* Every size is a multiple of its alignment, so the strictest first leaves no gaps. Only elastic
 * rings come last, to have all that is left. Before them come the vectors, whose size alone differs
 * among a kernel's tiles, so that the barriers of all lie alike. */
static int precedence(const Plan *plan, const Buffer *buffer) {
    const bool is_ring = buffer == plan->shared.rings[AXIS_ROWS] ||
                         buffer == plan->shared.rings[AXIS_COLS] || buffer == plan->shared.partials;
    EACH (vector, plan->epilogue.vectors)
        if (plan->is_elastic && buffer == vector->values) return 1;
    return plan->is_elastic && is_ring ? 0 : buffer->align;
}

static void place_buffers(Plan *plan) {
    Buffer **buffers = plan->shared.buffers.items;
    for (int i = 1; i < plan->shared.buffers.count; i++) {
        Buffer *moving = buffers[i];
        int at = i;
        for (; at > 0 && precedence(plan, buffers[at - 1]) < precedence(plan, moving); at--)
            buffers[at] = buffers[at - 1];
        buffers[at] = moving;
    }
    EACH (buffer, plan->shared.buffers) {
        if (buffer->overlays) continue;
        buffer->offset = (int)round_up(plan->shared.bytes, buffer->align);
        plan->shared.bytes = buffer->offset + buffer_bytes(buffer);
    }
    const Buffer *ring = plan->is_open ? plan->shared.rings[AXIS_ROWS] : larger_ring(plan);
    int next = ring->offset;
    EACH (buffer, plan->shared.buffers) {
        if (!buffer->overlays) continue;
        buffer->offset = (int)round_up(next, buffer->align);
        next = buffer->offset + buffer_bytes(buffer);
    }
}

/* A subtile lies within one run, and its lines are one swizzle wide at most. A rigid tile must
 * start at a warp's first output subtile. */
static void adapt_staging(Plan *plan) {
    const Tile *tile = plan->tile;
    Staging *staging = &plan->epilogue.staging;
    bool stores_by_tma = false;
    int cols = staging->subtile_cols;
    if (tile->axes[AXIS_COLS].boxed) cols = min_int(cols, lowest_bit(run_length(tile, AXIS_COLS)));
    EACH (access, plan->gemm->accesses) {
        if (route_of(plan, access) != ROUTE_STAGED) continue;
        const Transfer subtile = plan_subtile(plan, access, cols);
        stores_by_tma |= access->type == NODE_STORE && subtile.copy.by_tma;
        if (!subtile.transposed) cols = min_int(cols, WIDEST_SWIZZLE / subtile.layout.pitch);
    }
    while (cols > 16 && cols / 2 >= tile_cols(tile)) cols /= 2;
    staging->subtile_cols = cols;
    staging->input_depth = min_int(staging->input_depth, subtiles_per_warp(plan));
    if (!stores_by_tma || (!plan->is_elastic && subtiles_per_warp(plan) % staging->output_depth))
        staging->output_depth = 1;
}

static void lay_out(const Allocator *a, Staging staging, int stages) {
    a->plan->epilogue.staging = staging;
    a->plan->stages = stages;
    adapt_staging(a->plan);
    add_buffers(a);
    overlay_outputs(a->plan);
    place_buffers(a->plan);
}

/* ---- How much fits ---- */

typedef struct {
    Staging staging;
    int stages, stage_bytes;
    int spare_bytes; /* negative if it does not fit */
} Fit;

static Fit try_fit(Arena *arena, Plan plan, Staging staging, int stages) {
    lay_out(&(Allocator){arena, &plan}, staging, stages);
    return (Fit){plan.epilogue.staging, stages, stage_bytes(&plan),
                 plan.target->shared_bytes - plan.shared.bytes};
}

/* The best staging that leaves room for `stages`, or else the smallest. */
static Fit with_stages(Arena *arena, const Plan *plan, int stages) {
    for (int i = 0;; i++) {
        const Fit fit = try_fit(arena, *plan, stagings[i], stages);
        if (fit.spare_bytes >= 0 || i == COUNT(stagings) - 1) return fit;
    }
}

/* Small stages are soon used up, so more of them are worth the staging's last few slots. */
static Fit with_deep_ring(Arena *arena, const Plan *plan, Fit shallow) {
    for (int stages = min_int(plan->target->deep_ring_bytes / shallow.stage_bytes, EVT_MOST_STAGES);
         stages > shallow.stages; stages--) {
        const Fit deep = with_stages(arena, plan, stages);
        if (deep.spare_bytes >= 0 && deep.staging.subtile_cols == shallow.staging.subtile_cols &&
            deep.staging.input_depth >= min_int(shallow.staging.input_depth, 2))
            return deep;
    }
    return shallow;
}

/* Stages come first until there are enough. Then staging does, and further stages get the rest. */
static Fit with_most_stages(Arena *arena, const Plan *plan) {
    Fit fit = with_stages(arena, plan, ENOUGH_STAGES);
    while (fit.spare_bytes < 0 && fit.stages > LEAST_STAGES)
        fit = with_stages(arena, plan, fit.stages - 1);
    fit = with_deep_ring(arena, plan, fit);
    fit.stages = min_int(fit.stages + fit.spare_bytes / (fit.stage_bytes + 2 * BARRIER_BYTES),
                         EVT_MOST_STAGES);
    return fit;
}

Obstacle plan_memory(Arena *arena, Plan *plan, bool named) {
    const Setting asked = plan->graph->schedule.stages;
    if (plan->stages == 1 && !plan->target->producers)
        return obstacle(plan, OBSTACLE_SHARED_MEMORY, asked,
                        "the cp.async main loop fills one stage while it reads another, so it "
                        "needs at least 2");
    if (plan->stages == 1 && plan->gemm->chain)
        return obstacle(plan, OBSTACLE_SHARED_MEMORY, asked, "each chained matmul needs a stage");
    Fit fit = try_fit(arena, *plan, stagings[COUNT(stagings) - 1],
                      plan->stages ? plan->stages : LEAST_STAGES);
    if (fit.spare_bytes >= 0)
        fit = plan->stages ? with_stages(arena, plan, plan->stages) : with_most_stages(arena, plan);
    lay_out(&(Allocator){arena, plan, named}, fit.staging, fit.stages);
    if (plan->is_elastic)
        plan->shared.bytes = max_int(plan->shared.bytes, plan->target->shared_bytes);
    if (plan->is_open) plan->shared.partials->bytes_each = ring_bytes(plan);
    if (plan->shared.bytes <= plan->target->shared_bytes) return no_obstacle;
    return obstacle(plan, OBSTACLE_SHARED_MEMORY, asked,
                    format(arena, "this needs %d bytes of shared memory, and the limit is %d",
                           plan->shared.bytes, plan->target->shared_bytes));
}
