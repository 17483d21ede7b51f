/* The host code of one launch: it fills in a kernel's parameters, and starts it. */
#include "lower/copies.h"
#include "lower/elements.h"
#include "lower/host/host.h"
#include "lower/main_loop.h"

/* ---- Formulas ---- */

Val given_size(const Launcher *h, const Dim *dim) {
    if (dim->fixed != SIZE_AT_RUN_TIME) return VAL(dim->fixed);
    return dim->derived ? formula_val(h, dim->derived, AS_GIVEN) : argument(h, FIELD_SIZE, dim);
}

static Val size_val(const Launcher *h, const Dim *dim, Reading reading) {
    return reading == AS_WALKED ? member(h->sizes[dim->index], "value", T_I64) : given_size(h, dim);
}

Val formula_val(const Launcher *h, const Formula *formula, Reading reading) {
    Builder *b = h->l->b;
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++)
        if (h->items_along[id].expr && formula == h->l->made->grid.clusters[id])
            return h->items_along[id];
    if (formula->kind == FORMULA_SIZE) return size_val(h, formula->dim, reading);
    if (formula->kind == FORMULA_NUMBER)
        return reading == AS_ANY_BODY ? VAL(formula->number) : number_val(h->l, formula);
    const Val left = formula_val(h, formula->left, reading);
    const Val right = formula_val(h, formula->right, reading);
    if (formula->kind == FORMULA_PLUS) return add(left, right);
    if (formula->kind == FORMULA_LARGER) return apply(b, P_evt_larger, left, right);
    if (formula->kind == FORMULA_SMALLER) return apply(b, P_evt_smaller, left, right);
    if (is_known(right, 1)) return left;
    if (formula->kind == FORMULA_TIMES)
        return is_known(left, 1) ? right : apply(b, P_evt_times, left, right);
    if (!left.expr && !right.expr) return VAL(ceil_div(left.immediate, right.immediate));
    return apply(b, P_evt_ceil_div, left, right);
}

/* Those that tiles leave depend on the tiling, which only their own launch knows. */
Val count_parts_of_result(const Launcher *h, const Temporary *partials) {
    if (partials->gemm && partials->gemm != h->l->body->kernel->gemm)
        return h->parts[partials->index];
    return formula_val(h, parts_per_result(h->l->body->variant, partials), AS_WALKED);
}

/* ---- Parameters ---- */

static int place_of(const Tensor *tensor, const Dim *dim) {
    int place = 0;
    while (tensor->dims[place] != dim) place++;
    return place;
}

static Val plan_raster(const Launcher *h) {
    const Lowering *l = h->l;
    if (!l->plan) BUG("a row kernel has no raster");
    const Val of_rows = l->plan->is_open
                            ? chosen(l, "rasters_rows")
                            : tuned(l, l->plan, "rasters_rows", l->plan->raster_axis == AXIS_ROWS,
                                    "or else of columns");
    return apply(l->b, P_evt_plan_raster, h->items_along[AXIS_ROWS], h->items_along[AXIS_COLS],
                 l->named.raster_group, of_rows);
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
    case PARAM_TEMPORARY: return h->slots[param->temporary->slot];
    case PARAM_PARTS: return count_parts_of_result(h, param->temporary);
    case PARAM_EXTENT: return size_val(h, param->dim, AS_WALKED);
    case PARAM_SIZE: return size_val(h, param->dim, param->dim->derived ? AS_WALKED : AS_GIVEN);
    case PARAM_TICKETS:
        return choose(b, chosen(h->l, "takes_tickets"),
                      member(h->spare, "counter", param->member->type),
                      outside(b, "NULL", param->member->type));
    case PARAM_RELAY:
        return apply(b, P_evt_plan_relay, address_of(h->l->tiling), h->items,
                     formula_val(h, param->formula, AS_WALKED), batons_of(h));
    case PARAM_RASTER: return plan_raster(h);
    case PARAM_TILING: return h->l->tiling;
    case PARAM_TASK: return share_rows(h, param->task);
    case PARAM_BOX_LINES: return TRANSFER(h->l, param->transfer, box_lines);
    case PARAM_OFFSET: return buffer_offset(h->l, param->buffer);
    case PARAM_PART: return part_bytes(h->l, param->buffer);
    case PARAM_SHARE:
        return apply(b, P_evt_ceil_div, formula_val(h, param->formula, AS_WALKED),
                     chosen(h->l, "splits"));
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
    const BoxSize size = box_size(h->l, transfer, param->box);
    if (is_companion(transfer))
        return apply(b, P_evt_make_metadata_map, map, address_of(h->companions[tensor->index]),
                     across, size.lines);
    const Val lines =
        param->box == BOX_EDGE ? apply(b, P_evt_edge_lines, across, size.lines) : size.lines;
    const Val line_bytes = LAYOUT(h->l, transfer, line_bytes);
    const Val swizzle = swizzle_for(transfer->layout.line_bytes) ? line_bytes : VAL(0);
    const bool rounds = tensor->dtype == EVT_TF32 && transfer->is_operand;
    if (!rounds && tensor->rank == 2 && !transfer->layout.across->implied)
        return apply(b, P_evt_make_map, map, described, size.elements, lines, swizzle);
    const Val stored =
        address_of(h->sizes[stored_dim(transfer->access, transfer->layout.across)->index]);
    return apply(b, rounds ? P_evt_make_tf32_map : P_evt_make_map_across, map, described, stored,
                 size.elements, lines, swizzle);
}

static void fill_param(const Launcher *h, const KernelParam *param) {
    Builder *b = h->l->b;
    const Lowering *l = h->l;
    const Val field =
        cited(member(h->params, param->member->name, param->member->type), param->member->origin);
    if (param->kind != PARAM_MAP)
        assign(b, field, cast(b, param->member->type, value_of(h, param)));
    else
        IF (b,
            param->box == BOX_NARROW ? less(last_subtile_cols(l), l->named.subtile_cols) : VAL(1))
            DO(b, P_EVT_TRY, make_map(h, param, address_of(field)));
}

/* ---- The kernel ---- */

/* C++ does not narrow within braces. */
static Val as_int(Builder *b, Val value) {
    return cast(b, T_INT, value);
}

static Val describe_buffers(const Lowering *l) {
    Builder *b = l->b;
    VEC(Val) rows = {0};
    if (l->body->shared_bytes)
        PUSH(b->arena, rows, list(b, string(b, ROW_BUFFER), 0, 1, l->body->shared_bytes));
    for (int i = 0; l->plan && i < l->plan->shared.buffers.count; i++) {
        const Buffer *buffer = l->plan->shared.buffers.items[i];
        const Val parts = plain(count_parts_of(l, buffer));
        if (!is_known(parts, 0))
            PUSH(b->arena, rows,
                 list(b, string(b, buffer->name), as_int(b, buffer_offset(l, buffer)),
                      as_int(b, parts), as_int(b, part_bytes(l, buffer))));
    }
    PUSH(b->arena, rows, list(b, constant(b, "NULL"), 0, 0, 0));
    return table(b, "evt_buffer", "buffers", list_of(b, rows.items, rows.count));
}

static Val describe_roles(const Lowering *l) {
    Builder *b = l->b;
    const PerConfig consumers = cases_of(b, l->plan ? l->named.consumers : VAL(0), 0);
    VEC(Val) rows = {0};
    if (!l->plan) PUSH(b->arena, rows, list(b, string(b, "rows"), 0, ROW_THREADS / WARP_THREADS));
    if (l->plan && l->plan->target->producers)
        PUSH(b->arena, rows, list(b, string(b, "producer"), 0, GROUP_WARPS));
    for (int i = 0; i < LAST(consumers); i++)
        PUSH(b->arena, rows,
             list(b, string(b, format(b->arena, "consumer %d", i)), GROUP_WARPS * rows.count,
                  GROUP_WARPS));
    PUSH(b->arena, rows, list(b, constant(b, "NULL"), 0, 0));
    return table(b, "evt_role", "roles", list_of(b, rows.items, rows.count));
}

Val entry_of(Builder *b, const Function *kernel) {
    return apply(b, P_EVT_ENTRY, symbol_val(b->arena, kernel->symbol));
}

static Val choose_entry(const Lowering *l, Val choice) {
    Builder *b = l->b;
    const Body *body = l->body;
    const int count = body->kernel->choices.count;
    if (!body->config) return entry_of(b, body->entries[0]);
    Val entries[MAX_CONFIGS];
    for (int i = 0; i < count; i++) entries[i] = constant(b, "NULL");
    for (int i = 0; i < body->plans.count; i++)
        entries[choice_number(body, body->plans.items[i])] = entry_of(b, body->entries[i]);
    return element(table(b, "evt_entry", "entries", list_of(b, entries, count)), choice);
}

static Val describe_kernel(const Launcher *h, Val choice) {
    const Lowering *l = h->l;
    Builder *b = l->b;
    const int sm = least_sm(l->body->variant);
    const Val buffers = describe_buffers(l), roles = describe_roles(l),
              entry = choose_entry(l, choice);
    const bool is_open = l->plan && l->plan->is_open;
    const Val splits = is_open ? chosen(l, "splits") : VAL(1);
    Val fields[] = {
        string(b, l->graph->name),
        constant(b, "__FILE__"),
        entry,
        l->plan ? l->named.threads : VAL(ROW_THREADS),
        is_open   ? cast(b, T_INT, mul(l->named.cluster_blocks, splits))
        : l->plan ? l->named.cluster_blocks
                  : VAL(1),
        l->plan ? l->named.shared_bytes : VAL(l->body->shared_bytes),
        buffers,
        roles,
        VAL(sm == HOPPER_SM ? 0 : sm),
        truth(b, sm == HOPPER_SM),
        l->plan ? greater(splits, 1) : truth(b, true),
        is_open ? member(h->params, ticket_counter(l).expr->text, T_POINTER) : VAL(0),
        l->plan && may_relay(l)
            ? member(member(h->params, relay_param(l).expr->text, "evt_relay"), "runners", T_U32)
            : VAL(0)};
    int count = COUNT(fields);
    while (is_known(fields[count - 1], 0)) count--;
    return let_typed(b, "evt_kernel", "kernel", list_of(b, fields, count));
}

static Val count_items(const Launcher *h) {
    if (h->l->plan) return formula_val(h, h->l->made->grid.items, AS_WALKED);
    Val items = VAL(0);
    EACH (task, h->l->body->kernel->tasks) {
        const Val shares = param(h->l, (KernelParam){PARAM_TASK, .task = task});
        items = add(items,
                    cast(h->l->b, T_I64,
                         member(member(h->params, shares.expr->text, "evt_task"), "items", T_U32)));
    }
    return items;
}

/* The tiling counts on every merge of dimensions. If one has failed, the tiles may be many more. */
static void choose_tiling(const Launcher *h) {
    Lowering *l = h->l;
    Builder *b = l->b;
    if (l->plan->is_open) {
        l->tiling = variable(b, "evt_tiling", "tiling", NULL, 0);
        initialise(b, invoke(b, l->made->choose_tiling, l->body->cfg, h->args, h->gpu));
    }
    name_constants(l);
    if (may_split(l) && h->merges)
        assign(b, chosen(l, "splits"),
               apply(b, P_evt_splits_that_fit, address_of(l->tiling), count_items(h), h->gpu));
    EACH (temporary, l->placement->temporaries)
        if (temporary->gemm == l->plan->gemm && h->parts[temporary->index].expr)
            assign(b, h->parts[temporary->index], count_parts_of_result(h, temporary));
}

/* A kernel with nothing to do is not started. */
void start_body(Launcher h, Val choice) {
    Builder *b = h.l->b;
    Body *body = h.l->body;
    if (body->config) body->cfg = let(b, "cfg", invoke(b, body->config_of, choice));
    if (h.l->plan) choose_tiling(&h);
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT && h.l->plan; id++)
        h.items_along[id] = let(b, id == AXIS_ROWS ? "item_rows" : "item_cols",
                                formula_val(&h, h.l->made->grid.clusters[id], AS_WALKED));
    if (h.l->plan) h.items = let(b, "items", count_items(&h));
    h.params = variable(b, body->params->name, "params", NULL, 0);
    EACH (param, body->parameters) fill_param(&h, param);
    const Val items = h.l->plan ? h.items : let(b, "items", count_items(&h));
    IF (b, greater(items, 0)) {
        if (h.l->plan)
            comment(b, "The names of buffers and roles are for the simulator's reports.");
        const Val kernel = describe_kernel(&h, choice);
        DO(b, P_EVT_TRY,
           apply(b, P_evt_launch, address_of(kernel), address_of(h.params), items, h.tensor_list,
                 h.stream));
    }
}
