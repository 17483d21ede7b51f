/* While a wgmma is in flight its accumulators belong to the tensor cores. The simulator moves their
 * values into a tile of its own and leaves poison in the threads' variables: a read gets that,
 * and a write shows when the values are due back. */
#ifndef EVT_SIM_ACCUMULATORS_H
#define EVT_SIM_ACCUMULATORS_H

#include "sim/multiply.h"

struct Accumulators {
    Accumulators *next;
    Word *registers[LANES];
    int n;
    uint32_t group; /* of the last wgmma that writes them */
    Site site;
    Word tile[WARP_ROWS * MAX_WGMMA_N]; /* in rows of n */
};

/* The accumulators at each lane's `registers`: taken now, or in flight already. */
Accumulators *evt_sim_take_accumulators(Warp *warp, Word *const *registers, int n, bool accumulate);

/* Gives back those whose group the warp has awaited. */
void evt_sim_return_accumulators(Warp *warp);

#endif
