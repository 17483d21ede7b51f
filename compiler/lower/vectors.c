/* Inputs along one axis. Every thread needs a quarter of a tile's columns, which is too many
 * registers, so the warpgroup loads the vector once and keeps it in shared memory. */
#include "lower/dtypes.h"
#include "lower/epilogue.h"

static Val loads_per_thread(const Lowering *l, const Vector *vector) {
    return plain(quot(add(l->named.tile[vector->axis], GROUP_THREADS - 1), GROUP_THREADS));
}

Val locate_vector(const Lowering *l, const Vector *vector, Val group) {
    return let(l->b, vector->values->name, part_of(l, vector->values, group));
}

/* The values stay as they are stored: converting one would wait for its load. */
Val *load_vectors(Lowering *l, Val tile, Val thread) {
    Builder *b = l->b;
    Val *loaded = per_node(l);
    EACH (vector, l->plan->epilogue.vectors) {
        const Node *load = vector->load;
        const char *type = storage_type(held_as(load));
        FOR_NODE (b, load)
            loaded[load->id] =
                ARRAY(b, type, view_name(b->arena, load), loads_per_thread(l, vector));
        initialise(b, list(b, 0));
        UNROLLED_FOR (b, i, loads_per_thread(l, vector)) {
            Offset offset = {0};
            offset.at[vector->axis] = let(b, "at", add(mul(GROUP_THREADS, i), thread));
            const Point point = point_in_tile(l, tile, offset);
            IF (b, is_inside(l, &point, load->dims))
                assign(b, element(loaded[load->id], i),
                       load_global(b, type, address_at(l, load, &point)));
        }
    }
    return loaded;
}

/* Barrier 0 is the whole block's. */
static void sync_group(const Lowering *l, Val group, const char *reason) {
    DO(l->b, P_sync_threads, add(1, group), GROUP_THREADS);
    because(l->b, reason);
}

void share_vectors(const Lowering *l, const Val *loaded, Val group, Val thread) {
    Builder *b = l->b;
    if (!l->plan->epilogue.vectors.count) return;
    comment(b, "Share the vectors, once the warpgroup has finished with the last tile's.");
    if (l->plan->target->producers) /* or else the main loop has just had a barrier */
        sync_group(l, group, "a slower warp may still be reading the last tile's vectors");
    EACH (vector, l->plan->epilogue.vectors) {
        const Val values = locate_vector(l, vector, group);
        UNROLLED_FOR (b, i, loads_per_thread(l, vector)) {
            LET(b, at, add(mul(GROUP_THREADS, i), thread));
            IF (b, !divides(GROUP_THREADS, l->named.tile[vector->axis])
                       ? less(at, l->named.tile[vector->axis])
                       : VAL(1))
                store_shared(b, word_type(vector->load->kind),
                             add(values, mul(kind_bytes(vector->load->kind), at)),
                             decode(b, held_as(vector->load), vector->load->kind,
                                    element(loaded[vector->load->id], i)));
        }
    }
    sync_group(l, group, "each thread reads parts of the vectors that others have written");
}

Val read_vector(const Lowering *l, const Vector *vector, Val values, Offset offset) {
    return load_shared(l->b, word_type(vector->load->kind),
                       add(values, mul(kind_bytes(vector->load->kind), offset.at[vector->axis])));
}
