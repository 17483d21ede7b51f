/* Places what depends on a product element by element. */
#include "plan/placer.h"

/* Whether a tile with these names must work out the reduction itself. Any other reduction is known
 * before the tile needs it, from an earlier round. */
static bool is_local(const Placement *placement, const Node *node, DimSet dims) {
    return node->type == NODE_REDUCE && node->has_product &&
           (node->over & dims & ~implied_dims(placement->graph)) && !(node->args[0]->dims & ~dims);
}

static void need_operands(const Placement *placement, const Node *node, DimSet dims, bool *needed) {
    if (!is_local(placement, node, dims) && is_leaf(placement, node)) return;
    for (int i = 0; i < node->arity; i++) needed[node->args[i]->id] = true;
}

/* ---- Rounds ---- */

static int first_possible_round(const Placer *p, const Node *value, bool *needed) {
    int round = 0;
    memset(needed, 0, (size_t)value->id);
    needed[value->id] = true;
    for (int id = value->id; id >= 0 && value->nesting; id--) {
        const Node *node = p->placement->graph->nodes.items[id];
        if (!needed[id]) continue;
        need_operands(p->placement, node, value->dims, needed);
        if (reads_cut(node) ||
            (node->type == NODE_REDUCE && !is_local(p->placement, node, value->dims)))
            round = max_int(round, p->rounds[id] + 1);
    }
    return round;
}

void find_rounds(Placer *p) {
    const Graph *graph = p->placement->graph;
    bool *needed = NEW(p->arena, bool, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) {
        int *round = &p->rounds[node->id];
        *round = -1;
        for (int i = 0; i < node->arity; i++)
            *round = max_int(*round, p->rounds[node->args[i]->id]);
        if ((node->type == NODE_REDUCE || node->type == NODE_STORE) && node->args[0]->needs_tile)
            *round = first_possible_round(p, node->args[0], needed);
    }
}

/* ---- What each tiling needs ---- */

/* Products that are not fused share a launch only as far as a tile has room for them. */
static bool has_room(const Graph *graph, const Tiling *tiling) {
    enum { MAX_UNFUSED_PRODUCTS = 8 };
    return !graph->schedule.unfused || tiling->results.count < MAX_UNFUSED_PRODUCTS;
}

static int find_tiling(const Placement *placement, const Tiling *wanted) {
    for (int at = 0; at < placement->tilings.count; at++) {
        const Tiling *tiling = placement->tilings.items[at];
        if (tiling->dims == wanted->dims && tiling->order == wanted->order &&
            has_room(placement->graph, tiling))
            return at;
    }
    return placement->tilings.count;
}

void place_in_tiling(Placer *p, const Node *root) {
    Placement *placement = p->placement;
    const Tiling wanted = {root->args[0]->dims, max_int(p->rounds[root->id], 0) * ROUND_LENGTH};
    const int at = find_tiling(placement, &wanted);
    if (at == MAX_TILINGS) {
        diag_error(
            p->diags, placement->graph->span,
            "the products of one kernel may take at most %d launches, and those of '%s' have "
            "too many shapes for that",
            MAX_TILINGS, placement->graph->name);
        return;
    }
    if (at == placement->tilings.count) {
        PUSH(p->arena, placement->tilings, arena_copy(p->arena, &wanted, sizeof wanted));
        p->needed[at] = NEW(p->arena, bool, (size_t)placement->graph->nodes.count);
    }
    PUSH(p->arena, placement->tilings.items[at]->results, root);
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

void pass_on_needs(Placer *p, const Node *node) {
    for (int i = 0; i < p->placement->tilings.count; i++) {
        const DimSet dims = p->placement->tilings.items[i]->dims;
        if (!p->needed[i][node->id]) continue;
        need_operands(p->placement, node, dims, p->needed[i]);
        if (node->type != NODE_REDUCE) continue;
        if (!is_local(p->placement, node, dims))
            keep_results(p, node);
        else if (!fits_one_tile(p->placement->graph, node))
            report_unseen_row(p, node);
    }
}

/* ---- What each tiling does ---- */

static void list_needs(const Placer *p, Tiling *tiling, const bool *needed) {
    EACH (node, p->placement->graph->nodes) {
        const Accumulator *accumulator = p->placement->nodes[node->id].accumulator;
        if (node->type == NODE_STORE ? !contains_node(tiling->results, node) : !needed[node->id])
            continue;
        if (is_local(p->placement, node, tiling->dims))
            PUSH(p->arena, tiling->locals, node);
        else if (node->tensor || node->type == NODE_REDUCE)
            PUSH(p->arena, tiling->accesses, node);
        if (!accumulator) continue;
        PUSH(p->arena, tiling->accumulators, accumulator);
        EACH (term, accumulator->terms) PUSH(p->arena, tiling->products, term);
    }
}

/* A local reduction is computed as early as it can be, and all else in the last pass. */
static void form_passes(const Placer *p, Tiling *tiling) {
    const Graph *graph = p->placement->graph;
    int *ready = NEW(p->arena, int, (size_t)graph->nodes.count), last = 0;
    EACH (node, graph->nodes) {
        const bool local = contains_node(tiling->locals, node);
        for (int i = 0; i < node->arity && (local || node->type != NODE_REDUCE); i++)
            ready[node->id] = max_int(ready[node->id], ready[node->args[i]->id]);
        if (local) last = max_int(last, ++ready[node->id]);
    }
    for (int i = 0; i <= last; i++) PUSH(p->arena, tiling->passes, NEW(p->arena, TilePass, 1));
    EACH (node, graph->nodes) {
        if (contains_node(tiling->locals, node))
            PUSH(p->arena, tiling->passes.items[ready[node->id] - 1]->roots, node);
        else if (contains_node(tiling->results, node))
            PUSH(p->arena, LAST(tiling->passes)->roots, node);
    }
    EACH (pass, tiling->passes) pass->leaves = leaves_under(p->placement, pass->roots);
}

/* The walk found the last statement's tiling first, so equals are turned round. */
static void sort_tilings(Placement *placement) {
    Tiling **tilings = placement->tilings.items;
    for (int i = 1; i < placement->tilings.count; i++) {
        Tiling *moving = tilings[i];
        int at = i;
        for (; at > 0 && tilings[at - 1]->order >= moving->order; at--)
            tilings[at] = tilings[at - 1];
        tilings[at] = moving;
    }
}

void complete_tilings(Placer *p) {
    for (int i = 0; i < p->placement->tilings.count; i++) {
        list_needs(p, p->placement->tilings.items[i], p->needed[i]);
        form_passes(p, p->placement->tilings.items[i]);
    }
    sort_tilings(p->placement);
}
