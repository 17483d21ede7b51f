#include "base/vec.h"

#include <string.h>

void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = count ? 2 * count : 4;
    void *larger = arena_alloc(arena, (size_t)*capacity, item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}
