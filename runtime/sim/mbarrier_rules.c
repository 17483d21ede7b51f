#include "sim/mbarrier_rules.h"

#include "sim/clock.h"

static void cite_use(Site site, const char *verb, const Mbarrier *barrier) {
    evt_sim_cite(site, "%s %s", verb, evt_sim_name_mbarrier(site.thread, barrier).text);
}

static void cite_phase(Site site, const char *verb, uint32_t phase, const Mbarrier *barrier) {
    cite_use(site, evt_sim_name("%s phase %u of", verb, phase).text, barrier);
}

static void cite_count(const Mbarrier *barrier) {
    cite_use(barrier->init.site, evt_sim_name("sets a count of %d for", barrier->count).text,
             barrier);
}

/* ---- Initialisation comes before every use ---- */

static bool knows_released(const Thread *self, Moment init) {
    return knows(self, init.site.thread->init_slot, init.time);
}

void evt_sim_check_initialised(const Thread *self, const Mbarrier *barrier) {
    const Moment init = barrier->init;
    if (knows(self, init.site.thread->id, init.time) || knows_released(self, init)) return;
    evt_sim_title("race: an mbarrier may be used before it is initialised");
    cite_use(init.site, "sets up", barrier);
    cite_use(self->site, "uses", barrier);
    if (self->cluster->block_count == 1)
        evt_sim_conclude("Missing: a sync_block() or sync_threads() between them.");
    evt_sim_conclude("Missing: a fence_mbarrier_init() after the first, and then a sync_cluster(). "
                     "That barrier is relaxed, and publishes nothing without the fence.");
}

static void check_visible_to_copies(const Thread *self, const Mbarrier *barrier) {
    const Moment init = barrier->init;
    if (knows_released(self, init) || knows_fenced(self, init.site.thread->id, init.time)) return;
    evt_sim_title("TMA may not see an mbarrier's initialisation");
    cite_use(init.site, "sets up", barrier);
    cite_use(self->site, "signals", barrier);
    evt_sim_conclude("Missing: a fence_mbarrier_init() after the first.");
}

/* ---- A block outlives all that is sent to it ---- */

static _Noreturn void report_early_exit(const Mbarrier *barrier, Site signal, uint32_t phase) {
    const Site exit = barrier->block->last_exit;
    evt_sim_title("a block may exit while its shared memory is still in use");
    cite_phase(signal, "signals", phase, barrier);
    if (exit.thread) evt_sim_cite(exit, "is the last that this thread does before it exits");
    evt_sim_conclude("Missing: an mbar_wait() for that phase by a thread of block %d, before it "
                     "exits.",
                     barrier->block->index);
}

static void check_still_there(const Thread *self, const Mbarrier *barrier) {
    if (!barrier->block->live_threads) report_early_exit(barrier, self->site, barrier->phase);
}

static void check_nothing_left_over(const Mbarrier *barrier) {
    if (!barrier->arrivals) return;
    evt_sim_title("a block exits in the middle of an mbarrier's phase");
    cite_count(barrier);
    cite_phase(barrier->last_arrival, "is the last arrival in", barrier->phase, barrier);
    evt_sim_conclude("That phase has %s. %s", evt_sim_describe_phase(barrier).text,
                     barrier->block->cluster->live_threads
                         ? "If the rest come from other blocks, an mbar_wait() for it is missing "
                           "before the exit. Otherwise a count is wrong."
                         : "A count is wrong, or an arrival or a copy is missing.");
}

void evt_sim_check_mbarriers_at_exit(const Block *block) {
    for (int i = 0; i < block->mbarrier_count; i++) {
        const Mbarrier *barrier = block->mbarriers[i];
        if (barrier->outsider.thread &&
            block->at_exit->times[barrier->slot] <= barrier->outsider_phase)
            report_early_exit(barrier, barrier->outsider, barrier->outsider_phase);
        check_nothing_left_over(barrier);
    }
}

/* ---- Every signal belongs to one phase ---- */

static void check_phase_has_begun(const Thread *self, const Mbarrier *barrier) {
    if (knows(self, barrier->slot, barrier->phase)) return;
    evt_sim_title("race: a signal may count towards the wrong phase of an mbarrier");
    cite_count(barrier);
    cite_phase(barrier->last_arrival, "arrives before it, in", barrier->phase - !barrier->arrivals,
               barrier);
    cite_phase(self->site, "signals", barrier->phase, barrier);
    evt_sim_conclude("Nothing holds the last one back until phase %u is over. A count is too "
                     "small, or an mbar_wait() is missing.",
                     barrier->phase - 1);
}

void evt_sim_check_arrival(const Thread *self, const Mbarrier *barrier) {
    if (barrier->arrivals == barrier->count) {
        evt_sim_title("too many arrivals on an mbarrier");
        cite_count(barrier);
        cite_phase(self->site, "arrives in", barrier->phase, barrier);
        evt_sim_conclude("That phase already has %s. The count is too small, or the mbar_wait() "
                         "that holds this thread back until the phase is over is missing.",
                         evt_sim_describe_phase(barrier).text);
    }
    if (!self->launch->checking) return;
    check_still_there(self, barrier);
    /* A peer that takes no data from this block may arrive a phase ahead. If that lets a buffer be
     * reused too soon, the shadow memory reports it. */
    if (barrier->block == self->block) check_phase_has_begun(self, barrier);
}

void evt_sim_check_load(const Thread *self, const Mbarrier *barrier) {
    check_still_there(self, barrier);
    check_visible_to_copies(self, barrier);
    check_phase_has_begun(self, barrier);
}

static void check_all_landed(const Mbarrier *barrier) {
    if (!barrier->loads_in_flight) return;
    evt_sim_title("an mbarrier's phase completes before all its copies have landed");
    cite_phase(barrier->last_arrival, "is the last arrival in", barrier->phase, barrier);
    cite_phase(barrier->last_load, "also signals", barrier->phase, barrier);
    evt_sim_conclude("The phase expects only %lld bytes. mbar_expect() must count every copy: "
                     "those that peers multicast, and the parts of boxes outside the tensor.",
                     (long long)barrier->bytes_expected);
}

/* ---- Every wait is for one phase, though it gives only a parity ---- */

void evt_sim_check_wait(const Thread *self, const Mbarrier *barrier) {
    if (barrier->phase < 2 || knows(self, barrier->slot, barrier->phase - 1)) return;
    evt_sim_title("race: a wait may pass two phases early");
    cite_phase(self->site, "is let through by", barrier->phase - 1, barrier);
    evt_sim_conclude("Had it come before phase %u was over, it would have passed at once, as a "
                     "parity cannot tell phases two apart. Missing: a wait that orders this thread "
                     "after that phase.",
                     barrier->phase - 2);
}

/* Lanes that wait together pass together, so any one of them can vouch for its warp. */
static bool warp_has_passed(const Clock *clock, Moment wait) {
    const uint32_t *lanes = &clock->times[wait.site.thread->warp->lanes[0].id];
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane] >= wait.time) return true;
    return false;
}

void evt_sim_check_completion(const Mbarrier *barrier) {
    check_all_landed(barrier);
    for (int warp = 0; warp < MAX_BLOCK_WARPS; warp++) {
        const Moment wait = barrier->passed[warp];
        if (!wait.time || warp_has_passed(barrier->gathered, wait)) continue;
        evt_sim_title("race: a wait may miss its phase");
        cite_use(wait.site, evt_sim_name("waits for parity %u of", !(barrier->phase % 2)).text,
                 barrier);
        cite_phase(barrier->last_arrival, "is the last arrival in", barrier->phase, barrier);
        evt_sim_conclude("Nothing keeps that phase from completing before the wait has passed, "
                         "which would then block. The parity is wrong, a count is too small, or "
                         "the second thread lacks a wait for the first.");
    }
}
