/* Times kernels by replaying CUDA graphs of many launches, which leaves out the host's share. */
#include "evt_device.h"
#include "gpu/cuda_status.h"
#include "host/error.h"

#include <stdlib.h>

#define CUDA_TRY(...) EVT_TRY(EVT_CUDA("evt_race", __VA_ARGS__))

enum { ROUNDS_ALONE = 51, MAX_LAUNCHES = 200 };
static const double REPLAY_SECONDS = 2e-3;

typedef struct {
    evt_contender *contender;
    cudaGraphExec_t replay;
    int launches;   /* in it */
    double *sample; /* the seconds of a launch, in each round */
} Lane;

typedef struct {
    cudaStream_t stream;
    cudaEvent_t start, stop;
    Lane *lanes;
    int count, rounds;
} Race;

static evt_status capture(const Race *race, Lane *lane, int launches) {
    const evt_contender *contender = lane->contender;
    if (lane->replay) cudaGraphExecDestroy(lane->replay);
    lane->replay = NULL;
    lane->launches = launches;
    CUDA_TRY(cudaStreamBeginCapture, race->stream, cudaStreamCaptureModeThreadLocal);
    evt_status status = EVT_OK;
    for (int i = 0; i < launches && status == EVT_OK; i++)
        status = contender->launcher(contender->args[i % contender->sets], race->stream);
    cudaGraph_t graph = NULL;
    const cudaError_t ended = cudaStreamEndCapture(race->stream, &graph);
    if (status == EVT_OK) status = evt_cuda_status("evt_race", "cudaStreamEndCapture", ended);
    if (status == EVT_OK)
        status = EVT_CUDA("evt_race", cudaGraphInstantiate, &lane->replay, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    return status;
}

/* The first replay is not timed: it keeps the GPU busy while the host queues the second. */
static evt_status time_launch(const Race *race, const Lane *lane, double *seconds) {
    float milliseconds = 0;
    CUDA_TRY(cudaGraphLaunch, lane->replay, race->stream);
    CUDA_TRY(cudaEventRecord, race->start, race->stream);
    CUDA_TRY(cudaGraphLaunch, lane->replay, race->stream);
    CUDA_TRY(cudaEventRecord, race->stop, race->stream);
    CUDA_TRY(cudaEventSynchronize, race->stop);
    CUDA_TRY(cudaEventElapsedTime, &milliseconds, race->start, race->stop);
    *seconds = milliseconds * 1e-3 / lane->launches;
    return EVT_OK;
}

/* A replay makes whole laps of the sets, so that none comes round again early. */
static evt_status prepare(const Race *race, Lane *lane) {
    const int sets = lane->contender->sets;
    double rough = 0;
    EVT_TRY(capture(race, lane, sets));
    EVT_TRY(time_launch(race, lane, &rough));
    const int launches =
        rough * MAX_LAUNCHES > REPLAY_SECONDS ? 1 + (int)(REPLAY_SECONDS / rough) : MAX_LAUNCHES;
    return launches > sets ? capture(race, lane, (int)evt_ceil_div(launches, sets) * sets) : EVT_OK;
}

/* So that nobody always follows the same rival. */
static void shuffle(const Race *race, unsigned *seed) {
    for (int i = race->count - 1; i > 0; i--) {
        const int other = rand_r(seed) % (i + 1);
        const Lane lane = race->lanes[i];
        race->lanes[i] = race->lanes[other];
        race->lanes[other] = lane;
    }
}

static int compare_doubles(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Single samples jump between two clocks, so a median alone would jump too. This is the mean of
 * the middle half. */
static double middle_of(double *sample, int count) {
    qsort(sample, count, sizeof *sample, compare_doubles);
    const int dropped = count / 4;
    double sum = 0;
    for (int i = dropped; i < count - dropped; i++) sum += sample[i];
    return sum / (count - 2 * dropped);
}

/* While a blocking stream is captured, no thread may use the NULL stream. So this one does not
 * block, and earlier work on the NULL stream is waited for here. */
static evt_status run_race(Race *race) {
    CUDA_TRY(cudaStreamSynchronize, NULL);
    CUDA_TRY(cudaStreamCreateWithFlags, &race->stream, cudaStreamNonBlocking);
    CUDA_TRY(cudaEventCreate, &race->start);
    CUDA_TRY(cudaEventCreate, &race->stop);
    const Lane *end = race->lanes + race->count;
    for (Lane *lane = race->lanes; lane < end; lane++) EVT_TRY(prepare(race, lane));
    unsigned seed = 1;
    for (int round = 0; round < race->rounds; round++) {
        shuffle(race, &seed);
        for (Lane *lane = race->lanes; lane < end; lane++)
            EVT_TRY(time_launch(race, lane, &lane->sample[round]));
    }
    for (Lane *lane = race->lanes; lane < end; lane++)
        lane->contender->seconds = middle_of(lane->sample, race->rounds);
    return EVT_OK;
}

static evt_status hold_race(Race race) {
    const evt_status status = run_race(&race);
    for (int i = 0; i < race.count; i++)
        if (race.lanes[i].replay) cudaGraphExecDestroy(race.lanes[i].replay);
    if (race.stop) cudaEventDestroy(race.stop);
    if (race.start) cudaEventDestroy(race.start);
    if (race.stream) cudaStreamDestroy(race.stream);
    return status;
}

evt_status evt_race(evt_contender *contenders, int count, int rounds) {
    bool is_empty = rounds < 1;
    for (int i = 0; i < count; i++) is_empty |= contenders[i].sets < 1;
    if (count < 1 || is_empty)
        return evt_fail(EVT_BAD_ARGUMENT, "evt_race: count, rounds and sets must be at least 1");
    Lane *lanes = calloc(count, sizeof *lanes);
    double *samples = calloc(count, (unsigned)rounds * sizeof *samples);
    for (int i = 0; lanes && samples && i < count; i++)
        lanes[i] = (Lane){&contenders[i], .sample = samples + (size_t)i * rounds};
    const evt_status status =
        lanes && samples ? hold_race((Race){.lanes = lanes, .count = count, .rounds = rounds})
                         : evt_fail(EVT_NO_MEMORY, "evt_race: out of memory");
    free(samples);
    free(lanes);
    return status;
}

evt_status evt_time(evt_launcher launcher, const void *args, double *seconds) {
    evt_contender alone = {launcher, &args, 1};
    const evt_status status = evt_race(&alone, 1, ROUNDS_ALONE);
    *seconds = alone.seconds;
    return status;
}
