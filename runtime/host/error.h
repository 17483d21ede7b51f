/* The message behind evt_last_error. */
#ifndef EVT_HOST_ERROR_H
#define EVT_HOST_ERROR_H

#include "evt.h"

/* Records the message for this thread, and returns `status`. */
evt_status evt_fail(evt_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
