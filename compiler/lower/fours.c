/* Accumulators on their way to another block. They go four at a time from each lane. */
#include "lower/main_loop.h"

Val count_sums(const Lowering *l) {
    return values_per_thread(l->named.tile[AXIS_COLS]);
}

static void visit_product(const Consumer *c, Kind kind, Val product, Val number, FourVisitor visit,
                          const Val *context) {
    const Lowering *l = c->l;
    Builder *b = l->b;
    const Val room = values_per_thread(l->named.room[AXIS_COLS]);
    FOR_STEP (b, i, 0, room, FOUR, UNROLL_ALWAYS) {
        if (l->plan->is_elastic)
            IF (b, binary(C_GE, mul(quot(i, EVT_COLS_STEP / 2), EVT_COLS_STEP),
                          l->named.tile[AXIS_COLS]))
                skip_trip(b);
        UNROLLED_FOR (b, slab, l->named.slabs) {
            const Val words =
                add(mul(l->named.slabs, add(mul(number, count_sums(l)), i)), mul(FOUR, slab));
            visit(c,
                  (Four){kind, element(c->accumulators.of[kind], slab), add(mul(product, room), i),
                         words},
                  context);
        }
    }
}

void visit_fours(const Consumer *c, FourVisitor visit, const Val *context) {
    int before = 0;
    for (Kind kind = KIND_FLOAT; kind >= KIND_INT; kind--) {
        const int count = count_accumulators(c->l->plan, kind, NULL);
        UNROLLED_FOR (c->l->b, product, count)
            visit_product(c, kind, product, add(before, product), visit, context);
        before += count;
    }
}

Val words_of_four(const Lowering *l, Four four) {
    Builder *b = l->b;
    const Val words = ARRAY(b, T_U32, "words", FOUR);
    UNROLLED_FOR (b, j, FOUR) {
        const Val sum = read_accumulated(l, element(four.row, add(four.first, j)), four.kind);
        assign(b, element(words, j),
               four.kind == KIND_FLOAT ? apply(b, P_evt_bits_of_float, sum) : cast(b, T_U32, sum));
    }
    return words;
}

Val sum_in_word(Builder *b, Kind kind, Val loaded, Val j) {
    const Val word = element(member(loaded, "words", T_U32), j);
    return kind == KIND_FLOAT ? apply(b, P_evt_float_from_bits, word) : cast(b, T_INT, word);
}
