#include "sim/global.h"

#include "host/tensor.h"
#include "sim/clock.h"
#include "sim/journal.h"
#include "sim/race.h"
#include "sim/report.h"
#include "sim/scheduler.h"
#include "sim/warp.h"
#include "sim/workspace.h"

#include <string.h>

typedef struct {
    uint64_t size, step; /* the step is in bytes */
    int dim;
} Axis;

/* An element's last write in this launch, and a read since then that no later one is known to
 * follow. */
typedef struct {
    Use write, read;
} History;

enum { PAGE_ELEMENTS = 4096 };

struct Region {
    const evt_tensor *tensor;
    uintptr_t start;
    uint64_t span, element_bytes;
    Axis axes[EVT_MAX_RANK]; /* those that move, the longest step first */
    int rank;
    History **histories; /* by element, so that a huge stride costs nothing, in pages that are made
                            on first use */
};

static void add_axis(Region *region, Axis axis) {
    int i = region->rank++;
    for (; i > 0 && region->axes[i - 1].step < axis.step; i--)
        region->axes[i] = region->axes[i - 1];
    region->axes[i] = axis;
}

static void map_region(Launch *launch, Region *region, const evt_tensor *tensor) {
    *region = (Region){.tensor = tensor,
                       .start = (uintptr_t)tensor->data,
                       .span = evt_tensor_span_bytes(tensor),
                       .element_bytes = evt_dtype_describe(tensor->dtype)->bytes};
    size_t elements = 1;
    for (int dim = 0; dim < evt_tensor_rank(tensor); dim++) {
        const evt_byte_axis in_bytes = evt_axis_in_bytes(tensor, dim);
        const Axis axis = {in_bytes.count, in_bytes.step_bytes, dim};
        if (axis.size == 1 || axis.step == 0) continue;
        add_axis(region, axis);
        elements *= axis.size;
    }
    if (!launch->checking || !evt_is_written(tensor)) return;
    region->histories = NEW(&launch->arena, History *, elements / PAGE_ELEMENTS + 1);
    if (tensor->use == EVT_WORKSPACE && !launch->follows) evt_sim_poison_workspace(tensor);
}

void evt_sim_map_regions(Launch *launch) {
    int count = 0;
    while (launch->tensors[count]) count++;
    launch->regions = NEW(&launch->arena, Region, count);
    for (int i = 0; i < count; i++)
        if (!evt_tensor_is_empty(launch->tensors[i]))
            map_region(launch, &launch->regions[launch->region_count++], launch->tensors[i]);
}

/* Where a byte would be if the tensor had no gaps, or -1 if it is in none of the elements. */
static int64_t packed_offset(const Region *region, uintptr_t address) {
    uint64_t rest = address - region->start, element = 0;
    if (rest >= region->span) return -1;
    for (const Axis *axis = region->axes; axis < region->axes + region->rank; axis++) {
        const uint64_t steps = rest / axis->step,
                       index = steps < axis->size ? steps : axis->size - 1;
        rest -= index * axis->step;
        element = element * axis->size + index;
    }
    return rest < region->element_bytes ? (int64_t)(element * region->element_bytes + rest) : -1;
}

typedef struct {
    const Region *region; /* NULL if no tensor holds all of the access */
    int64_t first, last;
} Elements;

static Elements find_elements(const Launch *launch, uintptr_t start, size_t bytes, bool written) {
    for (int i = 0; i < launch->region_count; i++) {
        const Region *region = &launch->regions[i];
        if (evt_is_written(region->tensor) != written) continue;
        const int64_t first = packed_offset(region, start), width = (int64_t)region->element_bytes;
        const int64_t last = first < 0 ? -1 : packed_offset(region, start + bytes - 1);
        /* A gap between the two ends would bring them closer. */
        if (last >= 0 && last - first + 1 >= (int64_t)bytes)
            return (Elements){region, first / width, last / width};
    }
    return (Elements){0};
}

static uint64_t distance(const Region *region, uintptr_t address) {
    if (address < region->start) return region->start - address;
    return address - region->start < region->span ? 0 : address - region->start - region->span + 1;
}

static Name name_global(const Launch *launch, uintptr_t address) {
    if (!launch->region_count) return evt_sim_name("an address, though every tensor is empty");
    const Region *nearest = launch->regions;
    for (int i = 1; i < launch->region_count; i++)
        if (distance(&launch->regions[i], address) < distance(nearest, address))
            nearest = &launch->regions[i];
    return evt_sim_name("offset %lld of %s (which spans %llu bytes)",
                        (long long)(address - nearest->start), nearest->tensor->name,
                        (unsigned long long)nearest->span);
}

static void cite_access(Site site, const char *verb, uintptr_t start, size_t bytes) {
    evt_sim_cite(site, "%s %zu bytes at %s", verb, bytes,
                 name_global(site.thread->launch, start).text);
}

static _Noreturn void report_outside(Site site, const char *verb, uintptr_t start, size_t bytes) {
    evt_sim_title("global memory out of bounds");
    cite_access(site, verb, start, bytes);
    evt_sim_conclude("Not all of them are in the tensor's elements. Missing: a bounds check, for "
                     "the end of the tensor or of a row.");
}

/* Such as "cache[S=3, D=0]". The workspace's elements are its bytes. */
static Name name_element(const Region *region, int64_t element) {
    const evt_tensor *tensor = region->tensor;
    if (tensor->use == EVT_WORKSPACE)
        return evt_sim_name("offset %lld of %s", (long long)element, tensor->name);
    long long at[EVT_MAX_RANK] = {0};
    for (int i = region->rank - 1; i >= 0; i--) {
        at[region->axes[i].dim] = element % (int64_t)region->axes[i].size;
        element /= (int64_t)region->axes[i].size;
    }
    Name name = evt_sim_name("%s", tensor->name);
    for (int dim = 0; tensor->dims[dim]; dim++)
        name = evt_sim_name("%s%s%s=%lld%s", name.text, dim ? ", " : "[", tensor->dims[dim]->name,
                            at[dim], tensor->dims[dim + 1] ? "" : "]");
    return name;
}

static Use use_at(Site site) {
    const Thread *thread = site.thread;
    return (Use){site.line, thread->block->index, thread->warp->index * LANES + thread->lane,
                 thread->warp->now};
}

/* NULL if it was in another cluster. Those run in no order, but for what a mark gives them. */
static const Thread *thread_of(const Cluster *cluster, Use use) {
    if (use.block / cluster->block_count != cluster->index) return NULL;
    const Block *block = &cluster->blocks[use.block % cluster->block_count];
    return &block->warps[use.thread / LANES].lanes[use.thread % LANES];
}

static bool follows(const Thread *thread, Use use) {
    const Use marked = thread->marked;
    if (!use.line || (marked.line && use.block == marked.block && use.thread == marked.thread &&
                      use.time <= marked.time))
        return true;
    const Thread *user = thread_of(thread->cluster, use);
    return user && knows(thread, user->id, use.time);
}

static void cite_use(Use use, bool wrote, Name element) {
    const Name who = evt_sim_name("block %d, warp %d, lane %d", (int)use.block,
                                  (int)use.thread / LANES, (int)use.thread % LANES);
    evt_sim_cite_as((Site){NULL, wrote ? "a store" : "a load", (int)use.line}, who.text, "%s %s",
                    wrote ? "writes" : "reads", element.text);
}

static _Noreturn void report_unordered(Site site, const char *verb, Name element, Use earlier,
                                       bool wrote) {
    evt_sim_title("race in global memory");
    cite_use(earlier, wrote, element);
    evt_sim_cite(site, "%s the same element", verb);
    const Thread *user = thread_of(site.thread->cluster, earlier);
    if (user)
        evt_sim_conclude("Missing: %s between the two.", evt_sim_link_between(user, site.thread));
    evt_sim_conclude(
        "Nothing orders the two blocks. An element that a kernel writes belongs to "
        "one of them until the next kernel starts, or until a thread that has posted a "
        "mark hands it to one that awaits it.");
}

/* Even where the two stores are in order, that order is an accident of the tiling. */
static _Noreturn void report_two_values(Site site, Name element, Use earlier) {
    evt_sim_title("race in global memory: two values for %s", element.text);
    cite_use(earlier, true, element);
    evt_sim_cite(site, "writes the same element");
    evt_sim_conclude("A kernel writes each element of an output once, unless it reads it in "
                     "between. If the output is scattered, its indices name that place twice.");
}

/* For bytes that this launch has not written. What an earlier one did to an output is not known. */
static void check_written_earlier(Site site, const evt_tensor *tensor, uintptr_t start,
                                  size_t bytes) {
    const bool workspace = tensor->use == EVT_WORKSPACE;
    if (site.thread->launch->follows &&
        !(workspace &&
          evt_sim_workspace_has_poison(tensor, start - (uintptr_t)tensor->data, bytes)))
        return;
    evt_sim_title("uninitialised global memory");
    cite_access(site, "reads", start, bytes);
    evt_sim_conclude("That is %s, and nothing has written there yet.",
                     workspace ? "the workspace" : "an output");
}

void evt_sim_wait_for_earlier_kernels(int line) {
    evt_sim_enter_on_hopper("wait_for_earlier_kernels", line)->follows_earlier_kernels = true;
}

static void check_earlier_kernels_are_over(Site site, const char *verb, const void *start,
                                           size_t bytes) {
    const Launch *launch = site.thread->launch;
    if (!launch->checking || !evt_starts_early(launch->kernel) ||
        site.thread->follows_earlier_kernels)
        return;
    evt_sim_title("a race with the kernel before this one");
    cite_access(site, verb, (uintptr_t)start, bytes);
    evt_sim_conclude("This kernel uses programmatic dependent launch, so that one may still be "
                     "using the same memory. Missing: a wait_for_earlier_kernels().");
}

static History *history_of(Launch *launch, const Region *region, int64_t element) {
    History **page = &region->histories[element / PAGE_ELEMENTS];
    if (!*page) *page = NEW(&launch->arena, History, PAGE_ELEMENTS);
    return &(*page)[element % PAGE_ELEMENTS];
}

void evt_sim_check_global_read(Site site, const void *start, size_t bytes) {
    check_earlier_kernels_are_over(site, "reads", start, bytes);
    const Launch *launch = site.thread->launch;
    const uintptr_t address = (uintptr_t)start;
    if (find_elements(launch, address, bytes, false).region) return;
    const Elements found = find_elements(launch, address, bytes, true);
    if (!found.region) report_outside(site, "reads", address, bytes);
    bool first_use = false;
    for (int64_t i = found.first; found.region->histories && i <= found.last; i++) {
        History *history = history_of(site.thread->launch, found.region, i);
        if (!follows(site.thread, history->write))
            report_unordered(site, "reads", name_element(found.region, i), history->write, true);
        first_use |= !history->write.line && !history->read.line;
        if (follows(site.thread, history->read)) history->read = use_at(site);
    }
    if (first_use) check_written_earlier(site, found.region->tensor, address, bytes);
}

void evt_sim_check_global_write(Site site, const void *start, size_t bytes) {
    check_earlier_kernels_are_over(site, "writes", start, bytes);
    const Launch *launch = site.thread->launch;
    const uintptr_t address = (uintptr_t)start;
    const Elements found = find_elements(launch, address, bytes, true);
    if (!found.region) {
        const Region *input = find_elements(launch, address, bytes, false).region;
        if (!input) report_outside(site, "writes", address, bytes);
        evt_sim_refuse(site, "an input is overwritten", "writes to %s", input->tensor->name);
    }
    const bool is_output = found.region->tensor->use == EVT_OUTPUT;
    for (int64_t i = found.first; found.region->histories && i <= found.last; i++) {
        History *history = history_of(site.thread->launch, found.region, i);
        if (is_output && history->write.line && !history->read.line)
            report_two_values(site, name_element(found.region, i), history->write);
        if (!follows(site.thread, history->write))
            report_unordered(site, "writes", name_element(found.region, i), history->write, true);
        if (!follows(site.thread, history->read))
            report_unordered(site, "writes", name_element(found.region, i), history->read, false);
        *history = (History){.write = use_at(site)};
    }
}

void evt_sim_check_global_alignment(Site site, const void *start, size_t alignment) {
    if ((uintptr_t)start % alignment)
        evt_sim_refuse(site, "misaligned global memory",
                       "accesses %s, whose address is no multiple of %zu",
                       name_global(site.thread->launch, (uintptr_t)start).text, alignment);
}

/* A longer stretch is moved 16 bytes at a time. */
static size_t alignment_for(size_t bytes) {
    return bytes < 16 ? bytes : 16;
}

const void *evt_sim_load(const void *pointer, size_t bytes, int line) {
    const Thread *self = evt_sim_enter("EVT_LOAD", line);
    evt_sim_check_global_alignment(self->site, pointer, alignment_for(bytes));
    evt_sim_check_global_read(self->site, pointer, bytes);
    return pointer;
}

void *evt_sim_store(void *pointer, size_t bytes, int line) {
    const Thread *self = evt_sim_enter("EVT_STORE", line);
    evt_sim_check_global_alignment(self->site, pointer, alignment_for(bytes));
    evt_sim_check_global_write(self->site, pointer, bytes);
    JOURNAL(activity, self, AT_STORING);
    return pointer;
}

void evt_sim_post_mark(void *place, uint64_t mark, int line) {
    Thread *self = evt_sim_enter("post_mark", line);
    evt_sim_check_global_alignment(self->site, place, sizeof mark);
    evt_sim_check_global_write(self->site, place, sizeof mark);
    memcpy(place, &mark, sizeof mark);
    self->warp->now++;
}

/* Clusters run one after another, so a mark that is not there yet never will be. */
void evt_sim_await_mark(void *place, uint64_t mark, int line) {
    static const Collective vote = {WHOLE_WARP};
    Thread *self = evt_sim_enter("await_mark", line);
    evt_sim_converge(self, &vote, NULL);
    const Elements found = find_elements(self->launch, (uintptr_t)place, sizeof mark, true);
    if (!found.region) report_outside(self->site, "awaits", (uintptr_t)place, sizeof mark);
    evt_sim_check_global_alignment(self->site, place, sizeof mark);
    if (memcmp(place, &mark, sizeof mark) != 0) {
        evt_sim_title("deadlock");
        cite_access(self->site, "awaits a mark in", (uintptr_t)place, sizeof mark);
        evt_sim_conclude("No cluster that started earlier has posted it there.");
    }
    if (found.region->histories)
        self->marked = history_of(self->launch, found.region, found.first)->write;
    evt_sim_check_global_read(self->site, place, sizeof mark);
    evt_sim_check_global_write(self->site, place, sizeof mark);
    memset(place, 0, sizeof mark);
}

static Launch *use_counter(const char *primitive, const uint32_t *counter, int line) {
    const Thread *self = evt_sim_enter(primitive, line);
    Launch *launch = self->launch;
    if (!counter || counter != launch->kernel->tickets)
        evt_sim_refuse(self->site, "not modelled",
                       "is not on the counter that the launch has zeroed");
    if (!find_elements(launch, (uintptr_t)counter, EVT_COUNTER_BYTES, true).region)
        report_outside(self->site, "changes", (uintptr_t)counter, EVT_COUNTER_BYTES);
    return launch;
}

uint32_t evt_sim_take_ticket(uint32_t *counter, int line) {
    return use_counter("take_ticket", counter, line)->tickets++;
}

/* Clusters run one after another, so the first takes every ticket, as it might on a GPU whose other
 * SMs are held up. An odd seed stands for a GPU on which all start together. */
uint32_t evt_sim_settle_tickets(uint32_t *counter, uint32_t clusters, int line) {
    Launch *launch = use_counter("settle_tickets", counter, line);
    const uint32_t mark = launch->starts_together || clusters == 1 ? EVT_IN_TURN : 0;
    launch->tickets |= mark;
    return mark;
}
