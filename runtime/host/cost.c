/* The model of how long a kernel takes with a tiling. */
#include "host/tile.h"

/* Nanoseconds, or shares. tests/bench/costs.py fits them to times.csv.gz, and judges the fit. */
#ifndef EVT_FITTED
#define EVT_FITTED static const
#endif
EVT_FITTED struct {
    double mma;             /* for a cycle of the tensor cores */
    double lone, together;  /* and more if they have one slab at a time, or two warpgroups' */
    double transposing;     /* and yet more for one slab, if the columns' operand is column-major */
    double read;            /* for a byte that they read from shared memory */
    double filled, skipped; /* for a byte into one SM, and for one that a last panel leaves out */
    double fetched;         /* for a byte from L2, while all SMs fetch */
    double paired;          /* the share of it, if the neighbouring SM asks for it too */
    double scattered;       /* the same, if the blocks took whichever SMs came free */
    double contended;       /* and more, if several clusters wait for it to come from DRAM */
    double dram;            /* for a byte */
    double swept, reread;   /* for one that an earlier raster group has read, or an earlier wave */
    double cached;          /* bytes that L2 keeps meanwhile */
    double apart;           /* for one that another runner of a relay reads at another time */
    double dram_energy;     /* the share of those which slows the clock */
    double refill;          /* of a stage */
    double epilogue, epilogue_cycle, written; /* the last for an element, while all SMs write */
    double between;       /* the share of that writing for which the tensor cores stand idle */
    double gather, split; /* for a split sum, and for each of its blocks */
    double sent, added;   /* for a byte of accumulators */
    double baton, hidden; /* for a relay, and the share of that which is left under pingpong */
    double late, cluster; /* for a launch that is not admitted early, and one that multicasts */
    double code; /* for a column of the planned tile: its instructions must be fetched once */
} evt_costs = {0.567,  0.163,  0.0347, 0.0818,   0.00612,  0.00555,  0.0202,   0.00652,
               0.141,  0.463,  2.56,   0.000258, 0.000595, 0.000354, 1.32e+07, 0.000128,
               0.107,  1340,   1500,   0.57,     0.0381,   0.179,    297,      106,
               0.0221, 0.0786, 8300,   0.541,    932,      243,      0.958};

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double lesser(double a, double b) {
    return a < b ? a : b;
}

static double sixth_power(double value) {
    return value * value * value * (value * value * value);
}

/* Limits that are nearly equal get in each other's way: this is about their 6-norm. */
static double overlapped(const double *limits, int count) {
    double most = 1, sum = 0;
    for (int i = 0; i < count; i++) {
        most = larger(most, limits[i]);
        sum += sixth_power(limits[i]);
    }
    const double others = larger(sum / sixth_power(most) - 1, 0);
    return most * (1 + others / (6 + 2.2 * others));
}

/* Outside a cluster, neighbouring blocks lie on a pair of SMs. What both ask for at once is nearly
 * as cheap as if it were multicast. But blocks that are admitted early take whichever SMs come
 * free. The kernel before this one is taken to have admitted it as it does the next. */
static double fetched_bytes(const Tile *tile) {
    const evt_tiling *tiling = &tile->tiling;
    const bool is_paired = cluster_blocks(tiling) == 1;
    const double paired = tiling->admits_next ? evt_costs.scattered : evt_costs.paired;
    const bool shares_cols = tile->down > 1 && (tiling->rasters_rows || tile->across == 1);
    const bool shares_rows = tile->across > 1 && !shares_cols;
    const double all_rows = (double)tile->down * tile->row_bytes;
    const double of_rows = all_rows / (all_rows + (double)tile->across * tile->col_bytes + 1);
    const double for_rows =
        (is_paired && shares_rows ? paired : 1) *
        (1 + (tile->across > tiling->cluster_cols) * evt_costs.contended * of_rows);
    const double for_cols =
        (is_paired && shares_cols ? paired : 1) *
        (1 + (tile->down > tiling->cluster_rows) * evt_costs.contended * (1 - of_rows));
    return tile->row_bytes / tiling->cluster_cols * for_rows +
           tile->col_bytes / tiling->cluster_rows * for_cols;
}

/* A raster group's tiles, and the bytes that a K block brings for each line of them. */
typedef struct {
    double length, depth, breadth;
    double own_bytes, swept_bytes;
} Group;

static Group raster_group(const Tile *tile) {
    const evt_tiling *tiling = &tile->tiling;
    const double down = (double)tile->down, across = (double)tile->across;
    const double items = tiling->raster_group;
    if (tiling->rasters_rows)
        return (Group){down, lesser(items * tiling->cluster_rows, down), across, tile->row_bytes,
                       tile->col_bytes};
    return (Group){across, lesser(items * tiling->cluster_cols, across), down, tile->col_bytes,
                   tile->row_bytes};
}

/* For one K block of a wave of so many tiles, which cover a patch of the product. */
static double bytes_of_wave(const Tile *tile, double tiles) {
    const Group group = raster_group(tile);
    const double depth = larger(lesser(tiles, group.depth), tiles / group.breadth);
    return (depth * group.own_bytes + tiles / depth * group.swept_bytes) * tile->tiling.splits;
}

/* For each K block of a relay. Only the teams' runners at the same place are in step. */
static double bytes_apart(const Tile *tile, double tiles, double waves) {
    const evt_tiling *tiling = &tile->tiling;
    const double in_step = tiling->teams * tiling->cluster_rows * tiling->cluster_cols;
    const int64_t whole = evt_whole_waves(count_items(tile), tiling->runners);
    const double more = bytes_of_wave(tile, in_step) * tiles / in_step - bytes_of_wave(tile, tiles);
    return larger(more, 0) * (1 - (double)whole / waves);
}

/* The share of what was read that L2 has lost, once so many bytes have gone through it. */
static double evicted(double bytes) {
    return larger(1 - evt_costs.cached / bytes, 0);
}

/* For one of the batch. Each raster group sweeps over all of one operand, and each of its waves
 * reads the group's own part of the other. */
static double rereading_time(const Tile *tile, double at_once) {
    const evt_work *work = tile->work;
    const Group group = raster_group(tile);
    const double k_blocks = (double)work->k_blocks,
                 groups = (double)evt_ceil_div((int64_t)group.length, (int64_t)group.depth);
    const double own = group.length * group.own_bytes * k_blocks;
    const double swept = group.breadth * group.swept_bytes * k_blocks;
    const double waves = group.depth * group.breadth / at_once;
    const double others = larger((double)work->bytes / larger((double)work->batch, 1) - swept, 0);
    return evt_costs.swept * larger(groups * lesser(waves, 1) - 1, 0) * swept *
               evicted(swept + others / groups) +
           evt_costs.reread * larger(waves - 1, 0) * own;
}

/* For each K block. */
static double dram_time(const Tile *tile, double tiles, double waves, double k_blocks) {
    const evt_work *work = tile->work;
    const double at_once = larger(tiles / waves, 1);
    const double again = waves > 1 ? (double)work->batch * rereading_time(tile, at_once) : 0;
    return (evt_costs.dram * (double)work->bytes + again) / (waves * k_blocks) +
           (tile->tiling.runners ? evt_costs.apart * bytes_apart(tile, at_once, waves) : 0);
}

/* `busy` is the share of the SMs that have a tile. */
static double k_block_time(const Tile *tile, double busy, double dram) {
    const evt_work *work = tile->work;
    const evt_tiling *tiling = &tile->tiling;
    const double lone = evt_costs.lone + (work->cols.unit > EVT_COLS_STEP) * evt_costs.transposing;
    const double limits[] = {
        work->k_block_cycles * tile->area *
            (evt_costs.mma + (tiling->groups > 1 ? evt_costs.together : 0) +
             (tiling->rows == SLAB_ROWS ? lone : 0)),
        evt_costs.read * tile->read_bytes,
        evt_costs.filled * (tile->row_bytes + tile->col_bytes) +
            evt_costs.skipped * tile->skipped_bytes,
        evt_costs.fetched * busy * fetched_bytes(tile),
        dram,
        evt_costs.refill / tiling->stages,
    };
    return overlapped(limits, sizeof limits / sizeof *limits) + evt_costs.dram_energy * dram;
}

/* The busiest block sets the pace, whether it sends or receives. */
static double gather_time(const Tile *tile, double busy) {
    const int warps = GROUP_WARPS * (int)tile->tiling.groups, splits = (int)tile->tiling.splits;
    const double each = tile->work->sum_bytes * tile->area / warps;
    const double most = larger(parts_received(warps, splits), (int)(warps - warps / splits));
    return evt_costs.gather + evt_costs.split * splits * busy +
           (evt_costs.sent * most + evt_costs.added * (splits - 1)) * each;
}

/* From the end of the first tile's main loop to that of the last. Under pingpong, every other one
 * may have to wait for an epilogue. */
static double later_tiles_time(const Tile *tile, double waves, double main_loop, double computing,
                               double writing) {
    if (!tile->tiling.pingpong)
        return (waves - 1) * (main_loop + computing + evt_costs.between * writing);
    const int64_t whole_pairs = (int64_t)(waves - 1) / 2;
    const double waits = tile->tiling.runners ? (waves - 1) / 2 : (double)whole_pairs;
    return (waves - 1) * main_loop + waits * larger(computing + writing - main_loop, 0);
}

double evt_nanoseconds(const Tile *tile, const evt_gpu *gpu) {
    const evt_work *work = tile->work;
    const evt_tiling *tiling = &tile->tiling;
    const double waves = count_waves(count_items(tile), clusters_at_once(tile, gpu), tiling->teams);
    const double tiles = (double)work->batch * (double)tile->down * (double)tile->across;
    const double busy = tiles * tiling->splits / larger(waves * gpu->clusters[1], 1);
    const double k_blocks = larger((double)evt_ceil_div(work->k_blocks, tiling->splits), 1);
    const double main_loop =
        k_blocks * k_block_time(tile, busy, dram_time(tile, tiles, waves, k_blocks));
    const double computing = evt_costs.epilogue_cycle * work->epilogue_cycles * tile->area;
    const double writing =
        evt_costs.epilogue + evt_costs.written * busy * tiling->rows * tiling->cols;
    const double start = evt_costs.late * !tiling->admits_next + evt_costs.code * work->cols.tile +
                         (tiling->cluster_rows * tiling->cluster_cols > 1 ? evt_costs.cluster : 0);
    return start + main_loop + computing + writing +
           later_tiles_time(tile, waves, main_loop, computing, writing) +
           (tiling->splits > 1 ? gather_time(tile, busy) : 0) +
           (tiling->runners ? evt_costs.baton * (tiling->pingpong ? evt_costs.hidden : 1) : 0);
}

double evt_least_relay_nanoseconds(void) {
    return evt_costs.baton * evt_costs.hidden;
}
