/* Floats as bit patterns. */
#ifndef EVT_SIM_BITS_H
#define EVT_SIM_BITS_H

#include <stdint.h>
#include <string.h>

/* The only NaN that the GPU's arithmetic produces. */
enum { CANONICAL_NAN = 0x7fffffff };

/* The bits of a float that a tf32 has. */
#define TF32_BITS 0xffffe000u

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_value(uint16_t bits) {
    return float_of((uint32_t)bits << 16);
}

static inline float f16_value(uint16_t bits) {
    const uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
    if (magnitude > 0x7c00) return float_of(CANONICAL_NAN);
    if (magnitude == 0x7c00) return float_of(sign | 0x7f800000);
    if (magnitude < 0x400) return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline float e5m2_value(uint8_t bits) {
    return f16_value((uint16_t)(bits << 8));
}

/* Read as an f16 whose top exponent bit is 0, it comes out too small by the difference in bias. */
static inline float e4m3_value(uint8_t bits) {
    if ((bits & 0x7f) == 0x7f) return float_of(CANONICAL_NAN);
    return f16_value((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * (1 << (15 - 7));
}

/* Drops the low `places` bits, rounding to nearest and ties to even. */
static inline uint32_t round_off(uint32_t bits, int places) {
    return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

#endif
