#include "host/grid.h"

#include "host/error.h"

#include <inttypes.h>

enum { MOST_SPLIT_ITEMS = 1 << 18 };

evt_status evt_check_cluster(const char *kernel, const evt_gpu *gpu, int blocks) {
    if (gpu->clusters[blocks] > 0) return EVT_OK;
    return evt_fail(EVT_BAD_DEVICE,
                    "%s: this device has no room for a cluster of %d blocks; give the kernel a "
                    "schedule with a smaller cluster",
                    kernel, blocks);
}

evt_status evt_grid_blocks(const evt_kernel *kernel, int64_t items, int resident_clusters,
                           int *blocks) {
    if (items < 1 || items > INT32_MAX)
        return evt_fail(EVT_BAD_ARGUMENT,
                        "%s: these sizes make %" PRId64 " tiles; a launch takes 1 to 2^31 - 1",
                        kernel->name, items);
    /* The GPU divides a block's index by the cluster's size in float. */
    if (kernel->one_item_each && kernel->cluster_blocks > 1 && items > MOST_SPLIT_ITEMS)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: %" PRId64 " tiles are too many to split",
                        kernel->name, items);
    if (resident_clusters < 1)
        return evt_fail(EVT_BAD_DEVICE,
                        "%s: this device has no room for a cluster of %d blocks, each with %d "
                        "threads and %d bytes of shared memory",
                        kernel->name, kernel->cluster_blocks, kernel->threads,
                        kernel->shared_bytes);
    const int most = kernel->clusters ? (int)kernel->clusters : resident_clusters;
    const int clusters = items < most || kernel->one_item_each ? (int)items : most;
    *blocks = clusters * kernel->cluster_blocks;
    return EVT_OK;
}
