/* The driver's functions that the CUDA runtime has no equal of. The runtime hands out their
 * addresses, so programs need not link libcuda. Every driver since CUDA 12.0 has them all. */
#ifndef EVT_GPU_DRIVER_H
#define EVT_GPU_DRIVER_H

#include "gpu/cuda_status.h"

#include <cuda.h>

typedef struct {
    CUresult (*current_context)(CUcontext *);
    CUresult (*context_of_stream)(CUstream, CUcontext *);
    CUresult (*id_of_context)(CUcontext, unsigned long long *);
    CUresult (*push_context)(CUcontext);
    CUresult (*pop_context)(CUcontext *);
    __typeof__(cuTensorMapReplaceAddress) *replace_address;
    __typeof__(cuTensorMapEncodeTiled) *encode_tiled;
} evt_driver;

/* The result is the calling thread's own. Messages name `who`. */
evt_status evt_find_driver(const char *who, const evt_driver **driver);

/* The driver and the runtime give their errors the same numbers. */
static inline evt_status evt_driver_status(const char *who, const char *function, CUresult result) {
    return evt_cuda_status(who, function, (cudaError_t)result);
}

#endif
