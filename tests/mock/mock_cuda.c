/* The parameters have the names that CUDA's headers give them. */
#include "mock_cuda.h"

#include <string.h>

enum { DEFAULT_SHARED_LIMIT = 48 << 10 };

enum { RESERVED_SHARED = 1 << 10, THREADS_PER_SM = 1536 };

enum { DRIVER_VERSION = 12000 };

static struct {
    int sm, shared_kb;
    struct CUctx_st primary;
} gpus[MOCK_GPU_COUNT] = {
    {90, 228, {MOCK_H100, 132, 1}},      {90, 228, {MOCK_H100_PCIE, 114, 2}},
    {80, 164, {MOCK_A100, 108, 3}},      {75, 64, {MOCK_T4, 40, 4}},
    {86, 100, {MOCK_RTX_3090, 82, 5}},   {89, 100, {MOCK_RTX_4090, 128, 6}},
    {120, 100, {MOCK_RTX_5090, 170, 7}},
};

_Thread_local MockThread mock;

static int current_device(void) {
    return mock.context ? mock.context->device : 0;
}

cudaError_t cudaGetDevice(int *device) {
    mock.device_queries++;
    *device = current_device();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    mock.context = &gpus[device].primary;
    mock.set_device_calls++;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    switch (attr) {
    case cudaDevAttrComputeCapabilityMajor: *value = gpus[device].sm / 10; return cudaSuccess;
    case cudaDevAttrComputeCapabilityMinor: *value = gpus[device].sm % 10; return cudaSuccess;
    case cudaDevAttrMultiProcessorCount:
        *value = gpus[device].primary.multiprocessors;
        return cudaSuccess;
    default: return cudaErrorInvalidValue;
    }
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorInvalidValue ? "invalid argument" : "another error";
}

/* ---- Contexts ---- */

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    *pctx = mock.context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId) {
    *ctxId = ctx->id;
    return ctx->is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    mock.pushed_over = mock.context;
    mock.context = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    *pctx = mock.context;
    mock.context = mock.pushed_over;
    return CUDA_SUCCESS;
}

/* ---- Streams ---- */

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    *pCaptureStatus =
        stream->capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int *device) {
    (void)hStream, (void)device;
    return cudaErrorCallRequiresNewerDriver;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
    *pctx = hStream->context ? hStream->context : &gpus[hStream->device].primary;
    hStream->capture_spoiled |= hStream->capturing;
    return hStream->capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

/* ---- Kernels ---- */

static int cluster_blocks(const cudaLaunchConfig_t *config) {
    return config->numAttrs && config->attrs[0].id == cudaLaunchAttributeClusterDimension
               ? (int)config->attrs[0].val.clusterDim.x
               : 0;
}

static bool shared_memory_fits(const MockKernel *kernel, const cudaLaunchConfig_t *config) {
    const int bytes = (int)config->dynamicSmemBytes;
    return bytes <= DEFAULT_SHARED_LIMIT || bytes <= kernel->shared_limit[current_device()];
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize ||
        value + RESERVED_SHARED > gpus[current_device()].shared_kb << 10)
        return cudaErrorInvalidValue;
    ((MockKernel *)func)->shared_limit[current_device()] = value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    mock.kernel_queries++;
    *attr = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = ((const MockKernel *)func)->most_threads[current_device()]};
    return attr->maxThreadsPerBlock ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func,
                                           const cudaLaunchConfig_t *launchConfig) {
    const int blocks = cluster_blocks(launchConfig);
    if (gpus[current_device()].sm < 90) return cudaErrorNotSupported;
    if (!blocks || !shared_memory_fits(func, launchConfig)) return cudaErrorInvalidValue;
    *numClusters = mock.context->multiprocessors / blocks;
    mock.occupancy_queries++;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize) {
    const cudaLaunchConfig_t config = {.dynamicSmemBytes = dynamicSMemSize};
    const int by_threads = THREADS_PER_SM / blockSize;
    const int by_shared =
        (gpus[current_device()].shared_kb << 10) / ((int)dynamicSMemSize + RESERVED_SHARED);
    *numBlocks = by_threads < by_shared ? by_threads : by_shared;
    if (!shared_memory_fits(func, &config)) *numBlocks = 0;
    mock.occupancy_queries++;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    if (!args[0] || !shared_memory_fits(func, config)) return cudaErrorInvalidValue;
    if (config->numAttrs && gpus[current_device()].sm < 90) return cudaErrorNotSupported;
    mock.launches++;
    mock.blocks = (int)config->gridDim.x;
    mock.cluster_blocks = cluster_blocks(config);
    mock.stream = config->stream;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    mock.stream = stream;
    memset(devPtr, value, count);
    return cudaSuccess;
}

/* ---- Tensor maps ---- */

CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                cuuint32_t tensorRank, void *globalAddress,
                                const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                const cuuint32_t *boxDim, const cuuint32_t *elementStrides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2Promotion,
                                CUtensorMapFloatOOBfill oobFill) {
    (void)l2Promotion;
    if (!mock.context) return CUDA_ERROR_INVALID_CONTEXT;
    if (gpus[current_device()].sm < 90) return CUDA_ERROR_NOT_SUPPORTED;
    if (tensorRank < 1 || tensorRank > 5 || interleave || oobFill) return CUDA_ERROR_INVALID_VALUE;
    MockMap map = {globalAddress, .rank = tensorRank, .type = tensorDataType, .swizzle = swizzle};
    for (cuuint32_t i = 0; i < tensorRank; i++) {
        if (!globalDim[i] || !boxDim[i] || boxDim[i] > 256 || elementStrides[i] != 1 ||
            (i > 0 && globalStrides[i - 1] % 16))
            return CUDA_ERROR_INVALID_VALUE;
        map.sizes[i] = globalDim[i];
        map.box[i] = boxDim[i];
        if (i > 0) map.strides[i - 1] = globalStrides[i - 1];
    }
    memcpy(tensorMap, &map, sizeof map);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *tensorMap, void *globalAddress) {
    if (!mock.context) return CUDA_ERROR_INVALID_CONTEXT;
    if (gpus[current_device()].sm < 90) return CUDA_ERROR_NOT_SUPPORTED;
    memcpy(tensorMap, (void *)&globalAddress, sizeof globalAddress); /* a MockMap starts with it */
    mock.readdressed_maps++;
    return CUDA_SUCCESS;
}

/* ---- The driver's functions ---- */

#define BY_NAME(function) \
    { #function, __extension__(void *)(function) }
static const struct {
    const char *name;
    void *address;
} functions[] = {BY_NAME(cuCtxGetCurrent),          BY_NAME(cuCtxGetId),
                 BY_NAME(cuCtxPushCurrent),         BY_NAME(cuCtxPopCurrent),
                 BY_NAME(cuStreamGetCtx),           BY_NAME(cuTensorMapEncodeTiled),
                 BY_NAME(cuTensorMapReplaceAddress)};

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags, (void)driverStatus;
    *funcPtr = NULL;
    if (cudaVersion != DRIVER_VERSION) return cudaErrorInvalidValue;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(symbol, functions[i].name) == 0) *funcPtr = functions[i].address;
    return cudaSuccess;
}
