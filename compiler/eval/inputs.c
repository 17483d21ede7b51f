/* No rule can tell what `sqrt(1 - a * a)` or `log(x @ w + b)` needs of its inputs. So the reference
 * is tried on a miniature of the problem, and while steps overflow or make a NaN there, one input
 * after another is given a sign or another scale. */

#include "eval/reference.h"

#include <math.h>

/* In values of nodes: of one miniature, and of the whole search. */
enum { MINIATURE_VALUES = 4096, SEARCH_VALUES = 1 << 25 };
enum { SEEDS = 8, REDUCED_WEIGHT = 32, SHORTEST_SUM = 16 };

/* The plainest come first. */
static const int SIGNS[] = {1, -1, 0}, EXPONENTS[] = {0, 2, -2, 4, -4, 7, -7, 10, -10, 16, -16};

typedef struct {
    DrawStyle of[MAX_TENSORS];
} Styles;

typedef struct {
    Problem miniature;
    const bool *given;
    double spent;
    Styles best;
    double faults; /* with those */
} Search;

static bool is_drawn(const bool *given, const Tensor *tensor) {
    return tensor->use != EVT_OUTPUT && !tensor->cut && !given[tensor->index];
}

/* ---- The miniature ---- */

static double count_values(const Graph *graph, const Point *sizes) {
    double count = 0;
    EACH (node, graph->nodes) count += point_count(node->dims | node->over, sizes);
    return count;
}

/* A reduction's length matters to its value, so it is the last to be cut. Returns -1 if none can.
 */
static int dim_to_halve(DimSet dims, DimSet reduced, const Point *sizes) {
    int chosen = -1;
    int64_t longest = 0;
    while (dims) {
        const int dim = take_dim(&dims);
        const int64_t length = sizes->along[dim] * (reduced >> dim & 1 ? 1 : REDUCED_WEIGHT);
        if (sizes->along[dim] < 2 || length <= longest) continue;
        chosen = dim;
        longest = length;
    }
    return chosen;
}

/* Drawn operands are scaled to their sum, which may then be short. Given ones are not. */
static Point miniature_sizes(const Problem *problem, const bool *given) {
    DimSet all = 0, reduced = 0, summed = 0, kept = 0;
    EACH (node, problem->graph->nodes) {
        all |= node->dims;
        reduced |= node->over;
        kept |= node->picks.dims;
        if (node->type != NODE_PRODUCT) continue;
        summed |= dim_bit(node->dim);
        if (given[node->args[0]->tensor->index] || given[node->args[1]->tensor->index])
            kept |= dim_bit(node->dim);
    }
    Point sizes = problem->sizes;
    for (DimSet rest = summed & ~kept; rest;) {
        int64_t *size = &sizes.along[take_dim(&rest)];
        if (*size > SHORTEST_SUM) *size = SHORTEST_SUM;
    }
    while (count_values(problem->graph, &sizes) > MINIATURE_VALUES) {
        const int dim = dim_to_halve(all & ~kept & ~summed, reduced, &sizes);
        if (dim < 0) break;
        sizes.along[dim] = ceil_div(sizes.along[dim], 2);
    }
    return sizes;
}

/* It sees a corner of each given array. */
static Problem miniature_of(Arena *arena, const Problem *problem, const bool *given) {
    const Graph *graph = problem->graph;
    const Problem miniature = {graph, miniature_sizes(problem, given),
                               NEW(arena, Array, count_tensors(graph))};
    const Tensors tensors = all_tensors(graph);
    EACH (tensor, tensors) {
        Tensor *packed = arena_copy(arena, tensor, sizeof *tensor);
        packed->example = NULL;
        miniature.arrays[tensor->index] =
            is_drawn(given, tensor) || tensor->cut
                ? array_new(arena, packed, &miniature.sizes)
                : array_corner(&problem->arrays[tensor->index], &miniature.sizes);
    }
    return miniature;
}

/* In an element of each output and computed operand, on average. */
static double faults_in_outputs(const Problem *problem) {
    Arena scratch = {0};
    Reference reference = reference_begin(&scratch, problem);
    double faults = 0;
    EACH (node, problem->graph->nodes) {
        if (!is_seen_store(node)) continue;
        const double count = point_count(node->dims, &problem->sizes);
        reference_reach(&reference, node);
        for (Walk walk = walk_start(node->dims, &problem->sizes); !walk.done; walk_next(&walk)) {
            const Estimate value = reference_value(&reference, node, &walk.at);
            if (node->tensor->cut)
                array_set(&problem->arrays[node->tensor->index], &walk.at, value.truth);
            faults += value.faults / count;
        }
    }
    arena_free(&scratch);
    return faults;
}

static double faults_with(Search *search, const Styles *styles) {
    const Problem *miniature = &search->miniature;
    double faults = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        EACH (tensor, miniature->graph->tensors) {
            const DrawStyle *style = &styles->of[tensor->index];
            if (is_drawn(search->given, tensor))
                draw_input(miniature, &miniature->arrays[tensor->index],
                           (DrawStyle){style->sign, style->exponent, true, seed});
        }
        faults += faults_in_outputs(miniature);
        search->spent += fmax(count_values(miniature->graph, &miniature->sizes), MINIATURE_VALUES);
    }
    return faults;
}

/* ---- The search ---- */

/* A product has a sign only if both its operands have one. */
static Styles restyled(const Search *search, const Tensor *tensor, DrawStyle style) {
    Styles styles = search->best;
    EACH (node, search->miniature.graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT; side++)
            if (node->args[side]->tensor == tensor)
                styles.of[node->args[!side]->tensor->index] =
                    (DrawStyle){!!style.sign, style.exponent};
    styles.of[tensor->index] = style;
    return styles;
}

static bool is_over(const Search *search) {
    return search->faults == 0 || search->spent > SEARCH_VALUES;
}

/* Keeps the style if it leaves no more than this share of the faults. */
static bool try_style(Search *search, const Tensor *tensor, DrawStyle style, double share) {
    const Styles styles = restyled(search, tensor, style);
    const double faults = faults_with(search, &styles);
    if (faults > share * search->faults) return false;
    search->best = styles;
    search->faults = faults;
    return true;
}

/* Operands come last, since a product of one sign is the weaker test. */
static bool improve(Search *search, int exponent) {
    const Graph *graph = search->miniature.graph;
    bool improved = false;
    for (int sign = 0; sign < COUNT(SIGNS); sign++)
        for (int operands = 0; operands < 2; operands++)
            EACH (tensor, graph->tensors)
                if (is_drawn(search->given, tensor) && (tensor->use == EVT_OPERAND) == operands &&
                    !is_over(search))
                    improved |=
                        try_style(search, tensor, (DrawStyle){SIGNS[sign], exponent}, 0.995);
    return improved;
}

static void find_styles(Search *search) {
    search->faults = faults_with(search, &search->best);
    for (bool improved = true; improved;) {
        improved = false;
        for (int i = 0; i < COUNT(EXPONENTS); i++) improved |= improve(search, EXPONENTS[i]);
    }
    /* A later change may have made an earlier one needless. */
    EACH (tensor, search->miniature.graph->tensors) {
        const DrawStyle *style = &search->best.of[tensor->index];
        if (style->sign || style->exponent) try_style(search, tensor, (DrawStyle){0}, 1);
    }
}

void draw_inputs(const Problem *problem, const bool given[MAX_TENSORS]) {
    bool any = false;
    EACH (tensor, problem->graph->tensors) any |= is_drawn(given, tensor);
    if (!any) return;
    Arena scratch = {0};
    Search search = {miniature_of(&scratch, problem, given), given};
    if (count_values(problem->graph, &search.miniature.sizes) * SEEDS <= SEARCH_VALUES)
        find_styles(&search);
    arena_free(&scratch);
    EACH (tensor, problem->graph->tensors)
        if (is_drawn(given, tensor))
            draw_input(problem, &problem->arrays[tensor->index], search.best.of[tensor->index]);
}
