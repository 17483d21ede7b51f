/* A first round times a varied shortlist, a second tries small changes to the best few, and a final
 * times the leaders again, so that no lucky sample wins. */
#include "driver/tune/tune.h"

#include "driver/kernels.h"
#include "driver/run/bindings.h"
#include "driver/run/fit.h"
#include "driver/run/report.h"
#include "driver/translate.h"
#include "driver/tune/contest.h"
#include "driver/tune/reschedule.h"
#include "plan/shortlist.h"

#include <stdio.h>

/* Builds take most of the time, and these fill 16 cores three times. */
enum { FIRST_ENTRANTS = 32, SECOND_ENTRANTS = 16, MOST_ATTEMPTS = 512 };
enum { FINALISTS = 4, HEAT_ROUNDS = 12, FINAL_ROUNDS = 40 };

typedef struct {
    Arena *arena;
    const Source *source;
    CompileOptions options;
    Toolchain toolchain;
    Compilation unscheduled;
    Bindings bindings;
    Contest contest;
    Map tried;      /* by the text of a schedule */
    Entrants field; /* those that are still in, the fastest first */
} Tuning;

/* ---- Setting up ---- */

static Exit choose_kernel(Tuning *t, const Options *options) {
    Diags diags = {.arena = t->arena, .source = t->source};
    const Program *program = parse_program(&diags, t->source);
    const Strings names = diags.errors ? (Strings){0} : kernel_names(t->arena, program);
    if (names.count == 0) {
        const Compilation refused = compile_program(diags, program, &t->options);
        report_diags(&refused.diags, options);
        return EXIT_FAILED;
    }
    if (!t->options.kernel && names.count == 1) t->options.kernel = names.items[0];
    if (t->options.kernel && kernel_named(program, t->options.kernel)) return EXIT_OK;
    return ask_for_kernel(t->arena, names, options);
}

static Exit compile_for_the_gpu(Tuning *t, const Options *options) {
    Gpu gpu;
    TRY(find_gpu(t->arena, ON_GPU, &gpu));
    t->options.target = fit_to_gpu(t->arena, t->source, options, &gpu);
    t->unscheduled = compile_with_schedule(t->arena, t->source, &t->options, NULL);
    TRY(report_diags(&t->unscheduled.diags, options));
    if (gpu.obstacle) return FAIL("`evtc tune` needs a GPU to time kernels on: %s", gpu.obstacle);
    TRY(find_toolchain(t->arena, ON_GPU, &gpu, t->options.target, &t->toolchain));
    PUSH(t->arena, t->toolchain.command, "-Xptxas=-warn-spills");
    return EXIT_OK;
}

static Exit set_up(Tuning *t, const Options *options) {
    TRY(choose_kernel(t, options));
    TRY(compile_for_the_gpu(t, options));
    const Interface *kernel = t->unscheduled.chosen;
    TRY(bind_arguments(t->arena, kernel->graph, options->assignments, true, &t->bindings));
    EACH (tensor, kernel->graph->tensors)
        if (t->bindings.destinations[tensor->index])
            return MISUSE("%s is an output, and `evtc tune` writes none", tensor->name);
    if (problem_multiply_adds(&t->bindings.problem) == 0)
        return MISUSE("at these sizes there is nothing to multiply, and so nothing to tune");
    t->contest =
        (Contest){t->arena, &t->toolchain, kernel, &t->bindings.problem, options->coverage};
    return begin_contest(&t->contest);
}

/* ---- Entrants ---- */

static Entrant *new_entrant(Arena *arena, const Compilation *compilation, const char *schedule) {
    const char *name = format(arena, "%s.cu", compilation->chosen->graph->name);
    const Source *cuda =
        MAKE(arena, Source, name, compilation->cuda, (int)strlen(compilation->cuda));
    return MAKE(arena, Entrant, schedule, LAST(compilation->strategies), {cuda});
}

/* A block leaves some things open, such as which operand is the tile's rows, and must serve all the
 * kernel's products. So it is entered only if it reads back as the plan that it was made from. */
static bool enter(Tuning *t, Entrants *entrants, const char *schedule) {
    if (map_get(&t->tried, schedule)) return false;
    map_put(&t->tried, schedule, t);
    const Compilation result = compile_with_schedule(t->arena, t->source, &t->options, schedule);
    if (result.diags.errors) return false;
    Entrant *entrant = new_entrant(t->arena, &result, schedule);
    const Plan *plan = main_plan(entrant->strategy, t->bindings.problem.sizes.along);
    if (!same(schedule_text(t->arena, plan), schedule)) return false;
    PUSH(t->arena, *entrants, entrant);
    return true;
}

static Entrants shortlisted(Tuning *t) {
    const Problem *problem = &t->bindings.problem;
    Survey *survey = survey_kernel(t->arena, problem->graph, t->options.target,
                                   problem->sizes.along, &t->unscheduled.strategies);
    Entrants entrants = {0};
    PUSH(t->arena, entrants, new_entrant(t->arena, &t->unscheduled, NULL));
    for (int i = 0; i < MOST_ATTEMPTS && entrants.count < FIRST_ENTRANTS; i++) {
        const char *schedule = next_schedule(survey);
        if (!schedule) break;
        if (enter(t, &entrants, schedule)) accept_schedule(survey);
    }
    return entrants;
}

/* Each leader in turn gets about half of the places that are left. */
static Entrants near_the_leaders(Tuning *t) {
    const Problem *problem = &t->bindings.problem;
    Entrants entrants = {0};
    EACH (leader, t->field) {
        if (!leader->schedule) continue;
        const int limit = min_int((entrants.count + SECOND_ENTRANTS) / 2 + 1, SECOND_ENTRANTS);
        const ScheduleTexts nearby = nearby_schedules(t->arena, problem->graph, t->options.target,
                                                      problem->sizes.along, leader->strategy);
        EACH (schedule, nearby)
            if (entrants.count < limit) enter(t, &entrants, schedule);
    }
    return entrants;
}

/* ---- Rounds ---- */

static const Entrant *fastest(const Tuning *t, bool scheduled) {
    EACH (entrant, t->field)
        if ((entrant->schedule != NULL) == scheduled) return entrant;
    return NULL;
}

/* The kernel with no schedule always goes through, to be compared with the winner. */
static void keep_the_leaders(Tuning *t) {
    Entrants kept = {0};
    int scheduled = 0;
    EACH (entrant, t->field)
        if (!entrant->schedule || scheduled++ < FINALISTS) PUSH(t->arena, kept, entrant);
    t->field = kept;
}

static Exit hold_round(Tuning *t, Entrants newcomers, int rounds) {
    TRY(qualify(&t->contest, newcomers, &t->field));
    if (!fastest(t, true)) return FAIL("no schedule is left to time; leave the choice to evtc");
    TRY(race(&t->contest, t->field, rounds));
    EACH (entrant, t->field)
        fprintf(stderr, "%9.2f us  %s\n", entrant->contender.seconds * 1e6,
                entrant->schedule ? entrant->schedule : "no schedule");
    keep_the_leaders(t);
    return EXIT_OK;
}

static void print_winner(const Tuning *t) {
    const Problem *problem = &t->bindings.problem;
    const Entrant *winner = fastest(t, true), *unscheduled = fastest(t, false);
    const double seconds = winner->contender.seconds;
    printf("# %s on %s\n", problem_text(t->arena, problem), t->toolchain.description);
    printf("# %.2f us, %.1f TFLOP/s", seconds * 1e6,
           2 * problem_multiply_adds(problem) / seconds / 1e12);
    if (unscheduled) printf("; with no schedule, %.2f us", unscheduled->contender.seconds * 1e6);
    if (t->contest.coverage == CHECK_NONE) printf("; not checked");
    printf("\nschedule {\n");
    char *rest = format(t->arena, "%s", winner->schedule);
    for (const char *directive; (directive = strsep(&rest, ";"));)
        printf("  %s\n", directive + strspn(directive, " "));
    printf("}\n");
}

static Exit find_winner(Tuning *t) {
    const Entrants first = shortlisted(t);
    if (first.count == 1)
        return FAIL(
            "no one schedule suits all of '%s'; leave the choice to evtc, or split the kernel",
            t->options.kernel);
    TRY(hold_round(t, first, HEAT_ROUNDS));
    TRY(hold_round(t, near_the_leaders(t), HEAT_ROUNDS));
    TRY(hold_round(t, (Entrants){0}, FINAL_ROUNDS));
    print_winner(t);
    if (t->contest.wrong == 0) return EXIT_OK;
    return FAIL("%d of the kernels failed the check, which is a fault in evtc", t->contest.wrong);
}

Exit tune_command(Arena *arena, const Options *options) {
    Source source;
    TRY(read_source(arena, options->input, MAX_SOURCE_BYTES, &source));
    Tuning t = {arena, &source, options->compile, .tried = {.arena = arena}};
    TRY(set_up(&t, options));
    const Exit status = find_winner(&t);
    end_contest(&t.contest);
    return status;
}
