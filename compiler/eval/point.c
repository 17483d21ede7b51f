#include "eval/point.h"

void walk_restart(Walk *walk) {
    const Grid *grid = walk->grid;
    walk->done = point_count(grid->dims, &grid->counts) == 0;
    for (DimSet rest = grid->dims; rest;) walk->at.along[take_dim(&rest)] = 0;
}

Walk walk_start(const Grid *grid) {
    Walk walk = {.grid = grid};
    walk_restart(&walk);
    return walk;
}

void walk_next(Walk *walk) {
    for (DimSet rest = walk->grid->dims; rest;) {
        const int dim = take_dim(&rest);
        if (++walk->at.along[dim] < walk->grid->counts.along[dim]) return;
        walk->at.along[dim] = 0;
    }
    walk->done = true;
}

double point_count(DimSet dims, const Point *sizes) {
    double count = 1;
    while (dims) count *= (double)sizes->along[take_dim(&dims)];
    return count;
}

uint64_t move_to_number(DimSet dims, const Point *sizes, uint64_t number, Point *at) {
    while (dims) {
        const int dim = take_dim(&dims);
        at->along[dim] = (int64_t)(number % sizes->along[dim]);
        number /= sizes->along[dim];
    }
    return number;
}
