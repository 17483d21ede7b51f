#include "plan/placement.h"

enum { BEFORE_TILES = -2 * MAX_NODES, AFTER_TILES = 1, OUTPUTS = 2 * MAX_NODES };

typedef struct {
    Arena *arena;
    Diags *diags;
    Placement *placement;
    bool *has_product; /* by Node.id, as are the rest */
    int *nesting;      /* of reductions, on the longest way down */
    bool *in_tile;     /* the epilogue needs its value */
} Placer;

static bool *flags_by_node(const Graph *graph) {
    return NEW(graph->arena, bool, (size_t)graph->nodes.count);
}

int *count_uses(const Placement *placement, Nodes roots) {
    const Graph *graph = placement->graph;
    int *uses = NEW(graph->arena, int, (size_t)graph->nodes.count);
    EACH (root, roots) uses[root->args[0]->id]++;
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

static void trace_products(Placer *p) {
    EACH (node, p->placement->graph->nodes) {
        NodePlace *place = &p->placement->nodes[node->id];
        place->needs_tile = p->has_product[node->id] = node->type == NODE_PRODUCT;
        for (int i = 0; i < node->arity; i++) {
            const int arg = node->args[i]->id;
            place->needs_tile |= p->placement->nodes[arg].needs_tile && node->type != NODE_REDUCE;
            p->has_product[node->id] |= p->has_product[arg];
            p->nesting[node->id] = max_int(p->nesting[node->id], p->nesting[arg]);
        }
        p->nesting[node->id] += node->type == NODE_REDUCE;
    }
}

/* An output of the tile's shape leaves with the tile, even if no product goes into it. */
static void adopt_matrix_outputs(Placer *p) {
    const Graph *graph = p->placement->graph;
    DimSet shape = 0;
    EACH (node, graph->nodes)
        if (p->placement->nodes[node->id].needs_tile) shape |= node->dims;
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && node->dims == shape && !p->nesting[node->id])
            p->placement->nodes[node->id].needs_tile = true;
}

/* ---- Accumulators ---- */

/* A sum absorbs its operands if they are products, or such sums, and nothing else needs them. */
static void find_accumulators(Placer *p) {
    const Graph *graph = p->placement->graph;
    int *uses = NEW(p->arena, int, (size_t)graph->nodes.count);
    Nodes *terms = NEW(p->arena, Nodes, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        for (int i = 0; i < node->arity; i++) uses[node->args[i]->id]++;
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
    EACH (node, graph->nodes) {
        if (!terms[node->id].count) continue;
        p->placement->nodes[node->id].accumulated = true;
        PUSH(p->arena, p->placement->accumulators,
             MAKE(p->arena, Accumulator, node, terms[node->id]));
    }
}

/* ---- Sweeps ---- */

static const Temporary *add_temporary(Placer *p, const Node *reduction, bool partial) {
    PUSH(p->arena, p->placement->temporaries, MAKE(p->arena, Temporary, reduction, partial));
    return LAST(p->placement->temporaries);
}

/* Outputs come last, so that one which works in place is written once nothing needs the input. */
static Sweep *sweep_for(Placer *p, const Node *root) {
    const int order =
        root->type == NODE_STORE
            ? OUTPUTS
            : (p->has_product[root->id] ? AFTER_TILES : BEFORE_TILES) + p->nesting[root->id];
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

static void keep_results(Placer *p, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (!place->results) place->results = add_temporary(p, reduction, false);
}

/* The sweep runs the reduction's loop: over the tile kernel's parts, or over the values themselves.
 * Loops do not nest, so a reduction among those values is finished by an earlier sweep. */
static void compute_in_sweep(Placer *p, Sweep *sweep, const Node *reduction) {
    NodePlace *place = &p->placement->nodes[reduction->id];
    if (contains_node(sweep->reductions, reduction)) return;
    PUSH(p->arena, sweep->reductions, reduction);
    if (p->placement->nodes[reduction->args[0]->id].needs_tile) {
        if (!place->partials) place->partials = add_temporary(p, reduction, true);
        p->in_tile[reduction->args[0]->id] = true;
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, reduction));
    EACH (leaf, leaves)
        if (leaf->type == NODE_REDUCE) keep_results(p, leaf);
}

static void place_in_sweep(Placer *p, const Node *root) {
    Sweep *sweep = sweep_for(p, root);
    PUSH(p->arena, sweep->roots, root);
    if (root->type == NODE_REDUCE) {
        compute_in_sweep(p, sweep, root);
        return;
    }
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, root));
    EACH (leaf, leaves) {
        if (leaf->type == NODE_REDUCE && leaf->dims == root->dims)
            compute_in_sweep(p, sweep, leaf);
        else if (leaf->type == NODE_REDUCE)
            keep_results(p, leaf);
    }
}

/* ---- The tile ---- */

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

/* Users come after what they use, so a backward walk knows every need of a node when it gets there.
 */
static void place_node(Placer *p, const Node *node) {
    NodePlace *place = &p->placement->nodes[node->id];
    const bool is_reduction = node->type == NODE_REDUCE;
    p->in_tile[node->id] |= node->type == NODE_STORE && place->needs_tile;
    if (is_reduction && p->in_tile[node->id]) {
        place->local = p->has_product[node->id];
        if (!place->local) keep_results(p, node);
        if (place->local && !fits_one_tile(p->placement->graph, node)) report_unseen_row(p, node);
    }
    if (place->results || (node->type == NODE_STORE && !place->needs_tile)) place_in_sweep(p, node);
    if (p->in_tile[node->id] && (place->local || !is_leaf(p->placement, node)))
        for (int i = 0; i < node->arity; i++) p->in_tile[node->args[i]->id] = true;
}

static bool is_tile_root(const Placer *p, const Node *node) {
    const NodePlace *place = &p->placement->nodes[node->id];
    return place->local || place->partials || (node->type == NODE_STORE && place->needs_tile);
}

/* A local reduction is computed as early as it can be, and all else in the last pass. */
static void form_passes(Placer *p) {
    Placement *placement = p->placement;
    int *ready = NEW(p->arena, int, (size_t)placement->graph->nodes.count), last = 0;
    EACH (node, placement->graph->nodes) {
        for (int i = 0; i < node->arity; i++)
            ready[node->id] = max_int(ready[node->id], ready[node->args[i]->id]);
        if (placement->nodes[node->id].local) last = max_int(last, ++ready[node->id]);
    }
    for (int i = 0; i <= last; i++) PUSH(p->arena, placement->passes, NEW(p->arena, TilePass, 1));
    EACH (node, placement->graph->nodes) {
        const NodePlace *place = &placement->nodes[node->id];
        if (p->in_tile[node->id] && (node->tensor || (node->type == NODE_REDUCE && !place->local)))
            PUSH(p->arena, placement->accesses, node);
        if (!is_tile_root(p, node)) continue;
        PUSH(p->arena, placement->passes.items[place->local ? ready[node->id] - 1 : last]->roots,
             node);
        placement->tile_dims |= node->args[0]->dims;
    }
    EACH (pass, placement->passes) pass->leaves = leaves_under(placement, pass->roots);
}

/* Tiles are laid over all the names at once, so a result that lacked one would be written twice. */
static void check_roots_agree(const Placer *p) {
    const Placement *placement = p->placement;
    EACH (pass, placement->passes) {
        EACH (root, pass->roots) {
            const DimSet lacking = placement->tile_dims & ~root->args[0]->dims;
            if (!lacking || placement->nodes[root->id].local) continue;
            Diag *diag =
                diag_unsupported(p->diags, root->span,
                                 "results of different shapes from the products of one kernel");
            diag_note(diag, NOWHERE,
                      "this one lacks %s, which another has: give it a kernel of its own",
                      dims_text(placement->graph, lacking));
        }
    }
}

const Placement *place_nodes(Diags *diags, const Graph *graph) {
    Arena *arena = graph->arena;
    const size_t count = (size_t)graph->nodes.count;
    const int earlier_errors = diags->errors;
    Placer p = {arena,
                diags,
                MAKE(arena, Placement, graph, NEW(arena, NodePlace, count)),
                flags_by_node(graph),
                NEW(arena, int, count),
                flags_by_node(graph)};
    trace_products(&p);
    adopt_matrix_outputs(&p);
    find_accumulators(&p);
    for (int id = graph->nodes.count - 1; id >= 0; id--) place_node(&p, graph->nodes.items[id]);
    form_passes(&p);
    if (diags->errors == earlier_errors) check_roots_agree(&p);
    return diags->errors == earlier_errors ? p.placement : NULL;
}
