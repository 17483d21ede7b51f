/* The tensor graph: what one kernel computes, in terms of named dimensions only.
 *
 * Nodes are immutable and hash-consed. So equal values are one node, and every node comes after
 * its operands in `nodes`: a plain loop visits them in a valid order. */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "graph/schedule.h"

enum { MAX_NODES = 10000, MAX_FILE_NODES = 1200000, MAX_NESTED_INDICES = 32, MAX_TOP = 32 };

typedef enum {
    NODE_CONSTANT, /* `value` */
    NODE_SIZE,     /* the size of `dim` */
    NODE_INDEX,    /* the coordinate along `dim` */
    NODE_LOAD,     /* an element of `tensor`, at any `picks` */
    NODE_GATHER,   /* args[0] at the place args[1] along `dim`, or 0 if there is no such place */
    NODE_PRODUCT,  /* the sum over `dim` of args[0] * args[1], which are loads */
    NODE_PARTIAL,  /* within a product's args[2]: the partial sum that is being scaled */
    NODE_INNER,    /* a product within a chained one's args[0]: a K block's worth at a time */
    NODE_RUNNING,  /* likewise: `reduction` of args[0] along `over`, as far as the loop has got */
    NODE_CARRIED,  /* where argument `value` of the chained product args[0] has ended */
    NODE_COMPUTE,  /* `op` of `args`, which already have the kinds that it takes */
    NODE_WIDEN,    /* args[0] as a wider kind: exactly, or else the nearest float */
    NODE_CAST,     /* args[0] rounded to `dtype` */
    NODE_UNIFORM,  /* the random number of the seed args[0] at the coordinates args[1], ... */
    NODE_REDUCE, /* `reduction` of args[0], an integer or a float, along the dimensions in `over` */
    NODE_STORE,  /* args[0], of any kind, rounded and written to `tensor`, at any `picks` */
    NODE_TALLY,  /* of the rows in a span of args[1]: how many before this one, args[2], have its
                  * key, args[0]
                  */
} NodeType;

/* A cut is a store to a tensor in the workspace, and loads from it, which come later in `nodes`.
 * After the last pass, its tensor may be an output instead.
 *
 * A grouped product sums along `over` too, and only the terms for which the bool args[2] holds. TOP
 * gains `split`, along which its results are ranked; once that is picked, `value` is the rank.
 * FIRST is the index of the first true one, or else the size. Passes remove these, and gathers.
 *
 * Passes add further forms. A tally has two stores: one of its values, and one with the number of
 * each key in each span. A load gains an implied `dim` of size 1. A product is scaled as args[2]
 * says, if it has one, and is then summed along `over` too; with a `split`, it gains that
 * dimension, and each place along it has one part of the whole sum. A decoded product multiplies
 * the cast args[2] in place of args[1], the narrow load that it is made from. A chained one has a
 * cast for args[0], and its running reductions for further arguments: see chain.h. SUM_EXP is
 * sum(exp(v
 * - max(v, N)), N). */

/* `mean` is a sum and a division. `stack` is a choice by index, and a pick is pushed down to the
 * loads as it is made, so neither has a node of its own. */
#define REDUCTIONS(X) /* id, name in the source */ \
    X(SUM, "sum")                                  \
    X(MAX, "max")                                  \
    X(MIN, "min")                                  \
    X(LOGSUMEXP, "logsumexp")                      \
    X(SUM_EXP, "sum_exp")                          \
    X(ARGMAX, "argmax")                            \
    X(ARGMIN, "argmin")                            \
    X(TOP, "argtop")                               \
    X(FIRST, "first")

#define REDUCTION_ID(id, name) REDUCE_##id,
typedef enum { REDUCTIONS(REDUCTION_ID) } Reduction;

const char *reduction_name(Reduction reduction);

static inline bool finds_index(Reduction reduction) {
    return reduction >= REDUCE_ARGMAX;
}

static inline bool sums_exponentials(Reduction reduction) {
    return reduction == REDUCE_LOGSUMEXP || reduction == REDUCE_SUM_EXP;
}

/* The coordinates of a load or a store that are not the node's own. */
typedef struct {
    DimSet dims;          /* those that are fixed ... */
    int at[EVT_MAX_RANK]; /* ... at these, by place among the tensor's dimensions */
    DimSet indexed; /* those that the last `args` give, in the tensor's order. Out of range, a load
                       gives 0 and a store writes nothing */
} Picks;

enum { MAX_ARGS = 1 + EVT_MAX_RANK };

/* Packed, since a file may have MAX_FILE_NODES of them. */
typedef struct Node Node;
struct Node {
    /* What the node is. Fields that its type does not use are zero. */
    NodeType type : 8;
    Op op : 8;
    evt_dtype dtype : 8;
    Reduction reduction : 8;
    Kind kind : 8;
    int arity : 8;
    DimSet over;
    Number value;
    const Dim *dim, *split;
    const Tensor *tensor;
    Picks picks;
    const Node *args[MAX_ARGS];

    /* What follows from that. */
    DimSet dims;
    int id;                 /* its place in `nodes` */
    bool needs_tile : 1;    /* it is a product, or is computed from one element by element */
    bool has_reduction : 1; /* it is one, or is computed from one */
    bool has_partial : 1;   /* it is a NODE_PARTIAL, or scales one */
    bool has_inner : 1;     /* it lies between an inner product and its chained one */
    bool is_running : 1;    /* it also changes with a running reduction */
    int nesting : 24;       /* of picks by an index, in all that it is computed from */

    /* Where it first came from, for messages and for names in the output. */
    Span span;
    Span statement;
    const char *name; /* the first name that the source gave it, or NULL */
    const char *call; /* the `fn` whose result it is, or NULL */
};

typedef VEC(const Node *) Nodes;
typedef VEC(const Dim *) Dims;

static inline bool is_operation(const Node *node, Op op) {
    return node->type == NODE_COMPUTE && node->op == op;
}

/* An operation, a conversion or a draw, of its operands' elements at its own coordinates. */
static inline bool is_arithmetic(const Node *node) {
    return node->type == NODE_COMPUTE || node->type == NODE_WIDEN || node->type == NODE_CAST ||
           node->type == NODE_UNIFORM;
}

static inline bool is_reduction(const Node *node, Reduction reduction) {
    return node->type == NODE_REDUCE && node->reduction == reduction;
}

static inline bool is_segment(const Node *node) {
    return is_reduction(node, REDUCE_FIRST);
}

static inline bool reads_cut(const Node *node) {
    return node->type == NODE_LOAD && node->tensor->cut;
}

/* One that no later kernel waits for. */
static inline bool writes_output(const Node *node) {
    return node->type == NODE_STORE && !node->tensor->cut;
}

static inline bool is_scaled_product(const Node *node) {
    return node->type == NODE_PRODUCT && node->arity == 3 && node->args[2]->has_partial;
}

static inline bool is_grouped_product(const Node *node) {
    return node->type == NODE_PRODUCT && node->arity == 3 && node->args[2]->kind == KIND_BOOL;
}

static inline bool is_decoded_product(const Node *node) {
    return node->type == NODE_PRODUCT && node->arity == 3 && node->args[2]->type == NODE_CAST;
}

static inline bool is_chained_product(const Node *node) {
    return node->type == NODE_PRODUCT && node->args[0]->type == NODE_CAST;
}

/* Whether only a main loop can make it. */
static inline bool is_accumulated(const Node *node) {
    return node->type == NODE_PRODUCT || node->type == NODE_CARRIED;
}

/* The operand, 0 or 1, that wgmma can take only as a tile's rows: a sparse one, or one that is in
 * registers. Otherwise -1. */
static inline int rows_operand(const Node *product) {
    if (is_chained_product(product)) return 0;
    return is_decoded_product(product) || product->args[1]->tensor->sparse ? 1
           : product->args[0]->tensor->sparse                              ? 0
                                                                           : -1;
}

/* That the tensor cores take operand 0 or 1 in. */
static inline evt_dtype multiplied_dtype(const Node *product, int side) {
    const Node *operand = product->args[is_decoded_product(product) ? 2 : side];
    return operand->tensor ? operand->tensor->dtype : operand->dtype;
}

/* The terms for each one that the tensor cores multiply: they skip what is not stored. */
static inline int product_compression(const Node *product) {
    if (is_chained_product(product)) return 1;
    return tensor_compression(product->args[0]->tensor) *
           tensor_compression(product->args[1]->tensor);
}

/* Rows that a call sorts by group, as passes/sorting.h has it. */
typedef struct {
    Span span; /* of what first needs them so */
    DimSet rows;
    const Dim *group, *block, *row, *member; /* `row` is NULL if a block is one row */
    bool lie_in_order;                       /* as those of a `segment` do */
    int first_cut, end_cut;                  /* the range of Tensor.index that the sort added */
} SortedRows;

typedef struct {
    Arena *arena;
    const char *name;
    Span span;      /* of the name */
    Span signature; /* from `kernel` to the end of the outputs */
    VEC(Span) statements;
    VEC(Dim *) dims;
    Tensors tensors;
    Tensors cuts;         /* in the workspace. Those of a checked graph are its computed operands */
    Tensors chained;      /* those of them that a chained product has made needless */
    VEC(Node *) nodes;    /* with a NODE_STORE for each output and cut */
    Map interned;         /* the checker drops it; a pass starts another as it rebuilds the graph */
    bool leaves_unfolded; /* while a condition is checked, whose arithmetic is float64 */
    DimSet picked;        /* those that the source picks along */
    DimSet invariant;     /* their sizes must not change any bit of a result that keeps them */
    bool fast_math, fast_accum;
    VEC(const SortedRows *) sorted;
    Schedule schedule;           /* for whatever no other matches */
    VEC(Schedule *) conditional; /* those with a `when`, in order */
} Graph;

typedef VEC(Graph *) Graphs;

/* ---- Making nodes ---- */

/* The node that `pattern` describes: an existing one, a simpler equivalent, or a new one. */
const Node *graph_node(Graph *graph, Node pattern);

/* What the GPU makes of these operands, for a cast or an operation that is correctly rounded. */
Number value_on_gpu(const Node *node, const Number *operands);

/* Gives the new node for a copy of a live one, whose operands are already the new ones. */
typedef const Node *(*Rewrite)(Graph *graph, Node copy, const void *context);

/* Nodes are immutable, so a change builds the graph again. With no `rewrite`, it drops dead nodes.
 */
void rebuild_graph(Graph *graph, Rewrite rewrite, const void *context);

/* These make a node on behalf of `origin`, whose place in the source it takes. */
const Node *graph_constant(Graph *graph, const Node *origin, Kind kind, Number value);
const Node *graph_widened(Graph *graph, const Node *value, Kind kind);
const Node *graph_cast(Graph *graph, const Node *value, evt_dtype dtype);
const Node *graph_index(Graph *graph, const Node *origin, const Dim *dim);
const Node *graph_size(Graph *graph, const Node *origin, const Dim *dim);
const Node *graph_reduce(Graph *graph, Reduction reduction, const Node *value, DimSet over);

/* Its operands end at the first NULL, and have the kinds that it takes. */
const Node *graph_compute(Graph *graph, const Node *origin, Op op, const Node *first,
                          const Node *second, const Node *third);

/* These make conditions on the sizes, in a graph of their own. `first` may be NULL, for nothing
 * yet. */
Graph condition_graph(const Graph *graph);
const Node *condition_join(Graph *own, Op op, const Node *first, const Node *second);
const Node *condition_constant(Graph *own, Number value);
const Node *condition_times(Graph *own, const Node *first, DimSet sizes);

/* ---- picks.c ---- */

/* The node's value at one index of a dimension. */
const Node *graph_pick(Graph *graph, const Node *node, const Dim *dim, int index);

/* The same at an index that is computed, or 0 where that is out of range. */
const Node *graph_gather(Graph *graph, const Node *node, const Dim *dim, const Node *index);

/* The same for an index that is in range wherever the value matters. It moves down to the loads,
 * and to what is not computed element by element. */
const Node *graph_substitute(Graph *graph, const Node *node, const Dim *dim, const Node *index);

/* A gather of what is made of plain loads, computed at the index. */
const Node *graph_gather_in_place(Graph *graph, const Node *origin, const Node *node,
                                  const Dim *dim, const Node *index);

/* Whether a gather of the node along `dim` is a load. */
bool takes_index(const Node *node, const Dim *dim);

/* Whether an index lies along `dim`. */
const Node *is_in_range(Graph *graph, const Node *index, const Dim *dim);

/* A load or a store, with this index for its coordinate along `dim`. */
Node with_index(Node access, const Dim *dim, const Node *index);

/* The index that gives an access's coordinate along `dim`, or NULL. */
const Node *index_for(const Node *access, const Dim *dim);

/* Of an access: the dimensions that its indices have, and those that are its own coordinates. */
DimSet index_dims(const Node *access);
DimSet plain_dims(const Node *access);

/* The dimensions that an access's indices pick along, or vary along. */
static inline DimSet dims_under_index(const Node *access) {
    return access->picks.indexed | index_dims(access);
}

/* Whether an access, or a reduction's result, is the same in each aligned run of `length` places
 * along `dim`, as scale[G=index(K) // 128] is. */
bool is_steady(const Node *access, const Dim *dim, int length);

/* The dimension along which the access takes neighbouring elements of memory, or NULL. */
const Dim *contiguous_along(const Node *access);

/* For a store of 4-bit elements, the dimension along which two are written as one. Otherwise NULL.
 */
const Dim *paired_dim(const Node *root);

/* An index out of range must give 0, but bytes that are filled with zeros do not mean 0 in e8m0. */
bool lacks_a_zero(const Node *access);

/* D, if one of an operand's indices is index(D) plus what lacks D, and TMA can follow that.
 * Otherwise NULL. */
const Dim *slides_along(const Node *access, const Node *index);

/* The tensor's dimension that the access goes along, place by place, as it goes along `dim`: that
 * itself, or S for x[S=index(dim) + 1]. */
const Dim *stored_dim(const Node *access, const Dim *dim);

/* ---- cut.c ---- */

/* Stores a value to a new tensor, which `arena` holds, and returns the load from that. A cast is
 * stored as its own dtype. The dimensions are the value's but for implied ones, outermost first. */
const Node *graph_cut(Arena *arena, Graph *graph, const Node *value, Cut why, Dims order);

/* Such a tensor, with no store yet. */
Tensor *add_cut(Arena *arena, Graph *graph, const char *name, Span span, evt_dtype dtype, Cut why,
                Dims order);
const Node *graph_load(Graph *graph, const Node *origin, const Tensor *tensor);

/* In order of first mention, but with any `last` at the end. */
Dims dims_in_order(const Graph *graph, DimSet dims, const Dim *last);

/* The dtype that a cut holds the value in. */
evt_dtype cut_dtype(const Node *value);

/* The store of a cut that has just this value already, or NULL. */
const Node *find_cut(const Graph *graph, const Node *value);

/* What a store rounds, without any cast that would do the same. */
const Node *stored_value(const Node *store);

/* An output that has just what a cut of the value would, and could serve as that; or NULL. */
const Tensor *output_with_value(const Graph *graph, const Node *value);

/* Stores the value where `store` does, which may be of an earlier graph, and returns the load. */
const Node *graph_cut_like(Graph *graph, const Node *value, const Node *store);

/* These and all that must be read to find their elements: the loads in their indices, the lengths
 * of their ragged dimensions, and the places of sorted rows. */
Nodes with_hidden_reads(const Graph *graph, Nodes nodes);

/* The same without the stores. */
Nodes reads_for(const Graph *graph, Nodes nodes);

/* The load of a whole cut. */
const Node *load_of(const Graph *graph, const Tensor *cut);

static inline int count_tensors(const Graph *graph) {
    return graph->tensors.count + graph->cuts.count;
}

/* The inputs, the outputs and the cuts, by Tensor.index. */
Tensors all_tensors(const Graph *graph);

/* ---- narrow.c ---- */

/* The terms of a sum that scales and zero points must at least be steady for. */
enum { LEAST_STEP = 8 };

/* If operand 0 or 1 is a 16-bit cut that is computed from one input of 8 bits or fewer and such
 * steady ones: the load of that input. Otherwise NULL. */
const Node *narrow_source(const Graph *graph, const Node *product, int side);

/* What keeps a main loop from decoding a computed operand. */
typedef enum {
    HINDRANCE_NONE,
    HINDRANCE_NOT_NARROW, /* it is not made from such an input at all */
    HINDRANCE_WIDTH,      /* it does not have 16 bits */
    HINDRANCE_COMPUTED,   /* `node` needs more than loads of inputs */
    HINDRANCE_INEXACT,    /* `node` is not correctly rounded */
    HINDRANCE_UNSTEADY,   /* the load `node` changes too often for a scale */
    HINDRANCE_LAYOUT,     /* the narrow load `node` is not contiguous along the sum */
    HINDRANCE_ALIGNMENT,  /* TMA cannot copy the narrow load `node` */
    HINDRANCE_VECTOR,     /* it has no dimension of its own, for a tile's rows */
    HINDRANCE_PICKED,     /* an index picks its rows or its terms */
} HindranceKind;

typedef struct {
    HindranceKind kind;
    const Node *node; /* with no hindrance, the narrow load */
} Hindrance;

/* Why narrow_source finds nothing. */
Hindrance narrow_hindrance(const Graph *graph, const Node *product, int side);

/* The store that has all the elements of a load from a cut, or NULL. */
const Node *store_for(const Graph *graph, const Node *load);

bool has_decoding(const Graph *graph);

/* ---- Queries ---- */

/* Works out a formula of the sizes, which go by Dim.index. That is done in float64, as the launcher
 * does it, so that a product of sizes does not wrap. If `sizes` is NULL, it fails unless they are
 * fixed. */
bool evaluate_on_sizes(const Node *node, const int64_t *sizes, Number *value);

/* Whether the `when` of a schedule holds at these sizes. */
bool condition_holds(const Node *condition, const int64_t sizes[MAX_DIMS]);

/* Whether both come from one expression of the source, and `part` has only some of its values. */
bool is_pick_of(const Node *part, const Node *whole);

/* By Node.id: whether some output needs the node. */
bool *find_live_nodes(const Graph *graph);

/* The roots and all that they are made of, in order. With `expands`, only the nodes that it accepts
 * bring in their operands. */
Nodes nodes_under(Arena *arena, const Graph *graph, Nodes roots, bool (*expands)(const Node *));

Nodes just_node(Arena *arena, const Node *node);
bool contains_node(Nodes nodes, const Node *node);

/* Whether these have a dimension from each operand of some product, as a tile does. */
bool spans_a_product(const Graph *graph, DimSet dims);

/* The first product, or NULL. */
const Node *graph_product(const Graph *graph);

/* The dimensions that operand 0 or 1 of a product has alone, and that a tile can lie along. */
DimSet own_dims(const Node *product, int operand);
DimSet shared_dims(const Node *product);

/* Those that it has a term for each point of. A grouped one's terms count in one group each. */
static inline DimSet multiplied_dims(const Node *product) {
    return product->args[0]->dims | product->args[1]->dims | product->over;
}

/* By Node.id: how often the node is an operand. */
int *count_users(Arena *arena, const Graph *graph);

static inline const Dim *first_dim(const Graph *graph, DimSet dims) {
    return graph->dims.items[__builtin_ctzll(dims)];
}

DimSet implied_dims(const Graph *graph);
DimSet derived_dims(const Graph *graph);

/* The one among these that is ragged, or NULL. */
const Dim *ragged_dim(const Graph *graph, DimSet dims);

/* The points along these dimensions, if each that is not fixed has the size `if_open`. */
double count_elements(const Graph *graph, DimSet dims, double if_open);

/* What the compiler takes such a size to be, where it must guess. */
enum { TYPICAL_SIZE = 4096 };

/* Whether any of their sizes can be 0. */
bool may_be_empty(const Graph *graph, DimSet dims);

/* "[M, N]", in order of first mention. */
const char *dims_text(const Graph *graph, DimSet dims);

/* ---- The graph as text, for --dump=graph and --dump=dot ---- */

/* The tensor of a load or a store, with its picks: "w[P=1]". */
const char *view_text(Arena *arena, const Node *node);

/* What the node does, without its operands, and what it gives: "add", and "f32[M, N]". */
const char *node_action(const Graph *graph, const Node *node);
const char *node_type_text(const Graph *graph, const Node *node);

/* What the source called it: "y = gelu(...)", either half of that, or nothing. */
const char *node_origin(Arena *arena, const Node *node);

void dump_graph(Text *out, const Graph *graph);
void dump_dot(Text *out, const Graph *graph);

#endif
