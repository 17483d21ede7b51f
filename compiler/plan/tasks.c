/* Groups what no tile computes into row tasks, and those into launches. A root runs as late as it
 * may, unless an earlier task has its values in hand. */
#include "plan/placement.h"

typedef struct {
    Placement *placement;
    const Graph *graph;
    int *written;   /* by Tensor.index: the last order that stores to a cut */
    int *last_read; /* likewise, that may load an input */
} Former;

/* A root in one of its roles: a reduction's parts are made in one task, and combined in another. */
typedef struct {
    const Node *root;
    DimSet rows;
    bool is_split;
    int due;
    Nodes leaves;
    int after; /* the order that leaves its parts, if it combines them */
} Wish;

static Nodes leaves_of(const Placement *placement, const Node *root) {
    return needs_of(placement, just_node(placement->graph->arena, root));
}

/* ---- Which roots can share a task ---- */

/* A store needs no rows of its own. It may follow a reduction once for each row, or along it again.
 * A task has one dimension for its chunks, which every store of nibbles needs for its own. */
static bool can_follow(const Placement *placement, const Node *store, const Node *reduction) {
    const Graph *graph = placement->graph;
    const DimSet along = real_dims(graph, store) & ~reduction->dims;
    EACH (other, graph->nodes)
        if (paired_dim(store) && paired_dim(other) && along != dim_bit(paired_dim(other)))
            return false;
    return !(real_dims(graph, reduction) & ~store->dims) &&
           (!along || (along == reduction->over && !needs_splitting(placement, store, along)));
}

bool find_rows(const Placement *placement, const Node *root, DimSet *rows) {
    *rows = real_dims(placement->graph, root);
    if (root->type == NODE_REDUCE) return true;
    const Nodes leaves = leaves_of(placement, root);
    const Node *best = NULL;
    EACH (leaf, leaves)
        if (leaf->type == NODE_REDUCE && can_follow(placement, root, leaf) &&
            (!best || dim_count(leaf->dims) >= dim_count(best->dims)))
            best = leaf;
    *rows = best ? real_dims(placement->graph, best) : 0;
    return best;
}

static bool has_shape(const Former *f, const RowTask *task, const Wish *wish) {
    const Node *root = wish->root;
    if (root->type == NODE_REDUCE && (task->rows != wish->rows || task->is_split != wish->is_split))
        return false;
    EACH (other, task->roots)
        if (task->is_split && paired_dim(root) &&
            (other->type == NODE_REDUCE ||
             (paired_dim(other) && paired_dim(other) != paired_dim(root))))
            return false;
    if (task->is_split)
        return domain_of(f->graph, root) == domain_of(f->graph, task->roots.items[0]);
    /* The reduction that gives a store its rows may have gone to an earlier task. Another with
     * those rows is then due no sooner than the store, which must therefore follow it here. */
    DimSet rows;
    const bool has_rows = find_rows(f->placement, root, &rows) && rows == task->rows;
    EACH (other, task->roots)
        if (other->type == NODE_REDUCE &&
            (root->type == NODE_REDUCE || can_follow(f->placement, root, other) ||
             (has_rows && task->order == wish->due && contains_node(wish->leaves, other))))
            return true;
    return false;
}

static bool has_leaves(const Former *f, const RowTask *task, const Wish *wish) {
    EACH (leaf, wish->leaves) {
        const RowTask *maker = f->placement->nodes[leaf->id].task;
        if (maker && maker != task && maker->order >= task->order) return false;
        if (reads_cut(leaf) && f->written[leaf->tensor->index] >= task->order) return false;
    }
    return wish->after < task->order;
}

/* Whether the task finishes one of the root's reductions, or walks the same elements. For a store,
 * which nothing could follow there, it must also read some of the same. */
static bool has_in_hand(const Former *f, const RowTask *task, const Wish *wish) {
    const DimSet domain = domain_of(f->graph, wish->root);
    EACH (leaf, wish->leaves)
        if (f->placement->nodes[leaf->id].task == task) return true;
    Nodes looped = {0};
    EACH (root, task->roots)
        if (domain_of(f->graph, root) == domain &&
            (task->is_split || !f->placement->nodes[root->id].partials))
            PUSH(f->graph->arena, looped, root);
    if (!looped.count || wish->root->type == NODE_REDUCE) return looped.count && wish->leaves.count;
    const Nodes read = leaves_under(f->placement, looped);
    EACH (leaf, wish->leaves)
        if (leaf->dims && real_dims(f->graph, leaf) == domain && contains_node(read, leaf))
            return true;
    return false;
}

/* An early output could no longer take the place of an input that is read later. That counts for
 * more than reading its values again, unless such reads are all that the kernel does. The variant
 * for long rows must not rule out what the usual one allows, since one rule holds for all sizes. */
static bool may_be_early(const Former *f, const Node *root, int order) {
    if (!f->placement->gemms.count && !f->graph->schedule.long_rows) return true;
    EACH (input, f->graph->tensors)
        if (writes_output(root) && is_update_of(root->tensor, input) &&
            f->last_read[input->index] > order)
            return false;
    return true;
}

static RowTask *find_task(const Former *f, const Wish *wish) {
    RowTask *found = NULL;
    EACH (task, f->placement->tasks) {
        const Node *tally = tally_of(task->roots.items[0]);
        if (tally && tally == tally_of(wish->root)) return task;
        if (tally || tally_of(wish->root)) continue;
        if (task->order > wish->due || !has_shape(f, task, wish) || !has_leaves(f, task, wish))
            continue;
        if (has_in_hand(f, task, wish) && may_be_early(f, wish->root, task->order)) return task;
        if (task->order == wish->due &&
            (wish->root->type == NODE_REDUCE || (task->is_split && !task->rows)))
            found = task;
    }
    return found;
}

static const RowTask *grant(const Former *f, Wish wish) {
    Arena *arena = f->graph->arena;
    RowTask *task = find_task(f, &wish);
    if (!task) {
        task = MAKE(arena, RowTask, wish.rows, wish.is_split, wish.due);
        PUSH(arena, f->placement->tasks, task);
    }
    PUSH(arena, task->roots, wish.root);
    return task;
}

static void note_order(int *orders, const Node *access, int order) {
    if (access->tensor)
        orders[access->tensor->index] = max_int(orders[access->tensor->index], order);
}

static void place_root(const Former *f, const Node *root, int due) {
    NodePlace *place = &f->placement->nodes[root->id];
    Temporary *partials = place->partials;
    Wish wish = {root, .is_split = true, due, .after = INT32_MIN};
    if (!partials || !partials->gemm) wish.leaves = leaves_of(f->placement, root);
    if (root->type == NODE_STORE) {
        note_order(f->written, root, grant(f, wish)->order);
        return;
    }
    wish.rows = real_dims(f->graph, root);
    if (partials && !partials->gemm) {
        wish.due--;
        partials->task = grant(f, wish);
    }
    if (partials)
        wish = (Wish){root, wish.rows, .due = due,
                      .after = partials->gemm ? partials->gemm->order : partials->task->order};
    wish.is_split = false;
    place->task = grant(f, wish);
}

/* ---- Launches ---- */

static bool spoils(const Graph *graph, const RowTask *writer, const RowTask *reader) {
    EACH (pass, reader->passes) {
        const Nodes reads = all_reads(graph, pass);
        EACH (root, writer->roots)
            EACH (load, reads)
                if (root->tensor && load->tensor && is_update_of(root->tensor, load->tensor))
                    return true;
    }
    return false;
}

/* A task whose output may take an input's place waits for those that read the input. */
static void add_row_kernels(Placement *placement, RowTasks waiting) {
    Arena *arena = placement->graph->arena;
    while (waiting.count) {
        RowTasks now = {0}, later = {0};
        EACH (task, waiting) {
            bool waits = false;
            EACH (other, waiting) waits |= other != task && spoils(placement->graph, task, other);
            RowTasks *list = waits ? &later : &now;
            PUSH(arena, *list, task);
        }
        PUSH(arena, placement->kernels, MAKE(arena, Kernel, .tasks = now.count ? now : later));
        waiting = now.count ? later : now;
    }
}

/* The last order whose results a task needs. */
static int ready_after(const Placement *placement, const RowTask *task) {
    const Nodes needs = needs_of(placement, task->roots);
    int last = INT32_MIN;
    EACH (root, task->roots) {
        const Temporary *parts = placement->nodes[root->id].partials;
        if (parts && parts->task != task)
            last = max_int(last, parts->gemm ? parts->gemm->order : parts->task->order);
    }
    EACH (need, needs) {
        const RowTask *maker = placement->nodes[need->id].task;
        if (maker && maker != task) last = max_int(last, maker->order);
        EACH (gemm, placement->gemms)
            if (need->tensor && stores_to(gemm->results, need->tensor))
                last = max_int(last, gemm->order);
        EACH (other, placement->tasks)
            if (need->tensor && stores_to(other->roots, need->tensor))
                last = max_int(last, other->order);
    }
    return last;
}

/* A sort's tables are small, so each is filled by the first row kernel that can, and none has a
 * launch to itself for being needed late. */
static void hasten_sorts(const Placement *placement) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        EACH (task, placement->tasks) {
            const int after = only_sorts(task) ? ready_after(placement, task) : INT32_MAX;
            EACH (other, placement->tasks) {
                if (other->order <= after || other->order >= task->order) continue;
                task->order = other->order;
                has_moved = true;
            }
        }
    }
}

static void list_kernels(Placement *placement) {
    Arena *arena = placement->graph->arena;
    for (int order = INT32_MIN, next; order < LAST_ORDER; order = next) {
        next = LAST_ORDER;
        EACH (gemm, placement->gemms)
            if (gemm->order > order) next = min_int(next, gemm->order);
        EACH (task, placement->tasks)
            if (task->order > order) next = min_int(next, task->order);
        RowTasks tasks = {0};
        EACH (gemm, placement->gemms)
            if (gemm->order == next) PUSH(arena, placement->kernels, MAKE(arena, Kernel, gemm));
        EACH (task, placement->tasks)
            if (task->order == next) PUSH(arena, tasks, task);
        add_row_kernels(placement, tasks);
    }
}

/* ---- The whole ---- */

static int *at_the_start(const Graph *graph) {
    int *orders = NEW(graph->arena, int, (size_t)count_tensors(graph));
    for (int i = 0; i < count_tensors(graph); i++) orders[i] = INT32_MIN;
    return orders;
}

static void note_reads(const Former *f, Nodes roots, int order) {
    const Nodes leaves = needs_of(f->placement, roots);
    EACH (leaf, leaves) note_order(f->last_read, leaf, order);
}

static bool is_early(const Former *f, const Node *output, int order) {
    const Wish wish = {output, .due = order, leaves_of(f->placement, output), INT32_MIN};
    return find_task(f, &wish);
}

/* Outputs come last, when all the tasks that they could join are there. */
void form_tasks(Placement *placement, Nodes roots, const int *due) {
    const Graph *graph = placement->graph;
    const Former f = {placement, graph, at_the_start(graph), at_the_start(graph)};
    EACH (gemm, placement->gemms) {
        const Nodes traffic = with_hidden_reads(graph, gemm_traffic(placement, gemm));
        EACH (access, traffic)
            note_order(access->type == NODE_STORE ? f.written : f.last_read, access, gemm->order);
    }
    EACH (root, roots)
        if (!writes_output(root)) place_root(&f, root, due[root->id]);
    EACH (task, placement->tasks)
        EACH (root, task->roots)
            if (task->is_split || !placement->nodes[root->id].partials)
                note_reads(&f, just_node(graph->arena, root), task->order);
    EACH (root, roots)
        if (writes_output(root) && !is_early(&f, root, LAST_ORDER - 1))
            note_reads(&f, just_node(graph->arena, root), LAST_ORDER);
    EACH (root, roots)
        if (writes_output(root)) place_root(&f, root, due[root->id]);
    EACH (task, placement->tasks) plan_task(placement, task);
    hasten_sorts(placement);
    list_kernels(placement);
}
