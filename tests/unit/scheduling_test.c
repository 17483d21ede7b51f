/* The arithmetic by which a block finds its work, at sizes that no simulated launch reaches. */
#include "evt_kernel.h"
#include "suite.h"

#include <stdlib.h>

static uint32_t draw(uint64_t *seed, int most_bits) {
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    const int bits = 1 + (int)(*seed >> 24 & 0xff) % most_bits;
    return 1 + (uint32_t)(*seed >> (64 - bits));
}

START_TEST(a_raster_puts_every_item_where_division_would) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 100000; trial++) {
        const uint32_t length = draw(&seed, 30), width = draw(&seed, 4);
        const uint32_t breadth = 1 + draw(&seed, 30) % (INT32_MAX / length);
        const uint32_t item = length * breadth - 1 - draw(&seed, 31) % (length * breadth);
        const uint32_t group = item / breadth / width, rest = item - group * width * breadth;
        const uint32_t depth = evt_min(width, length - group * width);
        const evt_cell cell = evt_cell_of(evt_plan_raster(length, breadth, width, true), item);
        if (cell.row != group * width + rest % depth ||
            cell.col != (group % 2 ? breadth - 1 - rest / depth : rest / depth))
            ck_abort_msg("item %u of %u x %u, in groups of %u", item, length, breadth, width);
    }
}
END_TEST

static evt_work column_of_tiles(int64_t tiles, int64_t k_blocks) {
    return (evt_work){{128 * tiles, 1, 128, 16384, 8, 1},
                      {256, 1, 256, 32768, 8, 1},
                      1,
                      k_blocks,
                      .consumers = 2,
                      .stages = 4,
                      .baton_bytes = 128 * 256 * 4};
}

START_TEST(a_few_tiles_left_over_get_no_raster_group_of_their_own) {
    static const struct {
        int tiles, groups;
    } cases[] = {{1, 1}, {8, 1}, {9, 1}, {11, 1}, {12, 2}, {17, 2}, {33, 4}, {64, 8}, {65, 7}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const evt_work work = column_of_tiles(cases[i].tiles, 16);
        const evt_tiling wish = {256, .rasters_rows = true};
        const uint32_t size = evt_nearest_tiling(&work, NULL, &wish).raster_group;
        ck_assert_int_eq(evt_ceil_div(cases[i].tiles, size), cases[i].groups);
        ck_assert_int_eq(size % 2, 0);
    }
}
END_TEST

/* The runners go one after another, so a leg must find all before it done. */
static void run_relay(const evt_relay *relay) {
    uint32_t *done = calloc(relay->items, sizeof *done);
    uint32_t *giver = calloc(relay->items, sizeof *giver);
    for (uint32_t runner = 0; runner < relay->runners; runner++) {
        uint32_t taken = 0;
        for (uint32_t work = relay->waves;; work++) {
            const evt_leg leg = evt_leg_of(relay, runner, work);
            if (leg.item >= relay->items) break;
            const bool hands_over = leg.first_k + leg.k_blocks < relay->k_blocks;
            ck_assert(leg.k_blocks > 0 && leg.first_k == done[leg.item]);
            ck_assert(!hands_over || (work == relay->waves && leg.first_k == 0));
            ck_assert(leg.first_k == 0 || giver[leg.item] + relay->teams == runner);
            done[leg.item] += leg.k_blocks;
            giver[leg.item] = runner;
            taken += leg.k_blocks;
        }
        ck_assert_uint_le(taken, relay->stretch);
    }
    for (uint32_t item = 0; item < relay->items; item++)
        if (done[item] != (item < relay->waves * relay->runners ? 0 : relay->k_blocks))
            ck_abort_msg("item %u has had %u K blocks", item, done[item]);
    free(done);
    free(giver);
}

START_TEST(a_relay_takes_each_k_block_once_and_in_order) {
    uint64_t seed = (uint64_t)_i + 1;
    const int runners = 2 + (int)draw(&seed, 8) % 131;
    const int64_t items = runners + draw(&seed, 12), k_blocks = 1 + draw(&seed, 21);
    const evt_work work = column_of_tiles(items, k_blocks);
    const evt_tiling tiling =
        evt_nearest_tiling(&work, NULL, &(evt_tiling){256, .runners = runners});
    const evt_relay relay = evt_plan_relay(&tiling, items, k_blocks, &(char){0});
    ck_assert_int_eq(relay.runners, runners);
    ck_assert_int_le(runners * 8 * tiling.baton_bytes + EVT_BATON_ALIGN, EVT_RELAY_BYTES);
    run_relay(&relay);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, a_raster_puts_every_item_where_division_would);
    tcase_add_test(tests, a_few_tiles_left_over_get_no_raster_group_of_their_own);
    tcase_add_loop_test(tests, a_relay_takes_each_k_block_once_and_in_order, 0, 100);
    return "scheduling";
}
