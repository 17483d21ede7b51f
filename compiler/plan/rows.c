/* How the threads of a row task share its work: its passes, and the chunks that they move. */
#include "plan/facts.h"

#include <math.h>

DimSet real_dims(const Graph *graph, const Node *node) {
    return node->dims & ~implied_dims(graph);
}

DimSet domain_of(const Graph *graph, const Node *root) {
    return real_dims(graph, root->type == NODE_REDUCE ? root->args[0] : root);
}

/* ---- What is in memory ---- */

/* NULL if no dimension is. A reduction's results are packed, and so are its parts. */
static const Dim *contiguous_in_memory(const Graph *graph, const Node *access) {
    const DimSet dims = real_dims(graph, access);
    if (!dims) return NULL;
    if (!access->tensor) return graph->dims.items[MAX_DIMS - 1 - __builtin_clzll(dims)];
    return contiguous_along(access);
}

int bytes_in_memory(const RowPass *pass, const Node *access) {
    if (access->tensor) return dtype_bytes(access->tensor->dtype);
    return contains_node(pass->roots, access) ? state_bytes(access) : kind_bytes(access->kind);
}

int bits_in_memory(const RowPass *pass, const Node *access) {
    return access->tensor ? dtype_bits(access->tensor->dtype) : 8 * bytes_in_memory(pass, access);
}

bool moves_in_chunks(const Graph *graph, const RowPass *pass, const Node *access,
                     const Dim *inner) {
    return inner && contiguous_in_memory(graph, access) == inner &&
           bytes_in_memory(pass, access) <= 4;
}

/* What every row reads alike, as a norm's weights, is in the cache, and not worth the registers. */
bool is_streamed(const RowPass *pass, const Node *access) {
    return pass->combines || (pass->dims && !(pass->dims & ~access->dims) &&
                              (!pass->rows || (pass->rows & access->dims)));
}

static Nodes accesses_of(const Graph *graph, const RowPass *pass) {
    Nodes all = {0};
    EACH (root, pass->roots)
        if (root->type == NODE_STORE) PUSH(graph->arena, all, root);
    EACH (read, pass->reads) PUSH(graph->arena, all, read);
    return all;
}

Nodes all_reads(const Graph *graph, const RowPass *pass) {
    return reads_for(graph, accesses_of(graph, pass));
}

typedef struct {
    double along[MAX_DIMS]; /* by Dim.index: the bytes that are contiguous along it */
} Traffic;

static void add_traffic(Traffic *traffic, const Graph *graph, const RowPass *pass) {
    enum { TYPICAL_PARTS = 32 };
    const Nodes accesses = accesses_of(graph, pass);
    EACH (access, accesses) {
        const Dim *dim = contiguous_in_memory(graph, access);
        if (dim)
            traffic->along[dim->index] += count_elements(graph, access->dims, TYPICAL_SIZE) *
                                          bytes_in_memory(pass, access) *
                                          (pass->combines ? TYPICAL_PARTS : 1);
    }
}

static const Dim *busiest(const Graph *graph, const Traffic *traffic, const Dim *except) {
    const Dim *best = NULL;
    EACH (dim, graph->dims)
        if (dim != except && traffic->along[dim->index] > 0 &&
            (!best || traffic->along[dim->index] >= traffic->along[best->index]))
            best = dim;
    return best;
}

static Nodes reads_of(const Placement *placement, const RowTask *task, Nodes roots) {
    const Nodes leaves = leaves_under(placement, roots);
    Nodes reads = {0};
    EACH (leaf, leaves)
        if (leaf->tensor ||
            (leaf->type == NODE_REDUCE && (!task || placement->nodes[leaf->id].task != task)))
            PUSH(placement->graph->arena, reads, leaf);
    return reads;
}

/* ---- Splitting ---- */

/* A block has one long row to itself, or goes across a few dozen. Rows must be few to leave SMs
 * idle, and long to be worth a further launch. */
typedef struct {
    int few, length, span;
} Splitting;

static const Splitting ALONG = {128, 1 << 15, 1 << 13}, ACROSS = {1 << 16, 512, 512};

static const Splitting *splitting_for(const Placement *placement, const Node *root, DimSet over) {
    const Graph *graph = placement->graph;
    const Nodes roots = just_node(graph->arena, root);
    Traffic traffic = {0};
    add_traffic(&traffic, graph, &(RowPass){.roots = roots, reads_of(placement, NULL, roots)});
    const Dim *inner = busiest(graph, &traffic, NULL);
    return inner && !(over & dim_bit(inner)) ? &ACROSS : &ALONG;
}

/* Those of the largest values. Others take next to no time, whatever the sizes. */
static bool sets_the_pace(const Graph *graph, DimSet domain) {
    EACH (node, graph->nodes)
        if (node->type == NODE_REDUCE && node->args[0]->dims != domain &&
            !(domain & ~node->args[0]->dims))
            return false;
    return true;
}

/* That goes by typical sizes. A kernel with no product has a variant for the few long rows that it
 * may get, which no invariant size may decide on, since all its sums have another order. */
static bool splits(const Placement *placement, const Node *root, DimSet over, bool long_rows) {
    const Graph *graph = placement->graph;
    const DimSet rows = domain_of(graph, root) & ~over;
    if ((rows | over) & derived_dims(graph)) return false;
    const Splitting *rule = splitting_for(placement, root, over);
    long_rows &= rule == &ALONG && !((rows | over) & graph->invariant) && !graph_product(graph) &&
                 sets_the_pace(graph, rows | over);
    return count_elements(graph, rows, long_rows ? 1 : TYPICAL_SIZE) < rule->few &&
           count_elements(graph, over, long_rows ? INFINITY : TYPICAL_SIZE) > rule->length;
}

bool needs_splitting(const Placement *placement, const Node *root, DimSet over) {
    return splits(placement, root, over, placement->graph->schedule.long_rows);
}

const Node *long_rows_condition(const Placement *placement) {
    const Graph *graph = placement->graph;
    Graph own = condition_graph(graph);
    const Node *any = NULL;
    EACH (node, graph->nodes) {
        if (node->type != NODE_REDUCE || splits(placement, node, node->over, false) ||
            !splits(placement, node, node->over, true))
            continue;
        const Node *rows = condition_times(&own, NULL, node->dims);
        const Node *length = condition_times(&own, NULL, node->over);
        const Node *few =
            rows ? condition_join(&own, OP_LT, rows, condition_constant(&own, ALONG.few)) : NULL;
        const int known = own.nodes.count;
        const Node *is_long =
            condition_join(&own, OP_GT, length, condition_constant(&own, ALONG.length));
        const Node *holds = condition_join(&own, OP_AND, few, is_long);
        if (holds->id >= known) any = condition_join(&own, OP_OR, any, holds);
    }
    return any;
}

/* ---- Passes ---- */

/* The first pass that can have a root: the one after the last of its reductions. */
static int first_pass_for(const Placement *placement, const RowTask *task, Nodes roots) {
    const Nodes leaves = leaves_under(placement, roots);
    for (int at = task->passes.count; at > 0; at--)
        EACH (leaf, leaves)
            if (contains_node(task->passes.items[at - 1]->roots, leaf)) return at;
    return 0;
}

/* Parts that one kernel leaves along the same dimensions are equally many. */
static bool walks_alike(const Placement *placement, const RowPass *pass, const RowPass *wanted) {
    if (pass->dims != wanted->dims || pass->combines != wanted->combines) return false;
    const Temporary *a = placement->nodes[pass->roots.items[0]->id].partials,
                    *b = placement->nodes[wanted->roots.items[0]->id].partials;
    return !pass->combines || (a->gemm == b->gemm && a->task == b->task);
}

static void add_pass(const Placement *placement, RowTask *task, RowPass wanted, int first) {
    Arena *arena = placement->graph->arena;
    for (int at = first; at < task->passes.count; at++) {
        RowPass *pass = task->passes.items[at];
        if (!walks_alike(placement, pass, &wanted)) continue;
        EACH (root, wanted.roots) PUSH(arena, pass->roots, root);
        return;
    }
    PUSH(arena, task->passes, arena_copy(arena, &wanted, sizeof wanted));
}

/* All stores along these dimensions share the last such pass, so that each may work in place. */
static void add_stores(const Placement *placement, RowTask *task, DimSet along) {
    RowPass wanted = {along};
    EACH (root, task->roots)
        if (root->type == NODE_STORE && (real_dims(placement->graph, root) & ~task->rows) == along)
            PUSH(placement->graph->arena, wanted.roots, root);
    if (!wanted.roots.count) return;
    int first = first_pass_for(placement, task, wanted.roots);
    for (int at = first; at < task->passes.count; at++)
        if (walks_alike(placement, task->passes.items[at], &wanted)) first = at;
    add_pass(placement, task, wanted, first);
}

static void form_passes(const Placement *placement, RowTask *task) {
    const Graph *graph = placement->graph;
    VEC(DimSet) walks = {0};
    EACH (root, task->roots) {
        const DimSet along =
            root->type == NODE_REDUCE ? root->over : real_dims(graph, root) & ~task->rows;
        const bool combines = !task->is_split && placement->nodes[root->id].partials;
        const RowPass wanted = {along, combines, just_node(graph->arena, root)};
        bool is_new = along;
        for (int i = 0; i < walks.count; i++) is_new &= walks.items[i] != along;
        if (is_new) PUSH(graph->arena, walks, along);
        if (root->type == NODE_REDUCE)
            add_pass(placement, task, wanted,
                     combines ? 0 : first_pass_for(placement, task, wanted.roots));
    }
    PUSH(graph->arena, walks, 0);
    for (int i = 0; i < walks.count; i++) add_stores(placement, task, walks.items[i]);
    EACH (pass, task->passes)
        pass->reads = pass->combines ? pass->roots : reads_of(placement, task, pass->roots);
}

/* ---- Chunks ---- */

static bool has_reductions(const RowTask *task) {
    EACH (root, task->roots)
        if (root->type == NODE_REDUCE) return true;
    return false;
}

bool only_sorts(const RowTask *task) {
    bool stores = false;
    EACH (root, task->roots) {
        if (root->tensor && root->tensor->cut != CUT_SORT) return false;
        stores |= root->tensor != NULL;
    }
    return stores;
}

bool has_teams(const Graph *graph, const RowTask *task) {
    if (tally_of(task->roots.items[0])) return true;
    EACH (pass, task->passes)
        if (count_elements(graph, pass->dims, INFINITY) >
            (goes_across(task) ? LONGEST_SOLO_PASS : 1))
            return true;
    return false;
}

static bool is_long_enough(const Graph *graph, const Dim *dim) {
    return dim && count_elements(graph, dim_bit(dim), TYPICAL_SIZE) >= TRANSPOSED_SIDE / 4.0;
}

/* With nothing to reduce, a row is whatever lies side by side, or a tile if the tensors disagree.
 */
static void shape_pointwise(const Graph *graph, RowTask *task, const Dim *crossing) {
    enum { MOST_CROSSED = 3 };
    RowPass *pass = task->passes.items[0];
    const Nodes accesses = accesses_of(graph, pass);
    EACH (access, accesses)
        if (is_long_enough(graph, task->inner) && is_long_enough(graph, crossing) &&
            (access->dims & dim_bit(task->inner)) &&
            moves_in_chunks(graph, pass, access, crossing) &&
            (access->arity ? access->args[0] : access)->kind != KIND_LONG &&
            task->crossed.count < MOST_CROSSED)
            PUSH(graph->arena, task->crossed, access);
    if (task->crossed.count) {
        task->crossing = crossing;
    } else if (task->inner) {
        task->rows = pass->dims & ~dim_bit(task->inner);
        pass->dims = dim_bit(task->inner);
    }
}

static const Dim *inner_for(const RowTask *task, const Node *access) {
    return contains_node(task->crossed, access) ? task->crossing : task->inner;
}

Nodes unsure_of_alignment(const Graph *graph, const RowTask *task) {
    Nodes unsure = {0};
    EACH (pass, task->passes) {
        const Nodes accesses = accesses_of(graph, pass);
        EACH (access, accesses) {
            const Tensor *tensor = access->tensor;
            if (!tensor || !moves_in_chunks(graph, pass, access, inner_for(task, access))) continue;
            bool is_sure =
                !tensor->interleaved &&
                tensor->align >=
                    min_int(task->wide.width, 8 * TMA_ALIGN_BYTES / dtype_bits(tensor->dtype));
            EACH (other, unsure) is_sure |= other->tensor == tensor;
            if (!is_sure) PUSH(graph->arena, unsure, access);
        }
    }
    return unsure;
}

/* Whether a row's last chunk may have fewer elements. Reductions' results are packed, so that their
 * rows would be unaligned, nibbles have no address of their own, and a pass has just one tail. */
bool may_end_within_chunk(const Graph *graph, const RowTask *task) {
    EACH (pass, task->passes) {
        const Nodes accesses = accesses_of(graph, pass);
        if (!task->crossing && task->inner && (pass->dims & dim_bit(task->inner)) &&
            dim_count(pass->dims) > 1)
            return false;
        EACH (access, accesses)
            if (moves_in_chunks(graph, pass, access, inner_for(task, access)) &&
                (!access->tensor || dtype_is_nibble(access->tensor->dtype)))
                return false;
    }
    return !goes_across(task);
}

/* 16 bytes of 32-bit or 16-bit elements. A vector of results is too small to spare the threads. */
static int choose_width(const Graph *graph, const RowTask *task) {
    int width = 1;
    EACH (pass, task->passes) {
        const Nodes accesses = accesses_of(graph, pass);
        EACH (access, accesses)
            if (moves_in_chunks(graph, pass, access, inner_for(task, access)) &&
                (!goes_across(task) || dim_count(task->rows) > 1 ||
                 (pass->dims && !pass->combines)))
                width = max_int(width, bytes_in_memory(pass, access) < 4 ? 8 : 4);
    }
    EACH (pass, task->passes) {
        const Dim *ragged = ragged_dim(graph, pass->dims);
        if (ragged && ragged->lengths->rank && task->inner &&
            ((tensor_dims(ragged->lengths) | dim_bit(ragged)) & dim_bit(task->inner)))
            width = 1;
    }
    EACH (dim, graph->dims) {
        /* Packed rows are aligned to any width that divides them, and odd ones only if padded. */
        const bool may_be_padded =
            dim->fixed % 2 && dim->fixed > TRANSPOSED_SIDE && may_end_within_chunk(graph, task);
        while ((dim == task->inner || dim == task->crossing) && dim->fixed > 0 && !may_be_padded &&
               dim->fixed % width)
            width /= 2;
    }
    return width;
}

bool has_invariant_pass(const Graph *graph, const RowTask *task) {
    EACH (root, task->roots)
        if (root->type == NODE_REDUCE && graph->invariant && !(root->over & graph->invariant))
            return true;
    return false;
}

bool has_invariant_teams(const Graph *graph, const RowTask *task) {
    return has_invariant_pass(graph, task) ||
           (has_reductions(task) && (task->rows & graph->invariant));
}

/* The width sets the order of a sum, and so must not depend on an invariant dimension. */
static bool width_may_vary(const Graph *graph, const RowTask *task) {
    const Nodes unsure = unsure_of_alignment(graph, task);
    DimSet deciding = task->inner ? dim_bit(task->inner) : 0;
    EACH (access, unsure) deciding |= access->dims;
    if (!has_invariant_pass(graph, task)) deciding &= task->rows;
    return has_reductions(task) && (deciding & graph->invariant);
}

/* As many as fit the registers that are set aside for them. */
static Chunks chunks_of(const Graph *graph, const RowTask *task, int width) {
    enum { HELD_WORDS = 32 };
    Chunks chunks = {width, width == 1 || has_reductions(task) ? 8 : 2};
    EACH (pass, task->passes) {
        int words = 0;
        const int elements = goes_across(task) || !pass->combines ? width : 1;
        EACH (read, pass->reads) {
            const int bytes = bytes_in_memory(pass, read);
            const bool is_packed = elements > 1 && moves_in_chunks(graph, pass, read, task->inner);
            if (is_streamed(pass, read))
                words += (int)(is_packed ? ceil_div((int64_t)elements * bytes, 4)
                                         : elements * ceil_div(bytes, 4));
        }
        while (chunks.count > 1 && chunks.count * words > HELD_WORDS) chunks.count /= 2;
    }
    while (task->crossing && chunks.count * width * ROW_THREADS > TRANSPOSED_SIDE * TRANSPOSED_SIDE)
        chunks.count /= 2;
    return chunks;
}

/* All rows' first spans are taken before any second one. So gathered rows, which may recur in any
 * order, get short ones, which are more likely to be still in L2. */
static int choose_span(const RowTask *task) {
    enum { GATHERED_SPAN = 256 };
    if (has_reductions(task)) return goes_across(task) ? ACROSS.span : ALONG.span;
    const RowPass *pass = task->passes.items[0];
    EACH (read, pass->reads)
        if (read->picks.indexed && is_streamed(pass, read) && (index_dims(read) & task->rows))
            return GATHERED_SPAN;
    return ROW_THREADS * task->wide.width * task->wide.count;
}

/* Its first store has a row for each span. */
static void plan_tally(const Placement *placement, RowTask *task) {
    Arena *arena = placement->graph->arena;
    const Node *tallies = task->roots.items[0];
    task->is_split = false;
    task->rows = dim_bit(tallies->tensor->dims[0]);
    task->wide = task->narrow = (Chunks){1, 1};
    PUSH(arena, task->passes,
         MAKE(arena, RowPass, tally_of(tallies)->dims, false, task->roots,
              reads_of(placement, task, task->roots)));
}

void plan_task(const Placement *placement, RowTask *task) {
    const Graph *graph = placement->graph;
    if (tally_of(task->roots.items[0])) {
        plan_tally(placement, task);
        return;
    }
    form_passes(placement, task);
    Traffic traffic = {0};
    EACH (pass, task->passes) add_traffic(&traffic, graph, pass);
    const Dim *paired = NULL;
    EACH (root, task->roots)
        if (paired_dim(root)) paired = paired_dim(root);
    task->inner = paired ? paired : busiest(graph, &traffic, NULL);
    if (!has_reductions(task))
        shape_pointwise(graph, task, paired ? NULL : busiest(graph, &traffic, task->inner));
    EACH (pass, task->passes) pass->rows = task->rows;
    task->narrow = chunks_of(graph, task, paired ? 2 : 1);
    task->wide.width = max_int(choose_width(graph, task), task->narrow.width);
    task->wide =
        width_may_vary(graph, task) ? task->narrow : chunks_of(graph, task, task->wide.width);
    if (only_sorts(task))
        task->wide = task->narrow = has_reductions(task) ? task->narrow : (Chunks){1, 1};
    task->tailed = (Chunks){task->wide.width, max_int(task->wide.count / 2, 1)};
    task->span = choose_span(task);
}

bool keeps_its_size(const Variant *variant, const Dim *dim) {
    EACH (launched, variant->placement->kernels)
        EACH (plan, launched->choices)
            for (const Axis *axis = plan->tile->axes; axis < plan->tile->axes + AXIS_COUNT; axis++)
                if (axis->merged && ((axis->merged | dim_bit(axis->dim)) & dim_bit(dim)))
                    return false;
    return dim->fixed > 0;
}

bool may_be_uneven(const Variant *variant, const RowTask *task, const Dim *dim) {
    return dim && task->wide.width > 1 &&
           (!keeps_its_size(variant, dim) || dim->fixed % task->wide.width);
}

bool has_tailed_form(const Variant *variant, const RowTask *task) {
    return !task->crossing && may_be_uneven(variant, task, task->inner) &&
           may_end_within_chunk(variant->graph, task);
}

bool has_narrow_form(const Variant *variant, const RowTask *task) {
    const bool needs_even =
        !may_end_within_chunk(variant->graph, task) &&
        (may_be_uneven(variant, task, task->inner) || may_be_uneven(variant, task, task->crossing));
    return needs_even || (task->wide.width > 1 && unsure_of_alignment(variant->graph, task).count);
}
