#include "eval/cost.h"

#include <math.h>

static const double NODE_NANOSECONDS = 100;

/* A table of this many values takes 256 MB. */
enum { MAX_TABLE = 1 << 22 };

/* Also adds `count` to how often each reduction among the steps is `asked` for, unless that is
 * NULL. Steps that roots share are taken once. */
static double survey_steps(Reference *reference, Nodes roots, double count, double *asked) {
    Arena scratch = {0};
    bool *taken = NEW(&scratch, bool, reference->problem->graph->nodes.count);
    double each = 0;
    EACH (root, roots) {
        const Nodes steps = reference_steps(reference, root);
        EACH (step, steps) {
            if (taken[step->id]) continue;
            taken[step->id] = true;
            each += NODE_NANOSECONDS;
            if (step->type == NODE_PRODUCT)
                each += product_nanoseconds(reference->products[step->id]);
            if (step->type == NODE_REDUCE && asked) asked[step->id] += count;
        }
    }
    arena_free(&scratch);
    return each * count;
}

double step_nanoseconds(Reference *reference, Nodes roots) {
    return survey_steps(reference, roots, 1, NULL);
}

Effort measure_reference(Reference *reference, Nodes stores, double count) {
    const Graph *graph = reference->problem->graph;
    const Point *sizes = &reference->problem->sizes;
    Arena scratch = {0};
    double *asked = NEW(&scratch, double, graph->nodes.count);
    Effort effort = {survey_steps(reference, stores, count, asked)};
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        if (asked[id] == 0) continue;
        const Node *node = graph->nodes.items[id], *term = node->args[0];
        const double points = point_count(node->dims, sizes);
        if (points <= fmin(asked[id], MAX_TABLE)) PUSH(reference->arena, effort.tabled, node);
        const double terms = fmin(points, asked[id]) * point_count(node->over, sizes);
        effort.nanoseconds += survey_steps(reference, (Nodes){&term, 1, 1}, terms, asked);
    }
    arena_free(&scratch);
    return effort;
}
