/* Refuses a kernel that was compiled against another runtime's headers. */
#include "evt/launch.h"
#include "host/error.h"

#include <string.h>

evt_status evt_check_runtime(const char *kernel, const char *compiled, const char *linked) {
    if (strcmp(compiled, linked) == 0) return EVT_OK;
    return evt_fail(EVT_BAD_RUNTIME,
                    "%s: compiled for %s, but linked with %s; link the former, or compile it again",
                    kernel, compiled, linked);
}
