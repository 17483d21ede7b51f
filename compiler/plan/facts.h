/* What follows from a plan. */
#ifndef PLAN_FACTS_H
#define PLAN_FACTS_H

#include "plan/target.h"

/* ---- Its tile ---- */

static inline int tile_rows(const Tile *tile) {
    return tile->axes[AXIS_ROWS].length;
}

static inline int tile_cols(const Tile *tile) {
    return tile->axes[AXIS_COLS].length;
}

static inline DimSet axis_dims(const Tile *tile, AxisId id) {
    return dim_bit(tile->axes[id].dim) | tile->axes[id].boxed;
}

/* The dimensions along which a tile has more than one place, and the two that its runs follow. */
static inline DimSet tile_dims(const Tile *tile) {
    return axis_dims(tile, AXIS_ROWS) | axis_dims(tile, AXIS_COLS);
}

static inline DimSet run_dims(const Tile *tile) {
    return dim_bit(tile->axes[AXIS_ROWS].dim) | dim_bit(tile->axes[AXIS_COLS].dim);
}

static inline int run_length(const Tile *tile, AxisId id) {
    return tile->extents[tile->axes[id].dim->index];
}

static inline int count_runs(const Tile *tile, AxisId id) {
    return tile->axes[id].length / run_length(tile, id);
}

/* The places in a tile along these dimensions. */
int places_along(const Tile *tile, DimSet dims);

/* The dimensions that a reduction runs along in the tile: its own, and those of the same axis that
 * its operand lacks, where only the first place counts. */
DimSet reduced_dims(const Tile *tile, const Node *reduction);

static inline int cluster_blocks(const Tile *tile) {
    return tile->axes[AXIS_ROWS].cluster * tile->axes[AXIS_COLS].cluster;
}

/* Or may have, if the launcher says so. */
static inline bool has_clusters(const Plan *plan) {
    return plan->is_open || cluster_blocks(plan->tile) > 1;
}

static inline int clusters_at_once(const Plan *plan) {
    return evt_h100()->clusters[cluster_blocks(plan->tile)];
}

static inline int groups_per_tile(const Tile *tile) {
    return tile->pingpong ? 1 : tile->consumers;
}

static inline int slabs_per_group(const Tile *tile) {
    return tile_rows(tile) / SLAB_ROWS / groups_per_tile(tile);
}

/* The most that a tile can be along an axis. An elastic one's consumers may come to cooperate. */
static inline int room_along(const Plan *plan, AxisId id) {
    const int together = plan->group_rows * plan->tile->consumers;
    return plan->is_elastic && id == AXIS_ROWS && slabs_per_group(plan->tile) == 1
               ? together
               : plan->tile->axes[id].length;
}

/* ---- Its main loop ---- */

/* The producer's warps that fill the ring. */
static inline int count_copiers(const Plan *plan) {
    return plan->is_open ? AXIS_COUNT : 1;
}

/* The rings of an elastic plan come last, and have all that is left. */
static inline int ring_bytes(const Plan *plan) {
    Buffer *const *rings = plan->shared.rings;
    return plan->is_elastic ? plan->shared.bytes - rings[AXIS_ROWS]->offset
                            : buffer_bytes(rings[AXIS_ROWS]) + buffer_bytes(rings[AXIS_COLS]);
}

/* A chain's rows keep their slots, however many stages there are. */
static inline int stage_bytes(const Plan *plan) {
    Buffer *const *rings = plan->shared.rings;
    return (plan->gemm->chain ? 0 : rings[AXIS_ROWS]->bytes_each) + rings[AXIS_COLS]->bytes_each;
}

static inline evt_dtype operand_dtype(const Transfer *operand) {
    return operand->access->tensor->dtype;
}

static inline bool is_companion(const Transfer *transfer) {
    return transfer->array != NULL;
}

/* What the names of its parameters and constants add to the tensor's. */
static inline const char *transfer_suffix(const Transfer *transfer) {
    return is_companion(transfer) ? transfer->array->suffix : "";
}

/* The tensor cores take those from registers, so each K block must finish before the next. */
static inline bool has_companions(const MainLoop *loop) {
    EACH (operand, loop->operands)
        if (operand->companions.count) return true;
    return false;
}

/* With its companions. */
static inline int operand_bytes(const Transfer *operand) {
    int bytes = layout_bytes(operand->layout);
    EACH (companion, operand->companions) bytes += layout_bytes(companion->layout);
    return bytes;
}

/* Of each of its rows, in one instruction of the tensor cores. */
static inline int slice_bytes(const MainLoop *loop, const Transfer *operand) {
    return loop->slice * operand->layout.pitch / operand->packing;
}

/* Decoded slices go to the tensor cores in batches, so that one is decoded while another runs. */
static inline int slices_per_batch(const Plan *plan, const MainLoop *loop) {
    const int fragments = slabs_per_group(plan->tile) * loop->multiplications.count;
    return min_int(loop->tile / loop->slice / 2, fragments > 1 ? 2 : 4);
}

/* The terms for which one of a decoded operand's scales or zero points holds, within a K block. */
static inline int step_length(const MainLoop *loop, const Node *load) {
    int length = loop->tile;
    while (!is_steady(load, loop->dim, length)) length /= 2;
    return length;
}

/* Whether its tiles have sums of different lengths, which only the GPU knows. */
static inline bool has_ragged_sum(const Plan *plan) {
    EACH (product, plan->gemm->products)
        if (ragged_dim(plan->graph, product->over)) return true;
    return false;
}

/* The same, or that a chain's masks and shares decide. */
static inline bool has_own_sums(const Plan *plan) {
    return plan->gemm->chain || has_ragged_sum(plan);
}

/* Whether a chain's tiles can tell that they need not take some K blocks. */
static inline bool skips_by(const Plan *plan, const Mask *mask) {
    return narrows(*mask, plan->gemm->chain->product->dim, axis_dims(plan->tile, AXIS_ROWS));
}

static inline bool skips_k_blocks(const Plan *plan) {
    const Chain *chain = plan->gemm->chain;
    for (int i = 0; chain && i < chain->masks.count; i++)
        if (skips_by(plan, chain->masks.items[i])) return true;
    return false;
}

/* Whether that makes the sums longer, or shorter, from one tile down to the next. */
static inline bool has_sloping_sums(const Plan *plan) {
    const Chain *chain = plan->gemm->chain;
    for (int i = 0; chain && i < chain->masks.count; i++)
        if (skips_by(plan, chain->masks.items[i]) &&
            (chain->masks.items[i]->condition->dims & dim_bit(plan->tile->axes[AXIS_ROWS].dim)))
            return true;
    return false;
}

/* Whether memory says where a tile's operands lie, as it then may how many tiles there are. */
static inline bool has_indexed_operands(const Plan *plan) {
    EACH (product, plan->gemm->products)
        if (product->args[0]->picks.indexed || product->args[1]->picks.indexed) return true;
    return plan->gemm->chain || ragged_dim(plan->graph, plan->gemm->dims);
}

/* SIZE_AT_RUN_TIME if a chain's sizes decide. */
static inline int count_parts(const MainLoop *loop) {
    return loop->split ? (int)loop->split->fixed : 1;
}

static inline int count_promoted(const MainLoop *loop) {
    int count = 0;
    EACH (multiplication, loop->multiplications) count += multiplication->promoted;
    return count;
}

static inline Nodes loop_products(Arena *arena, const MainLoop *loop) {
    Nodes products = {0};
    EACH (multiplication, loop->multiplications)
        EACH (product, multiplication->products) PUSH(arena, products, product);
    return products;
}

/* The operand that a side's ring is named after. */
static inline const Transfer *first_operand(const Plan *plan, AxisId side) {
    const MainLoop *loop = plan->loops.items[0];
    return (loop->inner.count ? loop->inner.items[0] : loop)
        ->multiplications.items[0]
        ->operands[side];
}

/* A column-major operand loads slowly if its panels straddle cache lines. So where nothing needs a
 * tile's columns together, one that may end within a panel comes in two pieces: the tiles' whole
 * panels lie side by side, and the rest of each follows after them all. */
bool has_gap(const Plan *plan);

static inline int multiplication_cols(const Plan *plan, const Multiplication *multiplication) {
    return tile_cols(plan->tile) * multiplication->products.count;
}

/* Each kind is summed in an array of its own. Counts those of one kind before `end`, or
 * all of them if that is NULL. */
int count_accumulators(const Plan *plan, Kind kind, const Accumulator *end);

/* A thread's values of one of a scale's loads, along an axis. */
int scale_values_along(const Plan *plan, const Node *load, AxisId id);

/* Whether a row's four lanes all need the same ones, and so can fetch four K blocks' at once. */
bool scales_come_in_fours(const Plan *plan, const Node *load);

/* The product's term if its scales are multiplied together first, or else NULL. */
const Node *factor_of(const Plan *plan, const Node *product);

static inline int accumulators_per_tile(const Plan *plan) {
    return plan->gemm->accumulators.count * tile_rows(plan->tile) * tile_cols(plan->tile);
}

/* In registers, of which an i64 takes two. */
static inline int accumulators_per_thread(const Plan *plan) {
    const int words = plan->gemm->accumulators.count + count_accumulators(plan, KIND_LONG, NULL);
    return words * tile_rows(plan->tile) * tile_cols(plan->tile) /
           (groups_per_tile(plan->tile) * GROUP_THREADS);
}

/* For addresses, counters and the epilogue's arithmetic. */
enum { LEAST_SPARE_REGISTERS = 32 };

/* The oldest GPU that has every instruction which the kernels need, as in 89. */
enum { FP8_SM = 89, HOPPER_SM = 90 };
int least_sm(const Variant *variant);

/* ---- Its epilogue ---- */

Route route_of(const Plan *plan, const Node *access);

/* The operands, the inputs and the outputs. */
Transfers all_transfers(Arena *arena, const Plan *plan);

/* Whether any of them is moved by TMA or, if not `by_tma`, by threads. */
bool any_copied(Transfers list, bool by_tma);

static inline int subtiles_per_slab(const Plan *plan) {
    return (int)ceil_div(tile_cols(plan->tile), plan->epilogue.staging.subtile_cols);
}

static inline int subtiles_per_warp(const Plan *plan) {
    return slabs_per_group(plan->tile) * subtiles_per_slab(plan);
}

/* A sum of exponentials and a search for an index carry a second value. */
static inline int state_bytes(const Node *reduction) {
    return kind_bytes(reduction->args[0]->kind) *
           (reduction->reduction >= REDUCE_LOGSUMEXP ? 2 : 1);
}

/* What it is a multiple of, and so aligned to. */
static inline int temporary_unit_bytes(const Temporary *temporary) {
    const Node *node = temporary->node;
    if (node->tensor && node->tensor->rank) return TMA_ALIGN_BYTES;
    return temporary->partial ? state_bytes(node) : kind_bytes(node->kind);
}

/* ---- Its row kernels ---- */

/* Whether the dimension is fixed, not empty, and takes no part in a merge. */
bool keeps_its_size(const Variant *variant, const Dim *dim);

/* Whether a call's size along it might be no multiple of the task's wide chunks. */
bool may_be_uneven(const Variant *variant, const RowTask *task, const Dim *dim);

int estimate_row_registers(const Placement *placement, const RowTask *task);

bool has_tailed_form(const Variant *variant, const RowTask *task);

/* Whether a call's sizes or addresses might rule out the task's wide chunks. */
bool has_narrow_form(const Variant *variant, const RowTask *task);

/* ---- In words ---- */

/* That of its first store, or else of its last reduction. */
const char *task_name(Arena *arena, const RowTask *task);

/* A name for a load, a store or a reduction: "bias", or "w_1" for w[P=1]. */
const char *view_name(Arena *arena, const Node *node);

/* The same, but an interleaved tensor's picks move together under its own. */
const char *subtile_name(Arena *arena, const Transfer *subtile);

/* The plan's choices as a `schedule` block has them, on one line. */
const char *schedule_text(Arena *arena, const Plan *plan);

/* What the launcher chooses for an open plan. */
const char *freedoms_text(Arena *arena, const Plan *plan);

/* Just what a schedule asks, in the same form as schedule_text. */
const char *wishes_text(Arena *arena, const Graph *graph, const Schedule *schedule);

/* The instruction that moves a matrix to or from shared memory. */
const char *copying_instruction(const Transfer *transfer);

void dump_tensors(Text *out, const Variant *variant);
void dump_plan(Text *out, Variants variants);

#endif
