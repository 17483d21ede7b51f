/* The parameters have the names that CUDA's headers give them. */
#include "mock_cuda.h"

#include <string.h>

enum { DEFAULT_SHARED_LIMIT = 48 << 10 };

enum { RESERVED_SHARED = 1 << 10, THREADS_PER_SM = 1536 };

static const struct {
    int sm, multiprocessors, shared_kb;
} gpus[MOCK_GPU_COUNT] = {{90, 132, 228}, {90, 114, 228}, {80, 108, 164}, {75, 40, 64},
                          {86, 82, 100},  {89, 128, 100}, {120, 170, 100}};

_Thread_local MockThread mock;

int mock_visible_gpus = MOCK_GPU_COUNT;

cudaError_t cudaGetDeviceCount(int *count) {
    *count = mock_visible_gpus;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    mock.device_queries++;
    *device = mock.device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    mock.device = device;
    mock.has_context = true;
    mock.set_device_calls++;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    switch (attr) {
    case cudaDevAttrComputeCapabilityMajor: *value = gpus[device].sm / 10; return cudaSuccess;
    case cudaDevAttrComputeCapabilityMinor: *value = gpus[device].sm % 10; return cudaSuccess;
    case cudaDevAttrMultiProcessorCount: *value = gpus[device].multiprocessors; return cudaSuccess;
    default: return cudaErrorInvalidValue;
    }
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorInvalidValue ? "invalid argument" : "another error";
}

/* ---- Streams ---- */

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    *pCaptureStatus =
        stream->capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int *device) {
    mock.device_queries++;
    *device = hStream->device;
    hStream->capture_spoiled |= hStream->capturing;
    return hStream->capturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

/* ---- Kernels ---- */

static int cluster_blocks(const cudaLaunchConfig_t *config) {
    return config->numAttrs && config->attrs[0].id == cudaLaunchAttributeClusterDimension
               ? (int)config->attrs[0].val.clusterDim.x
               : 0;
}

static bool shared_memory_fits(const MockKernel *kernel, const cudaLaunchConfig_t *config) {
    const int bytes = (int)config->dynamicSmemBytes;
    return bytes <= DEFAULT_SHARED_LIMIT || bytes <= kernel->shared_limit[mock.device];
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize ||
        value + RESERVED_SHARED > gpus[mock.device].shared_kb << 10)
        return cudaErrorInvalidValue;
    ((MockKernel *)func)->shared_limit[mock.device] = value;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func,
                                           const cudaLaunchConfig_t *launchConfig) {
    const int blocks = cluster_blocks(launchConfig);
    if (gpus[mock.device].sm < 90) return cudaErrorNotSupported;
    if (!blocks || !shared_memory_fits(func, launchConfig)) return cudaErrorInvalidValue;
    *numClusters = gpus[mock.device].multiprocessors / blocks;
    mock.occupancy_queries++;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize) {
    const cudaLaunchConfig_t config = {.dynamicSmemBytes = dynamicSMemSize};
    const int by_threads = THREADS_PER_SM / blockSize;
    const int by_shared =
        (gpus[mock.device].shared_kb << 10) / ((int)dynamicSMemSize + RESERVED_SHARED);
    *numBlocks = by_threads < by_shared ? by_threads : by_shared;
    if (!shared_memory_fits(func, &config)) *numBlocks = 0;
    mock.occupancy_queries++;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    if (!args[0] || !shared_memory_fits(func, config)) return cudaErrorInvalidValue;
    if (config->numAttrs && gpus[mock.device].sm < 90) return cudaErrorNotSupported;
    mock.launches++;
    mock.blocks = (int)config->gridDim.x;
    mock.cluster_blocks = cluster_blocks(config);
    mock.stream = config->stream;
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
    if (!mock.has_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (gpus[mock.device].sm < 90) return CUDA_ERROR_NOT_SUPPORTED;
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

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags, (void)driverStatus;
    const bool known = strcmp(symbol, "cuTensorMapEncodeTiled") == 0 && cudaVersion >= 12000;
    *funcPtr = known ? __extension__(void *) cuTensorMapEncodeTiled : NULL;
    return cudaSuccess;
}
