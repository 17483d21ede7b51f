#include "graph/counts.h"

#include <math.h>

double dim_size_at(const Graph *graph, const Dim *dim, const int64_t *sizes) {
    return dim->implied   ? (double)dim->fixed
           : dim->derived ? formula_at(dim->derived, graph, sizes)
                          : (double)sizes[dim->index];
}

static double count_all(const Graph *graph, DimSet dims, const int64_t *sizes) {
    double count = 1;
    EACH (dim, graph->dims)
        if ((dims & dim_bit(dim)) && !dim->implied) count *= dim_size_at(graph, dim, sizes);
    return count;
}

const SortedRows *sorted_among(const Graph *graph, DimSet dims) {
    EACH (sorted, graph->sorted)
        if (dims & (dim_bit(sorted->block) | dim_bit(sorted->member))) return sorted;
    return NULL;
}

/* The members of all groups together are the blocks. */
double count_padded(const Graph *graph, DimSet dims, const int64_t *sizes) {
    EACH (sorted, graph->sorted) {
        const DimSet members = dim_bit(sorted->member) | dim_bit(sorted->group);
        if (!(members & ~dims)) dims = (dims & ~members) | dim_bit(sorted->block);
    }
    return count_all(graph, dims, sizes);
}

double count_wanted(const Graph *graph, DimSet dims, const int64_t *sizes) {
    double count = 1;
    EACH (sorted, graph->sorted) {
        const DimSet row = sorted->row ? dim_bit(sorted->row) : 0;
        const DimSet ways[] = {row | dim_bit(sorted->member) | dim_bit(sorted->group),
                               row | dim_bit(sorted->block)};
        for (int i = 0; i < COUNT(ways); i++) {
            if (ways[i] & ~dims) continue;
            dims &= ~ways[i];
            count *= count_all(graph, sorted->rows, sizes);
        }
    }
    return count * count_padded(graph, dims, sizes);
}

double count_reached(const Graph *graph, const Node *access, const int64_t *sizes) {
    const DimSet own = tensor_dims(access->tensor) & ~access->picks.dims;
    return fmin(count_wanted(graph, own, sizes), count_wanted(graph, access->dims, sizes));
}

/* A group that has any rows has a block, and on average half of its last one is padding. */
static double expected_blocks(const Graph *graph, const SortedRows *sorted, const int64_t *sizes) {
    const double rows = count_all(graph, sorted->rows, sizes);
    const double groups = fmin(dim_size_at(graph, sorted->group, sizes), rows);
    return sorted->row ? fmax(groups, ceil(rows / (double)sorted->row->fixed + groups / 2)) : rows;
}

void expect_sizes(const Graph *graph, const int64_t *sizes, int64_t expected[MAX_DIMS]) {
    const double most = 0x1p62;
    EACH (dim, graph->dims)
        expected[dim->index] = (int64_t)fmin(dim_size_at(graph, dim, sizes), most);
    EACH (sorted, graph->sorted) {
        const double blocks = fmin(expected_blocks(graph, sorted, sizes), most);
        expected[sorted->block->index] = (int64_t)blocks;
        expected[sorted->member->index] =
            (int64_t)ceil(blocks / fmax(dim_size_at(graph, sorted->group, sizes), 1));
    }
}
