/* The reference's bounds and its random inputs, for 8-bit, tf32 and sparse operands. */
#include "eval/estimate.h"
#include "eval/random.h"
#include "program.h"
#include "random_problem.h"

/* ---- FP8 sums ---- */

enum { LENGTH = 4096 };
static float a[LENGTH], b[LENGTH];

static void fill(int seed, bool same_sign, bool sparse) {
    Random random = {seed};
    for (int k = 0; k < LENGTH; k++) {
        for (int side = 0; side < 2; side++) {
            const double value = same_sign ? random_fraction(&random) : random_normal(&random) / 8;
            (side ? b : a)[k] = (float)evt_dtype_round(EVT_E4M3, value);
        }
        if (sparse && k % 4 >= 2) b[k] = 0;
    }
}

static double cut_below(double value, int exponent) {
    return ldexp(trunc(ldexp(value, FP8_FRACTION_BITS - exponent)), exponent - FP8_FRACTION_BITS);
}

static double tensor_core_step(double sum, int first, int terms) {
    int top = sum == 0 ? -100 : ilogb(sum);
    for (int k = first; k < first + terms; k++)
        if (a[k] * b[k] != 0)
            top = max_int(top, max_int(ilogbf(a[k]), -6) + max_int(ilogbf(b[k]), -6));
    sum = cut_below(sum, top);
    for (int k = first; k < first + terms; k++) sum += cut_below(a[k] * b[k], top);
    return sum == 0 ? 0 : cut_below(sum, ilogb(sum));
}

/* Moves the sum to f32 every `period` terms. */
static float tensor_core_sum(int step, int period) {
    float total = 0;
    for (int start = 0; start < LENGTH; start += period) {
        double part = 0;
        for (int k = start; k < min_int(start + period, LENGTH); k += step)
            part = tensor_core_step(part, k, step);
        total += (float)part;
    }
    return total;
}

static Estimate estimate(bool sparse, bool fast_accum) {
    return estimate_fp8_dot(a, b, LENGTH, &(Fp8Product){{EVT_E4M3, EVT_E4M3}, sparse, fast_accum},
                            &(double){0});
}

START_TEST(every_legal_period_of_promotion_is_allowed) {
    const bool same_sign = _i & 1, sparse = _i & 2;
    const int step = sparse ? FP8_SPARSE_STEP : FP8_STEP;
    for (int seed = 0; seed < 20; seed++) {
        fill(seed, same_sign, sparse);
        const Estimate promoted = estimate(sparse, false), fast = estimate(sparse, true);
        for (int period = step; period <= (sparse ? 512 : 128); period += step)
            ck_assert(estimate_allows(&promoted, tensor_core_sum(step, period)));
        ck_assert(estimate_allows(&fast, tensor_core_sum(step, LENGTH)));
        ck_assert(estimate_allows(&fast, tensor_core_sum(step / 2, LENGTH / 2)));
        ck_assert(!same_sign || !estimate_allows(&promoted, tensor_core_sum(step, LENGTH / 2)));
        ck_assert(!same_sign || !estimate_allows(&promoted, tensor_core_sum(step, LENGTH)));
    }
}
END_TEST

/* The products here are of order 1, and their terms of order 1/64. */
START_TEST(the_bounds_are_narrow_on_random_data) {
    fill(0, false, false);
    const Estimate promoted = estimate(false, false), fast = estimate(false, true);
    ck_assert_double_lt(promoted.high - promoted.low, 0.02);
    ck_assert_double_lt(fast.high - fast.low, 0.25);
}
END_TEST

/* ---- Whole problems ---- */

static Problem problem_for(const char *text, Point sizes) {
    return random_problem(checked_graph(text, (Defines){0}), &sizes);
}

static Estimate output_at(const Problem *problem, Point at) {
    Reference reference = reference_new(&arena, problem);
    return reference_value(&reference, LAST(problem->graph->nodes), &at);
}

#define PRODUCT(x, w, y) "kernel k(x: " x "[M, K], w: " w ") -> (y: " y "[M, N]) { y = x @ w }"

START_TEST(an_integer_product_is_exact_and_wraps) {
    const Problem problem = problem_for(PRODUCT("u8", "u8[N, K]", "i32"), (Point){{1, 40000, 1}});
    for (int i = 0; i < 2; i++) memset(problem.arrays[i].data, 255, problem.arrays[i].bytes);
    const Estimate y = output_at(&problem, (Point){{0}});
    ck_assert(y.low == 255.0 * 255 * 40000 - 0x1p32 && y.high == y.low);
}
END_TEST

static const char *const on_a_grid[] = {
    PRODUCT("bf16", "bf16[N, K]", "f32"),
    PRODUCT("f16", "f16[N, K]", "f32"),
    PRODUCT("tf32", "tf32[N, K]", "f32"),
    PRODUCT("e4m3", "e5m2[N, K]", "f32"),
    PRODUCT("e4m3", "e4m3[N, K] sparse", "f32"),
    "kernel k(x: e4m3[M, K], w: e4m3[N, K]) -> (y: f32[M, N]) { y = x @ w; allow(fast_accum) }"};

START_TEST(random_products_are_exact_until_one_value_leaves_the_grid) {
    for (int length = 4; length <= 4096; length *= 4) {
        const Problem problem = problem_for(on_a_grid[_i], (Point){{2, length, 2}});
        const Estimate exact = output_at(&problem, (Point){{0}});
        ck_assert(exact.low == exact.truth && exact.high == exact.truth);
        array_set(&problem.arrays[0], &(Point){{0, 0}}, 448);
        array_set(&problem.arrays[0], &(Point){{0, 1}}, 0x1p-9);
        array_set(&problem.arrays[1], &(Point){{0, 0}}, 448);
        const Estimate inexact = output_at(&problem, (Point){{0}});
        ck_assert(inexact.low < inexact.truth && inexact.high > inexact.truth);
    }
}
END_TEST

START_TEST(random_tf32_operands_still_need_rounding) {
    const Problem problem = problem_for(PRODUCT("tf32", "tf32[N, K]", "f32"), (Point){{1, 1, 1}});
    const double x = array_get(&problem.arrays[0], &(Point){{0}}),
                 w = array_get(&problem.arrays[1], &(Point){{0}});
    const Estimate y = output_at(&problem, (Point){{0}});
    ck_assert(estimate_allows(&y, evt_dtype_round(EVT_TF32, x) * evt_dtype_round(EVT_TF32, w)));
    ck_assert(!estimate_allows(&y, x * w));
}
END_TEST

START_TEST(random_sparse_operands_have_every_pattern_along_rows_and_down_them) {
    enum { SIDE = 512 };
    const Problem problem =
        problem_for(PRODUCT("e4m3", "e4m3[N, K] sparse", "f32"), (Point){{1, 4 * SIDE, SIDE}});
    for (int down = 0; down < 2; down++) {
        unsigned seen = 0;
        for (int i = 0; i < SIDE; i++) {
            const uint8_t *four = problem.arrays[1].data + 4 * i * (down ? SIDE : 1);
            int places = 0;
            for (int place = 0; place < 4; place++) places |= (four[place] != 0) << place;
            seen |= 1u << places;
        }
        ck_assert_uint_eq(seen, 0x177f); /* the eleven sets of at most two places */
    }
}
END_TEST

START_TEST(a_nan_that_faces_a_pruned_weight_may_be_skipped) {
    const Problem problem =
        problem_for(PRODUCT("e4m3", "e4m3[N, K] sparse", "f32"), (Point){{1, 4, 1}});
    for (int k = 0; k < 4; k++) {
        array_set(&problem.arrays[0], &(Point){{0, k}}, k == 2 ? NAN : 1);
        array_set(&problem.arrays[1], &(Point){{0, k}}, k < 2);
    }
    const Estimate y = output_at(&problem, (Point){{0}});
    ck_assert(estimate_allows(&y, 2) && estimate_allows(&y, NAN) && !estimate_allows(&y, 1));
}
END_TEST

START_TEST(scales_may_be_multiplied_together_first) {
    const Problem problem = problem_for(
        "kernel k(x: i8[M, G, C], w: i8[N, G, C], xs: f32[M, G], ws: f32[N, G]) -> (y: f32[M, N]) {"
        "y = sum(dot(x, w, C) * xs * ws, G) }",
        (Point){{200, 1, 32, 1}});
    const Array *arrays = problem.arrays;
    for (int m = 0; m < 200; m++) {
        float part = 0;
        Point at = {{m}};
        for (int c = 0; c < 32; c++) {
            at.along[2] = c;
            part += (float)(array_get(&arrays[0], &at) * array_get(&arrays[1], &at));
        }
        const float scale = (float)(array_get(&arrays[2], &at) * array_get(&arrays[3], &at));
        const Estimate y = output_at(&problem, at);
        ck_assert(estimate_allows(&y, part * scale) && fabsl(y.truth) < 30);
    }
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, every_legal_period_of_promotion_is_allowed, 0, 4);
    tcase_add_test(tests, the_bounds_are_narrow_on_random_data);
    tcase_add_test(tests, an_integer_product_is_exact_and_wraps);
    tcase_add_loop_test(tests, random_products_are_exact_until_one_value_leaves_the_grid, 0,
                        COUNT(on_a_grid));
    tcase_add_test(tests, random_tf32_operands_still_need_rounding);
    tcase_add_test(tests, random_sparse_operands_have_every_pattern_along_rows_and_down_them);
    tcase_add_test(tests, a_nan_that_faces_a_pruned_weight_may_be_skipped);
    tcase_add_test(tests, scales_may_be_multiplied_together_first);
    return "operands";
}
