/* How large a kernel and its schedule's numbers may be, whatever the hardware allows. */
#include "plan/planner.h"

enum { MAX_STAGES = 64, MAX_RASTER = 1 << 15, MAX_SPLIT = 1024 };

enum { MAX_PRODUCTS = 256, MAX_REDUCTIONS = 256, MAX_OPERATIONS = 3 * MAX_NODES };

/* Each takes up to 5 KB of the compiler's memory. */
enum { MAX_SCHEDULED_OPERATIONS = 3 * MAX_OPERATIONS };

static void check_limit(Diags *diags, const Graph *graph, int count, int most, const char *what) {
    if (count > most)
        diag_error(diags, graph->span,
                   "a kernel may have at most %d %s, and '%s' has %d once its functions, picks and "
                   "stacks are expanded",
                   most, what, graph->name, count);
}

/* The reductions that passes add, such as the sum of a split product's parts, do not count. */
void check_program_size(Diags *diags, const Graph *graph) {
    int products = 0, reductions = 0;
    EACH (node, graph->nodes) {
        products += node->type == NODE_PRODUCT;
        reductions += node->type == NODE_REDUCE && (node->over & ~implied_dims(graph));
    }
    check_limit(diags, graph, products, MAX_PRODUCTS, "matmuls");
    check_limit(diags, graph, reductions, MAX_REDUCTIONS, "reductions");
}

static int count_operations(const Placement *placement, Nodes roots) {
    const int *uses = count_uses(placement, roots);
    int count = 0;
    EACH (node, placement->graph->nodes) count += uses[node->id] > 0;
    return count;
}

/* At worst, each pass computes all but the reductions afresh. */
static int count_in_epilogue(const Placement *placement, const Gemm *gemm) {
    int count = 0;
    EACH (pass, gemm->passes) count += count_operations(placement, pass->roots);
    return count;
}

static int count_all_operations(const Placement *placement) {
    int count = 0;
    EACH (gemm, placement->gemms) count += count_in_epilogue(placement, gemm);
    EACH (task, placement->tasks)
        EACH (pass, task->passes)
            count += pass->combines ? 0 : count_operations(placement, pass->roots);
    return count;
}

/* A block's scale is written out thrice: to be tested, regrouped, and as it stands. A decoded
 * operand, which is unrolled more, counts the same. */
static int count_in_scales(const Placement *placement, const Gemm *gemm) {
    int count = gemm->chain ? gemm->chain->link.count : 0;
    EACH (product, gemm->products)
        if (is_scaled_product(product) || is_decoded_product(product))
            count += 3 * count_operations(placement, just_node(placement->graph->arena, product));
    return count;
}

static bool spend(int *operations, int count) {
    if (*operations + count > MAX_SCHEDULED_OPERATIONS) return false;
    *operations += count;
    return true;
}

bool has_room_for(const Plan *plan, int *operations) {
    return spend(operations, count_in_epilogue(plan->placement, plan->gemm) +
                                 count_in_scales(plan->placement, plan->gemm));
}

bool check_scheduled_operations(Diags *diags, const Variant *variant, int *operations) {
    int count = count_all_operations(variant->placement);
    EACH (gemm, variant->placement->gemms) count += count_in_scales(variant->placement, gemm);
    if (spend(operations, count)) return true;
    diag_error(diags, variant->graph->span,
               "each schedule has its own copy of the operations of '%s', and together they may "
               "come to at most %d",
               variant->graph->name, MAX_SCHEDULED_OPERATIONS);
    return false;
}

void check_operations(Diags *diags, const Placement *placement) {
    const int count = count_all_operations(placement);
    if (count > MAX_OPERATIONS)
        diag_error(diags, placement->graph->span,
                   "'%s' comes to %d operations, since its reductions each compute their operands "
                   "again, and the limit is %d",
                   placement->graph->name, count, MAX_OPERATIONS);
}

void check_schedule_counts(Diags *diags, const Graph *graph) {
    const Schedule *schedule = &graph->schedule;
    if (!graph_product(graph) && *wishes_text(diags->arena, graph, schedule))
        diag_error(diags, schedule->span,
                   "a schedule is for matmuls, and no output of '%s' depends on one", graph->name);
    EACH (dim, graph->dims) {
        const Setting raster = schedule->raster[dim->index];
        if (raster.value > MAX_RASTER)
            diag_error(diags, raster.span, "a raster group is at most %d tiles long", MAX_RASTER);
    }
    if (schedule->split.value > MAX_SPLIT)
        diag_error(diags, schedule->split.span, "split_k makes at most %d parts", MAX_SPLIT);
    if (schedule->stages.value > MAX_STAGES)
        diag_error(diags, schedule->stages.span, "a ring has at most %d stages", MAX_STAGES);
}
