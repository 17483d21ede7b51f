#include "plan/facts.h"

/* ---- Tiles ---- */

static const Formula *setting(Arena *arena, const int *field) {
    return MAKE(arena, Formula, FORMULA_NUMBER, *field, field);
}

static const Formula *count_boxes(Arena *arena, const Graph *graph, DimSet dims,
                                  const int *extents) {
    const Formula *count = formula_number(arena, 1);
    EACH (dim, graph->dims)
        if (dims & dim_bit(dim))
            count = formula_times(arena, count,
                                  formula_parts(arena, formula_size(arena, dim),
                                                setting(arena, &extents[dim->index])));
    return count;
}

/* What an index names again comes from L2. */
static const Formula *elements_moved(Arena *arena, const Graph *graph, const Node *access) {
    const Formula *named = formula_elements(arena, graph, access->dims);
    if (!access->picks.indexed) return named;
    return formula_smaller(
        arena, named, formula_elements(arena, graph, plain_dims(access) | access->picks.indexed));
}

/* The last wave takes as long as the others, however few of its clusters have work. */
Grid make_grid(Arena *arena, const Plan *plan, bool merged) {
    const Tile *tile = plan->tile;
    Grid grid = {.batch = formula_elements(arena, plan->graph, tile->batch)};
    grid.items = grid.batch;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        const Axis *axis = &tile->axes[id];
        const DimSet folded = merged ? axis->merged : 0;
        grid.lengths[id] = formula_elements(arena, plan->graph, dim_bit(axis->dim) | folded);
        grid.runs[id] = formula_parts(arena, grid.lengths[id],
                                      setting(arena, &tile->extents[axis->dim->index]));
        grid.repeats[id] = count_boxes(arena, plan->graph, axis->outer & ~folded, tile->extents);
        grid.tiles[id] = formula_times(arena, grid.repeats[id], grid.runs[id]);
        grid.clusters[id] = formula_parts(arena, grid.tiles[id], setting(arena, &axis->cluster));
        grid.items = formula_times(arena, grid.items, grid.clusters[id]);
    }
    grid.waves = formula_parts(arena, grid.items, formula_number(arena, clusters_at_once(plan)));
    EACH (loop, plan->loops) {
        const DimSet dims = plan->gemm->dims | dim_bit(loop->dim) | loop->over;
        const Formula *all = formula_times(arena, formula_elements(arena, plan->graph, dims),
                                           formula_number(arena, loop_products(arena, loop).count));
        grid.k_blocks = formula_plus(arena, grid.k_blocks, loop->k_blocks);
        grid.multiply_adds = formula_plus(
            arena, grid.multiply_adds,
            formula_parts(arena, all, formula_number(arena, max_int(loop->slice / 16, 1))));
    }
    const Transfers transfers = all_transfers(arena, plan);
    EACH (transfer, transfers)
        grid.bytes =
            formula_plus(arena, grid.bytes,
                         formula_times(arena, formula_number(arena, transfer->layout.pitch),
                                       elements_moved(arena, plan->graph, transfer->access)));
    return grid;
}

void make_loop_formulas(Arena *arena, const Graph *graph, MainLoop *loop) {
    loop->k_blocks_along =
        formula_parts(arena, formula_size(arena, loop->dim), setting(arena, &loop->tile));
    const Formula *all =
        formula_times(arena, formula_elements(arena, graph, loop->over), loop->k_blocks_along);
    if (loop->picked)
        all = formula_times(arena, all,
                            formula_smaller(arena, formula_elements(arena, graph, loop->picked),
                                            formula_number(arena, 1)));
    loop->k_blocks =
        loop->split ? formula_parts(arena, all, formula_size(arena, loop->split)) : all;
}

/* ---- The workspace ---- */

/* NULL unless tiles leave their parts in it. */
static const Plan *writer_of(const Variant *variant, const Temporary *temporary) {
    EACH (plan, variant->plans)
        if (plan->gemm == temporary->gemm) return plan;
    return NULL;
}

/* A warp combines its own rows, and all the runs that a reduction across the columns reaches. */
const Formula *span_length(const Variant *variant, const Temporary *temporary, const Dim *dim) {
    Arena *arena = variant->graph->arena;
    const Plan *plan = writer_of(variant, temporary);
    const DimSet over = temporary->node->over;
    if (!plan || !(over & dim_bit(dim))) return formula_number(arena, 1);
    const Tile *tile = plan->tile;
    if (dim == tile->axes[AXIS_ROWS].dim)
        return plan->epilogue.stacks_slabs ? setting(arena, &plan->group_rows)
                                           : formula_number(arena, SUBTILE_ROWS);
    const bool across =
        (over & dim_bit(tile->axes[AXIS_COLS].dim)) && (axis_dims(tile, AXIS_COLS) & dim_bit(dim));
    if (!across) return formula_number(arena, 1);
    /* Before the launcher has chosen a width, it must reckon with the least. */
    const int *extent = &tile->extents[dim->index];
    return MAKE(arena, Formula, FORMULA_NUMBER,
                plan->work.least_cols ? plan->work.least_cols : *extent, extent);
}

int parts_per_span(const Variant *variant, const Temporary *temporary) {
    const Plan *plan = writer_of(variant, temporary);
    return plan && plan->epilogue.stacks_slabs ? GROUP_WARPS : 1;
}

const Formula *parts_per_result(const Variant *variant, const Temporary *temporary) {
    Arena *arena = variant->graph->arena;
    if (temporary->task)
        return formula_parts(arena, formula_elements(arena, variant->graph, temporary->node->over),
                             formula_number(arena, temporary->task->span));
    const Formula *parts = formula_number(arena, parts_per_span(variant, temporary));
    EACH (dim, variant->graph->dims)
        if (temporary->partial && (temporary->node->over & dim_bit(dim)))
            parts = formula_times(arena, parts,
                                  formula_parts(arena, formula_size(arena, dim),
                                                span_length(variant, temporary, dim)));
    return parts;
}

/* A tensor's rows are padded to its alignment. */
const Formula *temporary_bytes(const Variant *variant, const Temporary *temporary) {
    Arena *arena = variant->graph->arena;
    const Tensor *tensor = temporary->node->tensor;
    const Dim *row = tensor ? contiguous_dim(tensor) : NULL;
    const DimSet dims = tensor ? tensor_dims(tensor) : temporary->node->dims;
    const Formula *each =
        row ? formula_parts(arena, formula_size(arena, row), formula_number(arena, tensor->align))
            : parts_per_result(variant, temporary);
    const Formula *units = formula_times(
        arena, formula_elements(arena, variant->graph, dims & ~(row ? dim_bit(row) : 0)), each);
    return formula_times(arena, formula_number(arena, temporary_unit_bytes(temporary)), units);
}

/* Whichever tiles the launcher takes. */
const Formula *slot_bytes(const Variant *variant, int slot) {
    Arena *arena = variant->graph->arena;
    const Formula *most = NULL, *unit = formula_number(arena, WORKSPACE_ALIGN);
    bool is_aligned = true;
    EACH (temporary, variant->placement->temporaries) {
        if (temporary->slot != slot) continue;
        if (!temporary->gemm)
            most = formula_larger(arena, most, temporary_bytes(variant, temporary));
        EACH (launched, variant->placement->kernels)
            EACH (plan, launched->choices)
                if (plan->gemm == temporary->gemm)
                    most = formula_larger(
                        arena, most, temporary_bytes(with_plan(arena, variant, plan), temporary));
        is_aligned &= temporary_unit_bytes(temporary) == WORKSPACE_ALIGN;
    }
    const bool is_last = slot == variant->placement->slots - 1;
    return is_aligned || is_last ? most
                                 : formula_times(arena, unit, formula_parts(arena, most, unit));
}

const Formula *all_slots_bytes(const Variant *variant) {
    Arena *arena = variant->graph->arena;
    const Formula *total = formula_number(arena, 0);
    for (int slot = 0; slot < variant->placement->slots; slot++)
        total = formula_plus(arena, total, slot_bytes(variant, slot));
    return total;
}
