/* The float64 reference: the value of any node at any coordinates. It knows the graph and nothing
 * of tiles or schedules, so it shares no mistake with the code that it checks. */
#ifndef EVAL_REFERENCE_H
#define EVAL_REFERENCE_H

#include "eval/product.h"

typedef struct {
    Arena *arena;
    const Problem *problem;

    /* By Node.id. */
    const int *users;
    const Product **products;
    const Estimate **tables; /* of a reduction: its values by point_number, or NULL */
    struct Memo *memos;
} Reference;

/* The problem's inputs must not change while it is in use. */
Reference reference_new(Arena *arena, const Problem *problem);

/* For another thread, with its own arena. It shares the products and the tables. */
Reference reference_fork(Arena *arena, const Reference *reference);

/* Of `at`, only the node's own dimensions matter. A store's value is what it leaves in memory. */
Estimate reference_value(Reference *reference, const Node *node, const Point *at);

/* What one value of `root` takes at its own coordinates, in order, ending with `root`. That leaves
 * out the operands of products and of reductions. */
Nodes reference_steps(Reference *reference, const Node *root);

#endif
