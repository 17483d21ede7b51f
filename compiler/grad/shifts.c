/* A softmax subtracts a maximum only for safety. Differentiating through that would add passes over
 * every row, to find terms that sum to 0. So this follows an amount t that is added to a value. */
#include "grad/derivation.h"

/* A value gains k t, or is multiplied by exp(k t). For k = 0, these are the same. */
typedef struct {
    enum { SHIFTED, SCALED, UNKNOWN } form;
    int k;
} Effect;

static const Effect unknown = {UNKNOWN, 1};

static bool has_form(Effect effect, unsigned form) {
    return effect.k == 0 || effect.form == form;
}

static bool is_same(Effect a, Effect b) {
    return a.k == b.k && has_form(a, b.form);
}

static Effect combined(unsigned form, Effect a, int sign, Effect b) {
    const int k = a.k + sign * b.k;
    return has_form(a, form) && has_form(b, form) && k > -MAX_NODES && k < MAX_NODES
               ? (Effect){form, k}
               : unknown;
}

static Effect effect_on_op(const Value *value, const Effect *effects) {
    const Effect x = effects[arg_of(value, 0)->id], last = effects[LAST(value->args)->id];
    const int sign = is_op(value, OP_SUB) || is_op(value, OP_DIV) ? -1 : 1;
    if (is_op(value, OP_ADD) || is_op(value, OP_SUB))
        return x.form == SCALED && x.k && is_same(x, last) ? x : combined(SHIFTED, x, sign, last);
    if (is_op(value, OP_MUL) || is_op(value, OP_DIV)) return combined(SCALED, x, sign, last);
    if (is_op(value, OP_NEG)) return x.form == SHIFTED ? (Effect){SHIFTED, -x.k} : x;
    if (is_op(value, OP_EXP) && x.form == SHIFTED) return (Effect){SCALED, x.k};
    if (is_op(value, OP_LOG) && x.form == SCALED) return (Effect){SHIFTED, x.k};
    if (!is_op(value, OP_WHERE) || x.k) return unknown;
    const Effect taken = effects[arg_of(value, 1)->id];
    return is_same(taken, last) || (taken.form == SCALED && is_number(LAST(value->args), 0))
               ? taken
               : unknown;
}

/* t varies along `dims`, so nothing is known of a value that mixes places along them. */
static Effect effect_on(const Value *value, const Effect *effects, DimSet dims) {
    bool is_affected = false;
    EACH (arg, value->args) is_affected |= effects[arg->id].k != 0;
    if (!is_affected) return (Effect){0};
    const Effect x = effects[arg_of(value, 0)->id], last = effects[LAST(value->args)->id];
    if ((value->over & dims) || groups_of(value) || value->kind != KIND_FLOAT) return unknown;
    if (value->type == VALUE_OP) return effect_on_op(value, effects);
    if (value->type == VALUE_CALL || value->type == VALUE_CAST) return x;
    if (value->type == VALUE_DOT) return combined(SCALED, x, 1, last);
    const bool is_linear = reduces_by(value, "sum") || reduces_by(value, "mean") ||
                           (value->type == VALUE_PICK && !last.k && !(dims & dim_bit(value->dim)));
    return is_linear && x.form == SCALED ? x : unknown;
}

bool cancels_out(const Derivation *d, const Value *shift, Ports outputs) {
    Arena scratch = {0};
    Effect *effects = NEW(&scratch, Effect, (size_t)d->forward_count);
    effects[shift->id] = (Effect){SHIFTED, 1};
    for (int id = shift->id + 1; id < d->forward_count; id++)
        effects[id] = effect_on(d->pool.values.items[id], effects, shift->dims);
    bool cancels = true;
    EACH (output, outputs) cancels &= effects[output->value->id].k == 0;
    arena_free(&scratch);
    return cancels;
}
