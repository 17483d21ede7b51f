/* Packs and unpacks 2:4 sparse matrices in host memory. */
#include "host/packing.h"

#include "evt/launch.h"
#include "host/allocations.h"
#include "host/error.h"

#include <inttypes.h>

#define REFUSE(format, ...) evt_fail(EVT_BAD_ARGUMENT, "%s: " format, who, __VA_ARGS__)

/* ---- Arguments ---- */

static evt_status measure(const char *who, evt_sparse_sizes *sizes, int64_t rows, int64_t columns) {
    if (rows < 0 || rows > INT32_MAX || columns < 0 || columns > INT32_MAX)
        return REFUSE("the matrix is %" PRId64 " by %" PRId64 "; a size must be from 0 to 2^31 - 1",
                      rows, columns);
    if (columns % EVT_SPARSE_GROUP)
        return REFUSE("the matrix has %" PRId64 " columns, which is not a multiple of %d", columns,
                      EVT_SPARSE_GROUP);
    sizes->data_rows = rows;
    sizes->data_columns = evt_ceil_div(columns / 2, EVT_SPARSE_ROW_UNIT) * EVT_SPARSE_ROW_UNIT;
    sizes->meta_rows = evt_ceil_div(rows, EVT_SPARSE_SLAB_ROWS) * EVT_SPARSE_SLAB_ROWS;
    sizes->meta_columns = evt_ceil_div(columns, EVT_SPARSE_SLAB) * EVT_SPARSE_SLAB_BYTES;
    sizes->data_bytes = (size_t)(sizes->data_rows * sizes->data_columns);
    sizes->meta_bytes = (size_t)(sizes->meta_rows * sizes->meta_columns);
    return EVT_OK;
}

evt_status evt_sparse_measure(evt_sparse_sizes *sizes, int64_t rows, int64_t columns) {
    if (!sizes) return evt_fail(EVT_BAD_ARGUMENT, "%s: sizes is NULL", __func__);
    return measure(__func__, sizes, rows, columns);
}

typedef struct {
    const char *name;
    const void *start;
    size_t bytes;
} Stretch;

static bool overlap(const Stretch *a, const Stretch *b) {
    const uintptr_t first = (uintptr_t)a->start, second = (uintptr_t)b->start;
    return first < second + b->bytes && second < first + a->bytes;
}

static evt_status check_memory(const char *who, const evt_packing *p) {
    const size_t dense_bytes = (size_t)((p->rows - 1) * p->stride + EVT_SPARSE_GROUP * p->groups);
    const Stretch arrays[] = {{"dense", p->dense, dense_bytes},
                              {"data", p->data, p->sizes.data_bytes},
                              {"meta", p->meta, p->sizes.meta_bytes}};
    for (const Stretch *a = arrays; a < arrays + sizeof arrays / sizeof *arrays; a++) {
        if (!a->start) return REFUSE("%s is NULL, but the matrix is not empty", a->name);
        EVT_TRY(evt_check_allocation(who, a->name, a->start, a->bytes));
        for (const Stretch *b = arrays; b < a; b++)
            if (overlap(a, b)) return REFUSE("%s overlaps %s", a->name, b->name);
    }
    return EVT_OK;
}

evt_status evt_describe_packing(const char *who, evt_packing *packing, const void *dense,
                                const void *data, const void *meta, int64_t rows, int64_t columns,
                                int64_t stride) {
    *packing =
        (evt_packing){(uint8_t *)dense,           (uint8_t *)data,          (uint8_t *)meta, rows,
                      columns / EVT_SPARSE_GROUP, stride ? stride : columns};
    EVT_TRY(measure(who, &packing->sizes, rows, columns));
    if (packing->sizes.data_bytes == 0) return EVT_OK;
    if (packing->stride < columns)
        return REFUSE("the stride is %" PRId64 ", which is less than the %" PRId64 " columns",
                      stride, columns);
    if (packing->stride > INT64_MAX / 2 / rows)
        return REFUSE("a stride of %" PRId64 " reaches beyond any memory", stride);
    return check_memory(who, packing);
}

/* ---- Groups ---- */

evt_status evt_refuse_group(const char *who, const evt_packing *packing, int64_t number) {
    const int64_t group = number % packing->groups, column = EVT_SPARSE_GROUP * group;
    return REFUSE("row %" PRId64 ", group %" PRId64 " (columns %" PRId64 " to %" PRId64
                  ") has more than two non-zeros, so it is not 2:4 sparse",
                  number / packing->groups, group, column, column + EVT_SPARSE_GROUP - 1);
}

evt_status evt_check_groups(const char *who, const evt_packing *packing) {
    for (int64_t row = 0; row < packing->rows && packing->groups; row++)
        for (int64_t group = 0; group < packing->groups; group++)
            if (evt_group_is_crowded(packing, row, group))
                return evt_refuse_group(who, packing, row * packing->groups + group);
    return EVT_OK;
}

evt_status evt_sparse_pack(void *data, void *meta, const void *dense, int64_t rows, int64_t columns,
                           int64_t stride) {
    evt_packing packing;
    EVT_TRY(evt_describe_packing(__func__, &packing, dense, data, meta, rows, columns, stride));
    EVT_TRY(evt_check_groups(__func__, &packing));
    for (int64_t row = 0; row < packing.sizes.meta_rows && columns; row++)
        for (int64_t column = 0; column < packing.sizes.meta_columns; column++)
            evt_pack_two_groups(&packing, row, column);
    return EVT_OK;
}

evt_status evt_sparse_unpack(void *dense, const void *data, const void *meta, int64_t rows,
                             int64_t columns, int64_t stride) {
    evt_packing packing;
    EVT_TRY(evt_describe_packing(__func__, &packing, dense, data, meta, rows, columns, stride));
    for (int64_t row = 0; row < rows && columns; row++)
        for (int64_t group = 0; group < packing.groups; group++)
            evt_unpack_group(&packing, row, group);
    return EVT_OK;
}
