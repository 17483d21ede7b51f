/* What is computed: each product as an einsum, and the graph as a tree under each output. */
#include "explain/explainer.h"
#include "passes/sorting.h"
#include <ctype.h>
#include <math.h>

/* ---- Products ---- */

Nodes without_picks(Arena *arena, Nodes nodes) {
    Nodes kept = {0};
    EACH (node, nodes) {
        bool is_pick = false;
        EACH (other, nodes) is_pick |= is_pick_of(node, other);
        if (!is_pick) PUSH(arena, kept, node);
    }
    return kept;
}

static Nodes written_products(const Explainer *e) {
    Nodes products = {0};
    EACH (node, e->written->nodes)
        if (node->type == NODE_PRODUCT) PUSH(e->arena, products, node);
    return without_picks(e->arena, products);
}

/* The parts of a split sum are one product between them. */
double product_flop(const Explainer *e, const Node *product, DimSet dims) {
    dims = is_grouped_product(product) ? multiplied_dims(product)
                                       : dims | dim_bit(product->dim) | product->over;
    return 2 * count_wanted(e->variant->graph, dims, e->sizes->along);
}

/* By Dim.index: a dimension's initial or, if another has that, any letter that is free. */
static const char *einsum_letters(Arena *arena, const Graph *graph, DimSet dims) {
    char *letters = NEW(arena, char, MAX_DIMS);
    EACH (dim, graph->dims) {
        const char initial = (char)tolower((unsigned char)dim->name[0]);
        char letter = islower((unsigned char)initial) ? initial : 'a';
        while (memchr(letters, letter, MAX_DIMS)) letter = letter == 'z' ? 'a' : (char)(letter + 1);
        if (dims & dim_bit(dim)) letters[dim->index] = letter;
    }
    return letters;
}

static void append_letters(Text *text, const Graph *graph, DimSet dims, const char *letters) {
    EACH (dim, graph->dims)
        if (dims & dim_bit(dim)) append(text, "%c", letters[dim->index]);
}

/* As in NumPy, an index's dimensions take the place of the one that it picks along. */
static void append_subscripts(Text *text, const Graph *graph, const Node *load,
                              const char *letters) {
    DimSet brought = index_dims(load) & ~plain_dims(load);
    for (int i = 0; i < load->tensor->rank; i++) {
        const Dim *dim = load->tensor->dims[i];
        const Node *index = index_for(load, dim);
        append_letters(text, graph, index ? index->dims & brought : plain_dims(load) & dim_bit(dim),
                       letters);
        if (index) brought &= ~index->dims;
    }
}

static const char *einsum(const Explainer *e, const Node *product) {
    const Node *left = product->args[0], *right = product->args[1];
    const Node *is_member = is_grouped_product(product) ? product->args[2] : NULL;
    const char *letters =
        einsum_letters(e->arena, e->written, multiplied_dims(product) | product->dims);
    Text text = {.arena = e->arena};
    append(&text, "einsum(\"");
    append_subscripts(&text, e->written, left, letters);
    append(&text, ",");
    append_subscripts(&text, e->written, right, letters);
    if (is_member) {
        append(&text, ",");
        append_letters(&text, e->written, is_member->dims & multiplied_dims(product), letters);
        append_letters(&text, e->written, is_member->dims & ~multiplied_dims(product), letters);
    }
    append(&text, "->");
    append_letters(&text, e->written, product->dims, letters);
    append(&text, "\", %s, %s%s)", view_text(e->arena, left), view_text(e->arena, right),
           is_member ? ", in_group" : "");
    return text_string(&text);
}

static void explain_product(const Explainer *e, const Node *product) {
    const Graph *graph = e->written;
    const Node *left = product->args[0], *right = product->args[1];
    const Grouping by = grouping_of_product(graph, product);
    const DimSet batch = left->dims & right->dims & product->dims & ~(by.key ? by.rows : 0);
    show_code(e->doc, format(e->arena, "%s  is  %s", quote(e, product->span), einsum(e, product)));
    say(e->doc, "It multiplies %s by %s, sums over %s in %s, and keeps %s.",
        dtype_name(left->tensor->dtype), dtype_name(right->tensor->dtype),
        names_text(graph, dim_bit(product->dim) | product->over), kind_name(product->kind),
        product->dims ? names_text(graph, product->dims) : "no dimension");
    for (int side = 0; side < 2; side++) {
        const Node *operand = product->args[side];
        const Node *store = reads_cut(operand) ? store_for(graph, operand) : NULL;
        const Node *narrow = store ? widened_input(graph, store) : NULL;
        if (narrow)
            go_on(e->doc, "`%s` is made from `%s`, which is %s.", operand->tensor->name,
                  narrow->tensor->name, dtype_name(narrow->tensor->dtype));
    }
    if (is_grouped_product(product))
        go_on(e->doc,
              "`in_group` is 1 where `%s` equals the index along %s, and 0 elsewhere. So a term "
              "counts in one group at most.",
              quote(e, product->args[2]->span),
              names_text(graph, product->dims & ~multiplied_dims(product)));
    else if (by.key)
        go_on(e->doc,
              "Each %s picks its own weights along %s. Rows that pick the same are multiplied "
              "together: a grouped GEMM.",
              names_text(graph, by.rows), by.group->name);
    if (batch)
        go_on(e->doc,
              "Both operands have %s, so there is a separate matmul for each place there: a "
              "batched GEMM.",
              names_text(graph, batch));
    if (e->sizes)
        go_on(e->doc, "With a multiplication and an addition for each term, that is 2 x %s = %s.",
              sizes_text(graph, multiplied_dims(product), e->sizes),
              with_prefix(e->arena, product_flop(e, product, product->dims), "FLOP"));
}

static void explain_repeats(const Explainer *e, const Node *product) {
    const Graph *graph = e->variant->graph;
    Starts starts = {0};
    DimSet further = 0;
    double flop = 0;
    EACH (start, e->starts) {
        if (!start->plan || !contains_node(start->plan->gemm->products, product)) continue;
        PUSH(e->arena, starts, start);
        further |= start->plan->gemm->dims & ~product->dims & ~implied_dims(graph);
        if (e->sizes) flop += product_flop(e, product, start->plan->gemm->dims);
    }
    const bool is_broadcast = count_elements(graph, further, INFINITY) > 1;
    if (starts.count < 2 && !is_broadcast) return;
    say(e->doc, "The matmul of %s and %s is computed more than once.",
        value_text(e, product->args[0]), value_text(e, product->args[1]));
    if (starts.count > 1)
        go_on(e->doc, "The tiles of %s each need it, and no tile can see another's accumulators.",
              launches_text(e->arena, starts));
    if (is_broadcast)
        go_on(e->doc,
              "It meets a value that also has %s, and is computed again for each place there. Its "
              "K is so small that this is quicker than a trip through memory.",
              names_text(graph, further));
    if (e->sizes)
        go_on(e->doc, "So it takes %s, rather than %s.", with_prefix(e->arena, flop, "FLOP"),
              with_prefix(e->arena, product_flop(e, product, product->dims), "FLOP"));
}

void explain_products(const Explainer *e) {
    const Nodes products = written_products(e);
    if (products.count) heading(e->doc, "The matmuls");
    EACH (product, products) explain_product(e, product);
    EACH (node, e->variant->graph->nodes)
        if (node->type == NODE_PRODUCT) explain_repeats(e, node);
}

/* ---- The tree ---- */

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
        ROW(t->e->doc, label, node_type_text(t->e->variant->graph, node), remark);
}

/* A node that is met twice is known by its number in --dump=graph. */
static const char *label_of(const Tree *t, const Node *node, const char *twig, bool numbered) {
    Arena *arena = t->e->arena;
    const char *origin = node_origin(arena, node);
    return format(arena, "%s%s%s%s", twig, numbered ? format(arena, "%%%d ", node->id) : "",
                  node_action(t->e->variant->graph, node),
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
    EACH (node, e->variant->graph->nodes) {
        if (node->split) split = node->split;
        scaled |= is_scaled_product(node);
    }
    if (scaled)
        go_on(e->doc, "A sum of scaled matmuls has become one matmul, with the scale as its "
                      "third operand.");
    if (has_decoding(e->variant->graph))
        go_on(e->doc, "A decoded matmul copies its second operand, and multiplies its third, which "
                      "it makes from that.");
    if (split)
        go_on(e->doc, "`split_k` has cut the sum into parts, which `%s` counts.", split->name);
    EACH (dim, e->variant->graph->dims)
        if (dim->implied && dim != split)
            go_on(e->doc, "`%s` is a dimension of size 1, which makes a matrix of a vector.",
                  dim->name);
}

static void explain_indexing(const Explainer *e) {
    bool ranks = false, picks = false, sorts = false;
    EACH (node, e->written->nodes) ranks |= is_reduction(node, REDUCE_TOP);
    EACH (node, e->variant->graph->nodes) {
        picks |= node->picks.indexed != 0;
        sorts |= e->only_sorts[node->id];
    }
    if (picks) go_on(e->doc, "Under a load or a store, last of all, come its indices.");
    if (ranks)
        go_on(e->doc, "`argtop` has become a max for each rank, over what the earlier ranks have "
                      "left.");
    if (sorts) go_on(e->doc, "The sort is left out; `--dump=graph` has its nodes.");
}

void explain_tree(const Explainer *e) {
    const Graph *graph = e->variant->graph;
    Tree t = {e, find_places(e), count_users(graph->arena, graph),
              NEW(e->arena, bool, (size_t)graph->nodes.count)};
    heading(e->doc, "The visitor tree");
    say(e->doc, "Each node takes the values of those under it; functions are inlined.");
    go_on(e->doc,
          "%s for one element after another, so the values in between never reach memory. That is "
          "the fusion.",
          e->variant->plans.count ? "The main loop leaves a tile's accumulators in registers. The "
                                    "epilogue then visits the rest of the tree"
                                  : "A thread visits the tree");
    bool has_cuts = false;
    EACH (node, graph->nodes) has_cuts |= reads_cut(node);
    if (has_cuts)
        go_on(
            e->doc,
            "A store that a later launch needs ends one tree, and its loads are leaves of others.");
    explain_rewriting(e);
    explain_indexing(e);
    TABLE(e->doc, {"node", STYLE_CODE}, {"value", STYLE_CODE}, {"where it runs"});
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && !e->only_sorts[node->id]) PUSH(e->arena, t.roots, node);
    for (int i = 0; i < t.roots.count; i++)
        if (!t.shown[t.roots.items[i]->id]) show_node(&t, t.roots.items[i], "", "", 0);
    if (t.rows > MOST_ROWS)
        say(e->doc, "%s more are left out; `--dump=graph` lists every node.",
            count_text(e->arena, t.rows - MOST_ROWS));
}
