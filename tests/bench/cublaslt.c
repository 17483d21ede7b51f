/* cuBLASLt is column-major, so this asks it for y' = w x'. Every call describes the product afresh:
 * the harness replays graphs, which leave the host's time out. */
#include "cublaslt.h"

#include <cublasLt.h>
#include <stdbool.h>

enum { SUGGESTIONS = 8, WORKSPACE_BYTES = 64 << 20 };

#define TRY(call)                                           \
    do {                                                    \
        const cublasStatus_t status = (call);               \
        if (status != CUBLAS_STATUS_SUCCESS) return status; \
    } while (0)

#define SET(operation, name, value) \
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_##name, &(value), sizeof(value))

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t w, x, r, y;
    cublasLtMatmulAlgo_t algorithm;
} Plan;

static bool is_transposed(const int64_t *strides) {
    return strides[1] != 1;
}

static cublasStatus_t describe_operand(cublasLtMatrixLayoutOpaque_t *layout, int64_t rows,
                                       int64_t sum, const int64_t *strides) {
    return is_transposed(strides)
               ? cublasLtMatrixLayoutInit(layout, CUDA_R_16BF, rows, sum, strides[1])
               : cublasLtMatrixLayoutInit(layout, CUDA_R_16BF, sum, rows, strides[0]);
}

static cublasStatus_t describe_operation(Plan *plan, const cublaslt_args *args) {
    const cublasOperation_t on_w = is_transposed(args->w_strides) ? CUBLAS_OP_N : CUBLAS_OP_T;
    const cublasOperation_t on_x = is_transposed(args->x_strides) ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasLtEpilogue_t epilogue =
        args->z ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_BIAS;
    TRY(cublasLtMatmulDescInit(&plan->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY(SET(&plan->operation, TRANSA, on_w));
    TRY(SET(&plan->operation, TRANSB, on_x));
    if (!args->bias) return CUBLAS_STATUS_SUCCESS;
    TRY(SET(&plan->operation, EPILOGUE, epilogue));
    TRY(SET(&plan->operation, BIAS_POINTER, args->bias));
    if (!args->z) return CUBLAS_STATUS_SUCCESS;
    TRY(SET(&plan->operation, EPILOGUE_AUX_POINTER, args->z));
    return SET(&plan->operation, EPILOGUE_AUX_LD, args->z_strides[0]);
}

static cublasStatus_t describe_matrices(Plan *plan, const cublaslt_args *args) {
    const int64_t *r_strides = args->r ? args->r_strides : args->y_strides;
    TRY(describe_operand(&plan->w, args->N, args->K, args->w_strides));
    TRY(describe_operand(&plan->x, args->M, args->K, args->x_strides));
    TRY(cublasLtMatrixLayoutInit(&plan->r, CUDA_R_16BF, args->N, args->M, r_strides[0]));
    return cublasLtMatrixLayoutInit(&plan->y, CUDA_R_16BF, args->N, args->M, args->y_strides[0]);
}

static cublasStatus_t choose_algorithm(cublasLtHandle_t handle, Plan *plan,
                                       const cublaslt_args *args) {
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t suggestions[SUGGESTIONS];
    int found = 0;
    TRY(cublasLtMatmulPreferenceInit(&preference));
    TRY(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &args->workspace_size, sizeof args->workspace_size));
    TRY(cublasLtMatmulAlgoGetHeuristic(handle, &plan->operation, &plan->w, &plan->x, &plan->r,
                                       &plan->y, &preference, SUGGESTIONS, suggestions, &found));
    if (args->rank < 0 || args->rank >= found) return CUBLAS_STATUS_NOT_SUPPORTED;
    plan->algorithm = suggestions[args->rank].algo;
    return suggestions[args->rank].state;
}

size_t cublaslt_workspace_size(const cublaslt_args *args) {
    (void)args;
    return WORKSPACE_BYTES;
}

int cublaslt(const cublaslt_args *args, evt_stream stream) {
    static cublasLtHandle_t handle;
    if (!handle) TRY(cublasLtCreate(&handle));

    Plan plan;
    TRY(describe_operation(&plan, args));
    TRY(describe_matrices(&plan, args));
    TRY(choose_algorithm(handle, &plan, args));

    const float alpha = 1, beta = args->r ? 1 : 0;
    return cublasLtMatmul(handle, &plan.operation, &alpha, args->w, &plan.w, args->x, &plan.x,
                          &beta, args->r ? args->r : args->y, &plan.r, args->y, &plan.y,
                          &plan.algorithm, args->workspace, args->workspace_size, stream);
}
