/* 2:4 sparse FP8 matrices, in torchao's SPARSE_2D_DATA_2D_METADATA format.
 *
 * A dense matrix is bytes of e4m3 or e5m2, which pack alike. Its columns are a multiple of 4, and
 * its rows lie `stride` bytes apart, where 0 means `columns`. Both zeros count as zero. */
#ifndef EVT_SPARSE_H
#define EVT_SPARSE_H

#include "evt.h"

enum {
    EVT_SPARSE_GROUP = 4,       /* columns, of which two are kept */
    EVT_SPARSE_ROW_UNIT = 16,   /* a row of data is padded to a multiple of this many bytes */
    EVT_SPARSE_SLAB = 128,      /* the columns that one slab of metadata describes */
    EVT_SPARSE_SLAB_BYTES = 16, /* of one row in a slab */
    EVT_SPARSE_SLAB_ROWS = 64,  /* a slab is padded to a multiple of this many rows */
};

/* The shapes of the two byte arrays, padding included. The metadata lies in memory slab by slab,
 * so it cannot be sliced by rows. */
typedef struct {
    int64_t data_rows, data_columns, meta_rows, meta_columns;
    size_t data_bytes, meta_bytes;
} evt_sparse_sizes;

EVT_API evt_status evt_sparse_measure(evt_sparse_sizes *sizes, int64_t rows, int64_t columns);

/* Fills both arrays, padding included. The first group with more than two non-zeros is refused by
 * row and group, before anything is written. */
EVT_API evt_status evt_sparse_pack(void *data, void *meta, const void *dense, int64_t rows,
                                   int64_t columns, int64_t stride);

EVT_API evt_status evt_sparse_unpack(void *dense, const void *data, const void *meta, int64_t rows,
                                     int64_t columns, int64_t stride);

/* The same on device memory, queued on `stream`. Packing first allocates a word and waits for its
 * check of the groups, so a CUDA graph cannot capture it. */
#ifndef CUDA_API_PER_THREAD_DEFAULT_STREAM
EVT_API evt_status evt_sparse_pack_device(void *data, void *meta, const void *dense, int64_t rows,
                                          int64_t columns, int64_t stride, evt_stream stream);

EVT_API evt_status evt_sparse_unpack_device(void *dense, const void *data, const void *meta,
                                            int64_t rows, int64_t columns, int64_t stride,
                                            evt_stream stream);
#else
EVT_PER_THREAD_FUNCTION(evt_sparse_pack_device,
                        (void *data, void *meta, const void *dense, int64_t rows, int64_t columns,
                         int64_t stride, evt_stream stream),
                        (data, meta, dense, rows, columns, stride, EVT_PER_THREAD(stream)))

EVT_PER_THREAD_FUNCTION(evt_sparse_unpack_device,
                        (void *dense, const void *data, const void *meta, int64_t rows,
                         int64_t columns, int64_t stride, evt_stream stream),
                        (dense, data, meta, rows, columns, stride, EVT_PER_THREAD(stream)))
#endif

#endif
