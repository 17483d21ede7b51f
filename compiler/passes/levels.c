/* GEMM kernels run in levels. A value that leaves its tiles, through a reduction or a cut, is there
 * only for later levels. Each product is computed as late as it can be, and all else as early. */
#include "passes/passes.h"

#include <math.h>

enum { NEVER = 1 << 20 }; /* more levels than any kernel has */

typedef struct {
    bool is_finishable; /* each reduction on the way is short, and all are of one tile */
    DimSet some, every; /* the dimensions of the tiles that use it */
    int due;            /* the level that needs it */
} Facts;

typedef struct {
    const Graph *graph;
    DimSet implied;
    DimSet held; /* by the tiles in any case, since they reuse a reduction along these */
    Timing *timings;
    Facts *facts;
    int *cut_levels; /* by Tensor.index: when a cut is due, and then when it is there */
} Survey;

bool is_update_of(const Tensor *output, const Tensor *input) {
    return could_replace(output, input) && output->dtype == input->dtype;
}

/* A tile's side has only dimensions that one operand has alone. */
static bool fits_tile(const Survey *s, const Node *reduction, int most) {
    const Node *product = s->timings[reduction->id].product;
    const DimSet over = reduction->over;
    return product && !(over & s->implied) && count_elements(s->graph, over, INFINITY) <= most &&
           (!(over & ~own_dims(product, 0)) || !(over & ~own_dims(product, 1))) &&
           !(reduction->args[0]->dims & ~s->timings[reduction->id].tile);
}

static int longest_local(const Graph *graph, const Node *reduction) {
    return graph->schedule.spreads && dim_count(reduction->over) == 1 ? MAX_SPREAD_REDUCTION
                                                                      : MAX_LOCAL_REDUCTION;
}

static void trace_to_products(const Survey *s, const Node *node) {
    Facts *facts = &s->facts[node->id];
    DimSet *tile = &s->timings[node->id].tile;
    const Node **product = &s->timings[node->id].product;
    *facts = (Facts){.is_finishable = !reads_cut(node), .every = ~(DimSet)0, .due = NEVER};
    for (int i = 0; i < node->arity; i++) {
        const Facts *arg = &s->facts[node->args[i]->id];
        const DimSet its = s->timings[node->args[i]->id].tile;
        if (dim_count(its) > dim_count(*tile)) *product = s->timings[node->args[i]->id].product;
        facts->is_finishable &= arg->is_finishable && (!its || !*tile || its == *tile);
        *tile |= its;
    }
    if (node->type == NODE_PRODUCT) *product = node;
    if (node->needs_tile) {
        *tile = node->dims;
        facts->is_finishable = true;
    }
    if (node->type != NODE_REDUCE) return;
    const int most = node->over & ~s->held ? MAX_FINISHED_REDUCTION : longest_local(s->graph, node);
    facts->is_finishable &= fits_tile(s, node, most) && !may_be_empty(s->graph, node->over);
}

/* A tile reads its vectors long before it ends, so it cannot update one in place. */
static bool may_finish(const Graph *graph, DimSet tile, const Node *store) {
    EACH (input, graph->tensors)
        if (is_update_of(store->tensor, input)) return false;
    return graph->schedule.finishes && tile && !(store->dims & ~tile) && !paired_dim(store);
}

static void note_use(Facts *used, DimSet some, DimSet every, int due) {
    used->some |= some;
    used->every &= every;
    used->due = min_int(used->due, due);
}

static int *level_of_cut(const Survey *s, const Node *access) {
    return &s->cut_levels[access->tensor->index];
}

static void pass_on_uses(const Survey *s, const Node *node) {
    Facts *facts = &s->facts[node->id];
    Timing *timing = &s->timings[node->id];
    if (reads_cut(node)) *level_of_cut(s, node) = min_int(*level_of_cut(s, node), facts->due - 1);
    if (node->type == NODE_STORE) facts->due = *level_of_cut(s, node);
    if (node->type == NODE_REDUCE) {
        timing->is_reused = timing->tile && (node->over & facts->some & ~s->implied);
        timing->is_local = facts->some == timing->tile && facts->every == timing->tile &&
                           fits_tile(s, node, longest_local(s->graph, node));
    }
    const bool is_root =
        node->type == NODE_STORE || (node->type == NODE_REDUCE && !timing->is_local);
    for (int i = 0; i < node->arity && !is_root; i++)
        note_use(&s->facts[node->args[i]->id], facts->some, facts->every, facts->due);
    if (!is_root) return;
    const int due = facts->due - (node->type == NODE_REDUCE);
    const bool by_tile =
        node->args[0]->needs_tile || (node->type == NODE_STORE && facts->is_finishable &&
                                      may_finish(s->graph, timing->tile, node));
    for (int i = 0; i < node->arity; i++) {
        if (by_tile)
            note_use(&s->facts[node->args[i]->id], timing->tile, timing->tile, min_int(due, 0));
        else
            note_use(&s->facts[node->args[i]->id], 0, ~(DimSet)0, due);
    }
}

static void find_level(const Survey *s, const Node *node) {
    int *level = &s->timings[node->id].level;
    *level = reads_cut(node) ? *level_of_cut(s, node) : -NEVER;
    for (int i = 0; i < node->arity; i++)
        *level = max_int(*level, s->timings[node->args[i]->id].level);
    if (node->type == NODE_PRODUCT) *level = s->facts[node->id].due;
    if (node->type == NODE_REDUCE) *level += !s->timings[node->id].is_local;
    if (node->type == NODE_STORE)
        *level_of_cut(s, node) = max_int(*level_of_cut(s, node), *level + 1);
}

static void survey_uses(const Survey *s) {
    const Graph *graph = s->graph;
    memset(s->timings, 0, (size_t)graph->nodes.count * sizeof *s->timings);
    EACH (node, graph->nodes) trace_to_products(s, node);
    for (int i = 0; i < count_tensors(graph); i++) s->cut_levels[i] = NEVER;
    for (int id = graph->nodes.count - 1; id >= 0; id--) pass_on_uses(s, graph->nodes.items[id]);
}

const Timing *find_timings(const Graph *graph) {
    const size_t count = (size_t)graph->nodes.count;
    const int tensors = count_tensors(graph);
    Arena scratch = {0};
    Survey s = {graph,
                implied_dims(graph),
                0,
                NEW(graph->arena, Timing, count),
                NEW(&scratch, Facts, count),
                NEW(&scratch, int, (size_t)tensors)};
    survey_uses(&s);
    EACH (node, graph->nodes) {
        if (s.timings[node->id].is_local) s.held |= node->over;
        if (is_chained_product(node)) s.held |= own_dims(node, 1);
    }
    if (s.held && graph->schedule.finishes) survey_uses(&s);
    for (int i = 0; i < tensors; i++) s.cut_levels[i] = -NEVER;
    EACH (node, graph->nodes) find_level(&s, node);
    arena_free(&scratch);
    return s.timings;
}

bool is_stored_by_tile(const Graph *graph, const Timing *timings, const Node *store) {
    const Timing *own = &timings[store->id];
    if (store->needs_tile || !may_finish(graph, own->tile, store)) return store->needs_tile;
    bool *needed = NEW(graph->arena, bool, (size_t)store->id + 1);
    needed[store->id] = true;
    for (int id = store->id; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (!needed[id]) continue;
        if (reads_cut(node)) return false;
        if (node->type == NODE_REDUCE &&
            (!timings[id].is_local || timings[id].level != own->level ||
             timings[id].tile != own->tile || may_be_empty(graph, node->over)))
            return false;
        for (int i = 0; i < node->arity && node->type != NODE_REDUCE; i++)
            needed[node->args[i]->id] = true;
    }
    return true;
}
