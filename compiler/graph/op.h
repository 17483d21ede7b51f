/* The pointwise operations. One row gives an operation its name, its type and its meaning; the
 * constant folder and the reference share that meaning. Whatever can be written in terms of these
 * is in prelude.evt instead. */
#ifndef GRAPH_OP_H
#define GRAPH_OP_H

#include "base/common.h"

/* What a value is computed in: bool, i32 or f32. Each converts to those after it. */
typedef enum { KIND_BOOL, KIND_INT, KIND_FLOAT } Kind;

typedef enum {
    TYPING_NUMERIC, /* operands and result have the widest operand's kind, at least int */
    TYPING_REAL,    /* operands and result are floats */
    TYPING_COMPARE, /* operands as for TYPING_NUMERIC; the result is a bool */
    TYPING_LOGIC,   /* operands and result are bools */
    TYPING_SELECT,  /* a bool, then two values of the wider one's kind */
} Typing;

/* `exact` says that the GPU gives the meaning, correctly rounded. Only such operations are folded.
 * The others are within 1e-5 relative or 1e-6 absolute of it. */
#define OPS(X) /* id, name in the source, arity, typing, exact, meaning */ \
    X(ADD, "+", 2, NUMERIC, true, x + y)                                   \
    X(SUB, "-", 2, NUMERIC, true, x - y)                                   \
    X(MUL, "*", 2, NUMERIC, true, (x) * (y))                               \
    X(DIV, "/", 2, REAL, true, x / y)                                      \
    X(NEG, "-", 1, NUMERIC, true, -x)                                      \
    X(EQ, "==", 2, COMPARE, true, x == y)                                  \
    X(NE, "!=", 2, COMPARE, true, x != y)                                  \
    X(LT, "<", 2, COMPARE, true, x < y)                                    \
    X(LE, "<=", 2, COMPARE, true, x <= y)                                  \
    X(GT, ">", 2, COMPARE, true, x > y)                                    \
    X(GE, ">=", 2, COMPARE, true, x >= y)                                  \
    X(AND, "and", 2, LOGIC, true, x != 0 && y != 0)                        \
    X(OR, "or", 2, LOGIC, true, x != 0 || y != 0)                          \
    X(NOT, "not", 1, LOGIC, true, x == 0)                                  \
    X(WHERE, "where", 3, SELECT, true, x != 0 ? y : z)                     \
    X(MAXIMUM, "maximum", 2, NUMERIC, true, larger(x, y))                  \
    X(MINIMUM, "minimum", 2, NUMERIC, true, -larger(-x, -y))               \
    X(ABS, "abs", 1, NUMERIC, true, fabs(x))                               \
    X(FLOOR, "floor", 1, NUMERIC, true, floor(x))                          \
    X(CEIL, "ceil", 1, NUMERIC, true, ceil(x))                             \
    X(ROUND, "round", 1, NUMERIC, true, rint(x))                           \
    X(SQRT, "sqrt", 1, REAL, true, sqrt(x))                                \
    X(RSQRT, "rsqrt", 1, REAL, false, 1 / sqrt(x))                         \
    X(EXP, "exp", 1, REAL, false, exp(x))                                  \
    X(EXP2, "exp2", 1, REAL, false, exp2(x))                               \
    X(LOG, "log", 1, REAL, false, log(x))                                  \
    X(LOG2, "log2", 1, REAL, false, log2(x))                               \
    X(POW, "pow", 2, REAL, false, pow(x, y))                               \
    X(SIN, "sin", 1, REAL, false, sin(x))                                  \
    X(COS, "cos", 1, REAL, false, cos(x))                                  \
    X(TANH, "tanh", 1, REAL, false, tanh(x))                               \
    X(ERF, "erf", 1, REAL, false, erf(x))                                  \
    X(SIGMOID, "sigmoid", 1, REAL, false, 1 / (1 + exp(-x)))               \
    X(NORMAL_CDF, "normal_cdf", 1, REAL, false, erfc(-x / sqrt(2)) / 2)

#define OP_ID(id, ...) OP_##id,
typedef enum { OPS(OP_ID) } Op;
enum { OP_COUNT = OP_NORMAL_CDF + 1, MAX_ARITY = 3 };

typedef struct {
    const char *name;
    const char *mnemonic; /* the id, for dumps */
    int arity;
    Typing typing;
    bool exact;
} OpInfo;

const OpInfo *op_info(Op op);
bool op_find(const char *name, int arity, Op *op);

/* The value of `op` on operands of the given kind: in float64 for floats, wrapping for ints. */
double op_apply(Op op, Kind operand_kind, const double operands[MAX_ARITY]);

const char *kind_name(Kind kind);

#endif
