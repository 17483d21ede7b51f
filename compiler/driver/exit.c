#include "driver/exit.h"

#include "driver/progress.h"

#include <stdarg.h>
#include <stdio.h>

void print_error(const char *format, ...) {
    erase_progress();
    fflush(stdout); /* so that a log of both streams keeps their order */
    va_list arguments;
    va_start(arguments, format);
    fputs("evtc: error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}
