/* The simulator as the host sees it: settings, refusals, tensor maps, memory, and conversions. */
#include "evt_device.h"
#include "sim_scene.h"

static void note_grid(const Scene *s) {
    if (s->thread == 0) ck_assert_uint_eq(gridDim.x, s->mistake);
}

START_TEST(the_grid_is_as_large_as_the_simulated_device) {
    const Hazard many = {note_grid, 1, -9, 0, {0}}, pair = {note_grid, 1, 2, 0, {0}};
    ck_assert_int_eq(play(&many, 4), EVT_OK);
    setenv("EVT_SIM_SMS", "7", 1);
    ck_assert_int_eq(play(&many, 7), EVT_OK);
    setenv("EVT_SIM_SMS", "1", 1);
    ck_assert_int_eq(play(&pair, 2), EVT_OK); /* never less than one cluster */
    unsetenv("EVT_SIM_SMS");
}
END_TEST

static const char *const bad_settings[][2] = {
    {"EVT_SIM_SMS", "0"}, {"EVT_SIM_SMS", "4x"}, {"EVT_SIM_SEED", "-1"}, {"EVT_SIM_CHECK", "no"}};

START_TEST(a_bad_setting_is_refused_by_name) {
    setenv(bad_settings[_i][0], bad_settings[_i][1], 1);
    ck_assert_int_eq(play(&(Hazard){note_grid, 1, 1, 0, {0}}, 1), EVT_BAD_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(evt_last_error(), bad_settings[_i][0]));
    unsetenv(bad_settings[_i][0]);
}
END_TEST

START_TEST(what_a_gpu_would_not_launch_is_refused) {
    ck_assert_int_eq(play(&(Hazard){note_grid, 33, 1, 0, {0}}, 1), EVT_BAD_ARGUMENT);
    ck_assert_int_eq(play(&(Hazard){note_grid, 1, 9, 0, {0}}, 9), EVT_BAD_ARGUMENT);
}
END_TEST

static void read_poison(const Scene *s) {
    ck_assert_uint_eq(read_word(s->tile + 4 * s->lane), 0xffffffff);
}

START_TEST(shared_memory_starts_as_poison) {
    setenv("EVT_SIM_CHECK", "0", 1);
    ck_assert_int_eq(play(&(Hazard){read_poison, 1, 1, 0, {0}}, 0), EVT_OK);
    unsetenv("EVT_SIM_CHECK");
}
END_TEST

static const struct {
    int offset, pitch, inner, outer, swizzle;
    const char *fault;
} maps[] = {
    {0, 64, 64, 256, 128, NULL},
    {0, 64, 256, 1, 0, NULL},
    {1, 64, 64, 8, 128, "address"},
    {0, 68, 64, 8, 128, "stride"},
    {0, 64, 64, 257, 128, "1 to 256"},
    {0, 64, 12, 8, 128, "multiple of 16"},
    {0, 64, 64, 8, 64, "than its swizzle"},
    {0, 64, 8, 8, 16, "0, 32, 64 or 128"},
};

START_TEST(a_map_obeys_the_drivers_rules) {
    static alignas(16) uint16_t data[1024];
    const evt_size m = EVT_SIZE("M", 8), n = EVT_SIZE("N", 64);
    const int64_t strides[] = {maps[_i].pitch, 1};
    const evt_tensor x = {
        "x", EVT_INPUT, EVT_F16, {&m, &n}, EVT_ROW_MAJOR, 1, data + maps[_i].offset, strides};
    evt_tensor_map map;
    ck_assert_int_eq(evt_make_map(&map, &x, maps[_i].inner, maps[_i].outer, maps[_i].swizzle),
                     maps[_i].fault ? EVT_BAD_ARGUMENT : EVT_OK);
    if (maps[_i].fault) ck_assert_ptr_nonnull(strstr(evt_last_error(), maps[_i].fault));
}
END_TEST

START_TEST(device_memory_holds_what_was_uploaded) {
    void *memory;
    char back[4] = "";
    double seconds;
    ck_assert_int_eq(evt_alloc(&memory, 4), EVT_OK);
    ck_assert_uint_eq((uintptr_t)memory % 256, 0);
    ck_assert_int_eq(evt_upload(memory, "abc", 4), EVT_OK);
    ck_assert_int_eq(evt_download(back, memory, 4), EVT_OK);
    ck_assert_str_eq(back, "abc");
    evt_free(memory);
    ck_assert_int_eq(evt_time(NULL, NULL, &seconds), EVT_BAD_DEVICE);
}
END_TEST

static uint32_t encoded(evt_dtype dtype, float value) {
    uint16_t bits;
    evt_dtype_encode(dtype, value, &bits);
    return bits;
}

/* Every exponent, with every tie of either type and both of its neighbours. */
START_TEST(the_quick_conversions_agree_with_the_table) {
    int wrong = 0;
    for (uint32_t high = 0; high < 1 << 20; high++)
        for (int step = -1; step <= 1; step++) {
            const float value = evt_float_from_bits((high << 12) + step);
            wrong += pack_bf16(value, 0) != encoded(EVT_BF16, value);
            wrong += pack_f16(0, value) != encoded(EVT_F16, value) << 16;
        }
    for (uint32_t i = 0; i < 1 << 16; i++) {
        const uint16_t half = i;
        const double value = evt_dtype_decode(EVT_F16, &half);
        wrong += isnan(value) ? !isnan(unpack_f16(half)) : unpack_f16(half) != value;
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(edge_values_follow_ptx) {
    ck_assert_uint_eq(pack_e4m3(465, -INFINITY), 0xfe7e);
    ck_assert_uint_eq(pack_e5m2(NAN, 1e9f), 0x7b7f);
    ck_assert_uint_eq(widen_e4m3(0x7f7e), 0x7fff5f00);
    ck_assert_uint_eq(widen_e5m2(0xfc01), 0xfc000100);
    ck_assert_uint_eq(round_tf32(1 + 0x1p-11f), 0x3f802000);
    ck_assert_int_eq(round_to_i32(2.5f), 2);
    ck_assert_int_eq(round_to_i32(NAN), 0);
    ck_assert_int_eq(round_to_i32(0x1p31f), INT32_MAX);
    ck_assert_int_eq(round_to_i64(NAN), INT64_MIN);
    ck_assert(isnan(max_nan(1, NAN)) && isnan(min_nan(NAN, 1)));
    ck_assert(!signbit(max_nan(0.0f, -0.0f)) && signbit(min_nan(0.0f, -0.0f)));
    ck_assert(ex2_approx(-127) == 0 && isinf(rcp_approx(0x1p-127f)));
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, the_grid_is_as_large_as_the_simulated_device);
    tcase_add_loop_test(tests, a_bad_setting_is_refused_by_name, 0, 4);
    tcase_add_test(tests, what_a_gpu_would_not_launch_is_refused);
    tcase_add_test(tests, shared_memory_starts_as_poison);
    tcase_add_loop_test(tests, a_map_obeys_the_drivers_rules, 0, sizeof maps / sizeof *maps);
    tcase_add_test(tests, device_memory_holds_what_was_uploaded);
    tcase_add_test(tests, the_quick_conversions_agree_with_the_table);
    tcase_add_test(tests, edge_values_follow_ptx);
    return "simulator: host";
}
