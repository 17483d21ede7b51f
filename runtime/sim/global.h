/* Global memory is the elements of the launch's tensors: not their padding, nor anything else. */
#ifndef EVT_SIM_GLOBAL_H
#define EVT_SIM_GLOBAL_H

#include "sim/machine.h"

void evt_sim_map_regions(Launch *launch);

void evt_sim_check_global_alignment(Site site, const void *start, size_t alignment);

/* Each checks an access to neighbouring elements of one tensor. */
void evt_sim_check_global_read(Site site, const void *start, size_t bytes);
void evt_sim_check_global_write(Site site, const void *start, size_t bytes);

#endif
