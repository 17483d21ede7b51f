/* What a program's names become in C. tests/golden/test_names.py asks the real compilers. */
#include "base/c_names.h"
#include "program.h"

START_TEST(ordinary_names_are_left_alone) {
    char *names = TEXT(
        "linear mm k point2 scale E EPS my_t step_r x_t w_t h_np gemm matmul attention conv2d bias "
        "relu gelu softmax step forward residual make_grid2 joint1 hint2 ENOUGH ENC M_PIECES FP_8 "
        "MOD_N ADJ_N STA_M CUbe assertion texture surface string strong rename_me clock_rate "
        "timer_a f32_diff N_MAX SEQ_MAX INTER_MAX D_WIDTH MODEL_VERSION CU_SEQLENS M N K B D H");
    for (char *name = strtok(names, " "); name; name = strtok(NULL, " "))
        ck_assert_msg(!c_owns_global_name(name), "%s is owned", name);
}
END_TEST

START_TEST(a_field_may_have_the_name_of_a_library_function) {
    char *names = TEXT("y0 y1 gamma exp index time min norm select read float4 time_t");
    for (char *name = strtok(names, " "); name; name = strtok(NULL, " "))
        ck_assert_msg(c_owns_global_name(name) && !c_owns_name(name), "%s", name);
}
END_TEST

START_TEST(underscores_settle_any_clash) {
    char *names = TEXT("int NULL evt_x EVT_X cudaFoo _Bool __x __x__ _x printf");
    for (char *name = strtok(names, " "); name; name = strtok(NULL, " ")) {
        ck_assert_msg(c_owns_global_name(name), "%s is free", name);
        ck_assert_msg(!c_owns_global_name(TEXT("%s___", name)), "%s stays owned", name);
    }
}
END_TEST

START_TEST(fields_give_way_in_order) {
    const Compilation result =
        expect_success("kernel k(int: bf16[M, K], int_: bf16[N, K], y_strides: f32, workspace: f32)"
                       "-> (y: f32[M, N]) { y = int @ int_ + y_strides + workspace }");
    Text names = {.arena = &arena};
    EACH (field, result.kernels.items[0]->fields) append(&names, "%s ", field->name);
    ck_assert_str_eq(names.bytes, "M K N int_ int__ y_strides workspace_ y int_strides "
                                  "int__strides y_strides_ workspace workspace_size ");
}
END_TEST

START_TEST(a_kernel_keeps_its_name_unless_it_is_owned) {
    const char *const names[][3] = {{"mm", "mm", "mm_args_"},
                                    {"mm_args", "mm_args", "mm_args_args"},
                                    {"exp", "exp_", "exp_args"},
                                    {"shuffle", "shuffle_", "shuffle_args"}};
    Text program = {.arena = &arena};
    for (int i = 0; i < COUNT(names); i++)
        append(&program, "kernel %s" SIGNATURE " { y = x @ w }\n", names[i][0]);
    const Interfaces kernels = expect_success(program.bytes).kernels;
    for (int i = 0; i < COUNT(names); i++) {
        ck_assert_str_eq(kernels.items[i]->launcher, names[i][1]);
        ck_assert_str_eq(kernels.items[i]->args_type, names[i][2]);
    }
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, ordinary_names_are_left_alone);
    tcase_add_test(tests, a_field_may_have_the_name_of_a_library_function);
    tcase_add_test(tests, underscores_settle_any_clash);
    tcase_add_test(tests, fields_give_way_in_order);
    tcase_add_test(tests, a_kernel_keeps_its_name_unless_it_is_owned);
    return "names";
}
