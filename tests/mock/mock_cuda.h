/* A mock of the CUDA calls behind a launch, for machines with several GPUs of several models. It
 * enforces the rules that a real one does, and records what it was asked. Its driver is the oldest
 * that serves, that of CUDA 12.0. */
#ifndef TESTS_MOCK_CUDA_H
#define TESTS_MOCK_CUDA_H

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    MOCK_H100,
    MOCK_H100_PCIE,
    MOCK_A100,
    MOCK_T4,
    MOCK_RTX_3090,
    MOCK_RTX_4090,
    MOCK_RTX_5090,
    MOCK_GPU_COUNT
};

struct CUctx_st {
    int device, multiprocessors;
    unsigned long long id;
    bool is_destroyed;
};

struct CUstream_st {
    int device;
    CUcontext context; /* NULL for the device's primary one */
    bool capturing, capture_spoiled;
};

/* Stands in for a kernel's code: its address is the entry. */
typedef struct {
    atomic_int shared_limit[MOCK_GPU_COUNT];
    int most_threads[MOCK_GPU_COUNT]; /* in the code that each GPU gets; 0 if it gets none */
} MockKernel;

/* What cuTensorMapEncodeTiled leaves in a map. */
typedef struct {
    const void *address;
    uint64_t sizes[5], strides[4];
    uint32_t rank, box[5];
    CUtensorMapDataType type;
    CUtensorMapSwizzle swizzle;
} MockMap;

/* This thread's doings. */
typedef struct {
    CUcontext context, pushed_over; /* NULL at first, and then the device is 0 */
    int launches, occupancy_queries, device_queries, kernel_queries, set_device_calls,
        readdressed_maps;
    int blocks, cluster_blocks; /* of the last launch; no cluster attribute gives 0 */
    cudaStream_t stream;
} MockThread;

extern _Thread_local MockThread mock;

#endif
