/* How much work the reference has with some outputs. */
#ifndef EVAL_COST_H
#define EVAL_COST_H

#include "eval/reference.h"

/* For these stores at `counts` coordinates along each dimension, in multiply-adds of a product. */
double reference_cost(Reference *reference, Nodes stores, const Point *counts);

#endif
