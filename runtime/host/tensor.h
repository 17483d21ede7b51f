/* Facts that follow from a tensor's description. */
#ifndef EVT_HOST_TENSOR_H
#define EVT_HOST_TENSOR_H

#include "evt/launch.h"

int evt_tensor_rank(const evt_tensor *tensor);

/* Its dimensions as they lie in memory when packed: at depth 0, the contiguous one. */
int evt_dim_at_depth(const evt_tensor *tensor, int depth);

/* The dimension whose stride is 1, or -1 for a tensor with no dimensions. */
int evt_contiguous_dim(const evt_tensor *tensor);

/* The dimension that is packed with a short contiguous one, or -1 if the layout has none. */
int evt_interleaved_dim(const evt_tensor *tensor);

/* A row is the contiguous dimension, together with the interleaved one. */
bool evt_is_in_row(const evt_tensor *tensor, int dim);
int64_t evt_row_length(const evt_tensor *tensor);

/* For either array of a sparse operand, the size that it is sparse along. Otherwise NULL. */
const evt_size *evt_sparse_size(const evt_tensor *tensor);

/* How many rows of metadata lie between neighbours along `dim`. The operand is not empty. */
int64_t evt_metadata_step(const evt_tensor *operand, int dim);

/* The place of `size` among the tensor's dimensions, or -1. */
int evt_find_dim(const evt_tensor *tensor, const evt_size *size);

bool evt_tensor_is_empty(const evt_tensor *tensor);

/* From the first byte of a checked tensor to one past its last, gaps included. 0 if it is empty. */
int64_t evt_tensor_span_bytes(const evt_tensor *tensor);

static inline bool evt_is_written(const evt_tensor *tensor) {
    return tensor->use == EVT_OUTPUT || tensor->use == EVT_WORKSPACE;
}

static inline int evt_element_bytes(const evt_tensor *tensor) {
    return evt_dtype_describe(tensor->dtype)->bytes;
}

#endif
