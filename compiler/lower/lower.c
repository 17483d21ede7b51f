/* Puts the generated files together. */
#include "lower/lower.h"

#include "base/c_names.h"
#include "kernel/layout.h"
#include "lower/entry.h"
#include "lower/epilogue.h"
#include "lower/launcher.h"
#include "lower/main_loop.h"
#include "lower/tiles.h"

static void add_launch(Lowering *l, Launch launch) {
    launch.function->step = (Step){launch.tiles ? launch.tiles->tiling : NULL, launch.sweep};
    insert_fences(l->b->arena, launch.function, l->graph->schedule.fence);
    PUSH(l->b->arena, l->family->launches, arena_copy(l->b->arena, &launch, sizeof launch));
}

static void add_heading(const Lowering *l, const char *text) {
    const int owner = max_int((int)strlen(l->b->prefix) - 1, 0);
    add_decl(l->b, DECL_HEADING,
             format(l->b->arena, "%.*s%s%s", owner, l->b->prefix, owner ? ": " : "", text));
}

static Launch lower_plan(Lowering *l) {
    const bool hopper = on_hopper(l->plan);
    add_heading(l, "The plan");
    declare_constants(l);
    if (!l->family->params) declare_params(l);
    define_locate_tile(l);

    add_heading(l, hopper ? "The producer" : "The operands");
    Function *producer = hopper ? define_producer(l) : NULL;
    const MainLoop loop = hopper ? wgmma_loop() : mma_loop(l);

    add_heading(l, hopper ? "The consumers" : "The products and their epilogue");
    define_piece_fetches(l);
    define_piece_stores(l);
    Function *consumer = define_consumer(l, loop, define_epilogue(l));

    add_heading(l, "The kernel");
    return define_tile_kernel(l, producer, consumer);
}

/* Where there are several tile kernels, each one's names start with that of its first result. */
static Launch lower_tiling(const Lowering *whole, const Plan *plan) {
    Builder *b = whole->b;
    const char *prefix = b->prefix;
    Lowering *l = arena_copy(b->arena, whole, sizeof *whole);
    l->plan = plan;
    l->tiling = plan->tiling;
    if (whole->strategy->plans.count > 1)
        b->prefix =
            format(b->arena, "%s%s_", prefix, view_name(b->arena, LAST(plan->tiling->results)));
    const Launch launch = lower_plan(l);
    b->prefix = prefix;
    return launch;
}

static Lowering *lower_strategy(Lowering kernel, const Strategy *strategy) {
    Builder *b = kernel.b;
    const char *prefix = b->prefix;
    Lowering *l = MAKE(b->arena, Lowering, b, kernel.source, kernel.interface, strategy,
                       strategy->graph, strategy->placement, NEW(b->arena, Family, 1));
    if (strategy->name) b->prefix = format(b->arena, "%s%s_", prefix, strategy->name);
    b->strategy = strategy;
    Launch tile_kernels[MAX_TILINGS];
    int next = 0;
    for (int i = 0; i < strategy->plans.count; i++)
        tile_kernels[i] = lower_tiling(l, strategy->plans.items[i]);
    EACH (step, l->placement->steps)
        add_launch(l, step->sweep ? define_sweep(l, step->sweep) : tile_kernels[next++]);
    b->prefix = prefix;
    b->strategy = NULL;
    return l;
}

static void lower_kernel(Diags *diags, Lowering kernel, const Strategies *strategies) {
    Lowerings lowerings = {0};
    EACH (strategy, *strategies) {
        Lowering *l = lower_strategy(kernel, strategy);
        check_params(diags, l);
        PUSH(kernel.b->arena, lowerings, l);
    }
    add_heading(&kernel, "The launcher");
    declare_args(kernel.b, kernel.interface);
    define_launcher(lowerings);
}

bool is_reserved_globally(const char *name) {
    return c_owns_global_name(name) || is_primitive_name(name);
}

static Unit *new_unit(Arena *arena, const Module *module) {
    Unit *unit = MAKE(arena, Unit, arena, module->file ? module->file->taken : (Map){arena});
    EACH (interface, module->interfaces) {
        map_put(&unit->taken, interface->launcher, unit);
        map_put(&unit->taken, interface->args_type, unit);
        map_put(&unit->taken, interface->workspace_size, unit);
    }
    return unit;
}

Unit *lower_module(Arena *arena, const Module *module) {
    Unit *unit = new_unit(arena, module);
    for (int i = 0; i < module->kernels.count; i++) {
        const Interface *interface = module->interfaces.items[i];
        const char *prefix = module->file ? format(arena, "%s_", interface->graph->name) : "";
        Builder builder = {.arena = arena, .unit = unit, .prefix = prefix};
        lower_kernel(module->diags, (Lowering){&builder, module->source, interface},
                     module->kernels.items[i]);
    }
    prune_unit(unit);
    return unit;
}

static void print_include(Text *out) {
    append(out, "\n#include <evt_kernel.h>\n\n");
    append(out, "#if EVT_KERNEL_INTERFACE != %d\n", EVT_KERNEL_INTERFACE);
    append(out, "#error \"this file was generated for another version of the evt runtime: run "
                "evtc again\"\n#endif\n");
}

const char *generate_cuda(Arena *arena, const Module *module, Unit *unit) {
    Text out = {.arena = arena};
    print_banner(&out, module);
    print_include(&out);
    print_primitives(&out, unit);
    print_unit(&out, unit, false);
    return text_string(&out);
}

const char *generate_header(Arena *arena, const Module *module) {
    Unit *unit = new_unit(arena, module);
    Builder builder = {.arena = arena, .unit = unit, .prefix = ""};
    EACH (interface, module->interfaces) declare_interface(&builder, interface);
    const char *guard = format(arena, "EVT_GENERATED_%s_H", module->interfaces.items[0]->launcher);
    Text out = {.arena = arena};
    print_banner(&out, module);
    append(&out, "\n#ifndef %s\n#define %s\n\n#include <evt.h>\n", guard, guard);
    print_unit(&out, unit, false);
    append(&out, "\n#endif\n");
    return text_string(&out);
}

void dump_kernels(Text *out, const Module *module) {
    print_unit(out, lower_module(out->arena, module), true);
}
