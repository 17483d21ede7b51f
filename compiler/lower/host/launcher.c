/* The launcher: checks a call's arguments, chooses a variant and its tiles, and starts its kernels.
 */
#include "lower/host/host.h"
#include "lower/points.h"

/* ---- Merging dimensions ---- */

/* Innermost first, since each can only fold into what lies just inside it. */
static void merge_dims(const Launcher *h, const Plan *plan) {
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++) {
        const Tensor *tensor = first_operand(plan, side)->access->tensor;
        const Axis *axis = &plan->tile->axes[side];
        for (int i = 0; i < tensor->rank; i++) {
            const Dim *dim = dim_at_depth(tensor, i);
            if (axis->merged & dim_bit(dim))
                DO(h->l->b, P_evt_merge_dims, h->tensor_list, address_of(h->sizes[dim->index]),
                   address_of(h->sizes[axis->dim->index]));
        }
    }
}

static bool merges_any(const Plan *plan) {
    return plan && (plan->tile->axes[AXIS_ROWS].merged || plan->tile->axes[AXIS_COLS].merged);
}

/* ---- One variant ---- */

static Val is_taken(const Launch *launch, const Body *body) {
    Val taken = VAL(launch->bodies.count == 1);
    for (int i = 0; i < body->plans.count && launch->bodies.count > 1; i++) {
        const Val is_it = equal(launch->choice, choice_number(body, body->plans.items[i]));
        taken = i ? binary(C_OR, taken, is_it) : is_it;
    }
    return taken;
}

static const char *name_of(Arena *arena, const Kernel *kernel) {
    return kernel->gemm ? view_name(arena, LAST(kernel->gemm->results))
                        : task_name(arena, kernel->tasks.items[0]);
}

/* Every kernel sees the merges of all, so they come before the first. */
static void choose_tiles(const Launcher *h, const Call *call) {
    Builder *b = h->l->b;
    EACH (launch, call->launches) {
        if (launch->choose_tile)
            launch->choice =
                let(b,
                    call->variant->plans.count > 1
                        ? format(b->arena, "%s_choice", name_of(b->arena, launch->kernel))
                        : "choice",
                    invoke(b, launch->choose_tile, h->args, h->gpu));
        EACH (l, launch->bodies)
            if (merges_any(l->plan))
                IF (b, is_taken(launch, l->body)) merge_dims(h, l->plan);
    }
}

/* A pass combines arrays of parts that are alike, so it asks for the length of its first. */
static void declare_parts(Launcher *h) {
    Builder *b = h->l->b;
    const Placement *placement = h->l->placement;
    h->parts = NEW(b->arena, Val, (size_t)placement->temporaries.count);
    EACH (task, placement->tasks)
        EACH (pass, task->passes) {
            const Temporary *partials = placement->nodes[pass->roots.items[0]->id].partials;
            if (!pass->combines || !partials->gemm) continue;
            h->parts[partials->index] = variable(
                b, T_I64, format(b->arena, "%s_each", temporary_name(h->l, partials)), NULL, 0);
            initialise(b, VAL(0));
        }
}

static void show_operand(const Launcher *h, const Tensor *operand) {
    Builder *b = h->l->b;
    const Tensor *places = operand->places;
    if (places)
        DO(b, P_EVT_COMPUTED_SORTED, operand->unsorted->index, h->tensors[operand->index],
           h->tensors[places->index], (int64_t)tensor_dims(places));
    else
        DO(b, P_EVT_COMPUTED, (operand->holds ? operand->holds : operand)->index,
           h->tensors[operand->index]);
}

static void make_launch(Launcher h, const Launch *launch, bool is_alone) {
    Builder *b = h.l->b;
    if (is_alone)
        paragraph(b);
    else
        comment(b, "The %s kernel for %s.", launch->kernel->gemm ? "GEMM" : "row",
                name_of(b->arena, launch->kernel));
    EACH (l, launch->bodies) {
        h.l = l;
        if (launch->bodies.count > 1 || is_alone)
            IF (b, is_taken(launch, l->body)) start_body(h, launch->choice);
        else
            SCOPE (b) start_body(h, launch->choice);
    }
    const Tensors tensors = all_tensors(h.l->graph);
    EACH (tensor, tensors)
        if (tensor->cut == CUT_OPERAND && last_writer(h.l->placement, tensor) == launch->kernel)
            show_operand(&h, tensor);
}

/* TMA cannot take an empty tensor. Another loop is skipped then, but a link of zeros is no zero. */
static void check_picked(const Launcher *h, const Plan *plan) {
    Builder *b = h->l->b;
    const MainLoop *loop = plan->loops.items[0];
    Val has_scores = VAL(1);
    EACH (dim, plan->graph->dims)
        if ((plan->gemm->dims | dim_bit(loop->dim)) & dim_bit(dim) && dim->fixed < 1)
            has_scores =
                both(has_scores, greater(formula_val(h, formula_size(b->arena, dim), AS_GIVEN), 0));
    EACH (dim, plan->graph->dims)
        if (loop->picked & dim_bit(dim))
            DO(b, P_EVT_TRY,
               apply(b, P_evt_check_picked, string(b, plan->graph->name),
                     address_of(h->sizes[dim->index]), has_scores));
}

static void make_call(Launcher h, const Call *call) {
    h.l = any_body(call);
    describe_sizes(&h, true);
    EACH (plan, call->variant->plans)
        if (fixed_cluster(call, plan) && !h.l->body->is_probe)
            DO(h.l->b, P_EVT_TRY,
               apply(h.l->b, P_evt_check_cluster, string(h.l->b, h.l->graph->name), h.gpu,
                     fixed_cluster(call, plan)));
    EACH (plan, call->variant->plans)
        if (plan->gemm->chain && !h.l->body->is_probe) check_picked(&h, plan);
    choose_tiles(&h, call);
    lay_out_workspace(&h);
    declare_parts(&h);
    EACH (launch, call->launches) make_launch(h, launch, call->launches.count == 1);
    give_back(h.l->b, constant(h.l->b, "EVT_OK"));
}

/* ---- The whole ---- */

void define_launcher(Calls all) {
    const Lowering *asking = define_tile_choices(all);
    Function *choose_variant = define_variant_choice(all);
    const WorkspaceSizes workspace_size = define_workspace_size(all, choose_variant);
    Lowering *last = any_body(LAST(all));
    Builder *b = last->b;
    int tensors = 0;
    EACH (call, all) tensors = max_int(tensors, count_tensors(call->variant->graph));
    Launcher h = {all, last, .sizes = NEW(b->arena, Val, MAX_DIMS),
                  .tensors = NEW(b->arena, Val, (size_t)tensors),
                  .companions = NEW(b->arena, Val, (size_t)last->graph->tensors.count)};
    EACH (call, all)
        EACH (launch, call->launches)
            EACH (l, launch->bodies) h.merges |= merges_any(l->plan);
    h.args = begin_launcher(b, last->interface, last->build, &h.stream);
    check_arguments(&h, workspace_size);
    h.gpu = ask_about_gpu(&h, asking);
    Val variant = choose_variant ? invoke(b, choose_variant, h.args) : VAL(0);
    variant = let(b, "variant", variant);
    Val is_required = VAL(1);
    for (int i = 0; i < all.count; i++)
        if (is_optional_variant(all, i))
            is_required = both(is_required, binary(C_NE, variant, VAL(i)));
    if (has_optional_variant(all))
        variant = let(b, "possible",
                      choose(b, binary(C_OR, h.has_all, is_required), variant, all.count - 1));
    for (int i = 0; i < all.count; i++) {
        if (all.count > 1) paragraph(b);
        IF (b, i == all.count - 1 ? VAL(1) : equal(variant, i)) make_call(h, all.items[i]);
    }
}
