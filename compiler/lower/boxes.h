/* Parts of matrices, between global and shared memory. */
#ifndef LOWER_BOXES_H
#define LOWER_BOXES_H

#include "lower/points.h"

/* `outer` lines, which follow each other along `across`. Each reaches `inner` along `along`. */
typedef struct {
    const Node *access;
    const Dim *along, *across;
    int inner, outer, line_bytes;
    int interleaving; /* elements at each place along a line */
    bool at_edge;     /* it has only the lines that whole boxes leave over */
    bool rounds;      /* the copy engine makes tf32 of them */
} Box;

/* ---- boxes.c: by the copy engine ---- */

Val map_for(Lowering *l, Box box);

/* Calls the copy's primitive on the arguments `before`, the map, the corner's coordinates and
 * `after`. */
void copy_box(Lowering *l, TmaCopy copy, Box box, Val map, const Point *corner, const Val *before,
              int before_count, const Val *after, int after_count);

/* ---- thread_copies.c: by threads ---- */

/* Threads that share out a copy. */
typedef struct {
    Val thread;
    int threads, chunk_bytes;
    Val wanted; /* where this is false, the whole box counts as outside */
} Crew;

/* Whatever lies outside the tensor arrives as zeros, and is left out on the way back. No chunk on
 * the way back may straddle a row's end; `width` is how much of the box's columns goes back. */
void load_by_threads(Lowering *l, Box box, const Point *corner, Val to, Crew crew);
void store_by_threads(Lowering *l, Box box, Val width, const Point *corner, Val from, Crew crew,
                      bool is_rare);

#endif
