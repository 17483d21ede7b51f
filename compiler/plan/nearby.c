/* Small changes to a good schedule, in the settings that the cost model knows least about. */
#include "plan/shortlist.h"

typedef struct {
    Arena *arena;
    const Graph *graph;
    const Target *target;
    const int64_t *sizes;
    const Plan *plan;
    ScheduleTexts found;
} Neighbours;

static void add(Neighbours *near, const Schedule *schedule) {
    const Strategy *strategy = try_schedule(near->arena, near->graph, schedule, near->target);
    if (strategy)
        PUSH(near->arena, near->found,
             schedule_text(near->arena, main_plan(strategy, near->sizes)));
}

static void vary_step(Neighbours *near, int step) {
    Schedule schedule = near->plan->graph->schedule;
    schedule.tile[near->plan->phases.items[0]->dim->index].value = step;
    schedule.stages.value = 0;
    add(near, &schedule);
}

/* A narrower tile, of whole cache lines, leaves room for more stages. */
static void narrow(Neighbours *near) {
    const Axis *axis = &near->plan->tile->axes[AXIS_COLS];
    Schedule schedule = near->plan->graph->schedule;
    schedule.tile[axis->dim->index].value = (axis->length - 1) / SLAB_ROWS * SLAB_ROWS;
    schedule.stages.value = 0;
    if (axis->length > SLAB_ROWS && !axis->boxed && !axis->dim->implied) add(near, &schedule);
}

static void vary_stages(Neighbours *near, int stages) {
    Schedule schedule = near->plan->graph->schedule;
    schedule.stages.value = stages;
    if (stages > 1) add(near, &schedule);
}

/* In a single wave, the order of the tiles makes no difference. */
static bool has_waves(const Neighbours *near) {
    return formula_at(near->plan->grid.waves, near->plan->graph, near->sizes) > 1;
}

static void vary_band(Neighbours *near, AxisId id, int band) {
    const Dim *dim = near->plan->tile->axes[id].dim;
    Schedule schedule = near->plan->graph->schedule;
    if (dim->implied || !has_waves(near)) return;
    memset(schedule.raster, 0, sizeof schedule.raster);
    schedule.raster[dim->index].value = band;
    add(near, &schedule);
}

static void vary_cluster(Neighbours *near, int rows, int cols) {
    const Plan *plan = near->plan;
    Schedule schedule = plan->graph->schedule;
    const int blocks[AXIS_COUNT] = {rows, cols};
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &plan->tile->axes[id];
        if (!plan->target->has_clusters || axis->dim->implied) return;
        if (blocks[id] > 1 && !axis->outer && near->sizes[axis->dim->index] <= axis->length) return;
        schedule.cluster[axis->dim->index].value = blocks[id];
    }
    if (rows == plan->tile->axes[AXIS_ROWS].cluster && cols == plan->tile->axes[AXIS_COLS].cluster)
        return;
    memset(schedule.raster, 0, sizeof schedule.raster);
    add(near, &schedule);
}

ScheduleTexts nearby_schedules(Arena *arena, const Graph *graph, const Target *target,
                               const int64_t *sizes, const Strategy *strategy) {
    const Plan *plan = main_plan(strategy, sizes);
    const int step = plan->phases.items[0]->tile;
    Neighbours near = {arena, graph, target, sizes, plan};
    vary_band(&near, !plan->band_axis, plan->band / 2);
    vary_band(&near, plan->band_axis, plan->band / 2);
    vary_stages(&near, plan->stages - max_int(plan->stages / 3, 1));
    narrow(&near);
    vary_cluster(&near, 2, 1);
    vary_cluster(&near, 1, 2);
    vary_cluster(&near, 1, 1);
    vary_step(&near, step / 2);
    vary_step(&near, step * 2);
    vary_stages(&near, plan->stages + 1);
    vary_band(&near, plan->band_axis, plan->band * 2);
    vary_band(&near, plan->band_axis, plan->band / 4);
    vary_cluster(&near, 2, 2);
    return near.found;
}
