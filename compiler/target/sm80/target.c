/* Every GPU since Ampere: its limits, and what its main loop costs. */
#include "plan/planner.h"
#include "target/h100.h"
#include "target/sm80/sm80.h"
#include "target/targets.h"

/* No older card has been measured. */
static const Costs costs = {H100_COSTS};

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
    return registers + (loop->decodes ? 12 : 0); /* for the stored values, and their addresses */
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
