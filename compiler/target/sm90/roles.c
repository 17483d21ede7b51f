/* Hopper's warp roles. The first warpgroup keeps the ring full, and the others compute. One warp is
 * enough for that, but for an open plan's copies, which take longer to issue: there one has the
 * rows' operands, and another the columns'. All its lanes go through the loops, so that ptxas keeps
 * their state in the uniform registers that TMA reads, and one of them copies. */
#include "lower/ring.h"
#include "target/sm90/sm90.h"

/* The first warpgroup's other warps have no part in it, and just end. */
static void define_await_set_up(Lowering *l) {
    static const char reason[] = "no mbarrier may be used before it is set up";
    Builder *b = l->b;
    l->made->await_set_up = begin_device_function(l, T_VOID, "await_set_up",
                                                  "No mbarrier may be used before it is set up.");
    const Val splits = may_split(l) ? chosen(l, "splits") : VAL(1);
    const Val in_cluster = greater(mul(l->named.cluster_blocks, splits), 1);
    const int idle = GROUP_THREADS - WARP_THREADS * count_copiers(l->plan);
    IF (b, in_cluster) {
        DO0(b, P_sync_cluster);
        because(b, reason);
    }
    ELSE (b) {
        DO(b, P_sync_threads, 0, sub(l->named.threads, idle));
        because(b, reason);
    }
}

static void await_set_up(const Lowering *l) {
    perform(l->b, invoke(l->b, l->made->await_set_up, l->body->cfg, l->p, l->smem, l->tiling));
}

/* ---- The producer ---- */

typedef struct {
    Lowering *l;
    Cursor cursor;
    Val rank, tile;
    Val takes[AXIS_COUNT]; /* whether it copies that side's operands */
    const Fetch *fetches;
} Producer;

/* Of one side or, given AXIS_COUNT, of both. By name where the tiles fill a stage, as they usually
 * do. */
static Val bytes_of_side(const Producer *p, const MainLoop *loop, AxisId side) {
    Lowering *l = p->l;
    int bytes = 0;
    Val trimmed = VAL(0), whole = VAL(0);
    EACH (operand, loop->operands) {
        if (side != AXIS_COUNT && operand->side != side) continue;
        if (operand->trimmed)
            trimmed = add(trimmed, fetch_of(p->fetches, loop, operand)->bytes);
        else
            bytes += operand_bytes(operand);
    }
    if (!bytes) return trimmed;
    const Val fixed = tuned(l, loop, side == AXIS_COLS ? "cols_k_block_bytes" : "k_block_bytes",
                            bytes, "of the operands that are copied whole");
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (side == AXIS_COUNT || id == side)
            whole = add(whole, part_bytes(l, l->plan->shared.rings[id]));
    return is_known(sub(whole, fixed), 0) ? whole : add(fixed, trimmed);
}

static Val own_bytes(const Producer *p, const MainLoop *loop) {
    if (count_copiers(p->l->plan) == 1) return bytes_of_side(p, loop, AXIS_COUNT);
    const Val rows = bytes_of_side(p, loop, AXIS_ROWS);
    return choose(p->l->b, p->takes[AXIS_ROWS], rows, bytes_of_side(p, loop, AXIS_COLS));
}

static void fill_stage(const Producer *p, const MainLoop *loop, Turn turn, Val k, Val bytes) {
    Lowering *l = p->l;
    Builder *b = l->b;
    wait_until_empty(l, p->cursor);
    because(b, "the copies would overwrite what they still read");
    IF (b, apply0(b, P_elect_one)) {
        LET(b, full, ring_barrier(l, full_ring(l), p->cursor.stage));
        DO(b, P_mbar_expect, full, bytes);
        note(b, has_clusters(l->plan) ? "all of it, whoever fetches it"
                                      : "what the copies will bring");
        /* As late as can be, since the kernel before this one may still be running. */
        if (!has_indexed_operands(l->plan))
            IF (b, equal(k, 0)) follow_earlier_kernels(l);
        fill_operands(l, loop,
                      (Filling){p->tile, k, p->cursor.stage, p->rank, full, .fetches = p->fetches,
                                p->takes, .turn = turn});
    }
    advance_cursor(l, p->cursor);
}

static Val bytes_in_turn(const MainLoop *loop, Turn turn) {
    int bytes = 0;
    EACH (operand, loop->operands) bytes += operand->turn == turn ? operand_bytes(operand) : 0;
    return VAL(bytes);
}

static void fill_resident(const Producer *p, const MainLoop *loop, Val work) {
    Lowering *l = p->l;
    Builder *b = l->b;
    const Ring empty = resident_ring(l, l->plan->shared.resident_empty);
    LET(b, slot, ring_slot(empty, work));
    ring_wait(l, empty, slot, add(work, empty.slots));
    because(b, "the copies would overwrite the rows of an earlier work tile");
    IF (b, apply0(b, P_elect_one)) {
        LET(b, full, part_of(l, l->plan->shared.resident_full, slot));
        DO(b, P_mbar_expect, full, bytes_in_turn(loop, TURN_RESIDENT));
        fill_operands(l, loop,
                      (Filling){p->tile, VAL(0), slot, p->rank, full, .fetches = p->fetches,
                                .turn = TURN_RESIDENT});
    }
}

/* In the order that the consumers need them: each outer operand comes a K block late. */
static void fill_chain(const Producer *p, const MainLoop *loop, Val work) {
    Builder *b = p->l->b;
    const Val k_blocks = count_k_blocks(p->l, loop, p->tile);
    FOR_STEP (b, k, 0, add(k_blocks, 1), 1, UNROLL_NEVER) {
        IF (b, less(k, k_blocks))
            fill_stage(p, loop, TURN_INNER, k, bytes_in_turn(loop, TURN_INNER));
        IF (b, equal(k, 0)) fill_resident(p, loop, work);
        ELSE (b) fill_stage(p, loop, TURN_OUTER, sub(k, 1), bytes_in_turn(loop, TURN_OUTER));
    }
}

static void outlive_the_cluster(const Producer *p) {
    const Lowering *l = p->l;
    const Cursor cursor = p->cursor;
    comment(
        l->b,
        "Other blocks arrive on this one's barriers, so it must stay until they have finished.");
    IF (l->b, both(p->takes[AXIS_ROWS], greater(l->named.cluster_blocks, 1)))
        FOR_STEP (l->b, i, 0, l->named.stages, 1, UNROLL_NEVER) {
            wait_until_empty(l, cursor);
            because(l->b, "this block must not end while others still arrive on its barriers");
            advance_cursor(l, cursor);
        }
}

/* Finding the first tile takes half a microsecond, so that is done while the barriers are set up.
 * Not if it may depend on what an earlier kernel wrote. */
static void meet_in_first_tile(const Lowering *l, Val work) {
    if (!has_indexed_operands(l->plan))
        IF (l->b, equal(work, 0)) await_set_up(l);
}

static void fill_work_tile(Producer *p, Val work) {
    Lowering *l = p->l;
    Builder *b = l->b;
    Val drawn = VAL(0);
    EACH (loop, l->plan->loops) {
        p->fetches = choose_fetches(l, loop, p->tile, p->rank);
        if (loop->inner.count) {
            fill_chain(p, loop, work);
            continue;
        }
        const Val bytes = let(b, loop_name(l, loop, "bytes"), own_bytes(p, loop));
        if (loop == l->plan->loops.items[0]) {
            meet_in_first_tile(l, work);
            drawn = draw_ticket(l, both(p->takes[AXIS_ROWS], equal(p->rank, 0)));
        }
        FOR_STEP (b, k, 0, count_k_blocks(l, loop, p->tile), 1, UNROLL_NEVER)
            fill_stage(p, loop, TURN_OUTER, k, bytes);
    }
    if (l->plan->is_open)
        IF (b, both(both(p->takes[AXIS_ROWS], ticket_counter(l)), apply0(b, P_elect_one)))
            announce_ticket(l, work, p->rank, settle_ticket(l, work, p->rank, drawn));
}

void define_producer(Lowering *l) {
    Builder *b = l->b;
    define_await_set_up(l);
    l->made->loads = NEW(b->arena, Function *, 1);
    l->made->loads[0] = begin_device_function(
        l, T_VOID, "produce",
        format(b->arena,
               "One warp%s runs ahead of the consumers, refilling each stage as soon as they "
               "release it.",
               count_copiers(l->plan) > 1 ? " for each side of the tile" : ""));
    const Val side = parameter(b, T_INT, "side");
    Producer p = {l, .rank = let(b, "rank", cluster_rank(l))};
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        p.takes[id] = count_copiers(l->plan) > 1 ? equal(side, (int)id) : VAL(1);
    p.cursor = start_cursor(l);
    if (has_indexed_operands(l->plan)) {
        await_set_up(l);
        follow_earlier_kernels(l);
    }
    ENDLESS_FOR(b, work) {
        /* Were the loop left at its end, ptxas would keep the cursor out of uniform registers. */
        const Val leg = take_leg(l, cluster_index(l), work);
        IF (b, is_past_last_leg(l, leg)) {
            if (may_relay(l)) meet_in_first_tile(l, work); /* a runner may have no leg at all */
            leave_loop(b);
        }
        p.tile = let(b, "tile", locate_leg(l, leg));
        fill_work_tile(&p, work);
    }
    if (has_clusters(l->plan)) outlive_the_cluster(&p);
}

/* ---- The block ---- */

static void prefetch_operand_maps(Lowering *l) {
    EACH (known, l->body->parameters)
        if (known->kind == PARAM_MAP && known->transfer->is_operand)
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

/* Each job has a warp of its own. */
static void set_up(Lowering *l, Val warp) {
    Builder *b = l->b;
    IF (b, both(equal(warp, GROUP_WARPS), apply0(b, P_elect_one))) {
        init_split_barriers(l);
        init_rings(l);
        excuse_trimmed_rings(l);
    }
    IF (b, both(equal(warp, GROUP_WARPS + 1), apply0(b, P_elect_one))) prefetch_operand_maps(l);
    await_set_up(l);
}

/* With one consumer, every thread can have the most registers there are. */
static void move_registers(const Lowering *l, PrimitiveId id, const int *count, const char *name) {
    IF (l->b, greater(l->named.consumers, 1))
        perform_immediate(l->b, id, work_number(l, count, name));
}

/* An elastic tile's K blocks overlap, so it would gain nothing. */
static void keep_shared_base(Lowering *l) {
    if (l->plan->is_elastic) return;
    comment(l->b, "Without this shuffle, ptxas would work out `smem` again at each K block.");
    l->smem = let(l->b, "kept_smem", apply(l->b, P_shuffle, l->smem, 0));
}

/* Without the `else`, a producer would spend a register on its warp's number. */
static void start_copiers(const Consumer *c, int side) {
    Lowering *l = c->l;
    IF (l->b, equal(c->warp, side)) perform(l->b, CALL(l, l->made->loads[0], side));
    if (side + 1 < count_copiers(l->plan))
        ELSE (l->b) start_copiers(c, side + 1);
}

void run_producer_and_consumers(const Consumer *c, Function *consumer) {
    Lowering *l = c->l;
    Builder *b = l->b;
    paragraph(b);
    IF (b, less(c->warp, GROUP_WARPS)) {
        move_registers(l, P_registers_release, &l->plan->registers.producer, "producer_registers");
        start_copiers(c, 0);
    }
    ELSE (b) {
        set_up(l, c->warp);
        move_registers(l, P_registers_acquire, &l->plan->registers.consumer, "consumer_registers");
        keep_shared_base(l);
        perform(b, CALL(l, consumer, sub(c->warp, GROUP_WARPS), c->lane));
    }
}
