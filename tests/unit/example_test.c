/* Layouts and alignments: by default, and from example tensors. */
#include "driver/command.h"
#include "program.h"

/* The kernel's first tensor. The plan is not made, so nothing depends on a target. */
static const Tensor *first_tensor(const char *text, const char *example) {
    Diags diags = {.arena = &arena, .source = source_of(text)};
    const Graphs graphs = check_program(&diags, parse_program(&diags, diags.source), (Defines){0});
    Examples examples = {0};
    if (example) ck_assert(add_example(&arena, TEXT("x=%s", example), &examples) == EXIT_OK);
    if (!diags.errors) apply_examples(&diags, graphs, examples);
    ck_assert_msg(!diags.errors, "%s", diags_render(&diags, false));
    return graphs.items[0]->tensors.items[0];
}

#define OPERAND(dtype, dims, attributes)                                                   \
    "kernel k(x: " dtype "[" dims "] " attributes ", w: " dtype "[N, K]) -> (y: f32[N]) {" \
    "p = dot(x, w, K); y = "
#define MATRIX(dtype) OPERAND(dtype, "M, K", "") "sum(p, M) }"
#define BATCH(dims, attributes) OPERAND("f16", dims, attributes) "sum(p, B, M) }"
#define ADDEND(dims, term)                                                       \
    "kernel k(x: f16[" dims "], a: f16[M, K], w: f16[N, K]) -> (y: f32[M, N]) {" \
    "y = a @ w + " term "}"

static const struct {
    const char *program, *example, *layout;
    int align, max_alignment;
    bool interleaved;
} cases[] = {
    {MATRIX("f16"), "128,64:64,1", "row_major", 8, 8},
    {MATRIX("f16"), "128,64:1,128", "col_major", 8, 8},
    {MATRIX("f16"), "128,64:0,1", "row_major", 8, 8},
    {MATRIX("f16"), "128,60:64,1", "row_major", 8, 4},
    {MATRIX("f16"), "128,64:64,1:4", "row_major", 4, 4},
    {MATRIX("f16"), "128,64:66,1", "row_major", 2, 2},
    {MATRIX("e4m3"), "16,48:48,1", "row_major", 16, 16},
    {MATRIX("e4m3"), "16,33:33,1", "row_major", 1, 1},
    {MATRIX("tf32"), "16,64:64,1", "row_major", 4, 4},
    {MATRIX("f16"), "8,8:1,1", "row_major", 1, 1},
    {MATRIX("f16"), "1,64:3,1", "row_major", 8, 8},
    {MATRIX("f16"), "64,1:1,64", "row_major", 1, 1},
    {MATRIX("f16"), "64,1:8,0", "row_major", 8, 1},
    {BATCH("M, K, B", ""), "3,4,1:4,1,0", "row_major (K contiguous)", 4, 4},
    {BATCH("M, K, B", ""), "3,4,1:4,1,1", "row_major (K contiguous)", 4, 4},
    {BATCH("M, K, B", ""), "3,2,1:1,3,0", "col_major", 1, 1},
    {BATCH("B, M, K", ""), "5,24,8:192,1,24", "M contiguous", 8, 8},
    {BATCH("B, M, K", ""), "1,24,8:7,1,24", "col_major (M contiguous)", 8, 8},
    {BATCH("B, M, K", "col_major align(1)"), "2,8,8:64,8,1", "row_major", 8, 8},
    {ADDEND("M, N, P=2", "x[P=0]"), "8,8,2:16,2,1", "row_major", 8, 2, true},
    {ADDEND("M, N, P=2", "x[P=0]"), "8,8,2:32,4,1", "row_major", 4, 2},

    /* With no example, short rows may be packed. */
    {OPERAND("f16", "M, K=3", "") "sum(p, M) }", NULL, "row_major", 1},
    {OPERAND("f16", "M, K=3", "align(8)") "sum(p, M) }", NULL, "row_major", 8},
    {OPERAND("f16", "M, K=8", "") "sum(p, M) }", NULL, "row_major", 8},
    {OPERAND("e4m3", "M, K=8", "sparse") "sum(p, M) }", NULL, "row_major", 16},
    {BATCH("B, M, K=4", ""), NULL, "row_major", 1},
    {BATCH("B, M, K=4", "align(8)"), NULL, "row_major", 8, 0, true},
    {ADDEND("M, N=2", "x"), NULL, "row_major", 1},
    {ADDEND("M, N, P=2", "x[P=0]"), NULL, "row_major", 8, 0, true},
    {ADDEND("M, N, P=3", "x[P=0]"), NULL, "row_major", 1},
};

START_TEST(a_tensor_is_classified) {
    const Tensor *x = first_tensor(cases[_i].program, cases[_i].example);
    ck_assert_str_eq(layout_text(&arena, x), cases[_i].layout);
    ck_assert_int_eq(x->align, cases[_i].align);
    ck_assert_int_eq(x->max_alignment, cases[_i].max_alignment);
    ck_assert_int_eq(x->interleaved, cases[_i].interleaved);
}
END_TEST

START_TEST(the_other_names_follow_a_middle_one_in_row_major_order) {
    const Tensor *x =
        first_tensor(OPERAND("f16", "B, M, K, H", "") "sum(p, B, M, H) }", "2,8,8,2:128,1,16,8");
    for (int depth = 0; depth < x->rank; depth++)
        ck_assert_int_eq(dim_at_depth(x, depth)->name[0], "MHKB"[depth]);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, a_tensor_is_classified, 0, COUNT(cases));
    tcase_add_test(tests, the_other_names_follow_a_middle_one_in_row_major_order);
    return "example";
}
