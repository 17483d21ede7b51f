#include "host/allocations.h"

#include "host/error.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    uintptr_t start;
    size_t bytes;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;
static atomic_bool any_noted; /* so that a launch on a GPU takes no lock */

/* Blocks are disjoint, so an empty one compares equal to the one that it lies in. */
static int compare(const void *left, const void *right) {
    const Block *a = left, *b = right;
    return (a->start > b->start + b->bytes) - (b->start > a->start + a->bytes);
}

static Block *find(Block key) {
    Block *const *node = tfind(&key, &blocks, compare);
    return node ? *node : NULL;
}

static void forget(Block *block) {
    tdelete(block, &blocks, compare);
    free(block);
}

bool evt_note_allocation(const void *start, size_t bytes) {
    Block *block = malloc(sizeof *block);
    if (!block) return false;
    *block = (Block){(uintptr_t)start, bytes};
    any_noted = true;
    pthread_mutex_lock(&lock);
    /* Another library's copy of the runtime may have freed what lay here. */
    for (Block *stale; (stale = find(*block));) forget(stale);
    const bool noted = tsearch(block, &blocks, compare) != NULL;
    pthread_mutex_unlock(&lock);
    if (!noted) free(block);
    return noted;
}

void evt_forget_allocation(const void *start) {
    pthread_mutex_lock(&lock);
    Block *block = find((Block){(uintptr_t)start});
    if (block) forget(block);
    pthread_mutex_unlock(&lock);
}

evt_status evt_check_allocation(const char *who, const char *name, const void *data, size_t bytes) {
    if (!any_noted) return EVT_OK;
    pthread_mutex_lock(&lock);
    const Block *found = find((Block){(uintptr_t)data});
    const Block block = found ? *found : (Block){0};
    pthread_mutex_unlock(&lock);
    const size_t offset = (uintptr_t)data - block.start;
    if (!found || bytes <= block.bytes - offset) return EVT_OK;
    if (offset == 0)
        return evt_fail(EVT_BAD_ARGUMENT, "%s: %s needs %zu bytes, but evt_alloc gave it %zu", who,
                        name, bytes, block.bytes);
    return evt_fail(EVT_BAD_ARGUMENT,
                    "%s: %s needs %zu bytes, but has %zu: it starts at byte %zu of the %zu that "
                    "evt_alloc gave",
                    who, name, bytes, block.bytes - offset, offset, block.bytes);
}
