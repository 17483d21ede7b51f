/* evt_race, against a mock of CUDA's graphs and events in which a launch moves a clock on. */
#include "../unit/suite.h"
#include "evt_device.h"
#include "mock_cuda.h"

#include <stdlib.h>

struct CUgraph_st {
    double seconds;
};

struct CUgraphExec_st {
    double seconds;
};

struct CUevent_st {
    double at;
};

static double now, captured;
static int replays, live_objects;
static bool stream_blocks, null_stream_is_busy, null_stream_was_barred;

static void *create(size_t bytes) {
    live_objects++;
    return calloc(1, bytes);
}

static cudaError_t destroy(void *object) {
    live_objects--;
    free(object);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    *pStream = create(sizeof **pStream);
    stream_blocks = !(flags & cudaStreamNonBlocking);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (!stream) null_stream_is_busy = false;
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    *event = create(sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    (void)mode;
    ck_assert(!stream->capturing);
    stream->capturing = true;
    null_stream_was_barred |= stream_blocks;
    captured = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    stream->capturing = false;
    *pGraph = create(sizeof **pGraph);
    (*pGraph)->seconds = captured;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    (void)flags;
    *pGraphExec = create(sizeof **pGraphExec);
    (*pGraphExec)->seconds = graph->seconds;
    return cudaSuccess;
}

/* Now and then, something else has the GPU for a while. */
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ck_assert(!stream->capturing);
    ck_assert(stream_blocks || !null_stream_is_busy);
    now += graphExec->seconds * (++replays % 41 ? 1 : 10);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    (void)stream;
    event->at = now;
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    (void)event;
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    *ms = (float)((end->at - start->at) * 1e3);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return destroy(stream);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return destroy(event);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return destroy(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return destroy(graphExec);
}

/* Its argument is the time that it takes, or NULL to be refused. */
static evt_status take_time(const void *args, evt_stream stream) {
    ck_assert(stream->capturing);
    if (args) captured += *(const double *)args;
    return args ? EVT_OK : EVT_BAD_ARGUMENT;
}

START_TEST(each_contender_gets_its_own_time_over_whole_laps_of_its_sets) {
    static const double times[] = {1e-6, 2e-6, 6e-6, 1e-4, 5e-3};
    const void *const args[] = {&times[0], &times[1], &times[2], &times[3], &times[4]};
    evt_contender contenders[] = {
        {take_time, args, 3}, {take_time, args + 3, 1}, {take_time, args + 4, 1}};
    ck_assert_int_eq(evt_race(contenders, 3, 12), EVT_OK);
    ck_assert_double_eq_tol(contenders[0].seconds, 3e-6, 1e-10);
    ck_assert_double_eq_tol(contenders[1].seconds, 1e-4, 1e-9);
    ck_assert_double_eq_tol(contenders[2].seconds, 5e-3, 1e-7);
    ck_assert_int_eq(live_objects, 0);
}
END_TEST

START_TEST(one_launcher_is_timed_alone) {
    double seconds = 0;
    ck_assert_int_eq(evt_time(take_time, &(double){2e-5}, &seconds), EVT_OK);
    ck_assert_double_eq_tol(seconds, 2e-5, 1e-9);
}
END_TEST

START_TEST(timing_follows_the_null_stream_and_leaves_it_to_other_threads) {
    double seconds = 0;
    null_stream_is_busy = true;
    ck_assert_int_eq(evt_time(take_time, &(double){2e-5}, &seconds), EVT_OK);
    ck_assert(!null_stream_was_barred);
}
END_TEST

START_TEST(a_refusal_ends_the_race_and_leaks_nothing) {
    const void *const args[] = {&(double){1e-5}, NULL};
    evt_contender contenders[] = {{take_time, args, 1}, {take_time, args, 2}, {take_time, args, 0}};
    ck_assert_int_eq(evt_race(contenders, 2, 3), EVT_BAD_ARGUMENT);
    ck_assert_int_eq(evt_race(contenders + 2, 1, 3), EVT_BAD_ARGUMENT);
    ck_assert_int_eq(evt_race(contenders, 1, 0), EVT_BAD_ARGUMENT);
    ck_assert_int_eq(live_objects, 0);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, each_contender_gets_its_own_time_over_whole_laps_of_its_sets);
    tcase_add_test(tests, one_launcher_is_timed_alone);
    tcase_add_test(tests, timing_follows_the_null_stream_and_leaves_it_to_other_threads);
    tcase_add_test(tests, a_refusal_ends_the_race_and_leaks_nothing);
    return "mock timing";
}
