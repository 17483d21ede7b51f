/* Coordinates by dimension name, and walks over them. */
#ifndef EVAL_POINT_H
#define EVAL_POINT_H

#include "graph/tensor.h"

/* A coordinate, or a size, for each dimension, by Dim.index. */
typedef struct {
    int64_t along[MAX_DIMS];
} Point;

/* Removes a dimension from a set that is not empty, and returns its index. */
static inline int take_dim(DimSet *dims) {
    const int last = MAX_DIMS - 1 - __builtin_clzll(*dims);
    *dims ^= (DimSet)1 << last;
    return last;
}

/* The number of points, as a double since it may be past any integer. */
static inline double point_count(DimSet dims, const Point *sizes) {
    double count = 1;
    while (dims) count *= (double)sizes->along[take_dim(&dims)];
    return count;
}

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
static inline uint64_t move_to_number(DimSet dims, const Point *sizes, uint64_t number, Point *at) {
    while (dims) {
        const int dim = take_dim(&dims);
        at->along[dim] = (int64_t)(number % sizes->along[dim]);
        number /= sizes->along[dim];
    }
    return number;
}

/* Visits every combination of coordinates along `dims`:
 * for (Walk walk = walk_start(dims, &sizes); !walk.done; walk_next(&walk)) ... walk.at ... */
typedef struct {
    DimSet dims;
    const Point *sizes;
    bool done;
    Point at;
} Walk;

static inline Walk walk_start(DimSet dims, const Point *sizes) {
    return (Walk){dims, sizes, point_count(dims, sizes) == 0};
}

static inline void walk_next(Walk *walk) {
    for (DimSet rest = walk->dims; rest;) {
        const int dim = take_dim(&rest);
        if (++walk->at.along[dim] < walk->sizes->along[dim]) return;
        walk->at.along[dim] = 0;
    }
    walk->done = true;
}

#endif
