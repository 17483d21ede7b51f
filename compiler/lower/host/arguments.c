/* The host code that describes a call's arguments to the runtime, which checks them, and lays out
 * the workspace. */
#include "lower/host/host.h"
#include "lower/points.h"

/* ---- Arguments ---- */

static Val describe_size(const Launcher *h, const Dim *dim) {
    Builder *b = h->l->b;
    const Val name = string(b, dim->name);
    const Val given = dim->derived
                          ? let(b, format(b->arena, "%s_count", dim->name), given_size(h, dim))
                      : dim->implied ? VAL(0)
                                     : argument(h, FIELD_SIZE, dim);
    const Val size = dim->fixed == SIZE_AT_RUN_TIME
                         ? apply(b, P_EVT_SIZE, name, given)
                         : apply(b, P_EVT_FIXED_SIZE, name, dim->fixed, given);
    if (!h->merges) return let_typed(b, "evt_size", dim->name, size);
    const Val changeable = variable(b, "evt_size", dim->name, NULL, 0);
    initialise(b, size);
    return changeable;
}

/* Only a sum or a product can outgrow the sizes that have been checked. */
void describe_sizes(const Launcher *h, bool added) {
    Builder *b = h->l->b;
    EACH (dim, h->l->graph->dims) {
        if ((dim->implied || dim->derived) != added) continue;
        h->sizes[dim->index] = describe_size(h, dim);
        if (dim->derived &&
            (dim->derived->kind == FORMULA_PLUS || dim->derived->kind == FORMULA_TIMES))
            DO(b, P_EVT_TRY,
               apply(b, P_evt_check_size, string(b, h->l->graph->name),
                     address_of(h->sizes[dim->index])));
    }
}

static const char *use_name(const Launcher *h, const Tensor *tensor) {
    if (tensor->use == EVT_WORKSPACE) return "EVT_WORKSPACE";
    if (tensor->use != EVT_INPUT) return tensor->use == EVT_OPERAND ? "EVT_OPERAND" : "EVT_OUTPUT";
    EACH (call, h->all)
        if (!may_be_overwritten(call->variant->placement, tensor)) return "EVT_REREAD";
    return "EVT_INPUT";
}

static const char *layout_name(Arena *arena, const Tensor *tensor) {
    if (tensor->layout >= EVT_CONTIGUOUS_1)
        return format(arena, "EVT_CONTIGUOUS_%d", place_at_depth(tensor, 0));
    return format(arena, "EVT_%s_%s", tensor->layout == EVT_ROW_MAJOR ? "ROW" : "COL",
                  tensor->interleaved ? "INTERLEAVED" : "MAJOR");
}

/* What is described of a sparse operand is its compressed data. */
static Val size_along(const Launcher *h, const Tensor *tensor, const Dim *dim) {
    Builder *b = h->l->b;
    const Val size = address_of(h->sizes[dim->index]);
    if (!tensor->sparse || dim != contiguous_dim(tensor)) return size;
    return address_of(let_typed(b, "evt_size", format(b->arena, "%s_kept", tensor->name),
                                apply(b, P_evt_kept_size, size)));
}

static Val describe_tensor(const Launcher *h, const Tensor *tensor, Val data) {
    Builder *b = h->l->b;
    const Val null = constant(b, "NULL");
    const char *dtype = upper_case(b->arena, format(b->arena, "evt_%s", dtype_name(tensor->dtype)));
    Val dims[EVT_MAX_RANK] = {null};
    for (int i = 0; i < tensor->rank; i++) dims[i] = size_along(h, tensor, tensor->dims[i]);
    return let_source(
        b, "evt_tensor", tensor->name, "tensor",
        list(b, cited(string(b, tensor->name), tensor->span), constant(b, use_name(h, tensor)),
             constant(b, dtype), list_of(b, dims, max_int(tensor->rank, 1)),
             constant(b, layout_name(b->arena, tensor)), tensor->align, data,
             tensor->rank && tensor->use != EVT_WORKSPACE ? argument(h, FIELD_STRIDES, tensor)
                                                          : null));
}

static Val describe_metadata(const Launcher *h, const Tensor *tensor) {
    Builder *b = h->l->b;
    const char *name = find_field(h->l->interface, FIELD_METADATA, tensor)->name;
    const Val metadata = variable(b, "evt_metadata", name, NULL, 0);
    DO(b, P_evt_describe_metadata, address_of(metadata), string(b, name),
       address_of(h->tensors[tensor->index]), argument(h, FIELD_METADATA, tensor));
    return metadata;
}

/* Writes the address of each description, and returns how many there are. */
static int describe_tensors(Launcher *h, Val *addresses) {
    int count = 0;
    EACH (tensor, h->l->graph->tensors) {
        if (tensor->by_value) continue;
        h->tensors[tensor->index] = describe_tensor(h, tensor, argument(h, FIELD_DATA, tensor));
        addresses[count++] = address_of(h->tensors[tensor->index]);
        if (!companion_of(tensor)) continue;
        h->companions[tensor->index] = describe_metadata(h, tensor);
        addresses[count++] =
            address_of(member(h->companions[tensor->index], "array", "evt_tensor"));
    }
    return count;
}

/* ---- The workspace ---- */

static const char *slot_name(const Lowering *l, int slot) {
    EACH (temporary, l->placement->temporaries)
        if (temporary->slot == slot)
            return format(l->b->arena, "%s_slot", temporary_name(l, temporary));
    BUG("slot %d is empty", slot);
}

/* From the sizes as given: merging dimensions can only make an array smaller. */
void lay_out_workspace(Launcher *h) {
    Builder *b = h->l->b;
    const Variant *variant = h->l->body->variant;
    const Placement *placement = variant->placement;
    const Val base = argument(h, FIELD_WORKSPACE, NULL);
    h->slots = NEW(b->arena, Val, (size_t)placement->slots);
    if (placement->slots < placement->temporaries.count)
        comment(b, "Arrays that no launch needs together share a slot of the workspace.");
    Val end = VAL(0);
    for (int slot = 0; slot < placement->slots; slot++) {
        const Val start = let(b, slot_name(h->l, slot), end);
        h->slots[slot] = is_known(start, 0) ? base : add(cast(b, "char *", base), start);
        end = add(start, formula_val(h, slot_bytes(variant, slot), AS_ANY_BODY));
    }
    EACH (temporary, placement->temporaries) {
        const Tensor *tensor = temporary->node->tensor;
        if (tensor)
            h->tensors[tensor->index] = describe_tensor(h, tensor, h->slots[temporary->slot]);
    }
}

static bool needs_workspace(Calls all) {
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->variant->placement->slots && !is_optional_variant(all, i)) return true;
    return false;
}

/* Of the function being built, which has the arguments. */
static void return_bytes(Launcher h, Function *choose_variant, bool with_optional) {
    Builder *b = h.l->b;
    const Variant *last = LAST(h.all)->variant;
    const Val variant =
        choose_variant ? let(b, "variant", invoke(b, choose_variant, h.args)) : VAL(0);
    for (int i = 0; i < h.all.count; i++) {
        const Variant *own = h.all.items[i]->variant;
        const bool is_optional = is_optional_variant(h.all, i);
        const Formula *formula = all_slots_bytes(own);
        if (is_optional && last->placement->slots)
            formula = formula_larger(b->arena, formula, all_slots_bytes(last));
        IF (b, own == last ? VAL(1) : is_optional && !with_optional ? VAL(0) : equal(variant, i)) {
            const Val bytes = formula_val(&h, formula, AS_ANY_BODY);
            give_back(b, bytes.expr ? cast(b, "size_t", bytes) : bytes);
        }
    }
}

/* Those of the GEMM kernels that could use a counter or a relay. NULL if there are none. */
static const Formula *multiply_adds(Arena *arena, const Variant *variant) {
    const Formula *all = NULL;
    EACH (plan, variant->plans)
        if (plan->is_open) all = formula_plus(arena, all, plan->grid.multiply_adds);
    return all;
}

static Function *define_bytes(Launcher h, Function *choose_variant, bool with_optional) {
    Builder *b = h.l->b;
    begin_function(b, FUNCTION_HOST, "size_t", with_optional ? "array_bytes" : "needed_bytes",
                   with_optional
                       ? "The workspace of the quickest variant, but for what it can spare."
                       : "The workspace that a launch cannot do without.");
    h.args = args_parameter(b, h.l->interface);
    return_bytes(h, choose_variant, with_optional);
    return b->function;
}

WorkspaceSizes define_workspace_size(Calls all, Function *choose_variant) {
    Launcher h = {all, any_body(LAST(all))};
    Builder *b = h.l->b;
    const bool needs_any = needs_workspace(all), has_optional = has_optional_variant(all);
    const Formula *work = multiply_adds(b->arena, LAST(all)->variant);
    const bool wants_more = work || has_optional;
    WorkspaceSizes sizes = {0};
    if (needs_any && wants_more) sizes.needed = define_bytes(h, choose_variant, false);
    if (work) sizes.arrays = has_optional ? define_bytes(h, choose_variant, true) : sizes.needed;
    h.args = begin_workspace_size(b, h.l->interface, h.l->build);
    if (!needs_any && !wants_more) {
        perform(b, cast(b, T_VOID, h.args));
        give_back(b, VAL(0));
        return sizes;
    }
    IF (b, unary(C_NOT, h.args)) give_back(b, VAL(0));
    if (work)
        give_back(b, apply(b, P_evt_with_spare,
                           sizes.arrays ? invoke(b, sizes.arrays, h.args) : VAL(0),
                           formula_val(&h, work, AS_ANY_BODY), truth(b, any_relays(all))));
    else
        return_bytes(h, choose_variant, true);
    *(wants_more ? &sizes.wanted : &sizes.needed) = b->function;
    if (!work) sizes.arrays = b->function;
    return sizes;
}

static Val describe_workspace(const Launcher *h, Val needed) {
    Builder *b = h->l->b;
    const Val bytes =
        let_typed(b, "evt_size", "bytes",
                  apply(b, P_EVT_SIZE, string(b, "workspace_size"), cast(b, T_I64, needed)));
    return let_typed(b, "evt_tensor", "workspace",
                     list(b, string(b, "workspace"), constant(b, "EVT_WORKSPACE"),
                          constant(b, "EVT_U8"), list(b, address_of(bytes)),
                          constant(b, "EVT_ROW_MAJOR"), WORKSPACE_ALIGN,
                          argument(h, FIELD_WORKSPACE, NULL), constant(b, "NULL")));
}

/* ---- The check ---- */

void check_arguments(Launcher *h, WorkspaceSizes sizes) {
    Builder *b = h->l->b;
    const Graph *graph = h->l->graph;
    const Val name = string(b, graph->name);
    DO(b, P_EVT_TRY, apply(b, P_evt_check_call, name, h->args));
    describe_sizes(h, false);
    Val *addresses = NEW(b->arena, Val, 2 * (size_t)graph->tensors.count + 2);
    int count = describe_tensors(h, addresses);
    const Val needed = sizes.needed ? let(b, "needed", invoke(b, sizes.needed, h->args)) : VAL(0);
    const Val given = argument(h, FIELD_WORKSPACE_SIZE, NULL);
    Val used = needed, workspace = VAL(0);
    if (sizes.wanted) {
        LET(b, wanted, invoke(b, sizes.wanted, h->args));
        h->has_all = let(b, "has_all",
                         both(argument(h, FIELD_WORKSPACE, NULL), binary(C_GE, given, wanted)));
        used = choose(b, h->has_all, wanted, needed);
    }
    if (sizes.needed || sizes.wanted)
        addresses[count++] = workspace = address_of(describe_workspace(h, used));
    addresses[count++] = constant(b, "NULL");
    h->tensor_list = table(b, "const evt_tensor *", "tensors", list_of(b, addresses, count));
    DO(b, P_EVT_TRY, apply(b, P_evt_check_arguments, name, h->tensor_list));
    if (sizes.needed) DO(b, P_EVT_TRY, apply(b, P_evt_check_workspace, name, given, needed));
    if (sizes.wanted)
        h->spare =
            let(b, "spare",
                apply(b, P_evt_spare_of, workspace,
                      sizes.arrays == sizes.needed ? needed : invoke(b, sizes.arrays, h->args)));
}
