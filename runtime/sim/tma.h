/* TMA loads and stores. Each is checked when it is issued, and moves its data as late as it may. */
#ifndef EVT_SIM_TMA_H
#define EVT_SIM_TMA_H

#include "sim/machine.h"

/* Completes the oldest load, or under a seed any. Returns false if none is in flight. */
bool evt_sim_land_a_load(Cluster *cluster);

/* Reports stores that the thread has not awaited. With checking off, they finish now. */
void evt_sim_stores_at_exit(Thread *self);

#endif
