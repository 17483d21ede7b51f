/* Device memory and timing, so that one program serves both the GPU and the simulator.
 * Kernels do not need these: they take any device pointer. */
#ifndef EVT_DEVICE_H
#define EVT_DEVICE_H

#include "evt.h"

/* The memory is aligned to 256 bytes. The simulator refuses any call that would overrun it. */
EVT_API evt_status evt_alloc(void **memory, size_t bytes);
EVT_API void evt_free(void *memory);

/* Both copies wait for earlier work on the NULL stream, and for themselves. */
EVT_API evt_status evt_upload(void *device, const void *host, size_t bytes);
EVT_API evt_status evt_download(void *host, const void *device, size_t bytes);

/* A generated launcher, with its argument type erased. */
typedef evt_status (*evt_launcher)(const void *args, evt_stream stream);

/* The typical time of one launch, over many, after earlier work on the NULL stream. The simulator
 * has no clock, and refuses. */
EVT_API evt_status evt_time(evt_launcher launcher, const void *args, double *seconds);

typedef struct {
    evt_launcher launcher;
    const void *const *args; /* taken in turn: enough sets of tensors keep each out of the cache */
    int sets;
    double seconds; /* the result */
} evt_contender;

/* The same for several launchers. A GPU's clock swings with its load, so they take turns, in a new
 * order in each of `rounds` rounds of a few milliseconds. */
EVT_API evt_status evt_race(evt_contender *contenders, int count, int rounds);

#endif
