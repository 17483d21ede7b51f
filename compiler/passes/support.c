/* What every kernel needs: a product, of operands that the tensor cores can take. */
#include "passes/passes.h"

static void check_product(Diags *diags, const Node *product) {
    const Node *left = product->args[0], *right = product->args[1];
    const evt_dtype dtype = left->tensor->dtype;
    if (dtype != EVT_BF16 && dtype != EVT_F16)
        diag_unsupported(diags, product->span,
                         format(diags->arena, "%s operands", dtype_name(dtype)));
    else if (!(left->dims & ~right->dims) || !(right->dims & ~left->dims))
        diag_unsupported(diags, product->span,
                         "an operand with no dimension of its own, such as a vector");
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
