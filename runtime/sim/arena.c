#include "sim/arena.h"

#include "host/error.h"
#include "sim/scheduler.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 20, ALIGNMENT = 16 };

typedef struct Chunk {
    struct Chunk *next;
    alignas(ALIGNMENT) char bytes[];
} Chunk;

static _Noreturn void run_out(void) {
    evt_sim_abandon(evt_fail(EVT_NO_MEMORY, "the simulator ran out of memory"));
}

static void add_chunk(Arena *arena, size_t bytes) {
    Chunk *chunk = calloc(1, sizeof *chunk + bytes);
    if (!chunk) run_out();
    chunk->next = arena->chunks;
    *arena = (Arena){chunk, chunk->bytes, bytes};
}

void *evt_sim_allocate(Arena *arena, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size) run_out();
    const size_t bytes = (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes >= arena->room) add_chunk(arena, bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES);
    void *memory = arena->next;
    arena->next += bytes;
    arena->room -= bytes;
    return memory;
}

void evt_sim_free_arena(Arena *arena) {
    for (Chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *arena = (Arena){0};
}
