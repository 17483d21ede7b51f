/* One element of a product, with the error that a tensor core may make in it. */
#ifndef EVAL_DOT_H
#define EVAL_DOT_H

#include "eval/estimate.h"

enum { DOT_GROUP = 16 };

/* Both rows are padded with zeros to whole groups. A float holds any operand exactly. */
Estimate estimate_dot(const float *a, const float *b, int64_t length, Kind kind);

#endif
