/* The simulator knows how large evt_alloc's blocks are, and lets nothing run past one. */
#include "arguments.h"
#include "evt_device.h"
#include "evt_sparse.h"

#include <pthread.h>
#include <stdlib.h>

static const evt_size m = EVT_SIZE("M", 64), n = EVT_SIZE("N", 64);

static char *allocate(size_t bytes) {
    void *memory;
    ck_assert_int_eq(evt_alloc(&memory, bytes), EVT_OK);
    return memory;
}

static evt_status check_matrix(evt_use use, const void *data, const int64_t *strides) {
    const evt_tensor y = {"y", use, EVT_BF16, {&m, &n}, EVT_ROW_MAJOR, 8, data, strides};
    return evt_check_arguments("k", (const evt_tensor *const[]){&y, NULL});
}

static const struct {
    size_t bytes, offset;
    int64_t row_stride;
    const char *refusal;
} placements[] = {
    {8192, 0, 64},
    {4096, 0, 64, "k: y needs 8192 bytes, but evt_alloc gave it 4096"},
    {8191, 0, 64, "needs 8192 bytes, but evt_alloc gave it 8191"},
    {0, 0, 64, "needs 8192 bytes, but evt_alloc gave it 0"},
    {8208, 16, 64},
    {8192, 16, 64, "y needs 8192 bytes, but has 8176: it starts at byte 16 of the 8192"},
    {8192, 8192, 64, "y needs 8192 bytes, but has 0"},
    {9200, 0, 72}, /* the last row needs no padding */
    {8192, 0, 72, "y needs 9200 bytes"},
};

START_TEST(a_tensor_must_end_in_the_block_where_it_starts) {
    char *memory = allocate(placements[_i].bytes);
    for (evt_use use = EVT_OPERAND; use <= EVT_REREAD; use++) {
        const evt_status status = check_matrix(use, memory + placements[_i].offset,
                                               STRIDES(placements[_i].row_stride, 1));
        if (placements[_i].refusal)
            expect_refusal(status, placements[_i].refusal);
        else
            ck_assert_int_eq(status, EVT_OK);
    }
    evt_free(memory);
}
END_TEST

START_TEST(a_broadcast_or_empty_tensor_needs_only_what_it_touches) {
    char *row = allocate(128);
    ck_assert_int_eq(check_matrix(EVT_INPUT, row, STRIDES(0, 1)), EVT_OK);
    const evt_size none = EVT_SIZE("M", 0);
    const evt_tensor empty = {"y", EVT_OUTPUT, EVT_BF16, {&none, &n}, EVT_ROW_MAJOR, 8, row + 128};
    expect_accepted((const evt_tensor *const[]){&empty, NULL});
    evt_free(row);
}
END_TEST

START_TEST(so_must_a_scalar_the_workspace_and_metadata) {
    char *small = allocate(2), *data = allocate(64 * 32);
    const evt_size bytes = EVT_SIZE("bytes", 48), kept = evt_kept_size(&n);
    const evt_tensor scalar = {"s", EVT_INPUT, EVT_F32, {NULL}, EVT_ROW_MAJOR, 1, small};
    const evt_tensor workspace = {"workspace", EVT_WORKSPACE, EVT_U8, {&bytes}, EVT_ROW_MAJOR,
                                  16,          small};
    const evt_tensor w = {"w", EVT_OPERAND, EVT_E4M3, {&m, &kept}, EVT_ROW_MAJOR, 16, data};
    evt_metadata metadata;
    evt_describe_metadata(&metadata, "w_meta", &w, small);
    expect_refused((const evt_tensor *const[]){&scalar, NULL}, "s needs 4 bytes");
    expect_refused((const evt_tensor *const[]){&workspace, NULL}, "workspace needs 48 bytes");
    expect_refused((const evt_tensor *const[]){&w, &metadata.array, NULL},
                   "w_meta needs 1024 bytes, but evt_alloc gave it 2");
    evt_free(small);
    evt_free(data);
}
END_TEST

START_TEST(so_must_a_copy) {
    char *memory = allocate(4), host[8] = "abcdefg";
    ck_assert_int_eq(evt_upload(memory, "ABCD", 4), EVT_OK);
    expect_refusal(evt_upload(memory, host, 5),
                   "evt_upload: device needs 5 bytes, but evt_alloc gave it 4");
    expect_refusal(evt_download(host, memory + 2, 3), "evt_download: device needs 3 bytes");
    expect_refusal(evt_download(memory, host, 5), "evt_download: host needs 5 bytes");
    ck_assert(memcmp(memory, "ABCD", 4) == 0 && strcmp(host, "abcdefg") == 0);
    evt_free(memory);
}
END_TEST

START_TEST(so_must_each_array_of_a_sparse_matrix) {
    const char *const refusals[] = {"dense needs 512 bytes, but evt_alloc gave it 511",
                                    "data needs 256 bytes", "meta needs 1024 bytes"};
    char *dense = allocate(512 - (_i == 0)), *data = allocate(256 - (_i == 1)),
         *meta = allocate(1024 - (_i == 2));
    expect_refusal(evt_sparse_pack_device(data, meta, dense, 8, 64, 0, NULL), refusals[_i]);
    expect_refusal(evt_sparse_unpack_device(dense, data, meta, 8, 64, 0, NULL), refusals[_i]);
    evt_free(dense);
    evt_free(data);
    evt_free(meta);
}
END_TEST

START_TEST(other_memory_is_taken_on_trust) {
    char *kept = allocate(16), *freed = allocate(16), *plain = malloc(8192);
    const uintptr_t address = (uintptr_t)freed;
    evt_free(freed);
    evt_free(NULL);
    ck_assert_int_eq(check_matrix(EVT_OUTPUT, plain, NULL), EVT_OK);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): malloc may hand it out again */
    ck_assert_int_eq(check_matrix(EVT_OUTPUT, (void *)address, NULL), EVT_OK);
    free(plain);
    evt_free(kept);
}
END_TEST

START_TEST(an_impossible_size_is_not_allocated) {
    void *memory = &memory;
    ck_assert_int_eq(evt_alloc(&memory, SIZE_MAX), EVT_NO_MEMORY);
    ck_assert_ptr_null(memory);
}
END_TEST

enum { THREADS = 4, ROUNDS = 2000 };

static void *allocate_many(void *right) {
    for (int i = 0; i < ROUNDS; i++) {
        void *memory;
        if (evt_alloc(&memory, 8191 + i % 2) != EVT_OK) break;
        *(int *)right += (check_matrix(EVT_OUTPUT, memory, NULL) == EVT_OK) == i % 2;
        evt_free(memory);
    }
    return NULL;
}

START_TEST(threads_may_allocate_at_once) {
    pthread_t threads[THREADS];
    int right[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, allocate_many, &right[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) ck_assert_int_eq(right[i], ROUNDS);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_tensor_must_end_in_the_block_where_it_starts, 0,
                        sizeof placements / sizeof *placements);
    tcase_add_test(tests, a_broadcast_or_empty_tensor_needs_only_what_it_touches);
    tcase_add_test(tests, so_must_a_scalar_the_workspace_and_metadata);
    tcase_add_test(tests, so_must_a_copy);
    tcase_add_loop_test(tests, so_must_each_array_of_a_sparse_matrix, 0, 3);
    tcase_add_test(tests, other_memory_is_taken_on_trust);
    tcase_add_test(tests, an_impossible_size_is_not_allocated);
    tcase_add_test(tests, threads_may_allocate_at_once);
    return "simulator: allocations";
}
