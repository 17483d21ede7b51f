/* What the parts of a row kernel share.
 *
 *   team   the threads that take one row, or one span of it.
 *   chunk  neighbouring elements, which one access can move.
 *   trip   a few chunks for each of a team's threads, which are all fetched before any is used.
 *   tail   the elements that a row has left over after its last whole chunk. */
#ifndef LOWER_ROWS_ROWS_H
#define LOWER_ROWS_ROWS_H

#include "lower/elements.h"

/* A task, as the function being built has it. */
typedef struct {
    Lowering *l;
    const RowTask *plan;
    const Buffer *shared;
    Val width, chunks;
    Val tails;         /* 1 if a row has a tail, and else 0 */
    bool is_unaligned; /* its chunks are wider than it may take any tensor to be aligned */
    Val team, member, team_size;
    Val has_row, span;
    bool may_be_read; /* the states in shared memory, with no barrier since */
    Point row;        /* or the corner of a tile that is transposed */

    /* By Node.id. */
    Val *held; /* a trip's chunks, which a later pass need not fetch if a row is one trip */
    const RowPass **holder; /* the first pass that has them */
    Val *
        results; /* of the task's own reductions, and of what a pass needs just once for each row */
} Task;

/* A team's way through the chunks of a pass. Start one with the fields up to `context`. */
typedef struct Walk Walk;
struct Walk {
    Task *t;
    const RowPass *pass;
    const Dim *inner, *outer; /* of its chunks, and the other side of a tile that is transposed */
    Nodes reads, stores;      /* those that go to global memory */
    void (*visit)(Walk *w, const Point *point);                               /* for each element */
    void (*start_row)(Walk *w), (*start_trip)(Walk *w), (*end_trip)(Walk *w); /* or NULL */
    void *context;

    Val i;        /* the element's place in its chunk */
    Val left;     /* from the chunk's first to its row's end, if that may be less than a chunk */
    Val *fetched; /* by Node.id: the chunk in hand, of a read or of a store */
};

/* ---- walk.c ---- */

void walk_chunks(Walk *w);

/* For the element in hand: a read's value or, if the pass combines parts, its state. */
Val read_element(const Walk *w, const Node *access);
void write_element(const Walk *w, const Node *store, Val value);
const KnownBits *word_bits_in_chunk(const Walk *w);

/* A thread that goes across rows has a chunk's worth of them, and so an array for each of their
 * values. */
Val rows_per_thread(const Task *t);
Val declare_per_row(const Task *t, const char *type, const char *name, Val first);
Val of_row(const Task *t, Val values, Val i);

/* Writes a thread's results of a reduction, or the states that are its parts. */
void write_reduced(Task *t, const RowPass *pass, const Node *reduction, Val values);

/* The points along `dims`, or chunks if they take in `inner`, and the point that a number stands
 * for. */
Val count_chunks_along(const Task *t, DimSet dims, const Dim *inner);
void locate_chunk(const Task *t, Val number, DimSet dims, const Dim *inner, Point *point);
Val length_of(const Lowering *l, const Dim *dim);

/* Whether the point lies in a block that sorted rows have filled, if `dims` count any such blocks.
 */
Val is_in_use(const Task *t, DimSet dims, const Point *point);

/* ---- tally.c ---- */

/* A warp counts the keys of one span of rows. */
void take_span(const Task *t, Val item);

/* ---- transpose.c: tensors that lie the other way round go through shared memory ---- */

int transposing_bytes(const RowTask *task);
Val crossed_address(const Task *t, const Node *access, const Point *point);

/* Before the pass, for loads, or after it, for stores. */
void move_crossed(Task *t, bool stores);

#endif
