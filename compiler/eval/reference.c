#include "eval/reference.h"

#include "eval/dot.h"
#include "eval/product.h"
#include "eval/reduction.h"

#include <float.h>
#include <math.h>

/* A prime, so that the points of a walk spread over the whole table. */
enum { MAX_KEPT = 1048573 };

typedef struct {
    bool filled;
    uint64_t point; /* its number among the node's points */
    Estimate estimate;
} Value;

/* A reduction keeps every value, as far as there is room. Its walk is here and not on the stack,
 * since reductions may nest thousands deep. */
typedef struct {
    Value *kept;
    uint64_t room;
    Reducer *reducer;
    int scales; /* of each term of a sum of scaled products */
    Grid grid;
    Walk walk;
} Reduced;

/* Each node remembers its latest value. That is enough for a shared value to be computed once, and
 * for one that lacks the fastest-moving dimension to be kept while that moves. */
typedef struct Memo {
    Value latest;
    Addends addends; /* of the latest value */
    Product *product;
    Reduced *reduced;

    /* If it has been asked for: */
    Nodes steps, reductions;  /* the second are among the first */
    Estimate *reduced_values; /* one for each of those */
} Memo;

Reference reference_new(Arena *arena, const Problem *problem) {
    return (Reference){arena, problem, NEW(arena, Memo, problem->graph->nodes.count)};
}

static const Array *array_of(const Reference *reference, const Node *node) {
    return &reference->problem->arrays[node->tensor->index];
}

static uint64_t number_for(const Reference *reference, const Node *node, const Point *at) {
    return point_number(node->dims, &reference->problem->sizes, at);
}

static bool holds(const Value *value, uint64_t point) {
    return value->filled && value->point == point;
}

/* ---- Products and reductions ---- */

static Estimate multiplied_value(Reference *reference, const Node *node, const Point *at) {
    Product **product = &reference->memos[node->id].product;
    if (!*product) *product = product_new(reference->arena, reference->problem, node);
    return product_value(*product, at);
}

static bool is_scaling(const Node *node) {
    return node->type == NODE_COMPUTE && node->kind == KIND_FLOAT &&
           (node->op == OP_MUL || node->op == OP_DIV);
}

/* A kernel may sum `product * a * b` as `product * (a * b)`, which rounds in other places. This
 * counts the factors of such a term, or gives 0 for any other. */
static int count_scales(const Reference *reference, const Node *term) {
    Arena scratch = {0};
    int *scales = NEW(&scratch, int, term->id + 1); /* plus 1, by Node.id */
    for (int id = 0; id <= term->id; id++) {
        const Node *node = reference->problem->graph->nodes.items[id];
        if (node->type == NODE_PRODUCT) scales[id] = 1;
        if (node->type == NODE_WIDEN) scales[id] = scales[node->args[0]->id];
        if (!is_scaling(node)) continue;
        const int before = max_int(scales[node->args[0]->id], scales[node->args[1]->id]);
        scales[id] = before + (before > 0);
    }
    const int count = max_int(scales[term->id] - 1, 0);
    arena_free(&scratch);
    return count;
}

static void allow_regrouping(Estimate *term, int scales) {
    const double error = scales * (double)FLT_EPSILON;
    if (isfinite(term->low)) term->low -= error * fabsl(term->low);
    if (isfinite(term->high)) term->high += error * fabsl(term->high);
}

static Reduced *reduced_new(const Reference *reference, const Node *node) {
    const Problem *problem = reference->problem;
    const double points = point_count(node->dims, &problem->sizes);
    Reduced *reduced = NEW(reference->arena, Reduced, 1);
    reduced->room = points < MAX_KEPT ? (uint64_t)points : MAX_KEPT;
    reduced->kept = NEW(reference->arena, Value, reduced->room);
    reduced->reducer = reducer_new(reference->arena, node, problem->graph->fast_math);
    if (node->reduction == REDUCE_SUM) reduced->scales = count_scales(reference, node->args[0]);
    reduced->grid.dims = node->over;
    reduced->grid.counts = problem->sizes;
    reduced->walk.grid = &reduced->grid;
    return reduced;
}

static Estimate reduced_value(Reference *reference, const Node *node, const Point *at) {
    Memo *memo = &reference->memos[node->id];
    if (!memo->reduced) memo->reduced = reduced_new(reference, node);
    Reduced *reduced = memo->reduced;
    const uint64_t point = number_for(reference, node, at);
    Value *kept = &reduced->kept[point % reduced->room];
    if (holds(kept, point)) return kept->estimate;

    Walk *walk = &reduced->walk;
    walk->at = *at;
    for (walk_restart(walk); !walk->done; walk_next(walk)) {
        Estimate term = reference_value(reference, node->args[0], &walk->at);
        if (reduced->scales) allow_regrouping(&term, reduced->scales);
        reducer_add(reduced->reducer, &term);
    }
    *kept = (Value){true, point, reducer_finish(reduced->reducer)};
    return kept->estimate;
}

/* ---- Other nodes, whose operands are up to date ---- */

static const Memo *arg_memo(const Reference *reference, const Node *node, int which) {
    return &reference->memos[node->args[which]->id];
}

static bool is_float_sum(const Node *node) {
    return node->type == NODE_COMPUTE && node->kind == KIND_FLOAT &&
           (node->op == OP_ADD || node->op == OP_SUB);
}

static Addends addends_of(const Reference *reference, const Node *node, double truth) {
    if (node->type == NODE_PRODUCT)
        return (Addends){product_terms(reference->problem, node), fabs(truth)};
    if (!is_float_sum(node)) return (Addends){0, fabs(truth)};
    const Addends a = arg_memo(reference, node, 0)->addends;
    const Addends b = arg_memo(reference, node, 1)->addends;
    return (Addends){a.terms + b.terms, a.magnitude + b.magnitude};
}

static Estimate compute_value(const Reference *reference, const Node *node) {
    Estimate args[MAX_ARITY];
    for (int i = 0; i < node->arity; i++) args[i] = arg_memo(reference, node, i)->latest.estimate;
    const Kind operand_kind = node->args[node->arity - 1]->kind; /* past the test of a `where` */
    Estimate result =
        estimate_op(node->op, operand_kind, args, reference->problem->graph->fast_math);
    if (is_float_sum(node))
        allow_one_accumulator(&result, arg_memo(reference, node, 0)->addends,
                              arg_memo(reference, node, 1)->addends);
    return result;
}

static Estimate rounded_arg(const Reference *reference, const Node *node, evt_dtype dtype) {
    return estimate_round(dtype, &arg_memo(reference, node, 0)->latest.estimate);
}

static Estimate loaded_value(const Reference *reference, const Node *load, const Point *at) {
    const uint8_t *element = array_picked_element(array_of(reference, load), &load->picks, at);
    return estimate_exactly(dtype_decode(load->tensor->dtype, element));
}

static Estimate evaluate(Reference *reference, const Node *node, const Point *at) {
    const Point *sizes = &reference->problem->sizes;
    switch (node->type) {
    case NODE_CONSTANT: return estimate_exactly(node->value);
    case NODE_SIZE: return estimate_exactly((double)sizes->along[node->dim->index]);
    case NODE_INDEX: return estimate_exactly((double)at->along[node->dim->index]);
    case NODE_LOAD: return loaded_value(reference, node, at);
    case NODE_PRODUCT: return multiplied_value(reference, node, at);
    case NODE_COMPUTE: return compute_value(reference, node);
    case NODE_WIDEN: return rounded_arg(reference, node, kind_dtype(node->kind));
    case NODE_CAST: return rounded_arg(reference, node, node->dtype);
    case NODE_STORE: return rounded_arg(reference, node, node->tensor->dtype);
    case NODE_PARTIAL:       /* only passes make these */
    case NODE_REDUCE: break; /* reference_value does these first */
    }
    BUG("cannot evaluate a node of type %d", node->type);
}

/* ---- The walk ---- */

static void find_steps(Reference *reference, const Node *root) {
    Node *const *nodes = reference->problem->graph->nodes.items;
    Arena scratch = {0};
    bool *needed = NEW(&scratch, bool, root->id + 1);
    needed[root->id] = true;
    for (int id = root->id; id >= 0; id--) {
        const Node *node = nodes[id];
        if (!needed[id] || node->type == NODE_PRODUCT || node->type == NODE_REDUCE) continue;
        for (int i = 0; i < node->arity; i++) needed[node->args[i]->id] = true;
    }
    Memo *memo = &reference->memos[root->id];
    for (int id = 0; id <= root->id; id++) {
        if (!needed[id]) continue;
        PUSH(reference->arena, memo->steps, nodes[id]);
        if (nodes[id]->type == NODE_REDUCE) PUSH(reference->arena, memo->reductions, nodes[id]);
    }
    memo->reduced_values = NEW(reference->arena, Estimate, memo->reductions.count);
    arena_free(&scratch);
}

Nodes reference_steps(Reference *reference, const Node *root) {
    if (reference->memos[root->id].steps.count == 0) find_steps(reference, root);
    return reference->memos[root->id].steps;
}

static void remember(Reference *reference, const Node *node, uint64_t point, Estimate estimate) {
    Memo *memo = &reference->memos[node->id];
    memo->latest = (Value){true, point, estimate};
    memo->addends = addends_of(reference, node, estimate.truth);
}

/* Takes the steps in order, so a long chain of nodes makes no deep recursion. */
static void take_steps(Reference *reference, const Memo *root, const Point *at) {
    const Estimate *reduced = root->reduced_values;
    EACH (step, root->steps) {
        const uint64_t point = number_for(reference, step, at);
        if (step->type == NODE_REDUCE)
            remember(reference, step, point, *reduced++);
        else if (!holds(&reference->memos[step->id].latest, point))
            remember(reference, step, point, evaluate(reference, step, at));
    }
}

Estimate reference_value(Reference *reference, const Node *node, const Point *at) {
    Memo *memo = &reference->memos[node->id];
    if (memo->steps.count == 0) find_steps(reference, node);
    /* These come first, because their walks leave other nodes at other coordinates. */
    for (int i = 0; i < memo->reductions.count; i++)
        memo->reduced_values[i] = reduced_value(reference, memo->reductions.items[i], at);
    take_steps(reference, memo, at);
    return memo->latest.estimate;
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
