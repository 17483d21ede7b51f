#include "base/spelling.h"

#include <ctype.h>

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

bool suggest_spelling(Diag *diag, Span span, const char *written, const char *const *choices,
                      int count) {
    int too_far = (int)strlen(written) / 3 + 1;
    const char *nearest = NULL;
    for (int i = 0; i < count; i++) {
        const int distance = edit_distance(written, choices[i]);
        if (distance >= too_far) continue;
        too_far = distance;
        nearest = choices[i];
    }
    if (nearest) diag_fix(diag, span, nearest);
    return nearest != NULL;
}

Diag *report_bad_choice(Diags *diags, Span span, const char *written, const char *what,
                        const char *const *choices, int count) {
    Text list = {.arena = diags->arena};
    for (int i = 0; i < count; i++) append_listed(&list, choices[i], i, count, "and");
    Diag *diag = diag_error(diags, span, "'%s' is not %s", written, what);
    suggest_spelling(diag, span, written, choices, count);
    if (count) diag_note(diag, NOWHERE, "the choices are %s", text_string(&list));
    return diag;
}
