#include "driver/kernels.h"

enum { MAX_KERNELS = 4096 };

const Program *isolate_kernel(Diags *diags, const Program *program, const char *name) {
    Arena *arena = diags->arena;
    const Strings names = kernel_names(arena, program);
    if (names.count && !kernel_named(program, name)) /* the checker reports a file with none */
        diag_error(diags, NOWHERE, "there is no kernel '%s', only %s", name,
                   list_text(arena, names, "and"));
    Program *isolated = NEW(arena, Program, 1);
    EACH (item, program->items)
        if (item->type != ITEM_KERNEL || same(item->name.text, name))
            PUSH(arena, isolated->items, item);
    return isolated;
}

void check_kernel_count(Diags *diags, const Program *program) {
    int count = 0;
    EACH (item, program->items)
        if (item->type == ITEM_KERNEL && ++count == MAX_KERNELS + 1)
            diag_error(diags, item->name.span, "a file may have at most %d kernels; split it here",
                       MAX_KERNELS);
}
