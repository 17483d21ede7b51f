/* The order of the passes, and the check that follows each. */
#include "passes/passes.h"

static const struct {
    const char *name;
    void (*run)(Diags *diags, Graph *graph);
} passes[] = {
    {"fuse_multiply_adds", fuse_multiply_adds},
    {"narrow_integers", narrow_integers},
    {"expand_tops", expand_tops},
    {"unroll_short_dims", unroll_short_dims},
    {"resolve_gathers", resolve_gathers},
    {"sort_by_group", sort_by_group},
    {"expand_segments", expand_segments},
    {"resolve_gathers", resolve_gathers}, /* that sorting has made */
    {"gather_operands", gather_operands},
    {"fold_scaled_sums", fold_scaled_sums},
    {"sum_exponentials_online", sum_exponentials_online}, /* of folded sums too */
    {"decode_operands", decode_operands},
    {"widen_vector_operands", widen_vector_operands},
    {"chain_products", chain_products},
    {"split_sums", split_sums},
    {"separate_shapes", separate_shapes},
    {"separate_levels", separate_levels},
    {"hold_cuts_in_outputs", hold_cuts_in_outputs},
};

void rebuild_if(Diags *diags, Graph *graph, bool (*is_such)(const Node *node), Rewrite rewrite,
                const void *context) {
    bool is_needed = false;
    EACH (node, graph->nodes) is_needed |= is_such(node);
    if (!is_needed) return;
    const int earlier_errors = diags->errors;
    rebuild_graph(graph, rewrite, context);
    if (graph->nodes.count > MAX_NODES && diags->errors == earlier_errors)
        diag_error(diags, graph->span,
                   "'%s' comes to more than %d nodes once its indices are expanded", graph->name,
                   MAX_NODES);
    if (diags->errors == earlier_errors) rebuild_graph(graph, NULL, NULL);
}

/* Graphs are tiny, so every build checks them after every pass. */
static void verify(const Graph *graph, const char *pass) {
    for (int id = 0; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        if (node->id != id) BUG("%s left node %d with the id %d", pass, id, node->id);
        for (int i = 0; i < node->arity; i++)
            if (node->args[i]->id >= id || graph->nodes.items[node->args[i]->id] != node->args[i])
                BUG("%s left node %d with an operand that does not come before it", pass, id);
    }
}

Graph *run_passes(Diags *diags, const Graph *graph, const Schedule *schedule) {
    const int earlier_errors = diags->errors;
    Graph *result = arena_copy(graph->arena, graph, sizeof *graph);
    result->schedule = *schedule;
    Arena scratch = {0}; /* each pass rebuilds the graph, and only the last one is kept */
    result->arena = &scratch;
    for (int i = 0; i < COUNT(passes) && diags->errors == earlier_errors; i++) {
        passes[i].run(diags, result);
        verify(result, passes[i].name);
    }
    result->arena = graph->arena;
    rebuild_graph(result, NULL, NULL);
    arena_free(&scratch);
    return result;
}
