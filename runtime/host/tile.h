/* A tiling on trial, as the search in tiling.c and the model in cost.c share it. */
#ifndef HOST_TILE_H
#define HOST_TILE_H

#include "evt/relay.h"

enum { GROUP_WARPS = 4, SLAB_ROWS = 64 };

/* A tile, and what follows from its size alone. */
typedef struct {
    const evt_work *work;
    evt_tiling tiling;
    int64_t down, across;        /* tiles */
    double row_bytes, col_bytes; /* that a K block brings */
    double skipped_bytes;        /* that take the columns time, but are not brought */
    double read_bytes;           /* by its wgmmas, of which each slab's read all the columns */
    double area;                 /* against that of the planned tile */
} Tile;

/* Each warp's rows are added up in one block, whose ring takes the parts of all the others. */
static inline int parts_received(int warps, int splits) {
    return (warps + splits - 1) / splits * (splits - 1);
}

static inline uint32_t cluster_blocks(const evt_tiling *tiling) {
    return tiling->cluster_rows * tiling->cluster_cols * tiling->splits;
}

static inline int64_t items_along(const Tile *tile, bool rows) {
    return rows ? evt_ceil_div(tile->down, tile->tiling.cluster_rows)
                : evt_ceil_div(tile->across, tile->tiling.cluster_cols);
}

static inline int64_t count_items(const Tile *tile) {
    return evt_times(tile->work->batch,
                     evt_times(items_along(tile, true), items_along(tile, false)));
}

static inline int clusters_at_once(const Tile *tile, const evt_gpu *gpu) {
    const evt_tiling *tiling = &tile->tiling;
    return tiling->runners ? (int)tiling->runners : gpu->clusters[cluster_blocks(tiling)];
}

/* A part of one wave, or whole ones, or with a relay as much as its busiest runner has. */
static inline double count_waves(int64_t items, int at_once, uint32_t teams) {
    if (!teams) return (double)evt_larger(evt_ceil_div(items, evt_larger(at_once, 1)), 1);
    const int64_t whole = evt_whole_waves(items, at_once), runners = at_once / teams;
    return (double)whole + (double)evt_ceil_div(items - whole * at_once, teams) / (double)runners;
}

/* By the model: the whole kernel, and the least that a relay adds to it. */
double evt_nanoseconds(const Tile *tile, const evt_gpu *gpu);
double evt_least_relay_nanoseconds(void);

#endif
