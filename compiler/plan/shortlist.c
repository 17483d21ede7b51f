/* What `evtc tune` times: a varied choice among the plans that the cost model likes, and then
 * small changes to the best. */
#include "plan/shortlist.h"
#include "graph/counts.h"
#include "plan/planner.h"
#include <math.h>

enum {
    LONG_K_BLOCK_SLICES = 8,
    LEAST_K_BLOCKS_PER_PART = 4,
    LARGEST_TILE_ACCUMULATORS = 128 * 256,
};

/* Plans of one family differ only in the traits from TRAIT_COLS on. */
enum {
    TRAIT_PINGPONG,
    TRAIT_ORDER,
    TRAIT_ROWS,
    TRAIT_CLUSTER,
    TRAIT_PARTS,
    TRAIT_ODD,
    TRAIT_COLS,
    TRAIT_K_BLOCK,
    TRAIT_COUNT
};

/* Factors on a plan's time, as the choice sees it. The first two apply once for each plan that is
 * already chosen. */
static const double shared_trait[TRAIT_COUNT] = {1.01, 1.005, 1.005, 1.015,
                                                 1.01, 1.005, 1.003, 1.002};
static const double SAME_FAMILY = 1.06, ODD_WIDTH = 1.03, OWN_CHOICE = 0.7, HOPELESS = 3;

typedef struct {
    const char *text;
    int traits[TRAIT_COUNT];
    double cycles, handicap;
    bool offered;
} Candidate;

struct Shortlist {
    Arena *arena;
    const int64_t *given;
    int64_t sizes[MAX_DIMS]; /* with those that are expected for the graph in hand */
    VEC(Candidate *) candidates;
    Map by_text;
    const Candidate *latest;
    double least_cycles;
};

/* ---- Sizes ---- */

static double count_points(const Graph *graph, DimSet dims, const int64_t *sizes) {
    double count = 1;
    EACH (dim, graph->dims)
        if ((dims & dim_bit(dim)) && !dim->implied) count *= (double)sizes[dim->index];
    return count;
}

static double multiply_adds(const Plan *plan, const int64_t *sizes) {
    double count = 0;
    EACH (product, plan->gemm->products)
        count += count_wanted(plan->graph, multiplied_dims(product), sizes);
    return count;
}

const Plan *main_plan(const Variant *variant, const int64_t *sizes) {
    const Plan *largest = variant->plans.items[0];
    EACH (plan, variant->plans)
        if (multiply_adds(plan, sizes) > multiply_adds(largest, sizes)) largest = plan;
    return largest;
}

static double count_results(const Plan *plan, const int64_t *sizes) {
    return count_points(plan->graph, plan->gemm->dims, sizes) * plan->gemm->accumulators.count;
}

/* ---- One candidate ---- */

/* Whether a smaller tile, or one without a partner, would hold all of an axis too. */
static bool is_oversized(const Plan *plan, AxisId id, const int64_t *sizes) {
    const Axis *axis = &plan->tile->axes[id];
    EACH (dim, plan->graph->dims)
        if ((axis->boxed & dim_bit(dim)) &&
            plan->tile->extents[dim->index] >= 2 * count_points(plan->graph, dim_bit(dim), sizes))
            return true;
    const double length = count_points(plan->graph, dim_bit(axis->dim) | axis->outer, sizes);
    const int unit = id == AXIS_ROWS ? SLAB_ROWS : min_int(lowest_bit(axis->length), BLOCK_COLS);
    return axis->cluster > 1 ? axis->length >= length : axis->length - unit >= length;
}

/* Such a width may fill the last wave, but its subtiles straddle cache lines. */
static bool has_odd_width(const Plan *plan) {
    const int cols = tile_cols(plan->tile);
    return cols > SLAB_ROWS && cols % SLAB_ROWS;
}

static bool has_short_parts(const Plan *plan, const int64_t *sizes) {
    const MainLoop *loop = plan->loops.items[0];
    return loop->split && count_points(plan->graph, dim_bit(loop->dim) | loop->over, sizes) <
                              (double)LEAST_K_BLOCKS_PER_PART * loop->tile * count_parts(loop);
}

/* The parts of a split sum are written, and read again by a row kernel. */
static double combining_cycles(const Plan *plan, const int64_t *sizes) {
    const MainLoop *loop = plan->loops.items[0];
    const double bytes = 2.0 * sizeof(float) * count_parts(loop) * count_results(plan, sizes);
    return loop->split ? plan->target->costs->combining_launch_cycles +
                             bytes / plan->target->costs->combining_bytes_per_cycle
                       : 0;
}

/* No plan is faster than its operands arrive, so near that bound all deserve a try. */
static double reading_cycles(const Plan *plan, const int64_t *sizes) {
    double bytes = 0;
    EACH (loop, plan->loops)
        EACH (operand, loop->operands)
            bytes += count_reached(plan->graph, operand->access, sizes) *
                     slice_bytes(loop, operand) / loop->slice;
    return bytes / plan->target->costs->dram_bytes_per_cycle;
}

void note_candidate(Shortlist *shortlist, const Plan *plan, double cycles) {
    const Axis *rows = &plan->tile->axes[AXIS_ROWS], *cols = &plan->tile->axes[AXIS_COLS];
    const MainLoop *loop = plan->loops.items[0];
    const int64_t *sizes = shortlist->sizes;
    if (is_oversized(plan, AXIS_ROWS, sizes) || is_oversized(plan, AXIS_COLS, sizes) ||
        has_short_parts(plan, sizes))
        return;
    const char *text = schedule_text(shortlist->arena, plan);
    if (map_get(&shortlist->by_text, text)) return;
    Candidate *candidate =
        MAKE(shortlist->arena, Candidate, text,
             {plan->tile->pingpong, rows->dim->index, rows->length, rows->cluster - cols->cluster,
              count_parts(loop), has_odd_width(plan), cols->length, loop->tile});
    candidate->cycles = hypot(cycles, reading_cycles(plan, sizes)) + combining_cycles(plan, sizes);
    candidate->handicap = has_odd_width(plan) ? ODD_WIDTH : 1;
    map_put(&shortlist->by_text, text, candidate);
    PUSH(shortlist->arena, shortlist->candidates, candidate);
    shortlist->least_cycles = fmin(shortlist->least_cycles, candidate->cycles);
}

/* ---- All of them ---- */

/* The cost model is told what to expect of ragged dimensions. */
static void list_schedule(Shortlist *shortlist, const Plan *model, const Schedule *wanted) {
    Graph graph = *model->graph;
    EACH (dim, graph.dims)
        if (dim->derived) graph.schedule.sizes[dim->index] = shortlist->sizes[dim->index];
    Plan bare = {&graph, model->placement, model->gemm, model->target};
    search_plans(shortlist->arena, &bare, wanted, shortlist);
}

/* Left to itself, the search tries a cluster in only one direction, and one length of K block. */
static void list_variations(Shortlist *shortlist, const Plan *model) {
    const MainLoop *loop = model->loops.items[0];
    const int most_slices = loop->dim->stands_for ? 0 : LONG_K_BLOCK_SLICES;
    expect_sizes(model->graph, shortlist->given, shortlist->sizes);
    for (int slices = 0; slices <= most_slices; slices += LONG_K_BLOCK_SLICES) {
        Schedule wanted = model->graph->schedule;
        if (slices) wanted.tile[loop->dim->index].value = slices * loop->slice;
        list_schedule(shortlist, model, &wanted);
        EACH (dim, model->graph->dims) {
            if (!model->target->has_clusters || dim->implied || dim->derived ||
                !(model->gemm->dims & dim_bit(dim)))
                continue;
            Schedule paired = wanted;
            paired.cluster[dim->index].value = 2;
            list_schedule(shortlist, model, &paired);
        }
    }
}

/* A tile of sorted rows is a block of them, and each length of that makes another graph. Returns
 * false if the plan has no such rows. */
static bool list_block_lengths(Shortlist *shortlist, const Graph *graph, const Plan *model,
                               Schedule schedule) {
    static const int lengths[] = {16, 32, 64, 128, 192, 256};
    const SortedRows *sorted =
        sorted_among(model->graph, multiplied_dims(model->gemm->products.items[0]));
    for (int i = 0; sorted && i < COUNT(lengths); i++) {
        schedule.tile[written_dim(sorted->row)->index].value = lengths[i];
        const Variant *variant = try_schedule(shortlist->arena, graph, &schedule, model->target);
        if (variant) list_variations(shortlist, main_plan(variant, shortlist->given));
    }
    return sorted;
}

static void favour(const Shortlist *shortlist, const Variant *variant) {
    const Gemm *gemm = main_plan(variant, shortlist->given)->gemm;
    EACH (launched, variant->placement->kernels) {
        EACH (plan, launched->choices) {
            Candidate *candidate =
                map_get(&shortlist->by_text, schedule_text(shortlist->arena, plan));
            if (candidate && plan->gemm == gemm) candidate->handicap = OWN_CHOICE;
        }
    }
}

Shortlist *make_shortlist(Arena *arena, const Graph *graph, const Target *target,
                          const int64_t *sizes, const Variants *own) {
    static const int splits[] = {0, 2, 3, 4, 6, 8, 16};
    Shortlist *shortlist =
        MAKE(arena, Shortlist, arena, sizes, .by_text = {.arena = arena}, .least_cycles = INFINITY);
    Schedule schedule = {.written = true};
    EACH (dim, graph->dims) schedule.sizes[dim->index] = sizes[dim->index];
    const Schedule *usual = &LAST(*own)->graph->schedule;
    schedule.converts = usual->converts;
    schedule.unchained = usual->unchained;
    for (int i = 0; i < COUNT(splits); i++) {
        schedule.split.value = splits[i];
        /* Whole rows stay in their tiles, as they do with no schedule, unless the sum is split. */
        schedule.spreads = usual->spreads && !splits[i];
        schedule.finishes = usual->finishes && !splits[i];
        const Variant *variant = try_schedule(arena, graph, &schedule, target);
        if (!variant) break;
        const Plan *model = main_plan(variant, sizes);
        if (!list_block_lengths(shortlist, graph, model, schedule))
            list_variations(shortlist, model);
        int64_t expected[MAX_DIMS];
        expect_sizes(model->graph, sizes, expected);
        if (count_results(model, expected) > target->costs->sm_count * LARGEST_TILE_ACCUMULATORS)
            break;
    }
    EACH (variant, *own) favour(shortlist, variant);
    return shortlist;
}

/* ---- The choice ---- */

const char *next_schedule(Shortlist *shortlist) {
    Candidate *best = NULL;
    EACH (candidate, shortlist->candidates) {
        if (candidate->offered || candidate->cycles > HOPELESS * shortlist->least_cycles) continue;
        if (!best || candidate->cycles * candidate->handicap < best->cycles * best->handicap)
            best = candidate;
    }
    shortlist->latest = best;
    if (!best) return NULL;
    best->offered = true;
    return best->text;
}

void accept_schedule(Shortlist *shortlist) {
    EACH (candidate, shortlist->candidates) {
        bool same_family = true;
        for (int i = 0; i < TRAIT_COUNT; i++) {
            const bool shared = candidate->traits[i] == shortlist->latest->traits[i];
            if (shared) candidate->handicap *= shared_trait[i];
            if (!shared && i < TRAIT_COLS) same_family = false;
        }
        if (same_family) candidate->handicap *= SAME_FAMILY;
    }
}

/* ---- Changes in the settings that the cost model knows least about ---- */

typedef struct {
    Arena *arena;
    const Graph *graph;
    const Target *target;
    const Plan *plan;
    int64_t sizes[MAX_DIMS]; /* with those that are expected for its graph */
    Schedule written;        /* its own, by the dimensions of the source */
    ScheduleTexts found;
} Neighbours;

static void add(Neighbours *near, const Schedule *schedule) {
    const Variant *variant = try_schedule(near->arena, near->graph, schedule, near->target);
    if (variant)
        PUSH(near->arena, near->found, schedule_text(near->arena, main_plan(variant, near->sizes)));
}

static Schedule as_written(const Graph *graph) {
    Schedule schedule = graph->schedule;
    Setting *const lists[] = {schedule.tile, schedule.cluster, schedule.raster};
    EACH (dim, graph->dims)
        for (int i = 0; dim->stands_for && i < COUNT(lists); i++) {
            lists[i][dim->stands_for->index] = lists[i][dim->index];
            lists[i][dim->index] = (Setting){0};
        }
    return schedule;
}

static void vary_k_block(Neighbours *near, int k_block) {
    Schedule schedule = near->written;
    schedule.tile[written_dim(near->plan->loops.items[0]->dim)->index].value = k_block;
    schedule.stages.value = 0;
    add(near, &schedule);
}

/* A narrower tile, of whole cache lines, leaves room for more stages. */
static void narrow(Neighbours *near) {
    const Axis *axis = &near->plan->tile->axes[AXIS_COLS];
    Schedule schedule = near->written;
    schedule.tile[written_dim(axis->dim)->index].value = (axis->length - 1) / SLAB_ROWS * SLAB_ROWS;
    schedule.stages.value = 0;
    if (axis->length > SLAB_ROWS && !axis->boxed && !axis->dim->implied) add(near, &schedule);
}

static void vary_stages(Neighbours *near, int stages) {
    Schedule schedule = near->written;
    schedule.stages.value = stages;
    if (stages > 1) add(near, &schedule);
}

/* In a single wave, the order of the tiles makes no difference. */
static bool has_waves(const Neighbours *near) {
    return formula_at(near->plan->grid.waves, near->plan->graph, near->sizes) > 1;
}

static void vary_raster(Neighbours *near, AxisId id, int raster_group) {
    const Dim *dim = near->plan->tile->axes[id].dim;
    Schedule schedule = near->written;
    if (dim->implied || !has_waves(near)) return;
    memset(schedule.raster, 0, sizeof schedule.raster);
    schedule.raster[written_dim(dim)->index].value = raster_group;
    add(near, &schedule);
}

static void vary_cluster(Neighbours *near, int rows, int cols) {
    const Plan *plan = near->plan;
    Schedule schedule = near->written;
    const int blocks[AXIS_COUNT] = {rows, cols};
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &plan->tile->axes[id];
        if (!plan->target->has_clusters || axis->dim->implied) return;
        if (blocks[id] > 1 && !axis->outer && near->sizes[axis->dim->index] <= axis->length) return;
        schedule.cluster[written_dim(axis->dim)->index].value = blocks[id];
    }
    if (rows == plan->tile->axes[AXIS_ROWS].cluster && cols == plan->tile->axes[AXIS_COLS].cluster)
        return;
    memset(schedule.raster, 0, sizeof schedule.raster);
    add(near, &schedule);
}

ScheduleTexts nearby_schedules(Arena *arena, const Graph *graph, const Target *target,
                               const int64_t *sizes, const Variant *variant) {
    const Plan *plan = main_plan(variant, sizes);
    const int k_block = plan->loops.items[0]->tile;
    Neighbours near = {arena, graph, target, plan, .written = as_written(plan->graph)};
    expect_sizes(plan->graph, sizes, near.sizes);
    vary_raster(&near, !plan->raster_axis, plan->raster_group / 2);
    vary_raster(&near, plan->raster_axis, plan->raster_group / 2);
    vary_stages(&near, plan->stages - max_int(plan->stages / 3, 1));
    narrow(&near);
    vary_cluster(&near, 2, 1);
    vary_cluster(&near, 1, 2);
    vary_cluster(&near, 1, 1);
    vary_k_block(&near, k_block / 2);
    vary_k_block(&near, k_block * 2);
    vary_stages(&near, plan->stages + 1);
    vary_raster(&near, plan->raster_axis, plan->raster_group * 2);
    vary_raster(&near, plan->raster_axis, plan->raster_group / 4);
    vary_cluster(&near, 2, 2);
    return near.found;
}
