/* The plan: every decision about one tile kernel, as plain data. Lowering only spells it out. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "plan/placement.h"
#include "plan/target.h"

/* Facts of the hardware. */
enum {
    SM_COUNT = 132, /* of an H100 */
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
    bool trimmed;        /* its boxes stop with the tensor, if that has fewer lines than one tile */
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

    Axis axes[AXIS_COUNT];
    int extents[MAX_DIMS]; /* of a tile, by Dim.index: 1 along every name outside its two boxes */
    DimSet batch;
    bool pingpong; /* the consumers take whole tiles in turn, rather than split each one's rows */
    int consumers; /* warpgroups, besides any producer's */
    int stages;
    AxisId band_axis; /* tiles are visited in bands, `band` tiles long on this axis */
    int band;
    Staging staging;

    VEC(Phase *) phases;
    StagedList inputs, outputs;
    VEC(Vector *) vectors;
    VEC(Exchange *) exchanges;

    VEC(Buffer *) buffers; /* in address order */
    Buffer *rings[AXIS_COUNT];
    Buffer *full, *empty, *issued, *inputs_full; /* barriers, or NULL where there is no need */
    int shared_bytes;
    int tile_cycles; /* roughly, with all SMs busy */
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

/* None, after an error, if the graph cannot be fused or a schedule is impossible. */
Strategies make_strategies(Diags *diags, const Graph *graph, Target target);

/* ---- What follows from a plan: its axes ---- */

static inline bool on_hopper(const Plan *plan) {
    return plan->target == TARGET_SM_90A;
}

static inline DimSet axis_dims(const Plan *plan, AxisId id) {
    return dim_bit(plan->axes[id].dim) | plan->axes[id].boxed;
}

/* The names along which a tile has more than one place, and the two of them that its runs follow.
 */
static inline DimSet tile_dims(const Plan *plan) {
    return axis_dims(plan, AXIS_ROWS) | axis_dims(plan, AXIS_COLS);
}

static inline DimSet run_dims(const Plan *plan) {
    return dim_bit(plan->axes[AXIS_ROWS].dim) | dim_bit(plan->axes[AXIS_COLS].dim);
}

static inline int run_length(const Plan *plan, AxisId id) {
    return plan->extents[plan->axes[id].dim->index];
}

static inline int count_runs(const Plan *plan, AxisId id) {
    return plan->axes[id].tile / run_length(plan, id);
}

/* The places in a tile along these names. */
int places_along(const Plan *plan, DimSet dims);

/* The names that a reduction runs along in the tile: its own, and those of the same axis that its
 * operand lacks, where only the first place counts. */
DimSet swept_dims(const Plan *plan, const Node *reduction);

/* ---- Its main loop ---- */

static inline evt_dtype operand_dtype(const Operand *operand) {
    return operand->load->tensor->dtype;
}

static inline int operand_bytes(const Operand *operand) {
    return operand->panels * operand->lines * operand->line_bytes;
}

static inline int metadata_bytes(const Phase *phase, const Operand *operand) {
    return operand->load->tensor->sparse
               ? phase->tile / METADATA_SUM * operand->lines * METADATA_BYTES
               : 0;
}

static inline int count_parts(const Phase *phase) {
    return phase->split ? (int)phase->split->fixed : 1;
}

static inline int count_promoted(const Phase *phase) {
    int count = 0;
    EACH (multiplication, phase->multiplications) count += multiplication->promoted;
    return count;
}

/* The operand that names a side's ring. */
static inline const Operand *first_operand(const Plan *plan, AxisId side) {
    return plan->phases.items[0]->multiplications.items[0]->operands[side];
}

static inline int multiplication_cols(const Plan *plan, const Multiplication *multiplication) {
    return plan->axes[AXIS_COLS].tile * multiplication->products.count;
}

/* Floats and integers are summed in arrays of their own. Counts those of one kind before `end`, or
 * all of them if that is NULL. */
int count_accumulators(const Plan *plan, Kind kind, const Accumulator *end);

/* A thread's values of one of a scale's loads, along an axis. */
int scale_values_along(const Plan *plan, const Node *load, AxisId id);

static inline int cluster_blocks(const Plan *plan) {
    return plan->axes[AXIS_ROWS].cluster * plan->axes[AXIS_COLS].cluster;
}

static inline int groups_per_tile(const Plan *plan) {
    return plan->pingpong ? 1 : plan->consumers;
}

static inline int slabs_per_group(const Plan *plan) {
    return plan->axes[AXIS_ROWS].tile / SLAB_ROWS / groups_per_tile(plan);
}

static inline int sums_per_tile(const Plan *plan) {
    return plan->tiling->accumulators.count * plan->axes[AXIS_ROWS].tile *
           plan->axes[AXIS_COLS].tile;
}

static inline int accumulators_per_thread(const Plan *plan) {
    return sums_per_tile(plan) / (groups_per_tile(plan) * GROUP_THREADS);
}

/* The 65536 registers of an SM are dealt out unevenly: the producer needs almost none. */
static inline int producer_registers(const Plan *plan) {
    return plan->consumers == 3 ? 32 : 24;
}

static inline int consumer_registers(const Plan *plan) {
    if (!on_hopper(plan)) return plan->consumers == 3 ? 168 : 255;
    return plan->consumers == 1 ? 255 : plan->consumers == 2 ? 240 : 160;
}

/* The oldest GPU that has every instruction which the kernels need, as in 89. */
enum { HOPPER_SM = 90 };
int least_sm(const Strategy *strategy);

/* ---- Its epilogue ---- */

Route route_of(const Plan *plan, const Node *access);

/* The bytes from one element of a matrix to the next along its contiguous axis. */
static inline int element_pitch(const Tensor *tensor) {
    return dtype_bytes(tensor->dtype) *
           (tensor->interleaved ? (int)contiguous_dim(tensor)->fixed : 1);
}

static inline const Tensor *staged_tensor(const Staged *staged) {
    return staged->accesses.items[0]->tensor;
}

/* Whether any of them is moved by the copy engine or, if not `bulk`, by threads. */
bool any_copied(StagedList list, bool bulk);

static inline int pieces_per_slab(const Plan *plan) {
    return (int)ceil_div(plan->axes[AXIS_COLS].tile, plan->staging.piece_cols);
}

static inline int pieces_per_warp(const Plan *plan) {
    return slabs_per_group(plan) * pieces_per_slab(plan);
}

/* By Dim.index: how many elements one of an array's partial results stands for. */
const int *part_lengths(const Strategy *strategy, const Temporary *temporary);

/* logsumexp and the searches for an index carry two words. */
static inline int state_bytes(const Node *reduction) {
    return reduction->reduction >= REDUCE_LOGSUMEXP ? 8 : 4;
}

/* A line of 16 bytes is too short to swizzle. */
static inline int swizzle_for(int line_bytes) {
    return line_bytes > 16 ? line_bytes : 0;
}

/* ---- In words ---- */

/* A name for a load, a store or a reduction: "bias", or "w_1" for w[P=1]. */
const char *view_name(Arena *arena, const Node *node);

/* The plan's choices as a `schedule` block has them, on one line. */
const char *schedule_text(Arena *arena, const Plan *plan);

void dump_tensors(Text *out, const Strategy *strategy);

#endif
