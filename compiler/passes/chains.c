/* Where a product's operand is computed from other products, and its own columns fit one tile, that
 * operand need never leave the registers. Such a product takes the place of the cut. */
#include "graph/chain.h"
#include "passes/online.h"

/* ---- Which products ---- */

static bool is_plain_16_bit(const Node *product) {
    return !is_chained_product(product) && product->arity == 2 && !product->over &&
           dtype_bits(multiplied_dtype(product, 0)) == 16;
}

static bool fits_a_tile(const Dim *dim) {
    return !dim->implied && dim->fixed >= 1 && dim->fixed <= MAX_CHAIN_WIDTH;
}

/* One operand has the tile's rows, and stays in shared memory. The other runs along the outer sum.
 */
static bool can_be_inner(const Node *inner, const Dim *along, DimSet rows) {
    const int keys = (inner->args[1]->dims & dim_bit(along)) != 0;
    const Node *resident = inner->args[!keys], *streamed = inner->args[keys];
    return is_plain_16_bit(inner) && fits_a_tile(inner->dim) && !resident->picks.indexed &&
           !(rows & ~own_dims(inner, !keys)) && (own_dims(inner, keys) & dim_bit(along)) &&
           !(index_dims(streamed) & dim_bit(along));
}

static bool leads_to_inner(const Node *node) {
    return is_arithmetic(node) || node->type == NODE_REDUCE;
}

static bool find_candidate(const Graph *graph, const Node *product, int side, Candidate *found) {
    const Node *load = product->args[side];
    if (product->type != NODE_PRODUCT || !is_plain_16_bit(product) || !reads_cut(load) ||
        load->tensor->cut != CUT_OPERAND || load->picks.dims || load->picks.indexed)
        return false;
    const Node *store = store_for(graph, load);
    const DimSet rows = own_dims(product, side), columns = product->args[!side]->dims & ~load->dims;
    if (!store || store->args[0]->dims != load->dims || dim_count(columns) != 1 ||
        columns != own_dims(product, !side) || !fits_a_tile(first_dim(graph, columns)))
        return false;
    *found = (Candidate){product, store, side, first_dim(graph, columns)};
    const Nodes under =
        nodes_under(graph->arena, graph, just_node(graph->arena, store->args[0]), leads_to_inner);
    EACH (node, under) {
        if (node->type != NODE_PRODUCT || !(node->dims & dim_bit(product->dim)) ||
            !(node->dims & rows))
            continue;
        if (!can_be_inner(node, product->dim, rows) || (node->dims & ~load->dims)) return false;
        PUSH(graph->arena, found->inner, node);
    }
    return found->inner.count;
}

bool may_chain(const Graph *graph) {
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && node->tensor->cut == CUT_OPERAND && node->needs_tile)
            return true;
    return false;
}

/* ---- Few rows: several tiles share each one's sum ---- */

enum {
    SMS = 132,
    TILE_ROWS = 128,
    FEW_TILES = SMS / 3,
    LEAST_SHARE = 256,        /* terms */
    SHORTEST_SHARED = 8 * 256 /* sum, for which a further launch pays */
};

static DimSet batch_of(const Node *product) {
    return shared_dims(product) & ~dim_bit(product->dim);
}

/* As many as one wave has room for. */
static const Formula *count_shares(Arena *arena, const Graph *graph, const Candidate *candidate) {
    const Node *product = candidate->product;
    const Formula *one = formula_number(arena, 1);
    const Formula *rows = formula_elements(arena, graph, own_dims(product, candidate->side));
    const Formula *tiles =
        formula_times(arena, formula_elements(arena, graph, batch_of(product)),
                      formula_parts(arena, rows, formula_number(arena, TILE_ROWS)));
    const Formula *fitting = formula_plus(
        arena,
        formula_parts(arena, formula_number(arena, SMS + 1), formula_larger(arena, one, tiles)),
        formula_number(arena, -1));
    const Formula *useful =
        formula_parts(arena, formula_size(arena, product->dim), formula_number(arena, LEAST_SHARE));
    return formula_larger(arena, one, formula_smaller(arena, fitting, useful));
}

static const Dim *add_share(Diags *diags, Graph *graph, const Candidate *candidate) {
    const Schedule *schedule = &graph->schedule;
    if (schedule->split.value < 2 && !schedule->long_rows) return NULL;
    return add_derived_dim(diags, graph, "share",
                           schedule->long_rows
                               ? count_shares(diags->arena, graph, candidate)
                               : formula_number(diags->arena, schedule->split.value));
}

const Node *few_chained_rows(Graph *own, const Graph *graph, const Node *product) {
    const DimSet batch = batch_of(product), rows = own_dims(product, 0) & ~implied_dims(graph);
    const Dim *dim = product->dim;
    if (count_elements(graph, batch, 1) > FEW_TILES ||
        count_elements(graph, batch | rows, 1) > FEW_TILES * TILE_ROWS ||
        (dim->fixed != SIZE_AT_RUN_TIME && dim->fixed < SHORTEST_SHARED))
        return NULL;
    const Node *holds = condition_join(own, OP_GT, condition_times(own, NULL, dim_bit(dim)),
                                       condition_constant(own, SHORTEST_SHARED - 1));
    for (int with_rows = !batch; with_rows <= (rows != 0); with_rows++)
        holds = condition_join(
            own, OP_AND, holds,
            condition_join(own, OP_LT, condition_times(own, NULL, with_rows ? batch | rows : batch),
                           condition_constant(own, FEW_TILES * (with_rows ? TILE_ROWS : 1) + 1)));
    return holds;
}

/* ---- Putting a chain in place ---- */

typedef struct {
    const Node **moved; /* by the old Node.id */
    int *unstored;      /* by Tensor.index: the stores that have yet to be moved */
} Move;

static const Node *try_moving(Graph *graph, const Move *move, const Node *node) {
    Node copy = *node;
    for (int i = 0; i < node->arity; i++)
        if (!(copy.args[i] = move->moved[node->args[i]->id])) return NULL;
    if (reads_cut(node) && move->unstored[node->tensor->index]) return NULL;
    if (node->type == NODE_STORE) move->unstored[node->tensor->index]--;
    return graph_node(graph, copy);
}

/* A replacement is newer than the users of what it replaces, so those must move behind it. Gives
 * the new nodes by their old ids, or NULL if a replacement would need itself. */
static const Node **replace_nodes(Graph *graph, const Node **replacements, int replaceable) {
    const Graph old = *graph;
    const Move move = {NEW(graph->arena, const Node *, (size_t)old.nodes.count),
                       NEW(graph->arena, int, (size_t)count_tensors(graph))};
    memset(&graph->nodes, 0, sizeof graph->nodes);
    graph->interned = (Map){.arena = graph->arena};
    EACH (node, old.nodes)
        if (node->type == NODE_STORE) move.unstored[node->tensor->index]++;
    for (int left = old.nodes.count, before = 0; left;) {
        if (left == before) return NULL;
        before = left;
        EACH (node, old.nodes) {
            if (move.moved[node->id]) continue;
            const Node *other = node->id < replaceable ? replacements[node->id] : NULL;
            move.moved[node->id] = other ? move.moved[other->id] : try_moving(graph, &move, node);
            left -= move.moved[node->id] != NULL;
        }
    }
    return move.moved;
}

/* If anything else still needs an inner product, a chain would only compute it twice. */
static bool try_chain(Diags *diags, Graph *graph, int id, int side) {
    Candidate candidate;
    if (!find_candidate(graph, graph->nodes.items[id], side, &candidate)) return false;
    Graph trial = *graph;
    rebuild_graph(&trial, NULL, NULL);
    find_candidate(&trial, trial.nodes.items[id], side, &candidate);
    candidate.share = add_share(diags, &trial, &candidate);
    const Node **replacements = chain_online(diags, &trial, &candidate);
    const Node **moved = replacements && count_tensors(&trial) <= MAX_TENSORS
                             ? replace_nodes(&trial, replacements, graph->nodes.count)
                             : NULL;
    if (!moved) return false;
    const bool *live = find_live_nodes(&trial);
    EACH (inner, candidate.inner)
        if (live[moved[inner->id]->id]) return false;
    rebuild_graph(&trial, NULL, NULL);
    PUSH(diags->arena, trial.chained,
         graph->cuts.items[candidate.store->tensor->index - graph->tensors.count]);
    *graph = trial;
    return true;
}

/* Sorted rows have reads that no argument shows, and that must keep their order. */
void chain_products(Diags *diags, Graph *graph) {
    const Schedule *schedule = &graph->schedule;
    if (schedule->unchained || schedule->unfused_bytes || graph->sorted.count || !may_chain(graph))
        return;
    rebuild_graph(graph, NULL, NULL);
    /* A chain renumbers the nodes. */
    for (int id = 0; id < graph->nodes.count && !diags->errors;)
        id = try_chain(diags, graph, id, 0) || try_chain(diags, graph, id, 1) ? 0 : id + 1;
}
