/* Which tilings a kernel can have, and how a launcher chooses among them. */
#include "host/tile.h"

#include <math.h>
#include <string.h>

/* Clusters lie within one of eight unequal groups of SMs, so large ones leave some SMs out. */
const evt_gpu *evt_h100(void) {
    static const evt_gpu h100 = {{0, 132, 66, 39, 30, 22, 17, 15, 15}};
    return &h100;
}

/* ---- What a kernel can have ---- */

enum { MOST_NEIGHBOURS = 4 };

static int groups_in_tile(const evt_work *work, bool pingpong) {
    return pingpong ? 1 : work->consumers;
}

static int rows_under(const evt_work *work, bool pingpong) {
    return work->rows.tile * groups_in_tile(work, pingpong) / groups_in_tile(work, work->pingpong);
}

static bool can_change_mode(const evt_work *work) {
    return work->least_cols && work->consumers == 2;
}

static int least_cols(const evt_work *work) {
    return work->least_cols ? work->least_cols : work->cols.tile;
}

/* With a tile of this length. */
static int stage_bytes(const evt_side *side, int64_t tile) {
    return (int)(side->stage_bytes * evt_ceil_div(tile, side->unit) /
                 evt_ceil_div(side->tile, side->unit));
}

/* A tile ends its last unit early, though the product's edge does not. */
static double fetched_for(const evt_side *side, int64_t tile, int64_t length) {
    const int64_t places = evt_smaller(tile, evt_ceil_div(length, side->unit) * side->unit);
    return (double)stage_bytes(side, side->unit) * (double)places / side->unit;
}

/* A column-major operand's last panel takes as long as a whole one. If it is more than half as
 * wide, then in half of the tiles it straddles two cache lines. */
static double skipped_for(const evt_side *side, int tile) {
    const int rest = tile % side->unit;
    const int places = !rest ? 0 : side->unit - rest + (2 * rest > side->unit) * side->unit / 2;
    return (double)places * stage_bytes(side, side->unit) / side->unit;
}

static Tile make_tile(const evt_work *work, bool pingpong, int cols) {
    const evt_side *down = &work->rows, *across = &work->cols;
    const int rows = rows_under(work, pingpong);
    const int stage = stage_bytes(down, rows) + stage_bytes(across, cols);
    const int64_t height = evt_larger(down->length, 1), width = evt_larger(across->length, 1);
    const int64_t tall = evt_ceil_div(height, rows), wide = evt_ceil_div(width, cols);
    evt_tiling tiling = {(uint32_t)cols, pingpong, 1, 1, 1};
    tiling.rows = rows;
    tiling.stages =
        work->least_cols ? evt_smaller(work->ring_bytes / stage, EVT_MOST_STAGES) : work->stages;
    tiling.groups = groups_in_tile(work, pingpong);
    return (Tile){work,
                  tiling,
                  evt_times(tall, down->repeats),
                  evt_times(wide, across->repeats),
                  stage_bytes(down, evt_smaller(rows, height)),
                  fetched_for(across, cols, width),
                  skipped_for(across, cols),
                  stage_bytes(down, rows) +
                      (double)across->stage_bytes * cols / across->tile * rows / (int)SLAB_ROWS,
                  (double)rows * cols / down->tile / across->tile};
}

static bool can_split(const Tile *tile, int splits) {
    const evt_work *work = tile->work;
    const int warps = GROUP_WARPS * (int)tile->tiling.groups;
    return work->sum_bytes &&
           parts_received(warps, splits) * tile->area * work->sum_bytes <= warps * work->ring_bytes;
}

/* Under half a group that is left over goes to the others, since one more would sweep over a whole
 * operand for little. Outside a cluster, an even size keeps a pair of SMs on one operand. */
static void set_raster(Tile *tile, bool of_rows) {
    const int64_t usual = 8;
    const int64_t length = evt_larger(items_along(tile, of_rows), 1);
    const int64_t groups = evt_larger((length + usual / 2) / usual, 1);
    const int64_t size = evt_ceil_div(length, groups);
    const bool is_paired = cluster_blocks(&tile->tiling) == 1;
    tile->tiling.rasters_rows = of_rows;
    tile->tiling.raster_group = (uint32_t)(length < usual ? usual : size + is_paired * (size % 2));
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

/* Fills in the rest of the tile's tiling. */
static evt_tiling complete(const Tile *tile, const evt_gpu *gpu) {
    evt_tiling tiling = tile->tiling;
    tiling.microseconds = (float)(evt_nanoseconds(tile, gpu) / 1000);
    tiling.neighbours = tiling.cluster_rows * tiling.cluster_cols;
    /* A tile that fills the ring keeps the producer from running far ahead with its tickets. */
    tiling.takes_tickets = tiling.splits == 1 && tile->work->k_blocks >= tiling.stages;
    /* Whether there will be a relay at all is settled during a wave of whole tiles. */
    tiling.takes_tickets &= count_items(tile) >= 2 * (int64_t)tiling.runners;
    return tiling;
}

/* ---- The choice ---- */

typedef struct {
    const evt_gpu *gpu;
    Tile tile;
    double time;
} Best;

/* Returns the least time of any order of its items. Only blocks that are on their own, and share
 * both operands, can lose by being admitted early. */
static double consider(Best *best, Tile tile) {
    const double hopeless = 1.3; /* times the best so far */
    const bool has_orders = items_along(&tile, true) > 1 && items_along(&tile, false) > 1;
    const bool may_scatter = has_orders && cluster_blocks(&tile.tiling) == 1;
    double least = INFINITY;
    for (int of_rows = 1; of_rows >= !has_orders; of_rows--) {
        set_raster(&tile, of_rows);
        for (int admits = 1; admits >= !may_scatter; admits--) {
            tile.tiling.admits_next = admits;
            const double time = evt_nanoseconds(&tile, best->gpu);
            if (time < least) least = time;
            if (least > hopeless * best->time) return least;
            if (time < best->time) *best = (Best){best->gpu, tile, time};
        }
    }
    return least;
}

/* At best, it saves the idle share of the time that whole tiles take. */
static void try_relay(Best *best, Tile tile, double time) {
    if (!best->gpu->has_batons) return;
    const int64_t items = count_items(&tile);
    const int runners = clusters_at_once(&tile, best->gpu);
    const double busy = (double)items / runners / count_waves(items, runners, 0);
    if (time * busy + evt_least_relay_nanoseconds() < best->time && start_relay(&tile, runners))
        consider(best, tile);
}

/* A sum is split only within one wave: the widest split first, and then while narrower ones gain.
 */
static void try_splits(Best *best, Tile tile) {
    const int64_t items = count_items(&tile), k_blocks = tile.work->k_blocks;
    const uint32_t neighbours = cluster_blocks(&tile.tiling);
    const int *at_once = best->gpu->clusters;
    if (neighbours > 1 && !at_once[neighbours]) return;
    try_relay(best, tile, consider(best, tile));
    double wider = INFINITY;
    for (uint32_t splits = EVT_MOST_CLUSTER_BLOCKS / neighbours; splits > 1; splits--) {
        if (items > at_once[splits * neighbours] || !can_split(&tile, (int)splits) ||
            evt_ceil_div(k_blocks, splits) == evt_ceil_div(k_blocks, splits - 1))
            continue;
        tile.tiling.splits = splits;
        const double time = consider(best, tile);
        if (time > wider) return;
        wider = time;
    }
}

static void try_clusters(Best *best, Tile tile) {
    const evt_work *work = tile.work;
    for (int down = 1; down <= evt_smaller(work->rows.most_cluster, evt_larger(tile.down, 1));
         down *= 2)
        for (int across = 1;
             across <= evt_smaller(work->cols.most_cluster, evt_larger(tile.across, 1)) &&
             down * across <= MOST_NEIGHBOURS;
             across *= 2) {
            tile.tiling.cluster_rows = down;
            tile.tiling.cluster_cols = across;
            try_splits(best, tile);
        }
}

/* A width is worth trying only if the next narrower takes more tiles, or if it ends with a panel.
 * The widest come first, since they suit the large products, which have most to rule out. */
static void try_widths(Best *best, const evt_work *work, bool pingpong) {
    const int64_t length = work->cols.length;
    for (int cols = work->cols.tile; cols >= least_cols(work); cols -= EVT_COLS_STEP) {
        const bool ends_panel = work->cols.unit > EVT_COLS_STEP && cols % work->cols.unit == 0;
        if (cols > least_cols(work) && !ends_panel &&
            evt_ceil_div(length, cols) == evt_ceil_div(length, cols - EVT_COLS_STEP))
            continue;
        const Tile tile = make_tile(work, pingpong, cols);
        if (tile.tiling.stages > 2 || pingpong == work->pingpong) try_clusters(best, tile);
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

evt_tiling evt_nearest_tiling(const evt_work *work, const evt_gpu *gpu, const evt_tiling *wish) {
    if (!gpu) gpu = evt_h100();
    const int cols = (int)evt_smaller(
        evt_larger(wish->cols - wish->cols % EVT_COLS_STEP, least_cols(work)), work->cols.tile);
    Tile tile = make_tile(work, can_change_mode(work) ? wish->pingpong > 0 : work->pingpong, cols);
    if (tile.tiling.stages < 2) tile = make_tile(work, work->pingpong, cols);
    evt_tiling *tiling = &tile.tiling;
    while (2 * tiling->cluster_rows <= evt_smaller(wish->cluster_rows, work->rows.most_cluster))
        tiling->cluster_rows *= 2;
    while (2 * tiling->cluster_cols <= evt_smaller(wish->cluster_cols, work->cols.most_cluster) &&
           2 * cluster_blocks(tiling) <= MOST_NEIGHBOURS)
        tiling->cluster_cols *= 2;
    int splits = (int)evt_smaller(wish->splits, EVT_MOST_CLUSTER_BLOCKS / cluster_blocks(tiling));
    while (splits > 1 && !can_split(&tile, splits)) splits--;
    tiling->splits = evt_larger(splits, 1);
    set_raster(&tile, wish->rasters_rows);
    tiling->admits_next = wish->admits_next;
    if (wish->raster_group) tiling->raster_group = wish->raster_group;
    start_relay(&tile,
                (int)evt_smaller(evt_smaller(wish->runners, gpu->clusters[cluster_blocks(tiling)]),
                                 count_items(&tile) - 1));
    return complete(&tile, gpu);
}

uint32_t evt_splits_that_fit(const evt_tiling *tiling, int64_t items, const evt_gpu *gpu) {
    return items <= gpu->clusters[cluster_blocks(tiling)] ? tiling->splits : 1;
}
