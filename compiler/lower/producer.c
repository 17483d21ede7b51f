/* The producer: one thread that keeps the ring full. */
#include "lower/main_loop.h"
#include "lower/ring.h"
#include "lower/tiles.h"

typedef struct {
    Lowering *l;
    Cursor cursor;
    Val rank, tile;
    const Trim *trims;
} Producer;

/* By name where the tiles fill a stage, as they usually do. */
static Val stage_bytes(const Producer *p, const Phase *phase) {
    Lowering *l = p->l;
    int bytes = 0;
    Val trimmed = VAL(0);
    EACH (operand, phase->operands) {
        if (operand->trimmed)
            trimmed = add(trimmed, mul(operand->panels * operand->line_bytes,
                                       lines_in_tile(l, operand, p->tile, p->trims)));
        else
            bytes += operand_bytes(operand) + metadata_bytes(phase, operand);
    }
    const Val whole =
        add(part_bytes(l, l->plan->rings[AXIS_ROWS]), part_bytes(l, l->plan->rings[AXIS_COLS]));
    return is_known(whole, bytes) ? whole : add(bytes, trimmed);
}

static void fill_stage(const Producer *p, const Phase *phase, Val k, Val bytes) {
    Lowering *l = p->l;
    Builder *b = l->b;
    wait_until_empty(l, p->cursor);
    because(b, "the copies would overwrite what they still read");
    LET(b, full, ring_barrier(l, full_ring(l), p->cursor.stage));
    DO(b, P_mbar_expect, full, bytes);
    note(b, cluster_blocks(l->plan) > 1 ? "all of it, whoever fetches it"
                                        : "what the copies will bring");
    fill_operands(l, phase,
                  (Filling){p->tile, k, p->cursor.stage, p->rank, full, .trims = p->trims});
    advance_cursor(l, p->cursor);
}

static void outlive_the_cluster(const Lowering *l, Cursor cursor) {
    comment(
        l->b,
        "Other blocks arrive on this one's barriers, so it must stay until they have finished.");
    FOR (l->b, i, l->stages) {
        wait_until_empty(l, cursor);
        because(l->b, "this block must not end while others still arrive on its barriers");
        advance_cursor(l, cursor);
    }
}

Function *define_producer(Lowering *l) {
    Builder *b = l->b;
    Function *function = begin_device_function(
        l, T_VOID, "produce",
        "One thread runs ahead of the consumers, refilling each stage as soon as they release it.");
    const Val jobs = parameter(b, T_U32, "jobs");
    Producer p = {l, .rank = let(b, "rank", cluster_rank(l))};
    p.cursor = start_cursor(l);
    FOR (b, job, jobs) {
        p.tile = let(b, "tile", CALL(l, l->locate_tile, job));
        EACH (phase, l->plan->phases) {
            p.trims = choose_trims(l, phase, p.tile, p.rank);
            const Val bytes = let(b, phase_name(l, phase, "bytes"), stage_bytes(&p, phase));
            FOR_STEP (b, k, 0, steps_of(l, phase), 1, UNROLL_NEVER) fill_stage(&p, phase, k, bytes);
        }
    }
    if (cluster_blocks(l->plan) > 1) outlive_the_cluster(l, p.cursor);
    return function;
}
