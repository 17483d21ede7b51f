/* One element of a product of FP8 operands, which tensor cores add up more coarsely than f32. */
#ifndef EVAL_FP8_DOT_H
#define EVAL_FP8_DOT_H

#include "eval/estimate.h"

/* The terms of one instruction, and the bits that it keeps below the leading one. */
enum { FP8_STEP = 32, FP8_SPARSE_STEP = 64, FP8_FRACTION_BITS = 13 };

typedef struct {
    evt_dtype dtypes[2];
    bool sparse;
    bool fast_accum; /* the sum never moves to f32 on the way */
    double grain;    /* a power of two that divides every term, or 0 */
} Fp8Product;

/* The most terms that may meet in the tensor core, less the zeros that it skips. */
int64_t fp8_longest_run(const Fp8Product *product, int64_t length);

/* Both rows are padded with zeros to whole steps. `peak` is as for estimate_dot. */
Estimate estimate_fp8_dot(const float *a, const float *b, int64_t length, const Fp8Product *product,
                          double *peak);

#endif
