/* The simulator's device memory is the host's. */
#include "evt/launch.h"
#include "evt_device.h"
#include "host/allocations.h"
#include "host/error.h"

#include <stdlib.h>
#include <string.h>

evt_status evt_alloc(void **memory, size_t bytes) {
    *memory = NULL;
    void *block = NULL;
    if (bytes < PTRDIFF_MAX && posix_memalign(&block, 256, bytes + 1) == 0 &&
        evt_note_allocation(block, bytes)) {
        *memory = block;
        return EVT_OK;
    }
    free(block);
    return evt_fail(EVT_NO_MEMORY, "cannot allocate %zu bytes", bytes);
}

void evt_free(void *memory) {
    evt_forget_allocation(memory);
    free(memory);
}

static evt_status check_copy(const char *who, const void *device, const void *host, size_t bytes) {
    EVT_TRY(evt_check_allocation(who, "device", device, bytes));
    return evt_check_allocation(who, "host", host, bytes);
}

evt_status evt_upload(void *device, const void *host, size_t bytes) {
    EVT_TRY(check_copy(__func__, device, host, bytes));
    if (bytes) memcpy(device, host, bytes);
    return EVT_OK;
}

evt_status evt_download(void *host, const void *device, size_t bytes) {
    EVT_TRY(check_copy(__func__, device, host, bytes));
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
