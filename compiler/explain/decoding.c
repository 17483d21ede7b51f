/* Narrow weights: how a main loop decodes them, or why none does. */
#include "explain/explainer.h"
#include "lower/pairs.h"
#include "passes/passes.h"

/* ---- In registers ---- */

static void explain_operand(const Explainer *e, const Node *product) {
    const Node *narrow = product->args[1];
    const char *wide = dtype_name(multiplied_dtype(product, 1));
    say(e->doc,
        "%s stays %s until it is in registers. There it becomes the %s that the tensor cores "
        "take, which never reaches memory.",
        value_text(e, narrow), dtype_name(narrow->tensor->dtype), wide);
    if (decodes_in_pairs(product))
        go_on(e->doc,
              "It is decoded in pairs, in %s arithmetic, since here that gives the same bits "
              "as f32 and a cast.",
              wide);
    else
        go_on(e->doc,
              "It is decoded one element at a time, and then cast. Pairs in %s arithmetic "
              "are only for integers or e2m1, with at most a whole zero point and a scale that %s "
              "holds exactly.",
              wide, wide);
}

static void explain_sides(const Explainer *e, const Plan *plan, const MainLoop *loop) {
    say(e->doc,
        "The weights are the tile's rows, since %sa warp has rows of its own but needs every "
        "column. So a tile decodes each of its weights once, and uses it for %s.",
        plan->target->async_mma ? "`wgmma` takes only that operand from registers, and since " : "",
        counted(e->arena, tile_cols(plan->tile), "column"));
    if (plan->target->async_mma)
        go_on(
            e->doc, "A warpgroup decodes %d terms of its rows while the %d before are multiplied.",
            slices_per_batch(plan, loop) * loop->slice, slices_per_batch(plan, loop) * loop->slice);
}

static void explain_steps(const Explainer *e, const Plan *plan, const MainLoop *loop) {
    const Nodes products = loop_products(e->arena, loop);
    Nodes loads = {0};
    EACH (product, products)
        EACH (load, plan->placement->nodes[product->id].scale_loads)
            if (!load->tensor->by_value && !contains_node(loads, load)) PUSH(e->arena, loads, load);
    if (!loads.count) return;
    say(e->doc, "A step is a run of terms, within a K block, for which a scale or a zero point is "
                "sure to stay the same. Each of a row's four lanes loads every fourth step's value "
                "ahead of time, and a shuffle passes it to the others.");
    TABLE(e->doc, {"value", STYLE_CODE}, {"type", STYLE_CODE}, {"terms in a step", STYLE_NUMBER},
          {"steps in a K block", STYLE_NUMBER});
    EACH (load, loads)
        ROW(e->doc, node_text(e->arena, load), dtype_name(load->tensor->dtype),
            count_text(e->arena, step_length(loop, load)),
            format(e->arena, "%d", loop->tile / step_length(loop, load)));
}

void explain_decoding(const Explainer *e, const Start *start) {
    bool is_first = true;
    EACH (loop, start->plan->loops) {
        if (!loop->decodes) continue;
        if (is_first) heading(e->doc, "The decoding%s", of_kernel(e, start));
        is_first = false;
        const Nodes products = loop_products(e->arena, loop);
        EACH (product, products) explain_operand(e, product);
        explain_sides(e, start->plan, loop);
        explain_steps(e, start->plan, loop);
    }
}

/* ---- Through the workspace ---- */

static bool is_widened(const Node *node, const Node *store) {
    const Tensor *tensor = node->tensor;
    return tensor && !tensor->cut && tensor->dtype != EVT_BOOL && dtype_bits(tensor->dtype) <= 8 &&
           dtype_bits(tensor->dtype) < dtype_bits(store->tensor->dtype) &&
           node->dims == store->args[0]->dims;
}

static bool is_computed_in_place(const Node *node) {
    return !node->tensor && node->type != NODE_PRODUCT;
}

/* A load with an index may be a scale. */
const Node *widened_input(const Graph *graph, const Node *store) {
    const Nodes used = nodes_under(graph->arena, graph, just_node(graph->arena, store->args[0]),
                                   is_computed_in_place);
    const Node *last = NULL;
    EACH (node, used)
        if (is_widened(node, store) && !node->picks.indexed) last = node;
    return last;
}

static const char *hindrance_text(const Explainer *e, const Node *product, Hindrance found) {
    Arena *arena = e->arena;
    const char *culprit = found.node ? value_text(e, found.node) : "";
    switch (found.kind) {
    case HINDRANCE_WIDTH: return "a main loop decodes only to 16 bits";
    case HINDRANCE_COMPUTED:
        return format(arena, "it needs %s, and a main loop has only loads of inputs", culprit);
    case HINDRANCE_INEXACT: return format(arena, "%s is not correctly rounded", culprit);
    case HINDRANCE_UNSTEADY:
        return format(arena,
                      "only one input may change at every term. %s is not sure to stay the same "
                      "for %d terms, as a pick by `index(%s) // %d` is",
                      culprit, LEAST_STEP, product->dim->name, LEAST_STEP);
    case HINDRANCE_LAYOUT:
        return format(arena, "%s is not contiguous along the sum over %s", culprit,
                      product->dim->name);
    case HINDRANCE_ALIGNMENT:
        return format(arena, "the rows of %s are not sure to be aligned to %d bytes", culprit,
                      TMA_ALIGN_BYTES);
    case HINDRANCE_VECTOR:
        return "decoded weights are a tile's rows, and these have no dimension of their own";
    case HINDRANCE_PICKED: return "an index picks its rows or its terms one by one";
    case HINDRANCE_NOT_NARROW: return "its narrow input does not change along the sum";
    case HINDRANCE_NONE: break;
    }
    const Schedule *schedule = &e->variant->graph->schedule;
    if (schedule->cannot_decode)
        return format(arena, "no tile%s can decode all of the kernel's narrow operands",
                      schedule->written ? " that agrees with the schedule" : "");
    if (schedule->converts)
        return format(arena,
                      "the kernel uses weights more than %s times each, so converting them once "
                      "should cost less than decoding them in every tile",
                      count_text(arena, MOST_USES));
    return is_decoded_product(product) ? "a main loop decodes only one of a matmul's operands"
           : product->arity > 2 ? "a matmul with block scales, or a sum by group, decodes nothing"
                                : NULL;
}

static const char *conversion_text(const Explainer *e, const Node *narrow, const Node *product,
                                   Hindrance found) {
    const char *why = narrow ? hindrance_text(e, product, found) : NULL;
    return why ? format(
                     e->arena,
                     "It is an operand, converted from %s and not decoded in registers, since %s.",
                     dtype_name(narrow->tensor->dtype), why)
               : NULL;
}

/* An operand that no product loads is gathered first. */
const char *why_not_decoded(const Explainer *e, const Node *store) {
    const Graph *graph = e->variant->graph;
    const Node *narrow = widened_input(graph, store);
    const Hindrance picked = {HINDRANCE_PICKED};
    EACH (node, graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT; side++) {
            if (node->args[side]->tensor != store->tensor) continue;
            const Hindrance found = decoding_hindrance(graph, node, side);
            if (!narrow && found.kind == HINDRANCE_UNSTEADY && is_widened(found.node, store))
                return conversion_text(e, found.node, node, picked);
            return conversion_text(e, narrow, node, found);
        }
    return conversion_text(e, narrow, NULL, picked);
}
