#include "sim/tma.h"

#include "sim/bits.h"
#include "sim/global.h"
#include "sim/groups.h"
#include "sim/journal.h"
#include "sim/mbarrier_rules.h"
#include "sim/scheduler.h"
#include "sim/shared.h"
#include "sim/tensor_map.h"

#include <math.h>
#include <string.h>

enum { BOX_ALIGNMENT = 128 };

struct Copy {
    Copy *next;
    TensorMap map;
    evt_sim_corner corner;
    Block *block;
    uint32_t offset;
    Mbarrier *barrier;    /* of a load */
    uint32_t group;       /* of a store */
    uint8_t words[CHUNK]; /* of a store_remote, which has no map */
};

/* ---- Queues ---- */

static void enqueue(Cluster *cluster, Copies *queue, const Copy *copy) {
    Copy *entry;
    TAKE_SPARE(&cluster->arena, cluster->spare_copies, entry);
    *entry = *copy;
    *(queue->first ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
}

static Copy dequeue(Cluster *cluster, Copies *queue) {
    Copy *entry = queue->first, copy = *entry;
    queue->first = entry->next;
    KEEP_SPARE(cluster->spare_copies, entry);
    copy.next = NULL;
    return copy;
}

/* ---- What loads and stores share ---- */

static TensorMap open_box(const Thread *self, const evt_tensor_map *map, evt_sim_corner corner) {
    const TensorMap opened = evt_sim_open_map(self, map);
    if (!opened.rank)
        evt_sim_refuse(self->site, "illegal operand", "uses the map of %s, which is empty",
                       opened.name);
    if (opened.rank != corner.rank)
        evt_sim_refuse(self->site, "illegal operand", "gives %d coordinates, but %s has %d",
                       corner.rank, opened.name, opened.rank);
    if (corner.at[0] * opened.strides[0] % CHUNK)
        evt_sim_refuse(self->site, "misaligned global memory",
                       "starts at element %d of a row of %s, which is no multiple of 16 bytes",
                       corner.at[0], opened.name);
    return opened;
}

static Copy describe_copy(const Thread *self, const evt_tensor_map *map, evt_sim_corner corner,
                          uint32_t address) {
    Copy copy = {.map = open_box(self, map, corner), .corner = corner, .block = self->block};
    const int bytes = evt_sim_box_lines(&copy.map) * line_pitch(&copy.map);
    copy.offset = evt_sim_shared_offset(self, address, bytes, BOX_ALIGNMENT);
    return copy;
}

static int box_bytes(const Copy *copy) {
    return evt_sim_box_lines(&copy->map) * line_bytes(&copy->map);
}

/* SHARED_BASE is a multiple of every swizzle's period, so offsets swizzle as addresses do. */
static uint32_t chunk_offset(const Copy *copy, int line, int byte) {
    return swizzle_address(copy->offset + line * line_pitch(&copy->map) + byte, copy->map.swizzle);
}

void evt_sim_prefetch_map(const evt_tensor_map *map, int line) {
    evt_sim_open_map(evt_sim_enter_on_hopper("prefetch_map", line), map);
}

/* ---- Loads ---- */

static Access load_access(const Thread *self, const Copy *copy) {
    return (Access){.site = self->site,
                    .time = copy->barrier->phase + 1,
                    .slot = copy->barrier->slot,
                    .kind = BULK_LOAD};
}

static void check_load(const Thread *self, const Copy *copy) {
    const Access access = load_access(self, copy);
    for (int i = 0, lines = evt_sim_box_lines(&copy->map); i < lines; i++) {
        const Line line = evt_sim_box_line(&copy->map, copy->corner, i);
        if (line.data) evt_sim_check_global_read(self->site, line.data, line.end - line.begin);
        for (int byte = 0; byte < line_bytes(&copy->map); byte += CHUNK)
            evt_sim_touch(copy->block, chunk_offset(copy, i, byte), CHUNK, &access);
    }
    evt_sim_check_load(self, copy->barrier);
}

static void issue_load(Thread *self, Copy copy, uint32_t barrier, Block *target, bool fetches) {
    copy.block = target;
    copy.barrier = evt_sim_attach_load(self, barrier, target);
    JOURNAL(load, self, copy.barrier, copy.offset, fetches ? box_bytes(&copy) : 0);
    if (self->launch->checking) check_load(self, &copy);
    enqueue(self->cluster, &self->cluster->loads, &copy);
}

void evt_sim_tma_load(uint32_t to, const evt_tensor_map *map, evt_sim_corner corner,
                      uint32_t barrier, int line) {
    Thread *self = evt_sim_enter_on_hopper("tma_load", line);
    issue_load(self, describe_copy(self, map, corner, to), barrier, self->block, true);
}

void evt_sim_tma_multicast(uint32_t to, const evt_tensor_map *map, evt_sim_corner corner,
                           uint32_t barrier, uint16_t blocks, int line) {
    Thread *self = evt_sim_enter_on_hopper("tma_multicast", line);
    Cluster *cluster = self->cluster;
    if (!blocks || blocks >> cluster->block_count)
        evt_sim_refuse(self->site, "illegal operand", "has mask 0x%x in a cluster of %d blocks",
                       blocks, cluster->block_count);
    const Copy copy = describe_copy(self, map, corner, to);
    for (int rank = 0; rank < cluster->block_count; rank++)
        if (blocks >> rank & 1)
            issue_load(self, copy, barrier, &cluster->blocks[rank], rank == __builtin_ctz(blocks));
}

/* It lands late and is counted at an mbarrier, just as a load is. */
void evt_sim_store_remote(uint32_t to, const uint32_t words[4], uint32_t barrier, int rank,
                          int line) {
    Thread *self = evt_sim_enter_on_hopper("store_remote", line);
    Cluster *cluster = self->cluster;
    if (rank < 0 || rank >= cluster->block_count)
        evt_sim_refuse(self->site, "illegal operand", "names rank %d in a cluster of %d blocks",
                       rank, cluster->block_count);
    Copy copy = {.block = &cluster->blocks[rank], evt_sim_shared_offset(self, to, CHUNK, CHUNK)};
    memcpy(copy.words, words, CHUNK);
    copy.barrier = evt_sim_attach_load(self, barrier, copy.block);
    if (self->launch->checking) {
        const Access access = load_access(self, &copy);
        evt_sim_touch(copy.block, copy.offset, CHUNK, &access);
        evt_sim_check_load(self, copy.barrier);
    }
    enqueue(cluster, &cluster->loads, &copy);
}

static void round_chunk_to_tf32(uint8_t *chunk) {
    for (int byte = 0; byte < CHUNK; byte += sizeof(float)) {
        uint32_t bits;
        memcpy(&bits, chunk + byte, sizeof bits);
        bits = isnan(float_of(bits)) ? CANONICAL_NAN & TF32_BITS : round_off(bits, 13) << 13;
        memcpy(chunk + byte, &bits, sizeof bits);
    }
}

/* What lies outside the tensor is filled with zeros, and counts as bytes delivered. */
static void land(const Copy *copy) {
    const int lines = evt_sim_box_lines(&copy->map), bytes = line_bytes(&copy->map);
    for (int i = 0; i < lines; i++) {
        const Line line = evt_sim_box_line(&copy->map, copy->corner, i);
        for (int byte = 0; byte < bytes; byte += CHUNK) {
            uint8_t *chunk = copy->block->shared + chunk_offset(copy, i, byte);
            const int left = line.end - byte;
            memset(chunk, 0, CHUNK);
            if (line.data && byte >= line.begin && left > 0)
                memcpy(chunk, line.data + (byte - line.begin), left < CHUNK ? left : CHUNK);
            if (copy->map.rounds_to_tf32) round_chunk_to_tf32(chunk);
        }
    }
    evt_sim_complete_load(copy->barrier, box_bytes(copy));
}

bool evt_sim_land_a_load(Cluster *cluster) {
    if (!cluster->loads.first) return false;
    Copy copy = dequeue(cluster, &cluster->loads);
    for (uint32_t skips = evt_sim_random(cluster->launch, 8); skips; skips--) {
        enqueue(cluster, &cluster->loads, &copy);
        copy = dequeue(cluster, &cluster->loads);
    }
    if (copy.map.rank) {
        land(&copy);
    } else {
        memcpy(copy.block->shared + copy.offset, copy.words, CHUNK);
        evt_sim_complete_load(copy.barrier, CHUNK);
    }
    return true;
}

/* ---- Stores. The hardware clips a line to whole chunks, not to elements. ---- */

static int stored_bytes(Line line) {
    return (int)evt_ceil_div(line.end, CHUNK) * CHUNK;
}

static _Noreturn void report_overhang(const Thread *self, const Copy *copy, Line line) {
    evt_sim_title("a TMA store overwrites a row's padding");
    evt_sim_cite(self->site, "writes %d bytes past the end of a row of %s",
                 stored_bytes(line) - line.end, copy->map.name);
    evt_sim_conclude("A TMA store clips at 16 bytes, not at the element. The end of such a row "
                     "needs ordinary stores.");
}

static void check_store(const Thread *self, const Copy *copy, Access access) {
    for (int i = 0, lines = evt_sim_box_lines(&copy->map); i < lines; i++) {
        const Line line = evt_sim_box_line(&copy->map, copy->corner, i);
        if (self->launch->checking && line.end % CHUNK) report_overhang(self, copy, line);
        if (line.data) evt_sim_check_global_write(self->site, line.data, stored_bytes(line));
        for (int byte = 0; byte < line_bytes(&copy->map); byte += CHUNK) {
            access.discarded = byte >= line.end;
            evt_sim_touch(copy->block, chunk_offset(copy, i, byte), CHUNK, &access);
        }
    }
}

static void write_out(const Copy *copy) {
    for (int i = 0, lines = evt_sim_box_lines(&copy->map); i < lines; i++) {
        const Line line = evt_sim_box_line(&copy->map, copy->corner, i);
        for (int byte = 0; line.data && byte < line.end; byte += CHUNK)
            memcpy(line.data + byte, copy->block->shared + chunk_offset(copy, i, byte), CHUNK);
    }
}

static void finish_stores(Thread *self, uint32_t last_group) {
    while (self->stores.first && self->stores.first->group <= last_group) {
        const Copy copy = dequeue(self->cluster, &self->stores);
        write_out(&copy);
    }
}

void evt_sim_tma_store(const evt_tensor_map *map, evt_sim_corner corner, uint32_t from, int line) {
    Thread *self = evt_sim_enter_on_hopper("tma_store", line);
    Copy copy = describe_copy(self, map, corner, from);
    if (copy.map.rounds_to_tf32)
        evt_sim_refuse(self->site, "not modelled", "stores through a map that rounds to tf32");
    for (int dim = 0; dim < corner.rank; dim++)
        if (corner.at[dim] < 0)
            evt_sim_refuse(self->site, "illegal operand",
                           "starts at coordinate %d, but only loads may start below 0",
                           corner.at[dim]);
    const Access access = join_open_group(&self->store_groups, self, BULK_STORE);
    check_store(self, &copy, access);
    JOURNAL(work, self, &self->store_groups, UNIT_STORES, copy.offset, box_bytes(&copy));
    copy.group = access.time;
    enqueue(self->cluster, &self->stores, &copy);
    if (evt_sim_random(self->launch, 2)) finish_stores(self, copy.group);
}

void evt_sim_tma_store_commit(int line) {
    Thread *self = evt_sim_enter_on_hopper("tma_store_commit", line);
    JOURNAL(activity, self, AT_STORING);
    self->store_groups.committed++;
}

void evt_sim_tma_store_wait(int pending, int line) {
    Thread *self = evt_sim_enter_on_hopper("tma_store_wait", line);
    await_groups(&self->store_groups, self, pending);
    finish_stores(self, self->store_groups.awaited);
    learn_awaited(self, &self->store_groups);
}

void evt_sim_stores_at_exit(Thread *self) {
    check_groups_at_exit(&self->store_groups, self,
                         "a block may exit while a TMA store still reads its shared memory",
                         "tma_store", " by the thread that issued the store");
    finish_stores(self, self->store_groups.newest);
}
