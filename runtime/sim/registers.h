/* setmaxnreg: warps hand registers to each other through their block's pool. */
#ifndef EVT_SIM_REGISTERS_H
#define EVT_SIM_REGISTERS_H

#include "sim/machine.h"

/* Per thread: all that __launch_bounds__(threads, 1) allows. */
int evt_sim_registers_at_start(const evt_kernel *kernel);

#endif
