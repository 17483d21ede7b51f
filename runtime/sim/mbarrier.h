/* mbarriers. A phase completes when it has had all its arrivals and all the bytes they announced.
 * The state is kept outside shared memory, where no stray write can corrupt it. */
#ifndef EVT_SIM_MBARRIER_H
#define EVT_SIM_MBARRIER_H

#include "sim/machine.h"
#include "sim/report.h"

typedef struct {
    Site site;
    uint32_t time;
} Moment;

struct Mbarrier {
    Block *block;
    uint32_t offset;
    int count;
    Moment init;

    uint32_t phase; /* the current one, and so the number completed */
    int arrivals;
    int64_t bytes_expected, bytes_landed;
    int loads_in_flight;
    Site last_arrival, last_load;
    Thread *waiters;

    int slot;
    Clock *gathered, *completed;    /* by the current phase, and by the one before */
    Moment passed[MAX_BLOCK_WARPS]; /* each warp's first wait that the phase before let through */
    Site outsider;                  /* the last signal from another block or a copy */
    uint32_t outsider_phase;
};

/* A TMA load will signal the mbarrier that `address` names, but in block `target`. */
Mbarrier *evt_sim_attach_load(Thread *self, uint32_t address, Block *target);
void evt_sim_complete_load(Mbarrier *barrier, int bytes);

/* For reports. */
const Mbarrier *evt_sim_mbarrier_in_slot(const Block *block, int slot);
Name evt_sim_name_mbarrier(const Thread *observer, const Mbarrier *barrier);
Name evt_sim_describe_phase(const Mbarrier *barrier);

#endif
