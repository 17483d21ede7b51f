/* The plan: every decision about one tile kernel, as plain data. Lowering only spells it out. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "plan/placement.h"
#include "plan/target.h"

/* Facts of the hardware. */
enum {
    SM_COUNT = 132,              /* of an H100 */
    DRAM_BYTES_PER_CYCLE = 1700, /* for all of them */
    WARP_THREADS = 32,
    GROUP_WARPS = 4, /* a warpgroup issues each wgmma together */
    GROUP_THREADS = GROUP_WARPS * WARP_THREADS,
    SLAB_ROWS = 64,                       /* one wgmma computes this many rows ... */
    PIECE_ROWS = SLAB_ROWS / GROUP_WARPS, /* ... and leaves this many in each warp */
    BLOCK_COLS = 16,                      /* ldmatrix and stmatrix move this many at a time */
    MAX_WGMMA_COLS = 256,
    SLICE_BYTES = 32, /* of each row of a dense operand, in one wgmma or mma */
    WIDEST_SWIZZLE = 128,
    BARRIER_BYTES = 8,
    LEAST_CP_ASYNC = 4,
    MAX_MAP_RANK = 5,
    METADATA_SUM = 128, /* a sparse operand's metadata comes in slabs this long along the sum ... */
    METADATA_BYTES = 16, /* ... with this much for each row */
};

/* A tile has rows, which are the tensor cores' A side, and columns. Swapping the operands changes
 * only which of the graph's names lie along each. */
typedef enum { AXIS_ROWS, AXIS_COLS, AXIS_COUNT } AxisId;

/* An axis of a tile is a box over names of its side. It is made of runs along `dim`, one for each
 * place along the boxed names, as three heads of 64 are. No piece of the epilogue spans two runs.
 */
typedef struct {
    const Dim *dim;
    DimSet boxed;
    int tile;      /* all of its runs together */
    int cluster;   /* blocks of a cluster along this axis */
    DimSet outer;  /* the side's further names, boxed or not, which the tiles go on along */
    DimSet merged; /* those that the launcher folds into `dim`, if the strides allow */
} Axis;

/* `count` equal parts of shared memory. */
typedef struct {
    const char *name, *purpose;
    int count, bytes_each, align;
    int offset;
    bool overlays; /* it lies where the ring does, and is used only while that is idle */
} Buffer;

static inline int buffer_bytes(const Buffer *buffer) {
    return buffer->count * buffer->bytes_each;
}

/* How a matrix moves between global and shared memory. */
typedef struct {
    bool bulk;       /* by the copy engine; otherwise by threads ... */
    int chunk_bytes; /* ... this much at a time */
} Copy;

/* An operand's tile lies in shared memory as panels. A panel is `lines` lines of `line_bytes`, and
 * is swizzled over that width. */
typedef struct {
    const Node *load;
    AxisId side;
    bool transposed; /* its lines run along its own axis, not along the sum */
    int panels, lines, line_bytes;
    int slice_bytes; /* of each row, in one instruction of the tensor cores */
    Copy copy;
    bool trimmed;        /* lines past the tensor's end are not copied, and keep what they held */
    int sharers;         /* blocks that need the same tile: each fetches a share of it for all */
    int offset;          /* within a stage of its side's ring */
    int metadata_offset; /* likewise, if it is sparse */
} Operand;

/* Products that share their rows' operand, and are computed as one wide product. */
typedef struct {
    const Operand *operands[AXIS_COUNT];
    Nodes products;
    const Accumulator *accumulator; /* of the first; those of the rest follow it */
    bool promoted; /* short partial sums leave the tensor cores, to be scaled and added up */
} Multiplication;

/* The main loop for the products of one kind that sum over the same names. All phases use the same
 * ring. */
typedef struct {
    const Dim *dim;
    DimSet over; /* further summed names: the loop runs through `dim` once for each value */
    int tile, slice;
    const Dim *split; /* if tiles share the steps out, the name that says which part each takes */
    bool sparse;
    VEC(Operand *) operands;
    VEC(Multiplication *) multiplications;
    int bytes[AXIS_COUNT]; /* of a stage */
} Phase;

/* How the epilogue reaches a tensor, or a reduction's results in the workspace. */
typedef enum {
    ROUTE_SCALAR, /* it has one value for the whole tile */
    ROUTE_VECTOR,
    ROUTE_STAGED,
    ROUTE_DIRECT, /* each thread goes to global memory for each element */
} Route;

/* A matrix that the epilogue reads or writes. Each warp moves its own pieces of it through shared
 * memory. */
typedef struct {
    Nodes accesses;  /* several only if the tensor is interleaved: one for each pick */
    bool transposed; /* its contiguous dimension is the tile's rows */
    bool in_blocks;  /* ldmatrix or stmatrix moves it between shared memory and registers */
    int line_bytes;
    Copy copy;
    Buffer *pieces;
} Staged;

/* An input along one axis. Each warpgroup keeps the tile's part of it in shared memory. */
typedef struct {
    const Node *load; /* or a reduction whose results are in the workspace */
    AxisId axis;
    Buffer *values;
} Vector;

/* A reduction down the rows that its tile uses again. The warps meet in shared memory for it. */
typedef struct {
    const Node *reduction;
    Buffer *parts, *results;
} Exchange;

typedef VEC(Staged *) StagedList;

/* How the epilogue walks a tile: in pieces of PIECE_ROWS by piece_cols. */
typedef struct {
    int piece_cols;
    int input_depth, output_depth; /* pieces per warp and matrix that may be in flight */
} Staging;

typedef struct {
    const Graph *graph;
    const Placement *placement;
    const Tiling *tiling;
    Target target; /* whose main loop it uses: sm_80's also serves Hopper, for awkward operands */
    bool on_trial; /* it is only being scored, so its buffers have no names */

    Axis axes[AXIS_COUNT];
    int extents[MAX_DIMS]; /* of a tile, by Dim.index: 1 along every name outside its two boxes */
    DimSet batch;
    bool pingpong; /* the consumers take whole tiles in turn, rather than split each one's rows */
    int consumers; /* warpgroups, besides any producer's */
    int stages;
    bool short_steps; /* half the usual length, to make room for the stages that were asked for */
    AxisId band_axis; /* tiles are visited in bands, `band` tiles long on this axis */
    int band;
    Staging staging;
    bool roomy_producer; /* it keeps some registers that the consumers would otherwise take */
    bool rolls_slabs;    /* the epilogue is a loop over slabs, not written out for each */
    bool stacks_slabs;   /* it goes down the slabs first, and reduces all of a column at once */

    VEC(Phase *) phases;
    StagedList inputs, outputs;
    VEC(Vector *) vectors;
    VEC(Exchange *) exchanges;

    VEC(Buffer *) buffers; /* in address order */
    Buffer *rings[AXIS_COUNT];
    Buffer *full, *empty, *issued, *inputs_full; /* barriers, or NULL where there is no need */
    int shared_bytes;
    int64_t tile_cycles; /* roughly, with all SMs busy */
} Plan;

/* One way to run a kernel of the source. Its graph has its schedule. */
typedef struct {
    const Graph *graph;
    const Placement *placement;
    VEC(Plan *) plans; /* one for each tiling */
    const char *name;  /* that tells it from the others; NULL for the last */
} Strategy;

/* The launcher takes the first whose `when` holds. Of those with none, it takes the one whose waves
 * of tiles should be over soonest. */
typedef VEC(const Strategy *) Strategies;

/* None, after an error, if the graph cannot be fused or a schedule is impossible. With `single`, no
 * smaller tiles are added. */
Strategies make_strategies(Diags *diags, const Graph *graph, Target target, bool single);

/* Reports nothing. NULL if the schedule is impossible. */
Strategy *try_schedule(Arena *arena, const Graph *graph, const Schedule *schedule, Target target);

#endif
