/* Starts a kernel, with a grid that fills its stream's share of the GPU. */
#include "evt/cuda_launch.h"
#include "gpu/context.h"
#include "gpu/cuda_status.h"
#include "host/error.h"
#include "host/grid.h"

#include <stdlib.h>
#include <string.h>

/* A kernel that has been set up in one context. */
typedef struct Prepared {
    const struct Prepared *next;
    const void *entry;
    evt_context context;
    int device;
    evt_gpu gpu; /* with as many blocks on an SM as it has room for */
    int mark;    /* of a marker, which has no other facts */
} Prepared;

/* A hash table. Entries are only ever added, and never change, so readers need no lock. Threads
 * that race to prepare one kernel do the same work and add equal entries. */
enum { BUCKETS = 251 };
static const Prepared *prepared[BUCKETS];

static const void *entry_of(const evt_kernel *kernel) {
    return __extension__(const void *) kernel->entry;
}

/* For a call to the kernel's own runtime, which is the one that remembers its error. */
static evt_status outcome(const evt_cudart *cudart, const evt_kernel *kernel, const char *function,
                          cudaError_t error) {
    if (error != cudaSuccess) (void)cudart->take_last_error();
    return evt_cuda_status(kernel->name, function, error);
}

/* For a grid of one cluster. The result points to `cluster`. */
static cudaLaunchConfig_t configure(const evt_kernel *kernel, cudaLaunchAttribute *cluster) {
    cudaLaunchConfig_t config = {0};
    memset(cluster, 0, sizeof *cluster);
    cluster->id = cudaLaunchAttributeClusterDimension;
    cluster->val.clusterDim.x = config.gridDim.x = kernel->cluster_blocks;
    cluster->val.clusterDim.y = config.gridDim.y = config.blockDim.y = 1;
    cluster->val.clusterDim.z = config.gridDim.z = config.blockDim.z = 1;
    config.blockDim.x = kernel->threads;
    config.dynamicSmemBytes = kernel->shared_bytes;
    config.attrs = cluster;
    config.numAttrs = 1;
    return config;
}

/* A size that CUDA refuses has room for none, and is an error only if it is the kernel's own. */
static evt_status count_clusters(const evt_cudart *cudart, const evt_kernel *kernel, evt_gpu *gpu) {
    evt_kernel trial = *kernel;
    for (int blocks = 1; blocks <= EVT_MOST_CLUSTER_BLOCKS; blocks++) {
        cudaLaunchAttribute cluster;
        trial.cluster_blocks = blocks;
        const cudaLaunchConfig_t config = configure(&trial, &cluster);
        const cudaError_t error =
            cudart->count_clusters(&gpu->clusters[blocks], entry_of(kernel), &config);
        if (error == cudaSuccess) continue;
        if (blocks == kernel->cluster_blocks)
            return outcome(cudart, kernel, "cudaOccupancyMaxActiveClusters", error);
        (void)cudart->take_last_error();
        gpu->clusters[blocks] = 0;
    }
    return EVT_OK;
}

/* GPUs before Hopper have no clusters, and cannot be asked about them. */
static evt_status count_blocks(const evt_cudart *cudart, const evt_kernel *kernel, int device,
                               int *blocks) {
    int sms = 0, per_sm = 0;
    EVT_TRY(EVT_CUDA(kernel->name, cudaDeviceGetAttribute, &sms, cudaDevAttrMultiProcessorCount,
                     device));
    EVT_TRY(outcome(cudart, kernel, "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
                    cudart->count_blocks_per_sm(&per_sm, entry_of(kernel), kernel->threads,
                                                kernel->shared_bytes)));
    *blocks = sms * per_sm;
    return EVT_OK;
}

static evt_status allow_shared_memory(const evt_cudart *cudart, const evt_kernel *kernel) {
    return outcome(cudart, kernel, "cudaFuncSetAttribute",
                   cudart->set_attribute(entry_of(kernel),
                                         cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         kernel->shared_bytes));
}

/* CUDA answers for the current context. */
static evt_status prepare(const evt_cudart *cudart, const evt_kernel *kernel, Prepared *facts) {
    EVT_TRY(EVT_CUDA(kernel->name, cudaGetDevice, &facts->device));
    EVT_TRY(evt_require_gpu(kernel->name, facts->device, kernel->least_sm));
    EVT_TRY(allow_shared_memory(cudart, kernel));
    return kernel->least_sm ? count_blocks(cudart, kernel, facts->device, &facts->gpu.clusters[1])
                            : count_clusters(cudart, kernel, &facts->gpu);
}

static evt_status read_mark(const evt_cudart *cudart, const evt_kernel *marker, Prepared *facts) {
    struct cudaFuncAttributes attributes;
    EVT_TRY(outcome(cudart, marker, "cudaFuncGetAttributes",
                    cudart->get_attributes(&attributes, entry_of(marker))));
    facts->mark = attributes.maxThreadsPerBlock;
    return EVT_CUDA(marker->name, cudaGetDevice, &facts->device);
}

static const Prepared **bucket_of(const Prepared *facts) {
    return &prepared[((uintptr_t)facts->entry + facts->context.id) % BUCKETS];
}

static void remember(Prepared facts) {
    Prepared *entry = (Prepared *)malloc(sizeof *entry);
    if (!entry) return; /* the next launch asks the driver again */
    *entry = facts;
    while (!__atomic_compare_exchange_n(bucket_of(entry), &entry->next, entry, true,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        continue;
}

typedef evt_status (*Preparer)(const evt_cudart *cudart, const evt_kernel *kernel, Prepared *facts);

static evt_status find_facts(const evt_cudart *cudart, const evt_kernel *kernel, evt_stream stream,
                             Preparer ask, Prepared *facts) {
    memset(facts, 0, sizeof *facts);
    facts->entry = entry_of(kernel);
    EVT_TRY(evt_find_context(kernel->name, stream, &facts->context));
    const evt_context context = facts->context;
    for (const Prepared *known = __atomic_load_n(bucket_of(facts), __ATOMIC_SEQ_CST); known;
         known = known->next) {
        if (known->entry != facts->entry || known->context.id != context.id ||
            known->context.handle != context.handle)
            continue;
        *facts = *known;
        facts->context = context;
        return EVT_OK;
    }
    EVT_TRY(evt_enter_context(kernel->name, &context));
    const evt_status status = ask(cudart, kernel, facts);
    EVT_TRY(evt_leave_context(kernel->name, &context));
    if (status == EVT_OK) remember(*facts);
    return status;
}

static evt_status check_device(const char *kernel, int owner) {
    int device = 0;
    EVT_TRY(EVT_CUDA(kernel, cudaGetDevice, &device));
    if (owner == device) return EVT_OK;
    return evt_fail(EVT_BAD_ARGUMENT,
                    "%s: the stream belongs to GPU %d, but this thread's current device is GPU %d; "
                    "call cudaSetDevice(%d) first",
                    kernel, owner, device, owner);
}

/* The limit on shared memory is lost when the device is reset, or the kernel's library is loaded
 * again. Only a refused launch shows that. */
static evt_status start(const evt_cudart *cudart, const evt_kernel *kernel,
                        const cudaLaunchConfig_t *config, const void *params) {
    void *arguments[] = {(void *)params};
    cudaError_t error = cudart->launch(config, entry_of(kernel), arguments);
    if (error == cudaErrorInvalidValue) {
        (void)cudart->take_last_error();
        EVT_TRY(allow_shared_memory(cudart, kernel));
        error = cudart->launch(config, entry_of(kernel), arguments);
    }
    return outcome(cudart, kernel, "cudaLaunchKernelExC", error);
}

evt_gpu evt_find_gpu_through(const evt_cudart *cudart, evt_entry entry, int threads,
                             int shared_bytes, evt_stream stream) {
    const evt_kernel kernel = {"a launcher", NULL, entry, threads, 1, shared_bytes};
    Prepared facts;
    return find_facts(cudart, &kernel, stream, prepare, &facts) == EVT_OK ? facts.gpu : *evt_h100();
}

evt_status evt_find_code_through(const evt_cudart *cudart, evt_entry marker, const char *kernel,
                                 int least_sm, evt_stream stream, bool *is_hopper) {
    const evt_kernel described = {kernel, NULL, marker};
    Prepared facts;
    EVT_TRY(find_facts(cudart, &described, stream, read_mark, &facts));
    *is_hopper = facts.mark == EVT_MARK_SM_90A;
    if (*is_hopper || facts.mark == EVT_MARK_SM_89 ||
        (facts.mark == EVT_MARK_SM_80 && least_sm == 80))
        return EVT_OK;
    EVT_TRY(evt_require_gpu(kernel, facts.device, least_sm));
    return evt_fail(EVT_BAD_DEVICE,
                    "%s: GPU %d gets code that was built for an architecture before sm_%d, which "
                    "the kernel needs; add a -gencode for this GPU",
                    kernel, facts.device, least_sm);
}

evt_status evt_launch_through(const evt_cudart *cudart, const evt_kernel *kernel,
                              const void *params, int64_t items, evt_stream stream) {
    Prepared facts;
    int blocks = 0;
    EVT_TRY(find_facts(cudart, kernel, stream, prepare, &facts));
    if (!facts.context.is_current) EVT_TRY(check_device(kernel->name, facts.device));
    const int size = kernel->cluster_blocks;
    EVT_TRY(evt_grid_blocks(
        kernel, items, size <= EVT_MOST_CLUSTER_BLOCKS ? facts.gpu.clusters[size] : 0, &blocks));

    if (kernel->tickets)
        EVT_TRY(outcome(cudart, kernel, "cudaMemsetAsync",
                        cudart->set_memory(kernel->tickets, 0, EVT_COUNTER_BYTES, stream)));
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = configure(kernel, attributes);
    config.gridDim.x = blocks;
    config.stream = stream;
    config.numAttrs = kernel->cluster_blocks > 1;
    if (evt_starts_early(kernel)) {
        cudaLaunchAttribute *early = &attributes[config.numAttrs++];
        memset(early, 0, sizeof *early);
        early->id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early->val.programmaticStreamSerializationAllowed = 1;
    }
    return start(cudart, kernel, &config, params);
}
