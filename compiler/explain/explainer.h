/* What the parts of an explanation share. Private to this folder.
 *
 * Nothing here decides anything. Each fact is read from the plan or from the kernel IR. */
#ifndef EXPLAIN_EXPLAINER_H
#define EXPLAIN_EXPLAINER_H

#include "explain/document.h"
#include "explain/explain.h"
#include "graph/counts.h"
#include "kernel/ir.h"
#include "plan/facts.h"

typedef VEC(struct Start *) Starts;

/* What lies in global memory: an input, an output, or an array of the workspace. */
typedef struct {
    const char *name, *type;
    const Tensor *tensor;       /* NULL for a reduction's results or parts */
    const Temporary *temporary; /* NULL outside the workspace */
    Starts writers, readers;
} Array;

typedef VEC(Array *) Arrays;

/* What one launch reads of an array, or writes. */
typedef struct {
    Array *array;
    Nodes accesses;
} Flow;

typedef VEC(Flow *) Flows;

/* A kernel that the launcher starts. */
typedef struct Start {
    const KernelCode *code;
    const Function *kernel;
    const Plan *plan;  /* either this ... */
    RowTasks tasks;    /* ... or these */
    int number;        /* from 1 */
    evt_tiling tiling; /* of an open plan at the given sizes, which the plan then has in it */
    Flows reads, writes;
} Start;

typedef struct {
    Arena *arena;
    const Subject *subject;
    const Source *source;
    const Graph *written;    /* as checked: before any pass */
    const Variant *variant;  /* the one that is explained */
    const Variant *launched; /* the same, with the plans of `starts` */
    Starts starts;
    Arrays arrays;
    const bool *only_sorts; /* by Node.id, in the variant's graph */
    const Point *sizes;     /* with those that passes add, ragged ones at their most; or NULL */
    VEC(int) line_starts;   /* of the CUDA, and then its end */
    Document *doc;
} Explainer;

/* explain.c: writes the document. */
Explainer explain(Arena *arena, const Subject *subject);

/* ---- The sections ---- */

void explain_products(const Explainer *e);
void explain_kernels(const Explainer *e);
void explain_sorts(const Explainer *e);
void explain_workspace(const Explainer *e);
void explain_tree(const Explainer *e);
void explain_tensors(const Explainer *e);
void explain_tile(const Explainer *e, const Start *start);
void explain_chain(const Explainer *e, const Plan *plan);
void explain_decoding(const Explainer *e, const Start *start);
void explain_resources(const Explainer *e, const Start *start);
void explain_rows(const Explainer *e, const Start *start);
void explain_barriers(const Explainer *e, const Start *start);
void explain_waves(const Explainer *e, const Start *start);
void explain_roofline(const Explainer *e);

/* ---- kernels.c ---- */

/* Those of the variant that is explained. Without sizes, each GEMM has its largest tile. */
Starts starts_taken(const Explainer *e);

/* One of a variant's formulas, at the given sizes. */
static inline double value_at(const Explainer *e, const Graph *graph, const Formula *formula) {
    return formula_at(formula, graph, e->sizes->along);
}

/* ---- decoding.c ---- */

/* The input of 8 bits or fewer that a cut's store has widened, element by element, or NULL. */
const Node *widened_input(const Graph *graph, const Node *store);

/* Why no main loop does that for itself, or NULL if the store is of no such operand. */
const char *why_not_decoded(const Explainer *e, const Node *store);

/* ---- flow.c ---- */

/* Fills in the arrays, and the reads and writes of each start. */
void trace_flows(Explainer *e);

/* At the given sizes: of the elements that a load or a store reaches, and of a flow. */
double reached_bytes(const Explainer *e, const Node *access);
double flow_bytes(const Explainer *e, const Flow *flow);

/* ---- sorts.c ---- */

/* By Node.id: whether nothing but a sort has a use for the node. */
const bool *find_sorting_nodes(const Explainer *e);

bool is_sorting_table(const Explainer *e, const Array *array);
bool is_sorting_task(const Explainer *e, const RowTask *task);
bool is_sorting_launch(const Explainer *e, const Start *start);

/* All those tables together go by this name. */
static const char *const SORTING_TABLES = "the sort's tables";

/* If there were no padding. */
double fewest_blocks(const Explainer *e, const SortedRows *sorted);

/* ---- roofline.c ---- */

/* An H100 SXM's peaks, as NVIDIA gives them. */
static const double DENSE_16_BIT_FLOPS = 989.4e12, BYTES_PER_SECOND = 3.35e12;

/* The least that a launch must do, or that is done with an array. */
typedef struct {
    const char *name;
    double read, written; /* bytes, between the chip and its memory */
    double flop;
    double multiplying; /* the seconds that those take */
} Demand;

typedef VEC(Demand *) Demands;

Demand *add_demand(const Explainer *e, Demands *all, const char *name);

/* If the product is computed for each place along `dims`. */
void add_product(const Explainer *e, Demand *demand, const Node *product, DimSet dims);

Demands demands_of_launches(const Explainer *e);

/* Their bytes and their FLOP. */
const Demand *total_of(const Explainer *e, Demands parts);

double bytes_moved(const Demand *demand);
bool is_compute_bound(const Demand *launch);

/* In seconds. */
double least_time(const Demand *launch);
double sum_of_least_times(Demands launches);

/* ---- eager.c ---- */

/* One for each operation of the source, as if it were a launch. */
Demands demands_of_operations(const Explainer *e);

/* ---- rows.c ---- */

/* The wide ones, unless the given sizes or examples rule those out. */
Chunks chunks_taken(const Explainer *e, const RowTask *task);

/* ---- tree.c ---- */

/* A pick is a node of its own. This leaves out those whose whole is in the list too. */
Nodes without_picks(Arena *arena, Nodes nodes);

/* If it is computed for each place along `dims`, which are its own or those of its tiles. Padding
 * does not count. */
double product_flop(const Explainer *e, const Node *product, DimSet dims);

/* ---- places.c: where each node runs ---- */

typedef enum { PLACE_COPY, PLACE_MAIN_LOOP, PLACE_EPILOGUE, PLACE_ROWS, PLACE_CODE } PlaceKind;

typedef struct {
    PlaceKind kind; /* of the first place, if it runs in several */
    const char *text;
    int count;
} Place;

/* By Node.id, in the variant's graph. */
const Place *find_places(const Explainer *e);

/* ---- words.c ---- */

void find_line_starts(Explainer *e);

/* The line of the CUDA, from 1, that holds a byte of it; and that line's text. */
int cuda_line_at(const Explainer *e, int offset);
const char *cuda_line(const Explainer *e, int line);

const char *count_text(Arena *arena, double count);                    /* 1,048,576 */
const char *counted(Arena *arena, double count, const char *noun);     /* 1 tile, 2 tiles */
const char *with_prefix(Arena *arena, double value, const char *unit); /* 68.7 GFLOP */
const char *time_text(Arena *arena, double seconds);                   /* 69.5 us */
const char *percent_text(Arena *arena, double part, double whole);

/* "M and N", "8192 x 4096", and "x and w". */
const char *names_text(const Graph *graph, DimSet dims);
const char *sizes_text(const Graph *graph, DimSet dims, const Point *sizes);
const char *views_text(Arena *arena, Nodes nodes);

/* The tensor of a load or a store with its picks, or else what the CUDA calls the value. */
const char *node_text(Arena *arena, const Node *node);

/* The same in backquotes, or a reduction as the source has it: "the sum over K in `var(x, K)`". */
const char *value_text(const Explainer *e, const Node *node);
const char *values_text(const Explainer *e, Nodes nodes);

/* "launch 2", or "launches 2 and 4". */
const char *launches_text(Arena *arena, Starts starts);

/* "ceil(4096 / 128)" or, with no sizes, "ceil(M / 128)". */
const char *formula_text(const Explainer *e, const Graph *graph, const Formula *formula);

/* The source, on one line and cut short if it is long. */
const char *quote(const Explainer *e, Span span);

/* " of NAME" where a heading must say which of several kernels it is about, and otherwise "". */
const char *of_kernel(const Explainer *e, const Start *start);

/* The text, after "launch 2, " in the same cases. */
const char *in_launch(const Explainer *e, const Start *start, const char *text);

#endif
