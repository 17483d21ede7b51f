/* What holds of every plan, and the choices that follow from the hardware, not from fitted costs.
 */
#include "plan/facts.h"
#include "program.h"

#define OPERANDS "(x: bf16[M, K], w: bf16[N, K]"

static const char *const programs[] = {
    OPERANDS ") -> (y: bf16[M, N]) { y = x @ w",
    OPERANDS ", b: f32[N], r: f32[M, N]) -> (y: f32[M, N] col_major) { y = gelu(x @ w + b) + r",
    OPERANDS ", v: bf16[N, K]) -> (y: e4m3[M, N]) { y = silu(x @ w) * (x @ v)",
    OPERANDS ", a: bf16[M, R], b: bf16[R, N]) -> (y: f16[M, N]) { y = x @ w + a @ b",
    OPERANDS ") -> (y: i32[M], z: f32[N]) { y = argmax(x @ w, N); z = sum(x @ w, M)",
    "(x: f16[M, K], w: f16[H, D=64, K]) -> (y: f16[M, H, D]) { y = softmax(x @ w, D)",
    "(x: f16[M=48, K], w: f16[N, K]) -> (y: f16[M, N]) { y = softmax(x @ w, M)",
    "(x: i8[B, M, K], w: i8[B, N, K], s: f32[M]) -> (y: bf16[B, M, N]) { y = dot(x, w, K) * s",
    ("(x: e4m3[M, G, C=128], w: e4m3[N, G, C], s: f32[M, G]) -> (y: bf16[M, N])"
     "{ y = sum(dot(x, w, C) * s, G)"),
    "(x: bf16[M=8, K=16384], w: bf16[N=512, K]) -> (y: bf16[M, N]) { y = x @ w",
    "(x: bf16[M, K] align(1), w: bf16[N, K]) -> (y: bf16[M, N] align(1)) { y = x @ w"};

static Variants variants_of(const char *program, const char *schedule, TargetId target) {
    const Source *source = source_of(TEXT("kernel k%s\n%s }", program, schedule));
    const Compilation result = compile(&arena, source, &(CompileOptions){.target = target});
    ck_assert_msg(!result.diags.errors, "%s", diags_render(&result.diags, false));
    return result.variants;
}

static const Plan *plan_of(const char *program, const char *schedule, TargetId target) {
    const Variants variants = variants_of(program, schedule, target);
    return LAST(variants)->plans.items[0];
}

static int end_of(const Buffer *buffer) {
    return buffer->offset + buffer_bytes(buffer);
}

static void expect_buffers_to_fit(const Plan *plan) {
    ck_assert_int_le(plan->shared.bytes, plan->target == &sm90_target ? 227 * 1024 : 99 * 1024);
    EACH (buffer, plan->shared.buffers) {
        ck_assert_int_eq(buffer->offset % buffer->align, 0);
        ck_assert_int_le(end_of(buffer), plan->shared.bytes);
        EACH (other, plan->shared.buffers) {
            const bool is_ring =
                other == plan->shared.rings[AXIS_ROWS] || other == plan->shared.rings[AXIS_COLS];
            if (other == buffer || other->overlays > buffer->overlays ||
                (buffer->overlays && is_ring))
                continue;
            ck_assert_msg(end_of(buffer) <= other->offset || end_of(other) <= buffer->offset,
                          "%s meets %s", buffer->name, other->name);
        }
    }
}

static void expect_registers_to_fit(const Plan *plan) {
    const int producer = plan->registers.producer;
    ck_assert_int_le(GROUP_THREADS * (producer + plan->tile->consumers * plan->registers.consumer),
                     65536);
    ck_assert_int_gt(plan->registers.needed, accumulators_per_thread(plan));
    ck_assert_int_le(plan->registers.needed, plan->registers.consumer);
}

static void expect_operands_to_fit_a_stage(const Plan *plan) {
    EACH (loop, plan->loops) {
        EACH (operand, loop->operands) {
            ck_assert_int_eq(layout_bytes(operand->layout),
                             plan->tile->axes[operand->side].length * loop->tile *
                                 dtype_bytes(operand_dtype(operand)));
            ck_assert_int_le(operand->offset + layout_bytes(operand->layout),
                             operand->slots->bytes_each);
        }
    }
}

static Plans choices_of(const char *program, const char *schedule, TargetId target) {
    const Variants variants = variants_of(program, schedule, target);
    Plans all = {0};
    EACH (variant, variants)
        EACH (kernel, variant->placement->kernels)
            EACH (plan, kernel->choices) PUSH(&arena, all, plan);
    return all;
}

START_TEST(every_choice_fits_the_hardware) {
    const Plans choices = choices_of(programs[_i / 2], "", _i % 2);
    EACH (plan, choices) {
        expect_buffers_to_fit(plan);
        expect_registers_to_fit(plan);
        expect_operands_to_fit_a_stage(plan);
    }
}
END_TEST

/* A schedule does not say which operand is A, so that alone may change. */
START_TEST(a_chosen_schedule_can_be_written_down) {
    const Plans choices = choices_of(programs[_i / 2], "", _i % 2);
    EACH (chosen, choices) {
        if (chosen->graph->schedule.long_sums) continue;
        const char *schedule = TEXT("schedule { %s }", schedule_text(&arena, chosen));
        const Plan *again = plan_of(programs[_i / 2], schedule, _i % 2);
        ck_assert_mem_eq(again->tile->extents, chosen->tile->extents, sizeof chosen->tile->extents);
        ck_assert_int_eq(again->loops.items[0]->tile, chosen->loops.items[0]->tile);
        ck_assert_int_eq(count_parts(again->loops.items[0]), count_parts(chosen->loops.items[0]));
        ck_assert_int_eq(again->stages, chosen->stages);
        ck_assert_int_eq(cluster_blocks(again->tile), cluster_blocks(chosen->tile));
        ck_assert_int_eq(again->raster_group, chosen->raster_group);
        ck_assert(again->tile->pingpong == chosen->tile->pingpong);
    }
}
END_TEST

START_TEST(open_sizes_get_elastic_tiles_and_a_large_one_and_fixed_sizes_get_one) {
    const Plans choices = choices_of(programs[0], "", TARGET_SM_90A);
    ck_assert_int_eq(choices.count, 3);
    for (int i = 0; i < choices.count; i++)
        ck_assert((choices.items[i]->work.least_cols > 0) == (i < 2));
    ck_assert_int_eq(choices_of(programs[0], "schedule {}", TARGET_SM_90A).count, 1);
    const char *fixed = "(x: bf16[M=999, K=999], w: bf16[N=999, K]) -> (y: bf16[M, N]) { y = x @ w";
    ck_assert_int_eq(choices_of(fixed, "", TARGET_SM_90A).count, 1);
}
END_TEST

static double estimated_time(const char *program, const int64_t *sizes, WorkspaceGiven given) {
    const Plan *taken = plan_taken(choices_of(program, "", TARGET_SM_90A), sizes, given);
    return tiling_at(taken, sizes, given).microseconds;
}

START_TEST(fixed_sizes_are_expected_to_be_as_fast_as_open_ones) {
    static const int rows[] = {8, 200, 640, 3000, 9000}, sums[] = {512, 14336},
                     cols[] = {512, 3584, 12800};
    static const char *const bodies[] = {
        ") -> (y: bf16[M, N]) { y = x @ w",
        ", r: bf16[M, N]) -> (y: bf16[M, N], z: bf16[M, N]) { z = x @ w + r; y = gelu(z)"};
    const int m = rows[_i % 5], k = sums[_i / 5 % 2], n = cols[_i / 10 % 3];
    const int64_t sizes[MAX_DIMS] = {m, k, n};
    const char *open = TEXT("(x: bf16[M, K], w: bf16[N, K]%s", bodies[_i / 30]);
    const char *fixed = TEXT("(x: bf16[M=%d, K=%d], w: bf16[N=%d, K]%s", m, k, n, bodies[_i / 30]);
    for (WorkspaceGiven given = WORKSPACE_WANTED; given <= WORKSPACE_NEEDED; given++)
        ck_assert_double_le(estimated_time(fixed, sizes, given),
                            1.001 * estimated_time(open, sizes, given));
}
END_TEST

START_TEST(a_column_major_operand_may_be_the_rows_too) {
    const Plans choices = choices_of(
        "(x: bf16[M, K], w: bf16[K, N]) -> (y: bf16[M, N]) { y = x @ w", "", TARGET_SM_90A);
    const Plan *taken = plan_taken(choices, (int64_t[MAX_DIMS]){270, 4096, 8448}, WORKSPACE_WANTED);
    ck_assert_str_eq(taken->name, "turned");
    ck_assert_str_eq(taken->tile->axes[AXIS_ROWS].dim->name, "N");
}
END_TEST

START_TEST(tiles_that_could_not_be_merged_are_not_split) {
    const evt_tiling tiling = {.cluster_rows = 2, .cluster_cols = 1, .splits = 4};
    ck_assert_int_eq(evt_splits_that_fit(&tiling, 15, evt_h100()), 4);
    ck_assert_int_eq(evt_splits_that_fit(&tiling, 16, evt_h100()), 1);
    const char *merging =
        "kernel k(x: bf16[B, S, K], w: bf16[N, K]) -> (y: bf16[B, S, N]) { y = x @ w }";
    ck_assert_ptr_nonnull(strstr(compile_text(merging).cuda, "evt_splits_that_fit("));
}
END_TEST

START_TEST(a_tile_of_few_rows_swaps_the_operands) {
    const Plan *plan = plan_of(programs[0], "schedule { tile(M=8) }", TARGET_SM_90A);
    ck_assert_str_eq(first_operand(plan, AXIS_COLS)->access->tensor->name, "x");
    ck_assert_int_eq(tile_cols(plan->tile), 8);
}
END_TEST

START_TEST(a_sparse_operand_is_always_operand_a) {
    const Plan *plan = plan_of("(x: e4m3[M, K], w: e4m3[N, K] sparse) -> (y: bf16[M, N])"
                               "{ y = x @ w",
                               "", TARGET_SM_90A);
    ck_assert_str_eq(first_operand(plan, AXIS_ROWS)->access->tensor->name, "w");
}
END_TEST

START_TEST(gemms_share_an_operand_or_an_accumulator) {
    const Plan *gated = plan_of(programs[2], "", TARGET_SM_90A);
    ck_assert_int_eq(gated->loops.count, 1);
    ck_assert_int_eq(gated->loops.items[0]->operands.count, 3);
    ck_assert_int_eq(gated->gemm->accumulators.count, 2);
    const Plan *added = plan_of(programs[3], "", TARGET_SM_90A);
    ck_assert_int_eq(added->loops.count, 2);
    ck_assert_int_eq(added->gemm->accumulators.count, 1);
}
END_TEST

START_TEST(only_a_reduction_that_leaves_its_tile_needs_a_workspace) {
    ck_assert_int_eq(plan_of(programs[4], "", TARGET_SM_90A)->placement->temporaries.count, 2);
    const Plan *heads = plan_of(programs[5], "", TARGET_SM_90A);
    ck_assert_int_eq(heads->placement->temporaries.count, 0);
    ck_assert_int_eq(heads->gemm->passes.count, 3); /* the maximum, the sum and the output */
}
END_TEST

START_TEST(an_operand_that_tma_cannot_take_gets_the_older_main_loop) {
    const Plan *plan = plan_of(programs[COUNT(programs) - 1], "", TARGET_SM_90A);
    ck_assert_ptr_eq(plan->target, &sm80_target);
    EACH (operand, plan->loops.items[0]->operands)
        ck_assert_int_eq(operand->copy.chunk_bytes,
                         same(operand->access->tensor->name, "x") ? 2 : 16);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, every_choice_fits_the_hardware, 0, 2 * COUNT(programs));
    tcase_add_loop_test(tests, a_chosen_schedule_can_be_written_down, 0, 2 * COUNT(programs));
    tcase_add_test(tests, open_sizes_get_elastic_tiles_and_a_large_one_and_fixed_sizes_get_one);
    tcase_add_loop_test(tests, fixed_sizes_are_expected_to_be_as_fast_as_open_ones, 0, 60);
    tcase_add_test(tests, a_column_major_operand_may_be_the_rows_too);
    tcase_add_test(tests, tiles_that_could_not_be_merged_are_not_split);
    tcase_add_test(tests, a_tile_of_few_rows_swaps_the_operands);
    tcase_add_test(tests, a_sparse_operand_is_always_operand_a);
    tcase_add_test(tests, gemms_share_an_operand_or_an_accumulator);
    tcase_add_test(tests, only_a_reduction_that_leaves_its_tile_needs_a_workspace);
    tcase_add_test(tests, an_operand_that_tma_cannot_take_gets_the_older_main_loop);
    return "plan";
}
