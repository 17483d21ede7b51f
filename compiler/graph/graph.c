/* The one constructor of nodes, which folds constants and shares equal nodes as they are made, and
 * the questions that later stages ask of a graph. */
#include "graph/graph.h"

#include <math.h>

/* ---- Making nodes ---- */

static DimSet dims_of(const Node *node) {
    DimSet dims = node->tensor ? plain_dims(node) : 0;
    const DimSet own = node->dim ? dim_bit(node->dim) : 0;
    if (node->type == NODE_GATHER) return (node->args[0]->dims & ~own) | node->args[1]->dims;
    for (int i = 0; i < node->arity; i++) dims |= node->args[i]->dims;
    if (node->type == NODE_INDEX || node->type == NODE_LOAD) return dims | own;
    return (dims & ~own & ~node->over) | (node->split ? dim_bit(node->split) : 0);
}

static void derive_facts(Node *node) {
    node->dims = dims_of(node);
    node->needs_tile = node->type == NODE_PRODUCT;
    node->has_reduction = node->type == NODE_REDUCE;
    node->has_partial = node->type == NODE_PARTIAL;
    node->has_inner = node->type == NODE_INNER;
    node->is_running = node->type == NODE_RUNNING;
    node->nesting = 0;
    for (int i = 0; i < node->arity; i++) {
        node->has_inner |= node->args[i]->has_inner && node->type != NODE_PRODUCT;
        node->is_running |= node->args[i]->is_running && node->type != NODE_PRODUCT;
        node->needs_tile |= node->args[i]->needs_tile && node->type != NODE_REDUCE;
        node->has_reduction |= node->args[i]->has_reduction;
        node->has_partial |= node->args[i]->has_partial && node->type == NODE_COMPUTE;
        node->nesting = max_int(node->nesting, node->args[i]->nesting);
    }
    node->nesting += node->type == NODE_GATHER || node->picks.indexed;
}

/* The key has the constant's bits, so that 0.0 and -0.0 differ and a NaN equals itself. */
static const Node *intern(Graph *graph, Node pattern) {
    struct {
        int64_t value, type, op, dtype, kind, dim, split, tensor, reduction;
        DimSet over;
        Picks picks;
        int32_t args[MAX_ARGS];
    } key = {0,
             pattern.type,
             pattern.op,
             pattern.dtype,
             pattern.kind,
             pattern.dim ? pattern.dim->index : -1,
             pattern.split ? pattern.split->index : -1,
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

    void **slot =
        map_slot(&graph->interned, &key, (size_t)((char *)&key.args[pattern.arity] - (char *)&key));
    if (!*slot) {
        pattern.id = graph->nodes.count;
        derive_facts(&pattern);
        *slot = arena_copy(graph->arena, &pattern, sizeof pattern);
        PUSH(graph->interned.arena, graph->nodes, *slot);
    }
    return *slot;
}

Number value_on_gpu(const Node *node, const Number *operands) {
    const Number value = node->type == NODE_WIDEN ? operands[0]
                         : node->type == NODE_CAST
                             ? dtype_round(node->dtype, operands[0])
                             : op_apply(node->op, node->args[node->arity - 1]->kind, operands);
    /* The sign of a NaN would depend on the host. */
    return isnan(value) ? NAN : dtype_round(kind_dtype(node->kind), value);
}

/* Whether the node's value is known now, to the bit that the GPU would give. */
static bool folds(const Node *node, Number *value) {
    Number operands[MAX_ARGS] = {0};
    for (int i = 0; i < node->arity; i++) {
        if (node->args[i]->type != NODE_CONSTANT) return false;
        operands[i] = node->args[i]->value;
    }
    const bool is_exact = node->type == NODE_COMPUTE
                              ? op_info(node->op)->exact || node->kind != KIND_FLOAT
                              : node->type == NODE_WIDEN || node->type == NODE_CAST;
    if (is_exact) *value = value_on_gpu(node, operands);
    return is_exact;
}

/* The value that a known condition chooses, unless the other would have added a dimension. */
static const Node *known_choice(const Node *node) {
    if (node->type != NODE_COMPUTE || node->op != OP_WHERE || node->args[0]->type != NODE_CONSTANT)
        return NULL;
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

const Node *graph_cast(Graph *graph, const Node *value, evt_dtype dtype) {
    return graph_node(graph,
                      (Node){NODE_CAST, .dtype = dtype, .kind = dtype_kind(dtype), .arity = 1,
                             .args = {value}, .span = value->span, .statement = value->statement});
}

const Node *graph_index(Graph *graph, const Node *origin, const Dim *dim) {
    return graph_node(graph, (Node){NODE_INDEX, .dim = dim, .kind = KIND_INT, .span = origin->span,
                                    .statement = origin->statement});
}

const Node *graph_size(Graph *graph, const Node *origin, const Dim *dim) {
    return graph_node(graph, (Node){NODE_SIZE, .dim = dim, .kind = KIND_INT, .span = origin->span,
                                    .statement = origin->statement});
}

const Node *graph_reduce(Graph *graph, Reduction reduction, const Node *value, DimSet over) {
    return graph_node(graph, (Node){NODE_REDUCE, .reduction = reduction, .over = over, .arity = 1,
                                    .args = {value},
                                    .kind = finds_index(reduction) ? KIND_INT : value->kind,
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

static const Node NO_ORIGIN = {.span = {-1, -1}, .statement = {-1, -1}};

Graph condition_graph(const Graph *graph) {
    return (Graph){graph->arena, .dims = graph->dims, .interned = {.arena = graph->arena}};
}

const Node *condition_join(Graph *own, Op op, const Node *first, const Node *second) {
    return first ? graph_compute(own, &NO_ORIGIN, op, first, second, NULL) : second;
}

const Node *condition_constant(Graph *own, Number value) {
    return graph_constant(own, &NO_ORIGIN, KIND_INT, value);
}

const Node *condition_times(Graph *own, const Node *first, DimSet sizes) {
    EACH (dim, own->dims)
        if (sizes & dim_bit(dim))
            first = condition_join(own, OP_MUL, first, graph_size(own, &NO_ORIGIN, dim));
    return first;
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

/* ---- Queries ---- */

bool *find_live_nodes(const Graph *graph) {
    bool *live = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    bool *is_read = NEW(graph->arena, bool, (size_t)count_tensors(graph));
    bool *is_hidden = NEW(graph->arena, bool, (size_t)count_tensors(graph));
    const DimSet derived = derived_dims(graph);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (reads_cut(node)) {
            live[id] |= is_hidden[node->tensor->index] && !node->arity;
            is_read[node->tensor->index] |= live[id];
        }
        if (node->type == NODE_STORE) live[id] = !node->tensor->cut || is_read[node->tensor->index];
        if (!live[id]) continue;
        for (int i = 0; i < node->arity; i++) live[node->args[i]->id] = true;
        const Dim *ragged = node->dims & derived ? ragged_dim(graph, node->dims) : NULL;
        if (ragged) is_hidden[ragged->lengths->index] = true;
        if (node->tensor && node->tensor->places) is_hidden[node->tensor->places->index] = true;
    }
    return live;
}

Nodes nodes_under(Arena *arena, const Graph *graph, Nodes roots, bool (*expands)(const Node *)) {
    int end = 0;
    EACH (root, roots) end = max_int(end, root->id + 1);
    bool *is_under = NEW(arena, bool, (size_t)end);
    EACH (root, roots) is_under[root->id] = true;
    for (int id = end - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (!is_under[id] || (expands && !expands(node))) continue;
        for (int i = 0; i < node->arity; i++) is_under[node->args[i]->id] = true;
    }
    Nodes under = {0};
    for (int id = 0; id < end; id++)
        if (is_under[id]) PUSH(arena, under, graph->nodes.items[id]);
    return under;
}

Nodes just_node(Arena *arena, const Node *node) {
    Nodes nodes = {0};
    PUSH(arena, nodes, node);
    return nodes;
}

bool contains_node(Nodes nodes, const Node *node) {
    EACH (member, nodes)
        if (member == node) return true;
    return false;
}

const char *reduction_name(Reduction reduction) {
#define AS_NAME(id, name) name,
    static const char *const names[] = {REDUCTIONS(AS_NAME)};
    return names[reduction];
}

DimSet own_dims(const Node *product, int operand) {
    const Node *load = product->args[operand];
    const DimSet alone = load->dims & ~product->args[!operand]->dims;
    if (!load->picks.indexed) return alone;
    DimSet own = alone & ~index_dims(load);
    for (int i = 0; i < load->arity; i++) {
        const Dim *slid = slides_along(load, load->args[i]);
        if (slid) own |= alone & dim_bit(slid);
    }
    return own;
}

DimSet shared_dims(const Node *product) {
    return product->args[0]->dims & product->args[1]->dims;
}

int *count_users(Arena *arena, const Graph *graph) {
    int *users = NEW(arena, int, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        for (int i = 0; i < node->arity; i++) users[node->args[i]->id]++;
    return users;
}

DimSet implied_dims(const Graph *graph) {
    DimSet dims = 0;
    EACH (dim, graph->dims) dims |= dim->implied ? dim_bit(dim) : 0;
    return dims;
}

DimSet derived_dims(const Graph *graph) {
    DimSet dims = 0;
    EACH (dim, graph->dims) dims |= dim->derived ? dim_bit(dim) : 0;
    return dims;
}

const Dim *ragged_dim(const Graph *graph, DimSet dims) {
    EACH (dim, graph->dims)
        if (dim->lengths && (dims & dim_bit(dim))) return dim;
    return NULL;
}

double count_elements(const Graph *graph, DimSet dims, double if_open) {
    double count = 1;
    EACH (dim, graph->dims)
        if (dims & dim_bit(dim))
            count *= dim->fixed == SIZE_AT_RUN_TIME ? if_open : (double)dim->fixed;
    return count;
}

bool may_be_empty(const Graph *graph, DimSet dims) {
    EACH (dim, graph->dims)
        if ((dims & dim_bit(dim)) && dim->fixed < 1) return true;
    return false;
}

bool spans_a_product(const Graph *graph, DimSet dims) {
    EACH (node, graph->nodes) {
        if (node->type != NODE_PRODUCT) continue;
        if ((dims & own_dims(node, 0)) && (dims & own_dims(node, 1))) return true;
    }
    return false;
}

const Node *graph_product(const Graph *graph) {
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT) return node;
    return NULL;
}

const char *dims_text(const Graph *graph, DimSet dims) {
    Text text = {.arena = graph->arena};
    EACH (dim, graph->dims)
        if (dims & dim_bit(dim)) append(&text, "%s%s", text.length ? ", " : "", dim->name);
    return format(graph->arena, "[%s]", text_string(&text));
}

bool is_pick_of(const Node *part, const Node *whole) {
    for (int i = 0; i < 2 && part->type == NODE_PRODUCT && whole->type == NODE_PRODUCT; i++)
        if (part->args[i]->tensor != whole->args[i]->tensor) return false;
    return part->span.begin == whole->span.begin && part->span.end == whole->span.end &&
           part->dims != whole->dims && !(part->dims & ~whole->dims);
}

bool evaluate_on_sizes(const Node *node, const int64_t *sizes, Number *value) {
    Number operands[MAX_ARITY] = {0};
    for (int i = 0; i < node->arity; i++)
        if (!evaluate_on_sizes(node->args[i], sizes, &operands[i])) return false;
    *value = node->type == NODE_CONSTANT ? node->value
             : node->type == NODE_SIZE   ? (sizes ? sizes[node->dim->index] : node->dim->fixed)
             : node->type == NODE_WIDEN  ? operands[0]
                                         : op_apply(node->op, KIND_FLOAT, operands);
    return node->type != NODE_SIZE || sizes || node->dim->fixed != SIZE_AT_RUN_TIME;
}

bool condition_holds(const Node *condition, const int64_t sizes[MAX_DIMS]) {
    Number value;
    return evaluate_on_sizes(condition, sizes, &value) && value != 0;
}
