/* Lets `evtc run` overrule a launcher's choice among its variants, so as to check them all. The
 * choice passes through EVT_CHOICE and EVT_SPLITS, which the copy that is built defines anew. */
#include "driver/run/run.h"
#include "passes/passes.h"

#include <dlfcn.h>
#include <stdio.h>

#define PRELUDE                                                                                    \
    "__attribute__((visibility(\"default\"))) int evt_forced_choice = -1, evt_taken_choice;\n"     \
    "__attribute__((visibility(\"default\"))) const char *evt_choices = \"\";\n"                   \
    "#define EVT_CHOICE(variant, ...) (evt_choices = #__VA_ARGS__, \\\n"                           \
    "    evt_taken_choice = evt_forced_choice < 0 ? (variant) : evt_forced_choice)\n"              \
    "__attribute__((visibility(\"default\"))) int evt_other_split, evt_taken_splits;\n"            \
    "#define EVT_SPLITS(splits, most) \\\n"                                                        \
    "    (evt_taken_splits = !evt_other_split ? (splits) : (splits) == 1 && (most) > 2 ? 3 : 1)\n" \
    "#line 1\n"

Source with_selectable_variants(Arena *arena, const Source *cuda) {
    Text text = {.arena = arena};
    append(&text, "%s", PRELUDE);
    append_bytes(&text, cuda->text, (size_t)cuda->length);
    return (Source){cuda->name, text_string(&text), (int)text.length};
}

/* The first GEMM kernel of each variant of the launcher that has run, if it had a choice. */
static Strings variant_names(Arena *arena, void *library) {
    const char *const *list = dlsym(library, "evt_choices");
    Strings names = {0};
    for (const char *at = list ? *list : ""; *at; at += strspn(at, ", ")) {
        const int length = (int)strcspn(at, ", ");
        PUSH(arena, names, format(arena, "%.*s", length, at));
        at += length;
    }
    return names;
}

/* A schedule that splits the sums of small problems may need far more at large sizes. */
static const size_t MOST_EXTRA_WORKSPACE = (size_t)1 << 31;

static bool has_long_sums(const Problem *problem) {
    const Node *when = long_sums_condition(problem->graph);
    return when && condition_holds(when, problem->sizes.along);
}

/* A `when` only says where a schedule is fast. Each is right at any sizes, unless its integer sums
 * would not fit. Returns NULL, or else why the one that is being forced cannot run. */
static const char *find_obstacle(const Trial *trial, const Problem *problem,
                                 size_t usual_workspace) {
    if (has_long_sums(problem)) return "it is only for shorter sums";
    if (workspace_bytes(trial) > usual_workspace + MOST_EXTRA_WORKSPACE)
        return "at these sizes it needs too much workspace";
    return NULL;
}

static Exit try_variant(Trial *trial, const char *name) {
    if (execute(trial) == EXIT_OK && check_launch(trial) == EXIT_OK) return EXIT_OK;
    fprintf(stderr, "That was in the variant %s, which other sizes launch.\n", name);
    return EXIT_FAILED;
}

/* A sum that was split runs whole, and one that was whole runs split. */
static Exit try_other_split(Trial *trial) {
    int *other = dlsym(trial->binary->library, "evt_other_split");
    const int *taken = dlsym(trial->binary->library, "evt_taken_splits"), usual = *taken;
    if (!usual) return EXIT_OK;
    *other = true;
    const bool passed = execute(trial) == EXIT_OK && check_launch(trial) == EXIT_OK;
    *other = false;
    const char *way = *taken > 1 ? "split among blocks" : "in one block";
    if (!passed)
        fprintf(stderr, "That was with each tile's sum %s, as at other sizes.\n", way);
    else if (*taken != usual)
        printf("also ran with each tile's sum %s\n", way);
    return passed ? EXIT_OK : EXIT_FAILED;
}

Exit try_other_variants(Arena *arena, const Problem *problem, Trial trial) {
    const Strings names = variant_names(arena, trial.binary->library);
    enum { BY_THE_SIZES = -1 };
    int *forced = dlsym(trial.binary->library, "evt_forced_choice");
    if (!forced) return EXIT_OK;
    const int usual = *(const int *)dlsym(trial.binary->library, "evt_taken_choice");
    TRY(try_other_split(&trial));
    const size_t usual_workspace = workspace_bytes(&trial);
    Strings passed = {0};
    for (int choice = 0; choice < names.count; choice++) {
        if (choice == usual) continue;
        *forced = choice;
        const char *name = names.items[choice];
        const char *obstacle = find_obstacle(&trial, problem, usual_workspace);
        if (obstacle) {
            printf("did not run %s: %s\n", name, obstacle);
            continue;
        }
        TRY(try_variant(&trial, name));
        PUSH(arena, passed, name);
    }
    *forced = BY_THE_SIZES;
    if (passed.count) printf("also ran %s at these sizes\n", list_text(arena, passed, "and"));
    return EXIT_OK;
}
