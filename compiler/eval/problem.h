/* A kernel together with sizes and data. */
#ifndef EVAL_PROBLEM_H
#define EVAL_PROBLEM_H

#include "eval/point.h"
#include "graph/graph.h"

/* ---- The values of a tensor in host memory, laid out as the kernel takes them ---- */

/* Fills what nobody has written. It reads as NaN in every type that has one. */
enum { POISON = 0xff, NIBBLE = 0xf };

/* A row runs along the contiguous dimension, and on through its neighbour if the two are
 * interleaved. Rows lie as the tensor's example has them, or else are padded to the declared
 * alignment. A sparse operand is held dense, and a nibble in the low half of a byte of its own. */
typedef struct {
    const Tensor *tensor;
    int64_t strides[EVT_MAX_RANK]; /* in elements */
    size_t row_bytes;              /* without the padding */
    size_t bytes;
    uint8_t *data;
} Array;

/* What array_new would allocate. */
double array_bytes(const Tensor *tensor, const Point *sizes);

/* All poison, padding included. */
Array array_new(Arena *arena, const Tensor *tensor, const Point *sizes);

/* The same memory, seen at smaller sizes. */
Array array_corner(const Array *array, const Point *sizes);

/* A walk over these meets the start of each row. */
DimSet array_rows(const Array *array);

/* The coordinates of the element at this place in the row that starts at `row`. */
Point array_along_row(const Array *array, const Point *sizes, const Point *row, size_t place);

int64_t array_step_bytes(const Array *array, const Dim *dim);

/* The picks stand in for those coordinates of `at`. */
uint8_t *array_picked_element(const Array *array, const Picks *picks, const Point *at);

uint8_t *array_element(const Array *array, const Point *at);
Number array_get(const Array *array, const Point *at);
void array_set(const Array *array, const Point *at, Number value);

/* As dtype_encode, for a value that is given rather than stored: e5m2 keeps its infinities. */
void encode_given(evt_dtype dtype, Number value, uint8_t *element);

/* Sets every element to 0, and leaves the padding alone. */
void array_clear(const Array *array, const Point *sizes);

/* Nibbles, two to a byte as a kernel takes them, and the reverse for an array that starts with such
 * bytes. */
uint8_t *array_packed(Arena *arena, const Array *array);
void array_unpack(const Array *array);

bool is_poison(const uint8_t *bytes, size_t count);
bool array_padding_is_poison(const Array *array, const Point *sizes);

/* ---- Problems ---- */

typedef struct {
    const Graph *graph;
    Point sizes;
    Array *arrays;           /* by Tensor.index, scalars and computed operands included */
    bool drawn[MAX_TENSORS]; /* likewise: the input is random */
    bool *decoded; /* likewise: the kernel keeps the operand to itself, and the host has worked it
                      out */
} Problem;

static inline bool is_seen_store(const Node *node) {
    return node->type == NODE_STORE && !node->tensor->stays_on_chip;
}

/* Every tensor holds poison. One that stays on the chip has no bytes. */
Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes);

bool has_empty_size(const Problem *problem);

/* Of all the products. */
double problem_multiply_adds(const Problem *problem);

#endif
