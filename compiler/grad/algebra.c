/* The constructors of the backward pass. They simplify, and leave the source's own values alone. */
#include "grad/value.h"

/* ---- Operations ---- */

static Value *plain_op(Pool *pool, Op op, Value *x, Value *y, Value *z) {
    return new_value(pool, (Value){VALUE_OP, op, .args = value_list(pool, x, y, z)});
}

/* What a float is the negation of, or NULL. Signs move outwards, where an addition absorbs them. */
static Value *negated(const Value *value) {
    return is_op(value, OP_NEG) && value->kind == KIND_FLOAT ? arg_of(value, 0) : NULL;
}

static Value *negation(Pool *pool, Value *value) {
    if (is_number(value, 0)) return value;
    return negated(value) ? negated(value) : plain_op(pool, OP_NEG, value, NULL, NULL);
}

static Value *addition(Pool *pool, Value *x, Value *y) {
    if (is_number(y, 0) && x->kind >= y->kind) return x;
    if (is_number(x, 0) && y->kind >= x->kind) return y;
    if (negated(x) && negated(y)) return negation(pool, addition(pool, negated(x), negated(y)));
    if (negated(y)) return plain_op(pool, OP_SUB, x, negated(y), NULL);
    if (negated(x)) return plain_op(pool, OP_SUB, y, negated(x), NULL);
    if (x == y) return plain_op(pool, OP_MUL, value_integer(pool, 2), x, NULL);
    return plain_op(pool, OP_ADD, x, y, NULL);
}

static Value *scaling(Pool *pool, Op op, Value *x, Value *y) {
    if (negated(x)) return negation(pool, scaling(pool, op, negated(x), y));
    if (negated(y)) return negation(pool, scaling(pool, op, x, negated(y)));
    return is_number(y, 1) && x->kind == KIND_FLOAT ? x : plain_op(pool, op, x, y, NULL);
}

/* For the rule of `pow`, whose exponent is mostly a literal. */
static Value *folded(Pool *pool, Op op, const Value *x, const Value *y) {
    if (!y || !x->is_known || !y->is_known) return NULL;
    const double result = op_on_floats(op, x->number, y->number, 0);
    if (op_info(op)->typing == TYPING_COMPARE)
        return value_literal(pool, result != 0 ? "true" : "false");
    if (op != OP_SUB || y->kind != KIND_FLOAT || !(result >= 0 && result <= FLT_MAX) ||
        result != (float)result)
        return NULL;
    return value_literal(pool, float_digits(pool->arena, (float)result));
}

Value *simple_op(Pool *pool, Op op, Value *x, Value *y, Value *z) {
    Value *known = z ? NULL : folded(pool, op, x, y);
    if (known) return known;
    if (op == OP_NEG) return negation(pool, x);
    if (op == OP_NOT && is_op(x, OP_NOT)) return arg_of(x, 0);
    if (!y) return plain_op(pool, op, x, NULL, NULL);
    if (op == OP_ADD) return addition(pool, x, y);
    if (op == OP_SUB && negated(y)) return addition(pool, x, negated(y));
    if (op == OP_MUL || op == OP_DIV) return scaling(pool, op, x, y);
    if (op == OP_POW && is_number(y, 1)) return x;
    if ((op == OP_AND || op == OP_OR) && x == y) return x;
    if (op == OP_WHERE && x->is_known) return x->number != 0 ? y : z;
    if (op == OP_WHERE && is_op(x, OP_NOT)) return simple_op(pool, op, arg_of(x, 0), z, y);
    if (op == OP_WHERE && z && negated(y) && is_number(z, 0))
        return negation(pool, plain_op(pool, op, x, negated(y), z));
    return plain_op(pool, op, x, y, z);
}

Value *simple_cast(Pool *pool, Value *value, Dtype dtype) {
    if (value->dtype.name && same(value->dtype.name, dtype.name)) return value;
    return new_value(
        pool, (Value){VALUE_CAST, .dtype = dtype, .args = value_list(pool, value, NULL, NULL)});
}

/* An integer's product with 0 is 0, whereas a float's may be NaN. */
Value *expanded(Pool *pool, Value *value, DimSet dims) {
    Value *zero = value_integer(pool, 0), *zeros = zero;
    EACH (dim, pool->graph->dims)
        if (dims & ~value->dims & dim_bit(dim))
            zeros = plain_op(pool, OP_MUL, zeros, value_index(pool, dim), NULL);
    return zeros == zero ? value : addition(pool, value, zeros);
}

/* ---- Picks ---- */

Value *lies_along(Pool *pool, Value *index, const Dim *dim) {
    Value *from_zero = plain_op(pool, OP_GE, index, value_integer(pool, 0), NULL);
    Value *below = plain_op(pool, OP_LT, index, value_size(pool, dim), NULL);
    return plain_op(pool, OP_AND, from_zero, below, NULL);
}

/* Where the value lacks the dimension, the caller sees to an index that may be out of range. */
Value *simple_pick(Pool *pool, Value *value, const Dim *dim, Value *index) {
    if (!(value->dims & dim_bit(dim))) return value;
    if (value->type == VALUE_STACK && value->dim == dim && index->is_known)
        return arg_of(value, (int)index->number);
    return new_value(pool,
                     (Value){VALUE_PICK, .dim = dim, .args = value_list(pool, value, index, NULL)});
}

/* ---- Sums ---- */

static Value *scaled_by_sizes(Pool *pool, Op op, Value *value, DimSet dims) {
    EACH (dim, pool->graph->dims)
        if (dims & dim_bit(dim)) value = scaling(pool, op, value, value_size(pool, dim));
    return value;
}

Value *per_element(Pool *pool, Value *value, DimSet dims) {
    return scaled_by_sizes(pool, OP_DIV, value, dims);
}

static Value *reduction(Pool *pool, const char *word, Value *value, DimSet over) {
    if (!over) return value;
    if (negated(value)) return negation(pool, reduction(pool, word, negated(value), over));
    return new_value(pool, (Value){VALUE_REDUCE, .word = word, .over = over,
                                   .args = value_list(pool, value, NULL, NULL)});
}

Value *simple_mean(Pool *pool, Value *value, DimSet over) {
    return reduction(pool, "mean", value, over & value->dims);
}

/* sum(where(i == index(V), v, 0), V), for a v that lacks V, has one term at most. */
static Value *only_term(Pool *pool, const Value *value, DimSet over) {
    if (!is_op(value, OP_WHERE) || !is_number(arg_of(value, 2), 0)) return NULL;
    const Value *test = arg_of(value, 0);
    if (!is_op(test, OP_EQ) || arg_of(test, 1)->type != VALUE_INDEX) return NULL;
    Value *place = arg_of(test, 0), *term = arg_of(value, 1);
    if (over != arg_of(test, 1)->dims || ((place->dims | term->dims) & over) ||
        !is_integer(place->kind))
        return NULL;
    return plain_op(pool, OP_WHERE, lies_along(pool, place, arg_of(test, 1)->dim), term,
                    arg_of(value, 2));
}

Value *simple_sum(Pool *pool, Value *value, DimSet over) {
    if (!over) return value;
    if (negated(value)) return negation(pool, simple_sum(pool, negated(value), over));
    Value *term = only_term(pool, value, over);
    if (term) return term;
    return scaled_by_sizes(pool, OP_MUL, reduction(pool, "sum", value, over & value->dims),
                           over & ~value->dims);
}

/* The outer products of rows that picked their weights add up to a grouped matmul. */
Value *simple_grouped_sum(Pool *pool, Value *value, DimSet over, const Dim *dim, Value *groups) {
    if (!over)
        return simple_op(pool, OP_WHERE,
                         plain_op(pool, OP_EQ, groups, value_index(pool, dim), NULL), value,
                         value_integer(pool, 0));
    if (value->type == VALUE_DOT && !value->dim) {
        Value *a = arg_of(value, 0), *b = arg_of(value, 1);
        if ((over | value->over) & a->dims & b->dims && !(value->over & groups->dims) &&
            !(value->over & dim_bit(dim)))
            return new_value(pool, (Value){VALUE_DOT, .dim = dim, .over = over | value->over,
                                           .args = value_list(pool, a, b, groups)});
    }
    return new_value(pool, (Value){VALUE_REDUCE, .word = "sum", .dim = dim, .over = over,
                                   .args = value_list(pool, value, groups, NULL)});
}
