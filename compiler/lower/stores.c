/* Pieces of the epilogue's output matrices, on their way from shared to global memory. */
#include "lower/epilogue.h"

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
    IF (b, apply0(b, P_elect_one))
        copy_box(l, TMA_STORE, box, map, corner, NULL, 0, VALS(out->piece));
}

static void store_in_chunks(Lowering *l, const Outgoing *out, const Point *corner, int bytes,
                            bool is_rare) {
    store_by_threads(l, piece_box(l, out->output, l->plan->staging.piece_cols), out->width, corner,
                     out->piece, (Crew){out->lane, WARP_THREADS, bytes, VAL(1)}, is_rare);
}

/* Whether a row might end within a chunk, where no store of whole chunks can stop. */
static bool may_end_ragged(const Staged *output) {
    const Tensor *tensor = staged_tensor(output);
    const int64_t length = row_dim(tensor)->fixed;
    return (length == SIZE_AT_RUN_TIME ? 1 : length) * element_pitch(tensor) %
           output->copy.chunk_bytes;
}

static Val ends_evenly(Lowering *l, const Outgoing *out, const Point *corner) {
    const Tensor *tensor = staged_tensor(out->output);
    if (!may_end_ragged(out->output)) return VAL(1);
    const Val length = extent_of(l, row_dim(tensor));
    const Val end = add(corner->at[row_dim(tensor)->index],
                        out->output->transposed ? VAL(PIECE_ROWS) : out->width);
    return binary(C_OR,
                  equal(rem(length, out->output->copy.chunk_bytes / element_pitch(tensor)), 0),
                  binary(C_LE, end, length));
}

static void store_piece(Lowering *l, const Outgoing *out) {
    Builder *b = l->b;
    const Copy copy = out->output->copy;
    const Point corner = point_in_tile(l, out->tile, out->offset);
    IF (b, is_inside(l, &corner, tile_dims(l->plan))) {
        IF (b, ends_evenly(l, out, &corner)) {
            if (copy.bulk)
                store_in_bulk(l, out, &corner);
            else
                store_in_chunks(l, out, &corner, copy.chunk_bytes, false);
        }
        if (may_end_ragged(out->output))
            ELSE (b)
                store_in_chunks(l, out, &corner, dtype_bytes(staged_tensor(out->output)->dtype),
                                true);
    }
}

static const char *describe_raggedness(Arena *arena, const Staged *output) {
    if (!may_end_ragged(output)) return "";
    return format(arena,
                  " A %s store stops only at a multiple of %d bytes, so where a row ends between "
                  "two, the warp goes element by element.",
                  output->copy.bulk ? "bulk" : "wide", output->copy.chunk_bytes);
}

static Function *define_store_piece(Lowering *l, const Staged *output) {
    Builder *b = l->b;
    const Tensor *tensor = staged_tensor(output);
    const char *name =
        tensor->interleaved ? tensor->name : view_name(b->arena, output->accesses.items[0]);
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "store_%s", name),
        format(b->arena, "Sends a piece of %s from shared to global memory.%s", tensor->name,
               describe_raggedness(b->arena, output)));
    Outgoing out = {output, .piece = within(parameter(b, T_U32, "piece"), output->pieces)};
    out.tile = parameter(b, l->tile_type->name, "tile");
    out.offset.at[AXIS_ROWS] = parameter(b, T_U32, "down");
    out.offset.at[AXIS_COLS] = parameter(b, T_U32, "across");
    out.width = parameter(b, T_U32, "width");
    if (l->plan->axes[AXIS_COLS].tile % l->plan->staging.piece_cols == 0) out.width = l->piece_cols;
    out.lane = parameter(b, T_U32, "lane");
    FOR_NODES (b, output->accesses) store_piece(l, &out);
    return function;
}

void define_piece_stores(Lowering *l) {
    l->store_piece = NEW(l->b->arena, Function *, (size_t)l->graph->nodes.count);
    EACH (output, l->plan->outputs)
        l->store_piece[output->accesses.items[0]->id] = define_store_piece(l, output);
}
