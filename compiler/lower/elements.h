/* The graph's arithmetic on one element. */
#ifndef LOWER_ELEMENTS_H
#define LOWER_ELEMENTS_H

#include "lower/points.h"

typedef struct Element Element;
struct Element {
    Lowering *l;
    void *context;
    Point point;
    /* The value of a load, a reduction or an accumulator, and what becomes of a root's operand. */
    Val (*leaf)(Element *element, const Node *leaf);
    void (*root)(Element *element, const Node *root, Val value);
};

Operator operator_for(Op op);

/* An operation on operands of this kind. */
Val compute(const Lowering *l, Op op, Kind kind, const Val *args, int count);
#define COMPUTE(l, op, kind, ...) compute(l, op, kind, VALS(__VA_ARGS__))

void compute_element(Element *element, Nodes roots);

/* By Node.id: the values that lead to a scaled product's term. With VAL(1) for its partial sum,
 * that is the product of the factors. */
const Val *compute_scaled(Element *element, const Node *product);

#endif
