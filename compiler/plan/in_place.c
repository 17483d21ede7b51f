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

/* One walk over `dims`, of a tile or along a row. */
static void take_step(Timeline *t, Nodes roots, Nodes leaves, DimSet dims) {
    if (t->overwritten && reads(leaves, t->input)) t->safe = false;
    if (!writes_over(roots, t->input)) return;
    t->overwritten = true;
    if (!reads_in_place(leaves, t->input, dims & ~t->implied)) t->safe = false;
}

/* A row's threads meet between its passes, but those of two rows or tasks never do. */
static void visit_tasks(Timeline *t, RowTasks tasks) {
    const RowTask *writer = NULL;
    EACH (task, tasks)
        if (writes_over(task->roots, t->input)) writer = task;
    EACH (task, tasks) {
        EACH (pass, task->passes) {
            EACH (load, pass->reads)
                if (writer && load->tensor == t->input &&
                    (task != writer || (task->rows & ~load->dims)))
                    t->safe = false;
            take_step(t, pass->roots, pass->reads, task->rows | pass->dims);
        }
    }
}

/* Main loops roam beyond their own tile's elements. */
static void visit_gemm(Timeline *t, const Placement *placement, const Gemm *gemm) {
    take_step(t, gemm->accesses, gemm->accesses, gemm->dims);
    EACH (product, gemm->products)
        take_step(t, (Nodes){0}, placement->nodes[product->id].scale_loads, 0);
}

/* An index is read by whoever needs it, and a scattered store may write anywhere. */
static bool meets_an_index(const Placement *placement, const Tensor *input) {
    const Graph *graph = placement->graph;
    Nodes indexed = {0};
    EACH (node, graph->nodes) {
        if (!node->picks.indexed) continue;
        if (node->type == NODE_STORE && could_replace(node->tensor, input)) return true;
        PUSH(graph->arena, indexed, node);
    }
    return reads(with_hidden_reads(graph, indexed), input);
}

bool may_be_overwritten(const Placement *placement, const Tensor *input) {
    if (meets_an_index(placement, input)) return false;
    Timeline timeline = {input, implied_dims(placement->graph), .safe = true};
    EACH (launched, placement->kernels) {
        if (launched->gemm) visit_gemm(&timeline, placement, launched->gemm);
        visit_tasks(&timeline, launched->tasks);
    }
    return timeline.safe;
}
