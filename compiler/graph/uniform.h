/* What `uniform` means, for the reference. Generated code has its own version, in
 * kernel/primitives_math.def, and docs/reference.md defines both. */
#ifndef GRAPH_UNIFORM_H
#define GRAPH_UNIFORM_H

#include "graph/graph.h"

enum {
    COUNTER_WORDS = 4,
    /* The bits of the last coordinate that choose among a counter's four results. A thread of a
     * GEMM kernel has all such columns: a pair in every eight. */
    WORD_BITS_OF_PLACE = 1 | 8,
};

/* Philox4x32-10, of Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3". In place. */
void philox(uint64_t key, uint32_t words[COUNTER_WORDS]);

/* The value of a NODE_UNIFORM whose operands are these. */
Number uniform_value(const Number *operands, int count);

#endif
