/* Settles what a signature leaves open. That depends on how the body uses each tensor. */
#include "check/checker.h"

/* A product that no output needs is never computed, so it asks nothing of its operands. */
static void mark_operands(Graph *graph) {
    const bool *live = find_live_nodes(graph);
    EACH (node, graph->nodes)
        for (int i = 0; i < node->arity && node->type == NODE_PRODUCT && live[node->id]; i++)
            graph->tensors.items[node->args[i]->tensor->index]->use = EVT_OPERAND;
}

/* Short rows are packed with their neighbour. Where a tensor map cannot take the two as one row,
 * asking for no alignment accepts that packed array, and a padded one as well. A matrix keeps two
 * dimensions to be tiled along, so only a third is ever interleaved. */
static void settle_short_rows(Tensor *tensor) {
    tensor->interleaved = interleaves_well(tensor) || (tensor->rank > 2 && tensor->align);
    if (!tensor->interleaved && !tensor->align) tensor->align = 1;
}

void settle_tensors(Graph *graph) {
    mark_operands(graph);
    EACH (tensor, graph->tensors) {
        const bool in_bulk =
            tensor->use == EVT_OPERAND || spans_a_product(graph, tensor_dims(tensor));
        if (in_bulk && has_short_rows(tensor)) settle_short_rows(tensor);
        if (!tensor->align)
            tensor->align = in_bulk ? BULK_ALIGN_BYTES / dtype_bytes(tensor->dtype) : 1;
    }
}
