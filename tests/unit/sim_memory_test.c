/* Hazards in memory: races, missing proxy fences, and accesses that are wrong by themselves. */
#include "sim_scene.h"

static void lanes_exchange(const Scene *s) {
    EVT_STORE_SHARED(uint32_t, s->tile + 4 * s->lane, 1);
    if (s->mistake == 1)
        shuffle(0, 0); /* the lanes meet, but that orders no memory */
    else
        sync_warp();
    read_word(s->tile + 4 * (s->lane ^ 1));
    if (s->mistake != 2) sync_warp();
    EVT_STORE_SHARED(uint32_t, s->tile + 4 * s->lane, 2);
}

static void neighbouring_bytes(const Scene *s) {
    EVT_STORE_SHARED(uint8_t, s->tile + s->thread / (s->mistake ? 2 : 1), 1);
}

static void warps_exchange(const Scene *s) {
    if (s->warp == 0) fill_tile(s);
    if (s->mistake == 1)
        sync_cluster(); /* relaxed */
    else
        sync_threads(1, 64);
    read_word(s->tile + (s->mistake == 2 ? TILE_BYTES : 0));
}

static void spin_on_a_flag(const Scene *s) {
    if (s->thread == 0) EVT_STORE_SHARED(uint32_t, s->tile, 0);
    sync_block();
    if (s->thread == 32 && s->mistake != 2) EVT_STORE_SHARED(uint32_t, s->tile, 1);
    if (!s->mistake) sync_block();
    while (s->thread == 0 && !read_word(s->tile)) continue;
}

static void write_then_store(const Scene *s) {
    fill_tile(s);
    if (s->mistake != 1) fence_proxy_async_cta();
    if (s->mistake != 2) sync_warp();
    if (elect_one()) {
        tma_store_2d(s->mistake == 6 ? &s->ragged_map : &s->y_map, 0, 0, s->tile);
        if (s->mistake != 3) tma_store_commit();
        tma_store_wait(s->mistake == 4);
    }
    if (s->mistake != 5) sync_warp();
    fill_tile(s);
}

/* One fence, in the issuing thread, covers all that happens before it and nothing else. */
static void fence_on_the_path(const Scene *s) {
    if (s->warp == 1) fill_tile(s);
    if (s->thread == 0 && s->mistake == 1) fence_proxy_async_cta();
    sync_block();
    if (s->thread != 0) return;
    if (s->mistake != 1) fence_proxy_async_cta();
    tma_store_2d(&s->y_map, 0, 0, s->tile);
    tma_store_commit();
    if (s->mistake != 2) tma_store_wait(0);
}

static void read_then_refill(const Scene *s) {
    set_up_barriers(s, 1, 1);
    if (elect_one()) load_tile(s);
    if (s->mistake != 1) mbar_wait(s->full, 0);
    uint32_t registers[4];
    ldmatrix_x4(registers, s->tile + 128 * s->lane);
    if (s->mistake != 2) fence_proxy_async_cta();
    if (s->mistake != 3) sync_warp();
    if (elect_one()) load_tile(s);
    mbar_wait(s->full, 1);
}

/* Block 1 reads its tile and block 0 then multicasts over it, after a fence of its own. */
static void fence_in_a_peer(const Scene *s) {
    set_up_barriers(s, 1, 1);
    if (s->thread != 0) return;
    if (s->rank == 1) {
        EVT_STORE_SHARED(uint32_t, s->tile, 1);
        mbar_expect(s->full, TILE_BYTES);
        mbar_arrive_remote(s->empty, 0);
        mbar_wait(s->full, 0);
        return;
    }
    mbar_wait(s->empty, 0);
    evt_sim_fence_proxy(!s->mistake, __LINE__); /* the cluster's form, or the block's */
    tma_multicast_2d(s->tile, &s->x_map, 0, 0, s->full, 2);
}

static void shared_addresses(const Scene *s) {
    const uint32_t addresses[] = {s->tile,     s->tile + 2,       s->tile + SHARED_BYTES,
                                  s->tile - 4, s->tile ^ 1 << 24, s->full};
    set_up_barriers(s, 1, 1);
    if (s->thread == 0) EVT_STORE_SHARED(uint32_t, addresses[s->mistake], 1);
}

static void box_addresses(const Scene *s) {
    static const evt_tensor_map blank;
    set_up_barriers(s, 1, 1);
    if (s->thread != 0) return;
    const uint32_t to = s->other_tile + (s->mistake == 1 ? 16 : s->mistake == 2 ? 128 : 0);
    mbar_expect(s->full, TILE_BYTES);
    tma_multicast_2d(to, s->mistake == 3 ? &blank : &s->x_map, s->mistake == 4 ? 4 : -8, INT32_MAX,
                     s->full, s->mistake == 5 ? 3 : 1);
    mbar_wait(s->full, 0);
    tma_store_2d(s->mistake == 6 ? &s->x_map : &s->y_map, 0, -(s->mistake == 7), to);
    tma_store_commit();
    tma_store_wait(0);
}

static void global_addresses(const Scene *s) {
    const uint16_t *sources[] = {s->x + COLUMNS - 2, s->x + COLUMNS, s->x + 1, NULL, s->y};
    if (s->thread != 0) return;
    const uint32_t value = EVT_LOAD((const uint32_t *)sources[s->mistake % 5]);
    EVT_STORE((uint32_t *)(s->mistake == 5 ? s->x : s->y), value);
    ck_assert_uint_eq(EVT_LOAD((const uint32_t *)s->y), value);
}

static void blocks_write(const Scene *s) {
    if (s->thread == 0) EVT_STORE(s->y + (s->mistake ? 0 : s->rank), 1);
}

/* The second store is by the same thread, a neighbour, or a warp that has waited for the first. */
static void store_twice(const Scene *s) {
    const int second[] = {0, 0, 1, 32};
    uint16_t *row = s->y + (ptrdiff_t)3 * PITCH;
    if (s->thread == 0) EVT_STORE(row + 5, 1);
    sync_block();
    if (s->thread == second[s->mistake]) EVT_STORE(row + (s->mistake ? 5 : 6), 2);
}

static void lanes_share_a_counter(const Scene *s) {
    if (s->lane == 0) EVT_STORE(s->y, 0);
    if (s->mistake != 1) sync_warp();
    const uint32_t count = shuffle(s->lane == 1 ? EVT_LOAD(s->y) : 0, 1);
    if (s->mistake != 2) sync_warp();
    if (s->lane == 0) EVT_STORE(s->y, (uint16_t)(count + 1));
}

/* Each lane's mark lies in row 0 or 1, and the element that it hands over in row 2. */
static void hand_over(const Scene *s) {
    uint16_t *mark = s->y + (ptrdiff_t)(s->lane / 16 * PITCH + s->lane % 16 * 4);
    uint16_t *row = s->y + (ptrdiff_t)2 * PITCH;
    if (s->rank == 0) {
        if (s->mistake == 1) post_mark(mark, 7);
        EVT_STORE(row + s->lane, 1);
        if (s->mistake != 1) post_mark(mark, s->mistake == 2 ? 8 : 7);
        return;
    }
    if (s->mistake != 3) await_mark(mark, 7);
    ck_assert_uint_eq(EVT_LOAD(row + (s->lane ^ (s->mistake == 4))), 1);
    ck_assert(s->mistake || EVT_LOAD(mark) == 0);
}

static const Hazard hazards[] = {
    {lanes_exchange, 1, 1, 1, {"a read may overtake a write", "Missing: a sync_warp()"}},
    {lanes_exchange, 1, 1, 2, {"race", "Missing: a sync_warp()"}},
    {neighbouring_bytes, 2, 1, 1, {"two writes"}},
    {warps_exchange, 2, 1, 1, {"a read may overtake a write", "writes tiles[0]"}},
    {warps_exchange, 2, 1, 2, {"uninitialised shared memory", "reads tiles[1]"}},
    {spin_on_a_flag, 2, 1, 1, {"race", "later (block 0, warp 1, lane 0)", "sync_threads()"}},
    {spin_on_a_flag, 2, 1, 2, {"endless loop"}},
    {write_then_store, 1, 1, 1, {"no proxy fence", "tma_store reads", "fence_proxy_async_cta"}},
    {write_then_store, 1, 1, 2, {"a read may overtake a write", "Missing: a sync_warp()"}},
    {write_then_store, 1, 1, 3, {"a write may overtake a read", "Missing: a tma_store_commit"}},
    {write_then_store, 1, 1, 4, {"Missing: a tma_store_wait", "at most 0 newer groups"}},
    {write_then_store, 1, 1, 5, {"Missing: a sync_warp() between the tma_store_wait()"}},
    {write_then_store, 1, 1, 6, {"padding", "writes 2 bytes past the end of a row of y"}},
    {fence_on_the_path, 2, 1, 1, {"no proxy fence"}},
    {fence_on_the_path, 2, 1, 2, {"may exit while a TMA store", "tma_store_wait(0)"}},
    {read_then_refill, 1, 1, 1, {"tma_load writes", "mbar_wait() for phase 0 of full"}},
    {read_then_refill, 1, 1, 2, {"no proxy fence", "ldmatrix reads", "tma_load writes"}},
    {read_then_refill, 1, 1, 3, {"a write may overtake a read", "Missing: a sync_warp()"}},
    {fence_in_a_peer, 1, 2, 1, {"no proxy fence", "writes tiles[0] in block 1"}},
    {shared_addresses, 1, 1, 1, {"misaligned shared memory", "byte 2 of tiles[0]"}},
    {shared_addresses, 1, 1, 2, {"shared memory out of bounds"}},
    {shared_addresses, 1, 1, 3, {"shared memory out of bounds", "offset -4"}},
    {shared_addresses, 1, 2, 4, {"shared memory out of bounds"}},
    {shared_addresses, 1, 1, 5, {"an mbarrier is accessed as data"}},
    {box_addresses, 1, 1, 1, {"misaligned shared memory", "no multiple of 128"}},
    {box_addresses, 1, 1, 2, {"shared memory out of bounds"}},
    {box_addresses, 1, 1, 3, {"evt_make_map did not fill in"}},
    {box_addresses, 1, 1, 4, {"misaligned global memory", "element 4 of a row of x"}},
    {box_addresses, 1, 1, 5, {"mask 0x3"}},
    {box_addresses, 1, 1, 6, {"an input is overwritten"}},
    {box_addresses, 1, 1, 7, {"coordinate -1"}},
    {global_addresses, 1, 1, 1, {"global memory out of bounds", "offset 128 of x"}},
    {global_addresses, 1, 1, 2, {"misaligned global memory"}},
    {global_addresses, 1, 1, 3, {"global memory out of bounds"}},
    {global_addresses, 1, 1, 4, {"uninitialised global memory"}},
    {global_addresses, 1, 1, 5, {"an input is overwritten", "writes to x"}},
    {blocks_write, 1, -2, 1, {"race in global memory", "block 0", "block 1"}},
    {hand_over, 1, -2, 1, {"race in global memory", "y[M=2"}},
    {hand_over, 1, -2, 2, {"deadlock", "awaits a mark"}},
    {hand_over, 1, -2, 3, {"race in global memory", "posted a mark"}},
    {hand_over, 1, -2, 4, {"race in global memory", "lane 1", "lane 0"}},
    {store_twice, 2, 1, 1, {"race in global memory: two values for y[M=3, N=5]"}},
    {store_twice, 2, 1, 2, {"two values for y[M=3, N=5]", "lane 0", "lane 1"}},
    {store_twice, 2, 1, 3, {"two values for y[M=3, N=5]", "warp 0", "warp 1"}},
    {lanes_share_a_counter, 1, 1, 1, {"a store writes y[M=0, N=0]", "Missing: a sync_warp()"}},
    {lanes_share_a_counter, 1, 1, 2, {"a load reads y[M=0, N=0]", "Missing: a sync_warp()"}},
};

START_TEST(a_mistake_is_reported_and_its_twin_is_not) {
    check_hazard(&hazards[_i]);
}
END_TEST

static void store_without_a_fence(const Scene *s) {
    if (s->thread == 35) evt_sim_store_shared(s->tile, 4, 10);
    sync_block();
    if (s->thread == 0) evt_sim_tma_store(&s->y_map, EVT_SIM_2D(0, 0), s->tile, 20);
}

START_TEST(a_report_gives_both_lines_the_roles_the_buffer_and_the_missing_step) {
    setenv("EVT_SIM_SEED", "0", 1);
    ck_assert_int_eq(play(&(Hazard){store_without_a_fence, 2, 1, 0, {0}}, 0), EVT_HAZARD);
    ck_assert_str_eq(
        evt_last_error(),
        "hazard in scene: no proxy fence between an ordinary access and an asynchronous one\n"
        "  scene.cu:10: later (block 0, warp 1, lane 3): EVT_STORE_SHARED writes tiles[0]\n"
        "  scene.cu:20: first (block 0, warp 0, lane 0): tma_store reads tiles[0]\n"
        "  Missing: a fence_proxy_async_cta() after line 10, before that thread signals that it is "
        "done. tma_store goes through the async proxy, which barriers alone do not order after "
        "ordinary accesses.");
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mistake_is_reported_and_its_twin_is_not, 0,
                        sizeof hazards / sizeof *hazards);
    tcase_add_test(tests, a_report_gives_both_lines_the_roles_the_buffer_and_the_missing_step);
    return "simulator: memory hazards";
}
