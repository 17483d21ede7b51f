/* A chained product takes its rows' operand from the registers that an inner product has left it
 * in, as attention's second matmul does. The *link* is all that is computed between the two. */
#ifndef GRAPH_CHAIN_H
#define GRAPH_CHAIN_H

#include "graph/graph.h"

enum {
    FIRST_RUNNING = 2,     /* among a chained product's arguments */
    MAX_CHAIN_WIDTH = 256, /* of an inner product's sum, and of the chained one's own columns */
};

/* A term adds nothing to any of the chain's sums unless the condition is `shows`. */
typedef struct {
    const Node *condition;
    bool shows;
} Mask;

typedef struct {
    const Node *product;
    Nodes link; /* in order, down to the inner products and the loads, but not their operands */
    Nodes inner, running, loads;
    const Node *weight; /* exp2((score - top) * slope), or NULL. All that is summed with it must be
                           scaled down whenever the top rises */
    VEC(Mask *) masks;
} Chain;

const Chain *chain_of(const Graph *graph, const Node *product);

static inline const Node *weighed_score(const Chain *chain) {
    return chain->weight ? chain->weight->args[0]->args[0]->args[0] : NULL;
}

/* The largest score so far, or the least finite number. */
static inline const Node *running_top(const Chain *chain) {
    return chain->weight->args[0]->args[0]->args[1];
}

/* Whether a mask may rule out whole stretches along `dim`, for all places along `varying`. */
bool narrows(Mask mask, const Dim *dim, DimSet varying);

/* `a and b` shows where both do, and so does `a or b` where it is false. */
static inline bool is_conjunction(Mask mask) {
    return is_operation(mask.condition, mask.shows ? OP_AND : OP_OR);
}

#endif
