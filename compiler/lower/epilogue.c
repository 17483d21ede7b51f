/* The epilogue: each warp takes its part of a tile piece by piece, so that registers and staging
 * stay small. It reads a piece's inputs, computes, stages the outputs and sends them off. */
#include "lower/lowering.h"

typedef struct {
    Lowering *l;
    Val acc, tile, job, warp, lane;
    Reducer reducer;

    /* Of the piece in hand, and of value `i` in it. */
    const TilePass *pass;
    Piece piece;
    Val fetch, input_slot, i;
    Offset pair;

    /* By the node of a load or a store. */
    Val *buffers;   /* where a vector has its values, or a matrix its piece */
    Val *registers; /* a scalar, an input's pairs, or an output's values */
} Epilogue;

static const char *suffixed(const Epilogue *e, const Node *access, const char *suffix) {
    return format(e->l->b->arena, "%s_%s", view_name(e->l->b->arena, access), suffix);
}

static bool is_last_pass(const Epilogue *e) {
    return e->pass == LAST(e->l->placement->passes);
}

static bool writes_matrices(const Epilogue *e) {
    return is_last_pass(e) && e->l->plan->outputs.count;
}

static void locate_buffer(Epilogue *e, const Staged *staged, Val slot) {
    const Node *first = staged->accesses.items[0];
    const char *name = first->tensor->interleaved
                           ? format(e->l->b->arena, "%s_piece", first->tensor->name)
                           : suffixed(e, first, "piece");
    const Val buffer = let(e->l->b, name, part_of(e->l, staged->pieces, slot));
    EACH (access, staged->accesses) e->buffers[access->id] = buffer;
}

/* ---- Reading ---- */

static void await_inputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const Ring ring = inputs_ring(l, e->warp);
    comment(b, "Wait for the piece's inputs.");
    e->fetch = let(b, "fetch", fetch_number(l, e->pass, e->piece));
    LET(b, position, fetch_position(l, e->job, e->fetch));
    e->input_slot = let(b, "slot", ring_slot(ring, position));
    ring_wait(l, ring, e->input_slot, position);
    EACH (input, l->plan->inputs) {
        const Node *load = input->accesses.items[0];
        locate_buffer(e, input, e->input_slot);
        if (!moves_in_pairs(input) || !contains_node(e->pass->leaves, load)) continue;
        e->registers[load->id] =
            ARRAY(b, T_U32, suffixed(e, load, "pairs"), quot(l->piece_cols, 4));
        move_pairs(l, input, e->buffers[load->id], e->piece.width, e->lane, e->registers[load->id]);
    }
}

static Val read_staged(const Epilogue *e, const Staged *input, const Node *load) {
    Builder *b = e->l->b;
    const evt_dtype dtype = load->tensor->dtype;
    if (moves_in_pairs(input))
        return decode(b, dtype,
                      cast(b, T_U16,
                           binary(C_SHR, element(e->registers[load->id], quot(e->i, 2)),
                                  mul(16, rem(e->i, 2)))));
    return decode(
        b, dtype,
        load_shared(b, storage_type(dtype),
                    staged_value_address(e->l, input, load, e->buffers[load->id], e->pair, e->i)));
}

static Offset offset_in_tile(const Epilogue *e) {
    Offset offset;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        offset.at[id] = add(e->piece.offset.at[id], e->pair.at[id]);
    offset.at[AXIS_COLS] = add(offset.at[AXIS_COLS], rem(e->i, 2));
    return offset;
}

static Val read_leaf(Element *in_hand, const Node *leaf) {
    const Epilogue *e = in_hand->context;
    const Lowering *l = e->l;
    for (int i = 0; i < l->placement->accumulators.count; i++)
        if (l->placement->accumulators.items[i]->node == leaf)
            return accumulator_of_value(l, e->acc, i, e->piece, e->i);
    if (l->placement->nodes[leaf->id].local)
        return element(e->reducer.states[leaf->id], row_number(e->i));
    EACH (input, l->plan->inputs)
        if (contains_node(input->accesses, leaf)) return read_staged(e, input, leaf);
    EACH (vector, l->plan->vectors)
        if (vector->load == leaf)
            return read_vector(l, vector, e->buffers[leaf->id], offset_in_tile(e));
    return e->registers[leaf->id];
}

/* ---- Computing ---- */

static void take_root(Element *in_hand, const Node *root, Val value) {
    const Epilogue *e = in_hand->context;
    if (root->type == NODE_STORE)
        assign(e->l->b, element(e->registers[root->id], e->i), value);
    else
        reduce_value(&e->reducer, root, value, e->i, &in_hand->point);
}

static void compute_values(Epilogue *e) {
    Lowering *l = e->l;
    Builder *b = l->b;
    UNROLLED_FOR (b, i, values_per_thread(e->piece.width)) {
        e->i = i;
        e->pair = place_of_pair(l, e->lane, i);
        compute_element(
            &(Element){l, e, point_in_tile(l, e->tile, offset_in_tile(e)), read_leaf, take_root},
            e->pass->roots);
    }
}

static void compute_piece(Epilogue *e) {
    Lowering *l = e->l;
    Builder *b = l->b;
    comment(b, "This thread's values, in pairs that start at row r and column c.");
    start_reductions(&e->reducer, e->pass, false);
    EACH (root, e->pass->roots) {
        if (root->type != NODE_STORE) continue;
        e->registers[root->id] =
            ARRAY(b, kind_type(root->args[0]->kind), suffixed(e, root, "values"),
                  values_per_thread(l->piece_cols));
        /* stmatrix takes 16 columns at a time, even where the tile ends after 8. */
        if (l->plan->axes[AXIS_COLS].tile % 16) initialise(b, list(b, 0));
    }
    /* A piece that is only reduced can be skipped if it lies outside. The branch also stops ptxas
     * from overlapping all the pieces of a slab, for which there are not enough registers. */
    const Point corner = point_in_tile(l, e->tile, e->piece.offset);
    IF (b,
        writes_matrices(e) ? VAL(1) : is_inside(l, &corner, dim_bit(l->plan->axes[AXIS_COLS].dim)))
        compute_values(e);
}

/* ---- Writing ---- */

static void pack_pairs(Epilogue *e, const Node *store) {
    Builder *b = e->l->b;
    const Val values = e->registers[store->id], count = quot(e->l->piece_cols, 4);
    const bool whole_blocks = e->l->plan->axes[AXIS_COLS].tile % 16 == 0;
    const Val pairs = ARRAY(b, T_U32, suffixed(e, store, "pairs"), count);
    UNROLLED_FOR (b, i, whole_blocks ? quot(e->piece.width, 4) : count)
        assign(b, element(pairs, i),
               encode_pair(b, store->tensor->dtype, element(values, mul(2, i)),
                           element(values, add(mul(2, i), 1))));
    e->registers[store->id] = pairs;
}

static void write_staged(const Epilogue *e, const Staged *output) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const int first = output->accesses.items[0]->id;
    const evt_dtype dtype = staged_tensor(output)->dtype;
    if (moves_in_pairs(output)) {
        move_pairs(l, output, e->buffers[first], e->piece.width, e->lane, e->registers[first]);
        return;
    }
    UNROLLED_FOR (b, i, values_per_thread(e->piece.width)) {
        const Offset pair = place_of_pair(l, e->lane, i);
        EACH (store, output->accesses)
            store_shared(
                b, storage_type(dtype),
                staged_value_address(l, output, store, e->buffers[first], pair, i),
                encode(b, dtype, store->args[0]->kind, element(e->registers[store->id], i)));
    }
}

static void stage_outputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const int depth = l->plan->staging.output_depth;
    const Val number = add(mul(e->piece.slab, l->chunks), e->piece.chunk);
    EACH (output, l->plan->outputs)
        if (moves_in_pairs(output)) pack_pairs(e, output->accesses.items[0]);
    comment(b, "Stage the results, once the store that last used this buffer has read it.");
    IF (b, apply0(b, "elect_one")) DO(b, "tma_store_wait", depth - 1);
    DO0(b, "sync_warp");
    EACH (output, l->plan->outputs) {
        locate_buffer(e, output, add(mul(depth, e->warp), rem(number, depth)));
        write_staged(e, output);
    }
}

static void refill_inputs(const Epilogue *e) {
    Lowering *l = e->l;
    Builder *b = l->b;
    if (l->plan->staging.input_depth >= fetches_per_tile(l)) return;
    comment(b, "The inputs' slot is free for a later piece.");
    LET(b, later, add(e->fetch, l->plan->staging.input_depth));
    IF (b, both(less(later, fetches_per_tile(l)), apply0(b, "elect_one")))
        perform(b, CALL(l, l->fetch_piece, e->tile, e->warp, later, e->input_slot));
}

static void send_outputs(const Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    paragraph(b);
    EACH (output, l->plan->outputs) {
        const int id = output->accesses.items[0]->id;
        perform(b,
                CALL(l, l->store_piece[id], e->buffers[id], e->tile, e->piece.offset.at[AXIS_ROWS],
                     e->piece.offset.at[AXIS_COLS], e->piece.width, e->lane));
    }
    IF (b, apply0(b, "elect_one")) DO0(b, "tma_store_commit");
}

/* ---- The whole ---- */

static void finish_piece(Epilogue *e) {
    const bool reads = reads_matrices(e->l, e->pass), writes = writes_matrices(e);
    if (reads) await_inputs(e);
    compute_piece(e);
    if (writes) stage_outputs(e);
    if (reads || writes) DO0(e->l->b, "sync_warp");
    if (reads) refill_inputs(e);
    if (writes) send_outputs(e);
    finish_piece_reductions(&e->reducer, e->pass, e->piece);
}

static void finish_slab(Epilogue *e, Val slab) {
    const Lowering *l = e->l;
    e->reducer.first_row = first_row_of_piece(l, e->warp, slab);
    EACH (pass, l->placement->passes) {
        e->pass = pass;
        if (l->placement->passes.count > 1)
            comment(l->b, is_last_pass(e)
                              ? "The last pass across the rows has all that it needs."
                              : "A pass across the rows, for what a later one will use.");
        start_reductions(&e->reducer, pass, true);
        UNROLLED_FOR (l->b, chunk, l->chunks) {
            e->piece = locate_piece(l, slab, e->reducer.first_row, chunk);
            finish_piece(e);
        }
        finish_slab_reductions(&e->reducer, pass);
    }
}

static Epilogue declare_parameters(Lowering *l) {
    Builder *b = l->b;
    Epilogue e = {l, .buffers = per_node(l), .registers = per_node(l)};
    e.acc = array_parameter(b, T_FLOAT, "acc", VALS(l->slabs, accumulators_per_slab(l)));
    e.tile = parameter(b, l->tile_type->name, "tile");
    e.job = parameter(b, T_U32, "job");
    e.warp = parameter(b, T_U32, "warp");
    e.lane = parameter(b, T_U32, "my_lane");
    e.reducer = (Reducer){l, e.tile, e.lane, .states = per_node(l)};
    return e;
}

Function *define_epilogue(Lowering *l) {
    Builder *b = l->b;
    Function *function = begin_device_function(l, T_VOID, "epilogue",
                                               "Turns a warp's accumulators into results, a piece "
                                               "at a time. The warp has 16 rows of each slab.");
    Epilogue e = declare_parameters(l);
    const Point corner = point_in_tile(l, e.tile, (Offset){0});
    EACH (access, l->placement->accesses)
        if (!(access->dims & tile_axes(l->plan)))
            e.registers[access->id] =
                let_typed(b, kind_type(access->kind), view_name(b->arena, access),
                          read_at(l, access, &corner));
    EACH (vector, l->plan->vectors)
        e.buffers[vector->load->id] = locate_vector(l, vector, quot(e.warp, GROUP_WARPS));
    const Val given_lane = e.lane;
    UNROLLED_FOR (b, slab, l->slabs) {
        comment(b, "A shuffle hides where the lane's number comes from. Otherwise ptxas would keep "
                   "all that "
                   "follows from it for the next slab, and run out of registers.");
        e.reducer.lane = e.lane =
            let(b, "lane", rem(apply(b, "shuffle", given_lane, given_lane), WARP_THREADS));
        finish_slab(&e, slab);
    }
    return function;
}
