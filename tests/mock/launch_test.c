/* What one real GPU cannot show: several devices, and the wrong model. The runtime remembers the
 * kernels it has seen, so each test has its own. */
#include "../unit/suite.h"
#include "evt/launch.h"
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
    ck_assert_int_eq(mock.occupancy_queries, 2);
    ck_assert_int_eq(mock.set_device_calls, 3); /* the caller's context is left alone */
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
    tcase_add_test(tests, a_stream_of_another_device_is_refused);
    tcase_add_test(tests, another_gpu_model_is_named);
    tcase_add_test(tests, a_failed_call_is_named);
    tcase_add_test(tests, the_first_call_may_be_inside_a_capture);
    tcase_add_test(tests, a_map_puts_the_contiguous_dimension_first);
    tcase_add_test(tests, a_batched_map_has_boxes_one_deep);
    tcase_add_test(tests, an_empty_matrix_never_reaches_the_driver);
    tcase_add_test(tests, new_threads_may_all_launch_at_once);
    return "mock CUDA";
}
