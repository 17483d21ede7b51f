/* Growable arrays in an arena. A zeroed one is empty. */
#ifndef BASE_VEC_H
#define BASE_VEC_H

#include "base/arena.h"

#define VEC(T)               \
    struct {                 \
        T *items;            \
        int count, capacity; \
    }

/* Growing moves the items, so keep no pointer to one across a PUSH. */
#define PUSH(arena, vec, item)                                                                 \
    ((vec).items =                                                                             \
         vec_make_room(arena, (vec).items, (vec).count, &(vec).capacity, sizeof *(vec).items), \
     (vec).items[(vec).count] = (item), (void)(vec).count++)

#define LAST(vec) ((vec).items[(vec).count - 1])

/* Visits the items of a VEC of pointers, `item` being each pointer in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared */
#define EACH(item, vec)                                                                  \
    for (__typeof__(*(vec).items) item, *item##_at = (vec).items;                        \
         item##_at && item##_at < (vec).items + (vec).count && ((item) = *item##_at, 1); \
         item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));

#endif
