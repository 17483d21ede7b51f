/* The first step of a stable counting sort. A warp goes through a span of rows in order, with a
 * counter for each key that only it uses, so there are no atomics and every run gives the same. */
#include "lower/rows/rows.h"

enum { KEYS_AT_ONCE = 4 }; /* that a lane fetches */

/* Of the warp's lanes with the same key. */
typedef struct {
    Val earlier, all;
} Peers;

static Peers count_peers(Builder *b, Val key, Val lane) {
    Peers peers = {variable(b, T_INT, "earlier", NULL, 0)};
    initialise(b, VAL(0));
    peers.all = variable(b, T_INT, "alike", NULL, 0);
    initialise(b, VAL(0));
    UNROLLED_FOR (b, other, WARP_THREADS) {
        LET(b, is_alike, equal(apply(b, P_shuffle, key, other), key));
        assign(b, peers.earlier, add(peers.earlier, both(is_alike, less(other, lane))));
        assign(b, peers.all, add(peers.all, is_alike));
    }
    return peers;
}

/* One past the last group, if there is no such row. */
static Val key_of(const Task *t, Val row, Val end) {
    Lowering *l = t->l;
    const Node *tallies = t->plan->roots.items[0], *tally = tally_of(tallies),
               *keys = tally->args[0];
    Point point = {0};
    split_index(l, row, tally->dims, NULL, &point);
    const Val given = compute_indices(l, just_node(l->b->arena, keys), &point)[keys->id];
    return choose(l->b, less(row, end), cast(l->b, T_U32, given),
                  extent_of(l, contiguous_dim(tallies->tensor)));
}

static void tally_rows(const Task *t, Point point, Val row, Val has_row, Val key) {
    Lowering *l = t->l;
    Builder *b = l->b;
    const Nodes stores = t->plan->roots;
    const Node *tallies = stores.items[0], *tally = tally_of(tallies);
    const Dim *group = contiguous_dim(tallies->tensor);
    split_index(l, row, tally->dims, NULL, &point);
    const Peers peers = count_peers(b, key, t->member);
    point.at[group->index] = key;
    DO0(b, P_sync_warp);
    because(b, "a lane reads a counter that another has written");
    LET(b, before, choose(b, has_row, load_stored(l, tallies, &point), 0));
    DO0(b, P_sync_warp);
    because(b, "a counter must not change until all lanes with its key have read it");
    IF (b, has_row) {
        if (stores.count > 1) write_at(l, LAST(stores), &point, add(before, peers.earlier));
        IF (b, equal(peers.earlier, 0)) write_at(l, tallies, &point, add(before, peers.all));
    }
}

void take_span(const Task *t, Val item) {
    Lowering *l = t->l;
    Builder *b = l->b;
    const Node *tallies = t->plan->roots.items[0], *tally = tally_of(tallies);
    const Dim *spans = tallies->tensor->dims[0], *groups = contiguous_dim(tallies->tensor);
    LET(b, span, add(mul(item, member(t->team, "rows", T_U32)), member(t->team, "row", T_U32)));
    IF (b, less(span, extent_of(l, spans))) {
        Point point = {0};
        point.at[spans->index] = span;
        FOR_STEP (b, group, t->member, extent_of(l, groups), WARP_THREADS, UNROLL_NEVER) {
            point.at[groups->index] = group;
            write_at(l, tallies, &point, VAL(0));
        }
        const Val length = extent_of(l, tally->args[1]->dim);
        LET(b, begin, mul(span, length));
        LET(b, end,
            apply(b, P_evt_min, add(begin, length), count_along(l, tally->dims, NULL, T_U32)));
        FOR_STEP (b, first, begin, end, KEYS_AT_ONCE * WARP_THREADS, UNROLL_NEVER) {
            const Val keys = ARRAY(b, T_U32, "keys", KEYS_AT_ONCE);
            UNROLLED_FOR (b, i, KEYS_AT_ONCE) {
                LET(b, row, add(add(first, mul(WARP_THREADS, i)), t->member));
                assign(b, element(keys, i), key_of(t, row, end));
            }
            UNROLLED_FOR (b, i, KEYS_AT_ONCE) {
                LET(b, start, add(first, mul(WARP_THREADS, i)));
                LET(b, row, add(start, t->member));
                IF (b, less(start, end))
                    tally_rows(t, point, row, let(b, "has_row", less(row, end)), element(keys, i));
            }
        }
    }
}
