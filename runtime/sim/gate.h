/* The hardware's own barriers: sync_block, sync_threads, in_any_thread and sync_cluster. */
#ifndef EVT_SIM_GATE_H
#define EVT_SIM_GATE_H

#include "sim/machine.h"

/* How many threads open a gate of this thread's block or cluster. */
int evt_sim_gate_quorum(const Gate *gate, const Thread *thread);

/* A gate for all threads stops waiting for one that exits. */
void evt_sim_leave_gates(Thread *self);

#endif
