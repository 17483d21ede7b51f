#include "sim/deadlock.h"

#include "sim/gate.h"
#include "sim/mbarrier.h"
#include "sim/report.h"

/* Beyond this, further blocks would only repeat the story and crowd out its end. */
enum { MAX_CITATIONS = 14 };

/* Lanes held up in a collective only wait for the lane that is really stuck. */
static const Thread *stuck_lane(const Warp *warp) {
    const uint32_t asleep = warp->live & ~warp->arrived;
    return asleep ? &warp->lanes[first_lane(asleep)] : NULL;
}

static bool stuck_alike(const Thread *a, const Thread *b) {
    return b && a->block == b->block && a->site.line == b->site.line &&
           a->obstacle.mbarrier == b->obstacle.mbarrier && a->obstacle.gate == b->obstacle.gate;
}

static Name name_warps(const Warp *first, int count) {
    const Name warps = count > 1
                           ? evt_sim_name("warps %d-%d", first->index, first->index + count - 1)
                           : evt_sim_name("warp %d", first->index);
    return evt_sim_name("%s (block %d, %s)", evt_sim_role(first), first->block->index, warps.text);
}

static void cite_wait(const Thread *thread, const char *who) {
    const Mbarrier *barrier = thread->obstacle.mbarrier;
    const Gate *gate = thread->obstacle.gate;
    if (barrier)
        evt_sim_cite_as(thread->site, who, "waits for phase %u of %s, which has %s", barrier->phase,
                        evt_sim_name_mbarrier(thread, barrier).text,
                        evt_sim_describe_phase(barrier).text);
    else if (gate)
        evt_sim_cite_as(thread->site, who, "waits for %d threads, of which %d have come",
                        evt_sim_gate_quorum(gate, thread), gate->arrived);
    else
        evt_sim_cite_as(thread->site, who,
                        "waits for %d more registers per thread, which no warp has released",
                        thread->obstacle.registers);
}

_Noreturn void evt_sim_report_deadlock(const Cluster *cluster) {
    evt_sim_title("deadlock");
    for (int i = 0, cited = 0, count; i < cluster->warp_count && cited < MAX_CITATIONS;
         i += count) {
        const Warp *warp = &cluster->warps[i];
        const Thread *thread = stuck_lane(warp);
        count = 1;
        if (!thread) continue;
        while (i + count < cluster->warp_count && stuck_alike(thread, stuck_lane(warp + count)))
            count++;
        cite_wait(thread, name_warps(warp, count).text);
        cited++;
    }
    evt_sim_conclude("Nothing can end these waits. An arrival or a copy is missing, or a count or "
                     "a parity is wrong.");
}
