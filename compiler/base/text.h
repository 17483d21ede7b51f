/* Strings, built in an arena. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/arena.h"
#include "base/common.h"

#include <stdarg.h>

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

const char *text_string(const Text *text);

char *format(Arena *arena, const char *format, ...) PRINTF(2);
char *vformat(Arena *arena, const char *format, va_list arguments);
char *upper_case(Arena *arena, const char *string);

/* The fewest digits that read back as exactly this finite float, always with a point or exponent.
 */
char *float_digits(Arena *arena, float value);

#endif
