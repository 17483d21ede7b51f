/* A relay, as its kernel is told of it. */
#include "evt/relay.h"

/* No earlier launch has left it in the workspace, and no input can know it. */
static uint64_t fresh_mark(void) {
    static uint64_t made;
    const uint64_t number = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED);
    return ((uintptr_t)&made + number) * UINT64_C(0x9e3779b97f4a7c15);
}

evt_relay evt_plan_relay(const evt_tiling *tiling, int64_t items, int64_t k_blocks, char *batons) {
    const int64_t runners = tiling->runners, teams = tiling->teams;
    if (!runners || !batons || items <= runners) return (evt_relay){NULL, 0, 0, UINT32_MAX};
    const int64_t waves = evt_whole_waves(items, runners);
    const int64_t tiles = evt_ceil_div(items - waves * runners, teams);
    return (evt_relay){batons,
                       fresh_mark(),
                       (uint32_t)runners,
                       (uint32_t)waves,
                       (uint32_t)teams,
                       (uint32_t)evt_ceil_div(tiles * k_blocks, runners / teams),
                       (uint32_t)items,
                       (uint32_t)k_blocks};
}
