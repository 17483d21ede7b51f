/* Carries gradients from the outputs back to the inputs, a value at a time. */
#include "grad/derivation.h"

/* A term of a value's gradient. It lacks any dimension that it is constant along.
 *
 * Outside its mask a share is 0, whatever `value` holds there. The mask goes along with the share
 * and is applied last, since a 0 that was put in first would meet the derivatives of the branch
 * that `where` did not take, and those may be infinite. */
typedef struct {
    Value *value;
    Value *mask;       /* or NULL */
    bool is_masked;    /* `value` is 0 there already */
    const Value *pick; /* it is for just the place that this picks, which is known; or NULL */
} Share;

typedef VEC(Share *) Shares;

typedef struct {
    Derivation *d;
    Pool *pool;
    const bool *active;
    Shares *shares; /* by Value.id */
} Sweep;

/* ---- Which values take part ---- */

/* How many operands, from the first, a gradient may reach. The others are indices. */
static int operand_count(const Value *value) {
    if (value->kind == KIND_BOOL || value->type == VALUE_OPAQUE || reduces_by(value, "argmax") ||
        reduces_by(value, "argmin") || (value->type == VALUE_OP && !op_info(value->op)->gradients))
        return 0;
    return value->args.count - (value->type == VALUE_PICK || groups_of(value));
}

bool *find_active(const Derivation *d, Ports inputs) {
    bool *active = NEW(d->arena, bool, (size_t)d->forward_count);
    EACH (input, inputs) active[input->value->id] = true;
    for (int id = 0; id < d->forward_count; id++) {
        const Value *value = d->pool.values.items[id];
        for (int i = 0; i < operand_count(value); i++) active[id] |= active[arg_of(value, i)->id];
    }
    return active;
}

/* ---- Masks ---- */

static Value *binary(Pool *pool, Op op, Value *x, Value *y) {
    return simple_op(pool, op, x, y, NULL);
}

static Value *masked(Pool *pool, Share share) {
    if (!share.mask || share.is_masked) return share.value;
    return simple_op(pool, OP_WHERE, share.mask, share.value, value_integer(pool, 0));
}

static Share restricted(Pool *pool, Share share, Value *mask) {
    return (Share){share.value, share.mask ? binary(pool, OP_AND, share.mask, mask) : mask};
}

static Value *is_any(Pool *pool, Value *count) {
    return count->kind == KIND_BOOL ? count : binary(pool, OP_GT, count, value_integer(pool, 0));
}

/* The share, ready to be summed along these dimensions. */
static Share settled(Pool *pool, Share share, DimSet over) {
    if (!share.mask || !(share.mask->dims & over)) return share;
    Value *value = masked(pool, share);
    return (Share){value, is_any(pool, simple_sum(pool, share.mask, share.mask->dims & over)),
                   true};
}

static bool is_opposite(const Value *a, const Value *b) {
    return (is_op(a, OP_NOT) && arg_of(a, 0) == b) || (is_op(b, OP_NOT) && arg_of(b, 0) == a);
}

static Share added(Pool *pool, Share a, Share b) {
    if (!a.value) return b;
    if (a.mask == b.mask && a.is_masked == b.is_masked)
        return (Share){binary(pool, OP_ADD, a.value, b.value), a.mask, a.is_masked};
    if (a.mask && b.mask && is_opposite(a.mask, b.mask))
        return (Share){simple_op(pool, OP_WHERE, a.mask, a.value, b.value)};
    Value *first = masked(pool, a), *second = masked(pool, b);
    return (Share){binary(pool, OP_ADD, first, second),
                   a.mask && b.mask ? binary(pool, OP_OR, a.mask, b.mask) : NULL, true};
}

/* ---- Collecting shares ---- */

/* Gives an operand its share of a term that has the dimensions `dims`. */
static void pass(const Sweep *s, const Value *to, Share share, DimSet dims) {
    if (!s->active[to->id] || is_number(share.value, 0)) return;
    share = settled(s->pool, share, dims & ~to->dims);
    share.value = simple_sum(s->pool, share.value, dims & ~to->dims);
    PUSH(s->d->arena, s->shares[to->id], arena_copy(s->d->arena, &share, sizeof share));
}

/* All the shares that picks along this dimension have left, as one. */
static Share stacked(const Sweep *s, Shares shares, const Dim *dim) {
    Value values = {VALUE_STACK, .dim = dim}, masks = values;
    bool is_partial = false;
    for (int place = 0; place < dim->fixed; place++) {
        Share layer = {0};
        EACH (share, shares)
            if (share->pick && share->pick->dim == dim && is_number(arg_of(share->pick, 1), place))
                layer = added(s->pool, layer, *share);
        Value *value = layer.value ? masked(s->pool, layer) : value_integer(s->pool, 0);
        Value *mask =
            layer.mask ? layer.mask : value_literal(s->pool, layer.value ? "true" : "false");
        PUSH(s->d->arena, values.args, value);
        PUSH(s->d->arena, masks.args, mask);
        is_partial |= layer.mask || !layer.value;
    }
    Value *value = new_value(s->pool, values);
    return (Share){value, is_partial ? new_value(s->pool, masks) : NULL, true};
}

/* Shares with one mask are added before it is applied. */
static Share total_of(const Sweep *s, Shares shares) {
    Shares sums = {0};
    DimSet stacked_dims = 0;
    EACH (share, shares) {
        if (share->pick && (stacked_dims & dim_bit(share->pick->dim))) continue;
        if (share->pick) stacked_dims |= dim_bit(share->pick->dim);
        const Share term = share->pick ? stacked(s, shares, share->pick->dim) : *share;
        int at = 0;
        while (at < sums.count && sums.items[at]->mask != term.mask) at++;
        if (at == sums.count) PUSH(s->d->arena, sums, NEW(s->d->arena, Share, 1));
        *sums.items[at] = added(s->pool, *sums.items[at], term);
    }
    Share total = {0};
    EACH (sum, sums) total = added(s->pool, total, *sum);
    return total;
}

/* ---- Operations and calls ---- */

/* Whether it is 0 wherever `of` is. */
static bool keeps_zeros(const Value *value, const Value *of) {
    if (is_op(of, OP_NEG)) of = arg_of(of, 0);
    if (is_op(value, OP_NEG)) value = arg_of(value, 0);
    return value == of;
}

static void pass_by_rule(const Sweep *s, Value *value, Values operands, Share share) {
    DimSet dims = value->dims, reduced = 0;
    EACH (operand, operands) {
        dims |= operand->dims;
        if (value->type == VALUE_CALL && operand->type == VALUE_SIZE)
            reduced |= dim_bit(operand->dim);
    }
    share = settled(s->pool, share, reduced);
    if (is_op(value, OP_MUL) && operands.items[0] == operands.items[1]) {
        share.value = binary(s->pool, OP_MUL, share.value, value_integer(s->pool, 2));
        operands.count = 1;
    }
    for (int i = 0; i < operands.count; i++) {
        if (!s->active[operands.items[i]->id]) continue;
        Share own = share;
        own.value = stated_gradient(s->d, value, i, share.value);
        own.is_masked &= keeps_zeros(own.value, share.value);
        if (is_op(value, OP_WHERE)) {
            Value *test = arg_of(value, 0);
            own = restricted(s->pool, own, i == 1 ? test : binary(s->pool, OP_NOT, test, NULL));
        }
        pass(s, operands.items[i], own, dims);
    }
}

static bool has_rules(const Sweep *s, const Value *call) {
    for (int i = 0; i < call->written.count; i++)
        if (s->active[call->written.items[i]->id] && !states_gradient(s->d, call, i)) return false;
    return true;
}

/* ---- Reductions ---- */

/* The gradient of a grouped sum, for each of its terms. */
static Share by_group(Pool *pool, const Value *sum, Value *gradient) {
    Value *picked = simple_pick(pool, gradient, sum->dim, groups_of(sum));
    return (Share){picked, lies_along(pool, groups_of(sum), sum->dim), picked != gradient};
}

/* Ties share evenly. They are found by equality, which holds only within one kernel's bits. */
static Share to_extremes(const Sweep *s, Value *extreme, Share share) {
    Value *is_tied = binary(s->pool, OP_EQ, arg_of(extreme, 0), extreme);
    Value *ties = simple_sum(s->pool, is_tied, extreme->over);
    if (!ties->hint) ties->hint = "ties";
    PUSH(s->d->arena, s->d->unsaved, extreme);
    Value *each = binary(s->pool, OP_DIV, share.value, ties);
    return (Share){simple_op(s->pool, OP_WHERE, is_tied, each, value_integer(s->pool, 0)),
                   share.mask};
}

static void pass_reduction(const Sweep *s, Value *value, Share share) {
    Pool *pool = s->pool;
    Value *terms = arg_of(value, 0);
    if (groups_of(value)) {
        const Share whole = settled(pool, share, dim_bit(value->dim));
        share = by_group(pool, value, masked(pool, whole));
        if (whole.mask) {
            const bool is_masked = share.is_masked;
            share = restricted(pool, share, whole.mask);
            share.is_masked = is_masked;
        }
    } else if (reduces_by(value, "mean")) {
        share.value = per_element(pool, share.value, value->over);
    } else if (reduces_by(value, "logsumexp")) {
        Value *weight = binary(pool, OP_EXP, binary(pool, OP_SUB, terms, value), NULL);
        share = (Share){binary(pool, OP_MUL, share.value, weight), share.mask};
    } else if (!reduces_by(value, "sum")) {
        share = to_extremes(s, value, share);
    }
    pass(s, terms, share, terms->dims | LAST(value->args)->dims);
}

/* ---- Matmuls ---- */

static Value *new_dot(Pool *pool, Value *a, Value *b, DimSet over) {
    return new_value(pool, (Value){VALUE_DOT, .over = over, .args = value_list(pool, a, b, NULL)});
}

/* Tensor cores sum a sparse operand only along its sparse dimension. Its product with an identity
 * matrix is a dense copy, which can be summed along any. */
static Value *densified(const Sweep *s, Value *operand) {
    Pool *pool = s->pool;
    if (!operand->is_sparse) return operand;
    if (operand->type != VALUE_INPUT) {
        Value *whole = densified(s, arg_of(operand, 0));
        if (operand->type == VALUE_CALL) return whole;
        return simple_pick(pool, whole, operand->dim, arg_of(operand, 1));
    }
    const Dim *dim = LAST(operand->order), *alias = alias_of(s->d, dim);
    Value *index = value_index(pool, dim);
    Value *identity =
        simple_cast(pool, binary(pool, OP_EQ, index, value_index(pool, alias)), operand->dtype);
    Value *copy = simple_pick(pool, new_dot(pool, operand, identity, dim_bit(dim)), alias, index);
    copy = simple_cast(pool, copy, (Dtype){EVT_BF16, "bf16"});
    if (!copy->hint) copy->hint = format(pool->arena, "%s_dense", operand->word);
    return copy;
}

static Dtype dtype_to_meet(const Value *operand) {
    return dtype_bits(operand->dtype.id) < 16 ? (Dtype){EVT_BF16, "bf16"} : operand->dtype;
}

static bool is_gathered(const Value *value) {
    while (value->type == VALUE_CALL || value->type == VALUE_CAST) value = arg_of(value, 0);
    return value->type == VALUE_PICK && arg_of(value, 1)->dims;
}

/* The gradient times `other`, summed along `over`. A scalar factor of the gradient is applied
 * afterwards, if that leaves an operand that needs no cast. */
static Value *contracted(const Sweep *s, const Value *dot, Value *gradient, Value *other,
                         DimSet over) {
    Pool *pool = s->pool;
    const Dtype dtype = dtype_to_meet(other);
    const bool scales =
        is_op(gradient, OP_NEG) ||
        ((is_op(gradient, OP_MUL) || is_op(gradient, OP_DIV)) && !arg_of(gradient, 1)->dims);
    if (over && scales && arg_of(gradient, 0)->dtype.name &&
        same(arg_of(gradient, 0)->dtype.name, dtype.name))
        return binary(pool, gradient->op, contracted(s, dot, arg_of(gradient, 0), other, over),
                      gradient->args.count > 1 ? arg_of(gradient, 1) : NULL);
    const DimSet needed = dot->dim ? (over & ~groups_of(dot)->dims) | dim_bit(dot->dim) : over;
    Value *operand = simple_cast(pool, expanded(pool, gradient, needed), dtype);
    if (dot->dim) operand = by_group(pool, dot, operand).value;
    return new_dot(pool, operand, other, over);
}

static void pass_product(const Sweep *s, const Value *dot, Share share) {
    Pool *pool = s->pool;
    Value *gradient = masked(pool, share);
    const DimSet dims = arg_of(dot, 0)->dims | arg_of(dot, 1)->dims | LAST(dot->args)->dims;
    for (int side = 0; side < 2; side++) {
        const Value *operand = arg_of(dot, side);
        if (!s->active[operand->id]) continue;
        Value *other = densified(s, arg_of(dot, !side));
        /* Rows that picked their weights are summed afterwards, so that the rest is one main loop.
         */
        DimSet over = other->dims & ~operand->dims;
        if (over & other->plain) over &= other->plain;
        /* With nothing to sum, it is a matmul only if a gather's adjoint will sum it. */
        Share own = {over || dot->dim || is_gathered(operand)
                         ? contracted(s, dot, gradient, other, over)
                         : binary(pool, OP_MUL, gradient, other)};
        if (share.mask && !dot->dim && !(share.mask->dims & over))
            own = (Share){own.value, share.mask, true};
        if (dot->dim && !(groups_of(dot)->dims & over))
            own = restricted(pool, own, lies_along(pool, groups_of(dot), dot->dim));
        pass(s, operand, own, dims & ~over);
    }
}

/* ---- Picks and stacks ---- */

/* The index that undoes index(dim) + c, index(dim) - c or c - index(dim). Otherwise NULL. */
static Value *inverse_index(Pool *pool, Value *index, const Dim *dim) {
    Value *own = value_index(pool, dim);
    if (index == own) return own;
    if (!is_op(index, OP_ADD) && !is_op(index, OP_SUB)) return NULL;
    const int side = arg_of(index, 1) == own;
    Value *offset = arg_of(index, !side);
    if (arg_of(index, side) != own || (offset->dims & dim_bit(dim))) return NULL;
    if (is_op(index, OP_SUB)) return side ? index : binary(pool, OP_ADD, own, offset);
    return binary(pool, OP_SUB, own, offset);
}

/* Each place gets the sum of the terms that picked it. */
static Value *scattered_back(const Sweep *s, const Value *pick, Value *terms) {
    Pool *pool = s->pool;
    const Dim *dim = pick->dim;
    Value *index = arg_of(pick, 1);
    DimSet over = index->dims & ~arg_of(pick, 0)->dims;
    if (index->dims & dim_bit(dim)) {
        Value *inverse = inverse_index(pool, index, dim);
        if (inverse) {
            terms = expanded(pool, terms, dim_bit(dim));
            return simple_sum(pool, simple_pick(pool, terms, dim, inverse), over);
        }
        Value *from = value_index(pool, alias_of(s->d, dim));
        terms = simple_pick(pool, terms, dim, from);
        index = simple_pick(pool, index, dim, from);
        over |= from->dims;
    }
    return simple_grouped_sum(pool, terms, over, dim, index);
}

static void pass_pick(const Sweep *s, const Value *pick, Share share) {
    enum { LONGEST_STACK = 16 };
    const Value *whole = arg_of(pick, 0);
    if (arg_of(pick, 1)->is_known && pick->dim->fixed > 0 && pick->dim->fixed <= LONGEST_STACK) {
        share.pick = pick;
        pass(s, whole, share, 0);
        return;
    }
    Value *value = scattered_back(s, pick, masked(s->pool, share));
    Value *mask = share.mask ? is_any(s->pool, scattered_back(s, pick, share.mask)) : NULL;
    pass(s, whole, (Share){value, mask, true}, 0);
}

static void pass_stack(const Sweep *s, const Value *stack, Share share) {
    for (int i = 0; i < stack->args.count; i++) {
        Value *place = value_integer(s->pool, i);
        Share layer = share;
        layer.value = simple_pick(s->pool, share.value, stack->dim, place);
        if (share.mask) layer.mask = simple_pick(s->pool, share.mask, stack->dim, place);
        if (!layer.mask || !is_number(layer.mask, 0))
            pass(s, arg_of(stack, i), layer, stack->dims & ~dim_bit(stack->dim));
    }
}

/* ---- The sweep ---- */

static void pass_on(const Sweep *s, Value *value, Share share) {
    if (value->type == VALUE_OP)
        pass_by_rule(s, value, value->args, share);
    else if (value->type == VALUE_CALL && has_rules(s, value))
        pass_by_rule(s, value, value->written, share);
    else if (value->type == VALUE_CALL || value->type == VALUE_CAST)
        pass(s, arg_of(value, 0), share, 0);
    else if (value->type == VALUE_REDUCE)
        pass_reduction(s, value, share);
    else if (value->type == VALUE_DOT)
        pass_product(s, value, share);
    else if (value->type == VALUE_PICK)
        pass_pick(s, value, share);
    else if (value->type == VALUE_STACK)
        pass_stack(s, value, share);
}

static bool is_extreme(const Value *value) {
    return reduces_by(value, "max") || reduces_by(value, "min") ||
           ((is_op(value, OP_MAXIMUM) || is_op(value, OP_MINIMUM)) &&
            arg_of(value, 0)->type == VALUE_REDUCE);
}

/* Added to another, an outer product could no longer become a grouped matmul. */
static void visit(const Sweep *s, Value *value) {
    Shares together = {0};
    EACH (share, s->shares[value->id]) {
        if (share->value->type == VALUE_DOT && !share->pick && is_gathered(value))
            pass_on(s, value, *share);
        else
            PUSH(s->d->arena, together, share);
    }
    const Share total = total_of(s, together);
    if (!total.value) return;
    if (together.count == s->shares[value->id].count)
        s->d->gradients[value->id] = masked(s->pool, total);
    pass_on(s, value, total);
}

/* A store's indices apply all at once, and picks one by one. So where an index has a dimension that
 * is still to be picked along, that one goes by another name. */
static Value *at_places(const Sweep *s, const Port *output, Value *gradient) {
    Dims dims = {0};
    DimSet brought = 0;
    for (int i = 0; i < output->places.count; i++) {
        const Dim *dim = output->scattered.items[i];
        PUSH(s->d->arena, dims, brought & dim_bit(dim) ? alias_of(s->d, dim) : dim);
        if (LAST(dims) != dim)
            gradient = simple_pick(s->pool, gradient, dim, value_index(s->pool, LAST(dims)));
        brought |= output->places.items[i]->dims;
    }
    for (int i = 0; i < dims.count; i++)
        gradient = simple_pick(s->pool, gradient, dims.items[i], output->places.items[i]);
    return gradient;
}

void propagate_gradients(Derivation *d, Ports inputs, Ports outputs, Values seeds) {
    const Sweep s = {d, &d->pool, find_active(d, inputs),
                     NEW(d->arena, Shares, (size_t)d->forward_count)};
    d->gradients = NEW(d->arena, Value *, (size_t)d->forward_count);
    for (int i = 0; i < outputs.count; i++) {
        Value *gradient = at_places(&s, outputs.items[i], seeds.items[i]);
        pass(&s, outputs.items[i]->value, (Share){gradient}, gradient->dims);
    }
    for (int id = d->forward_count - 1; id >= 0; id--) {
        Value *value = d->pool.values.items[id];
        if (s.shares[id].count && !(is_extreme(value) && cancels_out(d, value, outputs)))
            visit(&s, value);
    }
}
