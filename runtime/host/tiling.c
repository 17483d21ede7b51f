/* Which tilings a kernel can have, and the model by which a launcher chooses among them. */
#include "evt/tiling.h"

#include <math.h>
#include <string.h>

/* Nanoseconds, or shares. tests/bench/costs.py fits them to times.csv, and judges the fit. */
#ifndef EVT_FITTED
#define EVT_FITTED static const
#endif
EVT_FITTED struct {
    double mma;             /* for a cycle of the tensor cores */
    double lone, together;  /* and more if they have one slab at a time, or two warpgroups' */
    double read;            /* for a byte that they read from shared memory */
    double filled, fetched; /* for a byte into one SM, and from L2 while all SMs fetch */
    double paired;          /* the share of it, if the neighbouring SM asks for it too */
    double contended;       /* and more, if several clusters wait for it to come from DRAM */
    double dram, reread;    /* for a byte, and for one that an earlier wave has read */
    double apart;           /* for one that another runner of a relay reads at another time */
    double dram_energy;     /* the share of those which slows the clock */
    double refill;          /* of a stage */
    double epilogue, epilogue_cycle, written; /* the last for an element, while all SMs write */
    double between;            /* the share of that writing for which the tensor cores stand idle */
    double split, sent, added; /* for each block of a split, and for a byte of accumulators */
    double baton, hidden;      /* for a relay, and the share of that which is left under pingpong */
    double launch, cluster;
    double code; /* for a column of the planned tile: its instructions must be fetched once */
} evt_costs = {0.558,    0.175,    0.0287, 0.0054, 0.00729, 0.00875, 0.336,  1.12,  0.000228,
               2.68e-05, 5.81e-05, 0.401,  1280,   1480,    0.425,   0.0258, 0.304, 349,
               0.025,    0.00957,  7450,   0.537,  181,     251,     2.94};

/* Clusters lie within one of eight unequal groups of SMs, so large ones leave some SMs out. */
const evt_gpu *evt_h100(void) {
    static const evt_gpu h100 = {{0, 132, 66, 39, 30, 22, 17, 15, 15}};
    return &h100;
}

/* ---- What a kernel can have ---- */

enum { GROUP_WARPS = 4, SLAB_ROWS = 64, MOST_NEIGHBOURS = 4 };

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int groups_in_tile(const evt_work *work, bool pingpong) {
    return pingpong ? 1 : work->consumers;
}

static int rows_under(const evt_work *work, bool pingpong) {
    return work->rows.tile * groups_in_tile(work, pingpong) / groups_in_tile(work, work->pingpong);
}

static bool can_change_mode(const evt_work *work) {
    return work->least_cols && work->consumers == 2;
}

/* With a tile of this length. */
static int stage_bytes(const evt_side *side, int64_t tile) {
    return (int)(side->stage_bytes * evt_ceil_div(tile, side->unit) /
                 evt_ceil_div(side->tile, side->unit));
}

/* A tile ends its last unit early, though the product's edge does not. */
static double fetched_for(const evt_side *side, int64_t tile, int64_t length) {
    const int64_t places = smaller(tile, evt_ceil_div(length, side->unit) * side->unit);
    return (double)stage_bytes(side, side->unit) * (double)places / side->unit;
}

/* A column-major operand's last panel takes as long as a whole one. If it is more than half as
 * wide, then in half of the tiles it straddles two cache lines. */
static double skipped_for(const evt_side *side, int tile) {
    const int rest = tile % side->unit;
    const int places = !rest ? 0 : side->unit - rest + (2 * rest > side->unit) * side->unit / 2;
    return (double)places * stage_bytes(side, side->unit) / side->unit;
}

/* A tile, and what follows from its size alone. */
typedef struct {
    const evt_work *work;
    evt_tiling tiling;
    int64_t down, across;        /* tiles */
    double row_bytes, col_bytes; /* that a K block brings */
    double skipped_bytes;        /* that take the columns time, but are not brought */
    double read_bytes;           /* by its wgmmas, of which each slab's read all the columns */
    double area;                 /* against that of the planned tile */
    bool is_scattered;           /* its blocks take whichever SMs come free */
} Tile;

static Tile make_tile(const evt_work *work, bool pingpong, int cols) {
    const evt_side *down = &work->rows, *across = &work->cols;
    const int rows = rows_under(work, pingpong);
    const int stage = stage_bytes(down, rows) + stage_bytes(across, cols);
    const int64_t height = evt_larger(down->length, 1), width = evt_larger(across->length, 1);
    const int64_t tall = evt_ceil_div(height, rows), wide = evt_ceil_div(width, cols);
    return (Tile){
        work,
        {cols, pingpong, 1, 1, 1, 0, rows,
         work->least_cols ? smaller(work->ring_bytes / stage, EVT_MOST_STAGES) : work->stages,
         groups_in_tile(work, pingpong)},
        evt_times(tall, down->repeats),
        evt_times(wide, across->repeats),
        stage_bytes(down, smaller(rows, height)),
        fetched_for(across, cols, width),
        skipped_for(across, cols),
        stage_bytes(down, rows) +
            (double)across->stage_bytes * cols / across->tile * rows / (int)SLAB_ROWS,
        (double)rows * cols / down->tile / across->tile};
}

/* Each warp's rows are added up in one block, whose ring takes the parts of all the others. */
static bool can_split(const Tile *tile, int splits) {
    const evt_work *work = tile->work;
    const int warps = GROUP_WARPS * (int)tile->tiling.groups;
    const int parts = (warps + splits - 1) / splits * (splits - 1);
    return work->sum_bytes && parts * tile->area * work->sum_bytes <= warps * work->ring_bytes;
}

static uint32_t cluster_blocks(const evt_tiling *tiling) {
    return tiling->cluster_rows * tiling->cluster_cols * tiling->splits;
}

static int64_t count_items(const Tile *tile) {
    return evt_times(tile->work->batch,
                     evt_times(evt_ceil_div(tile->down, tile->tiling.cluster_rows),
                               evt_ceil_div(tile->across, tile->tiling.cluster_cols)));
}

static int clusters_at_once(const Tile *tile, const evt_gpu *gpu) {
    const evt_tiling *tiling = &tile->tiling;
    return tiling->runners ? (int)tiling->runners : gpu->clusters[cluster_blocks(tiling)];
}

/* A part of one wave, or whole ones, or with a relay as much as its busiest runner has. */
static double count_waves(int64_t items, int at_once, uint32_t teams) {
    if (!teams) return (double)evt_larger(evt_ceil_div(items, evt_larger(at_once, 1)), 1);
    const int64_t whole = items / at_once - 1, runners = at_once / teams;
    return (double)whole + (double)evt_ceil_div(items - whole * at_once, teams) / (double)runners;
}

/* Many teams share their operands best, but few divide the work most evenly. Outside a cluster, an
 * even number keeps a pair of SMs at the same K block. */
static void form_teams(Tile *tile) {
    const double apart = 0.1;
    evt_tiling *tiling = &tile->tiling;
    const uint32_t step = cluster_blocks(tiling) == 1 && tiling->runners >= 4 ? 2 : 1;
    double least = INFINITY;
    const int64_t items = count_items(tile);
    for (uint32_t teams = tiling->runners / 2 / step * step; teams;
         teams = tiling->runners / (tiling->runners / teams + 1) / step * step) {
        const double cost = count_waves(items, (int)tiling->runners, teams) +
                            apart / (teams * cluster_blocks(tiling));
        if (cost < least) least = cost, tiling->teams = teams;
    }
}

/* False if there cannot be one. Each warp's baton starts with a mark for each lane. */
static bool start_relay(Tile *tile, int runners) {
    enum { MARK_BYTES = 32 * 16, MOST_K_BLOCKS = 1 << 22 };
    const evt_work *work = tile->work;
    evt_tiling *tiling = &tile->tiling;
    const int warps = GROUP_WARPS * (int)tiling->groups;
    const int64_t bytes = MARK_BYTES + (int64_t)work->baton_bytes * tiling->rows * tiling->cols /
                                           work->rows.tile / work->cols.tile / warps;
    if (!work->baton_bytes || tiling->splits > 1 || runners < 2 || count_items(tile) <= runners ||
        work->k_blocks < 2 || work->k_blocks > MOST_K_BLOCKS ||
        bytes * warps * runners * cluster_blocks(tiling) > EVT_RELAY_BYTES - EVT_BATON_ALIGN)
        return false;
    tiling->runners = (uint32_t)runners;
    tiling->baton_bytes = (uint32_t)bytes;
    form_teams(tile);
    return true;
}

/* ---- How long it takes ---- */

static double larger(double a, double b) {
    return a > b ? a : b;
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

/* Outside a cluster, raster groups run so that neighbours share the larger operand. They run along
 * a pair. Larger clusters fare best if successive ones share what is not multicast. */
static bool rasters_rows(const Tile *tile) {
    const evt_tiling *tiling = &tile->tiling;
    if (tiling->cluster_rows == tiling->cluster_cols) return tile->row_bytes <= tile->col_bytes;
    return (tiling->cluster_rows > tiling->cluster_cols) == (cluster_blocks(tiling) == 2);
}

/* Outside a cluster, neighbouring blocks lie on a pair of SMs. What both ask for at once is nearly
 * as cheap as if it were multicast. */
static double fetched_bytes(const Tile *tile) {
    const evt_tiling *tiling = &tile->tiling;
    const bool is_paired = cluster_blocks(tiling) == 1 && !tile->is_scattered;
    const bool shares_cols = tile->down > 1 && (rasters_rows(tile) || tile->across == 1);
    const bool shares_rows = tile->across > 1 && !shares_cols;
    const double all_rows = (double)tile->down * tile->row_bytes;
    const double of_rows = all_rows / (all_rows + (double)tile->across * tile->col_bytes + 1);
    const double for_rows =
        (is_paired && shares_rows ? evt_costs.paired : 1) *
        (1 + (tile->across > tiling->cluster_cols) * evt_costs.contended * of_rows);
    const double for_cols =
        (is_paired && shares_cols ? evt_costs.paired : 1) *
        (1 + (tile->down > tiling->cluster_rows) * evt_costs.contended * (1 - of_rows));
    return tile->row_bytes / tiling->cluster_cols * for_rows +
           (tile->col_bytes + tile->skipped_bytes) / tiling->cluster_rows * for_cols;
}

/* For one K block of a wave of so many tiles, which cover a patch of the product. */
static double bytes_of_wave(const Tile *tile, double tiles) {
    enum { RASTER_GROUP = 8 };
    const evt_tiling *tiling = &tile->tiling;
    const bool by_rows = rasters_rows(tile);
    const int64_t group = by_rows
                              ? smaller((int64_t)RASTER_GROUP * tiling->cluster_rows, tile->down)
                              : smaller((int64_t)RASTER_GROUP * tiling->cluster_cols, tile->across);
    const double along = larger(tiles < (double)group ? tiles : (double)group,
                                tiles / (double)(by_rows ? tile->across : tile->down));
    const double down = by_rows ? along : tiles / along;
    return (down * tile->row_bytes + tiles / down * tile->col_bytes) * tiling->splits;
}

/* For each K block of a relay. Only the teams' runners at the same place are in step. */
static double bytes_apart(const Tile *tile, double tiles, double waves) {
    const evt_tiling *tiling = &tile->tiling;
    const double in_step = tiling->teams * tiling->cluster_rows * tiling->cluster_cols;
    const int64_t whole = count_items(tile) / tiling->runners - 1;
    const double more = bytes_of_wave(tile, in_step) * tiles / in_step - bytes_of_wave(tile, tiles);
    return larger(more, 0) * (1 - (double)whole / waves);
}

/* For each K block. A wave finds nothing that the one before has read, unless L2 holds it all. */
static double dram_time(const Tile *tile, double tiles, double waves, double k_blocks) {
    const double l2_bytes = 24 << 20; /* each half has a copy */
    const double fresh = (double)tile->work->bytes / (waves * k_blocks);
    const double at_once = larger(tiles / waves, 1);
    const double all = waves > 1 ? bytes_of_wave(tile, at_once) : 0;
    return evt_costs.dram * fresh +
           (all * k_blocks > l2_bytes ? evt_costs.reread * larger(all - fresh, 0) : 0) +
           (tile->tiling.runners ? evt_costs.apart * bytes_apart(tile, at_once, waves) : 0);
}

/* `busy` is the share of the SMs that have a tile. */
static double k_block_time(const Tile *tile, double busy, double dram) {
    const evt_work *work = tile->work;
    const evt_tiling *tiling = &tile->tiling;
    const double limits[] = {
        work->k_block_cycles * tile->area *
            (evt_costs.mma + (tiling->groups > 1 ? evt_costs.together : 0) +
             (tiling->rows == SLAB_ROWS ? evt_costs.lone : 0)),
        evt_costs.read * tile->read_bytes,
        evt_costs.filled * (tile->row_bytes + tile->col_bytes + tile->skipped_bytes),
        evt_costs.fetched * busy * fetched_bytes(tile),
        dram,
        evt_costs.refill / tiling->stages,
    };
    return overlapped(limits, sizeof limits / sizeof *limits) + evt_costs.dram_energy * dram;
}

static double gather_time(const Tile *tile, double busy) {
    const evt_tiling *tiling = &tile->tiling;
    const double each = evt_costs.sent + evt_costs.added * (tiling->splits - 1) / tiling->groups;
    return evt_costs.split * tiling->splits * busy + each * tile->work->sum_bytes * tile->area;
}

static double kernel_time(const Tile *tile, const evt_gpu *gpu) {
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
    const double epilogue = computing + writing;
    const double later_tile = tiling->pingpong
                                  ? larger(main_loop, (main_loop + epilogue) / 2)
                                  : main_loop + computing + evt_costs.between * writing;
    const double start = evt_costs.launch + evt_costs.code * work->cols.tile +
                         (tiling->cluster_rows * tiling->cluster_cols > 1 ? evt_costs.cluster : 0);
    return start + main_loop + epilogue + (waves - 1) * later_tile +
           (tiling->splits > 1 ? gather_time(tile, busy) : 0) +
           (tiling->runners ? evt_costs.baton * (tiling->pingpong ? evt_costs.hidden : 1) : 0);
}

/* A kernel that is admitted early starts about 0.7 us sooner, but its neighbouring blocks no longer
 * lie on pairs of SMs. The model overrates that loss threefold. */
static bool gains_by_admitting(const Tile *tile, const evt_gpu *gpu) {
    const double most_loss = 2000;
    Tile scattered = *tile;
    scattered.is_scattered = true;
    return tile->down == 1 || tile->across == 1 ||
           kernel_time(&scattered, gpu) - kernel_time(tile, gpu) < most_loss;
}

/* Fills in the rest of the tile's tiling. */
static evt_tiling complete(const Tile *tile, const evt_gpu *gpu) {
    evt_tiling tiling = tile->tiling;
    tiling.microseconds = (float)(kernel_time(tile, gpu) / 1000);
    tiling.neighbours = tiling.cluster_rows * tiling.cluster_cols;
    tiling.rasters_rows = rasters_rows(tile);
    /* A tile that fills the ring keeps the producer from running far ahead with its tickets. */
    tiling.takes_tickets = tiling.splits == 1 && tile->work->k_blocks >= tiling.stages;
    /* Whether there will be a relay at all is settled during a wave of whole tiles. */
    tiling.takes_tickets &= count_items(tile) >= 2 * (int64_t)tiling.runners;
    tiling.admits_next = gains_by_admitting(tile, gpu);
    return tiling;
}

/* ---- The choice ---- */

typedef struct {
    const evt_gpu *gpu;
    Tile tile;
    double time;
} Best;

static double consider(Best *best, const Tile *tile) {
    const double time = kernel_time(tile, best->gpu);
    if (time < best->time) *best = (Best){best->gpu, *tile, time};
    return time;
}

/* At best, it saves the idle share of the time that whole tiles take. */
static void try_relay(Best *best, Tile tile, double time) {
    if (!best->gpu->has_batons) return;
    const int64_t items = count_items(&tile);
    const int runners = clusters_at_once(&tile, best->gpu);
    const double busy = (double)items / runners / count_waves(items, runners, 0);
    if (time * busy + evt_costs.baton * evt_costs.hidden < best->time &&
        start_relay(&tile, runners))
        consider(best, &tile);
}

/* A sum is split only within one wave: the widest split first, and then while narrower ones gain.
 */
static void try_splits(Best *best, Tile tile) {
    const int64_t items = count_items(&tile), k_blocks = tile.work->k_blocks;
    const uint32_t neighbours = cluster_blocks(&tile.tiling);
    const int *at_once = best->gpu->clusters;
    if (neighbours > 1 && !at_once[neighbours]) return;
    try_relay(best, tile, consider(best, &tile));
    double wider = INFINITY;
    for (uint32_t splits = EVT_MOST_CLUSTER_BLOCKS / neighbours; splits > 1; splits--) {
        if (items > at_once[splits * neighbours] || !can_split(&tile, (int)splits) ||
            evt_ceil_div(k_blocks, splits) == evt_ceil_div(k_blocks, splits - 1))
            continue;
        tile.tiling.splits = splits;
        const double time = consider(best, &tile);
        if (time > wider) return;
        wider = time;
    }
}

static void try_clusters(Best *best, Tile tile) {
    const evt_work *work = tile.work;
    for (int down = 1; down <= smaller(work->rows.most_cluster, evt_larger(tile.down, 1));
         down *= 2)
        for (int across = 1;
             across <= smaller(work->cols.most_cluster, evt_larger(tile.across, 1)) &&
             down * across <= MOST_NEIGHBOURS;
             across *= 2) {
            tile.tiling.cluster_rows = down;
            tile.tiling.cluster_cols = across;
            try_splits(best, tile);
        }
}

/* A wider tile is worth trying only if fewer of it are needed, or if it ends with a panel. */
static void try_widths(Best *best, const evt_work *work, bool pingpong) {
    int64_t last_across = -1;
    for (int cols = work->least_cols ? work->least_cols : work->cols.tile; cols <= work->cols.tile;
         cols += EVT_COLS_STEP) {
        const Tile tile = make_tile(work, pingpong, cols);
        const bool ends_panel = work->cols.unit > EVT_COLS_STEP && cols % work->cols.unit == 0;
        if ((tile.across != last_across || ends_panel) &&
            (tile.tiling.stages > 2 || pingpong == work->pingpong))
            try_clusters(best, tile);
        last_across = tile.across;
    }
}

static evt_tiling search(const evt_work *work, const evt_gpu *gpu) {
    enum { LONG_MICROSECONDS = 100 }; /* a call that has a counter may have brief kernels too */
    Best best = {gpu, make_tile(work, work->pingpong, work->cols.tile), INFINITY};
    try_widths(&best, work, work->pingpong);
    if (can_change_mode(work)) try_widths(&best, work, !work->pingpong);
    evt_tiling tiling = complete(&best.tile, gpu);
    tiling.takes_tickets &= count_items(&best.tile) > gpu->clusters[cluster_blocks(&tiling)] &&
                            tiling.microseconds > (float)LONG_MICROSECONDS;
    return tiling;
}

/* The search takes microseconds, and a program's sizes mostly recur. The variants of one call have
 * the same bytes, so they share a set, and take its places in turn. */
evt_tiling evt_best_tiling(const evt_work *work, const evt_gpu *gpu) {
    enum { SETS = 13, PLACES = 16 };
    struct Choice {
        evt_work work;
        evt_gpu gpu;
        evt_tiling best;
    };
    static _Thread_local struct Set {
        struct Choice places[PLACES];
        unsigned taken;
    } sets[SETS];
    if (!gpu) gpu = evt_h100();
    struct Set *set = &sets[(uint64_t)work->bytes % SETS];
    for (const struct Choice *known = set->places; known < set->places + PLACES; known++)
        if (!memcmp(&known->work, work, sizeof *work) && !memcmp(&known->gpu, gpu, sizeof *gpu))
            return known->best;
    const evt_tiling best = search(work, gpu);
    set->places[set->taken++ % PLACES] = (struct Choice){*work, *gpu, best};
    return best;
}

evt_tiling evt_nearest_tiling(const evt_work *work, const evt_gpu *gpu, int cols, bool pingpong,
                              int cluster_rows, int cluster_cols, int splits, int runners) {
    if (!gpu) gpu = evt_h100();
    cols = (int)smaller(evt_larger(cols - cols % EVT_COLS_STEP, work->least_cols), work->cols.tile);
    if (!work->least_cols) cols = work->cols.tile;
    Tile tile = make_tile(work, can_change_mode(work) ? pingpong : work->pingpong, cols);
    if (tile.tiling.stages < 2) tile = make_tile(work, work->pingpong, cols);
    evt_tiling *tiling = &tile.tiling;
    while (2 * tiling->cluster_rows <= smaller(cluster_rows, work->rows.most_cluster))
        tiling->cluster_rows *= 2;
    while (2 * tiling->cluster_cols <= smaller(cluster_cols, work->cols.most_cluster) &&
           2 * cluster_blocks(tiling) <= MOST_NEIGHBOURS)
        tiling->cluster_cols *= 2;
    splits = (int)smaller(splits, EVT_MOST_CLUSTER_BLOCKS / cluster_blocks(tiling));
    while (splits > 1 && !can_split(&tile, splits)) splits--;
    tiling->splits = evt_larger(splits, 1);
    start_relay(&tile, (int)smaller(smaller(runners, gpu->clusters[cluster_blocks(tiling)]),
                                    count_items(&tile) - 1));
    return complete(&tile, gpu);
}

uint32_t evt_splits_that_fit(const evt_tiling *tiling, int64_t items, const evt_gpu *gpu) {
    return items <= gpu->clusters[cluster_blocks(tiling)] ? tiling->splits : 1;
}
