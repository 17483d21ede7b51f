#include "eval/team.h"

#include "eval/cost.h"
#include "eval/reduction.h"

#include <math.h>

/* A batch's values take 64 MB. */
enum { BATCH_VALUES = 1 << 20 };

/* A task takes a few columns down all the rows of a batch, so that their operands stay in the
 * core's cache. */
enum { TASK_COLUMNS = 32, LEAST_ROW = 1024 };

Team *team_new(Arena *arena, const Problem *problem) {
    return MAKE(arena, Team, reference_new(arena, problem));
}

/* ---- A batch ---- */

typedef struct {
    Team *team;
    Nodes roots;
    Batch batch;
    int64_t row; /* points */
    Estimate *values;
} Job;

/* The points along the fastest few dimensions. */
static int64_t row_length(Batch batch) {
    const Sample *sample = batch.sample;
    double length = 1;
    for (DimSet rest = sample->inner; rest && length < LEAST_ROW;)
        length *= (double)sample->sizes->along[take_dim(&rest)];
    for (DimSet rest = sample->outer; rest && length < LEAST_ROW;)
        length *= (double)sample->sizes->along[take_dim(&rest)];
    return (int64_t)fmin(length, (double)batch.count);
}

static void evaluate_columns(void *context, int worker, int64_t task) {
    const Job *job = context;
    Reference *reference = &job->team->workers[worker];
    if (!reference->arena)
        *reference = reference_fork(&job->team->arenas[worker], &job->team->leader);
    Point at = {0};
    const int64_t begin = task * TASK_COLUMNS;
    const int64_t width = job->row - begin < TASK_COLUMNS ? job->row - begin : TASK_COLUMNS;
    for (int64_t start = begin; start < job->batch.count; start += job->row) {
        for (int64_t i = start; i < start + width && i < job->batch.count; i++) {
            Estimate *value = &job->values[i * job->roots.count];
            move_to_sampled(job->batch.sample, job->batch.first + i, &at);
            EACH (root, job->roots) *value++ = reference_value(reference, root, &at);
        }
    }
}

void team_evaluate(Team *team, Nodes roots, Batch batch, Estimate *values) {
    Job job = {team, roots, batch, row_length(batch), values};
    run_in_parallel(evaluate_columns, &job, ceil_div(job.row, TASK_COLUMNS),
                    (double)batch.count * step_nanoseconds(&team->leader, roots));
    for (int i = 0; i < MAX_WORKERS; i++) arena_adopt(team->leader.arena, &team->arenas[i]);
}

int64_t batch_length(const Sample *sample, Nodes roots) {
    const int64_t most = BATCH_VALUES / roots.count;
    return sample->count < most ? sample->count : most;
}

/* ---- Tables ---- */

/* The cores share the terms, and one then adds them up in order. */
static const Estimate *tabulate(Team *team, const Node *node) {
    Arena *arena = team->leader.arena, scratch = {0};
    const Problem *problem = team->leader.problem;
    const Node *term = node->args[0];
    const Nodes roots = {&term, 1, 1};
    const Sample terms = whole_sample(node->dims, node->over, &problem->sizes);
    const int64_t points = (int64_t)point_count(node->dims, &problem->sizes);
    const int64_t length = batch_length(&terms, roots), each = terms.count / points;
    Estimate *table = NEW(arena, Estimate, points), *values = NEW(&scratch, Estimate, length);
    Reducer *reducer = reducer_new(arena, problem, node);
    for (int64_t point = 0, number = 0, next = length; point < points; point++) {
        for (int64_t i = 0; i < each; i++, number++) {
            if (next == length) {
                team_evaluate(team, roots, batch_from(&terms, number, length), values);
                next = 0;
            }
            reducer_add(reducer, &values[next++]);
        }
        table[point] = reducer_finish(reducer);
    }
    arena_free(&scratch);
    return table;
}

void team_prepare(Team *team, Nodes stores, double count) {
    const Nodes tabled = measure_reference(&team->leader, stores, count).tabled;
    for (int i = tabled.count - 1; i >= 0; i--) { /* the innermost first */
        const Estimate **table = &team->leader.tables[tabled.items[i]->id];
        if (!*table) *table = tabulate(team, tabled.items[i]);
    }
}

/* ---- The reference as a kernel ---- */

static void fill_output(Team *team, const Node *store) {
    const Problem *problem = team->leader.problem;
    const Nodes roots = {&store, 1, 1};
    const Sample all = whole_sample(store->dims, 0, &problem->sizes);
    const int64_t length = batch_length(&all, roots);
    Arena scratch = {0};
    Estimate *values = NEW(&scratch, Estimate, length);
    Point at = {0};
    team_prepare(team, roots, (double)all.count);
    for (int64_t i = 0; i < all.count; i++) {
        if (i % length == 0) team_evaluate(team, roots, batch_from(&all, i, length), values);
        move_to_sampled(&all, i, &at);
        array_set(&problem->arrays[store->tensor->index], &at, values[i % length].truth);
    }
    arena_free(&scratch);
}

void reference_run(Arena *arena, const Problem *problem) {
    Team *team = team_new(arena, problem);
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_STORE) fill_output(team, node);
}
