/* The pointwise operations, which ops.def lists. */
#ifndef GRAPH_OP_H
#define GRAPH_OP_H

#include "base/base.h"

#include <float.h>

/* What a value is computed in: bool, i32, i64 or f32. Each converts to those after it. */
typedef enum { KIND_BOOL, KIND_INT, KIND_LONG, KIND_FLOAT } Kind;
enum { KIND_COUNT = KIND_FLOAT + 1 };

static inline bool is_integer(Kind kind) {
    return kind == KIND_INT || kind == KIND_LONG;
}

/* In registers, shared memory and the workspace. */
static inline int kind_bytes(Kind kind) {
    return kind == KIND_LONG ? 8 : 4;
}

/* A value of any kind, as the compiler holds it. */
typedef long double Number;
_Static_assert(LDBL_MANT_DIG >= 64, "a Number must hold every i64");

typedef enum {
    TYPING_NUMERIC, /* operands and result have the widest operand's kind, at least int */
    TYPING_REAL,    /* operands and result are floats */
    TYPING_BITS,    /* as TYPING_NUMERIC, but for integers alone */
    TYPING_COMPARE, /* operands as for TYPING_NUMERIC; the result is a bool */
    TYPING_LOGIC,   /* operands and result are bools */
    TYPING_SELECT,  /* a bool, then two values of the wider one's kind */
} Typing;

typedef enum {
#define OP(id, ...) OP_##id,
#include "graph/ops.def"
} Op;

enum {
    OP_COUNT = 0
#define OP(...) +1 /* NOLINT(bugprone-macro-parentheses) */
#include "graph/ops.def"
};

enum { MAX_ARITY = 3 };

typedef struct {
    const char *name;
    const char *mnemonic; /* the id, for dumps */
    int arity;
    Typing typing;
    bool exact;
    const char *gradients; /* NULL if none passes through it */
} OpInfo;

const OpInfo *op_info(Op op);
bool op_find(const char *name, int arity, Op *op);

/* Whether it is written as `+` or `not` is, rather than called. */
bool op_is_operator(Op op);

/* The value of `op` on operands of the given kind: in float64 for floats, wrapping for integers. */
Number op_apply(Op op, Kind operand_kind, const Number operands[MAX_ARITY]);

/* The same for floats alone. */
double op_on_floats(Op op, double x, double y, double z);

/* Whether `op` is on integers, and wraps. */
bool op_wraps(Op op, Kind operand_kind, const Number operands[MAX_ARITY]);

const char *kind_name(Kind kind);

#endif
