/* What a kernel's `schedule` block asks for. The plan chooses whatever it leaves open. */
#ifndef GRAPH_SCHEDULE_H
#define GRAPH_SCHEDULE_H

#include "graph/tensor.h"

/* A number in a directive. Zero means that it was left out. */
typedef struct {
    int value;
    Span span;
    const Dim *moved_from; /* the dimension that it was written for, if a pass gave it to another */
    DimSet rivals;         /* of that, whose settings would have been moved in its place */
} Setting;

typedef enum { CONSUMERS_OPEN, CONSUMERS_PINGPONG, CONSUMERS_COOPERATIVE } ConsumerMode;

/* The forms of fence.proxy.async. */
typedef enum { FENCE_SHARED_CTA, FENCE_SHARED_CLUSTER, FENCE_ALL_SPACES } FenceForm;

/* The width counts the columns of all the products in a tile. */
typedef struct {
    int rows, width;
    const Dim *rows_along; /* or NULL for any */
} TileBound;

typedef enum { BLOCKS_USUAL, BLOCKS_THIN, BLOCKS_THICK } BlockHeight;

typedef struct {
    bool written;
    Span span;
    const struct Node *when; /* a condition on the sizes, or NULL */
    int64_t sizes[MAX_DIMS]; /* that it is meant for, by Dim.index; 0 where nothing is known */
    Setting tile[MAX_DIMS], cluster[MAX_DIMS], raster[MAX_DIMS]; /* by Dim.index */
    Setting stages, split;
    ConsumerMode consumer_mode;
    FenceForm fence;
    bool fence_written;

    /* The compiler's own schedules set these. */
    TileBound bound;  /* or zeros: so that a small product still fills the GPU */
    bool is_open;     /* the launcher chooses the tiling, at each call */
    bool is_optional; /* the last variant serves too, for a call that has no room for this one */
    bool as_if_open;  /* the tile is the one that dynamic sizes would get */
    bool long_sums;   /* integer products may be longer than an i32 is sure to hold */
    bool rolled;      /* no dimension is unrolled just because an operand is picked along it */
    bool unfolded;    /* no sum over a batch moves into the main loop */
    bool converts;    /* narrow operands are converted once, into the workspace, and not in the main
                         loop */
    bool cannot_decode; /* that is because no tile fits otherwise */
    bool unchained;     /* an operand that products compute goes through the workspace */
    /* Unless 0, the products go to the workspace, and row kernels do the rest. A launch then has so
     * many bytes of accumulators for each place of its tile. */
    int unfused_bytes;
    bool finishes; /* a tile holds the whole of a short reduction, so as to store what follows */
    bool spreads;  /* a reduction too long for a tile is held whole by a cluster of them */
    BlockHeight blocks; /* of rows that are sorted by group */
    bool long_rows;     /* rows may be too few to fill the GPU, unless several blocks share each */
} Schedule;

#endif
