/* How a team goes through a row: in trips, chunk by chunk, with as wide accesses as each tensor
 * allows. */
#include "graph/uniform.h"
#include "lower/rows/rows.h"
#include "lower/states.h"

#include <math.h>

enum { WORD_BITS = 32 };

/* ---- Where a chunk is ---- */

Val length_of(const Lowering *l, const Dim *dim) {
    return keeps_its_size(l->body->variant, dim) ? VAL(dim->fixed) : extent_of(l, dim);
}

static bool ends_within_chunk(const Task *t, const Dim *inner) {
    return may_be_uneven(t->l->body->variant, t->plan, inner) &&
           may_end_within_chunk(t->l->graph, t->plan);
}

static Val chunks_along(const Task *t, const Dim *dim, const Dim *inner) {
    const Val length = length_of(t->l, dim);
    if (dim != inner) return length;
    return quot(ends_within_chunk(t, dim) ? add(length, sub(t->width, 1)) : length, t->width);
}

static bool needs_64_bits(const Task *t, DimSet dims) {
    return dim_count(dims) > 1 && !(count_elements(t->l->graph, dims, INFINITY) <= INT32_MAX);
}

Val count_chunks_along(const Task *t, DimSet dims, const Dim *inner) {
    Val count = VAL(1);
    EACH (dim, t->l->graph->dims) {
        if (!(dims & dim_bit(dim))) continue;
        const Val along = chunks_along(t, dim, inner);
        count = !is_known(count, 1)      ? mul(count, along)
                : needs_64_bits(t, dims) ? cast(t->l->b, T_U64, along)
                                         : along;
    }
    return count;
}

void locate_chunk(const Task *t, Val number, DimSet dims, const Dim *inner, Point *point) {
    Builder *b = t->l->b;
    const Dims order =
        dims_in_order(t->l->graph, dims, inner && (dims & dim_bit(inner)) ? inner : NULL);
    for (int at = order.count - 1; at >= 0; at--) {
        const Dim *dim = order.items[at];
        const Val extent = at ? chunks_along(t, dim, inner) : VAL(1);
        Val place = at ? rem(number, extent) : number;
        if (place.expr) place = cast(b, T_U32, place);
        point->at[dim->index] = let(b, format(b->arena, "at_%s", dim->name),
                                    dim == inner ? mul(place, t->width) : place);
        number = quot(number, extent);
    }
}

/* A table with an entry for each block, and chunks of those, is filled whole. */
Val is_in_use(const Task *t, DimSet dims, const Point *point) {
    const Dim *ragged = ragged_dim(t->l->graph, dims);
    if (!ragged || ragged->lengths->rank || ragged == t->plan->inner) return VAL(1);
    return less(point->at[ragged->index], ragged_length(t->l, ragged, point));
}

/* Whether its chunks follow each other along the pass, rather than lie across the rows. */
static bool goes_along(const Walk *w) {
    return w->inner && !w->pass->combines && (w->pass->dims & dim_bit(w->inner));
}

static bool has_wide_chunks(const Walk *w) {
    return w->t->plan->wide.width > 1 && (goes_along(w) || goes_across(w->t->plan));
}

static Val width_of(const Walk *w) {
    return has_wide_chunks(w) ? w->t->width : VAL(1);
}

static Point further(const Walk *w, Point point, Val i) {
    if (has_wide_chunks(w)) point.at[w->inner->index] = add(point.at[w->inner->index], i);
    return point;
}

static Val is_in_row(const Walk *w, Val i) {
    return w->left.expr ? less(cast(w->t->l->b, T_U32, i), w->left) : VAL(1);
}

/* A chunk starts at a multiple of its width. */
const KnownBits *word_bits_in_chunk(const Walk *w) {
    if (!has_wide_chunks(w)) return NULL;
    KnownBits *known = NEW(w->t->l->b->arena, KnownBits, MAX_DIMS);
    const Val mask = binary(C_BIT_AND, sub(w->t->width, 1), VAL(WORD_BITS_OF_PLACE));
    known[w->inner->index] = (KnownBits){mask, binary(C_BIT_AND, w->i, mask)};
    return known;
}

/* ---- A chunk of one tensor ---- */

/* `part` counts through a reduction's parts, if the access is to those. */
typedef struct {
    const Node *node;
    bool is_part;
    Val part;
} InMemory;

static bool is_packed(const Walk *w, const Node *access) {
    return has_wide_chunks(w) && moves_in_chunks(w->t->l->graph, w->pass, access, w->inner) &&
           (!w->t->is_unaligned || paired_dim(access)) && !lacks_a_zero(access);
}

static bool varies_in_chunk(const Walk *w, const Node *access) {
    return has_wide_chunks(w) && !is_steady(access, w->inner, w->t->plan->wide.width);
}

static int count_words(const Walk *w, const Node *access) {
    return (int)ceil_div((int64_t)w->t->plan->wide.width * bits_in_memory(w->pass, access),
                         WORD_BITS);
}

/* What a chunk's pointer points to, of which nibbles fill half as many. */
static Val chunk_length(const Walk *w, const Node *access) {
    const int sharing = least_alignment(held_as(access));
    return quot(add(width_of(w), sharing - 1), sharing);
}

static const char *type_in_memory(const Walk *w, const Node *access) {
    return w->pass->combines ? state_type(access) : held_type(access);
}

static Address address_in_memory(const Walk *w, InMemory source, const Point *point) {
    Lowering *l = w->t->l;
    if (!source.is_part) return address_at(l, source.node, point);
    return (Address){
        part_address(l, l->placement->nodes[source.node->id].partials, source.part, point), VAL(1)};
}

static Val load_in_memory(const Walk *w, InMemory source, const Point *point) {
    if (!source.is_part) return load_stored(w->t->l, source.node, point);
    return load_global(w->t->l->b, state_type(source.node),
                       address_in_memory(w, source, point).pointer);
}

static const char *name_of(const Walk *w, const Node *access, const char *suffix) {
    Arena *arena = w->t->l->b->arena;
    return format(arena, "%s_%s",
                  access->tensor ? view_name(arena, access) : state_name(w->t->l, access), suffix);
}

/* Room for one chunk or, with `count`, for so many. */
static Val declare_chunks(const Walk *w, const Node *access, int count) {
    Builder *b = w->t->l->b;
    Val extents[2];
    int rank = 0;
    if (count) extents[rank++] = VAL(count);
    if (varies_in_chunk(w, access))
        extents[rank++] =
            VAL(is_packed(w, access) ? count_words(w, access) : w->t->plan->wide.width);
    const Val room = variable(b, is_packed(w, access) ? T_U32 : type_in_memory(w, access),
                              name_of(w, access, count ? "held" : "chunk"), extents, rank);
    initialise(b, rank == 2 ? list(b, list(b, 0)) : list(b, 0));
    return room;
}

static void fetch_chunk(const Walk *w, InMemory source, const Point *point, Val into) {
    Builder *b = w->t->l->b;
    if (is_packed(w, source.node)) {
        const Address address = address_in_memory(w, source, point);
        IF (b, address.exists) {
            if (!w->left.expr)
                DO(b, P_EVT_LOAD_CHUNK, into, address.pointer, chunk_length(w, source.node));
            else
                DO(b, P_EVT_LOAD_PART, into, address.pointer, width_of(w), w->left);
        }
        ELSE (b)
            UNROLLED_FOR (b, i, count_words(w, source.node)) assign(b, element(into, i), VAL(0));
        if (!is_known(address.shift, 0))
            IF (b, equal(width_of(w), 1))
                assign(b, element(into, 0), binary(C_SHR, element(into, 0), address.shift));
    } else if (varies_in_chunk(w, source.node)) {
        UNROLLED_FOR (b, i, width_of(w)) {
            const Point own = further(w, *point, i);
            IF (b, is_in_row(w, i)) assign(b, element(into, i), load_in_memory(w, source, &own));
        }
    } else {
        assign(b, into, load_in_memory(w, source, point));
    }
}

/* What is not streamed is small, and is likely to be in the cache. */
static void fetch_when_used(const Walk *w, const Node *access, const Point *point) {
    Lowering *l = w->t->l;
    Val *fetched = &w->fetched[access->id];
    if (varies_in_chunk(w, access))
        fetch_chunk(w, (InMemory){access}, point, *fetched = declare_chunks(w, access, 0));
    else
        *fetched = let_source(l->b, kind_type(access->kind), view_name(l->b->arena, access),
                              "value", read_at(l, access, point));
}

static Val shift_in_word(int bits, Val i) {
    return mul(bits, rem(i, WORD_BITS / bits));
}

Val read_element(const Walk *w, const Node *access) {
    Builder *b = w->t->l->b;
    const char *type = type_in_memory(w, access);
    const int size = bits_in_memory(w->pass, access);
    Val stored = w->fetched[access->id];
    if (!varies_in_chunk(w, access) && !is_streamed(w->pass, access)) return stored;
    if (is_packed(w, access)) {
        const Val bits =
            binary(C_SHR, element(stored, quot(w->i, WORD_BITS / size)), shift_in_word(size, w->i));
        stored = same(type, T_FLOAT) ? apply(b, P_evt_float_from_bits, bits) : cast(b, type, bits);
    } else if (varies_in_chunk(w, access)) {
        stored = element(stored, w->i);
    }
    return w->pass->combines ? stored : decode(b, held_as(access), access->kind, stored);
}

static Val encoded(const Walk *w, const Node *access, Val value) {
    return access->tensor ? encode(w->t->l->b, held_as(access), access->args[0]->kind, value)
                          : value;
}

/* Two narrow floats are converted as one. */
static void write_packed(const Walk *w, InMemory target, const Point *point, Val values) {
    Builder *b = w->t->l->b;
    const Node *access = target.node;
    const evt_dtype dtype = held_as(access);
    const int size = dtype_bits(dtype), step = pair_type(dtype) ? 2 : 1;
    const Val words = ARRAY(b, T_U32, name_of(w, access, "words"), count_words(w, access));
    initialise(b, list(b, 0));
    FOR_STEP (b, i, 0, width_of(w), step, UNROLL_ALWAYS) {
        Val bits = step == 2 ? encode_pair(b, dtype, element(values, i), element(values, add(i, 1)))
                             : encoded(w, access, element(values, i));
        if (size == WORD_BITS && access->kind == KIND_FLOAT)
            bits = apply(b, P_evt_bits_of_float, bits);
        if (step * size == 8) bits = cast(b, T_U8, bits);
        const Val word = element(words, quot(i, WORD_BITS / size));
        bits = cast(b, T_U32, bits);
        assign(b, word,
               step * size == WORD_BITS
                   ? bits
                   : binary(C_BIT_OR, word, binary(C_SHL, bits, shift_in_word(size, i))));
    }
    const Address address = address_in_memory(w, target, point);
    IF (b, address.exists) {
        if (!w->left.expr)
            DO(b, P_EVT_STORE_CHUNK, address.pointer, words, chunk_length(w, access));
        else
            DO(b, P_EVT_STORE_PART, address.pointer, words, width_of(w), w->left);
    }
}

static void write_chunk(const Walk *w, InMemory target, const Point *point, Val values) {
    Builder *b = w->t->l->b;
    if (is_packed(w, target.node)) {
        write_packed(w, target, point, values);
        return;
    }
    UNROLLED_FOR (b, i, width_of(w)) {
        const Point own = further(w, *point, i);
        const Address address = address_in_memory(w, target, &own);
        IF (b, both(is_in_row(w, i), address.exists))
            DO(b, P_EVT_STORE, address.pointer,
               encoded(w, target.node, has_wide_chunks(w) ? element(values, i) : values));
    }
}

void write_element(const Walk *w, const Node *store, Val value) {
    if (has_wide_chunks(w))
        assign(w->t->l->b, element(w->fetched[store->id], w->i), value);
    else
        w->fetched[store->id] = value;
}

/* ---- Values of a row ---- */

static bool has_several_rows(const Task *t) {
    return goes_across(t->plan) && t->plan->wide.width > 1;
}

Val rows_per_thread(const Task *t) {
    return has_several_rows(t) ? t->width : VAL(1);
}

Val declare_per_row(const Task *t, const char *type, const char *name, Val first) {
    Builder *b = t->l->b;
    const Val values =
        variable(b, type, name, &(Val){.immediate = t->plan->wide.width}, has_several_rows(t));
    if (has_several_rows(t))
        UNROLLED_FOR (b, i, t->plan->wide.width) assign(b, element(values, i), first);
    else
        initialise(b, first);
    return values;
}

Val of_row(const Task *t, Val values, Val i) {
    return has_several_rows(t) ? element(values, i) : values;
}

void write_reduced(Task *t, const RowPass *pass, const Node *reduction, Val values) {
    const Walk w = {t, &(RowPass){.roots = pass->roots}, t->plan->inner};
    IF (t->l->b, both(t->has_row, equal(t->member, 0)))
        write_chunk(&w, (InMemory){reduction, t->plan->is_split, t->span}, &t->row, values);
}

/* ---- The walk ---- */

typedef struct {
    Val begin, end; /* the team's chunks */
    Val count;      /* of a thread's, in a trip */
    Val stride;     /* of all the team's */
    Val whole;      /* where the whole chunks end, if there may be a tail */
} Range;

static Range range_of(const Walk *w) {
    const Task *t = w->t;
    Lowering *l = t->l;
    const Val each = goes_along(w) ? width_of(w) : VAL(1);
    if (w->outer) return (Range){VAL(0), quot(TRANSPOSED_SIDE * TRANSPOSED_SIDE, each), t->chunks};
    if (w->pass->combines) {
        const Temporary *partials = l->placement->nodes[w->pass->roots.items[0]->id].partials;
        return (Range){VAL(0), param(l, (KernelParam){PARAM_PARTS, .temporary = partials}),
                       t->chunks};
    }
    const Dim *ragged = ragged_dim(l->graph, w->pass->dims);
    if (ragged && ragged->lengths->rank)
        return (Range){VAL(0), let(l->b, "length", ragged_length(l, ragged, &t->row)), t->chunks};
    const Val all = let_once(l->b, "length", count_chunks_along(t, w->pass->dims, w->inner));
    if (!t->plan->is_split || is_known(t->span, 0))
        return (Range){VAL(0), all, w->pass->dims ? t->chunks : VAL(1)};
    const Val span = quot(t->plan->span, each);
    LET(l->b, begin,
        mul(cast(l->b, needs_64_bits(t, w->pass->dims) ? T_U64 : T_U32, t->span), span));
    LET(l->b, end, choose(l->b, less(add(begin, span), all), add(begin, span), all));
    return (Range){begin, end, t->chunks};
}

/* Sets `point`, and says whether the chunk is there. */
static Val find_chunk(const Walk *w, Val chunk, Point *point) {
    const Task *t = w->t;
    Builder *b = t->l->b;
    *point = t->row;
    if (!w->outer) {
        if (w->pass->combines) return VAL(1);
        locate_chunk(t, chunk, w->pass->dims, w->inner, point);
        return is_in_use(t, w->pass->dims, point);
    }
    const Val across = quot(TRANSPOSED_SIDE, t->width);
    const Dim *sides[] = {w->inner, w->outer};
    const Val places[] = {mul(rem(chunk, across), t->width), quot(chunk, across)};
    Val inside = VAL(1);
    for (int i = 0; i < COUNT(sides); i++) {
        Val *at = &point->at[sides[i]->index];
        *at = let(b, format(b->arena, "at_%s", sides[i]->name), add(*at, places[i]));
        inside = both(inside, less(*at, length_of(t->l, sides[i])));
    }
    return inside;
}

typedef void (*ChunkStep)(Walk *w, Nodes accesses, Val c, Val chunk, const Point *point);

/* Whether the few elements that a row may have left over come as one more chunk of a trip, so that
 * nvcc knows the others to be whole. */
static bool has_tail(const Walk *w) {
    return goes_along(w) && has_tailed_form(w->t->l->body->variant, w->t->plan);
}

static Val elements_from(const Walk *w, Val place) {
    return cast(w->t->l->b, T_U32, sub(length_of(w->t->l, w->inner), place));
}

static void for_each_chunk_and_tail(Walk *w, Range range, Val first, ChunkStep step,
                                    Nodes accesses) {
    const Task *t = w->t;
    Builder *b = t->l->b;
    const Val ahead = sub(range.whole, first);
    const Val owns_tail = both(
        less(range.whole, range.end),
        both(less(ahead, range.stride), equal(binary(C_BIT_AND, ahead, sub(t->team_size, 1)), 0)));
    UNROLLED_FOR (b, c, add(range.count, t->tails)) {
        LET(b, is_tail, equal(c, range.count));
        LET(b, chunk, choose(b, is_tail, range.whole, add(first, mul(c, t->team_size))));
        IF (b, choose(b, is_tail, owns_tail, less(chunk, range.whole))) {
            Point point;
            const Val exists = find_chunk(w, chunk, &point);
            w->left = let_typed(b, T_U32, "left",
                                choose(b, is_tail, elements_from(w, mul(chunk, t->width)),
                                       cast(b, T_U32, t->width)));
            IF (b, exists) step(w, accesses, c, chunk, &point);
        }
    }
}

static void for_each_chunk(Walk *w, Range range, Val first, ChunkStep step, Nodes accesses) {
    Builder *b = w->t->l->b;
    if (has_tail(w)) {
        for_each_chunk_and_tail(w, range, first, step, accesses);
        return;
    }
    UNROLLED_FOR (b, c, range.count) {
        LET(b, chunk, add(first, mul(c, w->t->team_size)));
        IF (b, is_known(c, 0) || w->outer ? VAL(1) : less(chunk, range.end)) {
            Point point;
            IF (b, find_chunk(w, chunk, &point)) {
                if (w->outer && ends_within_chunk(w->t, w->inner))
                    w->left = let(b, "left", elements_from(w, point.at[w->inner->index]));
                step(w, accesses, c, chunk, &point);
            }
        }
    }
}

static void hold_chunk(Walk *w, Nodes accesses, Val c, Val chunk, const Point *point) {
    EACH (access, accesses)
        FOR_NODE (w->t->l->b, access)
            fetch_chunk(w, (InMemory){access, w->pass->combines, chunk}, point,
                        element(w->t->held[access->id], c));
}

static void use_chunk(Walk *w, Nodes accesses, Val c, Val chunk, const Point *point) {
    Builder *b = w->t->l->b;
    (void)chunk;
    EACH (access, accesses) {
        if (is_streamed(w->pass, access))
            w->fetched[access->id] = element(w->t->held[access->id], c);
        else
            FOR_NODE (b, access) fetch_when_used(w, access, point);
    }
    EACH (store, w->stores) {
        if (!has_wide_chunks(w)) continue;
        w->fetched[store->id] = ARRAY(b, kind_type(store->args[0]->kind),
                                      name_of(w, store, "values"), w->t->plan->wide.width);
        initialise(b, list(b, 0));
    }
    UNROLLED_FOR (b, i, width_of(w)) {
        const Point own = further(w, *point, w->i = i);
        IF (b, is_in_row(w, i)) w->visit(w, &own);
    }
    EACH (store, w->stores)
        FOR_NODE (b, store) write_chunk(w, (InMemory){store}, point, w->fetched[store->id]);
}

/* The reads of a pass, by how often they are fetched. */
typedef struct {
    Nodes once, per_chunk; /* for each row, and for each chunk, with the next two */
    Nodes fresh, kept;     /* for each trip, or only if there are several */
} Reads;

static Reads sort_reads(const Walk *w) {
    Task *t = w->t;
    Arena *arena = t->l->b->arena;
    Reads reads = {0};
    EACH (access, w->reads) {
        const RowPass *holder = t->holder[access->id];
        const bool is_kept = holder && holder->dims == w->pass->dims && !w->outer;
        Nodes *often = is_streamed(w->pass, access) || (access->dims & w->pass->dims)
                           ? &reads.per_chunk
                           : &reads.once;
        PUSH(arena, *often, access);
        if (!is_streamed(w->pass, access)) continue;
        Nodes *ahead = is_kept ? &reads.kept : &reads.fresh;
        PUSH(arena, *ahead, access);
        if (is_kept) continue;
        t->held[access->id] = declare_chunks(
            w, access,
            max_int(max_int(t->plan->wide.count, has_tail(w) ? t->plan->tailed.count + 1 : 0),
                    has_narrow_form(t->l->body->variant, t->plan) ? t->plan->narrow.count : 0));
        t->holder[access->id] = w->pass;
    }
    return reads;
}

static void make_trip(Walk *w, Reads reads, Range range, Val first) {
    Builder *b = w->t->l->b;
    if (reads.kept.count)
        IF (b, greater(range.end, range.stride)) {
            comment(b, "A row that takes one trip is still in registers.");
            for_each_chunk(w, range, first, hold_chunk, reads.kept);
        }
    if (reads.fresh.count) for_each_chunk(w, range, first, hold_chunk, reads.fresh);
    if (w->start_trip) w->start_trip(w);
    for_each_chunk(w, range, first, use_chunk, reads.per_chunk);
    if (w->end_trip) w->end_trip(w);
}

/* Once for the row, so that no chunk waits for its index. */
static const Val *load_row_indices(const Walk *w) {
    Lowering *l = w->t->l;
    Nodes accesses = {0};
    EACH (read, w->reads) PUSH(l->b->arena, accesses, read);
    EACH (store, w->stores) PUSH(l->b->arena, accesses, store);
    return load_indices(l, accesses, &w->t->row,
                        w->pass->dims | (has_wide_chunks(w) ? dim_bit(w->inner) : 0));
}

void walk_chunks(Walk *w) {
    Task *t = w->t;
    Builder *b = t->l->b;
    const Reads reads = sort_reads(w);
    Range range = range_of(w);
    range.stride = let_once(b, "stride", mul(t->team_size, range.count));
    if (has_tail(w))
        range.whole = let_once(
            b, "whole",
            choose(b, t->tails,
                   apply(b, P_evt_min, range.end, quot(length_of(t->l, w->inner), t->width)),
                   range.end));
    w->fetched = per_node(t->l);
    IF (b, t->has_row) {
        t->row.loaded = load_row_indices(w);
        EACH (access, reads.once)
            FOR_NODE (b, access) fetch_when_used(w, access, &t->row);
        if (w->start_row) w->start_row(w);
        if (!w->pass->dims && !w->pass->combines)
            IF (b, equal(t->member, 0)) make_trip(w, reads, range, VAL(0));
        else
            FOR_STEP (b, first, add(range.begin, t->member), range.end, range.stride, UNROLL_NEVER)
                make_trip(w, reads, range, first);
    }
    t->row.loaded = NULL;
}
