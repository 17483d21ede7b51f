#include "sim/workspace.h"

#include "sim/scheduler.h"

#include <string.h>

enum { WORD = sizeof(uint32_t), BYTES_BETWEEN_STOPS = 1 << 20 };

/* A signalling NaN, which no arithmetic gives. An integer result matches it once in 2^32. */
static uint32_t poison_at(size_t offset) {
    return 0xffa00000u | (uint32_t)(offset + WORD) * 0x9e3779b9u >> 11;
}

void evt_sim_poison_workspace(const evt_tensor *workspace) {
    for (size_t at = 0; at + WORD <= (size_t)workspace->dims[0]->value; at += WORD) {
        if (at % BYTES_BETWEEN_STOPS == 0) evt_sim_stop_if_told();
        const uint32_t poison = poison_at(at);
        memcpy((char *)workspace->data + at, &poison, WORD);
    }
}

bool evt_sim_workspace_has_poison(const evt_tensor *workspace, size_t offset, size_t bytes) {
    for (size_t at = offset; at + WORD <= offset + bytes; at += WORD) {
        const uint32_t poison = poison_at(at);
        if (memcmp((const char *)workspace->data + at, &poison, WORD) == 0) return true;
    }
    return false;
}
