/* How a launcher covers a product with tiles. Where no schedule is written, it decides that at each
 * call, by a model of the GPU. The compiler asks the same model. */
#ifndef EVT_TILING_H
#define EVT_TILING_H

#include "dtype.h"

enum {
    EVT_MOST_CLUSTER_BLOCKS = 8,
    EVT_MOST_STAGES = 8,
    EVT_COLS_STEP = 16,         /* between the widths that an elastic tile can have */
    EVT_RELAY_BYTES = 18 << 20, /* for the batons of relay.h: a tile of 128 x 256 from each SM */
    EVT_BATON_ALIGN = 128,
};

/* The 16-bit multiply-adds of about 45 and about 350 microseconds. Handing a baton over costs 3 to
 * 6 microseconds, and zeroing a counter 3, so shorter calls do without. */
#define EVT_USUAL_WORK_FOR_RELAY (INT64_C(1) << 34)
#define EVT_USUAL_WORK_FOR_TICKETS (INT64_C(1) << 37)

/* What a call has to work with. */
typedef struct {
    /* By their size: the clusters that run at once, of blocks that each take a whole SM. */
    int clusters[EVT_MOST_CLUSTER_BLOCKS + 1];
    int has_batons; /* its workspace has room for a relay */
} evt_gpu;

/* An H100 SXM, which the simulator and `evtc explain` choose for. */
EVT_API const evt_gpu *evt_h100(void);

/* The rows or the columns of a product, and of the tile that its kernel was planned for. */
typedef struct {
    int64_t length, repeats; /* tiles go along that length so many times */
    int tile;
    int stage_bytes; /* of this side's operands ... */
    int unit;        /* ... which are fetched in multiples of this many places */
    int most_cluster;
} evt_side;

/* What a GEMM kernel has to do, and what it can. */
typedef struct {
    evt_side rows, cols;
    int64_t batch, k_blocks;
    int64_t bytes; /* of all matrices */

    /* An elastic tile may be as narrow as this, and its consumers may take turns or cooperate. The
     * stages are then as many as the ring has room for. 0 for a rigid tile. */
    int least_cols;
    int consumers, pingpong, stages, ring_bytes;
    int sum_bytes;   /* of the tile's accumulators, or 0 if its sum cannot be split */
    int baton_bytes; /* the same, or 0 if they cannot be handed over */
    int k_block_cycles, epilogue_cycles;
    int unused; /* in place of padding, so that two can be compared as bytes */
} evt_work;

typedef struct {
    uint32_t cols;
    uint32_t pingpong;
    uint32_t cluster_rows, cluster_cols; /* neighbouring tiles, whose operands are multicast */
    uint32_t splits;                     /* blocks that share each one's sum */
    uint32_t runners;                    /* the clusters of a relay, or 0 */
    uint32_t rasters_rows;               /* raster groups run down the rows, not across */
    uint32_t admits_next;                /* the next kernel may set itself up meanwhile */
    uint32_t raster_group;               /* in items. A wish may leave it 0 */

    /* These follow. */
    uint32_t rows, stages;
    uint32_t groups;        /* warpgroups that work on a tile */
    uint32_t neighbours;    /* tiles in a cluster */
    uint32_t teams;         /* of the runners */
    uint32_t baton_bytes;   /* of one warp */
    uint32_t takes_tickets; /* clusters may draw their tiles from a counter */
    float microseconds;     /* by the model */
} evt_tiling;

/* The one that should be over soonest. A NULL `gpu` is the H100. */
EVT_API evt_tiling evt_best_tiling(const evt_work *work, const evt_gpu *gpu);

/* The nearest to a wish, for tests and measurements. Of that, the fields that follow from others
 * are ignored. It takes tickets wherever it can. */
EVT_API evt_tiling evt_nearest_tiling(const evt_work *work, const evt_gpu *gpu,
                                      const evt_tiling *wish);

/* Its splits or, if there are too many items for each to have a cluster at once, 1. */
EVT_API uint32_t evt_splits_that_fit(const evt_tiling *tiling, int64_t items, const evt_gpu *gpu);

/* For sizes that have not been checked yet: stays between 0 and 2^48, so sums cannot overflow. */
static inline int64_t evt_times(int64_t a, int64_t b) {
    const int64_t most = INT64_C(1) << 48;
    return a <= 0 || b <= 0 ? 0 : (double)a * (double)b > (double)most ? most : a * b;
}

static inline int64_t evt_larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t evt_smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t evt_ceil_div(int64_t total, int64_t part) {
    return total / part + (total % part > 0);
}

/* For each of `teams` rows of `length` chunks, of which a thread can take `chunks` at once. Few
 * threads pay least for a reduction. But they should span a cache line, and all teams together
 * should fill the GPU. */
static inline int64_t evt_threads_for_row(int64_t length, int width, int chunks, int64_t teams) {
    enum { LINE_ELEMENTS = 64, LANES = 32, ENOUGH_THREADS = 1 << 16 };
    const int64_t useful = evt_larger(evt_smaller(LINE_ELEMENTS / width, LANES),
                                      ENOUGH_THREADS / evt_larger(teams, 1));
    return evt_larger(evt_ceil_div(length, chunks), evt_smaller(length, useful));
}

/* The place of the least time or, of several, the last. */
static inline int evt_quickest(const double *times, int count) {
    int quickest = 0;
    for (int i = 1; i < count; i++)
        if (times[i] <= times[quickest]) quickest = i;
    return quickest;
}

#endif
