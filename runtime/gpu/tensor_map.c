/* Tensor maps. Only the driver can encode one. */
#include "gpu/context.h"
#include "gpu/cuda_status.h"
#include "host/map.h"

#include <string.h>

_Static_assert(sizeof(CUtensorMap) == sizeof(evt_tensor_map), "a tensor map is 128 bytes");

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

static CUresult encode_afresh(const evt_driver *driver, CUtensorMap *map,
                              const evt_map_shape *shape) {
    cuuint64_t sizes[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    cuuint32_t box[MAX_MAP_RANK], steps[MAX_MAP_RANK];
    for (int i = 0; i < MAX_MAP_RANK; i++) {
        sizes[i] = shape->sizes[i];
        strides[i] = shape->strides[i];
        box[i] = shape->box[i];
        steps[i] = 1;
    }
    return driver->encode_tiled(
        map, type_of(shape), shape->rank, (void *)shape->data, sizes, strides + 1, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of_width(shape->swizzle),
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static bool differ_only_in_address(const evt_map_shape *a, const evt_map_shape *b) {
    return a->rank == b->rank && a->swizzle == b->swizzle &&
           a->rounds_to_tf32 == b->rounds_to_tf32 && !memcmp(a->sizes, b->sizes, sizeof a->sizes) &&
           !memcmp(a->strides, b->strides, sizeof a->strides) &&
           !memcmp(a->box, b->box, sizeof a->box);
}

/* A program's shapes mostly recur, and giving a known map another address is quicker. */
static CUresult encode(const evt_driver *driver, evt_tensor_map *map, const evt_map_shape *shape) {
    enum { PLACES = 61 };
    static _Thread_local struct Known {
        evt_map_shape shape;
        evt_tensor_map map;
    } recent[PLACES];
    const uint64_t hash = 31 * (31 * (uint64_t)shape->sizes[0] + (uint64_t)shape->sizes[1]) +
                          (uint64_t)(7 * shape->box[0] + shape->box[1]);
    struct Known *known = &recent[hash % PLACES];
    CUtensorMap encoded; /* some toolkits align this type more strictly than *map is */
    memcpy(&encoded, &known->map, sizeof encoded);
    if (!differ_only_in_address(&known->shape, shape) ||
        driver->replace_address(&encoded, (void *)shape->data) != CUDA_SUCCESS) {
        memset(&encoded, 0, sizeof encoded);
        const CUresult result = encode_afresh(driver, &encoded, shape);
        if (result != CUDA_SUCCESS) return result;
        known->shape = *shape;
        memcpy(&known->map, &encoded, sizeof encoded);
    }
    memcpy(map, &encoded, sizeof *map);
    return CUDA_SUCCESS;
}

evt_status evt_encode_map(evt_tensor_map *map, const evt_map_shape *shape) {
    if (shape->rank == 0) {
        memset(map, 0, sizeof *map);
        return EVT_OK;
    }
    const evt_driver *driver;
    EVT_TRY(evt_find_driver(shape->name, &driver));
    if (encode(driver, map, shape) == CUDA_SUCCESS) return EVT_OK;

    /* The GPU may have no TMA, or the thread no context yet. */
    int device = 0;
    evt_context context;
    EVT_TRY(EVT_CUDA(shape->name, cudaGetDevice, &device));
    EVT_TRY(evt_require_gpu(shape->name, device, 0));
    EVT_TRY(evt_find_context(shape->name, NULL, &context));
    return evt_driver_status(shape->name, "cuTensorMapEncodeTiled", encode(driver, map, shape));
}
