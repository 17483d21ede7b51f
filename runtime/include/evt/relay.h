/* A relay keeps a last wave from leaving SMs idle. The clusters, its runners, take whole tiles
 * until less than two waves are left. Then they form teams. Each lays the K blocks of its tiles end
 * to end, and gives its runners equal stretches of them until they run out, so that a tile may have
 * two legs. The runner of the first leaves its accumulators in the workspace, as a baton, and the
 * next goes on from those. So a sum is added up in the same order as ever, and has the same bits.
 *
 * A runner takes its legs backwards. The one that it hands over thus comes first, and the one that
 * it takes over comes last, by when that is ready. All teams are at the same K block at the same
 * time, and so share their operands in L2.
 *
 * A runner only ever waits for one of a lower index. If other kernels leave no room for all at
 * once, that relies on clusters starting in that order, as GPUs do, though CUDA does not promise
 * it. */
#ifndef EVT_RELAY_H
#define EVT_RELAY_H

#include "tiling.h"

typedef struct {
    char *batons;
    uint64_t mark;    /* that says a baton is ready. Whoever takes it clears that again */
    uint32_t runners; /* 0 if there is no relay */
    uint32_t waves;   /* of whole tiles, before it begins */
    uint32_t teams;
    uint32_t stretch; /* a runner's K blocks: at least as many as a tile has */
    uint32_t items, k_blocks;
} evt_relay;

/* The last two waves, of which the second is not full, are the relay. */
static inline int64_t evt_whole_waves(int64_t items, int64_t runners) {
    return items / runners - 1;
}

/* As the tiling has it, unless `batons` is NULL. */
EVT_API evt_relay evt_plan_relay(const evt_tiling *tiling, int64_t items, int64_t k_blocks,
                                 char *batons);

#endif
