/* Places what no tile can finish. */
#include "plan/placer.h"

#include <limits.h>

static const Temporary *add_temporary(Placer *p, const Node *reduction, bool partial) {
    Temporary *temporary =
        MAKE(p->arena, Temporary, reduction, partial, p->placement->temporaries.count);
    PUSH(p->arena, p->placement->temporaries, temporary);
    return temporary;
}

/* Outputs come last, so that one which works in place is written once nothing needs the input. */
static Sweep *sweep_for(Placer *p, const Node *root) {
    const int order =
        root->type == NODE_STORE ? INT_MAX : p->rounds[root->id] * ROUND_LENGTH + root->nesting;
    Placement *placement = p->placement;
    int at = 0;
    for (; at < placement->sweeps.count && placement->sweeps.items[at]->order <= order; at++) {
        Sweep *sweep = placement->sweeps.items[at];
        if (sweep->order == order && sweep->dims == root->dims) return sweep;
    }
    PUSH(p->arena, placement->sweeps, NULL);
    Sweep **slot = &placement->sweeps.items[at];
    memmove(slot + 1, slot, (size_t)(placement->sweeps.count - 1 - at) * sizeof *slot);
    return *slot = MAKE(p->arena, Sweep, .dims = root->dims, .order = order);
}

void keep_results(Placer *p, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (!place->results) place->results = add_temporary(p, reduction, false);
}

/* The sweep runs the reduction's loop: over the tile kernel's parts, or over the values themselves.
 * Loops do not nest, so a reduction among those values is finished by an earlier sweep. */
static void compute_in_sweep(Placer *p, Sweep *sweep, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (contains_node(sweep->reductions, reduction)) return;
    PUSH(p->arena, sweep->reductions, reduction);
    if (reduction->args[0]->needs_tile) {
        if (!place->partials) place->partials = add_temporary(p, reduction, true);
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, reduction));
    EACH (leaf, leaves)
        if (leaf->type == NODE_REDUCE) keep_results(p, leaf);
}

void place_in_sweep(Placer *p, const Node *root) {
    Sweep *sweep = sweep_for(p, root);
    PUSH(p->arena, sweep->roots, root);
    if (root->type == NODE_REDUCE) {
        compute_in_sweep(p, sweep, root);
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, root));
    EACH (leaf, leaves) {
        if (leaf->type == NODE_REDUCE && leaf->dims == root->dims &&
            !must_precede_outputs(p->placement, leaf))
            compute_in_sweep(p, sweep, leaf);
        else if (leaf->type == NODE_REDUCE)
            keep_results(p, leaf);
    }
}

/* Outputs are placed before it is known which results are kept. Those need only be read. */
void finish_reductions_once(Placer *p) {
    EACH (sweep, p->placement->sweeps) {
        Nodes needed = {0};
        EACH (reduction, sweep->reductions)
            if (!p->placement->nodes[reduction->id].results ||
                contains_node(sweep->roots, reduction))
                PUSH(p->arena, needed, reduction);
        sweep->reductions = needed;
    }
}
