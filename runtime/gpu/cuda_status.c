#include "gpu/cuda_status.h"

#include "host/error.h"

static evt_status status_of(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return EVT_NO_MEMORY;
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorNoKernelImageForDevice: return EVT_BAD_DEVICE;
    default: return EVT_CUDA_ERROR;
    }
}

evt_status evt_cuda_status(const char *who, const char *function, cudaError_t error) {
    if (error == cudaSuccess) return EVT_OK;
    (void)cudaGetLastError(); /* reported here, so the caller's next check should not find it */
    return evt_fail(status_of(error), "%s: %s failed: %s", who, function,
                    cudaGetErrorString(error));
}

evt_status evt_require_gpu(const char *who, int device, int least_sm) {
    int major = 0, minor = 0;
    EVT_TRY(
        EVT_CUDA(who, cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, device));
    EVT_TRY(
        EVT_CUDA(who, cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor, device));
    const int sm = 10 * major + minor;
    if (least_sm ? sm >= least_sm : sm == 90) return EVT_OK;
    if (least_sm)
        return evt_fail(EVT_BAD_DEVICE, "%s: GPU %d is sm_%d, but the kernel needs sm_%d or newer",
                        who, device, sm, least_sm);
    return evt_fail(EVT_BAD_DEVICE,
                    "%s: GPU %d is sm_%d, but the kernel is for sm_90a and needs a Hopper GPU, "
                    "such as an H100",
                    who, device, sm);
}
