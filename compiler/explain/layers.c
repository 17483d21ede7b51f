#include "explain/layers.h"

#include <math.h>

enum { GAP = 12, SORTING_SWEEPS = 4, SWEEPS = 24 };

typedef struct {
    Arena *arena;
    const double *widths;
    int *heights; /* by Node.id */
    Vertex **vertices;
    Layers result;
} Arrangement;

/* A node lies just above its highest user, and a store just under its value. */
static void assign_layers(Arrangement *a, const Graph *graph) {
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        for (int i = 0; i < node->arity; i++)
            a->heights[node->args[i]->id] =
                max_int(a->heights[node->args[i]->id], a->heights[id] + 1);
        a->result.count = max_int(a->result.count, a->heights[id] + 1);
    }
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && node->tensor->use == EVT_OUTPUT)
            a->heights[node->id] = a->heights[node->args[0]->id] - 1;
}

static Vertex *add_vertex(Arrangement *a, const Node *node, int layer) {
    Vertices *row = &a->result.layers[layer];
    const double width = node ? a->widths[node->id] : 0;
    const double left = row->count ? LAST(*row)->x + LAST(*row)->width / 2 + GAP : 0;
    PUSH(a->arena, *row, MAKE(a->arena, Vertex, node, layer, left + width / 2, width));
    return LAST(*row);
}

static void join(Arena *arena, Vertex *upper, Vertex *lower) {
    PUSH(arena, upper->below, lower);
    PUSH(arena, lower->above, upper);
}

/* Going depth first gives a tree an order with no crossings. */
static Vertex *add_node(Arrangement *a, const Node *node) {
    if (a->vertices[node->id]) return a->vertices[node->id];
    Vertex *own = a->vertices[node->id] = add_vertex(a, node, a->heights[node->id]);
    for (int i = 0; i < node->arity; i++) {
        const Node *arg = node->args[i];
        Vertex *upper =
            arg->type == NODE_CONSTANT ? add_vertex(a, arg, own->layer + 1) : add_node(a, arg);
        while (upper->layer > own->layer + 1) {
            Vertex *bend = add_vertex(a, NULL, upper->layer - 1);
            join(a->arena, upper, bend);
            upper = bend;
        }
        join(a->arena, upper, own);
    }
    return own;
}

/* ---- Along a layer ---- */

static void move_to_neighbours(Vertex *vertex, bool looks_up, bool looks_down) {
    const int count = looks_up * vertex->above.count + looks_down * vertex->below.count;
    double sum = 0;
    EACH (other, vertex->above) sum += looks_up * other->x;
    EACH (other, vertex->below) sum += looks_down * other->x;
    if (count) vertex->x = sum / count;
}

/* Stable, so that operands that could go either way stay in order. */
static void sort_by_x(Vertices row) {
    for (int i = 1; i < row.count; i++) {
        Vertex *moving = row.items[i];
        int at = i;
        for (; at > 0 && row.items[at - 1]->x > moving->x; at--) row.items[at] = row.items[at - 1];
        row.items[at] = moving;
    }
}

static double least_distance(Vertices row, int left) {
    return (row.items[left]->width + row.items[left + 1]->width) / 2 + GAP;
}

/* Halfway between pushing overlaps to the right and pushing them to the left. */
static void spread(Arena *arena, Vertices row) {
    double *right = NEW(arena, double, (size_t)row.count), left = INFINITY;
    for (int i = 0; i < row.count; i++)
        right[i] = fmax(row.items[i]->x, i ? right[i - 1] + least_distance(row, i - 1) : -INFINITY);
    for (int i = row.count - 1; i >= 0; i--) {
        left = fmin(row.items[i]->x, left);
        row.items[i]->x = (left + right[i]) / 2;
        if (i) left -= least_distance(row, i - 1);
    }
}

static void sweep(const Arrangement *a, int number) {
    const bool rises = number % 2 == 0, sorts = number < SORTING_SWEEPS;
    for (int i = 0; i < a->result.count; i++) {
        const Vertices row = a->result.layers[rises ? i : a->result.count - 1 - i];
        EACH (vertex, row) move_to_neighbours(vertex, !sorts || !rises, !sorts || rises);
        if (sorts) sort_by_x(row);
        spread(a->arena, row);
    }
}

static void start_at_zero(Layers *layers) {
    double left = INFINITY;
    for (int i = 0; i < layers->count; i++)
        EACH (vertex, layers->layers[i]) left = fmin(left, vertex->x - vertex->width / 2);
    for (int i = 0; i < layers->count; i++) {
        EACH (vertex, layers->layers[i]) {
            vertex->x -= left;
            layers->width = fmax(layers->width, vertex->x + vertex->width / 2);
        }
    }
}

Layers lay_out(Arena *arena, const Graph *graph, const double *widths) {
    const size_t count = (size_t)graph->nodes.count;
    Arrangement a = {arena, widths, NEW(arena, int, count), NEW(arena, Vertex *, count)};
    assign_layers(&a, graph);
    a.result.layers = NEW(arena, Vertices, (size_t)a.result.count);
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE) add_node(&a, node);
    for (int number = 0; number < SWEEPS; number++) sweep(&a, number);
    start_at_zero(&a.result);
    return a.result;
}
