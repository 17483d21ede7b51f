/* The launcher's choices: of a variant, and of the plan and the tiling for each of its GEMM
 * kernels. */
#include "lower/elements.h"
#include "lower/host/host.h"
#include "lower/main_loop.h"

/* ---- A tiling ---- */

static Val describe_side(const Launcher *h, AxisId id) {
    const Lowering *l = h->l;
    Builder *b = l->b;
    const Grid *grid = &l->plan->grid;
    const evt_side *side = id == AXIS_ROWS ? &l->plan->work.rows : &l->plan->work.cols;
    const char *name = id == AXIS_ROWS ? "rows" : "cols";
    Val fields[6], *next = fields;
    *next++ = formula_val(h, grid->lengths[id], AS_GIVEN);
    *next++ = formula_val(h, grid->repeats[id], AS_GIVEN);
    *next++ = !l->plan->is_elastic ? l->named.extents[l->tile->axes[id].dim->index]
              : id == AXIS_COLS    ? l->named.room[id]
                                   : planned_rows(l);
    *next++ = work_number(l, &side->stage_bytes, format(b->arena, "%s_bytes", name));
    *next++ = work_number(l, &side->unit, format(b->arena, "%s_unit", name));
    *next++ = work_number(l, &side->most_cluster, format(b->arena, "most_cluster_%s", name));
    return let_typed(b, "evt_side", name, list_of(b, fields, COUNT(fields)));
}

static void define_tiling(Launcher h, Lowering *l) {
    Builder *b = l->b;
    const Grid *grid = &l->plan->grid;
    l->made->choose_tiling =
        begin_function(b, FUNCTION_HOST, "evt_tiling", "choose_tiling",
                       "The tiling with which a kernel should be over soonest.");
    l->body->cfg = parameter(b, l->body->config ? l->body->config->name : T_INT, "cfg");
    h.args = args_parameter(b, l->interface);
    h.l = l;
    const Val gpu = parameter(b, "const evt_gpu *", "gpu");
    name_constants(l);
    Val fields[14], *next = fields;
    *next++ = describe_side(&h, AXIS_ROWS);
    *next++ = describe_side(&h, AXIS_COLS);
    *next++ = formula_val(&h, grid->batch, AS_GIVEN);
    *next++ = let(b, "k_blocks", formula_val(&h, grid->k_blocks, AS_GIVEN));
    *next++ = let(b, "bytes", formula_val(&h, grid->bytes, AS_GIVEN));
    *next++ = WORK(l, least_cols);
    *next++ = l->named.consumers;
    *next++ = l->plan->is_elastic ? WORK(l, pingpong) : is_pingpong(l);
    *next++ = planned_stages(l);
    *next++ = WORK(l, ring_bytes);
    *next++ = WORK(l, sum_bytes);
    *next++ = WORK(l, baton_bytes);
    *next++ = WORK(l, k_block_cycles);
    *next++ = WORK(l, epilogue_cycles);
    const Val work = let_typed(b, "evt_work", "work", list_of(b, fields, COUNT(fields)));
    give_back(b, apply(b, P_EVT_TILING, address_of(work), gpu));
}

/* ---- A plan ---- */

static Val entry_name(Builder *b, const Body *body, int config) {
    return symbol_val(b->arena, body->entries[config]->symbol);
}

/* plan_taken does the same. */
static Function *define_tile_choice(const Launch *launch) {
    const Lowering *any = launch->bodies.items[0];
    Builder *b = any->b;
    const int count = launch->kernel->choices.count;
    begin_function(b, FUNCTION_HOST, T_INT, "choose_tile",
                   "Small tiles keep more SMs busy, and large ones do more in a given time.");
    const Val args = args_parameter(b, any->interface),
              gpu = parameter(b, "const evt_gpu *", "gpu");
    Val times[MAX_CONFIGS], listed[2 + MAX_CONFIGS] = {[1] = VAL(count)};
    EACH (l, launch->bodies) {
        for (int config = 0; config < l->body->plans.count; config++) {
            const int i = choice_number(l->body, l->body->plans.items[config]);
            const Val cfg = l->body->config ? invoke(b, l->body->config_of, i) : VAL(0);
            times[i] =
                member(invoke(b, l->made->choose_tiling, cfg, args, gpu), "microseconds", T_DOUBLE);
            listed[2 + i] = entry_name(b, l->body, config);
        }
    }
    listed[0] =
        apply(b, P_evt_quickest, table(b, T_DOUBLE, "times", list_of(b, times, count)), count);
    give_back(b, apply_id(b, P_EVT_CHOICE, listed, 2 + count));
    return b->function;
}

const Lowering *define_tile_choices(Calls all) {
    const Lowering *asking = NULL;
    EACH (call, all) {
        EACH (launch, call->launches) {
            Builder *b = launch->bodies.items[0]->b;
            const char *outer = b->prefix;
            const bool has_several = launch->kernel->choices.count > 1;
            b->prefix = format(b->arena, "%s%s", outer,
                               own_name_of(b->arena, call->variant, launch->kernel));
            EACH (l, launch->bodies) {
                if (!asking && fixed_cluster(call, l->plan)) asking = l;
                if (!l->plan || !(has_several || l->body->is_probe || l->plan->is_open)) continue;
                define_tiling((Launcher){all}, l);
                if (l->plan->target->has_clusters) asking = l;
            }
            if (has_several) launch->choose_tile = define_tile_choice(launch);
            b->prefix = outer;
        }
    }
    return asking;
}

Val ask_about_gpu(const Launcher *h, const Lowering *asking) {
    Builder *b = h->l->b;
    if (!asking || asking->body->is_probe) return constant(b, "NULL");
    const Plan *plan = asking->plan;
    const int threads = GROUP_THREADS * (plan->target->producers + plan->tile->consumers);
    const Function *kernel = asking->body->entries[asking->body->plans.count - 1];
    const Val gpu = variable(b, "evt_gpu", "gpu", NULL, 0);
    initialise(
        b, apply(b, P_evt_find_gpu, entry_of(b, kernel), threads, plan->shared.bytes, h->stream));
    if (any_relays(h->all))
        assign(b, member(gpu, "has_batons", T_INT),
               binary(C_NE, batons_of(h), constant(b, "NULL")));
    return address_of(gpu);
}

/* ---- A variant ---- */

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

static void test_cases(const Launcher *h, Val variant, int first) {
    Builder *b = h->l->b;
    if (first == h->all.count - 1) return;
    const Val holds = written_condition(h, h->all.items[first]->variant->graph->schedule.when);
    IF (b, holds) assign(b, variant, VAL(first));
    if (is_known(holds, 0))
        test_cases(h, variant, first + 1);
    else if (holds.expr)
        ELSE (b) test_cases(h, variant, first + 1);
}

/* The last choice of its first GEMM kernel, or else its first row kernel. */
static Val name_of_variant(Builder *b, const Call *call) {
    EACH (launch, call->launches) {
        const Body *body = LAST(launch->bodies)->body;
        if (body->plans.count) return entry_name(b, body, body->plans.count - 1);
    }
    return entry_name(b, any_body(call)->body, 0);
}

/* variant_taken does the same. */
Function *define_variant_choice(Calls all) {
    Lowering *l = any_body(LAST(all));
    Builder *b = l->b;
    if (all.count == 1) return NULL;
    begin_function(b, FUNCTION_HOST, T_INT, "choose_variant", "Which variant serves these sizes.");
    const Launcher h = {all, l, .args = args_parameter(b, l->interface)};
    Val *listed = NEW(b->arena, Val, 2 + (size_t)all.count);
    listed[0] = variable(b, T_INT, "variant", NULL, 0);
    initialise(b, VAL(all.count - 1));
    test_cases(&h, listed[0], 0);
    listed[1] = VAL(all.count);
    for (int i = 0; i < all.count; i++) listed[2 + i] = name_of_variant(b, all.items[i]);
    give_back(b, apply_id(b, P_EVT_VARIANT, listed, 2 + all.count));
    return b->function;
}
