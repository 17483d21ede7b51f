/* Small things that every stage uses. */
#ifndef BASE_COMMON_H
#define BASE_COMMON_H

#include <stdbool.h>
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

#endif
