#include "driver/progress.h"

#include <stdio.h>
#include <unistd.h>

static int columns_shown;

void show_progress(const char *stage, int done, int total) {
    erase_progress();
    if (isatty(STDERR_FILENO))
        columns_shown = done ? fprintf(stderr, "%s %d of %d", stage, done, total)
                             : fprintf(stderr, "%s %d", stage, total);
    else if (done == 0)
        fprintf(stderr, "%s %d\n", stage, total);
}

/* Spaces work on every terminal, even one that knows no escape codes. */
void erase_progress(void) {
    if (columns_shown > 0) fprintf(stderr, "\r%*s\r", columns_shown, "");
    columns_shown = 0;
}
