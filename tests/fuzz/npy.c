/* Any file is read as an array or refused. What is read survives being written and read again. */
#include "driver/npy.h"
#include "fuzzer.h"

#include <math.h>

/* An array of more rows could be too large for memory once they are padded, even with no data. */
enum { MOST_ROWS = 1 << 16 };

static bool is_small(const Npy *npy) {
    double rows = 1;
    for (int i = 0; i < npy->rank; i++) rows *= fmax((double)npy->shape[i], 1);
    return rows <= MOST_ROWS;
}

/* The file's length chooses the tensor that it is read into. */
static void load_and_save(Arena *arena, const Npy *npy, size_t choice) {
    Tensor tensor = {.dtype = choice % EVT_DTYPE_COUNT,
                     .layout = choice % 2 ? EVT_COL_MAJOR : EVT_ROW_MAJOR,
                     .rank = npy->rank,
                     .align = 1 << choice % 3};
    Point sizes = {0};
    for (int i = 0; i < npy->rank; i++) {
        tensor.dims[i] = MAKE(arena, Dim, .index = i);
        sizes.along[i] = npy->shape[i];
    }
    const Array array = array_new(arena, &tensor, &sizes);
    npy_load(npy, &array, &sizes);
    if (!npy_equals(npy, &array, &sizes)) BUG("the array differs from its file");

    const Text saved = npy_encode(arena, &array, &sizes);
    Npy again;
    const char *problem = npy_parse(arena, saved.bytes, saved.length, &again);
    if (problem) BUG("the saved file %s", problem);
    if (!same(npy_shape_text(arena, &again), npy_shape_text(arena, npy))) BUG("the shape changed");
    const int64_t count = (int64_t)point_count(tensor_dims(&tensor), &sizes);
    for (int64_t i = 0; i < count; i++) {
        uint8_t element[sizeof(int64_t)];
        encode_given(tensor.dtype, npy_in_c_order(npy, i), element);
        const double wanted = evt_dtype_decode(tensor.dtype, element);
        const double found = npy_element(&again, i);
        if (found != wanted && !(isnan(found) && isnan(wanted))) BUG("%g became %g", wanted, found);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    Arena arena = {0};
    Npy npy;
    if (!npy_parse(&arena, (const char *)bytes, length, &npy) && is_small(&npy))
        load_and_save(&arena, &npy, length);
    arena_free(&arena);
    return 0;
}
