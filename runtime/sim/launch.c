/* evt_launch: the settings, the grid, and what a GPU would refuse to start. */
#include "host/call.h"
#include "host/error.h"
#include "host/grid.h"
#include "sim/bank_table.h"
#include "sim/scheduler.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { DEFAULT_SMS = 4, MAX_SMS = 1024 };

/* What a block may have on Hopper, and on every GPU since Ampere. */
enum { HOPPER_SHARED_BYTES = 227 * 1024, PORTABLE_SHARED_BYTES = 99 * 1024 };

/* Leaves `value` alone if the variable is unset or empty. */
static evt_status read_setting(const char *name, long long least, long long most,
                               long long *value) {
    const char *text = getenv(name);
    if (!text || !*text) return EVT_OK;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (!*end && !errno && *value >= least && *value <= most) return EVT_OK;
    return evt_fail(EVT_BAD_ARGUMENT, "%s is '%s', but must be a whole number from %lld to %lld",
                    name, text, least, most);
}

static evt_status check_kernel(const evt_kernel *kernel) {
    const int most_shared = kernel->least_sm ? PORTABLE_SHARED_BYTES : HOPPER_SHARED_BYTES;
    if (kernel->threads < LANES || kernel->threads > LANES * MAX_BLOCK_WARPS ||
        kernel->threads % LANES)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: a block must be 1 to %d whole warps, not %d threads",
                        kernel->name, MAX_BLOCK_WARPS, kernel->threads);
    if (kernel->cluster_blocks < 1 || kernel->cluster_blocks > MAX_CLUSTER_BLOCKS)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: a cluster must be 1 to %d blocks, not %d",
                        kernel->name, MAX_CLUSTER_BLOCKS, kernel->cluster_blocks);
    if (kernel->least_sm && kernel->cluster_blocks > 1)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: sm_%d has no clusters", kernel->name,
                        kernel->least_sm);
    if (kernel->shared_bytes < 0 || kernel->shared_bytes > most_shared)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: a block may have %d bytes of shared memory, not %d",
                        kernel->name, most_shared, kernel->shared_bytes);
    return EVT_OK;
}

/* What one thread might do with a tensor for one item: fewer than one instruction for each place
 * along a contracted dimension, a few hundred for each matrix of a batch that is summed, or a few
 * for each element that a row kernel reduces. */
static double steps_for(const evt_tensor *tensor) {
    double along = 0, elements = 1, least = INFINITY, next = INFINITY;
    for (const evt_size *const *dim = tensor->dims; *dim; dim++) {
        const double size = fmax((double)(*dim)->value, 1);
        along += size;
        elements *= size;
        next = fmin(next, fmax(least, size));
        least = fmin(least, size);
    }
    if (tensor->use != EVT_OPERAND) return 2 * (along + elements);
    const double most_matrices = elements / least / next;
    return 2 * (along + elements / LANES) + 256 * most_matrices;
}

/* An item also takes a thread a few thousand instructions for the epilogue. A thread that goes far
 * beyond all that will never stop. */
static int64_t step_limit(const evt_tensor *const *tensors, int64_t items_per_cluster) {
    double per_item = 1 << 15;
    for (; *tensors; tensors++) per_item += steps_for(*tensors);
    const double limit = per_item * (double)(items_per_cluster + 1);
    return limit < 0x1p62 ? (int64_t)limit : INT64_MAX;
}

static evt_status configure(Launch *launch, int64_t items) {
    long long sms = DEFAULT_SMS, seed = 0, check = 1;
    EVT_TRY(read_setting("EVT_SIM_SMS", 1, MAX_SMS, &sms));
    EVT_TRY(read_setting("EVT_SIM_SEED", 0, INT64_MAX, &seed));
    EVT_TRY(read_setting("EVT_SIM_CHECK", 0, 1, &check));
    const int blocks = launch->kernel->cluster_blocks;
    const int resident = sms < blocks ? 1 : (int)sms / blocks;
    EVT_TRY(evt_grid_blocks(launch->kernel, items, resident, &launch->grid_blocks));
    launch->max_steps = step_limit(
        launch->tensors,
        launch->kernel->tickets ? items : evt_ceil_div(items, launch->grid_blocks / blocks) + 1);
    launch->random = (uint64_t)seed * UINT64_C(0x9e3779b97f4a7c15); /* spreads small seeds out */
    launch->starts_together = seed % 2;
    launch->checking = check;
    launch->counting_banks = evt_sim_is_counting_banks();
    launch->follows = evt_continues_call(launch->tensors);
    return EVT_OK;
}

evt_gpu evt_find_gpu(evt_entry entry, int threads, int shared_bytes, evt_stream stream) {
    (void)entry, (void)threads, (void)shared_bytes, (void)stream;
    return *evt_h100();
}

static _Thread_local int launches;

int evt_sim_launches(void) {
    return launches;
}

evt_status evt_launch(const evt_kernel *kernel, const void *params, int64_t items,
                      const evt_tensor *const *tensors, evt_stream stream) {
    (void)stream; /* the launch has finished when this returns */
    Launch launch = {.kernel = kernel, .params = params, .tensors = tensors};
    EVT_TRY(check_kernel(kernel));
    EVT_TRY(configure(&launch, items));
    if (!evt_sim_take_stacks(&launch.stacks, 1 + kernel->threads * kernel->cluster_blocks))
        return evt_fail(EVT_NO_MEMORY, "the simulator has no memory for its threads' stacks");
    launches++;
    const evt_status status = evt_sim_run(&launch);
    evt_sim_return_stacks(&launch.stacks);
    return status;
}
