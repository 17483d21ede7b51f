/* Every reduction is a state and a way to combine two states. Threads, warps, tiles and sweeps all
 * combine them alike, and always in a fixed order, so results are the same from run to run. */
#include "lower/states.h"

#include "lower/dtypes.h"

#include <math.h>

static bool finds_index(const Node *reduction) {
    return reduction->reduction == REDUCE_ARGMAX || reduction->reduction == REDUCE_ARGMIN;
}

static bool on_floats(const Node *reduction) {
    return reduction->args[0]->kind == KIND_FLOAT;
}

const char *state_type(const Node *reduction) {
    return state_bytes(reduction) > VALUE_BYTES ? T_U64 : kind_type(reduction->kind);
}

static bool has_namesake(const Graph *graph, const Node *reduction) {
    EACH (other, graph->nodes)
        if (other != reduction && other->type == NODE_REDUCE && !other->name &&
            other->reduction == reduction->reduction)
            return true;
    return false;
}

/* Of two sums that the source leaves unnamed, that of `loss` is "loss_sum". */
const char *state_name(const Lowering *l, const Node *reduction) {
    if (reduction->name) return reduction->name;
    const Node *operand = reduction->args[0];
    const char *verb = reduction_name(reduction->reduction);
    if ((!operand->name && !operand->tensor) || !has_namesake(l->graph, reduction)) return verb;
    return format(l->b->arena, "%s_%s", view_name(l->b->arena, operand), verb);
}

/* The value that changes nothing. It can tie for an index, but then loses to a lower one. */
static Val neutral_value(Builder *b, const Node *reduction) {
    if (reduction->reduction == REDUCE_SUM) return on_floats(reduction) ? real(b, 0) : VAL(0);
    if (reduction->reduction == REDUCE_MIN || reduction->reduction == REDUCE_ARGMIN)
        return on_floats(reduction) ? real(b, INFINITY) : VAL(INT32_MAX);
    return on_floats(reduction) ? real(b, -INFINITY) : VAL(INT32_MIN);
}

/* The candidate 0 has the index -1, and every real one beats it. */
Val empty_state(Builder *b, const Node *reduction) {
    if (finds_index(reduction)) return VAL(0);
    const Val neutral = neutral_value(b, reduction);
    return reduction->reduction == REDUCE_LOGSUMEXP ? apply(b, "lse_pair", neutral, real(b, 0))
                                                    : neutral;
}

/* argmin turns the order round first. -1 - v does that for integers, and cannot overflow. */
static Val rank_of(Builder *b, const Node *reduction, Val value) {
    if (reduction->reduction == REDUCE_ARGMIN)
        value = on_floats(reduction) ? unary(C_NEG, value) : sub(-1, value);
    return apply(b, on_floats(reduction) ? "rank_of_f32" : "rank_of_i32", value);
}

Val state_of(Builder *b, const Node *reduction, Val value, const Point *point) {
    if (reduction->reduction == REDUCE_LOGSUMEXP) return apply(b, "lse_pair", value, real(b, 1));
    if (!finds_index(reduction)) return value;
    return apply(b, "candidate", rank_of(b, reduction, value),
                 point->at[__builtin_ctzll(reduction->over)]);
}

Val combine_states(Builder *b, const Node *reduction, Val first, Val second) {
    static const char *const combiners[REDUCTION_COUNT][2] = {
        [REDUCE_SUM] = {"wrapping_add", NULL},
        [REDUCE_MAX] = {"max_i32", "max_nan"},
        [REDUCE_MIN] = {"min_i32", "min_nan"},
        [REDUCE_LOGSUMEXP] = {NULL, "lse_combine"},
        [REDUCE_ARGMAX] = {"best_candidate", "best_candidate"},
        [REDUCE_ARGMIN] = {"best_candidate", "best_candidate"},
    };
    const char *combiner = combiners[reduction->reduction][on_floats(reduction)];
    return combiner ? apply(b, combiner, first, second) : add(first, second);
}

static Val neutral_outside(Builder *b, const Node *reduction, Val value, Val inside) {
    if (!inside.expr) return value;
    const Val neutral = neutral_value(b, reduction);
    return let(b, "counted",
               on_floats(reduction) ? apply(b, "masked_f32", value, inside, neutral)
                                    : choose(b, inside, value, neutral));
}

Val extend_state(Builder *b, const Node *reduction, Val state, Val value, const Point *point,
                 Val inside) {
    /* In this form, ptxas makes one conditional instruction of both. */
    if (inside.expr && same(state_type(reduction), T_FLOAT))
        return apply(b, "masked_f32", combine_states(b, reduction, state, value), inside, state);
    value = neutral_outside(b, reduction, value, inside);
    return combine_states(b, reduction, state, state_of(b, reduction, value, point));
}

Val result_of_state(Builder *b, const Node *reduction, Val state) {
    if (reduction->reduction == REDUCE_LOGSUMEXP) return apply(b, "lse_result", state);
    return finds_index(reduction) ? apply(b, "index_of_candidate", state) : state;
}

/* ---- Between lanes ---- */

Val swap_state(Builder *b, const Node *reduction, Val state, Val bit) {
    const char *type = state_type(reduction);
    const char *suffix = same(type, T_U64) ? "u64" : same(type, T_FLOAT) ? "f32" : "i32";
    return apply(b, format(b->arena, "shuffle_xor_%s", suffix), state, bit);
}

void combine_lanes(Builder *b, const Node *reduction, Val state, int bits) {
    UNROLLED_FOR (b, bit, bits) {
        LET(b, other, swap_state(b, reduction, state, binary(C_SHL, VAL(1), bit)));
        assign(b, state, combine_states(b, reduction, state, other));
    }
}

/* ---- Leaders: ranking every float would take twice the instructions ---- */

bool can_have_leader(const Node *reduction) {
    return finds_index(reduction) && on_floats(reduction);
}

Val first_leader(Builder *b) {
    return apply(b, "leader_at", real(b, -INFINITY), 0);
}

Val challenge_leader(Builder *b, const Node *reduction, Val leader, Val value, Val place,
                     Val inside) {
    value = neutral_outside(b, reduction, value, inside);
    if (reduction->reduction == REDUCE_ARGMIN) value = unary(C_NEG, value);
    return apply(b, "challenge", leader, value, place);
}
