/* `invariant(M)`: all variants that the size of M chooses among must add in the same order. */
#include "plan/planner.h"

static bool is_order_free(const Node *reduction) {
    return reduction->kind != KIND_FLOAT || reduction->reduction == REDUCE_MAX ||
           reduction->reduction == REDUCE_MIN;
}

bool has_invariant_sums(const Graph *graph) {
    EACH (node, graph->nodes)
        if (node->type == NODE_REDUCE && node->args[0]->needs_tile && !is_order_free(node) &&
            (graph->invariant & ~node->over))
            return true;
    return false;
}

/* The tensor cores add slice after slice, whatever the tile. Partial sums end with a K block. */
static bool loops_add_alike(const MainLoop *a, const MainLoop *b) {
    return a->over == b->over && count_parts(a) == count_parts(b) &&
           count_promoted(a) == count_promoted(b) && a->inner.count == b->inner.count &&
           (a->tile == b->tile || (!a->split && !count_promoted(a) && !a->inner.count));
}

bool plans_add_alike(const Plan *a, const Plan *b) {
    if (a->target != b->target || a->loops.count != b->loops.count) return false;
    for (int i = 0; i < a->loops.count; i++)
        if (!loops_add_alike(a->loops.items[i], b->loops.items[i])) return false;
    const Nodes ours = a->gemm->products, theirs = b->gemm->products;
    for (int i = 0; i < min_int(ours.count, theirs.count); i++)
        if (!factor_of(a, ours.items[i]) != !factor_of(b, theirs.items[i])) return false;
    return !has_invariant_sums(a->graph);
}

static bool variants_add_alike(const Variant *a, const Variant *b) {
    if (a->plans.count != b->plans.count || a->graph->nodes.count != b->graph->nodes.count)
        return false;
    for (int i = 0; i < a->plans.count; i++)
        if (!plans_add_alike(a->plans.items[i], b->plans.items[i])) return false;
    return true;
}

static DimSet sizes_in(const Node *node) {
    DimSet dims = node->type == NODE_SIZE ? dim_bit(node->dim) : 0;
    for (int i = 0; i < node->arity; i++) dims |= sizes_in(node->args[i]);
    return dims;
}

bool check_invariance(Diags *diags, Variants variants) {
    for (int i = 0; i < variants.count; i++) {
        const Graph *graph = variants.items[i]->graph;
        const Node *when = graph->schedule.written ? graph->schedule.when : NULL;
        const DimSet dims = when ? sizes_in(when) & graph->invariant : 0;
        for (int later = i + 1; dims && later < variants.count; later++) {
            if (variants_add_alike(variants.items[i], variants.items[later])) continue;
            Diag *diag = diag_error(diags, when->span,
                                    "this schedule depends on the invariant %s, and may add up in "
                                    "another order than that of other sizes",
                                    dims_text(graph, dims));
            diag_note(diag, NOWHERE, "write one schedule for all sizes of %s, or none",
                      dims_text(graph, dims));
            return false;
        }
    }
    return true;
}
