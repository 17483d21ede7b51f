/* Promotion: a short partial sum leaves the tensor cores, is multiplied by its scale if it has one,
 * and is added to the accumulator by ordinary arithmetic. */
#include "lower/elements.h"
#include "lower/main_loop.h"

/* A thread's value `i` of a slab's partial sums. */
typedef struct {
    const Scales *scales;
    Val slab, i;
    Point k_block;
    Val partial; /* what stands for the partial sum in the term being computed */
} Term;

static Val read_term_leaf(Element *in_hand, const Node *leaf) {
    const Term *at = in_hand->context;
    if (leaf->type == NODE_PARTIAL) return at->partial;
    if (leaf->tensor->by_value) return read_at(in_hand->l, leaf, &in_hand->point);
    return scale_value(at->scales, leaf, at->slab, at->i);
}

static const Val *compute_term(Term at, const Node *product) {
    const Consumer *c = at.scales->c;
    const Offset offset = {
        {add(first_row_of_subtile(c->l, c->warp, at.slab), row_of(c->lane, row_number(at.i))),
         column_of(c->lane, column_number(at.i))}};
    Element in_hand = {c->l, &at, point_in_k_block(at.scales, &at.k_block, offset, VAL(0)),
                       read_term_leaf};
    return compute_scaled(&in_hand, product);
}

/* ---- Factors ---- */

/* The factor is odd, and becomes 0, unless every running product of the scales is normal. To let a
 * scale of 0 pass too would cost all others up to 7%. */
static void multiply_factor(Term at, const Node *product) {
    Builder *b = at.scales->c->l->b;
    const Node *term = root_value(product);
    const Val *values = compute_term(at, product);
    Val all = VAL(1);
    for (const Node *part = term; part->arity; part = part->args[0])
        if (part->op == OP_DIV || part->args[0]->arity)
            all = both(all, apply(b, P_is_normal_f32, values[part->id]));
    const Val normal = let_typed(b, T_BOOL, "normal", all);
    assign(b, scale_value(at.scales, term, at.slab, at.i),
           choose(b, normal, values[term->id], real(b, 0)));
    assign(b, at.scales->odd, binary(C_BIT_OR, at.scales->odd, unary(C_NOT, normal)));
}

void multiply_factors(const Scales *s, Val k) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    Scales own = *s;
    own.now = s->held;
    Term at = {&own, .partial = VAL(1)};
    comment(b, "Multiply the scales together. A factor that is no normal number is odd, and "
               "becomes 0.");
    assign(b, s->odd, VAL(0));
    locate_terms(s, k, &at.k_block);
    UNROLLED_FOR (b, slab, l->named.slabs)
        UNROLLED_FOR (b, run, quot(l->named.tile[AXIS_COLS], run_val(l, AXIS_COLS)))
            UNROLLED_FOR (b, r, ROWS_PER_THREAD) {
                at.slab = slab;
                at.i = add(mul(values_per_thread(run_val(l, AXIS_COLS)), run), mul(2, r));
                EACH (product, s->factored) multiply_factor(at, product);
            }
    assign(b, s->odd, apply(b, P_in_any_thread, add(1, s->c->group), GROUP_THREADS, s->odd));
}

/* ---- Terms ---- */

static const Node *product_of(const Promotion *p) {
    return p->multiplication->products.items[0];
}

static Nodes loads_of(const Promotion *p) {
    Nodes loads = {0};
    const Lowering *l = p->scales->c->l;
    EACH (load, l->placement->nodes[product_of(p)->id].scale_loads)
        if (!load->tensor->by_value) PUSH(l->b->arena, loads, load);
    return loads;
}

void prepare_promotion(const Promotion *p) {
    const Lowering *l = p->scales->c->l;
    const Node *factor = factor_of(l->plan, product_of(p));
    share_scales(p->scales, factor ? just_node(l->b->arena, factor) : loads_of(p), p->k, p->term,
                 p->slab);
}

static Val read_partial(const Promotion *p, Val i) {
    const Lowering *l = p->scales->c->l;
    return cast(l->b, kind_type(product_of(p)->kind),
                read_accumulated(l, element(p->partials, i), partial_kind(p->multiplication)));
}

static Val total_of(const Promotion *p, Val i) {
    const Consumer *c = p->scales->c;
    const Accumulator *accumulator = p->multiplication->accumulator;
    return element(slab_of_accumulators(c->accumulators, accumulator, p->slab),
                   add(accumulator_start(c->l, accumulator), i));
}

/* The accumulator's next value. A last multiplication is fused into the addition. */
static Val with_written_term(const Promotion *p, Term at) {
    const Lowering *l = p->scales->c->l;
    const Node *product = product_of(p);
    const Kind kind = product->kind;
    const Val total = total_of(p, at.i);
    at.partial = read_partial(p, at.i);
    if (!is_scaled_product(product)) return COMPUTE(l, OP_ADD, kind, total, at.partial);
    const Node *term = root_value(product);
    const Val *values = compute_term(at, product);
    if (kind != KIND_FLOAT || term->op != OP_MUL)
        return COMPUTE(l, OP_ADD, kind, total, values[term->id]);
    return COMPUTE(l, OP_FMA, kind, values[term->args[0]->id], values[term->args[1]->id], total);
}

static void add_term(const Promotion *p, Term at) {
    const Lowering *l = p->scales->c->l;
    const Node *factor = factor_of(l->plan, product_of(p));
    const Val total = total_of(p, at.i);
    assign(l->b, total,
           factor ? COMPUTE(l, OP_FMA, KIND_FLOAT, read_partial(p, at.i),
                            scale_value(p->scales, factor, p->slab, at.i), total)
                  : with_written_term(p, at));
}

/* An infinite partial sum must not stay, to be multiplied by 0. */
static void add_odd_term(const Promotion *p, Term at) {
    const Lowering *l = p->scales->c->l;
    IF (l->b, equal(scale_value(p->scales, root_value(product_of(p)), p->slab, at.i), 0)) {
        assign(l->b, total_of(p, at.i), with_written_term(p, at));
        assign(l->b, element(p->partials, at.i), VAL(0));
    }
}

static void add_terms(const Promotion *p, void (*add_one)(const Promotion *, Term)) {
    const Lowering *l = p->scales->c->l;
    Term at = {p->scales, p->slab};
    /* Beyond the sum, zeros times an infinite scale would be NaN. */
    IF (l->b,
        is_scaled_product(product_of(p)) ? locate_terms(p->scales, p->k, &at.k_block) : VAL(1))
        UNROLLED_FOR (l->b, i, values_per_thread(l->named.tile[AXIS_COLS])) {
            at.i = i;
            add_one(p, at);
        }
}

Val has_odd_factors(const Promotion *p) {
    return factor_of(p->scales->c->l->plan, product_of(p)) ? p->scales->odd : VAL(0);
}

void promote_oddly(const Promotion *p) {
    share_scales(p->scales, loads_of(p), p->k, p->term, p->slab);
    add_terms(p, add_odd_term);
}

void promote(const Promotion *p) {
    add_terms(p, add_term);
}
