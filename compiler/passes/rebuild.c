/* What several passes use. */
#include "passes/passes.h"

void remove_dead_nodes(Diags *diags, Graph *graph) {
    (void)diags;
    rebuild_graph(graph, NULL, NULL);
}

const Dim *add_implied_dim(Diags *diags, Graph *graph, const char *name, int size) {
    if (graph->dims.count == MAX_DIMS) {
        diag_error(diags, graph->span,
                   "a kernel may have at most %d dimensions, and this one needs a further one of "
                   "the compiler's own",
                   MAX_DIMS);
        return NULL;
    }
    /* The graph that was checked shares the list, and must not see the addition. */
    graph->dims.capacity = graph->dims.count;
    PUSH(diags->arena, graph->dims,
         MAKE(diags->arena, Dim, name, graph->span, graph->dims.count, .implied = true,
              .fixed = size));
    return LAST(graph->dims);
}
