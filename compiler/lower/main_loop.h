/* What the parts of the main loops share. */
#ifndef LOWER_MAIN_LOOP_H
#define LOWER_MAIN_LOOP_H

#include "lower/fragment.h"

/* ---- scheduler.c: which tiles a block computes, and where it stands in its cluster ---- */

void define_locate_tile(Lowering *l);
Val count_work_tiles(Lowering *l);
Work start_work(Lowering *l, Val work);
Val cluster_rank(const Lowering *l);

/* The block's place in its cluster along an axis, and the mask of the blocks in line with it. */
Val rank_along(const Lowering *l, Val rank, AxisId axis);
Val blocks_along(const Lowering *l, Val rank, AxisId axis);

/* The K blocks of the whole sum, those of one tile, and which of the former a tile's K block `k`
 * is. */
Val count_all_k_blocks(Lowering *l, const MainLoop *loop);
Val count_k_blocks(Lowering *l, const MainLoop *loop, Val tile);
Val k_block_in_sum(Lowering *l, const MainLoop *loop, Val tile, Val k);

/* A name for something of which each main loop has its own. */
const char *loop_name(const Lowering *l, const MainLoop *loop, const char *what);

/* Sets the coordinates along the summed dimensions at which K block `k` of the whole sum starts. */
void locate_k_block(Lowering *l, const MainLoop *loop, Val k, Point *point);

/* ---- copies.c: a K block's tiles, on their way into a stage ---- */

/* Where in a stage an operand's tile starts. */
Val operand_offset(const Lowering *l, const Transfer *operand);

/* The lines that a block fetches of a trimmed operand, and the map whose boxes have that many. */
typedef struct {
    Val lines, map;
} Trim;

/* By an operand's Node.id. Chosen once for a tile, or ptxas would choose again at each K block. */
const Trim *choose_trims(Lowering *l, const MainLoop *loop, Val tile, Val rank);

/* How many of a trimmed operand's lines a tile has, whichever block fetches them. */
Val lines_in_tile(Lowering *l, const Transfer *operand, Val tile, const Trim *trims);

/* TMA needs `rank`, the barrier `full` and `trims`; threads need `thread`. */
typedef struct {
    Val tile, k, stage, rank, full, thread;
    const Trim *trims;
    Val exists; /* whether the K block lies within the sum */
} Filling;

void fill_operands(Lowering *l, const MainLoop *loop, Filling filling);

/* ---- split_k.c: the blocks of a cluster share the sum of one tile ---- */

bool may_split(const Lowering *l);

/* How many do, and whether that is more than one. */
Val count_splits(Lowering *l);
Val is_split(Lowering *l);
void init_split_barriers(Lowering *l);

/* Whether this block runs the epilogue of this warp's rows. */
Val owns_rows(const Consumer *c);

/* Only the owner goes on from here, and its accumulators hold the whole sums. */
void gather_accumulators(const Consumer *c, Val owns);

/* ---- gemm.c ---- */

const char *quote_products(const Lowering *l, const MainLoop *loop);

/* Holds in place the arrays that wgmma itself adds to. */
void pin_accumulators(const Consumer *c);

/* ---- promotion.c: partial sums leave the tensor cores, to be scaled and added up ---- */

typedef struct {
    const Consumer *c;
    const MainLoop *loop;
    bool has_scales;
    Nodes loads;     /* from memory, for the scales */
    Val *now, *next; /* by Node.id: their values for this K block and the one after */
    Val *normal;     /* by a product's: whether this K block's factors may be multiplied together */
} Promoter;

Promoter start_promoting(const Consumer *c, const MainLoop *loop);

/* Takes the scales for K block `k`, and asks for the next. Call it while the tensor cores work. */
void advance_scales(const Promoter *p, Val k);

void promote(const Promoter *p, const Multiplication *multiplication, Val partial, Val k, Val slab);

static inline Kind partial_kind(const Multiplication *multiplication) {
    return multiplication->operands[AXIS_ROWS]->access->kind;
}

static inline Val count_slices(const Lowering *l, const MainLoop *loop) {
    return quot(k_block_size(l, loop), loop->slice);
}

/* 128 dense FP8 terms: as many as the tensor cores may add up by themselves. */
static inline Val slices_per_promotion(const Lowering *l, const MainLoop *loop) {
    return tuned(l, loop, "promoted_slices", min_int(loop->tile / loop->slice, 4),
                 "wgmmas in one partial sum");
}

#endif
