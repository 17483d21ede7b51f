/* The host code that describes a call's arguments to the runtime, which checks them. */
#include "lower/launcher.h"

static Val describe_size(const Launcher *h, const Dim *dim) {
    Builder *b = h->l->b;
    const Val name = string(b, dim->name);
    const Val given = dim->implied ? VAL(0) : argument(h, FIELD_SIZE, dim);
    const Val size = dim->fixed == SIZE_AT_RUN_TIME
                         ? apply(b, "EVT_SIZE", name, given)
                         : apply(b, "EVT_FIXED_SIZE", name, dim->fixed, given);
    if (!h->merges) return let_typed(b, "evt_size", dim->name, size);
    const Val changeable = variable(b, "evt_size", dim->name, NULL, 0);
    initialise(b, size);
    return changeable;
}

static const char *use_name(const Launcher *h, const Tensor *tensor) {
    if (tensor->use != EVT_INPUT) return tensor->use == EVT_OPERAND ? "EVT_OPERAND" : "EVT_OUTPUT";
    return may_be_overwritten(h->l->placement, tensor) ? "EVT_INPUT" : "EVT_REREAD";
}

static Val describe_tensor(const Launcher *h, const Tensor *tensor) {
    Builder *b = h->l->b;
    const Val null = constant(b, "NULL");
    const char *layout =
        format(b->arena, "EVT_%s_%s", tensor->layout == EVT_ROW_MAJOR ? "ROW" : "COL",
               tensor->interleaved ? "INTERLEAVED" : "MAJOR");
    Val dims[EVT_MAX_RANK] = {null};
    for (int i = 0; i < tensor->rank; i++) dims[i] = address_of(h->sizes[tensor->dims[i]->index]);
    return let_typed(b, "evt_tensor", tensor->name,
                     list(b, string(b, tensor->name), constant(b, use_name(h, tensor)),
                          constant(b, upper_case(b->arena, format(b->arena, "evt_%s",
                                                                  dtype_name(tensor->dtype)))),
                          list_of(b, dims, max_int(tensor->rank, 1)), constant(b, layout),
                          tensor->align, argument(h, FIELD_DATA, tensor),
                          tensor->rank ? argument(h, FIELD_STRIDES, tensor) : null));
}

void check_arguments(Launcher *h, Function *workspace_size) {
    Builder *b = h->l->b;
    const Graph *graph = h->l->graph;
    const bool has_workspace = h->l->placement->temporaries.count;
    Val *addresses = NEW(b->arena, Val, (size_t)graph->tensors.count + 2);
    int count = 0;
    EACH (dim, graph->dims) h->sizes[dim->index] = describe_size(h, dim);
    EACH (tensor, graph->tensors) {
        if (tensor->by_value) continue;
        h->tensors[tensor->index] = describe_tensor(h, tensor);
        addresses[count++] = address_of(h->tensors[tensor->index]);
    }
    if (has_workspace) addresses[count++] = address_of(describe_workspace(h, workspace_size));
    addresses[count++] = constant(b, "NULL");
    h->tensor_list = table(b, "const evt_tensor *", "tensors", list_of(b, addresses, count));
    DO(b, "EVT_TRY", apply(b, "evt_check_arguments", string(b, graph->name), h->tensor_list));
    if (has_workspace)
        DO(b, "EVT_TRY",
           apply(b, "evt_check_workspace", string(b, graph->name),
                 argument(h, FIELD_WORKSPACE_SIZE, NULL), invoke(b, workspace_size, h->args)));
}
