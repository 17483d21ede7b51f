#include "plan/placement.h"
#include <limits.h>

/* Kernels run in levels: the GEMM kernels first, and then the finishing kernels for their
 * reductions, the most deeply nested last. Reductions of inputs alone make up level -1. */
enum { LEVEL_LENGTH = 2 * MAX_NODES };

typedef struct {
    Arena *arena;
    Diags *diags;
    Placement *placement;
    int *levels;   /* by Node.id: the last level that it depends on */
    bool **needed; /* for each GEMM kernel, by Node.id: its epilogue needs the value */
} Placer;

int *count_uses(const Placement *placement, Nodes roots) {
    const Graph *graph = placement->graph;
    int *uses = NEW(graph->arena, int, (size_t)graph->nodes.count);
    EACH (root, roots) uses[root_value(root)->id]++;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (!uses[id] || is_leaf(placement, node)) continue;
        for (int i = 0; i < node->arity; i++) uses[node->args[i]->id]++;
    }
    return uses;
}

Nodes leaves_under(const Placement *placement, Nodes roots) {
    const int *uses = count_uses(placement, roots);
    Nodes leaves = {0};
    EACH (node, placement->graph->nodes)
        if (uses[node->id] && is_leaf(placement, node)) PUSH(placement->graph->arena, leaves, node);
    return leaves;
}

/* ---- What no tile can finish ---- */

static const Temporary *add_temporary(Placer *p, const Node *reduction, bool partial) {
    Temporary *temporary =
        MAKE(p->arena, Temporary, reduction, partial, p->placement->temporaries.count);
    PUSH(p->arena, p->placement->temporaries, temporary);
    return temporary;
}

/* Outputs come last, so that one which works in place is written once nothing needs the input. */
static FinishingKernel *finishing_kernel_for(Placer *p, const Node *root) {
    const int order =
        root->type == NODE_STORE ? INT_MAX : p->levels[root->id] * LEVEL_LENGTH + root->nesting;
    Placement *placement = p->placement;
    int at = 0;
    for (; at < placement->finishing_kernels.count &&
           placement->finishing_kernels.items[at]->order <= order;
         at++) {
        FinishingKernel *finishing = placement->finishing_kernels.items[at];
        if (finishing->order == order && finishing->dims == root->dims) return finishing;
    }
    PUSH(p->arena, placement->finishing_kernels, NULL);
    FinishingKernel **slot = &placement->finishing_kernels.items[at];
    memmove(slot + 1, slot, (size_t)(placement->finishing_kernels.count - 1 - at) * sizeof *slot);
    return *slot = MAKE(p->arena, FinishingKernel, .dims = root->dims, .order = order);
}

static void keep_results(Placer *p, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (!place->results) place->results = add_temporary(p, reduction, false);
}

/* The finishing kernel runs the reduction's loop: over the GEMM kernel's parts, or over the values
 * themselves. Loops do not nest, so a reduction among those values is left to an earlier finishing
 * kernel. */
static void compute_in_finishing(Placer *p, FinishingKernel *finishing, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (contains_node(finishing->reductions, reduction)) return;
    PUSH(p->arena, finishing->reductions, reduction);
    if (reduction->args[0]->needs_tile) {
        if (!place->partials) place->partials = add_temporary(p, reduction, true);
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, reduction));
    EACH (leaf, leaves)
        if (leaf->type == NODE_REDUCE) keep_results(p, leaf);
}

static void place_in_finishing(Placer *p, const Node *root) {
    FinishingKernel *finishing = finishing_kernel_for(p, root);
    PUSH(p->arena, finishing->roots, root);
    if (root->type == NODE_REDUCE) {
        compute_in_finishing(p, finishing, root);
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, root));
    EACH (leaf, leaves) {
        if (leaf->type == NODE_REDUCE && leaf->dims == root->dims &&
            !must_precede_outputs(p->placement, leaf))
            compute_in_finishing(p, finishing, leaf);
        else if (leaf->type == NODE_REDUCE)
            keep_results(p, leaf);
    }
}

/* Outputs are placed before it is known which results are kept. Those need only be read. */
static void finish_reductions_once(Placer *p) {
    EACH (finishing, p->placement->finishing_kernels) {
        Nodes needed = {0};
        EACH (reduction, finishing->reductions)
            if (!p->placement->nodes[reduction->id].results ||
                contains_node(finishing->roots, reduction))
                PUSH(p->arena, needed, reduction);
        finishing->reductions = needed;
    }
}

/* ---- What depends on a product element by element ---- */

/* Whether a tile with these dimensions must work out the reduction itself. Any other reduction is
 * known before the tile needs it, from an earlier level. */
static bool is_local(const Placement *placement, const Node *node, DimSet dims) {
    return node->type == NODE_REDUCE && node->has_product &&
           (node->over & dims & ~implied_dims(placement->graph)) && !(node->args[0]->dims & ~dims);
}

static void need_operands(const Placement *placement, const Node *node, DimSet dims, bool *needed) {
    if (!is_local(placement, node, dims) && is_leaf(placement, node)) return;
    for (int i = 0; i < node->arity; i++) needed[node->args[i]->id] = true;
}

/* ---- Levels ---- */

static int first_possible_level(const Placer *p, const Node *value, bool *needed) {
    int level = 0;
    memset(needed, 0, (size_t)value->id);
    needed[value->id] = true;
    for (int id = value->id; id >= 0 && value->nesting; id--) {
        const Node *node = p->placement->graph->nodes.items[id];
        if (!needed[id]) continue;
        need_operands(p->placement, node, value->dims, needed);
        if (reads_cut(node) ||
            (node->type == NODE_REDUCE && !is_local(p->placement, node, value->dims)))
            level = max_int(level, p->levels[id] + 1);
    }
    return level;
}

static void find_levels(Placer *p) {
    const Graph *graph = p->placement->graph;
    bool *needed = NEW(p->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) {
        int *level = &p->levels[node->id];
        *level = -1;
        for (int i = 0; i < node->arity; i++)
            *level = max_int(*level, p->levels[node->args[i]->id]);
        if ((node->type == NODE_REDUCE || node->type == NODE_STORE) && node->args[0]->needs_tile)
            *level = first_possible_level(p, node->args[0], needed);
    }
}

/* ---- What each GEMM kernel needs ---- */

/* Products that are not fused share a launch only as far as a tile has room for them. */
static bool has_room(const Graph *graph, const Gemm *gemm) {
    enum { MAX_UNFUSED_PRODUCTS = 8 };
    return !graph->schedule.unfused || gemm->results.count < MAX_UNFUSED_PRODUCTS;
}

static int find_gemm(const Placement *placement, const Gemm *wanted) {
    for (int at = 0; at < placement->gemms.count; at++) {
        const Gemm *gemm = placement->gemms.items[at];
        if (gemm->dims == wanted->dims && gemm->order == wanted->order &&
            has_room(placement->graph, gemm))
            return at;
    }
    return placement->gemms.count;
}

static void place_in_gemm(Placer *p, const Node *root) {
    Placement *placement = p->placement;
    const Gemm wanted = {root->args[0]->dims, max_int(p->levels[root->id], 0) * LEVEL_LENGTH};
    const int at = find_gemm(placement, &wanted);
    if (at == MAX_GEMMS) {
        diag_error(
            p->diags, placement->graph->span,
            "the products of one kernel may take at most %d launches, and those of '%s' have "
            "too many shapes for that",
            MAX_GEMMS, placement->graph->name);
        return;
    }
    if (at == placement->gemms.count) {
        PUSH(p->arena, placement->gemms, arena_copy(p->arena, &wanted, sizeof wanted));
        p->needed[at] = NEW(p->arena, bool, (size_t)placement->graph->nodes.count);
    }
    PUSH(p->arena, placement->gemms.items[at]->results, root);
    p->needed[at][root->args[0]->id] = true;
}

static void report_unseen_row(const Placer *p, const Node *reduction) {
    const char *over = dims_text(p->placement->graph, reduction->over);
    Diag *diag = diag_error(
        p->diags, reduction->span,
        "this reduction is combined with the product again, but no tile sees all of %s", over);
    diag_note(diag, NOWHERE,
              "each tile is finished and stored before the others are known, so the result comes "
              "too late for it");
    diag_note(diag, NOWHERE,
              "store the reduced value as an output of its own, and apply it in the next kernel");
    diag_note(diag, NOWHERE,
              "a tile does see a dimension whose size is fixed at %d or less, as in D=128",
              MAX_LOCAL_REDUCTION);
}

static bool fits_one_tile(const Graph *graph, const Node *reduction) {
    int64_t elements = 1;
    EACH (dim, graph->dims) {
        if (!(reduction->over & dim_bit(dim))) continue;
        if (dim->fixed == SIZE_AT_RUN_TIME || (elements *= dim->fixed) > MAX_LOCAL_REDUCTION)
            return false;
    }
    return true;
}

static void pass_on_needs(Placer *p, const Node *node) {
    for (int i = 0; i < p->placement->gemms.count; i++) {
        const DimSet dims = p->placement->gemms.items[i]->dims;
        if (!p->needed[i][node->id]) continue;
        need_operands(p->placement, node, dims, p->needed[i]);
        if (node->type != NODE_REDUCE) continue;
        if (!is_local(p->placement, node, dims))
            keep_results(p, node);
        else if (!fits_one_tile(p->placement->graph, node))
            report_unseen_row(p, node);
    }
}

/* ---- What each GEMM kernel does ---- */

static void list_needs(const Placer *p, Gemm *gemm, const bool *needed) {
    EACH (node, p->placement->graph->nodes) {
        const Accumulator *accumulator = p->placement->nodes[node->id].accumulator;
        if (node->type == NODE_STORE ? !contains_node(gemm->results, node) : !needed[node->id])
            continue;
        if (is_local(p->placement, node, gemm->dims))
            PUSH(p->arena, gemm->locals, node);
        else if (node->tensor || node->type == NODE_REDUCE)
            PUSH(p->arena, gemm->accesses, node);
        if (!accumulator) continue;
        PUSH(p->arena, gemm->accumulators, accumulator);
        EACH (term, accumulator->terms) PUSH(p->arena, gemm->products, term);
    }
}

/* A local reduction is computed as early as it can be, and all else in the last pass. */
static void form_passes(const Placer *p, Gemm *gemm) {
    const Graph *graph = p->placement->graph;
    int *ready = NEW(p->arena, int, (size_t)graph->nodes.count), last = 0;
    EACH (node, graph->nodes) {
        const bool local = contains_node(gemm->locals, node);
        for (int i = 0; i < node->arity && (local || node->type != NODE_REDUCE); i++)
            ready[node->id] = max_int(ready[node->id], ready[node->args[i]->id]);
        if (local) last = max_int(last, ++ready[node->id]);
    }
    for (int i = 0; i <= last; i++) PUSH(p->arena, gemm->passes, NEW(p->arena, TilePass, 1));
    EACH (node, graph->nodes) {
        if (contains_node(gemm->locals, node))
            PUSH(p->arena, gemm->passes.items[ready[node->id] - 1]->roots, node);
        else if (contains_node(gemm->results, node))
            PUSH(p->arena, LAST(gemm->passes)->roots, node);
    }
    EACH (pass, gemm->passes) pass->leaves = leaves_under(p->placement, pass->roots);
}

/* The walk found the last statement's GEMM kernel first, so equals are turned round. */
static void sort_gemms(Placement *placement) {
    Gemm **gemms = placement->gemms.items;
    for (int i = 1; i < placement->gemms.count; i++) {
        Gemm *moving = gemms[i];
        int at = i;
        for (; at > 0 && gemms[at - 1]->order >= moving->order; at--) gemms[at] = gemms[at - 1];
        gemms[at] = moving;
    }
}

static void complete_gemms(Placer *p) {
    for (int i = 0; i < p->placement->gemms.count; i++) {
        list_needs(p, p->placement->gemms.items[i], p->needed[i]);
        form_passes(p, p->placement->gemms.items[i]);
    }
    sort_gemms(p->placement);
}

/* ---- The whole ---- */

static void find_scale_loads(Placer *p, const Node *product) {
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, product));
    EACH (leaf, leaves)
        if (leaf->tensor) PUSH(p->arena, p->placement->nodes[product->id].scale_loads, leaf);
}

/* A sum absorbs its operands if they are products, or such sums, and nothing else needs them. */
static void find_accumulators(Placer *p) {
    const Graph *graph = p->placement->graph;
    const int *uses = count_users(graph->arena, graph);
    Nodes *terms = NEW(p->arena, Nodes, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) {
        if (node->type == NODE_PRODUCT) terms[node->id] = just_node(p->arena, node);
        if (node->type != NODE_COMPUTE || node->op != OP_ADD) continue;
        const int left = node->args[0]->id, right = node->args[1]->id;
        if (!terms[left].count || !terms[right].count || uses[left] > 1 || uses[right] > 1)
            continue;
        terms[node->id] = terms[left];
        EACH (term, terms[right]) PUSH(p->arena, terms[node->id], term);
        terms[left] = terms[right] = (Nodes){0};
    }
    EACH (node, graph->nodes)
        if (terms[node->id].count)
            p->placement->nodes[node->id].accumulator =
                MAKE(p->arena, Accumulator, node, terms[node->id]);
}

static bool is_plain_output(const Node *node) {
    return node->type == NODE_STORE && !node->has_product && !node->nesting;
}

/* Users come after what they use, so a backward walk knows every need of a node when it gets
 * there. */
static void place_node(Placer *p, const Node *node) {
    const NodePlace *place = &p->placement->nodes[node->id];
    const bool is_store = node->type == NODE_STORE;
    pass_on_needs(p, node);
    if (reads_cut(node)) keep_results(p, node->args[0]);
    if (is_scaled_product(node)) find_scale_loads(p, node);
    if (is_store ? !node->needs_tile && !is_plain_output(node) : place->results != NULL)
        place_in_finishing(p, node);
    if (place->partials || (is_store && node->needs_tile)) place_in_gemm(p, node);
}

/* An output of a tile's shape leaves with the tile, even if no product goes into it, unless the
 * tile has no room for its own. */
static void place_plain_output(Placer *p, const Node *store) {
    bool has_gemm = false;
    EACH (gemm, p->placement->gemms) has_gemm |= gemm->dims == store->dims && gemm->order == 0;
    (has_gemm && !p->placement->graph->schedule.unfused ? place_in_gemm
                                                        : place_in_finishing)(p, store);
}

static void list_kernels(Placement *placement) {
    Arena *arena = placement->graph->arena;
    int next = 0;
    EACH (gemm, placement->gemms) {
        while (next < placement->finishing_kernels.count &&
               placement->finishing_kernels.items[next]->order < gemm->order)
            PUSH(arena, placement->kernels,
                 MAKE(arena, Kernel, .finishing = placement->finishing_kernels.items[next++]));
        PUSH(arena, placement->kernels, MAKE(arena, Kernel, .gemm = gemm));
    }
    while (next < placement->finishing_kernels.count)
        PUSH(arena, placement->kernels,
             MAKE(arena, Kernel, .finishing = placement->finishing_kernels.items[next++]));
}

const Placement *place_nodes(Diags *diags, const Graph *graph) {
    Arena *arena = graph->arena;
    const size_t count = (size_t)graph->nodes.count;
    const int earlier_errors = diags->errors;
    Placer p = {arena, diags, MAKE(arena, Placement, graph, NEW(arena, NodePlace, count)),
                NEW(arena, int, count), .needed = NEW(arena, bool *, MAX_GEMMS)};
    find_accumulators(&p);
    find_levels(&p);
    for (int id = graph->nodes.count - 1; id >= 0; id--) place_node(&p, graph->nodes.items[id]);
    if (diags->errors > earlier_errors) return NULL;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (is_plain_output(node)) place_plain_output(&p, node);
        pass_on_needs(&p, node);
    }
    complete_gemms(&p);
    finish_reductions_once(&p);
    order_outputs(p.placement);
    list_kernels(p.placement);
    return p.placement;
}
