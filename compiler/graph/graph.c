/* The one constructor of nodes. It folds constants and shares equal nodes as they are made. */
#include "graph/graph.h"

#include <math.h>

static DimSet dims_of(const Node *node) {
    DimSet dims = node->tensor ? tensor_dims(node->tensor) & ~node->picks.dims : 0;
    for (int i = 0; i < node->arity; i++) dims |= node->args[i]->dims;
    const DimSet own = node->dim ? dim_bit(node->dim) : 0;
    if (node->type == NODE_INDEX) return own;
    if (node->type == NODE_LOAD) return dims | own;
    return (dims & ~own & ~node->over) | (node->split ? dim_bit(node->split) : 0);
}

static void derive_facts(Node *node) {
    const bool reduces = node->type == NODE_REDUCE;
    node->dims = dims_of(node);
    node->has_product = node->needs_tile = node->type == NODE_PRODUCT;
    node->has_partial = node->type == NODE_PARTIAL;
    node->nesting = 0;
    for (int i = 0; i < node->arity; i++) {
        node->has_product |= node->args[i]->has_product;
        node->needs_tile |= node->args[i]->needs_tile && !reduces;
        node->has_partial |= node->args[i]->has_partial && node->type == NODE_COMPUTE;
        node->nesting = max_int(node->nesting, node->args[i]->nesting + reduces);
    }
}

/* The key has the constant's bits, so that 0.0 and -0.0 differ and a NaN equals itself. */
static const Node *intern(Graph *graph, Node pattern) {
    struct {
        int64_t value, type, op, dtype, kind, dim, split, tensor, reduction;
        DimSet over;
        Picks picks;
        int64_t args[MAX_ARITY];
    } key = {0,
             pattern.type,
             pattern.op,
             pattern.dtype,
             pattern.kind,
             pattern.dim ? pattern.dim->index : -1,
             pattern.split != NULL,
             pattern.tensor ? pattern.tensor->index : -1,
             pattern.reduction,
             pattern.over,
             pattern.picks};
    if (pattern.kind == KIND_FLOAT)
        memcpy(&key.value, &(double){(double)pattern.value}, sizeof key.value);
    else
        key.value = (int64_t)pattern.value;
    /* a * b is b * a, so that one of them cannot be fused into a sum while the other is rounded. */
    const bool swaps = is_operation(&pattern, OP_MUL) && pattern.args[0]->id > pattern.args[1]->id;
    for (int i = 0; i < pattern.arity; i++) key.args[i ^ swaps] = pattern.args[i]->id;

    void **slot = map_slot(&graph->interned, &key, sizeof key);
    if (!*slot) {
        pattern.id = graph->nodes.count;
        derive_facts(&pattern);
        *slot = arena_copy(graph->arena, &pattern, sizeof pattern);
        PUSH(graph->arena, graph->nodes, *slot);
    }
    return *slot;
}

/* Whether the node's value is known now, to the bit that the GPU would give. */
static bool folds(const Node *node, Number *value) {
    Number operands[MAX_ARITY] = {0};
    for (int i = 0; i < node->arity; i++) {
        if (node->args[i]->type != NODE_CONSTANT) return false;
        operands[i] = node->args[i]->value;
    }
    if (node->type == NODE_WIDEN)
        *value = operands[0];
    else if (node->type == NODE_CAST)
        *value = dtype_round(node->dtype, operands[0]);
    else if (node->type == NODE_COMPUTE && (op_info(node->op)->exact || node->kind != KIND_FLOAT))
        *value = op_apply(node->op, node->args[node->arity - 1]->kind, operands);
    else
        return false;
    /* The sign of a NaN would depend on the host. */
    *value = isnan(*value) ? NAN : dtype_round(kind_dtype(node->kind), *value);
    return true;
}

/* The value that a known condition chooses, unless the other would have added a dimension. */
static const Node *known_choice(const Node *node) {
    if (!is_operation(node, OP_WHERE) || node->args[0]->type != NODE_CONSTANT) return NULL;
    const Node *chosen = node->args[node->args[0]->value != 0 ? 1 : 2];
    return chosen->dims == dims_of(node) ? chosen : NULL;
}

const Node *graph_node(Graph *graph, Node pattern) {
    const Node *chosen = known_choice(&pattern);
    if (chosen) return chosen;
    if (is_operation(&pattern, OP_TRANSPOSE) && dim_count(pattern.args[0]->dims) < 2)
        return pattern.args[0];
    Number value;
    if (graph->leaves_unfolded || !folds(&pattern, &value)) return intern(graph, pattern);
    return graph_constant(graph, &pattern, pattern.kind, value);
}

const Node *graph_constant(Graph *graph, const Node *origin, Kind kind, Number value) {
    return intern(graph, (Node){NODE_CONSTANT, .value = value, .kind = kind, .span = origin->span,
                                .statement = origin->statement});
}

const Node *graph_widened(Graph *graph, const Node *value, Kind kind) {
    if (value->kind == kind) return value;
    return graph_node(graph, (Node){NODE_WIDEN, .kind = kind, .arity = 1, .args = {value},
                                    .span = value->span, .statement = value->statement});
}

const Node *graph_compute(Graph *graph, const Node *origin, Op op, const Node *first,
                          const Node *second, const Node *third) {
    Node node = {NODE_COMPUTE,
                 op,
                 .arity = op_info(op)->arity,
                 .args = {first, second, third},
                 .span = origin->span,
                 .statement = origin->statement};
    node.kind = op_info(op)->typing == TYPING_COMPARE ? KIND_BOOL : node.args[node.arity - 1]->kind;
    return graph_node(graph, node);
}

void rebuild_graph(Graph *graph, Rewrite rewrite, const void *context) {
    const Graph old = *graph;
    const bool *live = find_live_nodes(&old);
    const Node **rebuilt = NEW(graph->arena, const Node *, (size_t)old.nodes.count);
    memset(&graph->nodes, 0, sizeof graph->nodes);
    graph->interned = (Map){.arena = graph->arena};
    EACH (node, old.nodes) {
        if (!live[node->id]) continue;
        Node copy = *node;
        for (int i = 0; i < node->arity; i++) copy.args[i] = rebuilt[node->args[i]->id];
        rebuilt[node->id] = rewrite ? rewrite(graph, copy, context) : graph_node(graph, copy);
    }
}
