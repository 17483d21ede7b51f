/* The rows of a product's operand along the summed dimension, each decoded when first needed. */
#ifndef EVAL_OPERAND_H
#define EVAL_OPERAND_H

#include "eval/problem.h"

typedef struct OperandRows OperandRows;

OperandRows *operand_rows_new(Arena *arena, const Problem *problem, const Node *product, int side);

/* Padded with zeros, as estimate_dot takes it. */
const float *operand_row(OperandRows *rows, const Point *at);

#endif
