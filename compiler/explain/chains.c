/* Two chained matmuls: what a K block does, what is kept from one to the next, and what is
 * skipped. */
#include "explain/explainer.h"

static const char *operands_text(const Explainer *e, const MainLoop *loop, Turn turn) {
    Nodes loads = {0};
    int bytes = 0;
    EACH (operand, loop->operands) {
        if (operand->turn != turn) continue;
        PUSH(e->arena, loads, operand->access);
        bytes += operand_bytes(operand);
    }
    return format(e->arena, "%s (%s bytes)", views_text(e->arena, loads),
                  count_text(e->arena, bytes));
}

static void explain_running(const Explainer *e, const Chain *chain) {
    if (!chain->running.count) return;
    say(e->doc,
        "No term can wait for a reduction of its whole row. So the loop keeps %s as it goes, and "
        "whatever is the same for all of a row's terms is applied after the second matmul.",
        counted(e->arena, chain->running.count, "running reduction"));
    if (chain->weight)
        go_on(e->doc, "Exponentials are taken from the largest score so far. Each time that rises, "
                      "the sums are scaled down to match: an online softmax.");
}

static void explain_masks(const Explainer *e, const Plan *plan) {
    EACH (mask, plan->gemm->chain->masks)
        say(e->doc, "A term adds nothing unless `%s` is %s. %s", quote(e, mask->condition->span),
            mask->shows ? "true" : "false",
            skips_by(plan, mask)
                ? "Each tile works out from that which K blocks it can skip, and which need no "
                  "mask."
                : "That does not follow from the indices alone, so it is tested for every term.");
    if (has_sloping_sums(plan))
        go_on(e->doc, "The sums then differ in length, so a block takes a long one and a short one "
                      "in turn.");
}

void explain_chain(const Explainer *e, const Plan *plan) {
    const MainLoop *loop = plan->loops.items[0];
    say(e->doc,
        "The matmuls are chained, so what lies between them never leaves the registers. The tile's "
        "rows of %s stay in shared memory, and the sum over %s runs in K blocks of %d.",
        operands_text(e, loop, TURN_RESIDENT), loop->dim->name, loop->tile);
    go_on(e->doc,
          "For each, the first matmul takes %s and makes %d x %d scores. The consumers turn those "
          "into the second one's operand, which meets %s.",
          operands_text(e, loop, TURN_INNER), tile_rows(plan->tile), loop->tile,
          operands_text(e, loop, TURN_OUTER));
    if (loop->split)
        go_on(e->doc, "Several tiles share the sum, one for each place along `%s`.",
              loop->split->name);
    explain_running(e, plan->gemm->chain);
    explain_masks(e, plan);
    say(e->doc, "Shared memory has a ring of %d stages, and a K block takes one for each matmul.",
        plan->stages);
}
