/* Passes from graph to graph. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "base/diag.h"
#include "graph/graph.h"

/* Runs them all, in order, until one reports an error, and returns the result. `graph` loses only
 * its dead nodes, so that the reference can check the passes too. */
Graph *run_passes(Diags *diags, Graph *graph);

/* Gives the new node for a copy of a live one, whose operands are already the new ones. */
typedef const Node *(*Rewrite)(Graph *graph, Node copy, const void *context);
void rebuild_graph(Graph *graph, Rewrite rewrite, const void *context);

void remove_dead_nodes(Diags *diags, Graph *graph);
void unroll_short_dims(Diags *diags, Graph *graph);

/* Reports whatever is well typed but beyond the stages that follow. */
void check_support(Diags *diags, Graph *graph);

#endif
