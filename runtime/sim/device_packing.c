/* The simulator's device memory is the host's, and so is its packer. */
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM /* these are the real functions */

#include "evt_sparse.h"

evt_status evt_sparse_pack_device(void *data, void *meta, const void *dense, int64_t rows,
                                  int64_t columns, int64_t stride, evt_stream stream) {
    (void)stream;
    return evt_sparse_pack(data, meta, dense, rows, columns, stride);
}

evt_status evt_sparse_unpack_device(void *dense, const void *data, const void *meta, int64_t rows,
                                    int64_t columns, int64_t stride, evt_stream stream) {
    (void)stream;
    return evt_sparse_unpack(dense, data, meta, rows, columns, stride);
}
