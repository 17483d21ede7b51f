/* The epilogue: each warp takes its part of a tile one subtile at a time, so that registers and
 * staging stay small. It reads a subtile's inputs, computes, stages the outputs and sends them
 * off. */
#include "lower/epilogue/epilogue.h"
#include "graph/uniform.h"
#include "lower/chain/chain.h"
#include "lower/elements.h"

const char *suffixed(const Epilogue *e, const Node *access, const char *suffix) {
    return format(e->l->b->arena, "%s_%s", view_name(e->l->b->arena, access), suffix);
}

static bool is_last_pass(const Epilogue *e) {
    return e->pass == LAST(e->l->plan->gemm->passes);
}

static bool writes_matrices(const Epilogue *e) {
    return is_last_pass(e) && e->l->plan->epilogue.outputs.count;
}

void locate_buffer(Epilogue *e, const Transfer *staged, Val slot) {
    const char *name = format(e->l->b->arena, "%s_subtile", subtile_name(e->l->b->arena, staged));
    const Val buffer = let(e->l->b, name, part_of(e->l, staged->slots, slot));
    EACH (access, staged->accesses) e->buffers[access->id] = buffer;
}

/* ---- Reading ---- */

static void await_inputs(Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;

    comment(b, "Wait for the subtile's inputs.");
    e->fetch = let(b, "fetch", fetch_number(l, e->pass, e->subtile));
    e->input_slot = await_fetch(e->c, e->fetch);
    EACH (input, l->plan->epilogue.inputs) {
        const Node *load = input->access;
        locate_buffer(e, input, e->input_slot);
        if (!input->in_blocks || !contains_node(e->pass->leaves, load)) continue;
        e->registers[load->id] =
            ARRAY(b, T_U32, suffixed(e, load, "pairs"), quot(l->named.subtile_cols, 4));
        move_pairs(l, input, e->buffers[load->id], e->subtile.width, e->c->lane,
                   e->registers[load->id]);
    }
}

/* Two 16-bit picks are read as one word, which nvcc then loads once. */
static Val read_staged(const Epilogue *e, const Transfer *input, const Node *load) {
    Builder *b = e->l->b;
    const evt_dtype dtype = load->tensor->dtype;
    const Val address = staged_value_address(e->l, input, e->buffers[load->id], e->pair, e->i);
    Val stored;
    if (input->in_blocks)
        stored = cast(
            b, T_U16,
            binary(C_SHR, element(e->registers[load->id], quot(e->i, 2)), mul(16, rem(e->i, 2))));
    else if (dtype_bytes(dtype) == 2 && input->layout.pitch == 4)
        stored = cast(b, T_U16,
                      binary(C_SHR, load_shared(b, T_U32, address), VAL(8 * byte_of_pick(load))));
    else
        stored = load_shared(b, storage_type(dtype), add(address, byte_of_pick(load)));
    return decode(b, dtype, load->kind, stored);
}

static Offset offset_in_subtile(const Epilogue *e) {
    return (Offset){{e->pair.at[AXIS_ROWS], add(e->pair.at[AXIS_COLS], rem(e->i, 2))}};
}

static Offset offset_in_tile(const Epilogue *e) {
    Offset offset = offset_in_subtile(e);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        offset.at[id] = add(e->subtile.offset.at[id], offset.at[id]);
    return offset;
}

static Val accumulator_in_hand(const Epilogue *e, const Accumulator *accumulator) {
    const Val before = add(accumulator_start(e->l, accumulator),
                           values_per_thread(e->subtile.offset.at[AXIS_COLS]));
    return element(
        slab_of_accumulators(e->c->accumulators, accumulator,
                             e->l->plan->epilogue.rolls_slabs ? VAL(0) : e->subtile.slab),
        add(before, e->i));
}

static Val read_leaf(Element *in_hand, const Node *leaf) {
    const Epilogue *e = in_hand->context;
    Lowering *l = e->l;
    if (contains_node(e->hoisted, leaf)) return element(e->registers[leaf->id], row_number(e->i));
    if (leaf->type == NODE_CARRIED)
        return element(element(e->c->carried, (int)leaf->value - FIRST_RUNNING), row_number(e->i));
    const Accumulator *accumulator = l->placement->nodes[leaf->id].accumulator;
    EACH (pass, l->plan->gemm->passes)
        EACH (kept, pass->kept)
            if (kept->value == leaf) accumulator = kept->place;
    if (accumulator)
        return read_accumulated(l, accumulator_in_hand(e, accumulator), accumulator->node->kind);
    if (contains_node(l->plan->gemm->locals, leaf))
        return read_local(&e->reducer, leaf, e->subtile, e->i, offset_in_tile(e));
    EACH (input, l->plan->epilogue.inputs)
        if (contains_node(input->accesses, leaf)) return read_staged(e, input, leaf);
    EACH (vector, l->plan->epilogue.vectors)
        if (vector->load == leaf)
            return read_vector(e->c, vector, e->buffers[leaf->id], e->subtile.offset, e->i);
    if (route_of(l->plan, leaf) == ROUTE_SCALAR) return e->registers[leaf->id];
    const Val inside = is_inside(l, &in_hand->point, tile_dims(l->tile));
    return choose(l->b, inside, read_at(l, leaf, &in_hand->point), 0);
}

/* ---- Computing ---- */

/* What a reduction has left is the same all along the tile, and is stored from the first place. */
static Val stores_here(const Epilogue *e, const Node *store, const Point *point) {
    Lowering *l = e->l;
    Point corner = point_in_tile(l, e->c->work.tile, (Offset){0});
    if (l->plan->epilogue.inboxes.count) corner.at[l->tile->axes[AXIS_COLS].dim->index] = VAL(0);
    Val stores = is_inside(l, point, tile_dims(l->tile));
    EACH (dim, l->graph->dims)
        if (!dim->implied && (tile_dims(l->tile) & ~store->dims & dim_bit(dim)))
            stores = both(stores, equal(point->at[dim->index], corner.at[dim->index]));
    return stores;
}

/* The later of two neighbours writes their byte. Along a row, one thread has both. */
static void store_nibble(const Epilogue *e, const Node *store, const Point *point, Val value) {
    Lowering *l = e->l;
    Builder *b = l->b;
    const bool goes_down = paired_dim(store) == l->tile->axes[AXIS_ROWS].dim;
    const Val low = e->registers[store->id];
    const Val own =
        let_typed(b, T_INT, "nibble", encode(b, store->tensor->dtype, store->args[0]->kind, value));
    if (goes_down) assign(b, low, shuffle_xor(b, T_INT, own, VAL(LANES_PER_ROW)));
    IF (b, both(rem(goes_down ? quot(e->c->lane, LANES_PER_ROW) : e->i, 2),
                stores_here(e, store, point))) {
        const Address address = address_at(l, store, point);
        IF (b, address.exists)
            DO(b, P_EVT_STORE, address.pointer, cast(b, T_U8, add(low, mul(16, own))));
    }
    if (!goes_down) assign(b, low, own);
}

static void take_root(Element *in_hand, const Node *root, Val value) {
    const Epilogue *e = in_hand->context;
    Lowering *l = e->l;
    if (root->type == NODE_REDUCE)
        reduce_value(&e->reducer, root, e->subtile, e->i, &in_hand->point, value);
    else if (route_of(l->plan, root) == ROUTE_STAGED)
        assign(l->b, element(e->registers[root->id], e->i), value);
    else if (paired_dim(root))
        store_nibble(e, root, &in_hand->point, value);
    else
        IF (l->b, stores_here(e, root, &in_hand->point)) write_at(l, root, &in_hand->point, value);
}

/* A subtile starts at a multiple of 16 rows, and of 8 columns at least. So a coordinate's low bits
 * are those of the value's place in the subtile. */
static const KnownBits *word_bits_of_value(const Epilogue *e) {
    const Lowering *l = e->l;
    const int rows = l->tile->axes[AXIS_ROWS].dim->index,
              cols = l->tile->axes[AXIS_COLS].dim->index;
    const Val run = l->plan->is_elastic ? VAL(EVT_COLS_STEP) : l->named.extents[cols];
    const Val mask =
        choose(l->b, both(equal(rem(run, 16), 0), equal(rem(l->named.subtile_cols, 16), 0)),
               WORD_BITS_OF_PLACE, 1);
    KnownBits *known = NEW(l->b->arena, KnownBits, MAX_DIMS);
    known[rows] = (KnownBits){VAL(8), row_of(VAL(0), row_number(e->i))};
    known[cols] = (KnownBits){mask, binary(C_BIT_AND, columns_on(e->i), mask)};
    return known;
}

static Element element_in_hand(Epilogue *e, Val i) {
    Lowering *l = e->l;
    e->i = i;
    e->pair = place_of_pair(l, e->c->lane, i);
    const Point corner = point_in_tile(l, e->c->work.tile, e->subtile.offset);
    return (Element){l,
                     e,
                     moved(l, corner, offset_in_subtile(e)),
                     read_leaf,
                     take_root,
                     e->given,
                     word_bits_of_value(e)};
}

/* What is the same all along a row is computed once for each of a thread's two. */
static void hoist_row_values(Epilogue *e, Val slab, Val first_row) {
    Lowering *l = e->l;
    Builder *b = l->b;
    bool *given = arena_copy(b->arena, e->pass->given, l->graph->nodes.count * sizeof *given);
    const Nodes hoisted = find_invariants(l, e->pass->roots, axis_dims(l->tile, AXIS_COLS), given);
    EACH (node, hoisted) e->registers[node->id] = declare_by_row(l, node);
    e->subtile = (Subtile){.slab = slab, .offset = {{first_row}}};
    UNROLLED_FOR (b, row, hoisted.count ? ROWS_PER_THREAD : 0) {
        Element in_hand = element_in_hand(e, mul(2, row));
        in_hand.root = NULL;
        const Val *values = compute_nodes(&in_hand, hoisted);
        EACH (node, hoisted)
            FOR_NODE (b, node) assign(b, element(e->registers[node->id], row), values[node->id]);
    }
    e->hoisted = hoisted;
    e->given = given;
}

static void compute_values(Epilogue *e) {
    Lowering *l = e->l;
    Builder *b = l->b;
    Nodes to_keep = {0};
    EACH (kept, e->pass->kept) PUSH(b->arena, to_keep, kept->value);
    UNROLLED_FOR (b, i, values_per_thread(e->subtile.width)) {
        Element in_hand = element_in_hand(e, i);
        e->reducer.columns_left = count_columns_left(&e->reducer, e->subtile);
        const Val *values = compute_element_and(&in_hand, e->pass->roots, to_keep);
        EACH (kept, e->pass->kept) {
            assign(b, accumulator_in_hand(e, kept->place), values[kept->value->id]);
            note(b, "for the later passes");
        }
    }
}

static void compute_subtile(Epilogue *e) {
    Lowering *l = e->l;
    Builder *b = l->b;
    comment(b, "This thread's values, which lie side by side in pairs.");
    if (!l->plan->epilogue.stacks_slabs) start_reductions(&e->reducer, e->pass, true);
    EACH (root, e->pass->roots) {
        if (paired_dim(root)) {
            e->registers[root->id] = variable(b, T_INT, suffixed(e, root, "low"), NULL, 0);
            initialise(b, VAL(0));
        }
        if (root->type != NODE_STORE || route_of(l->plan, root) != ROUTE_STAGED) continue;
        e->registers[root->id] =
            ARRAY(b, kind_type(root->args[0]->kind), suffixed(e, root, "values"),
                  values_per_thread(l->named.subtile_cols));
        /* stmatrix takes 16 columns at a time, even where the tile ends after 8. */
        if (!divides(16, l->named.room[AXIS_COLS])) initialise(b, list(b, 0));
    }
    /* A subtile that is only reduced can be skipped if it lies outside. The branch also stops ptxas
     * from overlapping all the subtiles of a slab, for which there are not enough registers. */
    const Point corner = point_in_tile(l, e->c->work.tile, e->subtile.offset);
    IF (b, writes_matrices(e) ? VAL(1) : is_inside(l, &corner, axis_dims(l->tile, AXIS_COLS)))
        compute_values(e);
}

/* ---- The whole ---- */

static void finish_subtile(Epilogue *e) {
    const bool reads = reads_matrices(e->l, e->pass), writes = writes_matrices(e);
    if (reads) await_inputs(e);
    compute_subtile(e);
    if (!e->l->plan->epilogue.stacks_slabs)
        finish_subtile_reductions(&e->reducer, e->pass, e->subtile);
    if (writes) stage_outputs(e);
    if (reads || writes) {
        DO0(e->l->b, P_sync_warp);
        because(e->l->b,
                writes ? "every lane must have finished with the subtile before it is sent off"
                       : "every lane must have read the subtile before its slot is refilled");
    }
    if (reads) refill_slot(e->c, e->fetch, e->input_slot);
    if (writes) send_outputs(e);
}

static Val fresh_lane(Builder *b, Val lane, const char *turn) {
    comment(b, "Without this shuffle, ptxas would keep each address for the next %s, and spill.",
            turn);
    return let(b, "lane", rem(apply(b, P_shuffle, lane, lane), WARP_THREADS));
}

/* In a loop over the chunks. */
static void skip_if_narrower(const Lowering *l, Subtile subtile) {
    if (l->plan->is_elastic && !is_known(subtile.chunk, 0))
        IF (l->b, binary(C_GE, subtile.offset.at[AXIS_COLS], l->named.tile[AXIS_COLS]))
            skip_trip(l->b);
}

static void finish_slab(Epilogue *e, Val slab, Val given_lane) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    e->c->lane = fresh_lane(b, given_lane, "slab");
    e->reducer.slab = slab;
    e->reducer.first_row = first_row_of_subtile(l, e->c->warp, slab);
    hoist_row_values(e, slab, e->reducer.first_row);
    start_reductions(&e->reducer, e->pass, false);
    UNROLLED_FOR (b, chunk, l->named.chunks) {
        e->subtile = locate_subtile(l, slab, e->reducer.first_row, chunk);
        skip_if_narrower(l, e->subtile);
        finish_subtile(e);
    }
    finish_slab_reductions(&e->reducer, e->pass);
    e->c->lane = given_lane;
}

/* The subtiles that lie one below another add to the same columns' states. */
static void finish_stack(Epilogue *e, Val chunk, Val given_lane) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    e->c->lane = fresh_lane(b, given_lane, "chunk");
    const Subtile stack = locate_subtile(l, VAL(0), first_row_of_group(l, e->c->warp), chunk);
    skip_if_narrower(l, stack);
    start_reductions(&e->reducer, e->pass, true);
    UNROLLED_FOR (b, slab, l->named.slabs) {
        const Val first_row = first_row_of_subtile(l, e->c->warp, slab);
        hoist_row_values(e, slab, first_row);
        e->subtile = stack;
        e->subtile.slab = slab;
        e->subtile.offset.at[AXIS_ROWS] = first_row;
        finish_subtile(e);
    }
    finish_subtile_reductions(&e->reducer, e->pass, stack);
    e->c->lane = given_lane;
}

static void move_slabs_up(const Epilogue *e) {
    const Lowering *l = e->l;
    Builder *b = l->b;
    comment(b, "Registers cannot be indexed, so the next slab moves into this one's place.");
    for (Kind kind = KIND_INT; kind <= KIND_FLOAT; kind++) {
        const Val accumulators = e->c->accumulators.of[kind];
        UNROLLED_FOR (b, next,
                      count_accumulators(l->plan, kind, NULL) ? sub(l->named.slabs, 1) : VAL(0))
            UNROLLED_FOR (b, i, accumulators_per_slab(l, kind))
                assign(b, element(element(accumulators, next), i),
                       read_accumulated(l, element(element(accumulators, add(next, 1)), i), kind));
    }
}

static void make_pass(Epilogue *e) {
    const Lowering *l = e->l;
    if (l->plan->gemm->passes.count > 1)
        comment(l->b, is_last_pass(e) ? "The last pass over the tile has all that it needs."
                                      : "A pass over the tile, for what a later one will use.");
    start_pass_reductions(&e->reducer, e->pass);
    FOR_STEP (l->b, slab, 0, l->named.slabs, 1,
              l->plan->epilogue.rolls_slabs ? UNROLL_NEVER : UNROLL_ALWAYS) {
        finish_slab(e, slab, e->c->lane);
        if (l->plan->epilogue.rolls_slabs) move_slabs_up(e);
    }
    exchange_states(&e->reducer, e->pass);
    finish_spread_rows(&e->reducer, e->pass);
}

static Consumer declare_parameters(Lowering *l) {
    Builder *b = l->b;
    Consumer c = {l, .accumulators = accumulator_parameters(l)};
    c.carried = carried_parameter(l);
    c.work.tile = parameter(b, l->made->tile_type->name, "tile");
    c.work.finished = parameter(b, T_U32, "finished");
    c.warp = parameter(b, T_U32, "warp");
    c.lane = parameter(b, T_U32, "my_lane");
    c.group = quot(c.warp, GROUP_WARPS);
    return c;
}

Function *define_epilogue(Lowering *l) {
    Builder *b = l->b;
    Function *function = begin_device_function(
        l, T_VOID, "epilogue",
        "Turns a warp's accumulators, 16 rows of each slab, into results, a subtile at a time.");
    Epilogue e = {l,
                  {declare_parameters(l), .states = per_node(l), .results = per_node(l),
                   .parts = per_node(l)},
                  &e.reducer.c,
                  .buffers = per_node(l),
                  .registers = per_node(l)};
    const Point corner = point_in_tile(l, e.c->work.tile, (Offset){0});
    EACH (access, l->plan->gemm->accesses)
        if (route_of(l->plan, access) == ROUTE_SCALAR)
            e.registers[access->id] =
                let_typed(b, kind_type(access->kind), view_name(b->arena, access),
                          read_at(l, access, &corner));
    EACH (vector, l->plan->epilogue.vectors)
        e.buffers[vector->load->id] = locate_vector(l, vector, e.c->group);
    EACH (pass, l->plan->gemm->passes) {
        e.pass = pass;
        e.given = pass->given;
        e.hoisted = (Nodes){0};
        if (l->plan->epilogue.stacks_slabs)
            UNROLLED_FOR (b, chunk, l->named.chunks) finish_stack(&e, chunk, e.c->lane);
        else
            make_pass(&e);
    }
    return function;
}
