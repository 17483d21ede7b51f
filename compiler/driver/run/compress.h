/* A sparse operand, which a problem holds dense, as the two arrays that its kernel takes. */
#ifndef DRIVER_RUN_COMPRESS_H
#define DRIVER_RUN_COMPRESS_H

#include "driver/exit.h"
#include "eval/problem.h"

typedef struct {
    Array data; /* only its bytes and strides mean anything */
    uint8_t *meta;
    size_t meta_bytes;
} Compressed;

/* Refuses the first group with more than two non-zeros. `origin` says where the values are from. */
Exit check_sparsity(const Array *dense, const Point *sizes, const char *origin);

Exit compress(Arena *arena, const Array *dense, const Point *sizes, Compressed *compressed);

#endif
