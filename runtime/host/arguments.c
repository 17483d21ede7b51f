/* The one validator of every kernel's arguments. */
#include "evt_sparse.h"
#include "host/allocations.h"
#include "host/call.h"
#include "host/error.h"
#include "host/overlap.h"
#include "host/tensor.h"

#include <inttypes.h>
#include <stdio.h>

/* The first is the limit of a tensor map. The second is past any address space, and leaves room
 * to add offsets in 64 bits. */
#define MAX_STRIDE_BYTES (INT64_C(1) << 40)
#define MAX_SPAN_BYTES (INT64_C(1) << 57)

#define REFUSE(format, ...) evt_fail(EVT_BAD_ARGUMENT, "%s: " format, kernel, __VA_ARGS__)

/* These run on every launch, where a division is slow enough to show. Every element's size is a
 * power of two, and so is nearly every alignment. */
static int64_t in_elements(const evt_tensor *tensor, int64_t bytes) {
    return 8 * bytes >> __builtin_ctz(evt_element_bits(tensor));
}

static bool is_multiple(uint64_t value, unsigned unit) {
    return (unit & (unit - 1) ? value % unit : value & (unit - 1)) == 0;
}

evt_status evt_check_size(const char *kernel, const evt_size *size) {
    if (size->given != 0 && size->given != size->value)
        return REFUSE("%s is %" PRId64 ", but the kernel was compiled for %s=%" PRId64, size->name,
                      size->given, size->name, size->value);
    if (size->value < 0 || size->value > INT32_MAX)
        return REFUSE("%s is %" PRId64 "; a size must be from 0 to 2^31 - 1", size->name,
                      size->value);
    return EVT_OK;
}

static evt_status check_sparse_size(const char *kernel, const evt_tensor *tensor) {
    const evt_size *size = evt_sparse_size(tensor);
    if (!size) return EVT_OK;
    EVT_TRY(evt_check_size(kernel, size));
    if (size->value % EVT_SPARSE_GROUP == 0) return EVT_OK;
    return REFUSE("%s is %" PRId64 ", but %s is sparse along it and so needs a multiple of %d",
                  size->name, size->value, tensor->name, EVT_SPARSE_GROUP);
}

static evt_status check_stride(const char *kernel, const evt_tensor *tensor, int dim,
                               int64_t stride) {
    const char *along = tensor->dims[dim]->name;
    if (dim == evt_contiguous_dim(tensor) && stride != 1)
        return REFUSE("%s has stride %" PRId64 " along %s, which is declared contiguous and so "
                      "must have stride 1",
                      tensor->name, stride, along);
    const evt_size *contiguous = tensor->dims[evt_contiguous_dim(tensor)];
    if (dim == evt_interleaved_dim(tensor) && stride != contiguous->value)
        return REFUSE("%s has stride %" PRId64 " along %s, which is packed with %s and so must "
                      "have stride %" PRId64,
                      tensor->name, stride, along, contiguous->name, contiguous->value);
    if (stride < 0)
        return REFUSE("%s has stride %" PRId64 " along %s; a stride cannot be negative",
                      tensor->name, stride, along);
    if (stride >= in_elements(tensor, MAX_STRIDE_BYTES))
        return REFUSE("%s has a stride of 2^40 bytes or more along %s", tensor->name, along);
    return EVT_OK;
}

static evt_status check_span(const char *kernel, const evt_tensor *tensor, const int64_t *strides) {
    const int64_t most = in_elements(tensor, MAX_SPAN_BYTES);
    int64_t last = 0;
    for (int dim = 0; tensor->dims[dim]; dim++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->dims[dim]->value - 1, strides[dim], &reach) ||
            reach >= most - last)
            return REFUSE("the sizes and strides of %s reach beyond any memory", tensor->name);
        last += reach;
    }
    return evt_check_allocation(kernel, tensor->name, tensor->data,
                                (size_t)evt_bytes_of(tensor, last + 1));
}

static bool must_be_aligned(const evt_tensor *tensor, int dim) {
    return !evt_is_in_row(tensor, dim) && tensor->dims[dim]->value > 1;
}

/* The largest power of two that divides the address and those strides, in elements. */
static int64_t actual_alignment(const evt_tensor *tensor) {
    uint64_t bits = 8 * (uintptr_t)tensor->data / evt_element_bits(tensor);
    for (int dim = 0; tensor->dims[dim]; dim++)
        if (must_be_aligned(tensor, dim)) bits |= evt_stride(tensor, dim);
    return (int64_t)(bits & -bits);
}

typedef struct {
    char text[64];
} Remedy;

/* A sparse operand cannot be declared with less than its format's alignment. */
static Remedy other_remedy(const evt_tensor *tensor) {
    Remedy remedy = {""};
    const int64_t actual = actual_alignment(tensor);
    if (!evt_sparse_size(tensor) || actual >= EVT_SPARSE_ROW_UNIT)
        snprintf(remedy.text, sizeof remedy.text, ", or declare it align(%" PRId64 ")", actual);
    return remedy;
}

static evt_status check_alignment(const char *kernel, const evt_tensor *tensor,
                                  const int64_t *strides) {
    const int bytes = evt_element_bytes(tensor), unit = (int)evt_bytes_of(tensor, tensor->align);
    const uintptr_t address = (uintptr_t)tensor->data;
    if (!is_multiple(address, bytes))
        return REFUSE("%s is at %p, which is not a multiple of its %d-byte elements", tensor->name,
                      tensor->data, bytes);
    if (!is_multiple(address, unit))
        return REFUSE("%s is at %p, which is not a multiple of %d bytes; move it%s", tensor->name,
                      tensor->data, unit, other_remedy(tensor).text);
    for (int dim = 0; tensor->dims[dim]; dim++)
        if (!is_multiple(strides[dim], tensor->align) && must_be_aligned(tensor, dim))
            return REFUSE("%s has stride %" PRId64 " along %s, which is not a multiple of %d bytes "
                          "(%d elements); pad it%s",
                          tensor->name, strides[dim], tensor->dims[dim]->name, unit, tensor->align,
                          other_remedy(tensor).text);
    return EVT_OK;
}

/* Rows start on a byte, and a kernel writes no half of one. */
static evt_status check_whole_bytes(const char *kernel, const evt_tensor *tensor,
                                    const int64_t *strides) {
    if (evt_element_bits(tensor) >= 8) return EVT_OK;
    const evt_size *row = tensor->dims[evt_contiguous_dim(tensor)];
    if (tensor->use == EVT_OUTPUT && row->value % 2)
        return REFUSE(
            "%s is %" PRId64
            ", but the output %s has two elements to a byte along it, and so needs an even size",
            row->name, row->value, tensor->name);
    for (int dim = 0; tensor->dims[dim]; dim++)
        if (strides[dim] % 2 && must_be_aligned(tensor, dim))
            return REFUSE("%s has stride %" PRId64
                          " along %s, which would start a row in the middle of a byte; pad it",
                          tensor->name, strides[dim], tensor->dims[dim]->name);
    return EVT_OK;
}

static evt_status check_workspace_address(const char *kernel, const evt_tensor *workspace) {
    if (evt_tensor_is_empty(workspace)) return EVT_OK;
    if (!workspace->data)
        return REFUSE("%s is NULL, but these sizes need one; ask %s_workspace_size how large",
                      workspace->name, kernel);
    if ((uintptr_t)workspace->data % workspace->align)
        return REFUSE("%s is at %p, which is not a multiple of %d bytes", workspace->name,
                      workspace->data, workspace->align);
    if ((uint64_t)workspace->dims[0]->value >= MAX_SPAN_BYTES)
        return REFUSE("the size of %s reaches beyond any memory", workspace->name);
    return evt_check_allocation(kernel, workspace->name, workspace->data,
                                (size_t)workspace->dims[0]->value);
}

static evt_status check_tensor(const char *kernel, const evt_tensor *tensor) {
    if (tensor->use == EVT_WORKSPACE) return check_workspace_address(kernel, tensor);
    EVT_TRY(check_sparse_size(kernel, tensor));
    for (int dim = 0; tensor->dims[dim]; dim++) EVT_TRY(evt_check_size(kernel, tensor->dims[dim]));
    if (evt_tensor_is_empty(tensor)) return EVT_OK;
    if (!tensor->data) return REFUSE("%s is NULL, which only an empty tensor may be", tensor->name);
    if (evt_row_length(tensor) > INT32_MAX)
        return REFUSE("%s has rows of %" PRId64 " elements; the most is 2^31 - 1", tensor->name,
                      evt_row_length(tensor));
    int64_t strides[EVT_MAX_RANK] = {0};
    for (int dim = 0; tensor->dims[dim]; dim++) {
        strides[dim] = evt_stride(tensor, dim);
        EVT_TRY(check_stride(kernel, tensor, dim, strides[dim]));
    }
    EVT_TRY(check_span(kernel, tensor, strides));
    EVT_TRY(check_whole_bytes(kernel, tensor, strides));
    return check_alignment(kernel, tensor, strides);
}

static evt_status check_apart(const char *kernel, const evt_tensor *output,
                              const evt_tensor *other) {
    if (other->use == EVT_INPUT && evt_tensors_coincide(output, other)) return EVT_OK;
    if (!evt_tensors_overlap(output, other)) return EVT_OK;
    static const char *const reasons[] = {
        [EVT_OPERAND] = "an operand, which other tiles still read while the first are written",
        [EVT_INPUT] =
            "an input; in place needs equal address, dimensions, strides and element size",
        [EVT_OUTPUT] = "another output",
        [EVT_REREAD] = "an input that is read again after outputs are written, so never in place",
        [EVT_WORKSPACE] = "which must have memory of its own",
    };
    return REFUSE("the output %s overlaps %s, %s", output->name, other->name, reasons[other->use]);
}

static evt_status check_output(const char *kernel, const evt_tensor *output,
                               const evt_tensor *const *tensors) {
    if (evt_overlaps_itself(output))
        return REFUSE("the strides of the output %s make it overlap itself", output->name);
    for (; *tensors; tensors++)
        if (*tensors != output) EVT_TRY(check_apart(kernel, output, *tensors));
    return EVT_OK;
}

static evt_status check_workspace_apart(const char *kernel, const evt_tensor *workspace,
                                        const evt_tensor *const *tensors) {
    for (; *tensors; tensors++)
        if (*tensors != workspace && evt_tensors_overlap(workspace, *tensors))
            return REFUSE("%s overlaps %s, but must have memory of its own", workspace->name,
                          (*tensors)->name);
    return EVT_OK;
}

evt_status evt_require_args(const char *kernel, const void *args) {
    return args ? EVT_OK : REFUSE("args is NULL, but must point to a %s_args", kernel);
}

evt_status evt_check_arguments(const char *kernel, const evt_tensor *const *tensors) {
    for (int i = 0; tensors[i]; i++) EVT_TRY(check_tensor(kernel, tensors[i]));
    for (int i = 0; tensors[i]; i++) {
        if (tensors[i]->use == EVT_OUTPUT) EVT_TRY(check_output(kernel, tensors[i], tensors));
        if (tensors[i]->use == EVT_WORKSPACE)
            EVT_TRY(check_workspace_apart(kernel, tensors[i], tensors));
    }
    evt_begin_call(tensors);
    return EVT_OK;
}

evt_status evt_check_picked(const char *kernel, const evt_size *size, bool has_scores) {
    if (size->value || !has_scores) return EVT_OK;
    return REFUSE("%s is 0, so the chained matmuls have nothing to pick from", size->name);
}

evt_status evt_check_workspace(const char *kernel, size_t given, size_t needed) {
    if (given >= needed) return EVT_OK;
    return REFUSE("workspace_size is %zu, but these sizes need %zu bytes; ask %s_workspace_size",
                  given, needed, kernel);
}
