/* Passes from graph to graph. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "graph/formula.h"

enum { MAX_UNROLLED = 16 }; /* places along a dimension */

/* Runs them all, in order, until one reports an error, and returns the result. `graph` stays as it
 * is, so that the reference can check the passes too. */
Graph *run_passes(Diags *diags, const Graph *graph, const Schedule *schedule);

/* Completes a checked graph, before anything reads it: the reference must see this too. */
void widen_integer_sums(Graph *graph);

/* The sizes at which an integer sum may outgrow the tensor cores' 32 bits, or NULL if none. */
const Node *long_sums_condition(const Graph *graph);

void fuse_multiply_adds(Diags *diags, Graph *graph);
void narrow_integers(Diags *diags, Graph *graph);
void expand_tops(Diags *diags, Graph *graph);
void unroll_short_dims(Diags *diags, Graph *graph);
void resolve_gathers(Diags *diags, Graph *graph);
void sort_by_group(Diags *diags, Graph *graph);
void expand_segments(Diags *diags, Graph *graph);
void gather_operands(Diags *diags, Graph *graph);
void sum_exponentials_online(Diags *diags, Graph *graph);
void fold_scaled_sums(Diags *diags, Graph *graph);
void decode_operands(Diags *diags, Graph *graph);
void widen_vector_operands(Diags *diags, Graph *graph);
void chain_products(Diags *diags, Graph *graph);
void split_sums(Diags *diags, Graph *graph);
void separate_shapes(Diags *diags, Graph *graph);
void separate_levels(Diags *diags, Graph *graph);
void hold_cuts_in_outputs(Diags *diags, Graph *graph);

/* Rebuilds the graph if it has such a node, and refuses one that has then grown too large. */
void rebuild_if(Diags *diags, Graph *graph, bool (*is_such)(const Node *node), Rewrite rewrite,
                const void *context);

/* A dimension that no tensor has. NULL, after an error, if the kernel has no room for it. */
const Dim *add_implied_dim(Diags *diags, Graph *graph, const char *name, int size);

/* One whose size follows from the others', for tensors in the workspace. */
Dim *add_derived_dim(Diags *diags, Graph *graph, const char *name, const Formula *size);

/* ---- gathers.c ---- */

/* A load of the value from the workspace, where it is stored unless it already is. A row is not to
 * run along `avoided`. After an error, it is the value itself. */
const Node *through_workspace(Diags *diags, Graph *graph, const Node *value, Cut why,
                              DimSet avoided);

/* ---- groups.c ---- */

/* The dimensions of a sum that is sorted by group, which must not be unrolled. Otherwise 0. */
DimSet grouped_dims(const Node *node);

/* The sizes at which the groups of a product's rows call for such blocks, or NULL if none do. */
const Node *blocks_condition(const Graph *graph, BlockHeight height);

/* ---- decoding.c ---- */

/* Beyond this many uses of each weight, converting once costs less than decoding in every
 * tile. On an H100 the two take equally long here, with int4 weights of 28672 x 4096. */
enum { MOST_USES = 4096 };

Hindrance decoding_hindrance(const Graph *graph, const Node *product, int side);

/* Whether a main loop might decode an operand. */
bool has_narrow_operand(const Graph *graph);

/* The sizes at which that is better converted once, or NULL. */
const Node *many_uses_condition(const Graph *graph);

/* ---- chains.c ---- */

/* Whether an operand is computed from a product at all. */
bool may_chain(const Graph *graph);

/* The sizes at which several tiles should share a chained product's sum, or NULL if there are none.
 * `own` is the condition's graph. */
const Node *few_chained_rows(Graph *own, const Graph *graph, const Node *product);

/* ---- levels.c: the order of the GEMM kernels ---- */

enum {
    MAX_LOCAL_REDUCTION = 256,   /* the elements of a reduction whose tile uses the result */
    MAX_SPREAD_REDUCTION = 2048, /* the same, for a cluster of tiles that lie along one name */
    MAX_FINISHED_REDUCTION = 64, /* of one that a tile holds just to save a launch */
};

typedef struct {
    int level;   /* of the first GEMM kernels that can have the value; the last ones' is 0 */
    DimSet tile; /* the dimensions of the tiles that it comes from, if any */
    const Node *product; /* the largest of theirs */
    bool is_reused;      /* a reduction of such values that meets its elements again */
    bool is_local;       /* one that those very tiles compute whole, and use */
} Timing;

/* By Node.id. */
const Timing *find_timings(const Graph *graph);

/* Whether the tiles that a store's value comes from can do that store. */
bool is_stored_by_tile(const Graph *graph, const Timing *timings, const Node *store);

/* Whether the caller may well want the output to take the input's place in memory. */
bool is_update_of(const Tensor *output, const Tensor *input);

/* ---- min_cut.c ---- */

/* What becomes of a value that needs a tile as it is written. */
typedef struct {
    bool in_tile; /* it does stay there */
    int cut_args; /* a bit for each operand that is in a tile, but not in this value's */
    bool
        may_move; /* a reduction that is better taken from the workspace, if its operand is there */
} Fusion;

/* Cuts the graph so that each of those operands can be computed from the workspace, with the fewest
 * bytes there. `fusions` go by Node.id. Says whether there was any. */
bool cut_graph(Diags *diags, Graph *graph, const Fusion *fusions, Cut why);

/* The first that a value which needs a tile is computed from. */
const Node *product_under(const Node *node);

/* A sum over implied dimensions alone, which takes a value out of its tile too. */
const Node *sum_apart(Graph *graph, const Node *value, DimSet over);

#endif
