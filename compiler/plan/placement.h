/* Where each node is computed, whatever the schedule.
 *
 * What depends on a product, element by element, is computed in the product's tile. A reduction
 * that reaches beyond one tile leaves partial results in the workspace. Everything else is the
 * work of sweeps: plain kernels, before or after the tile kernel, with a few threads per result. */
#ifndef PLAN_PLACEMENT_H
#define PLAN_PLACEMENT_H

#include "base/diag.h"
#include "graph/graph.h"

/* The most elements that a reduction may span if its tile is to use the result. */
enum { MAX_LOCAL_REDUCTION = 256 };

/* A product, or a sum of products that one accumulator serves. */
typedef struct {
    const Node *node;
    Nodes terms;
} Accumulator;

/* One walk of the epilogue across a slab. A reduced value is there for the passes after its own. */
typedef struct {
    Nodes roots;  /* stores and reductions */
    Nodes leaves; /* what those are computed from */
} TilePass;

/* An array in the workspace: a reduction's results, or the tile kernel's parts of them. */
typedef struct {
    const Node *reduction;
    bool partial;
} Temporary;

typedef struct {
    DimSet dims;
    int order;        /* sweeps run in this order, and the tile kernel at 0 */
    Nodes roots;      /* stores, and reductions that are kept in the workspace */
    Nodes reductions; /* those that it computes, roots or not */
} Sweep;

typedef struct {
    bool needs_tile;  /* it depends on a product with no reduction between */
    bool accumulated; /* it is an Accumulator's node */
    bool local;       /* a reduction that its own tile uses again */
    const Temporary *partials, *results;
} NodePlace;

typedef struct {
    const Graph *graph;
    NodePlace *nodes; /* by Node.id */
    VEC(Accumulator *) accumulators;
    VEC(TilePass *) passes;
    DimSet tile_dims;
    Nodes accesses; /* what the epilogue reads from global memory, and its stores */
    VEC(Temporary *) temporaries;
    VEC(Sweep *) sweeps;
} Placement;

/* NULL, after an error, if the graph cannot be fused. */
const Placement *place_nodes(Diags *diags, const Graph *graph);

/* Whether a walk down from a root stops at this node, and takes its value as given. */
static inline bool is_leaf(const Placement *placement, const Node *node) {
    return node->arity == 0 || node->type == NODE_REDUCE || placement->nodes[node->id].accumulated;
}

/* By Node.id: how often the node is an operand, on the way down from `roots` to the leaves. */
int *count_uses(const Placement *placement, Nodes roots);
Nodes leaves_under(const Placement *placement, Nodes roots);

/* Whether an output may take this input's place in memory: no thread reads an element of the input
 * after another has written the output's. */
bool may_be_overwritten(const Placement *placement, const Tensor *input);

#endif
