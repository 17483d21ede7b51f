/* One small kernel for each primitive, built from this source for both the GPU and the simulator.
 * Each probe prints a line: its name, its settings, and its input and output in hexadecimal. */
#include "evt_device.h"
#include "evt_kernel.h"

#include "primitives.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define EXPANDED(primitive, ...) primitive(__VA_ARGS__) /* the simulator's are macros */

enum { WINDOW = 4096, BARRIERS = 2 * WINDOW, FILLER = 0xee };
enum { MATRIX_ROWS = 24, MATRIX_PITCH = 256, MATRIX_BYTES = MATRIX_ROWS * MATRIX_PITCH };

typedef struct {
    evt_tensor_map map;
    const uint32_t *in;
    uint32_t *out;
    int inner, outer, offset, bytes;
    int rank, rest[3]; /* of a map with more than two coordinates */
    uint64_t a, b;
    int rounds;
} Params;

/* ---- The harness ---- */

static void require(evt_status status) {
    if (status == EVT_OK) return;
    fprintf(stderr, "%s\n", evt_last_error());
    exit(EXIT_FAILURE);
}

typedef struct {
    Params params;
    evt_size in_words, out_words;
    evt_tensor in, out;
    int least_sm;
} Probe;

static evt_tensor device_words(const char *name, evt_use use, evt_size *size, const void *bytes,
                               int byte_count) {
    void *data;
    require(evt_alloc(&data, byte_count));
    require(evt_upload(data, bytes, byte_count));
    size->name = name;
    size->value = size->given = byte_count / 4;
    const evt_tensor tensor = {name, use, EVT_I32, {size}, EVT_ROW_MAJOR, 1, data, NULL};
    return tensor;
}

static uint8_t scratch[1 << 18];

static void prepare(Probe *probe, const void *input, int in_bytes, int out_bytes) {
    memset(probe, 0, sizeof *probe);
    memset(scratch, FILLER, out_bytes);
    probe->in = device_words("in", EVT_INPUT, &probe->in_words, input, in_bytes);
    probe->out = device_words("out", EVT_OUTPUT, &probe->out_words, scratch, out_bytes);
    probe->params.in = (const uint32_t *)probe->in.data;
    probe->params.out = (uint32_t *)probe->out.data;
}

static void print_and_free(const evt_tensor *tensor) {
    const int bytes = (int)tensor->dims[0]->value * 4;
    require(evt_download(scratch, tensor->data, bytes));
    printf(" | ");
    for (int i = 0; i < bytes; i++) printf("%02x", scratch[i]);
    evt_free((void *)tensor->data);
}

static void run(Probe *probe, void (*entry)(void), int threads, int blocks, int shared_bytes,
                const char *title, ...) {
    static const evt_buffer buffers[] = {{NULL, 0, 0, 0}};
    static const evt_role roles[] = {{NULL, 0, 0}};
    const evt_kernel kernel = {"probe",      __FILE__, entry, threads,        blocks,
                               shared_bytes, buffers,  roles, probe->least_sm};
    const evt_tensor *const tensors[] = {&probe->in, &probe->out, NULL};
    va_list settings;
    va_start(settings, title);
    vprintf(title, settings);
    va_end(settings);
    require(evt_launch(&kernel, &probe->params, 1, tensors, NULL));
    print_and_free(&probe->in);
    print_and_free(&probe->out);
    printf("\n");
}

static uint32_t next_random(void) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(state >> 32);
}

static const uint32_t *random_words(void) {
    static uint32_t words[MATRIX_BYTES / 4];
    for (int i = 0; i < COUNT(words); i++) words[i] = next_random();
    return words;
}

/* A probe that is wrong must not hang the GPU: it traps before the compiler's wait can spin. */
EVT_DEVICE void bounded_wait(uint32_t barrier, uint32_t parity) {
#ifndef EVT_SIMULATOR
    const long long start = clock64();
    for (int over = 0; !over;) {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
                     "  selp.b32 %0, 1, 0, p; }"
                     : "=r"(over)
                     : "r"(barrier), "r"(parity)
                     : "memory");
        if (clock64() - start > 2000000000LL) __trap();
    }
#endif
    mbar_wait(barrier, parity);
}

EVT_DEVICE void copy_in(uint32_t to, const uint32_t *from, int bytes, int threads) {
    for (int i = threadIdx.x; i < bytes / 4; i += threads)
        EVT_STORE_SHARED(uint32_t, to + 4 * i, from ? EVT_LOAD(from + i) : FILLER * 0x01010101u);
}

EVT_DEVICE void copy_out(uint32_t *to, uint32_t from, int bytes) {
    for (int i = threadIdx.x; i < bytes / 4; i += 32)
        EVT_STORE(to + i, EVT_LOAD_SHARED(uint32_t, from + 4 * i));
}

/* ---- Bulk copies: swizzles, bounds and clipping ---- */

typedef struct {
    int element, row_bytes, swizzle;
    int box_inner, box_outer, inner, outer;
    int offset; /* in shared memory */
} Box;

static const Box boxes[] = {
    {2, 208, 128, 64, 16, 8, 3, 0},   {2, 208, 64, 32, 16, 16, 0, 0},
    {2, 208, 32, 16, 20, 0, 1, 0},    {2, 208, 0, 24, 9, 8, 2, 128},
    {1, 208, 128, 128, 8, 16, 0, 0},  {4, 208, 128, 32, 8, 4, 0, 0},
    {8, 208, 64, 8, 8, 2, 0, 0},      {2, 208, 128, 64, 11, 0, 0, 384}, /* not a period's start */
    {2, 208, 64, 32, 11, 0, 0, 128},  {2, 208, 32, 16, 11, 0, 0, 128},
    {2, 208, 128, 24, 16, 0, 0, 0},   {4, 208, 64, 4, 16, 0, 0, 0}, /* narrower than the swizzle */
    {1, 208, 32, 16, 16, 0, 0, 0},    {2, 208, 128, 64, 16, 64, 16, 0}, /* over both far edges */
    {2, 208, 128, 64, 16, 512, 0, 0}, {2, 208, 128, 64, 16, 0, 99, 0},  /* wholly outside */
    {2, 202, 128, 64, 16, 64, 0, 0},  {1, 193, 64, 64, 4, 160, 0, 0},   /* ragged rows */
    {4, 4, 0, 4, 2, 0, 0, 0},         {2, 208, 128, 64, 16, -8, -3, 0}, /* loads only */
};

#define BOX_TITLE \
    " element=%d row_bytes=%d swizzle=%d width=%d height=%d inner=%d outer=%d offset=%d"
#define BOX_SETTINGS(b)                                                                     \
    (b)->element, (b)->row_bytes, (b)->swizzle, (b)->box_inner, (b)->box_outer, (b)->inner, \
        (b)->outer, (b)->offset

static void describe_box(Params *params, const Box *box, const evt_tensor *words) {
    static const evt_dtype by_width[] = {EVT_U8, EVT_F16, EVT_F32, EVT_F32, EVT_I64};
    const evt_size rows = EVT_SIZE("rows", MATRIX_ROWS);
    const evt_size columns = EVT_SIZE("columns", box->row_bytes / box->element);
    const int64_t strides[] = {MATRIX_PITCH / box->element, 1};
    const evt_tensor matrix = {words->name,       words->use,    by_width[box->element / 2],
                               {&rows, &columns}, EVT_ROW_MAJOR, 16 / box->element,
                               words->data,       strides};
    require(evt_make_map(&params->map, &matrix, box->box_inner, box->box_outer, box->swizzle));
    params->inner = box->inner;
    params->outer = box->outer;
    params->offset = box->offset;
    params->bytes = box->box_inner * box->box_outer * box->element;
}

EVT_DEVICE void set_up(uint32_t shared, int second_count) {
    copy_in(shared, NULL, WINDOW, 32);
    if (elect_one()) {
        mbar_init(shared + BARRIERS, 1);
        mbar_init(shared + BARRIERS + 8, second_count);
        fence_mbarrier_init();
    }
    fence_proxy_async_cta();
    sync_block();
}

EVT_KERNEL(load_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base();
    set_up(shared, 1);
    bounded_wait(shared + BARRIERS + 8, 1); /* parity 1 passes on a fresh mbarrier */
    if (elect_one()) {
        prefetch_map(&p.map);
        mbar_expect(shared + BARRIERS, p.bytes);
        tma_load_2d(shared + p.offset, &p.map, p.inner, p.outer, shared + BARRIERS);
    }
    bounded_wait(shared + BARRIERS, 0);
    copy_out(p.out, shared, WINDOW);
}

static void probe_load(const Box *box) {
    Probe probe;
    prepare(&probe, random_words(), MATRIX_BYTES, WINDOW);
    describe_box(&probe.params, box, &probe.in);
    run(&probe, EVT_ENTRY(load_kernel), 32, 1, BARRIERS + 16, "load" BOX_TITLE, BOX_SETTINGS(box));
}

EVT_KERNEL(store_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base();
    copy_in(shared, p.in, WINDOW, 32);
    fence_proxy_async();
    sync_warp();
    if (elect_one()) {
        tma_store_2d(&p.map, p.inner, p.outer, shared + p.offset);
        tma_store_commit();
        tma_store_wait(0);
    }
}

/* Storing a ragged row overwrites its padding. The checker would stop that; here it is the point.
 */
static void probe_store(const Box *box) {
    Probe probe;
    if (box->inner < 0) return;
    prepare(&probe, random_words(), WINDOW, MATRIX_BYTES);
    describe_box(&probe.params, box, &probe.out);
    setenv("EVT_SIM_CHECK", box->row_bytes % 16 ? "0" : "1", 1);
    run(&probe, EVT_ENTRY(store_kernel), 32, 1, WINDOW, "store" BOX_TITLE, BOX_SETTINGS(box));
    unsetenv("EVT_SIM_CHECK");
}

/* Each of four blocks fetches five rows, for itself and for the next block round. */
EVT_KERNEL(multicast_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base(), full = shared + BARRIERS, ready = full + 8;
    const uint32_t rank = blockIdx.x;
    set_up(shared, 4);
    fence_proxy_async_cluster();
    sync_cluster();
    if (threadIdx.x < 4) mbar_arrive_remote(ready, threadIdx.x);
    bounded_wait(ready, 0);
    if (elect_one()) {
        mbar_expect(full, 2 * p.bytes);
        tma_multicast_2d(shared + rank * p.bytes, &p.map, 0, 5 * rank, full,
                         (uint16_t)(1 << rank | 1 << (rank + 1) % 4));
    }
    bounded_wait(full, 0);
    copy_out(p.out + rank * (WINDOW / 4), shared, WINDOW);
    sync_cluster();
}

static void probe_multicast(void) {
    static const Box box = {2, 208, 128, 64, 5, 0, 0, 0};
    Probe probe;
    prepare(&probe, random_words(), MATRIX_BYTES, 4 * WINDOW);
    describe_box(&probe.params, &box, &probe.in);
    run(&probe, EVT_ENTRY(multicast_kernel), 32, 4, BARRIERS + 16, "multicast" BOX_TITLE,
        BOX_SETTINGS(&box));
}

/* Each lane of three blocks sends four words to the next block round, which counts their bytes. */
EVT_KERNEL(remote_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base(), landed = shared + BARRIERS;
    const uint32_t rank = read_cluster_rank();
    const uint32_t words[4] = {rank, threadIdx.x, read_cluster_index(), 7};
    if (elect_one()) {
        mbar_init(landed, 1);
        fence_mbarrier_init();
    }
    sync_cluster();
    store_remote(shared + 16 * (31 - threadIdx.x), words, landed, (rank + 1) % 3);
    if (elect_one()) mbar_expect(landed, 512);
    bounded_wait(landed, 0);
    copy_out(p.out + rank * 128, shared, 512);
}

static void probe_remote_stores(void) {
    Probe probe;
    prepare(&probe, random_words(), 16, 3 * 512);
    run(&probe, EVT_ENTRY(remote_kernel), 32, 3, BARRIERS + 16, "remote");
}

/* ---- Bulk copies with three to five coordinates ---- */

/* A box of 16 by 4 elements, in a tensor whose last `rank` dimensions are these. The box reaches
 * across the first of them, so that the map's strides are out of order. */
static const int deep_sizes[] = {2, 3, 2, 5, 24};
enum { DEEP_BYTES = 2 * 3 * 2 * 5 * 24 * 2, DEEP_BOX_BYTES = 16 * 4 * 2 };

typedef struct {
    int rank, at[5];
} Corner;

static const Corner corners[] = {
    {3, {8, 0, 3}},    {3, {0, 1, 5}},       {4, {16, 1, 1, 4}},
    {4, {0, 0, 2, 0}}, {5, {8, 0, 2, 1, 3}}, {5, {0, 0, 0, 0, 1 << 30}},
};

#define DEEP_TITLE " rank=%d c0=%d c1=%d c2=%d c3=%d c4=%d"
#define DEEP_SETTINGS(c) (c)->rank, (c)->at[0], (c)->at[1], (c)->at[2], (c)->at[3], (c)->at[4]
#define AT_3D(p) (p).inner, (p).outer, (p).rest[0]
#define AT_4D(p) AT_3D(p), (p).rest[1]
#define AT_5D(p) AT_4D(p), (p).rest[2]

static void describe_corner(Params *params, const Corner *corner, const evt_tensor *words) {
    evt_size sizes[5];
    evt_tensor tensor = {words->name,   words->use, EVT_F16,     {NULL},
                         EVT_ROW_MAJOR, 8,          words->data, NULL};
    for (int i = 0; i < corner->rank; i++) {
        const evt_size size = EVT_SIZE("deep", deep_sizes[5 - corner->rank + i]);
        sizes[i] = size;
        tensor.dims[i] = &sizes[i];
    }
    require(evt_make_map_across(&params->map, &tensor, &sizes[0], 16, 4, 0));
    params->rank = corner->rank;
    params->inner = corner->at[0];
    params->outer = corner->at[1];
    memcpy(params->rest, corner->at + 2, sizeof params->rest);
}

/* Each of two blocks loads the box, and then the first multicasts it to both. */
EVT_KERNEL(deep_load_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base(), full = shared + BARRIERS, ready = full + 8;
    const uint32_t next = shared + DEEP_BOX_BYTES;
    set_up(shared, 2);
    fence_proxy_async_cluster();
    sync_cluster();
    if (threadIdx.x < 2) mbar_arrive_remote(ready, threadIdx.x);
    bounded_wait(ready, 0);
    if (elect_one()) {
        const int multicast = blockIdx.x == 0 ? p.rank : 0;
        mbar_expect(full, 2 * DEEP_BOX_BYTES);
        if (p.rank == 3) EXPANDED(tma_load_3d, shared, &p.map, AT_3D(p), full);
        if (p.rank == 4) EXPANDED(tma_load_4d, shared, &p.map, AT_4D(p), full);
        if (p.rank == 5) EXPANDED(tma_load_5d, shared, &p.map, AT_5D(p), full);
        if (multicast == 3) EXPANDED(tma_multicast_3d, next, &p.map, AT_3D(p), full, 3);
        if (multicast == 4) EXPANDED(tma_multicast_4d, next, &p.map, AT_4D(p), full, 3);
        if (multicast == 5) EXPANDED(tma_multicast_5d, next, &p.map, AT_5D(p), full, 3);
    }
    bounded_wait(full, 0);
    copy_out(p.out + blockIdx.x * (2 * DEEP_BOX_BYTES / 4), shared, 2 * DEEP_BOX_BYTES);
    sync_cluster();
}

EVT_KERNEL(deep_store_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base();
    copy_in(shared, p.in, DEEP_BOX_BYTES, 32);
    fence_proxy_async_cta();
    sync_warp();
    if (elect_one()) {
        if (p.rank == 3) EXPANDED(tma_store_3d, &p.map, AT_3D(p), shared);
        if (p.rank == 4) EXPANDED(tma_store_4d, &p.map, AT_4D(p), shared);
        if (p.rank == 5) EXPANDED(tma_store_5d, &p.map, AT_5D(p), shared);
        tma_store_commit();
        tma_store_wait(0);
    }
}

static void probe_corner(const Corner *corner) {
    Probe probe;
    prepare(&probe, random_words(), DEEP_BYTES, 4 * DEEP_BOX_BYTES);
    describe_corner(&probe.params, corner, &probe.in);
    run(&probe, EVT_ENTRY(deep_load_kernel), 32, 2, BARRIERS + 16, "deep_load" DEEP_TITLE,
        DEEP_SETTINGS(corner));
    prepare(&probe, random_words(), DEEP_BOX_BYTES, DEEP_BYTES);
    describe_corner(&probe.params, corner, &probe.out);
    run(&probe, EVT_ENTRY(deep_store_kernel), 32, 1, WINDOW, "deep_store" DEEP_TITLE,
        DEEP_SETTINGS(corner));
}

/* ---- Fragments ---- */

EVT_KERNEL(matrix_kernel, 32, Params, p) {
    const uint32_t shared = evt_shared_base(), lane = threadIdx.x, row = lane * 13 % 32 * 16;
    uint32_t plain[4], turned[4], given[4];
    copy_in(shared, p.in, 512, 32);
    sync_warp();
    ldmatrix_x4(plain, shared + row);
    ldmatrix_x4_trans(turned, shared + row);
    EVT_UNROLL for (int i = 0; i < 4; i++) {
        EVT_STORE(p.out + 4 * lane + i, plain[i]);
        EVT_STORE(p.out + 128 + 4 * lane + i, turned[i]);
        given[i] = EVT_LOAD(p.in + 4 * lane + i);
    }
    stmatrix_x4(shared + 512 + row, given);
    stmatrix_x4_trans(shared + 1024 + row, given);
    sync_warp();
    copy_out(p.out + 256, shared + 512, 1024);
}

static void probe_matrix(void) {
    Probe probe;
    prepare(&probe, random_words(), 512, 2048);
    run(&probe, EVT_ENTRY(matrix_kernel), 32, 1, 1536, "matrix");
}

#include "tensor_cores.h"

/* ---- Copies by threads ---- */

/* Lane l reads l bytes, modulo one more than the size. With none to read it passes NULL. */
#define FETCH(size, to)                                                           \
    cp_async_##size(shared + (to) + (size)*lane,                                  \
                    lane % ((size) + 1) ? p.in + (size) / 4 * (31 - lane) : NULL, \
                    lane % ((size) + 1))

EVT_KERNEL(fetch_kernel, 32, Params, p) {
    EVT_REQUIRE_SM(80);
    const uint32_t shared = evt_shared_base(), lane = threadIdx.x;
    copy_in(shared, NULL, 1024, 32);
    sync_warp();
    FETCH(16, 0);
    cp_async_commit();
    FETCH(8, 512);
    FETCH(4, 768);
    cp_async_commit();
    cp_async_wait(1);
    EVT_STORE((evt_bytes16 *)p.out + lane, EVT_LOAD_SHARED(evt_bytes16, shared + 16 * lane));
    cp_async_wait(0);
    sync_block();
    for (uint32_t i = 64 + lane; i < 128; i += 32)
        EVT_STORE((evt_bytes8 *)p.out + i, EVT_LOAD_SHARED(evt_bytes8, shared + 8 * i));
}

static void probe_fetch(void) {
    Probe probe;
    prepare(&probe, random_words(), 512, 1024);
    probe.least_sm = 80;
    run(&probe, EVT_ENTRY(fetch_kernel), 32, 1, 1024, "cp_async");
}

/* ---- Threads ---- */

EVT_KERNEL(threads_kernel, 384, Params, p) {
    const uint32_t shared = evt_shared_base(), thread = threadIdx.x, group = thread / 128;
    uint32_t *out = p.out + 4 * (blockIdx.x * 384 + thread);
    if (group == 0)
        registers_release(24);
    else
        registers_acquire(240);
    EVT_STORE_SHARED(uint32_t, shared + 4 * thread, EVT_LOAD(p.in + thread));
    sync_threads(1 + group, 128);
    const uint32_t shuffled = shuffle(thread, 7 * thread + 3), elected = elect_one();
    EVT_STORE(out, EVT_LOAD_SHARED(uint32_t, shared + 4 * (thread ^ 127)));
    EVT_STORE(out + 1, shuffled);
    EVT_STORE(out + 2, elected);
    EVT_STORE(out + 3, shared);
}

static void probe_threads(void) {
    Probe probe;
    prepare(&probe, random_words(), 4 * 384, 2 * 384 * 16);
    run(&probe, EVT_ENTRY(threads_kernel), 384, 2, 4 * 384, "threads");
}

EVT_KERNEL(butterfly_kernel, 32, Params, p) {
    const uint32_t value = EVT_LOAD(p.in + threadIdx.x);
    for (uint32_t mask = 0; mask < 32; mask++) {
        const uint32_t taken = shuffle_xor(value, mask);
        EVT_STORE(p.out + 32 * mask + threadIdx.x, taken);
    }
}

static void probe_butterfly(void) {
    Probe probe;
    prepare(&probe, random_words(), 4 * 32, 4 * 32 * 32);
    run(&probe, EVT_ENTRY(butterfly_kernel), 32, 1, 0, "butterfly");
}

/* Each warpgroup has its own vote. */
EVT_KERNEL(vote_kernel, 256, Params, p) {
    for (uint32_t voter = 0; voter <= 256; voter++) {
        const uint32_t any = in_any_thread(1 + threadIdx.x / 128, 128, threadIdx.x == voter);
        if (threadIdx.x % 32 == voter % 32) EVT_STORE(p.out + 8 * voter + threadIdx.x / 32, any);
    }
}

static void probe_vote(void) {
    Probe probe;
    prepare(&probe, random_words(), 4, 4 * 8 * 257);
    run(&probe, EVT_ENTRY(vote_kernel), 256, 1, 0, "vote");
}

/* ---- Conversions and arithmetic. Each maps two 32-bit words to 64 bits. ---- */

EVT_DEVICE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

#define FUNCTIONS(X)                          \
    X(pack_bf16, pack_bf16(x, y))             \
    X(pack_f16, pack_f16(x, y))               \
    X(pack_e4m3, pack_e4m3(x, y))             \
    X(pack_e5m2, pack_e5m2(x, y))             \
    X(unpack_f16, bits_of(unpack_f16(top)))   \
    X(widen_e4m3, widen_e4m3(top))            \
    X(widen_e5m2, widen_e5m2(top))            \
    X(round_tf32, round_tf32(x))              \
    X(round_to_i32, round_to_i32(x))          \
    X(round_to_i64, round_to_i64(x))          \
    X(max_nan, bits_of(max_nan(x, y)))        \
    X(min_nan, bits_of(min_nan(x, y)))        \
    X(ex2_approx, bits_of(ex2_approx(x)))     \
    X(lg2_approx, bits_of(lg2_approx(x)))     \
    X(rcp_approx, bits_of(rcp_approx(x)))     \
    X(rsqrt_approx, bits_of(rsqrt_approx(x))) \
    X(sqrt_approx, bits_of(sqrt_approx(x)))   \
    X(tanh_approx, bits_of(tanh_approx(x)))   \
    X(div_approx, bits_of(div_approx(x, y)))

enum { PAIRS = 2048 };

#define FUNCTION_KERNEL(name, call)                                    \
    EVT_KERNEL(name##_kernel, 128, Params, p) {                        \
        for (int i = threadIdx.x; i < PAIRS; i += 128) {               \
            const float x = EVT_LOAD((const float *)p.in + 2 * i);     \
            const float y = EVT_LOAD((const float *)p.in + 2 * i + 1); \
            const uint16_t top = (uint16_t)(bits_of(x) >> 16);         \
            (void)y, (void)top;                                        \
            EVT_STORE((int64_t *)p.out + i, (int64_t)(call));          \
        }                                                              \
    }
FUNCTIONS(FUNCTION_KERNEL)

/* Zero, subnormals, the largest value, infinity, and NaNs with payloads high and low. */
static const uint32_t specials[] = {0,          1,          0x007fffff, 0x00800000, 0x3f800000,
                                    0x7f7fffff, 0x7f800000, 0x7f800001, 0x7fc00000, 0x7fffffff};

/* Ties, and the ends of each narrower type's range. Their neighbours are probed as well. */
static const float edges[] = {0.5f,        1.5f,        2.5f,     0x1.01p0f,  0x1.03p0f, 0x1.002p0f,
                              0x1.006p0f,  0x1.1p0f,    0x1.3p0f, 0x1.2p0f,   0x1.6p0f,  448,
                              464,         57344,       61440,    65504,      65520,     0x1p-10f,
                              0x1p-17f,    0x1p-14f,    0x1p-25f, 0x1.8p-24f, 0x1p31f,   0x1p63f,
                              0x1.ffp127f, 0x1.ffep127f};

static uint32_t signed_special(int index) {
    return specials[index / 2] | (uint32_t)index << 31;
}

static void fill_pairs(uint32_t (*pairs)[2]) {
    const int count = 2 * COUNT(specials);
    int at = 0;
    for (int i = 0; i < PAIRS; i++)
        for (int j = 0; j < 2; j++) {
            const float moderate = (float)(int32_t)next_random() * 0x1p-28f;
            memcpy(&pairs[i][j], &moderate, sizeof moderate);
        }
    for (int i = 0; i < count * count; i++, at++) {
        pairs[at][0] = signed_special(i / count);
        pairs[at][1] = signed_special(i % count);
    }
    for (int i = 0; i < 6 * COUNT(edges); i++, at++) {
        memcpy(&pairs[at][0], &edges[i / 6], sizeof(float));
        pairs[at][0] += i % 3 - 1 + ((uint32_t)i << 31);
    }
    for (uint32_t i = 0; i < 1024; i++, at++) /* every byte, as the top one */
        pairs[at][0] = i << 24 | next_random() >> 8;
}

static void probe_function(void (*entry)(void), const char *name) {
    static uint32_t pairs[PAIRS][2];
    Probe probe;
    fill_pairs(pairs);
    prepare(&probe, pairs, sizeof pairs, 8 * PAIRS);
    run(&probe, entry, 128, 1, 0, "%s", name);
}

/* ---- Functions of three words ---- */

#define WORD_FUNCTIONS(X)   \
    X(fma_bf16x2, EVT_BF16) \
    X(fma_f16x2, EVT_F16) X(masked_xor, EVT_F16) X(funnel_left, EVT_F16) X(permute_bytes, EVT_F16)

enum { TRIPLES = 2048 };

#define WORD_KERNEL(name, dtype)                                                       \
    EVT_KERNEL(name##_kernel, 128, Params, p) {                                        \
        for (int i = threadIdx.x; i < TRIPLES; i += 128) {                             \
            const uint32_t a = EVT_LOAD(p.in + 3 * i), b = EVT_LOAD(p.in + 3 * i + 1); \
            const uint32_t c = EVT_LOAD(p.in + 3 * i + 2);                             \
            EVT_STORE(p.out + i, name(a, b, c));                                       \
        }                                                                              \
    }
WORD_FUNCTIONS(WORD_KERNEL)

/* The low halves start with all triples of some edges. 1.5 times the number after 1 is a tie, which
 * the least subnormal must break. The high halves are moderate, and the rest is random bits. */
static void probe_words(void (*entry)(void), const char *name, evt_dtype dtype) {
    static uint16_t halves[TRIPLES][3][2];
    const evt_dtype_info *type = evt_dtype_describe(dtype);
    const double place = ldexp(1, -type->mantissa_bits),
                 least = place * ldexp(4, -(1 << (type->exponent_bits - 1)));
    const double values[] = {0,    -0.0, least,      -least,    1 + place, 1.5,
                             -1.5, 0.5,  type->most, -INFINITY, NAN};
    for (int i = 0; i < TRIPLES; i++) {
        int digits = i;
        for (int j = 0; j < 3; j++, digits /= COUNT(values)) {
            evt_dtype_encode(dtype, values[digits % COUNT(values)], &halves[i][j][0]);
            evt_dtype_encode(dtype, (int32_t)next_random() * 0x1p-28, &halves[i][j][1]);
        }
        for (int j = 0; j < 6 && digits; j++)
            halves[i][j / 2][j % 2] = (uint16_t)(next_random() >> 16);
    }
    Probe probe;
    prepare(&probe, halves, sizeof halves, 4 * TRIPLES);
    run(&probe, entry, 128, 1, 0, "%s", name);
}

/* ---- Maps that round to tf32, and maps of vectors ---- */

static void run_tf32_load(const char *title, const uint32_t *words, int rows, int columns) {
    Probe probe;
    prepare(&probe, words, WINDOW, WINDOW);
    const evt_size down = EVT_SIZE("rows", rows), along = EVT_SIZE("columns", columns);
    evt_tensor tensor = {"in",          EVT_INPUT, EVT_TF32,      {&along},
                         EVT_ROW_MAJOR, 4,         probe.in.data, NULL};
    if (rows > 1) {
        tensor.dims[0] = &down;
        tensor.dims[1] = &along;
    }
    require(evt_make_tf32_map(&probe.params.map, &tensor, &down, 256, 4, 0));
    probe.params.bytes = WINDOW;
    run(&probe, EVT_ENTRY(load_kernel), 32, 1, BARRIERS + 16, "%s", title);
}

/* Each kind of value has a probe to itself, so that a disagreement says which kind it is about. */
static void probe_tf32_loads(void) {
    uint32_t words[WINDOW / 4];
    for (int i = 0; i < COUNT(words); i++) words[i] = (next_random() & 0xbfffffff) | 0x10000001;
    run_tf32_load("tf32_load", words, 4, 256);
    run_tf32_load("tf32_vector", words, 1, 51);
    for (int i = 0; i < COUNT(words); i++) words[i] = (words[i] & ~0x1fffu) | 0x1000;
    run_tf32_load("tf32_ties", words, 4, 256);
    for (int i = 0; i < COUNT(words); i++) words[i] = signed_special(i % (2 * COUNT(specials)));
    run_tf32_load("tf32_specials", words, 4, 256);
}

#define PROBE_FUNCTION(name, call) probe_function(EVT_ENTRY(name##_kernel), #name);
#define PROBE_WORDS(name, dtype) probe_words(EVT_ENTRY(name##_kernel), #name, dtype);

int main(void) {
    FUNCTIONS(PROBE_FUNCTION)
    WORD_FUNCTIONS(PROBE_WORDS)
    probe_threads();
    probe_butterfly();
    probe_vote();
    probe_matrix();
    for (int i = 0; i < COUNT(boxes); i++) probe_load(&boxes[i]);
    for (int i = 0; i < COUNT(boxes); i++) probe_store(&boxes[i]);
    probe_multicast();
    probe_remote_stores();
    for (int i = 0; i < COUNT(corners); i++) probe_corner(&corners[i]);
    probe_tf32_loads();
    probe_tensor_cores();
    probe_fetch();
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
