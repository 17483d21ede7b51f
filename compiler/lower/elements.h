/* The graph's arithmetic on one element, and how each dtype is stored, loaded and converted. */
#ifndef LOWER_ELEMENTS_H
#define LOWER_ELEMENTS_H

#include "lower/lowering.h"
#include "lower/pairs.h"
#include "lower/points.h"

/* ---- dtypes.c ---- */

const char *storage_type(evt_dtype dtype);
const char *kind_type(Kind kind);

/* A value of this kind fills whole words, in shared memory or in a shuffle. */
const char *word_type(Kind kind);

/* The value in the lane whose number differs in `bit`. */
Val shuffle_xor(Builder *b, const char *type, Val value, Val bit);

Val load_global(Builder *b, const char *type, Val pointer);
Val load_shared(Builder *b, const char *type, Val address);
void store_shared(Builder *b, const char *type, Val address, Val stored);
Val decode(Builder *b, evt_dtype dtype, Kind kind, Val stored);
Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value);

/* The type that two elements make together, or NULL if they are converted one by one. */
const char *pair_type(evt_dtype dtype);
Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high);

/* ---- elements.c ---- */

/* Some bits of a coordinate, which are constants once the loop over elements is unrolled. */
typedef struct {
    Val mask, bits;
} KnownBits;

typedef struct Element Element;
struct Element {
    Lowering *l;
    void *context;
    Point point;
    /* The value of a load, a reduction or an accumulator, and what becomes of a root's operand. */
    Val (*leaf)(Element *element, const Node *leaf);
    void (*root)(Element *element, const Node *root, Val value);
    const bool *given;          /* by Node.id, or NULL: further values that `leaf` has */
    const KnownBits *word_bits; /* by Dim.index, or NULL: those among WORD_BITS_OF_PLACE */
};

Operator operator_for(Op op);

/* An operation on operands of this kind. */
Val compute(const Lowering *l, Op op, Kind kind, const Val *args, int count);
#define COMPUTE(l, op, kind, ...) compute(l, op, kind, VALS(__VA_ARGS__))

void compute_element(Element *element, Nodes roots);

/* By Node.id: these values, and those that lead to them. */
const Val *compute_nodes(Element *element, Nodes nodes);
const Val *compute_element_and(Element *element, Nodes roots, Nodes nodes);
const char *value_name(const Lowering *l, const Node *node);

/* The outermost values under the roots that do not change along `varying`, which join `given`. They
 * are to be computed ahead of the loop: nvcc does not take a division out of one by itself, since
 * that may call a subroutine. */
Nodes find_invariants(const Lowering *l, Nodes roots, DimSet varying, bool *given);

/* By Node.id: the values that lead to a scaled product's term. With VAL(1) for its partial sum,
 * that is the product of the factors. */
const Val *compute_scaled(Element *element, const Node *product);

/* ---- pairs.c ---- */

/* What 16-bit arithmetic makes of two of a product's narrow values, if it decodes in pairs. */
Val decode_in_pairs(Element *element, const Node *product, Val pair);

#endif
