#include "host/error.h"

#include <stdarg.h>
#include <stdio.h>

/* Room for the simulator's longest report. */
static _Thread_local char message[4096];

evt_status evt_fail(evt_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

const char *evt_last_error(void) {
    return message;
}
