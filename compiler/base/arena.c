#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
