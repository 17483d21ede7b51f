/* Puts the sections together. */
#include "explain/explainer.h"
#include <math.h>

static const char *title(const Explainer *e) {
    Text text = {.arena = e->arena};
    append(&text, "%s%s", e->written->name, e->sizes ? " at" : "");
    EACH (dim, e->written->dims)
        if (e->sizes) append(&text, " %s=%.0f", dim->name, (double)e->sizes->along[dim->index]);
    return text_string(&text);
}

static void explain_costs(const Explainer *e) {
    if (e->sizes) {
        EACH (start, e->starts)
            if (start->plan) explain_waves(e, start);
        explain_roofline(e);
        bool skips = false;
        EACH (start, e->starts) skips |= start->plan && skips_k_blocks(start->plan);
        if (skips) go_on(e->doc, "They also count the K blocks that masks let tiles skip.");
        return;
    }
    Text example = {.arena = e->arena};
    EACH (dim, e->written->dims)
        if (dim->fixed == SIZE_AT_RUN_TIME)
            append(&example, "%s%s=4096", example.length ? " " : "", dim->name);
    heading(e->doc, "%s and the roofline", e->variant->plans.count ? "Waves, bytes" : "Bytes");
    say(e->doc, "These need sizes. Add them to the command, as in `%s`.", text_string(&example));
}

static const Point *sizes_for(Arena *arena, const Variant *variant, const Point *given) {
    Point *sizes = arena_copy(arena, given, sizeof *given);
    EACH (dim, variant->graph->dims)
        sizes->along[dim->index] =
            (int64_t)fmin(dim_size_at(variant->graph, dim, given->along), 0x1p62);
    return sizes;
}

/* The tiles now have a width, so nothing need reckon with the least that they might have. */
static const Variant *as_launched(const Explainer *e) {
    Variant *variant = arena_copy(e->arena, e->variant, sizeof *variant);
    memset(&variant->plans, 0, sizeof variant->plans);
    EACH (start, e->starts) {
        if (!start->plan) continue;
        PUSH(e->arena, variant->plans, arena_copy(e->arena, start->plan, sizeof *start->plan));
        LAST(variant->plans)->work.least_cols = 0;
    }
    return variant;
}

Explainer explain(Arena *arena, const Subject *subject) {
    Explainer e = {arena, subject, subject->diags->source, subject->interface->graph,
                   subject->sizes ? variant_taken(subject->variants, subject->sizes->along)
                                  : LAST(subject->variants)};
    if (subject->sizes) e.sizes = sizes_for(arena, e.variant, subject->sizes);
    e.only_sorts = find_sorting_nodes(&e);
    e.starts = starts_taken(&e);
    e.launched = as_launched(&e);
    e.doc = MAKE(arena, Document, arena, title(&e));
    find_line_starts(&e);
    trace_flows(&e);

    explain_products(&e);
    explain_kernels(&e);
    explain_sorts(&e);
    explain_workspace(&e);
    explain_tree(&e);
    explain_tensors(&e);
    EACH (start, e.starts) {
        if (is_sorting_launch(&e, start)) continue;
        (start->plan ? explain_tile : explain_rows)(&e, start);
        if (start->plan) explain_decoding(&e, start);
        if (start->plan) explain_resources(&e, start);
        explain_barriers(&e, start);
    }
    explain_costs(&e);
    drop_empty_columns(e.doc);
    return e;
}

const char *explain_as_text(Arena *arena, const Subject *subject) {
    return render_text(explain(arena, subject).doc);
}
