/* A row kernel: all that needs no product. A team of threads takes a row in passes, and combines
 * its threads' states of each reduction in between, always in the same order. */
#include "lower/rows/rows.h"
#include "lower/states.h"

#include <math.h>

/* ---- One pass ---- */

/* By Node.id. A long sum gets a fresh state for each trip, and a total in double. */
typedef struct {
    Val *states, *totals, *fresh;
    bool *is_hoisted;
} Pass;

static Val state_in_hand(const Walk *w, const Node *reduction) {
    const Pass *pass = w->context;
    return of_row(
        w->t, (pass->totals[reduction->id].expr ? pass->fresh : pass->states)[reduction->id], w->i);
}

static Val read_leaf(Element *in_hand, const Node *leaf) {
    const Walk *w = in_hand->context;
    Builder *b = in_hand->l->b;
    if (contains_node(w->reads, leaf)) return read_element(w, leaf);
    if (contains_node(w->t->plan->crossed, leaf))
        return load_shared(b, word_type(leaf->kind), crossed_address(w->t, leaf, &in_hand->point));
    return of_row(w->t, w->t->results[leaf->id], w->i);
}

static void take_root(Element *in_hand, const Node *root, Val value) {
    const Walk *w = in_hand->context;
    Builder *b = in_hand->l->b;
    if (root->type == NODE_REDUCE) {
        const Val state = state_in_hand(w, root);
        assign(b, state, extend_state(b, root, state, value, &in_hand->point, VAL(1)));
    } else if (contains_node(w->stores, root)) {
        write_element(w, root, value);
    } else {
        store_shared(b, word_type(root->args[0]->kind),
                     crossed_address(w->t, root, &in_hand->point), value);
    }
}

static void compute_one(Walk *w, const Point *point) {
    const Pass *pass = w->context;
    compute_element(&(Element){w->t->l, w, *point, read_leaf, take_root, pass->is_hoisted,
                               word_bits_in_chunk(w)},
                    w->pass->roots);
}

static void hoist_invariants(Walk *w) {
    Task *t = w->t;
    Lowering *l = t->l;
    Pass *pass = w->context;
    if (!w->pass->dims || w->pass->combines) return;
    pass->is_hoisted = NEW(l->b->arena, bool, (size_t)l->graph->nodes.count);
    const Nodes hoisted = find_invariants(l, w->pass->roots, w->pass->dims, pass->is_hoisted);
    const bool is_one = is_known(rows_per_thread(t), 1);
    EACH (node, hoisted)
        if (!is_one)
            t->results[node->id] =
                declare_per_row(t, kind_type(node->kind), value_name(l, node), VAL(0));
    UNROLLED_FOR (l->b, i, hoisted.count ? rows_per_thread(t) : VAL(0)) {
        Element in_hand = {l, w, t->row, read_leaf};
        if (!is_one) in_hand.point.at[w->inner->index] = add(t->row.at[w->inner->index], i);
        w->i = i;
        const Val *values = compute_nodes(&in_hand, hoisted);
        EACH (node, hoisted) {
            if (is_one)
                FOR_NODE (l->b, node)
                    t->results[node->id] = let(l->b, value_name(l, node),
                                               cast(l->b, kind_type(node->kind), values[node->id]));
            else
                FOR_NODE (l->b, node)
                    assign(l->b, of_row(t, t->results[node->id], i), values[node->id]);
        }
    }
}

static void combine_part(Walk *w, const Point *point) {
    Builder *b = w->t->l->b;
    (void)point;
    EACH (root, w->pass->roots) {
        const Val state = state_in_hand(w, root);
        FOR_NODE (b, root) assign(b, state, combine_states(b, root, state, read_element(w, root)));
    }
}

static Val declare_states(const Task *t, const Node *reduction, const char *suffix) {
    Builder *b = t->l->b;
    return declare_per_row(t, state_type(reduction),
                           format(b->arena, "%s_%s", state_name(t->l, reduction), suffix),
                           empty_state(b, reduction));
}

static RunningTotal running_total(const Task *t, const Pass *pass, const Node *reduction, Val i) {
    return (RunningTotal){t->l->b, reduction, of_row(t, pass->states[reduction->id], i),
                          of_row(t, pass->totals[reduction->id], i)};
}

static void start_trip(Walk *w) {
    const Pass *pass = w->context;
    EACH (root, w->pass->roots)
        if (pass->totals[root->id].expr)
            pass->fresh[root->id] = declare_states(w->t, root, "of_trip");
}

static void end_trip(Walk *w) {
    const Pass *pass = w->context;
    EACH (root, w->pass->roots)
        if (pass->totals[root->id].expr)
            UNROLLED_FOR (w->t->l->b, i, rows_per_thread(w->t))
                add_to_running(running_total(w->t, pass, root, i),
                               of_row(w->t, pass->fresh[root->id], i));
}

static void start_reduction(const Task *t, const Pass *pass, const Node *reduction) {
    enum { LONGEST_IN_F32 = 4096 }; /* which leaves no thread more than 128 terms */
    const Lowering *l = t->l;
    pass->states[reduction->id] = declare_states(t, reduction, "state");
    if (!t->plan->is_split && would_drift(reduction) &&
        count_elements(l->graph, reduction->over, INFINITY) > LONGEST_IN_F32)
        pass->totals[reduction->id] = declare_per_row(
            t, T_DOUBLE, format(l->b->arena, "%s_total", state_name(l, reduction)), VAL(0));
}

static void combine_team_lanes(const Task *t, const Node *reduction, Val state) {
    Builder *b = t->l->b;
    UNROLLED_FOR (b, bit, LANE_BITS) {
        const Val mask = binary(C_SHL, VAL(1), bit);
        IF (b, binary(C_BIT_AND, member(t->team, "lanes", T_U32), mask)) {
            LET(b, other, swap_state(b, reduction, state, mask));
            assign(b, state, combine_states(b, reduction, state, other));
        }
    }
}

static Val exchange_address(const Task *t, const Node *reduction, Val i, Val thread) {
    return within(add(t->l->smem, mul(state_bytes(reduction), add(mul(ROW_THREADS, i), thread))),
                  t->shared);
}

/* Afterwards, all of a team's threads have the same states. Teams with no row take part too. */
static void combine_team(Task *t, const Node *reduction, Val states) {
    Builder *b = t->l->b;
    const char *type = state_type(reduction);
    const Val warps = member(t->team, "warps", T_U32), first = member(t->team, "first", T_U32);
    UNROLLED_FOR (b, i, rows_per_thread(t)) combine_team_lanes(t, reduction, of_row(t, states, i));
    IF (b, greater(warps, 1)) {
        if (t->may_be_read) {
            DO0(b, P_sync_block);
            because(b, "the next states take the place of earlier ones");
        }
        UNROLLED_FOR (b, i, rows_per_thread(t)) {
            store_shared(b, type,
                         exchange_address(t, reduction, i, outside(b, "threadIdx.x", T_U32)),
                         of_row(t, states, i));
            assign(b, of_row(t, states, i), empty_state(b, reduction));
        }
        DO0(b, P_sync_block);
        because(b, "a team's warps read each other's states");
        FOR_STEP (b, warp, 0, ROW_THREADS / WARP_THREADS, 1,
                  is_known(rows_per_thread(t), 1) ? UNROLL_ALWAYS : UNROLL_NEVER) {
            LET(b, mate, add(first, mul(warp, member(t->team, "step", T_U32))));
            IF (b, less(warp, warps))
                UNROLLED_FOR (b, i, rows_per_thread(t)) {
                    const Val state = of_row(t, states, i);
                    LET(b, other, load_shared(b, type, exchange_address(t, reduction, i, mate)));
                    assign(b, state, combine_states(b, reduction, state, other));
                }
        }
    }
    t->may_be_read = true;
}

static void finish_reduction(Task *t, const Pass *pass, const RowPass *plan,
                             const Node *reduction) {
    Lowering *l = t->l;
    Builder *b = l->b;
    const Val states = pass->states[reduction->id];
    const bool is_result = reduction->reduction < REDUCE_LOGSUMEXP;
    Val *results = &t->results[reduction->id];
    comment(b, "%s%s", source_quote(b->arena, l->source, reduction->span),
            plan->combines ? ", from its parts" : "");
    *results = is_result || t->plan->is_split ? states
                                              : declare_per_row(t, kind_type(reduction->kind),
                                                                state_name(l, reduction), VAL(0));
    if (pass->totals[reduction->id].expr)
        UNROLLED_FOR (b, i, rows_per_thread(t))
            finish_running(running_total(t, pass, reduction, i));
    if (has_teams(l->graph, t->plan)) combine_team(t, reduction, states);
    if (results->expr != states.expr)
        UNROLLED_FOR (b, i, rows_per_thread(t))
            assign(b, of_row(t, *results, i), result_of_state(b, reduction, of_row(t, states, i)));
    if (t->plan->is_split || l->placement->nodes[reduction->id].results)
        write_reduced(t, plan, reduction, *results);
}

static bool has_reduction(const RowPass *pass) {
    EACH (root, pass->roots)
        if (root->type == NODE_REDUCE) return true;
    return false;
}

static void make_pass(Task *t, const RowPass *plan) {
    Lowering *l = t->l;
    Builder *b = l->b;
    Pass pass = {per_node(l), per_node(l), per_node(l)};
    Walk w = {t,
              plan,
              t->plan->inner,
              t->plan->crossing,
              .visit = plan->combines ? combine_part : compute_one,
              hoist_invariants,
              start_trip,
              end_trip,
              &pass};
    if (plan->combines)
        comment(b, "Through the parts that an earlier kernel has left.");
    else if (plan->dims && t->plan->passes.count > 1)
        comment(b, "A pass along %s.", dims_text(l->graph, plan->dims));
    else
        paragraph(b);
    EACH (read, plan->reads)
        if (!contains_node(t->plan->crossed, read)) PUSH(b->arena, w.reads, read);
    EACH (root, plan->roots) {
        if (root->type == NODE_REDUCE)
            FOR_NODE (b, root) start_reduction(t, &pass, root);
        else if (!contains_node(t->plan->crossed, root))
            PUSH(b->arena, w.stores, root);
    }
    walk_chunks(&w);
    EACH (root, plan->roots)
        if (root->type == NODE_REDUCE)
            FOR_NODE (b, root) finish_reduction(t, &pass, plan, root);
    if (plan == LAST(t->plan->passes) || has_reduction(plan) || !has_teams(l->graph, t->plan))
        return;
    DO0(b, P_sync_block);
    because(b, "the next pass may store to where this one has loaded from");
    t->may_be_read = false;
}

/* ---- One task ---- */

static void take_tile(Task *t, Val item) {
    Lowering *l = t->l;
    const RowTask *task = t->plan;
    Val lengths[MAX_DIMS];
    EACH (dim, l->graph->dims)
        lengths[dim->index] =
            VAL(dim == task->inner || dim == task->crossing ? TRANSPOSED_SIDE : 1);
    /* Tiles that follow each other store side by side, so that L2 gets whole sectors. */
    const Dim *stored = task->inner;
    EACH (access, task->crossed)
        if (access->type == NODE_STORE) stored = task->crossing;
    LET(l->b, tiles, parts_along(l, stored, lengths));
    split_index(l, rem(item, tiles), dim_bit(stored), lengths, &t->row);
    split_index(l, quot(item, tiles), task->passes.items[0]->dims & ~dim_bit(stored), lengths,
                &t->row);
    EACH (dim, l->graph->dims)
        if (!is_known(lengths[dim->index], 1))
            t->row.at[dim->index] = let(l->b, format(l->b->arena, "corner_%s", dim->name),
                                        mul(TRANSPOSED_SIDE, t->row.at[dim->index]));
    t->has_row = is_in_use(t, task->passes.items[0]->dims, &t->row);
    move_crossed(t, false);
    make_pass(t, task->passes.items[0]);
    move_crossed(t, true);
}

static void take_rows(Task *t, Val item, Val groups) {
    Builder *b = t->l->b;
    const RowTask *task = t->plan;
    const bool has_spans =
        task->is_split &&
        !(count_elements(t->l->graph, task->passes.items[0]->dims, INFINITY) <= task->span);
    const Val rows = count_chunks_along(t, task->rows, task->inner);
    const Val group = !task->rows ? VAL(0) : has_spans ? rem(item, groups) : item;
    t->span = has_spans ? let(b, "span", task->rows ? quot(item, groups) : item) : VAL(0);
    LET(b, row,
        add(mul(rows.expr && task->rows
                    ? cast(b, same(rows.expr->type, T_U64) ? T_U64 : T_U32, group)
                    : group,
                member(t->team, "rows", T_U32)),
            member(t->team, "row", T_U32)));
    t->has_row = let(b, "has_row", less(row, rows));
    locate_chunk(t, row, task->rows, task->inner, &t->row);
    if (ragged_dim(t->l->graph, task->rows))
        t->has_row = let(b, "has_work", both(t->has_row, is_in_use(t, task->rows, &t->row)));
    EACH (pass, task->passes) make_pass(t, pass);
}

static Val shares_of(const Lowering *l, const RowTask *task, const char *name) {
    return member(param(l, (KernelParam){PARAM_TASK, .task = task}), name, T_U32);
}

static bool has_several_forms(const Lowering *l, const RowTask *task) {
    return has_narrow_form(l->body->variant, task) || has_tailed_form(l->body->variant, task);
}

static const char *describe_task(const Lowering *l, const RowTask *task) {
    Arena *arena = l->b->arena;
    Strings names = {0};
    EACH (root, task->roots)
        PUSH(arena, names,
             format(arena, "%s%s", task->is_split && !root->tensor ? "parts of " : "",
                    view_name(arena, root)));
    const char *how =
        tally_of(task->roots.items[0]) ? "A warp takes a span of rows, 32 at a time and in order."
        : task->crossing               ? "A block takes a square tile at a time."
        : !has_teams(l->graph, task)   ? "Each thread has rows of its own."
        : goes_across(task) ? "Neighbouring threads take neighbouring rows, and a team shares each."
                            : "A team of neighbouring threads takes each row.";
    return format(arena, "Computes %s. %s%s", list_text(arena, names, "and"), how,
                  has_several_forms(l, task)
                      ? " A thread fetches `chunks` times `width` elements at once, which nvcc "
                        "gets as constants."
                      : "");
}

static Function *define_task(Lowering *l, const RowTask *task, const Buffer *shared,
                             bool is_unaligned) {
    Builder *b = l->b;
    Function *function = begin_block_function(
        l, T_VOID,
        format(b->arena, "%s_%s", task_name(b->arena, task), is_unaligned ? "pairs" : "rows"),
        describe_task(l, task));
    const Val item = parameter(b, T_U32, "item"), thread = outside(b, "threadIdx.x", T_U32);
    Task t = {l,
              task,
              shared,
              parameter(b, T_INT, "width"),
              .is_unaligned = is_unaligned,
              .held = per_node(l),
              NEW(b->arena, const RowPass *, (size_t)l->graph->nodes.count),
              per_node(l)};
    t.chunks = parameter(b, T_INT, "chunks");
    t.tails = parameter(b, T_INT, "tails");
    if (!has_narrow_form(l->body->variant, task)) t.width = VAL(task->wide.width);
    if (!has_several_forms(l, task)) t.chunks = VAL(task->wide.count);
    const bool shares = has_teams(l->graph, task);
    t.team = let(b, "team",
                 apply(b, P_evt_team_of, thread, shares ? shares_of(l, task, "team_bits") : VAL(0),
                       truth(b, goes_across(task))));
    t.member = task->crossing ? thread : shares ? member(t.team, "member", T_U32) : VAL(0);
    t.team_size = task->crossing ? VAL(ROW_THREADS)
                  : shares       ? member(t.team, "size", T_U32)
                                 : VAL(1);
    if (task->crossing)
        take_tile(&t, item);
    else if (tally_of(task->roots.items[0]))
        take_span(&t, item);
    else
        take_rows(&t, item, shares_of(l, task, "groups"));
    return function;
}

/* ---- The kernel ---- */

static int shared_bytes_of(const Graph *graph, const RowTask *task) {
    int bytes = transposing_bytes(task);
    EACH (root, task->roots)
        if (root->type == NODE_REDUCE && has_teams(graph, task))
            bytes = max_int(bytes, ROW_THREADS * state_bytes(root) *
                                       (goes_across(task) ? task->wide.width : 1));
    return bytes;
}

static void call_task(const Lowering *l, Function *function, Val item, Chunks chunks, int tails) {
    perform(l->b,
            invoke(l->b, function, 0, l->p, l->smem, item, chunks.width, chunks.count, tails));
}

static void call_wide_form(const Lowering *l, const RowTask *task, Function *function, Val item) {
    const Val has_tail = has_tailed_form(l->body->variant, task)
                             ? greater(rem(length_of(l, task->inner), task->wide.width), 0)
                             : VAL(0);
    if (!has_tail.expr) {
        call_task(l, function, item, has_tail.immediate ? task->tailed : task->wide,
                  (int)has_tail.immediate);
        return;
    }
    IF (l->b, has_tail) call_task(l, function, item, task->tailed, 1);
    ELSE (l->b) call_task(l, function, item, task->wide, 0);
}

/* A GEMM kernel that is admitted early has its blocks scattered, which can cost more than it saves.
 */
static bool precedes_row_kernel(const Lowering *l) {
    for (int i = 1; i < l->placement->kernels.count; i++)
        if (l->placement->kernels.items[i - 1] == l->body->kernel)
            return !l->placement->kernels.items[i]->gemm;
    return false;
}

/* Left to itself, ptxas takes a few registers more than leave room for a third block, or else
 * spills some to make room for a fourth. */
static int count_resident_blocks(const Lowering *l) {
    enum { BLOCKS = 3, REGISTERS = 80 };
    EACH (task, l->body->kernel->tasks)
        if (estimate_row_registers(l->placement, task) > REGISTERS) return 0;
    return BLOCKS;
}

void lower_row_kernel(Lowering *l) {
    const RowTasks tasks = l->body->kernel->tasks;
    Builder *b = l->b;
    const Buffer *shared = MAKE(b->arena, Buffer, .name = ROW_BUFFER);
    Function **functions = NEW(b->arena, Function *, (size_t)tasks.count);
    Function **narrow = NEW(b->arena, Function *, (size_t)tasks.count);
    add_heading(b, "A row kernel");
    declare_params(l);
    for (int i = 0; i < tasks.count; i++) {
        functions[i] = narrow[i] = define_task(l, tasks.items[i], shared, false);
        /* A narrow form that stores nibbles still has two elements to a chunk. */
        if (tasks.items[i]->narrow.width > 1 && has_narrow_form(l->body->variant, tasks.items[i]))
            narrow[i] = define_task(l, tasks.items[i], shared, true);
        l->body->shared_bytes =
            max_int(l->body->shared_bytes, shared_bytes_of(l->graph, tasks.items[i]));
    }
    l->body->entries[0] = begin_kernel(
        l, format(b->arena, "compute_%s", task_name(b->arena, tasks.items[0])), VAL(ROW_THREADS),
        tasks.count > 1 ? "No task needs another, so each has blocks of its own." : NULL);
    l->body->entries[0]->resident_blocks = count_resident_blocks(l);
    follow_earlier_kernels(l);
    if (least_sm(l->body->variant) == HOPPER_SM && precedes_row_kernel(l))
        DO0(b, P_admit_next_kernel);
    Val item = outside(b, "blockIdx.x", T_U32);
    for (int i = 0; i < tasks.count; i++) {
        const RowTask *task = tasks.items[i];
        const bool has_two_forms = has_narrow_form(l->body->variant, task);
        IF (b, tasks.count > 1 ? less(item, shares_of(l, task, "items")) : VAL(1)) {
            IF (b, has_two_forms ? shares_of(l, task, "is_wide") : VAL(1))
                call_wide_form(l, task, functions[i], item);
            if (has_two_forms)
                ELSE (b) call_task(l, narrow[i], item, task->narrow, 0);
        }
        item = let(b, "item", sub(item, shares_of(l, task, "items")));
    }
}
