/* The rules that make an mbarrier's phases mean the same under every schedule. */
#ifndef EVT_SIM_MBARRIER_RULES_H
#define EVT_SIM_MBARRIER_RULES_H

#include "sim/mbarrier.h"

void evt_sim_check_initialised(const Thread *self, const Mbarrier *barrier);
void evt_sim_check_arrival(const Thread *self, const Mbarrier *barrier);
void evt_sim_check_load(const Thread *self, const Mbarrier *barrier);
void evt_sim_check_wait(const Thread *self, const Mbarrier *barrier);
void evt_sim_check_completion(const Mbarrier *barrier);
void evt_sim_check_mbarriers_at_exit(const Block *block);

#endif
