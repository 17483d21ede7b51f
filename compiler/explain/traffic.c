/* Counts the bytes that a kernel must move, and those that its operations would move one by one. */
#include "explain/explainer.h"

#include <math.h>

enum { LEAST_FLOAT_BYTES = 2 };

static double stored_bytes(const Tensor *tensor, DimSet dims, const Point *sizes) {
    const double each =
        tensor->sparse ? dtype_bytes(tensor->dtype) / 2.0 + (double)METADATA_BYTES / METADATA_SUM
                       : dtype_bytes(tensor->dtype);
    return tensor->by_value ? 0 : each * point_count(dims, sizes);
}

/* ---- Fused ---- */

/* An input of which only some picks are used is read only in part. */
static Traffic tensor_traffic(const Explainer *e, const Tensor *tensor) {
    double bytes = 0;
    EACH (node, e->written->nodes)
        if (node->tensor == tensor) bytes += stored_bytes(tensor, node->dims, e->sizes);
    bytes = fmin(bytes, stored_bytes(tensor, tensor_dims(tensor), e->sizes));
    const bool is_output = tensor->use == EVT_OUTPUT;
    return (Traffic){tensor->name, is_output ? 0 : bytes, is_output ? bytes : 0};
}

static Traffic temporary_traffic(const Explainer *e, const Temporary *temporary) {
    const Node *reduction = temporary->node;
    const double bytes = value_at(e, e->strategy->graph, temporary_bytes(e->strategy, temporary));
    return (Traffic){
        format(e->arena, "%s%s", temporary->partial ? "parts of " : "", quote(e, reduction->span)),
        bytes, bytes};
}

static void add_traffic(Arena *arena, Traffics *all, Traffic traffic) {
    if (traffic.read + traffic.written > 0)
        PUSH(arena, *all, arena_copy(arena, &traffic, sizeof traffic));
}

Traffics fused_traffic(const Explainer *e) {
    Traffics all = {0};
    EACH (tensor, e->written->tensors) add_traffic(e->arena, &all, tensor_traffic(e, tensor));
    EACH (temporary, e->strategy->placement->temporaries)
        add_traffic(e->arena, &all, temporary_traffic(e, temporary));
    return all;
}

/* ---- Unfused ---- */

typedef struct {
    const Node *first;
    Nodes reads, writes, products;
} Operation;

/* What becomes of a node if each operation is a kernel. */
typedef struct {
    Operation *operation; /* that computes it, or NULL if it is given, or known to the host */
    int width;            /* of an element in memory */
    bool is_output;
} Fate;

typedef struct {
    const Explainer *e;
    Fate *fates; /* by Node.id */
    Map by_span;
    VEC(Operation *) operations;
} Eager;

static const Node *unwidened(const Node *node) {
    return node->type == NODE_WIDEN ? unwidened(node->args[0]) : node;
}

static bool is_in_memory(const Eager *eager, const Node *node) {
    return eager->fates[node->id].operation || (node->tensor && !node->tensor->by_value);
}

/* As in PyTorch, a number is as wide as the widest of those that it is made from, scalars aside. */
static int width_of(const Eager *eager, const Node *node) {
    if (node->tensor) return dtype_bytes(node->tensor->dtype);
    if (node->type == NODE_CAST) return dtype_bytes(node->dtype);
    if (node->kind == KIND_BOOL) return 1;
    int width = node->kind == KIND_FLOAT ? LEAST_FLOAT_BYTES : kind_bytes(KIND_INT);
    for (int i = 0; i < node->arity; i++)
        if (node->args[i]->dims && node->args[i]->kind == node->kind)
            width = max_int(width, eager->fates[node->args[i]->id].width);
    return width;
}

/* The nodes that a built-in function or a pick comes to all have one place in the source. */
static Operation *operation_of(Eager *eager, const Node *node) {
    const Span key[] = {node->span, node->statement};
    void **slot = map_slot(&eager->by_span, key, sizeof key);
    if (!*slot) {
        *slot = MAKE(eager->e->arena, Operation, node);
        PUSH(eager->e->arena, eager->operations, *slot);
    }
    return *slot;
}

static void add_once(const Eager *eager, Nodes *nodes, const Node *node) {
    if (!contains_node(*nodes, node)) PUSH(eager->e->arena, *nodes, node);
}

/* The operation that makes a value writes it straight to the first output that takes it. */
static bool takes_over(const Eager *eager, const Node *store) {
    const Node *value = unwidened(store->args[0]);
    Fate *fate = &eager->fates[value->id];
    if (!fate->operation || fate->is_output || value->dims != store->dims) return false;
    fate->is_output = true;
    fate->width = dtype_bytes(store->tensor->dtype);
    add_once(eager, &fate->operation->writes, value);
    return true;
}

static void hand_over(const Eager *eager, const Node *value, Operation *reader) {
    Operation *writer = eager->fates[value->id].operation;
    if (!is_in_memory(eager, value) || writer == reader) return;
    add_once(eager, &reader->reads, value);
    if (writer) add_once(eager, &writer->writes, value);
}

static void decide_fate(Eager *eager, const Node *node) {
    bool needs_gpu = node->dims || node->type == NODE_STORE;
    for (int i = 0; i < node->arity; i++)
        needs_gpu |= is_in_memory(eager, unwidened(node->args[i]));
    eager->fates[node->id].width = width_of(eager, node);
    if (!node->arity || node->type == NODE_WIDEN || !needs_gpu) return;
    if (node->type == NODE_STORE && takes_over(eager, node)) return;
    Operation *operation = eager->fates[node->id].operation = operation_of(eager, node);
    for (int i = 0; i < node->arity; i++) hand_over(eager, unwidened(node->args[i]), operation);
    if (node->type == NODE_STORE) add_once(eager, &operation->writes, node);
    if (node->type == NODE_PRODUCT) add_once(eager, &operation->products, node);
}

static double bytes_of(const Eager *eager, Nodes values) {
    const Point *sizes = eager->e->sizes;
    const Nodes wholes = without_picks(eager->e->arena, values);
    double bytes = 0;
    EACH (node, wholes)
        bytes += node->tensor ? stored_bytes(node->tensor, node->dims, sizes)
                              : eager->fates[node->id].width * point_count(node->dims, sizes);
    return bytes;
}

Traffics unfused_traffic(const Explainer *e) {
    Eager eager = {e, NEW(e->arena, Fate, (size_t)e->written->nodes.count), {.arena = e->arena}};
    Traffics all = {0};
    EACH (node, e->written->nodes) decide_fate(&eager, node);
    EACH (operation, eager.operations)
        PUSH(e->arena, all,
             MAKE(e->arena, Traffic, quote(e, operation->first->span),
                  bytes_of(&eager, operation->reads), bytes_of(&eager, operation->writes),
                  without_picks(e->arena, operation->products)));
    return all;
}
