/* The tile, the K blocks of its main loop, what each warp does, and the memory and registers that
 * they take. */
#include "explain/explainer.h"

/* "M", or "H and D (2 x 64)". */
static const char *axis_text(const Plan *plan, AxisId id) {
    const Graph *graph = plan->graph;
    const char *names = names_text(graph, axis_dims(plan->tile, id));
    if (plan->tile->axes[id].dim->implied)
        return "a dimension of size 1, since that operand is a vector";
    if (plan->tile->axes[id].dim->stands_for) return "a block of sorted rows";
    if (!plan->tile->axes[id].boxed) return names;
    Point extents = {0};
    EACH (dim, graph->dims) extents.along[dim->index] = plan->tile->extents[dim->index];
    return format(graph->arena, "%s (%s)", names,
                  sizes_text(graph, axis_dims(plan->tile, id), &extents));
}

static void explain_sorted_names(const Explainer *e, const Plan *plan) {
    EACH (sorted, plan->graph->sorted) {
        DimSet used = run_dims(plan->tile);
        EACH (loop, plan->loops) used |= dim_bit(loop->dim);
        if (sorted->row && (used & dim_bit(sorted->row)))
            say(e->doc,
                "Here %s stands for the sorted rows, along `%s`. In a written schedule, its tile "
                "is also the number of rows in a block of them.",
                sorted->row->stands_for->name, sorted->row->name);
    }
}

static void explain_shape(const Explainer *e, const Plan *plan) {
    const Axis *axes = plan->tile->axes;
    say(e->doc,
        "A block computes one work tile at a time: %d rows along %s, by %d columns along %s.",
        axes[AXIS_ROWS].length, axis_text(plan, AXIS_ROWS), axes[AXIS_COLS].length,
        axis_text(plan, AXIS_COLS));
    if (plan->gemm->accumulators.count > 1)
        go_on(e->doc, "Each element has %d accumulators.", plan->gemm->accumulators.count);
    go_on(e->doc, "The kernel is persistent: a block stays on its SM, and takes further tiles "
                  "until none are left.");
    if (!axes[plan->raster_axis].dim->implied && !plan->gemm->chain)
        go_on(e->doc,
              "They are dealt out in raster groups of %s along %s, so that those in flight "
              "together find each other's operands in the L2 cache.",
              counted(e->arena, plan->raster_group, "tile"), axes[plan->raster_axis].dim->name);
    if (cluster_blocks(plan->tile) > 1)
        go_on(e->doc, "Blocks run in clusters of %d x %d, on neighbouring tiles.",
              axes[AXIS_ROWS].cluster, axes[AXIS_COLS].cluster);
}

static const char *instructions_text(Arena *arena, const Plan *plan, const MainLoop *loop,
                                     const Multiplication *multiplication) {
    const int rows = tile_rows(plan->tile), cols = multiplication_cols(plan, multiplication);
    const int each_rows = plan->target->mma_rows;
    const int each_cols = min_int(cols, plan->target->mma_cols);
    const int down = rows / each_rows, across = cols / each_cols, deep = loop->tile / loop->slice;
    return format(arena, "%d down x %d across x %d deep = %d `%s` of %d x %d x %d", down, across,
                  deep, down * across * deep, plan->target->mma, each_rows, each_cols, loop->slice);
}

static void explain_k_block(const Explainer *e, const Plan *plan, const MainLoop *loop) {
    Arena *arena = e->arena;
    Text loads = {.arena = arena}, instructions = {.arena = arena};
    int bytes = 0;
    double flop = 0;
    for (int i = 0; i < loop->operands.count; i++) {
        const Transfer *operand = loop->operands.items[i];
        const int own = operand_bytes(operand);
        append_listed(&loads,
                      format(arena, "%d x %d of %s (%s bytes)",
                             plan->tile->axes[operand->side].length, loop->tile,
                             node_text(arena, operand->access), count_text(arena, own)),
                      i, loop->operands.count, "and");
        bytes += own;
    }
    for (int i = 0; i < loop->multiplications.count; i++) {
        const Multiplication *multiplication = loop->multiplications.items[i];
        append_listed(&instructions, instructions_text(arena, plan, loop, multiplication), i,
                      loop->multiplications.count, "and");
        flop +=
            2.0 * tile_rows(plan->tile) * multiplication_cols(plan, multiplication) * loop->tile;
    }
    go_on(e->doc, "A K block brings in %s, and takes %s.", text_string(&loads),
          text_string(&instructions));
    go_on(e->doc, "That is %s FLOP / %s bytes = %.0f FLOP for each byte brought in.",
          count_text(arena, flop), count_text(arena, bytes), flop / bytes);
}

static const char *why_promoted(const MainLoop *loop) {
    EACH (multiplication, loop->multiplications)
        if (is_scaled_product(multiplication->products.items[0])) return "cannot apply a scale";
    return dtype_is_fp8(operand_dtype(loop->operands.items[0]))
               ? "keep only about 14 bits of a sum of FP8"
               : "cannot add integers to a float";
}

static void explain_loop(const Explainer *e, const Plan *plan, const MainLoop *loop) {
    say(e->doc, "The sum over %s runs in K blocks of %d%s.", loop->dim->name, loop->tile,
        loop->over ? format(e->arena, ", once for each %s", names_text(plan->graph, loop->over))
                   : "");
    if (loop->split)
        go_on(e->doc, "It is split into %d parts, which different blocks take.", count_parts(loop));
    explain_k_block(e, plan, loop);
    if (loop_products(e->arena, loop).count > loop->multiplications.count)
        go_on(e->doc, "Matmuls that share an operand lie side by side, as one wide matmul.");
    if (count_promoted(loop))
        go_on(e->doc,
              "Accumulation is promoted: after a few instructions, ordinary arithmetic adds the "
              "partial sum to the accumulator, since tensor cores %s.",
              why_promoted(loop));
}

static void explain_ring(const Explainer *e, const Plan *plan) {
    if (plan->stages == 1)
        say(e->doc, "Shared memory has one stage, which holds one K block. So copying and "
                    "multiplying take turns, and each waits for the other.");
    else
        say(e->doc,
            "Shared memory has a ring of %d stages, each of which holds one K block. While one is "
            "multiplied, up to %d more can be on the way, which hides the wait for memory.",
            plan->stages, plan->stages - 1);
}

static const char *consumer_task(Arena *arena, const Plan *plan, int group) {
    const int rows = slabs_per_group(plan->tile) * SLAB_ROWS;
    const char *share =
        plan->tile->pingpong
            ? format(arena, "the block's tiles %d, %d, %d ...", group,
                     group + plan->tile->consumers, group + 2 * plan->tile->consumers)
        : plan->tile->consumers == 1
            ? "every tile"
            : format(arena, "rows %d to %d of every tile", group * rows, (group + 1) * rows - 1);
    return format(arena, "%smultiplies %s, and runs their epilogue",
                  plan->target->producers ? "" : "helps to fill the ring, ", share);
}

static void explain_roles(const Explainer *e, const Plan *plan) {
    const int groups = plan->tile->consumers + plan->target->producers;
    say(e->doc, "A block has %s of %d warps, or %d threads.",
        counted(e->arena, groups, "warpgroup"), GROUP_WARPS, groups * GROUP_THREADS);
    if (plan->tile->pingpong)
        go_on(e->doc, "The consumers play pingpong: they take whole tiles in turn, so that one's "
                      "epilogue runs while the other has the tensor cores.");
    else if (plan->gemm->chain && plan->tile->consumers > 1)
        go_on(e->doc, "The consumers share each stage, but fall out of step, so that one's "
                      "arithmetic runs during another's matmuls.");
    else
        go_on(e->doc, "%s the tensor cores are idle during the epilogue.",
              plan->tile->consumers > 1
                  ? "The consumers cooperate on each tile, so a tile can be larger. But"
                  : "With one consumer,");
    TABLE(e->doc, {"warps", STYLE_NUMBER}, {"role"}, {"what it does"});
    for (int group = 0; group < groups; group++) {
        const int consumer = group - plan->target->producers, first = group * GROUP_WARPS;
        const char *warps = format(e->arena, "%d-%d", first, first + GROUP_WARPS - 1);
        if (consumer < 0)
            ROW(e->doc, warps, "producer",
                format(e->arena, "one warp%s has TMA refill each stage as soon as it is free",
                       count_copiers(plan) > 1 ? " for each side of the tile" : ""));
        else
            ROW(e->doc, warps, format(e->arena, "consumer %d", consumer),
                consumer_task(e->arena, plan, consumer));
    }
}

void explain_tile(const Explainer *e, const Start *start) {
    const Plan *plan = start->plan;
    heading(e->doc, "The tile, stages and warps%s", of_kernel(e, start));
    show_code(e->doc, format(e->arena, "schedule { %s }", schedule_text(e->arena, plan)));
    if (e->variant->plans.count > 1)
        say(e->doc, "A written schedule binds every GEMM kernel of the call, and this one may not "
                    "suit the others.");
    explain_sorted_names(e, plan);
    explain_shape(e, plan);
    if (plan->gemm->chain) {
        explain_chain(e, plan);
    } else {
        EACH (loop, plan->loops) explain_loop(e, plan, loop);
        explain_ring(e, plan);
    }
    explain_roles(e, plan);
}

/* ---- Shared memory and registers ---- */

enum { SM_REGISTERS = 65536 };

static void explain_shared_memory(const Explainer *e, const Start *start) {
    const Plan *plan = start->plan;
    Arena *arena = e->arena;
    const int spare = plan->target->shared_bytes - plan->shared.bytes;
    say(e->doc, "A block uses %s of the %s bytes that it may have, or %s.",
        count_text(arena, plan->shared.bytes), count_text(arena, plan->target->shared_bytes),
        percent_text(arena, plan->shared.bytes, plan->target->shared_bytes));
    go_on(e->doc, "%s are left, and another stage would take %s.", count_text(arena, spare),
          count_text(arena, stage_bytes(plan)));
    show_picture(e->doc, PICTURE_MEMORY, start);
    TABLE(e->doc, {"offset", STYLE_NUMBER}, {"buffer", STYLE_CODE}, {"parts x bytes", STYLE_NUMBER},
          {"bytes", STYLE_NUMBER}, {"what it holds"});
    EACH (buffer, plan->shared.buffers)
        if (buffer->count)
            ROW(e->doc, count_text(arena, buffer->offset), buffer->name,
                format(arena, "%d x %s", buffer->count, count_text(arena, buffer->bytes_each)),
                count_text(arena, buffer_bytes(buffer)),
                format(arena, "%s%s", buffer->purpose,
                       buffer->overlays ? "; it borrows the ring, which is idle by then" : ""));
    show_picture(e->doc, PICTURE_SWIZZLE, start);
}

static void explain_registers(const Explainer *e, const Start *start) {
    const Plan *plan = start->plan;
    Arena *arena = e->arena;
    const int most = plan->registers.consumer, threads = plan->tile->consumers * GROUP_THREADS;
    const int held = accumulators_per_thread(plan), kinds = plan->gemm->accumulators.count;
    say(e->doc, "An SM has %s registers of 4 bytes.", count_text(arena, SM_REGISTERS));
    if (plan->target->producers && plan->tile->consumers > 1)
        go_on(
            e->doc,
            "With `setmaxnreg`, the producer's threads go down to %d each, so that the consumers' "
            "can go up to %d: %d x %d + %d x %d = %s.",
            plan->registers.producer, most, GROUP_THREADS, plan->registers.producer, threads, most,
            count_text(arena, GROUP_THREADS * plan->registers.producer + threads * most));
    else
        go_on(e->doc, "Each thread may have %d.", most);
    say(e->doc, "The accumulators take %s%d x %d values / %d threads = %d of those %d.",
        kinds > 1 ? format(arena, "%d x ", kinds) : "", tile_rows(plan->tile),
        tile_cols(plan->tile), groups_per_tile(plan->tile) * GROUP_THREADS, held, most);
    go_on(
        e->doc,
        "That leaves %d for addresses, partial sums and the epilogue's values, which the compiler "
        "expects to need %d. Whatever does not fit spills to memory.",
        most - held, plan->registers.needed - held);
    show_picture(e->doc, PICTURE_THREADS, start);
}

void explain_resources(const Explainer *e, const Start *start) {
    heading(e->doc, "The shared memory%s", of_kernel(e, start));
    explain_shared_memory(e, start);
    heading(e->doc, "The registers%s", of_kernel(e, start));
    explain_registers(e, start);
}
