/* Where each node is computed, whatever the tiles.
 *
 * What depends on a product, element by element, is computed in the product's tile. Results of one
 * shape and level make up one GEMM kernel; most programs have just one. A reduction that reaches
 * beyond a tile leaves partial results in the workspace. Everything else is the work of row
 * kernels, which have no product, and run before, between or after the GEMM kernels. */
#ifndef PLAN_PLACEMENT_H
#define PLAN_PLACEMENT_H

#include "graph/chain.h"
#include "passes/passes.h"

enum { MAX_GEMMS = 32 };

/* A product, or a sum of products that one accumulator serves. */
typedef struct {
    const Node *node;
    Nodes terms;
} Accumulator;

/* A value that a pass leaves in an accumulator, in place of one that no later pass needs. */
typedef struct {
    const Node *value;
    const Accumulator *place;
} Kept;

/* One walk of the epilogue across a tile. A reduced value is there for the passes after its own. */
typedef struct {
    Nodes roots;       /* stores and reductions */
    Nodes leaves;      /* what those are computed from ... */
    const bool *given; /* ... besides these, by Node.id, which earlier passes have kept */
    VEC(Kept *) kept;
} TilePass;

typedef struct {
    DimSet dims;
    int order;      /* GEMM kernels and row tasks run in this order */
    Nodes results;  /* stores, and reductions that leave partial results */
    Nodes locals;   /* reductions that the tile itself uses again */
    Nodes accesses; /* what the epilogue reads from global memory, and its stores */
    Nodes products;
    const Chain *chain; /* if the first of those is chained */
    VEC(const Accumulator *) accumulators;
    VEC(TilePass *) passes;
} Gemm;

/* An array in the workspace: the tensor of a cut, a reduction's results, or parts of those. */
typedef struct Temporary {
    const Node *node; /* a store to the tensor, or the reduction */
    bool partial;
    int index;
    const Gemm *gemm;           /* that leaves the parts ... */
    const struct RowTask *task; /* ... or else this does */
    int slot; /* of the workspace. Arrays that are never in use together share one */
} Temporary;

typedef VEC(Temporary *) Temporaries;

/* One walk along a row. A reduced value is there for the passes after its own. */
typedef struct {
    DimSet dims;
    bool
        combines; /* it walks through its reductions' parts instead, which an earlier kernel left */
    Nodes roots;  /* stores and reductions */
    Nodes reads; /* from memory: loads, other tasks' reductions, or those whose parts it combines */
    DimSet rows; /* its task's */
} RowPass;

enum {
    ROW_THREADS = 1 << EVT_ROW_THREAD_BITS,
    TRANSPOSED_SIDE = 64,   /* of a tile that goes through shared memory */
    LONGEST_SOLO_PASS = 16, /* that a thread takes alone, where neighbours have neighbouring rows */
};

/* How threads reach memory: each takes `count` chunks at a time, of `width` neighbouring elements.
 */
typedef struct {
    int width, count;
} Chunks;

/* Work that is the same for each point along `rows`. A team of threads takes a row, in passes. */
typedef struct RowTask {
    DimSet rows;
    bool is_split; /* blocks share each row, so it has one pass, and its reductions leave parts */
    int order;
    Nodes roots;

    VEC(RowPass *) passes;
    int span;            /* the elements of a split row that one team takes */
    const Dim *inner;    /* that a chunk runs along, or NULL */
    Chunks wide, narrow; /* the second are for when sizes or addresses rule out the first */
    Chunks tailed;       /* as wide, but fewer, for rows that have some elements left over */
    const Dim *crossing; /* if it transposes: the contiguous dimension of ... */
    Nodes crossed;       /* ... these, which go through shared memory */
} RowTask;

typedef VEC(RowTask *) RowTasks;

/* The tally that a root stores, or NULL. Its task has nothing else to do, and a warp takes each
 * span of rows. */
static inline const Node *tally_of(const Node *root) {
    return root->args[0]->type == NODE_TALLY ? root->args[0] : NULL;
}

typedef struct {
    const Accumulator *accumulator; /* if it is one's node */
    Nodes scale_loads; /* of a product: what the main loop loads for its scale, link or decoding */
    const Chain *chain;
    Temporary *partials, *results;
    const RowTask *task; /* that finishes a reduction */
} NodePlace;

typedef VEC(struct Plan *) Plans;

/* One launch: a GEMM kernel, or else a row kernel, whose tasks do not depend on each other. */
typedef struct {
    const Gemm *gemm;
    RowTasks tasks;
    Plans choices; /* of a GEMM kernel, once it has been planned: the launcher takes the quickest */
} Kernel;

typedef struct {
    const Graph *graph;
    const Timing *timings; /* by Node.id, as is the next */
    NodePlace *nodes;
    VEC(Gemm *) gemms;
    RowTasks tasks;
    VEC(Kernel *) kernels; /* all of those, in the order that they run */
    Temporaries temporaries;
    Temporary **cuts; /* by Tensor.index */
    int slots;
} Placement;

/* NULL, after an error, if the graph cannot be fused. */
const Placement *place_nodes(Diags *diags, const Graph *graph);

/* Whether a walk down from a root stops at this node, and takes its value as given. */
static inline bool is_leaf(const Placement *placement, const Node *node) {
    return node->arity == 0 || node->type == NODE_LOAD || node->type == NODE_REDUCE ||
           node->type == NODE_INNER || node->type == NODE_RUNNING || node->type == NODE_CARRIED ||
           placement->nodes[node->id].accumulator;
}

/* The value that a store or reduction takes, or the scale of a product that has one. */
static inline const Node *root_value(const Node *root) {
    return root->args[root->type == NODE_PRODUCT ? root->arity - 1 : 0];
}

/* By Node.id: how often the node is an operand, on the way down from `roots` to the leaves. */
int *count_uses(const Placement *placement, Nodes roots);

/* The same, where the walk also stops at those that are `given`, by Node.id. */
int *count_uses_above(const Placement *placement, Nodes roots, const bool *given);
Nodes leaves_under(const Placement *placement, Nodes roots);
Nodes leaves_above(const Placement *placement, Nodes roots, const bool *given);

/* By Node.id: whether the value changes along these dimensions, in one work tile. What a chain has
 * carried has the columns', but is the same in each of them. */
const bool *find_varying(Arena *arena, const Placement *placement, DimSet dims);

/* The leaves of a root, and all else that it has to read. */
Nodes needs_of(const Placement *placement, Nodes roots);

/* The loads that go through the ring for a product. */
Nodes operands_of(const Placement *placement, const Node *product);

/* All that a GEMM kernel reads from memory, and its stores. */
Nodes gemm_traffic(const Placement *placement, const Gemm *gemm);

/* ---- tile_passes.c ---- */

void form_tile_passes(const Placement *placement, Gemm *gemm);

/* ---- tasks.c: which roots share a task, and which tasks a launch ---- */

/* GEMM kernels have multiples of this for their order, and the tasks between them count down. */
enum { LEVEL_LENGTH = 4 * MAX_NODES, LAST_ORDER = LEVEL_LENGTH - 1 };

/* The rows of the task that is to have a root, and to finish those of its reductions that have just
 * these dimensions. False if none of them can share a task with it. */
bool find_rows(const Placement *placement, const Node *root, DimSet *rows);

/* `due` goes by Node.id, and is the last order that each of `roots` may have. */
void form_tasks(Placement *placement, Nodes roots, const int *due);

/* ---- rows.c: how a task's threads share its work ---- */

/* A node's dimensions but for implied ones, and the same of the elements that a root takes. */
DimSet real_dims(const Graph *graph, const Node *node);
DimSet domain_of(const Graph *graph, const Node *root);

/* What a pass reads, with all that says where its elements are. */
Nodes all_reads(const Graph *graph, const RowPass *pass);

/* Whether the root's walk along `over` is so long, for so few rows, that blocks must share it. */
bool needs_splitting(const Placement *placement, const Node *root, DimSet over);

/* The sizes at which more would be, or NULL if there are none. */
const Node *long_rows_condition(const Placement *placement);

void plan_task(const Placement *placement, RowTask *task);

/* Whether it is a step in sorting rows. Such a task is small, and its time is all latency. */
bool only_sorts(const RowTask *task);

/* Whether neighbouring threads take neighbouring rows, rather than neighbouring parts of one. */
static inline bool goes_across(const RowTask *task) {
    return task->inner && (task->rows & dim_bit(task->inner));
}

/* Whether several threads share a row. One does if all its passes are known to be short. */
bool has_teams(const Graph *graph, const RowTask *task);

/* Whether it has a reduction whose order of terms no invariant size may change. */
bool has_invariant_pass(const Graph *graph, const RowTask *task);

/* A team's size sets the order of its sums. Whether the number of rows must therefore not count. */
bool has_invariant_teams(const Graph *graph, const RowTask *task);

/* The size of an element in memory, for an access of a pass. */
int bytes_in_memory(const RowPass *pass, const Node *access);
int bits_in_memory(const RowPass *pass, const Node *access);

/* Whether one access moves a whole chunk along `inner`. */
bool moves_in_chunks(const Graph *graph, const RowPass *pass, const Node *access, const Dim *inner);

/* Whether it is another for each chunk of the pass, and so is fetched a whole trip ahead. */
bool is_streamed(const RowPass *pass, const Node *access);

bool may_end_within_chunk(const Graph *graph, const RowTask *task);

/* The inputs and outputs that wide chunks need a better alignment of than they are declared with.
 */
Nodes unsure_of_alignment(const Graph *graph, const RowTask *task);

/* ---- workspace.c ---- */

bool stores_to(Nodes roots, const Tensor *tensor);

/* The last that stores to the tensor, or NULL. */
const Kernel *last_writer(const Placement *placement, const Tensor *tensor);

void assign_slots(Placement *placement);

/* ---- in_place.c ---- */

/* Whether an output may take this input's place in memory: no thread reads an element of the input
 * after another has written the output's. */
bool may_be_overwritten(const Placement *placement, const Tensor *input);

#endif
