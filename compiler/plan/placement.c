#include "plan/placement.h"

typedef struct {
    Arena *arena;
    Diags *diags;
    Placement *placement;
    bool **needed; /* for each GEMM kernel, by Node.id: its epilogue needs the value */
    int *due;      /* by Node.id: the last order that a root of a row task may have */
    int *cuts_due; /* the same, by Tensor.index */
} Placer;

/* Of a reduction that no task needs. */
enum { NOT_DUE = LAST_ORDER + 1 };

int *count_uses(const Placement *placement, Nodes roots) {
    return count_uses_above(placement, roots, NULL);
}

int *count_uses_above(const Placement *placement, Nodes roots, const bool *given) {
    const Graph *graph = placement->graph;
    int *uses = NEW(graph->arena, int, (size_t)graph->nodes.count);
    EACH (root, roots) uses[root_value(root)->id]++;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (!uses[id] || is_leaf(placement, node) || (given && given[id])) continue;
        for (int i = 0; i < node->arity; i++) uses[node->args[i]->id]++;
    }
    return uses;
}

Nodes leaves_under(const Placement *placement, Nodes roots) {
    return leaves_above(placement, roots, NULL);
}

Nodes leaves_above(const Placement *placement, Nodes roots, const bool *given) {
    const int *uses = count_uses_above(placement, roots, given);
    Nodes leaves = {0};
    EACH (node, placement->graph->nodes)
        if (uses[node->id] && is_leaf(placement, node)) PUSH(placement->graph->arena, leaves, node);
    return leaves;
}

const bool *find_varying(Arena *arena, const Placement *placement, DimSet dims) {
    bool *varies = NEW(arena, bool, (size_t)placement->graph->nodes.count);
    EACH (node, placement->graph->nodes) {
        if (is_leaf(placement, node))
            varies[node->id] =
                node->type == NODE_RUNNING || (node->type != NODE_CARRIED && (node->dims & dims));
        for (int i = 0; i < node->arity && !is_leaf(placement, node); i++)
            varies[node->id] |= varies[node->args[i]->id];
    }
    return varies;
}

Nodes needs_of(const Placement *placement, Nodes roots) {
    Nodes all = leaves_under(placement, roots);
    EACH (root, roots)
        if (root->type == NODE_STORE) PUSH(placement->graph->arena, all, root);
    return reads_for(placement->graph, all);
}

Nodes operands_of(const Placement *placement, const Node *product) {
    Arena *arena = placement->graph->arena;
    const Chain *chain = placement->nodes[product->id].chain;
    Nodes loads = chain ? (Nodes){0} : just_node(arena, product->args[0]);
    for (int i = 0; chain && i < 2 * chain->inner.count; i++)
        PUSH(arena, loads, chain->inner.items[i / 2]->args[i % 2]);
    PUSH(arena, loads, product->args[1]);
    return loads;
}

Nodes gemm_traffic(const Placement *placement, const Gemm *gemm) {
    Arena *arena = placement->graph->arena;
    Nodes all = {0};
    EACH (product, gemm->products) {
        const Nodes operands = operands_of(placement, product);
        EACH (operand, operands) PUSH(arena, all, operand);
        EACH (load, placement->nodes[product->id].scale_loads) PUSH(arena, all, load);
    }
    EACH (access, gemm->accesses) PUSH(arena, all, access);
    return all;
}

/* ---- What no tile can finish ---- */

static Temporary *add_temporary(const Placer *p, const Node *node, bool partial) {
    Temporaries *all = &p->placement->temporaries;
    Temporary *temporary = MAKE(p->arena, Temporary, node, partial, all->count);
    PUSH(p->arena, *all, temporary);
    return temporary;
}

static void set_due(const Placer *p, const Node *leaf, int order) {
    int *due = reads_cut(leaf) ? &p->cuts_due[leaf->tensor->index] : &p->due[leaf->id];
    *due = min_int(*due, order);
}

/* For the cuts among these, and those that say where their elements are. */
static void set_cuts_due(const Placer *p, Nodes accesses, int order) {
    const Nodes all = with_hidden_reads(p->placement->graph, accesses);
    EACH (access, all)
        if (reads_cut(access)) set_due(p, access, order);
}

/* What a root is made of is due a launch before it, unless one task can do both. */
static void place_in_rows(const Placer *p, const Node *root) {
    const Graph *graph = p->placement->graph;
    NodePlace *place = &p->placement->nodes[root->id];
    const bool is_split =
        root->type == NODE_REDUCE && needs_splitting(p->placement, root, root->over);
    if (is_split) place->partials = add_temporary(p, root, true);
    DimSet rows = 0;
    const bool shares = !is_split && find_rows(p->placement, root, &rows);
    const Nodes leaves = needs_of(p->placement, just_node(p->arena, root));
    EACH (leaf, leaves) {
        const bool joins = shares && leaf->type == NODE_REDUCE && real_dims(graph, leaf) == rows;
        set_due(p, leaf, p->due[root->id] - is_split - !joins);
    }
}

/* Reductions that any kernel but their own reads. */
static void keep_results(const Placer *p, Nodes reads) {
    EACH (node, reads) {
        NodePlace *place = &p->placement->nodes[node->id];
        if (node->type == NODE_REDUCE && !place->results)
            place->results = add_temporary(p, node, false);
    }
}

/* ---- What each GEMM kernel needs ---- */

/* Whether its tiles must work out the reduction themselves. Any other is known from an earlier
 * level. */
static bool is_local(const Placement *placement, const Node *node, const Gemm *gemm) {
    const Timing *timing = &placement->timings[node->id];
    return timing->is_local && timing->level * LEVEL_LENGTH == gemm->order &&
           timing->tile == gemm->dims;
}

/* Products that are not fused share a launch only as far as a tile has room for them. */
static bool has_room(const Graph *graph, const Gemm *gemm) {
    int bytes = 0;
    EACH (result, gemm->results) bytes += max_int(kind_bytes(result->args[0]->kind), 4);
    return !graph->schedule.unfused_bytes || bytes < graph->schedule.unfused_bytes;
}

static const Node *chain_behind(const Placement *placement, const Node *root) {
    const Node *product = placement->timings[root->args[0]->id].product;
    return product && is_chained_product(product) ? product : NULL;
}

/* Results of one shape may still have no two dimensions that both could be tiled along. */
static bool may_share_tiles(const Placement *placement, const Gemm *gemm, const Node *root) {
    EACH (result, gemm->results) {
        if (chain_behind(placement, result) != chain_behind(placement, root)) return false;
        if (!result->args[0]->needs_tile || !root->args[0]->needs_tile) continue;
        const Node *a = product_under(result->args[0]), *b = product_under(root->args[0]);
        bool agree = false;
        for (int side = 0; side < 2; side++)
            agree |= (own_dims(a, 0) & own_dims(b, side)) && (own_dims(a, 1) & own_dims(b, !side));
        if (!agree) return false;
    }
    return true;
}

static int find_gemm(const Placement *placement, const Gemm *wanted, const Node *root) {
    for (int at = 0; at < placement->gemms.count; at++) {
        const Gemm *gemm = placement->gemms.items[at];
        if (gemm->dims == wanted->dims && gemm->order == wanted->order &&
            has_room(placement->graph, gemm) && may_share_tiles(placement, gemm, root))
            return at;
    }
    return placement->gemms.count;
}

static const Gemm *place_in_gemm(const Placer *p, const Node *root, Gemm wanted) {
    Placement *placement = p->placement;
    const int at = find_gemm(placement, &wanted, root);
    if (at == MAX_GEMMS) {
        diag_error(
            p->diags, placement->graph->span,
            "the matmuls of one kernel may take at most %d launches, and those of '%s' need more",
            MAX_GEMMS, placement->graph->name);
        return NULL;
    }
    if (at == placement->gemms.count) {
        PUSH(p->arena, placement->gemms, arena_copy(p->arena, &wanted, sizeof wanted));
        p->needed[at] = NEW(p->arena, bool, (size_t)placement->graph->nodes.count);
    }
    PUSH(p->arena, placement->gemms.items[at]->results, root);
    p->needed[at][root->args[0]->id] = true;
    set_cuts_due(p, just_node(p->arena, root), wanted.order - 1);
    return placement->gemms.items[at];
}

static Gemm gemm_of(const Placement *placement, const Node *root) {
    const Timing *timing = &placement->timings[root->args[0]->id];
    return (Gemm){timing->tile, timing->level * LEVEL_LENGTH};
}

static void pass_on_needs(const Placer *p, const Node *node) {
    for (int i = 0; i < p->placement->gemms.count; i++) {
        const Gemm *gemm = p->placement->gemms.items[i];
        if (!p->needed[i][node->id]) continue;
        const Accumulator *accumulator = p->placement->nodes[node->id].accumulator;
        if (accumulator) {
            set_cuts_due(p, gemm_traffic(p->placement, &(Gemm){.products = accumulator->terms}),
                         gemm->order - 1);
        } else if (is_leaf(p->placement, node) && node->type != NODE_CARRIED &&
                   !is_local(p->placement, node, gemm)) {
            set_due(p, node, gemm->order - 1);
            set_cuts_due(p, just_node(p->arena, node), gemm->order - 1);
        } else {
            for (int arg = 0; arg < node->arity; arg++) p->needed[i][node->args[arg]->id] = true;
        }
    }
}

/* ---- What each GEMM kernel does ---- */

static void list_needs(const Placer *p, Gemm *gemm, const bool *needed) {
    EACH (node, p->placement->graph->nodes) {
        const Accumulator *accumulator = p->placement->nodes[node->id].accumulator;
        if (node->type == NODE_STORE ? !contains_node(gemm->results, node) : !needed[node->id])
            continue;
        if (is_local(p->placement, node, gemm))
            PUSH(p->arena, gemm->locals, node);
        else if (node->tensor || node->type == NODE_REDUCE)
            PUSH(p->arena, gemm->accesses, node);
        if (!accumulator) continue;
        if (is_chained_product(node)) gemm->chain = p->placement->nodes[node->id].chain;
        PUSH(p->arena, gemm->accumulators, accumulator);
        EACH (term, accumulator->terms) PUSH(p->arena, gemm->products, term);
    }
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
        form_tile_passes(p->placement, p->placement->gemms.items[i]);
    }
    sort_gemms(p->placement);
}

/* ---- The whole ---- */

static void find_scale_loads(Placer *p, const Node *product) {
    const Nodes leaves = leaves_under(p->placement, just_node(p->arena, product));
    EACH (leaf, leaves)
        if (leaf->tensor && !(is_decoded_product(product) && leaf == product->args[1]))
            PUSH(p->arena, p->placement->nodes[product->id].scale_loads, leaf);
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

/* Only inputs go into it. */
static bool is_plain_output(const Placer *p, const Node *node) {
    if (!writes_output(node) || node->has_reduction || node->needs_tile) return false;
    const Nodes leaves = needs_of(p->placement, just_node(p->arena, node));
    EACH (leaf, leaves)
        if (reads_cut(leaf)) return false;
    return true;
}

static void place_store(const Placer *p, const Node *store) {
    Placement *placement = p->placement;
    const Tensor *tensor = store->tensor;
    if (tensor->use == EVT_WORKSPACE && !placement->cuts[tensor->index])
        placement->cuts[tensor->index] = add_temporary(p, store, false);
    if (is_stored_by_tile(placement->graph, placement->timings, store)) {
        place_in_gemm(p, store, gemm_of(placement, store));
    } else if (!is_plain_output(p, store)) {
        p->due[store->id] = tensor->cut ? p->cuts_due[tensor->index] : LAST_ORDER;
        place_in_rows(p, store);
    }
}

/* Users come after what they use, so a backward walk knows every need of a node when it gets there.
 */
static void place_node(const Placer *p, const Node *node) {
    pass_on_needs(p, node);
    if (node->type == NODE_STORE) place_store(p, node);
    if (node->type != NODE_REDUCE || p->due[node->id] == NOT_DUE) return;
    if (node->args[0]->needs_tile) {
        Temporary *partials = p->placement->nodes[node->id].partials = add_temporary(p, node, true);
        partials->gemm = place_in_gemm(p, node, gemm_of(p->placement, node));
    } else {
        place_in_rows(p, node);
    }
}

/* One of the last tiles' shape leaves with them, unless they have no room for their own. */
static void place_plain_outputs(const Placer *p) {
    const Graph *graph = p->placement->graph;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        pass_on_needs(p, node);
        if (!is_plain_output(p, node)) continue;
        const Gemm last = {node->dims};
        if (!graph->schedule.unfused_bytes &&
            find_gemm(p->placement, &last, node) < p->placement->gemms.count)
            place_in_gemm(p, node, last);
        else
            p->due[id] = LAST_ORDER;
    }
}

static void complete_tasks(const Placer *p) {
    Placement *placement = p->placement;
    Nodes roots = {0};
    EACH (node, placement->graph->nodes)
        if ((node->type == NODE_STORE || node->type == NODE_REDUCE) && p->due[node->id] != NOT_DUE)
            PUSH(p->arena, roots, node);
    form_tasks(placement, roots, p->due);
    EACH (gemm, placement->gemms) keep_results(p, gemm->accesses);
    EACH (task, placement->tasks)
        EACH (pass, task->passes)
            if (!pass->combines) keep_results(p, pass->reads);
}

static int *not_due(Arena *arena, int count) {
    int *due = NEW(arena, int, (size_t)count);
    for (int i = 0; i < count; i++) due[i] = NOT_DUE;
    return due;
}

const Placement *place_nodes(Diags *diags, const Graph *graph) {
    Arena *arena = graph->arena;
    const int count = graph->nodes.count, earlier_errors = diags->errors;
    Placement *placement =
        MAKE(arena, Placement, graph, find_timings(graph), NEW(arena, NodePlace, (size_t)count),
             .cuts = NEW(arena, Temporary *, (size_t)count_tensors(graph)));
    Placer p = {arena,
                diags,
                placement,
                NEW(arena, bool *, MAX_GEMMS),
                not_due(arena, count),
                not_due(arena, count_tensors(graph))};
    find_accumulators(&p);
    EACH (node, graph->nodes) {
        NodePlace *place = &placement->nodes[node->id];
        if (is_scaled_product(node) || is_decoded_product(node)) find_scale_loads(&p, node);
        if (!is_chained_product(node)) continue;
        place->chain = chain_of(graph, node);
        place->scale_loads = place->chain->loads;
    }
    for (int id = count - 1; id >= 0 && diags->errors == earlier_errors; id--)
        place_node(&p, graph->nodes.items[id]);
    if (diags->errors > earlier_errors) return NULL;
    place_plain_outputs(&p);
    complete_gemms(&p);
    complete_tasks(&p);
    assign_slots(placement);
    return placement;
}
