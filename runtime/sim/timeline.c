/* The first warp of each role stands for the role. The ring is known by the names of its barriers,
 * `full` and `empty`. */
#include "sim/timeline.h"

#include "sim/mbarrier.h"
#include "sim/trace.h"

#include <string.h>

/* From top to bottom: the producer and its copies, the ring, and then each other role, with its
 * work on the tensor cores under it. */
enum {
    MAX_STAGES = 64,
    TRACK_FIRST_ROLE = 0,
    TRACK_LOADS = 2,
    TRACK_STAGES,
    TRACK_OTHER_ROLES = TRACK_STAGES + MAX_STAGES,
    TRACK_STORES = TRACK_OTHER_ROLES + 2 * MAX_BLOCK_WARPS,
    TRACK_COUNT,
};

/* The main loop runs from a tile's first work on the tensor cores to its last, and the epilogue
 * from there to the last store. */
typedef struct {
    Activity latest;
    int64_t first_product, last_product, last_store;
} Progress;

typedef struct {
    int64_t landed, taken, released;
} Stage;

typedef struct {
    bool is_named[TRACK_COUNT];
    Progress warps[MAX_BLOCK_WARPS];
    Stage stages[MAX_STAGES];
} Tracks;

struct Timeline {
    Tracks blocks[MAX_CLUSTER_BLOCKS];
};

Timeline *evt_sim_new_timeline(Cluster *cluster) {
    return NEW(&cluster->arena, Timeline, 1);
}

typedef struct {
    const Block *block;
    int number;
    Name name;
} Track;

static void draw(Timeline *timeline, Track track, const char *name, int64_t begin, int64_t end) {
    bool *is_named = &timeline->blocks[track.block->rank].is_named[track.number];
    if (end <= begin) return;
    if (!*is_named) evt_sim_name_track(track.block, track.number, track.name.text);
    *is_named = true;
    evt_sim_draw(track.block, track.number, name, begin, end);
}

/* ---- The ring ---- */

/* The mbarrier's place in the buffer of this name, or -1. */
static int stage_of(const Mbarrier *barrier, const char *name) {
    if (!barrier) return -1;
    const Location at = evt_sim_locate(barrier->block->cluster->launch->kernel, barrier->offset);
    if (!at.buffer || at.buffer->count > MAX_STAGES) return -1;
    return strcmp(at.buffer->name, name) == 0 ? at.part : -1;
}

void evt_sim_show_signal(Timeline *timeline, const Signal *signal) {
    const int filled = stage_of(signal->mbarrier, "full");
    const int number = filled >= 0 ? filled : stage_of(signal->mbarrier, "empty");
    if (number < 0) return;
    const Block *block = signal->mbarrier->block;
    const Track track = {block, TRACK_STAGES + number, evt_sim_name("stage %d", number)};
    Stage *stage = &timeline->blocks[block->rank].stages[number];
    if (filled >= 0) {
        /* Another block of the cluster may hear of the release a few cycles sooner. */
        draw(timeline, track, "filling",
             signal->begin > stage->released ? signal->begin : stage->released, signal->end);
        *stage = (Stage){.landed = signal->end};
    } else if (stage->taken) {
        draw(timeline, track, "ready", stage->landed, stage->taken);
        draw(timeline, track, "in use", stage->taken, signal->end);
        *stage = (Stage){.released = signal->end};
    }
}

static void note_taking(Timeline *timeline, const Mbarrier *barrier, int64_t time) {
    const int number = stage_of(barrier, "full");
    Stage *stage = number < 0 ? NULL : &timeline->blocks[barrier->block->rank].stages[number];
    if (stage && !stage->taken) stage->taken = time;
}

/* ---- Warps ---- */

static bool leads_its_role(const Warp *warp) {
    return warp->index == 0 || evt_sim_role(warp) != evt_sim_role(warp - 1);
}

static Track track_of(const Warp *warp) {
    return (Track){warp->block,
                   warp->index ? TRACK_OTHER_ROLES + 2 * warp->index : TRACK_FIRST_ROLE,
                   evt_sim_name("%s", evt_sim_role(warp))};
}

static Progress *progress_of(Timeline *timeline, const Warp *warp) {
    return &timeline->blocks[warp->block->rank].warps[warp->index];
}

static void finish_tile(Timeline *timeline, const Warp *warp) {
    const Progress *progress = progress_of(timeline, warp);
    draw(timeline, track_of(warp), "main loop", progress->first_product, progress->last_product);
    if (progress->latest == AT_STORING)
        draw(timeline, track_of(warp), progress->last_product ? "epilogue" : "compute and store",
             progress->last_product, progress->last_store);
}

static void note_activity(Timeline *timeline, const Warp *warp, Activity activity, int64_t begin,
                          int64_t end) {
    Progress *progress = progress_of(timeline, warp);
    if (activity == AT_MULTIPLYING && progress->latest != AT_MULTIPLYING) {
        finish_tile(timeline, warp);
        progress->first_product = begin;
    }
    *(activity == AT_MULTIPLYING ? &progress->last_product : &progress->last_store) = end;
    progress->latest = activity;
}

void evt_sim_show_entry(Timeline *timeline, const Warp *warp, const Entry *entry, int64_t begin,
                        int64_t end) {
    const Signal *awaited = entry->kind == ENTRY_WAIT ? entry->signal : NULL;
    if (awaited) note_taking(timeline, awaited->mbarrier, end);
    if (!leads_its_role(warp)) return;
    if (entry->activity) note_activity(timeline, warp, entry->activity, begin, end);
    if (!awaited) return;
    const Name name = awaited->mbarrier ? evt_sim_name_mbarrier(warp->lanes, awaited->mbarrier)
                                        : evt_sim_name("%s", awaited->name);
    draw(timeline, track_of(warp), evt_sim_name("wait for %s", name.text).text, begin, end);
}

void evt_sim_show_end(Timeline *timeline, const Warp *warp, int64_t time, bool is_cut_short) {
    if (!leads_its_role(warp)) return;
    finish_tile(timeline, warp);
    if (is_cut_short) draw(timeline, track_of(warp), "the trace stops here", time, time + 1000);
}

/* ---- Units ---- */

static Name name_copy(const Block *block, const Entry *entry) {
    const Name part =
        evt_sim_name_part(evt_sim_locate(block->cluster->launch->kernel, entry->offset));
    return evt_sim_name("%s %s", entry->unit == UNIT_LOADS ? "into" : "from", part.text);
}

void evt_sim_show_work(Timeline *timeline, const Warp *warp, const Entry *entry, int64_t begin,
                       int64_t end) {
    const Block *block = warp->block;
    const Track own = track_of(warp);
    if (entry->unit == UNIT_LOADS)
        draw(timeline, (Track){block, TRACK_LOADS, {"loads"}}, name_copy(block, entry).text, begin,
             end);
    if (entry->unit == UNIT_STORES)
        draw(timeline, (Track){block, TRACK_STORES, {"TMA stores"}}, name_copy(block, entry).text,
             begin, end);
    if (entry->unit == UNIT_TENSOR_CORE && leads_its_role(warp))
        draw(timeline,
             (Track){block, own.number + 1, evt_sim_name("tensor cores for %s", own.name.text)},
             "wgmma", begin, end);
}
