#ifndef EVT_SIM_DEADLOCK_H
#define EVT_SIM_DEADLOCK_H

#include "sim/machine.h"

/* Says who waits for what, once no thread can run and no copy is in flight. */
_Noreturn void evt_sim_report_deadlock(const Cluster *cluster);

#endif
