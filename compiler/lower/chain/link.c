/* The link of a chain, for one K block. The inner products leave a thread just the elements that it
 * must give the next wgmma, so nothing moves between lanes but each row's largest score. */
#include "graph/uniform.h"
#include "lower/chain/chain.h"
#include "lower/elements.h"
#include "lower/states.h"

static const Chain *chain_in(const Lowering *l) {
    return l->plan->gemm->chain;
}

static Val count_terms(const Lowering *l) {
    return values_per_thread(plain(k_block_size(l, l->plan->loops.items[0])));
}

static int place_among(Nodes nodes, const Node *node) {
    int place = 0;
    while (nodes.items[place] != node) place++;
    return place;
}

/* ---- The running reductions ---- */

static Val state_in(const Lowering *l, Val carried, const Node *running, Val row) {
    return element(element(carried, place_among(chain_in(l)->running, running)), row);
}

static bool sets_top(const Chain *chain, const Node *running) {
    return chain->weight && running_top(chain)->args[0] == running;
}

Val start_carried(const Lowering *l) {
    Builder *b = l->b;
    const Chain *chain = chain_in(l);
    if (!chain || !chain->running.count) return VAL(0);
    const Val carried = ARRAY(b, T_FLOAT, "running", chain->running.count, ROWS_PER_THREAD);
    UNROLLED_FOR (b, row, ROWS_PER_THREAD)
        EACH (running, chain->running)
            FOR_NODE (b, running)
                assign(b, state_in(l, carried, running, row), empty_state(b, running));
    return carried;
}

Val carried_parameter(const Lowering *l) {
    const int count = chain_in(l) ? chain_in(l)->running.count : 0;
    return array_parameter(l->b, T_FLOAT, "running", VALS(count, ROWS_PER_THREAD));
}

void finish_carried(const Consumer *c) {
    const Lowering *l = c->l;
    EACH (running, chain_in(l)->running)
        UNROLLED_FOR (l->b, row, sets_top(chain_in(l), running) ? 0 : ROWS_PER_THREAD)
            FOR_NODE (l->b, running)
                combine_lanes(l->b, running, state_in(l, c->carried, running, row), ROW_LANE_BITS);
}

/* ---- One element ---- */

typedef struct {
    Consumer c;
    Link link;
    Val is_masked; /* the K block is not whole */
    Point corner;  /* of the thread's own elements */
    Val kept;      /* the scores that are weighed */
    Val sums;      /* of this K block alone, by running reduction and row */
    Val i, row, inside;
    Nodes hoisted; /* the same all along a row */
    Val *by_row;   /* by Node.id, as are the next: of those */
    bool *given;
    Val *values;
} Linking;

static Val read_leaf(Element *in_hand, const Node *leaf) {
    const Linking *k = in_hand->context;
    Lowering *l = k->c.l;
    if (k->given[leaf->id]) return k->values[leaf->id];
    if (leaf->type == NODE_RUNNING) return state_in(l, k->c.carried, leaf, k->row);
    if (leaf->type == NODE_INNER)
        return read_accumulated(
            l, element(element(k->link.scores, place_among(chain_in(l)->inner, leaf)), k->i),
            KIND_FLOAT);
    /* What lies outside counts for nothing, so it reads the first place rather than branch. */
    Point point = in_hand->point;
    EACH (dim, l->graph->dims) {
        if (!(leaf->dims & dim_bit(dim))) continue;
        const Val inside = dim == chain_in(l)->product->dim
                               ? k->inside
                               : is_inside(l, &in_hand->point, dim_bit(dim));
        point.at[dim->index] = choose(l->b, inside, point.at[dim->index], 0);
    }
    return read_at(l, leaf, &point);
}

static void give(const Linking *k, const Node *node, Val value) {
    k->given[node->id] = true;
    k->values[node->id] = value;
}

static Element element_in_row(Linking *k, Val row) {
    Lowering *l = k->c.l;
    k->row = row;
    memset(k->given, 0, (size_t)l->graph->nodes.count * sizeof *k->given);
    EACH (node, k->hoisted) give(k, node, element(k->by_row[node->id], row));
    return (Element){l, k, moved(l, k->corner, (Offset){{row_of(VAL(0), row)}}), read_leaf,
                     .given = k->given};
}

static Val compute_one(Element *in_hand, const Node *node) {
    return compute_nodes(in_hand, just_node(in_hand->l->b->arena, node))[node->id];
}

static Val unless_whole(const Linking *k, Val condition) {
    return binary(C_OR, unary(C_NOT, k->is_masked), condition);
}

static Element element_in_hand(Linking *k, Val i) {
    Lowering *l = k->c.l;
    Builder *b = l->b;
    const Dim *dim = chain_in(l)->product->dim;
    Element in_hand = element_in_row(k, row_number(i));
    Val *term = &in_hand.point.at[dim->index];
    k->i = i;
    *term = let(b, "term", add(*term, columns_on(i)));
    k->inside = let(b, "inside", unless_whole(k, less(*term, extent_of(l, dim))));
    KnownBits *known = NEW(b->arena, KnownBits, MAX_DIMS);
    known[l->tile->axes[AXIS_ROWS].dim->index] = (KnownBits){VAL(8), row_of(VAL(0), k->row)};
    known[dim->index] = (KnownBits){VAL(WORD_BITS_OF_PLACE),
                                    binary(C_BIT_AND, columns_on(i), VAL(WORD_BITS_OF_PLACE))};
    in_hand.word_bits = known;
    EACH (mask, chain_in(l)->masks) {
        if (!skips_by(l->plan, mask)) continue;
        const Val value = compute_one(&in_hand, mask->condition);
        give(k, mask->condition, mask->shows ? unless_whole(k, value) : both(k->is_masked, value));
    }
    return in_hand;
}

/* ---- The passes ---- */

static void hoist_row_values(Linking *k) {
    const Lowering *l = k->c.l;
    Builder *b = l->b;
    const Node *product = chain_in(l)->product;
    Nodes roots = just_node(b->arena, product->args[0]);
    EACH (running, chain_in(l)->running) PUSH(b->arena, roots, running);
    const Nodes hoisted = find_invariants(l, roots, dim_bit(product->dim), k->given);
    EACH (node, hoisted) k->by_row[node->id] = declare_by_row(l, node);
    UNROLLED_FOR (b, row, hoisted.count ? ROWS_PER_THREAD : 0) {
        Element in_hand = element_in_row(k, row);
        const Val *values = compute_nodes(&in_hand, hoisted);
        EACH (node, hoisted)
            FOR_NODE (b, node) assign(b, element(k->by_row[node->id], row), values[node->id]);
    }
    k->hoisted = hoisted;
}

static Val block_state(const Linking *k, const Node *running, Val row) {
    return state_in(k->c.l, running->reduction == REDUCE_SUM ? k->sums : k->c.carried, running,
                    row);
}

/* Past the sum's end, the operands are zeros, but what the link makes of them may be anything. */
static Val counted(const Linking *k, const Node *node, Val value, Val otherwise) {
    Builder *b = k->c.l->b;
    if (node == chain_in(k->c.l)->weight) return value;
    return let(b, "counted", choose(b, k->inside, let(b, "value", value), otherwise));
}

/* With a weight, the first pass is for the top that it needs, and the second for all else. */
static void make_pass(Linking *k, bool is_last) {
    const Lowering *l = k->c.l;
    Builder *b = l->b;
    const Chain *chain = chain_in(l);
    const Node *score = weighed_score(chain), *operand = chain->product->args[0]->args[0];
    Nodes due = {0}, wanted = {0};
    EACH (running, chain->running) {
        if (sets_top(chain, running) == is_last) continue;
        PUSH(b->arena, due, running);
        PUSH(b->arena, wanted, running->args[0]);
    }
    if (is_last) PUSH(b->arena, wanted, operand);
    UNROLLED_FOR (b, i, count_terms(l)) {
        Element in_hand = element_in_hand(k, i);
        if (is_last && score) give(k, score, element(k->kept, i));
        const Val *values = compute_nodes(&in_hand, wanted);
        EACH (running, due) {
            const Node *node = running->args[0];
            const Val state = block_state(k, running, k->row);
            const Val value = counted(k, node, values[node->id], empty_state(b, running));
            FOR_NODE (b, running) assign(b, state, combine_states(b, running, state, value));
            if (!is_last) assign(b, element(k->kept, i), value);
        }
        if (is_last)
            assign(b, element(k->link.terms, i),
                   counted(k, operand, values[operand->id], real(b, 0)));
    }
}

static void find_tops(Linking *k) {
    const Lowering *l = k->c.l;
    Builder *b = l->b;
    const Chain *chain = chain_in(l);
    const Node *top = running_top(chain);
    const Val tops = ARRAY(b, T_FLOAT, "old_tops", ROWS_PER_THREAD);
    UNROLLED_FOR (b, row, ROWS_PER_THREAD) {
        Element in_hand = element_in_row(k, row);
        assign(b, element(tops, row), compute_one(&in_hand, top));
    }
    comment(b, "The first pass finds each row's largest score so far.");
    k->kept = ARRAY(b, T_FLOAT, "kept", count_terms(l));
    make_pass(k, false);
    comment(b,
            "Four lanes share a row. All its earlier terms now weigh less, as its old top does.");
    UNROLLED_FOR (b, row, ROWS_PER_THREAD) {
        combine_lanes(b, top->args[0], state_in(l, k->c.carried, top->args[0], row), ROW_LANE_BITS);
        Element in_hand = element_in_row(k, row);
        give(k, weighed_score(chain), element(tops, row));
        assign(b, element(k->link.factors, row), compute_one(&in_hand, chain->weight));
    }
}

/* A K block's terms are added up first, so that a long sum does not drift. */
static void add_to_carried(const Linking *k) {
    const Lowering *l = k->c.l;
    Builder *b = l->b;
    EACH (running, chain_in(l)->running) {
        UNROLLED_FOR (b, row, running->reduction == REDUCE_SUM ? ROWS_PER_THREAD : 0) {
            const Val state = state_in(l, k->c.carried, running, row),
                      added = block_state(k, running, row);
            FOR_NODE (b, running)
                assign(b, state,
                       running->args[0]->is_running
                           ? apply(b, P___fmaf_rn, state, element(k->link.factors, row), added)
                           : combine_states(b, running, state, added));
        }
    }
}

/* 32 bits might wrap round, so each of a row's loads would have an address of its own. */
static const char *term_type(const Chain *chain) {
    EACH (load, chain->loads)
        if (load->dims & dim_bit(chain->product->dim)) return T_U64;
    return T_U32;
}

void define_link(Lowering *l) {
    Builder *b = l->b;
    const Chain *chain = chain_in(l);
    const MainLoop *loop = l->plan->loops.items[0];
    l->made->link = begin_device_function(
        l, T_VOID, "link",
        "Makes a thread's terms for the second matmul from its results of the first, for one K "
        "block. nvcc makes a copy without the masks, for the K blocks that need none.");
    Linking k = {{l},
                 .by_row = per_node(l),
                 NEW(b->arena, bool, (size_t)l->graph->nodes.count),
                 per_node(l)};
    k.link.scores = array_parameter(b, T_FLOAT, "scores", VALS(chain->inner.count, count_terms(l)));
    k.link.terms = array_parameter(b, T_FLOAT, "terms", VALS(count_terms(l)));
    k.link.factors = array_parameter(b, T_FLOAT, "factors", VALS(ROWS_PER_THREAD));
    k.c.carried = carried_parameter(l);
    const Val tile = parameter(b, l->made->tile_type->name, "tile"),
              k_block = parameter(b, T_U32, "k_block"), warp = parameter(b, T_U32, "warp"),
              lane = parameter(b, T_U32, "lane");
    k.is_masked = parameter(b, T_BOOL, "is_masked");
    k.corner = moved(l, point_in_tile(l, tile, (Offset){{first_row_of_subtile(l, warp, VAL(0))}}),
                     (Offset){{row_of(lane, VAL(0))}});
    k.corner.at[loop->dim->index] =
        let_typed(b, term_type(chain), "first_term",
                  add(mul(k_block, k_block_size(l, loop)), first_column(lane)));
    hoist_row_values(&k);
    if (chain->weight) find_tops(&k);
    paragraph(b);
    k.sums = ARRAY(b, T_FLOAT, "sums", max_int(chain->running.count, 1), ROWS_PER_THREAD);
    initialise(b, list(b, list(b, 0)));
    make_pass(&k, true);
    add_to_carried(&k);
}

/* ---- In the main loop ---- */

Link declare_link(const Lowering *l) {
    Builder *b = l->b;
    Link link = {ARRAY(b, T_FLOAT, "scores", chain_in(l)->inner.count, count_terms(l))};
    link.terms = ARRAY(b, T_FLOAT, "terms", count_terms(l));
    link.factors = chain_in(l)->weight ? ARRAY(b, T_FLOAT, "factors", ROWS_PER_THREAD) : VAL(0);
    return link;
}

static void call_link(const Consumer *c, Link link, Val k_block, bool is_masked) {
    const Lowering *l = c->l;
    perform(l->b, CALL(l, l->made->link, link.scores, link.terms, link.factors, c->carried,
                       c->work.tile, k_block, c->warp, c->lane, truth(l->b, is_masked)));
}

void compute_link(const Consumer *c, Link link, Val k) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const Val tile = c->work.tile;
    LET(b, k_block, k_block_in_sum(l, l->plan->loops.items[0], tile, k));
    IF (b, is_whole_k_block(l, tile, k_block)) call_link(c, link, k_block, false);
    ELSE (b) call_link(c, link, k_block, true);
}

bool rescale_accumulators(const Consumer *c, Link link) {
    const Lowering *l = c->l;
    const Val sums = element(c->accumulators.of[KIND_FLOAT], 0);
    if (!chain_in(l)->product->args[0]->is_running) return false;
    UNROLLED_FOR (l->b, i, accumulators_per_slab(l, KIND_FLOAT))
        assign(l->b, element(sums, i),
               apply(l->b, P___fmul_rn, read_accumulated(l, element(sums, i), KIND_FLOAT),
                     element(link.factors, row_number(i))));
    return true;
}

/* A slice's fragment is four pairs in the accumulators' own order. */
void pack_terms(const Lowering *l, Link link, Val fragments) {
    const Node *cast = chain_in(l)->product->args[0];
    UNROLLED_FOR (l->b, pair, quot(count_terms(l), 2))
        FOR_NODE (l->b, cast)
            assign(l->b,
                   element(element(fragments, quot(pair, FRAGMENT_REGISTERS)),
                           rem(pair, FRAGMENT_REGISTERS)),
                   encode_pair(l->b, cast->dtype, element(link.terms, mul(2, pair)),
                               element(link.terms, add(mul(2, pair), 1))));
}
