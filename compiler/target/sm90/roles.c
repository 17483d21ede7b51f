/* Hopper's warp roles. One thread of the first warpgroup keeps the ring full, and the other
 * warpgroups compute. */
#include "lower/ring.h"
#include "target/sm90/sm90.h"

/* ---- The producer ---- */

typedef struct {
    Lowering *l;
    Cursor cursor;
    Val rank, tile;
    const Trim *trims;
} Producer;

/* By name where the tiles fill a stage, as they usually do. */
static Val stage_bytes(const Producer *p, const MainLoop *loop) {
    Lowering *l = p->l;
    int bytes = 0;
    Val trimmed = VAL(0);
    EACH (operand, loop->operands) {
        if (operand->trimmed)
            trimmed =
                add(trimmed, mul(mul(LAYOUT(l, operand, panels), LAYOUT(l, operand, line_bytes)),
                                 lines_in_tile(l, operand, p->tile, p->trims)));
        else
            bytes += operand_bytes(operand);
    }
    if (!bytes) return trimmed;
    const Val fixed =
        tuned(l, loop, "k_block_bytes", bytes, "of the operands that are copied whole");
    Buffer *const *rings = l->plan->shared.rings;
    const Val whole = add(part_bytes(l, rings[AXIS_ROWS]), part_bytes(l, rings[AXIS_COLS]));
    return is_known(sub(whole, fixed), 0) ? whole : add(fixed, trimmed);
}

static void fill_stage(const Producer *p, const MainLoop *loop, Val k, Val bytes) {
    Lowering *l = p->l;
    Builder *b = l->b;
    wait_until_empty(l, p->cursor);
    because(b, "the copies would overwrite what they still read");
    LET(b, full, ring_barrier(l, full_ring(l), p->cursor.stage));
    DO(b, P_mbar_expect, full, bytes);
    note(b, cluster_blocks(l->tile) > 1 ? "all of it, whoever fetches it"
                                        : "what the copies will bring");
    fill_operands(l, loop,
                  (Filling){p->tile, k, p->cursor.stage, p->rank, full, .trims = p->trims});
    advance_cursor(l, p->cursor);
}

static void outlive_the_cluster(const Lowering *l, Cursor cursor) {
    comment(
        l->b,
        "Other blocks arrive on this one's barriers, so it must stay until they have finished.");
    FOR (l->b, i, l->named.stages) {
        wait_until_empty(l, cursor);
        because(l->b, "this block must not end while others still arrive on its barriers");
        advance_cursor(l, cursor);
    }
}

void define_producer(Lowering *l) {
    Builder *b = l->b;
    l->made->loads = NEW(b->arena, Function *, 1);
    l->made->loads[0] = begin_device_function(
        l, T_VOID, "produce",
        "One thread runs ahead of the consumers, refilling each stage as soon as they release it.");
    const Val work_tiles = parameter(b, T_U32, "work_tiles");
    Producer p = {l, .rank = let(b, "rank", cluster_rank(l))};
    p.cursor = start_cursor(l);
    FOR (b, work, work_tiles) {
        p.tile = start_work(l, work).tile;
        EACH (loop, l->plan->loops) {
            p.trims = choose_trims(l, loop, p.tile, p.rank);
            const Val bytes = let(b, loop_name(l, loop, "bytes"), stage_bytes(&p, loop));
            FOR_STEP (b, k, 0, count_k_blocks(l, loop, p.tile), 1, UNROLL_NEVER)
                fill_stage(&p, loop, k, bytes);
        }
    }
    if (cluster_blocks(l->tile) > 1) outlive_the_cluster(l, p.cursor);
}

/* ---- The block ---- */

static bool is_operand_of(const Plan *plan, const Tensor *tensor) {
    EACH (product, plan->gemm->products)
        if (product->args[0]->tensor == tensor || product->args[1]->tensor == tensor) return true;
    return false;
}

static void prefetch_operand_maps(Lowering *l) {
    EACH (known, l->body->parameters)
        if (known->kind == PARAM_MAP && is_operand_of(l->plan, known->tensor))
            DO(l->b, P_prefetch_map, address_of(param(l, *known)));
}

static void excuse_trimmed_rings(const Lowering *l) {
    bool trimmed[AXIS_COUNT] = {0};
    EACH (loop, l->plan->loops)
        EACH (operand, loop->operands) trimmed[operand->side] |= operand->trimmed;
    if (trimmed[AXIS_ROWS] || trimmed[AXIS_COLS])
        comment(l->b,
                "Tell the simulator that lines past an operand's end are read, but not used.");
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        if (trimmed[side])
            DO(l->b, P_EVT_MAY_STAY_UNWRITTEN, part_of(l, l->plan->shared.rings[side], VAL(0)),
               mul(l->named.stages, part_bytes(l, l->plan->shared.rings[side])));
}

static void set_up(Lowering *l, Val warp) {
    Builder *b = l->b;
    paragraph(b);
    IF (b, both(equal(warp, 0), apply0(b, P_elect_one))) {
        prefetch_operand_maps(l);
        init_split_barriers(l);
        init_rings(l);
        excuse_trimmed_rings(l);
    }
    const Val in_cluster = cluster_blocks(l->tile) > 1 ? VAL(1) : is_split(l);
    if (in_cluster.expr) {
        IF (b, in_cluster) DO0(b, P_sync_cluster);
        ELSE (b) DO0(b, P_sync_block);
    } else {
        DO0(b, in_cluster.immediate ? P_sync_cluster : P_sync_block);
    }
    note(b, "no barrier may be used before it is set up");
    follow_earlier_kernels(l);
    if (may_split(l))
        IF (b, param(l, (KernelParam){.kind = PARAM_ADMITS_NEXT})) DO0(b, P_admit_next_kernel);
}

/* With one consumer, every thread can have the most registers there are. */
static void move_registers(const Lowering *l, PrimitiveId id, const int *count, const char *name) {
    IF (l->b, greater(l->named.consumers, 1))
        perform_immediate(l->b, id, tuned(l, count, name, *count, NULL));
}

void run_producer_and_consumers(const Consumer *c, Function *consumer) {
    Lowering *l = c->l;
    Builder *b = l->b;
    set_up(l, c->warp);
    paragraph(b);
    IF (b, less(c->warp, GROUP_WARPS)) {
        move_registers(l, P_registers_release, &l->plan->registers.producer, "producer_registers");
        IF (b, both(equal(c->warp, 0), apply0(b, P_elect_one)))
            perform(b, CALL(l, l->made->loads[0], c->work_tiles));
    }
    ELSE (b) {
        move_registers(l, P_registers_acquire, &l->plan->registers.consumer, "consumer_registers");
        perform(b, CALL(l, consumer, c->work_tiles, sub(c->warp, GROUP_WARPS), c->lane));
    }
}
