/* From syntax to graphs: kinds, folding, scopes, -D and the sharing of nodes. */
#include "program.h"

#include <float.h>
#include <math.h>

/* A bool output takes any kind, so the store's operand is the expression as it stands. */
static const Node *node_with(const char *items, const char *expression, Defines defines) {
    const char *text =
        TEXT("%s\nkernel k(f: bf16, i: i8, b: bool, v: f32[D]) -> (y: bool[]) { y = %s }", items,
             expression);
    return LAST(checked_graph(text, defines)->nodes)->args[0];
}

static const Node *node_of(const char *items, const char *expression) {
    return node_with(items, expression, (Defines){0});
}

static void expect_constant(const Node *node, Kind kind, Number value) {
    ck_assert_int_eq(node->type, NODE_CONSTANT);
    ck_assert_int_eq(node->kind, kind);
    ck_assert_str_eq(TEXT("%La", node->value), TEXT("%La", value));
}

static const struct {
    const char *expression;
    Kind kind;
    Number value;
} folded[] = {
    {"1 + 2 * 3", KIND_INT, 7},
    {"010", KIND_INT, 10},
    {"1 / 2", KIND_FLOAT, 0.5},
    {"1 / 0", KIND_FLOAT, INFINITY},
    {"0 / 0", KIND_FLOAT, NAN},
    {"1e0", KIND_FLOAT, 1},
    {"0.1 + 0.2", KIND_FLOAT, 0x1.333334p-2},
    {"16777216.0 + 1", KIND_FLOAT, 16777216},
    {"16777217 == 16777216.0", KIND_BOOL, 1},
    {"16777217 == 16777216", KIND_BOOL, 0},
    {"-3.4028235e38", KIND_FLOAT, -FLT_MAX},
    {"3e38 * 2", KIND_FLOAT, INFINITY},
    {"-0.0", KIND_FLOAT, -0.0},
    {"f32(-0)", KIND_FLOAT, 0},
    {"f32(i32(-0.25))", KIND_FLOAT, 0},
    {"true + true", KIND_INT, 2},
    {"-true", KIND_INT, -1},
    {"2147483647 + 1", KIND_INT, INT32_MIN},
    {"2147483647 * 2147483647", KIND_INT, 1},
    {"abs(-2147483648)", KIND_INT, INT32_MIN},
    {"nan == nan", KIND_BOOL, 0},
    {"nan != nan and not false", KIND_BOOL, 1},
    {"where(1 < 2, 3, 4.5)", KIND_FLOAT, 3},
    {"maximum(nan, 1)", KIND_FLOAT, NAN},
    {"minimum(1, nan)", KIND_FLOAT, NAN},
    {"maximum(-0.0, 0.0)", KIND_FLOAT, 0},
    {"maximum(0.0, -0.0)", KIND_FLOAT, 0},
    {"minimum(-0.0, 0.0)", KIND_FLOAT, -0.0},
    {"minimum(0.0, -0.0)", KIND_FLOAT, -0.0},
    {"relu(nan)", KIND_FLOAT, NAN},
    {"clamp(7, 0, 6)", KIND_INT, 6},
    {"round(2.5) + round(3.5)", KIND_FLOAT, 6},
    {"floor(-0.5) * ceil(1.5)", KIND_FLOAT, -2},
    {"sqrt(2)", KIND_FLOAT, 0x1.6a09e6p0},
    {"bf16(257)", KIND_FLOAT, 256},
    {"f16(65520)", KIND_FLOAT, INFINITY},
    {"e4m3(inf)", KIND_FLOAT, 448},
    {"e5m2(-1e9)", KIND_FLOAT, -57344},
    {"tf32(1 + 3 / 4096)", KIND_FLOAT, 1 + 1 / 1024.0},
    {"i8(2.5)", KIND_INT, 2},
    {"i8(-200)", KIND_INT, -128},
    {"u8(nan)", KIND_INT, 0},
    {"i64(1e12)", KIND_LONG, 999999995904},
    {"i64(1e30)", KIND_LONG, INT64_MAX},
    {"i32(1099511627776)", KIND_INT, INT32_MAX},
    {"2147483648 + 1", KIND_LONG, 2147483649},
    {"9223372036854775807 - 1", KIND_LONG, INT64_MAX - 1},
    {"9223372036854775807 + 1", KIND_LONG, INT64_MIN},
    {"f32(0x4000004000000001)", KIND_FLOAT, 0x1.000002p62},
    {"0xFE", KIND_INT, 254},
    {"-1 & 0xFFFFFFFF", KIND_LONG, UINT32_MAX},
    {"-7 // 2", KIND_INT, -4},
    {"-7 % 2 + 10 * (7 % -2)", KIND_INT, -9},
    {"7 // 0 + 7 % 0", KIND_INT, 0},
    {"-2147483648 // -1", KIND_INT, INT32_MIN},
    {"1 << 31", KIND_INT, INT32_MIN},
    {"(1 << 32) + (1 << -1) + (5 >> 32)", KIND_INT, 0},
    {"-5 >> 100", KIND_INT, -1},
    {"i64(1) << 40", KIND_LONG, 0x1p40},
    {"1 | 6 ^ 3 & 1 << 1 + 0", KIND_INT, 5},
    {"2 * 7 // 4 % 2", KIND_INT, 1},
    {"6 & 3 == 2", KIND_BOOL, 1},
    {"1 << 2 < 5", KIND_BOOL, 1},
    {"bool(0.25)", KIND_BOOL, 1},
};

START_TEST(constants_fold_to_known_values) {
    expect_constant(node_of("", folded[_i].expression), folded[_i].kind, folded[_i].value);
}
END_TEST

static const struct {
    const char *expression;
    Kind kind;
} computed[] = {
    {"b + b", KIND_INT},          {"i * b", KIND_INT},
    {"i + f", KIND_FLOAT},        {"i / i", KIND_FLOAT},
    {"f < i", KIND_BOOL},         {"where(b, b, b)", KIND_BOOL},
    {"where(b, i, 1)", KIND_INT}, {"where(b, i, f)", KIND_FLOAT},
    {"relu(i)", KIND_INT},        {"floor(i)", KIND_INT},
    {"sqrt(i)", KIND_FLOAT},      {"gelu(b)", KIND_FLOAT},
    {"i8(f)", KIND_INT},          {"D + 1", KIND_INT},
    {"exp(0)", KIND_FLOAT},       {"f * 0", KIND_FLOAT},
    {"bf16(f)", KIND_FLOAT},
};

/* Among these are what must not fold: inexact functions, x * 0, and a cast that looks idle. */
START_TEST(computed_values_have_the_documented_kind) {
    const Node *node = node_of("", computed[_i].expression);
    ck_assert_int_gt(node->arity, 0);
    ck_assert_int_eq(node->kind, computed[_i].kind);
}
END_TEST

START_TEST(a_users_name_hides_a_built_in_one) {
    expect_constant(node_of("fn relu(v) = 7", "relu(1)"), KIND_INT, 7);
    expect_constant(node_of("fn sum(a, b) = a + b", "sum(1, 2)"), KIND_INT, 3);
    expect_constant(node_of("fn bf16(v) = v", "bf16(257)"), KIND_INT, 257);
    expect_constant(node_of("const inf = 1", "inf"), KIND_INT, 1);
    expect_constant(node_of("const C = 1; fn g(C, exp) = C + exp", "g(2, 3)"), KIND_INT, 5);
    ck_assert_int_eq(node_of("const f = 1", "f")->type, NODE_LOAD);
    expect_success("kernel dot(sin: f16[max, K], f16: f16[index, K]) -> (gelu: f32[max, index]) {"
                   "relu = relu(sin @ f16); gelu = gelu(relu) }");
}
END_TEST

START_TEST(hiding_does_not_reach_into_other_functions) {
    expect_constant(node_of("fn maximum(a, b) = 99", "relu(-1)"), KIND_INT, 0);
    expect_constant(node_of("const f = 1; fn g() = f", "g()"), KIND_INT, 1);
}
END_TEST

static Defines define(const char *name, const char *value) {
    Defines defines = {0};
    PUSH(&arena, defines, MAKE(&arena, Define, name, "12345"));
    PUSH(&arena, defines, MAKE(&arena, Define, name, value));
    return defines;
}

START_TEST(the_last_define_overrides_a_const) {
    const char *items = "const I = 1; const F = 1.0; const TWICE = 2 * I";
    expect_constant(node_with(items, "TWICE", define("I", "-4")), KIND_INT, -8);
    expect_constant(node_with(items, "I", define("I", "0.5")), KIND_FLOAT, 0.5);
    expect_constant(node_with(items, "I", define("I", "true")), KIND_INT, 1);
    expect_constant(node_with(items, "F", define("F", "2")), KIND_FLOAT, 2);
    expect_constant(node_with(items, "F", define("F", "10000000000")), KIND_FLOAT, 1e10);
    expect_constant(node_with(items, "F", define("F", "-inf")), KIND_FLOAT, -INFINITY);
}
END_TEST

START_TEST(a_size_is_fixed_by_a_define_a_declaration_or_a_const) {
    const char *declared = "kernel k(v: f32[D=2 * 4]) -> (y: f32[D]) { y = v }";
    ck_assert_int_eq(node_of("", "D")->dim->fixed, SIZE_AT_RUN_TIME);
    ck_assert_int_eq(node_with("", "D", define("D", "0"))->dim->fixed, 0);
    ck_assert_int_eq(node_of("const D = 3", "D")->dim->fixed, 3);
    ck_assert_int_eq(checked_graph(declared, (Defines){0})->dims.items[0]->fixed, 8);
    ck_assert_int_eq(checked_graph(declared, define("D", "5"))->dims.items[0]->fixed, 5);
}
END_TEST

START_TEST(equal_values_are_one_node) {
    const Node *sum = node_of("fn g(v) = exp(v)", "g(f * 2) + exp(f.T * (1 + 1))");
    ck_assert_ptr_eq(sum->args[0], sum->args[1]);
    const Node *zeros = node_of("", "f * 0.0 + f * -0.0");
    ck_assert_ptr_ne(zeros->args[0], zeros->args[1]);
    const Node *nans = node_of("", "f * nan + f * (0 / 0)");
    ck_assert_ptr_eq(nans->args[0], nans->args[1]);
}
END_TEST

START_TEST(forty_doublings_are_forty_nodes) {
    Text values = {.arena = &arena}, items = {.arena = &arena};
    for (int i = 1; i <= 40; i++) {
        append(&values, "h%d = h%d + h%d\n", i, i - 1, i - 1);
        append(&items, "fn f%d(v) = f%d(v) + f%d(v)\n", i, i - 1, i - 1);
        append(&items, "const C%d = C%d + C%d\n", i, i - 1, i - 1);
    }
    append(&items, "fn f0(v) = v; const C0 = 1.0\n");
    const char *programs[] = {
        TEXT(KERNEL("h0 = x @ w\n%sy = h40; schedule { stages(2) }"), values.bytes),
        TEXT(KERNEL("y = f40(x @ w); schedule { stages(2) }") "%s", items.bytes)};
    for (int i = 0; i < COUNT(programs); i++) {
        const Compilation result = expect_success(programs[i]);
        ck_assert_int_eq(result.kernels.items[0]->graph->nodes.count, 2 + 1 + 40 + 1);
        ck_assert_uint_lt(strlen(result.cuda), 50000);
    }
    expect_constant(node_of(items.bytes, "C40"), KIND_FLOAT, 0x1p40);
}
END_TEST

START_TEST(only_a_product_that_is_needed_makes_operands) {
    const Graph *graph = checked_graph("kernel k(x: bf16[M, K], w: bf16[N, K], u: bf16[N, K]) -> "
                                       "(y: f32[M, N]) { y = where(true, x @ w, x @ u) }",
                                       (Defines){0});
    ck_assert_int_eq(graph->tensors.items[0]->use, EVT_OPERAND);
    ck_assert_int_eq(graph->tensors.items[1]->use, EVT_OPERAND);
    ck_assert_int_eq(graph->tensors.items[2]->use, EVT_INPUT);
    ck_assert_int_eq(graph->tensors.items[2]->align, 1);
}
END_TEST

START_TEST(a_pick_of_a_stack_is_that_layer) {
    expect_constant(node_of("const D = 3", "stack(D, 4, 5, 6)[D=1]"), KIND_INT, 5);
    expect_constant(node_of("const D = 3", "stack(D, true, 5, 6.5)[D=0]"), KIND_FLOAT, 1);
    expect_constant(node_of("const D = 3", "(index(D) * 2)[D=2]"), KIND_INT, 4);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, constants_fold_to_known_values, 0, COUNT(folded));
    tcase_add_loop_test(tests, computed_values_have_the_documented_kind, 0, COUNT(computed));
    tcase_add_test(tests, a_users_name_hides_a_built_in_one);
    tcase_add_test(tests, hiding_does_not_reach_into_other_functions);
    tcase_add_test(tests, the_last_define_overrides_a_const);
    tcase_add_test(tests, a_size_is_fixed_by_a_define_a_declaration_or_a_const);
    tcase_add_test(tests, equal_values_are_one_node);
    tcase_add_test(tests, forty_doublings_are_forty_nodes);
    tcase_add_test(tests, only_a_product_that_is_needed_makes_operands);
    tcase_add_test(tests, a_pick_of_a_stack_is_that_layer);
    return "check";
}
