/* Rewrites what lies between two products so that it needs one pass along the second one's sum. */
#ifndef PASSES_ONLINE_H
#define PASSES_ONLINE_H

#include "passes/maker.h"

/* A product whose operand is a cut that is computed from other products. */
typedef struct {
    const Node *product, *store;
    int side; /* of that operand */
    const Dim *columns;
    Nodes inner;
    const Dim *share; /* if several tiles share the sum, the dimension that tells them apart */
} Candidate;

/* Adds the chained product to the graph. By the id of each node that was there before, the result
 * has what is to take its place, or NULL. It is itself NULL if one pass will not do. */
const Node **chain_online(Diags *diags, Graph *graph, const Candidate *candidate);

#endif
