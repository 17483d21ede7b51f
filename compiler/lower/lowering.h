/* What the parts of lowering share. Private to this folder.
 *
 * Some words, as the generated code uses them too:
 *   job    one tile of one block. A block numbers its jobs from 0.
 *   step   one trip through the ring: a tile's worth of each operand along the summed dimension.
 *   slab   the 64 rows that one wgmma computes.
 *   piece  the 16 rows of a slab that one warp holds, by a few dozen columns. */
#ifndef LOWER_LOWERING_H
#define LOWER_LOWERING_H

#include "graph/interface.h"
#include "kernel/builder.h"

/* The members of the kernel's parameter struct that belong to one tensor. Some are NULL. */
typedef struct {
    const Symbol *map, *narrow_map, *data, *stride;
} TensorMembers;

typedef struct {
    Builder *b;
    const Source *source;
    const Interface *interface;
    const Graph *graph;
    const Plan *plan;

    /* Named constants. */
    Val tile[AXIS_COUNT], cluster[2], cluster_blocks, stages, band;
    Val consumers, threads, slabs, piece_cols, pieces, shared_bytes;
    Val *buffer_offsets, *buffer_strides; /* in the order of plan->buffers */

    /* The parameter struct. */
    const char *params_type, *origin_type;
    TensorMembers *tensors; /* by Tensor.index */
    const Symbol **sizes;   /* by Dim.index */
    const Symbol *steps, *items_along[2];

    Function *locate_tile, *fetch_piece, **store_piece /* by Tensor.index */;

    /* In the device function being built: the parameter struct's address, and shared memory's. */
    Val p, smem;
} Lowering;

/* ---- declare.c ---- */

void declare_constants(Lowering *l);
void declare_params(Lowering *l);

/* Starts a device function whose first parameters are `p` and `smem`. */
Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment);
#define CALL(l, function, ...) invoke((l)->b, function, (l)->p, (l)->smem, __VA_ARGS__)

Val param(const Lowering *l, const Symbol *field);
Val size_along(const Lowering *l, AxisId axis);
int buffer_index(const Lowering *l, const Buffer *buffer);

/* The address of one of a buffer's parts. */
Val part_of(const Lowering *l, const Buffer *buffer, Val index);

/* ---- ring.c: every mbarrier belongs to a ring ---- */

/* Barriers that are used in turn: use number `position` takes slot `position % slots`. */
typedef struct {
    const Buffer *barriers;
    Val slots;
    Val first; /* the barrier of slot 0, where several rings share the buffer */
} Ring;

Ring full_ring(const Lowering *l);
Ring issued_ring(const Lowering *l);
Ring inputs_ring(const Lowering *l, Val warp);

void init_rings(const Lowering *l);
Val ring_slot(Ring ring, Val position);
Val ring_barrier(const Lowering *l, Ring ring, Val slot);

/* Waits until the barrier of use `position`, which is in `slot`, has completed. */
void ring_wait(const Lowering *l, Ring ring, Val slot, Val position);

/* The producer's place in the ring of stages. */
typedef struct {
    Val stage, parity;
} Cursor;

Cursor start_cursor(const Lowering *l);
void wait_until_empty(const Lowering *l, Cursor cursor);
void advance_cursor(const Lowering *l, Cursor cursor);

/* Each warp that took part arrives, once. */
void release_stage(const Lowering *l, Val stage, Val lane);
void announce_issued(const Lowering *l, Val job, Val lane);

/* ---- tiles.c ---- */

void define_locate_tile(Lowering *l);
Val count_jobs(const Lowering *l);
Val cluster_rank(const Lowering *l);

/* The block's place in its cluster along an axis, and the mask of the blocks in line with it. */
Val rank_along(const Lowering *l, Val rank, AxisId axis);
Val blocks_along(const Lowering *l, Val rank, AxisId axis);

/* A corner, in the coordinates of the whole product. */
typedef struct {
    Val at[2]; /* by AxisId */
} Corner;

Corner locate_job(const Lowering *l, Val job);

/* ---- The roles ---- */

Function *define_producer(Lowering *l);
Function *define_consumer(Lowering *l, Function *epilogue);
Function *define_epilogue(Lowering *l);
Function *define_kernel(Lowering *l, Function *producer, Function *consumer);

/* ---- fragment.c: which element each of a thread's accumulators holds ---- */

/* A warp's piece of a tile. */
typedef struct {
    Val slab, chunk; /* down and across the warpgroup's part of the tile */
    Corner offset;   /* within that part */
    Corner corner;
    Val width;
} Piece;

Piece locate_piece(const Lowering *l, Corner part, Val warp, Val number);
Val values_per_thread(Val width);

/* Of value `i` in a piece. Values 2j and 2j + 1 are neighbours in a row. */
Corner place_of_value(const Lowering *l, Val lane, Val i);
Val accumulator_of_value(const Lowering *l, Val acc, Piece piece, Val i);

/* The first element of the line that a lane gives ldmatrix or stmatrix, for 16 columns. */
Corner place_of_line(const Lowering *l, Val lane, Val block, bool transposed);

/* ---- staging.c: matrices on their way through shared memory ---- */

void define_piece_copies(Lowering *l);

/* Starts fetching a tile's first input pieces. Bringing the others as far as L2 would cost 4%. */
void request_inputs(const Lowering *l, Corner part, Val warp, Val job);

/* How many pieces a warp has finished before this one: its position in the ring of inputs. */
Val piece_position(const Lowering *l, Val job, Val piece);

/* The address of an element within a staged piece. */
Val staged_address(const Lowering *l, const Staged *staged, Val piece, Corner place);

/* 16-bit matrices move between shared memory and registers in pairs, by ldmatrix and stmatrix. */
bool moves_in_pairs(const Staged *staged);
void move_pairs(const Lowering *l, const Staged *staged, Val piece, Val width, Val lane, Val pairs);

/* ---- vectors.c ---- */

/* Loads before the main loop, and shares after it, so that nothing waits for memory. */
Val *load_vectors(const Lowering *l, Corner part, Val thread);
void share_vectors(const Lowering *l, const Val *loaded, Val group, Val thread);

/* The address of a warpgroup's copy, and the value there for a place in its part of the tile. */
Val locate_vector(const Lowering *l, const Vector *vector, Val group);
Val read_vector(const Lowering *l, const Vector *vector, Val values, Corner offset);

/* ---- elements.c: dtypes and the graph's arithmetic ---- */

const char *storage_type(evt_dtype dtype);
const char *kind_type(Kind kind);
Val load_global(Builder *b, evt_dtype dtype, Val pointer);
Val load_shared(Builder *b, evt_dtype dtype, Val address);
void store_shared(Builder *b, evt_dtype dtype, Val address, Val stored);
Val decode(Builder *b, evt_dtype dtype, Val stored);
Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value);
Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high);

/* `values` is indexed by node. Given those of the leaves, this computes the rest, and assigns each
 * store's value to the place that `values` holds for it. */
void compute_nodes(const Lowering *l, Val *values);

/* ---- api.c and launcher.c ---- */

void declare_args(Builder *b, const Interface *interface);
Val begin_workspace_size(Builder *b, const Interface *interface);
Val begin_launcher(Builder *b, const Interface *interface, Val *stream);
void define_launcher(Lowering *l, Function *kernel);

#endif
