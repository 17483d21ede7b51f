#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 }; /* a chunk per object, so that ASan sees each one's bounds */
#else
enum { CHUNK_BYTES = 8 * 1024 };
#endif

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
    return arena->newest = chunk;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    if (size && count > PTRDIFF_MAX / 2 / size) out_of_memory();
    const size_t unit = alignof(max_align_t), bytes = (count * size + unit - 1) / unit * unit;
    Chunk *chunk = arena->newest;
    if (!chunk || chunk->capacity - chunk->used < bytes)
        chunk = add_chunk(arena, bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES);
    chunk->used += bytes;
    return chunk->bytes + chunk->used - bytes;
}

void *arena_copy(Arena *arena, const void *object, size_t size) {
    return memcpy(arena_alloc(arena, 1, size), object, size);
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        Chunk *chunk = arena->newest;
        arena->newest = chunk->older;
        free(chunk);
    }
}
