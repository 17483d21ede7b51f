/* Checks `fence_proxy(kind, space=...)`, which is spelled as in CUTLASS's CuTe DSL. It picks the
 * form of the proxy fences; the sync pass alone decides where they go. */
#include "check/checker.h"

#define CHOICES                                                                    \
    "the choices are fence_proxy(\"async.shared\", space=\"cta\"), the same with " \
    "space=\"cluster\", and fence_proxy(\"async\")"

/* The string that replaced an old enum member such as ProxyKind.async_shared, or NULL. */
static const char *modern_spelling(const Term *term) {
    static const char *const renamed[][2] = {{"async_shared", "async.shared"},
                                             {"async_global", "async.global"},
                                             {"async_", "async"},
                                             {"shared_cta", "cta"},
                                             {"shared_cluster", "cluster"}};
    if (term->type != TERM_MEMBER) return NULL;
    const char *owner = term->args.items[0]->word.text;
    if (!owner || (!same(owner, "ProxyKind") && !same(owner, "SharedSpace"))) return NULL;
    for (int i = 0; i < COUNT(renamed); i++)
        if (same(renamed[i][0], term->word.text)) return renamed[i][1];
    return term->word.text;
}

static const char *string_of(const Term *term) {
    return term->type == TERM_STRING ? term->word.text : modern_spelling(term);
}

static void report_with_choices(Checker *c, Span span, const char *message) {
    diag_note(diag_error(c->diags, span, "%s", message), NOWHERE, CHOICES);
}

static bool is_labelled(const Term *arg, const char *label) {
    return !arg->label.text || same(arg->label.text, label);
}

static bool check_spelling(Checker *c, const Term *directive, const Term *kind, const Term *space) {
    if (!kind || directive->args.count > 2 || !is_labelled(kind, "kind") || !string_of(kind) ||
        (space && (!is_labelled(space, "space") || !string_of(space)))) {
        report_with_choices(c, directive->span,
                            "'fence_proxy' takes a kind and perhaps a space, as strings");
        return false;
    }
    if (!modern_spelling(kind) && !(space && modern_spelling(space))) return true;
    Text modern = {.arena = c->arena};
    append(&modern, "fence_proxy(\"%s\"", string_of(kind));
    const bool lacks_space = !space && same(string_of(kind), "async.shared");
    if (space || lacks_space) append(&modern, ", space=\"%s\"", space ? string_of(space) : "cta");
    append(&modern, ")");
    Diag *diag = diag_error(c->diags, directive->span,
                            "'fence_proxy' takes strings, not the old enum members");
    diag_offer(diag, !lacks_space, directive->span, text_string(&modern));
    return false;
}

static void check_shared_space(Checker *c, const Term *kind, const Term *space,
                               Schedule *schedule) {
    if (!space)
        report_with_choices(c, kind->span, "\"async.shared\" needs a space");
    else if (same(space->word.text, "cta"))
        schedule->fence = FENCE_SHARED_CTA;
    else if (same(space->word.text, "cluster"))
        schedule->fence = FENCE_SHARED_CLUSTER;
    else
        report_with_choices(c, space->span, "unknown space for a proxy fence");
}

static bool orders_other_accesses(const char *kind) {
    return same(kind, "async.global") || same(kind, "alias") || same(kind, "tensormap") ||
           same(kind, "generic");
}

void check_fence_proxy(Checker *c, const Term *directive, Schedule *schedule) {
    schedule->fence_written = true;
    const Term *kind = directive->args.count > 0 ? directive->args.items[0] : NULL;
    const Term *space = directive->args.count > 1 ? directive->args.items[1] : NULL;
    if (!check_spelling(c, directive, kind, space)) return;
    const char *name = kind->word.text;
    if (same(name, "async.shared")) {
        check_shared_space(c, kind, space, schedule);
    } else if (!same(name, "async") && !orders_other_accesses(name)) {
        report_with_choices(c, kind->span, "unknown kind of proxy fence");
    } else if (space) {
        report_with_choices(c, space->span, "only \"async.shared\" takes a space");
    } else if (orders_other_accesses(name)) {
        report_with_choices(c, kind->span,
                            format(c->arena,
                                   "\"%s\" is a kind of proxy fence, but it does not "
                                   "order this kernel's shared-memory accesses",
                                   name));
    } else {
        schedule->fence = FENCE_ALL_SPACES;
        diag_remark(c->diags, kind->span,
                    "\"async\" covers global memory too, so each fence costs a GPU-wide barrier");
    }
}
