/* A persistent grid fills the SMs of its stream's context, wherever the kernel ran before. */
#include <cuda.h>
#include <evt_kernel.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((int)(call), #call)

/* So that the program starts on a machine with no driver. */
#define DRIVER(name, ...) check(((decltype(&name))look_up(#name))(__VA_ARGS__), #name)

static void check(int error, const char *call) {
    if (!error) return;
    printf("CUDA error %d in %s. %s\n", error, call, evt_last_error());
    exit(1);
}

static void *look_up(const char *name) {
    void *address = NULL;
    CHECK(cudaGetDriverEntryPointByVersion(name, &address, CUDART_VERSION, cudaEnableDefault));
    check(!address, name);
    return address;
}

typedef struct {
    int *blocks;
} Params;

enum { THREADS = 128, CLUSTER_BLOCKS = 2, SHARED_BYTES = 200 << 10, ITEMS = 10000 };

EVT_KERNEL(roaming, THREADS, Params, p) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *p.blocks = gridDim.x;
}

EVT_KERNEL(staying, THREADS, Params, p) {
    if (blockIdx.x == 0 && threadIdx.x == 1) *p.blocks = gridDim.x;
}

static Params params;

static int grid_of(void (*entry)(void), cudaStream_t stream) {
    const evt_kernel kernel = {"k", __FILE__, entry, THREADS, CLUSTER_BLOCKS, SHARED_BYTES};
    int blocks = 0;
    CHECK(evt_launch(&kernel, &params, ITEMS, NULL, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&blocks, params.blocks, sizeof blocks, cudaMemcpyDeviceToHost));
    return blocks;
}

typedef struct {
    CUgreenCtx green;
    CUcontext context;
    CUstream stream;
} Partition;

static Partition make_partition(unsigned sms) {
    CUdevice device;
    CUdevResource all = {}, some = {}, rest = {};
    CUdevResourceDesc description;
    Partition made;
    unsigned groups = 1;
    DRIVER(cuDeviceGet, &device, 0);
    DRIVER(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(cuDevSmResourceSplitByCount, &some, &groups, &all, &rest, 0, sms);
    DRIVER(cuDevResourceGenerateDesc, &description, &some, 1);
    DRIVER(cuGreenCtxCreate, &made.green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER(cuCtxFromGreenCtx, &made.context, made.green);
    DRIVER(cuGreenCtxStreamCreate, &made.stream, made.green, CU_STREAM_NON_BLOCKING, 0);
    return made;
}

int main(void) {
    cudaStream_t wide;
    CUcontext left;
    CHECK(cudaMalloc(&params.blocks, sizeof *params.blocks));
    CHECK(cudaStreamCreateWithFlags(&wide, cudaStreamNonBlocking));
    printf("whole %d\n", grid_of(EVT_ENTRY(staying), wide));

    const Partition small = make_partition(16);
    DRIVER(cuCtxPushCurrent, small.context);
    printf("small_context %d\n", grid_of(EVT_ENTRY(roaming), NULL));
    DRIVER(cuCtxPopCurrent, &left);
    printf("whole_afterwards %d\n", grid_of(EVT_ENTRY(roaming), NULL));
    printf("whole_stream_afterwards %d\n", grid_of(EVT_ENTRY(roaming), wide));
    printf("small_stream_afterwards %d\n", grid_of(EVT_ENTRY(staying), small.stream));

    CHECK(cudaStreamDestroy(small.stream));
    DRIVER(cuGreenCtxDestroy, small.green);
    printf("larger_in_its_place %d\n", grid_of(EVT_ENTRY(roaming), make_partition(64).stream));
}
