/* Where each node runs, as the placement and the plans have it. */
#include "explain/explainer.h"

enum { MOST_LISTED = 3 };

typedef struct {
    const Explainer *e;
    const Placement *placement;
    Place *places;
} Finder;

static void add_place(const Finder *f, const Node *node, PlaceKind kind, const char *text) {
    Place *place = &f->places[node->id];
    if (!place->text)
        *place = (Place){kind, text, 1};
    else if (!strstr(place->text, text) && place->count++ <= MOST_LISTED)
        place->text = format(f->e->arena, "%s; %s", place->text,
                             place->count > MOST_LISTED ? "and later too" : text);
}

/* Notes the place of whatever is computed on the way from the roots down to the leaves. */
static void place_operations(const Finder *f, Nodes roots, const bool *given, PlaceKind kind,
                             const char *text) {
    const int *uses = count_uses_above(f->placement, roots, given);
    EACH (node, f->placement->graph->nodes)
        if (uses[node->id] && !(given && given[node->id]) &&
            (!is_leaf(f->placement, node) || node->type == NODE_INDEX ||
             node->type == NODE_PARTIAL || (kind != PLACE_EPILOGUE && node->tensor)))
            add_place(f, node, kind, text);
}

/* A walk stops at a load, and takes only the value of a store, so it meets no index. */
static void place_indices(const Finder *f, Nodes accesses, PlaceKind kind, const char *where) {
    const Graph *graph = f->placement->graph;
    const char *text = format(f->e->arena, "%s: for an address", where);
    Nodes indices = {0};
    EACH (access, accesses)
        for (int i = access->arity - dim_count(access->picks.indexed); i < access->arity; i++)
            PUSH(f->e->arena, indices, access->args[i]);
    const Nodes steps = nodes_under(f->e->arena, graph, indices, NULL);
    EACH (node, steps) {
        if (node->type == NODE_CONSTANT || node->type == NODE_SIZE) continue;
        const char *known = f->places[node->id].text;
        if (!known || !strstr(known, where)) add_place(f, node, kind, text);
    }
}

static void place_link(const Finder *f, const Start *start) {
    EACH (node, start->plan->gemm->chain->link)
        if (node->type != NODE_CONSTANT && node->type != NODE_SIZE)
            add_place(f, node, PLACE_MAIN_LOOP,
                      in_launch(f->e, start,
                                node->type == NODE_INNER ? "main loop: tensor cores"
                                                         : "main loop: between the matmuls"));
    EACH (node, f->placement->graph->nodes)
        if (node->type == NODE_CARRIED && node->args[0] == start->plan->gemm->chain->product)
            add_place(f, node, PLACE_MAIN_LOOP, in_launch(f->e, start, "main loop: at its end"));
}

static void place_main_loop(const Finder *f, const Start *start) {
    const Plan *plan = start->plan;
    const Graph *graph = plan->graph;
    const char *copier = in_launch(f->e, start, plan->target->producers ? "producer" : "main loop");
    EACH (product, plan->gemm->products) {
        add_place(f, product, PLACE_MAIN_LOOP, in_launch(f->e, start, "main loop: tensor cores"));
        const Nodes operands = operands_of(f->placement, product);
        EACH (operand, operands) {
            add_place(f, operand, PLACE_COPY, format(f->e->arena, "%s: into the ring", copier));
            place_indices(f, just_node(f->e->arena, operand), PLACE_COPY, copier);
        }
        if (is_chained_product(product)) place_link(f, start);
        place_indices(f, f->placement->nodes[product->id].scale_loads, PLACE_MAIN_LOOP,
                      in_launch(f->e, start, "main loop"));
        if (is_scaled_product(product))
            place_operations(f, just_node(graph->arena, product), NULL, PLACE_MAIN_LOOP,
                             in_launch(f->e, start, "main loop: scales each partial sum"));
        if (is_decoded_product(product))
            place_operations(f, just_node(graph->arena, product), NULL, PLACE_MAIN_LOOP,
                             in_launch(f->e, start, "main loop: decoding"));
    }
}

static const char *route_text(const Plan *plan, const Node *access) {
    const bool stores = access->type == NODE_STORE;
    switch (route_of(plan, access)) {
    case ROUTE_SCALAR: return "one value, broadcast over the tile";
    case ROUTE_VECTOR:
        return access->dims & axis_dims(plan->tile, AXIS_ROWS)
                   ? "a value for each row, broadcast across it"
                   : "a value for each column, broadcast down it";
    case ROUTE_STAGED: return stores ? "out through shared memory" : "in through shared memory";
    case ROUTE_DIRECT: return stores ? "straight to global memory" : "straight from global memory";
    }
    BUG("unknown route");
}

static const char *reduction_text(const Plan *plan, const Node *reduction) {
    if (!contains_node(plan->gemm->locals, reduction)) return "leaves parts in the workspace";
    EACH (exchange, plan->epilogue.exchanges)
        if (exchange->reduction == reduction) return "whole in the tile, through shared memory";
    EACH (inbox, plan->epilogue.inboxes)
        if (inbox->reduction == reduction)
            return "whole in the cluster, through distributed shared memory";
    return "whole in the tile, by shuffles";
}

static void place_pass(const Finder *f, const Start *start, const TilePass *pass,
                       const char *name) {
    Arena *arena = f->e->arena;
    place_operations(f, pass->roots, pass->given, PLACE_EPILOGUE,
                     format(arena, "%s: in registers", name));
    EACH (root, pass->roots)
        add_place(f, root, PLACE_EPILOGUE,
                  format(arena, "%s: %s", name,
                         root->tensor ? route_text(start->plan, root)
                                      : reduction_text(start->plan, root)));
    EACH (leaf, pass->leaves)
        if (contains_node(start->plan->gemm->accesses, leaf))
            add_place(f, leaf, PLACE_EPILOGUE,
                      format(arena, "%s: %s", name, route_text(start->plan, leaf)));
}

static void place_tiles(const Finder *f, const Start *start) {
    const Gemm *gemm = start->plan->gemm;
    place_main_loop(f, start);
    for (int i = 0; i < gemm->passes.count; i++) {
        const char *name =
            gemm->passes.count > 1 ? format(f->e->arena, "epilogue pass %d", i + 1) : "epilogue";
        place_pass(f, start, gemm->passes.items[i], in_launch(f->e, start, name));
    }
    place_indices(f, gemm->accesses, PLACE_EPILOGUE, in_launch(f->e, start, "epilogue"));
}

static void place_rows(const Finder *f, const Start *start) {
    Arena *arena = f->e->arena;
    EACH (task, start->tasks) {
        if (is_sorting_task(f->e, task)) continue;
        for (int i = 0; i < task->passes.count; i++) {
            const RowPass *pass = task->passes.items[i];
            const char *launch =
                f->e->starts.count > 1 ? format(arena, "launch %d", start->number) : "row kernel";
            const char *name =
                task->passes.count > 1 ? format(arena, "%s, pass %d", launch, i + 1) : launch;
            if (!pass->combines) place_operations(f, pass->roots, NULL, PLACE_ROWS, name);
            place_indices(f, pass->reads, PLACE_ROWS, name);
            place_indices(f, pass->roots, PLACE_ROWS, name);
            EACH (root, pass->roots)
                add_place(f, root, PLACE_ROWS,
                          pass->combines ? format(arena, "%s combines them", launch)
                          : task->is_split && !root->tensor
                              ? format(arena, "%s leaves parts in the workspace", name)
                              : name);
        }
    }
}

const Place *find_places(const Explainer *e) {
    const Graph *graph = e->variant->graph;
    const Finder f = {e, e->variant->placement, NEW(e->arena, Place, (size_t)graph->nodes.count)};
    EACH (start, e->starts) (start->plan ? place_tiles : place_rows)(&f, start);
    /* What is left is known without computing, or is a sum that an accumulator takes in. */
    EACH (node, graph->nodes) {
        if (f.places[node->id].text) continue;
        if (node->arity && !e->only_sorts[node->id])
            add_place(&f, node, PLACE_MAIN_LOOP, "main loop: its terms share one accumulator");
        else
            add_place(&f, node, PLACE_CODE, node->type == NODE_SIZE ? "a parameter" : "");
    }
    return f.places;
}
