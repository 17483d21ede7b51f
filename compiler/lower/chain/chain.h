/* What a target's chained main loop is built from. */
#ifndef LOWER_CHAIN_CHAIN_H
#define LOWER_CHAIN_CHAIN_H

#include "lower/main_loop.h"

/* ---- masks.c: which K blocks a tile takes ---- */

typedef struct {
    Val first, count;           /* all others add nothing */
    Val first_whole, end_whole; /* in these, every term exists, and no mask that skips hides one */
} KBlocks;

KBlocks find_k_blocks(Lowering *l, const MainLoop *loop, const Point *corner);

/* ---- link.c: from the inner products' results to the chained one's operand ---- */

/* A thread's arrays. `scores` has a row for each inner product. */
typedef struct {
    Val scores, terms, factors;
} Link;

void define_link(Lowering *l);

/* The running reductions' states, for each of a thread's rows. They last for a work tile. */
Val start_carried(const Lowering *l);
Val carried_parameter(const Lowering *l);
void finish_carried(const Consumer *c);

/* `scores` is left unset, so that nvcc keeps nothing in it from the K block before. */
Link declare_link(const Lowering *l);
void compute_link(const Consumer *c, Link link, Val k);

/* These two touch registers that the chained product's last wgmma must have finished with. The
 * first says whether there was any need. */
bool rescale_accumulators(const Consumer *c, Link link);
void pack_terms(const Lowering *l, Link link, Val fragments);

#endif
