/* wgmma. Each warp of a warpgroup computes its own 16 rows, and waits only for those. */
#ifndef EVT_SIM_WGMMA_H
#define EVT_SIM_WGMMA_H

#include "sim/machine.h"

void evt_sim_wgmma_at_exit(const Thread *self);

/* Once a block has ended: the four warps of each warpgroup must have issued the same number. */
void evt_sim_check_warpgroups(const Block *block);

#endif
