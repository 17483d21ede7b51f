/* The rows of a product's operand along the summed dimension, decoded. */
#ifndef EVAL_OPERAND_H
#define EVAL_OPERAND_H

#include "eval/problem.h"

/* One for each load and summed dimension. */
typedef struct {
    const Problem *problem;
    const Node *load;
    const Dim *summed;
    double grain;   /* the largest power of two that divides every element */
    double largest; /* of the magnitudes that a tensor core takes them to have; or else infinity */

    const float *values; /* by an element's code */
    int64_t pitch;
    void *rows[2]; /* by whether they count grains */
} OperandRows;

OperandRows *operand_new(Arena *arena, const Problem *problem, const Node *load, const Dim *summed);

/* As floats, or as int16_t numbers of grains. Rows are padded with zeros, as dot.h takes them. */
void operand_decode(Arena *arena, OperandRows *operand, bool in_grains);

/* Once decoded that way. */
const void *operand_row(const OperandRows *operand, bool in_grains, const Point *at);

#endif
