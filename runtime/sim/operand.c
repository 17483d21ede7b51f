#include "sim/operand.h"

#include "sim/report.h"

/* Only 16-bit operands can be transposed. */
enum { CHUNK_HALVES = CHUNK / 2, STEP_HALVES = STEP_BYTES / 2 };

/* A chunk: where it is, and its first element. The others follow along the contiguous side. */
typedef struct {
    int64_t offset;
    int row, byte; /* the latter along K */
} Piece;

static uint32_t field_bytes(uint64_t descriptor, int shift) {
    return (uint32_t)(descriptor >> shift & 0x3fff) * CHUNK;
}

void evt_sim_decode_descriptor(const Thread *self, uint64_t descriptor, Operand *operand) {
    static const int swizzles[] = {0, 128, 64, 32};
    if (descriptor >> 49 & 7)
        evt_sim_refuse(self->site, "not modelled", "has a descriptor with a base offset");
    operand->start = field_bytes(descriptor, 0);
    operand->leading = field_bytes(descriptor, 16);
    operand->stride = field_bytes(descriptor, 32);
    operand->swizzle = swizzles[descriptor >> 62];
    if (operand->swizzle && operand->swizzle < operand->depth)
        evt_sim_refuse(self->site, "not modelled", "reads %d bytes of K from lines of %d",
                       operand->depth, operand->swizzle);
}

/* Memory holds groups of eight lines, each line as wide as the swizzle, or one chunk without. */
static uint32_t distance_to(const Operand *operand, uint32_t row, uint32_t byte) {
    const uint32_t width = operand->swizzle, k = byte / 2;
    if (!width)
        return row / 8 * operand->stride + byte / CHUNK * operand->leading +
               (operand->transposed ? k : row) % 8 * CHUNK;
    if (!operand->transposed) return row / 8 * operand->stride + row % 8 * width + byte;
    return 2 * row / width * operand->leading + 2 * row % width + k / 8 * operand->stride +
           k % 8 * width;
}

static int piece_count(const Operand *operand) {
    return operand->rows * operand->depth / CHUNK;
}

static inline Piece piece_at(const Operand *operand, int index) {
    const int per_row = operand->depth / CHUNK;
    const int row = operand->transposed ? index / STEP_HALVES * CHUNK_HALVES : index / per_row;
    const int byte = operand->transposed ? index % STEP_HALVES * 2 : index % per_row * CHUNK;
    const uint32_t address = operand->start + distance_to(operand, operand->first_row + row, byte);
    return (Piece){(int64_t)swizzle_address(address, operand->swizzle) - SHARED_BASE, row, byte};
}

/* Eight swizzled lines are one period of the pattern, and an operand starts in the first. */
static void check_alignment(const Thread *self, const Operand *operand) {
    if (!operand->swizzle || operand->start % (8 * operand->swizzle) < 128) return;
    evt_sim_refuse(self->site, "misaligned shared memory",
                   "reads a tile at %s, but a %d-byte swizzle repeats every %d bytes",
                   evt_sim_name_shared(self, self->block, operand->start - SHARED_BASE).text,
                   operand->swizzle, 8 * operand->swizzle);
}

void evt_sim_check_operand(const Thread *self, const Operand *operand, const Access *access) {
    const int size = self->launch->kernel->shared_bytes;
    check_alignment(self, operand);
    for (int i = 0; i < piece_count(operand); i++) {
        const int64_t offset = piece_at(operand, i).offset;
        if (offset < 0 || offset + CHUNK > size)
            evt_sim_refuse(self->site, "shared memory out of bounds",
                           "has a descriptor that reaches offset %lld, but the block has %d bytes",
                           (long long)offset, size);
        evt_sim_touch(self->block, offset, CHUNK, access);
    }
}

void evt_sim_read_operand(const Block *block, const Operand *operand, float *values) {
    const int step = operand->transposed ? 1 : operand->rows;
    const int shift = __builtin_ctz(evt_dtype_describe(operand->dtype)->bytes);
    for (int i = 0; i < piece_count(operand); i++) {
        const Piece piece = piece_at(operand, i);
        evt_sim_decode_factors(operand->dtype, block->shared + piece.offset, CHUNK >> shift,
                               &values[(piece.byte >> shift) * operand->rows + piece.row], step);
    }
}
