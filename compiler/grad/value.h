/* A kernel's values as the source has them.
 *
 * The checked graph has lost what a reader needs: it inlines functions, folds constants and moves
 * picks down to the loads. So gradients are taken on this DAG, which keeps them. It is hash-consed
 * too, and a value comes after its operands in `Pool.values`. */
#ifndef GRAD_VALUE_H
#define GRAD_VALUE_H

#include "graph/graph.h"
#include "syntax/syntax.h"

typedef enum {
    VALUE_LITERAL, /* `word`: a number, or the name of a const */
    VALUE_SIZE,    /* of `dim` */
    VALUE_INDEX,   /* along `dim` */
    VALUE_INPUT,   /* a tensor or a scalar */
    VALUE_OP,      /* `op` of `args` */
    VALUE_CAST,    /* args[0] rounded to `dtype` */
    VALUE_CALL,    /* the fn `word` of `written`, which comes to args[0] */
    VALUE_REDUCE,  /* `word` of args[0] along `over`; with a `dim`, by the groups args[1] */
    VALUE_DOT,     /* args[0] * args[1], summed along any `over`; likewise, by the groups args[2] */
    VALUE_PICK,    /* args[0] at the place args[1] along `dim` */
    VALUE_STACK,   /* `args` along `dim` */
    VALUE_OPAQUE,  /* `word` of `args`: argtop, segment or uniform, which pass no gradient */
} ValueType;

/* `name` may be that of a const. */
typedef struct {
    evt_dtype id;
    const char *name;
} Dtype;

typedef struct Value Value;
typedef VEC(Value *) Values;

struct Value {
    ValueType type;
    Op op;
    const char *word;
    const Dim *dim;
    DimSet over;
    Values args, written;
    const Item *prelude_fn; /* that a call is of, or NULL */

    /* Given for a literal, an input and an opaque value, and otherwise derived. */
    Kind kind;
    Dtype dtype; /* of an input or a cast, through any picks and calls; otherwise it has no name */
    Dims order;  /* its dimensions as a tensor would best hold them, the contiguous one last */
    bool is_sparse, is_known;
    double number; /* if it is known. A const is not, since -D may yet change it */

    DimSet dims;
    DimSet plain; /* those that no index brought in */
    int id;
    const char *name; /* the first that the source gave it, or NULL */
    const char *hint; /* for a name, should it need one */
};

typedef struct {
    Arena *arena;
    Graph *graph; /* for its dimensions, to which aliases are added */
    Values values;
    Map interned;
} Pool;

static inline Value *arg_of(const Value *value, int place) {
    return value->args.items[place];
}

static inline bool is_op(const Value *value, Op op) {
    return value->type == VALUE_OP && value->op == op;
}

static inline bool is_number(const Value *value, double number) {
    return value->is_known && value->number == number;
}

static inline bool reduces_by(const Value *value, const char *word) {
    return value->type == VALUE_REDUCE && same(value->word, word);
}

/* The index of a grouped sum's groups, or NULL. */
static inline Value *groups_of(const Value *value) {
    const bool sums = value->type == VALUE_REDUCE || value->type == VALUE_DOT;
    return sums && value->dim ? LAST(value->args) : NULL;
}

/* ---- value.c: values just as they are described ---- */

Value *new_value(Pool *pool, Value pattern);

/* The list ends at the first NULL. */
Values value_list(Pool *pool, Value *first, Value *second, Value *third);

Value *value_literal(Pool *pool, const char *text);
Value *value_integer(Pool *pool, int64_t number);
Value *value_size(Pool *pool, const Dim *dim);
Value *value_index(Pool *pool, const Dim *dim);

/* By Value.id: whether one of `roots` needs it. The operands of `stops`, if any, are not needed. */
bool *find_needed(const Pool *pool, Values roots, const bool *stops);

/* ---- algebra.c: values as a person would write them ----
 *
 * A gradient lacks the dimensions that it is constant along, and these take that into account. */

Value *simple_op(Pool *pool, Op op, Value *x, Value *y, Value *z);
Value *simple_cast(Pool *pool, Value *value, Dtype dtype);
Value *simple_pick(Pool *pool, Value *value, const Dim *dim, Value *index);
Value *simple_sum(Pool *pool, Value *value, DimSet over);
Value *simple_mean(Pool *pool, Value *value, DimSet over);

/* sum(value, over, dim=groups), where `over` may be empty. */
Value *simple_grouped_sum(Pool *pool, Value *value, DimSet over, const Dim *dim, Value *groups);

/* The value, divided by each of these sizes. */
Value *per_element(Pool *pool, Value *value, DimSet dims);

/* The value with these dimensions at least. */
Value *expanded(Pool *pool, Value *value, DimSet dims);

Value *lies_along(Pool *pool, Value *index, const Dim *dim);

#endif
