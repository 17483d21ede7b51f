/* An operand of wgmma in shared memory, as its descriptor lays it out. */
#ifndef EVT_SIM_OPERAND_H
#define EVT_SIM_OPERAND_H

#include "sim/multiply.h"
#include "sim/shadow.h"

/* The part that one warp reads: `rows` along M or N from `first_row`, by `depth` bytes along K. */
typedef struct {
    uint32_t start, leading, stride; /* an address and two steps, in bytes */
    int swizzle;
    bool transposed; /* M or N is contiguous, not K */
    evt_dtype dtype;
    int first_row, rows, depth;
} Operand;

/* Fills in what the descriptor gives. */
void evt_sim_decode_descriptor(const Thread *self, uint64_t descriptor, Operand *operand);

void evt_sim_check_operand(const Thread *self, const Operand *operand, const Access *access);

/* Writes element (row, k) to values[k * operand->rows + row]. */
void evt_sim_read_operand(const Block *block, const Operand *operand, float *values);

#endif
