/* A row kernel: its tasks, their passes, and how threads share them. */
#include "explain/explainer.h"
#include <math.h>

/* ---- What the launcher chooses, as lower/host/tasks.c has it ---- */

static bool must_divide(const Explainer *e, const RowTask *task, const Dim *dim) {
    return (dim == task->inner || dim == task->crossing) && may_be_uneven(e->variant, task, dim) &&
           !may_end_within_chunk(e->variant->graph, task);
}

static bool is_uneven(const Explainer *e, const RowTask *task, const Dim *dim) {
    return e->sizes && dim && e->sizes->along[dim->index] % task->wide.width;
}

/* A tensor is taken to be packed and to start aligned, unless an example says otherwise. */
Chunks chunks_taken(const Explainer *e, const RowTask *task) {
    const Nodes unsure = unsure_of_alignment(e->variant->graph, task);
    bool is_wide = true;
    EACH (dim, e->variant->graph->dims)
        is_wide &= !(must_divide(e, task, dim) && is_uneven(e, task, dim));
    EACH (access, unsure) {
        const Tensor *tensor = access->tensor;
        is_wide &= (!tensor->example || tensor->interleaved) &&
                   !(tensor->rank > 1 && is_uneven(e, task, contiguous_along(access)));
    }
    if (!is_wide && has_narrow_form(e->variant, task)) return task->narrow;
    return has_tailed_form(e->variant, task) && is_uneven(e, task, task->inner) ? task->tailed
                                                                                : task->wide;
}

static double count_chunks(const Explainer *e, const RowTask *task, DimSet dims, double elements) {
    const bool has_inner = task->inner && (dims & dim_bit(task->inner));
    return ceil(elements / (has_inner ? chunks_taken(e, task).width : 1));
}

/* The chunks that one team takes, or the parts. */
static double pass_length(const Explainer *e, const RowTask *task, const RowPass *pass) {
    const Temporary *partials = e->variant->placement->nodes[pass->roots.items[0]->id].partials;
    if (pass->combines)
        return value_at(e, e->variant->graph, parts_per_result(e->launched, partials));
    const Dim *ragged = ragged_dim(e->variant->graph, pass->dims);
    if (ragged && ragged->typical) return value_at(e, e->variant->graph, ragged->typical);
    return count_chunks(e, task, pass->dims, point_count(pass->dims, e->sizes));
}

static double threads_for_row(const Explainer *e, const RowTask *task) {
    const Chunks chunks = chunks_taken(e, task);
    double length = 0, teams = point_count(task->rows, e->sizes);
    EACH (pass, task->passes) length = fmax(length, pass_length(e, task, pass));
    if (goes_across(task)) return length > LONGEST_SOLO_PASS ? length / chunks.count : 1;
    if (task->is_split) {
        length = fmin(length, (double)task->span / chunks.width);
        teams *= ceil(point_count(task->passes.items[0]->dims, e->sizes) / task->span);
    }
    if (has_invariant_teams(e->variant->graph, task)) teams = INT32_MAX;
    return (double)evt_threads_for_row((int64_t)fmin(length, INT32_MAX), chunks.width, chunks.count,
                                       (int64_t)fmin(teams, INT32_MAX));
}

/* The next power of two, as far as a block allows. */
static int team_size(const Explainer *e, const RowTask *task) {
    enum { LEAST_TEAMS_ACROSS = 8 };
    const int most = !has_teams(e->variant->graph, task) ? 1
                     : goes_across(task)                 ? ROW_THREADS / LEAST_TEAMS_ACROSS
                                                         : ROW_THREADS;
    int size = 1;
    while (size < most && size < threads_for_row(e, task)) size *= 2;
    return size;
}

static double count_trips(const Explainer *e, const RowTask *task, const RowPass *pass) {
    double length = pass_length(e, task, pass);
    if (task->is_split) length = fmin(length, count_chunks(e, task, pass->dims, task->span));
    return ceil(length / (team_size(e, task) * chunks_taken(e, task).count));
}

/* ---- In words ---- */

static void explain_transposing(const Explainer *e, const RowTask *task) {
    go_on(e->doc, "computes %s.", values_text(e, task->roots));
    go_on(
        e->doc,
        "Its tensors disagree on what is contiguous, %s or %s. So a block takes a tile of %d x %d "
        "at a time, and transposes %s in shared memory. Then global memory is read and written "
        "in whole lines.",
        task->inner->name, task->crossing->name, TRANSPOSED_SIDE, TRANSPOSED_SIDE,
        values_text(e, task->crossed));
}

static void explain_teams(const Explainer *e, const RowTask *task) {
    const Graph *graph = e->variant->graph;
    if (task->rows)
        go_on(e->doc, "has a row for each %s.", names_text(graph, task->rows));
    else
        go_on(e->doc, "has just one row.");
    if (!has_teams(graph, task))
        go_on(e->doc, "A row is so little work that one thread does it all.");
    else if (goes_across(task))
        go_on(e->doc,
              "Memory runs across the rows, along %s. So neighbouring threads take neighbouring "
              "rows, and a team of threads that lie further apart shares each.",
              task->inner->name);
    else
        go_on(e->doc, "A team of neighbouring threads takes a row.");
    if (!task->is_split || !task->passes.items[0]->dims) return;
    bool reduces = false;
    EACH (root, task->roots) reduces |= !root->tensor;
    go_on(e->doc, "A long row is split into spans of %s, which different teams take%s.",
          counted(e->arena, task->span, "element"),
          reduces ? ", so each leaves only a part of a reduction" : "");
}

static const char *needs_of_wide_chunks(const Explainer *e, const RowTask *task) {
    const Nodes unsure = unsure_of_alignment(e->variant->graph, task);
    Strings needs = {0};
    EACH (dim, e->variant->graph->dims)
        if (must_divide(e, task, dim))
            PUSH(e->arena, needs,
                 format(e->arena, "%s is a multiple of %d", dim->name, task->wide.width));
    if (unsure.count)
        PUSH(e->arena, needs,
             format(e->arena, "the chunks of %s are aligned", values_text(e, unsure)));
    return list_text(e->arena, needs, "and");
}

static void explain_chunks(const Explainer *e, const RowTask *task) {
    if (task->wide.width == 1) {
        go_on(e->doc, "A chunk is a single element, and a trip has up to %d of them.",
              task->wide.count);
        return;
    }
    go_on(e->doc, "A chunk is %d neighbours along %s, and a trip has up to %d of those.",
          task->wide.width, task->inner->name, task->wide.count);
    if (has_tailed_form(e->variant, task))
        go_on(e->doc,
              "If a row has elements left over, they go one by one, and a trip has up to %s.",
              counted(e->arena, task->tailed.count, "whole chunk"));
    if (has_narrow_form(e->variant, task))
        go_on(e->doc, "Unless %s, the launcher takes the narrow form, with %s, %d to a trip.",
              needs_of_wide_chunks(e, task),
              task->narrow.width > 1 ? "pairs that fill a byte" : "single elements",
              task->narrow.count);
}

static void explain_shares(const Explainer *e, const RowTask *task) {
    const int width = chunks_taken(e, task).width, team = team_size(e, task);
    say(e->doc, "At these sizes%s, a chunk has %s.", width > 1 ? ", with aligned tensors" : "",
        counted(e->arena, width, "element"));
    if (task->crossing) return;
    go_on(e->doc, "A team has %s, so a block has room for %s at a time, out of %s%s.",
          counted(e->arena, team, "thread"),
          counted(e->arena, (double)ROW_THREADS / team * (goes_across(task) ? width : 1), "row"),
          ragged_dim(e->variant->graph, task->rows) ? "at most " : "",
          count_text(e->arena, point_count(task->rows, e->sizes)));
}

static void list_passes(const Explainer *e, const RowTask *task) {
    TABLE(e->doc, {"pass", STYLE_NUMBER}, {"along"}, {"trips", STYLE_NUMBER}, {"what it does"});
    for (int i = 0; i < task->passes.count; i++) {
        const RowPass *pass = task->passes.items[i];
        const char *roots = values_text(e, pass->roots);
        ROW(e->doc, count_text(e->arena, i + 1),
            pass->combines ? "parts"
            : pass->dims   ? names_text(e->variant->graph, pass->dims)
                           : "nothing",
            e->sizes ? count_text(e->arena, count_trips(e, task, pass)) : NULL,
            pass->combines ? format(e->arena, "combines the parts of %s", roots)
            : pass->reads.count
                ? format(e->arena, "reads %s, and computes %s", values_text(e, pass->reads), roots)
                : format(e->arena, "computes %s", roots));
    }
}

static void explain_ragged_passes(const Explainer *e, const RowTask *task) {
    DimSet walked = 0;
    EACH (pass, task->passes) walked |= pass->dims;
    const Dim *ragged = ragged_dim(e->variant->graph, walked);
    if (ragged && ragged->typical)
        go_on(e->doc,
              "A pass along `%s` is as long as its group, which only the GPU knows. Teams%s are "
              "reckoned for groups of equal size.",
              ragged->name, e->sizes ? " and trips" : "");
}

static void explain_task(const Explainer *e, const RowTask *task, const char *name) {
    say(e->doc, "%s", name);
    (task->crossing ? explain_transposing : explain_teams)(e, task);
    explain_chunks(e, task);
    if (e->sizes) explain_shares(e, task);
    explain_ragged_passes(e, task);
    if (!task->crossing) list_passes(e, task);
}

static bool is_first_row_kernel(const Explainer *e, const Start *start) {
    EACH (other, e->starts)
        if (!other->plan && !is_sorting_launch(e, other)) return other == start;
    return false;
}

void explain_rows(const Explainer *e, const Start *start) {
    heading(e->doc, "The rows and teams%s", of_kernel(e, start));
    if (is_first_row_kernel(e, start))
        say(e->doc,
            "A row kernel cuts its blocks of %d threads into teams. A team goes through its row in "
            "passes, and after each its threads combine what they have reduced. A thread moves "
            "chunks of neighbouring elements, and fetches a trip of several before it uses any, "
            "which hides the wait for memory. A row that takes one trip stays in registers for the "
            "next pass; a longer one is read again.",
            ROW_THREADS);
    const int tasks = start->tasks.count;
    if (tasks > 1)
        say(e->doc, "These %d tasks do not need each other, so they share a launch.", tasks);
    RowTasks own = {0};
    EACH (task, start->tasks)
        if (!is_sorting_task(e, task)) PUSH(e->arena, own, task);
    if (own.count < tasks) go_on(e->doc, "The sort's are left out here.");
    for (int i = 0; i < own.count; i++)
        explain_task(e, own.items[i],
                     tasks > 1 ? format(e->arena, "Task %d", i + 1) : "This kernel's one task");
}
