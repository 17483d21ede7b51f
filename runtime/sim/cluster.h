/* How a cluster starts, and how its threads and blocks end. */
#ifndef EVT_SIM_CLUSTER_H
#define EVT_SIM_CLUSTER_H

#include "sim/machine.h"

void evt_sim_start_cluster(Launch *launch, int index);
void evt_sim_exit_thread(Thread *self);

#endif
