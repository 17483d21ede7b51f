/* Coordinates by dimension name, and walks over them. */
#ifndef EVAL_POINT_H
#define EVAL_POINT_H

#include "graph/tensor.h"

/* A coordinate, or a size, for each dimension, by Dim.index. */
typedef struct {
    int64_t along[MAX_DIMS];
} Point;

/* Every combination of coordinates along some dimensions. */
typedef struct {
    DimSet dims;
    Point counts;
} Grid;

/* for (Walk walk = walk_start(&grid); !walk.done; walk_next(&walk)) ... walk.at ... */
typedef struct {
    const Grid *grid;
    Point at;
    bool done;
} Walk;

Walk walk_start(const Grid *grid);

/* Starts over, leaving `walk->at` as it is outside the grid's dimensions. */
void walk_restart(Walk *walk);
void walk_next(Walk *walk);

static inline Grid whole_grid(DimSet dims, const Point *sizes) {
    return (Grid){.dims = dims, .counts = *sizes};
}

/* The number of points, as a double since it may be past any integer. */
double point_count(DimSet dims, const Point *sizes);

/* Numbers the points over `dims` from 0, in the order of a walk. */
static inline uint64_t point_number(DimSet dims, const Point *sizes, const Point *at) {
    uint64_t number = 0;
    for (; dims; dims &= dims - 1) {
        const int dim = __builtin_ctzll(dims);
        number = number * sizes->along[dim] + at->along[dim];
    }
    return number;
}

/* The inverse, which leaves the other coordinates of `at` alone. Returns how many whole walks the
 * number is past the first. */
uint64_t move_to_number(DimSet dims, const Point *sizes, uint64_t number, Point *at);

/* Removes a dimension from a set that is not empty, and returns its index. */
static inline int take_dim(DimSet *dims) {
    const int last = MAX_DIMS - 1 - __builtin_clzll(*dims);
    *dims ^= (DimSet)1 << last;
    return last;
}

#endif
