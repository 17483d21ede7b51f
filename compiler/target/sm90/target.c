/* Hopper: its limits, and what its main loop costs. */
#include "plan/planner.h"
#include "target/h100.h"
#include "target/sm90/sm90.h"
#include "target/targets.h"

#include <math.h>

/* ---- Costs ---- */

static const Costs costs = {H100_COSTS};

/* Fitted to an H100, for this main loop alone. The last four are factors on a time. */
static const struct {
    int slow_fetch_cycles; /* from DRAM, while it is busy */
    double raster_sharers, sparse_raster_sharers;
    double crowded, three_stages, starved, straddling_operand;
} ring_costs = {2300, 2, 1.8, 1.05, 1.03, 1.3, 2};

/* ---- Limits ---- */

enum {
    FEWEST_REGISTERS = 24,  /* that setmaxnreg can leave a thread */
    PAIRED_REGISTERS = 240, /* a thread's, in each of two consumers */
    MOST_PINGPONG_ACCUMULATORS = GROUP_THREADS * (PAIRED_REGISTERS - LEAST_SPARE_REGISTERS),
    /* ptxas holds each single instruction to the registers that a thread starts with, which beside
     * three consumers and the producer is 128. */
    WIDEST_OF_THREE_CONSUMERS = 200,
};

/* On integers, wgmma lacks most odd multiples of 8. */
static bool has_width(Kind operands, int cols) {
    return operands != KIND_INT || cols % 16 == 0 || cols < 32;
}

static Obstacle check_mma(Arena *arena, const Plan *plan) {
    int widest = 0;
    EACH (product, plan->gemm->products)
        if (!has_width(product->args[0]->kind, tile_cols(plan->tile)))
            return bad_axis(arena, plan, AXIS_COLS,
                            "on integers, wgmma takes 8, 24 and multiples of 16, up to 256");
    EACH (loop, plan->loops)
        EACH (multiplication, loop->multiplications)
            widest = max_int(widest, multiplication_cols(plan, multiplication));
    if (plan->tile->consumers < 3 || widest <= WIDEST_OF_THREE_CONSUMERS) return no_obstacle;
    return obstacle(plan, OBSTACLE_TILE, (Setting){0},
                    format(arena,
                           "with three warpgroups, each thread starts with 128 registers, so one "
                           "wgmma may be %d wide, not %d",
                           WIDEST_OF_THREE_CONSUMERS, widest));
}

/* The 65536 registers of an SM are dealt out unevenly, since the producer needs almost none. One
 * that counts through further dimensions or copies a box run by run gets more if they can be
 * spared. One of an open plan that looks up each tile's group would spill without. */
static void deal_registers(Plan *plan, int needed) {
    enum { SPARED = 8 };
    const Tile *tile = plan->tile;
    bool is_busy = plan->gemm->chain || tile_dims(tile) != run_dims(tile);
    is_busy |= plan->is_open && plan->gemm->dims != run_dims(tile);
    EACH (loop, plan->loops) is_busy |= loop->over != 0;
    const bool insists = plan->is_open && ragged_dim(plan->graph, plan->gemm->dims);
    const int spared = insists || (is_busy && needed <= PAIRED_REGISTERS - SPARED) ? SPARED : 0;
    const int by_consumers[] = {0, 255, PAIRED_REGISTERS - spared, 160, 112};
    plan->registers.producer = tile->consumers > 2 ? 32 : FEWEST_REGISTERS + 2 * spared;
    plan->registers.consumer = by_consumers[min_int(tile->consumers, COUNT(by_consumers) - 1)];
}

/* Partial sums take turns in one slab's worth, and each sparse wgmma has a word of metadata.
 * Decoded fragments are in two batches. */
static int loop_registers(const Plan *plan, const MainLoop *loop) {
    const int words = slabs_per_group(plan->tile) * loop->tile / loop->slice;
    /* Partial sums that go into 64 bits are widened first. */
    const int widened = count_accumulators(plan, KIND_LONG, NULL) ? count_promoted(loop) : 0;
    return (count_promoted(loop) ? (1 + widened) * tile_cols(plan->tile) / 2 : 0) +
           (has_companions(loop) ? words * loop->multiplications.count : 0) +
           (loop->decodes ? 2 * FRAGMENT_REGISTERS * slices_per_batch(plan, loop) *
                                slabs_per_group(plan->tile) * loop->multiplications.count
                          : 0);
}

/* ---- The time of a K block ---- */

/* Neighbours in a raster group ask for the same tile at nearly the same time, and that is as good
 * as a pair's multicast. A sparse product's long K blocks let them drift apart. */
static double count_sharers(const Plan *plan, const MainLoop *loop, const Transfer *operand) {
    const bool has_neighbours =
        guess_tiles(plan, plan->raster_axis) > 1 || ragged_dim(plan->graph, plan->tile->batch);
    if (operand->side == plan->raster_axis || !has_neighbours) return operand->sharers;
    return fmax(operand->sharers, has_companions(loop) ? ring_costs.sparse_raster_sharers
                                                       : ring_costs.raster_sharers);
}

/* Warpgroups that issue short wgmmas side by side get in each other's way. */
static double crowding(const Plan *plan, const MainLoop *loop) {
    const bool is_crowded = groups_per_tile(plan->tile) > 1 && slabs_per_group(plan->tile) == 1 &&
                            !has_companions(loop) && !count_promoted(loop) &&
                            accumulators_per_tile(plan) <= MOST_PINGPONG_ACCUMULATORS;
    return is_crowded ? ring_costs.crowded : 1;
}

/* The ring runs dry unless the stages ahead outlast a slow fetch. */
static double starvation(const Plan *plan, double k_block) {
    if (plan->stages <= 2) return ring_costs.starved;
    const double shortfall = sqrt(ring_costs.slow_fetch_cycles / (k_block * (plan->stages - 1)));
    return fmin(fmax(shortfall, plan->stages == 3 ? ring_costs.three_stages : 1),
                ring_costs.starved);
}

/* Of a transposed operand with a gap, only the last panel straddles, as it is fetched in full. */
static bool straddles_cache_lines(const Plan *plan, const Transfer *operand) {
    const int run_bytes = run_length(plan->tile, operand->side) * operand->layout.pitch;
    return operand->transposed && run_bytes > CACHE_LINE_BYTES && run_bytes % CACHE_LINE_BYTES;
}

/* TMA fills shared memory while wgmma reads it. */
static double k_block_cycles(const Plan *plan, const MainLoop *loop) {
    if (loop->inner.count) return chain_cycles(plan, loop);
    KBlockBytes bytes = {.read = bytes_read(loop, tile_rows(plan->tile) / SLAB_ROWS)};
    EACH (operand, loop->operands) {
        bytes.filled += operand_bytes(operand) *
                        (straddles_cache_lines(plan, operand) ? ring_costs.straddling_operand : 1);
        bytes.fetched += operand_bytes(operand) / count_sharers(plan, loop, operand);
    }
    const double busy = busy_cycles(
        plan, loop, bytes,
        fmax(bytes.filled / costs.fill_bytes_per_cycle, bytes.read / costs.read_bytes_per_cycle));
    return busy * starvation(plan, busy) * crowding(plan, loop) + lost_cycles(plan, bytes);
}

const Target sm90_target = {
    .name = "sm_90a",
    .sm = HOPPER_SM,
    .fallback = &sm80_target,
    .has_tma = true,
    .has_stmatrix = true,
    .has_clusters = true,
    .shared_bytes = 227 * 1024,
    .deep_ring_bytes = 160 * 1024,
    .producers = 1,
    .mma = "wgmma",
    .mma_rows = SLAB_ROWS,
    .mma_cols = MAX_TILE_LENGTH,
    .operand_cols = 8,
    .small_tile_slices = 8,
    .async_mma = true,
    .has_sparse_mma = true,
    .costs = &costs,
    .check_mma = check_mma,
    .has_width = has_width,
    .deal_registers = deal_registers,
    .loop_registers = loop_registers,
    .k_block_cycles = k_block_cycles,
    .define_loads = define_producer,
    .define_elastic_loop = define_elastic_loop,
    .multiply = multiply_by_wgmma,
    .finish = finish_wgmma,
    .multiply_chain = multiply_chain_by_wgmma,
    .run_roles = run_producer_and_consumers,
};
