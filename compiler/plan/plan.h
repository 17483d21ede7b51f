/* The plan: every decision about one GEMM kernel, as plain data. Lowering only spells it out. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "layout/layout.h"
#include "plan/grid.h"
#include "plan/placement.h"

/* Facts of the hardware, on every target. */
enum {
    WARP_THREADS = 32,
    GROUP_WARPS = 4, /* a warpgroup issues each wgmma together */
    GROUP_THREADS = GROUP_WARPS * WARP_THREADS,
    SLAB_ROWS = 64,                         /* one wgmma computes this many rows ... */
    SUBTILE_ROWS = SLAB_ROWS / GROUP_WARPS, /* ... and leaves this many in each warp */
    BLOCK_COLS = 16,                        /* ldmatrix and stmatrix move this many at a time */
    MAX_TILE_LENGTH = 256,  /* along any dimension, as TMA's boxes and wgmma allow */
    SLICE_BYTES = 32,       /* of each row of a dense operand, in one wgmma or mma */
    FRAGMENT_REGISTERS = 4, /* that a lane has of 16 rows of one slice */
    CACHE_LINE_BYTES = 128,
    BARRIER_BYTES = 8,
    LEAST_CP_ASYNC = 4,
    MAX_MAP_RANK = 5,
    MESSAGE_BYTES = 16, /* of one st.async */
    DELIVERY_SLOTS = 2,
    TICKET_SLOTS = 4,
    TICKET_BYTES = 16,
};

/* Neighbouring blocks of sorted rows go through their tiles together, so many at a time. */
enum { SORTED_BLOCKS_TOGETHER = 16 };

typedef struct Target Target;

/* ---- What the search chooses ---- */

/* An axis of a tile is a box over dimensions of its side. It is made of runs along `dim`, one for
 * each place along the boxed dimensions, as three heads of 64 are. No subtile of the epilogue spans
 * two runs. */
typedef struct {
    const Dim *dim;
    DimSet boxed;
    int length;    /* all of its runs together */
    int cluster;   /* blocks of a cluster along this axis */
    DimSet outer;  /* the side's further dimensions, boxed or not, which the tiles go on along */
    DimSet merged; /* those that the launcher folds into `dim`, if the strides allow */
} Axis;

typedef struct {
    Axis axes[AXIS_COUNT];
    int extents[MAX_DIMS]; /* by Dim.index: 1 along every dimension outside its two boxes */
    DimSet batch;
    bool pingpong; /* the consumers take whole tiles in turn, rather than split each one's rows */
    int consumers; /* warpgroups, besides any producer's */
    bool short_k_blocks; /* half the usual length, to make room for the stages asked for */
} Tile;

/* ---- What follows from that ---- */

typedef struct {
    bool by_tma;     /* by TMA; otherwise by threads ... */
    int chunk_bytes; /* ... this much at a time */
} Copy;

typedef VEC(struct Transfer *) Transfers;

/* When an operand is copied. In a chain, a K block takes two stages of the ring. */
typedef enum {
    TURN_OUTER,    /* with each K block */
    TURN_INNER,    /* in a stage of its own, for the inner products */
    TURN_RESIDENT, /* once for each work tile */
} Turn;

/* A matrix on its way between global and shared memory: a K block's tile of an operand, or a warp's
 * subtile of the epilogue's input or output. */
typedef struct Transfer {
    const Node *access; /* a load or a store */
    Nodes accesses;     /* that, and any other picks of an interleaved tensor that move with it */
    Layout layout;
    bool transposed; /* its lines run along an operand's own axis, or down a subtile's rows */
    Copy copy;
    Buffer *slots;
    int offset;    /* within a slot */
    int sharers;   /* blocks that need the same tile: each fetches a share of it for all */
    int box_lines; /* that one copy moves, all of one panel and one run */
    int packing;   /* places along a line that one stored element stands for */

    bool is_operand;
    AxisId side; /* of an operand, as is the next */
    Turn turn;
    bool
        trimmed; /* lines or panels past the tensor's end are not copied, and keep what they held */
    Transfers companions;   /* of an operand: they follow it in its slot, and are shared as it is */
    const Companion *array; /* that one of those moves, in place of the tensor's own elements */
    bool in_blocks; /* ldmatrix or stmatrix moves a subtile between shared memory and registers */
} Transfer;

/* Products that share their rows' operand, and are computed as one wide product. */
typedef struct {
    const Transfer *operands[AXIS_COUNT];
    Nodes products;
    const Accumulator *accumulator; /* of the first; those of the rest follow it */
    bool promoted; /* short partial sums leave the tensor cores, to be scaled and added up */
} Multiplication;

/* The main loop for the products of one kind that sum over the same dimensions. All main loops use
 * the same ring. */
typedef struct MainLoop {
    const Dim *dim;
    DimSet over;   /* further summed dimensions: the loop runs through `dim` once for each value */
    DimSet picked; /* dimensions that its operands have an index for, and that may be empty */
    int tile, slice;
    int least_tile; /* that its operands allow */
    const Dim
        *split; /* if tiles share the K blocks out, the dimension that says which part each takes */
    bool decodes; /* the rows' operands are narrow, and the consumers widen them in registers */
    Transfers operands;
    VEC(Multiplication *) multiplications;
    int bytes[AXIS_COUNT]; /* of a stage */
    /* Of a chain: a loop of one K block for each inner product. Their tile's columns run along
     * `dim`, and their operands are among this one's. */
    VEC(struct MainLoop *) inner;
    const Formula *k_blocks_along, *k_blocks; /* along `dim`, and all that one tile takes */
} MainLoop;

/* How the epilogue reaches a tensor, or a reduction's results in the workspace. */
typedef enum {
    ROUTE_SCALAR, /* it has one value for the whole tile */
    ROUTE_VECTOR,
    ROUTE_STAGED,
    ROUTE_DIRECT, /* each thread goes to global memory for each element */
} Route;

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

/* A reduction along rows that are spread over a cluster. Each warp sends its states to the same
 * warp of the other blocks, in messages of MESSAGE_BYTES from each four lanes. */
typedef struct {
    const Node *reduction;
    int messages, slots; /* the latter for each warp */
    Buffer *parts;
} Inbox;

/* How the epilogue walks a tile: in subtiles of SUBTILE_ROWS by subtile_cols. */
typedef struct {
    int subtile_cols;
    int input_depth, output_depth; /* subtiles per warp and matrix that may be in flight */
    bool skips_cuts; /* there is no room for their subtiles, so each thread goes to the workspace */
} Staging;

typedef struct {
    Staging staging;
    bool rolls_slabs;  /* it is a loop over slabs, not unrolled */
    bool stacks_slabs; /* it goes down the slabs first, and reduces all of a column at once */
    Transfers inputs, outputs;
    VEC(Vector *) vectors;
    VEC(Exchange *) exchanges;
    VEC(Inbox *) inboxes;
} EpiloguePlan;

typedef struct {
    VEC(Buffer *) buffers; /* in address order */
    Buffer *rings[AXIS_COUNT];
    Buffer *full, *empty, *inputs_full, *delivered; /* barriers, or NULL where there is no need */
    Buffer *issued;                                 /* likewise, and empty but for pingpong */
    Buffer *resident_full, *resident_empty;         /* of a chain, whose rows' ring has its own */
    /* NULL unless the plan is open. The first is empty if its sum cannot be split. */
    Buffer *partials, *drained, *gathered, *tickets, *announced;
    int bytes;
} SharedMemory;

typedef struct Plan {
    const Graph *graph;
    const Placement *placement;
    const Gemm *gemm;
    const Target *target; /* whose main loop it uses, which may be the fallback */
    const char *name;     /* that tells it from the kernel's other choices; NULL for the last */

    /* The launcher gives an open plan its clusters and its split. It may also narrow an elastic
     * one's tile, and have its consumers take turns or cooperate. */
    bool is_open, is_elastic;

    Tile *tile;
    int group_rows;     /* of a tile, that one warpgroup has */
    AxisId raster_axis; /* along which a raster group is `raster_group` tiles long */
    int raster_group, stages;
    VEC(MainLoop *) loops;
    EpiloguePlan epilogue;
    SharedMemory shared;
    struct {
        int producer, consumer; /* that a thread may have */
        int needed;             /* by a consumer's, roughly */
    } registers;
    Grid grid;     /* as if every merge of dimensions will succeed */
    evt_work work; /* for the launcher's choice, but for what depends on the sizes */
} Plan;

/* One way to run a kernel of the source. Its graph has its schedule. */
typedef struct Variant {
    const Graph *graph;
    const Placement *placement;
    const Target *target;
    Plans plans;      /* one for each GEMM kernel: the last of its choices */
    const char *name; /* that tells it from the others; NULL for the last */
} Variant;

/* The launcher takes the first whose `when` holds, or else the last. */
typedef VEC(const Variant *) Variants;

/* None, after an error, if the graph cannot be fused or a schedule is impossible. With `single`, no
 * smaller tiles are added. */
Variants make_variants(Diags *diags, const Graph *graph, const Target *target, bool single);

/* Whether other sizes may launch other kernels. */
bool has_choices(Variants variants);

/* How much workspace a call has been given. */
typedef enum { WORKSPACE_WANTED, WORKSPACE_NEEDED } WorkspaceGiven;

/* What the launcher takes on an H100, at these sizes by Dim.index. */
const Variant *variant_taken(Variants variants, const int64_t *sizes);
const Plan *plan_taken(Plans choices, const int64_t *sizes, WorkspaceGiven given);

/* The same variant, with another of a GEMM kernel's choices in `plans`. */
const Variant *with_plan(Arena *arena, const Variant *variant, const Plan *plan);

/* Whether its sums could be run as a relay, were the tile large enough. */
bool has_legs(const Plan *plan);

/* How it then covers a GEMM kernel's product, and the plan as it is with that. */
evt_tiling tiling_at(const Plan *plan, const int64_t *sizes, WorkspaceGiven given);
const Plan *with_tiling(const Plan *open, evt_tiling tiling);

/* Reports nothing. NULL if the schedule is impossible. */
Variant *try_schedule(Arena *arena, const Graph *graph, const Schedule *schedule,
                      const Target *target);

#endif
