#include "sim/tensor_map.h"

#include "host/error.h"
#include "sim/report.h"

#include <string.h>

#define MAGIC UINT64_C(0x70616d2d747665) /* "evt-map" */

_Static_assert(sizeof(TensorMap) <= sizeof(evt_tensor_map), "a map must fit its storage");

enum { MAX_BOX = 256 };

/* The first rule of cuTensorMapEncodeTiled that the map would break, or NULL. */
static const char *box_fault(int inner, int outer, int element_bytes, int swizzle) {
    if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return "the swizzle must be 0, 32, 64 or 128 bytes";
    if (inner < 1 || inner > MAX_BOX || outer < 1 || outer > MAX_BOX)
        return "each side of a box must be 1 to 256 elements";
    if (inner * element_bytes % CHUNK) return "a box's lines must be a multiple of 16 bytes";
    if (swizzle && inner * element_bytes > swizzle)
        return "a box's lines must be no longer than its swizzle";
    return NULL;
}

static const char *map_fault(const evt_map_shape *shape) {
    if ((uintptr_t)shape->data % CHUNK) return "the address must be a multiple of 16 bytes";
    for (int dim = 0; dim < shape->rank; dim++) {
        const int64_t stride = shape->strides[dim];
        if (shape->sizes[dim] > UINT32_MAX) return "each size must be below 2^32";
        if (dim > 0 && (stride % CHUNK || stride < 0 || stride >> 40))
            return "each stride must be a multiple of 16 bytes, below 2^40";
    }
    return box_fault(shape->box[0], shape->box[1], (int)shape->strides[0], shape->swizzle);
}

evt_status evt_encode_map(evt_tensor_map *map, const evt_map_shape *shape) {
    const char *fault = shape->rank ? map_fault(shape) : NULL;
    if (fault) return evt_fail(EVT_BAD_ARGUMENT, "no tensor map for %s: %s", shape->name, fault);
    TensorMap made = {.magic = MAGIC,
                      .name = shape->name,
                      .data = (uint8_t *)shape->data,
                      .rank = shape->rank,
                      .swizzle = shape->swizzle,
                      .rounds_to_tf32 = shape->rounds_to_tf32};
    for (int dim = 0; dim < shape->rank; dim++) {
        made.strides[dim] = shape->strides[dim];
        made.sizes[dim] = shape->sizes[dim];
        made.box[dim] = shape->box[dim];
    }
    memset(map, 0, sizeof *map);
    memcpy(map, &made, sizeof made);
    return EVT_OK;
}

TensorMap evt_sim_open_map(const Thread *self, const evt_tensor_map *map) {
    TensorMap opened = {0};
    if (map) memcpy(&opened, map, sizeof opened);
    if (opened.magic != MAGIC)
        evt_sim_refuse(self->site, "illegal operand",
                       "is given a tensor map that evt_make_map did not fill in");
    return opened;
}

int evt_sim_box_lines(const TensorMap *map) {
    int lines = 1;
    for (int dim = 1; dim < map->rank; dim++) lines *= map->box[dim];
    return lines;
}

Line evt_sim_box_line(const TensorMap *map, evt_sim_corner corner, int index) {
    int64_t offset = 0;
    for (int dim = 1; dim < map->rank; index /= map->box[dim++]) {
        const int64_t at = (int64_t)corner.at[dim] + index % map->box[dim];
        if (at < 0 || at >= map->sizes[dim]) return (Line){0};
        offset += at * map->strides[dim];
    }
    const int64_t first = corner.at[0] * map->strides[0];
    const int64_t begin = first < 0 ? -first : 0, room = map->sizes[0] * map->strides[0] - first;
    const int64_t end = room < line_bytes(map) ? room : line_bytes(map);
    if (begin >= end) return (Line){0};
    return (Line){map->data + offset + first + begin, (int)begin, (int)end};
}
