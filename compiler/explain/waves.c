/* How a problem's tiles fall on the SMs. */
#include "explain/explainer.h"

/* "ceil(4096 / 128)". */
static const char *formula_text(const Explainer *e, const Plan *plan, const Formula *formula) {
    if (!formula->left) return format(e->arena, "%.0f", value_at(e, plan->graph, formula));
    return format(e->arena, formula->kind == FORMULA_TIMES ? "%s x %s" : "ceil(%s / %s)",
                  formula_text(e, plan, formula->left), formula_text(e, plan, formula->right));
}

static const char *arithmetic(const Explainer *e, const Plan *plan) {
    Arena *arena = e->arena;
    const Graph *graph = plan->graph;
    const Grid *grid = &plan->grid;
    const Tile *tile = plan->tile;
    const double down = value_at(e, graph, grid->tiles[AXIS_ROWS]),
                 across = value_at(e, graph, grid->tiles[AXIS_COLS]);
    const double items = value_at(e, graph, grid->items);
    const char *batch =
        tile->batch ? format(arena, "%s x ", formula_text(e, plan, grid->batch)) : "";
    Text text = {.arena = arena};
    append(&text, "tiles down    %s = %.0f\n", formula_text(e, plan, grid->tiles[AXIS_ROWS]), down);
    append(&text, "tiles across  %s = %.0f\n", formula_text(e, plan, grid->tiles[AXIS_COLS]),
           across);
    append(&text, "tiles         %s%.0f x %.0f = %.0f%s\n", batch, down, across,
           count_tiles(e, plan),
           tile->batch ? format(arena, ", counting each %s", names_text(graph, tile->batch)) : "");
    if (cluster_blocks(tile) > 1)
        append(&text, "clusters      %sceil(%.0f / %d) x ceil(%.0f / %d) = %.0f\n", batch, down,
               tile->axes[AXIS_ROWS].cluster, across, tile->axes[AXIS_COLS].cluster, items);
    append(&text, "waves         ceil(%.0f / %d) = %.0f\n", items, clusters_at_once(plan),
           value_at(e, graph, grid->waves));
    return text_string(&text);
}

void explain_waves(const Explainer *e, const Start *start) {
    Arena *arena = e->arena;
    const Plan *plan = start->plan;
    const double items = value_at(e, plan->graph, plan->grid.items),
                 waves = value_at(e, plan->graph, plan->grid.waves);
    const int blocks = cluster_blocks(plan->tile), at_once = clusters_at_once(plan);
    const int sms = plan->target->costs->sm_count;
    heading(e->doc, "The waves%s", of_kernel(e, start));
    if (items == 0) {
        say(e->doc, "At these sizes there are no tiles, so the kernel is not launched.");
        return;
    }
    say(e->doc,
        "An H100 has %d SMs. With a block on each, it works through the tiles in waves of %s.", sms,
        blocks > 1 ? format(arena, "%d clusters of %d", at_once, blocks)
                   : count_text(arena, at_once));
    show_code(e->doc, arithmetic(e, plan));
    say(e->doc, "The last wave keeps %s busy.",
        counted(arena, (items - (waves - 1) * at_once) * blocks, "SM"));
    const double room = waves * sms * tile_rows(plan->tile) * tile_cols(plan->tile);
    go_on(e->doc,
          "With idle SMs, and tiles that hang over the edge, %s of what all the waves could "
          "compute is wanted.",
          percent_text(arena, point_count(plan->tiling->dims, e->sizes), room));
    EACH (phase, plan->phases)
        go_on(e->doc, "A tile takes %s along %s.",
              counted(arena, value_at(e, plan->graph, phase->steps), "step"),
              names_text(plan->graph, phase->over | dim_bit(phase->dim)));
}
