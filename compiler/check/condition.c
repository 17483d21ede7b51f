/* Checks the condition of `schedule when`, which the launcher works out from the sizes. */
#include "check/checker.h"

#include <math.h>

enum { MAX_CONDITION_TERMS = 500 };

static bool launcher_can_compute(const Node *node) {
    return node->type == NODE_CONSTANT || node->type == NODE_SIZE || node->type == NODE_WIDEN ||
           (node->type == NODE_COMPUTE && node->op <= OP_NOT);
}

/* The first node that the launcher cannot compute, or NULL. `budget` ends below 0 if it ran out. */
static const Node *find_misfit(const Node *node, int *budget) {
    if (!launcher_can_compute(node)) return node;
    for (int i = 0; i < node->arity && --*budget >= 0; i++) {
        const Node *misfit = find_misfit(node->args[i], budget);
        if (misfit) return misfit;
    }
    return NULL;
}

/* Constants are expanded afresh, so that nothing else meets the unfolded ones. */
static const Node *check_unfolded(Checker *c, const Term *term) {
    Map *expansions = c->expansions;
    c->expansions = &(Map){.arena = c->scratch};
    c->graph->leaves_unfolded = true;
    const Node *node = check_term(c, term);
    c->graph->leaves_unfolded = false;
    c->expansions = expansions;
    return node;
}

const Node *check_condition(Checker *c, const Term *term) {
    const Node *condition = check_unfolded(c, term);
    int budget = MAX_CONDITION_TERMS;
    Number value;
    if (!condition) return NULL;
    if (find_misfit(condition, &budget))
        diag_error(c->diags, term->span,
                   "a schedule is chosen before the launch, so its condition may have only sizes, "
                   "constants, + - * /, comparisons, 'and', 'or' and 'not'");
    else if (budget < 0)
        diag_error(c->diags, term->span, "a condition may have at most %d terms",
                   MAX_CONDITION_TERMS);
    else if (condition->kind != KIND_BOOL)
        diag_error(c->diags, term->span, "'when' takes a condition, as in 'when M <= 64'");
    else
        return evaluate_on_sizes(condition, NULL, &value)
                   ? make_constant(c, term->span, KIND_BOOL, value)
                   : condition;
    return NULL;
}

/* Only a guide for what the schedule leaves open, so it reads just the plainest bounds. */
void take_bounds(const Node *condition, int64_t sizes[MAX_DIMS]) {
    if (condition->type != NODE_COMPUTE || condition->arity != 2) return;
    const Op op = condition->op;
    for (int i = 0; i < 2; i++) {
        const Node *size = condition->args[i], *bound = condition->args[!i];
        Number limit;
        const bool strict = op == (i ? OP_GT : OP_LT);
        if (op == OP_AND) take_bounds(size, sizes);
        if (size->type == NODE_SIZE && evaluate_on_sizes(bound, NULL, &limit) &&
            (strict || op == OP_EQ || op == (i ? OP_GE : OP_LE)))
            sizes[size->dim->index] = (int64_t)fminl(fmaxl(limit - strict, 1), INT32_MAX);
    }
}
