#include "eval/point.h"

static void step_to(Walk *walk, int dim, int64_t step) {
    const int64_t *chosen = walk->grid->chosen[dim];
    walk->steps.along[dim] = step;
    walk->at.along[dim] = chosen ? chosen[step] : step;
}

void walk_restart(Walk *walk) {
    const Grid *grid = walk->grid;
    walk->done = point_count(grid->dims, &grid->counts) == 0;
    for (DimSet rest = grid->dims; rest && !walk->done;) step_to(walk, take_dim(&rest), 0);
}

Walk walk_start(const Grid *grid) {
    Walk walk = {.grid = grid};
    walk_restart(&walk);
    return walk;
}

void walk_next(Walk *walk) {
    for (DimSet rest = walk->grid->dims; rest;) {
        const int dim = take_dim(&rest);
        const int64_t next = walk->steps.along[dim] + 1;
        const bool wraps = next == walk->grid->counts.along[dim];
        step_to(walk, dim, wraps ? 0 : next);
        if (!wraps) return;
    }
    walk->done = true;
}

double point_count(DimSet dims, const Point *sizes) {
    double count = 1;
    while (dims) count *= (double)sizes->along[take_dim(&dims)];
    return count;
}

uint64_t point_number(DimSet dims, const Point *sizes, const Point *at) {
    uint64_t number = 0;
    while (dims) {
        const int dim = take_dim(&dims);
        number = number * sizes->along[dim] + at->along[dim];
    }
    return number;
}
