/* Every GPU since Ampere: its limits, and what its main loop costs. */
#include "plan/planner.h"
#include "target/sm80/sm80.h"
#include "target/targets.h"

/* Fitted to an H100 SXM that runs this main loop. No older card has been measured. */
static const Costs costs = {
    .sm_count = 132,
    .dram_bytes_per_cycle = 1700,
    .products_per_cycle = 2048,
    .fill_bytes_per_cycle = 68,
    .read_bytes_per_cycle = 112,
    .fetch_bytes_per_cycle = 46,
    .least_k_block_cycles = 100,
    .promotion_cycles = 60,
    .fetched_bytes_per_lost_cycle = 400,
    .read_bytes_per_lost_cycle = 4000,
    .subtile_cycles = 150,
    .cached_instructions = 4096,
    .base_registers = 28,
    .crowding_share = 1,
    .bytes_per_crowding_cycle = 160,
    .finishing_cycles = 2000,
    .finishing_bytes_per_cycle = 2000,
    .penalty = {.narrow_input = 0.1,
                .narrow_output = 0.01,
                .transposed = 0.04,
                .straddling_input = 0.05,
                .one_input_slot = 0.02,
                .direct_access = 0.5,
                .outer_axis = 0.2,
                .odd_small_tile = 0.1,
                .short_k_blocks = 0.15},
};

static Obstacle check_mma(Arena *arena, const Plan *plan) {
    (void)arena, (void)plan; /* any tile is made of its 16 x 8 */
    return no_obstacle;
}

static bool has_width(Kind operands, int cols) {
    (void)operands;
    return cols == MMA_COLS;
}

static void deal_registers(Plan *plan, int needed) {
    (void)needed;
    plan->registers.consumer = plan->tile->consumers == 3 ? 168 : 255;
}

/* The next fragments are on their way while the last are in use. */
static int loop_registers(const Plan *plan, const MainLoop *loop) {
    const int slabs = slabs_per_group(plan->tile), cols = tile_cols(plan->tile);
    int registers = count_promoted(loop) * slabs * cols / 2;
    EACH (operand, loop->operands)
        registers += 2 * FRAGMENT_REGISTERS *
                     (operand->side == AXIS_ROWS ? slabs : (int)ceil_div(cols, BLOCK_COLS));
    return registers;
}

/* Each warp loads all of the columns' operand for itself, in turn with the copies. A stage is free
 * as soon as it is in registers, so the ring does not run dry. */
static double k_block_cycles(const Plan *plan, const MainLoop *loop) {
    KBlockBytes bytes = {.read = bytes_read(loop, GROUP_WARPS * plan->tile->consumers)};
    EACH (operand, loop->operands) {
        bytes.filled +=
            (double)operand_bytes(operand) * TMA_ALIGN_BYTES / operand->copy.chunk_bytes;
        bytes.fetched += operand_bytes(operand);
    }
    const double moving =
        bytes.filled / costs.fill_bytes_per_cycle + bytes.read / costs.read_bytes_per_cycle;
    return busy_cycles(plan, loop, bytes, moving) + lost_cycles(plan, bytes);
}

const Target sm80_target = {
    .name = "sm_80",
    .sm = 80,
    .shared_bytes = 99 * 1024, /* that of its smallest cards */
    .mma = "mma.sync",
    .mma_rows = SUBTILE_ROWS,
    .mma_cols = MMA_COLS,
    .operand_cols = BLOCK_COLS,
    .small_tile_slices = 4,
    .costs = &costs,
    .check_mma = check_mma,
    .has_width = has_width,
    .deal_registers = deal_registers,
    .loop_registers = loop_registers,
    .k_block_cycles = k_block_cycles,
    .define_loads = define_stage_fills,
    .multiply = multiply_by_mma,
    .finish = finish_mma,
    .run_roles = run_all_warps,
};
