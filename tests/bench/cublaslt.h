/* cuBLASLt behind the interface of a generated kernel, so that the harness calls both alike. */
#ifndef BENCH_CUBLASLT_H
#define BENCH_CUBLASLT_H

#include "evt.h"

/* y[M, N] = x[M, K] w[N, K]', in bf16. Strides are required for every matrix given. Only x and w
 * may be column-major. */
typedef struct {
    int64_t M, N, K;
    int64_t rank; /* which of cuBLASLt's suggestions to run, from 0 */
    const void *x, *w;
    const void *bias; /* [N]: if given, it is added and GELU follows */
    const void *r;    /* [M, N]: if given, it is added */
    void *z;          /* [M, N]: if given, it receives GELU's input */
    void *y;
    const int64_t *x_strides, *w_strides, *r_strides, *z_strides, *y_strides;
    void *workspace;
    size_t workspace_size;
} cublaslt_args;

size_t cublaslt_workspace_size(const cublaslt_args *args);

/* Returns a cublasStatus_t: CUBLAS_STATUS_NOT_SUPPORTED if there is no suggestion of that rank. */
int cublaslt(const cublaslt_args *args, evt_stream stream);

#endif
