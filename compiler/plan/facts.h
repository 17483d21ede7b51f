/* What follows from a plan. */
#ifndef PLAN_FACTS_H
#define PLAN_FACTS_H

#include "plan/plan.h"

/* ---- Its axes ---- */

static inline bool on_hopper(const Plan *plan) {
    return plan->target == TARGET_SM_90A;
}

static inline DimSet axis_dims(const Plan *plan, AxisId id) {
    return dim_bit(plan->axes[id].dim) | plan->axes[id].boxed;
}

/* The names along which a tile has more than one place, and the two that its runs follow. */
static inline DimSet tile_dims(const Plan *plan) {
    return axis_dims(plan, AXIS_ROWS) | axis_dims(plan, AXIS_COLS);
}

static inline DimSet run_dims(const Plan *plan) {
    return dim_bit(plan->axes[AXIS_ROWS].dim) | dim_bit(plan->axes[AXIS_COLS].dim);
}

static inline int run_length(const Plan *plan, AxisId id) {
    return plan->extents[plan->axes[id].dim->index];
}

static inline int count_runs(const Plan *plan, AxisId id) {
    return plan->axes[id].tile / run_length(plan, id);
}

/* The places in a tile along these names. */
int places_along(const Plan *plan, DimSet dims);

/* The names that a reduction runs along in the tile: its own, and those of the same axis that its
 * operand lacks, where only the first place counts. */
DimSet swept_dims(const Plan *plan, const Node *reduction);

/* ---- Its main loop ---- */

static inline evt_dtype operand_dtype(const Operand *operand) {
    return operand->load->tensor->dtype;
}

static inline int operand_bytes(const Operand *operand) {
    return operand->panels * operand->lines * operand->line_bytes;
}

static inline int metadata_bytes(const Phase *phase, const Operand *operand) {
    return operand->load->tensor->sparse
               ? phase->tile / METADATA_SUM * operand->lines * METADATA_BYTES
               : 0;
}

static inline int count_parts(const Phase *phase) {
    return phase->split ? (int)phase->split->fixed : 1;
}

static inline int count_promoted(const Phase *phase) {
    int count = 0;
    EACH (multiplication, phase->multiplications) count += multiplication->promoted;
    return count;
}

static inline Nodes phase_products(Arena *arena, const Phase *phase) {
    Nodes products = {0};
    EACH (multiplication, phase->multiplications)
        EACH (product, multiplication->products) PUSH(arena, products, product);
    return products;
}

/* The operand that names a side's ring. */
static inline const Operand *first_operand(const Plan *plan, AxisId side) {
    return plan->phases.items[0]->multiplications.items[0]->operands[side];
}

static inline int multiplication_cols(const Plan *plan, const Multiplication *multiplication) {
    return plan->axes[AXIS_COLS].tile * multiplication->products.count;
}

/* Each kind is summed in an array of its own. Counts those of one kind before `end`, or
 * all of them if that is NULL. */
int count_accumulators(const Plan *plan, Kind kind, const Accumulator *end);

/* A thread's values of one of a scale's loads, along an axis. */
int scale_values_along(const Plan *plan, const Node *load, AxisId id);

static inline int cluster_blocks(const Plan *plan) {
    return plan->axes[AXIS_ROWS].cluster * plan->axes[AXIS_COLS].cluster;
}

static inline int groups_per_tile(const Plan *plan) {
    return plan->pingpong ? 1 : plan->consumers;
}

static inline int slabs_per_group(const Plan *plan) {
    return plan->axes[AXIS_ROWS].tile / SLAB_ROWS / groups_per_tile(plan);
}

static inline int sums_per_tile(const Plan *plan) {
    return plan->tiling->accumulators.count * plan->axes[AXIS_ROWS].tile *
           plan->axes[AXIS_COLS].tile;
}

/* In registers, of which an i64 takes two. */
static inline int accumulators_per_thread(const Plan *plan) {
    const int words = plan->tiling->accumulators.count + count_accumulators(plan, KIND_LONG, NULL);
    return words * plan->axes[AXIS_ROWS].tile * plan->axes[AXIS_COLS].tile /
           (groups_per_tile(plan) * GROUP_THREADS);
}

enum {
    PAIRED_REGISTERS = 240,     /* a thread's, in each of two consumers */
    LEAST_SPARE_REGISTERS = 32, /* for addresses, counters and the epilogue's arithmetic */
    MOST_PINGPONG_SUMS = GROUP_THREADS * (PAIRED_REGISTERS - LEAST_SPARE_REGISTERS),
};

/* The 65536 registers of an SM are dealt out unevenly: the producer needs almost none. */
static inline int producer_registers(const Plan *plan) {
    return plan->consumers == 3 ? 32 : plan->roomy_producer ? 40 : 24;
}

static inline int consumer_registers(const Plan *plan) {
    if (!on_hopper(plan)) return plan->consumers == 3 ? 168 : 255;
    if (plan->consumers == 2) return PAIRED_REGISTERS - (plan->roomy_producer ? 8 : 0);
    return plan->consumers == 1 ? 255 : 160;
}

/* Roughly what a consumer's thread needs of those. */
int expected_registers(Arena *arena, const Plan *plan);

/* The most shared memory that a block may have. */
int shared_limit(const Plan *plan);

/* The oldest GPU that has every instruction which the kernels need, as in 89. */
enum { HOPPER_SM = 90 };
int least_sm(const Strategy *strategy);

/* ---- Its epilogue ---- */

Route route_of(const Plan *plan, const Node *access);

/* The bytes from one element of a matrix to the next along its contiguous axis. */
static inline int element_pitch(const Tensor *tensor) {
    return dtype_bytes(tensor->dtype) *
           (tensor->interleaved ? (int)contiguous_dim(tensor)->fixed : 1);
}

static inline const Tensor *staged_tensor(const Staged *staged) {
    return staged->accesses.items[0]->tensor;
}

/* Whether any of them is moved by the copy engine or, if not `bulk`, by threads. */
bool any_copied(StagedList list, bool bulk);

static inline int pieces_per_slab(const Plan *plan) {
    return (int)ceil_div(plan->axes[AXIS_COLS].tile, plan->staging.piece_cols);
}

static inline int pieces_per_warp(const Plan *plan) {
    return slabs_per_group(plan) * pieces_per_slab(plan);
}

/* What a reduction spans is cut into cells, with these lengths by Dim.index. Each leaves one part,
 * or one for each warp where the warps' rows interleave in it. */
const int *part_lengths(const Strategy *strategy, const Temporary *temporary);
int parts_per_cell(const Strategy *strategy, const Temporary *temporary);

/* A sum of exponentials and a search for an index carry a second value. */
static inline int state_bytes(const Node *reduction) {
    return kind_bytes(reduction->args[0]->kind) *
           (reduction->reduction >= REDUCE_LOGSUMEXP ? 2 : 1);
}

static inline int temporary_element_bytes(const Temporary *temporary) {
    return temporary->partial ? state_bytes(temporary->reduction)
                              : kind_bytes(temporary->reduction->kind);
}

/* A line of 16 bytes is too short to swizzle. */
static inline int swizzle_for(int line_bytes) {
    return line_bytes > 16 ? line_bytes : 0;
}

/* ---- In words ---- */

/* A name for a load, a store or a reduction: "bias", or "w_1" for w[P=1]. */
const char *view_name(Arena *arena, const Node *node);

/* The plan's choices as a `schedule` block has them, on one line. */
const char *schedule_text(Arena *arena, const Plan *plan);

/* The same for just what a schedule asks. */
const char *wishes_text(Arena *arena, const Graph *graph, const Schedule *schedule);

/* The instruction that moves a matrix to or from shared memory. */
const char *copying_instruction(Copy copy, const Tensor *tensor);

/* The same, with how much a thread moves at a time. */
const char *copy_text(Arena *arena, Copy copy, const Tensor *tensor);

void dump_tensors(Text *out, const Strategy *strategy);
void dump_plan(Text *out, Strategies strategies);

#endif
