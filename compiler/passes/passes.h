/* Passes from graph to graph. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "base/diag.h"
#include "graph/graph.h"

/* Runs them all, in order, until one reports an error. */
void run_passes(Diags *diags, Graph *graph);

void remove_dead_nodes(Diags *diags, Graph *graph);

/* Reports whatever is well typed but beyond the stages that follow. */
void check_support(Diags *diags, Graph *graph);

#endif
