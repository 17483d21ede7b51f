/* Checks the forms that take or make an index: picks, scattered stores, groups, `argtop` and
 * `uniform`. */
#include "check/idioms/idioms.h"

#include <ctype.h>
#include <inttypes.h>

static const Dim *check_label(Checker *c, const Term *arg) {
    return check_dim(c, &(Term){TERM_NAME, arg->label.span, .word = arg->label});
}

/* A place that is known to lie outside is surely a slip, as x[S=-1] for the last is. */
static bool may_lie_inside(Checker *c, const Term *arg, const Node *index, const Dim *dim) {
    const bool is_size = index->type == NODE_SIZE;
    if (is_size && index->dim->fixed == SIZE_AT_RUN_TIME) {
        Diag *diag = diag_error(c->diags, arg->span, "%s is a size, not a place along %s",
                                index->dim->name, dim->name);
        diag_guess(diag, format(c->arena, "index(%s)", index->dim->name));
        return false;
    }
    if (!is_size && index->type != NODE_CONSTANT) return true;
    const Number place = is_size ? index->dim->fixed : index->value;
    if (place < 0) {
        Diag *diag = diag_error(c->diags, arg->span, "index %.0Lf is outside %s", place, dim->name);
        diag_note(diag, NOWHERE, "to count from the end, write %s=%s - %.0Lf", dim->name, dim->name,
                  -place);
    } else if (dim->fixed != SIZE_AT_RUN_TIME && place >= dim->fixed) {
        diag_error(c->diags, arg->span, "index %.0Lf is outside %s, whose size is %" PRId64, place,
                   dim->name, dim->fixed);
    } else {
        return true;
    }
    return false;
}

static const Node *check_integers(Checker *c, const Term *arg) {
    const Node *value = check_term(c, arg);
    if (!value || is_integer(value->kind)) return value;
    Diag *diag = diag_error(c->diags, arg->span, "expected an integer, but this is a %s",
                            value->kind == KIND_FLOAT ? "float" : "bool");
    if (arg->type == TERM_OPERATOR && is_spelled(arg, "/"))
        diag_note(diag, NOWHERE, "'/' always gives a float: a // b rounds down to an integer");
    return NULL;
}

static const Node *check_index(Checker *c, const Term *arg, const Dim *dim) {
    const Node *index = check_integers(c, arg);
    if (!index || !dim || !may_lie_inside(c, arg, index, dim)) return NULL;
    if (index->type == NODE_SIZE) return make_constant(c, arg->span, KIND_INT, index->dim->fixed);
    return index;
}

static const Node *within_nesting(Checker *c, Span span, const Node *node) {
    if (!node || node->nesting <= MAX_NESTED_INDICES) return node;
    return REFUSE(c, span,
                  "a value may come through at most %d picks by an index, one after another",
                  MAX_NESTED_INDICES);
}

/* ---- Picks ---- */

static const Node *pick_at(Checker *c, const Node *value, const Dim *dim, int place) {
    c->graph->picked |= dim_bit(dim);
    const size_t remembered = c->graph->interned.count;
    const Node *picked = graph_pick(c->graph, value, dim, place);
    return spend_steps(c, (int)(c->graph->interned.count - remembered)) ? picked : NULL;
}

static const Node *check_one_pick(Checker *c, const Term *term, const Node *value,
                                  const Term *arg) {
    const Dim *dim = check_label(c, arg);
    const Node *index = check_index(c, arg, dim);
    if (!index || !value || !has_dim(c, arg->label.span, value, dim, "pick along") ||
        c->graph->nodes.count > MAX_NODES)
        return NULL;
    const int first_new = c->graph->nodes.count;
    const bool is_known = index->type == NODE_CONSTANT && dim->fixed != SIZE_AT_RUN_TIME;
    const Node *picked = is_known ? pick_at(c, value, dim, (int)index->value)
                                  : graph_gather(c->graph, untransposed(value), dim, index);
    if (picked && picked->id >= first_new) {
        Node *copy = c->graph->nodes.items[picked->id];
        copy->name = NULL; /* it is free for the name that the source gives it next */
        if (!is_known) {
            copy->span = term->span;
            copy->statement = c->statement;
        }
    }
    return within_node_limit(c) ? within_nesting(c, term->span, picked) : NULL;
}

const Node *check_pick(Checker *c, const Term *term) {
    for (int i = 1; i < term->args.count; i++)
        if (!term->args.items[i]->label.text) return report_subscripts(c, term);
    const Node *value = check_term(c, term->args.items[0]);
    for (int i = 1; i < term->args.count; i++)
        value = check_one_pick(c, term, value, term->args.items[i]);
    return value;
}

DimSet brought_in(Checker *c, const Node *value) {
    if (!value->nesting) return 0;
    Arena scratch = {0};
    DimSet *plain = NEW(&scratch, DimSet, (size_t)value->id + 1);
    for (int id = 0; id <= value->id; id++) {
        const Node *node = c->graph->nodes.items[id];
        if (!node->nesting || node->type == NODE_LOAD) {
            plain[id] = node->tensor ? plain_dims(node) : node->dims;
            continue;
        }
        for (int i = 0; i < (node->type == NODE_GATHER ? 1 : node->arity); i++)
            plain[id] |= plain[node->args[i]->id];
        plain[id] &= node->dims & ~(node->type == NODE_GATHER ? dim_bit(node->dim) : 0);
    }
    const DimSet brought = value->dims & ~plain[value->id];
    arena_free(&scratch);
    return brought;
}

/* ---- Scattered stores ---- */

static bool add_scattered_dim(Checker *c, Node *store, const Term *arg) {
    const Tensor *output = store->tensor;
    const Dim *dim = check_label(c, arg);
    const Node *index = check_index(c, arg, dim);
    if (!index) return false;
    if (dim == paired_dim(store))
        diag_error(c->diags, arg->label.span,
                   "cannot scatter along %s: '%s' has two elements to a byte along it", dim->name,
                   output->name);
    else if (paired_dim(store) && (index->dims & dim_bit(paired_dim(store))))
        diag_error(c->diags, arg->span,
                   "this index cannot vary along %s: '%s' has two elements to a byte along it",
                   paired_dim(store)->name, output->name);
    else if (plain_dims(store) & dim_bit(dim))
        *store = with_index(*store, dim, index);
    else if (store->picks.indexed & dim_bit(dim))
        diag_error(c->diags, arg->label.span, "%s is given twice", dim->name);
    else
        diag_error(c->diags, arg->label.span, "cannot scatter along %s: '%s' has the dimensions %s",
                   dim->name, output->name, dims_text(c->graph, tensor_dims(output)));
    return index_for(store, dim) == index;
}

/* The value may lack what only the indices have, and is then written to each of their places. */
void check_scatter(Checker *c, const Statement *statement, Tensor *output, const Node *value) {
    const Kind kind = dtype_kind(output->dtype);
    Node store = {NODE_STORE, .tensor = output, .kind = kind, .arity = 1,
                  .args = {make_widened(c, value, kind)}};
    output->scattered = true;
    EACH (arg, statement->terms)
        if (!add_scattered_dim(c, &store, arg)) return;
    if (!value) return;
    const DimSet dims = plain_dims(&store) | index_dims(&store);
    if ((value->dims | index_dims(&store)) == dims) {
        within_nesting(c, statement->span, make_node(c, statement->span, store));
        return;
    }
    Diag *diag =
        diag_error(c->diags, statement->name.span,
                   "these elements of '%s' have the dimensions %s, but their value has %s",
                   output->name, dims_text(c->graph, dims), dims_text(c->graph, value->dims));
    if (value->dims & ~dims)
        diag_note(diag, NOWHERE,
                  "several values along %s would go to one element: reduce over that, or give the "
                  "index that dimension too",
                  dims_text(c->graph, value->dims & ~dims));
}

/* ---- Groups ---- */

/* PyTorch's options, such as `dim=1`, name no dimension. */
bool is_grouped(Checker *c, const Term *call) {
    for (int i = 0; i < call->args.count - 1; i++)
        if (call->args.items[i]->label.text) return false;
    const char *label = call->args.count ? LAST(call->args)->label.text : NULL;
    const Binding *binding = label ? look_up(c, label) : NULL;
    if (!binding || !binding->value) return label && isupper((unsigned char)label[0]);
    return binding->meaning == MEANS_VALUE && binding->value->type == NODE_SIZE;
}

const Node *report_bad_grouping(Checker *c, const Term *call) {
    const Word label = LAST(call->args)->label;
    if (is_spelled(call, "sum") || is_spelled(call, "dot"))
        return REFUSE(c, label.span,
                      "the dimensions to sum over come before the groups, as in %s(%s, M, %s=g)",
                      call->word.text, is_spelled(call, "sum") ? "v" : "a, b", label.text);
    Diag *diag = diag_error(c->diags, label.span, "only 'sum' and 'dot' take groups, not '%s'",
                            call->word.text);
    if (is_spelled(call, "mean"))
        diag_note(diag, NOWHERE, "divide sum(v, M, %s=g) by the groups' sizes, sum(1, M, %s=g)",
                  label.text, label.text);
    else
        diag_note(diag, NOWHERE,
                  "mask the other groups' terms, as in max(where(g == index(%s), v, -inf), M)",
                  label.text);
    return NULL;
}

static const Node *make_index(Checker *c, Span span, const Dim *dim) {
    return make_node(c, span, (Node){NODE_INDEX, .dim = dim, .kind = KIND_INT});
}

const Node *check_membership(Checker *c, const Term *arg, DimSet terms) {
    const Dim *dim = check_label(c, arg);
    const Node *group = check_integers(c, arg);
    if (!dim || !group) return NULL;
    if ((terms | group->dims) & dim_bit(dim))
        return REFUSE(c, arg->label.span, "cannot group along %s, which %s already has", dim->name,
                      terms & dim_bit(dim) ? "a term" : "this index");
    return make_compute(c, arg, OP_EQ, (const Node *[]){group, make_index(c, arg->span, dim)});
}

/* The first end that lies beyond a row is the same, whether or not the ends rise. */
const Node *check_segment(Checker *c, const Term *call) {
    if (!check_arity(c, call, 2)) return NULL;
    const Node *ends = check_integers(c, call->args.items[0]);
    const Dim *rows = check_dim(c, call->args.items[1]);
    if (!ends || !rows) return NULL;
    if (dim_count(ends->dims) != 1 || ends->dims == dim_bit(rows))
        return REFUSE(c, call->args.items[0]->span,
                      "the ends of the groups need one dimension, other than %s, but these have %s",
                      rows->name, dims_text(c->graph, ends->dims));
    const Node *is_beyond =
        make_compute(c, call, OP_GT, (const Node *[]){ends, make_index(c, call->span, rows)});
    return make_node(c, call->span,
                     (Node){NODE_REDUCE, .reduction = REDUCE_FIRST, .over = ends->dims, .arity = 1,
                            .args = {is_beyond}, .kind = KIND_INT});
}

/* ---- argtop ---- */

static const Dim *check_ranks(Checker *c, const Term *arg) {
    const Binding *binding = arg->type == TERM_NAME ? look_up(c, arg->word.text) : NULL;
    if (binding && binding->scope == c->file && binding->item->type == ITEM_CONST &&
        c->scope == c->kernel)
        return declare_fixed_dim(c, arg->word);
    const Node *size = check_term(c, arg);
    if (!size || size->type == NODE_SIZE) return size ? size->dim : NULL;
    Diag *diag = diag_error(c->diags, arg->span, "expected the name of a dimension");
    diag_note(
        diag, NOWHERE,
        "the results lie along a dimension of fixed size: declare it in a tensor, as A=8, or as "
        "const A = 8, which argtop takes only outside a fn");
    return NULL;
}

const Node *check_argtop(Checker *c, const Term *call) {
    if (!check_arity(c, call, 3)) return NULL;
    const Term *const along = call->args.items[1], *const ranked = call->args.items[2];
    const Node *value = make_widened(c, check_term(c, call->args.items[0]), KIND_INT);
    const Dim *dim = check_dim(c, along), *ranks = check_ranks(c, ranked);
    if (!value || !dim || !ranks || !has_dim(c, along->span, value, dim, "reduce over") ||
        !is_fixed(c, ranked->span, ranks, "rank along"))
        return NULL;
    if (value->dims & dim_bit(ranks))
        return REFUSE(c, ranked->span, "cannot rank along %s, which this value already has",
                      ranks->name);
    if (ranks->fixed < 1 || ranks->fixed > MAX_TOP)
        return REFUSE(c, ranked->span, "'argtop' finds from 1 to %d indices, but %s is %" PRId64,
                      MAX_TOP, ranks->name, ranks->fixed);
    return make_node(c, call->span,
                     (Node){NODE_REDUCE, .reduction = REDUCE_TOP, .over = dim_bit(dim),
                            .split = ranks, .arity = 1, .args = {value}, .kind = KIND_INT});
}

/* ---- uniform ---- */

/* NumPy's takes two bounds, and PyTorch's `rand` only sizes. */
static const Node *explain_uniform(Diag *diag) {
    diag_note(diag, NOWHERE,
              "uniform(seed, M, N) has a number in [0, 1) for each index of M and N, which the "
              "integer 'seed' decides");
    return NULL;
}

static const Node *check_seed(Checker *c, const Term *arg) {
    const Node *seed = check_term(c, arg);
    if (!seed || (is_integer(seed->kind) && seed->type != NODE_SIZE)) return seed;
    return explain_uniform(diag_error(c->diags, arg->span, "expected a seed, but this is a %s",
                                      seed->type == NODE_SIZE    ? "dimension"
                                      : seed->kind == KIND_FLOAT ? "float"
                                                                 : "bool"));
}

static const Node *check_coordinate(Checker *c, const Term *arg, DimSet *earlier) {
    const Node *size = check_term(c, arg);
    if (!size) return NULL;
    if (size->type != NODE_SIZE)
        return explain_uniform(diag_error(c->diags, arg->span, "expected the name of a dimension"));
    if (*earlier & dim_bit(size->dim))
        return REFUSE(c, arg->span, "%s is given twice", size->dim->name);
    *earlier |= dim_bit(size->dim);
    return make_index(c, arg->span, size->dim);
}

const Node *check_uniform(Checker *c, const Term *call) {
    const int count = call->args.count;
    if (!count) return explain_uniform(diag_error(c->diags, call->span, "'uniform' takes a seed"));
    if (count > MAX_ARGS)
        return REFUSE(c, call->args.items[MAX_ARGS]->span, "'uniform' takes at most %d dimensions",
                      MAX_ARGS - 1);
    if (!check_arity(c, call, count)) return NULL;
    Node draw = {NODE_UNIFORM, .kind = KIND_FLOAT, .arity = count,
                 .args = {check_seed(c, call->args.items[0])}};
    DimSet dims = 0;
    for (int i = 1; i < count && draw.args[i - 1]; i++)
        draw.args[i] = check_coordinate(c, call->args.items[i], &dims);
    return make_node(c, call->span, draw);
}
