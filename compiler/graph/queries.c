/* Questions that the later stages ask of a graph. */
#include "base/text.h"
#include "graph/graph.h"

bool *find_live_nodes(const Graph *graph) {
    bool *live = NEW(graph->arena, bool, (size_t)graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        live[id] |= node->type == NODE_STORE;
        for (int i = 0; i < node->arity; i++) live[node->args[i]->id] |= live[id];
    }
    return live;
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
    return product->args[operand]->dims & ~product->args[!operand]->dims;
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
