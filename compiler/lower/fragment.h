/* Which element each of a thread's accumulators holds. */
#ifndef LOWER_FRAGMENT_H
#define LOWER_FRAGMENT_H

#include "lower/points.h"

/* The accumulators: an array for each Kind, by slab. */
typedef struct {
    Val of[KIND_COUNT];
} Accumulators;

const char *accumulators_name(Kind kind);

/* What the tile scheduler yields: a work tile's number, its leg, and the corner of its tile. */
typedef struct {
    Val number, leg, tile;
    Val k_blocks_before; /* of the block's earlier work tiles, where they differ. Otherwise 0 */
    Val finished;        /* the epilogues that this warpgroup has run before */
} Work;

/* A consumer's thread, on one of its block's work tiles. */
typedef struct Consumer {
    Lowering *l;
    Val warp, lane, group;
    Work work;
    Accumulators accumulators;
    Val carried;    /* a chain's running reductions, by row */
    Val next_stage; /* of the ring, after the latest main loop */
} Consumer;

/* A warp's subtile of a tile. */
typedef struct {
    Val slab, chunk; /* down the warpgroup's slabs, and across */
    Offset offset;
    Val width; /* that there is room for */
} Subtile;

enum {
    ROWS_PER_THREAD = 2,
    ROW_LANE_BITS = 2, /* the low ones, which tell apart the lanes of one row */
    LANES_PER_ROW = 1 << ROW_LANE_BITS,
};

/* The slabs of a tile that lie above those of a warpgroup. */
Val slabs_above(const Lowering *l, Val group);
Val first_row_of_subtile(const Lowering *l, Val warp, Val slab);
Val first_row_of_group(const Lowering *l, Val warp);
Subtile locate_subtile(const Lowering *l, Val slab, Val first_row, Val chunk);

/* An elastic tile may end within it. */
Val columns_in(const Lowering *l, Subtile subtile);

/* Counts a warp's subtiles in the order that the epilogue takes them, through all passes. */
Val subtile_number(const Lowering *l, Val pass, Subtile subtile);

/* The same through the warp's earlier work tiles too. */
Val subtile_position(const Consumer *c, Val per_tile, Val number);

Val values_per_thread(Val width);
Val accumulators_per_slab(const Lowering *l, Kind kind);

/* A slab's row of the array that holds an accumulator, and where in that the accumulator starts. */
Val slab_of_accumulators(Accumulators accumulators, const Accumulator *accumulator, Val slab);
Val accumulator_start(const Lowering *l, const Accumulator *accumulator);

/* An array for a value that is the same all along each of a thread's rows. */
Val declare_by_row(const Lowering *l, const Node *node);

/* A value that the tensor cores have written. */
Val read_accumulated(const Lowering *l, Val sum, Kind kind);

/* Of value `i` in a subtile: which of the thread's rows and columns it has, and where those are. */
Val row_number(Val i);
Val column_number(Val i);
Val row_of(Val lane, Val number);
Val column_of(Val lane, Val number);
Offset place_of_pair(const Lowering *l, Val lane, Val i);

/* A lane's first column in a subtile, and how far from that its value `i` lies. */
Val first_column(Val lane);
Val columns_on(Val i);

/* The first element of the line that a lane gives ldmatrix or stmatrix, for 16 columns. */
Offset place_of_line(const Lowering *l, Val lane, Val block, bool transposed);

#endif
