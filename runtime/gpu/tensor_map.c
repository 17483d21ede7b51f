/* Tensor maps. Only the driver can encode one. The CUDA runtime hands out the function's address,
 * so programs need not link libcuda. */
#include "gpu/cuda_status.h"
#include "host/error.h"
#include "host/map.h"

#include <cuda.h>
#include <stdatomic.h>
#include <string.h>

_Static_assert(sizeof(CUtensorMap) == sizeof(evt_tensor_map), "a tensor map is 128 bytes");

typedef __typeof__(cuTensorMapEncodeTiled) *Encoder;

static evt_status find_encoder(const char *who, Encoder *encoder) {
    static _Atomic(Encoder) known;
    if ((*encoder = known)) return EVT_OK;
    void *address = NULL;
    EVT_TRY(EVT_CUDA(who, cudaGetDriverEntryPointByVersion, "cuTensorMapEncodeTiled", &address,
                     12000, cudaEnableDefault, NULL));
    known = *encoder = __extension__(Encoder) address;
    return EVT_OK;
}

/* A copy that does not round moves bits, so only their number matters. */
static CUtensorMapDataType type_of(const evt_map_shape *shape) {
    if (shape->rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    switch (shape->strides[0]) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static CUtensorMapSwizzle swizzle_of_width(int bytes) {
    switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

static CUresult encode(Encoder encoder, evt_tensor_map *map, const evt_map_shape *shape) {
    if (!encoder) return CUDA_ERROR_NOT_FOUND;
    cuuint64_t sizes[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    cuuint32_t box[MAX_MAP_RANK], steps[MAX_MAP_RANK];
    for (int i = 0; i < MAX_MAP_RANK; i++) {
        sizes[i] = shape->sizes[i];
        strides[i] = shape->strides[i];
        box[i] = shape->box[i];
        steps[i] = 1;
    }
    CUtensorMap encoded = {{0}}; /* some toolkits align this type more strictly than *map is */
    const CUresult result =
        encoder(&encoded, type_of(shape), shape->rank, (void *)shape->data, sizes, strides + 1, box,
                steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of_width(shape->swizzle),
                CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    memcpy(map, &encoded, sizeof *map);
    return result;
}

evt_status evt_encode_map(evt_tensor_map *map, const evt_map_shape *shape) {
    if (shape->rank == 0) {
        memset(map, 0, sizeof *map);
        return EVT_OK;
    }
    Encoder encoder;
    EVT_TRY(find_encoder(shape->name, &encoder));
    CUresult result = encode(encoder, map, shape);
    if (result == CUDA_SUCCESS) return EVT_OK;

    int device = 0;
    EVT_TRY(EVT_CUDA(shape->name, cudaGetDevice, &device));
    EVT_TRY(evt_require_gpu(shape->name, device, 0));
    /* A thread's first CUDA call finds no context. Binding one before every call would instead
     * displace any context that the caller has made current. */
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_NOT_INITIALIZED) {
        EVT_TRY(EVT_CUDA(shape->name, cudaSetDevice, device));
        result = encode(encoder, map, shape);
    }
    if (result == CUDA_SUCCESS) return EVT_OK;
    return evt_fail(EVT_CUDA_ERROR, "%s: cuTensorMapEncodeTiled failed with CUresult %d",
                    shape->name, (int)result);
}
