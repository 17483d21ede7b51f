#include "program.h"
#include "random_problem.h"

#include <math.h>

/* The dimensions are mentioned in this order, and the tensors are x, w, b and y. */
enum { M, K, N };
enum { X, W, B, Y };

static Problem problem_of(const char *text, Point sizes) {
    return random_problem(checked_graph(text, (Defines){0}), &sizes);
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
typedef double (*ElementFormula)(const Problem *problem, int m, int n);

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

static Verdict verdict_on(ElementFormula kernel) {
    const Problem problem = problem_for("bf16", "y = x @ w + b", (Point){{20, 300, 30}});
    for (int m = 0; m < 20; m++)
        for (int n = 0; n < 30; n++)
            array_set(&problem.arrays[Y], &(Point){{m, 0, n}}, kernel(&problem, m, n));
    return compare_outputs(&problem)[Y];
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
    const Point *first = &shifted.first_wrong.at;
    ck_assert(shifted.wrong == 20 && first->along[M] == 0 && first->along[N] == 7);
}
END_TEST

START_TEST(an_output_that_was_never_written_fails) {
    const Problem problem = problem_for("bool", "y = x @ w + b < inf", (Point){{3, 8, 5}});
    ck_assert_int_eq(compare_outputs(&problem)[Y].wrong, 15);
    reference_run(&arena, &problem);
    ck_assert_int_eq(compare_outputs(&problem)[Y].wrong, 0);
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

/* Each pair of B and S is a row of the product, and each pair of B and N a column. */
START_TEST(the_smallest_sample_meets_every_row_and_column) {
    enum { BATCH = 3, ROWS = 1001, COLUMNS = 517 };
    const Problem problem = problem_of(
        "kernel k(x: bf16[B, S, K], w: bf16[B, N, K]) -> (y: f32[B, S, N]) { y = x @ w }",
        (Point){{BATCH, ROWS, 0, COLUMNS}});
    const Sample sample = choose_sample(&arena, &problem, LAST(problem.graph->nodes), 0);
    ck_assert_int_lt(sample.count, BATCH * ROWS * COLUMNS / 50);
    int in_row[BATCH][ROWS] = {{0}}, in_column[BATCH][COLUMNS] = {{0}};
    Point at = {0};
    for (int64_t i = 0; i < sample.count; i++) {
        move_to_sampled(&sample, i, &at);
        const int64_t b = at.along[0], s = at.along[1], n = at.along[3];
        in_row[b][s] |= n == 0 ? 1 : n == COLUMNS - 1 ? 2 : 4;
        in_column[b][n] |= s == 0 ? 1 : s == ROWS - 1 ? 2 : 4;
    }
    for (int b = 0; b < BATCH; b++) {
        for (int s = 0; s < ROWS; s++) ck_assert_int_eq(in_row[b][s], 7);
        for (int n = 0; n < COLUMNS; n++) ck_assert_int_eq(in_column[b][n], 7);
    }
}
END_TEST

#define SIDE_INPUTS "s: f32, t: f32, b: f32[N], c: e4m3[M, N], n: i32[N], i: i32"

static const char *const needy[] = {
    "h / sqrt(s) + log(t)",
    "h * rsqrt(b)",
    "h / n + h / i",
    "h / c",
    "h + log(b) + sqrt(c)",
    "h + pow(b, s) + pow(t, b)",
    "h + sqrt(-b) + sqrt(-s)",
    "h + sqrt(1 - b * b)",
    "h + log(s - 100)",
    "h + sqrt(0.01 - s)",
    "h + sqrt(b - c)",
    "h + log(n - 3)",
    "h + log1p(b) + sqrt(n)",
    "sqrt(h)",
    "log(-h)",
    "log(h + b)",
    "sqrt(h + 3)",
    "exp(100 * h)",
    "h + exp(1000 * s)",
    "f16(1e6 * h * b)",
    "h + sqrt(sqrt(b) - 2)",
    "h + sum(log(b * c), N)",
    "h + log(sum(c, N))",
    "h + (sqrt(b) > 0.7) + sqrt(b)",
};

static Problem problem_with_side_inputs(const char *value) {
    return problem_of(TEXT("kernel k(x: bf16[M, K], w: bf16[N, K], " SIDE_INPUTS
                           ") -> (y: f32[M, N]) { h = x @ w; y = %s }",
                           value),
                      (Point){{100, 64, 90}});
}

static int count_results(const Problem *problem, double low, double high) {
    reference_run(&arena, problem);
    int count = 0;
    for (int i = 0; i < 100 * 90; i++) {
        const double value = get(problem, problem->graph->tensors.count - 1, i / 90, 0, i % 90);
        count += value > low && value < high;
    }
    return count;
}

START_TEST(random_inputs_give_finite_results) {
    const Problem problem = problem_with_side_inputs(needy[_i]);
    ck_assert_msg(count_results(&problem, -INFINITY, INFINITY) == 100 * 90, "%s", needy[_i]);
}
END_TEST

static const char *const guarded[] = {"where(h > 0, 100 + log(h), h)", "where(h > 0, -inf, h)",
                                      "where(h > 0, 100 + log(h), h) * sqrt(b)",
                                      "h * sqrt(b) * sqrt(c)"};

START_TEST(products_keep_both_signs_unless_they_need_one) {
    const Problem problem = problem_with_side_inputs(guarded[_i]);
    ck_assert_int_gt(count_results(&problem, -INFINITY, 0), 100 * 90 / 3);
}
END_TEST

static const struct {
    const char *value;
    Doubt doubt;
} doubts[] = {
    {"h + nan", DOUBT_NOT_FINITE},
    {"h / 0", DOUBT_NOT_FINITE},
    {"where(index(N) < 30, h, sqrt(-1 - h * h))", DOUBT_NOT_FINITE},
    {"where(index(N) < 60, h, sqrt(-1 - h * h))", DOUBT_NONE},
    {"where(index(N) < 2, h, -inf)", DOUBT_NONE},
    {"softmax(where(index(N) < 2, h, -inf), N)", DOUBT_NONE},
    {"relu(h - 2)", DOUBT_NONE},
    {"0 * h", DOUBT_NONE},
    {"(h + 1e9) - 1e9", DOUBT_TOO_WIDE},
    {"where(index(N) < 10, (h + 1e9) - 1e9, 0)", DOUBT_TOO_WIDE},
    {"sin(exp(h) * 1e7)", DOUBT_TOO_WIDE},
    {"exp(h) > exp(h)", DOUBT_TOO_WIDE},
};

START_TEST(a_reference_that_tells_little_is_in_doubt) {
    const Problem problem = problem_with_side_inputs(doubts[_i].value);
    reference_run(&arena, &problem);
    const Verdict verdict = compare_outputs(&problem)[problem.graph->tensors.count - 1];
    ck_assert_msg(verdict.doubt == doubts[_i].doubt, "%s", doubts[_i].value);
    /* Where f32 cancels everything, the float64 values are not what a kernel must give. */
    ck_assert_msg(!verdict.wrong == !strstr(doubts[_i].value, "1e9"), "%s", doubts[_i].value);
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
    tcase_add_test(tests, the_smallest_sample_meets_every_row_and_column);
    tcase_add_test(tests, a_product_that_is_also_picked_counts_once);
    tcase_add_loop_test(tests, random_inputs_give_finite_results, 0, COUNT(needy));
    tcase_add_loop_test(tests, products_keep_both_signs_unless_they_need_one, 0, COUNT(guarded));
    tcase_add_loop_test(tests, a_reference_that_tells_little_is_in_doubt, 0, COUNT(doubts));
    return "reference";
}
