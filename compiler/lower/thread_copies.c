/* Threads move a box of a tensor between global and shared memory, in chunks. */
#include "lower/copies.h"
#include "lower/elements.h"

enum { MOST_UNROLLED = 32, MOST_UNROLLED_IN_MAIN_LOOP = 8 };

static const char *chunk_type(int bytes) {
    return bytes == 16  ? "evt_bytes16"
           : bytes == 8 ? "evt_bytes8"
           : bytes == 4 ? T_U32
           : bytes == 2 ? T_U16
                        : T_U8;
}

/* `outer` lines, which follow each other along `across`. Each reaches `inner` along `along`. */
typedef struct {
    const Transfer *transfer;
    const Node *access;
    const Dim *along, *across;
    int inner, outer;
    int interleaving; /* elements at each place along a line */
    BoxSize size;     /* the same, for the code */
} Box;

static Box box_of(const Lowering *l, const Transfer *transfer) {
    const Layout layout = transfer->layout;
    return (Box){transfer,
                 transfer->access,
                 layout.along,
                 layout.across,
                 panel_places(layout),
                 transfer->box_lines,
                 layout.pitch / dtype_bytes(transfer->access->tensor->dtype),
                 box_size(l, transfer, BOX_WHOLE)};
}

/* Two nibbles count as one element here, and as two in the tensor's coordinates and strides. */
static Val stored_extent(Lowering *l, Box box, const Dim *dim) {
    const int packing = dim == box.along ? box.transfer->packing : 1;
    return quot(add(extent_of(l, dim), packing - 1), packing);
}

static int element_bytes(Box box) {
    return dtype_bytes(box.access->tensor->dtype);
}

/* A place in the box. */
typedef struct {
    Val line, element;
} BoxPlace;

/* A thread's share. Each of its chunks lies a known way from the first, so that all that depends
 * on the thread or the tile is worked out once. */
typedef struct {
    Lowering *l;
    Box box;
    Copiers copiers;
    Val buffer;
    BoxPlace first;
    Point start;        /* of the first chunk's line */
    Val global, exists; /* the second is whether any index is in range */
    bool is_inside;     /* all of the box is known to be */
    BoxPlace left;      /* in the tensor, from the first chunk on; negative beyond its end */
} Share;

/* Neighbouring threads take what lies side by side in global memory. */
static bool runs_crosswise(Box box) {
    return box.across == contiguous_dim(box.access->tensor);
}

static int chunk_elements(const Share *s) {
    return s->copiers.chunk_bytes / element_bytes(s->box);
}

/* Chunks are dealt out a row at a time, in rows this long. */
static int dealt_width(const Share *s) {
    const int along = runs_crosswise(s->box)
                          ? s->box.outer
                          : s->box.inner * s->box.interleaving / chunk_elements(s);
    int width = 1;
    while (width < along && s->copiers.threads % (2 * width) == 0) width *= 2;
    return width;
}

static BoxPlace dealt_place(const Share *s, Val fast, Val slow) {
    return runs_crosswise(s->box) ? (BoxPlace){fast, slow}
                                  : (BoxPlace){slow, mul(chunk_elements(s), fast)};
}

/* What the crew covers in one trip. */
static BoxPlace patch(const Share *s) {
    return dealt_place(s, VAL(dealt_width(s)), VAL(s->copiers.threads / dealt_width(s)));
}

/* Whether each line is where an index says, and not a stride on from the last. */
static bool has_picked_lines(Box box) {
    return index_dims(box.access) & dim_bit(box.across);
}

/* Sets `global` to the thread's first chunk in a line so far below its first. */
static void find_line(Share *s, Val lower) {
    Lowering *l = s->l;
    const Box box = s->box;
    const Tensor *tensor = box.access->tensor;
    Point point = s->start;
    point.at[box.across->index] = add(point.at[box.across->index], lower);
    Node access = *box.access;
    if (box.interleaving == 1)
        point.at[box.along->index] =
            mul(box.transfer->packing, add(point.at[box.along->index], s->first.element));
    else
        access.picks.at[place_at_depth(tensor, 0)] = 0;
    Location location = locate(l, &access, &point);
    s->exists = let(l->b, "exists", location.exists);
    for (int i = 0; i < tensor->rank; i++)
        if (index_for(&access, tensor->dims[i]))
            location.at[i] = choose(l->b, s->exists, location.at[i], 0);
    const Val start = address_of_location(l, tensor, &location);
    s->global =
        let(l->b, tensor->name, box.interleaving == 1 ? start : add(start, s->first.element));
}

static Share share_out(Lowering *l, Box box, const Point *corner, Val buffer, Copiers copiers) {
    Builder *b = l->b;
    Share s = {l, box, copiers, buffer};
    const int width = dealt_width(&s);
    const BoxPlace first = width == copiers.threads ? dealt_place(&s, copiers.thread, VAL(0))
                                                    : dealt_place(&s, rem(copiers.thread, width),
                                                                  quot(copiers.thread, width));
    s.first.line = let(b, "line", first.line);
    s.first.element = let(b, "element", first.element);
    Point point = *corner;
    point.at[box.across->index] = add(point.at[box.across->index], s.first.line);
    const DimSet boxed = box.access->dims & tile_dims(l->tile) & ~run_dims(l->tile);
    const Val lines = cast(b, T_INT, sub(extent_of(l, box.across), point.at[box.across->index]));
    s.left.line = let(b, "lines_left",
                      choose(b, both(copiers.wanted, is_inside(l, &point, boxed)), lines, 0));
    const Val along = add(mul(box.interleaving, corner->at[box.along->index]), s.first.element);
    s.left.element =
        let(b, "elements_left",
            cast(b, T_INT, sub(mul(box.interleaving, stored_extent(l, box, box.along)), along)));
    s.start = point;
    if (!has_picked_lines(box)) find_line(&s, VAL(0));
    return s;
}

/* ---- One chunk, at `further` from the thread's first ---- */

static Val global_address(const Share *s, BoxPlace further) {
    const Tensor *tensor = s->box.access->tensor;
    const Val along = s->box.interleaving > 1
                          ? further.element
                          : elements_along(s->l, tensor, s->box.along, further.element);
    if (has_picked_lines(s->box)) return add(s->global, along);
    const Val lower = elements_along(s->l, tensor, s->box.across, further.line);
    return add(add(s->global, quot(lower, s->box.transfer->packing)), along);
}

static Val shared_address(const Share *s, BoxPlace further) {
    const Place inner = {.line = add(s->first.line, further.line),
                         mul(element_bytes(s->box), add(s->first.element, further.element))};
    return add(s->buffer, swizzled_offset(s->l, s->box.transfer, inner));
}

static Val starts_inside(const Share *s, BoxPlace further) {
    if (s->is_inside) return s->exists;
    return both(s->exists,
                both(less(further.line, s->left.line), less(further.element, s->left.element)));
}

/* The patches cover `whole` and may overhang it, but only `wanted` of it is to be copied. */
static Val is_wanted(Val place, Val wanted, Val whole, Val patch_length) {
    return is_known(sub(whole, wanted), 0) && divides(patch_length, whole) ? VAL(1)
                                                                           : less(place, wanted);
}

static Val is_in_box(const Share *s, BoxPlace further, BoxPlace extent) {
    const BoxSize size = s->box.size;
    const Val by_line =
        is_wanted(add(s->first.line, further.line), extent.line, size.lines, patch(s).line);
    return both(by_line, is_wanted(add(s->first.element, further.element), extent.element,
                                   size.elements, patch(s).element));
}

/* cp.async takes nothing under 4 bytes, so those go through a register. */
static void load_small_chunk(const Share *s, BoxPlace further) {
    Builder *b = s->l->b;
    const char *type = chunk_type(s->copiers.chunk_bytes);
    const Val from = global_address(s, further);
    Val value = load_global(b, type, cast(b, format(b->arena, "const %s *", type), from));
    if (chunk_elements(s) > 1)
        value = choose(b, less(add(further.element, 1), s->left.element), value,
                       load_global(b, T_U8, cast(b, "const " T_U8 " *", from)));
    store_shared(b, type, shared_address(s, further),
                 choose(b, starts_inside(s, further), value, 0));
}

static void load_chunk(const Share *s, BoxPlace further) {
    Builder *b = s->l->b;
    const int bytes = s->copiers.chunk_bytes;
    if (bytes < LEAST_CP_ASYNC) {
        load_small_chunk(s, further);
        return;
    }
    const Val present =
        chunk_elements(s) == 1 || s->is_inside
            ? VAL(bytes)
            : mul(element_bytes(s->box),
                  apply(b, P_min_i32, sub(s->left.element, further.element), chunk_elements(s)));
    DO(b,
       bytes == 4   ? P_cp_async_4
       : bytes == 8 ? P_cp_async_8
                    : P_cp_async_16,
       shared_address(s, further), global_address(s, further),
       choose(b, starts_inside(s, further), present, 0));
}

static void store_chunk(const Share *s, BoxPlace further) {
    Builder *b = s->l->b;
    const char *type = chunk_elements(s) == 1 ? storage_type(s->box.access->tensor->dtype)
                                              : chunk_type(s->copiers.chunk_bytes);
    /* Outside the branch, reads can run ahead of the stores. */
    LET(b, from, shared_address(s, further));
    LET(b, chunk, load_shared(b, type, from));
    const Val to = cast(b, format(b->arena, "%s *", type), global_address(s, further));
    IF (b, starts_inside(s, further)) DO(b, P_EVT_STORE, to, chunk);
}

/* ---- All of them ---- */

/* All threads make the same trips. Otherwise ptxas fears that a warp may have split, and wraps
 * later TMA copies in a loop over its threads. */
static void copy_chunks(const Share *s, BoxPlace extent, bool is_rare,
                        void (*copy)(const Share *s, BoxPlace further)) {
    Builder *b = s->l->b;
    const BoxPlace whole = patch(s);
    const int64_t trips =
        ceil_div(s->box.outer, whole.line.immediate) *
        ceil_div((int64_t)s->box.inner * s->box.interleaving, whole.element.immediate);
    /* ptxas lifts every small chunk's address out of the main loop, and runs out of registers. */
    const bool is_hoisted =
        s->copiers.threads > WARP_THREADS && s->copiers.chunk_bytes < TMA_ALIGN_BYTES;
    const int most = is_hoisted ? MOST_UNROLLED_IN_MAIN_LOOP : MOST_UNROLLED;
    const Unroll unroll = is_rare ? UNROLL_NEVER : trips <= most ? UNROLL_ALWAYS : UNROLL_SOME;
    FOR_STEP (b, lower, 0, s->box.size.lines, whole.line, unroll) {
        Share line = *s;
        if (has_picked_lines(s->box)) find_line(&line, lower);
        FOR_STEP (b, later, 0, s->box.size.elements, whole.element,
                  is_rare ? UNROLL_NEVER : UNROLL_ALWAYS)
            IF (b, is_in_box(s, (BoxPlace){lower, later}, extent))
                copy(&line, (BoxPlace){lower, later});
    }
}

/* Along a summed dimension, the start may be made of signed counters alone. */
static Val ends_inside(const Share *s, const Point *corner, const Dim *dim, int length) {
    const Val end = add(corner->at[dim->index], length);
    return binary(C_LE, end.expr ? cast(s->l->b, T_U32, end) : end,
                  stored_extent(s->l, s->box, dim));
}

static Val lies_inside(const Share *s, const Point *corner) {
    const Box box = s->box;
    const DimSet boxed = box.access->dims & tile_dims(s->l->tile) & ~run_dims(s->l->tile);
    const Val down = ends_inside(s, corner, box.across, box.outer);
    const Val along = ends_inside(s, corner, box.along, box.inner);
    return both(both(s->copiers.wanted, is_inside(s->l, corner, boxed)), both(down, along));
}

/* A cp.async of a size that is not known costs several instructions more, and most boxes of an
 * operand have no need of that. The rest take a loop, or ptxas would run both ways under
 * predicates. */
void load_by_threads(Lowering *l, const Transfer *transfer, const Point *corner, Val to,
                     Copiers copiers) {
    Share s = share_out(l, box_of(l, transfer), corner, to, copiers);
    const BoxPlace extent = {s.box.size.lines, s.box.size.elements};
    const bool is_hot = copiers.threads > WARP_THREADS && copiers.chunk_bytes == TMA_ALIGN_BYTES;
    s.is_inside = is_hot;
    IF (l->b, is_hot ? lies_inside(&s, corner) : VAL(1)) copy_chunks(&s, extent, false, load_chunk);
    s.is_inside = false;
    if (is_hot)
        ELSE (l->b) copy_chunks(&s, extent, true, load_chunk);
}

void store_by_threads(Lowering *l, const Transfer *transfer, Val width, const Point *corner,
                      Val from, Copiers copiers, bool is_rare) {
    const Share s = share_out(l, box_of(l, transfer), corner, from, copiers);
    const BoxPlace extent = transfer->transposed
                                ? (BoxPlace){width, s.box.size.elements}
                                : (BoxPlace){s.box.size.lines, mul(s.box.interleaving, width)};
    copy_chunks(&s, extent, is_rare, store_chunk);
}
