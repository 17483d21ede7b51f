#include "driver/tune/contest.h"

#include "driver/progress.h"
#include "driver/run/report.h"
#include "driver/run/trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Together, the sets of inputs are twice an H100's L2 cache. Far larger ones need no second set. */
static const double ROTATED_BYTES = 100 << 20, HUGE_BYTES = 1 << 30;
enum { MAX_SETS = 64 };

static const char *name_of(Arena *arena, const Entrant *entrant) {
    if (!entrant->schedule) return "the kernel with no schedule";
    return format(arena, "schedule { %s }", entrant->schedule);
}

static void report_dropped(Arena *arena, const Entrant *entrant, const char *reason) {
    erase_progress();
    fprintf(stderr, "dropped %s: %s\n", name_of(arena, entrant), reason);
}

/* ---- The problem, prepared once ---- */

static int count_sets(const Problem *problem) {
    double read = 1, all = 0;
    EACH (tensor, problem->graph->tensors) {
        const double bytes =
            (double)problem->arrays[tensor->index].bytes / (tensor->sparse ? 2 : 1);
        read += tensor->use == EVT_OUTPUT ? 0 : bytes;
        all += bytes;
    }
    const double wanted = fmin(fmax(ceil(ROTATED_BYTES / read), 2), MAX_SETS);
    return (int)fmin(wanted, ceil(HUGE_BYTES / all));
}

Exit begin_contest(Contest *contest) {
    const Problem *problem = contest->problem;
    contest->key = oracle_new(contest->arena, problem, contest->coverage);
    Verdict *verdicts = compare_with_oracle(contest->arena, contest->key);
    EACH (tensor, problem->graph->tensors) verdicts[tensor->index].wrong = 0; /* none has run yet */
    return report_failures(contest->arena, problem, verdicts);
}

static Exit prepare(Contest *contest, const Binary *runtime) {
    const Problem *problem = contest->problem;
    contest->runtime = runtime;
    contest->execution = begin_execution(contest->arena, runtime, contest->kernel, problem);
    return place_problem(contest->execution, count_sets(problem));
}

void end_contest(const Contest *contest) {
    if (contest->execution) end_execution(contest->execution);
}

/* ---- Qualifying ---- */

/* The compiler's own choice stays even if it spills, since it is the time to beat. */
static bool is_well_built(Arena *arena, const Entrant *entrant) {
    const Build *build = &entrant->build;
    if (build->library && !(entrant->schedule && strstr(build->messages, "spilled"))) return true;
    report_dropped(arena, entrant, build->library ? "it spills registers" : build->failure);
    if (!build->library) fputs(build->messages, stderr);
    return false;
}

static Exit check(const Contest *contest, Entrant *entrant) {
    Trial trial = {contest->arena, contest->problem, contest->execution, &entrant->binary,
                   contest->key};
    TRY(execute(trial.execution, trial.binary, &trial.launch));
    entrant->contender = trial.launch;
    return judge_launch(&trial);
}

static Exit admit(Contest *contest, Entrant *entrant, Entrants *field) {
    Arena *arena = contest->arena;
    if (!is_well_built(arena, entrant)) return EXIT_OK;
    TRY(load_binary(&entrant->build, contest->kernel, &entrant->binary));
    if (!contest->execution) TRY(prepare(contest, &entrant->binary));
    if (check(contest, entrant) == EXIT_OK) {
        PUSH(arena, *field, entrant);
        return EXIT_OK;
    }
    if (!device_works(contest->execution))
        return FAIL("the GPU can run nothing more after %s", name_of(arena, entrant));
    report_dropped(arena, entrant, "it failed its check");
    contest->wrong++;
    return EXIT_OK;
}

Exit qualify(Contest *contest, Entrants entrants, Entrants *field) {
    if (entrants.count == 0) return EXIT_OK;
    Builds builds = {0};
    EACH (entrant, entrants) PUSH(contest->arena, builds, &entrant->build);
    TRY(build_all(contest->arena, contest->toolchain, builds));
    for (int i = 0; i < entrants.count; i++) {
        show_progress("checking", i, entrants.count);
        TRY(admit(contest, entrants.items[i], field));
    }
    erase_progress();
    return EXIT_OK;
}

/* ---- Racing ---- */

static int by_time(const void *a, const void *b) {
    const double x = (*(Entrant *const *)a)->contender.seconds,
                 y = (*(Entrant *const *)b)->contender.seconds;
    return (x > y) - (x < y);
}

Exit race(const Contest *contest, Entrants field, int rounds) {
    evt_contender *contenders = NEW(contest->arena, evt_contender, field.count);
    for (int i = 0; i < field.count; i++) contenders[i] = field.items[i]->contender;
    show_progress("timing", 0, field.count);
    TRY(swap_operands(contest->execution, true));
    TRY(binary_status(contest->runtime, contest->runtime->race(contenders, field.count, rounds)));
    TRY(swap_operands(contest->execution, false));
    erase_progress();
    for (int i = 0; i < field.count; i++) field.items[i]->contender = contenders[i];
    qsort(field.items, field.count, sizeof *field.items, by_time);
    return EXIT_OK;
}
