/* Which computed operands a main loop can work out for itself, from narrow values. */
#include "graph/graph.h"

/* Only what is correctly rounded, so that the host can say which operand the tensor cores got. */
static bool is_exact(const Graph *graph, const Node *node) {
    if (node->type != NODE_COMPUTE)
        return node->type != NODE_GATHER && node->type != NODE_UNIFORM && !node->needs_tile &&
               !node->has_reduction && !reads_cut(node);
    const bool may_be_rough = graph->fast_math && (node->op == OP_DIV || node->op == OP_SQRT);
    return node->kind != KIND_FLOAT || (op_info(node->op)->exact && !may_be_rough);
}

static bool is_narrow(const Node *load, const Node *value, const Dim *summed) {
    const Tensor *tensor = load->tensor;
    return dtype_bits(tensor->dtype) <= 8 && !companion_of(tensor) && !load->picks.indexed &&
           load->dims == value->dims && (load->dims & dim_bit(summed));
}

static Hindrance narrow_load(const Graph *graph, const Node *store, const Dim *summed) {
    if (store->tensor->cut != CUT_OPERAND) return (Hindrance){HINDRANCE_NOT_NARROW};
    if (dtype_bits(store->tensor->dtype) != 16) return (Hindrance){HINDRANCE_WIDTH};
    enum { UNUSED, IN_AN_INDEX, IN_THE_VALUE };
    const Node *value = store->args[0], *found = NULL;
    uint8_t *uses = NEW(graph->arena, uint8_t, (size_t)value->id + 1);
    uses[value->id] = IN_THE_VALUE;
    for (int id = value->id; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (!uses[id]) continue;
        if (!is_exact(graph, node))
            return (Hindrance){node->type == NODE_COMPUTE ? HINDRANCE_INEXACT : HINDRANCE_COMPUTED,
                               node};
        for (int i = 0; i < node->arity; i++)
            uses[node->args[i]->id] |= node->tensor ? IN_AN_INDEX : uses[id];
        if (!node->tensor || !(uses[id] & IN_THE_VALUE) || is_steady(node, summed, LEAST_STEP))
            continue;
        if (found || !is_narrow(node, value, summed)) return (Hindrance){HINDRANCE_UNSTEADY, node};
        found = node;
    }
    if (!found) return (Hindrance){HINDRANCE_NOT_NARROW};
    return (Hindrance){contiguous_dim(found->tensor) == summed ? HINDRANCE_NONE : HINDRANCE_LAYOUT,
                       found};
}

const Node *store_for(const Graph *graph, const Node *load) {
    EACH (store, graph->nodes) {
        bool is_it = store->type == NODE_STORE && store->tensor == load->tensor &&
                     !store->picks.indexed && !(store->picks.dims & ~load->picks.dims);
        for (int i = 0; is_it && i < load->tensor->rank; i++)
            is_it = !(store->picks.dims & dim_bit(load->tensor->dims[i])) ||
                    store->picks.at[i] == load->picks.at[i];
        if (is_it) return store;
    }
    return NULL;
}

Hindrance narrow_hindrance(const Graph *graph, const Node *product, int side) {
    const Node *operand = product->args[side];
    const Node *store = reads_cut(operand) ? store_for(graph, operand) : NULL;
    return store ? narrow_load(graph, store, product->dim) : (Hindrance){HINDRANCE_NOT_NARROW};
}

const Node *narrow_source(const Graph *graph, const Node *product, int side) {
    const Hindrance found = narrow_hindrance(graph, product, side);
    return found.kind == HINDRANCE_NONE ? found.node : NULL;
}

bool has_decoding(const Graph *graph) {
    EACH (node, graph->nodes)
        if (is_decoded_product(node)) return true;
    return false;
}
