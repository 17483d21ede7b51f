/* The copy engine moves a box of a tensor between global and shared memory. */
#include "lower/boxes.h"

Val map_for(Lowering *l, Box box) {
    return address_of(param(
        l, (KernelParam){box.rounds ? PARAM_ROUNDING_MAP : PARAM_MAP, box.inner * box.interleaving,
                         box.outer, box.line_bytes, box.at_edge, box.access->tensor, box.across}));
}

void copy_box(Lowering *l, TmaCopy copy, Box box, Val map, const Point *corner, const Val *before,
              int before_count, const Val *after, int after_count) {
    const Tensor *tensor = box.access->tensor;
    Val args[MAX_PARAMS];
    int count = 0;
    for (int i = 0; i < before_count; i++) args[count++] = before[i];
    args[count++] = map;
    args[count++] = mul(box.interleaving, corner->at[box.along->index]);
    args[count++] = corner->at[box.across->index];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = tensor->dims[i];
        if (dim != contiguous_dim(tensor) && dim != box.along && dim != box.across)
            args[count++] = coordinate(box.access, corner, i);
    }
    const PrimitiveId instruction = tma_primitive(copy, count - before_count - 1);
    for (int i = 0; i < after_count; i++) args[count++] = after[i];
    perform(l->b, apply_id(l->b, instruction, args, count));
}
