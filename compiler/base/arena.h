/* An arena holds many objects, and frees them all at once. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

typedef struct {
    struct Chunk *newest;
} Arena;

/* Zeroed memory, aligned for any type. Running out is fatal, so the result is never NULL. */
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *object, size_t size) __attribute__((returns_nonnull));
void arena_free(Arena *arena);

/* Takes over all that `other` holds, and leaves that empty. No object moves. */
void arena_adopt(Arena *arena, Arena *other);

/* As realloc, for a large block that keeps growing. `block` is NULL, or the last such result. */
void *arena_resize(Arena *arena, void *block, size_t bytes) __attribute__((returns_nonnull));

#define NEW(arena, T, count) ((T *)arena_alloc(arena, count, sizeof(T)))

/* A new T with the given initialisers. */
#define MAKE(arena, T, ...) ((T *)arena_copy(arena, &(T){__VA_ARGS__}, sizeof(T)))

#endif
