/* The epilogue: each warp takes its part of a tile piece by piece, so that registers and staging
 * stay small. It reads a piece's inputs, computes, stages the outputs and sends them off. */
#include "lower/lowering.h"

typedef struct {
    const Lowering *l;
    Val acc, job, warp, lane;
    Corner part;

    /* Of the piece in hand. The arrays are indexed by the node of a load or a store. */
    Val number, input_slot;
    Piece piece;
    Val *scalars;   /* loaded once for the tile */
    Val *buffers;   /* where a vector has its values, or a matrix its piece */
    Val *registers; /* an input's pairs, or an output's values */
} Epilogue;

static const char *suffixed(const Epilogue *e, const Node *access, const char *suffix) {
    return format(e->l->b->arena, "%s_%s", access->tensor->name, suffix);
}

static Val *per_node(const Lowering *l) {
    return NEW(l->b->arena, Val, (size_t)l->graph->nodes.count);
}

/* ---- Reading ---- */

/* A scalar of a narrow float type arrives as an f32, and is rounded here. */
static Val load_scalar(const Lowering *l, const Tensor *tensor) {
    Builder *b = l->b;
    const Val given = param(l, l->tensors[tensor->index].data);
    if (!tensor->by_value) return decode(b, tensor->dtype, load_global(b, tensor->dtype, given));
    const bool as_declared = by_value_dtype(tensor->dtype) == tensor->dtype;
    return decode(b, tensor->dtype,
                  as_declared ? given : encode(b, tensor->dtype, KIND_FLOAT, given));
}

static void await_inputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const Ring ring = inputs_ring(l, e->warp);
    comment(b, "Wait for the piece's inputs.");
    LET(b, position, piece_position(l, e->job, e->number));
    e->input_slot = let(b, "slot", ring_slot(ring, position));
    ring_wait(l, ring, e->input_slot, position);
    EACH (input, l->plan->inputs) {
        const int id = input->access->id;
        e->buffers[id] =
            let(b, suffixed(e, input->access, "piece"), part_of(l, input->pieces, e->input_slot));
        if (!moves_in_pairs(input)) continue;
        e->registers[id] =
            ARRAY(b, T_U32, suffixed(e, input->access, "pairs"), quot(l->piece_cols, 4));
        move_pairs(l, input, e->buffers[id], e->piece.width, e->lane, e->registers[id]);
    }
}

static Val read_staged(const Epilogue *e, const Staged *input, Val i, Corner place) {
    Builder *b = e->l->b;
    const int id = input->access->id;
    const evt_dtype dtype = input->access->tensor->dtype;
    if (moves_in_pairs(input))
        return decode(
            b, dtype,
            cast(b, T_U16,
                 binary(C_SHR, element(e->registers[id], quot(i, 2)), mul(16, rem(i, 2)))));
    return decode(b, dtype,
                  load_shared(b, dtype, staged_address(e->l, input, e->buffers[id], place)));
}

static void name_leaf(const Lowering *l, Val *values, const Node *leaf, const char *name,
                      Val value) {
    values[leaf->id] = let_typed(l->b, kind_type(leaf->kind), name, value);
}

/* The graph's leaves, for value `i` of the piece. */
static Val *read_leaves(const Epilogue *e, Val i) {
    const Lowering *l = e->l;
    const Plan *plan = l->plan;
    Val *values = memcpy(per_node(l), e->scalars, (size_t)l->graph->nodes.count * sizeof(Val));
    const Corner place = place_of_value(l, e->lane, i);
    Corner offset;
    for (AxisId id = AXIS_ROWS; id <= AXIS_COLS; id++)
        offset.at[id] = add(e->piece.offset.at[id], place.at[id]);
    name_leaf(l, values, plan->product, plan->product->name ? plan->product->name : "product",
              accumulator_of_value(l, e->acc, e->piece, i));
    EACH (input, plan->inputs)
        name_leaf(l, values, input->access, input->access->tensor->name,
                  read_staged(e, input, i, place));
    EACH (vector, plan->vectors)
        name_leaf(l, values, vector->load, vector->load->tensor->name,
                  read_vector(l, vector, e->buffers[vector->load->id], offset));
    EACH (node, l->graph->nodes) {
        if (node->type != NODE_INDEX) continue;
        const AxisId axis = node->dim == plan->axes[AXIS_ROWS].dim ? AXIS_ROWS : AXIS_COLS;
        name_leaf(l, values, node, format(l->b->arena, "index_%s", node->dim->name),
                  cast(l->b, T_INT, add(e->part.at[axis], offset.at[axis])));
    }
    return values;
}

/* ---- Computing ---- */

static Kind stored_kind(const Staged *output) {
    return output->access->args[0]->kind;
}

static void compute_piece(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    comment(b, "This thread's values. Value i lies in row r and column c of the piece.");
    EACH (output, l->plan->outputs) {
        e->registers[output->access->id] =
            ARRAY(b, kind_type(stored_kind(output)), suffixed(e, output->access, "values"),
                  values_per_thread(l->piece_cols));
        /* stmatrix takes 16 columns at a time, even where the tile ends after 8. */
        if (l->plan->axes[AXIS_COLS].tile % 16) initialise(b, list(b, 0));
    }
    UNROLLED_FOR (b, i, values_per_thread(e->piece.width)) {
        Val *values = read_leaves(e, i);
        EACH (output, l->plan->outputs)
            values[output->access->id] = element(e->registers[output->access->id], i);
        compute_nodes(l, values);
    }
}

/* ---- Writing ---- */

static void pack_pairs(Epilogue *e, const Staged *output) {
    Builder *b = e->l->b;
    const Node *store = output->access;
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
    const int id = output->access->id;
    const evt_dtype dtype = output->access->tensor->dtype;
    if (moves_in_pairs(output)) {
        move_pairs(l, output, e->buffers[id], e->piece.width, e->lane, e->registers[id]);
        return;
    }
    UNROLLED_FOR (b, i, values_per_thread(e->piece.width)) {
        const Val address =
            staged_address(l, output, e->buffers[id], place_of_value(l, e->lane, i));
        store_shared(b, dtype, address,
                     encode(b, dtype, stored_kind(output), element(e->registers[id], i)));
    }
}

static void stage_outputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const int depth = l->plan->staging.output_depth;
    EACH (output, l->plan->outputs)
        if (moves_in_pairs(output)) pack_pairs(e, output);
    comment(b, "Stage the results, once the store that last used this buffer has read it.");
    IF (b, apply0(b, "elect_one")) DO(b, "tma_store_wait", depth - 1);
    DO0(b, "sync_warp");
    EACH (output, l->plan->outputs) {
        const Val slot = add(mul(depth, e->warp), rem(e->number, depth));
        e->buffers[output->access->id] =
            let(b, suffixed(e, output->access, "piece"), part_of(l, output->pieces, slot));
        write_staged(e, output);
    }
    DO0(b, "sync_warp");
}

static void start_copies(const Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const Corner corner = e->piece.corner;
    if (l->plan->inputs.count && l->plan->staging.input_depth < pieces_per_warp(l->plan)) {
        comment(b, "The inputs' slot is free for a later piece.");
        LET(b, later, add(e->number, l->plan->staging.input_depth));
        IF (b, both(less(later, l->pieces), apply0(b, "elect_one")))
            perform(b, CALL(l, l->fetch_piece, e->part.at[AXIS_ROWS], e->part.at[AXIS_COLS],
                            e->warp, later, e->input_slot));
    }
    paragraph(b);
    EACH (output, l->plan->outputs)
        perform(b, CALL(l, l->store_piece[output->access->tensor->index],
                        e->buffers[output->access->id], corner.at[AXIS_ROWS], corner.at[AXIS_COLS],
                        e->piece.width, e->lane));
    IF (b, apply0(b, "elect_one")) DO0(b, "tma_store_commit");
}

/* ---- The whole ---- */

static Epilogue declare_parameters(const Lowering *l) {
    Builder *b = l->b;
    Epilogue e = {l, .scalars = per_node(l), .buffers = per_node(l), .registers = per_node(l)};
    e.acc = array_parameter(b, T_FLOAT, "acc", VALS(l->slabs, quot(l->tile[AXIS_COLS], 2)));
    e.part.at[AXIS_ROWS] = parameter(b, T_U32, "row");
    e.part.at[AXIS_COLS] = parameter(b, T_U32, "col");
    e.job = parameter(b, T_U32, "job");
    e.warp = parameter(b, T_U32, "warp");
    e.lane = parameter(b, T_U32, "lane");
    return e;
}

Function *define_epilogue(Lowering *l) {
    Builder *b = l->b;
    Function *function = begin_device_function(
        l, T_VOID, "epilogue",
        "Turns a warp's accumulators into outputs, a piece at a time. Its warpgroup's part of the "
        "tile starts at (row, col), and it has 16 rows of every 64 there.");
    Epilogue e = declare_parameters(l);
    EACH (access, l->plan->accesses)
        if (access->tensor->rank == 0)
            name_leaf(l, e.scalars, access, access->tensor->name, load_scalar(l, access->tensor));
    EACH (vector, l->plan->vectors)
        e.buffers[vector->load->id] = locate_vector(l, vector, quot(e.warp, GROUP_WARPS));
    UNROLLED_FOR (b, piece, l->pieces) {
        e.number = piece;
        e.piece = locate_piece(l, e.part, e.warp, piece);
        if (l->plan->inputs.count) await_inputs(&e);
        compute_piece(&e);
        stage_outputs(&e);
        start_copies(&e);
    }
    return function;
}
