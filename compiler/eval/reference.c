#include "eval/reference.h"

#include "eval/dot.h"

/* Each node remembers its latest value. That is enough for a shared value to be computed once, and
 * for one that lacks the fastest-moving dimension to be kept while that moves. */
typedef struct Memo {
    bool filled;
    uint64_t point; /* its number among the node's points */
    Estimate estimate;
    const float **rows[2]; /* a product's operands along the summed dimension, as they are needed */
} Memo;

Reference reference_new(Arena *arena, const Problem *problem) {
    return (Reference){arena, problem, NEW(arena, Memo, problem->graph->nodes.count)};
}

static const Array *array_of(const Reference *reference, const Node *node) {
    return &reference->problem->arrays[node->tensor->index];
}

/* ---- Products ---- */

static const float *decode_row(Reference *reference, const Node *operand, int dim, Point at) {
    const int64_t length = reference->problem->sizes.along[dim];
    float *row = NEW(reference->arena, float, round_up(length, DOT_GROUP));
    for (at.along[dim] = 0; at.along[dim] < length; at.along[dim]++) {
        const double value = array_get(array_of(reference, operand), &at);
        const bool rounds = operand->tensor->dtype == EVT_TF32; /* it is stored as f32 */
        row[at.along[dim]] = (float)(rounds ? evt_dtype_round(EVT_TF32, value) : value);
    }
    return row;
}

static const float *operand_row(Reference *reference, const Node *product, int side,
                                const Point *at) {
    const Point *sizes = &reference->problem->sizes;
    const Node *operand = product->args[side];
    const DimSet others = operand->dims & ~dim_bit(product->dim);
    Memo *memo = &reference->memos[product->id];
    if (!memo->rows[side])
        memo->rows[side] = NEW(reference->arena, const float *, (size_t)point_count(others, sizes));
    const float **row = &memo->rows[side][point_number(others, sizes, at)];
    if (!*row) *row = decode_row(reference, operand, product->dim->index, *at);
    return *row;
}

static Estimate product_value(Reference *reference, const Node *product, const Point *at) {
    const float *a = operand_row(reference, product, 0, at);
    const float *b = operand_row(reference, product, 1, at);
    return estimate_dot(a, b, reference->problem->sizes.along[product->dim->index], product->kind);
}

/* ---- Other nodes ---- */

static Estimate compute_value(Reference *reference, const Node *node, const Point *at) {
    Estimate args[MAX_ARITY];
    for (int i = 0; i < node->arity; i++) args[i] = reference_value(reference, node->args[i], at);
    const Kind operand_kind = node->args[node->arity - 1]->kind; /* past the test of a `where` */
    return estimate_op(node->op, operand_kind, args, reference->problem->graph->fast_math);
}

static Estimate rounded_arg(Reference *reference, const Node *node, evt_dtype dtype,
                            const Point *at) {
    const Estimate arg = reference_value(reference, node->args[0], at);
    return estimate_round(dtype, &arg);
}

static Estimate loaded_value(const Array *array, const Point *at) {
    const double value = array_get(array, at);
    const bool saturates = array->tensor->dtype == EVT_I64;
    return estimate_exactly(saturates ? evt_dtype_round(EVT_I32, value) : value);
}

static Estimate evaluate(Reference *reference, const Node *node, const Point *at) {
    const Point *sizes = &reference->problem->sizes;
    switch (node->type) {
    case NODE_CONSTANT: return estimate_exactly(node->value);
    case NODE_SIZE: return estimate_exactly((double)sizes->along[node->dim->index]);
    case NODE_INDEX: return estimate_exactly((double)at->along[node->dim->index]);
    case NODE_LOAD: return loaded_value(array_of(reference, node), at);
    case NODE_PRODUCT: return product_value(reference, node, at);
    case NODE_COMPUTE: return compute_value(reference, node, at);
    case NODE_WIDEN:
        return rounded_arg(reference, node, node->kind == KIND_FLOAT ? EVT_F32 : EVT_I32, at);
    case NODE_CAST:
        return rounded_arg(reference, node, node->dtype == EVT_I64 ? EVT_I32 : node->dtype, at);
    case NODE_STORE: return rounded_arg(reference, node, node->tensor->dtype, at);
    }
    BUG("unknown node type %d", node->type);
}

/* ---- The walk ---- */

static uint64_t number_for(const Reference *reference, const Node *node, const Point *at) {
    return point_number(node->dims, &reference->problem->sizes, at);
}

static bool is_current(const Reference *reference, const Node *node, const Point *at) {
    const Memo *memo = &reference->memos[node->id];
    return memo->filled && memo->point == number_for(reference, node, at);
}

/* Brings `last` up to date, and before it every node that it could need. A node then finds its
 * operands ready, so a long chain of them makes no deep recursion. */
static void update_through(Reference *reference, const Node *last, const Point *at) {
    for (int id = 0; id <= last->id; id++) {
        const Node *node = reference->problem->graph->nodes.items[id];
        if (node->dims & ~last->dims || is_current(reference, node, at)) continue;
        Memo *memo = &reference->memos[id];
        memo->estimate = evaluate(reference, node, at);
        memo->point = number_for(reference, node, at);
        memo->filled = true;
    }
}

Estimate reference_value(Reference *reference, const Node *node, const Point *at) {
    if (!is_current(reference, node, at)) update_through(reference, node, at);
    return reference->memos[node->id].estimate;
}

void reference_run(Arena *arena, const Problem *problem) {
    Reference reference = reference_new(arena, problem);
    EACH (node, problem->graph->nodes) {
        if (node->type != NODE_STORE) continue;
        const Grid grid = whole_grid(tensor_dims(node->tensor), &problem->sizes);
        for (Walk walk = walk_start(&grid); !walk.done; walk_next(&walk))
            array_set(array_of(&reference, node), &walk.at,
                      reference_value(&reference, node, &walk.at).truth);
    }
}
