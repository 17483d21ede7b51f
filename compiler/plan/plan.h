/* The plan: every decision about one kernel, as plain data. Lowering only spells it out. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "plan/placement.h"

/* Facts of Hopper. */
enum {
    WARP_THREADS = 32,
    GROUP_WARPS = 4, /* a warpgroup issues each wgmma together */
    GROUP_THREADS = GROUP_WARPS * WARP_THREADS,
    SLAB_ROWS = 64,                       /* one wgmma computes this many rows ... */
    PIECE_ROWS = SLAB_ROWS / GROUP_WARPS, /* ... and leaves this many in each warp */
    MAX_WGMMA_COLS = 256,
    WGMMA_K_BYTES = 32,
    WIDEST_SWIZZLE = 128,
    BARRIER_BYTES = 8,
    MAX_SHARED_BYTES = 232448,
};

/* A tile has rows, which are wgmma's A side, and columns. One of the graph's names is mapped onto
 * each; swapping the operands changes only that map. */
typedef enum { AXIS_ROWS, AXIS_COLS, AXIS_COUNT } AxisId;

typedef struct {
    const Dim *dim;
    int tile;
    int cluster;   /* blocks of a cluster along this axis */
    DimSet outer;  /* further names of this side: the axis runs through `dim` once for each value */
    DimSet merged; /* those that the launcher folds into `dim`, if the strides allow */
} Axis;

/* `count` equal parts of shared memory. */
typedef struct {
    const char *name, *purpose;
    int count, bytes_each, align;
    int offset;
} Buffer;

/* An operand's tile lies in shared memory as panels. A panel is `lines` lines of `line_bytes` along
 * the operand's contiguous dimension, and is swizzled over that width. */
typedef struct {
    const Node *load;
    AxisId side;
    bool transposed; /* its contiguous dimension is not the summed one */
    int panels, lines, line_bytes;
    int sharers; /* blocks that need the same tile: each fetches a share of the lines for all */
    int offset;  /* within a stage of its side's ring */
} Operand;

/* The wgmmas of `count` products that share their rows' operand, as one wide product. */
typedef struct {
    const Operand *operands[AXIS_COUNT];
    int accumulator, count;
} Multiplication;

/* The main loop for the products that sum over one name. All phases use the same ring. */
typedef struct {
    const Dim *dim;
    int tile;
    Nodes products;
    VEC(Operand *) operands;
    VEC(Multiplication *) multiplications;
    int bytes[AXIS_COUNT]; /* of a stage */
} Phase;

/* A matrix that the epilogue reads or writes. Each warp moves its own pieces of it through shared
 * memory, with the copy engine. */
typedef struct {
    Nodes accesses;  /* several only if the tensor is interleaved: one for each pick */
    bool transposed; /* its contiguous dimension is the tile's rows */
    int line_bytes;
    Buffer *pieces;
} Staged;

/* An input along one axis. Each warpgroup keeps the tile's part of it in shared memory. */
typedef struct {
    const Node *load; /* or a reduction whose results are in the workspace */
    AxisId axis;
    Buffer *values;
} Vector;

typedef VEC(Staged *) StagedList;

/* How the epilogue walks a tile: in pieces of PIECE_ROWS by piece_cols. */
typedef struct {
    int piece_cols;
    int input_depth, output_depth; /* pieces per warp and matrix that may be in flight */
} Staging;

typedef struct {
    const Graph *graph;
    const Placement *placement;

    Axis axes[AXIS_COUNT];
    DimSet batch;
    bool
        pingpong; /* the consumers take whole tiles in turn; otherwise they split each one's rows */
    int consumers; /* warpgroups, besides the producer's */
    int stages;
    AxisId band_axis; /* tiles are visited in bands, `band` tiles long on this axis */
    int band;
    Staging staging;

    VEC(Phase *) phases;
    StagedList inputs, outputs;
    VEC(Vector *) vectors;

    VEC(Buffer *) buffers; /* in address order */
    Buffer *rings[AXIS_COUNT];
    Buffer *full, *empty, *issued, *inputs_full; /* barriers; the last two may be NULL */
    int shared_bytes;
} Plan;

/* NULL, after an error, if the kernel's schedule is impossible. */
const Plan *make_plan(Diags *diags, const Graph *graph);

/* ---- What follows from a plan ---- */

static inline DimSet tile_axes(const Plan *plan) {
    return dim_bit(plan->axes[AXIS_ROWS].dim) | dim_bit(plan->axes[AXIS_COLS].dim);
}

static inline int operand_bytes(const Operand *operand) {
    return operand->panels * operand->lines * operand->line_bytes;
}

/* The bytes from one element of a matrix to the next along its contiguous axis. */
static inline int element_pitch(const Tensor *tensor) {
    return dtype_bytes(tensor->dtype) *
           (tensor->interleaved ? (int)contiguous_dim(tensor)->fixed : 1);
}

static inline const Tensor *staged_tensor(const Staged *staged) {
    return staged->accesses.items[0]->tensor;
}

/* 16-bit matrices move between shared memory and registers in pairs, by ldmatrix and stmatrix. */
static inline bool moves_in_pairs(const Staged *staged) {
    return dtype_bytes(staged_tensor(staged)->dtype) == 2 && !staged_tensor(staged)->interleaved;
}

/* Whether an access of the epilogue has both of the tile's axes, and so is staged. */
bool is_matrix_access(const Plan *plan, const Node *access);

/* A name for a load, a store or a reduction: "bias", or "w_1" for w[P=1]. */
const char *view_name(Arena *arena, const Node *node);

static inline int cluster_blocks(const Plan *plan) {
    return plan->axes[AXIS_ROWS].cluster * plan->axes[AXIS_COLS].cluster;
}

static inline int groups_per_tile(const Plan *plan) {
    return plan->pingpong ? 1 : plan->consumers;
}

static inline int slabs_per_group(const Plan *plan) {
    return plan->axes[AXIS_ROWS].tile / SLAB_ROWS / groups_per_tile(plan);
}

static inline int accumulators_per_thread(const Plan *plan) {
    return plan->placement->accumulators.count * slabs_per_group(plan) * SLAB_ROWS *
           plan->axes[AXIS_COLS].tile / GROUP_THREADS;
}

static inline int pieces_per_slab(const Plan *plan) {
    return (int)ceil_div(plan->axes[AXIS_COLS].tile, plan->staging.piece_cols);
}

static inline int pieces_per_warp(const Plan *plan) {
    return slabs_per_group(plan) * pieces_per_slab(plan);
}

/* The 65536 registers of an SM are dealt out unevenly: the producer needs almost none. */
static inline int producer_registers(const Plan *plan) {
    return plan->consumers == 3 ? 32 : 24;
}

static inline int consumer_registers(const Plan *plan) {
    return plan->consumers == 1 ? 255 : plan->consumers == 2 ? 240 : 160;
}

/* A line of 16 bytes is too short to swizzle. */
static inline int swizzle_for(int line_bytes) {
    return line_bytes > 16 ? line_bytes : 0;
}

/* The plan's choices in the words of a `schedule` block, on one line. */
const char *schedule_text(Arena *arena, const Plan *plan);

void dump_tensors(Text *out, const Plan *plan);

#endif
