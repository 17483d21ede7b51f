#include "eval/compare.h"
#include "eval/sample.h"
#include "program.h"

#include <math.h>

/* The dimensions are mentioned in this order, and the tensors are x, w, b and y. */
enum { M, K, N };
enum { X, W, B, Y };

static Problem problem_of(const char *text, Point sizes) {
    return problem_new(&arena, checked_graph(text, (Defines){0}), &sizes);
}

static Problem problem_for(const char *dtype, const char *body, Point sizes) {
    return problem_of(
        format(&arena, "kernel k(x: bf16[M, K], w: bf16[K, N], b: f32[N]) -> (y: %s[M, N]) { %s }",
               dtype, body),
        sizes);
}

static double get(const Problem *problem, int tensor, int m, int k, int n) {
    return array_get(&problem->arrays[tensor], &(Point){{m, k, n}});
}

static float linear(const Problem *problem, int m, int n, int terms) {
    float sum = 0;
    for (int k = 0; k < terms; k++)
        sum += (float)(get(problem, X, m, k, n) * get(problem, W, m, k, n));
    return sum + (float)get(problem, B, m, 0, n);
}

/* Stand-ins for kernels, right and wrong. */
typedef double (*Kernel)(const Problem *problem, int m, int n);

static double right(const Problem *problem, int m, int n) {
    return linear(problem, m, n, (int)problem->sizes.along[K]);
}

static double drops_a_term(const Problem *problem, int m, int n) {
    return linear(problem, m, n, (int)problem->sizes.along[K] - 1);
}

static double shifts_a_column(const Problem *problem, int m, int n) {
    return right(problem, m, n == 7 ? 8 : n);
}

static double truncates(const Problem *problem, int m, int n) {
    const double value = right(problem, m, n), step = ldexp(1, ilogb(value) - 7);
    return trunc(value / step) * step;
}

static Verdict verdict_on(Kernel kernel) {
    const Problem problem = problem_for("bf16", "y = x @ w + b", (Point){{20, 300, 30}});
    for (int m = 0; m < 20; m++)
        for (int n = 0; n < 30; n++)
            array_set(&problem.arrays[Y], &(Point){{m, 0, n}}, kernel(&problem, m, n));
    return compare_outputs(&arena, &problem)[Y];
}

START_TEST(f32_arithmetic_passes) {
    const Verdict verdict = verdict_on(right);
    ck_assert_int_eq(verdict.checked, 600);
    ck_assert_int_eq(verdict.wrong, 0);
}
END_TEST

START_TEST(small_mistakes_fail) {
    ck_assert_int_gt(verdict_on(drops_a_term).wrong, 300);
    ck_assert_int_gt(verdict_on(truncates).wrong, 200);
    const Verdict shifted = verdict_on(shifts_a_column);
    ck_assert(shifted.wrong == 20 && shifted.at.along[M] == 0 && shifted.at.along[N] == 7);
}
END_TEST

START_TEST(an_output_that_was_never_written_fails) {
    const Problem problem = problem_for("bool", "y = x @ w + b < inf", (Point){{3, 8, 5}});
    ck_assert_int_eq(compare_outputs(&arena, &problem)[Y].wrong, 15);
    reference_run(&arena, &problem);
    ck_assert_int_eq(compare_outputs(&arena, &problem)[Y].wrong, 0);
}
END_TEST

static const struct {
    const char *dtype, *body;
    double expected; /* at M=2 and N=3, with K empty and so a product of 0 */
} known[] = {
    {"f32", "y = x @ w + 10 * index(M) + index(N) + N / 8", 23.625},
    {"i8", "y = x @ w + index(M) + 0.5", 2},
    {"i32", "y = i32(x @ w) + 2147483647 + index(M)", -2147483647},
    {"i64", "y = i64(x @ w + 1e12)", 999999995904},
    {"f32", "y = bf16(x @ w + 257) - 256", 0},
    {"e4m3", "y = where(index(N) > index(M), x @ w + 1000, nan)", 448},
};

START_TEST(values_follow_the_rules_for_numbers) {
    const Problem problem = problem_for(known[_i].dtype, known[_i].body, (Point){{4, 0, 5}});
    reference_run(&arena, &problem);
    ck_assert_double_eq(get(&problem, Y, 2, 0, 3), known[_i].expected);
}
END_TEST

START_TEST(the_longest_chain_needs_no_deep_stack) {
    Text body = {.arena = &arena};
    append(&body, "v0 = x @ w\n");
    for (int i = 1; i <= 9900; i++) append(&body, "v%d = v%d + 1.0\n", i, i - 1);
    append(&body, "y = v9900");
    const Problem problem = problem_for("f32", text_string(&body), (Point){{2, 0, 2}});
    reference_run(&arena, &problem);
    ck_assert_double_eq(get(&problem, Y, 1, 0, 1), 9900);
}
END_TEST

START_TEST(random_products_are_of_order_one) {
    const Problem problem = problem_for("f32", "y = x @ w", (Point){{32, 2000, 32}});
    reference_run(&arena, &problem);
    double squares = 0;
    for (int i = 0; i < 32 * 32; i++) squares += pow(get(&problem, Y, i / 32, 0, i % 32), 2);
    ck_assert_double_eq_tol(squares / (32 * 32), 1, 0.2);
}
END_TEST

START_TEST(a_sample_has_both_edges_and_no_wide_gap) {
    const Point sizes = {{10001, 3}};
    const Grid grid = sample_grid(&arena, 3, &sizes, 3000);
    const int64_t count = grid.counts.along[0], *rows = grid.chosen[0];
    ck_assert(count > 700 && count <= 1000 && grid.counts.along[1] == 3);
    ck_assert(rows[0] == 0 && rows[15] == 15 && rows[count - 1] == 10000);
    for (int64_t i = 1; i < count; i++)
        ck_assert(rows[i] > rows[i - 1] && rows[i] < rows[i - 1] + 32);
}
END_TEST

START_TEST(a_product_that_is_also_picked_counts_once) {
    const Problem problem =
        problem_of("kernel k(x: bf16[M, K], w: bf16[N, P=2, K]) -> (y: f32[M, N, P]) {"
                   "  q = x @ w; y = q + stack(P, q[P=1], q[P=0]) }",
                   (Point){{3, 5, 7, 2}});
    ck_assert_double_eq(problem_multiply_adds(&problem), 3 * 5 * 7 * 2);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, values_follow_the_rules_for_numbers, 0, COUNT(known));
    tcase_add_test(tests, f32_arithmetic_passes);
    tcase_add_test(tests, small_mistakes_fail);
    tcase_add_test(tests, an_output_that_was_never_written_fails);
    tcase_add_test(tests, the_longest_chain_needs_no_deep_stack);
    tcase_add_test(tests, random_products_are_of_order_one);
    tcase_add_test(tests, a_sample_has_both_edges_and_no_wide_gap);
    tcase_add_test(tests, a_product_that_is_also_picked_counts_once);
    return "reference";
}
