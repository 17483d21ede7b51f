/* Dimensions are matched by name, so `.T` changes nothing. Then `h - h.T` would be 0, which cannot
 * be what was meant. So each `.T` is a node for as long as it takes to find such meetings. */
#include "check/checker.h"

const Node *untransposed(const Node *value) {
    return is_operation(value, OP_TRANSPOSE) ? value->args[0] : value;
}

const Node *check_transpose(Checker *c, const Term *term) {
    const Node *value = check_term(c, term->args.items[0]);
    if (!value || value != untransposed(value)) return value ? untransposed(value) : NULL;
    return make_node(
        c, term->span,
        (Node){NODE_COMPUTE, OP_TRANSPOSE, .kind = value->kind, .arity = 1, .args = {value}});
}

void report_own_transpose(Checker *c, Span span) {
    Diag *diag = diag_error(c->diags, span, "a value meets its own '.T' here");
    diag_note(diag, NOWHERE,
              "dimensions are matched by name, so '.T' changes nothing, and each element would "
              "meet itself");
    diag_note(diag, NOWHERE,
              "declare the tensors a second time with other names for their dimensions, as in "
              "a: bf16[M, K] and b: bf16[N, K], and pass the same address for both");
}

/* Of 64 sources, those that a value is made of element by element: as they are, and transposed. */
typedef struct {
    uint64_t plain, transposed;
} Sources;

/* A matrix that is not made element by element from another. */
static bool is_source(const Node *node) {
    bool has_matrix = false;
    for (int i = 0; i < node->arity; i++) has_matrix |= dim_count(node->args[i]->dims) > 1;
    return dim_count(node->dims) > 1 &&
           (!has_matrix || node->type == NODE_PRODUCT || node->type == NODE_REDUCE);
}

/* The first node where a source from `first` on meets its transpose, or NULL. */
static const Node *find_meeting(const Graph *graph, int first, Sources *sources) {
    for (int id = first; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        Sources own = {is_source(node) && id < first + 64 ? (uint64_t)1 << (id - first) : 0};
        const bool inherits = node->type != NODE_PRODUCT && node->type != NODE_REDUCE;
        for (int i = 0; i < node->arity && inherits; i++) {
            if (node->args[i]->id < first) continue;
            own.plain |= sources[node->args[i]->id].plain;
            own.transposed |= sources[node->args[i]->id].transposed;
        }
        if (own.plain & own.transposed) return node;
        sources[id] = is_operation(node, OP_TRANSPOSE) ? (Sources){own.transposed, own.plain} : own;
    }
    return NULL;
}

static const Node *drop_transpose(Graph *graph, Node copy, const void *context) {
    (void)context;
    return is_operation(&copy, OP_TRANSPOSE) ? copy.args[0] : graph_node(graph, copy);
}

void settle_transposes(Checker *c) {
    int last = -1;
    EACH (node, c->graph->nodes)
        if (is_operation(node, OP_TRANSPOSE)) last = max_int(last, node->args[0]->id);
    Sources *sources = NEW(c->scratch, Sources, (size_t)c->graph->nodes.count);
    for (int first = 0; first <= last; first += 64) {
        const Node *meeting = find_meeting(c->graph, first, sources);
        if (!meeting) continue;
        report_own_transpose(c, meeting->span);
        return;
    }
    bool is_needed = false;
    const bool *live = find_live_nodes(c->graph);
    EACH (node, c->graph->nodes) is_needed |= live[node->id] && is_operation(node, OP_TRANSPOSE);
    if (is_needed) rebuild_graph(c->graph, drop_transpose, NULL);
}
