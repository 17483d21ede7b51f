/* What every stage is written with: arenas, vectors, hash tables and strings. */
#ifndef BASE_BASE_H
#define BASE_BASE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* For a broken invariant. No input may reach one: a user's mistake is a diagnostic. */
#define BUG(...) report_bug(__FILE__, __LINE__, __VA_ARGS__)
_Noreturn void report_bug(const char *file, int line, const char *format, ...) PRINTF(3);

static inline bool same(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline int min_int(int a, int b) {
    return a < b ? a : b;
}

static inline int max_int(int a, int b) {
    return a > b ? a : b;
}

static inline int64_t ceil_div(int64_t total, int64_t part) {
    return (total + part - 1) / part;
}

static inline int64_t round_up(int64_t value, int64_t unit) {
    return ceil_div(value, unit) * unit;
}

static inline bool is_power_of_two(int64_t value) {
    return value > 0 && (value & (value - 1)) == 0;
}

/* ---- Memory and containers ---- */

/* An arena holds many objects, and frees them all at once. */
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

/* A growable array in an arena. A zeroed one is empty. */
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

/* A hash table from byte strings to pointers. It cannot be iterated, so that no output can come to
 * depend on its order. Start one with `Map map = {.arena = arena}`. */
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

/* ---- Strings ---- */

/* A growing string. Start one with `Text text = {.arena = arena}`. */
typedef struct {
    Arena *arena;
    char *bytes;
    size_t length, capacity;
} Text;

void append(Text *text, const char *format, ...) PRINTF(2);
void append_bytes(Text *text, const char *bytes, size_t length);

/* Appends `item` to a list that reads "a, b and c". It is number `index` of `count`. */
void append_listed(Text *text, const char *item, int index, int count, const char *conjunction);

typedef VEC(const char *) Strings;

/* "a, b and c" */
const char *list_text(Arena *arena, Strings words, const char *conjunction);

const char *text_string(const Text *text);

char *format(Arena *arena, const char *format, ...) PRINTF(2);
char *vformat(Arena *arena, const char *format, va_list arguments);
char *upper_case(Arena *arena, const char *string);

/* "3, 4" */
const char *integers_text(Arena *arena, const int64_t *numbers, int count);

/* The fewest digits that read back as exactly this finite float, always with a point or exponent.
 */
char *float_digits(Arena *arena, float value);

#endif
