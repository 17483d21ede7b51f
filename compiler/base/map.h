/* A hash table from byte strings to pointers. It cannot be iterated, so that no output can come
 * to depend on its order. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "base/arena.h"

/* Start one with `Map map = {.arena = arena}`. */
typedef struct {
    Arena *arena;
    struct Entry *entries;
    size_t count, capacity;
} Map;

/* Where the key's value is kept, until the next key is added. A new key is copied, and has NULL. */
void **map_slot(Map *map, const void *key, size_t length);

/* For keys that are strings. map_get gives NULL for an absent one. */
void *map_get(const Map *map, const char *key);
void map_put(Map *map, const char *key, void *value);

#endif
