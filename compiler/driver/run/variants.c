/* Lets `evtc run` overrule a launcher's choice among its variants and tilings, so as to check them
 * all. The choices pass through macros of evt_kernel.h, which the copy that is built defines anew.
 */
#include "driver/run/run.h"
#include "passes/passes.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

/* One of a launcher's two kinds of choice. Several GEMM kernels take the same number, or their
 * last. */
typedef struct {
    int forced;        /* from 1, or 0 to go by the sizes */
    int count;         /* the most that any has had ... */
    const char *names; /* ... and the first kernel of each of those */
    unsigned taken;    /* a bit for each number */
} Choice;

#define PRELUDE                                                                                   \
    "__attribute__((visibility(\"default\"))) struct evt_choice_type {\n"                         \
    "    int forced, count; const char *names; unsigned taken; } evt_choices[2];\n"               \
    "static inline int evt_choose(struct evt_choice_type *c, int own, int count, const char "     \
    "*names) {\n"                                                                                 \
    "    if (c->forced) own = (c->forced < count ? c->forced : count) - 1;\n"                     \
    "    if (count > c->count) c->count = count, c->names = names;\n"                             \
    "    return c->taken |= 1u << own, own; }\n"                                                  \
    "#define EVT_VARIANT(own, count, ...) evt_choose(evt_choices, own, count, #__VA_ARGS__)\n"    \
    "#define EVT_CHOICE(own, count, ...) evt_choose(evt_choices + 1, own, count, #__VA_ARGS__)\n" \
    "__attribute__((visibility(\"default\"))) int evt_ways;\n"                                    \
    "__attribute__((visibility(\"default\"))) const void *evt_wish;\n"                            \
    "#define EVT_WISH ((const evt_tiling *)evt_wish)\n"                                           \
    "#define EVT_TILING(work, gpu) __extension__({ const evt_tiling evt_t = evt_wish ? \\\n"      \
    "    evt_nearest_tiling(work, gpu, EVT_WISH) : evt_best_tiling(work, gpu); \\\n"              \
    "    evt_ways |= 1 | (evt_t.neighbours > 1) << 1 | (evt_t.splits > 1) << 2 | \\\n"            \
    "        (evt_t.runners > 0) << 3; evt_t; })\n"                                               \
    "#define EVT_LEAST_WORK_FOR_RELAY (evt_wish && EVT_WISH->runners ? 0 : "                      \
    "EVT_USUAL_WORK_FOR_RELAY)\n"                                                                 \
    "#define EVT_LEAST_WORK_FOR_TICKETS (evt_wish && !EVT_WISH->runners ? 0 : "                   \
    "EVT_USUAL_WORK_FOR_TICKETS)\n"                                                               \
    "#line 1\n"

Source with_selectable_variants(Arena *arena, const Source *cuda) {
    Text text = {.arena = arena};
    append(&text, "%s", PRELUDE);
    append_bytes(&text, cuda->text, (size_t)cuda->length);
    return (Source){cuda->name, text_string(&text), (int)text.length};
}

static Strings names_of(Arena *arena, const Choice *choice) {
    Strings names = {0};
    for (const char *at = choice->count ? choice->names : ""; *at; at += strspn(at, ", ")) {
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
    if (has_long_sums(problem)) return "its 32-bit accumulators need a smaller K";
    if (workspace_bytes(trial) > usual_workspace + MOST_EXTRA_WORKSPACE)
        return "at these sizes it needs too much workspace";
    return NULL;
}

static Exit try_variant(Trial *trial, const char *name) {
    if (execute(trial) == EXIT_OK && check_launch(trial) == EXIT_OK) return EXIT_OK;
    fprintf(stderr, "That was in the variant %s, which other sizes launch.\n", name);
    return EXIT_FAILED;
}

/* Between them, these reach all of a kernel's code that the sizes can. Each has the bit of
 * `evt_ways` that its place says. A relay gets one runner fewer than there are items, so that sums
 * are cut. */
static const struct {
    const char *name;
    evt_tiling wish;
    bool with_every_tile; /* since the smallest lacks it */
} ways[] = {
    {"each block on its own", {48, true, 1, 1, 1}},
    {"clusters that multicast", {MAX_TILE_LENGTH, true, 2, 2, 1, .rasters_rows = true}},
    {"split-K among a cluster's blocks", {MAX_TILE_LENGTH, false, 1, 1, .splits = 3}},
    {"a relay", {80, true, 1, 1, 1, .runners = 131}, true},
};

static Exit try_way(Trial *trial, int number) {
    const void **wish = dlsym(trial->binary->library, "evt_wish");
    *wish = &ways[number].wish;
    const bool agrees = execute(trial) == EXIT_OK && check_launch(trial) == EXIT_OK;
    *wish = NULL;
    if (!agrees) fprintf(stderr, "That was with %s, as at other sizes.\n", ways[number].name);
    return agrees ? EXIT_OK : EXIT_FAILED;
}

static Exit try_other_tilings(Arena *arena, Trial *trial, Choice *tile, int usual_tile) {
    int *granted = dlsym(trial->binary->library, "evt_ways");
    Strings passed = {0};
    if (!*granted) return EXIT_OK;
    for (int i = 0; i < COUNT(ways); i++) {
        const bool takes_all = ways[i].with_every_tile;
        *granted = 0;
        for (int j = takes_all ? max_int(tile->count, 1) : 1; j > 0; j--) {
            tile->forced = takes_all ? j : usual_tile;
            TRY(try_way(trial, i));
        }
        if (*granted >> i & 1) PUSH(arena, passed, ways[i].name);
    }
    if (passed.count) printf("also ran with %s\n", list_text(arena, passed, "and"));
    return EXIT_OK;
}

typedef struct {
    Arena *arena;
    const Problem *problem;
    Trial trial;
    size_t usual_workspace;
    Strings passed;
} Trials;

/* Forces each of the latest variant's in turn, but one that has been the only choice so far. */
static Exit try_other_tiles(Trials *t, Choice *tile) {
    const Strings names = names_of(t->arena, tile);
    const unsigned taken = tile->taken;
    for (int i = 0; i < names.count; i++) {
        if (taken == 1U << i) continue;
        tile->forced = i + 1;
        TRY(try_variant(&t->trial, names.items[i]));
        PUSH(t->arena, t->passed, names.items[i]);
    }
    return EXIT_OK;
}

/* Each has tiles of its own, and is named after the last. */
static Exit try_others(Trials *t, Choice *variant, Choice *tile) {
    const Strings names = names_of(t->arena, variant);
    const unsigned taken = variant->taken;
    for (int i = 0; i < names.count; i++) {
        if (taken == 1U << i) continue;
        variant->forced = i + 1;
        *tile = (Choice){.forced = INT_MAX};
        const char *obstacle = find_obstacle(&t->trial, t->problem, t->usual_workspace);
        if (obstacle) {
            printf("did not run %s: %s\n", names.items[i], obstacle);
            continue;
        }
        TRY(try_variant(&t->trial, names.items[i]));
        PUSH(t->arena, t->passed, names.items[i]);
        tile->taken = tile->count ? 1U << (tile->count - 1) : 0;
        TRY(try_other_tiles(t, tile));
    }
    return EXIT_OK;
}

Exit try_other_variants(Arena *arena, const Problem *problem, Trial trial) {
    Choice *variant = dlsym(trial.binary->library, "evt_choices");
    if (!variant) return EXIT_OK;
    Choice *tile = variant + 1;
    const int usual_tile = tile->taken ? __builtin_ctz(tile->taken) + 1 : INT_MAX;
    Trials t = {arena, problem, trial, workspace_bytes(&trial)};
    TRY(try_other_tiles(&t, tile));
    TRY(try_other_tilings(arena, &trial, tile, usual_tile));
    TRY(try_others(&t, variant, tile));
    variant->forced = tile->forced = 0;
    if (t.passed.count) printf("also ran %s at these sizes\n", list_text(arena, t.passed, "and"));
    return EXIT_OK;
}
