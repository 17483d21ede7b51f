/* The model by which a launcher chooses its tile and its split. The compiler calls it too, and
 * supplies its numbers. tests/bench/costs.py judges it against measured times. */
#include "evt/launch.h"

/* Clusters lie within one of eight unequal groups of SMs, so large ones leave some SMs out. */
const evt_gpu *evt_h100(void) {
    static const evt_gpu h100 = {{0, 132, 66, 39, 30, 22, 17, 15, 15}};
    return &h100;
}

static double larger(double a, double b) {
    return a > b ? a : b;
}

/* Two limits that are nearly equal get in each other's way. */
static double overlapped(double a, double b) {
    const double most = larger(larger(a, b), 1), ratio = (a < b ? a : b) / most;
    return most * (1 + ratio * ratio * ratio * ratio / 5);
}

static double cycles_with(const evt_work *work, const evt_gpu *gpu, int splits) {
    const int blocks = work->cluster_blocks * splits;
    const double waves = (double)evt_ceil_div(work->items, evt_larger(gpu->clusters[blocks], 1));
    const double busy = (double)work->items * blocks / larger(waves * gpu->clusters[1], 1);
    const double main_loop = (double)evt_ceil_div(work->k_blocks, splits) *
                             (work->k_block_cycles + busy * work->crowding_cycles);
    const double tile = main_loop + work->epilogue_cycles;
    const double later_tile = work->pingpong ? larger(main_loop, tile / 2) : tile;
    return overlapped(main_loop + larger(waves - 1, 0) * later_tile, (double)work->memory_cycles) +
           work->epilogue_cycles + (splits > 1 ? work->gather_cycles : 0);
}

int evt_splits_that_fit(int wanted, int64_t items, const evt_gpu *gpu) {
    int splits = 1;
    while (splits < wanted && items <= gpu->clusters[splits + 1]) splits++;
    return splits;
}

evt_estimate evt_estimate_work(const evt_work *work, const evt_gpu *gpu) {
    enum { BRIEF_CYCLES = 9000 };
    if (!gpu) gpu = evt_h100();
    evt_estimate best = {cycles_with(work, gpu, 1), 1, false};
    const int most = evt_splits_that_fit(work->most_splits, work->items, gpu);
    if (most > 1 && work->k_blocks > 1) {
        /* If a split pays, so does the widest. Take the fewest blocks that give its share. */
        const int splits = (int)evt_ceil_div(work->k_blocks, evt_ceil_div(work->k_blocks, most));
        const double cycles = cycles_with(work, gpu, splits);
        if (cycles < best.cycles) best = (evt_estimate){cycles, splits, false};
    }
    best.admits_next = best.splits > 1 || best.cycles < BRIEF_CYCLES;
    return best;
}
