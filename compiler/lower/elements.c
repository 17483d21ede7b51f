/* The graph's arithmetic on one element. */
#include "lower/elements.h"
#include "graph/uniform.h"

/* ---- Operations ---- */

/* A primitive where one is named, and otherwise the C operator. */
typedef struct {
    const char *noun; /* for a result that has no name in the source */
    Operator infix;
    PrimitiveId on_floats, on_i32, on_i64, fast;
} Spelling;

#define ON_INTS(name) .on_i32 = P_##name##_i32, .on_i64 = P_##name##_i64

static const Spelling spellings[OP_COUNT] = {
#define OP(id, name, arity, typing, exact, gradients, real, whole, ...) {__VA_ARGS__},
#include "graph/ops.def"
};

Operator operator_for(Op op) {
    return spellings[op].infix;
}

Val compute(const Lowering *l, Op op, Kind kind, const Val *args, int count) {
    const Spelling *spelling = &spellings[op];
    PrimitiveId id = l->graph->fast_math && spelling->fast ? spelling->fast : spelling->on_floats;
    if (kind != KIND_FLOAT) id = kind == KIND_LONG ? spelling->on_i64 : spelling->on_i32;
    if (id) return apply_id(l->b, id, args, count);
    if (spelling->on_floats) return args[0]; /* an integer is whole already */
    /* Folding a known condition would leave the other value fetched but unused, and a warning. */
    if (op == OP_WHERE)
        return choose(l->b, args[0].expr ? args[0] : let_typed(l->b, T_BOOL, "known", args[0]),
                      args[1], args[2]);
    return count == 1 ? unary(spelling->infix, args[0]) : binary(spelling->infix, args[0], args[1]);
}

/* ---- Nodes ---- */

enum { MAX_INLINE_DEPTH = 4 };

typedef struct {
    Element *element;
    Nodes roots;
    const int *uses;
    int *depths; /* of the expression that stands for each node */
    Val *values;
    int quoted; /* where the latest statement that has been quoted begins */
} Evaluation;

static Val last_coordinate(const Element *element, const Node *index, Val place) {
    if (index->type != NODE_INDEX || !element->word_bits) return place;
    const KnownBits known = element->word_bits[index->dim->index];
    if (is_known(known.mask, 0)) return place;
    return apply(element->l->b, P_with_known_bits, place, known.mask, known.bits);
}

static Val draw(const Element *element, const Node *node, const Val *args) {
    Builder *b = element->l->b;
    const int last = node->arity - 1;
    Val key = cast(b, T_U64, args[0]), counter[COUNTER_WORDS] = {0};
    for (int i = 1; i <= last; i++) {
        if (last - i < COUNTER_WORDS)
            counter[last - i] = args[i];
        else
            key = apply(b, P_philox_key, key, args[i]);
    }
    if (last) counter[0] = last_coordinate(element, node->args[last], counter[0]);
    return apply(b, P_uniform_f32, key, counter[0], counter[1], counter[2], counter[3]);
}

static Val node_value(const Element *element, const Node *node, const Val *args) {
    const Lowering *l = element->l;
    Builder *b = l->b;
    if (node->type == NODE_UNIFORM) return draw(element, node, args);
    if (node->has_partial && node->op == OP_MUL && is_known(args[0], 1)) return args[1];
    if (node->type == NODE_COMPUTE)
        return compute(l, node->op, node->args[node->arity - 1]->kind, args, node->arity);
    if (node->type == NODE_WIDEN) return cast(b, kind_type(node->kind), args[0]);
    if (node->dtype == EVT_BF16) return apply(b, P_round_bf16, args[0]);
    return decode(b, node->dtype, node->kind, encode(b, node->dtype, node->args[0]->kind, args[0]));
}

/* Where there are several, each is called after the operands of its first term. */
static const char *accumulator_name(const Lowering *l, const Accumulator *accumulator) {
    Arena *arena = l->b->arena;
    const Node *product = accumulator->terms.items[0];
    if (l->plan->gemm->accumulators.count == 1) return "product";
    return format(arena, "%s_times_%s", view_name(arena, product->args[0]),
                  view_name(arena, product->args[1]));
}

const char *value_name(const Lowering *l, const Node *node) {
    const Accumulator *accumulator = l->placement->nodes[node->id].accumulator;
    if (node->tensor || node->type == NODE_REDUCE) return view_name(l->b->arena, node);
    if (node->name || node->call) return node->name ? node->name : node->call;
    if (node->type == NODE_INDEX) return format(l->b->arena, "index_%s", node->dim->name);
    if (accumulator) return accumulator_name(l, accumulator);
    if (node->type == NODE_INNER) return "score";
    if (node->type == NODE_RUNNING) return reduction_name(node->reduction);
    if (node->type != NODE_COMPUTE) return node->type == NODE_UNIFORM ? "drawn" : "converted";
    return node->op == OP_MUL && node->args[0] == node->args[1] ? "squared"
                                                                : spellings[node->op].noun;
}

static Val name_value(const Lowering *l, const Node *node, Val value) {
    const char *type = kind_type(node->kind), *name = value_name(l, node);
    return node->name || node->tensor ? let_source(l->b, type, name, "value", value)
                                      : let_typed(l->b, type, name, value);
}

/* A pick copies earlier statements' nodes, and those are not quoted again. */
static void quote_statement(Evaluation *e, const Node *node) {
    const Lowering *l = e->element->l;
    if (node->statement.begin <= e->quoted) return;
    comment(l->b, "%s", source_quote(l->b->arena, l->source, node->statement));
    e->quoted = node->statement.begin;
}

static bool is_only_stored(const Evaluation *e, const Node *node) {
    EACH (root, e->roots)
        if (root->type == NODE_STORE && root->args[0] == node) return e->uses[node->id] == 1;
    return false;
}

/* A value gets a line of its own if the source named it, if it is used again, or if it has grown
 * too deep to read. */
static Val place_value(Evaluation *e, const Node *node, Val value) {
    int *depth = &e->depths[node->id];
    for (int i = 0; i < node->arity; i++)
        *depth = max_int(*depth, e->depths[node->args[i]->id] + 1);
    /* Compilers see through a cast, and would warn that `(int)flag < 0` is never true. */
    const bool hides_range = node->type != NODE_COMPUTE && is_integer(node->kind);
    if (is_only_stored(e, node) ||
        (e->uses[node->id] == 1 && !node->name && !hides_range && *depth < MAX_INLINE_DEPTH))
        return value;
    *depth = 0;
    quote_statement(e, node);
    return name_value(e->element->l, node, value);
}

/* Equal constants are one node, whose place says something only if it is in a `const` or `fn`. */
static Val float_constant(Builder *b, const Node *node) {
    const Val value = real(b, (float)node->value);
    return span_contains(node->statement, node->span) ? value : cited(value, node->span);
}

static Val leaf_value(Element *element, const Node *node) {
    Lowering *l = element->l;
    if (node->type == NODE_CONSTANT)
        return node->kind == KIND_FLOAT ? float_constant(l->b, node) : VAL((int64_t)node->value);
    if (node->type == NODE_SIZE) return param(l, (KernelParam){PARAM_SIZE, .dim = node->dim});
    const Val value = node->type == NODE_INDEX
                          ? cast(l->b, T_INT, element->point.at[node->dim->index])
                          : element->leaf(element, node);
    if (node->type == NODE_PARTIAL || (value.expr && value.expr->kind == EXPR_SYMBOL)) return value;
    return name_value(l, node, value);
}

static void evaluate_node(Evaluation *e, const Node *node, bool is_root) {
    Val args[MAX_ARGS] = {0};
    for (int i = 0; i < (is_root ? 1 : node->arity); i++) args[i] = e->values[node->args[i]->id];
    if (is_root) {
        quote_statement(e, node);
        e->element->root(e->element, node, args[0]);
    } else {
        e->values[node->id] =
            place_value(e, node, cited(node_value(e->element, node, args), node->span));
    }
}

static bool is_given(const Element *element, const Node *node) {
    return is_leaf(element->l->placement, node) || (element->given && element->given[node->id]);
}

/* Returns the values, by Node.id. Without a way to take roots, it only computes their operands. */
static const Val *evaluate(Element *element, Nodes roots) {
    const Lowering *l = element->l;
    Evaluation e = {element,
                    roots,
                    count_uses_above(l->placement, roots, element->given),
                    NEW(l->b->arena, int, (size_t)l->graph->nodes.count),
                    per_node(l),
                    .quoted = element->root ? -1 : INT32_MAX};
    EACH (node, l->graph->nodes)
        if (e.uses[node->id] && is_given(element, node))
            FOR_NODE (l->b, node) e.values[node->id] = leaf_value(element, node);
    EACH (node, l->graph->nodes) {
        const bool is_root = element->root && contains_node(roots, node);
        if (!is_root && (!e.uses[node->id] || is_given(element, node))) continue;
        FOR_NODE (l->b, node) evaluate_node(&e, node, is_root);
    }
    return e.values;
}

void compute_element(Element *element, Nodes roots) {
    evaluate(element, roots);
}

const Val *compute_element_and(Element *element, Nodes roots, Nodes nodes) {
    Arena *arena = element->l->b->arena;
    Nodes users = {0};
    EACH (root, roots) PUSH(arena, users, root);
    EACH (node, nodes)
        PUSH(arena, users, MAKE(arena, Node, NODE_STORE, .arity = 1, .args = {node}));
    return evaluate(element, users);
}

const Val *compute_nodes(Element *element, Nodes nodes) {
    return compute_element_and(element, (Nodes){0}, nodes);
}

Nodes find_invariants(const Lowering *l, Nodes roots, DimSet varying, bool *given) {
    bool *is_invariant = NEW(l->b->arena, bool, (size_t)l->graph->nodes.count);
    const bool *varies = find_varying(l->b->arena, l->placement, varying);
    EACH (node, l->graph->nodes) {
        is_invariant[node->id] =
            !is_leaf(l->placement, node) && !given[node->id] && !varies[node->id];
        given[node->id] |= is_invariant[node->id];
    }
    const int *uses = count_uses_above(l->placement, roots, given);
    Nodes outermost = {0};
    EACH (node, l->graph->nodes)
        if (uses[node->id] && is_invariant[node->id]) PUSH(l->b->arena, outermost, node);
    return outermost;
}

const Val *compute_scaled(Element *element, const Node *product) {
    return evaluate(element, just_node(element->l->b->arena, product));
}
