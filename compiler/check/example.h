/* Layouts and alignments that are taken from example tensors. */
#ifndef CHECK_EXAMPLE_H
#define CHECK_EXAMPLE_H

#include "graph/graph.h"

typedef VEC(Example *) Examples;

/* An example overrides what was declared, in every kernel with a tensor of its name and rank. */
void apply_examples(Diags *diags, Graphs graphs, Examples examples);

#endif
