#include "sim/mbarrier.h"

#include "sim/clock.h"
#include "sim/journal.h"
#include "sim/mbarrier_rules.h"
#include "sim/scheduler.h"
#include "sim/shadow.h"
#include "sim/shared.h"

#include <string.h>

enum { MBARRIER_BYTES = 8, MAX_COUNT = (1 << 20) - 1 };

/* ---- Finding one ---- */

static Mbarrier *at_offset(const Block *block, uint32_t offset) {
    for (int i = 0; i < block->mbarrier_count; i++)
        if (block->mbarriers[i]->offset == offset) return block->mbarriers[i];
    return NULL;
}

const Mbarrier *evt_sim_mbarrier_in_slot(const Block *block, int slot) {
    int i = 0;
    while (block->mbarriers[i]->slot != slot) i++;
    return block->mbarriers[i];
}

static Mbarrier *find(const Thread *self, uint32_t address, const Block *target) {
    const uint32_t offset = evt_sim_shared_offset(self, address, MBARRIER_BYTES, MBARRIER_BYTES);
    Mbarrier *barrier = at_offset(target, offset);
    if (!barrier) {
        evt_sim_title("uninitialised mbarrier");
        evt_sim_cite(self->site, "uses %s", evt_sim_name_shared(self, target, offset).text);
        evt_sim_conclude("Missing: its mbar_init(), or the %s that holds this thread back until "
                         "that is done.",
                         self->cluster->block_count > 1 ? "sync_cluster()" : "barrier");
    }
    if (self->launch->checking) evt_sim_check_initialised(self, barrier);
    return barrier;
}

Name evt_sim_name_mbarrier(const Thread *observer, const Mbarrier *barrier) {
    return evt_sim_name_shared(observer, barrier->block, barrier->offset);
}

Name evt_sim_describe_phase(const Mbarrier *barrier) {
    const Name arrivals = evt_sim_name("%d of %d arrivals", barrier->arrivals, barrier->count);
    if (!barrier->bytes_expected && !barrier->bytes_landed) return arrivals;
    return evt_sim_name("%s and %lld of %lld bytes", arrivals.text,
                        (long long)barrier->bytes_landed, (long long)barrier->bytes_expected);
}

/* ---- Setting one up ---- */

static void check_count(const Thread *self, int count, int least, const char *unit) {
    if (count < least || count > MAX_COUNT)
        evt_sim_refuse(self->site, "illegal operand", "counts %d %s, but the range is %d to %d",
                       count, unit, least, MAX_COUNT);
}

static void check_room(const Thread *self, uint32_t offset) {
    const Mbarrier *old = at_offset(self->block, offset);
    if (old) {
        evt_sim_title("an mbarrier is initialised twice");
        evt_sim_cite(old->init.site, "sets up %s", evt_sim_name_mbarrier(self, old).text);
        evt_sim_cite(self->site, "sets it up again");
        evt_sim_conclude("One thread should initialise each mbarrier, once.");
    }
    if (self->block->mbarrier_count == MAX_BLOCK_MBARRIERS)
        evt_sim_refuse(self->site, "not modelled", "exceeds the simulator's %d mbarriers per block",
                       MAX_BLOCK_MBARRIERS);
}

void evt_sim_mbar_init(uint32_t barrier, int count, int line) {
    Thread *self = evt_sim_enter("mbar_init", line);
    Block *block = self->block;
    const uint32_t offset = evt_sim_shared_offset(self, barrier, MBARRIER_BYTES, MBARRIER_BYTES);
    check_count(self, count, 1, "arrivals");
    check_room(self, offset);
    const Access access = ordinary_access(self, MBARRIER_INIT);
    evt_sim_touch(block, offset, MBARRIER_BYTES, &access);

    Mbarrier *made = NEW(&self->cluster->arena, Mbarrier, 1);
    *made = (Mbarrier){block, offset, count, .init = {self->site, access.time}};
    evt_sim_claim_slot(self->cluster, &made->slot);
    evt_sim_claim_slot(self->cluster, &self->init_slot);
    block->mbarriers[block->mbarrier_count++] = made;
}

void evt_sim_fence_mbarrier_init(int line) {
    Thread *self = evt_sim_enter_on_hopper("fence_mbarrier_init", line);
    if (!self->init_slot) return;
    self->inits_released = self->warp->now++;
    evt_sim_learn(self, self->init_slot, self->inits_released);
}

/* ---- Signalling ---- */

static void complete_if_ready(Mbarrier *barrier) {
    Cluster *cluster = barrier->block->cluster;
    if (barrier->arrivals < barrier->count || barrier->bytes_landed != barrier->bytes_expected)
        return;
    if (cluster->launch->checking) evt_sim_check_completion(barrier);
    evt_sim_release_slot(cluster, &barrier->gathered, barrier->slot, ++barrier->phase);
    evt_sim_drop_clock(cluster, &barrier->completed);
    barrier->completed = barrier->gathered;
    barrier->gathered = NULL;
    barrier->arrivals = 0;
    barrier->bytes_expected = barrier->bytes_landed = 0;
    memset(barrier->passed, 0, sizeof barrier->passed);
    evt_sim_wake_all(&barrier->waiters);
}

static void note_outsider(Mbarrier *barrier, const Thread *self) {
    barrier->outsider = self->site;
    barrier->outsider_phase = barrier->phase;
}

static void arrive(Thread *self, Mbarrier *barrier, int bytes) {
    evt_sim_check_arrival(self, barrier);
    if (barrier->block != self->block) note_outsider(barrier, self);
    evt_sim_release(self, &barrier->gathered);
    JOURNAL(arrival, self, barrier);
    barrier->last_arrival = self->site;
    barrier->bytes_expected += bytes;
    barrier->arrivals++;
    complete_if_ready(barrier);
}

void evt_sim_mbar_arrive(uint32_t barrier, int line) {
    Thread *self = evt_sim_enter("mbar_arrive", line);
    arrive(self, find(self, barrier, self->block), 0);
}

void evt_sim_mbar_arrive_remote(uint32_t barrier, int rank, int line) {
    Thread *self = evt_sim_enter_on_hopper("mbar_arrive_remote", line);
    if (rank < 0 || rank >= self->cluster->block_count)
        evt_sim_refuse(self->site, "illegal operand", "names rank %d in a cluster of %d blocks",
                       rank, self->cluster->block_count);
    arrive(self, find(self, barrier, &self->cluster->blocks[rank]), 0);
}

void evt_sim_mbar_expect(uint32_t barrier, int bytes, int line) {
    Thread *self = evt_sim_enter_on_hopper("mbar_expect", line);
    check_count(self, bytes, 0, "bytes");
    arrive(self, find(self, barrier, self->block), bytes);
}

Mbarrier *evt_sim_attach_load(Thread *self, uint32_t address, Block *target) {
    Mbarrier *barrier = find(self, address, target);
    note_outsider(barrier, self);
    barrier->last_load = self->site;
    barrier->loads_in_flight++;
    return barrier;
}

void evt_sim_complete_load(Mbarrier *barrier, int bytes) {
    barrier->loads_in_flight--;
    barrier->bytes_landed += bytes;
    complete_if_ready(barrier);
}

/* ---- Waiting ---- */

/* The hardware sees only the current phase's parity. So parity 1 passes on a fresh mbarrier, and a
 * thread that sleeps through two phases has missed its own. */
void evt_sim_mbar_wait(uint32_t barrier, int parity, int line) {
    Thread *self = evt_sim_enter_on_hopper("mbar_wait", line);
    Mbarrier *awaited = find(self, barrier, self->block);
    if (parity != 0 && parity != 1)
        evt_sim_refuse(self->site, "illegal operand", "gives parity %d, not 0 or 1", parity);
    while (awaited->phase % 2 == (uint32_t)parity)
        evt_sim_sleep(self, &awaited->waiters, (Obstacle){.mbarrier = awaited});
    JOURNAL(phase_wait, self, awaited);
    if (!self->launch->checking) return;
    evt_sim_check_wait(self, awaited);
    Moment *passed = &awaited->passed[self->warp->index];
    if (!passed->time) *passed = (Moment){self->site, self->warp->now};
    evt_sim_acquire(self, awaited->completed);
}
