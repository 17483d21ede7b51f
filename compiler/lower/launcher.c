/* The launcher: checks a call's arguments, fills in the parameters and starts the kernels. */
#include "lower/launcher.h"

static int place_of(const Tensor *tensor, const Dim *dim) {
    int place = 0;
    while (tensor->dims[place] != dim) place++;
    return place;
}

static Val value_of(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    switch (param->kind) {
    case PARAM_DATA:
        if (!param->tensor->by_value) return argument(h, FIELD_DATA, param->tensor);
        return with_type(argument(h, FIELD_SCALAR, param->tensor), param->member->type);
    case PARAM_STRIDE:
        return apply(b, P_evt_stride, address_of(h->tensors[param->tensor->index]),
                     place_of(param->tensor, param->dim));
    case PARAM_TEMPORARY: {
        const Val start = argument(h, FIELD_WORKSPACE, NULL),
                  offset = h->offsets[param->temporary->index];
        return is_known(offset, 0) ? start : add(cast(b, "char *", start), offset);
    }
    case PARAM_EXTENT: return size_of(h, param->dim);
    case PARAM_SIZE: return given_size(h, param->dim);
    case PARAM_STEPS:
        return parts_of(b, size_of(h, param->dim), step_size(param->owner, param->phase));
    case PARAM_TILES: return count_tiles(h, param->owner, param->dim);
    case PARAM_ITEMS: return items_along(h, param->owner, param->inner);
    case PARAM_MAP:
    case PARAM_ROUNDING_MAP:
    case PARAM_METADATA_MAP: break;
    }
    BUG("parameter %d has no plain value", param->kind);
}

static Val make_map(const Launcher *h, const KernelParam *param, Val map) {
    Builder *b = h->l->b;
    const Tensor *tensor = param->tensor;
    const Val described = address_of(h->tensors[tensor->index]),
              across = address_of(h->sizes[param->dim->index]);
    const Val lines =
        param->at_edge ? apply(b, P_evt_edge_lines, across, param->outer) : VAL(param->outer);
    const int swizzle = swizzle_for(param->line_bytes);
    if (param->kind == PARAM_METADATA_MAP)
        return apply(b, P_evt_make_metadata_map, map, address_of(h->metadata[tensor->index]),
                     across, param->outer);
    if (param->kind == PARAM_MAP && tensor->rank == 2 && !param->dim->implied)
        return apply(b, P_evt_make_map, map, described, param->inner, lines, swizzle);
    return apply(b, param->kind == PARAM_MAP ? P_evt_make_map_across : P_evt_make_tf32_map, map,
                 described, across, param->inner, lines, swizzle);
}

static void fill_param(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    const Val field =
        cited(member(h->params, param->member->name, param->member->type), param->member->origin);
    if (is_map(param))
        DO(b, P_EVT_TRY, make_map(h, param, address_of(field)));
    else
        assign(b, field, cast(b, param->member->type, value_of(h, param)));
}

/* Innermost first, since each can only fold into what lies just inside it. */
static void merge_dims(const Launcher *h, const Plan *plan, AxisId side) {
    const Tensor *tensor = first_operand(plan, side)->load->tensor;
    const Axis *axis = &plan->axes[side];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = dim_at_depth(tensor, i);
        if (axis->merged & dim_bit(dim))
            DO(h->l->b, P_evt_merge_dims, h->tensor_list, address_of(h->sizes[dim->index]),
               address_of(h->sizes[axis->dim->index]));
    }
}

static void start_strategy(Launcher h) {
    const Lowering *l = h.l;
    Builder *b = l->b;
    describe_sizes(&h, true);
    EACH (plan, l->strategy->plans)
        for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++) merge_dims(&h, plan, side);
    count_items_of_tiles(&h);
    lay_out_workspace(&h);
    h.params = variable(b, l->family->params->name, "params", NULL, 0);
    EACH (param, l->family->parameters) fill_param(&h, param);
    EACH (launch, l->family->launches) start_kernel(&h, launch);
    give_back(b, constant(b, "EVT_OK"));
}

void define_launcher(Lowerings lowerings) {
    Lowering *last = LAST(lowerings);
    Builder *b = last->b;
    define_workspace_size(lowerings);
    Function *workspace_size = b->function;

    Launcher h = {lowerings, last, .sizes = NEW(b->arena, Val, MAX_DIMS),
                  .tensors = NEW(b->arena, Val, (size_t)last->graph->tensors.count),
                  .metadata = NEW(b->arena, Val, (size_t)last->graph->tensors.count)};
    EACH (l, lowerings)
        EACH (plan, l->strategy->plans)
            h.merges |= plan->axes[AXIS_ROWS].merged || plan->axes[AXIS_COLS].merged;
    h.args = begin_launcher(b, last->interface, &h.stream);
    check_arguments(&h, workspace_size);
    const Val *conditions = conditions_for(&h);
    for (int i = 0; i < lowerings.count; i++) {
        h.l = lowerings.items[i];
        paragraph(b);
        IF (b, conditions[i]) start_strategy(h);
    }
}
