/* Stands in for evt_kernel.h in a generated file, and makes each of its synchronising calls able to
 * go wrong on demand. A launch first runs the original, which shows what can be weakened, and then
 * each of those mutants. Every verdict becomes a line of the file that MUTATION_LOG names; mutants
 * that the file already lists as reported are not run again. */
#ifndef TESTS_MUTANTS_H
#define TESTS_MUTANTS_H

#define _DEFAULT_SOURCE 1 /* NOLINT(bugprone-reserved-identifier): for setenv */
#include "evt_kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EVT_CHANGES(X) X(dropped) X(doubled) X(more) X(fewer) X(flipped) X(misdirected)
#define EVT_CHANGE_ID(name) EVT_##name,
#define EVT_CHANGE_NAME(name) #name,
enum { EVT_CHANGES(EVT_CHANGE_ID) EVT_CHANGE_COUNT, EVT_MAX_LINES = 10000 };
static const char *const evt_change_names[] = {EVT_CHANGES(EVT_CHANGE_NAME)};

/* A mutant is a line and a change to the call there. Number 0 is the original. */
static int evt_mutant;
static const char *evt_mutable_calls[EVT_MAX_LINES * EVT_CHANGE_COUNT];

static int evt_is_mutant(const char *call, int line, int change) {
    const int number = line * EVT_CHANGE_COUNT + change;
    if (line >= EVT_MAX_LINES) abort();
    if (!evt_mutant) evt_mutable_calls[number] = call;
    return number == evt_mutant;
}

static bool evt_already_reported(FILE *log, int mutant) {
    char wanted[64], entry[512];
    const int length = snprintf(wanted, sizeof wanted, "reported %d %s ", mutant / EVT_CHANGE_COUNT,
                                evt_change_names[mutant % EVT_CHANGE_COUNT]);
    rewind(log);
    while (fgets(entry, sizeof entry, log))
        if (strncmp(entry, wanted, length) == 0) return true;
    return false;
}

static void evt_log_verdict(FILE *log, bool reported) {
    const char *report = reported ? evt_last_error() : "-";
    fseek(log, 0, SEEK_END);
    fprintf(log, "%s %d %s %s %.*s\n", reported ? "reported" : "survived",
            evt_mutant / EVT_CHANGE_COUNT, evt_change_names[evt_mutant % EVT_CHANGE_COUNT],
            evt_mutable_calls[evt_mutant], (int)strcspn(report, "\n"), report);
}

/* A verdict must hold under the fixed schedule and under a random one. */
static int evt_count_reports(const evt_kernel *kernel, const void *params, int64_t items,
                             const evt_tensor *const *tensors) {
    setenv("EVT_SIM_SEED", "1", 1);
    const int first = evt_launch(kernel, params, items, tensors, NULL) == EVT_HAZARD;
    unsetenv("EVT_SIM_SEED");
    return first + (evt_launch(kernel, params, items, tensors, NULL) == EVT_HAZARD);
}

static evt_status evt_launch_mutants(const evt_kernel *kernel, const void *params, int64_t items,
                                     const evt_tensor *const *tensors, evt_stream stream) {
    memset(evt_mutable_calls, 0, sizeof evt_mutable_calls); /* those of the call's last kernel */
    if (evt_count_reports(kernel, params, items, tensors)) return EVT_HAZARD;
    const char *path = getenv("MUTATION_LOG");
    FILE *log = path ? fopen(path, "a+") : NULL;
    if (!log) abort();
    for (evt_mutant = 1; evt_mutant < EVT_MAX_LINES * EVT_CHANGE_COUNT; evt_mutant++)
        if (evt_mutable_calls[evt_mutant] && !evt_already_reported(log, evt_mutant))
            evt_log_verdict(log, evt_count_reports(kernel, params, items, tensors) == 2);
    if (fclose(log)) abort();
    evt_mutant = 0; /* the original runs last, so that its results are the ones that get checked */
    return evt_launch(kernel, params, items, tensors, stream);
}
#define evt_launch evt_launch_mutants

/* ---- The changes ---- */

#define EVT_IS(call, change) evt_is_mutant(#call, __LINE__, EVT_##change)
#define EVT_DROPPABLE(call, action) (EVT_IS(call, dropped) ? (void)0 : (action))
#define EVT_REPEATABLE(call, action) \
    (EVT_IS(call, doubled) ? (action) : (void)0, EVT_DROPPABLE(call, action))
#define EVT_OFF_BY(call, step, count) \
    ((int)(count) + (step) * (EVT_IS(call, more) - EVT_IS(call, fewer)))

#undef sync_warp
#undef sync_block
#undef sync_threads
#undef sync_cluster
#undef wait_for_earlier_kernels
#undef registers_release
#undef registers_acquire
#define sync_warp() EVT_DROPPABLE(sync_warp, evt_sim_sync_warp(__LINE__))
#define sync_block() EVT_DROPPABLE(sync_block, evt_sim_sync_block(__LINE__))
#define sync_threads(id, count) \
    EVT_DROPPABLE(sync_threads, \
                  evt_sim_sync_threads(id, EVT_OFF_BY(sync_threads, 32, count), __LINE__))
#define sync_cluster() EVT_DROPPABLE(sync_cluster, evt_sim_sync_cluster(__LINE__))
#define wait_for_earlier_kernels() \
    EVT_DROPPABLE(wait_for_earlier_kernels, evt_sim_wait_for_earlier_kernels(__LINE__))
#define registers_release(count) \
    EVT_DROPPABLE(registers_release, evt_sim_registers_release(count, __LINE__))
#define registers_acquire(count) \
    EVT_DROPPABLE(registers_acquire, evt_sim_registers_acquire(count, __LINE__))

#undef post_mark
#undef await_mark
#define post_mark(place, mark) EVT_DROPPABLE(post_mark, evt_sim_post_mark(place, mark, __LINE__))
#define await_mark(place, mark) EVT_DROPPABLE(await_mark, evt_sim_await_mark(place, mark, __LINE__))

#undef mbar_init
#undef fence_mbarrier_init
#undef mbar_arrive
#undef mbar_arrive_remote
#undef store_remote
#undef mbar_expect
#undef mbar_wait
#define mbar_init(barrier, count) \
    EVT_DROPPABLE(mbar_init, evt_sim_mbar_init(barrier, EVT_OFF_BY(mbar_init, 1, count), __LINE__))
#define fence_mbarrier_init() \
    EVT_DROPPABLE(fence_mbarrier_init, evt_sim_fence_mbarrier_init(__LINE__))
#define mbar_arrive(barrier) EVT_REPEATABLE(mbar_arrive, evt_sim_mbar_arrive(barrier, __LINE__))
#define mbar_arrive_remote(barrier, rank)      \
    EVT_REPEATABLE(mbar_arrive_remote,         \
                   evt_sim_mbar_arrive_remote( \
                       barrier, EVT_IS(mbar_arrive_remote, misdirected) ? 0 : (rank), __LINE__))
#define store_remote(to, words, barrier, rank)              \
    EVT_REPEATABLE(store_remote,                            \
                   evt_sim_store_remote(to, words, barrier, \
                                        EVT_IS(store_remote, misdirected) ? 0 : (rank), __LINE__))
#define mbar_expect(barrier, bytes) \
    EVT_REPEATABLE(mbar_expect,     \
                   evt_sim_mbar_expect(barrier, EVT_OFF_BY(mbar_expect, 16, bytes), __LINE__))
#define mbar_wait(barrier, parity) \
    EVT_DROPPABLE(mbar_wait,       \
                  evt_sim_mbar_wait(barrier, (parity) ^ EVT_IS(mbar_wait, flipped), __LINE__))

#undef cp_async_commit
#undef cp_async_wait
#define cp_async_commit() EVT_DROPPABLE(cp_async_commit, evt_sim_cp_async_commit(__LINE__))
#define cp_async_wait(pending)   \
    EVT_DROPPABLE(cp_async_wait, \
                  evt_sim_cp_async_wait((pending) + EVT_IS(cp_async_wait, more), __LINE__))

#define EVT_BULK_LOAD(to, map, corner, barrier) \
    EVT_REPEATABLE(tma_load, evt_sim_tma_load(to, map, corner, barrier, __LINE__))
#define EVT_MULTICAST(to, map, corner, barrier, blocks)                                      \
    EVT_REPEATABLE(tma_multicast,                                                            \
                   evt_sim_tma_multicast(to, map, corner, barrier,                           \
                                         (blocks) & ((blocks)-EVT_IS(tma_multicast, fewer)), \
                                         __LINE__))

#undef prefetch_map
#undef tma_load_2d
#undef tma_load_3d
#undef tma_load_4d
#undef tma_load_5d
#undef tma_multicast_2d
#undef tma_multicast_3d
#undef tma_multicast_4d
#undef tma_multicast_5d
#undef tma_store_commit
#undef tma_store_wait
#define prefetch_map(map) EVT_DROPPABLE(prefetch_map, evt_sim_prefetch_map(map, __LINE__))
#define tma_load_2d(to, map, c0, c1, barrier) EVT_BULK_LOAD(to, map, EVT_SIM_2D(c0, c1), barrier)
#define tma_load_3d(to, map, c0, c1, c2, barrier) \
    EVT_BULK_LOAD(to, map, EVT_SIM_3D(c0, c1, c2), barrier)
#define tma_load_4d(to, map, c0, c1, c2, c3, barrier) \
    EVT_BULK_LOAD(to, map, EVT_SIM_4D(c0, c1, c2, c3), barrier)
#define tma_load_5d(to, map, c0, c1, c2, c3, c4, barrier) \
    EVT_BULK_LOAD(to, map, EVT_SIM_5D(c0, c1, c2, c3, c4), barrier)
#define tma_multicast_2d(to, map, c0, c1, barrier, blocks) \
    EVT_MULTICAST(to, map, EVT_SIM_2D(c0, c1), barrier, blocks)
#define tma_multicast_3d(to, map, c0, c1, c2, barrier, blocks) \
    EVT_MULTICAST(to, map, EVT_SIM_3D(c0, c1, c2), barrier, blocks)
#define tma_multicast_4d(to, map, c0, c1, c2, c3, barrier, blocks) \
    EVT_MULTICAST(to, map, EVT_SIM_4D(c0, c1, c2, c3), barrier, blocks)
#define tma_multicast_5d(to, map, c0, c1, c2, c3, c4, barrier, blocks) \
    EVT_MULTICAST(to, map, EVT_SIM_5D(c0, c1, c2, c3, c4), barrier, blocks)
#define tma_store_commit() EVT_DROPPABLE(tma_store_commit, evt_sim_tma_store_commit(__LINE__))
#define tma_store_wait(pending)   \
    EVT_DROPPABLE(tma_store_wait, \
                  evt_sim_tma_store_wait((pending) + EVT_IS(tma_store_wait, more), __LINE__))

#undef fence_proxy_async_cta
#undef fence_proxy_async_cluster
#undef fence_proxy_async
#define fence_proxy_async_cta() \
    EVT_DROPPABLE(fence_proxy_async_cta, evt_sim_fence_proxy(false, __LINE__))
#define fence_proxy_async_cluster() \
    EVT_DROPPABLE(fence_proxy_async_cluster, evt_sim_fence_proxy(true, __LINE__))
#define fence_proxy_async() EVT_DROPPABLE(fence_proxy_async, evt_sim_fence_proxy(true, __LINE__))

#undef wgmma_fence
#undef wgmma_commit
#undef wgmma_wait
#undef EVT_PIN
#define wgmma_fence() EVT_DROPPABLE(wgmma_fence, evt_sim_wgmma_fence(__LINE__))
#define wgmma_commit() EVT_DROPPABLE(wgmma_commit, evt_sim_wgmma_commit(__LINE__))
#define wgmma_wait(pending) \
    EVT_DROPPABLE(wgmma_wait, evt_sim_wgmma_wait((pending) + EVT_IS(wgmma_wait, more), __LINE__))
#define EVT_PIN(accumulators) \
    EVT_DROPPABLE(EVT_PIN, evt_sim_pin(accumulators, sizeof(accumulators), __LINE__))

#endif
