/* What a generated launcher asks of the runtime: check the arguments, describe tensors to TMA,
 * start the kernel. libevt and libevt-sim both provide all of it. */
#ifndef EVT_LAUNCH_H
#define EVT_LAUNCH_H

#include "relay.h"

#include <stdalign.h>

/* Changes with anything that generated code uses. A file compiles only against its own. */
#define EVT_KERNEL_INTERFACE 9

enum { EVT_MAX_RANK = 8 };

/* Returns from the calling function unless `call` succeeds. */
#define EVT_TRY(call)                                  \
    do {                                               \
        const evt_status evt_outcome = (call);         \
        if (evt_outcome != EVT_OK) return evt_outcome; \
    } while (0)

/* ---- Versions ---- */

/* Such as "libevt 0.1.0 (interface 2)". An object works only with the library of its headers. */
#define EVT_RUNTIME(library) \
    library " " EVT_VERSION " (interface " EVT_TEXT(EVT_KERNEL_INTERFACE) ")"
#define EVT_TEXT(macro) EVT_TEXT_OF(macro)
#define EVT_TEXT_OF(value) #value

/* The library's own EVT_RUNTIME. */
EVT_API const char *evt_linked_runtime(void);

/* Refuses two that differ. */
EVT_API evt_status evt_check_runtime(const char *kernel, const char *compiled, const char *linked);

/* ---- Arguments ---- */

typedef struct evt_size {
    const char *name;
    int64_t value;
    int64_t given;                     /* by the caller, who may leave a fixed size at 0 */
    const struct evt_size *strides_of; /* set by evt_merge_dims: whose given strides apply */
    const struct evt_size *dense;      /* along a sparse operand's rows: the size before packing */
} evt_size;

/* clang-format off */
#define EVT_SIZE(name, given) {name, given, given, NULL, NULL}
#define EVT_FIXED_SIZE(name, value, given) {name, value, given, NULL, NULL}
/* clang-format on */

typedef enum {
    EVT_OPERAND, /* of a product: many tiles read each element */
    EVT_INPUT,   /* read element by element, so an output of its shape may take its place */
    EVT_OUTPUT,
    EVT_REREAD,    /* an input that is still needed after outputs have been written */
    EVT_WORKSPACE, /* the kernels' own: all its bytes, which may be over 2^31, or a tensor there */
} evt_use;

/* An interleaved tensor has a short, fixed contiguous dimension, as in z[M, N, P=2]. That is packed
 * with its neighbour, and the two count as one row: for alignment, and in a tensor map. */
typedef enum {
    EVT_ROW_MAJOR,
    EVT_COL_MAJOR,
    EVT_ROW_INTERLEAVED,
    EVT_COL_INTERLEAVED,
    /* The dimension at that place is contiguous, and the others follow as in row-major order. */
    EVT_CONTIGUOUS_1,
    EVT_CONTIGUOUS_2,
    EVT_CONTIGUOUS_3,
    EVT_CONTIGUOUS_4,
    EVT_CONTIGUOUS_5,
    EVT_CONTIGUOUS_6,
} evt_layout;

/* The place of the dimension that lies `depth` out from the contiguous one, when packed. */
static inline int evt_place_at_depth(evt_layout layout, int rank, int depth) {
    if (layout == EVT_COL_MAJOR || layout == EVT_COL_INTERLEAVED) return depth;
    const int contiguous =
        layout < EVT_CONTIGUOUS_1 ? rank - 1 : (int)layout - EVT_CONTIGUOUS_1 + 1;
    if (depth == 0) return contiguous;
    return rank - depth > contiguous ? rank - depth : rank - depth - 1;
}

typedef struct {
    const char *name;
    evt_use use;
    evt_dtype dtype;
    const evt_size *dims[EVT_MAX_RANK + 1]; /* up to a NULL; one dimension is one evt_size */
    evt_layout layout;
    int align; /* of the address and of every stride outside a row, in elements */
    const void *data;
    const int64_t *strides; /* in elements, or NULL for packed */
} evt_tensor;

/* Refuses a NULL in place of the argument struct. */
EVT_API evt_status evt_require_args(const char *kernel, const void *args);

/* Refuses one that is negative, 2^31 or more, or not what it is fixed to. */
EVT_API evt_status evt_check_size(const char *kernel, const evt_size *size);

/* Refuses, by name, any size, address, stride or overlap that the kernel would not honour.
 * `tensors` ends with a NULL. */
EVT_API evt_status evt_check_arguments(const char *kernel, const evt_tensor *const *tensors);

/* The step along dimension `dim`, in elements: as given, or else packed. Where it is never taken
 * (a size of 1, an empty tensor), it is one that a tensor map accepts. */
EVT_API int64_t evt_stride(const evt_tensor *tensor, int dim);

/* Refuses an empty dimension that a chain's operands are picked along, if there are scores. */
EVT_API evt_status evt_check_picked(const char *kernel, const evt_size *size, bool has_scores);

/* Refuses a workspace of fewer bytes than the kernel needs. */
EVT_API evt_status evt_check_workspace(const char *kernel, size_t given, size_t needed);

/* Folds `outer` into `inner`, as [B, S] into [1, B * S], so that tiles need not stop where `inner`
 * ends. Does nothing unless the strides of every checked tensor allow it, and the new size is under
 * 2^31. A tensor must have both dimensions or neither. */
EVT_API void evt_merge_dims(const evt_tensor *const *tensors, evt_size *outer, evt_size *inner);

/* ---- Row kernels ---- */

/* Whether each row starts where one access can move `width` elements, or 16 bytes of them. */
EVT_API bool evt_is_aligned(const evt_tensor *tensor, int width);

enum { EVT_ROW_THREAD_BITS = 8 }; /* a block has 256 threads */

/* How one task's rows are shared out. A block is cut into teams, which take a row each. */
typedef struct {
    uint32_t is_wide;   /* sizes and addresses allow wide accesses */
    uint32_t team_bits; /* of a thread's number, that tell a team's threads apart */
    uint32_t groups;    /* of as many rows as a block takes at a time */
    uint32_t items;     /* those, for each span of a row; or 2^31 if that is too many to launch */
} evt_task;

/* A team has the `threads` that a row could keep busy, within its limit. */
EVT_API evt_task evt_share_rows(bool is_wide, int64_t rows, int64_t spans, int64_t threads,
                                int most_team_bits);

/* ---- Tensor maps ---- */

/* A CUtensorMap, or the simulator's equivalent. CUDA asks for 64-byte alignment, though from 13.0
 * on its own type has 128. */
typedef struct {
    alignas(64) uint64_t opaque[16];
} evt_tensor_map;

/* Describes a checked matrix to TMA, which will move boxes of `inner` elements along the contiguous
 * dimension by `outer` along the other. `swizzle` is 32, 64 or 128 bytes, or 0 for none. An empty
 * matrix gets a map that must not be copied from. */
EVT_API evt_status evt_make_map(evt_tensor_map *map, const evt_tensor *matrix, int inner, int outer,
                                int swizzle);

/* The same for a tensor of any rank, whose boxes reach `outer` along `across` and 1 along the rest.
 * The map's coordinates, at most five, are the contiguous one, `across`, and then the others in
 * declared order. A tensor may lack `across` if that is 1, as a vector does. */
EVT_API evt_status evt_make_map_across(evt_tensor_map *map, const evt_tensor *tensor,
                                       const evt_size *across, int inner, int outer, int swizzle);

/* The lines of the last box along a dimension, if the others have `most`. */
static inline int evt_edge_lines(const evt_size *across, int most) {
    return across->value < 1 ? 1 : (int)((across->value - 1) % most) + 1;
}

/* ---- Sparse operands ---- */

/* The bytes that a sparse operand keeps along `dense`. A tensor that has this as its contiguous
 * dimension describes the compressed data, whose packed rows are padded to 16 bytes. */
EVT_API evt_size evt_kept_size(const evt_size *dense);

/* It points into itself, so it cannot be copied. */
typedef struct {
    const evt_tensor *operand;
    evt_size rows, columns;
    evt_tensor array; /* to be listed for evt_check_arguments, after the operand */
} evt_metadata;

EVT_API void evt_describe_metadata(evt_metadata *metadata, const char *name,
                                   const evt_tensor *operand, const void *data);

/* A map of 8-byte elements, whose boxes are `rows` rows of one slab, taken along `along`. If that
 * is next to the operand's contiguous dimension in memory, the coordinates start with (2 * row,
 * slab) and `rows` is at most 128. Otherwise they start with (0, row, slab). The operand's other
 * dimensions follow in declared order. It may lack `along` if that is 1. */
EVT_API evt_status evt_make_metadata_map(evt_tensor_map *map, const evt_metadata *metadata,
                                         const evt_size *along, int rows);

/* The same for loads of 32-bit floats, which TMA rounds to the nearest tf32. */
EVT_API evt_status evt_make_tf32_map(evt_tensor_map *map, const evt_tensor *tensor,
                                     const evt_size *across, int inner, int outer, int swizzle);

/* ---- Kernels ---- */

/* `count` equal parts of shared memory, one after another. The simulator's reports use these. */
typedef struct {
    const char *name;
    int offset, count, bytes_each;
} evt_buffer;

typedef struct {
    const char *name;
    int first_warp, warps;
} evt_role;

/* The items run through narrow raster groups, of so many rows or else columns, so that the tiles in
 * flight at one time share their operands in L2. */
typedef struct {
    uint32_t of_rows;
    uint32_t length, breadth; /* of all items: across the groups, and along each */
    uint32_t depth;           /* of each group but the last */
    struct {
        uint32_t group, depth, last_depth;
    } reciprocals; /* in units of 2^-32 */
} evt_raster;

typedef void (*evt_entry)(void);

enum { EVT_COUNTER_BYTES = 16 };

/* Marks a ticket that is void, since no cluster was late. A launch has fewer items than this. */
#define EVT_IN_TURN 0x80000000u

typedef struct {
    const char *name;
    const char *file;
    evt_entry entry; /* EVT_ENTRY of the kernel */
    int threads;
    int cluster_blocks;
    int shared_bytes;
    const evt_buffer *buffers; /* up to one with a NULL name */
    const evt_role *roles;     /* likewise */
    int least_sm;         /* 80 or 89 if it runs on every GPU from there on; 0 for Hopper alone */
    bool may_start_early; /* it waits for earlier kernels before it touches global memory */
    bool one_item_each;   /* the grid is not persistent: it has a cluster for every item */
    uint32_t *tickets;    /* EVT_COUNTER_BYTES of the workspace that are to start at 0, or NULL */
    uint32_t clusters;    /* that the grid must have, or 0 for as many as run at once */
} evt_kernel;

/* Not if its counter is zeroed first. */
static inline bool evt_starts_early(const evt_kernel *kernel) {
    return kernel->may_start_early && !kernel->tickets;
}

/* The stream's share of its GPU, as a Hopper kernel of this size finds it. If that cannot be told,
 * it is the H100, and the launch will say why. For a GPU, cuda_launch.h makes this a macro. */
EVT_API evt_gpu evt_find_gpu(evt_entry entry, int threads, int shared_bytes, evt_stream stream);

/* Refuses a cluster that the GPU has no room for, before an earlier launch of the call has written.
 */
EVT_API evt_status evt_check_cluster(const char *kernel, const evt_gpu *gpu, int blocks);

/* For a file with both targets: whether the stream's GPU gets its sm_90a code. Refuses one that
 * gets neither that nor code for `least_sm` or later. For a GPU, cuda_launch.h makes this a macro.
 */
EVT_API evt_status evt_find_code(const char *kernel, int least_sm, evt_stream stream,
                                 bool *is_hopper);

/* Starts a persistent grid for `items` items of work, at least one, each for one cluster: as many
 * clusters as the stream's SMs hold at once, and no more than there are items. The kernel counts
 * items in 32 bits, so 2^31 or more are refused. Launches with the very list that was last checked
 * make up one call, and each may read what those before it wrote. For a GPU, cuda_launch.h makes
 * this a macro. */
EVT_API evt_status evt_launch(const evt_kernel *kernel, const void *params, int64_t items,
                              const evt_tensor *const *tensors, evt_stream stream);

#endif
