/* The Costs that were fitted to an H100 SXM, whichever main loop it runs. */
#ifndef TARGET_H100_H
#define TARGET_H100_H

/* clang-format off */
#define H100_COSTS \
    .sm_count = 132, \
    .dram_bytes_per_cycle = 1700, \
    .products_per_cycle = 2048, \
    .fill_bytes_per_cycle = 68, \
    .read_bytes_per_cycle = 112, \
    .fetch_bytes_per_cycle = 46, \
    .least_k_block_cycles = 100, \
    .promotion_cycles = 60, \
    .fetched_bytes_per_lost_cycle = 400, \
    .read_bytes_per_lost_cycle = 4000, \
    .decoding = {.alone = 4.5, .each = 1, .exposed = 0.5}, \
    .subtile_cycles = 150, \
    .cached_instructions = 4096, \
    .base_registers = 28, \
    .combining_launch_cycles = 2000, \
    .combining_bytes_per_cycle = 2000, \
    .penalty = {.narrow_input = 0.1, \
                .narrow_output = 0.01, \
                .transposed = 0.04, \
                .straddling_input = 0.05, \
                .one_input_slot = 0.02, \
                .direct_access = 0.5, \
                .outer_axis = 0.2, \
                .odd_small_tile = 0.1, \
                .odd_decoded_tile = 0.3, \
                .short_k_blocks = 0.15, \
                .elastic_epilogue = 0.15, \
                .elastic_products = 0.04}
/* clang-format on */

#endif
