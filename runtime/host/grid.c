#include "host/grid.h"

#include "host/error.h"

#include <inttypes.h>

evt_status evt_grid_blocks(const evt_kernel *kernel, int64_t items, int resident_clusters,
                           int *blocks) {
    if (items < 1 || items > INT32_MAX)
        return evt_fail(EVT_BAD_ARGUMENT,
                        "%s: these sizes make %" PRId64 " tiles; a launch takes 1 to 2^31 - 1",
                        kernel->name, items);
    if (resident_clusters < 1)
        return evt_fail(EVT_BAD_DEVICE,
                        "%s: this device has no room for a cluster of %d blocks, each with %d "
                        "threads and %d bytes of shared memory",
                        kernel->name, kernel->cluster_blocks, kernel->threads,
                        kernel->shared_bytes);
    const int clusters = items < resident_clusters ? (int)items : resident_clusters;
    *blocks = clusters * kernel->cluster_blocks;
    return EVT_OK;
}
