/* The producer: one thread that keeps the ring full. */
#include "lower/lowering.h"

typedef struct {
    Lowering *l;
    Cursor cursor;
    Val rank, tile;
} Producer;

/* The blocks that share an operand each fetch some of its lines, and multicast them. */
static void load_operand(const Producer *p, const Phase *phase, const Operand *operand, Val k,
                         Val full) {
    Lowering *l = p->l;
    const Dim *own = l->plan->axes[operand->side].dim;
    const Box box = {operand->load, operand->transposed ? phase->dim : own,
                     operand->line_bytes / dtype_bytes(operand->load->tensor->dtype),
                     operand->lines / operand->sharers, operand->line_bytes};
    const Val map = map_for(l, box), share = rank_along(l, p->rank, !operand->side);
    const Val start =
        add(part_of(l, l->plan->rings[operand->side], p->cursor.stage), operand->offset);
    UNROLLED_FOR (l->b, panel, operand->panels) {
        const Val to = add(add(start, mul(operand->lines * operand->line_bytes, panel)),
                           mul(box.outer * operand->line_bytes, share));
        Point corner = point_in_tile(l, p->tile, (Offset){0});
        corner.at[phase->dim->index] = mul(k, l->step_sizes[phase->dim->index]);
        Val *inner = &corner.at[contiguous_dim(operand->load->tensor)->index],
            *outer = &corner.at[box.across->index];
        *inner = add(*inner, mul(box.inner, panel));
        *outer = add(*outer, mul(box.outer, share));
        if (operand->sharers > 1)
            copy_box(l, "multicast", box, map, &corner, VALS(to),
                     VALS(full, blocks_along(l, p->rank, !operand->side)));
        else
            copy_box(l, "load", box, map, &corner, VALS(to), VALS(full));
    }
}

/* By name where the tiles fill a stage, as they do unless there are several phases. */
static Val stage_bytes(const Lowering *l, const Phase *phase) {
    int bytes = 0;
    EACH (operand, phase->operands) bytes += operand_bytes(operand);
    const Val whole =
        add(part_bytes(l, l->plan->rings[AXIS_ROWS]), part_bytes(l, l->plan->rings[AXIS_COLS]));
    return is_known(whole, bytes) ? whole : VAL(bytes);
}

static void fill_stage(const Producer *p, const Phase *phase, Val k) {
    const Lowering *l = p->l;
    Builder *b = l->b;
    wait_until_empty(l, p->cursor);
    LET(b, full, ring_barrier(l, full_ring(l), p->cursor.stage));
    DO(b, "mbar_expect", full, stage_bytes(l, phase));
    note(b, "all of it, whoever fetches it");
    EACH (operand, phase->operands) load_operand(p, phase, operand, k, full);
    advance_cursor(l, p->cursor);
}

static void outlive_the_cluster(const Lowering *l, Cursor cursor) {
    comment(
        l->b,
        "Other blocks arrive on this one's barriers, so it must stay until they have finished.");
    FOR (l->b, i, l->stages) {
        wait_until_empty(l, cursor);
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
        EACH (phase, l->plan->phases)
            FOR_STEP (b, k, 0, steps_of(l, phase), 1, UNROLL_NEVER) fill_stage(&p, phase, k);
    }
    if (cluster_blocks(l->plan) > 1) outlive_the_cluster(l, p.cursor);
    return function;
}
