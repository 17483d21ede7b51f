/* The one constructor of values, which works out their types and shares equal ones. */
#include "grad/value.h"

#include <stdlib.h>

/* ---- Types. The program has been checked, so nothing here can fail ---- */

static Kind widest_kind(const Value *value, Kind least) {
    EACH (arg, value->args)
        if (arg->kind > least) least = arg->kind;
    return least;
}

static Kind kind_of_op(const Value *value) {
    switch (op_info(value->op)->typing) {
    case TYPING_REAL: return KIND_FLOAT;
    case TYPING_COMPARE:
    case TYPING_LOGIC: return KIND_BOOL;
    case TYPING_SELECT: return widest_kind(value, KIND_BOOL);
    case TYPING_NUMERIC:
    case TYPING_BITS: break;
    }
    return widest_kind(value, KIND_INT);
}

static Kind kind_of_reduction(const Value *value) {
    if (reduces_by(value, "mean") || reduces_by(value, "logsumexp")) return KIND_FLOAT;
    if (reduces_by(value, "argmax") || reduces_by(value, "argmin")) return KIND_INT;
    return arg_of(value, 0)->kind == KIND_BOOL ? KIND_INT : arg_of(value, 0)->kind;
}

static Kind kind_of(const Value *value) {
    switch (value->type) {
    case VALUE_SIZE:
    case VALUE_INDEX: return KIND_INT;
    case VALUE_INPUT:
    case VALUE_CAST: return dtype_kind(value->dtype.id);
    case VALUE_OP: return kind_of_op(value);
    case VALUE_REDUCE: return kind_of_reduction(value);
    case VALUE_DOT: return max_int(arg_of(value, 0)->kind, arg_of(value, 1)->kind);
    case VALUE_CALL:
    case VALUE_PICK: return arg_of(value, 0)->kind;
    case VALUE_STACK: return widest_kind(value, KIND_BOOL);
    case VALUE_LITERAL:
    case VALUE_OPAQUE: break;
    }
    return value->kind;
}

static void extend_order(Pool *pool, Value *value, Dims order, DimSet among) {
    EACH (dim, order) {
        if (!(among & ~value->dims & dim_bit(dim))) continue;
        PUSH(pool->arena, value->order, dim);
        value->dims |= dim_bit(dim);
    }
}

static void order_pick(Pool *pool, Value *value) {
    const Value *whole = arg_of(value, 0), *index = arg_of(value, 1);
    EACH (dim, whole->order) {
        if (dim == value->dim)
            extend_order(pool, value, index->order, ~whole->dims | dim_bit(dim));
        else
            extend_order(pool, value, whole->order, dim_bit(dim));
    }
    value->plain = whole->plain & ~dim_bit(value->dim);
}

/* A product has its batch first. Anything else follows its widest operand, after what that lacks.
 */
static void derive_dims(Pool *pool, Value *value) {
    if (value->type == VALUE_PICK) {
        order_pick(pool, value);
        return;
    }
    const Dims given = value->order;
    const DimSet kept = ~value->over;
    const Value *last = NULL;
    value->order = (Dims){0};
    EACH (arg, value->args) {
        if (!last || dim_count(arg->dims) > dim_count(last->dims)) last = arg;
        value->plain |= arg->plain & kept;
    }
    if (value->dim && value->type != VALUE_SIZE)
        extend_order(pool, value, (Dims){&value->dim, 1}, kept);
    if (value->type == VALUE_DOT) {
        last = arg_of(value, 1);
        extend_order(pool, value, arg_of(value, 0)->order, kept & last->dims);
    }
    const DimSet own = value->dims & (value->dim ? dim_bit(value->dim) : 0);
    if (last) {
        EACH (arg, value->args) extend_order(pool, value, arg->order, kept & ~last->dims);
        extend_order(pool, value, last->order, kept);
    }
    const DimSet of_args = value->dims;
    extend_order(pool, value, given, kept);
    value->plain |= own | (value->dims & ~of_args);
}

/* ---- Making values ---- */

static void **slot_for(Pool *pool, const Value *pattern) {
    Text key = {.arena = pool->arena};
    append(&key, "%d %d %s %s %d %llx", pattern->type, pattern->op,
           pattern->word ? pattern->word : "", pattern->dtype.name ? pattern->dtype.name : "",
           pattern->dim ? pattern->dim->index : -1, (unsigned long long)pattern->over);
    EACH (arg, pattern->args) append(&key, " %d", arg->id);
    EACH (arg, pattern->written) append(&key, ",%d", arg->id);
    return map_slot(&pool->interned, key.bytes, key.length);
}

Value *new_value(Pool *pool, Value pattern) {
    void **slot = slot_for(pool, &pattern);
    if (*slot) return *slot;
    Value *value = *slot = arena_copy(pool->arena, &pattern, sizeof pattern);
    value->id = pool->values.count;
    value->kind = kind_of(value);
    derive_dims(pool, value);
    if (value->type == VALUE_PICK || value->type == VALUE_CALL) {
        value->dtype = arg_of(value, 0)->dtype;
        value->is_sparse = arg_of(value, 0)->is_sparse;
    }
    PUSH(pool->arena, pool->values, value);
    return value;
}

Values value_list(Pool *pool, Value *first, Value *second, Value *third) {
    Value *const all[] = {first, second, third};
    Values list = {0};
    for (int i = 0; i < COUNT(all) && all[i]; i++) PUSH(pool->arena, list, all[i]);
    return list;
}

/* Also `inf`, `nan`, `true` and `false`. */
Value *value_literal(Pool *pool, const char *text) {
    const bool is_bool = same(text, "true") || same(text, "false");
    const double number = is_bool ? same(text, "true") : strtod(text, NULL);
    const Kind kind = is_bool                                         ? KIND_BOOL
                      : !strpbrk(text, "xX") && strpbrk(text, ".eEn") ? KIND_FLOAT
                      : number > INT32_MAX                            ? KIND_LONG
                                                                      : KIND_INT;
    return new_value(pool, (Value){VALUE_LITERAL, .word = text, .kind = kind, .is_known = true,
                                   .number = number});
}

Value *value_integer(Pool *pool, int64_t number) {
    return value_literal(pool, format(pool->arena, "%lld", (long long)number));
}

Value *value_size(Pool *pool, const Dim *dim) {
    return new_value(pool, (Value){VALUE_SIZE, .dim = dim});
}

Value *value_index(Pool *pool, const Dim *dim) {
    return new_value(pool, (Value){VALUE_INDEX, .dim = dim});
}

bool *find_needed(const Pool *pool, Values roots, const bool *stops) {
    bool *is_needed = NEW(pool->arena, bool, (size_t)pool->values.count);
    EACH (root, roots) is_needed[root->id] = true;
    for (int id = pool->values.count - 1; id >= 0; id--)
        if (is_needed[id] && !(stops && stops[id]))
            EACH (arg, pool->values.items[id]->args) is_needed[arg->id] = true;
    return is_needed;
}
