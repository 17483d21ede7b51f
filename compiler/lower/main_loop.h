/* What the parts of the main loops share. */
#ifndef LOWER_MAIN_LOOP_H
#define LOWER_MAIN_LOOP_H

#include "lower/fragment.h"

/* ---- operands.c: a step's tiles, on their way into a stage ---- */

/* The steps of the whole sum, those of one tile, and which of the former a tile's step `k` is. */
Val all_steps_of(Lowering *l, const Phase *phase);
Val steps_of(Lowering *l, const Phase *phase);
Val step_in_sum(Lowering *l, const Phase *phase, Val tile, Val k);

/* A name for something of which each phase has its own. */
const char *phase_name(const Lowering *l, const Phase *phase, const char *what);

/* Sets the coordinates along the summed names at which step `k` of the whole sum starts. */
void locate_step(Lowering *l, const Phase *phase, Val k, Point *point);

/* The lines that a block fetches of a trimmed operand, and the map whose boxes have that many. */
typedef struct {
    Val lines, map;
} Trim;

/* By an operand's Node.id. Chosen once for a tile, or ptxas would choose again at each step. */
const Trim *choose_trims(Lowering *l, const Phase *phase, Val tile, Val rank);

/* How many of a trimmed operand's lines a tile has, whichever block fetches them. */
Val lines_in_tile(Lowering *l, const Operand *operand, Val tile, const Trim *trims);

/* The copy engine needs `rank`, the barrier `full` and `trims`; threads need `thread`. */
typedef struct {
    Val tile, k, stage, rank, full, thread;
    const Trim *trims;
} Filling;

void fill_operands(Lowering *l, const Phase *phase, Filling filling);

/* ---- producer.c, wgmma_loop.c and mma_loop.c ---- */

Function *define_producer(Lowering *l);

/* `multiply` may leave its last step running, and `finish` then waits for it. */
typedef struct {
    void (*multiply)(const Consumer *c);
    void (*finish)(const Consumer *c);
} MainLoop;

MainLoop wgmma_loop(void);
MainLoop mma_loop(Lowering *l);

/* ---- consumer.c ---- */

Function *define_consumer(Lowering *l, MainLoop loop, Function *epilogue);
const char *quote_products(const Lowering *l, const Phase *phase);

/* Holds in place the arrays that wgmma itself adds to. */
void pin_sums(const Consumer *c);

/* ---- promotion.c: partial sums leave the tensor cores, to be scaled and added up ---- */

typedef struct {
    const Consumer *c;
    const Phase *phase;
    bool has_scales;
    Nodes loads;     /* from memory, for the scales */
    Val *now, *next; /* by Node.id: their values for this step and the one after */
    Val *normal;     /* by a product's: whether this step's factors may be multiplied together */
} Promoter;

Promoter start_promoting(const Consumer *c, const Phase *phase);

/* Takes the scales for step `k`, and asks for the next. Call it while the tensor cores are busy. */
void advance_scales(const Promoter *p, Val k);

void promote(const Promoter *p, const Multiplication *multiplication, Val partial, Val k, Val slab);

static inline Kind partial_kind(const Multiplication *multiplication) {
    return multiplication->operands[AXIS_ROWS]->load->kind;
}

/* 128 dense FP8 terms: as many as the tensor cores may add up by themselves. */
static inline int slices_per_promotion(const Phase *phase) {
    return min_int(phase->tile / phase->slice, 4);
}

#endif
