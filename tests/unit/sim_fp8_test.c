/* How the simulated tensor cores add FP8 products, against what an H100 was seen to do. */
#include "sim/multiply.h"
#include "suite.h"

#include <math.h>
#include <string.h>

enum { N = 8, SUMS = WARP_ROWS * N, K = 4096 };

static float a[K * WARP_ROWS], b[K * N];

/* Moves the sums out of the tensor cores, and adds them in f32, after every `period` of K. */
static void multiply(int period, float *totals) {
    memset(totals, 0, SUMS * sizeof *totals);
    for (int first = 0; first < K; first += period) {
        float sums[SUMS] = {0};
        for (int k = first; k < first + period; k += STEP_BYTES)
            evt_sim_multiply(
                &(Factors){EVT_E4M3, EVT_E4M3, STEP_BYTES, N, &a[k * WARP_ROWS], &b[k * N]},
                (Word *)sums);
        for (int i = 0; i < SUMS; i++) totals[i] += sums[i];
    }
}

static double relative_error(int period) {
    float totals[SUMS];
    double error = 0, size = 0;
    multiply(period, totals);
    for (int i = 0; i < SUMS; i++) {
        double exact = 0;
        for (int k = 0; k < K; k++) exact += a[k * WARP_ROWS + i / N] * b[k * N + i % N];
        error += (totals[i] - exact) * (totals[i] - exact);
        size += exact * exact;
    }
    return sqrt(error / size);
}

static double fraction(void) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (double)(state >> 32) * 0x1p-32;
}

/* Uniform positive data, with half of A zero. */
static const struct {
    int period;
    double on_h100;
} errors[] = {{K, 3.5e-2}, {1024, 5.8e-3}, {512, 1.9e-3}, {256, 5.5e-4}, {128, 1.9e-4}};

START_TEST(sums_of_one_sign_lose_about_as_much_as_on_the_card) {
    for (int i = 0; i < K * WARP_ROWS; i++)
        a[i] = i / WARP_ROWS % 2 ? 0 : (float)evt_dtype_round(EVT_E4M3, fraction());
    for (int i = 0; i < K * N; i++) b[i] = (float)evt_dtype_round(EVT_E4M3, fraction());
    const double ratio = relative_error(errors[_i].period) / errors[_i].on_h100;
    ck_assert_msg(ratio > 0.5 && ratio < 1.5, "%g times the card's error", ratio);
}
END_TEST

START_TEST(small_integers_stay_exact) {
    for (int i = 0; i < K * WARP_ROWS; i++) a[i] = (float)floor(4 * fraction());
    for (int i = 0; i < K * N; i++) b[i] = (float)floor(4 * fraction());
    ck_assert(relative_error(K) == 0);
}
END_TEST

static float spike_then_ones(int k) {
    return k == 0 ? 256.0f : (float)(k >= 128);
}

START_TEST(small_terms_vanish_beside_a_large_sum_unless_it_is_promoted) {
    float totals[SUMS];
    for (int i = 0; i < K * WARP_ROWS; i++) a[i] = spike_then_ones(i / WARP_ROWS);
    for (int i = 0; i < K * N; i++) b[i] = spike_then_ones(i / N);
    multiply(K, totals);
    ck_assert(totals[0] == 65536);
    multiply(128, totals);
    ck_assert(totals[0] == 69504);
}
END_TEST

START_TEST(nan_and_infinity_reach_their_own_sums_alone) {
    float totals[SUMS];
    for (int i = 0; i < K * WARP_ROWS; i++) a[i] = 1;
    for (int i = 0; i < K * N; i++) b[i] = i == 0 ? NAN : i == 1 ? -INFINITY : 1;
    multiply(K, totals);
    ck_assert(isnan(totals[0]) && totals[1] == -INFINITY && totals[2] == K);
}
END_TEST

START_TEST(every_byte_is_decoded_as_the_table_says) {
    static const evt_dtype types[] = {EVT_E4M3, EVT_E5M2, EVT_I8, EVT_U8};
    for (int i = 0; i < 4 * 256; i++) {
        const uint8_t byte = (uint8_t)i;
        const double expected = evt_dtype_decode(types[i / 256], &byte);
        float value;
        evt_sim_decode_factors(types[i / 256], &byte, 1, &value, 1);
        ck_assert(isnan(expected) ? isnan(value) : value == expected);
    }
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, sums_of_one_sign_lose_about_as_much_as_on_the_card, 0,
                        sizeof errors / sizeof *errors);
    tcase_add_test(tests, small_integers_stay_exact);
    tcase_add_test(tests, small_terms_vanish_beside_a_large_sum_unless_it_is_promoted);
    tcase_add_test(tests, nan_and_infinity_reach_their_own_sums_alone);
    tcase_add_test(tests, every_byte_is_decoded_as_the_table_says);
    return "simulator: FP8 sums";
}
