/* Moves a box of a tensor between global and shared memory: by the copy engine, or by threads. */
#include "lower/lowering.h"

/* ---- The copy engine ---- */

Val map_for(Lowering *l, Box box) {
    return address_of(param(l, (KernelParam){box.rounds ? PARAM_ROUNDING_MAP : PARAM_MAP,
                                             box.inner * box.interleaving, box.outer,
                                             box.line_bytes, box.access->tensor, box.across}));
}

void copy_box(Lowering *l, const char *verb, Box box, Val map, const Point *corner,
              const Val *before, int before_count, const Val *after, int after_count) {
    const Tensor *tensor = box.access->tensor;
    Val args[MAX_PARAMS];
    int count = 0;
    for (int i = 0; i < before_count; i++) args[count++] = before[i];
    args[count++] = map;
    args[count++] = mul(box.interleaving, corner->at[box.along->index]);
    args[count++] = corner->at[box.across->index];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        if (dim != contiguous_dim(tensor) && dim != box.along && dim != box.across)
            args[count++] = coordinate(box.access, corner, i);
    }
    const char *name = format(l->b->arena, "tma_%s_%dd", verb, count - before_count - 1);
    for (int i = 0; i < after_count; i++) args[count++] = after[i];
    perform(l->b, apply_named(l->b, name, args, count));
}

/* ---- Threads ---- */

static const char *chunk_type(int bytes) {
    return bytes == 16  ? "evt_bytes16"
           : bytes == 8 ? "evt_bytes8"
           : bytes == 4 ? T_U32
           : bytes == 2 ? T_U16
                        : T_U8;
}

static int element_bytes(Box box) {
    return dtype_bytes(box.access->tensor->dtype);
}

/* One thread's part of one line. */
typedef struct {
    Val line, element; /* in the box */
    Val global, shared;
    Val inside; /* whether its first element is */
    Val room;   /* if so, the elements from there to the row's end */
} Chunk;

static Val chunk_address(Lowering *l, Box box, Point point, Val element) {
    if (box.interleaving == 1) {
        point.at[box.along->index] = add(point.at[box.along->index], element);
        return address_at(l, box.access, &point);
    }
    Node first_pick = *box.access;
    first_pick.picks.at[place_at_depth(first_pick.tensor, 0)] = 0;
    return add(address_at(l, &first_pick, &point), element);
}

static void locate_chunk(Lowering *l, Box box, const Point *corner, Val start, Chunk *chunk) {
    Builder *b = l->b;
    Point point = *corner;
    point.at[box.across->index] = add(point.at[box.across->index], chunk->line);
    const Val length = mul(box.interleaving, extent_of(l, box.along));
    LET(b, along, add(mul(box.interleaving, corner->at[box.along->index]), chunk->element));
    const DimSet boxed = box.access->dims & tile_dims(l->plan) & ~run_dims(l->plan);
    chunk->inside = let(
        b, "inside",
        both(both(less(point.at[box.across->index], extent_of(l, box.across)), less(along, length)),
             is_inside(l, &point, boxed)));
    chunk->room = sub(length, along);
    chunk->global = chunk_address(l, box, point, chunk->element);
    chunk->shared = add(start, apply(b, "swizzled", chunk->line,
                                     mul(element_bytes(box), chunk->element), box.line_bytes));
}

/* Neighbouring threads take what lies side by side in global memory. Where it can, a thread keeps
 * its place along the lines, so that nvcc works that out once. */
static Chunk share_out(Builder *b, Box box, Val per_line, Crew crew, Val trip) {
    const int elements = crew.chunk_bytes / element_bytes(box);
    const bool crosswise = box.across == contiguous_dim(box.access->tensor);
    const Val period = crosswise ? VAL(box.outer) : per_line;
    const bool regular = is_known(rem(crew.threads, period), 0);
    const Val number =
        regular ? crew.thread : let(b, "number", add(mul(crew.threads, trip), crew.thread));
    const Val fast = rem(number, period);
    const Val slow =
        add(quot(number, period), regular ? mul(quot(crew.threads, period), trip) : VAL(0));
    Chunk chunk = {let(b, "line", crosswise ? fast : slow)};
    chunk.element = let(b, "element", mul(elements, crosswise ? slow : fast));
    return chunk;
}

static Val is_in_box(Box box, Chunk chunk, Val lines, Val elements, Val chunks, Crew crew) {
    if (is_known(rem(chunks, crew.threads), 0)) return VAL(1);
    return box.across == contiguous_dim(box.access->tensor) ? less(chunk.element, elements)
                                                            : less(chunk.line, lines);
}

/* cp.async takes nothing under 4 bytes, so those go through a register. */
static Val read_small_chunk(Builder *b, Box box, Chunk chunk, int bytes) {
    const char *type = chunk_type(bytes);
    Val value = load_global(b, type, cast(b, format(b->arena, "const %s *", type), chunk.global));
    if (bytes > element_bytes(box))
        value = choose(b, less(1, chunk.room), value,
                       load_global(b, T_U8, cast(b, "const " T_U8 " *", chunk.global)));
    return choose(b, chunk.inside, value, 0);
}

static void load_chunk(Builder *b, Box box, Chunk chunk, int bytes) {
    if (bytes < LEAST_CP_ASYNC) {
        store_shared(b, chunk_type(bytes), chunk.shared, read_small_chunk(b, box, chunk, bytes));
        return;
    }
    const int elements = bytes / element_bytes(box);
    const Val present = elements > 1
                            ? mul(element_bytes(box), apply(b, "evt_min", chunk.room, elements))
                            : VAL(bytes);
    DO(b, format(b->arena, "cp_async_%d", bytes), chunk.shared, chunk.global,
       choose(b, chunk.inside, present, 0));
}

void load_by_threads(Lowering *l, Box box, const Point *corner, Val to, Crew crew) {
    enum { MOST_UNROLLED = 16 };
    const int elements = box.inner * box.interleaving;
    const int per_line = elements * element_bytes(box) / crew.chunk_bytes,
              chunks = per_line * box.outer;
    const int trips = (int)ceil_div(chunks, crew.threads);
    FOR_STEP (l->b, trip, 0, trips, 1, trips <= MOST_UNROLLED ? UNROLL_ALWAYS : UNROLL_SOME) {
        Chunk chunk = share_out(l->b, box, VAL(per_line), crew, trip);
        locate_chunk(l, box, corner, to, &chunk);
        IF (l->b, is_in_box(box, chunk, VAL(box.outer), VAL(elements), VAL(chunks), crew))
            load_chunk(l->b, box, chunk, crew.chunk_bytes);
    }
}

/* `places` is how far the box reaches along the tile's columns. All threads make the same trips.
 * Otherwise ptxas fears that the warp may have split, and wraps later bulk copies in a loop. */
void store_by_threads(Lowering *l, Box box, Val places, const Point *corner, Val from, Crew crew,
                      Unroll unroll) {
    Builder *b = l->b;
    const bool transposed = box.along == l->plan->axes[AXIS_ROWS].dim;
    const Val lines = transposed ? places : VAL(box.outer);
    const Val elements = mul(box.interleaving, transposed ? VAL(box.inner) : places);
    const Val per_line = quot(elements, crew.chunk_bytes / element_bytes(box));
    const bool whole = crew.chunk_bytes == element_bytes(box);
    const char *type =
        whole ? storage_type(box.access->tensor->dtype) : chunk_type(crew.chunk_bytes);
    FOR_STEP (b, first, 0, mul(lines, per_line), crew.threads, unroll) {
        LET(b, number, add(first, crew.thread));
        Chunk chunk = {let(b, "line", quot(number, per_line))};
        chunk.element =
            let(b, "element", mul(crew.chunk_bytes / element_bytes(box), rem(number, per_line)));
        locate_chunk(l, box, corner, from, &chunk);
        IF (b, both(chunk.inside, whole ? VAL(1) : less(chunk.line, lines)))
            DO(b, "EVT_STORE", cast(b, format(b->arena, "%s *", type), chunk.global),
               load_shared(b, type, chunk.shared));
    }
}
