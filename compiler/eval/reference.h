/* The float64 reference: the value of any node at any coordinates. It knows the graph and nothing
 * of tiles or schedules, so it shares no mistake with the code that it checks. */
#ifndef EVAL_REFERENCE_H
#define EVAL_REFERENCE_H

#include "eval/eval.h"

/* ---- product.c ---- */

typedef struct Product Product;

/* Threads may share them. */
typedef struct {
    const Product **by_id;
    int end; /* those of the nodes before this one are there */
    const int *sharing;
    VEC(struct OperandRows *) operands;
} Products;

/* Reads the operands of those before the node with the id `end`. */
void add_products(Arena *arena, const Problem *problem, Products *products, int end);

/* Each operand has a point of its own in its tensor, or NULL for zeros. Also describes the value as
 * an addend. */
Estimate product_value(const Product *product, const Point *const at[2], Addends *addends);

/* The same for some of a grouped product's terms, which zeros pad to FP8_STEP. */
Estimate product_of_terms(const Product *whole, const float *a, const float *b, int64_t count,
                          Addends *addends);

/* Of a chained product: a row of the operand that is in memory, padded with zeros. */
const float *product_row(const Product *product, int side, const Point *at);

/* What the terms of one value take, roughly. */
double product_nanoseconds(const Product *product);

/* A float product loses no bit if its terms are whole multiples of some power of two, and at most
 * this many times that. */
double largest_exact_term(const Problem *problem, const Node *node);

/* The dimensions that both operands and the product have. A main loop may sum along them too. */
static inline DimSet batch_dims(const Node *product) {
    return shared_dims(product) & product->dims;
}

static inline bool is_addition(const Node *node) {
    return is_operation(node, OP_ADD) || is_operation(node, OP_SUB);
}

/* ---- reference.c ---- */

typedef struct {
    Arena *arena;
    const Problem *problem;
    Products *products;

    /* By Node.id. */
    const int *users;
    const Estimate **tables; /* of a reduction: its values by point_number, or NULL */
    struct Memo *memos;
    struct Members *members; /* of a grouped product */
    struct Terms *terms;     /* of a chained one */
} Reference;

/* The problem's inputs must not change while it is in use. A computed operand is one of them: the
 * value of its store is what that should hold, and products take what it does hold. */
Reference reference_new(Arena *arena, const Problem *problem);

/* The same for a caller that fills in those operands itself, in order, and so must reach each store
 * before it asks for its values. */
Reference reference_begin(Arena *arena, const Problem *problem);
void reference_reach(Reference *reference, const Node *store);

/* For another thread, with its own arena. It shares the products and the tables. */
Reference reference_fork(Arena *arena, const Reference *reference);

/* Of `at`, only the node's own dimensions matter. A store's value is what it leaves in memory. */
Estimate reference_value(Reference *reference, const Node *node, const Point *at);

/* What one value of `root` takes at its own coordinates, in order, ending with `root`. That leaves
 * out the operands of products, and of those that look elsewhere. */
Nodes reference_steps(Reference *reference, const Node *root);

/* ---- chained.c: products of an operand that no check sees ---- */

/* That operand, 0 or 1, or else -1. */
int chained_side(const Node *product);

/* As product_value. */
Estimate chained_value(Reference *reference, const Node *product, const Point *const at[2],
                       Addends *addends);

/* ---- indexed.c: values and stores at an index ---- */

/* Whether the node takes its operands at other coordinates than its own. */
static inline bool looks_elsewhere(const Node *node) {
    return node->type == NODE_REDUCE || node->type == NODE_GATHER ||
           (node->type == NODE_LOAD && node->arity) ||
           (node->type == NODE_PRODUCT &&
            (node->nesting || is_grouped_product(node) || chained_side(node) >= 0));
}

/* Of any such node but a reduction. An index that is in doubt may be any that it could be. */
Estimate indexed_value(Reference *reference, const Node *node, const Point *at, Addends *addends);

/* Moves `at` to the element that a store writes there in truth, and says whether there is one. */
bool find_element(Reference *reference, const Node *store, Point *at, bool *is_sure);

/* Holds the elements of a scattered output that no index names to be 0, and the indices to be
 * distinct. */
void check_scattered(Reference *reference, const Node *store, Verdict *verdict);

/* ---- sample.c: which elements to check when there are too many ---- */

/* Points over `outer` and `inner` together, in order, with the inner dimensions the faster. */
typedef struct {
    DimSet outer, inner;
    const Point *sizes;
    int64_t count;
    const uint64_t *numbers; /* or NULL for all */
} Sample;

Sample whole_sample(DimSet outer, DimSet inner, const Point *sizes);

/* Moves `at` to the sample's point with this index. */
void move_to_sampled(const Sample *sample, int64_t index, Point *at);

/* How many points the smallest sample of the store's output has, at most. */
double least_sample(const Problem *problem, const Node *store);

/* About `count` of the output's points, and never fewer than that. They take in both ends of every
 * row and every column, and are otherwise a seeded random choice with as many in each. */
Sample choose_sample(Arena *arena, const Problem *problem, const Node *store, double count);

/* ---- parallel.c: all cores at work. The results do not depend on how many there are ---- */

enum { MAX_WORKERS = 32 };

/* From 1 to MAX_WORKERS. */
int count_workers(void);

/* No two tasks run at once with the same `worker`, which is below count_workers(). */
typedef void (*Task)(void *context, int worker, int64_t number);

/* Returns when all are done. `nanoseconds`, of one core for all of them, says how many threads are
 * worth starting. */
void run_in_parallel(Task task, void *context, int64_t count, double nanoseconds);

typedef struct {
    double nanoseconds;
    Nodes tabled; /* reductions that are asked for so often that all their values should be kept */
} Effort;

/* For the stores, which have the same dimensions, at `count` points. */
Effort measure_reference(Reference *reference, Nodes stores, double count);

/* Start one with `shared` alone. */
typedef struct {
    Reference shared;
    Reference workers[MAX_WORKERS];
    Arena arenas[MAX_WORKERS]; /* theirs, emptied into that of `shared` after each batch */
} Evaluator;

/* Works out, and keeps, the reductions that these stores will need most at `count` points. */
void evaluator_prepare(Evaluator *evaluator, Nodes stores, double count);

/* Some of a sample's points. */
typedef struct {
    const Sample *sample;
    int64_t first, count;
} Batch;

/* At most `length` of them. */
static inline Batch batch_from(const Sample *sample, int64_t first, int64_t length) {
    return (Batch){sample, first, sample->count - first < length ? sample->count - first : length};
}

/* Gives `values`, for each point in turn, one for each root. */
void evaluate_batch(Evaluator *evaluator, Nodes roots, Batch batch, Estimate *values);

/* How many points to take at once. */
int64_t batch_length(const Sample *sample, Nodes roots);

#endif
