/* The passes that send a product through the workspace. */
#include "passes/passes.h"

typedef struct {
    Arena *arena;      /* that outlasts the passes */
    const bool *apart; /* by Node.id: the products to cut, or NULL for all */
} Cuts;

static const char *name_of(const Node *product) {
    return product->name ? product->name : "product";
}

static const Node *sum_apart(Graph *graph, const Node *product, DimSet over) {
    return graph_node(graph, (Node){NODE_REDUCE, .reduction = REDUCE_SUM, .over = over, .arity = 1,
                                    .args = {product}, .kind = product->kind, .span = product->span,
                                    .statement = product->statement, .name = name_of(product)});
}

/* The batch comes first, and then each operand's own dimensions as they lie in memory. So the rows
 * run along one that the product's tile is likely to have. Each starts where TMA can take it. */
static const Tensor *tensor_for(Arena *arena, Graph *graph, const Node *product, DimSet dims) {
    const evt_dtype dtype = kind_dtype(product->kind);
    Tensor *tensor =
        MAKE(arena, Tensor, name_of(product), product->span, graph->tensors.count + graph->cuts++,
             EVT_WORKSPACE, dtype, .align = TMA_ALIGN_BYTES / dtype_bytes(dtype));
    const DimSet groups[] = {shared_dims(product), own_dims(product, 0), own_dims(product, 1)};
    for (int i = 0; i < COUNT(groups); i++) {
        const Tensor *operand = product->args[i / 2]->tensor;
        for (int depth = operand->rank - 1; depth >= 0; depth--)
            if (groups[i] & dims & dim_bit(dim_at_depth(operand, depth)))
                tensor->dims[tensor->rank++] = dim_at_depth(operand, depth);
    }
    return tensor;
}

/* A product with more dimensions than a tensor may have leaves as the parts of a sum instead. */
static const Node *cut_product(Graph *graph, Node copy, const void *context) {
    const Cuts *cuts = context;
    const Node *node = graph_node(graph, copy);
    if (copy.type != NODE_PRODUCT || (cuts->apart && !cuts->apart[copy.id])) return node;
    const DimSet implied = node->dims & implied_dims(graph);
    if (dim_count(node->dims & ~implied) > EVT_MAX_RANK) return sum_apart(graph, node, implied);
    Node access = {NODE_STORE,
                   .tensor = tensor_for(cuts->arena, graph, node, node->dims & ~implied),
                   .arity = 1,
                   .args = {node},
                   .kind = node->kind,
                   .span = node->span,
                   .statement = node->statement};
    access.args[0] = graph_node(graph, access);
    access.type = NODE_LOAD;
    return graph_node(graph, access);
}

/* ---- Products that cannot share a tile ---- */

/* Products that meet element by element share a tile, and so need the same two dimensions along it.
 * One that cannot is cut off, for an earlier kernel to compute. */

/* What the products beneath a node can agree on. All zero if there are none. */
typedef struct {
    DimSet sides[2]; /* the dimensions that a tile's two axes could have */
    DimSet summed;
    bool sparse; /* on sides[0], which must then be the rows */
} Demands;

static Demands demands_of_product(const Node *product) {
    const int first = product->args[1]->tensor->sparse;
    return (Demands){{own_dims(product, first), own_dims(product, !first)},
                     dim_bit(product->dim) | product->over,
                     product->args[first]->tensor->sparse};
}

static bool join_demands(Demands *joined, Demands added) {
    const Demands leader = joined->summed && !added.sparse ? *joined : added;
    const Demands other = joined->summed && added.sparse ? *joined : added;
    for (int first = 0; first <= !other.sparse; first++) {
        const Demands both = {
            {leader.sides[0] & other.sides[first], leader.sides[1] & other.sides[!first]},
            leader.summed | other.summed,
            leader.sparse};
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

/* By Node.id: whether the products that the node needs are set apart. */
static bool *find_misfits(const Graph *graph) {
    bool *apart = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    Demands *demands = NEW(graph->arena, Demands, (size_t)graph->nodes.count);
    const DimSet implied = implied_dims(graph);
    EACH (node, graph->nodes) {
        if (node->type == NODE_PRODUCT) demands[node->id] = demands_of_product(node);
        const int first = largest_operand(node, implied);
        for (int i = 0; i < node->arity && node->needs_tile; i++) {
            const int arg = node->args[(first + i) % node->arity]->id;
            if (!demands[arg].summed) continue;
            apart[arg] |= (demands[arg].summed & node->dims) ||
                          !join_demands(&demands[node->id], demands[arg]);
        }
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        for (int i = 0; i < node->arity && node->needs_tile; i++)
            apart[node->args[i]->id] |= apart[id];
    }
    return apart;
}

void separate_products(Diags *diags, Graph *graph) {
    rebuild_graph(graph, NULL, NULL);
    const bool cuts_all = graph->schedule.unfused && graph->schedule.split.value < 2;
    rebuild_graph(graph, cut_product, &(Cuts){diags->arena, cuts_all ? NULL : find_misfits(graph)});
}

/* ---- Split-K ---- */

/* split_k(n): each product is computed in n parts, by as many tiles, which are then summed. That
 * sum is a reduction like any other, so it is deterministic, and a finishing kernel does all that
 * follows. */

static const Node *split_product(Graph *graph, Node copy, const void *context) {
    if (copy.type != NODE_PRODUCT) return graph_node(graph, copy);
    copy.split = context;
    return sum_apart(graph, graph_node(graph, copy), dim_bit(copy.split));
}

void split_sums(Diags *diags, Graph *graph) {
    const int parts = graph->schedule.split.value;
    const Dim *part = parts > 1 ? add_implied_dim(diags, graph, "part", parts) : NULL;
    if (part) rebuild_graph(graph, split_product, part);
}
