/* Planning for the main loop that every GPU since Ampere has. */
#include "plan/planner.h"

static const Tensor *sparse_operand(const Tiling *tiling) {
    EACH (product, tiling->products)
        for (int i = 0; i < 2; i++)
            if (product->args[i]->tensor->sparse) return product->args[i]->tensor;
    return NULL;
}

static bool is_for_hopper(const Schedule *schedule) {
    bool clusters = false;
    for (int i = 0; i < MAX_DIMS; i++) clusters |= schedule->cluster[i].value != 0;
    return clusters || schedule->teamwork != TEAMWORK_OPEN || schedule->fence_written;
}

/* A tile that was chosen for Hopper often cannot be had without it, and then gives way too. */
static const Graph *without_hopper(Diags *diags, Plan bare) {
    if (!is_for_hopper(&bare.graph->schedule)) return bare.graph;
    Graph *graph = arena_copy(diags->arena, bare.graph, sizeof *graph);
    Schedule *schedule = &graph->schedule;
    memset(schedule->cluster, 0, sizeof schedule->cluster);
    schedule->teamwork = TEAMWORK_OPEN;
    Diag *diag = diag_warning(diags, schedule->span,
                              "cluster, pingpong, cooperative and fence_proxy are Hopper's, and "
                              "are ignored in the sm_80 main loop");
    bare.graph = graph;
    const Obstacle found = search_plans(diags->arena, &bare, schedule);
    if (found.kind < OBSTACLE_REGISTERS || found.kind == OBSTACLE_NONE) return graph;
    diag_note(diag, NOWHERE, "tile and stages are ignored too, since %s", found.message);
    memset(schedule->tile, 0, sizeof schedule->tile);
    schedule->stages.value = 0;
    return graph;
}

Plan *plan_for_sm_80(Diags *diags, Plan bare, Obstacle why, ObstacleKind *met) {
    const Tensor *sparse = sparse_operand(bare.tiling);
    if (sparse && why.message)
        diag_note(diag_error(diags, why.span,
                             "%s, so wgmma cannot be used, which the sparse operand '%s' needs",
                             why.message, sparse->name),
                  NOWHERE,
                  "store both operands with the summed dimension contiguous, in rows that are "
                  "padded to a multiple of 16 bytes");
    else if (sparse)
        diag_error(diags, sparse->span,
                   "the sparse operand '%s' needs Hopper's wgmma, which only the sm_90a target has",
                   sparse->name);
    if (sparse) return NULL;
    if (why.message)
        diag_remark(diags, why.span,
                    "%s, so this kernel uses the slower sm_80 main loop, with mma.sync in place of "
                    "bulk copies and wgmma",
                    why.message);
    bare.target = TARGET_SM_80;
    bare.graph = without_hopper(diags, bare);
    Plan *plan = arena_copy(diags->arena, &bare, sizeof bare);
    const Obstacle found = search_plans(diags->arena, plan, &bare.graph->schedule);
    if (found.kind == OBSTACLE_NONE) return plan;
    *met = found.kind;
    report_obstacle(diags, found, plan, bare);
    return NULL;
}

/* ---- FP8 ---- */

/* The first node that multiplies or converts FP8, or NULL. */
static const Node *first_fp8(const Graph *graph) {
    EACH (node, graph->nodes)
        if (dtype_is_fp8(node->tensor ? node->tensor->dtype : node->dtype)) return node;
    return NULL;
}

int least_sm(const Strategy *strategy) {
    EACH (plan, strategy->plans)
        if (on_hopper(plan)) return HOPPER_SM;
    return first_fp8(strategy->graph) ? 89 : 80;
}

void remark_on_fp8(Diags *diags, const Graph *graph) {
    if (first_fp8(graph))
        diag_remark(diags, first_fp8(graph)->span,
                    "FP8 needs sm_89 or later, so this kernel will not build for sm_80 or sm_86");
}
