/* Packs and unpacks 2:4 sparse matrices in device memory, on any GPU from sm_80 on. It is the only
 * file of the runtime that needs nvcc. */
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM /* these are the real functions */

#include "evt/launch.h"
#include "evt_sparse.h"

#include <cuda_runtime_api.h>

extern "C" {
#include "gpu/cuda_status.h"
#include "host/packing.h"
}

enum { THREADS = 256, MOST_BLOCKS = 1 << 16 };

typedef unsigned long long GroupNumber; /* as atomicMin takes it */
static const GroupNumber NO_GROUP = ~0ull;

/* Shares the numbers below `count` among the grid's threads. */
#define FOR_MY_SHARE(i, count) \
    for (int64_t i = blockIdx.x * THREADS + threadIdx.x; i < (count); i += gridDim.x * THREADS)

static __global__ void find_crowded_group(evt_packing p, GroupNumber *first) {
    FOR_MY_SHARE (i, p.rows * p.groups) {
        if (!evt_group_is_crowded(&p, i / p.groups, i % p.groups)) continue;
        atomicMin(first, (GroupNumber)i);
        return;
    }
}

static __global__ void pack(evt_packing p) {
    const int64_t columns = p.sizes.meta_columns;
    FOR_MY_SHARE (i, p.sizes.meta_rows * columns) evt_pack_two_groups(&p, i / columns, i % columns);
}

static __global__ void unpack(evt_packing p) {
    FOR_MY_SHARE (i, p.rows * p.groups) evt_unpack_group(&p, i / p.groups, i % p.groups);
}

/* Unlike <<< >>>, this returns the launch's own error, and never one left by an earlier call. */
static evt_status launch(const char *who, const void *kernel, void **arguments, int64_t count,
                         evt_stream stream) {
    const int64_t blocks = evt_ceil_div(count, THREADS);
    return EVT_CUDA(who, cudaLaunchKernel, kernel,
                    dim3(blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS), dim3(THREADS), arguments, 0,
                    stream);
}

static evt_status check_groups(const char *who, evt_packing *p, GroupNumber *found,
                               evt_stream stream) {
    GroupNumber first = NO_GROUP;
    void *arguments[] = {p, &found};
    EVT_TRY(EVT_CUDA(who, cudaMemsetAsync, found, 0xff, sizeof first, stream));
    EVT_TRY(launch(who, (const void *)find_crowded_group, arguments, p->rows * p->groups, stream));
    EVT_TRY(EVT_CUDA(who, cudaMemcpyAsync, &first, found, sizeof first, cudaMemcpyDeviceToHost,
                     stream));
    EVT_TRY(EVT_CUDA(who, cudaStreamSynchronize, stream));
    return first == NO_GROUP ? EVT_OK : evt_refuse_group(who, p, (int64_t)first);
}

evt_status evt_sparse_pack_device(void *data, void *meta, const void *dense, int64_t rows,
                                  int64_t columns, int64_t stride, evt_stream stream) {
    evt_packing p;
    EVT_TRY(evt_describe_packing(__func__, &p, dense, data, meta, rows, columns, stride));
    if (p.sizes.data_bytes == 0) return EVT_OK;
    void *found;
    EVT_TRY(EVT_CUDA(__func__, cudaMalloc, &found, sizeof(GroupNumber)));
    const evt_status checked = check_groups(__func__, &p, (GroupNumber *)found, stream);
    (void)cudaFree(found);
    EVT_TRY(checked);
    void *arguments[] = {&p};
    return launch(__func__, (const void *)pack, arguments, (int64_t)p.sizes.meta_bytes, stream);
}

evt_status evt_sparse_unpack_device(void *dense, const void *data, const void *meta, int64_t rows,
                                    int64_t columns, int64_t stride, evt_stream stream) {
    evt_packing p;
    EVT_TRY(evt_describe_packing(__func__, &p, dense, data, meta, rows, columns, stride));
    if (p.sizes.data_bytes == 0) return EVT_OK;
    void *arguments[] = {&p};
    return launch(__func__, (const void *)unpack, arguments, p.rows * p.groups, stream);
}
