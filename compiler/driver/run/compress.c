#include "driver/run/compress.h"

#include "host/packing.h"

/* With no example to follow, the rows lie evenly spaced and in the format's order. */
static evt_packing dense_form(const Array *dense, const Point *sizes) {
    const int64_t rows = dense->bytes ? (int64_t)point_count(array_rows(dense), sizes) : 0;
    return (evt_packing){.dense = dense->data,
                         .rows = rows,
                         .groups = (int64_t)dense->row_bytes / EVT_SPARSE_GROUP,
                         .stride = rows ? (int64_t)dense->bytes / rows : 0};
}

Exit check_sparsity(const Array *dense, const Point *sizes, const char *origin) {
    const evt_packing packing = dense_form(dense, sizes);
    if (evt_check_groups(origin, &packing) == EVT_OK) return EXIT_OK;
    return FAIL("%s; `evtc pack --prune` and `evtc unpack` make a file that is", evt_last_error());
}

/* The tensor may ask for more alignment than the format gives. */
static Array pad_rows(Arena *arena, const Array *dense, const evt_packing *packing) {
    const Tensor *tensor = dense->tensor;
    const int64_t width = packing->sizes.data_columns, pitch = round_up(width, tensor->align);
    Array data = {tensor, .row_bytes = width, .bytes = packing->rows * pitch};
    data.data = memset(NEW(arena, uint8_t, data.bytes), POISON, data.bytes);
    for (int64_t row = 0; row < packing->rows; row++)
        memcpy(data.data + row * pitch, packing->data + row * width, width);
    for (int i = 0; i < tensor->rank && packing->rows; i++)
        data.strides[i] =
            i == place_at_depth(tensor, 0) ? 1 : dense->strides[i] / packing->stride * pitch;
    return data;
}

Exit compress(Arena *arena, const Array *dense, const Point *sizes, Compressed *compressed) {
    evt_packing p = dense_form(dense, sizes);
    const int64_t columns = (int64_t)dense->row_bytes;
    if (evt_sparse_measure(&p.sizes, p.rows, columns) != EVT_OK)
        return FAIL("%s", evt_last_error());
    p.data = NEW(arena, uint8_t, p.sizes.data_bytes);
    p.meta = NEW(arena, uint8_t, p.sizes.meta_bytes);
    if (evt_sparse_pack(p.data, p.meta, p.dense, p.rows, columns, p.stride) != EVT_OK)
        return FAIL("%s", evt_last_error());
    *compressed = (Compressed){pad_rows(arena, dense, &p), p.meta, p.sizes.meta_bytes};
    return EXIT_OK;
}
