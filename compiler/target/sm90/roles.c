/* Hopper's warp roles. The first warpgroup keeps the ring full, and the others compute. One thread
 * is enough for that, but for an open plan's copies, which take longer to issue: there one has the
 * rows' operands, and another the columns'. */
#include "lower/ring.h"
#include "target/sm90/sm90.h"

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
    LET(b, full, ring_barrier(l, full_ring(l), p->cursor.stage));
    DO(b, P_mbar_expect, full, bytes);
    note(b, has_clusters(l->plan) ? "all of it, whoever fetches it" : "what the copies will bring");
    fill_operands(l, loop,
                  (Filling){p->tile, k, p->cursor.stage, p->rank, full, .fetches = p->fetches,
                            p->takes, .turn = turn});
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
    LET(b, full, part_of(l, l->plan->shared.resident_full, slot));
    DO(b, P_mbar_expect, full, bytes_in_turn(loop, TURN_RESIDENT));
    fill_operands(l, loop,
                  (Filling){p->tile, VAL(0), slot, p->rank, full, .fetches = p->fetches,
                            .turn = TURN_RESIDENT});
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

/* As late as can be, since the kernel before this one may still be running. */
static Val start_copying(const Producer *p) {
    const Lowering *l = p->l;
    if (!has_indexed_operands(l->plan)) follow_earlier_kernels(l);
    if (l->plan->is_open)
        IF (l->b, chosen(l, "admits_next")) DO0(l->b, P_admit_next_kernel);
    return draw_ticket(l, both(p->takes[AXIS_ROWS], equal(p->rank, 0)));
}

/* Finding a block's first tile takes a third of a microsecond, so that is done while the barriers
 * are set up. Not if it may depend on what an earlier kernel wrote, nor if a producer with much
 * else to keep would then spill. */
static Val locates_early(const Lowering *l) {
    const Plan *plan = l->plan;
    if (has_indexed_operands(plan)) return VAL(0);
    if (!plan->is_open && plan->gemm->dims == run_dims(plan->tile)) return VAL(1);
    return greater(work_number(l, &plan->registers.producer, "producer_registers"),
                   FEWEST_REGISTERS);
}

/* `tile` holds the first already, if that is located early. */
static Val tile_of_leg(Lowering *l, Val work, Val leg, Val tile) {
    const Val early = locates_early(l);
    if (is_known(early, 0)) return let(l->b, "tile", locate_leg(l, leg));
    IF (l->b, binary(C_OR, unary(C_NOT, early), greater(work, 0)))
        assign(l->b, tile, locate_leg(l, leg));
    return tile;
}

void define_producer(Lowering *l) {
    Builder *b = l->b;
    l->made->loads = NEW(b->arena, Function *, 1);
    l->made->loads[0] = begin_device_function(
        l, T_VOID, "produce",
        format(b->arena,
               "One thread%s runs ahead of the consumers, refilling each stage as soon as they "
               "release it.",
               count_copiers(l->plan) > 1 ? " for each side of the tile" : ""));
    const Val side = parameter(b, T_INT, "side");
    const Val tile = parameter(b, l->made->tile_type->name, "tile");
    Producer p = {l, .rank = let(b, "rank", cluster_rank(l))};
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        p.takes[id] = count_copiers(l->plan) > 1 ? equal(side, (int)id) : VAL(1);
    p.cursor = start_cursor(l);
    if (has_indexed_operands(l->plan)) follow_earlier_kernels(l);
    ENDLESS_FOR(b, work) {
        /* Were the loop left at its end, ptxas would keep the cursor out of uniform registers. */
        p.tile = tile_of_leg(l, work, take_leg(l, cluster_index(l), work, false), tile);
        Val drawn = VAL(0);
        EACH (loop, l->plan->loops) {
            p.fetches = choose_fetches(l, loop, p.tile, p.rank);
            if (loop->inner.count) {
                fill_chain(&p, loop, work);
                continue;
            }
            const Val bytes = let(b, loop_name(l, loop, "bytes"), own_bytes(&p, loop));
            if (loop == l->plan->loops.items[0]) drawn = start_copying(&p);
            FOR_STEP (b, k, 0, count_k_blocks(l, loop, p.tile), 1, UNROLL_NEVER)
                fill_stage(&p, loop, TURN_OUTER, k, bytes);
        }
        if (l->plan->is_open)
            IF (b, both(p.takes[AXIS_ROWS], ticket_counter(l)))
                announce_ticket(l, work, p.rank, settle_ticket(l, work, p.rank, drawn));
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

/* Were it zero in the other warps, the producers would spend a register on each member. */
static Val locate_first_tile(Lowering *l, Val warp) {
    Builder *b = l->b;
    const Val first = variable(b, l->made->tile_type->name, "first", NULL, 0);
    IF (b, both(locates_early(l), less(warp, count_copiers(l->plan))))
        assign(b, first, locate_leg(l, first_leg(l)));
    return first;
}

/* Each job has a warp of its own. */
static void set_up(Lowering *l, Val warp) {
    Builder *b = l->b;
    IF (b, both(equal(warp, 2), apply0(b, P_elect_one))) prefetch_operand_maps(l);
    IF (b, both(equal(warp, 3), apply0(b, P_elect_one))) {
        init_split_barriers(l);
        init_rings(l);
        excuse_trimmed_rings(l);
    }
    const Val splits = may_split(l) ? chosen(l, "splits") : VAL(1);
    const Val in_cluster = greater(mul(l->named.cluster_blocks, splits), 1);
    if (in_cluster.expr) {
        IF (b, in_cluster) DO0(b, P_sync_cluster);
        ELSE (b) DO0(b, P_sync_block);
    } else {
        DO0(b, in_cluster.immediate ? P_sync_cluster : P_sync_block);
    }
    note(b, "no barrier may be used before it is set up");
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
static void start_copiers(const Consumer *c, int side, Val first) {
    Lowering *l = c->l;
    IF (l->b, both(equal(c->warp, side), apply0(l->b, P_elect_one)))
        perform(l->b, CALL(l, l->made->loads[0], side, first));
    if (side + 1 < count_copiers(l->plan))
        ELSE (l->b) start_copiers(c, side + 1, first);
}

void run_producer_and_consumers(const Consumer *c, Function *consumer) {
    Lowering *l = c->l;
    Builder *b = l->b;
    paragraph(b);
    const Val first = locate_first_tile(l, c->warp);
    set_up(l, c->warp);
    paragraph(b);
    IF (b, less(c->warp, GROUP_WARPS)) {
        move_registers(l, P_registers_release, &l->plan->registers.producer, "producer_registers");
        start_copiers(c, 0, first);
    }
    ELSE (b) {
        move_registers(l, P_registers_acquire, &l->plan->registers.consumer, "consumer_registers");
        keep_shared_base(l);
        perform(b, CALL(l, consumer, sub(c->warp, GROUP_WARPS), c->lane));
    }
}
