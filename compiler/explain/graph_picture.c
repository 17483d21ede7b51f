/* The graph, with each node in the colour of the place where it runs. */
#include "explain/layers.h"
#include "explain/page.h"
#include "graph/graph.h"

enum { MOST_NODES = 200 };

/* In pixels. A letter is as wide as one of page.css's. */
enum { LETTER = 7, PADDING = 12, BOX_HEIGHT = 32, PITCH = 50, MARGIN = 3 };

static const struct {
    const char *style, *words;
} kinds[] = {
    [PLACE_COPY] = {"c0", "copied into the ring"},
    [PLACE_MAIN_LOOP] = {"c1", "main loop"},
    [PLACE_EPILOGUE] = {"c2", "epilogue"},
    [PLACE_SWEEP] = {"c3", "a sweep"},
    [PLACE_CODE] = {"plain", "known"},
};

static const char *label_of(const Graph *graph, const Node *node) {
    const char *action = node_action(graph, node);
    if (node->type == NODE_CONSTANT) return strchr(action, ' ') + 1;
    return node->name ? format(graph->arena, "%s = %s", node->name, action) : action;
}

static int top_of(const Layers *layers, const Vertex *vertex) {
    return (layers->count - 1 - vertex->layer) * PITCH;
}

static void put_edges(Text *out, const Layers *layers, const Vertex *vertex) {
    const int top = top_of(layers, vertex), start = top - PITCH + BOX_HEIGHT,
              bend = (start + top) / 2;
    EACH (upper, vertex->above) {
        /* Edges into one box arrive apart, each on the side that it comes from. */
        const double reach = vertex->width / 3, away = (upper->x - vertex->x) / 3;
        const double end = vertex->x + (away > reach ? reach : away < -reach ? -reach : away);
        append(out, "<path d=\"M%.0f %dC%.0f %d %.0f %d %.0f %dv%d\"/>\n", upper->x, start,
               upper->x, bend, end, bend, end, top, vertex->node ? 0 : BOX_HEIGHT);
    }
}

static void put_box(Text *out, const Graph *graph, const Vertex *vertex, int top, Place place) {
    const Node *node = vertex->node;
    Origins origins = {0};
    cite_node(out->arena, &origins, node);
    append(out, "<g class=\"node %s\" transform=\"translate(%.0f %d)\"", kinds[place.kind].style,
           vertex->x, top);
    put_origins(out, origins);
    append(out, " data-note=\"%s\">", escaped(out->arena, place.text));
    append(out, "<rect x=\"%.1f\" width=\"%.0f\" height=\"%d\" rx=\"%d\"/>", -vertex->width / 2,
           vertex->width, BOX_HEIGHT, node->tensor ? 2 : 10);
    append(out, "<text y=\"14\">%s</text><text y=\"26\" class=\"type\">%s</text></g>\n",
           label_of(graph, node), node_type_text(graph, node));
}

static void put_legend(Text *out, const Graph *graph, const Place *places) {
    append(out, "<p class=\"legend\">");
    for (PlaceKind kind = 0; kind < PLACE_CODE; kind++) {
        bool is_used = false;
        EACH (node, graph->nodes) is_used |= places[node->id].kind == kind;
        if (is_used)
            append(out, "<span class=\"%s\">%s</span> ", kinds[kind].style, kinds[kind].words);
    }
    append(out, "</p>\n");
}

static void put_drawing(Text *out, const Graph *graph, const Place *places) {
    double *widths = NEW(out->arena, double, (size_t)graph->nodes.count);
    EACH (node, graph->nodes)
        widths[node->id] = PADDING + LETTER * max_int((int)strlen(label_of(graph, node)),
                                                      (int)strlen(node_type_text(graph, node)));
    const Layers layers = lay_out(out->arena, graph, widths);
    const double width = layers.width + 2 * MARGIN;
    append(out,
           "<svg role=\"img\" aria-label=\"The graph\" viewBox=\"%d %d %.0f %d\" style=\"--width: "
           "%.0fpx\">\n",
           -MARGIN, -MARGIN, width, (layers.count - 1) * PITCH + BOX_HEIGHT + 2 * MARGIN, width);
    for (int i = 0; i < layers.count; i++)
        EACH (vertex, layers.layers[i]) put_edges(out, &layers, vertex);
    for (int i = layers.count - 1; i >= 0; i--)
        EACH (vertex, layers.layers[i])
            if (vertex->node)
                put_box(out, graph, vertex, top_of(&layers, vertex), places[vertex->node->id]);
    append(out, "</svg>\n");
}

void put_graph(Text *out, const Explainer *e) {
    const Graph *graph = e->strategy->graph;
    const Place *places = find_places(e);
    append(out, "<div id=\"graph\">\n");
    if (graph->nodes.count > MOST_NODES) {
        append(out,
               "<p>The graph has %d nodes, which is too many to draw here. Graphviz draws what "
               "<code>--dump=dot</code> prints.</p>\n",
               graph->nodes.count);
    } else {
        put_legend(out, graph, places);
        put_drawing(out, graph, places);
    }
    append(out, "</div>\n");
}
