/* Where each node is computed, whatever the schedule.
 *
 * What depends on a product, element by element, is computed in the product's tile. Results of one
 * shape make up one GEMM kernel; most programs have just one. A reduction that reaches beyond a
 * tile leaves partial results in the workspace. Everything else is the work of finishing kernels:
 * plain kernels, before or after a GEMM kernel, with a few threads per result. */
#ifndef PLAN_PLACEMENT_H
#define PLAN_PLACEMENT_H

#include "base/diag.h"
#include "graph/graph.h"

enum {
    MAX_LOCAL_REDUCTION = 256, /* the elements of a reduction whose tile uses the result */
    MAX_GEMMS = 16,
};

/* A product, or a sum of products that one accumulator serves. */
typedef struct {
    const Node *node;
    Nodes terms;
} Accumulator;

/* One walk of the epilogue across a tile. A reduced value is there for the passes after its own. */
typedef struct {
    Nodes roots;  /* stores and reductions */
    Nodes leaves; /* what those are computed from */
} TilePass;

typedef struct {
    DimSet dims;
    int order;      /* GEMM kernels and finishing kernels run in this order */
    Nodes results;  /* stores, and reductions that leave partial results */
    Nodes locals;   /* reductions that the tile itself uses again */
    Nodes accesses; /* what the epilogue reads from global memory, and its stores */
    Nodes products;
    VEC(const Accumulator *) accumulators;
    VEC(TilePass *) passes;
} Gemm;

/* An array in the workspace: the tensor of a cut, a reduction's results, or a GEMM kernel's parts
 * of those. */
typedef struct Temporary {
    const Node *node; /* the store or the reduction */
    bool partial;
    int index;
} Temporary;

typedef VEC(Temporary *) Temporaries;

typedef struct {
    DimSet dims;
    int order;
    Nodes roots;      /* stores, and reductions that are kept in the workspace */
    Nodes reductions; /* those that it computes, roots or not */
} FinishingKernel;

typedef struct {
    const Accumulator *accumulator; /* if it is one's node */
    Nodes scale_loads;              /* of a product: what the main loop loads for its scale */
    const Temporary *partials, *results;
} NodePlace;

/* One launch: either of the two. */
typedef struct {
    const Gemm *gemm;
    const FinishingKernel *finishing;
    const struct Plan *plan; /* of a GEMM kernel, once it has been planned */
} Kernel;

typedef struct {
    const Graph *graph;
    NodePlace *nodes; /* by Node.id */
    VEC(Gemm *) gemms;
    VEC(FinishingKernel *) finishing_kernels;
    VEC(Kernel *) kernels; /* both of those, in the order that they run */
    Temporaries temporaries;
} Placement;

/* NULL, after an error, if the graph cannot be fused. */
const Placement *place_nodes(Diags *diags, const Graph *graph);

/* Whether a walk down from a root stops at this node, and takes its value as given. */
static inline bool is_leaf(const Placement *placement, const Node *node) {
    return node->arity == 0 || node->type == NODE_REDUCE || reads_cut(node) ||
           placement->nodes[node->id].accumulator;
}

/* The value that a store or reduction takes, or the scale of a product that has one. */
static inline const Node *root_value(const Node *root) {
    return root->args[root->arity - 1];
}

/* By Node.id: how often the node is an operand, on the way down from `roots` to the leaves. */
int *count_uses(const Placement *placement, Nodes roots);
Nodes leaves_under(const Placement *placement, Nodes roots);

/* ---- in_place.c ---- */

/* Whether an output may take this input's place in memory: no thread reads an element of the input
 * after another has written the output's. */
bool may_be_overwritten(const Placement *placement, const Tensor *input);

/* A schedule must not keep an output from doing so. */
bool must_precede_outputs(const Placement *placement, const Node *reduction);
void order_outputs(Placement *placement);

#endif
