/* Two narrow values are decoded at once, in the halves of a register, where 16-bit arithmetic gives
 * the very bits that f32 and a cast would: every value on the way is exact in 16 bits, and only a
 * last multiplication rounds. That takes half the instructions. */
#include "lower/elements.h"

#include <math.h>

/* ---- Where that is so ---- */

static int whole_limit(evt_dtype dtype) {
    return 2 << evt_dtype_describe(dtype)->mantissa_bits;
}

/* Whole numbers from `least` to `most`, or anything if those are infinite. */
typedef struct {
    double least, most;
} Range;

enum { MOST_DEPTH = 4 }; /* of a chain that is worth following */

static Range range_of(const Node *node, int depth) {
    static const Range unknown = {-INFINITY, INFINITY};
    if (node->type == NODE_CONSTANT)
        return node->value == rintl(node->value) ? (Range){(double)node->value, (double)node->value}
                                                 : unknown;
    if (node->type == NODE_LOAD || node->type == NODE_CAST) {
        const evt_dtype_info *type =
            evt_dtype_describe(node->tensor ? node->tensor->dtype : node->dtype);
        return type->exponent_bits ? unknown : (Range){type->least, type->most};
    }
    if (depth > 0 && node->type == NODE_WIDEN) return range_of(node->args[0], depth - 1);
    if (depth == 0 || !(is_operation(node, OP_ADD) || is_operation(node, OP_SUB))) return unknown;
    const Range a = range_of(node->args[0], depth - 1), b = range_of(node->args[1], depth - 1);
    return node->op == OP_ADD ? (Range){a.least + b.least, a.most + b.most}
                              : (Range){a.least - b.most, a.most - b.least};
}

static bool stays_whole(const Node *node, int added, evt_dtype dtype) {
    const Range range = range_of(node, MOST_DEPTH);
    return range.least + added >= -whole_limit(dtype) && range.most + added <= whole_limit(dtype);
}

static bool is_exact_in(const Node *node, evt_dtype dtype) {
    if (node->type == NODE_CONSTANT) return dtype_round(dtype, node->value) == node->value;
    if (stays_whole(node, 0, dtype)) return true;
    if (node->type != NODE_LOAD && node->type != NODE_CAST) return false;
    const evt_dtype own = node->tensor ? node->tensor->dtype : node->dtype;
    return own == dtype || own == EVT_E2M1 || dtype_is_fp8(own) ||
           (own == EVT_E8M0 && dtype == EVT_BF16);
}

/* In a float whose last place is 1, an integer can simply be the last bits, if it has no more than
 * those. */
static bool fits_mantissa(evt_dtype stored, evt_dtype dtype) {
    return dtype_bits(stored) <= evt_dtype_describe(dtype)->mantissa_bits;
}

/* What `biased_integers` adds to each. */
static int bias_of(evt_dtype stored, evt_dtype dtype) {
    const int least = (int)evt_dtype_describe(stored)->least;
    return (fits_mantissa(stored, dtype) ? whole_limit(dtype) / 2 : INT8_MIN) - least;
}

/* Whether it is the same for both terms. */
static bool is_shared(const Node *node, const Dim *summed, int depth) {
    if (node->tensor) return is_steady(node, summed, 2);
    bool all = node->type != NODE_INDEX && depth > 0;
    for (int i = 0; i < node->arity && all; i++) all = is_shared(node->args[i], summed, depth - 1);
    return all || !(node->dims & dim_bit(summed));
}

/* The operand that has the narrow values, if the other is shared and exact. Otherwise -1. */
static int varying_side(const Node *product, const Node *node) {
    for (int side = 0; side < 2; side++)
        if (is_shared(node->args[!side], product->dim, MOST_DEPTH) &&
            is_exact_in(node->args[!side], product->args[2]->dtype))
            return side;
    return -1;
}

static const Node *unwidened(const Node *node) {
    while (node->type == NODE_WIDEN) node = node->args[0];
    return node;
}

/* The narrow values, or those less a zero point, which is taken off with their bias. */
static bool is_code(const Node *product, const Node *node) {
    const evt_dtype dtype = product->args[2]->dtype, stored = product->args[1]->tensor->dtype;
    node = unwidened(node);
    if (node == product->args[1]) return true;
    return is_operation(node, OP_SUB) && unwidened(node->args[0]) == product->args[1] &&
           is_shared(node->args[1], product->dim, MOST_DEPTH) && stays_whole(node, 0, dtype) &&
           stays_whole(node->args[1], bias_of(stored, dtype), dtype);
}

bool decodes_in_pairs(const Node *product) {
    const Node *value = product->args[2]->args[0];
    const Node *narrow = product->args[1];
    if (narrow->kind != KIND_INT && narrow->tensor->dtype != EVT_E2M1) return false;
    if (!is_operation(value, OP_MUL)) return is_code(product, value);
    const int side = varying_side(product, value);
    return side >= 0 && is_code(product, value->args[side]);
}

/* ---- The arithmetic ---- */

enum { BOTH = 0x10001 }; /* halves of a register */

static uint32_t twice(evt_dtype dtype, double value) {
    uint16_t bits;
    evt_dtype_encode(dtype, value, &bits);
    return (uint32_t)bits * BOTH;
}

static Val hexadecimal(Builder *b, uint32_t bits) {
    return outside(b, format(b->arena, "0x%08xu", bits), T_U32);
}

static Val fused(Builder *b, evt_dtype dtype, Val x, Val y, Val z) {
    return apply(b, dtype == EVT_F16 ? P_fma_f16x2 : P_fma_bf16x2, x, y, z);
}

/* Adding -0 changes nothing, not even the sign of a zero. */
static Val times(Builder *b, evt_dtype dtype, Val x, Val y) {
    return fused(b, dtype, x, y, hexadecimal(b, twice(dtype, -0.0)));
}

static Val shared_value(Element *element, const Node *node) {
    Builder *b = element->l->b;
    return cast(b, T_FLOAT, compute_nodes(element, just_node(b->arena, node))[node->id]);
}

/* e2m1's fields, moved into those of a 16-bit float, make a number that is too small by the
 * difference of the exponents' biases. The sign gets to the top as the carry of an addition. */
static Val small_floats(Builder *b, evt_dtype dtype, Val pair) {
    const evt_dtype_info *type = evt_dtype_describe(dtype);
    const uint32_t unit = 1u << (type->mantissa_bits - 1), sign = 0x8000u;
    const Val fields =
        apply(b, P_masked_xor, mul(pair, hexadecimal(b, 0x1001u * unit)),
              hexadecimal(b, 15 * unit * BOTH), hexadecimal(b, (sign - 16 * unit) * BOTH));
    return times(b, dtype,
                 binary(C_BIT_AND, add(fields, hexadecimal(b, 8 * unit * BOTH)),
                        hexadecimal(b, (sign + 7 * unit) * BOTH)),
                 hexadecimal(b, twice(dtype, ldexp(1, (1 << (type->exponent_bits - 1)) - 2))));
}

/* A byte has one bit too many for bf16. That one picks between 128 and 256, to be taken off the
 * rest. */
static Val biased_integers(Builder *b, evt_dtype stored, evt_dtype dtype, Val spread) {
    const bool is_signed = evt_dtype_describe(stored)->least < 0;
    if (fits_mantissa(stored, dtype))
        return apply(b, P_masked_xor, spread,
                     hexadecimal(b, ((1u << dtype_bits(stored)) - 1) * BOTH),
                     hexadecimal(b, twice(dtype, bias_of(stored, dtype))));
    const Val rest = apply(b, P_masked_xor, spread, hexadecimal(b, 0x7fu * BOTH),
                           hexadecimal(b, twice(dtype, 128)));
    const Val top = apply(b, P_masked_xor, spread, hexadecimal(b, 0x80u * BOTH),
                          hexadecimal(b, twice(dtype, is_signed ? -128 : -256)));
    return fused(b, dtype, rest, hexadecimal(b, twice(dtype, 1)), top);
}

static Val code_pair(Element *element, const Node *product, const Node *code, Val pair) {
    Lowering *l = element->l;
    Builder *b = l->b;
    const evt_dtype dtype = product->args[2]->dtype, stored = product->args[1]->tensor->dtype;
    if (stored == EVT_E2M1) return small_floats(b, dtype, pair);
    LET(b, spread, apply(b, dtype_is_nibble(stored) ? P_spread_nibbles : P_spread_bytes, pair));
    const int bias = bias_of(stored, dtype);
    LET(b, biased, biased_integers(b, stored, dtype, spread));
    code = unwidened(code);
    if (code == product->args[1] && !bias) return biased;
    Val less = real(b, (float)-bias);
    if (code != product->args[1])
        less = COMPUTE(l, OP_SUB, KIND_FLOAT, less, shared_value(element, code->args[1]));
    less = let_typed(b, T_FLOAT, "less", less);
    return fused(b, dtype, biased, hexadecimal(b, twice(dtype, 1)),
                 encode_pair(b, dtype, less, less));
}

Val decode_in_pairs(Element *element, const Node *product, Val pair) {
    Builder *b = element->l->b;
    const Node *value = product->args[2]->args[0];
    if (!is_operation(value, OP_MUL)) return code_pair(element, product, value, pair);
    const evt_dtype dtype = product->args[2]->dtype;
    const int side = varying_side(product, value);
    LET(b, codes, code_pair(element, product, value->args[side], pair));
    LET(b, factor, shared_value(element, value->args[!side]));
    return times(b, dtype, codes, encode_pair(b, dtype, factor, factor));
}
