/* Passes from graph to graph. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "graph/graph.h"

/* Runs them all, in order, until one reports an error, and returns the result. `graph` stays as it
 * is, so that the reference can check the passes too. */
Graph *run_passes(Diags *diags, const Graph *graph, const Schedule *schedule);

/* Completes a checked graph, before anything reads it: the reference must see this too. */
void widen_integer_sums(Graph *graph);

/* The sizes at which an integer sum may outgrow the tensor cores' 32 bits, or NULL if none. */
const Node *long_sums_condition(const Graph *graph);

void fuse_multiply_adds(Diags *diags, Graph *graph);
void narrow_integers(Diags *diags, Graph *graph);
void unroll_short_dims(Diags *diags, Graph *graph);
void sum_exponentials_online(Diags *diags, Graph *graph);
void fold_scaled_sums(Diags *diags, Graph *graph);
void widen_vector_operands(Diags *diags, Graph *graph);
void split_sums(Diags *diags, Graph *graph);
void separate_products(Diags *diags, Graph *graph);

/* A dimension that no tensor has. NULL, after an error, if the kernel has no room for it. */
const Dim *add_implied_dim(Diags *diags, Graph *graph, const char *name, int size);

#endif
