#include "driver/run/trial.h"

#include "driver/run/report.h"
#include "passes/passes.h"

#include <stdio.h>

/* A schedule that splits the sums of small problems may need far more at large sizes. */
static const size_t MOST_EXTRA_WORKSPACE = (size_t)1 << 31;

Exit judge_launch(Trial *trial) {
    Verdict *verdicts = compare_with_oracle(trial->arena, trial->key);
    TRY(find_unwritten(trial->execution, trial->binary, &trial->launch, verdicts));
    trial->verdicts = verdicts;
    return report_failures(trial->arena, trial->problem, verdicts);
}

static bool has_long_sums(const Problem *problem) {
    const Node *when = long_sums_condition(problem->graph);
    return when && condition_holds(when, problem->sizes.along);
}

/* A `when` only says where a schedule is fast. Each is right at any sizes, unless its integer sums
 * would not fit. Returns NULL, or else why the one that is being forced cannot run. */
static const char *find_obstacle(const Trial *trial, size_t usual_workspace) {
    if (has_long_sums(trial->problem)) return "it is only for shorter sums";
    if (workspace_bytes(trial->execution, trial->binary) > usual_workspace + MOST_EXTRA_WORKSPACE)
        return "at these sizes it needs too much workspace";
    return NULL;
}

static Exit try_configuration(Trial *trial, const char *name) {
    if (execute(trial->execution, trial->binary, &trial->launch) == EXIT_OK &&
        judge_launch(trial) == EXIT_OK)
        return EXIT_OK;
    fprintf(stderr, "That was in the configuration of %s, which other sizes launch.\n", name);
    return EXIT_FAILED;
}

Exit try_other_configurations(Trial trial, const Steering *steering) {
    if (steering->names.count == 0) return EXIT_OK;
    const int usual = *steering->taken;
    const size_t usual_workspace = workspace_bytes(trial.execution, trial.binary);
    Strings passed = {0};
    for (int choice = 0; choice < steering->names.count; choice++) {
        if (choice == usual) continue;
        *steering->forced = choice;
        const char *name = steering->names.items[choice];
        const char *obstacle = find_obstacle(&trial, usual_workspace);
        if (obstacle) {
            printf("did not run %s: %s\n", name, obstacle);
            continue;
        }
        TRY(try_configuration(&trial, name));
        PUSH(trial.arena, passed, name);
    }
    *steering->forced = BY_THE_SIZES;
    if (passed.count) printf("also ran %s at these sizes\n", list_text(trial.arena, passed, "and"));
    return EXIT_OK;
}
