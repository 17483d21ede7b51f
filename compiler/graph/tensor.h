/* A kernel's named dimensions, and the tensors and scalars that it takes. */
#ifndef GRAPH_TENSOR_H
#define GRAPH_TENSOR_H

#include "base/diag.h"
#include "evt/launch.h"
#include "graph/op.h"

enum { MAX_DIMS = 64, MAX_TENSORS = 128, SIZE_AT_RUN_TIME = -1 };

/* What TMA needs of addresses and strides, and so the default for matrices. */
enum { TMA_ALIGN_BYTES = 16 };

typedef struct Dim {
    const char *name;
    Span span;     /* of its first mention */
    int index;     /* in order of first mention */
    bool implied;  /* a pass added it, so no tensor has it and no caller gives it */
    int64_t fixed; /* the size, or SIZE_AT_RUN_TIME */

    /* Of one that a pass added for tensors in the workspace. Each may be NULL but for the first. */
    const struct Formula *derived; /* its size, from those of earlier dimensions */
    const struct Tensor *lengths;  /* it is ragged: only as many places count as this cut says */
    const struct Formula *typical; /* of those lengths */
    const struct Dim *stands_for;  /* in a schedule */
} Dim;

/* In a schedule or a message, sorted rows go by a dimension of the source. */
static inline const Dim *written_dim(const Dim *dim) {
    return dim->stands_for ? dim->stands_for : dim;
}

static inline const char *written_name(const Dim *dim) {
    return written_dim(dim)->name;
}

/* Bit i stands for the dimension with index i. */
typedef uint64_t DimSet;

static inline DimSet dim_bit(const Dim *dim) {
    return (DimSet)1 << dim->index;
}

static inline int dim_count(DimSet dims) {
    return __builtin_popcountll(dims);
}

/* --example NAME=SHAPE:STRIDES:OFFSET, all in elements. */
typedef struct {
    const char *name;
    int rank;
    int64_t shape[EVT_MAX_RANK], strides[EVT_MAX_RANK], offset;
} Example;

/* Why a value goes through memory, from one launch to a later one. */
typedef enum {
    CUT_NONE,
    CUT_OPERAND, /* TMA takes operands from memory */
    CUT_SCALE,   /* a main loop can only load its scales */
    CUT_LINK,    /* nor can it reduce or multiply anything else between two chained products */
    CUT_SHARE,   /* several tiles share a chained product's sum */
    CUT_SHAPE,   /* it meets a value whose tiles are not its own */
    CUT_LATER,   /* it meets a value that is known only once its own kernel has ended */
    CUT_UNFUSED, /* no tile has room for what follows it */
    CUT_INDEX,   /* it says where in memory another value lies */
    CUT_PICKED,  /* it is picked from by an index, in another order than it is computed in */
    CUT_GATHER,  /* TMA cannot gather the rows of an operand, so they are copied together first */
    CUT_SORT,    /* it is a step in sorting rows by group */
} Cut;

typedef struct Tensor {
    const char *name;
    Span span; /* of the name, or of a cut's value */
    int index; /* in order of declaration: inputs, outputs, and then cuts */
    evt_use use;
    Cut cut;
    evt_dtype dtype;
    const char *dtype_constant; /* that the source names the dtype by, or NULL */
    bool by_value;              /* `alpha: f32`, as against `alpha: f32[]` */
    int rank;
    const Dim *dims[EVT_MAX_RANK];
    evt_layout layout;  /* never an interleaved one: that is the next field */
    bool interleaved;   /* its short contiguous dimension is packed with its neighbour */
    bool sparse;        /* 2:4 along its contiguous dimension, with metadata beside it */
    bool scattered;     /* an output of which only the elements that an index names are written */
    bool decodable;     /* a cut that the checker found narrow: the host too can work it out */
    bool stays_on_chip; /* a cut that some variant chains: no check can see what it holds */
    int max_alignment;  /* PyTorch Inductor's figure, if an example gave the layout; otherwise 0 */
    int align;          /* in elements: as written, or the default */
    Span align_span;    /* NOWHERE for the default */
    Span sparse_span;   /* of that attribute */

    const Example *example; /* that gave the layout and the alignment, or NULL */

    /* A computed operand with its rows sorted by group: the one of the checked graph that it stands
     * for, and the cut that says where each row went. */
    const struct Tensor *unsorted, *places;

    /* Of an output that later kernels load: the cut that it has replaced, and whose `cut` it has.
     */
    const struct Tensor *holds;
} Tensor;

typedef VEC(Tensor *) Tensors;

DimSet tensor_dims(const Tensor *tensor);

/* Its dimensions as they lie in memory when packed: at depth 0, the contiguous one. */
const Dim *dim_at_depth(const Tensor *tensor, int depth);

static inline int place_at_depth(const Tensor *tensor, int depth) {
    return evt_place_at_depth(tensor->layout, tensor->rank, depth);
}

/* The dimension whose stride is 1, or NULL for a scalar. */
const Dim *contiguous_dim(const Tensor *tensor);

/* The same or, for an interleaved tensor, the neighbour that it is packed with. */
const Dim *row_dim(const Tensor *tensor);

/* Whether the contiguous dimension is fixed at under 16 bytes. A sparse format pads its own. */
bool has_short_rows(const Tensor *tensor);

/* Whether a tensor map can move such rows with their neighbour, and cut them into picks. */
bool interleaves_well(const Tensor *tensor);

/* Whether an output has the shape to lie where an input does. */
bool could_replace(const Tensor *output, const Tensor *input);

/* Whether it is an output that a later kernel could load as quickly as such a cut. */
bool could_hold(const Tensor *output, evt_dtype dtype, DimSet dims);

/* An array beside a tensor, without which its stored elements mean nothing. Each row has `bytes` of
 * it for a panel of `places` along the contiguous dimension. It is stored panel by panel. */
typedef struct {
    const char *suffix; /* that its name adds to the tensor's */
    int places, bytes;
} Companion;

/* NULL if the elements stand alone. */
const Companion *companion_of(const Tensor *tensor);

/* The places along the contiguous dimension for each element that is stored. */
int tensor_compression(const Tensor *tensor);

/* The same for each unit of dtype_bytes in memory, which may hold two nibbles. */
int tensor_packing(const Tensor *tensor);

/* What one place takes in memory, with its share of a companion. */
double bytes_per_place(const Tensor *tensor);

/* "row_major", "col_major" or, for a dimension in the middle, "M contiguous". */
const char *layout_text(Arena *arena, const Tensor *tensor);

/* As declared, without attributes: "bf16[M, K=64]". */
const char *tensor_type_text(Arena *arena, const Tensor *tensor);

bool dtype_find(const char *name, evt_dtype *dtype);
Kind dtype_kind(evt_dtype dtype);

/* The dtype that holds just the values of a kind. */
evt_dtype kind_dtype(Kind kind);

/* As the runtime's evt_dtype_round, _encode and _decode, whose doubles do not hold every i64. */
Number dtype_round(evt_dtype dtype, Number value);
void dtype_encode(evt_dtype dtype, Number value, void *element);
Number dtype_decode(evt_dtype dtype, const void *element);

static inline const char *dtype_name(evt_dtype dtype) {
    return evt_dtype_describe(dtype)->name;
}

static inline bool dtype_is_fp8(evt_dtype dtype) {
    return dtype == EVT_E4M3 || dtype == EVT_E5M2;
}

static inline int dtype_bits(evt_dtype dtype) {
    return evt_dtype_describe(dtype)->bits;
}

static inline bool dtype_is_nibble(evt_dtype dtype) {
    return dtype_bits(dtype) == 4;
}

/* The fewest elements that fill whole bytes. */
static inline int least_alignment(evt_dtype dtype) {
    return 1 + dtype_is_nibble(dtype);
}

/* Of an element on its own, as the host and registers hold it. */
static inline int dtype_bytes(evt_dtype dtype) {
    return evt_dtype_describe(dtype)->bytes;
}

#endif
