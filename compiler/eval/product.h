/* The elements of a problem's products, whatever their operands' types. */
#ifndef EVAL_PRODUCT_H
#define EVAL_PRODUCT_H

#include "eval/dot.h"
#include "eval/problem.h"

typedef struct Product Product;

/* By Node.id. Threads may share them. */
const Product **products_new(Arena *arena, const Problem *problem);

/* Also describes the value as an addend. */
Estimate product_value(const Product *product, const Point *at, Addends *addends);

/* What the terms of one value take, roughly. */
double product_nanoseconds(const Product *product);

/* A float product loses no bit if its terms are whole multiples of some power of two, and at most
 * this many times that. */
double largest_exact_term(const Problem *problem, const Node *node);

/* The names that both operands have and the product keeps. A main loop may sum along them too. */
static inline DimSet batch_dims(const Node *product) {
    return product->args[0]->dims & product->args[1]->dims & product->dims;
}

#endif
