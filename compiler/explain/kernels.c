/* Which of the file's kernels are explained, and what each of them is for. */
#include "explain/explainer.h"

const StrategyCode *code_of(const Subject *subject, const Strategy *strategy) {
    EACH (code, subject->lowered.codes)
        if (code->strategy == strategy) return code;
    BUG("a strategy has no code");
}

Starts starts_of(Arena *arena, const StrategyCode *code) {
    Starts starts = {0};
    EACH (step, code->strategy->placement->steps) {
        Start *start = MAKE(arena, Start, code->kernels.items[starts.count], .sweep = step->sweep,
                            .number = starts.count + 1);
        EACH (plan, code->strategy->plans)
            if (plan->tiling == step->tiling) start->plan = plan;
        PUSH(arena, starts, start);
    }
    return starts;
}

double count_tiles(const Explainer *e, const Plan *plan) {
    return value_at(e, plan->graph, plan->grid.batch) *
           value_at(e, plan->graph, plan->grid.tiles[AXIS_ROWS]) *
           value_at(e, plan->graph, plan->grid.tiles[AXIS_COLS]);
}

static bool has_estimates(const Explainer *e) {
    int unconditional = 0;
    EACH (strategy, e->subject->strategies) unconditional += !strategy->graph->schedule.when;
    return unconditional > 1;
}

static const char *circumstances(const Explainer *e, const Strategy *strategy, const Plan *plan) {
    const Node *when = strategy->graph->schedule.when;
    Text text = {.arena = e->arena};
    if (strategy->graph->schedule.long_sums)
        append(&text, "when an integer sum is too long for 32 bits");
    else if (when && when->type != NODE_CONSTANT)
        append(&text, "when %s", quote(e, when->span));
    else if (when)
        append(&text, when->value != 0 ? "always" : "never");
    else if (!has_estimates(e))
        append(&text, "otherwise");
    if (e->sizes)
        append(&text, "%s%s in %s", text.length ? ": " : "",
               counted(e->arena, count_tiles(e, plan), "tile"),
               counted(e->arena, value_at(e, plan->graph, plan->grid.waves), "wave"));
    if (strategy == e->strategy)
        append(&text, "%s%s", text.length ? ", " : "", e->sizes ? "taken" : "explained here");
    return text_string(&text);
}

static void list_version(const Explainer *e, const Strategy *strategy) {
    const Starts starts = starts_of(e->arena, code_of(e->subject, strategy));
    EACH (start, starts) {
        if (!start->plan) continue;
        const Axis *axes = start->plan->tile->axes;
        ROW(e->doc, start->kernel->symbol->name,
            format(e->arena, "%d x %d", axes[AXIS_ROWS].length, axes[AXIS_COLS].length),
            format(e->arena, "%d x %d", axes[AXIS_ROWS].cluster, axes[AXIS_COLS].cluster),
            circumstances(e, strategy, start->plan));
    }
}

static void explain_choice(const Explainer *e) {
    say(e->doc, "The CUDA holds %d versions, and the launcher takes one at each call.",
        e->subject->strategies.count);
    if (e->written->conditional.count) go_on(e->doc, "It takes the first whose `when` holds.");
    if (has_estimates(e))
        go_on(e->doc, "Small tiles keep more SMs busy, and large ones do more for each byte that "
                      "they fetch. So where no schedule is written, it estimates each one's time "
                      "from the sizes.");
    if (e->strategy->plans.count > 1)
        go_on(e->doc, "A version has a kernel for each shape of product.");
    if (!e->sizes) go_on(e->doc, "Give sizes to see the one that they take.");
    TABLE(e->doc, {"kernel", STYLE_CODE}, {"tile", STYLE_NUMBER}, {"cluster", STYLE_NUMBER},
          {"use"});
    EACH (strategy, e->subject->strategies) list_version(e, strategy);
}

static const char *results_text(const Explainer *e, Nodes results, const char *of_reductions) {
    Text text = {.arena = e->arena};
    for (int i = 0; i < results.count; i++) {
        const Node *result = results.items[i];
        const char *name = result->tensor
                               ? node_text(e->arena, result)
                               : format(e->arena, "%s`%s`", of_reductions, quote(e, result->span));
        append_listed(&text, name, i, results.count, "and");
    }
    return text_string(&text);
}

static const char *purpose(const Explainer *e, const Start *start) {
    if (start->plan)
        return format(e->arena, "multiplies tile by tile, and writes %s",
                      results_text(e, start->plan->tiling->results, "parts of "));
    return format(e->arena, "a sweep: computes %s", results_text(e, start->sweep->roots, ""));
}

static bool leaves_parts(const Placement *placement) {
    EACH (temporary, placement->temporaries)
        if (temporary->partial) return true;
    return false;
}

static bool has_empty_size(const Explainer *e) {
    EACH (dim, e->written->dims)
        if (e->sizes && !e->sizes->along[dim->index]) return true;
    return false;
}

void explain_kernels(const Explainer *e) {
    heading(e->doc, "The kernels");
    if (e->subject->strategies.count > 1) explain_choice(e);
    say(e->doc, "A call makes %d launch%s%s.", e->starts.count, e->starts.count > 1 ? "es" : "",
        has_empty_size(e) ? ", but skips any that has nothing to write" : "");
    if (e->strategy->placement->sweeps.count)
        go_on(e->doc, "A sweep is a plain kernel, with no tiles.");
    if (leaves_parts(e->strategy->placement))
        go_on(e->doc, "Blocks cannot wait for each other, so a result that needs several tiles is "
                      "left in parts in the workspace, and a later launch finishes it.");
    TABLE(e->doc, {"launch", STYLE_NUMBER}, {"kernel", STYLE_CODE}, {"what it does"});
    EACH (start, e->starts)
        ROW(e->doc, count_text(e->arena, start->number), start->kernel->symbol->name,
            purpose(e, start));
    EACH (diag, e->subject->diags->list)
        if (diag->severity == DIAG_NOTE) say(e->doc, "Note that %s.", diag->message);
}
