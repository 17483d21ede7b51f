/* The parameters have the names that CUDA's headers give them. */
#include "mock_cuda.h"

#include <string.h>

enum { DEFAULT_SHARED_LIMIT = 48 << 10 };

static const struct {
    int major, multiprocessors;
} gpus[MOCK_GPU_COUNT] = {{9, 132}, {9, 114}, {8, 108}};

_Thread_local MockThread mock;

cudaError_t cudaGetDevice(int *device) {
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
    *value = attr == cudaDevAttrComputeCapabilityMajor ? gpus[device].major : 0;
    return cudaSuccess;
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
    *device = hStream->device;
    hStream->capture_spoiled |= hStream->capturing;
    return hStream->capturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

/* ---- Kernels ---- */

static int cluster_blocks(const cudaLaunchConfig_t *config) {
    return config->numAttrs ? (int)config->attrs[0].val.clusterDim.x : 0;
}

static bool shared_memory_fits(const MockKernel *kernel, const cudaLaunchConfig_t *config) {
    const int bytes = (int)config->dynamicSmemBytes;
    return bytes <= DEFAULT_SHARED_LIMIT || bytes <= kernel->shared_limit[mock.device];
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || value > 232448)
        return cudaErrorInvalidValue;
    ((MockKernel *)func)->shared_limit[mock.device] = value;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func,
                                           const cudaLaunchConfig_t *launchConfig) {
    const int blocks = cluster_blocks(launchConfig);
    if (!blocks || !shared_memory_fits(func, launchConfig)) return cudaErrorInvalidValue;
    *numClusters = gpus[mock.device].multiprocessors / blocks;
    mock.occupancy_queries++;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    if (!args[0] || !shared_memory_fits(func, config)) return cudaErrorInvalidValue;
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
    if (gpus[mock.device].major < 9) return CUDA_ERROR_NOT_SUPPORTED;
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
