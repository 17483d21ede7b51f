#include "eval/sample.h"

#include "eval/random.h"

enum { MAX_EDGE = 16, LEAST_COUNT = 4 };

static const int64_t *choose_coordinates(Arena *arena, int dim, int64_t size, int64_t count) {
    int64_t *chosen = NEW(arena, int64_t, count);
    const int64_t edge = count / 4 < MAX_EDGE ? count / 4 : MAX_EDGE;
    for (int64_t i = 0; i < edge; i++) {
        chosen[i] = i;
        chosen[count - 1 - i] = size - 1 - i;
    }
    /* One from each equal stretch of the middle, so that no run of tiles is passed over. */
    const int64_t middle = size - 2 * edge, stretches = count - 2 * edge;
    Random random = {dim};
    for (int64_t i = 0; i < stretches; i++) {
        const int64_t begin = middle * i / stretches, end = middle * (i + 1) / stretches;
        chosen[edge + i] = edge + begin + random_below(&random, end - begin);
    }
    return chosen;
}

static int64_t *largest_count(Grid *grid) {
    int64_t *largest = NULL;
    for (DimSet rest = grid->dims; rest;) {
        int64_t *count = &grid->counts.along[take_dim(&rest)];
        if (!largest || *count > *largest) largest = count;
    }
    return largest;
}

Grid sample_grid(Arena *arena, DimSet dims, const Point *sizes, double limit) {
    Grid grid = whole_grid(dims, sizes);
    while (point_count(dims, &grid.counts) > limit) {
        int64_t *count = largest_count(&grid);
        if (!count || *count <= LEAST_COUNT) break;
        *count -= *count / 4;
    }
    while (dims) {
        const int dim = take_dim(&dims);
        if (grid.counts.along[dim] < sizes->along[dim])
            grid.chosen[dim] =
                choose_coordinates(arena, dim, sizes->along[dim], grid.counts.along[dim]);
    }
    return grid;
}
