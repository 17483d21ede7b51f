#include "driver/range.h"

#include "driver/run/report.h"

#include <math.h>

/* A value just past the largest still rounds to it. Halving shows that without saturating. */
static bool fits(evt_dtype dtype, Number value) {
    const double most = evt_dtype_describe(dtype)->most;
    if (dtype_kind(dtype) != KIND_FLOAT) return dtype_round(dtype, value) == value;
    if (isinf(value)) return dtype != EVT_E4M3;
    return !(fabsl(value) > most) || 2 * dtype_round(dtype, fabsl(value) / 2) <= most;
}

const char *range_problem(Arena *arena, evt_dtype dtype, Number value) {
    if (fits(dtype, value)) return NULL;
    const char *name = dtype_name(dtype);
    if (dtype == EVT_BOOL) return format(arena, "not a value of %s, which is 0 or 1", name);
    if (dtype_kind(dtype) == KIND_FLOAT)
        return format(arena, "outside the range of %s, whose largest value is %.8g", name,
                      evt_dtype_describe(dtype)->most);
    return format(arena, "not a value of %s, which holds whole numbers from %.0Lf to %.0Lf", name,
                  dtype_round(dtype, -INFINITY), dtype_round(dtype, INFINITY));
}

static const char *index_text(Arena *arena, const Npy *npy, int64_t place) {
    int64_t index[EVT_MAX_RANK];
    for (int i = 0; i < npy->rank; i++) {
        const int dim = npy->fortran_order ? i : npy->rank - 1 - i;
        index[dim] = place % npy->shape[dim];
        place /= npy->shape[dim];
    }
    return npy->rank ? format(arena, " at [%s]", integers_text(arena, index, npy->rank)) : "";
}

Exit check_range(Arena *arena, const Npy *npy, evt_dtype dtype, const char *origin) {
    uint64_t count = 1;
    for (int i = 0; i < npy->rank; i++) count *= npy->shape[i];
    for (int64_t place = 0; place < (int64_t)count; place++) {
        const Number value = npy_element(npy, place);
        if (fits(dtype, value)) continue;
        return FAIL("%s has %s%s: that is %s", origin, number_text(arena, value),
                    index_text(arena, npy, place), range_problem(arena, dtype, value));
    }
    return EXIT_OK;
}
