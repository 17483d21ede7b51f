/* Problems for the tests of the reference. */
#ifndef TESTS_RANDOM_PROBLEM_H
#define TESTS_RANDOM_PROBLEM_H

#include "eval/eval.h"
#include "eval/reference.h"
#include "test_arena.h"

static inline Problem random_problem(const Graph *graph, const Point *sizes) {
    const Problem problem = problem_new(&arena, graph, sizes);
    draw_inputs(&problem, (const bool[MAX_TENSORS]){0});
    return problem;
}

static inline const Verdict *compare_outputs(const Problem *problem) {
    return compare_with_oracle(&arena, oracle_new(&arena, problem, CHECK_SAMPLE));
}

#endif
