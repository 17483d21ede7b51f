/* Tiny kernels for the simulator's tests. A scene is a correct kernel that can be told to make one
 * of its numbered mistakes; each test runs it with the mistake and without. */
#ifndef TESTS_SIM_SCENE_H
#define TESTS_SIM_SCENE_H

#include "evt_kernel.h"
#include "suite.h"

#include <stdlib.h>

/* Shared memory: two tiles and four mbarriers. x and y are one tile each, in padded rows. */
enum { ROWS = 64, COLUMNS = 64, PITCH = 72, TILE_BYTES = ROWS * COLUMNS * 2 };
enum { BARRIERS = 2 * TILE_BYTES, SHARED_BYTES = BARRIERS + 4 * 8 };

typedef struct Scene Scene;
struct Scene {
    evt_tensor_map x_map, y_map;
    evt_tensor_map ragged_map; /* y without its last column */
    void (*play)(const Scene *s);
    int mistake; /* 0 for none */
    uint16_t *x, *y;
    uint32_t tile, other_tile, full, empty;
    int thread, warp, lane, rank;
};

typedef struct {
    void (*play)(const Scene *s);
    int warps, blocks; /* a negative number of blocks: that many clusters of one */
    int mistake;
    const char *expected[3]; /* parts of the report */
    int least_sm;
} Hazard;

EVT_KERNEL(scene, 0, Scene, given) {
    Scene s = given;
    s.tile = evt_shared_base();
    s.other_tile = s.tile + TILE_BYTES;
    s.full = s.tile + BARRIERS;
    s.empty = s.full + 8;
    s.thread = (int)threadIdx.x;
    s.warp = s.thread / 32;
    s.lane = s.thread % 32;
    s.rank = (int)blockIdx.x;
    s.play(&s);
}

static inline evt_status play(const Hazard *hazard, int mistake) {
    static alignas(16) uint16_t x_data[ROWS * PITCH], y_data[ROWS * PITCH];
    static const evt_buffer buffers[] = {
        {"tiles", 0, 2, TILE_BYTES}, {"full", BARRIERS, 1, 8}, {"empty", BARRIERS + 8, 1, 8}, {0}};
    static const evt_role roles[] = {{"first", 0, 1}, {"later", 1, 31}, {0}};
    const evt_size m = EVT_SIZE("M", ROWS), n = EVT_SIZE("N", COLUMNS);
    const evt_size ragged_n = EVT_SIZE("N", COLUMNS - 1);
    const int64_t strides[] = {PITCH, 1};
    const evt_tensor x = {"x", EVT_INPUT, EVT_BF16, {&m, &n}, EVT_ROW_MAJOR, 8, x_data, strides};
    const evt_tensor y = {"y", EVT_OUTPUT, EVT_BF16, {&m, &n}, EVT_ROW_MAJOR, 8, y_data, strides};
    evt_tensor ragged = y;
    ragged.dims[1] = &ragged_n;
    Scene s = {.play = hazard->play, .mistake = mistake, .x = x_data, .y = y_data};
    EVT_TRY(evt_make_map(&s.x_map, &x, COLUMNS, ROWS, 128));
    EVT_TRY(evt_make_map(&s.y_map, &y, COLUMNS, ROWS, 128));
    EVT_TRY(evt_make_map(&s.ragged_map, &ragged, COLUMNS, ROWS, 128));
    const int cluster = hazard->blocks < 0 ? 1 : hazard->blocks;
    const evt_kernel kernel = {"scene",         "scene.cu",   EVT_ENTRY(scene), 32 * hazard->warps,
                               cluster,         SHARED_BYTES, buffers,          roles,
                               hazard->least_sm};
    const evt_tensor *const tensors[] = {&x, &y, NULL};
    return evt_launch(&kernel, &s, abs(hazard->blocks) / cluster, tensors, NULL);
}

/* The wording may depend on the schedule, but the verdict must not. */
static inline void check_hazard(const Hazard *hazard) {
    for (char seed[] = "5"; seed[0] >= '0'; seed[0]--) {
        setenv("EVT_SIM_SEED", seed, 1);
        const evt_status verdict = play(hazard, 0);
        ck_assert_msg(verdict == EVT_OK, "seed %s: %s", seed, evt_last_error());
        ck_assert_msg(play(hazard, hazard->mistake) == EVT_HAZARD, "seed %s: no report", seed);
    }
    for (int i = 0; i < 3 && hazard->expected[i]; i++)
        ck_assert_msg(strstr(evt_last_error(), hazard->expected[i]), "no '%s' in:\n%s",
                      hazard->expected[i], evt_last_error());

    setenv("EVT_SIM_CHECK", "0", 1);
    ck_assert_int_eq(play(hazard, 0), EVT_OK);
    const evt_status unchecked = play(hazard, hazard->mistake);
    ck_assert(unchecked == EVT_OK || unchecked == EVT_HAZARD);
    unsetenv("EVT_SIM_CHECK");
}

/* ---- Steps that many scenes share ---- */

static inline void set_up_barriers(const Scene *s, int full_count, int empty_count) {
    if (s->thread == 0) {
        mbar_init(s->full, full_count);
        mbar_init(s->empty, empty_count);
        fence_mbarrier_init();
    }
    sync_cluster();
}

static inline void load_tile(const Scene *s) {
    mbar_expect(s->full, TILE_BYTES);
    tma_load_2d(s->tile, &s->x_map, 0, 0, s->full);
}

/* By the lanes of one warp. */
static inline void fill_tile(const Scene *s) {
    for (int i = s->lane; i < TILE_BYTES / 8; i += 32)
        EVT_STORE_SHARED(uint64_t, s->tile + 8 * i, 0);
}

static inline uint32_t read_word(uint32_t address) {
    return EVT_LOAD_SHARED(uint32_t, address);
}

#endif
