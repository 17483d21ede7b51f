/* Edmonds and Karp's algorithm. */
#include "base/flow.h"

typedef struct Edge {
    int to;
    int64_t room;
    struct Edge *next, *back;
} Edge;

Network flow_network(Arena *arena, int nodes) {
    const size_t vertices = 2 * (size_t)nodes + 2;
    return (Network){arena,
                     2 * nodes,
                     2 * nodes + 1,
                     NEW(arena, Edge *, vertices),
                     NEW(arena, Edge *, vertices),
                     NEW(arena, int, vertices)};
}

void flow_connect(const Network *n, int from, int to, int64_t room) {
    Edge *forth = n->edges[from] = MAKE(n->arena, Edge, to, room, n->edges[from]);
    forth->back = n->edges[to] = MAKE(n->arena, Edge, from, 0, n->edges[to], forth);
}

static bool find_path(const Network *n) {
    memset(n->entries, 0, ((size_t)n->sink + 1) * sizeof(Edge *));
    n->queue[0] = n->source;
    for (int next = 0, end = 1; next < end; next++) {
        for (Edge *edge = n->edges[n->queue[next]]; edge; edge = edge->next) {
            if (!edge->room || n->entries[edge->to] || edge->to == n->source) continue;
            n->entries[edge->to] = edge;
            n->queue[end++] = edge->to;
        }
    }
    return n->entries[n->sink];
}

/* Afterwards, the vertices with an entry lie before the cut. */
void flow_saturate(const Network *n) {
    while (find_path(n)) {
        int64_t flow = FLOW_UNLIMITED;
        for (Edge *edge = n->entries[n->sink]; edge; edge = n->entries[edge->back->to])
            if (edge->room < flow) flow = edge->room;
        for (Edge *edge = n->entries[n->sink]; edge; edge = n->entries[edge->back->to]) {
            edge->room -= flow;
            edge->back->room += flow;
        }
    }
}
