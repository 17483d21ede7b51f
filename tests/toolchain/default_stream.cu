/* Captures the thread's own default stream, and launches on stream 0. */
#include "first.evt.h"

#include <evt_device.h>
#include <evt_sparse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check((int)(call), #call)

static void check(int error, const char *call) {
    if (!error) return;
    printf("CUDA error %d in %s. %s\n", error, call, evt_last_error());
    exit(1);
}

template <typename Work> static void capture_and_replay(Work work) {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    size_t nodes = 0;
    CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    CHECK(work());
    CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    CHECK(cudaGraphGetNodes(graph, NULL, &nodes));
    CHECK(cudaGraphInstantiate(&replay, graph, 0));
    CHECK(cudaGraphLaunch(replay, cudaStreamPerThread));
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
    printf("%zu node, ", nodes);
}

int main(void) {
    char ones[1024];
    void *x, *meta;
    int result = 0;
    first_args args = {};
    memset(ones, 1, sizeof ones);
    CHECK(evt_alloc(&x, sizeof ones));
    CHECK(evt_alloc(&meta, sizeof ones));
    CHECK(evt_alloc(&args.y, sizeof ones));
    CHECK(evt_upload(x, ones, sizeof ones));
    args.M = args.N = 1, args.K = 16, args.x = args.w = x;

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    CHECK(evt_sparse_unpack_device(args.y, x, meta, 1, 32, 0, 0)); /* which loads its kernel */
    capture_and_replay([&] { return evt_sparse_unpack_device(args.y, x, meta, 1, 32, 0, 0); });
#endif
    capture_and_replay([&] { return first(&args, 0); });
    CHECK(evt_download(&result, args.y, sizeof result));
    printf("%d\n", result);
}
