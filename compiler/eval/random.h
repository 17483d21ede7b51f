/* Seeded random numbers: the SplitMix64 generator. */
#ifndef EVAL_RANDOM_H
#define EVAL_RANDOM_H

#include <math.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From 0 to limit - 1, for a limit of at most 2^32. */
static inline int64_t random_below(Random *random, int64_t limit) {
    return (int64_t)((random_bits(random) >> 32) * (uint64_t)limit >> 32);
}

/* In (0, 1]. */
static inline double random_fraction(Random *random) {
    return (double)((random_bits(random) >> 11) + 1) * 0x1p-53;
}

/* Box and Muller's transform. */
static inline double random_normal(Random *random) {
    const double radius = sqrt(-2 * log(random_fraction(random)));
    return radius * cos(2 * M_PI * random_fraction(random));
}

#endif
