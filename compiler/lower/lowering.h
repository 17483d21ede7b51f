/* What the parts of lowering share. Private to this folder.
 *
 * Some words, as the generated code uses them too:
 *   job    one tile of one block. A block numbers its jobs from 0.
 *   step   one trip through the ring: a tile's worth of each operand along a summed dimension.
 *   slab   the 64 rows that one wgmma computes.
 *   piece  the 16 rows of a slab that one warp holds, by a few dozen columns. */
#ifndef LOWER_LOWERING_H
#define LOWER_LOWERING_H

#include "graph/interface.h"
#include "kernel/builder.h"

/* Something that the launcher tells the kernels. Fields that its kind does not use are zero. */
typedef enum {
    PARAM_MAP,       /* of `tensor`, for boxes of `inner` by `outer` along `dim` */
    PARAM_DATA,      /* the address of `tensor`, or its value */
    PARAM_STRIDE,    /* of `tensor` along `dim` */
    PARAM_TEMPORARY, /* the address of `temporary` */
    PARAM_EXTENT,    /* how far `dim` is walked, once names have been merged */
    PARAM_SIZE,      /* the size of `dim`, as the caller gave it */
    PARAM_STEPS,     /* along `dim`, which is summed */
    PARAM_TILES,     /* along `dim`, which is axis number `inner` */
    PARAM_ITEMS,     /* the same, in clusters, and through all of the axis's names */
} ParamKind;

typedef struct {
    ParamKind kind;
    int inner, outer, line_bytes;
    const Tensor *tensor;
    const Dim *dim;
    const Temporary *temporary;
    const Symbol *member;
} KernelParam;

/* A kernel that the launcher starts. */
typedef struct {
    Function *function;
    const Sweep *sweep; /* NULL for the tile kernel */
    int threads, results_per_block, shared_bytes;
} Launch;

typedef struct {
    Builder *b;
    const Source *source;
    const Interface *interface;
    const Graph *graph;
    const Plan *plan;
    const Placement *placement;

    /* Named constants. */
    Val tile[AXIS_COUNT], cluster[AXIS_COUNT], cluster_blocks, stages, band;
    Val consumers, threads, slabs, piece_cols, chunks, shared_bytes;
    Val *step_sizes;                      /* by the Dim.index of a phase */
    Val *buffer_offsets, *buffer_strides; /* in the order of plan->buffers */

    Decl *params, *tile_type;
    VEC(KernelParam *) parameters;
    const Symbol **tile_members; /* by Dim.index */
    Function *locate_tile, *fetch_piece, **store_piece /* by the id of a staged store */;
    VEC(Launch *) launches;

    /* In the device function being built: the parameter struct's address, and shared memory's. */
    Val p, smem;
} Lowering;

/* ---- constants.c ---- */

void declare_constants(Lowering *l);

/* The address of one of a buffer's parts, and the bytes in each. */
Val part_of(const Lowering *l, const Buffer *buffer, Val index);
Val part_bytes(const Lowering *l, const Buffer *buffer);

/* ---- params.c: the struct gains a member when one is first asked for ---- */

void declare_params(Lowering *l);
Val param(Lowering *l, KernelParam wanted);
Val extent_of(Lowering *l, const Dim *dim);
Val steps_of(Lowering *l, const Phase *phase);

/* Starts a device function whose first parameters are `p` and `smem`. */
Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment);
#define CALL(l, function, ...) invoke((l)->b, function, (l)->p, (l)->smem, __VA_ARGS__)

/* ---- global.c: global memory, by named coordinates ---- */

typedef struct {
    Val at[MAX_DIMS]; /* by Dim.index */
} Point;

/* The element that a load or store means, or a reduction's finished result, and how it is held. */
Val address_at(Lowering *l, const Node *access, const Point *point);
evt_dtype held_as(const Node *access);
Val read_at(Lowering *l, const Node *access, const Point *point);

/* Along a reduced axis, partial results count pieces' rows and whole tiles' columns. */
int part_length(const Lowering *l, const Temporary *temporary, const Dim *dim);
Val temporary_extent(Lowering *l, const Temporary *temporary, const Dim *dim);
Val temporary_address(Lowering *l, const Temporary *temporary, const Point *point);
const char *temporary_type(const Temporary *temporary);

/* A box for the copy engine: `inner` along the contiguous dimension by `outer` along `across`. */
typedef struct {
    const Node *access;
    const Dim *across;
    int inner, outer, line_bytes;
} Box;

Val map_for(Lowering *l, Box box);

/* Calls tma_VERB_Nd on the arguments `before`, the map, the corner's coordinates and `after`. */
void copy_box(Lowering *l, const char *verb, Box box, Val map, const Point *corner,
              const Val *before, int before_count, const Val *after, int after_count);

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
Val count_jobs(Lowering *l);
Val cluster_rank(const Lowering *l);

/* The block's place in its cluster along an axis, and the mask of the blocks in line with it. */
Val rank_along(const Lowering *l, Val rank, AxisId axis);
Val blocks_along(const Lowering *l, Val rank, AxisId axis);

/* Rows and columns. */
typedef struct {
    Val at[AXIS_COUNT];
} Offset;

/* The coordinates of the element at `offset` in a tile, and whether that lies inside the product.
 */
Point point_in_tile(const Lowering *l, Val tile, Offset offset);
Val is_inside(Lowering *l, const Point *point, DimSet along);

/* Takes `index` apart into coordinates along `dims`, the last of them changing fastest. */
void split_index(Lowering *l, Val index, DimSet dims, const Temporary *counted_in, Point *point);
Val count_along(Lowering *l, DimSet dims, const Temporary *counted_in, const char *type);

/* ---- The kernels ---- */

Function *define_producer(Lowering *l);
Function *define_consumer(Lowering *l, Function *epilogue);
Function *define_epilogue(Lowering *l);
/* Starts a kernel, and sets `p` and `smem` for it. */
Function *begin_kernel(Lowering *l, const char *name, Val threads, const char *comment);
Launch define_tile_kernel(Lowering *l, Function *producer, Function *consumer);
Launch define_sweep(Lowering *l, const Sweep *sweep);

/* ---- fragment.c: which element each of a thread's accumulators holds ---- */

/* A warp's piece of a tile. */
typedef struct {
    Val slab, chunk; /* down the warpgroup's slabs, and across */
    Offset offset;
    Val width;
} Piece;

enum { ROWS_PER_THREAD = 2, LANES_PER_ROW = 4 };

Val first_row_of_piece(const Lowering *l, Val warp, Val slab);
Piece locate_piece(const Lowering *l, Val slab, Val first_row, Val chunk);
Val values_per_thread(Val width);
Val accumulators_per_slab(const Lowering *l);

/* Of value `i` in a piece: which of the thread's rows and columns it has, and where those are. */
Val row_number(Val i);
Val column_number(Val i);
Val row_of(Val lane, Val number);
Val column_of(Val lane, Val number);
Offset place_of_pair(const Lowering *l, Val lane, Val i);
Val accumulator_of_value(const Lowering *l, Val acc, int accumulator, Piece piece, Val i);

/* The first element of the line that a lane gives ldmatrix or stmatrix, for 16 columns. */
Offset place_of_line(const Lowering *l, Val lane, Val block, bool transposed);

/* ---- staging.c: matrices on their way through shared memory ---- */

void define_piece_copies(Lowering *l);

/* Every pass that reads a matrix fetches its pieces anew. A warp's fetches are numbered by slab,
 * pass and chunk; the position counts those of its earlier jobs too. */
bool reads_matrices(const Lowering *l, const TilePass *pass);
int fetches_per_tile(const Lowering *l);
Val fetch_number(const Lowering *l, const TilePass *pass, Piece piece);
Val fetch_position(const Lowering *l, Val job, Val number);

/* Starts fetching a tile's first input pieces. Bringing the others as far as L2 would cost 4%. */
void request_inputs(Lowering *l, Val tile, Val warp, Val job);

/* The address of a thread's value `i`, whose pair starts at `pair`, within a staged piece. */
Val staged_value_address(const Lowering *l, const Staged *staged, const Node *access, Val piece,
                         Offset pair, Val i);

void move_pairs(const Lowering *l, const Staged *staged, Val piece, Val width, Val lane, Val pairs);

/* ---- vectors.c ---- */

/* Loads before the main loop, and shares after it, so that nothing waits for memory. */
Val *load_vectors(Lowering *l, Val tile, Val thread);
void share_vectors(const Lowering *l, const Val *loaded, Val group, Val thread);

/* The address of a warpgroup's copy, and the value there for a place in the tile. */
Val locate_vector(const Lowering *l, const Vector *vector, Val group);
Val read_vector(const Lowering *l, const Vector *vector, Val values, Offset offset);

/* ---- dtypes.c ---- */

const char *storage_type(evt_dtype dtype);
const char *kind_type(Kind kind);
Val load_global(Builder *b, const char *type, Val pointer);
Val load_shared(Builder *b, const char *type, Val address);
void store_shared(Builder *b, const char *type, Val address, Val stored);
Val decode(Builder *b, evt_dtype dtype, Val stored);
Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value);
Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high);

/* ---- elements.c: the graph's arithmetic on one element ---- */

typedef struct Element Element;
struct Element {
    Lowering *l;
    void *context;
    Point point;
    /* The value of a load, a reduction or an accumulator, and what becomes of a root's operand. */
    Val (*leaf)(Element *element, const Node *leaf);
    void (*root)(Element *element, const Node *root, Val value);
};

void compute_element(Element *element, Nodes roots);
Val *per_node(const Lowering *l);

/* ---- states.c: a reduction is a state, and a way to combine two ---- */

const char *state_type(const Node *reduction);
Val empty_state(Builder *b, const Node *reduction);
Val state_of(Builder *b, const Node *reduction, Val value, const Point *point);

/* Takes in one more value, from a higher index than any so far, unless it is not `inside`. */
Val extend_state(Builder *b, const Node *reduction, Val state, Val value, const Point *point,
                 Val inside);
Val combine_states(Builder *b, const Node *reduction, Val first, Val second);
Val result_of_state(Builder *b, const Node *reduction, Val state);
const char *state_name(Arena *arena, const Node *reduction);

/* ---- tile_reduce.c: reductions in the epilogue ---- */

/* A warp in its tile. */
typedef struct {
    Lowering *l;
    Val tile, lane, first_row;
    Val *states; /* by Node.id: of a reduction under way, or the results of a local one */
} Reducer;

/* A reduction that runs across the columns lasts for a slab, and any other for one piece. */
void start_reductions(Reducer *r, const TilePass *pass, bool across_columns);
void reduce_value(const Reducer *r, const Node *reduction, Val value, Val i, const Point *point);
void finish_piece_reductions(const Reducer *r, const TilePass *pass, Piece piece);
void finish_slab_reductions(Reducer *r, const TilePass *pass);

/* ---- api.c and launcher.c ---- */

void declare_args(Builder *b, const Interface *interface);
Val begin_workspace_size(Builder *b, const Interface *interface);
Val begin_launcher(Builder *b, const Interface *interface, Val *stream);
void define_launcher(Lowering *l);

#endif
