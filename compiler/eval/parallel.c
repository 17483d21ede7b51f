/* Shares the reference's work out among the machine's cores. */
#include "eval/reference.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { NANOSECONDS_PER_THREAD = 1000000 };

typedef struct {
    Task task;
    void *context;
    int64_t count;
    _Atomic int64_t next;
    _Atomic int workers;
} Queue;

int count_workers(void) {
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    return cores < 1 ? 1 : cores > MAX_WORKERS ? MAX_WORKERS : (int)cores;
}

static void *work(void *shared) {
    Queue *queue = shared;
    const int worker = queue->workers++;
    for (int64_t number; (number = queue->next++) < queue->count;)
        queue->task(queue->context, worker, number);
    return NULL;
}

/* If a thread cannot be started, the others do its share. */
void run_in_parallel(Task task, void *context, int64_t count, double nanoseconds) {
    Queue queue = {task, context, count};
    const double worthwhile = nanoseconds / NANOSECONDS_PER_THREAD;
    const int most = worthwhile < 2 ? 1 : count_workers();
    pthread_t threads[MAX_WORKERS];
    int started = 0;
    while (started + 1 < most && started + 1 < worthwhile &&
           pthread_create(&threads[started], NULL, work, &queue) == 0)
        started++;
    work(&queue);
    while (started) pthread_join(threads[--started], NULL);
}

/* ---- How much work there is ---- */

static const double NODE_NANOSECONDS = 100;

/* A task takes a few columns down all the rows of a batch, so that their operands stay in the
 * core's cache. */
enum { TASK_COLUMNS = 32, LEAST_ROW = 1024 };

/* A table of this many values takes 256 MB. */
enum { MAX_TABLE = 1 << 22 };

/* In nanoseconds of one core, roughly, for `count` values of each root, less what their reductions
 * take. Also adds `count` to how often each reduction among the steps is `asked` for, unless that
 * is NULL. Steps that roots share are taken once. */
static double survey_steps(Reference *reference, Nodes roots, double count, double *asked) {
    Arena scratch = {0};
    bool *taken = NEW(&scratch, bool, reference->problem->graph->nodes.count);
    double each = 0;
    EACH (root, roots) {
        const Nodes steps = reference_steps(reference, root);
        EACH (step, steps) {
            if (taken[step->id]) continue;
            taken[step->id] = true;
            each += NODE_NANOSECONDS;
            if (step->type == NODE_PRODUCT)
                each += product_nanoseconds(reference->products->by_id[step->id]);
            if (looks_elsewhere(step) && asked) asked[step->id] += count;
        }
    }
    arena_free(&scratch);
    return each * count;
}

/* A grouped product takes its operands a term at a time. */
static double terms_of_one(const Node *node, const Point *sizes) {
    if (!is_grouped_product(node)) return 1;
    return fmax(point_count(multiplied_dims(node), sizes) / fmax(point_count(node->dims, sizes), 1),
                1);
}

Effort measure_reference(Reference *reference, Nodes stores, double count) {
    const Graph *graph = reference->problem->graph;
    const Point *sizes = &reference->problem->sizes;
    Arena scratch = {0};
    double *asked = NEW(&scratch, double, graph->nodes.count);
    Effort effort = {survey_steps(reference, stores, count, asked)};
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id], *term = node->args[0];
        const double points = point_count(node->dims, sizes);
        if (asked[id] == 0 || points == 0) continue; /* any pick from that is out of range */
        if (chained_side(node) >= 0) {
            const Node *load = node->args[chained_side(node)];
            const double length = point_count(dim_bit(node->dim), sizes);
            const double rows = point_count(load->dims & ~dim_bit(node->dim), sizes);
            effort.nanoseconds +=
                survey_steps(reference, (Nodes){(const Node **)store_for(graph, load)->args, 1},
                             length * fmax(fmin(rows, asked[id]), asked[id] / TASK_COLUMNS), asked);
        } else if (node->type != NODE_REDUCE) {
            const Nodes args = {(const Node **)node->args, node->arity};
            effort.nanoseconds +=
                survey_steps(reference, args, asked[id] * terms_of_one(node, sizes), asked);
        }
        if (node->type != NODE_REDUCE) continue;
        if (points <= fmin(asked[id], MAX_TABLE)) PUSH(reference->arena, effort.tabled, node);
        const double terms = fmin(points, asked[id]) * point_count(node->over, sizes);
        effort.nanoseconds += survey_steps(reference, (Nodes){&term, 1, 1}, terms, asked);
    }
    arena_free(&scratch);
    return effort;
}

/* ---- The evaluator ---- */

/* A batch's values take 64 MB. */
enum { BATCH_VALUES = 1 << 20 };

typedef struct {
    Evaluator *evaluator;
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
    Reference *reference = &job->evaluator->workers[worker];
    if (!reference->arena)
        *reference = reference_fork(&job->evaluator->arenas[worker], &job->evaluator->shared);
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

void evaluate_batch(Evaluator *evaluator, Nodes roots, Batch batch, Estimate *values) {
    Job job = {evaluator, roots, batch, row_length(batch), values};
    run_in_parallel(evaluate_columns, &job, ceil_div(job.row, TASK_COLUMNS),
                    survey_steps(&evaluator->shared, roots, (double)batch.count, NULL));
    for (int i = 0; i < MAX_WORKERS; i++)
        arena_adopt(evaluator->shared.arena, &evaluator->arenas[i]);
}

int64_t batch_length(const Sample *sample, Nodes roots) {
    const int64_t most = BATCH_VALUES / roots.count;
    return sample->count < most ? sample->count : most;
}

/* ---- Tables ---- */

/* The cores share the terms, and one then adds them up in order. */
static const Estimate *tabulate(Evaluator *evaluator, const Node *node) {
    Arena *arena = evaluator->shared.arena, scratch = {0};
    const Problem *problem = evaluator->shared.problem;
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
                evaluate_batch(evaluator, roots, batch_from(&terms, number, length), values);
                next = 0;
            }
            reducer_add(reducer, &values[next++]);
        }
        Point at = {0};
        move_to_number(node->dims, &problem->sizes, point, &at);
        reducer_aim(reducer, &at);
        table[point] = reducer_finish(reducer);
    }
    arena_free(&scratch);
    return table;
}

void evaluator_prepare(Evaluator *evaluator, Nodes stores, double count) {
    const Nodes tabled = measure_reference(&evaluator->shared, stores, count).tabled;
    for (int i = tabled.count - 1; i >= 0; i--) { /* the innermost first */
        const Estimate **table = &evaluator->shared.tables[tabled.items[i]->id];
        if (!*table) *table = tabulate(evaluator, tabled.items[i]);
    }
}

/* ---- The reference as a kernel ---- */

static void fill_output(Evaluator *evaluator, const Node *store) {
    const Problem *problem = evaluator->shared.problem;
    const Nodes roots = {&store, 1, 1};
    const Sample all = whole_sample(store->dims, 0, &problem->sizes);
    const int64_t length = batch_length(&all, roots);
    Arena scratch = {0};
    Estimate *values = NEW(&scratch, Estimate, length);
    Point at = {0};
    const Array *output = &problem->arrays[store->tensor->index];
    if (store->picks.indexed) array_clear(output, &problem->sizes);
    reference_reach(&evaluator->shared, store);
    evaluator_prepare(evaluator, roots, (double)all.count);
    for (int64_t i = 0; i < all.count; i++) {
        if (i % length == 0) evaluate_batch(evaluator, roots, batch_from(&all, i, length), values);
        move_to_sampled(&all, i, &at);
        bool is_sure;
        if (!store->picks.indexed || find_element(&evaluator->shared, store, &at, &is_sure))
            array_set(output, &at, values[i % length].truth);
    }
    arena_free(&scratch);
}

void reference_run(Arena *arena, const Problem *problem) {
    Evaluator *evaluator = MAKE(arena, Evaluator, reference_begin(arena, problem));
    EACH (node, problem->graph->nodes)
        if (is_seen_store(node)) fill_output(evaluator, node);
}
