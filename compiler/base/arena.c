/* Arenas, and the vectors and hash tables that live in them. */
#include "base/base.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* ASan is shown the bounds of each object, and a gap after it. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum { CHUNK_BYTES = 8 * 1024 };

typedef struct Chunk {
    struct Chunk *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
} Chunk;

static _Noreturn void out_of_memory(void) {
    fputs("evtc: error: out of memory\n", stderr);
    exit(1);
}

static Chunk *add_chunk(Arena *arena, size_t capacity) {
    Chunk *chunk = calloc(1, sizeof(Chunk) + capacity);
    if (!chunk) out_of_memory();
    chunk->older = arena->newest;
    chunk->capacity = capacity;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, capacity);
    return arena->newest = chunk;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    if (size && count > PTRDIFF_MAX / 2 / size) out_of_memory();
    const size_t unit = alignof(max_align_t);
    const size_t bytes = (count * size + GAP_BYTES + unit - 1) / unit * unit;
    Chunk *chunk = arena->newest;
    if (!chunk || chunk->capacity - chunk->used < bytes)
        chunk = add_chunk(arena, bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES);
    char *object = chunk->bytes + chunk->used;
    chunk->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(object, count * size);
    return object;
}

void *arena_copy(Arena *arena, const void *object, size_t size) {
    return memcpy(arena_alloc(arena, 1, size), object, size);
}

/* The block has a chunk to itself. */
void *arena_resize(Arena *arena, void *block, size_t bytes) {
    if (!block) block = add_chunk(arena, 0)->bytes;
    Chunk **link = &arena->newest;
    while ((*link)->bytes != block) link = &(*link)->older;
    Chunk *chunk = realloc(*link, sizeof(Chunk) + bytes);
    if (!chunk) out_of_memory();
    chunk->used = chunk->capacity = bytes;
    *link = chunk;
    return chunk->bytes;
}

void arena_adopt(Arena *arena, Arena *other) {
    Chunk **end = &other->newest;
    while (*end) end = &(*end)->older;
    *end = arena->newest;
    arena->newest = other->newest;
    other->newest = NULL;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        Chunk *chunk = arena->newest;
        arena->newest = chunk->older;
        free(chunk);
    }
}

void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = count ? 2 * count : 4;
    void *larger = arena_alloc(arena, (size_t)*capacity, item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}

/* ---- Hash tables ---- */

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
