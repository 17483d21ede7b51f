/* The graph as text, for --dump=graph and --dump=dot. */
#ifndef GRAPH_DUMP_H
#define GRAPH_DUMP_H

#include "base/text.h"
#include "graph/graph.h"

void dump_graph(Text *out, const Graph *graph);
void dump_dot(Text *out, const Graph *graph);

#endif
