/* Addresses in shared memory. */
#ifndef EVT_SIM_SHARED_H
#define EVT_SIM_SHARED_H

#include "sim/machine.h"

/* The offset in the thread's own block of an access of `bytes` at `address`. Reports one that is
 * misaligned, out of bounds or in another block. */
uint32_t evt_sim_shared_offset(const Thread *thread, uint32_t address, uint32_t bytes,
                               uint32_t alignment);

#endif
