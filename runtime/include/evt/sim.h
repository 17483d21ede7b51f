/* The vocabulary of generated kernels, for a C compiler: the names of gpu.h and every primitive,
 * as calls into the simulator. They are macros so that a report can give the caller's line.
 * docs/simulator.md says what is modelled. */
#ifndef EVT_SIM_H
#define EVT_SIM_H

#include "launch.h"
#include "sim_math.h"

/* ---- Kernels and threads ---- */

#define EVT_DEVICE static inline __attribute__((unused))
#define EVT_HOST_DEVICE EVT_DEVICE
#define EVT_UNROLL
#define EVT_NO_UNROLL
#define EVT_UNROLL_8
#define EVT_WITH_WIDTH(result, cols, least, most, call) \
    do {                                                \
        const uint32_t evt_width = (cols);              \
        (result) = call;                                \
    } while (0)
#define EVT_REQUIRE_SM_90A() ((void)0)
#define EVT_REQUIRE_SM(least) ((void)0)

/* Tensor maps are aligned to 64 bytes, and gcc prints a note, which no pragma silences, about any
 * such struct passed on the stack. This convention passes it by reference. */
#if defined(__x86_64__) && !defined(__clang__)
#define EVT_SIM_CALL __attribute__((ms_abi))
#else
#define EVT_SIM_CALL
#endif

/* The names of the kernel functions that this thread has run, in order and each once, up to a NULL.
 * A kernel gives its own as it starts. */
EVT_API const char *const *evt_sim_kernels_run(void);

/* How many launches this thread has made. */
EVT_API int evt_sim_launches(void);
EVT_API void evt_sim_note_kernel(const char *name);

/* The launches that this thread makes between these two calls are drawn as a timeline, in JSON for
 * Perfetto. The caller frees that. They give false and NULL if memory runs out. */
EVT_API bool evt_sim_start_trace(void);
EVT_API char *evt_sim_take_trace(void);

/* Likewise for shared memory's bank conflicts: a table by line and by buffer, whose last line is
 * the verdict. The caller frees it. It is NULL if no count was started, or memory runs out. */
EVT_API void evt_sim_start_bank_count(void);
EVT_API char *evt_sim_take_bank_count(void);

/* This thread's launches end with EVT_STOPPED, and their outputs partly written, once any thread or
 * signal handler has set `*flag`. NULL turns that off. */
EVT_API void evt_sim_stop_when(const volatile bool *flag);

/* The stacks of a launch's threads are kept for the next, by each copy of the simulator for itself.
 * A program that loads many copies, one in each library, makes one pool and gives it to them all,
 * each before its first launch. A pool is never freed, and is NULL if memory runs out. */
typedef struct evt_sim_stack_pool evt_sim_stack_pool;
EVT_API evt_sim_stack_pool *evt_sim_new_stack_pool(void);
EVT_API void evt_sim_use_stack_pool(evt_sim_stack_pool *shared);

/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be put in parentheses */
#define EVT_KERNEL(name, threads, type, params)        \
    static EVT_SIM_CALL void name(type params);        \
    static void name##_entry(const void *evt_params) { \
        evt_sim_note_kernel(#name);                    \
        name(*(const type *)evt_params);               \
    }                                                  \
    static EVT_SIM_CALL void name(const type params)
/* NOLINTEND(bugprone-macro-parentheses) */
#define EVT_KERNEL_RESIDENT(name, threads, blocks_per_sm, type, params) \
    EVT_KERNEL(name, threads, type, params)
#define EVT_ENTRY(name) ((void (*)(void))name##_entry)

typedef struct {
    unsigned x;
} evt_sim_index;

EVT_API evt_sim_index evt_sim_thread_index(void);
EVT_API evt_sim_index evt_sim_block_index(void);
EVT_API evt_sim_index evt_sim_grid_size(void);
#define threadIdx evt_sim_thread_index()
#define blockIdx evt_sim_block_index()
#define gridDim evt_sim_grid_size()

/* ---- Ordinary memory accesses. Each call checks one, and says where its bytes are. ---- */

EVT_API uint32_t evt_shared_base(void);
EVT_API const void *evt_sim_load(const void *pointer, size_t bytes, int line);
EVT_API void *evt_sim_store(void *pointer, size_t bytes, int line);
EVT_API const void *evt_sim_load_shared(uint32_t address, size_t bytes, int line);
EVT_API void *evt_sim_store_shared(uint32_t address, size_t bytes, int line);

#define EVT_LOAD(pointer) \
    (*(const __typeof__(*(pointer)) *)evt_sim_load(pointer, sizeof *(pointer), __LINE__))
#define EVT_LOAD_IF(wanted, target, pointer) \
    ((wanted) ? (void)((target) = EVT_LOAD(pointer)) : (void)0)
#define EVT_KEEP(pointer) ((void)0)
#define EVT_STORE(pointer, value) \
    (*(__typeof__(*(pointer)) *)evt_sim_store(pointer, sizeof *(pointer), __LINE__) = (value))
#define EVT_TO_LOAD(pointer, bytes) evt_sim_load(pointer, bytes, __LINE__)
#define EVT_TO_STORE(pointer, bytes) evt_sim_store(pointer, bytes, __LINE__)
#define EVT_LOAD_SHARED(type, address) \
    (*(const type *)evt_sim_load_shared(address, sizeof(type), __LINE__))
#define EVT_STORE_SHARED(type, address, value) \
    (*(type *)evt_sim_store_shared(address, sizeof(type), __LINE__) = (value))

EVT_API uint32_t evt_sim_take_ticket(uint32_t *counter, int line);
EVT_API uint32_t evt_sim_settle_tickets(uint32_t *counter, uint32_t clusters, int line);
EVT_API void evt_sim_post_mark(void *place, uint64_t mark, int line);
EVT_API void evt_sim_await_mark(void *place, uint64_t mark, int line);

#define post_mark(place, mark) evt_sim_post_mark(place, mark, __LINE__)
#define await_mark(place, mark) evt_sim_await_mark(place, mark, __LINE__)
#define take_ticket(counter) evt_sim_take_ticket(counter, __LINE__)
#define settle_tickets(counter, clusters) evt_sim_settle_tickets(counter, clusters, __LINE__)

EVT_API void evt_sim_excuse_unwritten(uint32_t address, uint32_t bytes, int line);

#define EVT_MAY_STAY_UNWRITTEN(address, bytes) evt_sim_excuse_unwritten(address, bytes, __LINE__)

EVT_API void evt_sim_ldmatrix(uint32_t *registers, uint32_t address, bool transposed, int line);
EVT_API void evt_sim_stmatrix(uint32_t address, const uint32_t *registers, bool transposed,
                              int line);

#define ldmatrix_x4(registers, address) evt_sim_ldmatrix(registers, address, false, __LINE__)
#define ldmatrix_x4_trans(registers, address) evt_sim_ldmatrix(registers, address, true, __LINE__)
#define stmatrix_x4(address, registers) evt_sim_stmatrix(address, registers, false, __LINE__)
#define stmatrix_x4_trans(address, registers) evt_sim_stmatrix(address, registers, true, __LINE__)

/* ---- Asynchronous copies by threads ---- */

EVT_API void evt_sim_cp_async(int size, uint32_t to, const void *from, uint32_t bytes, int line);
EVT_API void evt_sim_cp_async_commit(int line);
EVT_API void evt_sim_cp_async_wait(int pending, int line);

#define cp_async_4(to, from, bytes) evt_sim_cp_async(4, to, from, bytes, __LINE__)
#define cp_async_8(to, from, bytes) evt_sim_cp_async(8, to, from, bytes, __LINE__)
#define cp_async_16(to, from, bytes) evt_sim_cp_async(16, to, from, bytes, __LINE__)
#define cp_async_commit() evt_sim_cp_async_commit(__LINE__)
#define cp_async_wait(pending) evt_sim_cp_async_wait(pending, __LINE__)

/* ---- Warps, blocks and clusters ---- */

EVT_API uint32_t evt_sim_shuffle(uint32_t value, int lane, int line);
EVT_API uint32_t evt_sim_shuffle_xor(uint32_t value, uint32_t lane_mask, int line);
EVT_API bool evt_sim_elect_one(int line);
EVT_API void evt_sim_sync_warp(int line);
EVT_API void evt_sim_sync_block(int line);
EVT_API void evt_sim_sync_threads(int id, int count, int line);
EVT_API bool evt_sim_in_any_thread(int id, int count, bool holds, int line);
EVT_API void evt_sim_sync_cluster(int line);
EVT_API uint32_t evt_sim_cluster_index(int line);
EVT_API uint32_t evt_sim_cluster_count(int line);
EVT_API uint32_t evt_sim_cluster_rank(int line);
EVT_API void evt_sim_store_remote(uint32_t to, const uint32_t words[4], uint32_t barrier, int rank,
                                  int line);
EVT_API void evt_sim_registers_release(int count, int line);
EVT_API void evt_sim_registers_acquire(int count, int line);

#define shuffle(value, lane) evt_sim_shuffle(value, lane, __LINE__)
#define shuffle_xor(value, lane_mask) evt_sim_shuffle_xor(value, lane_mask, __LINE__)
#define elect_one() evt_sim_elect_one(__LINE__)
#define sync_warp() evt_sim_sync_warp(__LINE__)
#define sync_block() evt_sim_sync_block(__LINE__)
#define sync_threads(id, count) evt_sim_sync_threads(id, count, __LINE__)
#define in_any_thread(id, count, holds) evt_sim_in_any_thread(id, count, holds, __LINE__)
#define read_cluster_index() evt_sim_cluster_index(__LINE__)
#define read_cluster_count() evt_sim_cluster_count(__LINE__)
#define read_cluster_rank() evt_sim_cluster_rank(__LINE__)
#define sync_cluster() evt_sim_sync_cluster(__LINE__)
#define store_remote(to, words, barrier, rank) \
    evt_sim_store_remote(to, words, barrier, rank, __LINE__)
#define registers_release(count) evt_sim_registers_release(count, __LINE__)
#define registers_acquire(count) evt_sim_registers_acquire(count, __LINE__)

EVT_API void evt_sim_wait_for_earlier_kernels(int line);

#define wait_for_earlier_kernels() evt_sim_wait_for_earlier_kernels(__LINE__)
#define admit_next_kernel() ((void)0) /* that one is always checked as if it had started early */

/* ---- mbarriers ---- */

EVT_API void evt_sim_mbar_init(uint32_t barrier, int count, int line);
EVT_API void evt_sim_fence_mbarrier_init(int line);
EVT_API void evt_sim_mbar_arrive(uint32_t barrier, int line);
EVT_API void evt_sim_mbar_arrive_remote(uint32_t barrier, int rank, int line);
EVT_API void evt_sim_mbar_expect(uint32_t barrier, int bytes, int line);
EVT_API void evt_sim_mbar_wait(uint32_t barrier, int parity, int line);

#define mbar_init(barrier, count) evt_sim_mbar_init(barrier, count, __LINE__)
#define fence_mbarrier_init() evt_sim_fence_mbarrier_init(__LINE__)
#define mbar_arrive(barrier) evt_sim_mbar_arrive(barrier, __LINE__)
#define mbar_arrive_remote(barrier, rank) evt_sim_mbar_arrive_remote(barrier, rank, __LINE__)
#define mbar_expect(barrier, bytes) evt_sim_mbar_expect(barrier, bytes, __LINE__)
#define mbar_wait(barrier, parity) evt_sim_mbar_wait(barrier, parity, __LINE__)

/* ---- TMA loads and stores ---- */

/* A box's first element in its tensor, the contiguous dimension first. */
typedef struct {
    int rank;
    int32_t at[5];
} evt_sim_corner;

#define EVT_SIM_2D(inner, outer) ((evt_sim_corner){2, {(int32_t)(inner), (int32_t)(outer)}})
#define EVT_SIM_3D(c0, c1, c2) ((evt_sim_corner){3, {(int32_t)(c0), (int32_t)(c1), (int32_t)(c2)}})
#define EVT_SIM_4D(c0, c1, c2, c3) \
    ((evt_sim_corner){4, {(int32_t)(c0), (int32_t)(c1), (int32_t)(c2), (int32_t)(c3)}})
#define EVT_SIM_5D(c0, c1, c2, c3, c4) \
    ((evt_sim_corner){                 \
        5, {(int32_t)(c0), (int32_t)(c1), (int32_t)(c2), (int32_t)(c3), (int32_t)(c4)}})

EVT_API void evt_sim_prefetch_map(const evt_tensor_map *map, int line);
EVT_API void evt_sim_tma_load(uint32_t to, const evt_tensor_map *map, evt_sim_corner corner,
                              uint32_t barrier, int line);
EVT_API void evt_sim_tma_multicast(uint32_t to, const evt_tensor_map *map, evt_sim_corner corner,
                                   uint32_t barrier, uint16_t blocks, int line);
EVT_API void evt_sim_tma_store(const evt_tensor_map *map, evt_sim_corner corner, uint32_t from,
                               int line);
EVT_API void evt_sim_tma_store_commit(int line);
EVT_API void evt_sim_tma_store_wait(int pending, int line);
EVT_API void evt_sim_fence_proxy(bool whole_cluster, int line);

#define prefetch_map(map) evt_sim_prefetch_map(map, __LINE__)
#define tma_load_2d(to, map, inner, outer, barrier) \
    evt_sim_tma_load(to, map, EVT_SIM_2D(inner, outer), barrier, __LINE__)
#define tma_multicast_2d(to, map, inner, outer, barrier, blocks) \
    evt_sim_tma_multicast(to, map, EVT_SIM_2D(inner, outer), barrier, blocks, __LINE__)
#define tma_store_2d(map, inner, outer, from) \
    evt_sim_tma_store(map, EVT_SIM_2D(inner, outer), from, __LINE__)
#define tma_load_3d(to, map, c0, c1, c2, barrier) \
    evt_sim_tma_load(to, map, EVT_SIM_3D(c0, c1, c2), barrier, __LINE__)
#define tma_multicast_3d(to, map, c0, c1, c2, barrier, blocks) \
    evt_sim_tma_multicast(to, map, EVT_SIM_3D(c0, c1, c2), barrier, blocks, __LINE__)
#define tma_store_3d(map, c0, c1, c2, from) \
    evt_sim_tma_store(map, EVT_SIM_3D(c0, c1, c2), from, __LINE__)
#define tma_load_4d(to, map, c0, c1, c2, c3, barrier) \
    evt_sim_tma_load(to, map, EVT_SIM_4D(c0, c1, c2, c3), barrier, __LINE__)
#define tma_multicast_4d(to, map, c0, c1, c2, c3, barrier, blocks) \
    evt_sim_tma_multicast(to, map, EVT_SIM_4D(c0, c1, c2, c3), barrier, blocks, __LINE__)
#define tma_store_4d(map, c0, c1, c2, c3, from) \
    evt_sim_tma_store(map, EVT_SIM_4D(c0, c1, c2, c3), from, __LINE__)
#define tma_load_5d(to, map, c0, c1, c2, c3, c4, barrier) \
    evt_sim_tma_load(to, map, EVT_SIM_5D(c0, c1, c2, c3, c4), barrier, __LINE__)
#define tma_multicast_5d(to, map, c0, c1, c2, c3, c4, barrier, blocks) \
    evt_sim_tma_multicast(to, map, EVT_SIM_5D(c0, c1, c2, c3, c4), barrier, blocks, __LINE__)
#define tma_store_5d(map, c0, c1, c2, c3, c4, from) \
    evt_sim_tma_store(map, EVT_SIM_5D(c0, c1, c2, c3, c4), from, __LINE__)
#define tma_store_commit() evt_sim_tma_store_commit(__LINE__)
#define tma_store_wait(pending) evt_sim_tma_store_wait(pending, __LINE__)
#define fence_proxy_async_cta() evt_sim_fence_proxy(false, __LINE__)
#define fence_proxy_async_cluster() evt_sim_fence_proxy(true, __LINE__)
#define fence_proxy_async() evt_sim_fence_proxy(true, __LINE__)

/* ---- Tensor cores ---- */

/* The accumulators are four floats, or ints for integer operands. */
EVT_API void evt_sim_mma(evt_dtype a_type, evt_dtype b_type, void *sums, const uint32_t *a,
                         const uint32_t *b, int line);

#define EVT_SIM_MMA(a_type, b_type, d, a, b) evt_sim_mma(a_type, b_type, d, a, b, __LINE__)

typedef struct {
    int n;
    evt_dtype a, b;
    bool transpose_a, transpose_b, a_in_registers;
} evt_sim_wgmma_form;

/* The accumulators are as for mma. `held` is A, as for mma, if that is in registers, and else the
 * metadata of a sparse A, or NULL. */
EVT_API void evt_sim_wgmma(evt_sim_wgmma_form form, void *accumulators, uint64_t a, uint64_t b,
                           const uint32_t *held, bool accumulate, int line);
EVT_API void evt_sim_wgmma_fence(int line);
EVT_API void evt_sim_wgmma_commit(int line);
EVT_API void evt_sim_wgmma_wait(int pending, int line);
EVT_API const void *evt_sim_read_accumulator(const void *accumulator, int line);
EVT_API void evt_sim_pin(const void *accumulators, size_t bytes, int line);

/* `metadata` is a variable, which must keep its value, as must an `a` in registers. */
#define EVT_SIM_WGMMA(n, dtype, transpose_a, transpose_b, d, a, b, keep)                          \
    evt_sim_wgmma((evt_sim_wgmma_form){n, dtype, dtype, transpose_a, transpose_b}, d, a, b, NULL, \
                  keep, __LINE__)
#define EVT_SIM_WGMMA_MIXED(n, a_type, b_type, d, a, b, keep)                                 \
    evt_sim_wgmma((evt_sim_wgmma_form){n, a_type, b_type, false, false}, d, a, b, NULL, keep, \
                  __LINE__)
#define EVT_SIM_WGMMA_SPARSE(n, a_type, b_type, d, a, b, metadata, keep)                       \
    evt_sim_wgmma((evt_sim_wgmma_form){n, a_type, b_type, false, false}, d, a, b, &(metadata), \
                  keep, __LINE__)
#define EVT_SIM_WGMMA_REGISTERS(n, dtype, transpose_b, d, a, b)                                   \
    evt_sim_wgmma((evt_sim_wgmma_form){n, dtype, dtype, false, transpose_b, true}, d, 0, b, a, 1, \
                  __LINE__)
#define wgmma_fence() evt_sim_wgmma_fence(__LINE__)
#define wgmma_commit() evt_sim_wgmma_commit(__LINE__)
#define wgmma_wait(pending) evt_sim_wgmma_wait(pending, __LINE__)
#define EVT_ACC(accumulator) \
    (*(const __typeof__(accumulator) *)evt_sim_read_accumulator(&(accumulator), __LINE__))
#define EVT_PIN(accumulators) evt_sim_pin(accumulators, sizeof(accumulators), __LINE__)
#define EVT_PIN_PART(accumulators, ...) EVT_PIN(accumulators)

#endif
