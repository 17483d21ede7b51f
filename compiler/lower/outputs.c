/* A piece's results, from the epilogue's registers into shared memory and on their way out. */
#include "lower/dtypes.h"
#include "lower/epilogue.h"

static void pack_pairs(Epilogue *e, const Node *store) {
    Builder *b = e->l->b;
    const Val values = e->registers[store->id], count = quot(e->l->named.piece_cols, 4);
    const bool whole_blocks = divides(16, e->l->named.tile[AXIS_COLS]);
    const Val pairs = ARRAY(b, T_U32, suffixed(e, store, "pairs"), count);
    UNROLLED_FOR (b, i, whole_blocks ? quot(e->piece.width, 4) : count)
        assign(b, element(pairs, i),
               encode_pair(b, store->tensor->dtype, element(values, mul(2, i)),
                           element(values, add(mul(2, i), 1))));
    e->registers[store->id] = pairs;
}

/* A pair that lies side by side is converted and stored as one. */
static void write_pairs(const Epilogue *e, const Transfer *output) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const Node *store = output->access;
    const evt_dtype dtype = store->tensor->dtype;
    const Val values = e->registers[store->id];
    FOR_STEP (b, i, 0, values_per_thread(e->piece.width), 2, UNROLL_ALWAYS)
        store_shared(b, pair_type(dtype),
                     staged_value_address(l, output, store, e->buffers[store->id],
                                          place_of_pair(l, e->c->lane, i), VAL(0)),
                     encode_pair(b, dtype, element(values, i), element(values, add(i, 1))));
}

static void write_elements(const Epilogue *e, const Transfer *output) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const evt_dtype dtype = output->access->tensor->dtype;
    UNROLLED_FOR (b, i, values_per_thread(e->piece.width)) {
        const Offset pair = place_of_pair(l, e->c->lane, i);
        EACH (store, output->accesses)
            store_shared(
                b, storage_type(dtype),
                staged_value_address(l, output, store, e->buffers[store->id], pair, i),
                encode(b, dtype, store->args[0]->kind, element(e->registers[store->id], i)));
    }
}

static void write_staged(const Epilogue *e, const Transfer *output) {
    const int first = output->access->id;
    const Tensor *tensor = output->access->tensor;
    if (output->in_blocks)
        move_pairs(e->l, output, e->buffers[first], e->piece.width, e->c->lane,
                   e->registers[first]);
    else if (pair_type(tensor->dtype) && !output->transposed && !tensor->interleaved)
        write_pairs(e, output);
    else
        write_elements(e, output);
}

void stage_outputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const int *slots = &l->plan->epilogue.staging.output_depth;
    const Val depth = tuned(l, slots, "output_slots", *slots, "for each warp and matrix");
    const Val number = piece_number(l, VAL(0), e->piece);
    EACH (output, l->plan->epilogue.outputs)
        if (output->in_blocks)
            FOR_NODES (b, output->accesses) pack_pairs(e, output->access);
    comment(b, "Stage the results, once the store that last used this buffer has read it.");
    if (any_copied(l->plan->epilogue.outputs, true)) {
        IF (b, apply0(b, P_elect_one)) perform_immediate(b, P_tma_store_wait, sub(depth, 1));
        because(b, "the warp is about to overwrite the buffer that an earlier piece left from");
    }
    DO0(b, P_sync_warp);
    because(b, "no lane may overwrite the buffer until the piece before has left it");
    EACH (output, l->plan->epilogue.outputs) {
        locate_buffer(e, output, add(mul(depth, e->c->warp), rem(number, depth)));
        FOR_NODES (b, output->accesses) write_staged(e, output);
    }
}

void send_outputs(const Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    paragraph(b);
    EACH (output, l->plan->epilogue.outputs) {
        const int id = output->access->id;
        perform(b, CALL(l, l->made->store_piece[id], e->buffers[id], e->c->work.tile,
                        e->piece.offset.at[AXIS_ROWS], e->piece.offset.at[AXIS_COLS],
                        e->piece.width, e->c->lane));
    }
    if (any_copied(l->plan->epilogue.outputs, true))
        IF (b, apply0(b, P_elect_one)) DO0(b, P_tma_store_commit);
}
