/* All of a launch's memory comes from arenas, so that a report may abandon it at any point. */
#ifndef EVT_SIM_ARENA_H
#define EVT_SIM_ARENA_H

#include <stddef.h>

typedef struct {
    struct Chunk *chunks;
    char *next;
    size_t room;
} Arena;

/* Zeroed and aligned to 16 bytes. Running out ends the launch with EVT_NO_MEMORY. */
void *evt_sim_allocate(Arena *arena, size_t count, size_t size);
void evt_sim_free_arena(Arena *arena);

#define NEW(arena, type, count) ((type *)evt_sim_allocate(arena, count, sizeof(type)))

#endif
