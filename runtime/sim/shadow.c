#include "sim/shadow.h"

#include "sim/clock.h"
#include "sim/race.h"

#include <string.h>

typedef struct {
    Access *items;
    int count, capacity;
} Accesses;

/* The history of one chunk. */
struct Cell {
    Accesses writes, reads;
    bool may_stay_unwritten;
};

void evt_sim_start_shadow(Block *block) {
    const int bytes = block->cluster->launch->kernel->shared_bytes;
    block->shadow = NEW(&block->cluster->arena, Cell, evt_ceil_div(bytes, CHUNK));
}

static bool in_async_proxy(AccessKind kind) {
    return kind == BULK_LOAD || kind == BULK_STORE || kind == WGMMA_READ;
}

static void check_order(const Block *block, uint32_t chunk, const Access *earlier,
                        const Access *later, uint32_t bytes) {
    const Thread *thread = later->site.thread;
    const uint32_t offset = chunk + __builtin_ctz(bytes);
    if (earlier->kind == MBARRIER_INIT) evt_sim_report_clobber(block, offset, earlier, later);
    if (earlier->kind == FETCH_IN_FLIGHT || !knows(thread, earlier->slot, earlier->time))
        evt_sim_report_race(block, offset, earlier, later);
    if (!in_async_proxy(earlier->kind) && in_async_proxy(later->kind) &&
        !knows_fenced(thread, earlier->slot, earlier->time))
        evt_sim_report_unfenced(block, offset, earlier, later);
}

/* Returns which of `bytes` the earlier accesses touched. */
static uint32_t check_against(const Block *block, uint32_t chunk, const Accesses *earlier,
                              const Access *later, uint32_t bytes) {
    uint32_t touched = 0;
    for (int i = 0; i < earlier->count; i++) {
        const uint32_t common = earlier->items[i].bytes & bytes;
        if (common) check_order(block, chunk, &earlier->items[i], later, common);
        touched |= common;
    }
    return touched;
}

/* Whatever is ordered after a write is ordered after all that the write was, too. */
static void forget(Accesses *list, uint32_t bytes) {
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        list->items[i].bytes &= ~bytes;
        if (list->items[i].bytes) list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

static Access *add_entry(Arena *arena, Accesses *list) {
    if (list->count == list->capacity) {
        list->capacity = list->capacity ? 4 * list->capacity : 1;
        Access *items = NEW(arena, Access, list->capacity);
        if (list->count) memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
    }
    return &list->items[list->count++];
}

/* An agent's later read stands for its earlier one, which keeps the list bounded. */
static Access *entry_for_read(Arena *arena, Accesses *reads, int slot, uint32_t bytes) {
    for (int i = reads->count - 1; i >= 0; i--)
        if (reads->items[i].slot == slot && reads->items[i].bytes == bytes) return &reads->items[i];
    return add_entry(arena, reads);
}

void evt_sim_touch(Block *block, uint32_t offset, int bytes, const Access *access) {
    if (!block->shadow) return;
    Cell *cell = &block->shadow[offset / CHUNK];
    const uint32_t chunk = offset - offset % CHUNK, set = ((1u << bytes) - 1) << offset % CHUNK;
    Access *entry;
    if (is_write(access->kind)) {
        /* Reads first: when both are unordered, the reader is the one that was let down. */
        check_against(block, chunk, &cell->reads, access, set);
        check_against(block, chunk, &cell->writes, access, set);
        forget(&cell->reads, set);
        forget(&cell->writes, set);
        entry = add_entry(&block->cluster->arena, &cell->writes);
    } else {
        const uint32_t unwritten = set & ~check_against(block, chunk, &cell->writes, access, set);
        if (unwritten && !access->discarded && !cell->may_stay_unwritten)
            evt_sim_report_unwritten(block, chunk + __builtin_ctz(unwritten), access);
        entry = entry_for_read(&block->cluster->arena, &cell->reads, access->slot, set);
    }
    *entry = *access;
    entry->bytes = (uint16_t)set;
}

void evt_sim_excuse_chunks(const Block *block, uint32_t offset, uint32_t bytes) {
    for (uint32_t at = offset; block->shadow && at < offset + bytes; at += CHUNK)
        block->shadow[at / CHUNK].may_stay_unwritten = true;
}

/* Any access since the copy was issued has been reported, so its entry is still there. */
void evt_sim_note_fetched(const Thread *thread, uint32_t offset) {
    if (!thread->block->shadow) return;
    const Accesses *writes = &thread->block->shadow[offset / CHUNK].writes;
    for (Access *write = writes->items; write < writes->items + writes->count; write++) {
        if (!(write->bytes >> offset % CHUNK & 1)) continue;
        write->kind = FETCHED;
        write->time = thread->warp->now;
    }
}
