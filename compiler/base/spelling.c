#include "base/spelling.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST_COMPARED = 40 };

/* The fewest letters to insert, delete, replace or swap with a neighbour. Case is free. */
static int edit_distance(const char *a, const char *b) {
    const int a_length = (int)strlen(a), b_length = (int)strlen(b);
    if (a_length > LONGEST_COMPARED || b_length > LONGEST_COMPARED) return INT32_MAX;
    int cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            cost[i][j] = i + j;
            if (i == 0 || j == 0) continue;
            const bool differ =
                tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
            cost[i][j] =
                min_int(cost[i - 1][j - 1] + differ, min_int(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (swapped) cost[i][j] = min_int(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static bool have_same_digits(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strcspn(a, "0123456789");
        b += strcspn(b, "0123456789");
        if (*a != *b || !*a) return *a == *b;
    }
}

/* A start, an end or a digit has a meaning, as in dtanh, gelu_tanh and exp2, so none is a slip. */
static bool keeps_every_part(const char *a, const char *b) {
    const size_t a_length = strlen(a), b_length = strlen(b);
    if (!a_length || !b_length || !have_same_digits(a, b)) return false;
    if (a_length == b_length) return same_letter(a[0], b[0]) || (a[0] == b[1] && a[1] == b[0]);
    const size_t shorter = a_length < b_length ? a_length : b_length;
    return same_letter(a[0], b[0]) && same_letter(a[a_length - 1], b[b_length - 1]) &&
           strcasecmp(a + a_length - shorter, b + b_length - shorter) != 0;
}

const char *nearest_spelling(const char *written, const char *const *choices, int count) {
    int too_far = (int)strlen(written) / 3 + 1;
    const char *nearest = NULL;
    for (int i = 0; i < count; i++) {
        if (*written && same(written + 1, choices[i])) return NULL; /* delu is not drelu */
        const int distance = edit_distance(written, choices[i]);
        if (distance >= too_far || !keeps_every_part(written, choices[i])) continue;
        too_far = distance;
        nearest = choices[i];
    }
    return nearest;
}

void note_choices(Diag *diag, const char *const *choices, int count) {
    Text list = {.arena = diag->arena};
    for (int i = 0; i < count; i++) append_listed(&list, choices[i], i, count, "and");
    if (count) diag_note(diag, NOWHERE, "the choices are %s", text_string(&list));
}

void report_bad_choice(Diags *diags, Span span, const char *written, const char *what,
                       const char *const *choices, int count) {
    Diag *diag = diag_error(diags, span, "'%s' is not %s", written, what);
    const char *nearest = nearest_spelling(written, choices, count);
    if (nearest) diag_guess(diag, nearest);
    note_choices(diag, choices, count);
}
