/* A subtile's results: from registers into shared memory, and on to global memory. */
#include "lower/elements.h"
#include "lower/epilogue/epilogue.h"

/* ---- Places in a subtile, an input's too ---- */

static Val staged_address(const Lowering *l, const Transfer *staged, Val subtile, Offset place) {
    const AxisId inner = staged->transposed ? AXIS_ROWS : AXIS_COLS;
    const Val byte = mul(staged->layout.pitch, place.at[inner]);
    return add(subtile, swizzled_offset(l, staged, (Place){.line = place.at[!inner], byte}));
}

int byte_of_pick(const Node *access) {
    const Tensor *tensor = access->tensor;
    if (!tensor->interleaved) return 0;
    return access->picks.at[place_at_depth(tensor, 0)] * dtype_bytes(tensor->dtype);
}

/* The two values of a pair share a 16-byte part, with all their picks, and saying so lets nvcc move
 * them together. */
Val staged_value_address(const Lowering *l, const Transfer *staged, Val subtile, Offset pair,
                         Val i) {
    const Val second = rem(i, 2);
    if (staged->transposed)
        return staged_address(l, staged, subtile,
                              (Offset){{pair.at[AXIS_ROWS], add(pair.at[AXIS_COLS], second)}});
    return add(staged_address(l, staged, subtile, pair), mul(staged->layout.pitch, second));
}

void move_pairs(const Lowering *l, const Transfer *staged, Val subtile, Val width, Val lane,
                Val pairs) {
    Builder *b = l->b;
    const Node *access = staged->access;
    const bool whole_blocks = divides(16, l->named.room[AXIS_COLS]);
    UNROLLED_FOR (b, block, quot(whole_blocks ? width : add(width, 8), 16)) {
        const Val line =
            staged_address(l, staged, subtile, place_of_line(l, lane, block, staged->transposed));
        const Val four = address_of(element(pairs, mul(4, block)));
        if (access->type == NODE_STORE)
            DO(b, staged->transposed ? P_stmatrix_x4_trans : P_stmatrix_x4, line, four);
        else
            DO(b, staged->transposed ? P_ldmatrix_x4_trans : P_ldmatrix_x4, four, line);
    }
}

/* ---- Into shared memory ---- */

static void pack_pairs(Epilogue *e, const Node *store) {
    Builder *b = e->l->b;
    const Val values = e->registers[store->id], count = quot(e->l->named.subtile_cols, 4);
    const bool whole_blocks = divides(16, e->l->named.room[AXIS_COLS]);
    const Val pairs = ARRAY(b, T_U32, suffixed(e, store, "pairs"), count);
    UNROLLED_FOR (b, i, whole_blocks ? quot(e->subtile.width, 4) : count)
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
    FOR_STEP (b, i, 0, values_per_thread(e->subtile.width), 2, UNROLL_ALWAYS)
        store_shared(b, pair_type(dtype),
                     staged_value_address(l, output, e->buffers[store->id],
                                          place_of_pair(l, e->c->lane, i), VAL(0)),
                     encode_pair(b, dtype, element(values, i), element(values, add(i, 1))));
}

/* So are the two picks of an interleaved tensor. */
static void write_picks(const Epilogue *e, const Transfer *output) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const bool in_order = byte_of_pick(output->accesses.items[0]) == 0;
    const Node *first = output->accesses.items[!in_order],
               *second = output->accesses.items[in_order];
    const evt_dtype dtype = first->tensor->dtype;
    UNROLLED_FOR (b, i, values_per_thread(e->subtile.width))
        store_shared(b, pair_type(dtype),
                     staged_value_address(l, output, e->buffers[first->id],
                                          place_of_pair(l, e->c->lane, i), i),
                     encode_pair(b, dtype, element(e->registers[first->id], i),
                                 element(e->registers[second->id], i)));
}

static void write_elements(const Epilogue *e, const Transfer *output) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const evt_dtype dtype = output->access->tensor->dtype;
    UNROLLED_FOR (b, i, values_per_thread(e->subtile.width)) {
        const Offset pair = place_of_pair(l, e->c->lane, i);
        EACH (store, output->accesses)
            store_shared(
                b, storage_type(dtype),
                add(staged_value_address(l, output, e->buffers[store->id], pair, i),
                    byte_of_pick(store)),
                encode(b, dtype, store->args[0]->kind, element(e->registers[store->id], i)));
    }
}

static void write_staged(const Epilogue *e, const Transfer *output) {
    const int first = output->access->id;
    const Tensor *tensor = output->access->tensor;
    if (output->in_blocks)
        move_pairs(e->l, output, e->buffers[first], e->subtile.width, e->c->lane,
                   e->registers[first]);
    else if (pair_type(tensor->dtype) && !output->transposed && !tensor->interleaved)
        write_pairs(e, output);
    else if (pair_type(tensor->dtype) && output->accesses.count == 2)
        write_picks(e, output);
    else
        write_elements(e, output);
}

void stage_outputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    const int *slots = &l->plan->epilogue.staging.output_depth;
    const Val depth = tuned(l, slots, "output_slots", *slots, "for each warp and matrix");
    Val number = subtile_number(l, VAL(0), e->subtile);
    if (l->plan->is_elastic)
        number =
            let(b, "sent", subtile_position(e->c, mul(l->named.slabs, count_chunks(l)), number));
    EACH (output, l->plan->epilogue.outputs)
        if (output->in_blocks)
            FOR_NODES (b, output->accesses) pack_pairs(e, output->access);
    comment(b, "Stage the results, once the store that last used this buffer has read it.");
    if (any_copied(l->plan->epilogue.outputs, true)) {
        IF (b, apply0(b, P_elect_one)) perform_immediate(b, P_tma_store_wait, sub(depth, 1));
        because(b, "the warp is about to overwrite the buffer that an earlier subtile left from");
    }
    DO0(b, P_sync_warp);
    because(b, "no lane may overwrite the buffer until the subtile before has left it");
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
        perform(b, CALL(l, l->made->store_subtile[id], e->buffers[id], e->c->work.tile,
                        e->subtile.offset.at[AXIS_ROWS], e->subtile.offset.at[AXIS_COLS],
                        columns_in(l, e->subtile), e->c->lane));
    }
    if (any_copied(l->plan->epilogue.outputs, true))
        IF (b, apply0(b, P_elect_one)) DO0(b, P_tma_store_commit);
}

/* ---- Out of it ---- */

/* The parameters of a function that stores a subtile. */
typedef struct {
    const Transfer *output;
    Val subtile, tile, width, lane;
    Offset offset;
} Outgoing;

/* An output must stop at the tile's edge, so the last subtile across may need a narrower box. */
static void store_by_tma(Lowering *l, const Outgoing *out, const Point *corner) {
    Builder *b = l->b;
    const Val cols = l->named.tile[AXIS_COLS];
    const bool has_whole = !is_known(less(cols, l->named.subtile_cols), 1);
    Val map = map_for(l, out->output, has_whole ? BOX_WHOLE : BOX_NARROW);
    if (has_whole && !divides(l->named.subtile_cols, cols))
        map = let(b, "map",
                  choose(b, equal(out->width, l->named.subtile_cols), map,
                         map_for(l, out->output, BOX_NARROW)));
    IF (b, apply0(b, P_elect_one))
        copy_by_tma(l, out->output, corner, out->subtile, (TmaOperands){map});
}

static void store_in_chunks(Lowering *l, const Outgoing *out, const Point *corner, int bytes,
                            bool is_rare) {
    Point start = *corner;
    start.loaded = load_indices(l, out->output->accesses, corner, tile_dims(l->tile));
    store_by_threads(l, out->output, out->width, &start, out->subtile,
                     (Copiers){out->lane, WARP_THREADS, bytes, VAL(1)}, is_rare);
}

/* Whether a row might end within a chunk, where no store of whole chunks can stop. */
static bool may_end_ragged(const Transfer *output) {
    const Tensor *tensor = output->access->tensor;
    const int64_t length = row_dim(tensor)->fixed;
    return (length == SIZE_AT_RUN_TIME ? 1 : length) * output->layout.pitch %
           output->copy.chunk_bytes;
}

static Val ends_evenly(Lowering *l, const Outgoing *out, const Point *corner) {
    const Tensor *tensor = out->output->access->tensor;
    if (!may_end_ragged(out->output)) return VAL(1);
    const Val length = extent_of(l, row_dim(tensor));
    const Val end = add(corner->at[row_dim(tensor)->index],
                        out->output->transposed ? VAL(SUBTILE_ROWS) : out->width);
    return binary(C_OR,
                  equal(rem(length, out->output->copy.chunk_bytes / out->output->layout.pitch), 0),
                  binary(C_LE, end, length));
}

static void store_subtile(Lowering *l, const Outgoing *out) {
    Builder *b = l->b;
    const Copy copy = out->output->copy;
    const Point corner = point_in_tile(l, out->tile, out->offset);
    IF (b, is_inside(l, &corner, tile_dims(l->tile))) {
        IF (b, ends_evenly(l, out, &corner)) {
            if (copy.by_tma)
                store_by_tma(l, out, &corner);
            else
                store_in_chunks(l, out, &corner, copy.chunk_bytes, false);
        }
        if (may_end_ragged(out->output))
            ELSE (b)
                store_in_chunks(l, out, &corner, dtype_bytes(out->output->access->tensor->dtype),
                                true);
    }
}

static const char *describe_raggedness(Arena *arena, const Transfer *output) {
    if (!may_end_ragged(output)) return "";
    return format(arena,
                  " A %s store stops only at a multiple of %d bytes, so where a row ends between "
                  "two, the warp goes element by element.",
                  output->copy.by_tma ? "TMA" : "wide", output->copy.chunk_bytes);
}

static Function *define_store_subtile(Lowering *l, const Transfer *output) {
    Builder *b = l->b;
    const Tensor *tensor = output->access->tensor;
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "store_%s", subtile_name(b->arena, output)),
        format(b->arena, "Sends a subtile of %s from shared to global memory.%s", tensor->name,
               describe_raggedness(b->arena, output)));
    Outgoing out = {output, .subtile = within(parameter(b, T_U32, "subtile"), output->slots)};
    out.tile = parameter(b, l->made->tile_type->name, "tile");
    out.offset.at[AXIS_ROWS] = parameter(b, T_U32, "rows_down");
    out.offset.at[AXIS_COLS] = parameter(b, T_U32, "across");
    out.width = parameter(b, T_U32, "width");
    if (divides(l->named.subtile_cols, l->named.tile[AXIS_COLS])) out.width = l->named.subtile_cols;
    out.lane = parameter(b, T_U32, "lane");
    FOR_NODES (b, output->accesses) store_subtile(l, &out);
    return function;
}

void define_subtile_stores(Lowering *l) {
    l->made->store_subtile = NEW(l->b->arena, Function *, (size_t)l->graph->nodes.count);
    EACH (output, l->plan->epilogue.outputs)
        l->made->store_subtile[output->access->id] = define_store_subtile(l, output);
}
