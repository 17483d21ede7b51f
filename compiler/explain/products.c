/* Each product, as an einsum. */
#include "explain/explainer.h"
#include "graph/graph.h"

#include <ctype.h>

Nodes without_picks(Arena *arena, Nodes nodes) {
    Nodes kept = {0};
    EACH (node, nodes) {
        bool is_pick = false;
        EACH (other, nodes) is_pick |= is_pick_of(node, other);
        if (!is_pick) PUSH(arena, kept, node);
    }
    return kept;
}

Nodes written_products(const Explainer *e) {
    Nodes products = {0};
    EACH (node, e->written->nodes)
        if (node->type == NODE_PRODUCT) PUSH(e->arena, products, node);
    return without_picks(e->arena, products);
}

double product_flop(const Node *product, const Point *sizes) {
    return 2 * point_count(product->dims | dim_bit(product->dim), sizes);
}

/* By Dim.index: a name's initial or, if another has that, any letter that is free. */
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

static void append_subscripts(Text *text, const Node *load, const char *letters) {
    for (int i = 0; i < load->tensor->rank; i++)
        if (load->dims & dim_bit(load->tensor->dims[i]))
            append(text, "%c", letters[load->tensor->dims[i]->index]);
}

static const char *einsum(const Explainer *e, const Node *product) {
    const Node *left = product->args[0], *right = product->args[1];
    const char *letters = einsum_letters(e->arena, e->written, left->dims | right->dims);
    Text text = {.arena = e->arena};
    append(&text, "einsum(\"");
    append_subscripts(&text, left, letters);
    append(&text, ",");
    append_subscripts(&text, right, letters);
    append(&text, "->");
    EACH (dim, e->written->dims)
        if (product->dims & dim_bit(dim)) append(&text, "%c", letters[dim->index]);
    append(&text, "\", %s, %s)", view_text(e->arena, left), view_text(e->arena, right));
    return text_string(&text);
}

static void explain_product(const Explainer *e, const Node *product) {
    const Graph *graph = e->written;
    const Node *left = product->args[0], *right = product->args[1];
    const DimSet batch = left->dims & right->dims & product->dims;
    show_code(e->doc, format(e->arena, "%s  is  %s", quote(e, product->span), einsum(e, product)));
    say(e->doc, "It multiplies %s by %s, sums over %s in %s, and keeps %s.",
        dtype_name(left->tensor->dtype), dtype_name(right->tensor->dtype), product->dim->name,
        kind_name(product->kind), product->dims ? names_text(graph, product->dims) : "no name");
    if (batch)
        go_on(e->doc, "Both operands have %s, so there is a separate product for each place there.",
              names_text(graph, batch));
    if (e->sizes)
        go_on(e->doc, "With a multiplication and an addition for each term, that is 2 x %s = %s.",
              sizes_text(graph, product->dims | dim_bit(product->dim), e->sizes),
              with_prefix(e->arena, product_flop(product, e->sizes), "FLOP"));
}

void explain_products(const Explainer *e) {
    heading(e->doc, "The products");
    const Nodes products = written_products(e);
    EACH (product, products) explain_product(e, product);
}
