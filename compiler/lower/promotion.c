/* Promotion: a short partial sum leaves the tensor cores, is multiplied by its scale if it has one,
 * and is added to the accumulator by ordinary arithmetic. */
#include "lower/elements.h"
#include "lower/main_loop.h"

/* Whether the factors of a term are multiplied together first. That spares each element all but one
 * instruction, unless each has a scale of its own anyway. */
static bool regroups(const Lowering *l, const Node *product) {
    if (!is_scaled_product(product) || product->kind != KIND_FLOAT) return false;
    const Node *term = root_value(product);
    return (term->op == OP_DIV || term->args[0]->type != NODE_PARTIAL) &&
           (run_dims(l->tile) & ~term->dims);
}

/* A thread's value `i` of a partial sum. */
typedef struct {
    const Promotion *p;
    const Node *product;
    Point k_block;
    Val i;
    Val partial; /* what stands for the partial sum in the term being computed */
} Term;

static Val read_term_leaf(Element *in_hand, const Node *leaf) {
    const Term *at = in_hand->context;
    if (leaf->type == NODE_PARTIAL) return at->partial;
    if (leaf->tensor->by_value) return read_at(in_hand->l, leaf, &in_hand->point);
    return scale_value(at->p->scales, leaf, at->p->slab, at->i);
}

static const Val *compute_term(Term at, Val partial) {
    const Consumer *c = at.p->scales->c;
    const Offset offset = {
        {add(first_row_of_subtile(c->l, c->warp, at.p->slab), row_of(c->lane, row_number(at.i))),
         column_of(c->lane, column_number(at.i))}};
    at.partial = partial;
    Element in_hand = {c->l, &at, point_in_k_block(at.p->scales, &at.k_block, offset, VAL(0)),
                       read_term_leaf};
    return compute_scaled(&in_hand, at.product);
}

static Val read_partial(const Term *at) {
    const Lowering *l = at->p->scales->c->l;
    return cast(
        l->b, kind_type(at->product->kind),
        read_accumulated(l, element(at->p->partials, at->i), partial_kind(at->p->multiplication)));
}

static bool has_finite_partials(const Node *product) {
    const Tensor *first = product->args[0]->tensor, *second = product->args[1]->tensor;
    return is_integer(product->args[0]->kind) ||
           (first->dtype == EVT_E4M3 && second->dtype == EVT_E4M3);
}

/* Adds nothing unless the factors are normal. Masking the factor is 4% faster on an H100 than
 * masking each result, but 0 times an infinity would be NaN. */
static Val with_regrouped_term(const Term *at, Val total, Val partial, Val factor) {
    const Lowering *l = at->p->scales->c->l;
    const Val normal = at->p->normal;
    if (has_finite_partials(at->product))
        return COMPUTE(l, OP_FMA, KIND_FLOAT, partial,
                       apply(l->b, P_masked_f32, factor, normal, real(l->b, 0)), total);
    return apply(l->b, P_masked_f32, COMPUTE(l, OP_FMA, KIND_FLOAT, partial, factor, total), normal,
                 total);
}

/* The accumulator's next value. A last multiplication is fused into the addition. */
static Val with_term(const Term *at, Val total, bool regrouped) {
    const Lowering *l = at->p->scales->c->l;
    const Kind kind = at->product->kind;
    const Val partial = read_partial(at);
    if (!is_scaled_product(at->product)) return COMPUTE(l, OP_ADD, kind, total, partial);
    const Node *term = root_value(at->product);
    const Val *values = compute_term(*at, regrouped ? VAL(1) : partial);
    if (regrouped) return with_regrouped_term(at, total, partial, values[term->id]);
    if (kind != KIND_FLOAT || term->op != OP_MUL)
        return COMPUTE(l, OP_ADD, kind, total, values[term->id]);
    return COMPUTE(l, OP_FMA, kind, values[term->args[0]->id], values[term->args[1]->id], total);
}

static void add_terms(Term at, bool regrouped) {
    const Consumer *c = at.p->scales->c;
    const Accumulator *accumulator = at.p->multiplication->accumulator;
    UNROLLED_FOR (c->l->b, i, values_per_thread(c->l->named.tile[AXIS_COLS])) {
        const Val total = element(slab_of_accumulators(c->accumulators, accumulator, at.p->slab),
                                  add(accumulator_start(c->l, accumulator), i));
        at.i = i;
        assign(c->l->b, total, with_term(&at, total, regrouped));
    }
}

/* No product of the first few factors may overflow or underflow, in any of the thread's values.
 * Most of those share their factors, and nvcc tests each once. */
void test_factors(Promotion *p) {
    const Lowering *l = p->scales->c->l;
    Builder *b = l->b;
    Term at = {p, p->multiplication->products.items[0]};
    if (!regroups(l, at.product)) return;
    comment(b,
            "The factors may be multiplied together first, unless that overflows or underflows.");
    locate_terms(p->scales, p->k, &at.k_block);
    p->normal = variable(b, T_BOOL, "normal", NULL, 0);
    initialise(b, VAL(1));
    UNROLLED_FOR (b, i, values_per_thread(l->named.tile[AXIS_COLS])) {
        at.i = i;
        const Val *values = compute_term(at, VAL(1));
        for (const Node *factor = root_value(at.product); factor->arity; factor = factor->args[0])
            if (factor->op == OP_DIV || factor->args[0]->arity)
                assign(b, p->normal,
                       binary(C_BIT_AND, p->normal, apply(b, P_is_normal_f32, values[factor->id])));
    }
}

static void promote_if(const Promotion *p, bool is_usual) {
    Builder *b = p->scales->c->l->b;
    Term at = {p, p->multiplication->products.items[0]};
    /* Beyond the sum, zeros times an infinite scale would be NaN. */
    IF (b, is_scaled_product(at.product) ? locate_terms(p->scales, p->k, &at.k_block) : VAL(1))
        IF (b, is_usual ? VAL(1) : unary(C_NOT, p->normal))
            add_terms(at, is_usual && p->normal.expr);
}

Val has_odd_factors(const Promotion *p) {
    return p->normal.expr ? apply(p->scales->c->l->b, P_in_any_lane, unary(C_NOT, p->normal))
                          : VAL(0);
}

void promote_oddly(const Promotion *p) {
    if (p->normal.expr) promote_if(p, false);
}

void promote(const Promotion *p) {
    promote_if(p, true);
}
