#include "graph/op.h"

#include <ctype.h>
#include <math.h>

static const OpInfo infos[OP_COUNT] = {
#define OP(id, name, arity, typing, exact, gradients, ...) \
    {name, #id, arity, TYPING_##typing, exact, gradients},
#include "graph/ops.def"
};

const OpInfo *op_info(Op op) {
    return &infos[op];
}

bool op_find(const char *name, int arity, Op *op) {
    for (*op = 0; (int)*op < OP_COUNT; ++*op)
        if (infos[*op].arity == arity && same(infos[*op].name, name)) return true;
    return false;
}

bool op_is_operator(Op op) {
    return !isalpha((unsigned char)infos[op].name[0]) || infos[op].typing == TYPING_LOGIC;
}

/* ---- On floats ---- */

/* As the GPU has it: a NaN wins, and 0 is above -0. fmax promises neither. */
static double larger(double x, double y) {
    if (isunordered(x, y)) return NAN;
    return x > y || (x == y && signbit(y)) ? x : y;
}

static bool lies_below_truncation(double x, double y) {
    return fmod(x, y) != 0 && (x < 0) != (y < 0);
}

static double real_quotient(double x, double y) {
    return y == 0 ? 0 : rint((x - fmod(x, y)) / y) - lies_below_truncation(x, y);
}

static double real_modulo(double x, double y) {
    if (y == 0) return 0;
    return copysign(fmod(x, y) + (lies_below_truncation(x, y) ? y : 0), y);
}

#define OP(id, name, arity, typing, exact, gradients, real, ...) \
    case OP_##id: return real;
double op_on_floats(Op op, double x, double y, double z) {
    switch (op) {
#include "graph/ops.def"
    }
    BUG("unknown operation %d", op);
}

/* ---- On integers ---- */

typedef __int128_t Wide;

static Wide quotient(Wide x, Wide y) {
    return y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0;
}

/* A negative count is taken as unsigned, and so lies past the width. */
static int shift_count(Wide count) {
    return count < 0 || count > 64 ? 64 : (int)count;
}

#define OP(id, name, arity, typing, exact, gradients, real, whole, ...) \
    case OP_##id: return whole;
static Wide whole_meaning(Op op, const Number operands[MAX_ARITY]) {
    const Wide x = (int64_t)operands[0], y = (int64_t)operands[1], z = (int64_t)operands[2];
    switch (op) {
#include "graph/ops.def"
    }
    BUG("unknown operation %d", op);
}

static int64_t wrapped(Kind kind, Wide value) {
    return kind == KIND_LONG ? (int64_t)(uint64_t)value : (int32_t)(uint32_t)value;
}

Number op_apply(Op op, Kind operand_kind, const Number operands[MAX_ARITY]) {
    if (operand_kind != KIND_FLOAT) return wrapped(operand_kind, whole_meaning(op, operands));
    return op_on_floats(op, (double)operands[0], (double)operands[1], (double)operands[2]);
}

bool op_wraps(Op op, Kind operand_kind, const Number operands[MAX_ARITY]) {
    if (!is_integer(operand_kind)) return false;
    const Wide whole = whole_meaning(op, operands);
    return whole != wrapped(operand_kind, whole);
}

const char *kind_name(Kind kind) {
    static const char *const names[] = {"bool", "i32", "i64", "f32"};
    return names[kind];
}
