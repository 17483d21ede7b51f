/* Shadow memory: the last write to every shared byte, and the reads since. Each new access is held
 * against those by the clocks, so what is found does not depend on the order in which they ran. */
#ifndef EVT_SIM_SHADOW_H
#define EVT_SIM_SHADOW_H

#include "sim/machine.h"

typedef enum {
    ORDINARY_READ,
    ORDINARY_WRITE,
    MBARRIER_INIT,
    FETCH_IN_FLIGHT, /* a cp.async, whose time is its group. Nobody knows it to be over. */
    FETCHED,         /* the same once it is awaited: an ordinary write, made at the wait */
    BULK_LOAD,       /* writes, and is over when its mbarrier's phase is */
    BULK_STORE,      /* reads, and is over when its thread has awaited its group */
    WGMMA_READ,      /* is over when its warp has awaited its group */
} AccessKind;

/* The access is over for whoever knows that the agent in `slot` has reached `time`. An asynchronous
 * access is recorded when it is issued, with a time that is still to come. */
typedef struct {
    Site site;
    uint32_t time;
    uint16_t slot;
    uint16_t bytes; /* which ones of a chunk, as a set; the shadow fills this in */
    AccessKind kind;
    bool discarded; /* what it reads is not used, and so need not have been written */
} Access;

void evt_sim_start_shadow(Block *block);

static inline Access ordinary_access(const Thread *thread, AccessKind kind) {
    return (Access){
        .site = thread->site, .time = thread->warp->now, .slot = thread->id, .kind = kind};
}

static inline bool is_write(AccessKind kind) {
    return kind != ORDINARY_READ && kind != BULK_STORE && kind != WGMMA_READ;
}

/* Checks and records an access that lies within one chunk. */
void evt_sim_touch(Block *block, uint32_t offset, int bytes, const Access *access);

/* From now on, reading these before any write is no fault. The reader gets poison. */
void evt_sim_excuse_chunks(const Block *block, uint32_t offset, uint32_t bytes);

/* The thread has awaited its cp.async to `offset`. */
void evt_sim_note_fetched(const Thread *thread, uint32_t offset);

#endif
