/* How the command ends, and its messages that are not about a place in the source. */
#ifndef DRIVER_EXIT_H
#define DRIVER_EXIT_H

#include "base/base.h"

typedef enum {
    EXIT_OK = 0,
    EXIT_FAILED = 1, /* a bad program, file or result, or a hazard */
    EXIT_USAGE = 2,
} Exit;

void print_error(const char *format, ...) PRINTF(1);

/* Each prints `evtc: error: ...`, and is the status to return. */
#define FAIL(...) (print_error(__VA_ARGS__), EXIT_FAILED)
#define MISUSE(...) (print_error(__VA_ARGS__), EXIT_USAGE)

/* Returns from the calling function unless `step` succeeds. */
#define TRY(step)                               \
    do {                                        \
        const Exit outcome = (step);            \
        if (outcome != EXIT_OK) return outcome; \
    } while (0)

#endif
