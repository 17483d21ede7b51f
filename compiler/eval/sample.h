/* Which elements to check when there are too many. */
#ifndef EVAL_SAMPLE_H
#define EVAL_SAMPLE_H

#include "eval/point.h"

/* The whole grid if it has at most `limit` points. Otherwise about that many: along each dimension,
 * both edges and a seeded random choice spread evenly between them. */
Grid sample_grid(Arena *arena, DimSet dims, const Point *sizes, double limit);

#endif
