/* The launcher: checks a call's arguments, chooses a variant, fills in its parameters and starts
 * its kernels. */
#include "lower/copies.h"
#include "lower/elements.h"
#include "lower/host/host.h"
#include "lower/main_loop.h"

/* ---- Formulas ---- */

static Val size_val(const Launcher *h, const Dim *dim, Reading reading) {
    return reading == AS_WALKED ? member(h->sizes[dim->index], "value", T_I64) : given_size(h, dim);
}

Val formula_val(const Launcher *h, const Formula *formula, Reading reading) {
    Builder *b = h->l->b;
    if (formula->kind == FORMULA_SIZE) return size_val(h, formula->dim, reading);
    if (formula->kind == FORMULA_NUMBER)
        return reading == AS_ANY_BODY ? VAL(formula->number) : number_val(h->l, formula);
    const Val left = formula_val(h, formula->left, reading);
    const Val right = formula_val(h, formula->right, reading);
    if (formula->kind == FORMULA_PLUS) return add(left, right);
    if (is_known(right, 1)) return left;
    if (formula->kind == FORMULA_TIMES)
        return is_known(left, 1) ? right : apply(b, P_evt_times, left, right);
    if (!left.expr && !right.expr) return VAL(ceil_div(left.immediate, right.immediate));
    return apply(b, P_evt_ceil_div, left, right);
}

/* Arithmetic is in double, so that a product of sizes does not wrap. */
static Val written_condition(const Launcher *h, const Node *condition) {
    Builder *b = h->l->b;
    const Node *const *args = condition->args;
    if (condition->type == NODE_SIZE) return cast(b, T_I64, given_size(h, condition->dim));
    if (condition->type == NODE_CONSTANT)
        return condition->kind == KIND_FLOAT ? real(b, (float)condition->value)
                                             : VAL((int64_t)condition->value);
    Val first = written_condition(h, args[0]);
    if (condition->kind != KIND_BOOL) first = cast(b, T_DOUBLE, first);
    if (condition->type == NODE_WIDEN) return first;
    const Operator op = operator_for(condition->op);
    return condition->arity == 1 ? unary(op, first)
                                 : binary(op, first, written_condition(h, args[1]));
}

/* ---- Parameters ---- */

static int place_of(const Tensor *tensor, const Dim *dim) {
    int place = 0;
    while (tensor->dims[place] != dim) place++;
    return place;
}

static Val value_of(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    switch (param->kind) {
    case PARAM_DATA:
        if (param->tensor->use == EVT_WORKSPACE)
            return member(h->tensors[param->tensor->index], "data", T_POINTER);
        if (!param->tensor->by_value) return argument(h, FIELD_DATA, param->tensor);
        return with_type(argument(h, FIELD_SCALAR, param->tensor), param->member->type);
    case PARAM_STRIDE:
        return apply(b, P_evt_stride, address_of(h->tensors[param->tensor->index]),
                     place_of(param->tensor, param->dim));
    case PARAM_TEMPORARY: return h->arrays[param->temporary->index];
    case PARAM_PARTS:
        return formula_val(h, parts_per_result(h->l->body->variant, param->temporary), AS_WALKED);
    case PARAM_EXTENT: return size_val(h, param->dim, AS_WALKED);
    case PARAM_SIZE: return given_size(h, param->dim);
    case PARAM_SPLITS: return param->owner->made->splits;
    case PARAM_ADMITS_NEXT: return member(param->owner->made->estimated, "admits_next", T_U32);
    case PARAM_SHARE:
        return apply(b, P_evt_ceil_div, formula_val(h, param->formula, AS_WALKED),
                     param->owner->made->splits);
    case PARAM_K_BLOCKS:
    case PARAM_TILES:
    case PARAM_ITEMS: return formula_val(h, param->formula, AS_WALKED);
    case PARAM_MAP: break;
    }
    BUG("parameter %d has no plain value", param->kind);
}

static Val make_map(const Launcher *h, const KernelParam *param, Val map) {
    Builder *b = h->l->b;
    const Transfer *transfer = param->transfer;
    const Tensor *tensor = param->tensor;
    const Val described = address_of(h->tensors[tensor->index]);
    const Val across = address_of(h->sizes[transfer->layout.across->index]);
    const BoxSize size = box_size(param->owner, transfer, param->box);
    if (is_metadata(transfer))
        return apply(b, P_evt_make_metadata_map, map, address_of(h->metadata[tensor->index]),
                     across, size.lines);
    const Val lines =
        param->box == BOX_EDGE ? apply(b, P_evt_edge_lines, across, size.lines) : size.lines;
    const Val line_bytes = LAYOUT(param->owner, transfer, line_bytes);
    const Val swizzle = swizzle_for(transfer->layout.line_bytes) ? line_bytes : VAL(0);
    const bool rounds = tensor->dtype == EVT_TF32 && transfer->is_operand;
    if (!rounds && tensor->rank == 2 && !transfer->layout.across->implied)
        return apply(b, P_evt_make_map, map, described, size.elements, lines, swizzle);
    return apply(b, rounds ? P_evt_make_tf32_map : P_evt_make_map_across, map, described, across,
                 size.elements, lines, swizzle);
}

static void fill_param(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    const Lowering *l = param->owner;
    const Val field =
        cited(member(h->params, param->member->name, param->member->type), param->member->origin);
    if (param->kind != PARAM_MAP)
        assign(b, field, cast(b, param->member->type, value_of(h, param)));
    else
        IF (b,
            param->box == BOX_NARROW ? less(last_subtile_cols(l), l->named.subtile_cols) : VAL(1))
            DO(b, P_EVT_TRY, make_map(h, param, address_of(field)));
}

/* ---- One kernel ---- */

/* A launcher may start several finishing kernels, so each one's variables are named after its first
 * result. */
static const char *name_for(Builder *b, const Launch *launch, const char *what) {
    if (!launch->finishing) return what;
    return format(b->arena, "%s_%s", view_name(b->arena, launch->finishing->roots.items[0]), what);
}

static Val describe_buffers(Builder *b, const Launch *launch) {
    const Lowering *l = launch->tiles;
    VEC(Val) rows = {0};
    if (launch->shared_bytes)
        PUSH(b->arena, rows, list(b, string(b, "states"), 0, 1, launch->shared_bytes));
    for (int i = 0; l && i < l->plan->shared.buffers.count; i++) {
        const Buffer *buffer = l->plan->shared.buffers.items[i];
        const Val parts = plain(count_parts_of(l, buffer));
        if (!is_known(parts, 0))
            PUSH(b->arena, rows,
                 list(b, string(b, buffer->name), buffer_offset(l, buffer), parts,
                      part_bytes(l, buffer)));
    }
    PUSH(b->arena, rows, list(b, constant(b, "NULL"), 0, 0, 0));
    return table(b, "evt_buffer", name_for(b, launch, "buffers"),
                 list_of(b, rows.items, rows.count));
}

static Val describe_roles(Builder *b, const Launch *launch) {
    const Lowering *l = launch->tiles;
    const PerConfig consumers = cases_of(b, l ? l->named.consumers : VAL(0), 0);
    VEC(Val) rows = {0};
    if (!l)
        PUSH(b->arena, rows, list(b, string(b, "finishing"), 0, launch->threads / WARP_THREADS));
    if (l && l->plan->target->producers)
        PUSH(b->arena, rows, list(b, string(b, "producer"), 0, GROUP_WARPS));
    for (int i = 0; i < LAST(consumers); i++)
        PUSH(b->arena, rows,
             list(b, string(b, format(b->arena, "consumer %d", i)), GROUP_WARPS * rows.count,
                  GROUP_WARPS));
    PUSH(b->arena, rows, list(b, constant(b, "NULL"), 0, 0));
    return table(b, "evt_role", name_for(b, launch, "roles"), list_of(b, rows.items, rows.count));
}

static Val entry_of(Builder *b, const Function *kernel) {
    return apply(b, P_EVT_ENTRY, symbol_val(b->arena, kernel->symbol));
}

static Val choose_entry(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    const Body *body = h->l->body;
    if (!body->config || launch->finishing) return entry_of(b, launch->entries[0]);
    Val entries[MAX_CONFIGS];
    for (int i = 0; i < body->choices.count; i++) entries[i] = constant(b, "NULL");
    for (int i = 0; i < body->variants.count; i++)
        entries[choice_number(body, body->variants.items[i])] = entry_of(b, launch->entries[i]);
    return element(table(b, "evt_entry", "entries", list_of(b, entries, body->choices.count)),
                   h->variant);
}

static Val describe_kernel(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    const Lowering *l = launch->tiles;
    const int sm = least_sm(h->l->body->variant);
    const Val buffers = describe_buffers(b, launch), roles = describe_roles(b, launch);
    const Val entry = choose_entry(h, launch);
    const bool splits = l && may_split(l);
    Val fields[] = {string(b, h->l->graph->name),
                    constant(b, "__FILE__"),
                    entry,
                    l ? l->named.threads : VAL(launch->threads),
                    splits ? mul(l->named.cluster_blocks, l->made->splits)
                    : l    ? l->named.cluster_blocks
                           : VAL(1),
                    l ? l->named.shared_bytes : VAL(launch->shared_bytes),
                    buffers,
                    roles,
                    VAL(sm == HOPPER_SM ? 0 : sm),
                    constant(b, sm == HOPPER_SM ? "true" : "false"),
                    splits ? greater(l->made->splits, 1) : VAL(0)};
    return let_typed(b, "evt_kernel", name_for(b, launch, "kernel"),
                     list_of(b, fields, COUNT(fields) - !splits));
}

static const Formula *count_items(const Lowering *l, const Launch *launch) {
    Arena *arena = l->b->arena;
    if (launch->tiles) return launch->tiles->made->grid.items;
    return formula_parts(arena, formula_elements(arena, l->graph, launch->finishing->dims),
                         formula_number(arena, launch->results_per_block));
}

/* A kernel with nothing to do is not started. */
static void start_kernel(const Launcher *h, const Launch *launch) {
    Builder *b = h->l->b;
    if (h->l->body->launches.count > 1) paragraph(b);
    const Val items = let(b, name_for(b, launch, launch->tiles ? "items" : "blocks"),
                          formula_val(h, count_items(h->l, launch), AS_WALKED));
    IF (b, greater(items, 0)) {
        if (launch->tiles)
            comment(b, "The names of buffers and roles are for the simulator's reports.");
        const Val kernel = describe_kernel(h, launch);
        DO(b, P_EVT_TRY,
           apply(b, P_evt_launch, address_of(kernel), address_of(h->params), items, h->tensor_list,
                 h->stream));
    }
}

/* ---- One body ---- */

/* Innermost first, since each can only fold into what lies just inside it. */
static void merge_dims(const Launcher *h, const Plan *plan, AxisId side) {
    const Tensor *tensor = first_operand(plan, side)->access->tensor;
    const Axis *axis = &plan->tile->axes[side];
    for (int i = 0; i < tensor->rank; i++) {
        const Dim *dim = dim_at_depth(tensor, i);
        if (axis->merged & dim_bit(dim))
            DO(h->l->b, P_evt_merge_dims, h->tensor_list, address_of(h->sizes[dim->index]),
               address_of(h->sizes[axis->dim->index]));
    }
}

/* The estimate counts on every merge of dimensions. If one fails, the tiles may be many more. */
static void choose_splits(const Launcher *h, const Launch *launch) {
    const Lowering *l = launch->tiles;
    Builder *b = l->b;
    Made *made = l->made;
    made->estimated = let(b, name_for(b, launch, "estimated"),
                          invoke(b, made->estimate, l->body->cfg, h->args, h->gpu));
    Val splits = member(made->estimated, "splits", T_INT);
    if (h->merges)
        splits = apply(b, P_evt_splits_that_fit, splits,
                       formula_val(h, made->grid.items, AS_WALKED), h->gpu);
    made->splits =
        let(b, name_for(b, launch, "splits"), apply(b, P_EVT_SPLITS, splits, most_splits(l)));
}

static void start_body(Launcher h) {
    Builder *b = h.l->b;
    Body *body = h.l->body;
    if (body->config) body->cfg = let(b, "cfg", invoke(b, body->config_of, h.variant));
    EACH (launch, body->launches)
        if (launch->tiles) name_constants(launch->tiles);
    describe_sizes(&h, true);
    EACH (plan, body->variant->plans)
        for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++) merge_dims(&h, plan, side);
    EACH (launch, body->launches)
        if (launch->tiles && may_split(launch->tiles)) choose_splits(&h, launch);
    lay_out_workspace(&h);
    h.params = variable(b, body->params->name, "params", NULL, 0);
    EACH (param, body->parameters) fill_param(&h, param);
    EACH (launch, body->launches) start_kernel(&h, launch);
    give_back(b, constant(b, "EVT_OK"));
}

/* ---- The choice ---- */

static Val work_number(const Lowering *l, const int *field, const char *name) {
    return tuned(l, field, name, *field, NULL);
}

static void define_estimate(Launcher h, Lowering *l) {
    Builder *b = l->b;
    const Plan *plan = l->plan;
    const evt_work *work = &plan->work;
    l->made->estimate =
        begin_function(b, FUNCTION_HOST, "evt_estimate", "estimate",
                       "How long a tile's kernel should take, with its best split.");
    l->body->cfg = parameter(b, l->body->config ? l->body->config->name : T_INT, "cfg");
    h.args = args_parameter(b, l->interface);
    h.l = l;
    const Val gpu = parameter(b, "const evt_gpu *", "gpu");
    name_constants(l);
    Val fields[10], *next = fields;
    *next++ = let(b, "items", formula_val(&h, plan->grid.items, AS_GIVEN));
    *next++ = let(b, "k_blocks", formula_val(&h, plan->grid.k_blocks, AS_GIVEN));
    *next++ = let(b, "memory_cycles", formula_val(&h, plan->grid.memory_cycles, AS_GIVEN));
    *next++ = l->named.cluster_blocks;
    *next++ = work_number(l, &work->k_block_cycles, "k_block_cycles");
    *next++ = work_number(l, &work->crowding_cycles, "crowding_cycles");
    *next++ = work_number(l, &work->epilogue_cycles, "epilogue_cycles");
    *next++ = greater(is_pingpong(l), 0);
    *next++ = most_splits(l);
    *next++ = work_number(l, &work->gather_cycles, "gather_cycles");
    const Val described = let_typed(b, "evt_work", "work", list_of(b, fields, COUNT(fields)));
    give_back(b, apply(b, P_evt_estimate_work, address_of(described), gpu));
}

/* Returns a GEMM kernel by which the launcher can ask about the GPU, or NULL if it need not. */
static const Launch *define_estimates(Lowerings all) {
    const Launch *asking = NULL;
    EACH (whole, all) {
        const Body *body = whole->body;
        const bool is_compared =
            !whole->graph->schedule.when && (body->choices.count > 1 || body->is_probe);
        EACH (launch, body->launches) {
            if (!launch->tiles || !(is_compared || may_split(launch->tiles))) continue;
            define_estimate((Launcher){all}, launch->tiles);
            if (launch->tiles->plan->target->has_clusters) asking = launch;
        }
    }
    return asking;
}

static Val find_gpu(const Launcher *h, const Launch *asking) {
    Builder *b = h->l->b;
    if (!asking || h->l->body->is_probe) return constant(b, "NULL");
    const Plan *plan = asking->tiles->plan;
    const int threads = GROUP_THREADS * (plan->target->producers + plan->tile->consumers);
    const Function *kernel = asking->entries[asking->tiles->body->variants.count - 1];
    return address_of(
        let(b, "gpu",
            apply(b, P_evt_find_gpu, entry_of(b, kernel), threads, plan->shared.bytes, h->stream)));
}

/* The variants with a `when` come first, and each has a body. */
static int count_cases(Lowerings all) {
    int cases = 0;
    EACH (l, all) cases += l->graph->schedule.when != NULL;
    return cases;
}

static Val quickest_choice(const Launcher *h) {
    Builder *b = h->l->b;
    const Variants choices = h->l->body->choices;
    if (choices.count == 1) return VAL(0);
    comment(b, "Small tiles keep more SMs busy, and large ones do more in a given time.");
    Val times[MAX_CONFIGS] = {0};
    for (int at = count_cases(h->all); at < h->all.count; at++) {
        const Body *body = h->all.items[at]->body;
        EACH (variant, body->variants) {
            const int i = choice_number(body, variant);
            const Val cfg = body->config ? invoke(b, body->config_of, i) : VAL(0);
            EACH (launch, body->launches)
                if (launch->tiles)
                    times[i] =
                        add(times[i],
                            member(invoke(b, launch->tiles->made->estimate, cfg, h->args, h->gpu),
                                   "cycles", T_DOUBLE));
        }
    }
    return apply(b, P_evt_quickest, table(b, T_DOUBLE, "times", list_of(b, times, choices.count)),
                 choices.count);
}

static void test_cases(const Launcher *h, Val variant, int first) {
    Builder *b = h->l->b;
    if (first == count_cases(h->all)) return;
    const Val holds = written_condition(h, h->all.items[first]->graph->schedule.when);
    IF (b, holds) assign(b, variant, VAL(first));
    if (is_known(holds, 0))
        test_cases(h, variant, first + 1);
    else if (holds.expr)
        ELSE (b) test_cases(h, variant, first + 1);
}

static int variant_number(Lowerings all, int body, const Variant *variant) {
    return body < count_cases(all)
               ? body
               : count_cases(all) + choice_number(all.items[body]->body, variant);
}

static const Function *first_tile_kernel(const Body *body, int config) {
    EACH (launch, body->launches)
        if (launch->tiles) return launch->entries[config];
    BUG("a variant has no GEMM kernel");
}

/* variant_taken does the same. NULL if there is nothing to choose. */
static Function *define_choice(Lowerings all) {
    Builder *b = LAST(all)->b;
    const int cases = count_cases(all), count = cases + LAST(all)->body->choices.count;
    if (count == 1) return NULL;
    begin_function(b, FUNCTION_HOST, T_INT, "choose_variant", "Which variant serves these sizes.");
    Launcher h = {all, LAST(all), .args = args_parameter(b, LAST(all)->interface)};
    h.gpu = parameter(b, "const evt_gpu *", "gpu");
    const Val otherwise = add(cases, quickest_choice(&h));
    Val *args = NEW(b->arena, Val, 1 + (size_t)count);
    args[0] = variable(b, T_INT, "variant", NULL, 0);
    initialise(b, otherwise);
    test_cases(&h, args[0], 0);
    for (int i = 0; i < all.count; i++) {
        const Body *body = all.items[i]->body;
        for (int config = 0; config < body->variants.count; config++)
            args[1 + variant_number(all, i, body->variants.items[config])] =
                symbol_val(b->arena, first_tile_kernel(body, config)->symbol);
    }
    give_back(b, apply_id(b, P_EVT_CHOICE, args, 1 + count));
    return b->function;
}

static Val is_taken(Lowerings all, int body, Val chosen) {
    Val taken = VAL(body == all.count - 1);
    if (taken.immediate) return taken;
    EACH (variant, all.items[body]->body->variants) {
        const Val is_it = equal(chosen, variant_number(all, body, variant));
        taken = taken.expr ? binary(C_OR, taken, is_it) : is_it;
    }
    return taken;
}

void define_launcher(Lowerings all) {
    const Launch *asking = define_estimates(all);
    Function *choose_variant = define_choice(all);
    Function *workspace_size = define_workspace_size(all, choose_variant);
    Lowering *last = LAST(all);
    Builder *b = last->b;
    int cuts = 0;
    EACH (l, all) cuts = max_int(cuts, l->graph->cuts);
    Launcher h = {all, last, .sizes = NEW(b->arena, Val, MAX_DIMS),
                  .tensors = NEW(b->arena, Val, (size_t)(last->graph->tensors.count + cuts)),
                  .metadata = NEW(b->arena, Val, (size_t)last->graph->tensors.count)};
    EACH (l, all)
        EACH (plan, l->body->variant->plans)
            h.merges |= plan->tile->axes[AXIS_ROWS].merged || plan->tile->axes[AXIS_COLS].merged;
    h.args = begin_launcher(b, last->interface, &h.stream);
    check_arguments(&h, workspace_size);
    h.gpu = find_gpu(&h, asking);
    const Val variant =
        choose_variant ? let(b, "variant", invoke(b, choose_variant, h.args, h.gpu)) : VAL(0);
    h.variant = sub(variant, count_cases(all));
    for (int i = 0; i < all.count; i++) {
        h.l = all.items[i];
        paragraph(b);
        IF (b, is_taken(all, i, variant)) start_body(h);
    }
}
