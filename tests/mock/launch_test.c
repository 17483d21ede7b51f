/* What one real GPU cannot show: several devices, the wrong model, and an old driver. The runtime
 * remembers the kernels it has seen, so each test has its own. */
#include "../unit/suite.h"
#include "evt/cuda_launch.h"
#include "mock_cuda.h"

#include <pthread.h>
#include <string.h>

static const evt_size rows = EVT_SIZE("M", 100), columns = EVT_SIZE("K", 64);
static alignas(16) const uint16_t elements[100 * 64];
static const evt_tensor matrix = {"x",           EVT_OPERAND, EVT_BF16, {&rows, &columns},
                                  EVT_ROW_MAJOR, 8,           elements, NULL};

static void set_up(void) {
    mock = (MockThread){0};
}

static evt_kernel kernel_of(MockKernel *code, int cluster_blocks, int shared_bytes) {
    return (evt_kernel){.name = "mm",
                        .entry = __extension__(void (*)(void))(void *) code,
                        .threads = 384,
                        .cluster_blocks = cluster_blocks,
                        .shared_bytes = shared_bytes};
}

/* As a generated launcher does. */
static evt_status launch(const evt_kernel *kernel, int64_t items, evt_stream stream) {
    evt_tensor_map map;
    EVT_TRY(evt_make_map(&map, &matrix, 64, 128, 128));
    return evt_launch(kernel, &map, items, (const evt_tensor *const[]){&matrix, NULL}, stream);
}

static void expect_failure(evt_status status, evt_status expected, const char *words) {
    ck_assert_int_eq(status, expected);
    ck_assert_msg(strstr(evt_last_error(), words), "no '%s' in '%s'", words, evt_last_error());
    ck_assert_int_eq(mock.launches, 0);
}

START_TEST(each_device_is_prepared_once_and_gets_its_own_grid) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 2, 200000);
    const int devices[] = {MOCK_H100, MOCK_H100_PCIE, MOCK_H100}, blocks[] = {132, 114, 132};
    for (int i = 0; i < 3; i++) {
        cudaSetDevice(devices[i]);
        ck_assert_int_eq(launch(&kernel, 1000, NULL), EVT_OK);
        ck_assert(mock.blocks == blocks[i] && mock.cluster_blocks == 2);
    }
    ck_assert_int_eq(mock.occupancy_queries, 2 * EVT_MOST_CLUSTER_BLOCKS);
    ck_assert_int_eq(mock.set_device_calls, 3); /* the caller's context is left alone */
}
END_TEST

START_TEST(a_kernel_still_launches_after_the_device_is_reset) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    ck_assert_int_eq(launch(&kernel, 5, NULL), EVT_OK);
    code.shared_limit[MOCK_H100] = 0;
    ck_assert_int_eq(launch(&kernel, 5, NULL), EVT_OK);
    ck_assert_int_eq(mock.launches, 2);
}
END_TEST

START_TEST(a_stream_of_another_device_is_refused) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    struct CUstream_st stream = {.device = MOCK_H100_PCIE};
    expect_failure(launch(&kernel, 5, &stream), EVT_BAD_ARGUMENT,
                   "mm: the stream belongs to GPU 1");
    cudaSetDevice(MOCK_H100_PCIE);
    ck_assert_int_eq(launch(&kernel, 5, &stream), EVT_OK);
    ck_assert(mock.stream == &stream && mock.blocks == 5 && mock.cluster_blocks == 0);
    mock.launches = 0;
    cudaSetDevice(MOCK_H100);
    expect_failure(launch(&kernel, 5, &stream), EVT_BAD_ARGUMENT, "call cudaSetDevice(1)");
}
END_TEST

START_TEST(a_later_launch_in_the_current_context_asks_about_no_device) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    struct CUstream_st stream = {.device = MOCK_H100};
    ck_assert_int_eq(launch(&kernel, 5, &stream), EVT_OK);
    mock.device_queries = 0;
    ck_assert_int_eq(launch(&kernel, 5, &stream), EVT_OK);
    ck_assert(mock.stream == &stream && mock.blocks == 5 && mock.device_queries == 0);
}
END_TEST

/* The size of the grid, with that context current. Such a launch must leave it so. */
static int blocks_in(CUcontext current, const evt_kernel *kernel, evt_stream stream) {
    mock.context = current;
    ck_assert_msg(launch(kernel, 1000, stream) == EVT_OK, "%s", evt_last_error());
    ck_assert(mock.context == current && mock.stream == stream);
    return mock.blocks;
}

START_TEST(a_grid_fills_its_streams_context_whatever_ran_before) {
    static MockKernel codes[6];
    const evt_kernel kernel = kernel_of(&codes[_i], 2, 200000);
    cudaSetDevice(MOCK_H100);
    struct CUctx_st *whole = mock.context, green = {MOCK_H100, 16, .id = 100};
    struct CUstream_st wide = {MOCK_H100}, narrow = {MOCK_H100, &green};
    const struct {
        CUcontext current;
        evt_stream stream;
        int blocks;
    } launches[6] = {{&green, NULL, 16},  {whole, NULL, 132},    {whole, &narrow, 16},
                     {whole, &wide, 132}, {&green, &narrow, 16}, {&green, &wide, 132}};
    for (int turn = _i; turn < _i + 12; turn++)
        ck_assert_int_eq(blocks_in(launches[turn % 6].current, &kernel, launches[turn % 6].stream),
                         launches[turn % 6].blocks);
    ck_assert_int_eq(mock.occupancy_queries, 2 * EVT_MOST_CLUSTER_BLOCKS);
}
END_TEST

static evt_status find_code(MockKernel *marker, int device, int least_sm, bool *is_hopper) {
    cudaSetDevice(device);
    return evt_find_code_through(evt_own_cudart(), kernel_of(marker, 1, 0).entry, "mm", least_sm,
                                 NULL, is_hopper);
}

START_TEST(a_file_with_both_targets_goes_by_the_code_that_each_gpu_gets) {
    static MockKernel with_90a = {.most_threads = {[MOCK_H100] = EVT_MARK_SM_90A,
                                                   [MOCK_T4] = EVT_MARK_TOO_OLD,
                                                   [MOCK_RTX_3090] = EVT_MARK_SM_80,
                                                   [MOCK_RTX_4090] = EVT_MARK_SM_80,
                                                   [MOCK_RTX_5090] = EVT_MARK_SM_89}};
    static MockKernel without = {.most_threads = {[MOCK_H100] = EVT_MARK_SM_80}};
    bool is_hopper = false;
    for (int turn = 0; turn < 2; turn++) {
        ck_assert(find_code(&with_90a, MOCK_H100, 89, &is_hopper) == EVT_OK && is_hopper);
        ck_assert(find_code(&with_90a, MOCK_RTX_3090, 80, &is_hopper) == EVT_OK && !is_hopper);
        ck_assert(find_code(&with_90a, MOCK_RTX_5090, 89, &is_hopper) == EVT_OK && !is_hopper);
        ck_assert(find_code(&without, MOCK_H100, 80, &is_hopper) == EVT_OK && !is_hopper);
    }
    ck_assert_int_eq(mock.kernel_queries, 4);
    expect_failure(find_code(&with_90a, MOCK_T4, 80, &is_hopper), EVT_BAD_DEVICE, "is sm_75");
    expect_failure(find_code(&with_90a, MOCK_RTX_3090, 89, &is_hopper), EVT_BAD_DEVICE, "is sm_86");
    expect_failure(find_code(&with_90a, MOCK_RTX_4090, 89, &is_hopper), EVT_BAD_DEVICE,
                   "add a -gencode");
    expect_failure(find_code(&with_90a, MOCK_A100, 80, &is_hopper), EVT_BAD_DEVICE,
                   "cudaFuncGetAttributes");
}
END_TEST

START_TEST(a_launcher_learns_the_clusters_of_its_streams_context) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    cudaSetDevice(MOCK_H100_PCIE);
    const evt_gpu gpu = evt_find_gpu(kernel.entry, kernel.threads, kernel.shared_bytes, NULL);
    ck_assert_int_eq(gpu.clusters[1], 114);
    ck_assert_int_eq(gpu.clusters[3], 38);
    ck_assert_int_eq(evt_check_cluster("mm", &gpu, 8), EVT_OK);
    expect_failure(evt_check_cluster("mm", &(evt_gpu){{0, 6, 3}}, 8), EVT_BAD_DEVICE,
                   "cluster of 8");
    const evt_side side = {64, 1, 64, 8192, 8, 1};
    const evt_work work = {side,        side,   .batch = 39, 500, .consumers = 1,
                           .stages = 8, 131072, 16384,       400};
    ck_assert_int_eq(evt_best_tiling(&work, evt_h100()).splits, 3);
    ck_assert_int_eq(evt_best_tiling(&work, &gpu).splits, 2);
}
END_TEST

START_TEST(a_long_call_takes_tickets) {
    const evt_work work = {.rows = {8192, 1, 128, 16384, 8, 4},
                           .cols = {4096, 1, 176, 22528, 8, 4},
                           .batch = 1,
                           .k_blocks = 64,
                           .bytes = 288 << 20,
                           .consumers = 2,
                           .pingpong = true,
                           .stages = 4,
                           .ring_bytes = 164864,
                           .k_block_cycles = 740,
                           .epilogue_cycles = 11249};
    ck_assert(evt_best_tiling(&work, NULL).takes_tickets);
}
END_TEST

START_TEST(a_relay_has_a_cluster_for_each_runner) {
    static MockKernel code;
    evt_kernel kernel = kernel_of(&code, 2, 200000);
    kernel.clusters = 60;
    ck_assert_int_eq(launch(&kernel, 1000, NULL), EVT_OK);
    ck_assert_int_eq(mock.blocks, 120);
}
END_TEST

START_TEST(a_launch_zeroes_its_counter) {
    static MockKernel code;
    uint32_t counter[EVT_COUNTER_BYTES / 4] = {7, 3};
    evt_kernel kernel = kernel_of(&code, 1, 200000);
    kernel.tickets = counter;
    ck_assert_int_eq(evt_launch(&kernel, "", 1000, NULL, NULL), EVT_OK);
    ck_assert_uint_eq(counter[0] | counter[1], 0);
}
END_TEST

START_TEST(a_new_context_may_have_the_address_of_an_old_one) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 2, 200000);
    struct CUctx_st green = {MOCK_H100, 16, .id = 100};
    ck_assert_int_eq(blocks_in(&green, &kernel, NULL), 16);
    green = (struct CUctx_st){MOCK_H100, 64, .id = 101};
    ck_assert_int_eq(blocks_in(&green, &kernel, NULL), 64);
    green.is_destroyed = true;
    ck_assert_int_eq(launch(&kernel, 1000, NULL), EVT_OK);
    ck_assert_int_eq(mock.blocks, 132);
}
END_TEST

START_TEST(the_default_streams_are_passed_on_as_they_are) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    cudaSetDevice(MOCK_H100_PCIE);
    ck_assert_int_eq(blocks_in(mock.context, &kernel, cudaStreamLegacy), 114);
    ck_assert_int_eq(blocks_in(mock.context, &kernel, cudaStreamPerThread), 114);
}
END_TEST

/* A second CUDA runtime, such as a shared library has. Its one kernel's entry is NULL, so the first
 * runtime could do nothing with it. */
static MockKernel other_code;
static int other_errors_taken;

static cudaError_t other_set_attribute(const void *entry, enum cudaFuncAttribute which, int value) {
    (void)entry;
    return cudaFuncSetAttribute(&other_code, which, value);
}

static cudaError_t other_count_clusters(int *count, const void *entry,
                                        const cudaLaunchConfig_t *config) {
    (void)entry;
    return cudaOccupancyMaxActiveClusters(count, &other_code, config);
}

static cudaError_t other_count_blocks(int *count, const void *entry, int threads, size_t shared) {
    (void)entry;
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(count, &other_code, threads, shared);
}

static cudaError_t other_launch(const cudaLaunchConfig_t *config, const void *entry, void **args) {
    (void)entry;
    return cudaLaunchKernelExC(config, &other_code, args);
}

static cudaError_t other_take_last_error(void) {
    other_errors_taken++;
    return cudaSuccess;
}

START_TEST(a_kernel_is_named_only_to_its_own_cuda_runtime) {
    static const evt_cudart other = {other_set_attribute, other_count_clusters,
                                     other_count_blocks,  other_launch,
                                     cudaMemsetAsync,     other_take_last_error};
    evt_kernel kernel = kernel_of(NULL, 1, 300000);
    kernel.least_sm = _i ? 80 : 0;
    expect_failure(evt_launch_through(&other, &kernel, "", 1000, NULL), EVT_CUDA_ERROR,
                   "cudaFuncSetAttribute");
    ck_assert_int_eq(other_errors_taken, 1);
    kernel.shared_bytes = 200000;
    ck_assert_int_eq(evt_launch_through(&other, &kernel, "", 1000, NULL), EVT_OK);
    ck_assert_int_eq(mock.blocks, 132);
}
END_TEST

START_TEST(another_gpu_model_is_named) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    cudaSetDevice(MOCK_A100);
    const char *words = "GPU 2 is sm_80, but the kernel is for sm_90a";
    expect_failure(launch(&kernel, 1, NULL), EVT_BAD_DEVICE, words);
    expect_failure(evt_launch(&kernel, "", 1, NULL, NULL), EVT_BAD_DEVICE, words);
}
END_TEST

static const struct {
    int device, least_sm, blocks;
    const char *refusal;
} portable[] = {
    {MOCK_T4, 80, 0, "mm: GPU 3 is sm_75, but the kernel needs sm_80 or newer"},
    {MOCK_A100, 80, 2 * 108},
    {MOCK_RTX_3090, 80, 82},
    {MOCK_H100, 80, 3 * 132},
    {MOCK_A100, 89, 0, "sm_80, but the kernel needs sm_89"},
    {MOCK_RTX_3090, 89, 0, "sm_86, but the kernel needs sm_89"},
    {MOCK_RTX_4090, 89, 128},
    {MOCK_H100, 89, 3 * 132},
    {MOCK_RTX_5090, 89, 170},
    {MOCK_RTX_5090, 0, 0, "sm_120, but the kernel is for sm_90a"},
};
enum { PORTABLE_CASES = sizeof portable / sizeof *portable };

START_TEST(a_portable_kernel_fills_any_gpu_that_is_new_enough) {
    static MockKernel codes[PORTABLE_CASES];
    evt_kernel kernel = kernel_of(&codes[_i], 1, 72 << 10);
    kernel.least_sm = portable[_i].least_sm;
    cudaSetDevice(portable[_i].device);
    const evt_status status = evt_launch(&kernel, "", 1000, NULL, NULL);
    if (portable[_i].refusal)
        expect_failure(status, EVT_BAD_DEVICE, portable[_i].refusal);
    else
        ck_assert(status == EVT_OK && mock.blocks == portable[_i].blocks && !mock.cluster_blocks);
}
END_TEST

START_TEST(a_failed_call_is_named) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 300000);
    expect_failure(launch(&kernel, 1, NULL), EVT_CUDA_ERROR,
                   "mm: cudaFuncSetAttribute failed: invalid argument");
}
END_TEST

START_TEST(the_first_call_may_be_inside_a_capture) {
    static MockKernel code;
    const evt_kernel kernel = kernel_of(&code, 1, 200000);
    struct CUstream_st stream = {.capturing = true};
    ck_assert_int_eq(launch(&kernel, 1, &stream), EVT_OK);
    ck_assert(mock.stream == &stream && !stream.capture_spoiled);
}
END_TEST

START_TEST(a_map_puts_the_contiguous_dimension_first) {
    evt_tensor transposed = matrix;
    transposed.layout = EVT_COL_MAJOR;
    transposed.strides = (const int64_t[]){1, 104};
    evt_tensor_map map;
    ck_assert_int_eq(evt_make_map(&map, &transposed, 32, 8, 64), EVT_OK);
    MockMap got;
    memcpy(&got, &map, sizeof got);
    ck_assert(got.address == elements && got.sizes[0] == 100 && got.sizes[1] == 64);
    ck_assert(got.rank == 2 && got.strides[0] == 208 && got.box[0] == 32 && got.box[1] == 8);
    ck_assert(got.type == CU_TENSOR_MAP_DATA_TYPE_UINT16 &&
              got.swizzle == CU_TENSOR_MAP_SWIZZLE_64B);
}
END_TEST

START_TEST(a_known_map_gets_another_address_and_no_other_map_is_taken_for_it) {
    evt_tensor moved = matrix, padded = matrix;
    moved.data = elements + 8;
    padded.strides = (const int64_t[]){72, 1};
    evt_tensor_map map;
    MockMap got;
    ck_assert_int_eq(evt_make_map(&map, &matrix, 32, 24, 64), EVT_OK);
    const int before = mock.readdressed_maps;
    ck_assert_int_eq(evt_make_map(&map, &moved, 32, 24, 64), EVT_OK);
    memcpy(&got, &map, sizeof got);
    ck_assert(got.address == moved.data && got.box[1] == 24);
    ck_assert_int_eq(evt_make_map(&map, &moved, 32, 24, 0), EVT_OK);
    ck_assert_int_eq(evt_make_map(&map, &padded, 32, 24, 0), EVT_OK);
    memcpy(&got, &map, sizeof got);
    ck_assert(got.strides[0] == 144 && got.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE);
    ck_assert_int_eq(mock.readdressed_maps, before + 1);
}
END_TEST

START_TEST(a_batched_map_has_boxes_one_deep) {
    const evt_size batch = EVT_SIZE("B", 3), single = EVT_SIZE("H", 1);
    const evt_tensor batched = {
        "x",           EVT_OPERAND, EVT_BF16, {&batch, &single, &rows, &columns},
        EVT_ROW_MAJOR, 8,           elements, NULL};
    evt_tensor_map map;
    ck_assert_int_eq(evt_make_map_across(&map, &batched, &rows, 32, 8, 64), EVT_OK);
    MockMap got;
    memcpy(&got, &map, sizeof got);
    ck_assert(got.rank == 4 && got.sizes[1] == 100 && got.sizes[2] == 3 && got.sizes[3] == 1);
    ck_assert(got.strides[0] == 128 && got.strides[1] == 12800);
    ck_assert(got.box[1] == 8 && got.box[2] == 1 && got.box[3] == 1);
}
END_TEST

START_TEST(a_tf32_vector_is_rounded_as_a_matrix_of_one_row) {
    const evt_size one = EVT_SIZE("M", 1), length = EVT_SIZE("K", 5);
    const evt_tensor vector = {"v", EVT_OPERAND, EVT_TF32, {&length}, EVT_ROW_MAJOR, 4, elements};
    evt_tensor_map map;
    ck_assert_int_eq(evt_make_tf32_map(&map, &vector, &one, 32, 64, 128), EVT_OK);
    MockMap got;
    memcpy(&got, &map, sizeof got);
    ck_assert(got.rank == 2 && got.sizes[0] == 5 && got.sizes[1] == 1 && got.strides[0] == 32);
    ck_assert(got.box[1] == 64 && got.type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
    expect_failure(evt_make_tf32_map(&map, &vector, &rows, 32, 64, 128), EVT_BAD_ARGUMENT,
                   "across");
    expect_failure(evt_make_tf32_map(&map, &matrix, &rows, 32, 64, 128), EVT_BAD_ARGUMENT,
                   "32-bit");
}
END_TEST

START_TEST(an_empty_matrix_never_reaches_the_driver) {
    const evt_size none = EVT_SIZE("K", 0);
    const evt_tensor empty = {.name = "x", .dims = {&rows, &none}};
    evt_tensor_map map;
    ck_assert_int_eq(evt_make_map(&map, &empty, 32, 8, 128), EVT_OK);
}
END_TEST

enum { THREADS = 8, LAUNCHES = 1000 };
static pthread_barrier_t start;

static void *launch_many(void *launches) {
    static MockKernel codes[2];
    const evt_kernel kernels[] = {kernel_of(&codes[0], 1, 100000), kernel_of(&codes[1], 2, 200000)};
    pthread_barrier_wait(&start);
    for (int i = 0; i < LAUNCHES; i++) launch(&kernels[i % 2], 1 + i, NULL);
    *(int *)launches = mock.launches;
    return NULL;
}

START_TEST(new_threads_may_all_launch_at_once) {
    pthread_t threads[THREADS];
    int launches[THREADS] = {0};
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, launch_many, &launches[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) ck_assert_int_eq(launches[i], LAUNCHES);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, each_device_is_prepared_once_and_gets_its_own_grid);
    tcase_add_test(tests, a_kernel_still_launches_after_the_device_is_reset);
    tcase_add_test(tests, a_stream_of_another_device_is_refused);
    tcase_add_test(tests, a_later_launch_in_the_current_context_asks_about_no_device);
    tcase_add_loop_test(tests, a_grid_fills_its_streams_context_whatever_ran_before, 0, 6);
    tcase_add_test(tests, a_file_with_both_targets_goes_by_the_code_that_each_gpu_gets);
    tcase_add_test(tests, a_launcher_learns_the_clusters_of_its_streams_context);
    tcase_add_test(tests, a_long_call_takes_tickets);
    tcase_add_test(tests, a_relay_has_a_cluster_for_each_runner);
    tcase_add_test(tests, a_launch_zeroes_its_counter);
    tcase_add_test(tests, a_new_context_may_have_the_address_of_an_old_one);
    tcase_add_test(tests, the_default_streams_are_passed_on_as_they_are);
    tcase_add_loop_test(tests, a_kernel_is_named_only_to_its_own_cuda_runtime, 0, 2);
    tcase_add_test(tests, another_gpu_model_is_named);
    tcase_add_loop_test(tests, a_portable_kernel_fills_any_gpu_that_is_new_enough, 0,
                        PORTABLE_CASES);
    tcase_add_test(tests, a_failed_call_is_named);
    tcase_add_test(tests, the_first_call_may_be_inside_a_capture);
    tcase_add_test(tests, a_map_puts_the_contiguous_dimension_first);
    tcase_add_test(tests, a_known_map_gets_another_address_and_no_other_map_is_taken_for_it);
    tcase_add_test(tests, a_batched_map_has_boxes_one_deep);
    tcase_add_test(tests, a_tf32_vector_is_rounded_as_a_matrix_of_one_row);
    tcase_add_test(tests, an_empty_matrix_never_reaches_the_driver);
    tcase_add_test(tests, new_threads_may_all_launch_at_once);
    return "mock CUDA";
}
