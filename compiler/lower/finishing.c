/* A finishing kernel: a plain kernel that completes reductions and computes whatever no tile can. A
 * few threads share each result's loop, and the first of them combines their states in order. */
#include "lower/elements.h"
#include "lower/states.h"

enum {
    FINISHING_THREADS = 256,
    LONG_LOOP_HELPERS = 32,
    SHORT_LOOP_HELPERS = 8,
    LONGEST_SOLO_LOOP = 16,
    STATES_AT_ONCE = 16, /* of each thread, in shared memory; further reductions take turns */
};

typedef struct {
    Lowering *l;
    const FinishingKernel *finishing;
    int helpers;         /* threads for each result */
    bool helpers_adjoin; /* they are neighbours, because neighbouring values belong to one result */
    const Buffer *states; /* one for each thread and reduction in hand */
    Val thread, helper, inside;
    Point point;
    Val *results; /* by Node.id: a reduction's state, and then its result */
} Finisher;

/* ---- Sharing out the work ---- */

static bool loops_along_rows(const Lowering *l, const Node *reduction) {
    const Nodes leaves = leaves_under(l->placement, just_node(l->b->arena, reduction));
    EACH (leaf, leaves)
        if (leaf->tensor && leaf->tensor->rank &&
            (reduction->over & dim_bit(contiguous_dim(leaf->tensor))))
            return true;
    return false;
}

static bool runs_down_tiles(const Lowering *l, const Node *reduction) {
    EACH (plan, l->body->variant->plans)
        if (contains_node(plan->gemm->results, reduction) &&
            (reduction->over & dim_bit(plan->tile->axes[AXIS_ROWS].dim)))
            return true;
    return false;
}

/* Whether the loop is known to be too short to share. */
static bool is_solo_loop(const Lowering *l, const Node *reduction) {
    const Temporary *partials = l->placement->nodes[reduction->id].partials;
    const Formula *terms = partials ? parts_per_result(l->body->variant, partials)
                                    : formula_elements(l->b->arena, l->graph, reduction->over);
    double sizes[MAX_DIMS];
    EACH (dim, l->graph->dims) {
        if ((reduction->over & dim_bit(dim)) && dim->fixed == SIZE_AT_RUN_TIME) return false;
        sizes[dim->index] = (double)dim->fixed;
    }
    return evaluate_formula(terms, sizes) <= LONGEST_SOLO_LOOP;
}

/* There are far fewer tiles across than subtiles down, so loops over the former are short. */
static void share_out(Finisher *s) {
    const Lowering *l = s->l;
    s->helpers = 1;
    EACH (reduction, s->finishing->reductions) {
        const bool partial = l->placement->nodes[reduction->id].partials;
        if (is_solo_loop(l, reduction)) continue;
        const bool is_long = !partial || runs_down_tiles(l, reduction);
        s->helpers = max_int(s->helpers, !s->finishing->dims ? FINISHING_THREADS
                                         : is_long           ? LONG_LOOP_HELPERS
                                                             : SHORT_LOOP_HELPERS);
        s->helpers_adjoin |= !partial && loops_along_rows(l, reduction);
    }
}

static bool shares(const Finisher *s) {
    return s->helpers > 1;
}

static int results_per_block(const Finisher *s) {
    return FINISHING_THREADS / s->helpers;
}

static int widest_state(const Finisher *s) {
    int bytes = 0;
    EACH (reduction, s->finishing->reductions) bytes = max_int(bytes, state_bytes(reduction));
    return bytes;
}

static Val state_address(const Finisher *s, int reduction, Val thread) {
    return within(
        add(s->l->smem,
            mul(widest_state(s), add(FINISHING_THREADS * (reduction % STATES_AT_ONCE), thread))),
        s->states);
}

/* ---- Reductions ---- */

static Val read_in_loop(Element *in_hand, const Node *leaf) {
    return read_at(in_hand->l, leaf, &in_hand->point);
}

static void add_to_state(Element *in_hand, const Node *reduction, Val value) {
    add_to_running(in_hand->context, state_of(in_hand->l->b, reduction, value, &in_hand->point));
}

static void reduce_own_share(Finisher *s, const Node *reduction) {
    Lowering *l = s->l;
    Builder *b = l->b;
    const Temporary *partials = l->placement->nodes[reduction->id].partials;
    comment(b, "%s%s", source_quote(b->arena, l->source, reduction->span),
            partials ? ", from the tiles' parts" : "");
    RunningTotal running = start_running(l, reduction, !is_solo_loop(l, reduction));
    s->results[reduction->id] = running.state;
    IF (b, s->inside) {
        const Val terms = partials
                              ? param(l, (KernelParam){PARAM_PARTS, .temporary = partials})
                              : let_once(b, "terms", count_along(l, reduction->over, NULL, T_U64));
        /* nvcc has several loads in flight only if it knows the count of trips. */
        const Val trips = quot(sub(add(terms, s->helpers - 1), s->helper), s->helpers);
        FOR_STEP (b, trip, 0, trips, 1, UNROLL_SOME) {
            LET(b, term, add(s->helper, mul(s->helpers, trip)));
            Element in_hand = {l, &running, s->point, read_in_loop, add_to_state};
            if (partials) {
                LET(b, part, part_address(l, partials, term, &s->point));
                add_to_running(&running, load_global(b, state_type(reduction), part));
            } else {
                split_index(l, term, reduction->over, NULL, &in_hand.point);
                compute_element(&in_hand, just_node(b->arena, reduction));
            }
        }
        finish_running(&running);
    }
}

/* Where a whole block shares one result, each warp combines its own states first. */
static bool combines_by_warp(const Finisher *s) {
    return s->helpers == FINISHING_THREADS;
}

static void offer_own_state(const Finisher *s, int number) {
    Builder *b = s->l->b;
    const Node *reduction = s->finishing->reductions.items[number];
    const Val state = s->results[reduction->id];
    if (combines_by_warp(s))
        FOR_NODE (b, reduction) combine_lanes(b, reduction, state, LANE_BITS);
    store_shared(b, state_type(reduction), state_address(s, number, s->thread), state);
}

static void combine_helpers(const Finisher *s, int number) {
    Builder *b = s->l->b;
    const Node *reduction = s->finishing->reductions.items[number];
    const Val state = s->results[reduction->id];
    const int stride = combines_by_warp(s) ? WARP_THREADS : 1;
    FOR_STEP (b, other, stride, s->helpers, stride, UNROLL_OPEN) {
        LET(b, theirs,
            state_address(
                s, number,
                add(s->thread, mul(s->helpers_adjoin ? 1 : results_per_block(s), other))));
        assign(b, state,
               combine_states(b, reduction, state, load_shared(b, state_type(reduction), theirs)));
    }
}

/* ---- Results ---- */

static Val read_leaf(Element *in_hand, const Node *leaf) {
    const Finisher *s = in_hand->context;
    return contains_node(s->finishing->reductions, leaf)
               ? s->results[leaf->id]
               : read_at(in_hand->l, leaf, &in_hand->point);
}

static void write_root(Element *in_hand, const Node *root, Val value) {
    write_at(in_hand->l, root, &in_hand->point, value);
}

static void write_results(Finisher *s) {
    Builder *b = s->l->b;
    Element in_hand = {s->l, s, s->point, read_leaf, write_root};
    EACH (reduction, s->finishing->reductions)
        FOR_NODE (b, reduction)
            s->results[reduction->id] = result_of_state(b, reduction, s->results[reduction->id]);
    if (s->finishing->roots.items[0]->type == NODE_STORE)
        compute_element(&in_hand, s->finishing->roots);
    else
        EACH (root, s->finishing->roots) write_root(&in_hand, root, s->results[root->id]);
}

static void meet_helpers(const Finisher *s, const char *reason) {
    if (!shares(s)) return;
    DO0(s->l->b, P_sync_block);
    because(s->l->b, reason);
}

/* Takes the reductions from `first` on, as many as there is room for. The last turn also writes the
 * results. Threads past the last result still meet the barriers. */
static void take_turn(Finisher *s, int first) {
    Builder *b = s->l->b;
    const Nodes reductions = s->finishing->reductions;
    const int end =
        shares(s) ? min_int(first + STATES_AT_ONCE, reductions.count) : reductions.count;
    for (int i = first; i < end; i++) {
        FOR_NODE (b, reductions.items[i]) reduce_own_share(s, reductions.items[i]);
        if (shares(s)) offer_own_state(s, i);
    }
    meet_helpers(s, "the first thread of each result reads the states of the others");
    if (shares(s))
        comment(b,
                "A result's first thread takes in the others' states, always in the same order.");
    else
        paragraph(b);
    IF (b, both(s->inside, equal(s->helper, 0))) {
        for (int i = first; i < end; i++)
            FOR_NODE (b, reductions.items[i]) combine_helpers(s, i);
        if (end == reductions.count) write_results(s);
    }
    if (end == reductions.count) return;
    meet_helpers(s, "the next reductions' states take the place of these");
    take_turn(s, end);
}

static void compute_results(Finisher *s, Val result, Val count) {
    s->inside = s->finishing->dims ? let(s->l->b, "inside", less(result, count)) : VAL(1);
    split_index(s->l, result, s->finishing->dims, NULL, &s->point);
    take_turn(s, 0);
    if (s->finishing->dims) meet_helpers(s, "the next results' states take the place of these");
}

static const char *describe(const Finisher *s) {
    Arena *arena = s->l->b->arena;
    Text names = {.arena = arena};
    for (int i = 0; i < s->finishing->roots.count; i++)
        append_listed(&names, view_name(arena, s->finishing->roots.items[i]), i,
                      s->finishing->roots.count, "and");
    return format(arena, "Computes %s, %s the GEMM kernel, with %d thread%s for each result.",
                  text_string(&names), s->finishing->order < 0 ? "before" : "after", s->helpers,
                  s->helpers > 1 ? "s" : "");
}

Launch lower_finishing_kernel(Lowering *l, const FinishingKernel *finishing) {
    Builder *b = l->b;
    Finisher s = {l, finishing, .states = MAKE(b->arena, Buffer, .name = "states"),
                  .results = per_node(l)};
    share_out(&s);
    const char *name =
        format(b->arena, "compute_%s", view_name(b->arena, finishing->roots.items[0]));
    Function *kernel = begin_kernel(l, name, VAL(FINISHING_THREADS), describe(&s));
    follow_earlier_kernels(l);
    s.thread = outside(b, "threadIdx.x", T_U32);
    const int per_block = results_per_block(&s);
    const Val helper =
        s.helpers_adjoin && per_block > 1 ? rem(s.thread, s.helpers) : quot(s.thread, per_block);
    s.helper = s.helpers > 1 ? let(b, "helper", helper) : VAL(0);
    if (finishing->dims) {
        const Val place = s.helpers_adjoin ? quot(s.thread, s.helpers)
                          : s.helpers > 1  ? rem(s.thread, per_block)
                                           : s.thread;
        LET(b, count, count_along(l, finishing->dims, NULL, T_U64));
        FOR_STEP (b, first, mul(outside(b, "blockIdx.x", T_U32), per_block), count,
                  mul(outside(b, "gridDim.x", T_U32), per_block), UNROLL_OPEN)
            compute_results(&s, let(b, "result", add(first, place)), count);
    } else {
        IF (b, shares(&s) ? VAL(1) : equal(s.thread, 0)) compute_results(&s, VAL(0), VAL(1));
    }
    const int states = shares(&s) ? min_int(finishing->reductions.count, STATES_AT_ONCE) : 0;
    Launch launch = {.finishing = finishing,
                     FINISHING_THREADS,
                     per_block,
                     states * FINISHING_THREADS * widest_state(&s)};
    for (int i = 0; i < l->body->variants.count; i++) launch.entries[i] = kernel;
    return launch;
}
