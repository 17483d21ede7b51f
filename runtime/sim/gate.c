#include "sim/gate.h"

#include "sim/clock.h"
#include "sim/journal.h"
#include "sim/report.h"
#include "sim/scheduler.h"
#include "sim/warp.h"

static const Collective aligned = {SAME_LINE, NULL};

int evt_sim_gate_quorum(const Gate *gate, const Thread *thread) {
    if (gate->expected) return gate->expected;
    return gate == &thread->cluster->gate ? thread->cluster->live_threads
                                          : thread->block->live_threads;
}

static void open_gate(Gate *gate, Cluster *cluster) {
    const bool relaxed = gate == &cluster->gate;
    gate->openings++;
    if (!relaxed)
        evt_sim_release_slot(cluster, &gate->gathered, evt_sim_claim_slot(cluster, &gate->slot),
                             gate->openings);
    for (Thread *thread = gate->waiters; thread; thread = thread->next_waiter) {
        if (relaxed)
            evt_sim_acquire(thread, gate->gathered);
        else
            evt_sim_adopt(thread, gate->gathered);
    }
    evt_sim_drop_clock(cluster, &gate->gathered);
    gate->last_opener = gate->waiters->site;
    gate->arrived = 0;
    gate->had_vote = gate->has_vote;
    gate->has_vote = false;
    evt_sim_wake_all(&gate->waiters);
}

static void open_if_full(Gate *gate, Thread *self) {
    if (gate->arrived && gate->arrived >= evt_sim_gate_quorum(gate, self))
        open_gate(gate, self->cluster);
}

/* A gate counts whole warps, so the lanes of one that have exited count as well. */
static void pass(Thread *self, Gate *gate) {
    const uint32_t live = self->warp->live;
    JOURNAL(gate, self, gate);
    gate->arrived++;
    if (gate->expected && self->lane == first_lane(live))
        gate->arrived += __builtin_popcount(~live);
    evt_sim_enlist(self, &gate->waiters, (Obstacle){.gate = gate});
    open_if_full(gate, self);
    evt_sim_give_way(self);
}

void evt_sim_leave_gates(Thread *self) {
    open_if_full(&self->block->gates[0], self);
    open_if_full(&self->cluster->gate, self);
}

static void check_company(const Thread *self, const Gate *gate, int id, int count) {
    if (gate->arrived && gate->expected != count) {
        evt_sim_title("threads disagree about a barrier's count");
        evt_sim_cite(gate->waiters->site, "waits at barrier %d for %d threads", id,
                     evt_sim_gate_quorum(gate, self));
        evt_sim_cite(self->site, "joins it with another count");
        evt_sim_conclude("Give both the same count, or give each a barrier of its own.");
    }
    if (self->launch->checking && gate->openings && !knows(self, gate->slot, gate->openings)) {
        evt_sim_title("race: threads may meet the wrong partners at a barrier");
        evt_sim_cite(gate->last_opener, "opens barrier %d without the warp below", id);
        evt_sim_cite(self->site, "could have come in time to be counted there");
        evt_sim_conclude("The count is too small, or two groups of warps share one barrier id.");
    }
}

static bool sync_named(Thread *self, int id, int count, bool vote) {
    Gate *gate = &self->block->gates[id];
    evt_sim_converge(self, &aligned, NULL);
    check_company(self, gate, id, count);
    gate->expected = count;
    gate->has_vote |= vote;
    evt_sim_release(self, &gate->gathered);
    pass(self, gate);
    return gate->had_vote;
}

void evt_sim_sync_block(int line) {
    sync_named(evt_sim_enter("sync_block", line), 0, 0, false);
}

static void check_operands(const Thread *self, int id, int count) {
    if (id < 0 || id >= NAMED_BARRIERS)
        evt_sim_refuse(self->site, "illegal operand", "names barrier %d, but a block has 0 to %d",
                       id, NAMED_BARRIERS - 1);
    if (count <= 0 || count % LANES)
        evt_sim_refuse(self->site, "illegal operand", "counts %d threads, not whole warps", count);
}

void evt_sim_sync_threads(int id, int count, int line) {
    Thread *self = evt_sim_enter("sync_threads", line);
    check_operands(self, id, count);
    sync_named(self, id, count, false);
}

bool evt_sim_in_any_thread(int id, int count, bool holds, int line) {
    Thread *self = evt_sim_enter("in_any_thread", line);
    check_operands(self, id, count);
    return sync_named(self, id, count, holds);
}

/* The arrival is relaxed: it publishes only what fence_mbarrier_init has released. */
void evt_sim_sync_cluster(int line) {
    Thread *self = evt_sim_enter_on_hopper("sync_cluster", line);
    Gate *gate = &self->cluster->gate;
    evt_sim_converge(self, &aligned, NULL);
    if (self->inits_released)
        evt_sim_release_slot(self->cluster, &gate->gathered, self->init_slot, self->inits_released);
    pass(self, gate);
}
