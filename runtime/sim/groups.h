/* Commit groups work alike for TMA stores, cp.async and wgmma. */
#ifndef EVT_SIM_GROUPS_H
#define EVT_SIM_GROUPS_H

#include "sim/clock.h"
#include "sim/journal.h"
#include "sim/report.h"
#include "sim/shadow.h"

/* Adds an operation to the open group, and returns how the shadow memory should record it. */
static inline Access join_open_group(Groups *groups, const Thread *issuer, AccessKind kind) {
    groups->newest = groups->committed + 1;
    groups->newest_site = issuer->site;
    return (Access){.site = issuer->site,
                    .time = groups->newest,
                    .slot = evt_sim_claim_slot(issuer->cluster, &groups->slot),
                    .kind = kind};
}

/* Marks all but the `pending` newest committed groups as complete. */
static inline void await_groups(Groups *groups, const Thread *waiter, int pending) {
    if (pending < 0)
        evt_sim_refuse(waiter->site, "illegal operand", "leaves %d groups pending", pending);
    JOURNAL(group_wait, waiter, groups, pending);
    if (groups->committed - groups->awaited > (uint32_t)pending)
        groups->awaited = groups->committed - pending;
}

static inline void learn_awaited(Thread *thread, const Groups *groups) {
    if (groups->slot) evt_sim_learn(thread, groups->slot, groups->awaited);
}

/* Reports work that was never awaited. Its calls are named `family`_commit and `family`_wait. */
static inline void check_groups_at_exit(const Groups *groups, const Thread *self, const char *title,
                                        const char *family, const char *by_whom) {
    if (!self->launch->checking || groups->newest <= groups->awaited) return;
    evt_sim_title("%s", title);
    evt_sim_cite(groups->newest_site, "may still be running");
    evt_sim_cite(self->site, "is the last that this thread does before it exits");
    const Name commit = evt_sim_name("a %s_commit() and ", family);
    evt_sim_conclude("Missing: %sa %s_wait(0)%s.",
                     groups->newest > groups->committed ? commit.text : "", family, by_whom);
}

#endif
