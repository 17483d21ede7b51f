/* Instructions that the lanes of a warp execute together. Meeting in one orders no memory accesses,
 * unless the instruction says so, as sync_warp does. */
#ifndef EVT_SIM_WARP_H
#define EVT_SIM_WARP_H

#include "sim/machine.h"

typedef enum {
    ANY_LINE,   /* .sync: the lanes that have not exited meet, wherever they call it */
    SAME_LINE,  /* .sync.aligned: they must be in the very same call */
    WHOLE_WARP, /* as that, and none may have exited */
} Convergence;

struct Collective {
    Convergence convergence;
    void (*act)(Warp *warp); /* runs once for all, on every lane's `operands`; may be NULL */
};

/* Returns when every lane has come and the instruction has acted. */
void evt_sim_converge(Thread *self, const Collective *collective, void *operands);
void evt_sim_leave_warp(Thread *self);

#endif
