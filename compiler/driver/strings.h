/* Lists of strings. */
#ifndef DRIVER_STRINGS_H
#define DRIVER_STRINGS_H

#include "base/text.h"
#include "base/vec.h"

typedef VEC(const char *) Strings;

/* "a, b and c" */
static inline const char *listed(Arena *arena, Strings words) {
    Text text = {.arena = arena};
    for (int i = 0; i < words.count; i++)
        append_listed(&text, words.items[i], i, words.count, "and");
    return text_string(&text);
}

#endif
