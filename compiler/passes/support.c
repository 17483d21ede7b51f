/* The line between the language and what can be compiled: one product of two 16-bit matrices,
 * under an epilogue whose outputs all have the product's shape. */
#include "passes/passes.h"

static void check_product(Diags *diags, const Node *product) {
    const Tensor *left = product->args[0]->tensor, *right = product->args[1]->tensor;
    if (left->dtype != EVT_BF16 && left->dtype != EVT_F16)
        diag_unsupported(diags, product->span,
                         format(diags->arena, "%s operands", dtype_name(left->dtype)));
    else if (dim_count(tensor_dims(left) & tensor_dims(right)) > 1)
        diag_unsupported(diags, product->span, "batch dimensions");
    else if (left->rank != 2 || right->rank != 2)
        diag_unsupported(diags, product->span, "operands that do not have exactly two dimensions");
}

static void check_access(Diags *diags, const Node *access, const Node *product) {
    const Tensor *tensor = access->tensor;
    if (access->type == NODE_STORE && access->dims != product->dims)
        diag_unsupported(diags, tensor->span,
                         "an output whose dimensions are not those of the product");
    else if (tensor->rank == 2 &&
             tensor->align * (int64_t)dtype_bytes(tensor->dtype) < BULK_ALIGN_BYTES)
        diag_unsupported(diags, tensor->align_span.begin < 0 ? tensor->span : tensor->align_span,
                         "a matrix aligned to less than 16 bytes");
}

void check_support(Diags *diags, Graph *graph) {
    const int earlier_errors = diags->errors;
    const Node *product = graph_product(graph);
    if (!product) {
        Diag *diag =
            diag_error(diags, graph->span, "no output of '%s' depends on a product", graph->name);
        diag_note(diag, NOWHERE,
                  "a kernel is a matrix product, such as 'x @ w', and what follows it");
        return;
    }
    check_product(diags, product);
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT && node != product)
            diag_unsupported(diags, node->span, "several products in one kernel");
    EACH (node, graph->nodes)
        if (node->type == NODE_STORE && diags->errors == earlier_errors)
            check_access(diags, node, product);
    EACH (node, graph->nodes)
        if (node->type == NODE_LOAD && diags->errors == earlier_errors)
            check_access(diags, node, product);
}
