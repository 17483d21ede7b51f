/* Times a kernel by replaying a CUDA graph of many launches, which leaves out the host's share. */
#include "evt_device.h"
#include "gpu/cuda_status.h"

#include <stdlib.h>

#define CUDA_TRY(...) EVT_TRY(EVT_CUDA("evt_time", __VA_ARGS__))

enum { ROUNDS = 21, MAX_LAUNCHES = 200 };
static const double ROUND_SECONDS = 5e-3;

typedef struct {
    evt_launcher launcher;
    const void *args;
    cudaStream_t stream;
    cudaEvent_t start, stop;
} Timer;

static evt_status capture(const Timer *timer, int launches, cudaGraphExec_t *replay) {
    CUDA_TRY(cudaStreamBeginCapture, timer->stream, cudaStreamCaptureModeThreadLocal);
    evt_status status = EVT_OK;
    for (int i = 0; i < launches && status == EVT_OK; i++)
        status = timer->launcher(timer->args, timer->stream);
    cudaGraph_t graph = NULL;
    const cudaError_t ended = cudaStreamEndCapture(timer->stream, &graph);
    if (status == EVT_OK) status = evt_cuda_status("evt_time", "cudaStreamEndCapture", ended);
    if (status == EVT_OK) status = EVT_CUDA("evt_time", cudaGraphInstantiate, replay, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    return status;
}

/* The first replay is not timed: it keeps the GPU busy while the host queues the second. */
static evt_status time_replay(const Timer *timer, cudaGraphExec_t replay, float *milliseconds) {
    CUDA_TRY(cudaGraphLaunch, replay, timer->stream);
    CUDA_TRY(cudaEventRecord, timer->start, timer->stream);
    CUDA_TRY(cudaGraphLaunch, replay, timer->stream);
    CUDA_TRY(cudaEventRecord, timer->stop, timer->stream);
    CUDA_TRY(cudaEventSynchronize, timer->stop);
    return EVT_CUDA("evt_time", cudaEventElapsedTime, milliseconds, timer->start, timer->stop);
}

static int compare_floats(const void *a, const void *b) {
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static evt_status median_time(const Timer *timer, int launches, int rounds, double *seconds) {
    cudaGraphExec_t replay = NULL;
    EVT_TRY(capture(timer, launches, &replay));
    float milliseconds[ROUNDS] = {0};
    evt_status status = EVT_OK;
    for (int i = 0; i < rounds && status == EVT_OK; i++)
        status = time_replay(timer, replay, &milliseconds[i]);
    cudaGraphExecDestroy(replay);
    qsort(milliseconds, rounds, sizeof *milliseconds, compare_floats);
    *seconds = milliseconds[rounds / 2] * 1e-3 / launches;
    return status;
}

static evt_status measure(Timer *timer, double *seconds) {
    CUDA_TRY(cudaStreamCreate, &timer->stream);
    CUDA_TRY(cudaEventCreate, &timer->start);
    CUDA_TRY(cudaEventCreate, &timer->stop);
    double rough = 0;
    EVT_TRY(median_time(timer, 1, 1, &rough));
    const int launches =
        rough * MAX_LAUNCHES > ROUND_SECONDS ? 1 + (int)(ROUND_SECONDS / rough) : MAX_LAUNCHES;
    return median_time(timer, launches, ROUNDS, seconds);
}

evt_status evt_time(evt_launcher launcher, const void *args, double *seconds) {
    Timer timer = {.launcher = launcher, .args = args};
    const evt_status status = measure(&timer, seconds);
    if (timer.stop) cudaEventDestroy(timer.stop);
    if (timer.start) cudaEventDestroy(timer.start);
    if (timer.stream) cudaStreamDestroy(timer.stream);
    return status;
}
