/* The elements of one product, whatever its operands' types. */
#ifndef EVAL_PRODUCT_H
#define EVAL_PRODUCT_H

#include "eval/estimate.h"
#include "eval/problem.h"

typedef struct Product Product;

Product *product_new(Arena *arena, const Problem *problem, const Node *node);
Estimate product_value(Product *product, const Point *at);

/* Its terms, each counted by how many of an f32's last places it may cost a shared accumulator. */
double product_terms(const Problem *problem, const Node *node);

#endif
