/* The passes that decide which values share a tile. */
#include "passes/passes.h"

#include <math.h>

static bool is_elementwise(const Node *node) {
    return node->type != NODE_PRODUCT && node->type != NODE_REDUCE && node->type != NODE_STORE;
}

/* ---- Products that cannot share a tile ---- */

/* Products that meet element by element share a tile, and so need the same two dimensions along it.
 * A tile that has further dimensions would compute a product again for each place along them. */

/* Up to this many terms, that takes the tensor cores less time than a cut takes memory. */
enum { CHEAP_TERMS = 128 };

/* What the products beneath a node can agree on. All zero if there are none. */
typedef struct {
    DimSet sides[2]; /* the dimensions that a tile's two axes could have */
    DimSet summed;
    bool is_bound;       /* sides[0] must be the rows */
    double terms;        /* of the longest sum */
    const Node *chained; /* such a product has its tile to itself */
} Demands;

static Demands demands_of_product(const Graph *graph, const Node *product) {
    const int first = rows_operand(product) == 1;
    const DimSet summed = dim_bit(product->dim) | product->over;
    const Node *chained = is_chained_product(product) ? product : NULL;
    return (Demands){{own_dims(product, first), own_dims(product, !first)},
                     summed,
                     rows_operand(product) >= 0,
                     chained ? INFINITY : count_elements(graph, summed, INFINITY),
                     chained};
}

static bool join_demands(Demands *joined, Demands added) {
    if (joined->summed && joined->chained != added.chained) return false;
    const Demands leader = joined->summed && !added.is_bound ? *joined : added;
    const Demands other = joined->summed && added.is_bound ? *joined : added;
    for (int first = 0; first <= !other.is_bound; first++) {
        const Demands both = {
            {leader.sides[0] & other.sides[first], leader.sides[1] & other.sides[!first]},
            leader.summed | other.summed,
            leader.is_bound,
            fmax(joined->terms, added.terms),
            added.chained};
        if (!both.sides[0] || !both.sides[1]) continue;
        *joined = both;
        return true;
    }
    return false;
}

/* The operand with the most dimensions has the most elements, so it stays in its tile. */
static int largest_operand(const Node *node, DimSet implied) {
    int largest = 0;
    for (int i = 1; i < node->arity; i++)
        if (dim_count(node->args[i]->dims & ~implied) >
            dim_count(node->args[largest]->dims & ~implied))
            largest = i;
    return largest;
}

static bool shares_tile(const Graph *graph, const Node *node, const Node *arg, Demands *demands) {
    const Demands added = demands[arg->id];
    const bool repeats = count_elements(graph, node->dims & ~arg->dims, INFINITY) > 1;
    return !(added.summed & node->dims) && (!repeats || added.terms <= CHEAP_TERMS) &&
           join_demands(&demands[node->id], added);
}

/* A tile has each of its values once, and two that share a byte only along its own sides. */
static bool can_store(const Node *store, const Demands *demands) {
    const Node *value = store->args[0];
    const DimSet *sides = demands[value->id].sides;
    return !(index_dims(store) & ~value->dims) &&
           (!paired_dim(store) || ((sides[0] | sides[1]) & dim_bit(paired_dim(store))));
}

/* A cut under such a store would be that very store again. */
static bool is_its_cut(const Graph *graph, const Node *node) {
    return node->type == NODE_STORE && find_cut(graph, node->args[0]) == node;
}

void separate_shapes(Diags *diags, Graph *graph) {
    rebuild_graph(graph, NULL, NULL);
    Fusion *fusions = NEW(graph->arena, Fusion, (size_t)graph->nodes.count);
    Demands *demands = NEW(graph->arena, Demands, (size_t)graph->nodes.count);
    const DimSet implied = implied_dims(graph);
    const bool cuts_all = graph->schedule.unfused_bytes && graph->schedule.split.value < 2;
    EACH (node, graph->nodes) {
        Fusion *fusion = &fusions[node->id];
        fusion->in_tile = node->type == NODE_PRODUCT;
        if (fusion->in_tile) demands[node->id] = demands_of_product(graph, node);
        const int first = largest_operand(node, implied);
        for (int turn = 0; turn < node->arity; turn++) {
            const int i = (first + turn) % node->arity;
            const bool copies = node->type == NODE_STORE && !can_store(node, demands);
            if (!fusions[node->args[i]->id].in_tile || is_its_cut(graph, node) ||
                !(is_elementwise(node) || cuts_all || copies))
                continue;
            if (!cuts_all && !copies && shares_tile(graph, node, node->args[i], demands))
                fusion->in_tile = true;
            else
                fusion->cut_args |= 1 << i;
        }
    }
    cut_graph(diags, graph, fusions, cuts_all ? CUT_UNFUSED : CUT_SHAPE);
}

/* ---- Values that come too late for a tile ---- */

/* A row kernel that must go along whole rows anyway has their reductions almost for nothing. */
static bool has_its_rows_walked(const Graph *graph, const Timing *timings, const Node *reduction) {
    EACH (other, graph->nodes) {
        const Timing *timing = &timings[other->id];
        if (timing->is_reused && !timing->is_local && other->over == reduction->over &&
            other->dims == reduction->dims)
            return true;
    }
    return false;
}

static const Fusion *fuse_by_level(const Graph *graph) {
    const Timing *timings = find_timings(graph);
    Fusion *fusions = NEW(graph->arena, Fusion, (size_t)graph->nodes.count);
    EACH (node, graph->nodes) {
        const Timing *timing = &timings[node->id];
        Fusion *fusion = &fusions[node->id];
        fusion->in_tile = node->type == NODE_PRODUCT;
        fusion->may_move = node->type == NODE_REDUCE && !timing->is_local &&
                           has_its_rows_walked(graph, timings, node);
        for (int i = 0; i < node->arity && (is_elementwise(node) || node->picks.indexed); i++) {
            if (!fusions[node->args[i]->id].in_tile) continue;
            if (timings[node->args[i]->id].level == timing->level)
                fusion->in_tile = is_elementwise(node);
            else
                fusion->cut_args |= 1 << i;
        }
    }
    return fusions;
}

/* A cut may change the levels, but always leaves less in the tiles. */
void separate_levels(Diags *diags, Graph *graph) {
    while (cut_graph(diags, graph, fuse_by_level(graph), CUT_LATER)) continue;
}

/* ---- Split-K ---- */

/* split_k(n): each product is computed in n parts, by as many tiles, which are then summed. That
 * sum is a reduction like any other, so it is deterministic, and a row kernel does all that
 * follows. */

static const Node *split_product(Graph *graph, Node copy, const void *context) {
    if (copy.type != NODE_PRODUCT || is_chained_product(&copy)) return graph_node(graph, copy);
    copy.split = context;
    return sum_apart(graph, graph_node(graph, copy), dim_bit(copy.split));
}

void split_sums(Diags *diags, Graph *graph) {
    const int parts = graph->schedule.split.value;
    const Dim *part =
        parts > 1 && graph_product(graph) ? add_implied_dim(diags, graph, "part", parts) : NULL;
    if (part) rebuild_graph(graph, split_product, part);
}
