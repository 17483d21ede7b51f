/* What the simulator keeps in an evt_tensor_map, and the geometry of its boxes. */
#ifndef EVT_SIM_TENSOR_MAP_H
#define EVT_SIM_TENSOR_MAP_H

#include "host/map.h"
#include "sim/machine.h"

/* Dimension 0 is the contiguous one. */
typedef struct {
    uint64_t magic;
    const char *name;
    uint8_t *data;
    int64_t strides[MAX_MAP_RANK]; /* in bytes */
    uint32_t sizes[MAX_MAP_RANK];
    uint16_t box[MAX_MAP_RANK];
    uint8_t rank; /* 0 for an empty tensor */
    uint8_t swizzle;
    bool rounds_to_tf32;
} TensorMap;

/* A box is a run of lines along dimension 0. This is one of them, in global memory. */
typedef struct {
    uint8_t *data;  /* of its byte `begin` */
    int begin, end; /* the bytes that lie inside the tensor; equal if there are none */
} Line;

/* Reports anything that evt_make_map did not make. */
TensorMap evt_sim_open_map(const Thread *self, const evt_tensor_map *map);

int evt_sim_box_lines(const TensorMap *map);
Line evt_sim_box_line(const TensorMap *map, evt_sim_corner corner, int index);

static inline int line_bytes(const TensorMap *map) {
    return map->box[0] * (int)map->strides[0];
}

/* In shared memory, a line narrower than its swizzle still takes the swizzle's width. */
static inline int line_pitch(const TensorMap *map) {
    return map->swizzle ? map->swizzle : line_bytes(map);
}

#endif
