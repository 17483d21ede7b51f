/* Checks `allow` and the spelling of `schedule`. Whether a schedule is possible is for the plan. */
#include "check/checker.h"

enum { MAX_CONDITIONAL = 16 };

void check_allow(Checker *c, const Statement *statement) {
    static const char *const choices[] = {"fast_math", "fast_accum"};
    EACH (term, statement->terms) {
        const Span span = span_with_label(term);
        const char *name = source_quote(c->arena, c->diags->source, span);
        if (same(name, "fast_math"))
            c->graph->fast_math = true;
        else if (same(name, "fast_accum"))
            c->graph->fast_accum = true;
        else
            report_bad_choice(c->diags, span, name, "something to allow", choices, COUNT(choices));
    }
}

static void check_setting(Checker *c, const Term *term, Setting *setting) {
    setting->span = span_with_label(term);
    check_integer(c, term, 1, &setting->value);
}

static const Dim *check_label(Checker *c, const Term *directive, const Term *arg) {
    if (!arg->label.text) {
        diag_error(c->diags, arg->span, "'%s' takes numbers by dimension, as in %s(%s=...)",
                   directive->word.text, directive->word.text,
                   c->graph->dims.count ? c->graph->dims.items[0]->name : "M");
        return NULL;
    }
    Strings names = {0};
    EACH (dim, c->graph->dims) {
        if (same(dim->name, arg->label.text)) return dim;
        PUSH(c->arena, names, dim->name);
    }
    report_bad_choice(c->diags, arg->label.span, arg->label.text, "a dimension of this kernel",
                      names.items, names.count);
    return NULL;
}

static void check_settings_by_dim(Checker *c, const Term *directive, Setting settings[MAX_DIMS]) {
    if (directive->args.count == 0)
        diag_error(c->diags, directive->span, "'%s' needs at least one dimension",
                   directive->word.text);
    EACH (arg, directive->args) {
        const Dim *dim = check_label(c, directive, arg);
        if (dim && settings[dim->index].value)
            diag_error(c->diags, arg->label.span, "%s is given twice", dim->name);
        else if (dim)
            check_setting(c, arg, &settings[dim->index]);
    }
}

static void check_tile(Checker *c, const Term *directive, Schedule *schedule) {
    check_settings_by_dim(c, directive, schedule->tile);
}

static void check_cluster(Checker *c, const Term *directive, Schedule *schedule) {
    check_settings_by_dim(c, directive, schedule->cluster);
}

static void check_raster(Checker *c, const Term *directive, Schedule *schedule) {
    if (directive->args.count > 1)
        diag_error(c->diags, directive->span,
                   "bands run along one dimension, so 'raster' takes one");
    else
        check_settings_by_dim(c, directive, schedule->raster);
}

static void check_stages(Checker *c, const Term *directive, Schedule *schedule) {
    if (check_arity(c, directive, 1)) check_setting(c, directive->args.items[0], &schedule->stages);
}

static void check_teamwork(Checker *c, const Term *directive, Schedule *schedule) {
    if (!check_arity(c, directive, 0)) return;
    if (schedule->teamwork != TEAMWORK_OPEN)
        diag_error(c->diags, directive->span,
                   "a schedule is either pingpong or cooperative, not both");
    schedule->teamwork =
        same(directive->word.text, "pingpong") ? TEAMWORK_PINGPONG : TEAMWORK_COOPERATIVE;
}

static void check_split_k(Checker *c, const Term *directive, Schedule *schedule) {
    if (check_arity(c, directive, 1)) check_setting(c, directive->args.items[0], &schedule->split);
}

static const struct {
    const char *name;
    void (*check)(Checker *c, const Term *directive, Schedule *schedule);
} directives[] = {
    {"tile", check_tile},         {"stages", check_stages},           {"cluster", check_cluster},
    {"pingpong", check_teamwork}, {"cooperative", check_teamwork},    {"raster", check_raster},
    {"split_k", check_split_k},   {"fence_proxy", check_fence_proxy},
};

static void check_directive(Checker *c, const Term *term, Schedule *schedule,
                            bool seen[COUNT(directives)]) {
    const char *names[COUNT(directives)];
    for (int i = 0; i < COUNT(directives); i++) {
        names[i] = directives[i].name;
        if (!same(names[i], term->word.text)) continue;
        if (seen[i])
            diag_error(c->diags, term->span, "this schedule already has '%s'", names[i]);
        else
            directives[i].check(c, term, schedule);
        seen[i] = true;
        return;
    }
    report_bad_choice(c->diags, term->word.span, term->word.text, "a directive", names,
                      COUNT(names));
}

static Schedule check_directives(Checker *c, const Statement *statement) {
    bool seen[COUNT(directives)] = {0};
    Schedule schedule = {.written = true, .span = statement->span};
    EACH (term, statement->terms) check_directive(c, term, &schedule, seen);
    return schedule;
}

static void add_conditional(Checker *c, Schedule schedule) {
    Graph *graph = c->graph;
    if (graph->conditional.count == MAX_CONDITIONAL) {
        diag_error(c->diags, graph->span, "a kernel may have at most %d schedules with a 'when'",
                   MAX_CONDITIONAL);
        return;
    }
    take_bounds(schedule.when, schedule.sizes);
    PUSH(c->arena, graph->conditional, arena_copy(c->arena, &schedule, sizeof schedule));
}

/* A condition that fixed sizes have settled leaves an ordinary schedule, or none. Those after one
 * that always holds are checked, and then dropped. */
void check_schedule(Checker *c, const Statement *statement) {
    Schedule *otherwise = &c->graph->schedule;
    if (otherwise->written && !otherwise->when) {
        Diag *diag = diag_error(c->diags, statement->span, "this schedule would never be used");
        diag_note(diag, otherwise->span, "this one has no 'when', so it always is");
        return;
    }
    const Node *when = statement->value ? check_condition(c, statement->value) : NULL;
    Schedule schedule = check_directives(c, statement);
    schedule.when = when;
    if (otherwise->written || (statement->value && !when)) return;
    if (when && when->type != NODE_CONSTANT)
        add_conditional(c, schedule);
    else if (!when || when->value != 0)
        *otherwise = schedule;
}
