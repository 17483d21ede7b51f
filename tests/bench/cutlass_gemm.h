/* CUTLASS behind the interface of a generated kernel. A build has one epilogue and one schedule. */
#ifndef BENCH_CUTLASS_GEMM_H
#define BENCH_CUTLASS_GEMM_H

#include "evt.h"

/* The tensors of the workload's kernel, under the same names. Matrices need their strides. */
typedef struct {
    int64_t M, N, K;
    int64_t swizzle; /* tiles are visited in bands of up to this many */
    void *x, *w, *bias, *r, *z, *y, *dz, *dbias;
    const int64_t *x_strides, *w_strides, *r_strides, *z_strides, *y_strides, *dz_strides;
    void *workspace;
    size_t workspace_size;
} cutlass_gemm_args;

EVT_API size_t cutlass_gemm_workspace_size(const cutlass_gemm_args *args);

/* Returns a cutlass::Status. */
EVT_API int cutlass_gemm(const cutlass_gemm_args *args, evt_stream stream);

#endif
