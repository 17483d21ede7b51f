/* What a tensor map says, before a GPU's driver or the simulator encodes it. */
#ifndef EVT_HOST_MAP_H
#define EVT_HOST_MAP_H

#include "evt/launch.h"

enum { MAX_MAP_RANK = 5 };

/* Coordinate 0 runs along a row, so strides[0] is the size of an element. */
typedef struct {
    const char *name;
    const void *data;
    int rank; /* 0 for an empty tensor */
    int64_t sizes[MAX_MAP_RANK];
    int64_t strides[MAX_MAP_RANK]; /* in bytes */
    int box[MAX_MAP_RANK];
    int swizzle;
    bool rounds_to_tf32;
} evt_map_shape;

static inline void evt_add_coordinate(evt_map_shape *shape, int64_t size, int64_t stride_bytes,
                                      int box) {
    shape->sizes[shape->rank] = size;
    shape->strides[shape->rank] = stride_bytes;
    shape->box[shape->rank++] = box;
}

/* Each runtime has its own. */
evt_status evt_encode_map(evt_tensor_map *map, const evt_map_shape *shape);

#endif
