#include "kernel/primitive.h"

#include <ctype.h>

static const Primitive rows[PRIMITIVE_END] = {
#define PRIMITIVE(name, ...) [P_##name] = {#name, __VA_ARGS__, .id = P_##name},
#include "kernel/primitives.def"
};

const Primitive *primitive_of(PrimitiveId id) {
    if (id == P_NONE) BUG("there is no primitive for this case");
    return &rows[id];
}

bool is_primitive_name(const char *name) {
    EACH_PRIMITIVE (row)
        if (same(row->name, name)) return true;
    return false;
}

PrimitiveId tma_primitive(TmaCopy copy, int rank) {
    static const PrimitiveId by_rank[][4] = {
        [TMA_LOAD] = {P_tma_load_2d, P_tma_load_3d, P_tma_load_4d, P_tma_load_5d},
        [TMA_MULTICAST] = {P_tma_multicast_2d, P_tma_multicast_3d, P_tma_multicast_4d,
                           P_tma_multicast_5d},
        [TMA_STORE] = {P_tma_store_2d, P_tma_store_3d, P_tma_store_4d, P_tma_store_5d}};
    return rank >= 2 && rank <= 5 ? by_rank[copy][rank - 2] : P_NONE;
}

bool primitive_calls(const Primitive *caller, const Primitive *callee) {
    if (caller->definition != DEFINED_IN_C) return false;
    const char *body = caller->body;
    for (const char *at = strstr(body, callee->name); at; at = strstr(at + 1, callee->name)) {
        const bool starts_word = at == body || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
        if (starts_word && at[strlen(callee->name)] == '(') return true;
    }
    return false;
}
