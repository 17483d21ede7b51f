/* Each array of the workspace: what it holds, why it is there, and where. */
#include "explain/explainer.h"

/* Whether a tile that makes the stored value cannot have this leaf as well. */
static bool is_obstacle(const Placement *placement, const Node *store, const Node *leaf) {
    if (store->tensor->cut == CUT_SHAPE)
        return leaf->needs_tile || (real_dims(placement->graph, leaf) & ~store->dims);
    return (leaf->arity || reads_cut(leaf)) &&
           placement->timings[leaf->id].level > placement->timings[store->id].level;
}

/* The first that meets the cut's value element by element, or NULL. */
static const Node *find_obstacle(const Explainer *e, const Node *store) {
    const Placement *placement = e->variant->placement;
    struct Under {
        bool has_cut;
        const Node *obstacle;
    } *under = NEW(e->arena, struct Under, (size_t)placement->graph->nodes.count);
    EACH (node, placement->graph->nodes) {
        struct Under *own = &under[node->id];
        if (is_leaf(placement, node)) {
            own->has_cut = node->tensor == store->tensor;
            if (!own->has_cut && is_obstacle(placement, store, node)) own->obstacle = node;
            continue;
        }
        for (int i = 0; i < node->arity; i++) {
            own->has_cut |= under[node->args[i]->id].has_cut;
            if (!own->obstacle) own->obstacle = under[node->args[i]->id].obstacle;
        }
        if (own->has_cut && own->obstacle) return own->obstacle;
    }
    return NULL;
}

static const char *obstacle_text(const Explainer *e, const Node *store) {
    const Node *obstacle = find_obstacle(e, store);
    return obstacle ? value_text(e, obstacle) : "a value";
}

static const char *why_computed_first(const Explainer *e, const Node *store) {
    const char *why = why_not_decoded(e, store);
    if (why) return why;
    return "It is an operand of a matmul. Many tiles need each of its elements, and a main loop "
           "takes its operands from memory, so it is computed once, beforehand.";
}

static const char *why_cut(const Explainer *e, const Node *store) {
    switch (store->tensor->cut) {
    case CUT_OPERAND: return why_computed_first(e, store);
    case CUT_SCALE:
        return "It scales the partial sums of a matmul. A main loop can load a scale, but cannot "
               "do the reduction that this one comes from.";
    case CUT_LINK:
        return "It is needed between two chained matmuls. Their main loop can load it, but cannot "
               "do the reduction or the matmul that it comes from.";
    case CUT_SHARE:
        return "The rows are too few to keep the SMs busy, so several tiles share each one's sum. "
               "A later launch weighs their shares, and adds them up.";
    case CUT_SHAPE:
        return format(e->arena,
                      "It meets %s, which has another shape. One tile cannot serve both, or would "
                      "have to compute a costly matmul many times over.",
                      obstacle_text(e, store));
    case CUT_LATER:
        return format(e->arena,
                      "It meets %s, which is known only after the launch that makes these elements "
                      "has ended. No register outlasts a launch, so they wait in memory.",
                      obstacle_text(e, store));
    case CUT_UNFUSED: return "No tile has room for both the matmul and what follows it.";
    case CUT_INDEX:
        return "It is an index that comes from a matmul or a reduction. A kernel finds an address "
               "from loads alone, so an earlier launch computes it.";
    case CUT_PICKED:
        return sorted_among(e->variant->graph, tensor_dims(store->tensor))
                   ? "It is computed in sorted order, but needed in the source's. Rows that belong "
                     "together there lie in different tiles, so a later launch gathers them."
                   : "An index picks from it, so a thread may need any of its elements, whichever "
                     "block computed that.";
    case CUT_GATHER:
        return "It is an operand of a matmul, and an index picks its rows or its terms one by one. "
               "A main loop copies whole boxes, so they are gathered side by side beforehand.";
    case CUT_SORT:
    case CUT_NONE: break;
    }
    BUG("'%s' has no reason of its own", store->tensor->name);
}

static const char *why_kept(const Explainer *e, const Temporary *temporary) {
    if (temporary->node->tensor) return why_cut(e, temporary->node);
    if (!temporary->partial) return "One launch finishes it, and a later one needs it.";
    return format(e->arena,
                  "%s. Blocks cannot wait for each other, so each leaves its part, and a later "
                  "launch combines them.",
                  temporary->gemm
                      ? "Its terms lie in more than one tile, or in several warps of one"
                      : "Its rows are too few to keep the SMs busy, so blocks share them");
}

/* A pass gives what it makes for a ranking or a sum by group that one's place in the source. */
static bool holds_terms(const Explainer *e, const Tensor *cut) {
    EACH (node, e->written->nodes)
        if (node->span.begin == cut->span.begin && node->span.end == cut->span.end &&
            (is_reduction(node, REDUCE_TOP) || is_grouped_product(node)))
            return (node->over | (node->dim ? dim_bit(node->dim) : 0)) & tensor_dims(cut);
    return false;
}

/* `reasons` has the first array that each was given for. */
static void explain_array(const Explainer *e, Array *array, Map *reasons) {
    const Temporary *temporary = array->temporary;
    const Node *node = temporary->node;
    say(e->doc, "`%s` holds", array->name);
    if (node->tensor)
        go_on(e->doc, "%s`%s`%s.", holds_terms(e, node->tensor) ? "terms of " : "",
              quote(e, node->tensor->span),
              sorted_among(e->variant->graph, tensor_dims(node->tensor)) ? ", sorted by group"
                                                                         : "");
    else if (!temporary->partial)
        go_on(e->doc, "%s.", value_text(e, node));
    else
        go_on(e->doc, "parts of %s, of %d bytes each.", value_text(e, node), state_bytes(node));
    const char *reason = why_kept(e, temporary);
    const Array *first = map_get(reasons, reason);
    if (first) {
        go_on(e->doc, "The reason is the same as for `%s`.", first->name);
        return;
    }
    go_on(e->doc, "%s", reason);
    map_put(reasons, reason, array);
}

static const char *bytes_text(const Explainer *e, const Formula *bytes) {
    const Graph *graph = e->variant->graph;
    return e->sizes ? count_text(e->arena, value_at(e, graph, bytes))
                    : formula_text(e, graph, bytes);
}

static void explain_total(const Explainer *e) {
    const Variant *variant = e->variant;
    const int arrays = variant->placement->temporaries.count, slots = variant->placement->slots;
    say(e->doc, "The workspace has %s.", counted(e->arena, slots, "slot"));
    if (slots < arrays)
        go_on(e->doc, "Arrays that no launch needs together share one, which is as large as the "
                      "largest of them.");
    if (!e->sizes) return;
    const double total = value_at(e, variant->graph, all_slots_bytes(variant));
    double apart = 0;
    EACH (temporary, variant->placement->temporaries)
        apart += value_at(e, variant->graph, temporary_bytes(variant, temporary));
    go_on(e->doc, "It takes %s in all.", counted(e->arena, total, "byte"));
    if (total < apart)
        go_on(e->doc, "Side by side the arrays would take %s, so sharing saves %s, or %s.",
              count_text(e->arena, apart), count_text(e->arena, apart - total),
              percent_text(e->arena, apart - total, apart));
    go_on(e->doc, "`%s` may ask for more, such as what another variant needs.",
          e->subject->interface->workspace_size);
}

static void explain_doing_without(const Explainer *e) {
    if (!e->variant->graph->schedule.is_optional) return;
    go_on(e->doc,
          "This variant is optional: a call with too little workspace for it takes the "
          "last one, which needs %s.",
          LAST(e->subject->variants)->placement->slots ? "only its own" : "none");
}

static void list_sorting_tables(const Explainer *e, Arrays tables) {
    double bytes = 0;
    EACH (table, tables)
        if (e->sizes)
            bytes += value_at(e, e->variant->graph, temporary_bytes(e->variant, table->temporary));
    ROW(e->doc, SORTING_TABLES, counted(e->arena, tables.count, "array"),
        e->sizes ? count_text(e->arena, bytes) : NULL);
}

void explain_workspace(const Explainer *e) {
    Arrays arrays = {0}, tables = {0};
    EACH (start, e->starts)
        EACH (flow, start->writes) {
            Arrays *list = is_sorting_table(e, flow->array) ? &tables : &arrays;
            if (flow->array->temporary && flow->array->writers.items[0] == start)
                PUSH(e->arena, *list, flow->array);
        }
    if (!arrays.count && !tables.count) return;
    heading(e->doc, "The workspace");
    say(e->doc,
        "What one launch leaves for a later one goes through the workspace, which is global "
        "memory. Each such array is a place where fusion ends.");
    TABLE(e->doc, {"array", STYLE_CODE}, {"type", STYLE_CODE}, {"bytes", STYLE_NUMBER},
          {"slot", STYLE_NUMBER}, {"written by"}, {"read by"});
    if (tables.count) list_sorting_tables(e, tables);
    EACH (array, arrays)
        ROW(e->doc, array->name, array->type,
            bytes_text(e, temporary_bytes(e->variant, array->temporary)),
            count_text(e->arena, array->temporary->slot), launches_text(e->arena, array->writers),
            launches_text(e->arena, array->readers));
    explain_total(e);
    explain_doing_without(e);
    Map reasons = {.arena = e->arena};
    EACH (array, arrays) explain_array(e, array, &reasons);
}
