/* Inputs along one axis. Every thread needs a quarter of a tile's columns, which is too many
 * registers, so the warpgroup loads the vector once and keeps it in shared memory. */
#include "lower/lowering.h"

enum { VALUE_BYTES = 4 };

static int loads_per_thread(const Vector *vector) {
    return (int)ceil_div(vector->length, GROUP_THREADS);
}

static evt_dtype shared_dtype(const Vector *vector) {
    return vector->load->kind == KIND_FLOAT ? EVT_F32 : EVT_I32;
}

Val locate_vector(const Lowering *l, const Vector *vector, Val group) {
    return let(l->b, vector->values->name, part_of(l, vector->values, group));
}

/* The values stay as they are stored: converting one would wait for its load. */
Val *load_vectors(const Lowering *l, Corner part, Val thread) {
    Builder *b = l->b;
    Val *loaded = NEW(b->arena, Val, (size_t)l->graph->tensors.count);
    EACH (vector, l->plan->vectors) {
        const Tensor *tensor = vector->load->tensor;
        const Val data = param(l, l->tensors[tensor->index].data);
        const Val stored =
            ARRAY(b, storage_type(tensor->dtype), tensor->name, loads_per_thread(vector));
        initialise(b, list(b, 0));
        UNROLLED_FOR (b, i, loads_per_thread(vector)) {
            LET(b, at, add(add(part.at[vector->axis], mul(GROUP_THREADS, i)), thread));
            IF (b, less(at, size_along(l, vector->axis)))
                assign(b, element(stored, i), load_global(b, tensor->dtype, add(data, at)));
        }
        loaded[tensor->index] = stored;
    }
    return loaded;
}

/* Barrier 0 is the whole block's. */
static void sync_group(const Lowering *l, Val group) {
    DO(l->b, "sync_threads", add(1, group), GROUP_THREADS);
}

void share_vectors(const Lowering *l, const Val *loaded, Val group, Val thread) {
    Builder *b = l->b;
    if (!l->plan->vectors.count) return;
    comment(b, "Share the vectors, once the warpgroup has finished with the last tile's.");
    sync_group(l, group);
    EACH (vector, l->plan->vectors) {
        const Tensor *tensor = vector->load->tensor;
        const Val values = locate_vector(l, vector, group);
        const Val length =
            vector->axis == AXIS_COLS ? l->tile[AXIS_COLS] : mul(SLAB_ROWS, l->slabs);
        UNROLLED_FOR (b, i, loads_per_thread(vector)) {
            LET(b, at, add(mul(GROUP_THREADS, i), thread));
            IF (b, vector->length % GROUP_THREADS ? less(at, length) : VAL(1))
                store_shared(b, shared_dtype(vector), add(values, mul(VALUE_BYTES, at)),
                             decode(b, tensor->dtype, element(loaded[tensor->index], i)));
        }
    }
    sync_group(l, group);
}

Val read_vector(const Lowering *l, const Vector *vector, Val values, Corner offset) {
    return load_shared(l->b, shared_dtype(vector),
                       add(values, mul(VALUE_BYTES, offset.at[vector->axis])));
}
