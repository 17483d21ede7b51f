/* Pieces of the epilogue's output matrices, on their way from shared to global memory. */
#include "lower/epilogue.h"

/* The parameters of a function that stores a piece. */
typedef struct {
    const Transfer *output;
    Val piece, tile, width, lane;
    Offset offset;
} Outgoing;

/* An output must stop at the tile's edge, so the last piece across may need a narrower box. */
static void store_in_bulk(Lowering *l, const Outgoing *out, const Point *corner) {
    Builder *b = l->b;
    const Val cols = l->named.tile[AXIS_COLS];
    const bool has_whole = !is_known(less(cols, l->named.piece_cols), 1);
    Val map = map_for(l, out->output, has_whole ? BOX_WHOLE : BOX_NARROW);
    if (has_whole && !divides(l->named.piece_cols, cols))
        map = let(b, "map",
                  choose(b, equal(out->width, l->named.piece_cols), map,
                         map_for(l, out->output, BOX_NARROW)));
    IF (b, apply0(b, P_elect_one))
        copy_in_bulk(l, out->output, corner, out->piece, (BulkCopy){map});
}

static void store_in_chunks(Lowering *l, const Outgoing *out, const Point *corner, int bytes,
                            bool is_rare) {
    store_by_threads(l, out->output, out->width, corner, out->piece,
                     (Crew){out->lane, WARP_THREADS, bytes, VAL(1)}, is_rare);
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
                        out->output->transposed ? VAL(PIECE_ROWS) : out->width);
    return binary(C_OR,
                  equal(rem(length, out->output->copy.chunk_bytes / out->output->layout.pitch), 0),
                  binary(C_LE, end, length));
}

static void store_piece(Lowering *l, const Outgoing *out) {
    Builder *b = l->b;
    const Copy copy = out->output->copy;
    const Point corner = point_in_tile(l, out->tile, out->offset);
    IF (b, is_inside(l, &corner, tile_dims(l->tile))) {
        IF (b, ends_evenly(l, out, &corner)) {
            if (copy.bulk)
                store_in_bulk(l, out, &corner);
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
                  output->copy.bulk ? "bulk" : "wide", output->copy.chunk_bytes);
}

static Function *define_store_piece(Lowering *l, const Transfer *output) {
    Builder *b = l->b;
    const Tensor *tensor = output->access->tensor;
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "store_%s", piece_name(b->arena, output)),
        format(b->arena, "Sends a piece of %s from shared to global memory.%s", tensor->name,
               describe_raggedness(b->arena, output)));
    Outgoing out = {output, .piece = within(parameter(b, T_U32, "piece"), output->slots)};
    out.tile = parameter(b, l->made->tile_type->name, "tile");
    out.offset.at[AXIS_ROWS] = parameter(b, T_U32, "down");
    out.offset.at[AXIS_COLS] = parameter(b, T_U32, "across");
    out.width = parameter(b, T_U32, "width");
    if (divides(l->named.piece_cols, l->named.tile[AXIS_COLS])) out.width = l->named.piece_cols;
    out.lane = parameter(b, T_U32, "lane");
    FOR_NODES (b, output->accesses) store_piece(l, &out);
    return function;
}

void define_piece_stores(Lowering *l) {
    l->made->store_piece = NEW(l->b->arena, Function *, (size_t)l->graph->nodes.count);
    EACH (output, l->plan->epilogue.outputs)
        l->made->store_piece[output->access->id] = define_store_piece(l, output);
}
