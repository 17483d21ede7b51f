#include "eval/compare.h"

#include "eval/cost.h"
#include "eval/team.h"

#include <math.h>

/* In nanoseconds of one core: what a sample may take on top of the smallest one, and what that may
 * take of each core. A machine counts as having at least two. */
static const double SAMPLE_ALLOWANCE = 1.1e9, MOST_PER_CORE = 60e9;

/* Outputs with the same dimensions are checked together, and so share their products. */
typedef struct {
    Nodes stores;
    Sample sample;
    Estimate *answers; /* for the latest batch: for each point, one for each store */
    int64_t answered;  /* the first point of that batch, or -1 */
} Group;

struct AnswerKey {
    const Problem *problem;
    Team *team;
    VEC(Group *) groups;
    double excess_seconds[MAX_TENSORS]; /* of an output that is too large, or else 0 */
};

/* ---- What to check ---- */

static double cost_of(const AnswerKey *key, Nodes stores, double count) {
    return measure_reference(&key->team->leader, stores, count).nanoseconds;
}

static double least_cost(const AnswerKey *key, Nodes stores) {
    return cost_of(key, stores, least_sample(key->problem, stores.items[0]));
}

/* The cost is not in proportion to the points, since some of them share a reduction. */
static double affordable_count(const AnswerKey *key, Nodes stores) {
    const double budget = SAMPLE_ALLOWANCE + least_cost(key, stores);
    double count = point_count(stores.items[0]->dims, &key->problem->sizes);
    while (cost_of(key, stores, count) > budget) count = floor(0.75 * count);
    return count;
}

static Group *group_for(Arena *arena, AnswerKey *key, const Node *store) {
    EACH (group, key->groups)
        if (group->stores.items[0]->dims == store->dims) return group;
    PUSH(arena, key->groups, MAKE(arena, Group, .answered = -1));
    return LAST(key->groups);
}

static void add_store(Arena *arena, AnswerKey *key, const Node *store, bool in_full) {
    const double cost = least_cost(key, (Nodes){&store, 1, 1});
    if (!in_full && cost > MOST_PER_CORE * max_int(count_workers(), 2)) {
        key->excess_seconds[store->tensor->index] = cost / 1e9 / count_workers();
        return;
    }
    Group *group = group_for(arena, key, store);
    PUSH(arena, group->stores, store);
}

AnswerKey *answer_key_new(Arena *arena, const Problem *problem, Coverage coverage) {
    AnswerKey *key = MAKE(arena, AnswerKey, problem);
    if (coverage == CHECK_NONE) return key;
    const bool in_full = coverage == CHECK_FULL;
    key->team = team_new(arena, problem);
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_STORE && point_count(node->dims, &problem->sizes) > 0)
            add_store(arena, key, node, in_full);
    EACH (group, key->groups) {
        const double count = in_full ? INFINITY : affordable_count(key, group->stores);
        group->sample = choose_sample(arena, problem, group->stores.items[0], count);
        group->answers =
            NEW(arena, Estimate, batch_length(&group->sample, group->stores) * group->stores.count);
        team_prepare(key->team, group->stores, (double)group->sample.count);
    }
    return key;
}

/* ---- Checking it ---- */

static void hear_batch(AnswerKey *key, Group *group, Batch batch, Jury **juries) {
    if (group->answered != batch.first)
        team_evaluate(key->team, group->stores, batch, group->answers);
    group->answered = batch.first;
    const Estimate *answer = group->answers;
    Point at = {0};
    for (int64_t i = 0; i < batch.count; i++) {
        move_to_sampled(batch.sample, batch.first + i, &at);
        EACH (store, group->stores) jury_hear(juries[store->tensor->index], &at, answer++);
    }
}

/* The mean of nothing is NaN whatever the inputs, so there is no better check to be had. */
static bool has_empty_size(const Problem *problem) {
    EACH (tensor, problem->graph->tensors)
        if (point_count(tensor_dims(tensor), &problem->sizes) == 0) return true;
    return false;
}

Verdict *compare_with_key(Arena *arena, AnswerKey *key) {
    const Problem *problem = key->problem;
    Arena scratch = {0};
    Jury *juries[MAX_TENSORS];
    EACH (tensor, problem->graph->tensors)
        juries[tensor->index] = jury_new(&scratch, &problem->arrays[tensor->index]);
    EACH (group, key->groups) {
        const int64_t length = batch_length(&group->sample, group->stores);
        for (int64_t first = 0; first < group->sample.count; first += length)
            hear_batch(key, group, batch_from(&group->sample, first, length), juries);
    }
    Verdict *verdicts = NEW(arena, Verdict, problem->graph->tensors.count);
    EACH (tensor, problem->graph->tensors) {
        Verdict *verdict = &verdicts[tensor->index];
        *verdict = jury_verdict(juries[tensor->index]);
        if (verdict->doubt == DOUBT_NOT_FINITE && has_empty_size(problem))
            verdict->doubt = DOUBT_NONE;
        verdict->seconds = key->excess_seconds[tensor->index];
        if (verdict->seconds > 0) verdict->doubt = DOUBT_TOO_LARGE;
    }
    arena_free(&scratch);
    return verdicts;
}
