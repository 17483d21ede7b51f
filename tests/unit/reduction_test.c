/* The reference's reductions, picks and sums of products. The graphs are made by hand, so that
 * these tests lean on no other stage. */
#include "eval/estimate.h"
#include "eval/random.h"
#include "random_problem.h"
#include "suite.h"

#include <math.h>

/* ---- One reduction ---- */

static Reducer *reducer_for(Reduction reduction, Kind kind) {
    Node terms = {.kind = kind}, *nodes[] = {&terms};
    const Problem problem = {&(Graph){.nodes = {nodes, COUNT(nodes)}}};
    return reducer_new(&arena, &problem, &(Node){.reduction = reduction, .args = {&terms}});
}

static Estimate reduce_within(Reduction reduction, Kind kind, const double *values, int count,
                              double doubt) {
    Reducer *reducer = reducer_for(reduction, kind);
    for (int i = 0; i < count; i++) {
        Estimate term = estimate_exactly(values[i]);
        estimate_allow(&term, values[i] - doubt);
        estimate_allow(&term, values[i] + doubt);
        reducer_add(reducer, &term);
    }
    return reducer_finish(reducer);
}

static const struct {
    Reduction reduction;
    Kind kind;
    int count;
    double values[4], expected, wrong;
} known[] = {
    {REDUCE_SUM, KIND_FLOAT, 0, {0}, 0, 1e-30},
    {REDUCE_SUM, KIND_FLOAT, 3, {1, 2, 4}, 7, 7.00001},
    {REDUCE_SUM, KIND_FLOAT, 2, {1, INFINITY}, INFINITY, NAN},
    {REDUCE_SUM, KIND_FLOAT, 2, {-INFINITY, INFINITY}, NAN, INFINITY},
    {REDUCE_SUM, KIND_FLOAT, 2, {NAN, INFINITY}, NAN, INFINITY},
    {REDUCE_SUM, KIND_INT, 2, {INT32_MAX, 2}, -INT32_MAX, INT32_MAX},
    {REDUCE_MAX, KIND_FLOAT, 0, {0}, -INFINITY, 0},
    {REDUCE_MAX, KIND_FLOAT, 3, {-3, -1, -2}, -1, 0},
    {REDUCE_MAX, KIND_FLOAT, 3, {1, NAN, 2}, NAN, 2},
    {REDUCE_MAX, KIND_INT, 0, {0}, INT32_MIN, 0},
    {REDUCE_MIN, KIND_INT, 0, {0}, INT32_MAX, 0},
    {REDUCE_MIN, KIND_FLOAT, 2, {3, 2}, 2, 3},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 0, {0}, -INFINITY, NAN},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 2, {-INFINITY, -INFINITY}, -INFINITY, NAN},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 3, {-INFINITY, 0, 0}, M_LN2, M_LN2 + 1e-4},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 3, {-5, 1000, 1000}, 1000 + M_LN2, 1000.6},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 3, {INFINITY, 1, INFINITY}, INFINITY, NAN},
    {REDUCE_LOGSUMEXP, KIND_FLOAT, 3, {1, NAN, INFINITY}, NAN, INFINITY},
    {REDUCE_ARGMAX, KIND_FLOAT, 0, {0}, -1, 0},
    {REDUCE_ARGMAX, KIND_INT, 4, {1, 5, 5, 2}, 1, 2},
    {REDUCE_ARGMAX, KIND_FLOAT, 2, {-INFINITY, -INFINITY}, 0, 1},
    {REDUCE_ARGMAX, KIND_FLOAT, 4, {INFINITY, 1, NAN, NAN}, 2, 3},
    {REDUCE_ARGMIN, KIND_FLOAT, 3, {-INFINITY, NAN, 0}, 1, 0},
    {REDUCE_ARGMIN, KIND_FLOAT, 3, {1, 0.0, -0.0}, 1, 2},
};

START_TEST(edge_cases_follow_the_language) {
    const double expected = known[_i].expected;
    const Estimate got =
        reduce_within(known[_i].reduction, known[_i].kind, known[_i].values, known[_i].count, 0);
    ck_assert(isnan(expected) ? isnan(got.truth) : (float)got.truth == (float)expected);
    ck_assert(estimate_allows(&got, expected));
    ck_assert(!estimate_allows(&got, known[_i].wrong));
}
END_TEST

START_TEST(a_near_tie_may_fall_on_any_contender_and_nothing_between) {
    const double values[] = {0, 9.9, 3, 10, 9.7, 9.95, 1};
    const Estimate index = reduce_within(REDUCE_ARGMAX, KIND_FLOAT, values, COUNT(values), 0.1);
    const Estimate stored = estimate_round(EVT_I64, &index);
    ck_assert_double_eq(stored.truth, 3);
    for (int i = 0; i < COUNT(values); i++) ck_assert(estimate_allows(&stored, i) == (i % 2 == 1));
}
END_TEST

/* Adds every `stride`th term in one accumulator, and then the accumulators. */
static float strided_sum(const double *values, int count, int stride) {
    float total = 0;
    for (int first = 0; first < stride; first++) {
        float part = 0;
        for (int i = first; i < count; i += stride) part += (float)values[i];
        total += part;
    }
    return total;
}

START_TEST(a_sum_may_take_any_shallow_tree_but_lose_no_term) {
    enum { TERMS = 2000 };
    double values[TERMS];
    Random random = {1};
    for (int i = 0; i < TERMS; i++) {
        const double normal = random_normal(&random), kinds[] = {normal, 0.1, i % 2 ? 1.1 : -1.1};
        values[i] = (float)kinds[_i];
    }
    const Estimate sum = reduce_within(REDUCE_SUM, KIND_FLOAT, values, TERMS, 0);
    for (int stride = 16; stride <= 128; stride *= 2)
        ck_assert(estimate_allows(&sum, strided_sum(values, TERMS, stride)));
    ck_assert(!estimate_allows(&sum, sum.truth - 0.1));
}
END_TEST

START_TEST(only_a_main_loop_may_add_up_one_term_after_another) {
    enum { TERMS = 100000 };
    const Estimate term = estimate_exactly(0.1f);
    FloatSum sum = {0};
    float drifted = 0;
    for (int i = 0; i < TERMS; i++, drifted += 0.1f) float_sum_add(&sum, &term);
    const Estimate in_loop = float_sum_result(&sum, TERMS), in_tree = float_sum_result(&sum, 1);
    ck_assert(estimate_allows(&in_loop, drifted) && !estimate_allows(&in_tree, drifted));
}
END_TEST

/* ---- Whole graphs ---- */

enum { B, M, N, K, P, DIM_COUNT };
static const Dim dims[] = {
    {"B", .index = B}, {"M", .index = M}, {"N", .index = N}, {"K", .index = K}, {"P", .index = P}};
static Graph graph;

static void set_up(void) {
    graph = (Graph){.arena = &arena};
}

/* `names` has a letter for each dimension. */
static Tensor *tensor(evt_use use, evt_dtype dtype, const char *names) {
    Tensor *made =
        MAKE(&arena, Tensor, .index = graph.tensors.count, .use = use, .dtype = dtype, .align = 8);
    for (; *names; names++)
        for (int i = 0; i < DIM_COUNT; i++)
            if (dims[i].name[0] == *names) made->dims[made->rank++] = &dims[i];
    PUSH(&arena, graph.tensors, made);
    return made;
}

static const Node *add(Node node) {
    node.id = graph.nodes.count;
    for (; node.arity < MAX_ARITY && node.args[node.arity]; node.arity++)
        node.dims |= node.args[node.arity]->dims;
    node.dims &= ~(node.over | node.picks.dims);
    if (node.type == NODE_PRODUCT) node.dims &= ~dim_bit(node.dim);
    PUSH(&arena, graph.nodes, arena_copy(&arena, &node, sizeof node));
    return LAST(graph.nodes);
}

static const Node *load(const Tensor *from, Picks picks) {
    return add((Node){NODE_LOAD, .tensor = from, .picks = picks, .kind = dtype_kind(from->dtype),
                      .dims = tensor_dims(from)});
}

static const Node *input(evt_dtype dtype, const char *names) {
    return load(tensor(EVT_INPUT, dtype, names), (Picks){0});
}

static const Node *product(const Node *a, const Node *b) {
    return add((Node){NODE_PRODUCT, .dim = &dims[K], .args = {a, b}, .kind = KIND_FLOAT});
}

static const Node *compute(Op op, const Node *a, const Node *b) {
    return add((Node){NODE_COMPUTE, op, .args = {a, b}, .kind = KIND_FLOAT});
}

static const Node *reduce(Reduction reduction, const Node *terms, DimSet over) {
    return add((Node){NODE_REDUCE, .reduction = reduction, .over = over, .args = {terms},
                      .kind = KIND_FLOAT});
}

static const Node *store(const char *names, const Node *value) {
    return add((Node){NODE_STORE, .tensor = tensor(EVT_OUTPUT, EVT_F32, names), .args = {value}});
}

static double get(const Problem *problem, const Node *node, Point at) {
    return array_get(&problem->arrays[node->tensor->index], &at);
}

START_TEST(a_reduced_value_is_used_again_and_reduced_again) {
    const Node *h = input(EVT_F32, "MN");
    const Node *centred = compute(OP_SUB, h, reduce(REDUCE_MAX, h, 1 << N));
    const Node *y = store("MN", centred), *low = store("", reduce(REDUCE_MIN, centred, h->dims));
    const Problem problem = random_problem(&graph, &(Point){{[M] = 3, [N] = 2}});
    reference_run(&arena, &problem);
    double lowest = 0;
    for (int i = 0; i < 6; i++) {
        const Point at = {{[M] = i / 2, [N] = i % 2}}, beside = {{[M] = i / 2, [N] = !(i % 2)}};
        const double expected = (float)fmin(0, get(&problem, h, at) - get(&problem, h, beside));
        ck_assert_double_eq(get(&problem, y, at), expected);
        lowest = fmin(lowest, expected);
    }
    ck_assert_double_eq(get(&problem, low, (Point){0}), lowest);
}
END_TEST

START_TEST(a_batched_product_takes_a_slice_of_an_interleaved_operand) {
    Tensor *pairs = tensor(EVT_OPERAND, EVT_BF16, "NKP");
    pairs->interleaved = true;
    const Node *x = input(EVT_BF16, "MBK"), *w = load(pairs, (Picks){1 << P, {[2] = 1}});
    const Node *y = store("BMN", product(x, w));
    const Problem problem = random_problem(&graph, &(Point){{2, 3, 4, 5, 2}});
    const int64_t *strides = problem.arrays[pairs->index].strides;
    ck_assert(strides[0] == 16 && strides[1] == 2 && strides[2] == 1);
    reference_run(&arena, &problem);
    double expected = 0;
    for (Point at = {{1, 2, 3, 0, 1}}; at.along[K] < 5; at.along[K]++)
        expected += get(&problem, x, at) * get(&problem, w, at);
    ck_assert_double_eq_tol(get(&problem, y, (Point){{1, 2, 3}}), expected, 1e-6);
}
END_TEST

START_TEST(small_terms_may_be_lost_beside_another_products_total) {
    const Node *x = input(EVT_BF16, "K"), *s = input(EVT_BF16, "K");
    const Node *large = product(x, x), *y = store("", compute(OP_ADD, large, product(s, s)));
    const Problem problem = random_problem(&graph, &(Point){{[K] = 1024}});
    for (Point at = {0}; at.along[K] < 1024; at.along[K]++) {
        array_set(&problem.arrays[x->tensor->index], &at, at.along[K] == 0);
        array_set(&problem.arrays[s->tensor->index], &at, 0x1p-12);
    }
    Reference reference = reference_new(&arena, &problem);
    const Estimate alone = reference_value(&reference, large, &(Point){0});
    const Estimate sum = reference_value(&reference, y, &(Point){0});
    ck_assert(sum.truth == 1 + 0x1p-14 && sum.low < alone.low && sum.low > 0.999);
}
END_TEST

START_TEST(an_output_that_would_take_hours_is_in_doubt) {
    const Node *a = input(EVT_F32, "M"), *outer = compute(OP_MUL, a, input(EVT_F32, "N"));
    const Node *copy = store("M", a), *rows = store("M", reduce(REDUCE_SUM, outer, 1 << N));
    const Node *all = store("", reduce(REDUCE_SUM, outer, outer->dims));
    const Problem problem = random_problem(&graph, &(Point){{[M] = 200000, [N] = 2000000}});
    const Verdict *verdicts = compare_outputs(&problem);
    ck_assert_int_eq(verdicts[copy->tensor->index].checked, 200000);
    ck_assert_int_eq(verdicts[rows->tensor->index].doubt, DOUBT_TOO_LARGE);
    ck_assert(!verdict_passes(&verdicts[all->tensor->index]));
}
END_TEST

/* Were a reduction computed anew for each use, this would take 4^3000 steps. */
START_TEST(nested_reductions_are_computed_once) {
    const Node *h = input(EVT_F32, "N"), *value = h;
    for (int i = 0; i < 3000; i++)
        value = compute(OP_MINIMUM, h, reduce(REDUCE_MAX, value, 1 << N));
    const Node *y = store("N", value);
    const Problem problem = random_problem(&graph, &(Point){{[N] = 4}});
    reference_run(&arena, &problem);
    ck_assert_double_eq(get(&problem, y, (Point){{[N] = 2}}), get(&problem, h, (Point){{[N] = 2}}));
    ck_assert_int_eq(compare_outputs(&problem)[y->tensor->index].checked, 4);
}
END_TEST

START_TEST(random_labels_name_classes_or_are_ignored) {
    const Node *label = input(EVT_I64, "M");
    compute(OP_EQ, add((Node){NODE_INDEX, .dim = &dims[N], .dims = 1 << N}), label);
    compute(OP_NE, label, add((Node){NODE_CONSTANT, .value = -100}));
    const Problem problem = random_problem(&graph, &(Point){{[M] = 400, [N] = 1000}});
    int ignored = 0, high = 0;
    for (Point at = {0}; at.along[M] < 400; at.along[M]++) {
        const double value = get(&problem, label, at);
        ck_assert(value == -100 || (value >= 0 && value < 1000));
        ignored += value == -100;
        high += value >= 500;
    }
    ck_assert(ignored > 20 && ignored < 100 && high > 100);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, release);
    tcase_add_loop_test(tests, edge_cases_follow_the_language, 0, COUNT(known));
    tcase_add_test(tests, a_near_tie_may_fall_on_any_contender_and_nothing_between);
    tcase_add_loop_test(tests, a_sum_may_take_any_shallow_tree_but_lose_no_term, 0, 3);
    tcase_add_test(tests, only_a_main_loop_may_add_up_one_term_after_another);
    tcase_add_test(tests, a_reduced_value_is_used_again_and_reduced_again);
    tcase_add_test(tests, a_batched_product_takes_a_slice_of_an_interleaved_operand);
    tcase_add_test(tests, small_terms_may_be_lost_beside_another_products_total);
    tcase_add_test(tests, an_output_that_would_take_hours_is_in_doubt);
    tcase_add_test(tests, nested_reductions_are_computed_once);
    tcase_add_test(tests, random_labels_name_classes_or_are_ignored);
    return "reductions";
}
