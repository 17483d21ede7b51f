#include "sim/warp.h"

#include "sim/banks.h"
#include "sim/clock.h"
#include "sim/report.h"
#include "sim/scheduler.h"

static _Noreturn void report_divergence(const Thread *waiting, const Thread *other) {
    evt_sim_title("the lanes of a warp have diverged");
    evt_sim_cite(waiting->site, "needs all lanes of the warp");
    evt_sim_cite(other->site, "is where this lane went instead");
    evt_sim_conclude("Every lane must reach the first call: take it out of any branch that only "
                     "some lanes take.");
}

static void complete_if_all_arrived(Warp *warp) {
    if (!warp->arrived || warp->arrived != warp->live) return;
    if (warp->collective->convergence == WHOLE_WARP && warp->live != ~0u)
        evt_sim_refuse(
            warp->lanes[first_lane(warp->live)].site, "the lanes of a warp have diverged",
            "needs all lanes of the warp, but lane %d has exited", first_lane(~warp->live));
    settle_banks(warp);
    if (warp->collective->act) warp->collective->act(warp);
    warp->runnable = warp->live;
    warp->arrived = 0;
}

void evt_sim_converge(Thread *self, const Collective *collective, void *operands) {
    Warp *warp = self->warp;
    if (warp->arrived) {
        const Thread *first = &warp->lanes[first_lane(warp->arrived)];
        if (warp->collective != collective ||
            (collective->convergence != ANY_LINE && first->site.line != self->site.line))
            report_divergence(first, self);
    }
    self->operands = operands;
    warp->collective = collective;
    warp->arrived |= 1u << self->lane;
    warp->runnable &= ~warp->arrived;
    complete_if_all_arrived(warp);
    evt_sim_give_way(self); /* even the last to come, which must not run ahead of the rest */
    self->operands = NULL;
}

void evt_sim_leave_warp(Thread *self) {
    self->warp->live &= ~(1u << self->lane);
    self->warp->runnable &= self->warp->live;
    if (!self->warp->live) settle_banks(self->warp);
    complete_if_all_arrived(self->warp);
}

/* ---- shuffle ---- */

typedef struct {
    uint32_t given, taken;
    int source;
} ShuffleOperands;

static void exchange(Warp *warp) {
    for (int lane = 0; lane < LANES; lane++) {
        if (!has_lane(warp->live, lane)) continue;
        ShuffleOperands *own = warp->lanes[lane].operands;
        if (!has_lane(warp->live, own->source))
            evt_sim_refuse(warp->lanes[lane].site, "the lanes of a warp have diverged",
                           "reads lane %d, which has exited", own->source);
        own->taken = ((const ShuffleOperands *)warp->lanes[own->source].operands)->given;
    }
}

uint32_t evt_sim_shuffle(uint32_t value, int lane, int line) {
    static const Collective collective = {ANY_LINE, exchange};
    ShuffleOperands operands = {.given = value, .source = lane & (LANES - 1)};
    evt_sim_converge(evt_sim_enter("shuffle", line), &collective, &operands);
    return operands.taken;
}

uint32_t evt_sim_shuffle_xor(uint32_t value, uint32_t lane_mask, int line) {
    static const Collective collective = {ANY_LINE, exchange};
    Thread *self = evt_sim_enter("shuffle_xor", line);
    ShuffleOperands operands = {.given = value, .source = self->lane ^ (int)(lane_mask % LANES)};
    evt_sim_converge(self, &collective, &operands);
    return operands.taken;
}

/* ---- elect_one ---- */

static void elect(Warp *warp) {
    *(bool *)warp->lanes[first_lane(warp->live)].operands = true;
}

bool evt_sim_elect_one(int line) {
    static const Collective collective = {ANY_LINE, elect};
    bool elected = false;
    evt_sim_converge(evt_sim_enter_on_hopper("elect_one", line), &collective, &elected);
    return elected;
}

/* ---- sync_warp ---- */

static void order_lanes(Warp *warp) {
    Clock *gathered = NULL;
    for (int lane = 0; lane < LANES; lane++)
        if (has_lane(warp->live, lane)) evt_sim_release(&warp->lanes[lane], &gathered);
    for (int lane = 0; lane < LANES; lane++)
        if (has_lane(warp->live, lane)) evt_sim_adopt(&warp->lanes[lane], gathered);
    evt_sim_drop_clock(warp->block->cluster, &gathered);
}

void evt_sim_sync_warp(int line) {
    static const Collective collective = {ANY_LINE, order_lanes};
    evt_sim_converge(evt_sim_enter("sync_warp", line), &collective, NULL);
}
