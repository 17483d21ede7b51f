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

bool primitive_calls(const Primitive *caller, const Primitive *callee) {
    if (caller->definition != DEFINED_IN_C) return false;
    const char *body = caller->body;
    for (const char *at = strstr(body, callee->name); at; at = strstr(at + 1, callee->name)) {
        const bool starts_word = at == body || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
        if (starts_word && at[strlen(callee->name)] == '(') return true;
    }
    return false;
}
