#include "base/map.h"

#include <stdint.h>
#include <string.h>

typedef struct Entry {
    const void *key;
    size_t length;
    void *value;
} Entry;

static size_t fnv1a(const unsigned char *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++) hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash ^ hash >> 32;
}

/* The key's entry, or the free one where it belongs. */
static Entry *probe(const Map *map, const void *key, size_t length) {
    for (size_t i = fnv1a(key, length);; i++) {
        Entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || (entry->length == length && memcmp(entry->key, key, length) == 0))
            return entry;
    }
}

static void grow(Map *map) {
    const Map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 4;
    map->entries = NEW(map->arena, Entry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const Entry *entry = &old.entries[i];
        if (entry->key) *probe(map, entry->key, entry->length) = *entry;
    }
}

void **map_slot(Map *map, const void *key, size_t length) {
    if (2 * map->count >= map->capacity) grow(map);
    Entry *entry = probe(map, key, length);
    if (!entry->key) {
        *entry = (Entry){.key = arena_copy(map->arena, key, length), .length = length};
        map->count++;
    }
    return &entry->value;
}

void *map_get(const Map *map, const char *key) {
    return map->count ? probe(map, key, strlen(key))->value : NULL;
}

void map_put(Map *map, const char *key, void *value) {
    *map_slot(map, key, strlen(key)) = value;
}
