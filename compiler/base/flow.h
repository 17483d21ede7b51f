/* Maximum flow, for the minimum cut that comes with it. */
#ifndef BASE_FLOW_H
#define BASE_FLOW_H

#include "base/base.h"

#define FLOW_UNLIMITED (INT64_MAX / 2)

/* Each of its numbered nodes is two vertices, between which it can be cut. Flow runs from the
 * source to a node's use, on to its making, and from there to its operands' uses or the sink. */
typedef struct {
    Arena *arena;
    int source, sink;      /* the last two vertices */
    struct Edge **edges;   /* by vertex: those that leave it */
    struct Edge **entries; /* by vertex: how the latest search got there, or NULL */
    int *queue;
} Network;

static inline int use_of(int node) {
    return 2 * node;
}

static inline int making_of(int node) {
    return 2 * node + 1;
}

Network flow_network(Arena *arena, int nodes);
void flow_connect(const Network *n, int from, int to, int64_t room);

/* Finds the minimum cut that is nearest to the source. */
void flow_saturate(const Network *n);

static inline bool flow_cuts(const Network *n, int node) {
    return n->entries[use_of(node)] && !n->entries[making_of(node)];
}

#endif
