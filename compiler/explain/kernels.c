/* Which of the file's kernels are explained, what each is for, and how its tiles fall on the
 * SMs. */
#include "explain/explainer.h"

#include "evt/relay.h"

#include <math.h>

static Start *start_of(const Explainer *e, const KernelCode *code) {
    Start *start = MAKE(e->arena, Start, code, code->function, code->plan, code->kernel->tasks,
                        .tiling = {.splits = 1});
    if (e->sizes && start->plan && start->plan->is_open) {
        start->tiling = tiling_at(start->plan, e->sizes->along, WORKSPACE_WANTED);
        start->plan = with_tiling(start->plan, start->tiling);
    }
    return start;
}

static const KernelCode *code_of(const Explainer *e, const Kernel *kernel, const Plan *plan) {
    EACH (code, e->subject->lowered.codes)
        if (code->kernel == kernel && code->plan == plan) return code;
    BUG("a kernel has no code");
}

static const Plan *choice_taken(const Explainer *e, const Kernel *kernel) {
    if (!kernel->gemm) return NULL;
    return e->sizes ? plan_taken(kernel->choices, e->sizes->along, WORKSPACE_WANTED)
                    : LAST(kernel->choices);
}

Starts starts_taken(const Explainer *e) {
    Starts starts = {0};
    EACH (kernel, e->variant->placement->kernels) {
        PUSH(e->arena, starts, start_of(e, code_of(e, kernel, choice_taken(e, kernel))));
        LAST(starts)->number = starts.count;
    }
    return starts;
}

static double count_tiles(const Explainer *e, const Plan *plan) {
    return value_at(e, plan->graph, plan->grid.batch) *
           value_at(e, plan->graph, plan->grid.tiles[AXIS_ROWS]) *
           value_at(e, plan->graph, plan->grid.tiles[AXIS_COLS]);
}

/* Those that its tiles lie in, or NULL. */
static const SortedRows *sorted_blocks(const Plan *plan) {
    return sorted_among(plan->graph, plan->gemm->dims);
}

static bool has_estimates(const Explainer *e) {
    EACH (code, e->subject->lowered.codes)
        if (code->kernel->choices.count > 1) return true;
    return false;
}

/* The compiler's own conditions are not in the source, and need no brackets. */
static const char *condition_text(Arena *arena, const Node *node) {
    if (node->type == NODE_SIZE) return node->dim->name;
    if (node->type == NODE_CONSTANT) return count_text(arena, (double)node->value);
    if (node->arity == 1) return condition_text(arena, node->args[0]);
    const char *sign = node->op == OP_MUL   ? "x"
                       : node->op == OP_LT  ? "<"
                       : node->op == OP_GT  ? ">"
                       : node->op == OP_AND ? "and"
                                            : "or";
    return format(arena, "%s %s %s", condition_text(arena, node->args[0]), sign,
                  condition_text(arena, node->args[1]));
}

static const char *circumstances(const Explainer *e, const Variant *variant, const Start *start) {
    const Plan *plan = start->plan;
    const Node *when = variant->graph->schedule.when;
    Text text = {.arena = e->arena};
    if (variant->graph->schedule.long_sums)
        append(&text, "when an integer sum is too long for 32 bits");
    else if (variant->graph->schedule.is_open && when)
        append(&text, "when %s", condition_text(e->arena, when));
    else if (when && when->type != NODE_CONSTANT)
        append(&text, "when %s", quote(e, when->span));
    else if (when)
        append(&text, when->value != 0 ? "always" : "never");
    else if (e->subject->variants.count > 1)
        append(&text, "otherwise");
    if (e->sizes && plan)
        append(&text, "%s%s%s in %s", text.length ? ": " : "", sorted_blocks(plan) ? "up to " : "",
               counted(e->arena, count_tiles(e, plan), "tile"),
               counted(e->arena, value_at(e, plan->graph, plan->grid.waves), "wave"));
    if (start->tiling.splits > 1) append(&text, ", split %u ways", start->tiling.splits);
    if (start->tiling.runners) append(&text, ", relayed");
    if (!e->sizes && plan && plan->is_open)
        append(&text, "%s%s", text.length ? ": " : "", freedoms_text(e->arena, plan));
    if (variant == e->variant && start->code->plan == choice_taken(e, start->code->kernel))
        append(&text, "%s%s", text.length ? ", " : "", e->sizes ? "taken" : "explained here");
    return text_string(&text);
}

static void list_choice(const Explainer *e, const Variant *variant, const Start *start) {
    const char *name = start->kernel->symbol->name, *use = circumstances(e, variant, start);
    if (!start->plan) {
        ROW(e->doc, name, NULL, NULL, use);
        return;
    }
    const Axis *axes = start->plan->tile->axes;
    ROW(e->doc, name, format(e->arena, "%d x %d", axes[AXIS_ROWS].length, axes[AXIS_COLS].length),
        format(e->arena, "%d x %d", axes[AXIS_ROWS].cluster, axes[AXIS_COLS].cluster), use);
}

static void list_variant(const Explainer *e, const Variant *variant) {
    EACH (kernel, variant->placement->kernels) {
        if (!variant->plans.count) list_choice(e, variant, start_of(e, code_of(e, kernel, NULL)));
        EACH (plan, kernel->choices) list_choice(e, variant, start_of(e, code_of(e, kernel, plan)));
    }
}

static void explain_choice(const Explainer *e) {
    say(e->doc,
        "The CUDA holds more kernels than one call needs, and the launcher chooses among them.");
    if (e->written->conditional.count) go_on(e->doc, "It takes the first whose `when` holds.");
    if (has_estimates(e))
        go_on(e->doc, "Small tiles keep more SMs busy, and large ones do more for each byte that "
                      "they fetch. So where no schedule is written, it estimates each one's time "
                      "from the sizes.");
    EACH (variant, e->subject->variants)
        if (variant->graph->schedule.long_rows && variant->graph->schedule.when)
            go_on(e->doc,
                  "A few long rows would leave most SMs idle, so one variant %s, at the cost of "
                  "further launches.",
                  variant->plans.count && !variant->graph->chained.count
                      ? "cuts the program, and does not hold each row in a cluster"
                      : "splits them among more blocks");
    EACH (variant, e->subject->variants)
        if (variant->graph->schedule.blocks != BLOCKS_USUAL && variant->graph->schedule.when)
            go_on(e->doc,
                  variant->graph->schedule.blocks == BLOCKS_THIN
                      ? "Groups of a few rows would be mostly padding, so one variant sorts "
                        "them into shorter blocks."
                      : "Groups of many rows suit taller tiles, so one variant sorts them "
                        "into taller blocks.");
    EACH (variant, e->subject->variants)
        if (variant->graph->schedule.converts && variant->graph->schedule.is_optional)
            go_on(e->doc,
                  "Narrow weights are decoded again by every tile that uses them, so where those "
                  "are many, one variant converts them once, into the workspace.");
    if (e->variant->plans.count > 1 && has_estimates(e))
        go_on(e->doc, "It chooses for each GEMM kernel apart.");
    if (!e->sizes) go_on(e->doc, "Give sizes to see the one that they take.");
    TABLE(e->doc, {"kernel", STYLE_CODE}, {"tile", STYLE_NUMBER}, {"cluster", STYLE_NUMBER},
          {"use"});
    EACH (variant, e->subject->variants) list_variant(e, variant);
}

static const char *flows_text(const Explainer *e, Flows flows) {
    Strings names = {0};
    bool has_tables = false;
    EACH (flow, flows) {
        if (is_sorting_table(e, flow->array))
            has_tables = true;
        else
            PUSH(e->arena, names, flow->array->name);
    }
    if (has_tables) PUSH(e->arena, names, SORTING_TABLES);
    return flows.count ? list_text(e->arena, names, "and") : "nothing";
}

/* Under a launch come the arrays that it leaves for later ones. */
static void list_launch(const Explainer *e, const Start *start) {
    Arena *arena = e->arena;
    ROW(e->doc, count_text(arena, start->number), start->kernel->symbol->name,
        is_sorting_launch(e, start)
            ? "takes a step of the sort"
            : format(arena, "reads %s, %s, and writes %s", flows_text(e, start->reads),
                     start->plan ? "multiplies tile by tile" : "works row by row",
                     flows_text(e, start->writes)));
    EACH (flow, start->writes)
        if (flow->array->readers.count && !is_sorting_table(e, flow->array))
            ROW(e->doc, "", format(arena, "-> %s", flow->array->name),
                format(arena, "%s, for %s", flow->array->type,
                       launches_text(arena, flow->array->readers)));
}

static bool skips_launches(const Explainer *e) {
    EACH (dim, e->written->dims)
        if (e->sizes && !e->sizes->along[dim->index]) return true;
    return false;
}

void explain_kernels(const Explainer *e) {
    heading(e->doc, "The kernels");
    if (has_choices(e->subject->variants)) explain_choice(e);
    say(e->doc, "A call makes %d launch%s%s.", e->starts.count, e->starts.count > 1 ? "es" : "",
        skips_launches(e) ? ", but skips any that has nothing to write" : "");
    if (!e->variant->plans.count)
        go_on(e->doc, "There is no matmul, so row kernels do all the work.");
    else if (e->variant->placement->tasks.count)
        go_on(e->doc, "What no tile can do is the work of a row kernel, which has no matmul.");
    show_picture(e->doc, PICTURE_LAUNCHES, NULL);
    TABLE(e->doc, {"launch", STYLE_NUMBER}, {"kernel", STYLE_CODE}, {"what it does"});
    EACH (start, e->starts) list_launch(e, start);
    EACH (diag, e->subject->diags->list)
        if (diag->severity == DIAG_NOTE) say(e->doc, "Note that %s.", diag->message);
}

/* ---- Waves ---- */

static const char *arithmetic(const Explainer *e, const Plan *plan) {
    Arena *arena = e->arena;
    const Graph *graph = plan->graph;
    const Grid *grid = &plan->grid;
    const Tile *tile = plan->tile;
    const double down = value_at(e, graph, grid->tiles[AXIS_ROWS]),
                 across = value_at(e, graph, grid->tiles[AXIS_COLS]);
    const double items = value_at(e, graph, grid->items);
    const char *batch =
        tile->batch ? format(arena, "%s x ", formula_text(e, graph, grid->batch)) : "";
    Text text = {.arena = arena};
    append(&text, "tiles down    %s = %.0f\n", formula_text(e, graph, grid->tiles[AXIS_ROWS]),
           down);
    append(&text, "tiles across  %s = %.0f\n", formula_text(e, graph, grid->tiles[AXIS_COLS]),
           across);
    append(&text, "tiles         %s%.0f x %.0f = %.0f%s\n", batch, down, across,
           count_tiles(e, plan),
           tile->batch ? format(arena, ", counting each %s", names_text(graph, tile->batch)) : "");
    if (cluster_blocks(tile) > 1)
        append(&text, "clusters      %sceil(%.0f / %d) x ceil(%.0f / %d) = %.0f\n", batch, down,
               tile->axes[AXIS_ROWS].cluster, across, tile->axes[AXIS_COLS].cluster, items);
    append(&text, "waves         ceil(%.0f / %d) = %.0f\n", items, clusters_at_once(plan),
           value_at(e, graph, grid->waves));
    return text_string(&text);
}

static void explain_fewest_waves(const Explainer *e, const Plan *plan, const SortedRows *sorted) {
    const double most = point_count(dim_bit(sorted->block), e->sizes);
    const double fewest = fewest_blocks(e, sorted);
    const double items = value_at(e, plan->graph, plan->grid.items) / most * fewest;
    say(e->doc,
        "That is an upper bound, since only the GPU knows how many blocks of sorted rows are in "
        "use. With no padding there would be %s, in %s. The rest is said of the upper bound.",
        counted(e->arena, fewest, "block"),
        counted(e->arena, ceil(items / clusters_at_once(plan)), "wave"));
}

static void explain_k_blocks(const Explainer *e, const Plan *plan, const MainLoop *loop) {
    const SortedRows *sorted = sorted_among(plan->graph, loop->over);
    const char *k_blocks = counted(e->arena, value_at(e, plan->graph, loop->k_blocks), "K block");
    const char *names = names_text(plan->graph, loop->over | dim_bit(loop->dim));
    if (!sorted) {
        go_on(e->doc, "A tile takes %s%s along %s.", skips_k_blocks(plan) ? "up to " : "", k_blocks,
              names);
        return;
    }
    go_on(e->doc,
          "A tile's sum is as long as its group, which only the GPU knows: nothing for an empty "
          "one, and %s for one that has all the rows. So the waves may be uneven.",
          k_blocks);
}

/* Returns how many waves' time that takes. */
static double explain_relay(const Explainer *e, const Start *start, double items) {
    const Plan *plan = start->plan;
    const evt_tiling *tiling = &start->tiling;
    const double k_blocks = value_at(e, plan->graph, plan->grid.k_blocks);
    const evt_relay relay = evt_plan_relay(tiling, (int64_t)items, (int64_t)k_blocks, &(char){0});
    const double waves = relay.waves + relay.stretch / k_blocks;
    go_on(e->doc,
          "So the last two are run as a relay, in which each %s takes %s. Where those end within a "
          "tile's sum, it leaves the accumulators in the workspace, and another goes on from them. "
          "That changes no bit, and all takes as long as %.2f waves. A call with too little "
          "workspace takes whole tiles.",
          tiling->neighbours > 1 ? "cluster" : "block", counted(e->arena, relay.stretch, "K block"),
          waves);
    return waves;
}

void explain_waves(const Explainer *e, const Start *start) {
    Arena *arena = e->arena;
    const Plan *plan = start->plan;
    const double items = value_at(e, plan->graph, plan->grid.items),
                 waves = value_at(e, plan->graph, plan->grid.waves);
    const int blocks = cluster_blocks(plan->tile), at_once = clusters_at_once(plan);
    const int sms = plan->target->costs->sm_count;
    heading(e->doc, "The waves%s", of_kernel(e, start));
    if (items == 0) {
        say(e->doc, "At these sizes there are no tiles, so the kernel is not launched.");
        return;
    }
    show_picture(e->doc, PICTURE_WAVES, start);
    say(e->doc,
        "An H100 has %d SMs. With a block on each, it works through the tiles in waves of %s.", sms,
        blocks > 1 ? format(arena, "%d clusters of %d", at_once, blocks)
                   : count_text(arena, at_once));
    show_code(e->doc, arithmetic(e, plan));
    if (sorted_blocks(plan)) explain_fewest_waves(e, plan, sorted_blocks(plan));
    const int splits = (int)start->tiling.splits;
    if (splits > 1)
        say(e->doc,
            "So few tiles would leave most SMs idle. A cluster of %d blocks therefore shares out "
            "each tile's K blocks, and adds up its accumulators through shared memory, in a fixed "
            "order.",
            splits);
    say(e->doc, "The last wave keeps %s busy.",
        counted(arena, (items - (waves - 1) * at_once) * blocks * splits, "SM"));
    const double spent = start->tiling.runners ? explain_relay(e, start, items) : waves;
    const double room = spent * sms * tile_rows(plan->tile) * tile_cols(plan->tile) / splits;
    const double wanted = count_wanted(plan->graph, plan->gemm->dims, e->sizes->along) *
                          point_count(plan->gemm->dims & implied_dims(plan->graph), e->sizes);
    go_on(e->doc,
          "With idle SMs, %sand tiles that hang over the edge, %s of what all the waves could "
          "compute is wanted.",
          sorted_blocks(plan) ? "padding, " : "", percent_text(arena, wanted, room));
    EACH (loop, plan->loops) explain_k_blocks(e, plan, loop);
}
