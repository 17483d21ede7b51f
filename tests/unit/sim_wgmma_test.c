/* Hazards around wgmma: its accumulators, its operands and its descriptors. */
#include "sim_scene.h"

static uint64_t describe(uint32_t tile) {
    return UINT64_C(0x4000004000010000) | (tile & 0x3ffff) >> 4;
}

static void multiply(float *acc, uint64_t descriptor) {
    EVT_SIM_WGMMA(16, EVT_BF16, 0, 0, acc, descriptor, descriptor, 1);
}

static void await_tile(const Scene *s) {
    set_up_barriers(s, 1, 4);
    if (s->thread == 0) load_tile(s);
    mbar_wait(s->full, 0);
}

static void accumulate(const Scene *s) {
    float acc[12];
    await_tile(s);
    for (int round = 0; round < 2; round++) {
        for (int j = 0; j < 12; j++) acc[j] = j == 1 ? round : 0;
        if (s->mistake != 7) EVT_PIN(acc);
        if (s->mistake != 1 || round == 0) wgmma_fence();
        if (s->mistake == 8) acc[2] = 1;
        multiply(acc, describe(s->tile));
        multiply(acc + (s->mistake == 2 ? 4 : 0), describe(s->tile));
        if (s->mistake == 3) acc[7] = 1;
        if (s->mistake != 4) wgmma_commit();
        ck_assert(EVT_ACC(acc[8]) == 0); /* not the wgmma's */
        wgmma_wait(s->mistake == 5);
        if (s->mistake != 6) EVT_PIN(acc);
        ck_assert(EVT_ACC(acc[0]) == 0 || s->mistake);
    }
}

static void start_from_nothing(const Scene *s) {
    float acc[8];
    await_tile(s);
    for (int j = 0; j < 8; j++) acc[j] = evt_float_from_bits(0x7fdead11); /* as a stack starts */
    EVT_PIN(acc);
    wgmma_fence();
    EVT_SIM_WGMMA(16, EVT_BF16, 0, 0, acc, describe(s->tile), describe(s->tile), s->mistake);
    wgmma_commit();
    wgmma_wait(0);
}

static void finish_product(uint64_t descriptor, int pending) {
    float acc[8] = {0};
    EVT_PIN(acc);
    wgmma_fence();
    multiply(acc, descriptor);
    wgmma_commit();
    wgmma_wait(pending);
}

static void refill_an_operand(const Scene *s) {
    await_tile(s);
    finish_product(describe(s->tile), s->mistake == 1);
    if (s->lane == 0) mbar_arrive(s->empty);
    if (s->mistake == 2)
        sync_cluster(); /* relaxed */
    else
        mbar_wait(s->empty, 0);
    if (s->thread == 0) load_tile(s);
    mbar_wait(s->full, 1);
}

static void write_an_operand(const Scene *s) {
    if (s->warp == 0) fill_tile(s);
    if (s->mistake != 1) fence_proxy_async_cta();
    sync_block();
    if (s->warp != 2 || s->mistake != 2) finish_product(describe(s->tile), s->mistake == 3);
    if (s->warp == 1 && s->mistake == 4) wgmma_wait(0);
}

static void descriptors(const Scene *s) {
    const uint32_t tiles[] = {s->tile + 96, s->tile + 128, s->tile + BARRIERS + 1024, 0,
                              s->tile + s->lane % 2 * 32};
    await_tile(s);
    finish_product(describe(tiles[s->mistake]), 0);
}

/* One array takes each partial sum in turn, and they are added up in another. */
static void promote(const Scene *s) {
    int partial[2][4], totals[2][4] = {{0}};
    const uint64_t tile = describe(s->tile);
    await_tile(s);
    for (int round = 0; round < 3; round++) {
        if (s->mistake != 1 || round == 0) wgmma_fence();
        for (int i = 0; i < 4; i++)
            EVT_SIM_WGMMA_MIXED(8, EVT_I8, EVT_U8, partial[i % 2], tile, tile, i / 2);
        wgmma_commit();
        wgmma_wait(0);
        EVT_PIN(totals);
        EVT_PIN(partial[0]);
        if (s->mistake != 2) EVT_PIN(partial[1]);
        for (int j = 0; j < 8; j++) totals[j / 4][j % 4] += EVT_ACC(partial[j / 4][j % 4]);
    }
    _Static_assert(_Generic(EVT_ACC(partial[0][0]), int : 1, default : 0), "it keeps its type");
}

static void reload_metadata(const Scene *s) {
    float acc[4];
    static const uint32_t odd_ones[] = {0xeeeeeeee, 0xeeeeeeee, 0xeeeeeeee, 0x44440444, 0xa4444444};
    uint32_t metadata[2];
    const uint64_t tile = describe(s->tile);
    await_tile(s);
    for (int step = 0; step < 3; step++) {
        const int slot = s->mistake == 1 ? 0 : step % 2;
        metadata[slot] = step == 1 && s->lane == 9 ? odd_ones[s->mistake] : 0x44444444;
        if (s->mistake != 2 || step != 1) EVT_PIN(metadata);
        wgmma_fence();
        EVT_SIM_WGMMA_SPARSE(8, EVT_E4M3, EVT_E4M3, acc, tile, tile, metadata[slot], step);
        wgmma_commit();
        wgmma_wait(1);
    }
    wgmma_wait(0);
}

/* Only the last step goes wrong, when another wgmma holds the accumulators already. */
static void reload_fragments(const Scene *s) {
    float acc[4] = {0};
    uint32_t a[2][4] = {{0}};
    await_tile(s);
    EVT_PIN(acc);
    for (int step = 0; step < 3; step++) {
        const int mistake = step == 2 ? s->mistake : 0;
        if (mistake != 1) wgmma_wait(1);
        if (s->lane == 9) a[step % 2][3] = 1 + step;
        if (mistake != 2) EVT_PIN(a[step % 2]);
        if (mistake != 3) wgmma_fence();
        EVT_SIM_WGMMA_REGISTERS(8, EVT_BF16, 0, acc, a[step % 2], describe(s->tile));
        if (mistake == 4) a[step % 2][0] = 7;
        wgmma_commit();
    }
    wgmma_wait(0);
}

static void forms(const Scene *s) {
    static const evt_sim_wgmma_form cases[] = {{48, EVT_I8, EVT_U8},
                                               {40, EVT_I8, EVT_U8},
                                               {8, EVT_E4M3, EVT_E4M3, false, true},
                                               {8, EVT_E4M3, EVT_I8},
                                               {8, EVT_F32, EVT_F32}};
    int acc[24];
    await_tile(s);
    wgmma_fence();
    evt_sim_wgmma(cases[s->mistake], acc, describe(s->tile), describe(s->tile), NULL, false, 0);
    wgmma_commit();
    wgmma_wait(0);
}

static const Hazard hazards[] = {
    {accumulate, 4, 1, 1, {"no wgmma_fence", "EVT_ACC reads an accumulator"}},
    {accumulate, 4, 1, 2, {"in flight", "in another shape"}},
    {accumulate, 4, 1, 3, {"in flight", "assigned to"}},
    {accumulate, 4, 1, 4, {"in flight", "Missing: a wgmma_commit() and a wgmma_wait()"}},
    {accumulate, 4, 1, 5, {"in flight", "Missing: a wgmma_wait()"}},
    {accumulate, 4, 1, 6, {"above its wait", "Missing: an EVT_PIN()"}},
    {accumulate, 4, 1, 7, {"set after", "EVT_PIN()"}},
    {accumulate, 4, 1, 8, {"set after", "wgmma_fence()"}},
    {start_from_nothing, 4, 1, 1, {"uninitialised accumulator"}},
    {refill_an_operand, 4, 1, 1, {"wgmma reads", "tma_load writes", "Missing: a wgmma_wait()"}},
    {refill_an_operand,
     4,
     1,
     2,
     {"a write may overtake a read", "mbar_arrive() and the mbar_wait"}},
    {write_an_operand, 4, 1, 1, {"no proxy fence", "wgmma reads"}},
    {write_an_operand, 4, 1, 2, {"warps of a warpgroup have diverged", "warp 2 only 0"}},
    {write_an_operand, 4, 1, 3, {"exits while a wgmma is in flight"}},
    {write_an_operand, 4, 1, 4, {"wgmma_wait needs all four", "issued 2 and warp 0 only 1"}},
    {descriptors, 4, 1, 1, {"misaligned", "repeats every 1024 bytes"}},
    {descriptors, 4, 1, 2, {"out of bounds"}},
    {descriptors, 4, 1, 3, {"out of bounds", "offset -1024"}},
    {descriptors, 4, 1, 4, {"all lanes must agree"}},
    {promote, 4, 1, 1, {"no wgmma_fence", "EVT_ACC reads an accumulator"}},
    {promote, 4, 1, 2, {"above its wait", "Missing: an EVT_PIN()"}},
    {reload_metadata, 4, 1, 1, {"metadata is changed", "lane 9", "Missing: a wgmma_wait()"}},
    {reload_metadata, 4, 1, 2, {"metadata may be set after", "Missing: an EVT_PIN()"}},
    {reload_metadata, 4, 1, 3, {"metadata is undefined", "bits 12 to 15", "place 0"}},
    {reload_metadata, 4, 1, 4, {"metadata is undefined", "bits 28 to 31", "place 2"}},
    {reload_fragments, 4, 1, 1, {"fragment of A is changed", "lane 9", "Missing: a wgmma_wait()"}},
    {reload_fragments, 4, 1, 2, {"fragment of A may be set after", "Missing: an EVT_PIN()"}},
    {reload_fragments, 4, 1, 3, {"no wgmma_fence between setting a fragment of A", "lane 9"}},
    {reload_fragments, 4, 1, 4, {"fragment of A is changed"}},
    {forms, 4, 1, 1, {"N = 40", "a multiple of 16"}},
    {forms, 4, 1, 2, {"can only transpose 16-bit operands"}},
    {forms, 4, 1, 3, {"cannot multiply e4m3 by i8"}},
    {forms, 4, 1, 4, {"cannot multiply f32 by f32"}},
};

START_TEST(a_mistake_is_reported_and_its_twin_is_not) {
    check_hazard(&hazards[_i]);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mistake_is_reported_and_its_twin_is_not, 0,
                        sizeof hazards / sizeof *hazards);
    return "simulator: wgmma hazards";
}
