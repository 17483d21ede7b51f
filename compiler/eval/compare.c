/* Holds a kernel's outputs against the reference. */
#include "eval/reference.h"

#include <float.h>
#include <math.h>

/* ---- One output ---- */

/* An element is telling if its estimate is narrow beside its value. An output is checked if those
 * outnumber the elements that would pass for almost any kernel. Zeros and masks count as neither.
 */

/* An estimate is wide beyond this share of its value. That does not count against the output if it
 * is still this small beside the telling elements, as in the tail of a softmax. */
static const double WIDE = 0.25, NEGLIGIBLE = 1.0 / 64;

enum { LEAST_EXPONENT = FLT_MIN_EXP - FLT_MANT_DIG, EXPONENTS = FLT_MAX_EXP - LEAST_EXPONENT + 1 };

typedef struct {
    const Array *output;
    Verdict verdict;
    int64_t telling, not_finite;
    double magnitude;        /* of the telling elements together */
    int64_t wide[EXPONENTS]; /* by the exponent of their width */
    double widest;
    Witness of_width, of_not_finite;
} Comparison;

/* The truth counts too: where f32 cancels all of it, a kernel that computes nothing would pass. */
static double width_of(const Estimate *estimate) {
    if (estimate->only) return estimate->only->count - 1;
    const Number low = fminl(estimate->low, estimate->truth),
                 high = fmaxl(estimate->high, estimate->truth);
    return low < high ? (double)(high - low) : 0;
}

static void weigh(Comparison *comparison, const Point *at, const Estimate *expected) {
    const double magnitude = fabs((double)expected->truth), width = width_of(expected);
    if (isnan(magnitude) || (isinf(magnitude) && expected->faults > 0)) {
        if (comparison->not_finite++ == 0) comparison->of_not_finite = (Witness){*at, *expected};
    } else if (isinf(magnitude)) {
        return;
    } else if (width > WIDE * magnitude + 4 * FLT_MIN) { /* functions may flush what lies below */
        comparison->wide[ilogb(fmin(width, FLT_MAX)) - LEAST_EXPONENT]++;
        if (width > comparison->widest) comparison->of_width = (Witness){*at, *expected};
        comparison->widest = fmax(comparison->widest, width);
    } else if (magnitude > 0 || comparison->output->tensor->dtype == EVT_BOOL) {
        comparison->telling++;
        comparison->magnitude += magnitude;
    }
}

static void compare_element(Comparison *comparison, const Point *at, const Estimate *expected) {
    Verdict *verdict = &comparison->verdict;
    const evt_dtype dtype = comparison->output->tensor->dtype;
    const uint8_t *element = array_element(comparison->output, at);
    const Number value = dtype_decode(dtype, element);
    const double difference = fabs((double)(value - expected->truth));
    if (isfinite(difference) && difference > verdict->largest_difference)
        verdict->largest_difference = difference;
    if (verdict->checked++ == 0) verdict->first = expected->truth;
    verdict->varies |= expected->truth != verdict->first;
    weigh(comparison, at, expected);
    const bool malformed = dtype == EVT_BOOL && *element > 1; /* it would pass for true */
    if ((estimate_allows(expected, value) && !malformed) || verdict->wrong++ > 0) return;
    verdict->first_wrong = (Witness){*at, *expected};
}

static int64_t count_wide(const Comparison *comparison) {
    const double typical =
        comparison->telling ? comparison->magnitude / (double)comparison->telling : 0;
    int64_t count = 0;
    for (int i = 0; i < EXPONENTS; i++)
        if (ldexp(2, i + LEAST_EXPONENT) > NEGLIGIBLE * typical) count += comparison->wide[i];
    return count;
}

static Verdict verdict_of(const Comparison *comparison) {
    Verdict verdict = comparison->verdict;
    const int64_t wide = count_wide(comparison);
    if (wide + comparison->not_finite <= comparison->telling) return verdict;
    const bool too_wide = wide > comparison->not_finite;
    verdict.doubt = too_wide ? DOUBT_TOO_WIDE : DOUBT_NOT_FINITE;
    verdict.doubtful = too_wide ? wide : comparison->not_finite;
    verdict.in_doubt = too_wide ? comparison->of_width : comparison->of_not_finite;
    return verdict;
}

/* ---- The oracle ---- */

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

struct Oracle {
    const Problem *problem;
    Coverage coverage;
    Evaluator *evaluator;
    VEC(Group *) groups;
    double excess_seconds[MAX_TENSORS]; /* of an output that is too large, or else 0 */
};

/* ---- What to check ---- */

static double cost_of(const Oracle *oracle, Nodes stores, double count) {
    return measure_reference(&oracle->evaluator->shared, stores, count).nanoseconds;
}

static double least_cost(const Oracle *oracle, Nodes stores) {
    return cost_of(oracle, stores, least_sample(oracle->problem, stores.items[0]));
}

/* The cost is not in proportion to the points, since some of them share a reduction. */
static double affordable_count(const Oracle *oracle, Nodes stores) {
    const double budget = SAMPLE_ALLOWANCE + least_cost(oracle, stores);
    double count = point_count(stores.items[0]->dims, &oracle->problem->sizes);
    while (cost_of(oracle, stores, count) > budget) count = floor(0.75 * count);
    return count;
}

static Group *group_for(Arena *arena, Oracle *oracle, const Node *store) {
    EACH (group, oracle->groups)
        if (group->stores.items[0]->dims == store->dims) return group;
    PUSH(arena, oracle->groups, MAKE(arena, Group, .answered = -1));
    return LAST(oracle->groups);
}

static void add_store(Arena *arena, Oracle *oracle, const Node *store, bool in_full) {
    const double cost = least_cost(oracle, (Nodes){&store, 1, 1});
    if (!in_full && cost > MOST_PER_CORE * max_int(count_workers(), 2)) {
        oracle->excess_seconds[store->tensor->index] = cost / 1e9 / count_workers();
        return;
    }
    Group *group = group_for(arena, oracle, store);
    PUSH(arena, group->stores, store);
}

static void prepare(Arena *arena, Oracle *oracle) {
    const Problem *problem = oracle->problem;
    const Coverage coverage = oracle->coverage;
    if (coverage == CHECK_NONE) return;
    const bool in_full = coverage == CHECK_FULL;
    oracle->evaluator = MAKE(arena, Evaluator, reference_new(arena, problem));
    EACH (node, problem->graph->nodes)
        if (is_seen_store(node) && point_count(node->dims, &problem->sizes) > 0 &&
            !(node->tensor->cut && problem->decoded[node->tensor->index]))
            add_store(arena, oracle, node, in_full);
    EACH (group, oracle->groups) {
        const double count = in_full ? INFINITY : affordable_count(oracle, group->stores);
        group->sample = choose_sample(arena, problem, group->stores.items[0], count);
        group->answers =
            NEW(arena, Estimate, batch_length(&group->sample, group->stores) * group->stores.count);
        evaluator_prepare(oracle->evaluator, group->stores, (double)group->sample.count);
    }
}

/* What follows a computed operand can be worked out only once a kernel has computed that. */
Oracle *oracle_new(Arena *arena, const Problem *problem, Coverage coverage) {
    Oracle *oracle = MAKE(arena, Oracle, problem, coverage);
    if (!problem->graph->cuts.count) prepare(arena, oracle);
    return oracle;
}

/* ---- Checking it ---- */

/* An element whose place is in doubt is left out. */
static void compare_scattered(Reference *reference, Comparison *comparison, const Node *store,
                              Point at, const Estimate *expected) {
    bool is_sure;
    if (find_element(reference, store, &at, &is_sure) && is_sure)
        compare_element(comparison, &at, expected);
}

static void compare_batch(Oracle *oracle, Group *group, Batch batch, Comparison *comparisons) {
    if (group->answered != batch.first)
        evaluate_batch(oracle->evaluator, group->stores, batch, group->answers);
    group->answered = batch.first;
    const Estimate *answer = group->answers;
    Point at = {0};
    for (int64_t i = 0; i < batch.count; i++) {
        move_to_sampled(batch.sample, batch.first + i, &at);
        EACH (store, group->stores) {
            Comparison *comparison = &comparisons[store->tensor->index];
            if (store->picks.indexed)
                compare_scattered(&oracle->evaluator->shared, comparison, store, at, answer++);
            else
                compare_element(comparison, &at, answer++);
        }
    }
}

static void keep_choices(Arena *arena, Estimate *estimate) {
    const Choices *only = estimate->only;
    if (only)
        estimate->only =
            MAKE(arena, Choices,
                 arena_copy(arena, only->values, only->count * sizeof *only->values), only->count);
}

Verdict *compare_with_oracle(Arena *arena, Oracle *oracle) {
    const Problem *problem = oracle->problem;
    const Tensors tensors = all_tensors(problem->graph);
    Arena scratch = {0};
    if (problem->graph->cuts.count)
        prepare(&scratch, oracle = arena_copy(&scratch, oracle, sizeof *oracle));
    Comparison *comparisons = NEW(&scratch, Comparison, tensors.count);
    EACH (tensor, tensors) comparisons[tensor->index].output = &problem->arrays[tensor->index];
    EACH (group, oracle->groups) {
        const int64_t length = batch_length(&group->sample, group->stores);
        for (int64_t first = 0; first < group->sample.count; first += length)
            compare_batch(oracle, group, batch_from(&group->sample, first, length), comparisons);
    }
    EACH (store, problem->graph->nodes)
        if (store->type == NODE_STORE && store->picks.indexed && oracle->evaluator)
            check_scattered(&oracle->evaluator->shared, store,
                            &comparisons[store->tensor->index].verdict);
    Verdict *verdicts = NEW(arena, Verdict, tensors.count);
    EACH (tensor, tensors) {
        Verdict *verdict = &verdicts[tensor->index];
        *verdict = verdict_of(&comparisons[tensor->index]);
        keep_choices(arena, &verdict->first_wrong.expected);
        keep_choices(arena, &verdict->in_doubt.expected);
        /* The mean of nothing is NaN whatever the inputs, so there is no better check to be had. */
        if (verdict->doubt == DOUBT_NOT_FINITE && has_empty_size(problem))
            verdict->doubt = DOUBT_NONE;
        verdict->seconds = oracle->excess_seconds[tensor->index];
        if (verdict->seconds > 0) verdict->doubt = DOUBT_TOO_LARGE;
    }
    arena_free(&scratch);
    return verdicts;
}
