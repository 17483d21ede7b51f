/* What every kernel needs: a product, of operands that the tensor cores can take. */
#include "passes/passes.h"

static void report_vector_operand(Diags *diags, const Node *product, const Tensor *vector) {
    Diag *diag = diag_unsupported(diags, product->span,
                                  "an operand with no dimension of its own, such as a vector");
    diag_note(diag, vector->span,
              "a tile needs a name from each operand that the other lacks: give '%s' and the "
              "outputs one of size 1, as in ONE=1",
              vector->name);
}

static void check_product(Diags *diags, const Node *product) {
    const Node *left = product->args[0], *right = product->args[1];
    const evt_dtype dtype = left->tensor->dtype;
    if (dtype != EVT_BF16 && dtype != EVT_F16)
        diag_unsupported(diags, product->span,
                         format(diags->arena, "%s operands", dtype_name(dtype)));
    else if (!(left->dims & ~right->dims))
        report_vector_operand(diags, product, left->tensor);
    else if (!(right->dims & ~left->dims))
        report_vector_operand(diags, product, right->tensor);
}

void check_support(Diags *diags, Graph *graph) {
    if (!graph_product(graph)) {
        Diag *diag =
            diag_error(diags, graph->span, "no output of '%s' depends on a product", graph->name);
        diag_note(diag, NOWHERE,
                  "a kernel is a matrix product, such as 'x @ w', and what follows it");
    }
    EACH (node, graph->nodes)
        if (node->type == NODE_PRODUCT) check_product(diags, node);
}
