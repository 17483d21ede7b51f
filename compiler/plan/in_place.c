/* Which inputs an output may overwrite. */
#include "plan/placement.h"

static bool reads(Nodes leaves, const Tensor *input) {
    EACH (leaf, leaves)
        if (leaf->tensor == input) return true;
    return false;
}

/* Whether the kernel with these roots writes an output that could lie where the input does. */
static bool writes_over(Nodes roots, const Tensor *input) {
    EACH (root, roots)
        if (root->type == NODE_STORE && tensor_dims(root->tensor) == tensor_dims(input))
            return true;
    return false;
}

/* Whether each element of the input is read only by the thread, or warp, that writes its place. */
static bool reads_in_step(Nodes leaves, const Tensor *input, DimSet dims) {
    EACH (leaf, leaves)
        if (leaf->tensor == input && leaf->dims != dims) return false;
    return true;
}

typedef struct {
    const Tensor *input;
    DimSet implied;
    bool overwritten, safe;
} Timeline;

/* `looped` are the leaves of a kernel's reduction loops, which roam beyond the thread's own
 * element. */
static void pass_kernel(Timeline *t, Nodes roots, Nodes leaves, Nodes looped, DimSet dims) {
    if (t->overwritten && (reads(leaves, t->input) || reads(looped, t->input))) t->safe = false;
    if (!writes_over(roots, t->input)) return;
    t->overwritten = true;
    if (reads(looped, t->input) || !reads_in_step(leaves, t->input, dims & ~t->implied))
        t->safe = false;
}

static void pass_sweep(Timeline *t, const Placement *placement, const Sweep *sweep) {
    Arena *arena = placement->graph->arena;
    Nodes stores = {0}, loops = {0};
    EACH (root, sweep->roots)
        if (root->type == NODE_STORE) PUSH(arena, stores, root);
    EACH (reduction, sweep->reductions)
        if (!placement->nodes[reduction->id].partials) PUSH(arena, loops, reduction);
    pass_kernel(t, stores, leaves_under(placement, stores), leaves_under(placement, loops),
                sweep->dims);
}

static void pass_tiling(Timeline *t, const Placement *placement, const Tiling *tiling) {
    Nodes scales = {0};
    EACH (product, tiling->products)
        EACH (load, placement->nodes[product->id].scale_loads)
            PUSH(placement->graph->arena, scales, load);
    pass_kernel(t, tiling->accesses, tiling->accesses, scales, tiling->dims);
}

bool may_be_overwritten(const Placement *placement, const Tensor *input) {
    Timeline timeline = {input, implied_dims(placement->graph), .safe = true};
    EACH (step, placement->steps) {
        if (step->tiling)
            pass_tiling(&timeline, placement, step->tiling);
        else
            pass_sweep(&timeline, placement, step->sweep);
    }
    return timeline.safe;
}
