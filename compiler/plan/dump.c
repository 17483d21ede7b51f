/* --dump=plan: each variant's kernels, in the order that they run. */
#include "plan/facts.h"

static const char *names_of(Arena *arena, Nodes nodes) {
    Text names = {.arena = arena};
    EACH (node, nodes) append(&names, "%s%s", names.length ? ", " : "", view_name(arena, node));
    return text_string(&names);
}

static void dump_main_loop(Text *out, const Plan *plan, const Phase *phase) {
    Arena *arena = out->arena;
    append(out, "      main loop over %s%s%s\n",
           dims_text(plan->graph, dim_bit(phase->dim) | phase->over),
           phase->sparse ? ", sparse" : "", count_promoted(phase) ? ", promoted" : "");
    EACH (operand, phase->operands)
        append(out, "        %s %s: %s%s; %d x %d lines of %d bytes%s\n",
               operand->side == AXIS_ROWS ? "A" : "B", view_name(arena, operand->load),
               copy_text(arena, operand->copy, operand->load->tensor),
               operand->sharers > 1 ? ", multicast" : "", operand->panels, operand->lines,
               operand->line_bytes, operand->transposed ? ", transposed" : "");
}

static void dump_staged(Text *out, const char *direction, StagedList list) {
    EACH (staged, list)
        append(out, "        %s %s: %s; lines of %d bytes%s\n", direction,
               names_of(out->arena, staged->accesses),
               copy_text(out->arena, staged->copy, staged_tensor(staged)), staged->line_bytes,
               staged->transposed ? ", transposed" : "");
}

static void dump_epilogue(Text *out, const Plan *plan) {
    append(out, "      epilogue in subtiles of %d x %d%s%s\n", PIECE_ROWS, plan->staging.piece_cols,
           plan->rolls_slabs ? ", rolled" : "", plan->stacks_slabs ? ", down the rows first" : "");
    dump_staged(out, "in", plan->inputs);
    EACH (vector, plan->vectors)
        append(out, "        in %s: a vector\n", view_name(out->arena, vector->load));
    EACH (pass, plan->tiling->passes)
        append(out, "        pass: %s\n", names_of(out->arena, pass->roots));
    dump_staged(out, "out", plan->outputs);
}

static void dump_gemm(Text *out, const Plan *plan) {
    Arena *arena = out->arena;
    append(out, "    gemm %s: %s\n", dims_text(plan->graph, plan->tiling->dims),
           schedule_text(arena, plan));
    append(out, "      %s: %d warpgroup%s, %d of %d registers, %d shared bytes\n",
           on_hopper(plan) ? "wgmma" : "mma.sync", plan->consumers, plan->consumers > 1 ? "s" : "",
           expected_registers(arena, plan), consumer_registers(plan), plan->shared_bytes);
    EACH (phase, plan->phases) dump_main_loop(out, plan, phase);
    dump_epilogue(out, plan);
    append(out, "      shared memory\n");
    EACH (buffer, plan->buffers)
        append(out, "        %6d %s: %d x %d\n", buffer->offset, buffer->name, buffer->count,
               buffer->bytes_each);
}

static void dump_variant(Text *out, const Strategy *strategy) {
    const Graph *graph = strategy->graph;
    append(out, "  variant %s\n", strategy->name ? strategy->name : "main");
    EACH (temporary, strategy->placement->temporaries)
        append(out, "    workspace %s%s%s\n", view_name(out->arena, temporary->reduction),
               dims_text(graph, temporary->reduction->dims), temporary->partial ? " in parts" : "");
    EACH (step, strategy->placement->steps) {
        if (step->sweep)
            append(out, "    finishing %s: %s\n", dims_text(graph, step->sweep->dims),
                   names_of(out->arena, step->sweep->roots));
        EACH (plan, strategy->plans)
            if (plan->tiling == step->tiling) dump_gemm(out, plan);
    }
}

void dump_plan(Text *out, Strategies strategies) {
    append(out, "plan %s\n", LAST(strategies)->graph->name);
    EACH (strategy, strategies) dump_variant(out, strategy);
}
