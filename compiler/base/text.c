/* Strings, built in an arena, and the report of an internal error. */
#include "base/base.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Lengthens the text by `length` bytes, and returns them. A NUL always follows. */
static char *extend(Text *text, size_t length) {
    if (!text->bytes || text->length + length >= text->capacity) {
        text->capacity = 2 * text->length + length + 1;
        char *larger = NEW(text->arena, char, text->capacity);
        text->bytes = text->bytes ? memcpy(larger, text->bytes, text->length) : larger;
    }
    text->length += length;
    return text->bytes + text->length - length;
}

/* Most pieces are short, and are formatted only once. */
static void vappend(Text *text, const char *format, va_list arguments) {
    char piece[256];
    va_list again;
    va_copy(again, arguments);
    const size_t length = (size_t)vsnprintf(piece, sizeof piece, format, again);
    va_end(again);
    if (length < sizeof piece)
        append_bytes(text, piece, length);
    else
        vsnprintf(extend(text, length), length + 1, format, arguments);
}

void append(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vappend(text, format, arguments);
    va_end(arguments);
}

void append_bytes(Text *text, const char *bytes, size_t length) {
    memcpy(extend(text, length), bytes, length);
}

void append_listed(Text *text, const char *item, int index, int count, const char *conjunction) {
    if (index > 0 && index == count - 1)
        append(text, " %s %s", conjunction, item);
    else
        append(text, "%s%s", index ? ", " : "", item);
}

const char *list_text(Arena *arena, Strings words, const char *conjunction) {
    Text text = {.arena = arena};
    for (int i = 0; i < words.count; i++)
        append_listed(&text, words.items[i], i, words.count, conjunction);
    return text_string(&text);
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}

char *vformat(Arena *arena, const char *format, va_list arguments) {
    Text text = {.arena = arena};
    vappend(&text, format, arguments);
    return text.bytes;
}

char *format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *string = vformat(arena, format, arguments);
    va_end(arguments);
    return string;
}

char *upper_case(Arena *arena, const char *string) {
    char *upper = format(arena, "%s", string);
    for (char *at = upper; *at; at++) *at = (char)toupper((unsigned char)*at);
    return upper;
}

const char *integers_text(Arena *arena, const int64_t *numbers, int count) {
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++) append(&text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    return text_string(&text);
}

char *float_digits(Arena *arena, float value) {
    if (value == truncf(value) && fabsf(value) < 1e9f) return format(arena, "%.1f", value);
    for (int digits = 1;; digits++) {
        char *string = format(arena, "%.*g", digits, value);
        if (strtof(string, NULL) == value) return string;
    }
}

void report_bug(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "evtc: internal error at %s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}
