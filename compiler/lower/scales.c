/* The scales and zero points that a main loop applies: to a narrow operand as it is decoded, or to
 * a partial sum as it is promoted. They come straight from global memory, well ahead of their use,
 * so their rows need no alignment.
 *
 * A step is a run of terms that have the same scale. Where the four lanes of a row need the same
 * ones, each fetches every fourth step's, and passes it on when its turn comes. */
#include "lower/elements.h"
#include "lower/main_loop.h"

/* ---- A thread's values of one: by its rows or slabs, by its columns or runs, and by step ---- */

static const char *name_of(const Lowering *l, const Node *scale) {
    return scale->type == NODE_COMPUTE ? "factor" : view_name(l->b->arena, scale);
}

static bool follows_run(const Lowering *l, const Node *load, AxisId id) {
    return load->dims & dim_bit(l->tile->axes[id].dim);
}

static Val count_values(const Lowering *l, const Node *load, AxisId id) {
    if (!(load->dims & axis_dims(l->tile, id))) return VAL(1);
    if (id == AXIS_ROWS)
        return plain(mul(follows_run(l, load, id) ? ROWS_PER_THREAD : 1, l->named.slabs));
    return tuned(l, load, format(l->b->arena, "%s_across", name_of(l, load)),
                 scale_values_along(l->plan, load, id), "a thread's values of it");
}

static int count_sharers(const Scales *s, const Node *load) {
    return scales_come_in_fours(s->c->l->plan, load) ? LANES_PER_ROW : 1;
}

static Val steps_per_k_block(const Scales *s, const Node *load) {
    const Lowering *l = s->c->l;
    if (!(load->dims & dim_bit(s->loop->dim))) return VAL(1);
    const char *name = format(l->b->arena, "%s_steps", view_name(l->b->arena, load));
    return tuned(l, load, loop_name(l, s->loop, name), s->loop->tile / step_length(s->loop, load),
                 "in a K block");
}

static Val steps_per_fetch(const Scales *s, const Node *load) {
    const int sharers = count_sharers(s, load);
    return plain(quot(add(steps_per_k_block(s, load), sharers - 1), sharers));
}

/* As many as the shortest lasts for. All are fetched together, since a thread that waits for one
 * load waits for all that it has begun. */
Val k_blocks_per_fetch(const Scales *s) {
    int count = LANES_PER_ROW;
    EACH (load, s->loads)
        count = min_int(
            count, max_int(count_sharers(s, load) * step_length(s->loop, load) / s->loop->tile, 1));
    return tuned(s->c->l, s->loop, loop_name(s->c->l, s->loop, "k_blocks_per_fetch"), count,
                 "of scales");
}

/* With one place for each step of a fetch, if those lie along the sum. */
static Val value_at(const Scales *s, const Val *arrays, const Node *load, Val r, Val col,
                    Val step) {
    return element(element(arrays[load->id], r),
                   add(mul(count_values(s->c->l, load, AXIS_COLS), step), col));
}

Val scale_value(const Scales *s, const Node *load, Val slab, Val i) {
    const Lowering *l = s->c->l;
    Val r = follows_run(l, load, AXIS_ROWS) ? add(mul(ROWS_PER_THREAD, slab), row_number(i)) : slab;
    Val col = follows_run(l, load, AXIS_COLS) ? column_number(i)
                                              : quot(i, quot(run_val(l, AXIS_COLS), 2));
    if (is_known(count_values(l, load, AXIS_ROWS), 1)) r = VAL(0);
    if (is_known(count_values(l, load, AXIS_COLS), 1)) col = VAL(0);
    return value_at(s, s->now, load, r, col, VAL(0));
}

/* ---- Where they lie ---- */

Val locate_terms(const Scales *s, Val k, Point *point) {
    Lowering *l = s->c->l;
    const Val k_block = k_block_in_sum(l, s->loop, s->c->work.tile, k);
    locate_k_block(l, s->loop, k_block, point);
    return s->loop->split ? less(k_block, count_all_k_blocks(l, s->loop)) : VAL(1);
}

Point point_in_k_block(const Scales *s, const Point *k_block, Offset offset, Val term) {
    const Lowering *l = s->c->l;
    Point point = point_in_tile(l, s->c->work.tile, offset);
    EACH (dim, l->graph->dims)
        if (s->loop->over & dim_bit(dim)) point.at[dim->index] = k_block->at[dim->index];
    point.at[s->loop->dim->index] = add(k_block->at[s->loop->dim->index], term);
    point.loaded = s->indices;
    return point;
}

static Offset place_of_value(const Consumer *c, const Node *load, Val r, Val col) {
    const Lowering *l = c->l;
    const bool by_row = follows_run(l, load, AXIS_ROWS);
    Offset offset = {{first_row_of_subtile(l, c->warp, by_row ? quot(r, ROWS_PER_THREAD) : r)}};
    if (by_row)
        offset.at[AXIS_ROWS] = add(offset.at[AXIS_ROWS], row_of(c->lane, rem(r, ROWS_PER_THREAD)));
    offset.at[AXIS_COLS] =
        follows_run(l, load, AXIS_COLS) ? column_of(c->lane, col) : mul(run_val(l, AXIS_COLS), col);
    return offset;
}

/* ---- In the main loop ---- */

/* One load, for one slab or for all. The first slab also has those that are the same for all. */
typedef struct {
    const Scales *s;
    const Node *load;
    Val has_any, first_row, end_row;
} Share;

static Share all_of(const Scales *s, const Node *load) {
    return (Share){s, load, VAL(1), VAL(0), count_values(s->c->l, load, AXIS_ROWS)};
}

static Share share_of(const Scales *s, const Node *load, Val slab) {
    const Lowering *l = s->c->l;
    if (!(load->dims & axis_dims(l->tile, AXIS_ROWS)))
        return (Share){s, load, equal(slab, 0), VAL(0), VAL(1)};
    const int rows = follows_run(l, load, AXIS_ROWS) ? ROWS_PER_THREAD : 1;
    return (Share){s, load, VAL(1), mul(rows, slab), add(mul(rows, slab), rows)};
}

#define FOR_VALUES(b, share, r, col)                                      \
    FOR_STEP (b, r, (share).first_row, (share).end_row, 1, UNROLL_ALWAYS) \
        UNROLLED_FOR (b, col, count_values((share).s->c->l, (share).load, AXIS_COLS))

/* ptxas would pack two narrower values into a register, and wait for their loads to do so. */
static const char *type_on_the_way(const Node *load) {
    return dtype_bytes(held_as(load)) < 4 ? T_INT : held_type(load);
}

static bool has_column_scales(const Scales *s) {
    EACH (load, s->loads)
        if (count_sharers(s, load) == 1) return true;
    return false;
}

/* The dimensions of a load's tensor along which it moves during the sum. */
static DimSet moving_dims(const Scales *s, const Node *load) {
    const DimSet summed = s->loop->over | dim_bit(s->loop->dim);
    DimSet moving = 0;
    for (int i = 0; i < load->tensor->rank; i++) {
        const Dim *dim = load->tensor->dims[i];
        const Node *index = index_for(load, dim);
        if ((index ? index->dims : dim_bit(dim)) & summed) moving |= dim_bit(dim);
    }
    return moving;
}

/* The values stay as they are stored: to convert, shift or replace one would wait for its load. */
static void fetch_value(Share share, const Point *point, Val wanted, Val r, Val col, Val step) {
    const Scales *s = share.s;
    const Node *load = share.load;
    Lowering *l = s->c->l;
    Builder *b = l->b;
    const Location at = locate(l, load, point);
    DO(b, P_EVT_LOAD_IF, both(wanted, at.exists), value_at(s, s->next, load, r, col, step),
       s->starts[load->id].expr
           ? advance_to_location(l, value_at(s, s->starts, load, r, col, VAL(0)), load->tensor, &at,
                                 moving_dims(s, load))
           : address_of_location(l, load->tensor, &at));
    if (s->shifts[load->id].expr)
        assign(b, value_at(s, s->shifts, load, r, col, step),
               choose(b, both(wanted, unary(C_NOT, at.exists)), -1,
                      cast(b, T_INT, shift_of_location(load->tensor, &at))));
}

/* Branches would outlast the wgmmas that this hides behind. But without them ptxas keeps every
 * address, for which scales by column leave no registers. The sum must not be empty. */
static void fetch(Share share, Val first_k) {
    const Scales *s = share.s;
    const Node *load = share.load;
    Lowering *l = s->c->l;
    Builder *b = l->b;
    const Val steps = steps_per_k_block(s, load);
    const int sharers = count_sharers(s, load);
    const bool branches = has_column_scales(s);
    UNROLLED_FOR (b, i, steps_per_fetch(s, load)) {
        const Val step = let_once(b, "step", add(mul(sharers, i), rem(s->c->lane, sharers)));
        const Val own_k = let_once(b, "own_k", add(first_k, quot(step, steps)));
        const Val in_sum = less(own_k, count_k_blocks(l, s->loop, s->c->work.tile));
        IF (b, branches ? in_sum : VAL(1)) {
            Point k_block = {0};
            const Val exists = both(branches ? VAL(1) : in_sum, locate_terms(s, own_k, &k_block));
            const Val term = mul(rem(step, steps), quot(k_block_size(l, s->loop), steps));
            FOR_VALUES (b, share, r, col) {
                const Point point =
                    point_in_k_block(s, &k_block, place_of_value(s->c, load, r, col), term);
                const Val wanted =
                    let_typed(b, T_BOOL, "wanted", both(exists, is_inside(l, &point, load->dims)));
                IF (b, branches ? wanted : VAL(1))
                    fetch_value(share, &point, branches ? VAL(1) : wanted, r, col, i);
            }
        }
    }
}

static void take(Share share) {
    const Scales *s = share.s;
    const Node *load = share.load;
    Builder *b = s->c->l->b;
    UNROLLED_FOR (b, i, steps_per_fetch(s, load)) {
        FOR_VALUES (b, share, r, col) {
            Val stored = shuffle_xor(b, type_on_the_way(load),
                                     value_at(s, s->next, load, r, col, i), VAL(0));
            if (s->shifts[load->id].expr) {
                stored = let(b, "stored", stored);
                LET(b, shift, value_at(s, s->shifts, load, r, col, i));
                stored = as_loaded(b, load, stored,
                                   (Address){.exists = binary(C_GE, shift, VAL(0)),
                                             dtype_is_nibble(held_as(load)) ? shift : VAL(0)});
            }
            assign(b, value_at(s, s->held, load, r, col, i),
                   decode(b, held_as(load), load->kind, cast(b, held_type(load), stored)));
        }
    }
}

static void fetch_all(const Scales *s, Val first_k) {
    EACH (load, s->loads)
        FOR_NODE (s->c->l->b, load) fetch(all_of(s, load), first_k);
}

/* While wgmma reads shared memory, each shuffle or load that waits for another takes some 100
 * cycles. So a K block that multiplies factors leaves the fetch to the next, if there is time. */
void advance_scales(const Scales *s, Val k) {
    Builder *b = s->c->l->b;
    if (!s->loads.count && !s->factored.count) return;
    const Val period = k_blocks_per_fetch(s);
    const Val delay = s->factored.count ? plain(quot(period, LANES_PER_ROW)) : VAL(0);
    IF (b, equal(rem(k, period), 0)) {
        if (s->loads.count)
            comment(b, "Take the scales that were asked for earlier. A shuffle with no partner "
                       "copies them, since ptxas would wait for a plain copy at the load.");
        EACH (load, s->loads)
            FOR_NODE (b, load) take(all_of(s, load));
        if (s->factored.count) multiply_factors(s, add(k, rem(s->c->lane, LANES_PER_ROW)));
        IF (b, equal(delay, 0)) fetch_all(s, add(k, period));
    }
    IF (b, s->loads.count ? both(greater(delay, 0), equal(rem(k, period), delay)) : VAL(0))
        fetch_all(s, add(k, sub(period, delay)));
}

static void share_step(Share share, Val k, Val term) {
    const Scales *s = share.s;
    const Node *load = share.load;
    Builder *b = s->c->l->b;
    const Val steps = steps_per_k_block(s, load),
              length = plain(quot(k_block_size(s->c->l, s->loop), steps));
    IF (b, both(share.has_any, is_known(term, 0) ? VAL(1) : equal(rem(term, length), 0))) {
        const Val step = is_known(steps, 1) ? VAL(0) : let(b, "step", quot(term, length));
        LET(b, partner,
            rem(binary(C_XOR, s->c->lane, add(mul(steps, rem(k, k_blocks_per_fetch(s))), step)),
                LANES_PER_ROW));
        FOR_VALUES (b, share, r, col)
            assign(b, value_at(s, s->now, load, r, col, VAL(0)),
                   shuffle_xor(b, word_type(load->kind),
                               value_at(s, s->held, load, r, col, quot(step, LANES_PER_ROW)),
                               partner));
    }
}

void share_scales(const Scales *s, Nodes scales, Val k, Val term, Val slab) {
    EACH (load, scales)
        if (count_sharers(s, load) > 1)
            FOR_NODE (s->c->l->b, load) share_step(share_of(s, load, slab), k, term);
}

/* ---- At the start of a tile ---- */

static Val declare_values(const Scales *s, const Node *load, const char *type, const char *suffix,
                          Val steps) {
    const Lowering *l = s->c->l;
    Builder *b = l->b;
    const Val values = ARRAY(b, type, format(b->arena, "%s_%s", name_of(l, load), suffix),
                             count_values(l, load, AXIS_ROWS),
                             plain(mul(count_values(l, load, AXIS_COLS), steps)));
    initialise(b, list(b, list(b, 0)));
    return values;
}

static void declare_load(const Scales *s, const Node *load) {
    const Val steps = steps_per_fetch(s, load);
    const char *word = word_type(load->kind);
    s->next[load->id] = declare_values(s, load, type_on_the_way(load), "next", steps);
    if (dtype_is_nibble(held_as(load)) || load->picks.indexed)
        s->shifts[load->id] = declare_values(s, load, T_INT, "shift", steps);
    s->now[load->id] = declare_values(s, load, word, "now", VAL(1));
    s->held[load->id] = count_sharers(s, load) > 1 ? declare_values(s, load, word, "held", steps)
                                                   : s->now[load->id];
}

static void declare_factors(Scales *s, Nodes products) {
    Builder *b = s->c->l->b;
    EACH (product, products) {
        const Node *factor = factor_of(s->c->l->plan, product);
        if (!factor || s->now[factor->id].expr) continue;
        PUSH(b->arena, s->factored, product);
        s->now[factor->id] = declare_values(s, factor, T_FLOAT, "now", VAL(1));
        s->held[factor->id] = declare_values(s, factor, T_FLOAT, "held", VAL(1));
    }
    if (!s->factored.count) return;
    s->odd = variable(b, T_BOOL, "odd", NULL, 0);
    initialise(b, VAL(0));
}

/* A fetch then adds one offset to each. */
static void find_starts(Share share) {
    const Scales *s = share.s;
    const Node *load = share.load;
    Lowering *l = s->c->l;
    const Val data = param(l, (KernelParam){PARAM_DATA, .tensor = load->tensor});
    s->starts[load->id] = declare_values(s, load, data.expr->type, "start", VAL(1));
    FOR_VALUES (l->b, share, r, col) {
        const Point point =
            point_in_k_block(s, &(Point){0}, place_of_value(s->c, load, r, col), VAL(0));
        const Location at = locate(l, load, &point);
        assign(l->b, value_at(s, s->starts, load, r, col, VAL(0)),
               advance_to_location(l, data, load->tensor, &at, ~moving_dims(s, load)));
    }
    FOR_VALUES (l->b, share, r, col)
        DO(l->b, P_EVT_KEEP, value_at(s, s->starts, load, r, col, VAL(0)));
}

/* Outside its tensor a scale is never loaded, and a 0 there would be promoted the slow way. */
static void start_at_one(Share share) {
    Builder *b = share.s->c->l->b;
    const Node *load = share.load;
    const Val one =
        encode(b, load->tensor->dtype, load->kind, load->kind == KIND_FLOAT ? real(b, 1) : VAL(1));
    FOR_VALUES (b, share, r, col)
        assign(b, value_at(share.s, share.s->next, load, r, col, VAL(0)), one);
}

Scales start_scales(const Consumer *c, const MainLoop *loop) {
    Lowering *l = c->l;
    Builder *b = l->b;
    Scales s = {c, loop, .now = per_node(l), per_node(l), per_node(l), per_node(l), per_node(l)};
    const Nodes products = loop_products(b->arena, loop);
    Nodes indexed = {0};
    EACH (product, products) {
        if (loop->decodes) PUSH(b->arena, indexed, product->args[1]);
        EACH (load, l->placement->nodes[product->id].scale_loads) {
            if (load->tensor->by_value || contains_node(s.loads, load)) continue;
            PUSH(b->arena, s.loads, load);
            PUSH(b->arena, indexed, load);
        }
    }
    declare_factors(&s, products);
    if (!indexed.count) return s;
    const Point corner = point_in_tile(l, c->work.tile, (Offset){0});
    s.indices =
        load_indices(l, indexed, &corner, tile_dims(l->tile) | loop->over | dim_bit(loop->dim));
    EACH (load, s.loads) {
        const Share all = all_of(&s, load);
        declare_load(&s, load);
        if (!loop->decodes) start_at_one(all);
        if (!has_column_scales(&s)) find_starts(all);
        IF (b, greater(count_k_blocks(l, loop, c->work.tile), 0)) fetch(all, VAL(0));
    }
    return s;
}
