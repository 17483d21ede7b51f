/* What the parts of the epilogue share. */
#ifndef LOWER_EPILOGUE_EPILOGUE_H
#define LOWER_EPILOGUE_EPILOGUE_H

#include "lower/copies.h"
#include "lower/fragment.h"

/* ---- inputs.c and outputs.c: matrices on their way through shared memory ---- */

void define_subtile_fetches(Lowering *l);
void define_subtile_stores(Lowering *l);

/* Every pass that reads a matrix fetches its subtiles anew. */
bool reads_matrices(const Lowering *l, const TilePass *pass);
Val fetch_number(const Lowering *l, const TilePass *pass, Subtile subtile);

/* Starts fetching a tile's first input subtiles. Bringing the others as far as L2 would cost 4%. */
void request_inputs(const Consumer *c);

/* Waits for fetch `number` and returns its slot; later, gives that slot to a further subtile. */
Val await_fetch(const Consumer *c, Val number);
void refill_slot(const Consumer *c, Val number, Val slot);

/* The address of a thread's value `i`, whose pair starts at `pair`, within a staged subtile. An
 * interleaved tensor's picks lie side by side from there. */
int byte_of_pick(const Node *access);
Val staged_value_address(const Lowering *l, const Transfer *staged, Val subtile, Offset pair,
                         Val i);

void move_pairs(const Lowering *l, const Transfer *staged, Val subtile, Val width, Val lane,
                Val pairs);

/* ---- inputs.c: vectors ---- */

/* Loads before the main loop, and shares after it, so that nothing waits for memory. */
Val *load_vectors(Lowering *l, Val tile, Val thread);
void share_vectors(const Lowering *l, const Val *loaded, Val group, Val thread);

/* The address of a warpgroup's copy, and what it holds for a thread's value `i` of a subtile. */
Val locate_vector(const Lowering *l, const Vector *vector, Val group);
Val read_vector(const Consumer *c, const Vector *vector, Val values, Offset subtile, Val i);

/* ---- reductions.c ---- */

/* A warp in a slab of its tile. */
typedef struct {
    Consumer c;
    Val slab, first_row;
    Val columns_left; /* from the thread's first in the subtile in hand, to the tensor's end */
    Val *states;      /* by Node.id: of a reduction under way */
    Val *results;     /* likewise, of a local one: a thread's own, or an address in shared memory */
    Val *parts;       /* likewise, of a spread one: this tile's states, for each slab */
} Reducer;

/* A reduction down the rows alone lasts for one subtile, or one stack of them; any other for a
 * slab. */
void start_pass_reductions(Reducer *r, const TilePass *pass);
void start_reductions(Reducer *r, const TilePass *pass, bool for_subtile);
Val count_columns_left(const Reducer *r, Subtile subtile);
void reduce_value(const Reducer *r, const Node *reduction, Subtile subtile, Val i,
                  const Point *point, Val value);
void finish_subtile_reductions(const Reducer *r, const TilePass *pass, Subtile subtile);
void finish_slab_reductions(const Reducer *r, const TilePass *pass);
Val read_local(const Reducer *r, const Node *reduction, Subtile subtile, Val i, Offset in_tile);

/* Among the runs along an axis that a reduction keeps apart: how many, and which `offset` is in. */
int count_kept_runs(const Lowering *l, const Node *reduction, AxisId id);
Val kept_run(const Lowering *l, const Node *reduction, AxisId id, Val offset);

/* ---- exchange.c: local reductions down the rows, which all of a tile's warps take part in ---- */

/* NULL if the reduction has none. */
const Exchange *exchange_for(const Lowering *l, const Node *reduction);
void offer_state(const Reducer *r, const Exchange *exchange, Val column, Val state);
void exchange_states(Reducer *r, const TilePass *pass);
Val read_exchanged(const Reducer *r, const Node *reduction, Val column);

/* ---- spread.c: local reductions along rows that a cluster's tiles have between them ---- */

/* NULL if the reduction has none. */
const Inbox *inbox_for(const Lowering *l, const Node *reduction);

/* Turns the pass's `parts` into `results`. */
void finish_spread_rows(const Reducer *r, const TilePass *pass);

/* ---- epilogue.c and outputs.c ---- */

typedef struct {
    Lowering *l;
    Reducer reducer;
    Consumer *c; /* the reducer's */

    /* Of the subtile in hand, and of value `i` in it. */
    const TilePass *pass;
    Nodes hoisted;     /* the values of its rows */
    const bool *given; /* by Node.id: those, and what the pass is given */
    Subtile subtile;
    Val fetch, input_slot, i;
    Offset pair;

    /* By the node of a load or a store. */
    Val *buffers;   /* where a vector has its values, or a matrix its subtile */
    Val *registers; /* a scalar, an input's pairs, an output's values, or what is hoisted */
} Epilogue;

Function *define_epilogue(Lowering *l);

/* A name such as "y_pairs". */
const char *suffixed(const Epilogue *e, const Node *access, const char *suffix);

/* Notes where the subtile in hand lies, for each of the matrix's accesses. */
void locate_buffer(Epilogue *e, const Transfer *staged, Val slot);

void stage_outputs(Epilogue *e);
void send_outputs(const Epilogue *e);

#endif
