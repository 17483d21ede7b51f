/* A stable counting sort, written as graph nodes. Only the tally has code of its own; the rest is
 * gathers, sums and scattered stores, which row kernels run. The host never learns the counts. */
#include "passes/sorting.h"

enum {
    LEAST_SPAN = 64,         /* rows that a warp tallies */
    MOST_SPANS = 128,        /* the sums over earlier spans take the square of this */
    USUAL_TALLIES = 1 << 21, /* with many groups, spans grow so that there are no more ... */
    TALLIES_PER_ROW = 8,     /* ... or else no more than this */
    STRETCH = 256,           /* of groups, whose total serves the sums of all after it */
    MOST_ADDED_DIMS = 10,
};

typedef struct {
    const Maker *m;
    Sorting *sorting;
    Arena *arena;
    const Formula *rows, *groups;
    const Dim *all;              /* the groups, and one more */
    const Node *key;             /* an i32 along that */
    const Node *counts, *firsts; /* of each one's rows, and of its blocks */
    const Node *blocks;
    const Node *offset; /* of each row within its group */
} Sorter;

static const Formula *number(const Sorter *s, int64_t value) {
    return formula_number(s->arena, value);
}

static Dim *add_dim(const Sorter *s, const char *name, const Formula *size) {
    return add_derived_dim(s->m->diags, s->m->graph, name, size);
}

static Tensor *add_table(const Sorter *s, const char *name, DimSet dims) {
    return add_cut(s->arena, s->m->graph, name, s->m->origin->span, EVT_I32, CUT_SORT,
                   dims_in_order(s->m->graph, dims, NULL));
}

static const Node *fill(const Sorter *s, const Tensor *table, const Node *value) {
    return graph_cut_like(s->m->graph, value, &(Node){.tensor = table});
}

static const Node *keep(const Sorter *s, const char *name, const Node *value) {
    return fill(s, add_table(s, name, value->dims), value);
}

/* For an index that is in range. */
static const Node *at(const Sorter *s, const Node *value, const Dim *dim, const Node *index) {
    return graph_substitute(s->m->graph, value, dim, index);
}

static const Node *sum_below(const Maker *m, const Node *value, const Dim *along, const Node *end) {
    return reduce(m, REDUCE_SUM, only_if(m, combine(m, index_of(m, along), OP_LT, end), value, 0),
                  along);
}

/* Each place's sum of all before it, in time that goes with the square of the size. */
static const Node *sum_of_earlier(const Sorter *s, const Node *value, const Dim *dim) {
    const Dim *earlier = add_dim(s, format(s->arena, "earlier_%s", dim->name), dim->derived);
    const Node *terms = at(s, value, dim, index_of(s->m, earlier));
    return sum_below(s->m, terms, earlier, index_of(s->m, dim));
}

/* The same in two steps, for as many groups as a vocabulary has. */
static const Node *long_sum_of_earlier(const Sorter *s, const Node *value, const Dim *dim) {
    const Maker *m = s->m;
    const Dim *stretch =
        add_dim(s, "stretch", formula_parts(s->arena, dim->derived, number(s, STRETCH)));
    const Dim *within = add_dim(s, "in_stretch", number(s, STRETCH));
    const Node *length = whole(m, STRETCH),
               *own = combine(m, index_of(m, dim), OP_FLOOR_DIV, length);
    const Node *start = combine(m, index_of(m, stretch), OP_MUL, length);
    const Node *place = combine(m, start, OP_ADD, index_of(m, within));
    const Node *terms = at(s, value, dim, place);
    const Node *before =
        sum_below(m, keep(s, "stretch_totals", reduce(m, REDUCE_SUM, terms, within)), stretch, own);
    const Node *end = combine(m, index_of(m, dim), OP_MOD, length);
    return combine(m, before, OP_ADD, sum_below(m, at(s, terms, stretch, own), within, end));
}

/* ---- How many rows each group has ---- */

static const Node *row_number(const Sorter *s) {
    const Maker *m = s->m;
    const Node *flat = NULL;
    EACH (dim, m->graph->dims) {
        if (!(s->sorting->by.rows & dim_bit(dim))) continue;
        if (flat) flat = combine(m, flat, OP_MUL, size_of(m, dim));
        flat = flat ? combine(m, flat, OP_ADD, index_of(m, dim)) : index_of(m, dim);
    }
    return flat;
}

static void count_by_tally(Sorter *s) {
    const Maker *m = s->m;
    Arena *arena = s->arena;
    const Formula *room = formula_larger(arena, number(s, USUAL_TALLIES),
                                         formula_times(arena, s->rows, number(s, TALLIES_PER_ROW)));
    const Formula *most =
        formula_smaller(arena, number(s, MOST_SPANS), formula_parts(arena, room, s->groups));
    const Formula *spans =
        formula_smaller(arena, formula_parts(arena, s->rows, number(s, LEAST_SPAN)), most);
    const Dim *span = add_dim(s, "span", spans);
    const Dim *in_span = add_dim(
        s, "in_span", formula_parts(arena, s->rows, formula_larger(arena, spans, number(s, 1))));
    const Node *length = size_of(m, in_span), *row = row_number(s);
    const Node *tally = graph_node(
        m->graph, (Node){NODE_TALLY, .kind = KIND_INT, .arity = 3, .args = {s->key, length, row},
                         .span = m->origin->span, .statement = m->origin->statement});
    Tensor *by_span = add_cut(arena, m->graph, "tallies", m->origin->span, EVT_I32, CUT_SORT,
                              dims_in_order(m->graph, dim_bit(span) | dim_bit(s->all), s->all));
    const Node *tallies = fill(s, by_span, tally), *ranks = keep(s, "ranks", tally);
    Tensor *earlier = add_cut(arena, m->graph, "earlier_tallies", m->origin->span, EVT_I32,
                              CUT_SORT, dims_in_order(m->graph, tallies->dims, s->all));
    const Node *before = fill(s, earlier, sum_of_earlier(s, tallies, span));
    s->counts = keep(s, "counts", reduce(m, REDUCE_SUM, tallies, span));
    const Node *own_span = combine(m, row, OP_FLOOR_DIV, length);
    s->offset = combine(m, at(s, at(s, before, s->all, s->key), span, own_span), OP_ADD, ranks);
}

/* The ends, if the rows lie in order already. Otherwise NULL. */
static const Node *ends_of(Grouping by) {
    if (!is_segment(by.key) || by.key->over != dim_bit(by.group) || by.key->dims != by.rows)
        return NULL;
    const Node *is_beyond = by.key->args[0], *row = is_beyond->args[1];
    return (row->type == NODE_WIDEN ? row->args[0] : row)->type == NODE_INDEX ? is_beyond->args[0]
                                                                              : NULL;
}

/* Returns where each group starts. An end counts as at least those before it, and at most the
 * number of rows. */
static const Node *count_by_ends(Sorter *s, const Node *ends) {
    const Maker *m = s->m;
    const Grouping by = s->sorting->by;
    const Node *all_rows = size_of(m, first_dim(m->graph, by.rows)), *group = index_of(m, s->all);
    if (ends->kind == KIND_LONG) ends = graph_cast(m->graph, ends, EVT_I32);
    ends = combine(m, ends, OP_MINIMUM, all_rows);
    const Node *bounds[2];
    for (int i = 0; i < 2; i++) {
        const Node *counts = combine(m, index_of(m, by.group), i ? OP_LE : OP_LT, group);
        const Node *highest = reduce(m, REDUCE_MAX, only_if(m, counts, ends, 0), by.group);
        bounds[i] = combine(m, highest, OP_MAXIMUM, whole(m, 0));
    }
    const Node *stop =
        where(m, combine(m, group, OP_LT, size_of(m, by.group)), bounds[1], all_rows);
    const Node *starts = keep(s, "starts", bounds[0]);
    s->counts = keep(s, "counts", combine(m, stop, OP_SUB, bounds[0]));
    const Node *row = row_number(s);
    s->offset = combine(m, row, OP_SUB, at(s, starts, s->all, s->key));
    return starts;
}

/* ---- Blocks ---- */

static void add_blocks(Sorter *s) {
    const Maker *m = s->m;
    Sorting *sorting = s->sorting;
    const int unit = sorting->by.unit;
    if (unit == 1) {
        s->blocks = s->counts;
        s->firsts = keep(s, "firsts", long_sum_of_earlier(s, s->counts, s->all));
        sorting->block = add_dim(s, "sorted", s->rows);
        return;
    }
    const Node *rounded_up = combine(m, s->counts, OP_ADD, whole(m, unit - 1));
    s->blocks = combine(m, rounded_up, OP_FLOOR_DIV, whole(m, unit));
    s->firsts = keep(s, "first_blocks", sum_of_earlier(s, s->blocks, s->all));
    const Node *used = keep(s, "used_blocks", reduce(m, REDUCE_SUM, s->blocks, s->all));
    const Formula *most =
        formula_smaller(s->arena, s->rows,
                        formula_plus(s->arena, formula_parts(s->arena, s->rows, number(s, unit)),
                                     formula_size(s->arena, sorting->by.group)));
    Dim *block = add_dim(s, "block", most), *row = add_dim(s, "row", number(s, unit));
    add_dim(s, "padded_rows",
            formula_times(s->arena, most,
                          number(s, unit))); /* the launcher checks that it is under 2^31 */
    block->lengths = used->tensor;
    sorting->block = block;
    sorting->row = row;
}

/* For each block, the value of the group that it belongs to. */
static const Node *of_block(const Sorter *s, const char *name, const Node *value) {
    const Maker *m = s->m;
    const Node *block = index_of(m, s->sorting->block);
    const Node *has_begun = combine(m, block, OP_GE, s->firsts);
    const Node *owns = combine(m, has_begun, OP_AND,
                               combine(m, block, OP_LT, combine(m, s->firsts, OP_ADD, s->blocks)));
    return keep(s, name, reduce(m, REDUCE_SUM, only_if(m, owns, value, 0), s->all));
}

static void add_members(const Sorter *s) {
    const Maker *m = s->m;
    Sorting *sorting = s->sorting;
    const Node *group = index_of(m, sorting->by.group);
    const Node *lengths =
        keep(s, sorting->row ? "group_blocks" : "group_rows", at(s, s->blocks, s->all, group));
    const Formula *most = formula_parts(s->arena, s->rows, number(s, sorting->by.unit));
    Dim *member = add_dim(s, "member", most);
    member->lengths = lengths->tensor;
    member->typical = formula_parts(s->arena, most, s->groups);
    sorting->member = member;
    const Node *first = at(s, s->firsts, s->all, group);
    const Node *block = combine(m, first, OP_ADD, index_of(m, member));
    sorting->block_of_member =
        only_if(m, combine(m, index_of(m, member), OP_LT, lengths), block, -1);
}

/* ---- Where each sorted row comes from ---- */

static void scatter(const Sorter *s, const Tensor *table, const Node *value, const Node *block,
                    const Node *row) {
    Node store = {NODE_STORE,
                  .tensor = table,
                  .kind = KIND_INT,
                  .arity = 1,
                  .args = {value},
                  .span = s->m->origin->span,
                  .statement = s->m->origin->statement};
    store = with_index(store, s->sorting->block, block);
    graph_node(s->m->graph, s->sorting->row ? with_index(store, s->sorting->row, row) : store);
}

static void mark_padding(const Sorter *s, const Tensor *table) {
    const Maker *m = s->m;
    const Node *unit = whole(m, s->sorting->by.unit), *row = index_of(m, s->sorting->row);
    const Node *taken = combine(m, s->counts, OP_MOD, unit);
    const Node *has_padding = combine(m, taken, OP_GT, whole(m, 0));
    const Node *is_padding = combine(m, has_padding, OP_AND, combine(m, row, OP_GE, taken));
    const Node *last = combine(m, s->firsts, OP_ADD, combine(m, s->counts, OP_FLOOR_DIV, unit));
    const Node *nowhere = whole(m, -1);
    scatter(s, table, nowhere, last, only_if(m, is_padding, row, -1));
}

static void list_sources(const Sorter *s, const Node *place) {
    const Maker *m = s->m;
    Sorting *sorting = s->sorting;
    const Node *unit = whole(m, sorting->by.unit);
    const Node *block = sorting->row ? combine(m, place, OP_FLOOR_DIV, unit) : place;
    EACH (dim, m->graph->dims) {
        if (!(sorting->by.rows & dim_bit(dim))) continue;
        const Tensor *table =
            add_table(s, format(s->arena, "source_%s", dim->name),
                      dim_bit(sorting->block) | (sorting->row ? dim_bit(sorting->row) : 0));
        const Node *row = combine(m, place, OP_MOD, unit);
        scatter(s, table, index_of(m, dim), block, row);
        if (sorting->row) mark_padding(s, table);
        sorting->sources[dim->index] = sorting->loose[dim->index] =
            graph_load(m->graph, m->origin, table);
    }
}

static void slide_sources(const Sorter *s, const Node *starts) {
    const Maker *m = s->m;
    Sorting *sorting = s->sorting;
    const int rows = first_dim(m->graph, sorting->by.rows)->index;
    const Node *block = index_of(m, sorting->block);
    if (!sorting->row) {
        sorting->sources[rows] = sorting->loose[rows] = block;
        return;
    }
    const Node *unit = whole(m, sorting->by.unit);
    const Node *skipped = combine(m, combine(m, block, OP_SUB, s->firsts), OP_MUL, unit);
    const Node *start = of_block(s, "block_starts", combine(m, starts, OP_ADD, skipped));
    const Node *row = combine(m, start, OP_ADD, index_of(m, sorting->row));
    const Node *stop = of_block(s, "block_stops", combine(m, starts, OP_ADD, s->counts));
    sorting->loose[rows] = row;
    sorting->sources[rows] = only_if(m, combine(m, row, OP_LT, stop), row, -1);
}

/* ---- The whole ---- */

static const Node *key_in_range(const Maker *m, Grouping by) {
    const Node *key = by.key;
    if (key->needs_tile || key->has_reduction)
        key = through_workspace(m->diags, m->graph, key, CUT_INDEX, 0);
    const Node *is_group = is_in_range(m->graph, key, by.group);
    if (key->kind == KIND_LONG) key = graph_cast(m->graph, key, EVT_I32);
    return where(m, is_group, key, size_of(m, by.group));
}

const Sorting *sort_rows(const Maker *m, Grouping by) {
    Arena *arena = m->diags->arena;
    if (m->graph->dims.count + MOST_ADDED_DIMS > MAX_DIMS || dim_count(by.rows) > EVT_MAX_RANK) {
        diag_error(m->diags, m->origin->span,
                   "rows can be sorted by group along at most %d dimensions, and that takes %d "
                   "more of a kernel's %d",
                   EVT_MAX_RANK, MOST_ADDED_DIMS, MAX_DIMS);
        return NULL;
    }
    const int first_cut = count_tensors(m->graph);
    Sorting *sorting = MAKE(m->graph->arena, Sorting, by);
    Sorter s = {m, sorting, arena, formula_elements(arena, m->graph, by.rows),
                .key = key_in_range(m, by)};
    s.groups = formula_plus(
        arena, formula_larger(arena, formula_size(arena, by.group), number(&s, 0)), number(&s, 1));
    s.all = add_dim(&s, "group", s.groups);
    const Node *ends = ends_of(by), *starts = ends ? count_by_ends(&s, ends) : NULL;
    if (!ends) count_by_tally(&s);
    add_blocks(&s);
    const Node *first = at(&s, s.firsts, s.all, s.key);
    const Node *place = combine(m, combine(m, first, OP_MUL, whole(m, by.unit)), OP_ADD, s.offset);
    sorting->places = keep(&s, "places", place);
    if (sorting->row) sorting->group_of_block = of_block(&s, "block_groups", index_of(m, s.all));
    if (starts)
        slide_sources(&s, starts);
    else
        list_sources(&s, place);
    add_members(&s);
    PUSH(arena, m->graph->sorted,
         MAKE(arena, SortedRows, m->origin->span, by.rows, by.group, sorting->block, sorting->row,
              sorting->member, ends != NULL, first_cut, count_tensors(m->graph)));
    return sorting;
}
