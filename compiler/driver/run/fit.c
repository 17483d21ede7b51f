#include "driver/run/fit.h"

typedef struct {
    bool sparse, fp8;
} Features;

/* Of all the kernels that are built together. */
static Features features_of(Arena *arena, const Source *source, const CompileOptions *options) {
    Features features = {0};
    Diags diags = {.arena = arena, .source = source};
    const Program *program = parse_program(&diags, source);
    const Graphs graphs =
        diags.errors ? (Graphs){0} : check_program(&diags, program, options->defines);
    EACH (graph, graphs) {
        if (is_left_out(options, graph)) continue;
        const bool *live = find_live_nodes(graph);
        EACH (node, graph->nodes) {
            if (!live[node->id]) continue;
            features.sparse |= node->tensor && node->tensor->sparse;
            features.fp8 |= dtype_is_fp8(node->tensor ? node->tensor->dtype : node->dtype);
        }
    }
    return features;
}

/* An edited file was made for the target that the command line gives, or else for the default. */
Target fit_to_gpu(Arena *arena, const Source *source, const Options *options, Gpu *gpu) {
    const Target asked = options->compile.target;
    if (gpu->obstacle || gpu->sm == SM_HOPPER) return asked;
    const bool fixed = options->has_target || options->edited_cuda;
    const Features features = features_of(arena, source, &options->compile);
    const char *need = features.sparse                    ? "sparse operands need a Hopper GPU"
                       : fixed && asked == TARGET_SM_90A  ? "the target sm_90a needs a Hopper GPU"
                       : features.fp8 && gpu->sm < SM_ADA ? "FP8 needs sm_89 or newer"
                                                          : NULL;
    if (!need) return TARGET_SM_80;
    gpu->obstacle = format(arena, "the %s is sm_%d, and %s", gpu->name, gpu->sm, need);
    return asked;
}
