/* Which inputs an output may overwrite. */
#include "plan/placement.h"

static bool reads(Nodes leaves, const Tensor *input) {
    EACH (leaf, leaves)
        if (leaf->tensor == input) return true;
    return false;
}

static bool could_replace(const Tensor *output, const Tensor *input) {
    return output->use == EVT_OUTPUT && input->use == EVT_INPUT && !input->by_value &&
           tensor_dims(output) == tensor_dims(input) &&
           dtype_bytes(output->dtype) == dtype_bytes(input->dtype);
}

/* Whether the kernel with these roots writes an output that could lie where the input does. */
static bool writes_over(Nodes roots, const Tensor *input) {
    EACH (root, roots)
        if (root->type == NODE_STORE && could_replace(root->tensor, input)) return true;
    return false;
}

/* Whether each element of the input is read only by the thread, or warp, that writes its place. */
static bool reads_in_place(Nodes leaves, const Tensor *input, DimSet dims) {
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
    if (reads(looped, t->input) || !reads_in_place(leaves, t->input, dims & ~t->implied))
        t->safe = false;
}

static Nodes stores_of(const Placement *placement, const FinishingKernel *finishing) {
    Nodes stores = {0};
    EACH (root, finishing->roots)
        if (root->type == NODE_STORE) PUSH(placement->graph->arena, stores, root);
    return stores;
}

static Nodes looped_leaves(const Placement *placement, const FinishingKernel *finishing) {
    Nodes loops = {0};
    EACH (reduction, finishing->reductions)
        if (!placement->nodes[reduction->id].partials)
            PUSH(placement->graph->arena, loops, reduction);
    return leaves_under(placement, loops);
}

static void visit_finishing(Timeline *t, const Placement *placement,
                            const FinishingKernel *finishing) {
    const Nodes stores = stores_of(placement, finishing);
    pass_kernel(t, stores, leaves_under(placement, stores), looped_leaves(placement, finishing),
                finishing->dims);
}

static void visit_gemm(Timeline *t, const Placement *placement, const Gemm *gemm) {
    Nodes scales = {0};
    EACH (product, gemm->products)
        EACH (load, placement->nodes[product->id].scale_loads)
            PUSH(placement->graph->arena, scales, load);
    pass_kernel(t, gemm->accesses, gemm->accesses, scales, gemm->dims);
}

bool may_be_overwritten(const Placement *placement, const Tensor *input) {
    Timeline timeline = {input, implied_dims(placement->graph), .safe = true};
    EACH (launched, placement->kernels) {
        if (launched->gemm)
            visit_gemm(&timeline, placement, launched->gemm);
        else
            visit_finishing(&timeline, placement, launched->finishing);
    }
    return timeline.safe;
}

/* ---- Ordering the finishing kernels, so that as many inputs as possible may be ---- */

/* Where products go through the workspace, a loop reads what a tile would have read long before. */
bool must_precede_outputs(const Placement *placement, const Node *reduction) {
    const Graph *graph = placement->graph;
    if ((graph->schedule.split.value < 2 && !graph->schedule.unfused) || !reduction->has_product ||
        reduction->args[0]->needs_tile)
        return false;
    const Nodes leaves = leaves_under(placement, just_node(graph->arena, reduction));
    EACH (leaf, leaves)
        EACH (tensor, graph->tensors)
            if (leaf->tensor && could_replace(tensor, leaf->tensor)) return true;
    return false;
}

typedef struct {
    FinishingKernel *finishing;
    bool reads[MAX_TENSORS], overwrites[MAX_TENSORS]; /* by Tensor.index */
} Footprint;

static Footprint footprint_of(const Placement *placement, FinishingKernel *finishing) {
    const Nodes leaves = leaves_under(placement, finishing->roots),
                looped = looped_leaves(placement, finishing);
    Footprint footprint = {finishing};
    EACH (tensor, placement->graph->tensors) {
        footprint.reads[tensor->index] = reads(leaves, tensor) || reads(looped, tensor);
        footprint.overwrites[tensor->index] = writes_over(finishing->roots, tensor);
    }
    return footprint;
}

static bool spoils_another(const Footprint *waiting, int count, int at) {
    for (int other = 0; other < count; other++)
        for (int i = 0; i < MAX_TENSORS && other != at; i++)
            if (waiting[at].overwrites[i] && waiting[other].reads[i]) return true;
    return false;
}

/* The finishing kernels that write outputs come last, and do not depend on each other. */
void order_outputs(Placement *placement) {
    Footprint *waiting =
        NEW(placement->graph->arena, Footprint, (size_t)placement->finishing_kernels.count);
    int count = 0;
    EACH (finishing, placement->finishing_kernels)
        if (finishing->roots.items[0]->type == NODE_STORE)
            waiting[count++] = footprint_of(placement, finishing);
    while (count) {
        int at = 0;
        while (at < count && spoils_another(waiting, count, at)) at++;
        at %= count;
        placement->finishing_kernels.items[placement->finishing_kernels.count - count] =
            waiting[at].finishing;
        memmove(&waiting[at], &waiting[at + 1], (size_t)(--count - at) * sizeof *waiting);
    }
}
