/* What a chain is made of, and what its index arithmetic proves about its masks. */
#include "graph/chain.h"

#include <math.h>

/* ---- Masks ---- */

/* Deeper arithmetic is taken as unknown, which keeps these walks and the code for ranges short. */
enum { DEEPEST_BOUND = 5, MOST_MASKS = 8 };

typedef struct {
    bool is_known;
    Number value;
} Known;

static Known known_operation(const Chain *chain, const Node *node, const Known *known) {
    Number operands[MAX_ARGS] = {0};
    bool are_known = true;
    for (int i = 0; i < node->arity; i++) {
        operands[i] = known[node->args[i]->id].value;
        are_known &= known[node->args[i]->id].is_known;
    }
    if (node == chain->weight) {
        const Known score = known[weighed_score(chain)->id];
        return (Known){score.is_known && score.value == -INFINITY, 0};
    }
    if (is_operation(node, OP_WHERE)) {
        const Known test = known[node->args[0]->id], a = known[node->args[1]->id],
                    b = known[node->args[2]->id];
        if (test.is_known) return test.value != 0 ? a : b;
        return (Known){a.is_known && b.is_known && a.value == b.value, a.value};
    }
    if (!are_known || !is_arithmetic(node) || node->type == NODE_UNIFORM) return (Known){0};
    return (Known){true, value_on_gpu(node, operands)};
}

static bool is_neutral(Reduction reduction, Known term) {
    return term.is_known && term.value == (reduction == REDUCE_SUM   ? 0
                                           : reduction == REDUCE_MAX ? -INFINITY
                                                                     : INFINITY);
}

/* Whatever the inner products hold, a NaN too. */
static bool is_mask(const Graph *graph, const Chain *chain, Mask mask) {
    Arena scratch = {0};
    Known *known = NEW(&scratch, Known, (size_t)graph->nodes.count);
    EACH (node, chain->link)
        known[node->id] = node == mask.condition        ? (Known){true, !mask.shows}
                          : node->type == NODE_CONSTANT ? (Known){true, node->value}
                                                        : known_operation(chain, node, known);
    bool hides = is_neutral(REDUCE_SUM, known[chain->product->args[0]->id]);
    EACH (running, chain->running)
        hides &= is_neutral(running->reduction, known[running->args[0]->id]);
    arena_free(&scratch);
    return hides;
}

static void add_mask(Arena *arena, Chain *chain, Mask mask, int depth) {
    const Node *const *args = mask.condition->args;
    if (depth && is_operation(mask.condition, OP_NOT)) {
        add_mask(arena, chain, (Mask){args[0], !mask.shows}, depth - 1);
    } else if (depth && is_conjunction(mask)) {
        for (int i = 0; i < 2; i++) add_mask(arena, chain, (Mask){args[i], mask.shows}, depth - 1);
    } else {
        EACH (other, chain->masks)
            if (other->condition == mask.condition) return;
        PUSH(arena, chain->masks, arena_copy(arena, &mask, sizeof mask));
    }
}

static void find_masks(const Graph *graph, Chain *chain) {
    int tried = 0;
    EACH (node, chain->link) {
        if (!is_operation(node, OP_WHERE) || node->args[0]->has_inner || tried++ >= MOST_MASKS)
            continue;
        for (int shows = 0; shows < 2; shows++)
            if (is_mask(graph, chain, (Mask){node->args[0], shows}))
                add_mask(graph->arena, chain, (Mask){node->args[0], shows}, DEEPEST_BOUND);
    }
}

/* ---- Index arithmetic ---- */

static bool is_positive_constant(const Node *node) {
    return node->type == NODE_CONSTANT && node->value > 0 && node->value <= INT32_MAX;
}

static bool is_bounded_within(const Node *value, DimSet varying, int depth) {
    if (!is_integer(value->kind) || value->kind == KIND_BOOL) return false;
    if (!(value->dims & varying) || value->type == NODE_INDEX) return true;
    const bool scales = (is_operation(value, OP_MUL) || is_operation(value, OP_FLOOR_DIV)) &&
                        is_positive_constant(value->args[1]);
    const bool is_monotonic = scales || value->type == NODE_WIDEN || is_operation(value, OP_ADD) ||
                              is_operation(value, OP_SUB) || is_operation(value, OP_MINIMUM) ||
                              is_operation(value, OP_MAXIMUM) || is_operation(value, OP_ABS);
    for (int i = 0; i < value->arity; i++)
        if (!depth || !is_bounded_within(value->args[i], varying, depth - 1)) return false;
    return is_monotonic;
}

/* Whether ranges of the coordinates, along `varying`, give a range for this integer. */
static bool is_bounded(const Node *value, DimSet varying) {
    return is_bounded_within(value, varying, DEEPEST_BOUND);
}

/* The one operand that has the dimension, or -1. */
static int side_with(const Node *node, const Dim *dim) {
    const bool left = node->args[0]->dims & dim_bit(dim),
               right = node->arity > 1 && (node->args[1]->dims & dim_bit(dim));
    return left == right ? -1 : right;
}

/* Of a comparison that holds in a range along `dim`, which can be worked out from such ranges: the
 * operand that has `dim`. Otherwise -1. */
static int solved_side(const Node *comparison, const Dim *dim, DimSet varying) {
    if (comparison->type != NODE_COMPUTE || op_info(comparison->op)->typing != TYPING_COMPARE)
        return -1;
    for (int i = 0; i < 2; i++)
        if (!is_bounded(comparison->args[i], varying | dim_bit(dim))) return -1;
    for (const Node *node = comparison; node->type != NODE_INDEX;
         node = node->args[side_with(node, dim)])
        if (side_with(node, dim) < 0 || is_operation(node, OP_MUL) ||
            is_operation(node, OP_MINIMUM) || is_operation(node, OP_MAXIMUM))
            return -1;
    return side_with(comparison, dim);
}

static int count_logic(const Node *condition, int most) {
    if (condition->type != NODE_COMPUTE || op_info(condition->op)->typing != TYPING_LOGIC) return 0;
    int count = 1;
    for (int i = 0; i < condition->arity && count <= most; i++)
        count += count_logic(condition->args[i], most - count);
    return count;
}

bool narrows(Mask mask, const Dim *dim, DimSet varying) {
    const Node *condition = mask.condition;
    if (count_logic(condition, MOST_MASKS) > MOST_MASKS) return false;
    if (!(condition->dims & (varying | dim_bit(dim)))) return true;
    if (is_operation(condition, OP_NOT))
        return narrows((Mask){condition->args[0], !mask.shows}, dim, varying);
    if (is_operation(condition, OP_AND) || is_operation(condition, OP_OR)) {
        const bool left = narrows((Mask){condition->args[0], mask.shows}, dim, varying),
                   right = narrows((Mask){condition->args[1], mask.shows}, dim, varying);
        return is_conjunction(mask) ? left || right : left && right;
    }
    return solved_side(condition, dim, varying) >= 0 &&
           !is_operation(condition, mask.shows ? OP_NE : OP_EQ);
}

/* ---- The whole ---- */

static bool is_in_link(const Node *node) {
    return node->type != NODE_INNER && node->type != NODE_LOAD;
}

const Chain *chain_of(const Graph *graph, const Node *product) {
    Arena *arena = graph->arena;
    Chain *chain = MAKE(arena, Chain, product);
    Nodes roots = just_node(arena, product->args[0]);
    for (int i = FIRST_RUNNING; i < product->arity; i++) {
        PUSH(arena, chain->running, product->args[i]);
        PUSH(arena, roots, product->args[i]);
    }
    chain->link = nodes_under(arena, graph, roots, is_in_link);
    EACH (node, chain->link) {
        if (node->type == NODE_INNER) PUSH(arena, chain->inner, node);
        if (node->type == NODE_LOAD) PUSH(arena, chain->loads, node);
        if (is_operation(node, OP_EXP2) && node->is_running) chain->weight = node;
    }
    find_masks(graph, chain);
    return chain;
}
