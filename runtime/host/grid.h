/* The size of a persistent grid. */
#ifndef EVT_HOST_GRID_H
#define EVT_HOST_GRID_H

#include "evt/launch.h"

/* A cluster for each item, up to the number that the device holds at once. Refuses a count of items
 * outside [1, 2^31), and a device that holds no cluster. */
evt_status evt_grid_blocks(const evt_kernel *kernel, int64_t items, int resident_clusters,
                           int *blocks);

#endif
