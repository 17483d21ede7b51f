#include "graph/uniform.h"

void philox(uint64_t key, uint32_t words[COUNTER_WORDS]) {
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
        const uint64_t p = UINT64_C(0xD2511F53) * words[0], q = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(q >> 32) ^ words[1] ^ low;
        words[1] = (uint32_t)q;
        words[2] = (uint32_t)(p >> 32) ^ words[3] ^ high;
        words[3] = (uint32_t)p;
    }
}

Number uniform_value(const Number *operands, int count) {
    uint64_t key = (uint64_t)(int64_t)operands[0];
    int next = 1;
    for (; next < count - COUNTER_WORDS; next++) {
        uint32_t words[COUNTER_WORDS] = {1, (uint32_t)(int64_t)operands[next]};
        philox(key, words);
        key = (uint64_t)words[1] << 32 | words[0];
    }
    uint32_t words[COUNTER_WORDS] = {0};
    for (; next < count; next++) words[count - 1 - next] = (uint32_t)(int64_t)operands[next];
    const uint32_t word = (words[0] & 1) + (words[0] & 8) / 4;
    words[0] &= ~(uint32_t)WORD_BITS_OF_PLACE;
    philox(key, words);
    return (words[word] >> 8) * 0x1p-24;
}
