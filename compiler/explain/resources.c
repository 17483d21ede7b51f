/* The shared memory map, and the register budget. */
#include "explain/explainer.h"

enum { SM_REGISTERS = 65536 };

static void explain_shared_memory(const Explainer *e, const Plan *plan) {
    Arena *arena = e->arena;
    const int stage =
        plan->shared.rings[AXIS_ROWS]->bytes_each + plan->shared.rings[AXIS_COLS]->bytes_each;
    const int spare = plan->target->shared_bytes - plan->shared.bytes;
    say(e->doc, "A block uses %s of the %s bytes that it may have, or %s.",
        count_text(arena, plan->shared.bytes), count_text(arena, plan->target->shared_bytes),
        percent_text(arena, plan->shared.bytes, plan->target->shared_bytes));
    go_on(e->doc, "%s are left, and another stage would take %s.", count_text(arena, spare),
          count_text(arena, stage));
    show_picture(e->doc, PICTURE_MEMORY, plan);
    TABLE(e->doc, {"offset", STYLE_NUMBER}, {"buffer", STYLE_CODE}, {"parts x bytes", STYLE_NUMBER},
          {"bytes", STYLE_NUMBER}, {"what it holds"});
    EACH (buffer, plan->shared.buffers)
        if (buffer->count)
            ROW(e->doc, count_text(arena, buffer->offset), buffer->name,
                format(arena, "%d x %s", buffer->count, count_text(arena, buffer->bytes_each)),
                count_text(arena, buffer_bytes(buffer)),
                format(arena, "%s%s", buffer->purpose,
                       buffer->overlays ? "; it borrows the ring, which is idle by then" : ""));
    show_picture(e->doc, PICTURE_SWIZZLE, plan);
}

static void explain_registers(const Explainer *e, const Plan *plan) {
    Arena *arena = e->arena;
    const int most = plan->registers.consumer, threads = plan->tile->consumers * GROUP_THREADS;
    const int sums = accumulators_per_thread(plan), kinds = plan->tiling->accumulators.count;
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
    say(e->doc, "The accumulators take %s%d x %d sums / %d threads = %d of those %d.",
        kinds > 1 ? format(arena, "%d x ", kinds) : "", tile_rows(plan->tile),
        tile_cols(plan->tile), groups_per_tile(plan->tile) * GROUP_THREADS, sums, most);
    go_on(
        e->doc,
        "That leaves %d for addresses, partial sums and the epilogue's values, which the compiler "
        "expects to need %d. Whatever does not fit spills to memory.",
        most - sums, plan->registers.needed - sums);
    show_picture(e->doc, PICTURE_THREADS, plan);
}

void explain_resources(const Explainer *e, const Start *start) {
    heading(e->doc, "The shared memory%s", of_kernel(e, start));
    explain_shared_memory(e, start->plan);
    heading(e->doc, "The registers%s", of_kernel(e, start));
    explain_registers(e, start->plan);
}
