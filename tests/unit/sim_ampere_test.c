/* Hazards in what sm_80 kernels use: cp.async, mma and wide accesses. */
#include "sim_scene.h"

/* Each thread copies 16 bytes of x into a stage. */
static void fetch(const Scene *s, int stage) {
    cp_async_16(s->tile + 1024 * stage + 16 * s->thread, s->x + s->thread * PITCH, 16);
}

/* Two stages. Each warp reads what the other has copied. */
static void pipeline(const Scene *s) {
    fetch(s, 0);
    cp_async_commit();
    for (int step = 0; step < 3; step++) {
        if (s->mistake == 1) sync_block();
        cp_async_wait(s->mistake == 2);
        if (s->mistake != 1) sync_block();
        fetch(s, (step + (s->mistake != 3)) % 2);
        if (s->mistake != 4) cp_async_commit();
        uint32_t pairs[4];
        ldmatrix_x4(pairs, s->tile + 1024 * (step % 2) + 16 * (s->thread ^ 32));
    }
}

static void refill(const Scene *s) {
    for (int step = 0; step < 2; step++) {
        fetch(s, 0);
        cp_async_commit();
        cp_async_wait(0);
        sync_block();
        read_word(s->tile + 16 * (s->thread ^ 32));
        if (!s->mistake) sync_block();
    }
}

static void read_own_copy(const Scene *s) {
    fetch(s, 0);
    if (s->mistake == 2) fetch(s, 0);
    cp_async_commit();
    fetch(s, 1);
    cp_async_commit();
    cp_async_wait(1);
    read_word(s->tile + 16 * s->thread + (s->mistake == 1 ? 1024 : 0));
}

/* As a Hopper kernel does with an unaligned tensor. */
static void fetch_then_store(const Scene *s) {
    for (int i = s->lane; i < TILE_BYTES / 8; i += 32) cp_async_8(s->tile + 8 * i, NULL, 0);
    cp_async_commit();
    if (s->mistake == 1) fence_proxy_async_cta();
    cp_async_wait(0);
    if (s->mistake != 1) fence_proxy_async_cta();
    sync_warp();
    if (s->lane != 0) return;
    tma_store_2d(&s->y_map, 0, 0, s->tile);
    tma_store_commit();
    tma_store_wait(0);
}

static void fetch_addresses(const Scene *s) {
    static const struct {
        int to, from, bytes;
    } cases[] = {{0, 60, 8}, {4, 0, 8}, {0, 2, 4}, {0, 0, 9}, {0, 64, 2}, {SHARED_BYTES, 0, 0}};
    if (s->thread != 0) return;
    cp_async_8(s->tile + cases[s->mistake].to, s->x + cases[s->mistake].from,
               cases[s->mistake].bytes);
}

static void wide_addresses(const Scene *s) {
    if (s->thread != 0) return;
    const evt_bytes16 value = EVT_LOAD((const evt_bytes16 *)(s->x + (s->mistake == 1 ? 4 : 56)));
    EVT_STORE_SHARED(evt_bytes16, s->tile + (s->mistake == 2 ? 8 : 16), value);
    EVT_STORE((evt_bytes8 *)(s->y + (s->mistake == 3 ? COLUMNS : COLUMNS - 4)),
              EVT_LOAD_SHARED(evt_bytes8, s->tile + 24));
}

static void multiply(const Scene *s) {
    const uint32_t a[4] = {0}, b[2] = {0};
    float sums[4] = {s->mistake == 1 ? evt_float_from_bits(0x7fdead11) : 0}; /* as a stack starts */
    if (s->mistake == 2 && s->lane == 5) return;
    const evt_dtype a_type = s->mistake == 3 ? EVT_E4M3 : EVT_F16;
    EVT_SIM_MMA(a_type, s->mistake == 4 ? EVT_BF16 : a_type, sums, a, b);
}

static void use_hopper(const Scene *s) {
    const uint32_t pairs[4] = {0};
    if (s->mistake == 1) (void)elect_one();
    if (s->mistake == 2) stmatrix_x4(s->tile + 16 * s->lane, pairs);
    if (s->mistake == 3) fence_proxy_async_cta();
    if (s->mistake == 4) wgmma_fence();
    if (s->mistake == 5) tma_load_2d(s->tile, &s->x_map, 0, 0, s->full);
    if (s->mistake == 6) mbar_expect(s->full, 16);
    if (s->mistake == 7) sync_cluster();
    if (s->mistake == 8) registers_release(24);
}

static const Hazard hazards[] = {
    {pipeline, 2, 1, 1, {"cp_async writes", "Missing: a cp_async_wait()", "a sync_block()"}, 80},
    {pipeline, 2, 1, 2, {"a read may overtake a write", "leaves at most"}, 80},
    {pipeline, 2, 1, 3, {"race", "cp_async writes"}, 80},
    {pipeline, 2, 1, 4, {"Missing: a cp_async_commit(), a cp_async_wait()"}, 80},
    {refill, 2, 1, 1, {"race", "cp_async writes", "Missing: a sync_block()"}, 80},
    {read_own_copy, 1, 1, 1, {"at most 0 groups pending between the two"}, 80},
    {read_own_copy, 1, 1, 2, {"two writes may land in either order"}, 80},
    {fetch_then_store, 1, 1, 1, {"no proxy fence", "after the cp_async_wait() for line"}},
    {fetch_addresses, 1, 1, 1, {"misaligned shared memory", "no multiple of 8"}, 80},
    {fetch_addresses, 1, 1, 2, {"misaligned global memory", "no multiple of 8"}, 80},
    {fetch_addresses, 1, 1, 3, {"reads 9 bytes into a copy of 8"}, 80},
    {fetch_addresses, 1, 1, 4, {"global memory out of bounds"}, 80},
    {fetch_addresses, 1, 1, 5, {"shared memory out of bounds"}, 80},
    {wide_addresses, 1, 1, 1, {"misaligned global memory", "no multiple of 16"}, 80},
    {wide_addresses, 1, 1, 2, {"misaligned shared memory", "no multiple of 16"}, 80},
    {wide_addresses, 1, 1, 3, {"global memory out of bounds", "writes 8 bytes"}, 80},
    {multiply, 1, 1, 1, {"uninitialised accumulator"}, 80},
    {multiply, 1, 1, 2, {"diverged", "lane 5 has exited"}, 80},
    {multiply, 1, 1, 3, {"mma needs sm_89, but the kernel is for sm_80"}, 80},
    {multiply, 1, 1, 4, {"cannot multiply f16 by bf16"}, 80},
    {use_hopper, 1, 1, 1, {"elect_one needs sm_90, but the kernel is for sm_89"}, 89},
    {use_hopper, 1, 1, 2, {"stmatrix needs sm_90"}, 80},
    {use_hopper, 1, 1, 3, {"fence_proxy_async needs sm_90"}, 80},
    {use_hopper, 1, 1, 4, {"wgmma_fence needs sm_90"}, 80},
    {use_hopper, 1, 1, 5, {"tma_load needs sm_90"}, 80},
    {use_hopper, 1, 1, 6, {"mbar_expect needs sm_90"}, 80},
    {use_hopper, 1, 1, 7, {"sync_cluster needs sm_90"}, 80},
    {use_hopper, 1, 1, 8, {"registers_release needs sm_90"}, 80},
};

START_TEST(a_mistake_is_reported_and_its_twin_is_not) {
    check_hazard(&hazards[_i]);
}
END_TEST

static void wait_without_a_barrier(const Scene *s) {
    fetch(s, 0);
    cp_async_commit();
    cp_async_wait(0);
    (void)shuffle(0, 0); /* every lane has waited, but nothing tells the others */
    read_word(s->tile + 16 * (s->lane ^ 1));
}

START_TEST(a_wait_shows_a_copy_to_its_own_thread_alone) {
    ck_assert_int_eq(play(&(Hazard){wait_without_a_barrier, 1, 1}, 0), EVT_HAZARD);
    ck_assert_ptr_nonnull(strstr(evt_last_error(), "a sync_warp() after the cp_async_wait()"));
}
END_TEST

static void read_too_soon(const Scene *s) {
    cp_async_4(s->tile + 4 * s->lane, NULL, 0);
    cp_async_commit();
    ck_assert_uint_eq(read_word(s->tile + 4 * s->lane), 0xffffffff);
    cp_async_wait(0);
    ck_assert_uint_eq(read_word(s->tile + 4 * s->lane), 0);
}

START_TEST(a_copy_lands_as_late_as_it_may) {
    setenv("EVT_SIM_SEED", "0", 1);
    setenv("EVT_SIM_CHECK", "0", 1);
    ck_assert_int_eq(play(&(Hazard){read_too_soon, 1, 1}, 0), EVT_OK);
    unsetenv("EVT_SIM_CHECK");
}
END_TEST

typedef struct {
    evt_bytes16 *to;
} Target;

EVT_KERNEL_RESIDENT(store_wide, 32, 2, Target, target) {
    if (threadIdx.x == 0) EVT_STORE(target.to, (evt_bytes16){{0}});
}

/* Stores 16 bytes over the start of three rows of floats, which a pitch of 2 packs. */
static evt_status launch_store(int pitch, int cluster_blocks, int shared_bytes) {
    static evt_bytes16 data[2];
    const evt_size m = EVT_SIZE("M", 3), n = EVT_SIZE("N", pitch == 2 ? 2 : 1);
    const int64_t strides[] = {pitch, 1};
    const evt_tensor y = {"y", EVT_OUTPUT, EVT_F32, {&m, &n}, EVT_ROW_MAJOR, 1, data, strides};
    const evt_kernel kernel = {"wide",         "wide.cu",    EVT_ENTRY(store_wide), 32,
                               cluster_blocks, shared_bytes, .least_sm = 80};
    return evt_launch(&kernel, &(Target){data}, 1, (const evt_tensor *const[]){&y, NULL}, NULL);
}

START_TEST(a_wide_store_may_span_rows_but_not_their_padding) {
    ck_assert_int_eq(launch_store(2, 1, 0), EVT_OK);
    ck_assert_int_eq(launch_store(3, 1, 0), EVT_HAZARD);
    ck_assert_ptr_nonnull(strstr(evt_last_error(), "global memory out of bounds"));
}
END_TEST

START_TEST(a_portable_kernel_has_99_kb_and_no_cluster) {
    ck_assert_int_eq(launch_store(2, 1, 101376), EVT_OK);
    ck_assert_int_eq(launch_store(2, 1, 101377), EVT_BAD_ARGUMENT);
    ck_assert_int_eq(launch_store(2, 2, 0), EVT_BAD_ARGUMENT);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mistake_is_reported_and_its_twin_is_not, 0,
                        sizeof hazards / sizeof *hazards);
    tcase_add_test(tests, a_wait_shows_a_copy_to_its_own_thread_alone);
    tcase_add_test(tests, a_copy_lands_as_late_as_it_may);
    tcase_add_test(tests, a_wide_store_may_span_rows_but_not_their_padding);
    tcase_add_test(tests, a_portable_kernel_has_99_kb_and_no_cluster);
    return "simulator: sm_80 hazards";
}
