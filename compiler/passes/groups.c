/* Weights that are picked by row, and sums by group, run on rows that are sorted by group.
 *
 * A block of those has one group, so x @ w[E=choice] becomes a batch of products. What follows
 * it row by row stays in that order. It leaves by a scattered store, or else is gathered from the
 * workspace. */
#include "passes/sorting.h"

static const int units[] = {[BLOCKS_USUAL] = 128, [BLOCKS_THIN] = 32, [BLOCKS_THICK] = 256};

/* ---- What is grouped ---- */

/* An i64 may have been narrowed for a comparison, which keeps it in range or out of it. */
static const Node *bare(const Node *key) {
    while (key->type == NODE_WIDEN ||
           (key->type == NODE_CAST && key->dtype == EVT_I32 && is_integer(key->args[0]->kind)))
        key = key->args[0];
    return key;
}

/* From `key == index(E)`, for a sum along `summed` of terms that lack E. With no key if it is not
 * that. */
static Grouping grouping_of_sum(const Node *is_member, DimSet summed, DimSet terms) {
    for (int side = 0; side < 2 && is_operation(is_member, OP_EQ); side++) {
        const Node *key = bare(is_member->args[side]), *group = bare(is_member->args[!side]);
        if (group->type == NODE_INDEX && is_integer(is_member->args[side]->kind) &&
            is_integer(key->kind) && key->dims && !(key->dims & ~summed) &&
            !(group->dims & (summed | terms)))
            return (Grouping){key, group->dim, key->dims, 1};
    }
    return (Grouping){0};
}

/* A few groups can each go through all the terms. */
static Grouping grouping_of_reduction(const Node *node) {
    if (!is_reduction(node, REDUCE_SUM) || !is_operation(node->args[0], OP_WHERE))
        return (Grouping){0};
    const Node *const *args = node->args[0]->args;
    if (args[2]->type != NODE_CONSTANT || args[2]->value != 0) return (Grouping){0};
    const Grouping by = grouping_of_sum(args[0], node->over, args[1]->dims);
    return by.key && (by.group->fixed < 0 || by.group->fixed > MAX_UNROLLED) ? by : (Grouping){0};
}

static bool has_few_rows(const Graph *graph, const Node *product, int side) {
    enum { ENOUGH_ROWS = 8 };
    return count_elements(graph, own_dims(product, side), TYPICAL_SIZE) < ENOUGH_ROWS &&
           !companion_of(product->args[side]->tensor);
}

/* If the other operand has enough rows of its own for each index, a tile can take just those. */
static Grouping grouping_of_weights(const Graph *graph, const Node *product) {
    for (int side = 1; side >= 0; side--) {
        const Node *weights = product->args[side], *other = product->args[!side];
        if (!own_dims(product, side) || !has_few_rows(graph, product, !side) ||
            (index_dims(weights) & dim_bit(product->dim)))
            continue;
        for (int i = 0; i < weights->tensor->rank; i++) {
            const Node *key = index_for(weights, weights->tensor->dims[i]);
            if (key && (key->dims & other->dims) && !(key->dims & plain_dims(weights)))
                return (Grouping){bare(key), weights->tensor->dims[i], key->dims};
        }
    }
    return (Grouping){0};
}

Grouping grouping_of_product(const Graph *graph, const Node *product) {
    if (!is_grouped_product(product)) return grouping_of_weights(graph, product);
    const DimSet summed = dim_bit(product->dim) | product->over;
    Grouping by =
        grouping_of_sum(product->args[2], summed, product->args[0]->dims | product->args[1]->dims);
    by.rows = summed;
    return by;
}

DimSet grouped_dims(const Node *node) {
    if (is_grouped_product(node)) return node->args[2]->dims | node->over;
    return grouping_of_reduction(node).key ? node->over : 0;
}

/* Partial sums leave a tile no room for more than 128 columns, so it grows downwards. */
static bool wants_tall_tiles(const Graph *graph, const Node *product) {
    return dtype_is_fp8(product->args[0]->tensor->dtype) && !graph->fast_accum &&
           !is_grouped_product(product);
}

/* Thin blocks are for groups that would leave most of a usual one padding, and thick ones for those
 * that fill many. The size of a block must not decide on an invariant's bits. */
const Node *blocks_condition(const Graph *graph, BlockHeight height) {
    enum { THICK_BLOCKS_IN_A_GROUP = 8 };
    const bool is_thin = height == BLOCKS_THIN;
    EACH (node, graph->nodes) {
        const Grouping by =
            node->type == NODE_PRODUCT ? grouping_of_product(graph, node) : (Grouping){0};
        if (!by.key || graph->invariant || !(is_thin || wants_tall_tiles(graph, node))) continue;
        Graph own = condition_graph(graph);
        const Node *rows = condition_times(&own, NULL, by.rows);
        const Node *each =
            condition_constant(&own, units[height] * (is_thin ? 1 : THICK_BLOCKS_IN_A_GROUP));
        return condition_join(&own, is_thin ? OP_LT : OP_GT, rows,
                              condition_times(&own, each, dim_bit(by.group)));
    }
    return NULL;
}

/* ---- Sortings, each made once ---- */

/* A value in sorted order. */
typedef struct {
    const Sorting *sorting; /* NULL if it is not had in any */
    const Node *node;
    int bytes; /* that each element would take in the workspace, to be had unsorted */
} Sorted;

typedef VEC(const Sorting *) Sortings;

typedef struct {
    Diags *diags;
    Graph old;
    Sortings *sortings;
    Sorted *sorted;      /* by the old Node.id */
    Sorted *sorted_cuts; /* by Tensor.index: a load of what stands for a computed operand */
} Grouper;

/* The largest that is written. Among several dimensions, a 1 says only that the tile is along
 * another. */
static Setting setting_for(const Graph *graph, const Setting settings[MAX_DIMS], DimSet rows) {
    Setting largest = {0};
    EACH (dim, graph->dims) {
        const Setting own = settings[dim->index];
        if ((rows & dim_bit(dim)) && own.value > max_int(largest.value, dim_count(rows) > 1))
            largest = (Setting){own.value, own.span, dim, rows};
    }
    return largest;
}

/* A schedule's tile along the rows is a block. */
static const Sorting *sorting_for(const Grouper *g, const Maker *m, Grouping by) {
    Schedule *schedule = &m->graph->schedule;
    const Setting written = setting_for(m->graph, schedule->tile, by.rows);
    if (!by.unit) by.unit = written.value > 1 ? written.value : units[schedule->blocks];
    EACH (known, *g->sortings)
        if (known->by.key == by.key && known->by.group == by.group && known->by.rows == by.rows &&
            known->by.unit == by.unit)
            return known;
    const Sorting *sorting = sort_rows(m, by);
    if (!sorting) return NULL;
    PUSH(m->graph->arena, *g->sortings, sorting);
    if (!sorting->row) return sorting;
    const int row = sorting->row->index;
    m->graph->dims.items[row]->stands_for = first_dim(m->graph, by.rows);
    schedule->tile[row] = written;
    schedule->cluster[row] = setting_for(m->graph, schedule->cluster, by.rows);
    schedule->raster[row] = setting_for(m->graph, schedule->raster, by.rows);
    return sorting;
}

/* ---- Into sorted order, and out of it ---- */

static bool has_indices_beneath(const Node *node) {
    return node->nesting && is_arithmetic(node);
}

/* What is picked by the key itself is the same for a whole block. */
static const Node *picked_by_block(Graph *graph, const Sorting *sorting, const Node *value) {
    if (!value->nesting) return value;
    Arena scratch = {0};
    const Node **changed = NEW(&scratch, const Node *, (size_t)value->id + 1);
    changed[value->id] = value;
    for (int id = value->id; id >= 0; id--)
        for (int i = 0; changed[id] && has_indices_beneath(changed[id]) && i < changed[id]->arity;
             i++)
            changed[changed[id]->args[i]->id] = changed[id]->args[i];
    for (int id = 0; id <= value->id; id++) {
        if (!changed[id]) continue;
        Node copy = *changed[id];
        const Node *key = index_for(&copy, sorting->by.group);
        if (key && bare(key) == sorting->by.key)
            copy = with_index(copy, sorting->by.group, sorting->group_of_block);
        for (int i = 0; has_indices_beneath(&copy) && i < copy.arity; i++)
            copy.args[i] = changed[copy.args[i]->id];
        changed[id] = graph_node(graph, copy);
    }
    value = changed[value->id];
    arena_free(&scratch);
    return value;
}

static const Node *from_sources(Graph *graph, const Sorting *sorting, const Node *const *sources,
                                const Node *value) {
    EACH (dim, graph->dims)
        if (sorting->by.rows & dim_bit(dim))
            value = graph_substitute(graph, value, dim, sources[dim->index]);
    return value;
}

/* The same access in sorted order, which finds no element in a row of padding. */
static Node sorted_access(const Maker *m, const Sorting *sorting, Node access) {
    Graph *graph = m->graph;
    const DimSet plain = plain_dims(&access) & sorting->by.rows;
    for (int i = access.type == NODE_STORE; i < access.arity; i++)
        access.args[i] = from_sources(graph, sorting, sorting->sources, access.args[i]);
    EACH (dim, graph->dims)
        if (plain & dim_bit(dim)) access = with_index(access, dim, sorting->sources[dim->index]);
    if (plain) return access;
    const Node *source = sorting->sources[first_dim(graph, sorting->by.rows)->index];
    return unless_outside(m, access, combine(m, source, OP_GE, whole(m, 0)));
}

static const Node *unsorted(const Maker *m, Sorted value) {
    const Sorting *sorting = value.sorting;
    const Node *unit = whole(m, sorting->by.unit), *load = value.node;
    if (load->type != NODE_LOAD)
        load = through_workspace(m->diags, m->graph, load, CUT_PICKED,
                                 dim_bit(sorting->block) | dim_bit(sorting->row));
    load = graph_gather(m->graph, load, sorting->block,
                        combine(m, sorting->places, OP_FLOOR_DIV, unit));
    return graph_gather(m->graph, load, sorting->row, combine(m, sorting->places, OP_MOD, unit));
}

/* Operand `i` of a node: as it is written, and in some sorted order. */
static const Node *plain_arg(const Grouper *g, const Maker *m, const Node *copy, int i) {
    return copy->args[i] ? copy->args[i]
                         : unsorted(m, g->sorted[g->old.nodes.items[copy->id]->args[i]->id]);
}

static Sorted sorted_arg(const Grouper *g, const Node *copy, int i) {
    return g->sorted[g->old.nodes.items[copy->id]->args[i]->id];
}

static const Node *arg_in_order(const Grouper *g, const Maker *m, const Sorting *sorting,
                                const Node *copy, int i) {
    const Sorted own = sorted_arg(g, copy, i);
    if (own.sorting == sorting) return own.node;
    return from_sources(m->graph, sorting, sorting->loose,
                        picked_by_block(m->graph, sorting, plain_arg(g, m, copy, i)));
}

static Node with_plain_args(const Grouper *g, const Maker *m, Node copy) {
    for (int i = 0; i < copy.arity; i++) copy.args[i] = plain_arg(g, m, &copy, i);
    return copy;
}

/* ---- Sums by group ---- */

static const Node *grouped_sum(const Maker *m, const Sorting *sorting, const Node *sum) {
    const Node *sources[MAX_DIMS] = {0};
    EACH (dim, m->graph->dims)
        if (sorting->by.rows & dim_bit(dim))
            sources[dim->index] = graph_substitute(m->graph, sorting->sources[dim->index],
                                                   sorting->block, sorting->block_of_member);
    const Node *term = from_sources(m->graph, sorting, sources, sum->args[0]->args[1]);
    Node ragged = *sum;
    ragged.args[0] = only_if(m, combine(m, sorting->block_of_member, OP_GE, whole(m, 0)), term, 0);
    ragged.over = dim_bit(sorting->member);
    const DimSet rest = sum->over & ~sorting->by.rows;
    return rest ? graph_reduce(m->graph, REDUCE_SUM, graph_node(m->graph, ragged), rest)
                : graph_node(m->graph, ragged);
}

/* The padding is zeros in both operands, and the main loop runs through a group's blocks. */
static const Node *grouped_dot(const Maker *m, const Sorting *sorting, Node product) {
    for (int side = 0; side < 2; side++) {
        const Node *load = product.args[side];
        const evt_dtype dtype = load->tensor->dtype;
        const Dim *contiguous = contiguous_along(load);
        const bool keeps_layout =
            contiguous && dtype_bytes(dtype) == 2 && !has_short_rows(load->tensor) &&
            (dim_bit(contiguous) & ~sorting->by.rows & ~m->origin->args[!side]->dims);
        const Node *copy = copy_operand(m, graph_node(m->graph, sorted_access(m, sorting, *load)),
                                        dtype, keeps_layout ? contiguous : sorting->row);
        product.args[side] = graph_gather(m->graph, copy, sorting->block, sorting->block_of_member);
    }
    product.dim = sorting->row;
    product.over = dim_bit(sorting->member);
    product.arity = 2;
    return graph_node(m->graph, product);
}

/* Where the rows cannot be sorted once and for all, each group gets operands with the others' terms
 * zeroed. */
static const Node *masked_dot(const Maker *m, Node product) {
    const DimSet rest = product.over;
    for (int side = 0; side < 2; side++)
        product.args[side] = copy_operand(m, only_if(m, product.args[2], product.args[side], 0),
                                          product.args[side]->tensor->dtype, product.dim);
    product.over = 0;
    product.arity = 2;
    return rest ? graph_reduce(m->graph, REDUCE_SUM, graph_node(m->graph, product), rest)
                : graph_node(m->graph, product);
}

/* ---- Each node ---- */

/* The order of an operand, if the node can be computed in that too and is no larger for it. Beside
 * a tile of another product, it is better gathered into that one's epilogue. */
static const Sorting *inherited_order(const Grouper *g, const Node *copy) {
    const Node *old = g->old.nodes.items[copy->id];
    const Sorting *sorting = NULL;
    DimSet dims = 0;
    for (int i = 0; i < copy->arity; i++) {
        if (copy->args[i] && copy->args[i]->needs_tile) return NULL;
        if (!sorting) sorting = sorted_arg(g, copy, i).sorting;
        if (sorting && sorted_arg(g, copy, i).sorting == sorting) dims |= old->args[i]->dims;
    }
    const bool is_rowwise = is_arithmetic(copy) || (copy->type == NODE_REDUCE && !is_segment(copy));
    return sorting && is_rowwise && !(copy->over & sorting->by.rows) && !(old->dims & ~dims)
               ? sorting
               : NULL;
}

/* In a[E=choice] @ w[E=choice] a block's rows are all alike, but what follows needs each. */
static void keep_rows_apart(const Maker *m, const Sorting *sorting, const Node *plain,
                            Node *sorted) {
    if ((sorted->args[0]->dims | sorted->args[1]->dims) & dim_bit(sorting->row)) return;
    const int side = has_few_rows(m->graph, plain, 0) && own_dims(plain, 1) ? 0 : 1;
    sorted->args[side] = from_sources(m->graph, sorting, sorting->loose, plain->args[side]);
}

/* What follows a narrow cast is computed again from that, if it is needed unsorted too. */
static const Node *stay_sorted(const Grouper *g, const Maker *m, const Sorting *sorting,
                               Node copy) {
    const Node given = copy;
    int in_operands = 0;
    for (int i = 0; i < copy.arity; i++) {
        const Sorted arg = sorted_arg(g, &given, i);
        copy.args[i] = arg_in_order(g, m, sorting, &given, i);
        if (arg.sorting && (i == 0 || copy.args[i] != copy.args[i - 1])) in_operands += arg.bytes;
    }
    if (copy.type == NODE_PRODUCT) keep_rows_apart(m, sorting, &given, &copy);
    const int own = dtype_bytes(cut_dtype(&copy));
    const bool is_redone =
        copy.type != NODE_PRODUCT && copy.type != NODE_REDUCE && in_operands < own;
    g->sorted[given.id] =
        (Sorted){sorting, graph_node(m->graph, copy), is_redone ? in_operands : own};
    return is_redone ? graph_node(m->graph, with_plain_args(g, m, given)) : NULL;
}

/* Whether a computed operand is whole, and its rows can be moved about. */
static bool can_stay_sorted(const Grouper *g, const Node *store, DimSet rows) {
    const Tensor *tensor = store->tensor;
    if (tensor->cut != CUT_OPERAND || store->picks.dims ||
        (dim_bit(contiguous_dim(tensor)) & rows) ||
        tensor->rank - dim_count(rows) + 2 > EVT_MAX_RANK)
        return false;
    EACH (load, g->old.nodes)
        if (load->tensor == tensor && (load->picks.indexed || (load->picks.dims & rows)))
            return false;
    return true;
}

static const Node *store_sorted(const Grouper *g, const Maker *m, Sorted value, Node store) {
    Graph *graph = m->graph;
    const Sorting *sorting = value.sorting;
    const Tensor *tensor = store.tensor;
    store.args[0] = value.node;
    if (!can_stay_sorted(g, &store, sorting->by.rows))
        return graph_node(graph, sorted_access(m, sorting, with_plain_args(g, m, store)));
    Dims order = dims_in_order(graph, dim_bit(sorting->block) | dim_bit(sorting->row), NULL);
    for (int i = 0; i < tensor->rank; i++)
        if (!(sorting->by.rows & dim_bit(tensor->dims[i])))
            PUSH(graph->arena, order, tensor->dims[i]);
    Tensor *sorted =
        add_cut(g->diags->arena, graph, format(g->diags->arena, "%s_sorted", tensor->name),
                tensor->span, tensor->dtype, CUT_OPERAND, order);
    sorted->unsorted = tensor;
    sorted->places = sorting->places->tensor;
    store.tensor = sorted;
    g->sorted_cuts[tensor->index] = (Sorted){sorting, graph_node(graph, store)};
    return NULL;
}

static const Node *load_sorted(const Grouper *g, Graph *graph, Node load) {
    const Sorted cut = g->sorted_cuts[load.tensor->index];
    const Node *moved = graph_load(graph, &load, cut.node->tensor);
    for (int i = 0; i < load.tensor->rank; i++)
        if (load.picks.dims & dim_bit(load.tensor->dims[i]))
            moved = graph_pick(graph, moved, load.tensor->dims[i], load.picks.at[i]);
    g->sorted[load.id] = (Sorted){cut.sorting, moved, dtype_bytes(load.tensor->dtype)};
    return NULL;
}

/* NULL for a node that is had only in sorted order. Whoever needs it otherwise gathers it. */
static const Node *group_node(Graph *graph, Node copy, const void *context) {
    const Grouper *g = context;
    Maker m = {g->diags, graph, &copy};
    if (copy.type == NODE_LOAD && g->sorted_cuts[copy.tensor->index].sorting)
        return load_sorted(g, graph, copy);
    if (copy.type == NODE_STORE && sorted_arg(g, &copy, 0).sorting &&
        !(copy.dims & ~g->old.nodes.items[copy.id]->args[0]->dims) &&
        !(paired_dim(&copy) &&
          (sorted_arg(g, &copy, 0).sorting->by.rows & dim_bit(paired_dim(&copy)))))
        return store_sorted(g, &m, sorted_arg(g, &copy, 0), copy);
    const Sorting *sorting = inherited_order(g, &copy);
    if (sorting) return stay_sorted(g, &m, sorting, copy);

    const Node plain = with_plain_args(g, &m, copy);
    m.origin = &plain;
    const Grouping by = plain.type == NODE_PRODUCT ? grouping_of_product(graph, &plain)
                                                   : grouping_of_reduction(&plain);
    if (!by.key)
        return is_grouped_product(&plain) ? masked_dot(&m, plain) : graph_node(graph, plain);
    sorting = sorting_for(g, &m, (Grouping){by.key, by.group, by.rows, plain.type == NODE_REDUCE});
    if (!sorting) return graph_node(graph, plain);
    if (plain.type == NODE_REDUCE) return grouped_sum(&m, sorting, &plain);
    return is_grouped_product(&plain) ? grouped_dot(&m, sorting, plain)
                                      : stay_sorted(g, &m, sorting, plain);
}

static bool may_be_grouped(const Node *node) {
    return (node->type == NODE_PRODUCT && node->nesting) || grouped_dims(node) ||
           is_grouped_product(node);
}

/* A directive for rows that only sorted products have has gone to their blocks. */
static void drop_moved_settings(Graph *graph, Sortings sortings) {
    DimSet moved = 0;
    EACH (sorting, sortings) moved |= sorting->row ? sorting->by.rows : 0;
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT) moved &= ~node->args[0]->dims & ~node->args[1]->dims;
    Schedule *schedule = &graph->schedule;
    EACH (dim, graph->dims)
        if (moved & dim_bit(dim))
            schedule->tile[dim->index] = schedule->cluster[dim->index] =
                schedule->raster[dim->index] = (Setting){0};
}

void sort_by_group(Diags *diags, Graph *graph) {
    const Grouper g = {diags, *graph, &(Sortings){0},
                       NEW(graph->arena, Sorted, (size_t)graph->nodes.count),
                       NEW(graph->arena, Sorted, (size_t)count_tensors(graph))};
    rebuild_if(diags, graph, may_be_grouped, group_node, &g);
    drop_moved_settings(graph, *g.sortings);
}
