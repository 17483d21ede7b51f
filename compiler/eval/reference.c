/* Evaluates a node at one point, remembering what later points can use again. */
#include "eval/reference.h"
#include "graph/uniform.h"

#include <math.h>

/* A prime, so that the points of a walk spread over the whole table. */
enum { MAX_KEPT = 65521 };

typedef struct {
    bool filled;
    uint64_t point; /* its number among the node's points */
    Estimate estimate;
} Value;

/* A reduction that has no table keeps its values as far as there is room. Its walk is here and not
 * on the stack, since reductions may nest thousands deep. */
typedef struct {
    Value *kept;
    uint64_t room;
    Reducer *reducer;
    Walk walk;
} Reduced;

/* Each node remembers its latest value. That is enough for a shared value to be computed once, and
 * for one that lacks the fastest-moving dimension to be kept while that moves. */
typedef struct Memo {
    Value latest;
    Addends addends; /* of the latest value */
    Reduced *reduced;

    /* If it has been asked for: */
    Nodes steps, elsewhere; /* the second are those of the first that look elsewhere */
    struct Found {
        Estimate estimate;
        Addends addends;
    } * found; /* one for each of those */
} Memo;

Reference reference_begin(Arena *arena, const Problem *problem) {
    const int count = problem->graph->nodes.count;
    return (Reference){arena,
                       problem,
                       NEW(arena, Products, 1),
                       count_users(arena, problem->graph),
                       NEW(arena, const Estimate *, count),
                       NEW(arena, Memo, count)};
}

void reference_reach(Reference *reference, const Node *store) {
    add_products(reference->arena, reference->problem, reference->products, store->id);
}

Reference reference_new(Arena *arena, const Problem *problem) {
    const Reference reference = reference_begin(arena, problem);
    add_products(arena, problem, reference.products, problem->graph->nodes.count);
    return reference;
}

Reference reference_fork(Arena *arena, const Reference *reference) {
    Reference fork = *reference;
    fork.arena = arena;
    fork.memos = NEW(arena, Memo, reference->problem->graph->nodes.count);
    fork.members = NULL;
    fork.terms = NULL;
    return fork;
}

static uint64_t number_for(const Reference *reference, const Node *node, const Point *at) {
    return point_number(node->dims, &reference->problem->sizes, at);
}

static bool holds(const Value *value, uint64_t point) {
    return value->filled && value->point == point;
}

/* ---- Reductions ---- */

static Reduced *reduced_new(const Reference *reference, const Node *node) {
    const Problem *problem = reference->problem;
    const double points = point_count(node->dims, &problem->sizes);
    Reduced *reduced = NEW(reference->arena, Reduced, 1);
    reduced->room = points < MAX_KEPT ? (uint64_t)points : MAX_KEPT;
    reduced->kept = NEW(reference->arena, Value, reduced->room);
    reduced->reducer = reducer_new(reference->arena, problem, node);
    reduced->walk.dims = node->over;
    reduced->walk.sizes = &problem->sizes;
    return reduced;
}

static Estimate reduced_value(Reference *reference, const Node *node, const Point *at) {
    const uint64_t point = number_for(reference, node, at);
    if (reference->tables[node->id]) return reference->tables[node->id][point];
    Memo *memo = &reference->memos[node->id];
    if (!memo->reduced) memo->reduced = reduced_new(reference, node);
    Reduced *reduced = memo->reduced;
    Value *kept = &reduced->kept[point % reduced->room];
    if (holds(kept, point)) return kept->estimate;

    Walk *walk = &reduced->walk;
    walk->at = *at;
    for (DimSet rest = node->over; rest;) walk->at.along[take_dim(&rest)] = 0;
    for (walk->done = point_count(node->over, walk->sizes) == 0; !walk->done; walk_next(walk)) {
        const Estimate term = reference_value(reference, node->args[0], &walk->at);
        reducer_add(reduced->reducer, &term);
    }
    reducer_aim(reduced->reducer, at);
    *kept = (Value){true, point, reducer_finish(reduced->reducer)};
    return kept->estimate;
}

/* ---- Other nodes, whose operands are up to date ---- */

static const Memo *arg_memo(const Reference *reference, const Node *node, int which) {
    return &reference->memos[node->args[which]->id];
}

static bool is_float_sum(const Node *node) {
    return node->kind == KIND_FLOAT && is_addition(node);
}

static Addends addends_of(const Reference *reference, const Node *node, double truth) {
    if (node->type == NODE_PRODUCT) return reference->memos[node->id].addends; /* set with it */
    if (!is_float_sum(node)) return (Addends){0, fabs(truth), fabs(truth), 0, INFINITY};
    return join_addends(arg_memo(reference, node, 0)->addends,
                        arg_memo(reference, node, 1)->addends);
}

/* Only a factor's one user can fuse it, into a multiply-add or a scaled sum. */
static Latitude latitude_of(const Reference *reference, const Node *node) {
    const bool may_fuse =
        (node->op == OP_MUL || node->op == OP_DIV) && reference->users[node->id] == 1;
    return (reference->problem->graph->fast_math ? FAST_MATH : STRICT) |
           (may_fuse ? MAY_STAY_UNROUNDED : STRICT);
}

static Estimate compute_value(const Reference *reference, const Node *node) {
    Estimate args[MAX_ARITY];
    for (int i = 0; i < node->arity; i++) args[i] = arg_memo(reference, node, i)->latest.estimate;
    const Kind operand_kind = node->args[node->arity - 1]->kind; /* past the test of a `where` */
    Estimate result = estimate_op(node->op, operand_kind, args, latitude_of(reference, node));
    if (is_float_sum(node))
        allow_one_accumulator(&result, arg_memo(reference, node, 0)->addends,
                              arg_memo(reference, node, 1)->addends);
    return result;
}

/* A seed that may be any of several, as an argmax of near ties may, could give any number. */
static Estimate drawn_value(const Reference *reference, const Node *node) {
    Number truths[MAX_ARGS] = {0};
    bool is_certain = true;
    for (int i = 0; i < node->arity; i++) {
        const Estimate *arg = &arg_memo(reference, node, i)->latest.estimate;
        truths[i] = arg->truth;
        is_certain &= arg->low == arg->truth && arg->high == arg->truth;
    }
    const Number truth = uniform_value(truths, node->arity);
    return is_certain ? estimate_exactly(truth) : (Estimate){truth, 0, 1 - 0x1p-24};
}

static Estimate rounded_arg(const Reference *reference, const Node *node, evt_dtype dtype) {
    return estimate_round(dtype, &arg_memo(reference, node, 0)->latest.estimate);
}

static Estimate loaded_value(const Reference *reference, const Node *load, const Point *at) {
    const Array *array = &reference->problem->arrays[load->tensor->index];
    const uint8_t *element = array_picked_element(array, &load->picks, at);
    return estimate_exactly(dtype_decode(load->tensor->dtype, element));
}

static Estimate evaluate(Reference *reference, const Node *node, const Point *at) {
    const Point *sizes = &reference->problem->sizes;
    switch (node->type) {
    case NODE_CONSTANT: return estimate_exactly(node->value);
    case NODE_SIZE: return estimate_exactly((double)sizes->along[node->dim->index]);
    case NODE_INDEX: return estimate_exactly((double)at->along[node->dim->index]);
    case NODE_LOAD: return loaded_value(reference, node, at);
    case NODE_PRODUCT:
        return product_value(reference->products->by_id[node->id], (const Point *[]){at, at},
                             &reference->memos[node->id].addends);
    case NODE_COMPUTE: return compute_value(reference, node);
    case NODE_UNIFORM: return drawn_value(reference, node);
    case NODE_WIDEN: return rounded_arg(reference, node, kind_dtype(node->kind));
    case NODE_CAST: return rounded_arg(reference, node, node->dtype);
    case NODE_STORE: return rounded_arg(reference, node, node->tensor->dtype);
    case NODE_TALLY:
    case NODE_INNER:
    case NODE_RUNNING:
    case NODE_CARRIED:
    case NODE_PARTIAL: /* only passes make these */
    case NODE_GATHER:
    case NODE_REDUCE: break; /* reference_value does these first */
    }
    BUG("cannot evaluate a node of type %d", node->type);
}

/* How many of its operands, from the first, are taken at the node's own coordinates. */
static int count_steps_before(const Node *node) {
    return node->type == NODE_STORE                              ? 1
           : node->type == NODE_PRODUCT || looks_elsewhere(node) ? 0
                                                                 : node->arity;
}

/* 0 if finite, 1 for an infinity and 2 for a NaN. */
static int trouble_of(double value) {
    return isnan(value) ? 2 : !isfinite(value);
}

/* An infinity or a NaN that the source or an input gives, as a mask does, is no fault. Nor is one
 * in the branch that a `where` does not take. */
static float count_faults(const Reference *reference, const Node *node, double truth) {
    if (node->arity == 0) return 0;
    float faults = 0;
    int inherited = 0;
    for (int i = 0; i < count_steps_before(node); i++) {
        const Estimate *arg = &arg_memo(reference, node, i)->latest.estimate;
        if (is_operation(node, OP_WHERE) &&
            i == (arg_memo(reference, node, 0)->latest.estimate.truth != 0 ? 2 : 1))
            continue;
        faults += arg->faults;
        inherited = max_int(inherited, trouble_of((double)arg->truth));
    }
    return faults + (float)(trouble_of((float)truth) > inherited);
}

/* ---- The walk ---- */

Nodes reference_steps(Reference *reference, const Node *root) {
    Memo *memo = &reference->memos[root->id];
    if (memo->steps.count) return memo->steps;
    Node *const *nodes = reference->problem->graph->nodes.items;
    Arena scratch = {0};
    bool *needed = NEW(&scratch, bool, root->id + 1);
    needed[root->id] = true;
    for (int id = root->id; id >= 0; id--) {
        const Node *node = nodes[id];
        for (int i = 0; needed[id] && i < count_steps_before(node); i++)
            needed[node->args[i]->id] = true;
    }
    for (int id = 0; id <= root->id; id++) {
        if (!needed[id]) continue;
        PUSH(reference->arena, memo->steps, nodes[id]);
        if (looks_elsewhere(nodes[id])) PUSH(reference->arena, memo->elsewhere, nodes[id]);
    }
    memo->found = NEW(reference->arena, struct Found, memo->elsewhere.count);
    arena_free(&scratch);
    return memo->steps;
}

static void remember(Reference *reference, const Node *node, uint64_t point, Estimate estimate) {
    Memo *memo = &reference->memos[node->id];
    memo->latest = (Value){true, point, estimate};
    memo->addends = addends_of(reference, node, estimate.truth);
    if (node->type == NODE_PRODUCT || !looks_elsewhere(node))
        memo->latest.estimate.faults = count_faults(reference, node, estimate.truth);
}

/* Takes the steps in order, so a long chain of nodes makes no deep recursion. */
static void take_steps(Reference *reference, const Memo *root, const Point *at) {
    const struct Found *found = root->found;
    EACH (step, root->steps) {
        const uint64_t point = number_for(reference, step, at);
        if (looks_elsewhere(step)) {
            reference->memos[step->id].addends = found->addends;
            remember(reference, step, point, found++->estimate);
        } else if (!holds(&reference->memos[step->id].latest, point)) {
            remember(reference, step, point, evaluate(reference, step, at));
        }
    }
}

static void look_elsewhere(Reference *reference, const Node *node, const Point *at,
                           struct Found *found) {
    const Memo *memo = &reference->memos[node->id];
    if (node->type == NODE_REDUCE)
        found->estimate = reduced_value(reference, node, at);
    else if (holds(&memo->latest, number_for(reference, node, at)))
        *found = (struct Found){memo->latest.estimate, memo->addends};
    else
        found->estimate = indexed_value(reference, node, at, &found->addends);
}

Estimate reference_value(Reference *reference, const Node *node, const Point *at) {
    Memo *memo = &reference->memos[node->id];
    reference_steps(reference, node);
    /* These come first, because they leave other nodes at other coordinates. */
    for (int i = 0; i < memo->elsewhere.count; i++)
        look_elsewhere(reference, memo->elsewhere.items[i], at, &memo->found[i]);
    take_steps(reference, memo, at);
    return memo->latest.estimate;
}
