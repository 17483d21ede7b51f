/* Builds the candidates of `evtc tune`, checks them, and times them against each other on one
 * problem. */
#include "driver/tune/tune.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Together, the sets of inputs are twice an H100's L2 cache. Far larger ones need no second set. */
static const double ROTATED_BYTES = 100 << 20, HUGE_BYTES = 1 << 30;
enum { MAX_SETS = 64 };

static const char *name_of(Arena *arena, const Candidate *candidate) {
    if (!candidate->schedule) return "the kernel with no schedule";
    return format(arena, "schedule { %s }", candidate->schedule);
}

static void report_dropped(Arena *arena, const Candidate *candidate, const char *reason) {
    erase_progress();
    fprintf(stderr, "dropped %s: %s\n", name_of(arena, candidate), reason);
}

/* ---- The problem, prepared once ---- */

static int count_sets(const Problem *problem) {
    double read = 1, all = 0;
    EACH (tensor, problem->graph->tensors) {
        const double bytes = (double)problem->arrays[tensor->index].bytes / tensor_packing(tensor);
        read += tensor->use == EVT_OUTPUT ? 0 : bytes;
        all += bytes;
    }
    const double wanted = fmin(fmax(ceil(ROTATED_BYTES / read), 2), MAX_SETS);
    return (int)fmin(wanted, ceil(HUGE_BYTES / all));
}

Exit prepare_oracle(Tuning *t) {
    const Problem *problem = &t->bindings.problem;
    t->oracle = oracle_new(t->arena, problem, t->coverage);
    if (problem->graph->cuts.count) return EXIT_OK; /* it needs a kernel's computed operands */
    Verdict *verdicts = compare_with_oracle(t->arena, t->oracle);
    EACH (tensor, problem->graph->tensors) verdicts[tensor->index].wrong = 0; /* none has run yet */
    return report_failures(t->arena, problem, verdicts);
}

/* ---- Building and checking ---- */

/* The compiler's own choice stays even if it spills, since it is the time to beat. */
static bool is_well_built(Arena *arena, const Candidate *candidate) {
    const Binary *binary = &candidate->binary;
    if (binary->library && !(candidate->schedule && strstr(binary->messages, "spilled")))
        return true;
    report_dropped(arena, candidate, binary->library ? "it spills registers" : binary->failure);
    if (!binary->library) fputs(binary->messages, stderr);
    return false;
}

static Exit check_candidate(Tuning *t, Candidate *candidate) {
    Arena *arena = t->arena;
    const Problem *problem = &t->bindings.problem;
    if (!is_well_built(arena, candidate)) return EXIT_OK;
    TRY(load_binary(&candidate->binary, t->unscheduled.chosen));
    if (!t->execution) {
        t->runtime = &candidate->binary;
        t->execution = begin_execution(arena, t->runtime, &t->unscheduled, problem);
        TRY(place_problem(t->execution, count_sets(problem)));
    }
    Trial trial = {t->execution, &candidate->binary, t->oracle};
    if (execute(&trial) == EXIT_OK && check_launch(&trial) == EXIT_OK) {
        candidate->contender = trial.launch;
        PUSH(arena, t->leaders, candidate);
        return EXIT_OK;
    }
    if (!device_works(t->execution))
        return FAIL("the GPU can run nothing more after %s", name_of(arena, candidate));
    report_dropped(arena, candidate, "it failed its check");
    t->wrong++;
    return EXIT_OK;
}

Exit add_candidates(Tuning *t, Candidates candidates) {
    if (candidates.count == 0) return EXIT_OK;
    Binaries binaries = {0};
    EACH (candidate, candidates) PUSH(t->arena, binaries, &candidate->binary);
    TRY(build_all(t->arena, &t->toolchain, binaries));
    for (int i = 0; i < candidates.count; i++) {
        show_progress("checking", i, candidates.count);
        TRY(check_candidate(t, candidates.items[i]));
    }
    erase_progress();
    return EXIT_OK;
}

/* ---- Timing ---- */

static int by_time(const void *a, const void *b) {
    const double x = (*(Candidate *const *)a)->contender.seconds,
                 y = (*(Candidate *const *)b)->contender.seconds;
    return (x > y) - (x < y);
}

Exit time_leaders(Tuning *t, int rounds) {
    const Candidates leaders = t->leaders;
    evt_contender *contenders = NEW(t->arena, evt_contender, leaders.count);
    for (int i = 0; i < leaders.count; i++) contenders[i] = leaders.items[i]->contender;
    show_progress("timing", 0, leaders.count);
    TRY(swap_operands(t->execution, true));
    TRY(binary_status(t->runtime, t->runtime->race(contenders, leaders.count, rounds)));
    TRY(swap_operands(t->execution, false));
    erase_progress();
    for (int i = 0; i < leaders.count; i++) leaders.items[i]->contender = contenders[i];
    qsort(leaders.items, leaders.count, sizeof *leaders.items, by_time);
    return EXIT_OK;
}
