/* The graph as text, and as Graphviz DOT. */
#include "graph/graph.h"

#include <ctype.h>
#include <math.h>

static const char *constant_text(Arena *arena, const Node *node) {
    if (node->kind == KIND_BOOL) return node->value != 0 ? "true" : "false";
    if (isnan(node->value)) return "nan";
    if (is_integer(node->kind) || isinf(node->value)) return format(arena, "%.0Lf", node->value);
    return float_digits(arena, (float)node->value);
}

static const char *mnemonic(Arena *arena, Op op) {
    char *name = format(arena, "%s", op_info(op)->mnemonic);
    for (char *at = name; *at; at++) *at = (char)tolower((unsigned char)*at);
    return name;
}

/* NULL if it has no name. */
static const char *term_text(Arena *arena, const Node *term) {
    if (term->type == NODE_CONSTANT) return constant_text(arena, term);
    if (term->type == NODE_INDEX) return format(arena, "index(%s)", term->dim->name);
    if (term->type == NODE_SIZE) return term->dim->name;
    if (term->name) return term->name;
    if (term->type == NODE_WIDEN) return term_text(arena, term->args[0]);
    if (is_segment(term)) return "segment(...)";
    return term->tensor ? term->tensor->name : NULL;
}

/* One operator is spelled out, and no more. */
static const char *index_text(Arena *arena, const Node *index) {
    const char *name = term_text(arena, index);
    if (name) return name;
    if (index->type != NODE_COMPUTE || index->arity != 2 || !op_is_operator(index->op))
        return "...";
    const char *left = term_text(arena, index->args[0]), *right = term_text(arena, index->args[1]);
    return left && right ? format(arena, "%s %s %s", left, op_info(index->op)->name, right) : "...";
}

const char *view_text(Arena *arena, const Node *node) {
    Text picks = {.arena = arena};
    for (int i = 0; i < node->tensor->rank; i++) {
        const Dim *dim = node->tensor->dims[i];
        if (node->picks.dims & dim_bit(dim))
            append(&picks, "%s%s=%d", picks.length ? ", " : "[", dim->name, node->picks.at[i]);
        const Node *index = index_for(node, dim);
        if (index)
            append(&picks, "%s%s=%s", picks.length ? ", " : "[", dim->name,
                   index_text(arena, index));
    }
    return format(arena, "%s%s%s", node->tensor->name, text_string(&picks),
                  picks.length ? "]" : "");
}

const char *node_action(const Graph *graph, const Node *node) {
    Arena *arena = graph->arena;
    switch (node->type) {
    case NODE_CONSTANT: return format(arena, "constant %s", constant_text(arena, node));
    case NODE_SIZE: return format(arena, "size %s", node->dim->name);
    case NODE_INDEX: return format(arena, "index %s", node->dim->name);
    case NODE_LOAD: return format(arena, "load %s", view_text(arena, node));
    case NODE_GATHER: return format(arena, "gather along %s", node->dim->name);
    case NODE_TALLY: return "tally";
    case NODE_PRODUCT:
        return format(arena, "%smatmul over %s%s",
                      is_decoded_product(node)   ? "decoded "
                      : is_chained_product(node) ? "chained "
                                                 : "",
                      node->dim->name,
                      node->over ? format(arena, " and %s", dims_text(graph, node->over)) : "");
    case NODE_PARTIAL: return "partial sum";
    case NODE_INNER: return format(arena, "inner matmul over %s", node->dim->name);
    case NODE_RUNNING: return format(arena, "running %s", reduction_name(node->reduction));
    case NODE_CARRIED:
        return format(arena, "final %s",
                      reduction_name(node->args[0]->args[(int)node->value]->reduction));
    case NODE_COMPUTE: return mnemonic(arena, node->op);
    case NODE_WIDEN: return "widen";
    case NODE_UNIFORM: return "uniform";
    case NODE_CAST: return format(arena, "cast %s", dtype_name(node->dtype));
    case NODE_REDUCE:
        return format(arena, "%s over %s", reduction_name(node->reduction),
                      dims_text(graph, node->over));
    case NODE_STORE: return format(arena, "store %s", view_text(arena, node));
    }
    BUG("unknown node %d", node->type);
}

/* A tensor's dimensions keep the order that they were declared in. A scattered store has those of
 * its tensor, and a gathered value its own. */
const char *node_type_text(const Graph *graph, const Node *node) {
    Text names = {.arena = graph->arena};
    if (!node->tensor || (node->type == NODE_LOAD && node->picks.indexed))
        return format(graph->arena, "%s%s",
                      node->tensor ? dtype_name(node->tensor->dtype) : kind_name(node->kind),
                      node->dims ? dims_text(graph, node->dims) : "");
    for (int i = 0; i < node->tensor->rank; i++)
        if (!(node->picks.dims & dim_bit(node->tensor->dims[i])))
            append(&names, "%s%s", names.length ? ", " : "[", node->tensor->dims[i]->name);
    return format(graph->arena, "%s%s%s", dtype_name(node->tensor->dtype), text_string(&names),
                  names.length ? "]" : "");
}

const char *node_origin(Arena *arena, const Node *node) {
    const char *call = node->call ? format(arena, "%s(...)", node->call) : "";
    return node->name ? format(arena, "%s%s%s", node->name, node->call ? " = " : "", call) : call;
}

void dump_graph(Text *out, const Graph *graph) {
    Arena *arena = out->arena;
    append(out, "graph %s\n", graph->name);
    EACH (node, graph->nodes) {
        Text line = {.arena = arena};
        append(&line, "%%%d = %s", node->id, node_action(graph, node));
        for (int i = 0; i < node->arity; i++)
            append(&line, "%s%%%d", i ? ", " : " of ", node->args[i]->id);
        const char *source = node_origin(arena, node);
        append(out, "  %-34s %-*s%s\n", text_string(&line), *source ? 14 : 0,
               node_type_text(graph, node), *source ? format(arena, " # %s", source) : "");
    }
}

/* Operands stay in order, from left to right. */
void dump_dot(Text *out, const Graph *graph) {
    append(out, "digraph \"%s\" {\n  ordering=in;\n", graph->name);
    EACH (node, graph->nodes) {
        const char *source = node_origin(out->arena, node);
        append(out, "  n%d [label=\"%s\\n%s%s%s\", shape=%s%s];\n", node->id,
               node_action(graph, node), node_type_text(graph, node), *source ? "\\n" : "", source,
               node->tensor ? "box" : "ellipse", node->type == NODE_PRODUCT ? ", style=bold" : "");
        for (int i = 0; i < node->arity; i++)
            append(out, "  n%d -> n%d;\n", node->args[i]->id, node->id);
    }
    append(out, "}\n");
}
