#include "kernel/primitive.h"

#include <ctype.h>

/* clang-format off */
#define NO_PARAMS {{0}}
/* clang-format on */

static const Primitive rows[] = {
#include "kernel/primitives_ptx.def"

#include "kernel/primitives_math.def"

#include "kernel/primitives_reduce.def"

#include "kernel/primitives_outside.def"
};

int primitive_count(void) {
    return COUNT(rows);
}

const Primitive *primitive_at(int index) {
    return &rows[index];
}

const Primitive *find_primitive(const char *name) {
    for (int i = 0; i < COUNT(rows); i++)
        if (same(rows[i].name, name)) return &rows[i];
    return NULL;
}

const Primitive *wgmma_primitive(Arena *arena, int cols, evt_dtype dtype, bool transposed_a,
                                 bool transposed_b) {
    const char *type = evt_dtype_describe(dtype)->name;
    return MAKE(
        arena, Primitive,
        format(arena, "wgmma_n%d_%s%s%s", cols, type, transposed_a ? "_trans_a" : "",
               transposed_b ? "_trans_b" : ""),
        T_VOID,
        {{T_FLOAT, "d", .registers = cols / 2}, {T_U64, "a", TOUCH_READ}, {T_U64, "b", TOUCH_READ}},
        DEFINED_ORDERED,
        format(arena,
               "A warpgroup starts d += a * b on the tensor cores, where a is 64 x 16 and b is 16 "
               "x %d.",
               cols),
        format(arena,
               "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s\n {d}, {a}, {b}, 1, 1, 1, %d, %d;",
               cols, type, type, transposed_a, transposed_b),
        PROXY_ASYNC,
        .simulated = format(arena, "EVT_SIM_WGMMA(%d, EVT_%s, %d, %d, d, a, b, 1)", cols,
                            upper_case(arena, type), transposed_a, transposed_b));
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
