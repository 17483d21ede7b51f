/* Device memory. */
#include "evt_device.h"
#include "gpu/cuda_status.h"

evt_status evt_alloc(void **memory, size_t bytes) {
    return EVT_CUDA(__func__, cudaMalloc, memory, bytes);
}

void evt_free(void *memory) {
    (void)cudaFree(memory);
}

evt_status evt_upload(void *device, const void *host, size_t bytes) {
    EVT_TRY(EVT_CUDA(__func__, cudaMemcpy, device, host, bytes, cudaMemcpyHostToDevice));
    /* A copy from pageable memory may return once it is staged, before it has arrived. */
    return EVT_CUDA(__func__, cudaStreamSynchronize, NULL);
}

evt_status evt_download(void *host, const void *device, size_t bytes) {
    return EVT_CUDA(__func__, cudaMemcpy, host, device, bytes, cudaMemcpyDeviceToHost);
}
