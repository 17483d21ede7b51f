/* A reduction down the rows that its tile uses again. Each warp has only 16 of them at a time, so
 * the warps leave their states in shared memory, and then share out the columns to combine them. */
#include "lower/elements.h"
#include "lower/epilogue/epilogue.h"
#include "lower/states.h"

const Exchange *exchange_for(const Lowering *l, const Node *reduction) {
    EACH (exchange, l->plan->epilogue.exchanges)
        if (exchange->reduction == reduction) return exchange;
    return NULL;
}

static Val own_part(const Reducer *r, const Buffer *buffer) {
    return part_of(r->c.l, buffer, choose(r->c.l->b, is_pingpong(r->c.l), r->c.group, 0));
}

static Val state_address(const Reducer *r, const Exchange *exchange, Val first_row, Val column) {
    const Val number =
        add(mul(r->c.l->named.tile[AXIS_COLS], quot(first_row, SUBTILE_ROWS)), column);
    return add(own_part(r, exchange->parts), mul(state_bytes(exchange->reduction), number));
}

static Val result_address(const Reducer *r, const Node *reduction, Val run, Val column) {
    return add(
        r->results[reduction->id],
        mul(kind_bytes(reduction->kind), add(mul(r->c.l->named.tile[AXIS_COLS], run), column)));
}

void offer_state(const Reducer *r, const Exchange *exchange, Val column, Val state) {
    store_shared(r->c.l->b, state_type(exchange->reduction),
                 state_address(r, exchange, r->first_row, column), state);
}

Val read_exchanged(const Reducer *r, const Node *reduction, Val column) {
    const Val run = kept_run(r->c.l, reduction, AXIS_ROWS, r->first_row);
    return load_shared(r->c.l->b, kind_type(reduction->kind),
                       result_address(r, reduction, run, column));
}

static void combine_column(const Reducer *r, const Exchange *exchange, Val column) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    const Node *root = exchange->reduction;
    const int runs = count_kept_runs(l, root, AXIS_ROWS);
    const Val states = ARRAY(b, state_type(root), state_name(l, root), runs);
    UNROLLED_FOR (b, run, runs) assign(b, element(states, run), empty_state(b, root));
    FOR_STEP (b, row, 0, l->named.tile[AXIS_ROWS], SUBTILE_ROWS, UNROLL_ALWAYS) {
        const Val state = element(states, kept_run(l, root, AXIS_ROWS, row));
        LET(b, part, load_shared(b, state_type(root), state_address(r, exchange, row, column)));
        assign(b, state, combine_states(b, root, state, part));
    }
    UNROLLED_FOR (b, run, runs)
        store_shared(b, kind_type(root->kind), result_address(r, root, run, column),
                     result_of_state(b, root, element(states, run)));
}

/* Barrier 0 follows the setting up, and each warpgroup has the one after its number. */
static void sync_tile(const Reducer *r) {
    const Lowering *l = r->c.l;
    DO(l->b, P_sync_threads,
       add(1, choose(l->b, is_pingpong(l), r->c.group, plain(l->named.consumers))),
       mul(GROUP_THREADS, groups_in_tile(l)));
}

void exchange_states(Reducer *r, const TilePass *pass) {
    const Lowering *l = r->c.l;
    Builder *b = l->b;
    const Val warps = mul(GROUP_WARPS, groups_in_tile(l));
    Nodes exchanged = {0};
    EACH (root, pass->roots)
        if (exchange_for(l, root)) PUSH(b->arena, exchanged, root);
    if (!exchanged.count) return;
    comment(b, "Once every warp has left its states, a thread combines those of one column.");
    sync_tile(r);
    because(b, "a thread is about to read the states that other warps have left");
    EACH (root, exchanged)
        r->results[root->id] = let(b, exchange_for(l, root)->results->name,
                                   own_part(r, exchange_for(l, root)->results));
    FOR_STEP (b, first, 0, l->named.tile[AXIS_COLS], mul(WARP_THREADS, warps), UNROLL_ALWAYS) {
        LET(b, column, add(add(first, mul(WARP_THREADS, rem(r->c.warp, warps))), r->c.lane));
        IF (b, less(column, l->named.tile[AXIS_COLS]))
            EACH (root, exchanged) combine_column(r, exchange_for(l, root), column);
    }
    sync_tile(r);
    because(b, "every warp is about to read the results that other threads have combined");
}
