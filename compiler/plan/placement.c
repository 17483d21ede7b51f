#include "plan/placer.h"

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

/* Users come after what they use, so a backward walk knows every need of a node when it gets there.
 */
static void place_node(Placer *p, const Node *node) {
    const NodePlace *place = &p->placement->nodes[node->id];
    const bool is_store = node->type == NODE_STORE;
    pass_on_needs(p, node);
    if (reads_cut(node)) keep_results(p, node->args[0]);
    if (is_scaled_product(node)) find_scale_loads(p, node);
    if (is_store ? !node->needs_tile && !is_plain_output(node) : place->results != NULL)
        place_in_sweep(p, node);
    if (place->partials || (is_store && node->needs_tile)) place_in_tiling(p, node);
}

/* An output of a tile's shape leaves with the tile, even if no product goes into it, unless the
 * tile has no room for its own. */
static void place_plain_output(Placer *p, const Node *store) {
    bool has_tiling = false;
    EACH (tiling, p->placement->tilings)
        has_tiling |= tiling->dims == store->dims && tiling->order == 0;
    (has_tiling && !p->placement->graph->schedule.unfused ? place_in_tiling
                                                          : place_in_sweep)(p, store);
}

static void list_steps(Placement *placement) {
    Arena *arena = placement->graph->arena;
    int next = 0;
    EACH (tiling, placement->tilings) {
        while (next < placement->sweeps.count &&
               placement->sweeps.items[next]->order < tiling->order)
            PUSH(arena, placement->steps,
                 MAKE(arena, Step, .sweep = placement->sweeps.items[next++]));
        PUSH(arena, placement->steps, MAKE(arena, Step, .tiling = tiling));
    }
    while (next < placement->sweeps.count)
        PUSH(arena, placement->steps, MAKE(arena, Step, .sweep = placement->sweeps.items[next++]));
}

const Placement *place_nodes(Diags *diags, const Graph *graph) {
    Arena *arena = graph->arena;
    const size_t count = (size_t)graph->nodes.count;
    const int earlier_errors = diags->errors;
    Placer p = {arena, diags, MAKE(arena, Placement, graph, NEW(arena, NodePlace, count)),
                NEW(arena, int, count)};
    find_accumulators(&p);
    find_rounds(&p);
    for (int id = graph->nodes.count - 1; id >= 0; id--) place_node(&p, graph->nodes.items[id]);
    if (diags->errors > earlier_errors) return NULL;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (is_plain_output(node)) place_plain_output(&p, node);
        pass_on_needs(&p, node);
    }
    complete_tilings(&p);
    finish_reductions_once(&p);
    order_outputs(p.placement);
    list_steps(p.placement);
    return p.placement;
}
