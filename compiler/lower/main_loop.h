/* What the parts of the main loops share. */
#ifndef LOWER_MAIN_LOOP_H
#define LOWER_MAIN_LOOP_H

#include "lower/fragment.h"

/* ---- scheduler.c: which tiles a block computes, and where it stands in its cluster ---- */

void define_locate_tile(Lowering *l);

/* What a cluster does as its work tile of that number: an item or, in a relay, an evt_leg. */
Val take_leg(Lowering *l, Val cluster, Val work);
Val is_past_last_leg(Lowering *l, Val leg);
Val locate_leg(Lowering *l, Val leg);

Val cluster_index(const Lowering *l);
Val cluster_count(const Lowering *l);
Val cluster_rank(const Lowering *l);

/* A member of an open plan's evt_place. */
Val in_place(const Lowering *l, const char *name);

/* The block's place in its cluster along an axis, and the mask of the blocks in line with it. */
Val rank_along(const Lowering *l, Val rank, AxisId axis);
Val blocks_along(const Lowering *l, Val rank, AxisId axis);

/* The K blocks of the whole sum, those of one tile, and which of the former a tile's K block `k`
 * is. */
Val count_all_k_blocks(Lowering *l, const MainLoop *loop);
Val count_k_blocks(Lowering *l, const MainLoop *loop, Val tile);
Val k_block_in_sum(Lowering *l, const MainLoop *loop, Val tile, Val k);

/* Of a chain: whether that K block of the whole sum needs no mask. */
Val is_whole_k_block(const Lowering *l, Val tile, Val k_block);

/* A name for something of which each main loop has its own. */
const char *loop_name(const Lowering *l, const MainLoop *loop, const char *what);

/* Sets the coordinates along the summed dimensions at which K block `k` of the whole sum starts. */
void locate_k_block(Lowering *l, const MainLoop *loop, Val k, Point *point);

/* ---- tickets.c: clusters that draw their items from a counter ---- */

/* One producer of a cluster draws a ticket as it starts a work tile. When it has asked for that
 * tile's last K block, it settles which item is next, and tells all. */
Val ticket_counter(const Lowering *l);
Val draw_ticket(const Lowering *l, Val is_leader);
Val settle_ticket(const Lowering *l, Val work, Val rank, Val drawn);
void announce_ticket(const Lowering *l, Val work, Val rank, Val ticket);

/* The one for a work tile after the first. It is void if it is EVT_IN_TURN or more. */
Val await_ticket(const Lowering *l, Val work);

/* ---- copies.c: a K block's tiles, on their way into a stage ---- */

/* Where in a stage an operand's tile starts. */
Val operand_offset(const Lowering *l, const Transfer *operand);

/* How a block copies its share of an operand's tile. Of a trimmed one, only `panels` lie inside the
 * tensor, and `map` has boxes that stop at its edge. */
typedef struct {
    Val map, panels, wanted;
    Val share;          /* its first line */
    Val blocks;         /* the mask for a multicast, or 0 */
    Val bytes;          /* of a trimmed tile, whichever blocks fetch them */
    const Val *indices; /* as Point.loaded has them */
} Fetch;

/* In the order of the loop's operands. Chosen once for a tile, or ptxas would choose again at each
 * K block. */
const Fetch *choose_fetches(Lowering *l, const MainLoop *loop, Val tile, Val rank);
const Fetch *fetch_of(const Fetch *fetches, const MainLoop *loop, const Transfer *operand);

/* TMA needs `rank`, the barrier `full` and `fetches`; threads need `thread`. */
typedef struct {
    Val tile, k, stage, rank, full, thread;
    const Fetch *fetches;
    const Val *takes; /* by side: whether these are its operands to copy; NULL for all */
    Val exists;       /* whether the K block lies within the sum */
    Turn turn;        /* of those that are copied */
} Filling;

void fill_operands(Lowering *l, const MainLoop *loop, Filling filling);

/* ---- fours.c: accumulators on their way to another block ---- */

enum { FOUR = 4 };

/* They are `row`'s from `first` on. So many of the thread's others travel before them. */
typedef struct {
    Kind kind;
    Val row, first, words_before;
} Four;

typedef void (*FourVisitor)(const Consumer *c, Four four, const Val *context);
void visit_fours(const Consumer *c, FourVisitor visit, const Val *context);

/* Those that a thread has of one product, in one slab. */
Val count_sums(const Lowering *l);

/* To an array of words, and from an evt_bytes16. */
Val words_of_four(const Lowering *l, Four four);
Val sum_in_word(Builder *b, Kind kind, Val loaded, Val j);

/* ---- relay.c: one cluster starts a tile's sum, and another finishes it ---- */

/* Whether the body has the code for it, and whether this variant does. */
bool may_relay(const Lowering *l);
Val can_relay(const Lowering *l);
Val relay_param(const Lowering *l);
Val is_past_whole_waves(const Lowering *l, Val work);

/* Whether another cluster will finish the work tile. */
Val hands_over(const Consumer *c);

/* Before the main loop, and after it. A consumer that hands over goes on to its next work tile. */
void take_baton(const Consumer *c);
void pass_baton(const Consumer *c, Val hands);

/* ---- split_k.c: the blocks of a cluster share the sum of one tile ---- */

/* Whether the body has the code for it, whether this variant does, and whether this launch. */
bool may_split(const Lowering *l);
Val can_split(const Lowering *l);
Val is_split(const Lowering *l);
void init_split_barriers(const Lowering *l);

/* Whether this block runs the epilogue of this warp's rows. */
Val owns_rows(const Consumer *c);

/* Only the owner goes on from here, and its accumulators hold the whole sums. */
void gather_accumulators(const Consumer *c, Val owns);

/* ---- gemm.c ---- */

const char *quote_products(const Lowering *l, const MainLoop *loop);

/* The next three parameters of the function being built: by Kind, from float down. */
Accumulators accumulator_parameters(const Lowering *l);

/* Holds in place the arrays that wgmma itself adds to. */
void pin_accumulators(const Consumer *c);

/* ---- scales.c: the scales and zero points that decoding and promotion read ---- */

typedef struct {
    const Consumer *c;
    const MainLoop *loop;
    Nodes loads;        /* from memory */
    Nodes factored;     /* the products whose scales are multiplied together first */
    const Val *indices; /* of the loads, as Point.loaded has them */
    /* By Node.id: for this step, as this lane fetched or multiplied them, and on the way. */
    Val *now, *held, *next;
    Val *shifts; /* of those on the way: a nibble's within its byte, or -1 for a wild index */
    Val *starts; /* their addresses, but for the part that moves with the sum */
    Val odd;     /* whether any factor that the warpgroup holds is too large or too small */
} Scales;

Scales start_scales(const Consumer *c, const MainLoop *loop);

Val k_blocks_per_fetch(const Scales *s);

/* Takes the scales for K block `k`, and asks for the next. Call it while the tensor cores work. */
void advance_scales(const Scales *s, Val k);

/* Passes on those loads or factors whose step starts at this term of the K block. The slabs come in
 * order. */
void share_scales(const Scales *s, Nodes scales, Val k, Val term, Val slab);

/* The one that goes with a thread's value `i` in a slab. */
Val scale_value(const Scales *s, const Node *load, Val slab, Val i);

/* Whether a tile's K block `k` lies within the sum, and if so where. The last part of a split sum
 * may reach beyond it. */
Val locate_terms(const Scales *s, Val k, Point *point);
Point point_in_k_block(const Scales *s, const Point *k_block, Offset offset, Val term);

/* ---- decoding.c: narrow operands become fragments of 16-bit ones, in registers ---- */

/* `count` slices of K block `k`, from `first` on. A product's fragments go to the array that
 * `fragments` has for its Node.id: from `offset` on, by slice and then by slab. All slices must be
 * decoded in order. */
typedef struct {
    Val k, stage, first, count;
    const Val *fragments;
    Val offset;
} Slices;

void decode_slices(const Scales *scales, Slices slices);

/* ---- promotion.c: partial sums leave the tensor cores, to be scaled and added up ---- */

/* Makes the factors of the scales that this lane holds, which are those of its K block `k`. */
void multiply_factors(const Scales *s, Val k);

/* One slab's partial sums, from this term of K block `k` on. */
typedef struct {
    const Scales *scales;
    const Multiplication *multiplication;
    Val partials, k, term, slab;
} Promotion;

/* Comes first, and best while the tensor cores work. */
void prepare_promotion(const Promotion *p);

/* Where a factor is too large or too small, `promote` adds nothing. So if `has_odd_factors`,
 * which is the same in a whole warpgroup, `promote_oddly` must come before it. */
Val has_odd_factors(const Promotion *p);
void promote_oddly(const Promotion *p);
void promote(const Promotion *p);

static inline Kind partial_kind(const Multiplication *multiplication) {
    return multiplication->operands[AXIS_ROWS]->access->kind;
}

static inline Val count_slices(const Lowering *l, const MainLoop *loop) {
    return quot(k_block_size(l, loop), loop->slice);
}

/* 128 dense FP8 terms: as many as the tensor cores may add up by themselves. */
static inline Val slices_per_promotion(const Lowering *l, const MainLoop *loop) {
    return tuned(l, loop, "promoted_slices", min_int(loop->tile / loop->slice, 4),
                 "wgmmas in one partial sum");
}

#endif
