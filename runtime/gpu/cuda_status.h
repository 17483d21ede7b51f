/* CUDA's failures, as evt statuses. */
#ifndef EVT_GPU_CUDA_STATUS_H
#define EVT_GPU_CUDA_STATUS_H

#include "evt/launch.h"

#include <cuda_runtime_api.h>

/* EVT_OK, or else a status with a message that names `who` and the CUDA function. */
evt_status evt_cuda_status(const char *who, const char *function, cudaError_t error);

#define EVT_CUDA(who, function, ...) evt_cuda_status(who, #function, function(__VA_ARGS__))

/* Refuses a GPU older than `least_sm`, or if that is 0, any that does not run sm_90a code. */
evt_status evt_require_gpu(const char *who, int device, int least_sm);

#endif
