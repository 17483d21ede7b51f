/* Pieces of the epilogue's input matrices, on their way into a warp's slots. */
#include "lower/epilogue.h"
#include "lower/ring.h"

bool reads_matrices(const Lowering *l, const TilePass *pass) {
    EACH (input, l->plan->epilogue.inputs)
        EACH (load, input->accesses)
            if (contains_node(pass->leaves, load)) return true;
    return false;
}

/* Those before `end`, or all of them if that is NULL. */
static int count_reading_passes(const Lowering *l, const TilePass *end) {
    int count = 0;
    for (int i = 0; i < l->plan->tiling->passes.count && l->plan->tiling->passes.items[i] != end;
         i++)
        count += reads_matrices(l, l->plan->tiling->passes.items[i]);
    return count;
}

static Val fetches_per_tile(const Lowering *l) {
    return plain(mul(count_reading_passes(l, NULL), mul(l->named.slabs, l->named.chunks)));
}

Val fetch_number(const Lowering *l, const TilePass *pass, Piece piece) {
    return piece_number(l, VAL(count_reading_passes(l, pass)), piece);
}

static Piece fetched_piece(const Lowering *l, Val warp, Val number) {
    Val slab = quot(number, l->named.chunks), chunk = rem(number, l->named.chunks);
    if (count_reading_passes(l, NULL) > 1) slab = rem(slab, l->named.slabs);
    if (l->plan->epilogue.stacks_slabs) {
        slab = rem(number, l->named.slabs);
        chunk = quot(number, l->named.slabs);
    }
    return locate_piece(l, slab, first_row_of_piece(l, warp, slab), chunk);
}

/* Counts the fetches of the warp's earlier jobs too. */
static Val fetch_position(const Consumer *c, Val number) {
    const Lowering *l = c->l;
    return add(mul(choose(l->b, is_pingpong(l), quot(c->work.job, l->named.consumers), c->work.job),
                   fetches_per_tile(l)),
               number);
}

static Val refills(const Lowering *l) {
    return less(inputs_ring(l, VAL(0)).slots, fetches_per_tile(l));
}

/* ---- One piece ---- */

static void fetch_in_bulk(Lowering *l, const Point *corner, Val warp, Val slot) {
    Builder *b = l->b;
    LET(b, landed, ring_barrier(l, inputs_ring(l, warp), slot));
    Val bytes = VAL(0);
    EACH (input, l->plan->epilogue.inputs)
        if (input->copy.bulk) bytes = add(bytes, part_bytes(l, input->slots));
    DO(b, P_mbar_expect, landed, bytes);
    EACH (input, l->plan->epilogue.inputs)
        if (input->copy.bulk)
            copy_in_bulk(l, input, corner, part_of(l, input->slots, slot),
                         (BulkCopy){map_for(l, input, BOX_WHOLE), landed});
}

static void fetch_by_threads(Lowering *l, const Point *corner, Val lane, Val slot) {
    EACH (input, l->plan->epilogue.inputs)
        if (!input->copy.bulk)
            load_by_threads(l, input, corner, part_of(l, input->slots, slot),
                            (Crew){lane, WARP_THREADS, input->copy.chunk_bytes, VAL(1)});
}

/* An input may be fetched beyond the tile's edge, so every piece is a whole box. */
static Function *define_fetch(Lowering *l, bool bulk) {
    Builder *b = l->b;
    if (!any_copied(l->plan->epilogue.inputs, bulk)) return NULL;
    Function *function = begin_device_function(
        l, T_VOID, bulk ? "fetch_piece" : "copy_piece",
        bulk ? "Starts copying a piece of each input matrix into one of a warp's slots."
             : "A warp starts copying a piece of each input matrix that the copy engine cannot "
               "take into one of its slots.");
    const Val tile = parameter(b, l->made->tile_type->name, "tile"),
              warp = parameter(b, T_U32, "warp");
    const Val lane = parameter(b, T_U32, "lane");
    const Val number = parameter(b, T_INT, "fetch"), slot = parameter(b, T_U32, "slot");
    const Point corner = point_in_tile(l, tile, fetched_piece(l, warp, number).offset);
    if (bulk)
        fetch_in_bulk(l, &corner, warp, slot);
    else
        fetch_by_threads(l, &corner, lane, slot);
    return function;
}

void define_piece_fetches(Lowering *l) {
    l->made->fetch_piece = define_fetch(l, true);
    l->made->copy_piece = define_fetch(l, false);
}

/* ---- A tile's pieces ---- */

/* A warp's copies make one group for each slot, even an empty one, so that they can be counted. */
static void start_fetch(const Consumer *c, Val number, Val slot, Val wanted) {
    Lowering *l = c->l;
    Builder *b = l->b;
    if (l->made->fetch_piece)
        IF (b, both(wanted, apply0(b, P_elect_one)))
            perform(b, CALL(l, l->made->fetch_piece, c->work.tile, c->warp, c->lane, number, slot));
    if (!l->made->copy_piece) return;
    IF (b, wanted)
        perform(b, CALL(l, l->made->copy_piece, c->work.tile, c->warp, c->lane, number, slot));
    DO0(b, P_cp_async_commit);
}

void request_inputs(const Consumer *c) {
    Builder *b = c->l->b;
    if (!c->l->plan->epilogue.inputs.count) return;
    const Ring ring = inputs_ring(c->l, c->warp);
    UNROLLED_FOR (b, fetch, ring.slots)
        start_fetch(c, fetch, let(b, "slot", ring_slot(ring, fetch_position(c, fetch))), VAL(1));
}

Val await_fetch(const Consumer *c, Val number) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    const Ring ring = inputs_ring(l, c->warp);
    LET(b, position, fetch_position(c, number));
    LET(b, slot, ring_slot(ring, position));
    if (l->made->fetch_piece) ring_wait(l, ring, slot, position);
    if (l->made->copy_piece) {
        perform_immediate(b, P_cp_async_wait, mul(refills(l), sub(ring.slots, 1)));
        because(b, "the oldest piece is about to be read");
        DO0(b, P_sync_warp);
        because(b, "each lane reads what other lanes have copied");
    }
    return slot;
}

void refill_slot(const Consumer *c, Val number, Val slot) {
    const Lowering *l = c->l;
    if (is_known(refills(l), 0)) return;
    comment(l->b, "The inputs' slot is free for a later piece.");
    LET(l->b, later, add(number, inputs_ring(l, c->warp).slots));
    start_fetch(c, later, slot, less(later, fetches_per_tile(l)));
}
