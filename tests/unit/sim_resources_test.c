/* What the simulator takes of its process: memory mappings, and time until it can be stopped. */
#include "sim/fiber.h"
#include "sim_scene.h"

#include <stdio.h>

static int count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    ck_assert_ptr_nonnull(maps);
    int lines = 0;
    for (int c; (c = fgetc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

START_TEST(launches_at_one_time_leave_most_mappings_free) {
    enum { LAUNCHES = 12, THREADS = 8 * 384 };
    Stacks sets[LAUNCHES];
    const int before = count_mappings();
    for (int i = 0; i < LAUNCHES; i++) ck_assert(evt_sim_take_stacks(&sets[i], THREADS));
    ck_assert_int_lt(count_mappings() - before, 21000);
    for (int i = 0; i < LAUNCHES; i++) evt_sim_return_stacks(&sets[i]);

    ck_assert(evt_sim_take_stacks(&sets[0], THREADS));
    ck_assert(sets[0].guarded);
    evt_sim_return_stacks(&sets[0]);
    ck_assert_int_lt(count_mappings() - before, 2 * THREADS + 100);
}
END_TEST

START_TEST(a_shared_pool_holds_the_spare_stacks) {
    static evt_sim_stack_pool *shared;
    Stacks first, own, again;
    shared = evt_sim_new_stack_pool();
    evt_sim_use_stack_pool(shared);
    ck_assert(evt_sim_take_stacks(&first, 4));
    evt_sim_return_stacks(&first);

    evt_sim_use_stack_pool(NULL);
    ck_assert(evt_sim_take_stacks(&own, 4));
    ck_assert_ptr_ne(own.memory, first.memory);
    evt_sim_return_stacks(&own);

    evt_sim_use_stack_pool(shared);
    ck_assert(evt_sim_take_stacks(&again, 4));
    ck_assert_ptr_eq(again.memory, first.memory);
    evt_sim_return_stacks(&again);
}
END_TEST

static bool stop;

static void stop_and_go_on(const Scene *s) {
    stop = s->mistake;
    while (s->mistake) sync_block();
}

START_TEST(a_flag_stops_a_launch_and_the_next_runs) {
    const Hazard endless = {stop_and_go_on, 2, 1, 0, {0}};
    evt_sim_stop_when(&stop);
    ck_assert_int_eq(play(&endless, 1), EVT_STOPPED);
    ck_assert_str_eq(evt_last_error(), "scene was stopped");
    evt_sim_stop_when(NULL);
    ck_assert_int_eq(play(&endless, 0), EVT_OK);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, launches_at_one_time_leave_most_mappings_free);
    tcase_add_test(tests, a_shared_pool_holds_the_spare_stacks);
    tcase_add_test(tests, a_flag_stops_a_launch_and_the_next_runs);
    return "simulator: resources";
}
