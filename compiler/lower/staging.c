/* The epilogue's matrices, on their way between global and shared memory. Each warp moves its own
 * pieces, so no barrier wider than a warp is needed. */
#include "lower/lowering.h"

static AxisId inner_axis(const Staged *staged) {
    return staged->transposed ? AXIS_ROWS : AXIS_COLS;
}

static Box piece_box(const Lowering *l, const Staged *staged, int cols) {
    return (Box){staged->accesses.items[0], l->plan->axes[!inner_axis(staged)].dim,
                 staged->transposed ? PIECE_ROWS : cols, staged->transposed ? cols : PIECE_ROWS,
                 staged->line_bytes};
}

static Val staged_address(const Lowering *l, const Staged *staged, const Node *access, Val piece,
                          Offset place) {
    const Tensor *tensor = access->tensor;
    const AxisId inner = inner_axis(staged);
    const int pick = tensor->interleaved
                         ? access->picks.at[tensor->layout == EVT_ROW_MAJOR ? tensor->rank - 1 : 0]
                         : 0;
    const Val byte =
        add(mul(element_pitch(tensor), place.at[inner]), pick * dtype_bytes(tensor->dtype));
    return add(piece, apply(l->b, "swizzled", place.at[!inner], byte, staged->line_bytes));
}

/* The two values of a pair share a 16-byte part, and saying so lets nvcc move them together. */
Val staged_value_address(const Lowering *l, const Staged *staged, const Node *access, Val piece,
                         Offset pair, Val i) {
    if (staged->transposed)
        return staged_address(l, staged, access, piece,
                              (Offset){{pair.at[AXIS_ROWS], add(pair.at[AXIS_COLS], rem(i, 2))}});
    return add(staged_address(l, staged, access, piece, pair),
               mul(element_pitch(access->tensor), rem(i, 2)));
}

void move_pairs(const Lowering *l, const Staged *staged, Val piece, Val width, Val lane,
                Val pairs) {
    Builder *b = l->b;
    const Node *access = staged->accesses.items[0];
    const char *suffix = staged->transposed ? "_trans" : "";
    const bool whole_blocks = l->plan->axes[AXIS_COLS].tile % 16 == 0;
    UNROLLED_FOR (b, block, quot(whole_blocks ? width : add(width, 8), 16)) {
        const Val line = staged_address(l, staged, access, piece,
                                        place_of_line(l, lane, block, staged->transposed));
        const Val four = address_of(element(pairs, mul(4, block)));
        if (access->type == NODE_STORE)
            DO(b, format(b->arena, "stmatrix_x4%s", suffix), line, four);
        else
            DO(b, format(b->arena, "ldmatrix_x4%s", suffix), four, line);
    }
}

/* ---- In ---- */

bool reads_matrices(const Lowering *l, const TilePass *pass) {
    EACH (leaf, pass->leaves)
        if (leaf->type == NODE_LOAD && is_matrix_access(l->plan, leaf)) return true;
    return false;
}

/* Those before `end`, or all of them if that is NULL. */
static int count_reading_passes(const Lowering *l, const TilePass *end) {
    int count = 0;
    for (int i = 0; i < l->placement->passes.count && l->placement->passes.items[i] != end; i++)
        count += reads_matrices(l, l->placement->passes.items[i]);
    return count;
}

int fetches_per_tile(const Lowering *l) {
    return count_reading_passes(l, NULL) * pieces_per_warp(l->plan);
}

Val fetch_number(const Lowering *l, const TilePass *pass, Piece piece) {
    return add(
        mul(add(mul(piece.slab, count_reading_passes(l, NULL)), count_reading_passes(l, pass)),
            l->chunks),
        piece.chunk);
}

Val fetch_position(const Lowering *l, Val job, Val number) {
    return add(mul(l->plan->pingpong ? quot(job, l->consumers) : job, fetches_per_tile(l)), number);
}

/* An input may be fetched beyond the tile's edge, so every piece is a whole box. */
static void define_fetch_piece(Lowering *l) {
    Builder *b = l->b;
    l->fetch_piece = begin_device_function(
        l, T_VOID, "fetch_piece",
        "Starts copying a piece of each input matrix into one of a warp's slots.");
    const Val tile = parameter(b, l->tile_type->name, "tile"), warp = parameter(b, T_U32, "warp");
    const Val number = parameter(b, T_INT, "fetch"), slot = parameter(b, T_U32, "slot");
    const Val slab = quot(number, mul(count_reading_passes(l, NULL), l->chunks));
    const Piece piece =
        locate_piece(l, slab, first_row_of_piece(l, warp, slab), rem(number, l->chunks));
    const Point corner = point_in_tile(l, tile, piece.offset);
    LET(b, landed, ring_barrier(l, inputs_ring(l, warp), slot));
    Val bytes = VAL(0);
    EACH (input, l->plan->inputs) bytes = add(bytes, part_bytes(l, input->pieces));
    DO(b, "mbar_expect", landed, bytes);
    EACH (input, l->plan->inputs) {
        const Box box = piece_box(l, input, l->plan->staging.piece_cols);
        copy_box(l, "load", box, map_for(l, box), &corner, VALS(part_of(l, input->pieces, slot)),
                 VALS(landed));
    }
}

void request_inputs(Lowering *l, Val tile, Val warp, Val job) {
    Builder *b = l->b;
    if (!l->plan->inputs.count) return;
    const Ring ring = inputs_ring(l, warp);
    IF (b, apply0(b, "elect_one")) {
        UNROLLED_FOR (b, fetch, ring.slots) {
            LET(b, slot, ring_slot(ring, fetch_position(l, job, fetch)));
            perform(b, CALL(l, l->fetch_piece, tile, warp, fetch, slot));
        }
    }
}

/* ---- Out ---- */

/* The parameters of a function that stores a piece. */
typedef struct {
    const Staged *output;
    Val piece, tile, width, lane;
    Offset offset;
} Outgoing;

/* An output must stop at the tile's edge, so the last piece across may need a narrower box. */
static void store_in_bulk(Lowering *l, const Outgoing *out, const Point *corner) {
    Builder *b = l->b;
    const int piece_cols = l->plan->staging.piece_cols, tile_cols = l->plan->axes[AXIS_COLS].tile;
    const Box box = piece_box(l, out->output, min_int(piece_cols, tile_cols));
    Val map = map_for(l, box);
    if (tile_cols > piece_cols && tile_cols % piece_cols)
        map = let(b, "map",
                  choose(b, equal(out->width, l->piece_cols), map,
                         map_for(l, piece_box(l, out->output, tile_cols % piece_cols))));
    IF (b, apply0(b, "elect_one"))
        copy_box(l, "store", box, map, corner, NULL, 0, VALS(out->piece));
}

static void store_by_element(Lowering *l, const Outgoing *out) {
    Builder *b = l->b;
    const Staged *output = out->output;
    const Val line_length = output->transposed ? VAL(PIECE_ROWS) : out->width;
    /* All lanes make the same trips. Otherwise ptxas fears that the warp may have split, and wraps
     * later bulk copies in a loop over its threads. */
    FOR_STEP (b, first, 0, mul(PIECE_ROWS, out->width), WARP_THREADS, UNROLL_NEVER) {
        LET(b, i, add(first, out->lane));
        LET(b, r, output->transposed ? rem(i, line_length) : quot(i, line_length));
        LET(b, c, output->transposed ? quot(i, line_length) : rem(i, line_length));
        const Point at = point_in_tile(
            l, out->tile,
            (Offset){{add(out->offset.at[AXIS_ROWS], r), add(out->offset.at[AXIS_COLS], c)}});
        IF (b, is_inside(l, &at, tile_axes(l->plan))) {
            EACH (store, output->accesses) {
                LET(b, from, staged_address(l, output, store, out->piece, (Offset){{r, c}}));
                DO(b, "EVT_STORE", address_at(l, store, &at),
                   load_shared(b, storage_type(store->tensor->dtype), from));
            }
        }
    }
}

/* Whether a row might end between two multiples of 16 bytes, where no bulk store can stop. */
static bool may_end_ragged(const Tensor *tensor) {
    const int64_t length = row_dim(tensor)->fixed;
    return length == SIZE_AT_RUN_TIME || length * element_pitch(tensor) % BULK_ALIGN_BYTES;
}

static Val ends_evenly(Lowering *l, const Outgoing *out, const Point *corner) {
    const Tensor *tensor = staged_tensor(out->output);
    if (!may_end_ragged(tensor)) return VAL(1);
    const Val length = extent_of(l, row_dim(tensor));
    const Val end = add(corner->at[row_dim(tensor)->index],
                        out->output->transposed ? VAL(PIECE_ROWS) : out->width);
    return binary(C_OR, equal(rem(length, BULK_ALIGN_BYTES / element_pitch(tensor)), 0),
                  binary(C_LE, end, length));
}

static Function *define_store_piece(Lowering *l, const Staged *output) {
    Builder *b = l->b;
    const Tensor *tensor = staged_tensor(output);
    const char *name =
        tensor->interleaved ? tensor->name : view_name(b->arena, output->accesses.items[0]);
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "store_%s", name),
        format(b->arena, "Sends a piece of %s from shared to global memory.%s", tensor->name,
               !may_end_ragged(tensor)
                   ? ""
                   : " A bulk store stops only at a multiple of 16 bytes, so where a row ends "
                     "between two, the warp does the work itself."));
    Outgoing out = {output, .piece = within(parameter(b, T_U32, "piece"), output->pieces)};
    out.tile = parameter(b, l->tile_type->name, "tile");
    out.offset.at[AXIS_ROWS] = parameter(b, T_U32, "down");
    out.offset.at[AXIS_COLS] = parameter(b, T_U32, "across");
    out.width = parameter(b, T_U32, "width");
    out.lane = parameter(b, T_U32, "lane");
    const Point corner = point_in_tile(l, out.tile, out.offset);
    IF (b, is_inside(l, &corner, tile_axes(l->plan))) {
        IF (b, ends_evenly(l, &out, &corner)) store_in_bulk(l, &out, &corner);
        if (may_end_ragged(tensor))
            ELSE (b) store_by_element(l, &out);
    }
    return function;
}

void define_piece_copies(Lowering *l) {
    if (l->plan->inputs.count) define_fetch_piece(l);
    l->store_piece = NEW(l->b->arena, Function *, (size_t)l->graph->nodes.count);
    EACH (output, l->plan->outputs)
        l->store_piece[output->accesses.items[0]->id] = define_store_piece(l, output);
}
