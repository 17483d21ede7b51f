/* A whole hand-written GEMM on the simulator: ring, multicast, wgmma, stmatrix and TMA stores.
 * The operands are small integers, so every result is exact. */
#include "evt_device.h"
#include "evt_kernel.h"
#include "suite.h"

#include <pthread.h>
#include <stdlib.h>

enum { TILE = 128, TILE_K = 64, STAGES = 3, CONSUMER_WARPS = 8, THREADS = 384 };
enum {
    TILE_BYTES = TILE * TILE_K * 2,
    PIECE_BYTES = 16 * 128,
    STAGING = STAGES * 2 * TILE_BYTES,
    FULL = STAGING + CONSUMER_WARPS * PIECE_BYTES,
    EMPTY = FULL + 8 * STAGES,
    SHARED_BYTES = EMPTY + 8 * STAGES,
};

typedef struct {
    int m, n, k;
    int cluster; /* blocks along M, which share w */
    evt_dtype dtype;
    evt_layout layout; /* of both operands */
    int swizzle;
    const char *seed;
} Case;

typedef struct {
    evt_tensor_map x, w, y;
    Case c;
    int tiles_n, items, k_blocks;
} Params;

/* A box holds `rows` rows of a tile and `depth` of its steps along K. */
static int box_depth(const Case *c) {
    return c->layout == EVT_COL_MAJOR ? TILE_K : c->swizzle / 2;
}

static int box_rows(const Case *c) {
    return c->layout == EVT_COL_MAJOR ? c->swizzle / 2 : 64;
}

static uint32_t box_offset(const Case *c, int row, int k) {
    return c->layout == EVT_COL_MAJOR
               ? row * TILE_K * 2 + k * c->swizzle
               : (k - k % box_depth(c)) * TILE * 2 + row * c->swizzle + k % box_depth(c) * 2;
}

static uint64_t descriptor(const Case *c, uint32_t tile, int row, int k) {
    const uint64_t mode = c->swizzle == 128 ? 1 : c->swizzle == 64 ? 2 : 3;
    const uint64_t start = (tile + box_offset(c, row, k)) & 0x3ffff;
    const uint64_t leading = TILE_K * c->swizzle, stride = 8 * c->swizzle;
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
}

/* Loads rows [from, to) of a tile whose first element is (row, k). */
static void load_rows(const Case *c, const evt_tensor_map *map, uint32_t tile, int row, int k,
                      int from, int to, uint32_t full, int blocks) {
    const bool turned = c->layout == EVT_COL_MAJOR;
    for (int r = from; r < to; r += box_rows(c))
        for (int d = 0; d < TILE_K; d += box_depth(c))
            tma_multicast_2d(tile + box_offset(c, r, d), map, turned ? row + r : k + d,
                             turned ? k + d : row + r, full, blocks);
}

static void produce(const Params *p, uint32_t smem, int rank) {
    const int cluster = p->c.cluster, share = TILE / cluster;
    int step = 0;
    for (int t = blockIdx.x / cluster; t < p->items; t += gridDim.x / cluster) {
        const int row = (t / p->tiles_n * cluster + rank) * TILE, column = t % p->tiles_n * TILE;
        for (int k = 0; k < p->k_blocks * TILE_K; k += TILE_K, step++) {
            const uint32_t stage = smem + step % STAGES * 2 * TILE_BYTES;
            const uint32_t full = smem + FULL + step % STAGES * 8;
            mbar_wait(smem + EMPTY + step % STAGES * 8, !(step / STAGES % 2));
            mbar_expect(full, 2 * TILE_BYTES);
            load_rows(&p->c, &p->x, stage, row, k, 0, TILE, full, 1 << rank);
            load_rows(&p->c, &p->w, stage + TILE_BYTES, column, k, rank * share, (rank + 1) * share,
                      full, (1 << cluster) - 1);
        }
    }
    for (int i = 0; i < STAGES; i++, step++)
        mbar_wait(smem + EMPTY + step % STAGES * 8, !(step / STAGES % 2));
}

static void release(const Params *p, uint32_t smem, int step, int lane) {
    if (lane < p->c.cluster) mbar_arrive_remote(smem + EMPTY + step % STAGES * 8, lane);
}

static void multiply(const Params *p, uint32_t smem, int step, int warp, int lane, float *acc) {
    const bool turned = p->c.layout == EVT_COL_MAJOR;
    for (int i = 0; i < p->k_blocks; i++, step++) {
        const uint32_t stage = smem + step % STAGES * 2 * TILE_BYTES;
        mbar_wait(smem + FULL + step % STAGES * 8, step / STAGES % 2);
        wgmma_fence();
        for (int k = 0; k < TILE_K; k += 16)
            EVT_SIM_WGMMA(TILE, p->c.dtype, turned, turned, acc,
                          descriptor(&p->c, stage, warp / 4 * 64, k),
                          descriptor(&p->c, stage + TILE_BYTES, 0, k), true);
        wgmma_commit();
        wgmma_wait(1);
        if (i) release(p, smem, step - 1, lane);
    }
    wgmma_wait(0);
    release(p, smem, step - 1, lane);
}

static void store_piece(const Params *p, uint32_t piece, int row, int column, int lane,
                        const float *acc) {
    if (elect_one()) tma_store_wait(0);
    sync_warp();
    for (int q = 0; q < 4; q++) {
        uint32_t pairs[4];
        for (int j = 0; j < 4; j++)
            pairs[j] = pack_f16(EVT_ACC(acc[8 * q + 2 * j]), EVT_ACC(acc[8 * q + 2 * j + 1]));
        stmatrix_x4(piece + lane % 16 * 128 + ((2 * q + lane / 16) ^ lane % 8) * 16, pairs);
    }
    fence_proxy_async_cta();
    sync_warp();
    if (elect_one()) {
        tma_store_2d(&p->y, column, row, piece);
        tma_store_commit();
    }
}

static void consume(const Params *p, uint32_t smem, int rank, int warp, int lane) {
    const int cluster = p->c.cluster;
    for (int t = blockIdx.x / cluster, step = 0; t < p->items; t += gridDim.x / cluster) {
        const int row = (t / p->tiles_n * cluster + rank) * TILE, column = t % p->tiles_n * TILE;
        float acc[TILE / 2] = {0};
        EVT_PIN(acc);
        multiply(p, smem, step, warp, lane, acc);
        EVT_PIN(acc);
        step += p->k_blocks;
        for (int half = 0; half < 2; half++)
            store_piece(p, smem + STAGING + warp * PIECE_BYTES, row + 16 * warp, column + 64 * half,
                        lane, acc + 32 * half);
    }
    if (elect_one()) tma_store_wait(0);
}

EVT_KERNEL(gemm, THREADS, Params, p) {
    const uint32_t smem = evt_shared_base();
    const int warp = shuffle(threadIdx.x / 32, 0), rank = blockIdx.x % p.c.cluster;
    if (warp == 0 && elect_one()) {
        for (int s = 0; s < STAGES; s++) {
            mbar_init(smem + FULL + 8 * s, 1);
            mbar_init(smem + EMPTY + 8 * s, CONSUMER_WARPS * p.c.cluster);
        }
        fence_mbarrier_init();
    }
    sync_cluster();
    if (warp < 4) {
        registers_release(24);
        if (warp == 0 && elect_one()) produce(&p, smem, rank);
    } else {
        registers_acquire(240);
        consume(&p, smem, rank, warp - 4, threadIdx.x % 32);
    }
}

/* ---- The host's side ---- */

static int operand_value(int salt, int row, int k) {
    return (int)((uint32_t)(salt + row * 7919 + k * k * 31 + k * row) * 2654435761u >> 20) % 3 - 1;
}

static evt_tensor make_operand(const Case *c, int salt, const evt_size *rows, const evt_size *k) {
    uint16_t *data;
    ck_assert_int_eq(evt_alloc((void **)&data, 2 * rows->value * k->value), EVT_OK);
    for (int r = 0; r < rows->value; r++)
        for (int i = 0; i < k->value; i++)
            evt_dtype_encode(
                c->dtype, operand_value(salt, r, i),
                &data[c->layout == EVT_ROW_MAJOR ? r * k->value + i : i * rows->value + r]);
    return (evt_tensor){"operand", EVT_OPERAND, c->dtype, {rows, k}, c->layout, 8, data, NULL};
}

static void launch(const Case *c, const evt_tensor *x, const evt_tensor *w, const evt_tensor *y) {
    const bool turned = c->layout == EVT_COL_MAJOR;
    const int inner = turned ? box_rows(c) : box_depth(c), outer = turned ? TILE_K : box_rows(c);
    Params p = {.c = *c, .tiles_n = evt_ceil_div(c->n, TILE)};
    p.items = p.tiles_n * evt_ceil_div(c->m, TILE * c->cluster);
    p.k_blocks = evt_ceil_div(c->k, TILE_K);
    ck_assert_int_eq(evt_make_map(&p.x, x, inner, outer, c->swizzle), EVT_OK);
    ck_assert_int_eq(evt_make_map(&p.w, w, inner, outer, c->swizzle), EVT_OK);
    ck_assert_int_eq(evt_make_map(&p.y, y, 64, 16, 128), EVT_OK);
    const evt_kernel kernel = {"gemm", __FILE__, EVT_ENTRY(gemm), THREADS, c->cluster, SHARED_BYTES,
                               NULL,   NULL};
    const evt_tensor *const tensors[] = {x, w, y, NULL};
    const evt_status status = evt_launch(&kernel, &p, p.items, tensors, NULL);
    ck_assert_msg(status == EVT_OK, "%s", evt_last_error());
}

static void check_product(const Case *c) {
    const evt_size m = EVT_SIZE("M", c->m), n = EVT_SIZE("N", c->n), k = EVT_SIZE("K", c->k);
    const evt_tensor x = make_operand(c, 1, &m, &k), w = make_operand(c, 2, &n, &k);
    uint16_t *result;
    ck_assert_int_eq(evt_alloc((void **)&result, 2 * m.value * n.value), EVT_OK);
    launch(c, &x, &w,
           &(evt_tensor){"y", EVT_OUTPUT, EVT_F16, {&m, &n}, EVT_ROW_MAJOR, 8, result, NULL});
    int wrong = 0;
    for (int i = 0; i < c->m * c->n; i++) {
        int sum = 0;
        for (int j = 0; j < c->k; j++)
            sum += operand_value(1, i / c->n, j) * operand_value(2, i % c->n, j);
        wrong += evt_dtype_decode(EVT_F16, &result[i]) != sum;
    }
    ck_assert_int_eq(wrong, 0);
    evt_free((void *)x.data);
    evt_free((void *)w.data);
    evt_free(result);
}

static const Case cases[] = {
    {512, 384, 256, 2, EVT_BF16, EVT_ROW_MAJOR, 128, "0"},
    {8, 8, 8, 2, EVT_BF16, EVT_ROW_MAJOR, 128, "0"},
    {300, 264, 200, 1, EVT_F16, EVT_ROW_MAJOR, 128, "1"},
    {300, 264, 200, 2, EVT_BF16, EVT_ROW_MAJOR, 64, "2"},
    {300, 264, 200, 2, EVT_F16, EVT_ROW_MAJOR, 32, "3"},
    {296, 264, 201, 2, EVT_BF16, EVT_COL_MAJOR, 128, "4"},
    {296, 264, 201, 4, EVT_F16, EVT_COL_MAJOR, 64, "5"},
    {296, 264, 201, 8, EVT_BF16, EVT_COL_MAJOR, 32, "0"},
};

START_TEST(the_product_is_exact) {
    setenv("EVT_SIM_SEED", cases[_i].seed, 1);
    check_product(&cases[_i]);
}
END_TEST

START_TEST(the_product_is_exact_without_checking) {
    setenv("EVT_SIM_CHECK", "0", 1);
    check_product(&cases[0]);
    unsetenv("EVT_SIM_CHECK");
}
END_TEST

static void *check_on_a_thread(void *c) {
    check_product(c);
    return NULL;
}

START_TEST(host_threads_launch_at_once) {
    Case own[] = {cases[2], cases[3], cases[4], cases[5]};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, check_on_a_thread, &own[i]), 0);
    for (int i = 0; i < 4; i++) ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_product_is_exact, 0, sizeof cases / sizeof *cases);
    tcase_add_test(tests, the_product_is_exact_without_checking);
    tcase_add_test(tests, host_threads_launch_at_once);
    return "simulator: GEMM";
}
