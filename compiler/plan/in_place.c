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
    bool overwritten, safe;
} Timeline;

/* `looped` are the leaves of a kernel's reduction loops, which roam beyond the thread's own
 * element. */
static void pass_kernel(Timeline *t, Nodes roots, Nodes leaves, Nodes looped, DimSet dims) {
    if (t->overwritten && (reads(leaves, t->input) || reads(looped, t->input))) t->safe = false;
    if (!writes_over(roots, t->input)) return;
    t->overwritten = true;
    if (reads(looped, t->input) || !reads_in_step(leaves, t->input, dims)) t->safe = false;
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

/* Sweeps that run before the tile kernel write no output, so they cannot matter. */
bool may_be_overwritten(const Placement *placement, const Tensor *input) {
    Timeline timeline = {input, .safe = true};
    pass_kernel(&timeline, placement->accesses, placement->accesses, (Nodes){0},
                placement->tile_dims);
    EACH (sweep, placement->sweeps)
        if (sweep->order > 0) pass_sweep(&timeline, placement, sweep);
    return timeline.safe;
}
