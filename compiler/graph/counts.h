/* How much work a call has where that depends on its indices. `sizes` go by Dim.index, and are
 * those of the source's dimensions. */
#ifndef GRAPH_COUNTS_H
#define GRAPH_COUNTS_H

#include "graph/formula.h"

/* Of any dimension, an implied or a derived one too. */
double dim_size_at(const Graph *graph, const Dim *dim, const int64_t *sizes);

/* The points along `dims`, but for implied ones and the padding of sorted rows. */
double count_wanted(const Graph *graph, DimSet dims, const int64_t *sizes);

/* The same with as much padding as any indices can cause. */
double count_padded(const Graph *graph, DimSet dims, const int64_t *sizes);

/* The elements of its tensor that a load or a store reaches, if its indices repeat as little as
 * they can. */
double count_reached(const Graph *graph, const Node *access, const int64_t *sizes);

/* The sorting whose blocks, or a group's share of them, are among `dims`; or NULL. */
const SortedRows *sorted_among(const Graph *graph, DimSet dims);

/* Gives every dimension a size: a ragged one, its likely length if the indices are random. */
void expect_sizes(const Graph *graph, const int64_t *sizes, int64_t expected[MAX_DIMS]);

#endif
