/* The graph, as a tree under each output. */
#include "explain/explainer.h"
#include "graph/graph.h"

/* A branch that lies deeper than this is set out afterwards, on its own. */
enum { DEEPEST = 8, MOST_ROWS = 300 };

typedef struct {
    const Explainer *e;
    const Place *places;
    const int *users;
    bool *shown;
    Nodes roots; /* the stores, and then those branches */
    int rows;
} Tree;

static void add_node_row(Tree *t, const Node *node, const char *label, const char *remark) {
    if (t->rows++ < MOST_ROWS)
        ROW(t->e->doc, label, node_type_text(t->e->strategy->graph, node), remark);
}

/* A node that is met twice is known by its number in --dump=graph. */
static const char *label_of(const Tree *t, const Node *node, const char *twig, bool numbered) {
    Arena *arena = t->e->arena;
    const char *origin = node_origin(arena, node);
    return format(arena, "%s%s%s%s", twig, numbered ? format(arena, "%%%d ", node->id) : "",
                  node_action(t->e->strategy->graph, node),
                  *origin ? format(arena, "  # %s", origin) : "");
}

static void show_node(Tree *t, const Node *node, const char *twig, const char *trunk, int depth) {
    Arena *arena = t->e->arena;
    if (node->arity && (t->shown[node->id] || depth == DEEPEST)) {
        add_node_row(t, node, format(arena, "%s%%%d", twig, node->id),
                     t->shown[node->id] ? "see above" : "see below");
        if (!t->shown[node->id] && !contains_node(t->roots, node)) PUSH(arena, t->roots, node);
        return;
    }
    t->shown[node->id] = true;
    const bool numbered = node->arity && (t->users[node->id] > 1 || (!depth && !node->tensor));
    add_node_row(t, node, label_of(t, node, twig, numbered), t->places[node->id].text);
    for (int i = 0; i < node->arity; i++) {
        const bool is_last = i == node->arity - 1;
        show_node(t, node->args[i], format(arena, "%s+ ", trunk),
                  format(arena, "%s%s", trunk, is_last ? "  " : "| "), depth + 1);
    }
}

/* Where the passes have made something that the source does not show. */
static void explain_rewriting(const Explainer *e) {
    const Dim *split = NULL;
    bool scaled = false;
    EACH (node, e->strategy->graph->nodes) {
        if (node->split) split = node->split;
        scaled |= is_scaled_product(node);
    }
    if (scaled)
        go_on(e->doc, "A sum of scaled products has become one product, with the scale as its "
                      "third operand.");
    if (split)
        go_on(e->doc, "`split_k` has cut the sum into parts, which `%s` counts.", split->name);
    EACH (dim, e->strategy->graph->dims)
        if (dim->implied && dim != split)
            go_on(e->doc, "`%s` is a name of size 1, which makes a matrix of a vector.", dim->name);
}

void explain_tree(const Explainer *e) {
    const Graph *graph = e->strategy->graph;
    Tree t = {e, find_places(e), count_users(graph->arena, graph),
              NEW(e->arena, bool, (size_t)graph->nodes.count)};
    heading(e->doc, "The visitor tree");
    say(e->doc, "Each node takes the values of those under it; functions are written out. The main "
                "loop leaves a tile's sums in registers. The epilogue then visits the rest of the "
                "tree for one element after another, so the values in between never reach memory. "
                "That is the fusion.");
    explain_rewriting(e);
    TABLE(e->doc, {"node", STYLE_CODE}, {"value", STYLE_CODE}, {"where it runs"});
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE) PUSH(e->arena, t.roots, node);
    for (int i = 0; i < t.roots.count; i++)
        if (!t.shown[t.roots.items[i]->id]) show_node(&t, t.roots.items[i], "", "", 0);
    if (t.rows > MOST_ROWS)
        say(e->doc, "%s more are left out; `--dump=graph` lists every node.",
            count_text(e->arena, t.rows - MOST_ROWS));
}
