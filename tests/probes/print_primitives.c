/* Prints the compiler's own definition of every PTX primitive, as a header for probes.cu. */
#include "kernel/primitive.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    int n;
    evt_dtype dtype;
    bool transposed_a, transposed_b;
} forms[] = {
    {8, EVT_BF16, false, false}, {208, EVT_F16, false, false}, {136, EVT_BF16, false, true},
    {24, EVT_F16, true, false},  {256, EVT_BF16, true, true},
};

int main(void) {
    Arena arena = {0};
    Text gpu = {.arena = &arena}, simulator = {.arena = &arena}, list = {.arena = &arena};
    for (int i = 0; i < primitive_count(); i++) {
        const Primitive *row = primitive_at(i);
        if (row->definition == DEFINED_PURE || row->definition == DEFINED_ORDERED)
            print_primitive(&gpu, row);
    }
    for (int i = 0; i < COUNT(forms); i++) {
        const Primitive *row =
            wgmma_primitive(&arena, (WgmmaForm){forms[i].n, forms[i].dtype, forms[i].dtype,
                                                forms[i].transposed_a, forms[i].transposed_b});
        print_primitive(&gpu, row);
        append(&simulator, "#define %s(d, a, b) %s\n", row->name, row->simulated);
        append(&list, " \\\n    X(%s, %d, %d, %d, %d)", row->name, forms[i].n,
               forms[i].dtype == EVT_F16, forms[i].transposed_a, forms[i].transposed_b);
    }
    printf("#ifndef EVT_SIMULATOR\n%s#else\n%s#endif\n", text_string(&gpu),
           text_string(&simulator));
    printf("#define WGMMA_FORMS(X) /* name, N, f16, transposed A, transposed B */%s\n",
           text_string(&list));
    arena_free(&arena);
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
