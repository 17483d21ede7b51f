/* Random inputs that keep a kernel's results finite. */
#ifndef EVAL_INPUTS_H
#define EVAL_INPUTS_H

#include "eval/problem.h"

/* Fills the inputs that are not `given`, by Tensor.index. Those that are must hold their values. */
void draw_inputs(const Problem *problem, const bool given[MAX_TENSORS]);

#endif
