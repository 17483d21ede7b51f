/* Happens-before, tracked with vector clocks.
 *
 * A clock holds, for every agent, the latest of its moments that is certain to have passed. An
 * agent is whatever finishes things in order, and has one slot in every clock:
 *
 *   agent                           its time
 *   a thread                        its warp's `now`, which ticks at every release and fence
 *   a thread, seen by TMA and wgmma the same, but only as far as a proxy fence has covered it
 *   a thread's mbar_init calls      the same, as far as fence_mbarrier_init has covered them
 *   a thread's TMA stores           commit groups that have read their source
 *   a warp's wgmma                  commit groups that are complete
 *   an mbarrier                     phases that are complete, and with them their TMA loads
 *   a named barrier                 how often it has opened
 *
 * The lanes of a warp nearly always know the same, so they share one clock that never changes, and
 * each keeps only its own times apart. With checking off there are no clocks: the calls that
 * update them do nothing, and those that ask them must not be made. */
#ifndef EVT_SIM_CLOCK_H
#define EVT_SIM_CLOCK_H

#include "sim/machine.h"

struct Clock {
    Clock *next_spare;
    int references;
    uint64_t id, last_merged;
    uint32_t times[];
};

void evt_sim_start_clocks(Cluster *cluster);

/* Gives an agent other than a thread its slot, if `*slot` is still 0, and returns it. */
int evt_sim_claim_slot(Cluster *cluster, int *slot);

/* A barrier gathers what its arrivals know in `*gathered`, which starts as NULL. Once anyone has
 * acquired that clock it must not change. */
void evt_sim_release(Thread *thread, Clock **gathered);
void evt_sim_release_slot(Cluster *cluster, Clock **gathered, int slot, uint32_t time);
void evt_sim_acquire(Thread *thread, const Clock *gathered);
void evt_sim_drop_clock(Cluster *cluster, Clock **clock);

/* A quicker acquire, for a thread that has itself released into `gathered`. */
void evt_sim_adopt(Thread *thread, Clock *gathered);

/* The thread has seen for itself that an agent has reached `time`. */
void evt_sim_learn(Thread *thread, int slot, uint32_t time);

static inline bool knows(const Thread *thread, int slot, uint32_t time) {
    return slot == thread->id || thread->known->times[slot] >= time;
}

/* Whether a proxy fence lies on the way from an ordinary access by thread `id` to `thread`. */
static inline bool knows_fenced(const Thread *thread, int id, uint32_t time) {
    return (id == thread->id && thread->proxy_fenced >= time) ||
           thread->known->times[thread->cluster->thread_count + id] >= time;
}

#endif
