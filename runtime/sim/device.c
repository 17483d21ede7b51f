/* The simulator's device memory is the host's. */
#include "evt_device.h"
#include "host/error.h"

#include <stdlib.h>
#include <string.h>

evt_status evt_alloc(void **memory, size_t bytes) {
    if (posix_memalign(memory, 256, bytes ? bytes : 1) == 0) return EVT_OK;
    *memory = NULL;
    return evt_fail(EVT_NO_MEMORY, "cannot allocate %zu bytes", bytes);
}

void evt_free(void *memory) {
    free(memory);
}

evt_status evt_upload(void *device, const void *host, size_t bytes) {
    if (bytes) memcpy(device, host, bytes);
    return EVT_OK;
}

evt_status evt_download(void *host, const void *device, size_t bytes) {
    if (bytes) memcpy(host, device, bytes);
    return EVT_OK;
}

evt_status evt_race(evt_contender *contenders, int count, int rounds) {
    (void)contenders, (void)count, (void)rounds;
    return evt_fail(EVT_BAD_DEVICE, "the simulator has no clock: timing needs a GPU");
}

evt_status evt_time(evt_launcher launcher, const void *args, double *seconds) {
    *seconds = 0;
    return evt_race(&(evt_contender){launcher, &args, 1}, 1, 1);
}
