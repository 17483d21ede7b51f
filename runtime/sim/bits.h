/* Floats as bit patterns. */
#ifndef EVT_SIM_BITS_H
#define EVT_SIM_BITS_H

#include <stdint.h>
#include <string.h>

/* The only NaN that the GPU's arithmetic produces. */
enum { CANONICAL_NAN = 0x7fffffff };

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

#endif
